"""A run as JSON: what `status --json` prints, and what every other view of a whole run is made from.

docs/reference.md lists the fields.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ..base.names import branch_name
from ..base.text import quote_words
from ..journal.branches import gates_passed_on, result_rows
from ..journal.results import Result, Status, read_result
from ..journal.rows import Row, flatten, is_answered, objections
from ..journal.state import State
from .caveats import find_caveats
from .formats import Json, format_wait
from .spending import Charge, add_up
from .standing import next_commands, shown_status, tally, why_not_green

JOB_FIELDS = (
    *("job", "status", "exit", "name", "note", "attempt", "seconds", "size", "usage", "agent", "cut"),
    *("base", "given", "commit", "tree", "signature", "brief", "command", "winner"),
)
PRIVATE_SHAPE_KEYS = ("graph", "exits", "visits", "builds_on")


class Viewpoint(NamedTuple):
    """What a description needs that is not in the journal."""

    ending: str  # the run's status
    now: float
    command: Callable[..., str]  # makes a command line for this run from a verb and its arguments
    utc_offset: int = 0  # of the reader's clock, in seconds
    live: Mapping[int, Json] = {}  # by job: the `activity`, `usage` and `session` of an agent that has not ended
    kept: Mapping[str, str] | None = None  # once a later run has the usual branches: this run's own, by address


def summarize_run(state: State, view: Viewpoint) -> Json:
    """A run without its lists of nodes, jobs and rounds."""
    caveats = find_caveats(state)
    return {
        "format": 1,
        "run": state.header["run"],
        "spec": state.header["spec"],
        "name": state.header["name"],
        "goal": state.goal,
        "status": view.ending,
        "summary": tally(state.top, view.ending),
        "why": why_not_green(state, view.ending),
        "next": next_commands(state, view.ending, view.command),
        "objections": objections(state.top),
        "branches": list(describe_branches(state, view, set(caveats["gates_not_run"]))),
        "has_gates": any("gate" in row.shape for row in state.rows.values()),
        **caveats,
        "resting": describe_rests(state, view.now, view.utc_offset) if view.ending != "ok" else [],
        "base": state.bases[0] if state.bases else None,
        "started": state.header["time"],
        "ended": last_moment(state, view),
        **add_up(charge for _, charge in all_charges(state, view)),
    }


def describe_run(state: State, view: Viewpoint) -> Json:
    nodes = describe_nodes(state, view)
    for row in flatten(state.top):
        nodes[row.address] |= {name: value for name, value in row.shape.items() if name not in PRIVATE_SHAPE_KEYS}
        nodes[row.address] |= {name: value for name, value in node_extras(row, state, view).items() if value}
    return summarize_run(state, view) | {
        "nodes": nodes,
        "jobs": [describe_job(address, charge.job) for address, charge in all_charges(state, view)],
        "rounds": [{name: sent[name] for name in ("job", "node", "time", "senders")} for sent in state.rounds],
    }


def last_moment(state: State, view: Viewpoint) -> float:
    return view.now if view.ending == "running" else state.time


def branch_of(address: str, state: State, view: Viewpoint) -> str | None:
    if view.kept is not None:
        return view.kept.get(address)
    return branch_name(state.header["name"], address)


def describe_branches(state: State, view: Viewpoint, not_run: set[str]) -> Iterator[Json]:
    shrunk_tests = (state.stop or {}).get("shrunk_tests", {})
    for row in result_rows(state, view.ending == "ok"):
        if result := row.result:
            yield {
                "node": row.address,
                "branch": branch_of(row.address, state, view),
                "commit": result.commit,
                "base": result.base,
                "gates": [gate for gate in gates_passed_on(state, result.tree) if gate not in not_run],
                "shrunk_tests": shrunk_tests.get(result.commit, []),
            }


def describe_rests(state: State, now: float, utc_offset: int) -> list[Json]:
    return [
        {"agent": agent, "until": rest.until, "wait": format_wait(rest.until, now, utc_offset), "note": rest.note}
        for agent, rest in state.rests.items()
        if rest.until > now
    ]


# Jobs


def jobs_of_row(row: Row, state: State, view: Viewpoint) -> list[Result]:
    """A row's jobs, with the one that has not ended as far as it has come."""
    if not row.started:
        return row.jobs
    now = last_moment(state, view)
    live = view.live.get(row.started["job"], {})
    so_far = {
        "status": Status.RUNNING if view.ending == "running" else Status.STOPPED,
        "started": row.started["time"],
        "time": now,
        "seconds": now - row.started["time"],
        **{name: live[name] for name in ("usage", "session") if live.get(name)},
    }
    return [*row.jobs, read_result({"key": "", **row.started, **so_far})]


def all_charges(state: State, view: Viewpoint) -> list[tuple[str, Charge]]:
    """Every job with its node's present address: those that have ended in that order, and then the others."""
    charges = {number: (job.node, Charge(job, False)) for number, job in state.results.items()}
    for row in state.rows.values():
        for job in jobs_of_row(row, state, view):
            charges[job.job] = row.address, Charge(job, "paid" in row.shape)
    return list(charges.values())


def describe_job(address: str, job: Result) -> Json:
    started = job.started or job.time - (job.seconds or 0)
    return {"node": address, **{name: getattr(job, name) for name in JOB_FIELDS}, "started": started, "ended": job.time}


# Nodes


def describe_nodes(state: State, view: Viewpoint) -> dict[str, Json]:
    """`state.json`. A group's sums include those of its steps."""
    nodes = {}
    for row in flatten(state.top):
        charges = (
            Charge(job, "paid" in inner.shape) for inner in flatten([row]) for job in jobs_of_row(inner, state, view)
        )
        nodes[row.address] = describe_outcome(row, state, view) | add_up(charges)
    return nodes


def describe_outcome(row: Row, state: State, view: Viewpoint) -> Json:
    """A result that is out of date is not shown."""
    status = shown_status(row, view.ending)
    outcome: Json = {
        "status": status,
        "exit": None,
        "name": None,
        "attempts": 0,
        "rounds": row.rounds,
        "commit": None,
        "note": row.note,
        "job": row.started["job"] if row.started else None,
    }
    result = row.result
    if result and status not in (Status.PENDING, Status.SKIP, Status.RUNNING):
        outcome["exit"] = None if status is Status.WAITING or result.status is Status.STOPPED else result.exit
        outcome["name"] = result.name or None
        outcome["attempts"] = result.attempt
        outcome["commit"] = result.commit or None
        outcome["note"] = row.note or result.brief
        outcome["job"] = result.job
    if status is Status.STOPPED:
        outcome["exit"] = None
    if not outcome["note"] and commits_by_hand_on(row, state):
        outcome["note"] = "you have built on it"
    return outcome


def node_extras(row: Row, state: State, view: Viewpoint) -> Json:
    """The fields that a node has only where they apply."""
    result = row.result if row.status not in (Status.PENDING, Status.SKIP, Status.RUNNING) else None
    jobs = jobs_of_row(row, state, view)
    extras: Json = {
        "answered": row.status is Status.WAITING and is_answered(row),
        "by_hand": commits_by_hand_on(row, state),
        "conversation": conversation_command(jobs, state),
    }
    if row.started:
        extras["answered_by"] = jobs[-1].agent
        extras["activity"] = view.live.get(row.started["job"], {}).get("activity")
    if result:
        extras["answered_by"] = result.agent
        extras["fields"] = result.fields
        extras["branch"] = result.commit and branch_of(row.address, state, view)
    return extras


def commits_by_hand_on(row: Row, state: State) -> list[str]:
    """A person's commits that this row has taken on, or that build on a merge of its code."""
    taken = {commit for sent in row.sent if not sent["senders"] for commit, _ in sent["start"]}
    own = row.result.code.work.commit if row.result else ""
    return [commit for commit, manual in state.manual.items() if commit in taken or own in manual.merge_of]


def conversation_command(jobs: list[Result], state: State) -> str:
    """The command that opens the latest conversation of some jobs in its agent's own CLI."""
    latest = next((job for job in reversed(jobs) if job.session), None)
    template = state.session.get("conversations", {}).get(latest.agent) if latest else None
    if not latest or not template:
        return ""
    command = quote_words(word.replace("{session}", latest.session) for word in template)
    if latest.folder:
        return f"cd {quote_words([latest.folder])} && {command}"
    return command
