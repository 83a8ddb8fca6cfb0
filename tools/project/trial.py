"""Have geng itself run one command on intact and on damaged code, in a throwaway clone.

The clone stands in for the checkout: it gets the user's dependencies and copied files, and the user's editable installs
are turned to it. The trial is a spec of two nodes, `code` and `probe`. Each damage is a commit by hand on the branch of
`code`, so that `--resume` runs `probe` on it just as a run would on an agent's commit, `setup` included.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geng

from ..code.sources import git_paths
from .damage import Damage
from .starter import toml_value

ROOT_VAR = "doctor-root"  # stands for the user's {graph_root}, which a gate may be wrong to use
TRIAL_SPEC = "geng-doctor.toml"
CODE_BRANCH = "refs/heads/geng/code"
IDENTITY = ("-c", "user.name=geng", "-c", "user.email=geng@localhost")


@dataclass(frozen=True)
class Site:
    """The spec's folder, the top of its repository, and the commit that its worktrees start from."""

    folder: Path
    root: Path
    commit: str


@dataclass(frozen=True)
class Outcome:
    exit: int | None  # None if the command did not decide the outcome
    note: str  # geng's own reason to fail it, such as a failed `setup`, a timeout or a changed file
    output: str


class Trial:
    def __init__(self, spec: Path, clone: Path, env: dict[str, str], site: Site) -> None:
        self.spec, self.clone, self.env, self.site = spec, clone, env, site

    def run_intact(self) -> Outcome:
        return self.run_geng()

    def run_damaged(self, damage: Damage, place: str) -> Outcome:
        """`place` is the command's folder, which must outlive its files."""
        for path in damage.paths:
            damage.edit(self.clone / path)
        geng.git(self.clone, "add", "--update")
        if place:
            (self.clone / place).mkdir(parents=True, exist_ok=True)
            (self.clone / place / ".geng-doctor").touch()
            geng.git(self.clone, "add", "--force", "--", f"{place}.geng-doctor")
        tree = geng.git(self.clone, "write-tree")
        geng.git(self.clone, "reset", "--quiet", "--hard")

        commit = geng.git(
            self.clone, *IDENTITY, "commit-tree", "--no-gpg-sign", "-p", CODE_BRANCH, "-m", "Damage", tree
        )
        geng.git(self.clone, "update-ref", CODE_BRANCH, commit)
        return self.run_geng("--resume")

    def run_geng(self, *options: str) -> Outcome:
        command = [*geng.own_program(), "run", self.spec.name, *options]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, cwd=self.spec.parent, env=self.env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        ) as process:
            try:
                _, errors = process.communicate()
            except KeyboardInterrupt:
                process.terminate()  # not a kill: geng has its nodes to stop
                process.communicate()
                raise
        if process.returncode not in (0, 1):
            return Outcome(None, f"geng could not run it: exit {process.returncode}", errors.decode(errors="replace"))
        return self.read_outcome()

    def read_outcome(self) -> Outcome:
        run = geng.Store(self.spec).open()
        nodes = run.describe()["nodes"]
        name = "probe" if nodes["code"]["status"] == "ok" else "code"
        node = nodes[name]
        output = run.tail(name, node["job"])
        if node["status"] == "ok":
            return Outcome(node["exit"], "", output)
        return Outcome(None, node["note"] or f"exit {node['exit']}", output)


@contextmanager
def open_trial(site: Site, spec: dict[str, Any]) -> Iterator[Trial]:
    """`spec` holds the settings, the vars and the `probe` node."""
    # A launcher may not reach this machine's temporary folder.
    parent = site.root.parent if "launchers" in spec else None
    with tempfile.TemporaryDirectory(prefix="geng-doctor-", dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        clone = folder / site.root.name
        make_clone(site, clone)
        bring_ignored_files(site.root, clone, spec["settings"])

        inside = site.folder.relative_to(site.root)
        path = clone / inside / TRIAL_SPEC
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(spec_text(spec, site.folder), encoding="utf-8")
        env = geng.worktree_environment(geng.own_environment(), site.root, clone, str(inside), folder / ".scratch")
        env["GENG_WORKTREES"] = str(folder / ".worktrees")
        yield Trial(path, clone, env, site)


def make_clone(site: Site, clone: Path) -> None:
    options = ["--quiet", "--shared", "--no-checkout", "--origin=origin"]
    geng.git(site.root, "clone", *options, "--", str(site.root), str(clone))
    geng.git(clone, "remote", "remove", "origin")  # a gate that pushes must reach nothing
    geng.git(clone, "update-ref", "--no-deref", "HEAD", site.commit)
    geng.git(clone, "reset", "--quiet", "--hard")


def files_to_copy(root: Path, globs: list[str]) -> list[str]:
    """The ignored files that `copy` and `.worktreeinclude` name."""
    has_list = (root / ".worktreeinclude").is_file()
    if not (globs or has_list):
        return []
    ignored = git_paths(root, "ls-files", "--others", "--ignored", "--exclude-standard")
    listed = set(git_paths(root, "ls-files", "--others", "--ignored", "-X", ".worktreeinclude") if has_list else [])
    is_named = geng.glob_matcher(globs)
    return [path for path in ignored if path in listed or is_named(path)]


def bring_ignored_files(root: Path, clone: Path, settings: dict[str, Any]) -> None:
    """Put into the clone what geng would take from the checkout. The trial's spec is ignored, to spare it damage."""
    if not settings["setup"]:
        geng.copy_dependencies(root, clone)
    exclude = Path(geng.git(root, "rev-parse", "--path-format=absolute", "--git-path", "info/exclude"))
    (clone / ".git/info").mkdir(exist_ok=True)
    (clone / ".git/info/exclude").write_bytes(geng.read_bytes(exclude) + f"\n{TRIAL_SPEC}\n".encode())
    for path in [*files_to_copy(root, settings.get("copy", [])), ".worktreeinclude"]:
        if (root / path).is_file() and not (clone / path).exists():
            (clone / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / path, clone / path)


def spec_text(spec: dict[str, Any], folder: Path) -> str:
    code = {"isolate": True, "run": ["git", "--version"]}
    probe = {**spec["probe"], "needs": "code", "gate": True, "ok_exit": list(range(256))}
    tables = {name: table for name, table in spec.items() if name not in ("probe", "vars")}
    tables = rerooted({**tables, "nodes": {"code": code, "probe": probe}}, folder, template=False)
    tables["vars"] = {**spec["vars"], ROOT_VAR: str(folder)}
    return "".join(f"{name} = {toml_value(table)}\n" for name, table in tables.items())


def rerooted(value: Any, folder: Path, *, template: bool) -> Any:
    """`value` with {graph_root} meaning the user's folder. Only a template can name a var."""
    if isinstance(value, str) and template:
        return re.sub(r"(\{\{)|\{graph_root(?=[!}])", lambda found: found[1] or "{" + ROOT_VAR, value)
    if isinstance(value, str):
        return value.replace("{graph_root}", str(folder))
    if isinstance(value, dict):
        return {key: rerooted(item, folder, template=key in ("run", "prompt", "setup")) for key, item in value.items()}
    if isinstance(value, list):
        return [rerooted(item, folder, template=template) for item in value]
    return value
