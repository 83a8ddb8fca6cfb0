"""Loading a spec from disk, and finding the files that come with geng."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..base.errors import GengError
from ..base.hashing import digest
from ..base.version import __version__
from ..process.files import read_bytes
from ..process.system import SHELL
from ..spec.loading import Loader
from ..spec.model import MAX_PROMPT_BYTES, MAX_SPEC_BYTES, Graph
from ..spec.reading import decode_text, parse_toml

HERE = Path(os.path.abspath(__file__))
KIT = HERE.with_name("geng_kit") if HERE.with_name("geng_kit").is_dir() else HERE.parent  # tools, adapters, examples
OWN_SPEC = "geng.toml"
PROPOSED_SPEC = ".geng-task.toml"  # written for the tasks of a project that has no spec of its own
IMPORT_AND_RUN = (
    "import os, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(sys.argv[0]); import geng; sys.exit(geng.main())"
)


def own_program() -> list[str]:
    """The words that start this geng again.

    Python compiles a script at every start, but keeps what it has imported. So a geng that was imported, as an
    installed one is, has the next one imported too.
    """
    is_compiled = __name__ == "geng" and HERE.name == "geng.py"
    return [sys.executable, "-c", IMPORT_AND_RUN, str(HERE)] if is_compiled else [sys.executable, str(HERE)]


def with_own_program(argv: Sequence[str]) -> Sequence[str]:
    """A command that begins `{python} {geng}` gets the quickest way to do that."""
    return [*own_program(), *argv[2:]] if list(argv[:2]) == [sys.executable, str(HERE)] else argv


def default_spec() -> str:
    """The spec of a command that names none; empty if this folder has none."""
    return next(filter(os.path.isfile, (OWN_SPEC, PROPOSED_SPEC)), "")


def spec_or_default(given: str | None) -> str:
    if given is None and not default_spec():
        raise GengError(f"no spec is named, and there is no {OWN_SPEC} here", "name one, or make one: `geng init`")
    return default_spec() if given is None else given


class DiskFiles:
    """The `Files` of a spec on disk. `version` is a hash of the TOML that has been read."""

    def __init__(self) -> None:
        self.read: dict[str, dict[str, Any]] = {}
        self.version = __version__

    def toml(self, path: str) -> dict[str, Any] | None:
        if path not in self.read and os.path.isfile(path):
            data = read_bytes(path, MAX_SPEC_BYTES + 1)
            self.version = digest(self.version, hashlib.sha256(data).hexdigest())
            self.read[path] = parse_toml(data, path)
        return self.read.get(path)

    def skill(self, name: str, folders: Sequence[str]) -> str | None:
        places = [Path(folder, "skills", f"{name}.md") for folder in folders]
        root = Path(folders[-1]).resolve()
        for folder in (root, *root.parents):
            places.append(folder / ".claude" / "skills" / name / "SKILL.md")
            if (folder / ".git").exists():
                break
        for path in places:
            if os.path.isfile(path):
                return decode_text(read_bytes(path, MAX_PROMPT_BYTES), str(path))
        return None

    def real(self, path: str) -> str:
        return os.path.realpath(path).lower()

    def adapters(self) -> str:
        return str(KIT / "adapters.toml")


def load_spec(path: str | Path, variables: Mapping[str, str] | None = None) -> Graph:
    """The graph that a spec describes, with `variables` over its [vars]. Raises GengError for a bad spec."""
    return load_from(DiskFiles(), os.path.normpath(path), variables or {})


def load_from(files: DiskFiles, path: str, variables: Mapping[str, str]) -> Graph:
    graph = Loader(files, variables).load(path)
    if SHELL == "cmd":
        for name in graph.nodes:
            if re.fullmatch(r"(?i)con|prn|aux|nul|(com|lpt)\d", name):
                raise GengError(f"{path}: nodes.{name}: Windows allows no file or branch that name", "rename the node")
    return graph
