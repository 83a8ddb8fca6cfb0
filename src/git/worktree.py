"""A worktree as the job that has leased it sees it.

If `needs_setup`, the job runs `setup`, if there is one, and calls `setup_done`. It runs each command in `missing`, and
calls `ran` for it. Then the worktree is ready: it runs its own command, and calls `collect`, and `ran` too if the
command passed.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..base.errors import GengError
from ..base.hashing import digest
from ..base.text import listing
from .copying import copy_files
from .folder import SCRATCH, FolderPhase, Layers, PoolFolder, Survey
from .orders import Left, Order
from .preparing import (
    fill_anew,
    folder_recipe,
    link_private_repos,
    refill,
    restore_setup_edits,
    store_setup_edits,
    submodule_folders,
    write_git_link,
)
from .repository import GITLINK, Repo, join_lines
from .saving import Receipt, Saving, read_receipt, save_edits_by_hand
from .stamps import Stamps, delete_files, outermost_in, stamp_of, write_anew
from .tracked import Tracked, commit_entries


def setup_hash(repo: Repo, order: Order, copies: Sequence[str]) -> str:
    """All that decides what `copy` and `setup` leave, but for the commit."""
    sources = [os.path.realpath(os.path.join(repo.top, path)) for path in copies]
    stamps = [(path, stamp_of(path)) for path in sources]
    return digest(order.setup, list(order.setup_inputs), order.environment, repo.prefix, stamps)


class Collected(NamedTuple):
    """How a folder was when its job's work was saved."""

    label: str
    survey: Survey
    time: float  # by the monotonic clock


class Worktree:
    def __init__(self, folder: PoolFolder, order: Order, saved_folder: str, note: Callable[[str], None]) -> None:
        self.folder = folder
        self.repo = folder.repo
        self.order = order
        self.saved_folder = saved_folder
        self.note = note
        self.path = folder.path
        self.git_dir = folder.git_dir
        self.scratch = folder.scratch
        self.needs_setup = False
        self.missing: list[str] = []
        self.resumed = False  # the files of `order.resume_from` are back

        self.parts: list[Tracked] = []
        self.setup = ""
        self.copied: list[str] = []
        self.dated: Stamps = {}  # tracked files that look changed only because geng has dated them ahead
        self.scratch_before: Stamps | None = None
        self.left: Left | None = None
        self.collected: Collected | None = None

    def prepare(self, copies: Sequence[str], setup: str, keep: Sequence[str], survey: Survey | None) -> None:
        """`survey` is how the folder is now, if that is known."""
        self.setup = setup
        self.parts = self.folder.parts_of(self.order.commit)
        if self.is_as_the_attempt_left_it():
            self.go_on_in_place()
            return
        self.place_commit(keep, survey or save_edits_by_hand(self.folder, self.saved_folder, self.note))
        self.parts[0].show_work_since(self.order.base)
        link_private_repos(self.folder, self.parts)
        self.note_missing_submodules()
        self.missing = list(self.order.after[len(self.folder.state.ran) :])
        if self.folder.state.setup:
            self.begin_if_ready()
            return
        self.copied = copy_files(self.repo.top, self.path, copies)
        self.dated = {path: stamp_of(self.folder.full(path)) for path in self.folder.state.dates or {}}
        self.needs_setup = True

    def place_commit(self, keep: Sequence[str], survey: Survey | None) -> None:
        folder = self.folder
        recipe = folder_recipe(self.parts)
        if survey and folder.state.recipe == recipe and list(folder.state.keep) == list(keep):
            with suppress(OSError, GengError):  # whatever is wrong with the folder, emptying it helps
                refill(folder, self.parts, survey, self.order, self.setup)
                folder.update(label="")
                return
        fill_anew(folder, self.parts)
        folder.update(recipe=recipe, keep=list(keep))

    def note_missing_submodules(self) -> None:
        present = {part.prefix for part in self.parts}
        absent = [path[:-1] for path in submodule_folders(self.parts) if path not in present]
        if absent and not self.order.setup:
            self.note(
                f"the submodule {listing(absent)} is empty in worktrees, since the checkout lacks its commit; "
                "run `git submodule update --init --recursive` there"
            )

    def setup_done(self, *, has_passed: bool = True) -> None:
        """Note what `setup` left, which is then nobody's work. One that failed serves no other job."""
        layers = self.layers_of_setup() if self.order.setup else self.layers_without_setup()
        self.folder.write_layers(layers)
        self.folder.update(setup=self.setup if has_passed else "failed", setup_commit=self.order.commit)
        self.needs_setup = False
        self.begin_if_ready()

    def layers_of_setup(self) -> Layers:
        survey = self.folder.survey(self.parts)
        project = self.parts[0]
        made = [path for path in survey.untracked if not path.startswith(SCRATCH)]
        ignored = project.ignored(path for path in made if not outermost_in(path, project.submodules))
        private = {outermost_in(path, ignored) for path in made} - {""}
        edits = {path: stamp for path, stamp in survey.touched.items() if self.dated.get(path) != stamp}
        store_setup_edits(self.folder, edits)
        return Layers([survey.untracked], edits, self.copied, sorted({*private, *self.copied}))

    def layers_without_setup(self) -> Layers:
        copied = {path: stamp_of(self.folder.full(path)) for path in self.copied}
        return Layers([copied | self.folder.scratch_stamps()], {}, self.copied, self.copied)

    def ran(self, command_id: str) -> None:
        """Note the ignored files that a command has left, so that they may stay for the commands below it."""
        is_repeat = command_id in self.missing
        if not is_repeat and not (self.left and self.left.leaves_files):
            return
        layers = self.folder.read_layers()
        survey = self.folder.survey(self.parts)
        before = layers.expected()
        changed = [path for path, stamp in survey.untracked.items() if before.get(path) != stamp]
        leftovers = self.leftovers([path for path in changed if path not in before], set(layers.private))
        layer = {path: survey.untracked[path] for path in changed if path not in leftovers}
        layer |= {path: [] for path in before if path not in survey.untracked}
        layers.stamps.append(layer)
        self.folder.write_layers(layers)
        self.folder.update(ran=[*self.folder.state.ran, command_id])
        if is_repeat:
            self.missing = [each for each in self.missing if each != command_id]
            self.undo_all_but(layers, survey, leftovers)
            self.begin_if_ready()

    def leftovers(self, new: list[str], private: set[str]) -> set[str]:
        """Those of some new paths that git does not ignore."""
        project = self.parts[0]
        outside = private | project.submodules.keys()
        asked = [path for path in new if not path.startswith(SCRATCH) and not outermost_in(path, outside)]
        ignored = project.ignored(asked)
        return {path for path in asked if not outermost_in(path, ignored)}

    def undo_all_but(self, layers: Layers, survey: Survey, leftovers: set[str]) -> None:
        """Leave nothing of a repeated command but its ignored files."""
        delete_files(self.path, leftovers)
        if survey.touched != layers.edits:
            for part in self.parts:
                part.check_out()
            self.parts[0].show_work_since(self.order.base)
            restore_setup_edits(self.folder, layers)
        link_private_repos(self.folder, self.parts)

    def begin_if_ready(self) -> None:
        if self.missing:
            return
        receipt = read_receipt(self.repo, self.order.resume_from) if self.order.resume_from else None
        if receipt and receipt.given == self.order.commit:
            self.bring_back(receipt)
        self.mark_in_use()

    def mark_in_use(self) -> None:
        order = self.order
        self.folder.update(
            phase=FolderPhase.IN_USE,
            label=order.label,
            message=order.message,
            for_agent=order.for_agent,
            saves_ignored=order.for_agent or order.is_writer,
            agent_ran=order.for_agent or self.folder.state.agent_ran,
        )

    def is_as_the_attempt_left_it(self) -> bool:
        state = self.folder.state
        if not self.order.resume_from or not os.path.isdir(self.path):
            return False
        wanted = (FolderPhase.IDLE, self.order.resume_from, self.order.commit, self.setup)
        return (state.phase, state.label, state.commit, state.setup) == wanted

    def go_on_in_place(self) -> None:
        """Nothing is undone, so even the ignored files that were too large to save are still there."""
        private = self.parts[0].private
        private.mend(self.order.commit)
        private.show_refs()
        write_git_link(self.folder)
        self.resumed = True
        self.mark_in_use()

    def bring_back(self, receipt: Receipt) -> None:
        """Put back an attempt's files and commits, which another folder held."""
        project = self.parts[0]
        changes = self.repo.changes(receipt.given, receipt.files)
        entries = commit_entries(self.repo, receipt.files)
        delete_files(self.path, [path for path, letter in changes.items() if letter == "D"])
        written = [path for path in changes if path in entries and not entries[path].startswith(GITLINK)]
        project.write_files(receipt.files, written)
        if receipt.head != receipt.given:
            project.private.set_head(receipt.head)
            project.private.git("read-tree", "--reset", receipt.head)
        if receipt.merge_heads:
            write_anew(project.private.path("MERGE_HEAD"), join_lines(receipt.merge_heads).encode())
        self.resumed = True

    def start(self) -> None:
        """Call it just before the job's command, so that what geng has put in `scratch` is not taken for the job's."""
        self.scratch_before = self.folder.scratch_stamps()

    def collect(self, message: str) -> Left:
        """Save all that the job left. The files stay as they are until the next lease."""
        if self.folder.state.label != self.order.label:  # the job's own command has not begun
            return Left(self.order.commit, self.repo.tree_of(self.order.commit), {}, [], [], [])
        parts = self.folder.present_parts()
        survey = self.folder.survey(parts)
        self.left = Saving(self.folder, self.saved_folder, parts, survey).run(message, self.scratch_before)
        self.collected = Collected(self.order.label, survey, time.monotonic())
        return self.left

    def close(self) -> None:
        if self.folder.state.phase == FolderPhase.IN_USE:
            self.collect(f"What {self.order.label} left")
        elif self.folder.state.phase == FolderPhase.CHANGING:  # `setup` or a repeated command failed
            self.folder.update(phase=FolderPhase.IDLE, saved_as="")
