"""Did the tests pass? If not, is the change to blame, or do they fail on the base too?"""

from ..wrappers.child import CANNOT_RUN, NOT_FOUND
from .complaints import fails_alike
from .experiments import Experiments
from .findings import Finding, Verdict


def find_failure(runs: Experiments) -> Finding | None:
    new = runs.new
    if new.code in (CANNOT_RUN, NOT_FOUND) and new.broke_down:
        return Finding(Verdict.FAILED, "no test ran, since the command could not be started")
    if new.has_report and not any(test.title for test in new.failed) and not new.passed:
        return Finding(Verdict.FAILED, "no test ran", new.failed)
    if new.code == 0 and not new.failed:
        return find_empty_pass(runs)

    names_failures = new.has_report and bool(new.failed)
    if is_red_on_base(runs):
        if names_failures:
            return Finding(Verdict.BASE_RED, "failing on the base too", new.failed)
        return Finding(Verdict.BASE_RED, f"the command exits {new.code} on the base too")
    if names_failures:
        return blame_tests(runs)
    return Finding(Verdict.FAILED, f"the command exited {new.code}, and named no failing test")


def blame_tests(runs: Experiments) -> Finding:
    """Those that have just failed on the base too are left out, so that a fixer looks at the right ones."""
    blamed = runs.new.failed
    if runs.is_base_fresh:
        blamed = [test for test in blamed if not runs.base.run.fails(test)] or blamed
    what = "failing" if runs.new.code else "failing, though the command exited 0"
    return Finding(Verdict.FAILED, what, blamed)


def find_empty_pass(runs: Experiments) -> Finding | None:
    """A command also exits 0 if it runs no test, or if the code ends the process before the runner can report."""
    base = runs.base.run
    if not base.has_report or not any(test.title for test in base.outcomes):
        return None
    if not runs.new.has_report:
        return Finding(Verdict.FAILED, "no test ran to its end: the command exited 0 without the base's kind of report")
    named_on_base = {test.file for test in base.outcomes if test.title}
    if all(not test.title and test.file in named_on_base for test in runs.new.passed):
        return Finding(Verdict.FAILED, "no test ran to its end", runs.new.passed)
    return None


def is_red_on_base(runs: Experiments) -> bool:
    """Whether all that fails now also fails on the base, which is run again to see."""
    new, changes = runs.new, runs.changes
    if any(test.file and test.file not in changes.base_files for test in new.failed):
        return False
    if changes.changed_submodules():
        return False
    # New packages would be the base's too, and may be what breaks it. Then only an earlier result can tell.
    base = runs.known_base if changes.changed_dependencies() else runs.fresh_base()
    if base is None or base.built:
        return False

    if not new.has_report:
        return fails_alike(new, base.run)
    if not new.failed:
        return base.run.code == new.code and base.run.has_report and not base.run.failed
    return set(new.failed) <= set(base.run.failed)
