"""One job on a worker's thread, from its start to the event that ends it.

A `Work` reads its frozen job and the workshop, and never the run's state. What it learns on the way goes to the runner
through `Journal`. Each kind of job is a subclass that defines `do`.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Protocol

from ..base.command import Command
from ..base.errors import CANNOT_RUN, GengError, Refusal
from ..base.hashing import digest
from ..base.text import edge_text, last_lines, quote_words
from ..git.merging import merge_commits
from ..journal.results import PASSED, Code, Cut, Result, Status, code_fields
from ..process.capture import Capture
from ..process.files import read_bytes
from ..process.running import Exit, Feed, Stopper, cannot_start, run_process
from ..process.system import birth
from ..replies.failures import without_noise
from ..replies.verdicts import VERDICT_LINE, without_verdict
from ..schedule.jobs import Job
from ..spec.model import GOAL, MAX_PROMPT_BYTES
from ..store.specs import with_own_program
from .workshop import Workshop


class Journal(Protocol):
    """The runner, as a worker's thread may call it."""

    def record_soon(self, kind: str, **fields: Any) -> None: ...
    def record_now(self, kind: str, **fields: Any) -> None: ...


class Stopped(Exception):
    """geng has stopped a job's process, so whatever that exits with is no result."""


class Work:
    def __init__(self, job: Job, shop: Workshop, journal: Journal) -> None:
        self.job = job
        self.node = job.node
        self.shop = shop
        self.run = shop.run
        self.journal = journal
        self.stopper = Stopper()
        self.cut = Cut.SIGNAL  # why it is stopped, if it is
        self.held = ExitStack()  # its ports and worktrees
        self.out_path = self.run.file(job.address, job.number)
        err_path = self.run.file(job.address, job.number, "err")
        self.capture = Capture(self.out_path, err_path, self.run.log(job.address), shop.secrets)

        self.event = "end"  # the kind of event that `end` has the fields of; "" if there is to be none
        self.end = opening_fields(job)
        self.inputs: str | None = None  # what a HASH job has found
        self.halt: tuple[str, str] | None = None  # a reason to start nothing more, and a line that tells it

    def do(self) -> None:
        """The task itself. It fills in `end`, or raises a Refusal."""
        raise NotImplementedError

    def perform(self) -> None:
        try:
            with self.held:
                self.do()
        except Refusal as refusal:
            self.refuse(refusal)
        except GengError as error:  # from git, or from a worktree that the node has wrecked
            self.refuse(Refusal("; ".join(filter(None, (error.what, error.hint))), code=CANNOT_RUN))
        except OSError as error:
            self.refuse(Refusal(f"{error.strerror}: {error.filename}", code=CANNOT_RUN))
        except Stopped:
            self.set_stopped()
        except BaseException:
            self.capture.close()
            raise
        if self.event == "end":
            self.wind_up()

    def stop(self, cut: Cut) -> None:
        """Any thread may call this. A message does not bring back a job that is being stopped for good."""
        if not (self.stopper.requested and cut is Cut.MESSAGE):
            self.cut = cut
        self.stopper.stop()

    def refuse(self, refusal: Refusal) -> None:
        self.end.update(status=Status.FAIL, exit=refusal.code, name=refusal.name, note=refusal.note, refused=True)

    def cut_short(self, cut: Cut) -> None:
        self.end.update(cut=cut, cuts={**self.job.cuts, cut: self.job.cuts.get(cut, 0) + 1})

    def set_stopped(self) -> None:
        """Whatever it has come to is no result."""
        for name in ("answered", "own_exit", "exit", "name", "note", "commit", "changed", "passed_tree", "fields"):
            self.end.pop(name, None)
        self.end["status"] = Status.STOPPED
        self.cut_short(self.cut)

    def take_exit(self, code: int) -> None:
        if code:
            self.end.update(exit=code, name=self.node.declared_in.exit_name(code))
        if code not in self.node.ok_codes_for(self.job.call.program) or code in self.job.to_route:
            self.end["status"] = Status.FAIL

    def pass_on(self, code: Code) -> None:
        if code.commit:
            self.end.update(code_fields(code), bare=code.tree == self.shop.repo.tree_of(self.job.base))

    def merge(self, *commits: str) -> str:
        return merge_commits(self.shop.repo, commits).commit

    def take_output(self, result: Result) -> None:
        if result.size:
            self.capture.copy(self.shop.path(result))

    def output_text(self, most: int = MAX_PROMPT_BYTES) -> str:
        return edge_text(read_bytes(self.out_path, most, from_end=True))

    # Processes

    def execute(
        self, command: Command, stdin_path: str, feed: Feed, timeout: float, watch: Callable[[], object] | None = None
    ) -> Exit:
        """Run one process to its end. Only the node's own is watched, and only that may leave a service behind."""

        def note_process(pid: int) -> None:
            known = {"pid": pid, "birth": birth(pid), "stop_signal": command.stop_signal}
            self.journal.record_soon("alive", node=self.job.address, **known)

        if self.stopper.requested:
            raise Stopped
        if command.stop:
            self.journal.record_now("alive", node=self.job.address, stop=command.stop)
        try:
            ended = run_process(
                command._replace(argv=with_own_program(command.argv)),
                stdin_path,
                feed,
                stopper=self.stopper,
                timeout=timeout,
                on_start=note_process,
                watch=watch,
                leave_running=bool(watch and self.node.teardown),
            )
        except (OSError, ValueError) as error:
            raise cannot_start(error, command, self.node) from None
        self.end["seconds"] = round(self.end.get("seconds", 0) + ended.seconds, 4)
        return ended

    def log_command(self, command: Command) -> None:
        self.capture.note(f"argv: {quote_words(command.shown)}\ncwd: {command.cwd}")

    # The end

    def wind_up(self) -> None:
        end, capture = self.end, self.capture
        if end["status"] is Status.STOPPED:
            capture.note("stopped by geng")
        elif "seconds" in end or end["status"] is Status.FAIL:
            capture.note(f"exit: {end.get('exit', 0)} {end.get('note', '')}".rstrip())
        capture.close()
        end.update(size=capture.size, sha=capture.sha)
        if end["status"] is Status.FAIL or end.get("name"):
            self.describe_failure()
        self.run.show_output(self.job.address, self.job.number, capture.size)
        if self.node.out and end["status"] is Status.OK:
            self.write_out_file()

    def write_out_file(self) -> None:
        try:
            self.run.store.hand_over(self.node.out, self.out_path)
        except OSError as error:
            problem = f"the `out` file of {self.job.address} cannot be written: {error.strerror}: {self.node.out}"
            self.halt = "error", f"error: {problem}"

    def describe_failure(self) -> None:
        """Add a line that sums the failure up, and a signature that tells whether a round has changed anything."""
        end = self.end
        output = self.run.tail(self.job.address, self.job.number, 65536)
        lines = [line for line in last_lines(output, 3) if not re.fullmatch(VERDICT_LINE + r"|\s*hint: .*", line)]
        summary = end.get("note") or (lines[-1] if lines else "")
        end["brief"] = self.shop.secrets.mask(summary).strip()[:200]
        if GOAL in self.node.routes.values():
            end["goal"] = without_verdict(self.output_text())
        end["signature"] = digest(end.get("exit"), end.get("note"), without_noise(output), self.what_it_saw())

    def what_it_saw(self) -> list[object]:
        """Only a failure that has a route is ever compared, so no other is worth a look at the checkout."""
        if not self.node.routes:
            return []
        named = {need for need, _ in self.node.refs.values()}
        results = {name: need.result for name, need in self.job.needs.items() if need.result}
        from_needs = [result.tree or (name in named and result.sha) for name, result in results.items()]
        return [self.job.given.tree or self.shop.fingerprint(), from_needs]


def opening_fields(job: Job) -> dict[str, Any]:
    """All of a job's result that is known before it runs."""
    return {
        "node": job.address,
        "job": job.number,
        "key": job.key,
        "status": Status.OK,
        "attempt": job.attempt,
        "content": job.content,
        "basis": job.basis,
        "about": job.about,
        "given": job.given.commit,
        "tree": job.given.tree,
        "base": job.given.base,
        "task": job.call.task,
        "agent": job.call.name,
        "account": job.call.account,
    }


def has_passed(end: Mapping[str, Any]) -> bool:
    return end["status"] in PASSED
