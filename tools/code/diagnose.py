"""Run failed tests once more, and say whether the cause is flakiness, the machine or a bug."""

import argparse
import os
import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import geng

from ..prove.findings import Verdict, verdict_in
from .blame import Blame, Finding, Symptom, symptom_in
from .change import Change, Command, add_change_arguments, command_from, command_text, read_change
from .running import LONGEST_LINE, run_tests
from .sources import one_line, some

FLAKY = 0
BUG = 1
MACHINE = 75
EPILOG = f"""exit codes: {FLAKY} flaky: the second run passed (suits `excuses = true`); {BUG} a bug, with what a fixer
needs on stdout; {MACHINE} a broken machine: a missing dependency, a service down or a full disk; 2 bad usage"""

FAILED_TEST = re.compile(r"\s*(?:FAILED (?!\()|ERROR:? \S|FAIL[: ]|--- FAIL|not ok |[✖✕●] )")
FAULT_IN_CODE = re.compile(
    r"\s*(?:E\s+)?(?:\w*AssertionError\b|name: 'AssertionError'|(?:Error: )?expect\(\w+\)\.|operator: (?!error|fail))"
    r"|E\s+assert |\s*(?:E\s+|# )?(?:Name|Syntax|Indentation|Reference|UnboundLocal)Error: "
)
TAIL_LINES = 150
TAIL_SIZE = 6000
MOST_NOTED = 50


@dataclass
class Transcript:
    """What matters of a run's output, gathered line by line: it may be huge, and the disk may be full."""

    tail: deque[str] = field(default_factory=lambda: deque(maxlen=TAIL_LINES))
    failed_tests: list[str] = field(default_factory=list)
    symptoms: list[Symptom] = field(default_factory=list)
    fault: str = ""
    proof: str = ""  # the line in which `geng prove` gave its verdict, if the run was one of its

    def note(self, raw: str) -> None:
        line = geng.printable(raw).rstrip()
        before = self.tail[-1] if self.tail else ""
        self.tail.append(line)

        if verdict_in(line) is not None:
            self.proof = line
        if FAILED_TEST.match(line) and len(self.failed_tests) < MOST_NOTED:
            self.failed_tests.append(line.strip()[:200])
        if symptom := symptom_in(line, before):
            if symptom not in self.symptoms and len(self.symptoms) < MOST_NOTED:
                self.symptoms.append(symptom)
        elif not self.fault and FAULT_IN_CODE.match(line):
            self.fault = line.strip()[:200]

    @property
    def has_objection(self) -> bool:
        """Whether `geng prove` found more than a failing test, which no second run can change."""
        return verdict_in(self.proof) in (Verdict.WEAKENED, Verdict.UNPROVEN, Verdict.BASE_RED)


def read_first_run(cause: Path | None) -> Transcript:
    transcript = Transcript()
    if cause is None:
        return transcript
    if not cause.is_file():
        raise geng.GengError(f"{cause}: no such file", "give --cause the saved output of the first run")
    with cause.open(encoding="utf-8-sig", errors="replace") as file:
        while line := file.readline(LONGEST_LINE):
            transcript.note(line)
    return transcript


def as_first_run(command: Command, first: Transcript, base: str) -> Command:
    """A pass here excuses a gate, so it must mean as much: the whole command runs, under `prove` if the gate's did."""
    if not first.proof or re.search(r"geng\S* prove ", command_text(command)):
        return command
    given = [f"--run={command}"] if isinstance(command, str) else ["--", *command]
    return [*geng.own_program(), "prove", f"--base={base}", *given]


def judge(transcript: Transcript, blame: Blame) -> Finding:
    """The machine is at fault only when nothing points at the code: parking a bug would waste the night."""
    findings = [blame.weigh(symptom) for symptom in transcript.symptoms]
    for finding in findings:
        if finding.is_bug:
            return finding
    if not findings:
        return Finding(True, "the tests failed again, and nothing points at the machine")
    if transcript.fault:
        return Finding(True, f"the code failed ({transcript.fault}); also, {findings[0].reason}")
    return findings[0]


def report_flaky(first: Transcript, second: Transcript) -> None:
    print("flaky: the same command passed when it was run again, on the same code")
    for test in dict.fromkeys(first.failed_tests):
        print(f"  the first time: {test}")
    if second.proof:
        print(f"flaky at first, then {second.proof}")


def report_failure(code: int, transcript: Transcript, change: Change, shown: str, finding: Finding) -> None:
    """The verdict comes last, because `{cause}` keeps the end of what a node prints."""
    print("\n".join(transcript.tail)[-TAIL_SIZE:], end="\n\n")
    lines = [f"command: {shown} (exit {code})"]
    lines += [f"failed: {test}" for test in dict.fromkeys(transcript.failed_tests[:10])]
    changed = change.present + [f"{path} (deleted)" for path in change.deleted]
    lines.append(f"changed since the base: {some(changed, 20) or 'nothing'}")
    lines.append(f"{'bug' if finding.is_bug else 'broken machine'}: {finding.reason}")
    print(*map(one_line, lines), sep="\n")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="geng diagnose", description=__doc__, epilog=EPILOG)
    add_change_arguments(
        parser, run_help="the command that failed, as a shell string", command_help="the command that failed"
    )
    parser.add_argument(
        "--cause",
        type=Path,
        metavar="FILE",
        default=os.environ.get("GENG_CAUSE") or None,
        help="the output of the first run, to name the flaky tests (default: $GENG_CAUSE)",
    )
    return parser.parse_args(argv)


def main(argv: list[str]) -> int:
    args = parse_arguments(argv)
    command = command_from(args)
    if command is None:
        raise geng.GengError("no test command was given", "name the one that failed: geng diagnose -- pytest -q")
    first = read_first_run(args.cause)
    change = read_change(args.base)  # before the tests leave files of their own
    if first.has_objection:
        print(*first.tail, sep="\n")
        print(f"not excused: {first.proof}")
        return BUG

    second = Transcript()
    code = run_tests(as_first_run(command, first, change.base), second.note)
    if code == 0:
        report_flaky(first, second)
        return FLAKY

    finding = Finding(True, second.proof) if second.has_objection else judge(second, Blame(change))
    report_failure(code, second, change, command_text(command), finding)
    return BUG if finding.is_bug else MACHINE
