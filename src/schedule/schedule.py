"""What starts next: the agenda's jobs, as slots, locks, budgets, agents and the clock allow.

The schedule learns of the world, and of the time, only from the state. The runner calls `next_job` until that has none,
does the jobs, records how each has ended, and calls `finish`.
"""

import math
from collections.abc import Callable

from ..journal.results import Cut, Result, Status
from ..journal.state import State
from ..spec.model import Graph
from .agenda import Agenda, Options
from .endings import session_ending
from .failures import rest_after
from .jobs import Job, Task
from .outcomes import handed_to, waiting
from .slots import Ticket, Unavailable, choose_agent
from .steps import Step


class Schedule(Agenda):
    def __init__(self, graph: Graph, state: State, options: Options) -> None:
        super().__init__(graph, state, options)
        self.slots_taken = 0
        self.is_alone = False  # the job that runs must have no other beside it
        self.wake_at = 0.0  # when a job that waits for a time can start; 0 if there is none

        for row in state.rows.values():  # geng may have been killed before it could note a rest
            if row.result and row.result.retry_at > state.time:
                self.rest_if_limited(row.result)

    def next_job(self, claim: Callable[[Job], bool] = bool) -> Job | None:
        """A job to start now, if there is one. `claim` takes the locks that a job needs, and says whether it could."""
        while True:
            self.catch_up()
            if self.quick:
                step, job = self.quick.popleft()
                if step.job is job:
                    return self.start(step, job)
                continue
            chosen = self.choose_ticket(claim)
            if chosen:
                return self.start(chosen.step, chosen.job)
            if not (self.due or self.changed):
                return None

    def choose_ticket(self, claim: Callable[[Job], bool]) -> Ticket | None:
        self.wake_at = 0.0
        if self.slots_taken >= self.options.slots or self.is_alone:
            return None
        for ticket in self.lines.in_order():
            if self.are_slots_spoken_for(ticket):
                return None
            if used_up := self.used_up_budget():
                self.stop("budget", used_up)
                return None
            job = self.made_ready(ticket.step, ticket.job)
            if job and job.alone and self.slots_taken:
                return None  # nothing else starts either, or its turn might never come
            if job and claim(job):
                return ticket._replace(job=job)
        return None

    def are_slots_spoken_for(self, ticket: Ticket) -> bool:
        """A step that is ahead of a ticket does not lose its turn for a brief job, such as a merge, before its own."""
        free = self.options.slots - self.slots_taken
        for step, job in self.running.values():
            if not job.takes_slot and (-step.rank, step.order) < (ticket.priority, ticket.order):
                free -= 1
            if not free:
                return True
        return False

    def made_ready(self, step: Step, job: Job) -> Job | None:
        """A job with its agent, or None if it has to wait."""
        if job.not_before > self.state.time:
            self.wake_by(job.not_before)
            return None
        if job.task is not Task.RUN:
            return job
        max_wait = self.top.graph.settings.max_wait
        call = choose_agent(job, self.state, self.options.swaps, max_wait, self.options.until or math.inf)
        if not isinstance(call, Unavailable):
            usd_left = self.options.budget["usd"] - self.state.spent["usd"] if "usd" in self.options.budget else 0
            return job._replace(call=call._replace(usd_left=usd_left, messages=tuple(step.row.messages)))
        if call.until:
            self.wake_by(call.until)
            self.mark(step, Status.RESTING, call.note)
        else:
            self.dequeue(step)
            self.mark(step, Status.PARKED, call.note)
            self.tell(Status.PARKED, step, note=call.note)
            self.settle(step, waiting(step, handed_to(step, self.state)))
        return None

    def wake_by(self, moment: float) -> None:
        self.wake_at = min(self.wake_at, moment) if self.wake_at else moment

    def used_up_budget(self) -> str:
        for name, limit in self.options.budget.items():
            if self.state.spent[name] >= limit - 1e-9:
                return f"budget: {name} = {limit:g} is used up"
        return ""

    def start(self, step: Step, job: Job) -> Job:
        self.state.jobs += 1
        job = step.job = job._replace(number=self.state.jobs)
        self.running[job.number] = step, job
        if job.takes_slot:
            self.slots_taken += 1
            self.is_alone = job.alone
            self.tell("start", step)
            self.state.record("start", **start_fields(job))
        return job

    def finish(self, job: Job, inputs: str | None = None) -> None:
        """The runner has recorded how a job ended. A HASH job gives the hash of its `inputs` instead."""
        step, _ = self.running.pop(job.number)
        if job.takes_slot:
            self.slots_taken -= 1
            self.is_alone = False
        if job.task is Task.HASH and not step.unsettled:
            step.inputs = inputs
        if result := self.state.results.get(job.number):
            self.untold.add(job.number)
            self.rest_if_limited(result)
        self.dequeue(step)
        self.due.append(step)

    def rest_if_limited(self, result: Result) -> None:
        if result.cut != Cut.LIMIT:
            return
        earlier = self.state.rests.get(result.account)
        rest = rest_after(result, earlier)
        if rest != earlier:
            self.state.record("rest", agent=result.account, **rest._asdict())

    @property
    def is_over(self) -> bool:
        return not (self.due or self.changed or self.running or self.top.active)

    def ending(self) -> tuple[str, list[str]]:
        """Why the session is over: a reason, and lines that tell it."""
        return session_ending(self.top, self.wind_up(self.top), self.stopped, self.stopped_why)


def start_fields(job: Job) -> dict[str, object]:
    """The `start` event: all of a job's result that is known before it runs."""
    fields = {
        "attempt": job.attempt,
        "cuts": job.cuts,
        "basis": job.basis,
        "content": job.content,
        "task": job.call.task,
        "agent": job.call.name,
        "account": job.call.account,
        "given": job.given.commit,
        "tree": job.given.tree,
        "base": job.given.base,
    }
    if reply := job.call.reply:
        fields |= {"answered": reply.answered, "own_exit": reply.own_exit, "left": reply.left}
    present = {name: value for name, value in fields.items() if value}
    return {"node": job.address, "job": job.number, "key": job.key, **present}
