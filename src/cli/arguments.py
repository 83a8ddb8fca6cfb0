"""The runner's commands, and their options."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..base.errors import GengError
from ..store.specs import OWN_SPEC, default_spec, spec_or_default
from ..store.store import Store
from .clean import command_clean
from .run import command_plan, command_run
from .status import command_logs, command_status
from .steer import command_answer, command_stop, command_tell


class Option(NamedTuple):
    flags: tuple[str, ...]
    settings: dict[str, Any]


class Verb(NamedTuple):
    function: Callable[[argparse.Namespace, Store], int]
    summary: str
    options: Sequence[Option] = ()
    node: str = ""  # the help for its NODE, if it takes one
    needs_node: bool = False


def option(*flags: str, **settings: Any) -> Option:
    return Option(flags, settings)


def switch(flag: str, text: str) -> Option:
    return option(flag, action="store_true", help=text)


def number_option(*flags: str, kind: type[float], text: str, metavar: str = "N") -> Option:
    def positive(word: str) -> float:
        with suppress(ValueError):
            if 0 < kind(word) < 1e12:
                return kind(word)
        raise argparse.ArgumentTypeError(f"`{word}` is not a {'whole number' if kind is int else 'number'} above 0")

    return option(*flags, metavar=metavar, type=positive, help=text)


VAR_OPTIONS = [
    option("--goal", metavar="TEXT", help="set {goal}"),
    option("--var", metavar="NAME=VALUE", action="append", default=[], help="set a var"),
]
RUN_OPTION = option("--run", metavar="ID", help="an earlier run, by the start or the end of its id")
THEN_RESUME = switch("--resume", "then go on with the run")
ANSWER_OPTIONS = [option("-m", dest="message", metavar="TEXT", default="", help="a note, or the reason"), THEN_RESUME]
QUESTION = "which question, if there are several"
RUN_OPTIONS = [
    switch("--resume", "go on with the latest run, keeping the results that stand"),
    RUN_OPTION,
    option("--only", metavar="A,B", help="run these nodes, and what they need, within the latest run"),
    option("--redo", metavar="A,B", help="resume, and run these nodes and their dependents again"),
    switch("--dry-run", "print what would run and where; write nothing"),
    option(
        "--agent", metavar="[OLD=]NEW", action="append", default=[], help="swap an agent for the nodes still to run"
    ),
    number_option("--jobs", "-j", kind=int, text="how many nodes run at once"),
    option("--schedule", choices=("eager", "waves"), help="whether a node waits for the whole wave before it"),
    option("--base", metavar="COMMIT", help="start worktrees here, and not at base_ref"),
    number_option("--max-minutes", kind=float, text="a budget, summed over processes"),
    number_option("--max-usd", kind=float, text="a budget in dollars"),
    number_option("--max-tokens", kind=int, text="a budget in tokens"),
    number_option("--until", kind=float, metavar="TIME", text="start no agent after this time, in seconds since 1970"),
    *VAR_OPTIONS,
]
STATUS_OPTIONS = [
    RUN_OPTION,
    switch("--all", "list the runs"),
    switch("--timeline", "show the path that the run took"),
    switch("--json", "print JSON"),
]
LOGS_OPTIONS = [
    RUN_OPTION,
    switch("--follow", "keep printing while the node runs"),
    switch("--all", "print every attempt"),
    number_option("--attempt", kind=int, text="print this attempt, counted from 1"),
]
AS_OPTION = option("--as", dest="exit_name", metavar="EXIT", default="reject", help="a name in [exits]")
MESSAGE_OPTION = option("-m", dest="message", metavar="TEXT", required=True, help="the message")

COMMANDS = {
    "run": Verb(command_run, "run a graph", RUN_OPTIONS),
    "plan": Verb(command_plan, "check a spec, and print its graph as mermaid and as waves", VAR_OPTIONS),
    "status": Verb(command_status, "show how a run stands, and what to do next", STATUS_OPTIONS),
    "logs": Verb(
        command_logs, "print a node's output", LOGS_OPTIONS, "its id, or an address such as steps/2/test", True
    ),
    "approve": Verb(
        command_answer, "accept a question's file, as you left it", [*ANSWER_OPTIONS, RUN_OPTION], QUESTION
    ),
    "reject": Verb(command_answer, "refuse a question", [*ANSWER_OPTIONS, AS_OPTION, RUN_OPTION], QUESTION),
    "stop": Verb(command_stop, "interrupt a run, or one node; --resume goes on", node="the node to stop"),
    "tell": Verb(
        command_tell, "have an agent go on with a message", [MESSAGE_OPTION, THEN_RESUME, RUN_OPTION], "the agent", True
    ),
    "clean": Verb(command_clean, "remove worktrees and old runs; keep work that exists nowhere else"),
}


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    verb = COMMANDS[argv[0]]
    # A fixed width and no colour spare argparse some imports at every start.
    parser = argparse.ArgumentParser(
        prog=f"geng {argv[0]}",
        description=verb.summary,
        allow_abbrev=False,
        formatter_class=partial(argparse.HelpFormatter, width=100),
        color=False,
    )
    parser.add_argument("spec", nargs="?", help=f"the graph's TOML file; by default {OWN_SPEC}")
    if verb.node:
        parser.add_argument("node", nargs="?", help=verb.node)
    for flags, settings in verb.options:
        parser.add_argument(*flags, **settings)
    parser.add_argument("--name", help="a run with its own state, lock and branches")
    args = parser.parse_args(argv[1:]) if "--" in argv else parser.parse_intermixed_args(argv[1:])

    if verb.node and args.spec and not args.node and not is_spec(args.spec):
        args.spec, args.node = None, args.spec
    if verb.needs_node and not args.node:
        parser.error("the following arguments are required: node")
    if args.name == "":
        raise GengError("--name: the name is empty", "give one, or leave the option out")
    args.spec = spec_or_default(args.spec)
    return args


def is_spec(word: str) -> bool:
    """Whether a lone argument is a spec. A node's address has no dot."""
    return "." in word or not default_spec()
