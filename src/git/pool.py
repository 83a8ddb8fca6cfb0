"""Lend worktrees to jobs.

A repository's worktrees are a pool, shared by all its items, runs and processes. A job never waits for one, unless it
demands a certain folder: if none is free the pool grows, and it shrinks again when too many lie idle.

A folder is chosen so that `setup` runs least. It must run again for a command after any agent, so with `setup_inputs`
the two keep to their own folders. Without them it serves only one commit, so a reviewer or a fixer follows the gate
into its folder, and those that were set up on the base are kept for the writers.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from ..base.errors import GengError
from ..process.running import Stopper
from .copying import files_to_copy
from .folder import FolderPhase, FolderState, PoolFolder, Survey, read_folder_state
from .mirror import Mirror
from .orders import Left, Order, PoolSettings
from .places import folders_of, lock_folder, make_pool, pools_of
from .preparing import may_reuse_setup, shared_start
from .repository import Repo
from .saving import read_receipt, report_saved, save_edits_by_hand, save_folder
from .stamps import delete_path
from .worktree import Collected, Worktree, setup_hash

HANDOVER_SECONDS = 0.5


def folder_fit(state: FolderState, order: Order, setup: str) -> list[int]:
    """How well a folder suits an order. Greater is better, and the first number counts most."""
    is_same_commit = state.commit == order.commit
    holds_the_attempt = bool(order.resume_from) and state.label == order.resume_from
    is_same_kind = state.for_agent == order.for_agent
    has_setup = may_reuse_setup(state, order, setup)
    commands_done = shared_start(state.ran, order.after) if is_same_commit and has_setup else 0
    commands_lost = len(state.ran) - commands_done
    setup_saw_this_commit = state.setup_commit == order.commit
    if not is_set_up_for_each_commit(order):
        return [holds_the_attempt, commands_done, is_same_kind, has_setup, -commands_lost, setup_saw_this_commit]
    is_ready = has_setup and setup_saw_this_commit
    costs_others_least = is_same_kind if is_ready else state.setup_commit != order.base
    return [holds_the_attempt, commands_done, is_ready, costs_others_least, -commands_lost]


def is_set_up_for_each_commit(order: Order) -> bool:
    return bool(order.setup) and not order.setup_inputs


def is_worth_sparing(state: FolderState, order: Order, setup: str) -> bool:
    """Whether a new folder is better, while the pool has room, than taking this one from those who could use it."""
    if state.phase == FolderPhase.IN_USE:  # its holder was killed, and its job may be resumed here
        return state.label != order.resume_from
    if not order.setup:
        return bool(state.ran) and not (state.commit == order.commit and shared_start(state.ran, order.after))
    is_of_other_kind = state.phase == FolderPhase.IDLE and state.for_agent != order.for_agent
    if not is_set_up_for_each_commit(order):
        return is_of_other_kind
    if may_reuse_setup(state, order, setup) and state.setup_commit == order.commit:
        return is_of_other_kind and bool(state.ran)
    return state.setup == setup and state.setup_commit == order.base  # the next task starts from that


class Pool:
    def __init__(self, repo: Repo, settings: PoolSettings, saved_folder: str, note: Callable[[str], None]) -> None:
        self.repo = repo
        self.settings = settings
        self.saved_folder = saved_folder
        self.tell = note
        self.told: set[str] = set()
        self.mirror = Mirror(repo)
        self.just_saved: dict[str, Collected] = {}  # by folder
        self.choosing = threading.Lock()
        self.unsavable: set[str] = set()  # folders with work that could not be saved, which are left alone

    def note(self, text: str) -> None:
        if text not in self.told:
            self.told.add(text)
            self.tell(text)

    @cached_property
    def copies(self) -> list[str]:
        return files_to_copy(self.repo, self.settings.copy)

    @contextmanager
    def lease(self, order: Order, stopper: Stopper | None = None) -> Iterator[Worktree]:
        if order.resume_from:
            self.rescue(order.resume_from)
        setup = setup_hash(self.repo, order, self.copies)
        folder, lock = self.take(order, setup, stopper)
        try:
            tree = Worktree(folder, order, self.saved_folder, self.note)
            tree.prepare(self.copies, setup, self.settings.keep, self.fresh_survey(folder))
            try:
                yield tree
            finally:
                with suppress(OSError, GengError):  # it is then saved before it is used again
                    tree.close()
                if tree.collected:
                    self.just_saved[folder.home] = tree.collected
        finally:
            os.close(lock)
        self.shrink(os.path.dirname(folder.home))

    def fresh_survey(self, folder: PoolFolder) -> Survey | None:
        """A folder that passes straight from one job to the next need not be searched for a person's edits."""
        last = self.just_saved.pop(folder.home, None)
        if last is None or time.monotonic() - last.time > HANDOVER_SECONDS:
            return None
        is_as_left = (folder.state.phase, folder.state.label) == (FolderPhase.IDLE, last.label)
        return last.survey if is_as_left and os.path.isdir(folder.path) else None

    def take(self, order: Order, setup: str, stopper: Stopper | None) -> tuple[PoolFolder, int]:
        """Lock a folder that holds no unsaved work."""
        while True:
            home, lock = self.wait_for(order.folder, stopper) or self.choose(order, setup)
            folder = PoolFolder(self.mirror, home)
            try:
                os.makedirs(home, exist_ok=True)
                if self.save_abandoned(folder):
                    return folder, lock
            except BaseException:
                os.close(lock)
                raise
            os.close(lock)

    def home_of(self, path: str) -> str:
        """The folder of a pool that holds a worktree; empty if that is gone."""
        home = os.path.dirname(path)
        is_usable = path and os.path.isdir(path) and home not in self.unsavable
        return home if is_usable and os.path.dirname(home) in pools_of(self.repo) else ""

    def wait_for(self, path: str, stopper: Stopper | None) -> tuple[str, int] | None:
        while home := self.home_of(path):
            lock = lock_folder(home)
            if lock is not None:
                return home, lock
            if stopper and stopper.requested:
                raise GengError(f"it was stopped while it waited for its worktree, {path}")
            time.sleep(0.1)
        return None

    def is_busy(self, path: str) -> bool:
        """Whether a lease that demands this worktree would have to wait."""
        home = self.home_of(path)
        if not home:
            return False
        with self.choosing:
            lock = lock_folder(home)
            if lock is not None:
                os.close(lock)
        return lock is None

    def choose(self, order: Order, setup: str) -> tuple[str, int]:
        """Lock the free folder that suits an order best, or a new one."""
        with self.choosing:
            pool = make_pool(self.repo, self.settings)
            states = {home: read_folder_state(home) for home in folders_of(pool)}
            ranked = sorted(states, key=lambda home: folder_fit(states[home], order, setup), reverse=True)
            usable = [home for home in ranked if home not in self.unsavable]
            choices = [home for home in usable if not is_worth_sparing(states[home], order, setup)]
            if len(states) >= self.settings.size:
                choices += [home for home in usable if home not in choices]
            for home in choices:
                lock = lock_folder(home)
                if lock is not None:
                    return home, lock
            return self.add_folder()

    def add_folder(self) -> tuple[str, int]:
        number = 0
        while True:
            number += 1
            home = os.path.join(make_pool(self.repo, self.settings), str(number))
            lock = None if os.path.exists(home) else lock_folder(home)
            if lock is not None:
                os.makedirs(home, exist_ok=True)
                return home, lock

    def save_abandoned(self, folder: PoolFolder) -> bool:
        """Save the work of a holder that was killed. False if that fails, and the folder must be left alone."""
        if folder.state.phase != FolderPhase.IN_USE or not os.path.isdir(folder.path):
            return True
        what = f"what {folder.state.label} left in its worktree"
        try:
            left = save_folder(folder, self.saved_folder, folder.state.message or what)
        except (OSError, GengError) as error:
            reason = error.what if isinstance(error, GengError) else error
            self.note(f"{what} could not be saved ({reason}); it stays in {folder.path}")
            self.unsavable.add(folder.home)
            return False
        report_saved(self.note, what, left)
        # A process that outlived its runner may still write there, so the folder is deleted and not cleaned.
        folder.update(phase=FolderPhase.CHANGING)
        return True

    def rescue(self, label: str, message: str = "") -> Left | None:
        """What a job left, whether or not it was collected before geng died. None if its command never began."""
        for home in all_folders(self.repo):
            while is_unsaved(read_folder_state(home), label):
                lock = lock_folder(home)
                if lock is None:  # someone else is saving it
                    time.sleep(0.05)
                    continue
                try:
                    folder = PoolFolder(self.mirror, home)
                    if is_unsaved(folder.state, label) and os.path.isdir(folder.path):
                        save_folder(folder, self.saved_folder, message or folder.state.message or f"What {label} left")
                finally:
                    os.close(lock)
                break
        receipt = read_receipt(self.repo, label)
        return receipt.left if receipt else None

    def rescue_run(self, run_id: str) -> None:
        """Save what the jobs of a killed run left, once their processes are gone. Their folders stay as they are."""
        for home in all_folders(self.repo):
            state = read_folder_state(home)
            if state.phase == FolderPhase.IN_USE and f"-{run_id}-" in state.label:
                with suppress(OSError, GengError):  # it is tried again, and reported, when the folder is next needed
                    if left := self.rescue(state.label):
                        report_saved(self.note, f"what {state.label} left in its worktree", left)

    def shrink(self, pool: str) -> None:
        """Remove the newest folders while more lie idle than the pool should hold."""
        homes = folders_of(pool)
        if len(homes) <= self.settings.size:
            return
        idle = [home for home in homes if read_folder_state(home).phase == FolderPhase.IDLE]
        for home in idle[self.settings.size :]:
            with suppress(OSError, GengError):
                self.remove(home)

    def remove(self, home: str) -> bool:
        """Save what a folder holds, and delete it. False if it is in use, or cannot be saved."""
        lock = lock_folder(home)
        if lock is None:
            return False
        try:
            folder = PoolFolder(self.mirror, home)
            if not self.save_abandoned(folder):
                return False
            save_edits_by_hand(folder, self.saved_folder, self.note)
            folder.update(phase=FolderPhase.CHANGING)
            delete_path(home)
            return True
        finally:
            os.close(lock)


def all_folders(repo: Repo) -> list[str]:
    return [home for pool in pools_of(repo) for home in folders_of(pool)]


def is_unsaved(state: FolderState, label: str) -> bool:
    return state.phase == FolderPhase.IN_USE and state.label == label
