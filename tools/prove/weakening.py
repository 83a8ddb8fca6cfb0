"""Do the base's tests still hold?

Each must still run, under its name or a new one. And if a test or its settings changed, the base's version of it must
pass on the new code: that is what exposes an emptied test, a rewritten snapshot or a hook that swallows failures.
"""

from collections import Counter
from collections.abc import Callable

from .changes import Changes
from .complaints import lacks_only_coverage
from .experiments import Experiments
from .findings import Finding, Verdict
from .outcomes import WHOLE_COMMAND, Outcome, Run, Test
from .renames import find_renamed
from .roles import Role


def find_weakening(runs: Experiments) -> list[Finding]:
    gone, skipped = find_lost(runs)
    touched = set(runs.changes.paths)
    if not runs.changes.reaching_every_test() and any(test.file not in touched for test in gone + skipped):
        runs.fresh_base()  # nothing that was changed explains it, so the machine may have
        gone, skipped = find_lost(runs)

    findings = []
    if gone:
        findings.append(Finding(Verdict.WEAKENED, "gone", gone))
    if skipped:
        findings.append(Finding(Verdict.WEAKENED, "skipped or expected to fail", skipped))
    if replaced := sorted(set(runs.new.replaced) - set(runs.base.run.replaced)):
        findings.append(Finding(Verdict.WEAKENED, "the change replaces parts of unittest", replaced))
    if outgrown := find_outgrown(runs, {*gone, *skipped}):
        findings.append(outgrown)
    return findings


def find_lost(runs: Experiments) -> tuple[list[Test], list[Test]]:
    """The tests that ran on the base and are now gone, and those that are now skipped."""
    new, base, changes = runs.new, runs.base.run, runs.changes
    if not base.has_report:
        return ([] if new.has_report else deleted_test_files(changes)), []

    ran = base.passed + [test for test in base.failed if test.title or test.file in changes.deleted]
    skipped = [test for test in ran if new.outcomes.get(test) is Outcome.SKIPPED]
    return find_gone(ran, runs), skipped


def find_gone(ran: list[Test], runs: Experiments) -> list[Test]:
    new, base, changes = runs.new, runs.base.run, runs.changes
    now_has_tests = {test.file for test in new.outcomes if test.title}
    missing = [test for test in ran if test not in new.outcomes and (test.title or test.file not in now_has_tests)]
    added = [test for test in new.passed + new.failed if test not in base.outcomes]
    renamed = find_renamed(missing, added, text_reader(changes, changes.base_text), text_reader(changes, changes.text))
    return [test for test in missing if test not in renamed]


def text_reader(changes: Changes, read: Callable[[str], str]) -> Callable[[Test], str]:
    """A test whose file the report does not give is looked for in all the changed tests."""
    texts: dict[str, str] = {}

    def text_of(test: Test) -> str:
        if test.file not in texts:
            paths = [test.file] if test.file else changes.with_role(Role.TEST, Role.SUPPORT)
            texts[test.file] = "\n".join(map(read, paths))
        return texts[test.file]

    return text_of


def deleted_test_files(changes: Changes) -> list[Test]:
    """All that can be seen of lost tests where none has a name."""
    tests = changes.with_role(Role.TEST)
    moved = {changes.text(path).strip() for path in tests if path not in changes.base_files}
    lost = [path for path in tests if path in changes.deleted and changes.base_text(path).strip() not in moved]
    return [Test(path, "", "") for path in lost]


def find_outgrown(runs: Experiments, reported: set[Test]) -> Finding | None:
    """The tests that fail on the new code as the base had them, and so pass only because they were changed."""
    changes, base = runs.changes, runs.base.run
    edited = [path for path in changes.with_role(Role.TEST) if path in changes.base_files]
    reaches_all = bool(changes.reaching_every_test())
    if not (edited or reaches_all) or (base.broke_down and runs.new.has_report):
        return None

    if not reaches_all and all(map(changes.only_gains_lines, edited)) and base.is_mostly_outside(edited):
        old = runs.old_tests(edited)
        if not outgrown_in(old, runs, [test for test in base.outcomes if test.file in edited]):
            return None
        # A test may fail for lack of the others, so only a run of them all can accuse it.
    old = runs.old_tests(None)
    tests = [test for test in outgrown_in(old, runs, list(base.outcomes)) if test not in reported]
    return Finding(Verdict.WEAKENED, "failing as the base had them", tests, old.output) if tests else None


def outgrown_in(old: Run, runs: Experiments, tests: list[Test]) -> list[Test]:
    base, new, changes = runs.base.run, runs.new, runs.changes
    if lacks_only_coverage(old, new):
        return []  # the base's tests cannot cover code that the base lacked
    passing_then = Counter(test.file for test in base.passed)
    passing_now = Counter(test.file for test in old.passed)
    rewritten = set(changes.with_role(Role.TEST))
    reaches_all = bool(changes.reaching_every_test())

    outgrown = []
    for test in old.not_passing(tests):
        if new.fails(test):
            continue
        if base.passes(test):
            # A name that is computed from the code changes with it.
            is_hidden = test in old.outcomes or passing_now[test.file] < passing_then[test.file]
        elif not test.title and changes.changed_dependencies():
            is_hidden = False  # the base's file may only lack a package that the change has dropped
        else:
            was_edited = reaches_all or test.file in rewritten or test == WHOLE_COMMAND
            is_hidden = was_edited and test in base.failed and old.outcomes.get(test) is Outcome.FAILED
        if is_hidden:
            outgrown.append(test)
    return outgrown
