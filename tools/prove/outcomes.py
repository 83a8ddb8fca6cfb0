"""What one run of a test command showed: each test by name, and how it ended."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Outcome(Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # or expected to fail


class Test(NamedTuple):
    """With no title it stands for a whole file, such as one that could not be loaded."""

    file: str  # from the top of the repository; empty if the report does not tell
    group: str  # its class, or the suites around it
    title: str
    occurrence: int = 1  # among the tests that share all of the above

    def __str__(self) -> str:
        return "::".join(part for part in (self.file, self.group, self.title) if part)

    @property
    def short_name(self) -> str:
        return self.title or self.file


WHOLE_COMMAND = Test("", "", "the test command")  # the only test of a command that gives no report


@dataclass(frozen=True)
class Run:
    code: int
    outcomes: dict[Test, Outcome]
    seconds: float = 0
    output: list[str] = field(default_factory=list)  # its last lines
    replaced: list[str] = field(default_factory=list)  # the parts of unittest that the tested code replaced
    complaints: list[str] = field(default_factory=list)  # the last of its lines that may tell of a failure

    @property
    def has_report(self) -> bool:
        return WHOLE_COMMAND not in self.outcomes

    @property
    def passed(self) -> list[Test]:
        return [test for test, outcome in self.outcomes.items() if outcome is Outcome.PASSED]

    @property
    def failed(self) -> list[Test]:
        return [test for test, outcome in self.outcomes.items() if outcome is Outcome.FAILED]

    @property
    def broke_down(self) -> bool:
        """Whether the command failed before it could say anything of any test."""
        return self.code != 0 and not (self.has_report and self.outcomes)

    def passes(self, test: Test) -> bool:
        return self.outcomes.get(test) is Outcome.PASSED

    def fails(self, test: Test) -> bool:
        """A test also fails when its file cannot be loaded, or the whole run breaks down."""
        if test in self.outcomes:
            return self.outcomes[test] is Outcome.FAILED
        return self.broke_down or self.outcomes.get(Test(test.file, "", "")) is Outcome.FAILED

    def is_mostly_outside(self, files: Collection[str]) -> bool:
        """Whether running only these files is possible, and would save at least half of the tests."""
        inside = [test for test in self.outcomes if test.file in files]
        return all(test.file for test in self.outcomes) and len(inside) <= len(self.outcomes) / 2

    def not_passing(self, expected: Iterable[Test]) -> list[Test]:
        """Those of these tests that failed, were skipped or never ran."""
        return [test for test in expected if not self.passes(test)]


def by_name(results: Iterable[tuple[Test, Outcome]]) -> dict[Test, Outcome]:
    """Tests that share a name are numbered, so that losing one of them shows."""
    seen: dict[Test, int] = {}
    outcomes = {}
    for test, outcome in results:
        seen[test] = seen.get(test, 0) + 1
        outcomes[test._replace(occurrence=seen[test])] = outcome
    return outcomes
