"""Run a test command so that its runner reports each test, with nothing installed and the command as it is.

The runner may hide behind `npm test`, `make` or a script, so each is reached through the environment: pytest by
PYTEST_ADDOPTS, unittest by PYTHONPATH, Jest, Vitest and node:test by NODE_OPTIONS, and Go by GOFLAGS. The code for
that is in hooks/. Failing those, any JUnit XML that the command wrote is read, and last of all its exit code.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import geng

from ..code.change import Command, command_text
from ..code.running import run_tests
from ..code.sources import JAVASCRIPT
from .complaints import COMPLAINT
from .outcomes import WHOLE_COMMAND, Outcome, Run, by_name
from .reports import Result, Tree, go_line, parse_jest, parse_junit, read_go, read_jest, read_junit
from .roles import is_environment

HOOKS = Path(__file__).resolve().with_name("hooks")
PYTEST_OPTIONS = "-o junit_family=xunit1 --continue-on-collection-errors --maxfail=0"
OF_AN_OUTER_RUN = ("GENG_PROVE_", "PYTEST_CURRENT_TEST", "NODE_TEST_CONTEXT")
UNPAIRED_REPORTER = "must match the number of specified '--test-reporter-destination'"
LINES_KEPT = 200
COMPLAINTS_KEPT = 2000


class Runner:
    """Runs one project's test command, in the project or in copies of it."""

    def __init__(self, command: Command, files: list[str], scratch: Path) -> None:
        self.scratch = scratch
        self.hooks = scratch / "hooks"
        shutil.copytree(HOOKS, self.hooks, ignore=shutil.ignore_patterns("__pycache__"))
        self.command = command
        self.has_go = any(path.endswith(".go") for path in files)
        self.node_options = f"--require {quoted(self.hooks / 'preload.cjs')}"
        self.takes_reporters = any(path.endswith(JAVASCRIPT) for path in files) and node_version() >= 20
        self.has_own_reporter = False

    def run(
        self,
        tree: Tree,
        env: dict[str, str],
        *,
        move: Callable[[str], str] = str,
        show: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> Run:
        """`move` turns the paths in the command to the tree's, and `show` is given the output."""
        reports = Path(tempfile.mkdtemp(prefix="reports-", dir=self.scratch))
        started = reports.stat().st_mtime_ns  # by the clock that dates files
        hooked = self.with_hooks(env, reports)
        command = keeping_hooks(self.command, hooked, move)
        last_lines: deque[str] = deque(maxlen=LINES_KEPT)
        complaints: deque[str] = deque(maxlen=COMPLAINTS_KEPT)
        go_lines = []

        def take(line: str) -> None:
            if self.has_go and (result := go_line(line)):
                go_lines.append(result)
            if COMPLAINT.search(line):
                complaints.append(line)
            if reports.name not in line:  # a runner may say where it wrote its report
                last_lines.append(line)
                if show:
                    show(line)

        start = time.monotonic()
        code = run_tests(command, take, cwd=tree.cwd, env=hooked, timeout=timeout)
        seconds = time.monotonic() - start

        # Node wants a destination for each reporter, but lets a command that names just one leave it out.
        if not self.has_own_reporter and any(UNPAIRED_REPORTER in line for line in last_lines):
            self.has_own_reporter = True
            return self.run(tree, env, move=move, show=show, timeout=timeout)

        found = list(read_reports(sorted(reports.iterdir()), tree))
        if go_lines:
            found.append(list(read_go(go_lines, tree)))
        if not found:
            found = list(read_reports(xml_written_since(started, tree, command), tree))
        if not found:
            found = [[(WHOLE_COMMAND, Outcome.FAILED if code else Outcome.PASSED)]]
        outcomes = by_name(result for report in found for result in report)
        return Run(code, outcomes, seconds, list(last_lines), replaced_parts(reports), list(complaints))

    def with_hooks(self, env: dict[str, str], reports: Path) -> dict[str, str]:
        env = dict(env)
        env["GENG_PROVE_REPORTS"] = str(reports)
        env["GENG_PROVE_HOOKS"] = str(self.hooks)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.hooks), env.get("PYTHONPATH")]))

        # pytest expands the variable itself, so the path needs no quoting. The hook renames the file.
        own_options = env.get("PYTEST_ADDOPTS", "")
        env["PYTEST_ADDOPTS"] = f"{own_options} --junitxml=$GENG_PROVE_REPORTS/pytest.xml {PYTEST_OPTIONS}"
        env["GENG_PROVE_PYTEST"] = PYTEST_OPTIONS

        env["GENG_PROVE_NODE_OPTIONS"] = " ".join([self.node_options, *self.node_reporters()])
        env["NODE_OPTIONS"] = env["GENG_PROVE_NODE_OPTIONS"] + " " + env.get("NODE_OPTIONS", "")
        if self.has_go:
            env["GOFLAGS"] = f"{env.get('GOFLAGS', '')} -v".strip()
        return env

    def node_reporters(self) -> list[str]:
        if not self.takes_reporters:
            return []
        options = [f"--test-reporter={(self.hooks / 'node_reporter.cjs').as_uri()}"]
        if not self.has_own_reporter:
            options.append("--test-reporter=spec")
        return [*options, "--test-reporter-destination=stderr", "--test-reporter-destination=stdout"]


def plain_environment() -> dict[str, str]:
    """This process's, without what would make the run look like part of another test run."""
    return {name: value for name, value in geng.own_environment().items() if not name.startswith(OF_AN_OUTER_RUN)}


def quoted(path: Path) -> str:
    """As NODE_OPTIONS wants a path."""
    return json.dumps(str(path), ensure_ascii=False)


def node_version() -> int:
    node = shutil.which("node")
    if node is None:
        return 0
    version = re.match(rb"v(\d+)", subprocess.run([node, "--version"], capture_output=True, check=False).stdout)
    return int(version[1]) if version else 0


def keeping_hooks(command: Command, env: dict[str, str], move: Callable[[str], str]) -> Command:
    """A command such as `PYTHONPATH=src pytest` would drop the hooks, so they are put back into it."""

    def in_shell(text: str) -> str:
        if os.name == "nt":
            return text
        text = re.sub(r"\bPYTHONPATH=", 'PYTHONPATH="$GENG_PROVE_HOOKS":', text)
        return re.sub(r"\bNODE_OPTIONS=", 'NODE_OPTIONS="$GENG_PROVE_NODE_OPTIONS "', text)

    if isinstance(command, str):
        return in_shell(move(command))
    words = [move(word) for word in command]
    if os.path.basename(words[0]) in ("sh", "bash", "zsh"):
        return [in_shell(word) for word in words]
    starts = {"PYTHONPATH": env["GENG_PROVE_HOOKS"] + os.pathsep, "NODE_OPTIONS": env["GENG_PROVE_NODE_OPTIONS"] + " "}
    for place, word in enumerate(words):
        name, equals, value = word.partition("=")
        if equals and name in starts:
            words[place] = f"{name}={starts[name]}{value}"
    return words


def read_reports(paths: list[Path], tree: Tree) -> Iterator[list[Result]]:
    """The results of each of those files that is a report."""
    for path in paths:
        if path.suffix == ".json":
            if (files := parse_jest(path)) is not None:
                yield list(read_jest(files, tree))
        elif (report := parse_junit(path)) is not None:
            yield list(read_junit(report, tree))


def xml_written_since(started: int, tree: Tree, command: Command) -> list[Path]:
    """In the tree, or at a path that the command names."""
    text = command_text(command)
    paths = {Path(os.path.normpath(tree.cwd / name)) for name in re.findall(r"""[^\s='"]+\.xml\b""", text)}
    for parent, folders, files in os.walk(tree.top):
        folders[:] = [name for name in folders if name != ".git" and not is_environment(Path(parent, name))]
        paths.update(Path(parent, name) for name in files if name.endswith(".xml"))
    return sorted(path for path in paths if path.is_file() and path.stat().st_mtime_ns >= started)


def replaced_parts(reports: Path) -> list[str]:
    names = set()
    for path in reports.glob("unittest-*.xml"):
        if (report := parse_junit(path)) is not None:
            names.update(report.get("replaced", "").split())
    return sorted(names)
