"""The commands of a Python project, with a `setup` that gives each worktree a virtual environment of its own.

geng could run the checks in the user's environment. A new one also shows when a change forgets to declare a dependency.
"""

import posixpath
import re
import shutil
from dataclasses import replace

from ..code.imports import strings_in
from ..code.sources import PYTHON
from .checkout import WINDOWS, Checkout, Step, word
from .pre_commit import PRE_COMMIT_CONFIG
from .python_checks import python_lint_steps, python_test_steps
from .python_project import Dependencies, PythonProject

SYSTEM_PYTHON = "python" if WINDOWS else "python3"
ACTIVATE = "call .venv\\Scripts\\activate.bat" if WINDOWS else ". .venv/bin/activate"
FIND_SRC = "set PYTHONPATH=src&& " if WINDOWS else "export PYTHONPATH=src && "
NEW_VENV = Step("setup", f"{SYSTEM_PYTHON} -m venv .venv && {ACTIVATE}", "one environment for each worktree", reads=())
PIP = "python -m pip install -q"
PYTEST_PLUGINS = {"--cov": "pytest-cov", "-n": "pytest-xdist", "--timeout": "pytest-timeout"}
# A requirement that is a folder or a file, and so is built from the project.
LOCAL_REQUIREMENT = re.compile(r"^\s*(?:-e|--editable|\.|[\w.-]+/)|\bfile:", re.MULTILINE)
INCLUDED_FILE = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
MAY_PIN_TOOLS = re.compile(r"tox\.(?:ini|toml)|noxfile\.py|pyproject\.toml|\.github/workflows/.*|\.gitlab-ci\.yml")
LOCAL_IN_LOCK = re.compile(r'source = \{ (?:editable|directory|path) =|type = "(?:directory|file)"')


def python_steps(checkout: Checkout) -> list[Step]:
    if not any(path.endswith(PYTHON) for path in checkout.files):
        return []
    project = PythonProject(checkout)
    checks = python_test_steps(project) + python_lint_steps(project)
    if not checks:
        return []
    if PRE_COMMIT_CONFIG in checkout.files and not shutil.which("pre-commit"):
        checks.append(Step("hooks", "python -m pre_commit run", PRE_COMMIT_CONFIG))

    setup = install_steps(project, tools_for(project, checks))
    if setup:
        setup += checkout.keep_out_of_git(".venv")
    else:
        checks = [replace(step, command=step.command.replace("python", SYSTEM_PYTHON, 1)) for step in checks]
    if not project.is_installable and "src" in project.python_tops():
        checks = [replace(step, command=FIND_SRC + step.command) if step.role == "test" else step for step in checks]
    return setup + checks


def tools_for(project: PythonProject, checks: list[Step]) -> list[str]:
    """The packages that these commands run."""
    modules = [module for step in checks for module in re.findall(r"^python -m (?!unittest)(\w+)", step.command)]
    tools = [module.replace("_", "-") for module in modules]
    if "pytest" in tools:
        tools += pytest_plugins(project, [step.command for step in checks if step.role == "test"])
    return list(dict.fromkeys(tools))


def pytest_plugins(project: PythonProject, commands: list[str]) -> list[str]:
    options = list(strings_in(project.table("tool", "pytest")))
    options += [project.ini.get(name, "addopts", fallback="") for name in project.ini.sections()]
    flags = " ".join(options + commands).split()
    return [plugin for flag, plugin in PYTEST_PLUGINS.items() if any(given.startswith(flag) for given in flags)]


def lists_for_testing(project: PythonProject) -> list[Dependencies]:
    """Those named for tests, else for development, else tox's; and the application's own."""
    own = [listed for listed in project.lists if listed.name in ("requirements.txt", "requirements/base.txt")]
    for names in (r"\btest(?:s|ing)?\b", r"\bdev(?:el\w*)?\b", "^tox$"):
        if named := [listed for listed in project.lists if re.search(names, listed.name.replace("_", "-"))]:
            return named + own
    return own


def choose_lists(project: PythonProject, tools: list[str]) -> tuple[list[Dependencies], list[str]]:
    """The declared lists that the checks take, and the tools that none of them holds."""
    chosen = lists_for_testing(project)
    undeclared = []
    for tool in tools:
        requirement = re.compile(rf"^\s*{tool}(?![\w-])", re.MULTILINE | re.IGNORECASE)
        holders = [listed for listed in project.lists if requirement.search(listed.text)]
        if not holders:
            undeclared.append(tool)
        elif not set(holders) & set(chosen):
            chosen.append(min(holders, key=lambda listed: len(listed.text)))
    return chosen, undeclared


def pinned(checkout: Checkout, tool: str) -> str:
    """A tool at the version that the project runs, since a newer linter finds faults in old code."""
    hook = rf"repo: \S+/(?:mirrors-)?{tool}(?:-pre-commit(?:-mirror)?)?\s+rev: ['\"]?v?(\d+(?:\.\d+)+)"
    found = re.search(hook, checkout.text(PRE_COMMIT_CONFIG))
    for path in filter(MAY_PIN_TOOLS.fullmatch, sorted(checkout.files)):
        found = found or re.search(rf"(?<![\w-]){tool} ?== ?(\d+(?:\.\d+)+)(?![\w.*])", checkout.text(path))
    return f"{tool}=={found[1]}" if found else tool


def install_steps(project: PythonProject, tools: list[str]) -> list[Step]:
    checkout = project.checkout
    chosen, undeclared = choose_lists(project, tools)
    reasons = [listed.evidence for listed in chosen] + [f"{tool} for the checks" for tool in undeclared]
    unlocked = [argument for listed in chosen for argument in pip_arguments(listed)]
    unlocked += [pinned(checkout, tool) for tool in undeclared]

    if "uv.lock" in checkout.files and shutil.which("uv"):
        command = "uv sync -q --frozen" + flags_for(chosen, {"extra": "--extra", "group": "--group"})
        rest = install(checkout, "uv pip install -q --python .venv", unlocked, "not in the lock file")
        return [locked_install(project, command, "uv.lock", reasons), *rest]
    if "poetry.lock" in checkout.files and shutil.which("poetry"):
        command = "poetry install -q" + flags_for(chosen, {"poetry": "--with", "extra": "--extras"})
        rest = install(checkout, PIP, unlocked, "not in the lock file")
        return [NEW_VENV, locked_install(project, command, "poetry.lock", reasons), *rest]
    return pip_steps(project, chosen, unlocked, reasons)


def flags_for(chosen: list[Dependencies], flags: dict[str, str]) -> str:
    """The options that name these lists, given the option for each kind of list."""
    return "".join(f" {flags[listed.kind]} {word(listed.name)}" for listed in chosen if listed.kind in flags)


def locked_install(project: PythonProject, command: str, lock: str, reasons: list[str]) -> Step:
    builds = LOCAL_IN_LOCK.search(project.checkout.text(lock)) or (lock == "poetry.lock" and project.is_installable)
    reads = None if builds else ("**/pyproject.toml", lock, lock.replace(".lock", ".toml"), ".python-version")
    return Step("setup", command, ", ".join([lock, *reasons]), reads)


def pip_steps(
    project: PythonProject, chosen: list[Dependencies], unlocked: list[str], reasons: list[str]
) -> list[Step]:
    """Install the project, or else what it depends on; then the `chosen` lists and the other arguments."""
    own = own_arguments(project, [listed for listed in chosen if listed.kind == "extra"])
    if own:
        reasons = ["the worktree itself" if project.is_installable else "the project's dependencies", *reasons]
    arguments = own + unlocked
    for listed in chosen:
        if listed.kind == "group":
            arguments += ["--group", listed.name]
        elif listed.kind == "poetry":
            arguments += listed.text.split()
    if not arguments:
        return []

    steps = [NEW_VENV]
    if "--group" in arguments:
        steps += install(project.checkout, PIP, ["pip>=25.1"], "older versions lack --group")
    return steps + install(project.checkout, PIP, arguments, ", ".join(reasons))


def own_arguments(project: PythonProject, extras: list[Dependencies]) -> list[str]:
    if not project.is_installable:
        required = strings_in(project.table("project").get("dependencies"))
        return [*required, *(line for listed in extras for line in listed.text.splitlines() if line)]
    if extras:
        return ["-e", ".[" + ",".join(listed.name for listed in extras) + "]"]
    return ["-e", "."]


def pip_arguments(listed: Dependencies) -> list[str]:
    """For a list that no lock file covers."""
    if listed.kind == "file":
        return ["-r", listed.name]
    if listed.kind != "tox":
        return []
    arguments = []
    for line in map(str.strip, listed.text.replace("{toxinidir}/", "").split("\n")):
        if not line or re.search(r"[{#]|^[\w,!-]+:", line):  # tox's own conditions
            continue
        arguments += [line[:2], line[2:].strip()] if line.startswith("-") else [line]
    return arguments


def install(checkout: Checkout, installer: str, arguments: list[str], evidence: str) -> list[Step]:
    if not arguments:
        return []
    command = " ".join([installer, *map(word, arguments)])
    return [Step("setup", command, evidence, files_that_pip_reads(checkout, arguments))]


def files_that_pip_reads(checkout: Checkout, arguments: list[str]) -> tuple[str, ...] | None:
    """None if it builds something from the project."""
    files = ["pyproject.toml"]
    pending = [("", re.sub(r"^(-[rc])\n", r"\1 ", "\n".join(arguments), flags=re.MULTILINE))]
    while pending:
        folder, requirements = pending.pop()
        if LOCAL_REQUIREMENT.search(requirements):
            return None
        for name in INCLUDED_FILE.findall(requirements):
            path = posixpath.normpath(posixpath.join(folder, name))
            if path not in checkout.files:
                return None
            if path not in files:
                files.append(path)
                pending.append((posixpath.dirname(path), checkout.text(path)))
    return tuple(files)
