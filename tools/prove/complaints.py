"""What a command that gives no report says went wrong. Its exit code alone cannot tell one failure from another."""

import re

from ..code.blame import symptom_in
from .outcomes import Run

FAILURE = re.compile(r"(?i)fail|error|not ok")
COMPLAINT = re.compile(rf"{FAILURE.pattern}|coverage")
# Whatever started the runner says that it failed, whatever the cause.
FROM_A_STARTER = re.compile(r"^(?:npm (?:error|ERR!)|g?make\S*: \*\*\*)|ELIFECYCLE|(?i:command failed)")
PATHS_AND_TIMES = re.compile(r"\S*[/\\]|\d+\.\d+|\d+ ?m?s\b")


def fails_alike(new: Run, base: Run) -> bool:
    """Two failures are alike if they end alike and say nothing new."""
    if base.has_report or base.code != new.code or any(symptom_in(line) for line in new.output):
        return False  # a runner that is not installed fails alike everywhere, and has run no test

    def said(run: Run) -> set[str]:
        lines = list(filter(FAILURE.search, run.complaints)) or run.output[-1:]
        return {PATHS_AND_TIMES.sub("", line).strip() for line in lines}

    return said(new) <= said(base)


def lacks_only_coverage(failed: Run, passed: Run) -> bool:
    """Whether a run with no report complains of nothing but coverage, beyond what a passing run says too."""

    def said(run: Run) -> set[str]:
        """Tests are numbered and counted, so all numbers are alike, but for the 0 of `0 failed`."""
        lines = [line for line in run.complaints if not FROM_A_STARTER.search(line)]
        return {re.sub(r"[1-9]\d*", "1", PATHS_AND_TIMES.sub("", line)).strip() for line in lines}

    news = said(failed) - said(passed)
    return not failed.has_report and bool(news) and all(map(is_about_coverage, news))


def is_about_coverage(line: str) -> bool:
    return "coverage" in line.lower()
