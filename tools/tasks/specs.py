"""The spec that tasks run through: the project's own, or else the one that `geng init` would propose.

A spec's folder is where its run takes place. So the specs that geng writes itself have to lie in the project, where
they have names that git is told to ignore.
"""

import os
from pathlib import Path

import geng

from ..project.checkout import Checkout
from ..project.detection import commands_of, find_steps
from ..project.init import pick_agents
from ..project.proposal import propose
from ..project.starter import starter_spec
from .records import Project

GATES_SPEC = ".geng-land.toml"
IF_GUESSED_WRONG = (
    "geng found these commands by itself. `geng init` shows them, takes others with --setup, --lint and --test, "
    "and saves them as geng.toml"
)
IGNORE_RULE = b"\n.geng-*.toml*\n"


def choose_spec(project: Project, given: str | None) -> str:
    """The spec for new tasks, as a path from the top of the repository."""
    path = Path(given) if given else nearest_spec(project)
    if path.name == geng.PROPOSED_SPEC:
        write_proposal(project, path)
    spec = path_of(project, str(path))
    check_suits_tasks(load(project, spec))
    return spec


def is_guessed(spec: str) -> bool:
    return spec.endswith(geng.PROPOSED_SPEC)


def path_of(project: Project, given: str) -> str:
    path = Path(given)
    if not path.is_file():
        raise geng.GengError(f"{given}: no such spec", "give the path of a .toml file")
    folder = path.parent.resolve()
    if not folder.is_relative_to(project.top):
        raise geng.GengError(f"{given} is outside this repository", "put the spec in the project's folder")
    return (folder / path.name).relative_to(project.top).as_posix()


def nearest_spec(project: Project) -> Path:
    here = Path.cwd().resolve()
    for folder in (here, *here.parents):
        if folder.is_relative_to(project.top) and (folder / geng.OWN_SPEC).is_file():
            return folder / geng.OWN_SPEC
    for folder in dict.fromkeys((project.top, here)):
        if commands_of(find_steps(Checkout(folder)))["test"]:
            return folder / geng.PROPOSED_SPEC
    hint = 'name it once with `geng init --test "COMMAND"`, or pass --spec'
    raise geng.GengError(f"there is no {geng.OWN_SPEC}, and geng finds no test command in {project.top}", hint)


def write_proposal(project: Project, path: Path) -> None:
    checkout = Checkout(path.parent)
    steps = find_steps(checkout)
    writer, reader, _ = pick_agents(None)
    write_hidden(project, path, starter_spec(path.name, propose(checkout, steps), commands_of(steps), writer, reader))


def write_hidden(project: Project, path: Path, text: str) -> None:
    """Write a spec of geng's own that `git status` does not show."""
    rules = Path(project.repo.common, "info", "exclude")
    with project.locked("specs"):
        if IGNORE_RULE not in geng.read_bytes(rules):
            rules.parent.mkdir(exist_ok=True)
            with rules.open("ab") as file:
                file.write(IGNORE_RULE)
        if geng.read_bytes(path) != text.encode():
            geng.replace_file(str(path), [text.encode()])


def load(project: Project, spec: str) -> geng.Graph:
    """A task's spec. A proposed one is written again if it is gone, as after `git clean -x`."""
    path = project.top / spec
    if path.name == geng.PROPOSED_SPEC and not path.exists():
        write_proposal(project, path)
    return geng.load_spec(os.path.relpath(path), {"goal": ""})


def check_suits_tasks(graph: geng.Graph) -> None:
    if not any("goal" in node.names for node in graph.nodes.values()):
        raise geng.GengError(
            f"{graph.path} does not use {{goal}}, which is the task", "put {goal} in an agent's prompt"
        )
    if not any(node.role is geng.Role.WRITER for node in graph.walk()):
        what = f"{graph.path} writes no code in a worktree, so its tasks would have no branch"
        raise geng.GengError(what, "set isolate = true on the node that makes the change")
