"""What the tools that read a run share: choosing it, and finding one's way in what `Run.describe` returns."""

import argparse
import re
from collections.abc import Iterator
from typing import Any

import geng

Json = dict[str, Any]

# A test runner's last line is a count. The line that names a test or an error tells one failure from another.
TELLING_LINES = (
    re.compile(r"^\s*(?:(?:--- )?FAIL(?:ED)?|ERROR|not ok)\b:? +[^(\s]"),
    re.compile(r"(?i)\berror\b[^:]*:|\w(?:Error|Exception):"),
)


def run_parser(tool: str, summary: str | None, epilog: str) -> argparse.ArgumentParser:
    """The command line of a tool that reads one run."""
    parser = argparse.ArgumentParser(
        prog=f"geng {tool}",
        description=summary,
        epilog=epilog,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_spec_argument(parser)
    parser.add_argument("--run", metavar="ID", help="an earlier run, by the start or the end of its id")
    parser.add_argument("--name", default="", help="the run's --name, if it has one")
    return parser


def add_spec_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", nargs="?", help=f"the graph's TOML file; by default {geng.OWN_SPEC}")


def open_run(args: argparse.Namespace) -> geng.Run:
    return geng.Store(geng.spec_or_default(args.spec), args.name).open(args.run)


def parent(address: str) -> str:
    """The group that a node is in: `steps/2` for `steps/2/test`, and "" at the top."""
    return address.rpartition("/")[0]


def ancestors(address: str) -> Iterator[str]:
    while address := parent(address):
        yield address


def clip(text: str, most: int) -> str:
    """Text from anywhere as one printable line of at most `most` characters."""
    return geng.shorten(geng.printable(text[: most * 20]), most)


def address_then(run: geng.Run, job: Json) -> str:
    """A job's files are named by the address that its node had at the time, and an item may have moved since."""
    result = run.state.results.get(job["job"])
    return result.node if result else str(job["node"])


def tail_of(run: geng.Run, job: Json, most: int = 4000) -> str:
    return run.tail(address_then(run, job), job["job"], most)


def telling_line(run: geng.Run, job: Json) -> str:
    """What a failed job says is wrong, in one line."""
    lines = [] if job["note"] else geng.last_lines(tail_of(run, job, 16_000), 400)
    found = (line for pattern in TELLING_LINES for line in lines if pattern.search(line[:300]))
    return clip(next(found, job["brief"]), 160)


def count(number: float, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,.0f} {noun}s"


def tokens(usage: Json) -> int:
    return int(usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
