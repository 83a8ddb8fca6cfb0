"""Where a job's processes run: the checkout, or a worktree that has been made ready for them.

A worktree is ready once it holds the commit, `copy`, what `setup` makes, and the ignored files of the commands above
that ran on the same commit. All that those print is kept as the job's stderr, since it is no edge.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ..base.command import Command
from ..base.errors import CANNOT_RUN, TIMED_OUT, Refusal
from ..base.text import edge_text, quote_words
from ..git.dependencies import copy_dependencies
from ..git.orders import Order
from ..git.worktree import Worktree
from ..process.environment import environment_version, setup_environment, worktree_environment
from ..process.inherited import hook_environment
from ..process.running import Exit
from ..process.system import SHELL
from ..schedule.commands import build_command
from ..schedule.jobs import Job, Replay
from ..schedule.prompts import Placeholders
from ..spec.agents import AgentCall
from .work import Stopped, Work


class Place(NamedTuple):
    env: dict[str, str]
    cwd: str


class PlacedWork(Work):
    """A job that runs processes, or names the worktrees of its needs."""

    port = ""

    def place_of(self, job: Job, tree: Worktree | None, *, for_setup: bool = False) -> Place:
        """The environment and the folder in which this work runs the process of `job`."""
        shop = self.shop
        if not self.port:
            ports = shop.ports.take()
            self.held.callback(ports.release)
            self.port = str(ports.first)

        if tree:
            turn = setup_environment if for_setup else worktree_environment
            env = turn(shop.env, shop.repo.top, tree.path, shop.repo.prefix, tree.scratch)
            root = os.path.join(tree.path, shop.repo.prefix)
            os.makedirs(root, exist_ok=True)  # the spec's folder may hold nothing that is committed
        else:
            env = shop.env | (hook_environment(shop.repo.git_dir) if shop.maybe_repo else {})
            root = shop.store.root
        cwd = os.path.normpath(root if for_setup else os.path.join(root, job.node.cwd))
        env |= shop.job_variables(job) | {"GENG_JOB": shop.token(self.job.number), "GENG_PORT": self.port, "PWD": cwd}
        if tree:  # the ceiling keeps git from finding another repository if the worktree loses its .git
            ceiling = os.path.dirname(tree.path)
            env |= {"GENG_TREE": tree.path, "GENG_SCRATCH": tree.scratch, "GIT_CEILING_DIRECTORIES": ceiling}
        return Place(env, cwd)

    def lease(self, order: Order, above: Sequence[Replay] = ()) -> Worktree:
        """A worktree that is ready, and held until the job ends."""
        shop = self.shop
        order = order._replace(
            base=self.job.given.base or shop.base,
            environment=environment_version(shop.env, shop.repo.top, shop.repo.prefix),
            after=[replay.id for replay in above],
        )
        tree = self.held.enter_context(shop.pool.lease(order, self.stopper))
        if tree.needs_setup:
            tree.setup_done(has_passed=self.set_up(tree))
        for replay in above:
            if replay.id in tree.missing:
                self.repeat(replay.job, tree)
                tree.ran(replay.id)
        return tree

    def set_up(self, tree: Worktree) -> bool:
        """Returns whether `setup` passed. If the node cannot run without that, it raises instead."""
        shop = self.shop
        env, cwd = self.place_of(self.job, tree, for_setup=True)  # this writes its Python environment, too
        if not shop.setup:
            if tree.order.setup:
                copy_dependencies(shop.repo.top, tree.path)
            return True
        timeout = shop.graph.settings.setup_timeout
        ended, _ = self.run_extra(Command(shop.setup, env, cwd, shop.setup), timeout)
        if ended.timed_out:
            problem = f"`setup` timed out after {timeout:g}s; `setup_timeout` in [settings] sets that"
        elif ended.code:
            problem = f"`setup` failed with exit {ended.code}"
        else:
            return True

        if shop.repo.tree_of(tree.order.commit) == shop.repo.tree_of(tree.order.base):
            raise Refusal(problem, code=CANNOT_RUN)  # no repair of the work can help
        if self.node.is_check or not (self.node.is_paid or self.job.cause):
            raise Refusal(problem, code=TIMED_OUT if ended.timed_out else 1)
        self.capture.note(f"{problem}; the node runs all the same, since it may mend that")
        return False

    def repeat(self, job: Job, tree: Worktree) -> None:
        """Run a command above again, for the ignored files that it makes."""
        values = Placeholders(job, self.shop, self.worktrees_named_by(job, tree))
        command = build_command(values, *self.place_of(job, tree), SHELL, AgentCall())
        ended, _ = self.run_extra(command, job.node.timeout_for(job.call.program or job.node.program))
        if ended.timed_out or ended.code not in job.node.ok_codes:
            how = "timed out" if ended.timed_out else f"failed with exit {ended.code}"
            raise Refusal(f"`{job.address}` was run again for the files that it makes, and {how}")

    def run_extra(self, command: Command, timeout: float) -> tuple[Exit, str]:
        """Run a process that is not the node's own. Also returns the end of its stdout."""
        ending = bytearray()

        def feed(stream: int, data: bytes) -> None:
            self.capture.feed(2, data)
            if stream == 1:
                ending[:] = (ending + data)[-4096:]

        self.capture.note(f"first: {quote_words(command.shown)}")
        ended = self.execute(command, self.stdin_file(command), feed, timeout)
        if ended.stopped:
            raise Stopped
        return ended, edge_text(bytes(ending))

    def stdin_file(self, command: Command) -> str:
        if command.stdin is None:
            return os.devnull
        return self.run.keep_text(self.job.address, self.job.number, "in", command.stdin)

    def worktrees_named_by(self, job: Job, own: Worktree | None) -> dict[str, str]:
        """See to it that each worktree and branch that a node names holds that need's code. Returns the folders."""
        folders = {}
        for name, part in job.node.refs.values():
            need = job.needs[name]
            if part not in ("worktree", "branch") or not need.codes:
                continue
            commit = self.merge(*(code.commit for code in need.codes))
            if part == "branch" and need.is_excused:
                self.shop.branches.publish(need.address, commit)
            elif part == "worktree" and own and job.given.work.commit in (commit, need.codes[0].work.commit):
                folders[name] = own.path
            elif part == "worktree":
                label = self.shop.label(f"{job.address}-in-{name}", self.job.number)
                folders[name] = self.lease(self.shop.order(commit, label)).path
        return folders
