"""Run geng's tests on all cores, and sum them up.

A NAME is a folder, a file, a class or a test: `tests/e2e`, `tests/e2e/test_routes.py`, `e2e.test_routes.Rounds`.
Exits 0 if all pass, 1 if one fails, and 2 if there is nothing to run.
"""

import argparse
import multiprocessing
import os
import sys
import time
import unittest
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from tests.support.case import ROOT

# They take longest, and the run ends sooner if they start first.
LONG_FOLDERS = ("tests.fuzz", "tests.simulation", "tests.bench")


class Outcome(NamedTuple):
    """What became of one batch of tests."""

    module: str
    count: int
    seconds: float
    failures: list  # the id of each test that failed, and its traceback
    skips: list  # the reason for each test that was skipped


def flatten(suite):
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from flatten(member)
        else:
            yield member


def load(name, loader):
    """The tests that a name on the command line stands for."""
    if Path(name).exists():
        name = ".".join(Path(name).resolve().relative_to(ROOT).parts).removesuffix(".py")
    if name.split(".")[0] != "tests":
        name = f"tests.{name}"
    folder = ROOT.joinpath(*name.split("."))
    if folder.is_dir():
        return loader.discover(str(folder), top_level_dir=str(ROOT))
    return loader.loadTestsFromName(name)


def batch_name(test):
    """Tests with a fixture in common stay together. Any other test is a batch of its own."""
    case = type(test)
    if hasattr(sys.modules[case.__module__], "setUpModule"):
        return case.__module__
    if case.setUpClass.__func__ is not unittest.TestCase.setUpClass.__func__:
        return f"{case.__module__}.{case.__qualname__}"
    return test.id()


def run_tests(tests):
    result = unittest.TestResult()
    result.buffer = True
    began = time.monotonic()
    unittest.TestSuite(tests).run(result)
    failures = [(test.id(), trace) for test, trace in result.failures + result.errors]
    failures += [(test.id(), "It passed, but is marked as an expected failure.") for test in result.unexpectedSuccesses]
    skips = [reason for _, reason in result.skipped]
    return Outcome(type(tests[0]).__module__, result.testsRun, time.monotonic() - began, failures, skips)


def run_by_id(ids):
    return run_tests(list(flatten(unittest.defaultTestLoader.loadTestsFromNames(ids))))


def outcomes_of(tests, jobs):
    """The outcome of each batch, as it ends."""
    batches = {}
    for test in sorted(tests, key=lambda test: not test.id().startswith(LONG_FOLDERS)):
        if type(test).__module__ == "unittest.loader":  # it stands for a module that could not be imported
            yield run_tests([test])
        else:
            batches.setdefault(batch_name(test), []).append(test.id())

    workers = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        names = {workers.submit(run_by_id, ids): name for name, ids in batches.items()}
        for future in as_completed(names):
            yield future.result()
    finally:
        workers.shutdown(cancel_futures=True)


def show_progress(outcome, done, total):
    live = sys.stdout.isatty()
    if live:
        print("\r\x1b[K", end="")
    for test, _ in outcome.failures:
        print(f"FAIL {test}", flush=True)
    if live:
        print(f"{done}/{total}", end="", flush=True)


def show_slowest(outcomes, count):
    seconds, tests = Counter(), Counter()
    for outcome in outcomes:
        seconds[outcome.module] += outcome.seconds
        tests[outcome.module] += outcome.count
    for module, taken in seconds.most_common(count):
        print(f"{taken:7.1f}s {tests[module]:4} tests  {module}")


def show_summary(outcomes, seconds, slowest):
    """Print the failures, the skips and the counts. Returns whether all passed."""
    failures = sorted(failure for outcome in outcomes for failure in outcome.failures)
    skips = Counter(reason for outcome in outcomes for reason in outcome.skips)
    print()
    for test, trace in failures:
        print(f"{'=' * 70}\n{test}\n{'-' * 70}\n{trace}")
    show_slowest(outcomes, slowest)
    for reason, count in skips.most_common():
        print(f"skipped {count}: {reason}")
    total = sum(outcome.count for outcome in outcomes)
    print(f"{total} tests in {seconds:.0f}s: {len(failures)} failed, {skips.total()} skipped")
    return not failures


def parse(argv):
    parser = argparse.ArgumentParser(
        "python -m tests", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", default=["tests"], help="default: all")
    parser.add_argument("-k", metavar="TEXT", action="append", default=[], help="only tests with this in their name")
    # Many tests spend time waiting, so there are more workers than cores.
    jobs = min(32, 3 * (os.cpu_count() or 1))
    parser.add_argument("-j", "--jobs", type=int, default=jobs, metavar="N", help=f"tests at a time (default: {jobs})")
    parser.add_argument("--slowest", type=int, default=0, metavar="N", help="list the N modules that took longest")
    args = parser.parse_args(argv)
    if args.jobs < 1:
        parser.error("--jobs takes a whole number above 0")
    return args


def main(argv):
    args = parse(argv)
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{text}*" for text in args.k] or None
    tests = list({test.id(): test for name in args.names for test in flatten(load(name, loader))}.values())
    if not tests:
        print("error: no test has that name", file=sys.stderr)
        return 2

    began, outcomes = time.monotonic(), []
    try:
        for outcome in outcomes_of(tests, args.jobs):
            outcomes.append(outcome)
            show_progress(outcome, sum(each.count for each in outcomes), len(tests))
    except (KeyboardInterrupt, BrokenProcessPool) as cause:
        show_summary(outcomes, time.monotonic() - began, args.slowest)
        print(f"Stopped before all {len(tests)} tests had run. {cause}")
        return 1
    return 0 if show_summary(outcomes, time.monotonic() - began, args.slowest) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
