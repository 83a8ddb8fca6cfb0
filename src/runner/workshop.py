"""What all the jobs of a session share: the run's files, the repository and its pool, and the environment.

Nothing here reads the run's state, so any thread may use it.
"""

import os
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from ..base.errors import CANNOT_RUN, Refusal
from ..base.hashing import digest
from ..base.masking import Secrets
from ..base.names import branch_name, flat
from ..base.text import edge_text, last_lines
from ..git.branches import Branches
from ..git.dependencies import dependencies_version
from ..git.orders import Order, PoolSettings
from ..git.pool import Pool
from ..git.repository import Repo
from ..git.watching import Looks, checkout_files, differing_paths
from ..journal.results import Result
from ..process.capture import shown_file
from ..process.files import read_bytes
from ..process.inherited import own_environment
from ..process.locks import Ports
from ..process.system import NODE_DEFAULTS, SHELL
from ..schedule.commands import render_run
from ..schedule.jobs import Job
from ..spec.agents import can_resume
from ..spec.model import Graph
from ..store.outputs import RunFiles
from ..store.specs import HERE

MAX_CAUSE_BYTES = 8000  # of each stream, in `{cause}`


class Service(NamedTuple):
    """What a node with a `teardown` keeps until that has run."""

    held: ExitStack  # its ports and worktrees
    folder: str


class Workshop:
    """It is also the `Facts` of the run."""

    def __init__(self, run: RunFiles, graph: Graph, repo: Repo | None, secrets: Secrets, slots: int) -> None:
        self.run = run
        self.store = run.store
        self.graph = graph
        self.maybe_repo = repo
        self.secrets = secrets
        self.slots = slots
        self.constants = {"python": sys.executable, "geng": str(HERE), "graph_root": self.store.root}
        self.no_file = os.devnull
        self.env = NODE_DEFAULTS | own_environment()
        self.ports = Ports()
        self.looks = Looks(repo) if repo else None
        self.base = ""  # where the run began
        self.unwatched: set[str] = set()  # files of the checkout whose changes are geng's own, or the spec's
        self.services: dict[int, Service] = {}  # by job
        self.held = ExitStack()  # until the session ends
        self.shutdown = threading.Event()  # the machine, or whatever supervises geng, has told it to end
        self.shutdown_at = 0.0

    @property
    def repo(self) -> Repo:
        """Only nodes that carry code ask for it, and `open_repo` has seen to it that there is one then."""
        assert self.maybe_repo is not None
        return self.maybe_repo

    @property
    def shared_folder(self) -> str:
        """For what all the runs of a repository share."""
        return os.path.join(self.maybe_repo.common, "geng") if self.maybe_repo else self.store.top

    @cached_property
    def branches(self) -> Branches:
        return Branches(self.repo, self.store.name)

    # Facts

    def text(self, result: Result) -> str:
        return edge_text(read_bytes(self.path(result))) if result.size else ""

    def path(self, result: Result) -> str:
        if path := self.run.edge(result):
            return path
        raise Refusal(f"the output of `{result.node}` is gone; --resume runs it again", code=CANNOT_RUN)

    def branch(self, address: str) -> str:
        return branch_name(self.store.name, address)

    def ending(self, result: Result) -> str:
        """The end of a job's stdout and stderr. One that is cut says where the rest is."""
        parts = []
        for kind in ("out", "err"):
            path = shown_file(self.run.file(result.node, result.job, kind))
            data = read_bytes(path, MAX_CAUSE_BYTES + 1, from_end=True)
            if len(data) > MAX_CAUSE_BYTES:
                parts.append(f"[only the end; the whole is in {path}]")
                data = data[data.find(b"\n", 0, 2000) + 1 :]
            parts += last_lines(edge_text(data), MAX_CAUSE_BYTES)
        return "\n".join(parts)

    # Processes

    def token(self, job: int) -> str:
        """The $GENG_JOB by which a job's processes are found."""
        return f"geng-{self.run.id}-{job}"

    def run_variables(self) -> dict[str, str]:
        repo, root = self.maybe_repo, self.store.root
        return {
            "GENG_ROOT": root,
            "GENG_RUN": self.run.id,
            "GENG_RUN_DIR": self.run.folder,
            "GENG_USAGE_DIR": os.path.dirname(self.run.usage(0)),
            "GENG_TREE": repo.top if repo else root,
            "GENG_GIT_DIR": repo.common if repo else root,
        }

    def job_variables(self, job: Job) -> dict[str, str]:
        variables = self.run_variables() | {
            "GENG_NODE": job.address,
            "GENG_OUT": self.run.view(job.address),
            "GENG_ATTEMPT": str(job.attempt),
            "GENG_ROUND": str(job.round),
            "GENG_JOB": self.token(job.number),
            "GENG_USAGE": self.run.usage(job.number),
        }
        if job.item_key:
            variables["GENG_ITEM_KEY"] = job.item_key
        if job.cause:
            variables["GENG_CAUSE"] = self.run.file(job.address, job.number, "cause")
        if job.node.carries_code:
            variables |= {"GENG_BRANCH": self.branch(job.address), "GENG_BASE": job.base}
        if job.node.is_check:
            variables["CI"] = "true"
        return variables

    def setting_argv(self, command: str | list[str]) -> list[str]:
        """A command in [settings]; none if it is empty once its vars are filled in."""
        values = {**self.constants, **self.graph.vars, "base": self.base, "cause": ""}
        argv = render_run(command, values.__getitem__, SHELL)
        return argv if argv and argv[-1].strip() else []

    # Worktrees

    @cached_property
    def pool(self) -> Pool:
        settings = self.graph.settings
        has_launcher = any(node.launcher for node in self.graph.walk())
        pool_settings = PoolSettings(settings.worktrees, has_launcher, 2 * self.slots, settings.copy, settings.keep)
        return Pool(self.repo, pool_settings, self.store.path("saved"), self.store.note)

    @cached_property
    def setup(self) -> list[str]:
        return self.setting_argv(self.graph.settings.setup)

    @cached_property
    def dependencies(self) -> str:
        return dependencies_version(self.repo.top)

    def setup_recipe(self) -> str:
        settings = self.graph.settings
        return digest(self.setup, settings.setup_inputs, settings.copy, settings.keep)

    def label(self, address: str, job: int) -> str:
        """What the pool knows a job's work by."""
        return f"{flat(address)[:80]}-{self.run.id}-{job}"

    def order(self, commit: str, label: str) -> Order:
        """With no `setup`, the checkout's node_modules are copied, whose links depend only on the packages."""
        if self.setup:
            return Order(commit, label, setup=digest(self.setup), setup_inputs=self.graph.settings.setup_inputs)
        return Order(commit, label, setup=self.dependencies, setup_inputs=["**/package.json"])

    def folder_to_go_on_in(self, job: Job) -> str:
        """The worktree that a job has to wait for. One that a service holds would not be free before the run ends."""
        conversation = job.call.conversation
        if conversation is None or job.call.reply or not can_resume(job.call.program):
            return ""
        is_held = any(service.folder == conversation.folder for service in list(self.services.values()))
        return "" if is_held else conversation.folder

    # The checkout

    def unwatch(self, paths: Iterable[str]) -> None:
        top = self.maybe_repo.top if self.maybe_repo else self.store.root
        for path in paths:
            if os.path.splitdrive(path)[0] in ("", os.path.splitdrive(top)[0]):
                self.unwatched.add(os.path.relpath(os.path.realpath(path), top).replace(os.sep, "/"))

    def checkout(self) -> dict[str, str]:
        return checkout_files(self.maybe_repo, self.store.root)

    def fingerprint(self) -> str:
        return digest({path: content for path, content in self.checkout().items() if path not in self.unwatched})

    def changed_between(self, before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
        return [path for path in differing_paths(before, after) if path not in self.unwatched]
