"""A RUN job: a node's process in its place, what it says, and what it leaves.

An agent's exit is journaled before its work is committed. If that is all that is left to do, as after a crash or when
`writes` has been widened, `Rejudging` does the rest without calling it again.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
lazy import uuid

from ..base.command import Command
from ..base.errors import CANNOT_RUN, TIMED_OUT, GengError, Refusal
from ..base.hashing import digest
from ..base.text import listing, printable, quote_words, shorten
from ..git.orders import Left, Order
from ..git.watching import Looks
from ..git.worktree import Worktree
from ..journal.results import Cut, Result, Status
from ..process.agent_watch import AgentReport, AgentWatch
from ..process.capture import shown_file
from ..process.files import chunks, read_bytes, replace_file
from ..process.running import Exit
from ..process.system import SHELL
from ..replies.failures import says_port_is_taken
from ..replies.fields import parse_fields
from ..replies.verdicts import parse_verdict
from ..schedule.commands import build_command, teardown_fields
from ..schedule.prompts import Placeholders, briefing_lines, failure_heading, render_task
from ..spec.agents import AgentCall, can_resume
from ..spec.model import Role
from .judging import code_to_publish, left_fields
from .placing import PlacedWork
from .work import Stopped, has_passed
from .workshop import Service

SHUTDOWN_SECONDS = 0.2  # a shutdown signals all processes, but not in the same instant
SIGNAL_EXITS = (129, 130, 143)


class Attempt(PlacedWork):
    watch: AgentWatch | None = None  # from the start of the node's own process
    since = 0.0  # when that was, by the monotonic clock
    ended_at = 0.0
    doubt = 0.0  # for how long after its end a shutdown voids its exit
    tree: Worktree | None = None

    def do(self) -> None:
        if self.node.carries_code:
            self.tree = self.lease(self.worktree_order(), self.job.above)
        values = Placeholders(self.job, self.shop, self.worktrees_named_by(self.job, self.tree))
        env, cwd = self.place_of(self.job, self.tree)
        call = self.agent_call(cwd)
        command = self.command(values, env, cwd, call)
        try:
            self.attempt(values, command, call)
        except Refusal, Stopped:
            self.save_unfinished()
            raise
        finally:
            if self.node.teardown and self.end.get("began"):
                self.shop.services[self.job.number] = Service(self.held.pop_all(), self.tree.path if self.tree else "")

    def attempt(self, values: Placeholders, command: Command, call: AgentCall) -> None:
        before = self.look_at_checkout(Looks.recent)
        self.begin(values, command, call)
        ended, report = self.run_own(command, call)
        changed_paths = self.note_checkout(before)
        try:
            self.take_report(ended, report)
            if has_passed(self.end) and self.tree:
                self.judge(self.tree.collect(self.commit_message()), report.no_reply)
            elif has_passed(self.end):
                self.check_reply(report.no_reply and not changed_paths)
            else:
                self.save_unfinished()
                self.note_taken_port()
        finally:
            self.await_shutdown()

    # Before the process

    def worktree_order(self) -> Order:
        job, shop = self.job, self.shop
        order = shop.order(job.given.commit, shop.label(job.address, job.number))
        order = order._replace(for_agent=self.node.is_paid, is_writer=self.node.role is Role.WRITER)
        if self.node.is_paid and job.call.cut_short:
            order = order._replace(resume_from=shop.label(job.call.cut_short[0].node, job.call.cut_short[0].job))
        return order._replace(folder=shop.folder_to_go_on_in(job), message=self.commit_message())

    def agent_call(self, cwd: str) -> AgentCall:
        """A conversation goes on only in the folder where it began, since its history holds paths."""
        call = self.job.call
        agent = call.program
        session = ""
        if call.conversation and can_resume(agent) and call.conversation.folder == self.folder():
            session = call.conversation.session
        return AgentCall(
            session=session,
            new_session=str(uuid.uuid4()) if self.node.is_paid and not session else "",
            earlier=call.usage_so_far if session else {},
            stall=self.node.stall or (agent.stall if agent else 0),
            usd_left=call.usd_left,
            folder=cwd,
        )

    def folder(self) -> str:
        return self.tree.path if self.tree else ""

    def command(self, values: Placeholders, env: dict[str, str], cwd: str, call: AgentCall) -> Command:
        job = self.job
        if call.session:
            env["GENG_SESSION"] = call.session
        briefing = ""
        if self.node.is_paid:
            has_its_files = self.tree is None or self.tree.resumed
            briefing = "\n\n".join(briefing_lines(job, call.session, has_its_files, self.repaired_tasks()))
        return build_command(values, env, cwd, SHELL, call, briefing)

    def repaired_tasks(self) -> list[str]:
        paths = [self.run.file(work.node, work.answered or work.job, "task") for work in self.job.call.repairs]
        return [task for path in paths if (task := read_bytes(path).decode(errors="replace"))]

    def begin(self, values: Placeholders, command: Command, call: AgentCall) -> None:
        """Write what the process reads, and journal what must be known of it if geng dies."""
        job, node = self.job, self.node
        if job.cause:
            replace_file(self.run.file(job.address, job.number, "cause"), self.whole_cause())
        if node.is_paid and not node.standby:
            self.run.keep_text(job.address, job.number, "task", render_task(values))
        if node.gate:
            self.end["command"] = self.shop.secrets.mask(quote_words(command.shown))[:2000]
        if self.stopper.requested:
            raise Stopped

        known = {"began": True, "folder": self.folder(), "session": call.session, "total": call.earlier}
        self.end.update(known)
        if node.teardown:
            self.journal.record_now("alive", node=job.address, teardown=teardown_fields(values, command, SHELL))
        if node.is_paid:
            has_records = bool(job.call.program and job.call.program.paths.text)  # for `geng logs`
            self.journal.record_now("alive", node=job.address, records=has_records, **known)
        self.log_command(command)
        self.run.hide_output(job.address)
        if self.tree:
            self.tree.start()

    def whole_cause(self) -> Iterator[bytes]:
        for result in self.job.cause:
            yield failure_heading(result).encode(errors="replace")
            for kind in ("out", "err"):
                yield b"\n"
                yield from chunks(shown_file(self.run.file(result.node, result.job, kind)))

    # The process

    def run_own(self, command: Command, call: AgentCall) -> tuple[Exit, AgentReport]:
        job, agent = self.job, self.job.call.program
        watch = AgentWatch(agent, self.capture, self.run.usage(job.number), self.run.live(job.number), call)
        self.since = time.monotonic()
        self.watch = watch
        try:
            ended = self.execute(
                command, self.stdin_file(command), watch.feed, self.node.timeout_for(agent), watch.look
            )
        except Refusal, Stopped:
            self.end["began"] = False
            raise
        finally:
            self.ended_at = time.monotonic()

        may_be_signalled = self.node.is_paid or ended.code in SIGNAL_EXITS
        self.doubt = SHUTDOWN_SECONDS if may_be_signalled else min(ended.seconds / 100, SHUTDOWN_SECONDS)
        report = watch.finish(ended, self.node.ok_codes_for(agent))
        self.end.update(usage=report.usage, total=report.total or call.earlier, session=report.session)
        if ended.code == 128 + signal.SIGINT and self.stopper.wait(0.05):  # Ctrl-C reached it as it started
            raise Stopped
        return ended, report

    def await_shutdown(self) -> None:
        """An agent that is told to end may exit 0 with its work half done, just before geng is told the same."""
        until = self.ended_at + self.doubt
        if self.shop.shutdown.wait(until - time.monotonic()) and self.shop.shutdown_at <= until:
            raise Stopped

    def take_report(self, ended: Exit, report: AgentReport) -> None:
        """Raise whatever kept the node from having its say, or else take what it says."""
        if report.trouble == "budget":
            self.halt = "budget", f"budget: usd is used up, so {self.job.address} was stopped"
            raise Stopped
        if ended.stopped and not report.was_ended:
            raise Stopped
        if report.trouble:
            self.cut_short(Cut(report.trouble))
            self.end["retry_at"] = report.retry_at
            raise Refusal(report.error or report.trouble, code=TIMED_OUT if report.trouble == Cut.STALL else 1)
        if ended.timed_out and not report.was_ended:
            self.cut_short(Cut.TIMEOUT)
            raise Refusal(f"timed out after {self.node.timeout_for(self.job.call.program):g}s", code=TIMED_OUT)

        if report.keeps_files and self.node.is_paid:
            self.cut_short(Cut.CRASH)
        is_ok = report.exit in self.node.ok_codes_for(self.job.call.program)
        if report.error:
            self.end["note"] = shorten(self.shop.secrets.mask(report.error), 500)
            if is_ok:
                raise Refusal(self.end["note"])
        self.take_answer(report.exit)
        if self.job.content and has_passed(self.end):
            self.note_answer(report.exit)

    def take_answer(self, code: int) -> None:
        """An exit code, and the verdict and the fields in the output."""
        node = self.node
        is_ok = code in node.ok_codes_for(self.job.call.program)
        if node.verdicts and is_ok and not node.declared_in.exit_name(code):
            code = parse_verdict(self.output_text(65536), node.verdicts) or code
        self.take_exit(code)
        if node.fields and has_passed(self.end):
            try:
                self.end["fields"] = parse_fields(self.output_text(), node.fields)
            except Refusal:
                if node.is_paid:
                    self.cut_short(Cut.FIELDS)
                raise

    def note_answer(self, code: int) -> None:
        self.end.update(answered=self.job.number, own_exit=code, size=self.capture.size, sha=self.capture.sha)
        names = ("answered", "own_exit", "size", "sha", "seconds", "usage", "total", "session")
        self.journal.record_now("alive", node=self.job.address, **{name: self.end[name] for name in names})

    def note_taken_port(self) -> None:
        """Another node may have had the port, so a gate that says so gets one more try with no other beside it."""
        if not self.node.is_check or self.node.is_paid or self.job.alone:
            return
        self.capture.end_streams()
        if says_port_is_taken(self.run.tail(self.job.address, self.job.number, 65536)):
            self.cut_short(Cut.PORT)

    # What it leaves

    def commit_message(self) -> str:
        goal = self.job.item or self.job.vars.get("goal") or "work of a geng node"
        return printable(shorten(self.shop.secrets.mask(f"{self.job.address}: {goal}"), 72))

    def judge(self, left: Left, has_no_reply: bool = False) -> None:
        job = self.job
        self.end.update(left_fields(job, left, is_published=False))
        self.check_reply(has_no_reply and not left.changes)
        code = code_to_publish(job, left, self.shop.repo, self.shop.secrets)
        self.end.update(left_fields(job, left, is_published=True), changed=code != job.given, passed_tree=code.tree)
        self.pass_on(code)
        if self.tree and left.leaves_files and not self.node.is_paid and code == job.given:
            self.end["leaves_files"] = True
            self.tree.ran(digest(job.address, job.key))

    def check_reply(self, is_missing: bool) -> None:
        if is_missing:
            self.end.pop("answered", None)
            raise Refusal("it gave no reply and changed nothing; its context may have overflowed")

    def save_unfinished(self) -> None:
        """If git fails here, the pool saves the folder before it lends it again."""
        if self.tree and not self.tree.left:
            with suppress(GengError, OSError):
                self.end.update(left_fields(self.job, self.tree.collect(self.commit_message()), is_published=False))

    # The checkout

    def look_at_checkout(self, look: Callable[[Looks], dict[str, object]]) -> dict[str, object]:
        """The checkout's files, if anyone will ask what became of them while this node ran."""
        looks = self.shop.looks
        if looks is None:
            return {}
        if self.tree:
            return look(looks) if self.node.is_paid or self.node.role is Role.WRITER else {}
        looks.forget()
        if self.job.is_watched:
            return dict(self.shop.checkout())
        return looks.new() if self.node.is_paid else {}

    def note_checkout(self, before: dict[str, object]) -> list[str]:
        """Returns the files that have changed, as far as anyone looked."""
        paths = self.shop.changed_between(before, self.look_at_checkout(Looks.new))
        if self.tree:
            self.end["outside"] = paths[:100]
        elif paths and self.job.is_watched:
            self.end["checkout_changes"] = f"`{self.job.address}` changed {listing(paths)} in the checkout"
        if self.job.about and not (self.tree or self.node.inputs):
            self.end["checkout"] = self.shop.fingerprint()
        return paths


class Rejudging(Attempt):
    """Does geng's part for a reply that an agent has already given."""

    def do(self) -> None:
        reply = self.job.call.reply
        assert reply is not None
        kept = ("answered", "own_exit", "left", "agent", "session", "total", "folder")  # even if git fails again
        self.end.update({name: getattr(reply, name) for name in kept}, began=True)
        output = self.run.file(reply.node, reply.answered)
        left = self.left_by(reply)
        if left is None or (reply.size and not os.path.exists(output)):
            del self.end["answered"]
            raise Refusal("what its agent left is gone; --resume runs it again", code=CANNOT_RUN)

        self.capture.note("its agent has answered already, and is not called again")
        self.capture.copy(output)
        answered = self.end.pop("answered")  # a reply that fails by itself is not kept
        self.take_answer(reply.own_exit)
        if self.end["status"] is Status.OK:
            self.end["answered"] = answered
            self.judge(left)

    def left_by(self, reply: Result) -> Left | None:
        """The pool forgets a job after some weeks, but its commit may still be there."""
        shop = self.shop
        if left := shop.pool.rescue(shop.label(reply.node, reply.answered), self.commit_message()):
            return left
        commit = reply.left or reply.commit
        if not shop.repo.existing([commit]):
            return None
        return Left(commit, shop.repo.tree_of(commit), shop.repo.changes(reply.given, commit), [], [], [])
