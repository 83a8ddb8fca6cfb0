"""Make a folder of the pool hold exactly what an order asks for.

The tracked files become the commit's. Of all else, only `keep` stays, and those layers (see folder.py) that the order
can use and that nobody has changed. If anything is in doubt the folder is emptied and filled again.
"""

import os
import stat
import time
from collections.abc import Collection, Sequence
from itertools import takewhile

from ..base.hashing import digest
from .copying import settings_matcher
from .folder import SCRATCH, FolderPhase, FolderState, Layers, PoolFolder, Survey
from .orders import Order
from .stamps import (
    Stamp,
    Stamps,
    copy_path,
    delete_files,
    delete_path,
    folders_above,
    is_real_folder,
    list_folder,
    make_real_folder,
    outermost_in,
    stamp_of,
    write_anew,
)
from .tracked import Tracked, differing_entries

MOST_YOUNG_FILES = 1000
CLOCK_SLACK = 0.05  # seconds by which the dates of files may lag behind the clock


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many ids two lists begin with alike."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def may_reuse_setup(state: FolderState, order: Order, setup: str) -> bool:
    """Stamps cannot show all that an agent may have done to what `setup` made, so a command does not rely on them."""
    return state.setup == setup and (order.for_agent or not order.setup or not state.agent_ran)


def folder_recipe(parts: list[Tracked]) -> str:
    """Changes when files that a commit shares with the last one would have to be written anew."""
    attributes = [
        (part.prefix, path, entry)
        for part in parts
        for path, entry in part.entries.items()
        if path.endswith(".gitattributes")
    ]
    return digest([(part.prefix, part.mirror.checkout_recipe()) for part in parts], attributes)


def fill_anew(folder: PoolFolder, parts: list[Tracked]) -> None:
    folder.update(**FolderState(commit=parts[0].commit, keep=folder.state.keep)._asdict())
    for entry in list_folder(folder.home):
        if entry.name != "state.json":
            delete_path(entry.path)
    for part in parts:
        part.check_out()
    young = young_files(folder, [part.prefix + path for part in parts for path in part.entries])
    folder.update(young=young)
    if not young:  # any later edit changes a file's second, so git need not read them all again to be sure
        for part in parts:
            os.utime(part.index)


def young_files(folder: PoolFolder, written: Collection[str]) -> Stamps:
    """The stamps of the files that git has written in this very second. With many, it is quicker to let that pass."""
    if len(written) > MOST_YOUNG_FILES:
        time.sleep(1 + CLOCK_SLACK - time.time() % 1)
        return {}
    second = int(time.time() - CLOCK_SLACK)
    stamps = {path: stamp_of(folder.full(path)) for path in written}
    return {path: stamp for path, stamp in stamps.items() if is_plain(stamp) and stamp[2] // 10**9 >= second}


def is_plain(stamp: Stamp) -> bool:
    return bool(stamp) and stat.S_ISREG(stamp[1])


def refill(folder: PoolFolder, parts: list[Tracked], survey: Survey, order: Order, setup: str) -> None:
    """Turn a folder whose work is saved into the one that is ordered."""
    layers = folder.read_layers()
    state = folder.state
    count = usable_layers(folder, layers, survey, order, setup)
    wanted = layers.expected(count)
    folder.update(phase=FolderPhase.CHANGING)

    rewritten = [*survey.touched, *differing_entries(folder.repo, state.commit, order.commit)]
    last_dates = {path: second_of(folder.full(path)) for path in rewritten}
    delete_files(folder.path, survey.untracked.keys() - wanted.keys())
    for path in folder.changed_young_files():
        if all(is_real_folder(folder.full(above)) for above in folders_above(path)):  # a link could lead anywhere
            delete_path(folder.full(path))
    if rewritten or len(parts) > 1:
        for part in parts:
            part.check_out()
    dates = date_ahead(folder, last_dates)
    young = young_files(folder, {*rewritten, *(state.young or ())})
    for path in [*wanted, *submodule_folders(parts)]:
        if path.endswith("/"):
            os.makedirs(folder.full(path), exist_ok=True)

    if count:
        restore_setup_edits(folder, layers)
        folder.update(commit=order.commit, ran=state.ran[: count - 1], dates=dates, young=young)
    else:
        delete_path(os.path.join(folder.git_dir, "modules"))
        folder.update(commit=order.commit, setup="", agent_ran=False, ran=[], dates=dates, young=young)


def submodule_folders(parts: list[Tracked]) -> list[str]:
    return [f"{part.prefix}{path}/" for part in parts for path in part.submodules]


def usable_layers(folder: PoolFolder, layers: Layers, survey: Survey, order: Order, setup: str) -> int:
    """How many layers may stay: none, or that of `setup` and those of the first commands in `order.after`."""
    state = folder.state
    if not layers.stamps or not may_reuse_setup(state, order, setup) or not setup_still_holds(folder, layers, order):
        return 0
    most = 1
    if state.commit == order.commit:
        most += shared_start(state.ran, order.after)
    for count in range(most, 0, -1):
        files = layers.expected(count).items()
        if all(path.endswith("/") or survey.untracked.get(path) == stamp for path, stamp in files):
            return count
    return 0


def setup_still_holds(folder: PoolFolder, layers: Layers, order: Order) -> bool:
    """Whether the ordered commit changes nothing that `setup` read, nor any place where it wrote."""
    written = {path for path in (*layers.stamps[0], *layers.edits) if not path.startswith(SCRATCH)}
    if not order.setup and not written:
        return True
    changed = folder.repo.changes(folder.state.setup_commit, order.commit)
    if not changed:
        return True
    if order.setup and (not order.setup_inputs or any(map(settings_matcher(folder.repo, order.setup_inputs), changed))):
        return False
    folders = {each for path in written for each in folders_above(path)}
    return not any(path in folders or outermost_in(path, written) for path in changed)


def second_of(path: str) -> int:
    stamp = stamp_of(path)
    return stamp[2] // 10**9 if stamp else 0


def date_ahead(folder: PoolFolder, last_dates: dict[str, int]) -> dict[str, int]:
    """Date each rewritten file at least a second after its last version, or a cache such as Python's confuses them."""
    now = int(time.time())
    dates = {path: second for path, second in (folder.state.dates or {}).items() if second >= now}
    for path, last in last_dates.items():
        full = folder.full(path)
        second = max(last, dates.get(path, 0)) + 1
        if os.path.isfile(full) and not os.path.islink(full) and second_of(full) < second <= now + 3600:
            os.utime(full, (second, second))
            dates[path] = second
    return dates


def store_setup_edits(folder: PoolFolder, paths: Collection[str]) -> None:
    delete_path(os.path.join(folder.home, "edits"))
    for path in paths:
        copy_path(folder.full(path), os.path.join(folder.home, "edits", path))


def restore_setup_edits(folder: PoolFolder, layers: Layers) -> None:
    if layers.edits:
        for path in layers.edits:
            copy_path(os.path.join(folder.home, "edits", path), folder.full(path))
        folder.write_layers(layers._replace(edits={path: stamp_of(folder.full(path)) for path in layers.edits}))


def link_private_repos(folder: PoolFolder, parts: list[Tracked]) -> None:
    """Give the files a new private repository, and each submodule one of its own."""
    for part in parts:
        part.private.rebuild(part.commit, part.index)
    write_git_link(folder)
    make_real_folder(folder.scratch)


def write_git_link(folder: PoolFolder) -> None:
    write_anew(folder.full(".git"), os.fsencode(f"gitdir: {folder.git_dir}\n"))
