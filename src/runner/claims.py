"""What a job has to take before its slot, all at once and without waiting: its locks, and its turn among other runs.

All of these are locks of the repository, so they hold across its runs. Only the runner's thread calls this.
"""

import os
from collections.abc import Iterable
from contextlib import ExitStack

from ..base.errors import GengError
from ..base.text import listing
from ..process.locks import Held, Locks
from ..schedule.jobs import Job, Task
from .workshop import Workshop

GATE_SEATS = [f"gate {number}" for number in range(64)]  # each running gate holds one; one that runs alone holds all
TURNSTILE = ["turnstile"]  # held by a gate that waits to run alone, so that no other starts meanwhile


def shared_slots() -> list[str]:
    """The slots that all runs with $GENG_SLOTS share."""
    text = os.environ.get("GENG_SLOTS", "")
    if text and not (text.isascii() and text.isdigit() and 0 < int(text) <= 1000):
        raise GengError("$GENG_SLOTS is not a whole number from 1 to 1000", "correct it, or unset it")
    return [f"slot {number}" for number in range(int(text or 0))]


class Claims:
    def __init__(self, shop: Workshop, slots: list[str]) -> None:
        self.shop = shop
        self.users = Locks(os.path.join(shop.shared_folder, "locks"))
        self.own = Locks(os.path.join(shop.shared_folder, "turns"))
        self.slots = slots
        self.turnstile: Held | None = None
        self.wants_turnstile = False
        self.told: set[str] = set()  # the locks that a node has been said to wait for
        self.taken = ExitStack()  # by the latest claim that succeeded

    def claim(self, job: Job) -> bool:
        """If it succeeds, the job's locks are in `taken`."""
        if job.task is not Task.RUN or job.call.reply:
            return True
        folder = self.shop.folder_to_go_on_in(job)
        if folder and self.shop.pool.is_busy(folder):
            return False
        with ExitStack() as taken:
            for held in self.take_each(job):
                if held is None:
                    return False
                taken.callback(held.release)
            self.taken = taken.pop_all()
        return True

    def take_each(self, job: Job) -> Iterable[Held | None]:
        nodes = [job.node, *(above.job.node for above in job.above)]  # those above may have to run again first
        names = sorted({name for node in nodes for name in node.lock})
        locks = self.users.try_take(names)
        if locks is None:
            self.tell_of_wait(job, listing(names))
        yield locks
        if self.slots:
            yield self.take_any(self.slots)
        if job.alone:
            yield self.take_all_gate_seats()
        elif job.node.is_check and not job.node.is_paid:
            yield self.take_gate_seat()

    def tell_of_wait(self, job: Job, locks: str) -> None:
        if locks not in self.told:
            self.told.add(locks)
            self.shop.store.note(f"{job.address} waits for the lock {locks}, which a node of this run or another holds")

    def take_any(self, names: Iterable[str]) -> Held | None:
        return next(filter(None, (self.own.try_take([name]) for name in names)), None)

    def take_all_gate_seats(self) -> Held | None:
        self.turnstile = self.turnstile or self.own.try_take(TURNSTILE)
        seats = self.turnstile and self.own.try_take(GATE_SEATS)
        self.wants_turnstile = not seats
        return seats

    def take_gate_seat(self) -> Held | None:
        """With more gates at work than there are seats, one goes without."""
        turnstile = self.own.try_take(TURNSTILE)
        if turnstile is None:
            return None
        seat = self.take_any(GATE_SEATS)
        turnstile.release()
        return seat or Held(ExitStack())

    def hand_over(self) -> ExitStack:
        return self.taken.pop_all()

    def end_pass(self) -> None:
        """Call it after each pass over the waiting jobs. The turnstile is kept only while a job still asks for it."""
        if self.turnstile and not self.wants_turnstile:
            self.turnstile.release()
            self.turnstile = None
        self.wants_turnstile = False
