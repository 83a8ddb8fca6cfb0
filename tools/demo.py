"""Watch a run from plan to report, in plain English, with no login and at no cost.

It runs examples/repair in a new repository. A script plays the agent; all else is real.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import geng

from .reports import report
from .reports.runs import Json, count

EXIT_CODES = """exit codes:
  0   the run passed, and the report is written
  1   the run failed, or a file could not be written
  2   bad usage, DIR is not empty, or git is missing or too old
  75  the plan was not approved; the run waits, and the last lines say how to go on"""
OK, FAILED, BAD_USAGE, WAITING = 0, 1, 2, 75

EXAMPLE = geng.KIT / "examples" / "repair"
INTRODUCTION = """geng gives a job to an AI agent, checks the work, and sends it back until it is right. \
Today a script plays the agent, so this needs no login and costs nothing. All else is real.

The job: write code that turns a title such as "Hello World" into "hello-world", for use in a web address. \
The agent will make mistakes on purpose.
"""
# What to say when a node of the example ends, by its name and its outcome.
SENTENCES = {
    ("plan", "ok"): "The agent has written a plan:",
    ("approve", "ok"): "The plan is approved, so the work may start.",
    ("implement", "ok"): "The agent has written the code, in its own copy of the project.",
    ("test", "fail"): "The tests try the code on examples, and have found a bug:",
    ("test", "ok"): "The tests pass.",
    ("quality", "fail"): "The quality check has found a line left over from debugging:",
    ("quality", "ok"): "The quality check passes.",
    ("review", "fail"): "A second agent, the reviewer, wants the code to explain itself:",
    ("review", "ok"): "The reviewer has no more objections.",
    ("fix", "ok"): "geng has sent that back, and the agent has repaired it. A repair can break something else, "
    "so the checks start over.",
}
MARGIN = 11  # the columns ahead of a sentence, which hold its label


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="geng demo",
        description=__doc__,
        epilog=EXIT_CODES,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--yes", action="store_true", help="approve the plan without asking")
    parser.add_argument("--dir", help="a new or empty folder for the repository (default: a temporary one, kept)")
    parser.add_argument("--open", action="store_true", help="show the report in a browser")
    args = parser.parse_args(argv)
    folder = make_project(args.dir)
    store = geng.Store(folder / "graph.toml")
    say(INTRODUCTION)
    geng.print_lines([f"A small project to work on is now in {folder}", ""])
    narrator = Narrator(store)
    code = narrator.follow("run")
    if code == WAITING:
        if not (args.yes or ask()):
            explain_waiting(store)
            return WAITING
        code = narrator.follow("approve", "--resume")
    if code != OK:
        say("\nThe demo did not go as planned. This is what geng said:")
        geng.print_lines(narrator.transcript)
        return BAD_USAGE if code == BAD_USAGE else FAILED
    conclude(store.open().describe())
    return report.main([store.spec, "--open"] if args.open else [store.spec])


def make_project(wanted: str | None) -> Path:
    """Copy the example into a new repository. Whatever can be refused is refused before anything is made."""
    if not (EXAMPLE / "graph.toml").is_file():
        raise geng.GengError(f"the demo's project is missing: {EXAMPLE}", "copy geng's examples/ folder beside tools/")
    if wanted and os.path.lexists(wanted) and (not os.path.isdir(wanted) or os.listdir(wanted)):
        raise geng.GengError(f"--dir: {wanted} is not an empty folder", "name a new folder, or leave out --dir")
    geng.git(EXAMPLE, "version")
    folder = Path(wanted or tempfile.mkdtemp(prefix="geng-demo-"))
    # Contents only: an installed copy may be read-only, and pip compiles the Python files in it.
    for source in EXAMPLE.rglob("*"):
        name = source.relative_to(EXAMPLE)
        if source.is_file() and not {"__pycache__", ".geng", ".git"}.intersection(name.parts):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
    commit_all(folder)
    return folder


def commit_all(folder: Path) -> None:
    """Make the first commit, whatever identity, hooks, signing and ignore rules the user has or lacks."""
    settings = ("user.name=geng", "user.email=geng@localhost", "commit.gpgSign=false", f"core.hooksPath={os.devnull}")
    options = [word for setting in settings for word in ("-c", setting)]
    geng.git(folder, "init", "--quiet", "--initial-branch=main")
    geng.git(folder, "config", "core.safecrlf", "false")
    geng.git(folder, *options, "add", "--all", "--force")
    geng.git(folder, *options, "commit", "--quiet", "--message=Start the demo's project")


class Narrator:
    """Tells what a run's journal records, as it is recorded, so that it cannot tell of what did not happen."""

    def __init__(self, store: geng.Store) -> None:
        self.store = store
        self.told: set[int] = set()  # job numbers
        self.transcript: list[str] = []  # what the latest command printed

    def follow(self, verb: str, *options: str) -> int:
        """Run a geng command on the spec, and return its exit code."""
        self.transcript = []
        argv = [*geng.own_program(), verb, *options, "--", self.store.spec]
        with subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    self.transcript.append(line.rstrip())
                    self.catch_up()
            finally:
                process.communicate()  # Ctrl-C reaches geng too, which needs a moment to stop its nodes
        self.catch_up()
        return process.returncode

    def catch_up(self) -> None:
        if not (run := self.store.latest()):
            return
        for job in run.describe()["jobs"]:
            sentence = SENTENCES.get((job["node"], job["status"]))
            if sentence and job["job"] not in self.told and not job["note"]:  # a note is an accident, not the story
                self.told.add(job["job"])
                failed = job["status"] == "fail"
                say(sentence, label="PROBLEM" if failed else "repaired" if job["node"] == "fix" else "ok")
                for line in evidence(run, job):
                    say(line, label="", indent=2)
                if job["node"] == "fix":
                    say("")


def evidence(run: geng.Run, job: Json) -> list[str]:
    """The part of a job's own output that is worth showing: the plan, or what a check found."""
    output = geng.printable(run.tail(job["node"], job["job"]))
    if job["status"] != "fail":
        return output.splitlines() if job["node"] == "plan" else []
    if mismatch := re.search(r"AssertionError: '(.*)' != '(.*)'", output):
        return [f'the code gave "{mismatch[1]}" where "{mismatch[2]}" was expected']
    return [job["brief"]]


def ask() -> bool:
    """Whether a person approves the plan. Only a terminal is asked, since a pipe may never answer."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        say("\nThe plan needs your approval, and there is no terminal to ask you at.")
        return False
    say("\nNothing is built until you agree.")
    while True:
        print("Go ahead with this plan? [y/n] ", end="", flush=True)
        typed = sys.stdin.buffer.readline()
        answer = typed.strip().lower()
        if not typed or answer in (b"y", b"yes", b"n", b"no"):
            say("")
            return answer.startswith(b"y")


def explain_waiting(store: geng.Store) -> None:
    say(
        "Nothing has been built, and the run will wait for as long as you like. "
        "To approve the plan and then get the report:"
    )
    geng.print_lines([f"  {store.command('approve', '--resume')}", f"  {store.command('report', '--open')}"])
    say("Or start the demo over with --yes, which approves the plan for you.")


def conclude(run: Json) -> None:
    say(
        f"\nDone: after {count(len(run['rounds']), 'repair')}, the same code has passed every check. It is kept "
        f"apart, on the branch {run['branches'][0]['branch']}, until you choose to take it.\n\n"
        "The report tells the whole story on one page, for a web browser:"
    )


def say(text: str, label: str | None = None, indent: int = 0) -> None:
    """Print paragraphs to fit the terminal; with a label, in a column to the right of it."""
    width = max(40, min(shutil.get_terminal_size().columns, 100) - 1)
    first = "" if label is None else f"  {label}".ljust(MARGIN + indent)
    for paragraph in text.split("\n"):
        geng.print_lines(
            textwrap.wrap(
                paragraph, width, initial_indent=first, subsequent_indent=" " * len(first), break_on_hyphens=False
            )
            or [""]
        )
