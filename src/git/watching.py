"""List the content of the user's checkout, so that two lists show what changed in between.

Paths have slashes, and start at the top of the checkout; outside git, at the spec's folder. Files that git ignores are
left out, and so are those that geng's own output is sent to, as with `geng run > run.log`.
"""

import os
import re
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from ..base.errors import GengError
from ..base.hashing import digest
from ..process.files import files_under
from .repository import GITLINK, Repo, blob_id, split_nul
from .stamps import stamp_of

RECENT_SECONDS = 1.5


def checkout_files(repo: Repo | None, root: str) -> dict[str, str]:
    """An id for the content of each file. Staging or committing a file does not change its id."""
    if repo is None:
        return content_ids(root, files_under(root), "sha1")
    files = {}
    unsure = set(unstaged_paths(repo))
    for flag, mode, blob, path in re.findall(r"(\S) (\d+) (\w+) \d\t([^\0]+)\0", repo.git("ls-files", "-vsz")):
        if mode == GITLINK or flag != "H":  # with any other flag, git does not look at the file
            unsure.add(path)
        elif path not in unsure:
            files[path] = file_id(blob, is_executable=mode == "100755")
    return files | content_ids(repo.top, unsure, repo.algorithm)


def checkout_stamps(repo: Repo) -> dict[str, object]:
    """A quicker look, which reads no file: the size and dates of each one that differs from HEAD."""
    entries = split_nul(repo.git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"))
    paths = {entry[3:]: os.path.join(repo.top, entry[3:]) for entry in entries}
    return {path: stamp_of(full) for path, full in paths.items() if not is_console_file(full)}


class Looks:
    """`checkout_stamps` before and after each node in a worktree. Any thread may ask.

    A look takes a while in a large checkout, so the one after a node also serves as the one before the next. An earlier
    start can only show more changes, and never hides one.
    """

    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.latest: tuple[float, dict[str, object]] = (0.0, {})  # when it began, and what it saw
        self.stale_before = 0.0

    def new(self) -> dict[str, object]:
        began = time.monotonic()
        stamps = checkout_stamps(self.repo)
        if began > self.latest[0]:
            self.latest = began, stamps
        return stamps

    def recent(self) -> dict[str, object]:
        began, stamps = self.latest
        return stamps if began > max(self.stale_before, time.monotonic() - RECENT_SECONDS) else self.new()

    def forget(self) -> None:
        """A node has run in the checkout, and its changes are not to be laid to the next."""
        self.stale_before = time.monotonic()


def differing_paths(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted(path for path in {*before, *after} if before.get(path) != after.get(path))


def console_files(repo: Repo | None, root: str) -> set[str]:
    """The files that `checkout_files` leaves out because geng's own output goes there."""
    if repo is None:
        return {path for path in files_under(root) if is_console_file(os.path.join(root, path))}
    return {path for path in unstaged_paths(repo) if is_console_file(os.path.join(repo.top, path))}


def unstaged_paths(repo: Repo) -> list[str]:
    return split_nul(repo.git("ls-files", "-z", "--modified", "--others", "--exclude-standard", "--exclude=.geng"))


def is_console_file(path: str) -> bool:
    for fd in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.lstat(path), os.fstat(fd)):
                return True
    return False


def file_id(blob: str, *, is_executable: bool) -> str:
    return blob + "x" if is_executable else blob


def content_ids(top: str, paths: Iterable[str], algorithm: str) -> dict[str, str]:
    ids = {}
    for path in paths:
        full = os.path.join(top, path)
        with suppress(OSError, GengError):  # it is gone, or cannot be read
            mode = os.lstat(full).st_mode
            if stat.S_ISLNK(mode):
                ids[path] = blob_id(full, algorithm)
            elif stat.S_ISREG(mode) and not is_console_file(full):
                ids[path] = file_id(blob_id(full, algorithm), is_executable=bool(mode & stat.S_IXUSR))
            elif os.path.exists(os.path.join(full, ".git")) and (inner := Repo(full)).top != top:
                ids[path] = digest(sorted(checkout_files(inner, full).items()))
    return ids
