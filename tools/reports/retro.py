"""Across runs: where rounds, time and money went, and which failures recur."""

import argparse
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator

import geng

from .runs import Json, add_spec_argument, count, parent, telling_line

EXIT_CODES = "exit codes: 0 printed, 2 bad usage or no runs"
SHOWN = 15  # rows in each table; --json has them all


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="geng retro", description=__doc__, epilog=EXIT_CODES, allow_abbrev=False)
    add_spec_argument(parser)
    parser.add_argument("--name", help="only runs with this --name ('' for those with none); default: all")
    parser.add_argument("--run", metavar="ID", action="append", help="only this run; may be given several times")
    parser.add_argument("--last", metavar="N", type=int, default=50, help="only the latest N runs (default: 50)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(argv)
    if args.last < 1:
        parser.error("--last takes a whole number above 0")
    retro = Retro()
    for store, run_id in choose_runs(geng.spec_or_default(args.spec), args.name, args.run or [])[: args.last]:
        try:
            retro.add(geng.Run(store, run_id))
        except geng.GengError as error:
            print(geng.printable(f"note: left out {error.what}"), file=sys.stderr)
    findings = retro.findings()
    geng.print_lines([json.dumps(findings)] if args.json else render(findings))
    return 0


def choose_runs(spec: str, name: str | None, wanted: list[str]) -> list[tuple[geng.Store, str]]:
    """The spec's runs, newest first."""
    own = geng.Store(spec, name or "")
    names = [name] if name is not None else {store.name for store in geng.Store.discover(os.path.dirname(own.spec))}
    stores = [geng.Store(spec, each) for each in names]
    runs = sorted(((store, run) for store in stores for run in store.run_ids()), key=lambda pair: pair[1], reverse=True)
    if not runs:
        own.open()  # raises, in the same words as `status`
    chosen = {}
    for part in wanted:
        match = next((pair for pair in runs if pair[1].startswith(part) or pair[1].endswith(part)), None)
        if not match:
            raise geng.GengError(f"{spec} has no run `{part}`", f"`{own.command('status', '--all')}` lists its runs")
        chosen[match[1]] = match
    return list(chosen.values()) or runs


def fold(address: str) -> str:
    """One name for the same node in every item: `steps/*/test`."""
    return re.sub(r"(?<=/)[0-9]+\b", "*", address)


def spending() -> Json:
    return {"processes": 0, "seconds": 0.0, "usage": Counter()}


def spend(total: Json, job: Json, paid: bool) -> None:
    total["processes"] += 1
    total["seconds"] += job["seconds"]
    total["usage"].update({name: value for name, value in job["usage"].items() if name != "model"})
    if "usd" not in job["usage"] and (paid or job["usage"]):
        total["usage"]["unpriced"] += 1


class Retro:
    """Sums over runs. A process is *repeated* when its node has already had one in that run."""

    def __init__(self) -> None:
        self.endings = Counter[str]()
        self.total, self.repeated = spending(), spending()
        self.nodes: dict[str, Json] = {}
        self.rounds: dict[tuple[str, str], Json] = {}
        self.failures: dict[tuple[str, str, str], Json] = {}
        self.flaky: dict[str, Json] = {}

    def add(self, run: geng.Run) -> None:
        described = run.describe()
        self.endings[described["status"]] += 1
        jobs = {job["job"]: job for job in described["jobs"]}
        groups = {parent(job["node"]) for job in jobs.values()}  # a group's failure is that of one of its steps
        seen: set[str] = set()
        for job in jobs.values():
            if job["seconds"] is not None:
                node = self.nodes.setdefault(fold(job["node"]), spending() | {"failures": 0})
                node["failures"] += job["status"] == "fail"
                totals = [self.total, node, self.repeated] if job["node"] in seen else [self.total, node]
                for total in totals:
                    spend(total, job, described["nodes"].get(job["node"], {}).get("paid", False))
                seen.add(job["node"])
            if job["status"] == "fail" and job["node"] not in groups:
                self.add_failure(run, job)
        for sent in described["rounds"]:
            senders = ", ".join(sorted({fold(jobs[number]["node"]) for number in sent["senders"]}))
            tally(self.rounds, (senders, fold(sent["node"])), run.id, senders=senders, node=fold(sent["node"]))
        self.add_flaky(run.id, described["jobs"])

    def add_failure(self, run: geng.Run, job: Json) -> None:
        node, failure, line = fold(job["node"]), job["name"] or f"exit {job['exit']}", telling_line(run, job)
        # Line numbers and counts move with every edit; digits within a name tell `test_1` from `test_2`.
        likeness = re.sub(r"\b\d+\b", "", geng.without_noise(line))
        tally(self.failures, (node, failure, likeness), run.id, node=node, failure=failure, line=line)

    def add_flaky(self, run_id: str, jobs: list[Json]) -> None:
        """Gates that passed with the very command and tree that they had just failed with."""
        before: dict[str, Json] = {}
        for job in (job for job in jobs if job["command"] and job["tree"]):
            last = before.get(job["node"])
            if (
                last
                and (last["status"], job["status"], last["name"]) == ("fail", "ok", "")
                and (last["command"], last["tree"]) == (job["command"], job["tree"])
            ):
                tally(self.flaky, fold(job["node"]), run_id, node=fold(job["node"]))
            before[job["node"]] = job

    def findings(self) -> Json:
        def commonest[Key](found: dict[Key, Json]) -> list[Json]:
            return sorted(found.values(), key=lambda each: (-len(each["runs"]), -each["times"]))

        nodes = sorted(self.nodes.items(), key=lambda pair: (-pair[1]["usage"]["usd"], -pair[1]["seconds"]))
        return {
            "runs": dict(self.endings.most_common()),
            "total": self.total,
            "repeated": self.repeated,
            "nodes": [{"node": name, **node} for name, node in nodes],
            "rounds": commonest(self.rounds),
            "failures": [each for each in commonest(self.failures) if each["times"] > 1],
            "flaky": commonest(self.flaky),
        }


def tally[Key](found: dict[Key, Json], key: Key, run_id: str, **facts: str) -> None:
    """Count one more time that something happened, and note the run."""
    entry = found.setdefault(key, {**facts, "times": 0, "runs": []})
    entry["times"] += 1
    if run_id not in entry["runs"]:
        entry["runs"].append(run_id)


def render(findings: Json) -> Iterator[str]:
    endings, total = findings["runs"], findings["total"]
    yield f"{count(sum(endings.values()), 'run')}: " + ", ".join(f"{n} {ending}" for ending, n in endings.items())
    for label, spent in (("in all", total), ("on repeats", findings["repeated"])):
        cost = f", cost {geng.format_cost(spent['usage'])}" if spent["usage"] else ""
        yield f"{label}: {spent['processes']} process(es), {geng.format_seconds(spent['seconds'])}{cost}"
    yield from table(
        "time and money",
        ("node", "processes", "failed", "time", "share", "cost"),
        [
            (
                node["node"],
                node["processes"],
                node["failures"],
                geng.format_seconds(node["seconds"]),
                f"{node['seconds'] / (total['seconds'] or 1):.0%}",
                geng.format_cost(node["usage"]),
            )
            for node in findings["nodes"]
        ],
    )
    yield from table(
        "rounds",
        ("sent back by", "to", "times", "runs"),
        [(each["senders"], each["node"], each["times"], len(each["runs"])) for each in findings["rounds"]],
    )
    yield from table(
        "failures that recur",
        ("node", "failure", "times", "runs", "says"),
        [
            (each["node"], each["failure"], each["times"], len(each["runs"]), each["line"])
            for each in findings["failures"]
        ],
    )
    yield from table(
        "gates that failed, then passed on the same code",
        ("node", "times", "runs"),
        [(each["node"], each["times"], len(each["runs"])) for each in findings["flaky"]],
    )


def table(title: str, head: tuple[str, ...], rows: list[tuple[object, ...]]) -> Iterator[str]:
    yield from ("", f"{title}:" if rows else f"{title}: none")
    if rows:
        yield from ("  " + line for line in geng.align([head, *([str(cell) for cell in row] for row in rows[:SHOWN])]))
    if len(rows) > SHOWN:
        yield f"  and {len(rows) - SHOWN} more; --json lists them all"
