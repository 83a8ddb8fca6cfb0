"""The jobs that wait for a slot, and which agent each is to call.

A job is looked at once as its turn comes. If it cannot start then, it shares a line with those that wait for the same
things, and only the first of each line is looked at again. So a pass does not take longer as more jobs wait.
"""

import heapq
import math
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from ..journal.results import Cut, Result
from ..journal.state import State
from ..spec.model import Node
from .jobs import Call, Job
from .steps import Step

READ_ONLY = "_ro"  # ends the name of an agent's twin


class Ticket(NamedTuple):
    """A job's place in line. The longest path to the end of the run goes first."""

    priority: float
    order: int
    serial: int
    step: Step
    job: Job


class Lines:
    def __init__(self) -> None:
        self.new: list[Ticket] = []
        self.lines: dict[Hashable, list[Ticket]] = {}
        self.serial = 0

    def add(self, step: Step, job: Job) -> None:
        self.serial += 1
        heapq.heappush(self.new, Ticket(-step.rank, step.order, self.serial, step, job))

    def in_order(self) -> Iterator[Ticket]:
        """The tickets that are worth a look: the new ones, and the first of each line."""
        firsts = deque(self.firsts())
        while self.new or firsts:
            if firsts and (not self.new or firsts[0] < self.new[0]):
                yield firsts.popleft()
                continue
            ticket = heapq.heappop(self.new)
            if ticket.step.job is ticket.job:
                name = ticket.serial if waits_by_itself(ticket.job) else shared_line(ticket.job)
                heapq.heappush(self.lines.setdefault(name, []), ticket)
                yield ticket

    def firsts(self) -> list[Ticket]:
        """The first of each line, in order. A ticket whose step has another job by now is thrown away."""
        for name, line in list(self.lines.items()):
            while line and line[0].step.job is not line[0].job:
                heapq.heappop(line)
            if not line:
                del self.lines[name]
        return sorted(line[0] for line in self.lines.values())


def waits_by_itself(job: Job) -> bool:
    """Whether a job may be held up by something that holds up no other: a time, or the folder of a conversation."""
    call = job.call
    return bool(job.not_before or job.alone or call.cut_short or call.continues or call.reply)


def shared_line(job: Job) -> Hashable:
    """What a job may have to wait for: its locks, and the end of a limit."""
    node = job.node
    return tuple(node.lock), node.agents if node.is_paid else node.id


def swapped(name: str, swaps: Mapping[str, str]) -> str:
    """An agent's name after `--agent OLD=NEW`. With no OLD, which is "" here, every agent is swapped."""
    plain = name.removesuffix(READ_ONLY)
    if name in swaps:
        return swaps[name]
    new = swaps.get(plain) or swaps.get("")
    return new + name.removeprefix(plain) if new else name


def agents_of(node: Node, swaps: Mapping[str, str]) -> list[str]:
    """The agents that may do a node's job, in order. A command has one, with no name."""
    if not node.is_paid:
        return [node.agent]
    return list(dict.fromkeys(swapped(name, swaps) for name in node.agents))


def account_of(node: Node, agent: str) -> str:
    """Whose limit a call counts against. A command can meet one too, and then rests by itself."""
    return agent.removesuffix(READ_ONLY) if node.is_paid else f"the node {node.id}"


class Unavailable(NamedTuple):
    """None of a job's agents can be called now."""

    until: float  # when the first of them can; 0 if that is too far off, or needs a person
    note: str


def choose_agent(job: Job, state: State, swaps: Mapping[str, str], max_wait: float, until: float) -> Call | Unavailable:
    """The call to the first of a job's agents that is available. No paid one is called after the time `until`."""
    names = agents_of(job.node, swaps)
    if job.call.reply:
        return call_to(names[0], job, state)
    last_start = until if job.node.is_paid else math.inf
    if state.time >= last_start:
        return Unavailable(0, "the time or the budget for agents is up")

    ends = []
    notes = []
    for name in names:
        account = account_of(job.node, name)
        rest = state.rests.get(account)
        if account in state.unusable:
            notes.append(state.unusable[account])
        elif not rest or rest.until <= state.time:
            return call_to(name, job, state)
        elif rest.until >= last_start:
            notes.append(f"{account} rests until after the time for agents is up: {rest.note}")
        elif rest.until - max(rest.since, state.session["time"]) > max_wait:
            notes.append(f"{account} rests for longer than `max_wait`: {rest.note}")
        else:
            ends.append(Unavailable(rest.until, f"{account} rests: {rest.note}"))
    return min(ends) if ends else Unavailable(0, "; ".join(notes))


def call_to(name: str, job: Job, state: State) -> Call:
    conversation = find_conversation(name, job)
    return job.call._replace(
        name=name,
        program=job.node.declared_in.agents.get(name),
        account=account_of(job.node, name),
        conversation=conversation,
        usage_so_far=state.totals.get(conversation.session, {}) if conversation else {},
    )


def find_conversation(agent: str, job: Job) -> Result | None:
    """The latest call whose conversation an agent can go on with: one of its own, in the same kind of place."""
    for result in (*job.call.cut_short, job.call.continues):
        if result is None or result.agent.removesuffix(READ_ONLY) != agent.removesuffix(READ_ONLY):
            continue
        if result.cut == Cut.SESSION:
            return None
        if result.session and bool(result.folder) == job.node.carries_code:
            return result
    return None
