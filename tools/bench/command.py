"""Time geng against other runners, against the same work by hand, and against another geng."""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import geng

from . import costs, landing, proving, races, scale, worktrees
from .figures import Figure, table_head, table_rows
from .measure import Bench, Unmeasured
from .peers import PEERS, Installed, find_peers

EXITS = "exit codes: 0 measured, whatever the figures; 1 a command failed or did not do its work; 2 bad usage"

# A case does its work once, with one geng. Its docstring is its line in the help.
Case = Callable[[Bench], Iterator[Figure]]
CASES: dict[str, Case] = {
    case.__name__: case
    for case in (
        races.pipelines,
        races.crowded,
        races.start,
        races.trivial,
        races.noop,
        worktrees.chain,
        worktrees.isolated,
        worktrees.setups,
        worktrees.fanout,
        landing.landing,
        landing.inbox,
        proving.proving,
        costs.output,
        costs.disk,
        costs.items,
        costs.status,
        costs.repository,
        scale.nodes,
        scale.rounds,
        scale.history,
    )
}


def parse(argv: list[str]) -> argparse.Namespace:
    listing = "".join(f"  {name:<11} {case.__doc__}\n" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        prog="geng bench",
        description=__doc__,
        epilog=f"cases:\n{listing}\n{EXITS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all, which takes over an hour")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, once: shows that it works, measures nothing")
    parser.add_argument("--beside", type=Path, metavar="GENG.PY", help="also run each row with this other geng")
    parser.add_argument("--repeats", type=int, metavar="N", help="how many runs each median is of (default: 3)")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="for graphs and durations (default: 1)")
    parser.add_argument("--without", action="append", default=[], choices=list(PEERS), help="leave a peer out")
    parser.add_argument("--timeout", type=int, default=600, metavar="S", help="for one command (default: 600)")
    args = parser.parse_args(argv)

    for name in args.cases:
        if name not in CASES:
            parser.error(f"no case `{name}`; choose from {', '.join(CASES)}")
    if args.repeats is None:
        args.repeats = 1 if args.quick else 3
    if min(args.repeats, args.timeout) < 1:
        parser.error("--repeats and --timeout take a whole number above 0")
    if args.beside and not (args.beside.name == "geng.py" and args.beside.is_file()):
        parser.error(f"--beside takes the path of a file named geng.py, which {args.beside} is not")
    return args


def print_conditions(args: argparse.Namespace, peers: dict[str, Installed], load: float) -> None:
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {load:.1f} at the start, "
        f"Python {platform.python_version()}, seed {args.seed}, medians of {args.repeats}."
    )
    versions = [f"{name} {peer.version}" for name, peer in peers.items()]
    print(f"Peers: {', '.join(versions) or 'none'}.")
    missing = [name for name in PEERS if name not in peers and name not in args.without]
    if missing:
        print(f"Not installed, so skipped: {', '.join(missing)}.")
    if args.beside:
        print(f"The other geng is {args.beside}. A row that takes over a third longer than with that one is in bold.")
    if args.quick:
        print("Quick sizes: these figures measure nothing.")


def run_once(case: Case, bench: Bench) -> list[Figure]:
    """One repeat of a case with one geng, in a scratch folder of its own."""
    with tempfile.TemporaryDirectory(prefix="geng-bench-", dir=bench.scratch, ignore_cleanup_errors=True) as scratch:
        try:
            return list(case(replace(bench, scratch=Path(scratch).resolve())))
        except Unmeasured as problem:
            return [Figure(case.__name__, "all of it", missing="failed", error=str(problem))]


def run_case(name: str, bench: Bench, repeats: int, other: Path | None) -> list[str]:
    """Print a case's rows, and return its errors."""
    ours: list[Figure] = []
    theirs: list[Figure] = []
    turns = [(bench, ours)]
    if other:
        turns.append((replace(bench, program=other.resolve(), alone=True), theirs))
    for repeat in range(repeats):
        for entrant, figures in turns:
            figures += run_once(CASES[name], replace(entrant, repeat=repeat))
        turns.reverse()

    for row in table_rows(ours, theirs if other else None):
        print(row, flush=True)
    errors = [f"error: {name}: {figure.error}" for figure in ours if figure.error]
    return errors + [f"error: {name}, with the other geng: {figure.error}" for figure in theirs if figure.error]


def main(argv: list[str]) -> int:
    args = parse(argv)
    if sys.platform == "win32":
        raise geng.GengError("the benchmark needs a POSIX shell and wait4", "run it on Linux, macOS or WSL")
    peers = find_peers([name for name in PEERS if name not in args.without])
    print_conditions(args, peers, os.getloadavg()[0])
    print(f"\n{table_head(bool(args.beside))}", flush=True)

    bench = Bench(
        scratch=Path(tempfile.gettempdir()),
        program=Path(geng.__file__).resolve(),
        peers={name: peer.argv for name, peer in peers.items()},
        quick=args.quick,
        seed=args.seed,
        timeout=args.timeout,
    )
    errors = []
    for name in args.cases or CASES:
        errors += run_case(name, bench, args.repeats, args.beside)
    for error in dict.fromkeys(errors):
        print(geng.printable(error), file=sys.stderr)
    return 1 if errors else 0
