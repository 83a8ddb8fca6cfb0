"""Running the gates on a commit, as a run of the spec that gate_spec.py derives.

These runs have the name `_land`. Their journals are the only memory of what has passed: a pass counts again for the
same tree under the same derived spec, which holds the branch's tip.
"""

import itertools
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import geng

from ..service import Json, Later, Stop
from . import specs
from .branches import branches_of, delete_branches
from .gate_spec import STACK, GateSpec, derive_gates
from .records import Project
from .runs import command_line, is_in_use, run_quietly

RUN_NAME = "_land"
RUNS_KEPT = 40


class Outcome(NamedTuple):
    failure: str = ""  # in one line; empty if the gates passed
    output: str = ""  # the end of what the failing command printed
    logs: str = ""  # the command that shows all of that
    name: str = ""  # of the failing exit, if it has one
    is_remembered: bool = False  # no gate had to run

    @property
    def passed(self) -> bool:
        return not self.failure


class Gates:
    """The gates of some specs, with `tip` as their {base}. Whoever runs them holds `Project.queue`."""

    def __init__(self, project: Project, spec_names: Iterable[str], tip: str) -> None:
        self.project = project
        self.tip = tip
        self.specs: list[tuple[geng.Store, GateSpec]] = []
        for name in dict.fromkeys(spec_names):
            store = geng.Store(Path(project.spec_path(name)).with_name(specs.GATES_SPEC), RUN_NAME)
            self.specs.append((store, derive_gates(specs.load(project, name), tip, store.path("graphs"))))

    def judge(self, commit: str, *, afresh: bool = False) -> Outcome:
        """Unless `afresh`, an earlier pass counts. A failure never does."""
        tree = self.project.repo.tree_of(commit)
        outcome = Outcome(is_remembered=True)
        for store, spec in self.specs:
            wait_until_free(store)
            self.clear_away(store)  # after a command that was killed
            if afresh or not has_passed(store, spec, tree):
                outcome = self.run(store, spec, commit)
                if not outcome.passed:
                    break
        return outcome

    def run(self, store: geng.Store, spec: GateSpec, commit: str) -> Outcome:
        tree = self.project.repo.tree_of(commit)
        self.tidy(store)
        for path, text in spec.sub_graphs.items():
            geng.replace_file(path, [text.encode()])
        specs.write_hidden(self.project, Path(store.spec), spec.text)

        earlier = next(store.run_ids(), "")
        try:
            child = run_quietly(command_line(store, "run", [f"--base={commit}", f"--goal={tree}"]))
        finally:
            self.clear_away(store)
        run = store.latest()
        if not run or run.id == earlier:
            raise Stop(f"the gates could not be run: {child.complaint}")
        return outcome_of(run, spec, tree, is_branch_alone=commit == self.tip)

    def clear_away(self, store: geng.Store) -> None:
        """Delete a run's spec and its branches. The gates only judge, so those hold nobody's work."""
        if os.path.exists(store.spec):
            delete_branches(self.project.repo, branches_of(self.project.repo, RUN_NAME))
            os.unlink(store.spec)

    def tidy(self, store: geng.Store) -> None:
        store.create()
        geng.remove_tree(store.path("graphs"))
        for run_id in sorted(store.run_folders())[:-RUNS_KEPT]:
            geng.remove_tree(store.path("runs", run_id))


def wait_until_free(store: geng.Store) -> None:
    """The gates of a command that was killed take a moment to stop."""
    while is_in_use(store):
        time.sleep(0.05)


def has_passed(store: geng.Store, spec: GateSpec, tree: str) -> bool:
    """Only the latest verdict on a tree counts."""
    try:
        for run_id in itertools.islice(store.run_ids(), RUNS_KEPT):
            run = geng.Run(store, run_id)
            if is_about(run, spec, tree) and run.status in ("ok", "failed"):
                return run.status == "ok"
    except geng.GengError:  # a damaged journal proves nothing
        return False
    return False


def is_about(run: geng.Run, spec: GateSpec, tree: str) -> bool:
    first = run.state.rows.get(STACK)
    if not first or first.shape.get("description") != spec.recipe or run.state.goal != tree:
        return False
    return all(result.tree in ("", tree) for result in run.state.results.values())


def outcome_of(run: geng.Run, spec: GateSpec, tree: str, is_branch_alone: bool) -> Outcome:
    described = run.describe()
    why = "; ".join(described["why"]) or described["status"]
    if described["status"] == "waiting":
        raise Later(f"the gates cannot judge now: {why}", "try again once that is mended")
    if described["status"] not in ("ok", "failed") or not is_about(run, spec, tree):
        raise Stop(f"the gates gave no verdict: {why}", f"see `{run.command('status')}`")

    nodes = described["nodes"]
    failed = [address for address, node in nodes.items() if node["status"] in geng.FAILED]
    if described["status"] == "ok":
        # `geng prove` only objects to tests that fail on the base too. With no change, those are all that can fail.
        failed = [address for address, node in nodes.items() if is_branch_alone and node["name"] == "base_red"]
        if not failed:
            return Outcome()
    return failure_of(run, failed[-1], nodes[failed[-1]]) if failed else Outcome(why)


def failure_of(run: geng.Run, address: str, node: Json) -> Outcome:
    label = node["name"] or f"exit={node['exit']}"
    how = "failed" if label in node["note"] else f"failed with {label}"
    failure = ": ".join(filter(None, (f"{address} {how}", node["note"])))
    logs = run.store.command("logs", address, "--run", run.id)
    return Outcome(failure, run.tail(address, node["job"]) if node["job"] else "", logs, node["name"] or "")
