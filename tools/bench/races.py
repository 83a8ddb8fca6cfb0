"""The cases in which geng and its peers run the same graph."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import geng

from .figures import Figure
from .measure import Bench, Sample, discard, require
from .peers import PEERS, Steps, for_geng, layered, step

BOUND = "the lower bound"


def check_log(steps: Steps, folder: Path) -> None:
    """Every node ran exactly once, and after its needs."""
    ran = geng.read_bytes(folder / "log").decode().split()
    require(sorted(ran) == sorted(steps), f"{len(ran)} commands ran, not each of {len(steps)} once")
    place = {name: index for index, name in enumerate(ran)}
    require(all(place[need] < place[name] for name in steps for need in steps[name].needs), "a node ran too early")


@dataclass(frozen=True)
class Entrant:
    """One runner with one graph. It takes samples of three kinds."""

    bench: Bench
    steps: Steps
    files: dict[str, str]
    argv: list[str]
    resume: tuple[str, ...] = ()  # what makes it keep finished work, if it does not do so unasked

    def fresh(self) -> Sample:
        """A first run, in a new folder."""
        folder = self.bench.folder(self.files)
        sample = self.run_all(folder)
        discard(folder)
        return sample

    def again(self) -> Sample:
        """A whole run, with whatever the runner learned from an earlier one."""
        return self.run_all(self.finished())

    def idle(self, folder: Path | None = None) -> Sample:
        """A run that finds nothing to do. It is short, so this is the middle one of three."""
        folder = folder or self.finished()
        samples = [self.bench.time([*self.argv, *self.resume], folder) for _ in range(self.bench.size(3, 1))]
        check_log(self.steps, folder)
        return sorted(samples)[len(samples) // 2]

    def finished(self) -> Path:
        """A folder in which it has run the graph."""
        folder = self.bench.folder(self.files)
        self.run_all(folder)
        return folder

    def run_all(self, folder: Path) -> Sample:
        geng.remove_tree(folder / "done")
        (folder / "done").mkdir()
        (folder / "log").write_bytes(b"")
        sample = self.bench.time(self.argv, folder)
        check_log(self.steps, folder)
        return sample


def geng_entrant(bench: Bench, steps: Steps, slots: int, start: list[str], *options: str) -> Entrant:
    files, args = for_geng(steps, slots)
    return Entrant(bench, steps, files, [*start, *args, *options], ("--resume",))


def both_gengs(bench: Bench, steps: Steps, slots: int) -> dict[str, Entrant]:
    return {
        "geng": geng_entrant(bench, steps, slots, bench.script()),
        "geng, installed": geng_entrant(bench, steps, slots, bench.installed()),
    }


def peer_entrants(bench: Bench, steps: Steps, slots: int) -> dict[str, Entrant]:
    found = {}
    for name, program in bench.peers.items():
        files, args = PEERS[name].write(steps, slots)
        found[name] = Entrant(bench, steps, files, [*program, *args])
    return found


def pipeline_graph(count: int, slots: int, bound: float, seed: int) -> Steps:
    """Chains of six sleeps, scaled so that no schedule can take less than `bound` seconds."""
    dice = random.Random(seed)
    chains = [[dice.lognormvariate(0, 0.8) for _ in range(6)] for _ in range(count)]
    lengths = [sum(chain) for chain in chains]
    scale = bound / max(*lengths, sum(lengths) / slots)

    steps = {}
    for number, chain in enumerate(chains):
        needs: list[str] = []
        for place, length in enumerate(chain):
            name = f"p{number}s{place}"
            steps[name] = step(name, needs, length * scale)
            needs = [name]
    return steps


def pipelines(bench: Bench) -> Iterator[Figure]:
    """8 pipelines of 6 steps with log-normal durations, on 8 slots"""
    bound = bench.size(10, 0.1)
    steps = pipeline_graph(8, 8, bound, bench.seed)
    own = {name: entrant.fresh for name, entrant in both_gengs(bench, steps, 8).items()}
    own["geng, in waves"] = geng_entrant(bench, steps, 8, bench.script(), "--schedule", "waves").fresh
    peers = {name: entrant.fresh for name, entrant in peer_entrants(bench, steps, 8).items()}
    others = {**peers, BOUND: lambda: Sample(bound)}
    yield from bench.race("8 pipelines, 8 slots", own, others, BOUND, {"geng": "at most 1.05x"})


def crowded(bench: Bench) -> Iterator[Figure]:
    """12 such pipelines on 6 slots, after one earlier run"""
    bound = bench.size(10, 0.1)
    steps = pipeline_graph(12, 6, bound, bench.seed)
    own = {name: entrant.again for name, entrant in both_gengs(bench, steps, 6).items()}
    peers = {name: entrant.again for name, entrant in peer_entrants(bench, steps, 6).items()}
    others = {**peers, BOUND: lambda: Sample(bound)}
    yield from bench.race("12 pipelines, 6 slots, run before", own, others, BOUND, {"geng": "at most 1.05x"})


def start(bench: Bench) -> Iterator[Figure]:
    """a graph of one trivial node, from start to end, against a library for graphs of agents"""
    steps = layered(1, bench.seed)
    own = {name: entrant.fresh for name, entrant in both_gengs(bench, steps, 1).items()}
    peers = {name: entrant.fresh for name, entrant in peer_entrants(bench, steps, 1).items()}
    yield from bench.race("One trivial node", own, peers, "langgraph", dict.fromkeys(own, "at most 0.5x"))


def trivial(bench: Bench) -> Iterator[Figure]:
    """1,000 and 10,000 trivial nodes on 2 slots, and 10,000 on 16"""
    for count, slots in bench.size([(1000, 2), (10_000, 2), (10_000, 16)], [(30, 2)]):
        steps = layered(count, bench.seed)
        own = {name: entrant.fresh for name, entrant in both_gengs(bench, steps, slots).items()}
        peers = {name: entrant.fresh for name, entrant in peer_entrants(bench, steps, slots).items()}
        yield from bench.race(f"{count:,} trivial nodes, {slots} slots", own, peers, "make")


def noop(bench: Bench) -> Iterator[Figure]:
    """a resume with nothing to do, at 6 and 10,000 nodes"""
    forgetful = ("go-task", "langgraph")  # as written here, they keep no record of finished work
    for count in bench.size([6, 10_000], [6]):
        steps = layered(count, bench.seed)
        own = {name: entrant.idle for name, entrant in both_gengs(bench, steps, 2).items()}
        peers = {name: peer.idle for name, peer in peer_entrants(bench, steps, 2).items() if name not in forgetful}
        yield from bench.race(f"No-op resume, {count:,} nodes", own, peers, "doit")
