"""`geng init` finds a project's own commands and proposes a spec that runs them."""

import json
import os
import random
import shlex
import tomllib
import unittest

from tests.support.case import PATIENCE, posix_only
from tests.support.path_stand_in import BarePath
from tools.project.ci import ci_commands
from tools.project.detection import ROLES, recorded
from tools.project.proposal import Proposal as Proposed
from tools.project.starter import starter_spec

VENV = "python3 -m venv .venv && . .venv/bin/activate && "
INSTALL = f"{VENV}python -m pip install -q"
PACKAGE = '[project]\nname = "shop"\nversion = "1"\n'
PYTHON = {".gitignore": ".venv/\n__pycache__/\n", "pyproject.toml": PACKAGE, "tests/test_a.py": "def test_a(): ...\n"}
UNITTEST = "import unittest, shop\nclass T(unittest.TestCase):\n    def test_it(self): assert shop.PRICE > 0\n"
SECOND_TEST = "import unittest\nclass B(unittest.TestCase):\n    def test_other(self): pass\n"


def workflow(*commands):
    return {".github/workflows/ci.yml": "jobs:\n  ci:\n    steps:\n" + "".join(f"    - run: {c}\n" for c in commands)}


def package(**scripts):
    manifest = json.dumps({"scripts": scripts, "devDependencies": {"tape": "5"}})
    return {".gitignore": "node_modules\n", "package.json": manifest}


@posix_only
class Init(BarePath):
    def propose(self, files, *args):
        """The vars of the spec that init writes for these files, once geng has accepted it."""
        self.repo(files)
        self.output = self.geng("init", "--yes", *args).stdout
        self.geng("plan", "geng.toml")
        self.spec = tomllib.loads(self.read("geng.toml"))
        return self.spec["vars"]


class PythonProjects(Init):
    def test_a_linter_at_the_version_that_tox_pins(self):
        tox = "[testenv:check]\ndeps =\n  pytest-ruff==0.4\n  ruff==0.15.2\ncommands = ruff check .\n"
        found = self.propose({**PYTHON, "pyproject.toml": PACKAGE + "[tool.ruff]\nfix = false\n", "tox.ini": tox})
        self.assertIn(" ruff==0.15.2", found["setup"])

    def test_an_extra_and_a_linter_at_its_pre_commit_version(self):
        found = self.propose(
            {
                **PYTHON,
                "pyproject.toml": PACKAGE + '[project.optional-dependencies]\ntest = ["pytest"]\ndocs = ["sphinx"]\n'
                "[tool.ruff]\nfix = true\n",
                ".pre-commit-config.yaml": "- repo: https://github.com/astral-sh/ruff-pre-commit\n  rev: v0.6.1\n",
            }
        )
        self.assertEqual(
            found,
            {
                "goal": "",
                "setup": f"{INSTALL} -e '.[test]' ruff==0.6.1 pre-commit",
                "test": "python -m pytest -q",
                "lint": "python -m ruff check --no-fix .",
                "hooks": "python -m pre_commit run",
            },
        )
        self.assertIn("because: pyproject.toml's extra `test` lists pytest", self.output)

    def test_cis_commands_win_and_bring_their_plugins(self):
        ci = workflow("uv run pytest --cov=shop", "ruff format .", "flake8 --exit-zero", "mypy src && black --check .")
        found = self.propose({**PYTHON, **ci})
        self.assertEqual(found["test"], "python -m pytest --cov=shop")
        self.assertEqual(found["lint"], "python -m mypy src && python -m black --check .")
        self.assertEqual(found["setup"], f"{INSTALL} -e . pytest mypy black pytest-cov")
        self.assertIn("because: .github/workflows/ci.yml:4 runs `uv run pytest --cov=shop`", self.output)

    def test_a_suite_that_ci_splits_up_is_run_whole(self):
        found = self.propose({**PYTHON, **workflow("pytest tests/unit", "pytest tests/slow")})
        self.assertEqual(found["test"], "python -m pytest -q")

    def test_requirements_for_other_purposes_are_left_out(self):
        files = {f"requirements/{name}.txt": "pytest==8\n" for name in ("tests", "tests37", "dev", "docs")}
        self.assertEqual(self.propose({**PYTHON, **files})["setup"], f"{INSTALL} -e . -r requirements/tests.txt")

    def test_tox_dependencies_without_its_conditions(self):
        tox = "[testenv]\ndeps =\n  pytest>=7\n  py38: mock\n  -r{toxinidir}/more.txt\n"
        self.assertEqual(self.propose({**PYTHON, "tox.ini": tox})["setup"], f"{INSTALL} -e . 'pytest>=7' -r more.txt")

    def test_dependency_groups_by_pip_or_by_uv(self):
        files = {**PYTHON, "pyproject.toml": PACKAGE + '[dependency-groups]\ntests = ["pytest"]\n', "uv.lock": ""}
        self.assertIn("'pip>=25.1' && python -m pip install -q -e . --group tests", self.propose(files)["setup"])
        self.program("uv")
        self.assertIn("setup  uv sync -q --frozen --group tests\n", self.geng("init").stdout)

    def test_poetry_installs_into_the_worktrees_environment_and_not_the_users(self):
        self.program("poetry")
        manifest = '[build-system]\n[tool.poetry.group.test.dependencies]\npytest = "8"\n'
        found = self.propose({**PYTHON, "pyproject.toml": manifest, "poetry.lock": ""})
        self.assertEqual(found["setup"], f"{VENV}poetry install -q --with test")

    def test_a_project_with_nothing_to_install_gets_no_environment(self):
        found = self.propose({"src/shop.py": "PRICE = 1\n", "tests/test_shop.py": UNITTEST})
        self.assertEqual(found["setup"], "")
        self.assertEqual(found["test"], "export PYTHONPATH=src && python3 -m unittest discover -s tests")
        self.assertIn("add __pycache__/ to .gitignore", self.output)

    def test_unittest_is_chosen_only_if_it_would_run_every_test(self):
        self.repo({"tests/test_shop.py": UNITTEST})
        for path, text in {
            "tests/test_plain.py": "from unittest.mock import patch\ndef test_it(): ...\n",
            "tests/shop_test.py": UNITTEST,
            "tests/deep/test_more.py": UNITTEST,
        }.items():
            self.write(path, text)
            self.assertIn(f"pytest -q\n         because: unittest would miss tests in {path}", self.geng("init").stdout)
            (self.dir / path).unlink()

    def test_ci_commands_that_run_no_test_or_would_lint_the_environment(self):
        found = self.propose({**PYTHON, "shop/a.py": "", **workflow("pytest --collect-only", "pyflakes .")})
        self.assertEqual(found["test"], "python -m pytest -q")
        self.assertEqual(found["lint"], "python -m pyflakes shop tests")

    def test_an_application_that_cannot_be_installed_gets_its_dependencies(self):
        files = {"pyproject.toml": PACKAGE + 'dependencies = ["six>=1"]\n', "api/a.py": "", "worker/b.py": ""}
        self.assertEqual(self.propose({**PYTHON, **files})["setup"], f"{INSTALL} 'six>=1' pytest")

    def test_files_saved_on_windows_read_like_clean_ones(self):
        files = {**PYTHON, "tox.ini": "[flake8]\n[testenv]\ndeps = six\n", **workflow("pytest -x"), **package(test="t")}
        self.repo(files)
        clean = self.geng("init").stdout
        for name, text in files.items():
            self.write(name, b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
        self.assertEqual(self.geng("init").stdout, clean)


class OtherProjects(Init):
    def test_npm_with_a_lock_file(self):
        found = self.propose({**package(test="tape", lint="eslint ."), "package-lock.json": "{}"})
        self.assertEqual(
            found,
            {
                "goal": "",
                "setup": "npm ci --no-audit --no-fund",
                "test": "npm test",
                "lint": "npm run lint",
            },
        )

    def test_setup_leaves_nothing_for_git_to_commit(self):
        found = self.propose({**package(test="tape"), ".gitignore": ""})
        self.assertRegex(found["setup"], r'--no-package-lock.* && echo "\*" > node_modules/.gitignore$')

    def test_a_build_runs_with_the_tests_so_that_they_never_see_stale_output(self):
        files = {**package(build="tsc", **{"test:ci": "tape"}), "pnpm-lock.yaml": ""}
        found = self.propose({**files, **workflow("pnpm build", "pnpm run test:ci")})
        self.assertEqual(found["setup"], "pnpm install --frozen-lockfile")
        self.assertEqual(found["test"], "pnpm run build && pnpm run test:ci")

    def test_an_audit_after_the_tests_is_not_a_test(self):
        found = self.propose(package(test="tape", posttest="aud --production"))
        self.assertEqual(found["test"], "npm run test --ignore-scripts")

    def test_go_with_a_makefile_for_lint(self):
        found = self.propose({"go.mod": "", "Makefile": "lint:\n\tx\ntest:\n\ty\n", **workflow("go test -race ./...")})
        self.assertEqual((found["test"], found["lint"]), ("go test -race ./...", "make lint"))

    def test_npms_placeholder_is_no_test_command(self):
        self.repo(package(test='echo "Error: no test specified" && exit 1'))
        self.assertIn('geng init --test "COMMAND"', self.geng("init", "--yes", code=2).stderr)

    def test_a_broken_manifest_is_named(self):
        self.repo(PYTHON)
        for name, text in (("package.json", "{"), ("package.json", "[]"), ("tox.ini", "?"), ("pyproject.toml", "[")):
            self.write(name, text)
            self.assertIn(f"error: {name}: ", self.geng("init", code=2).stderr)


class Proposal(Init):
    def test_nothing_is_written_or_overwritten_unasked(self):
        self.repo(PYTHON)
        self.assertIn("[nodes.implement]", self.geng("init", stdin="y\n").stdout)
        self.assertEqual(self.git("status", "--porcelain", "--ignored"), "")
        self.write("geng.toml", "mine")
        self.assertIn("--force", self.geng("init", "--yes", code=2).stderr)
        self.assertEqual(self.read("geng.toml"), "mine")
        self.geng("init", "--force")
        self.assertIn("[nodes.implement]", self.read("geng.toml"))

    def test_at_a_terminal_it_asks(self):
        self.repo(PYTHON)
        for answer, written in ((b"\n", False), (b"y\n", True)):
            keyboard, terminal = os.openpty()
            with open(keyboard, "r+b", 0) as screen:
                process = self.start("init", stdin=terminal, stdout=terminal)
                os.close(terminal)
                shown = b""
                while b"Write geng.toml? [y/N]" not in shown:
                    shown += screen.read(4096)
                screen.write(answer)
                while b"--goal TICKET" not in shown:
                    shown += screen.read(4096)
                process.wait(PATIENCE)
            self.assertEqual((self.dir / "geng.toml").exists(), written)

    def test_one_cli_writes_and_another_reviews(self):
        self.program("codex")
        self.program("aider")
        self.propose(PYTHON)
        agents = self.spec["settings"]["default_agent"], self.spec["nodes"]["review"]["agent"]
        self.assertEqual(agents, ("codex", "aider_ro"))

    def test_a_missing_or_unknown_agent_is_pointed_out(self):
        self.propose(PYTHON, "--agent", "kiro")
        self.assertIn("`kiro-cli` is not on PATH", self.output)
        self.assertIn("choose one of claude, codex", self.geng("init", "--agent", "shell", code=2).stderr)

    def test_given_commands_reach_the_spec_and_the_deliver_line_unchanged(self):
        test = "cd a && make && cd b && make X='{y}' \"$Z\" 🙂"
        found = self.propose(PYTHON, "--test", test, "--setup", "")
        self.assertEqual((found["test"], found["setup"]), (test, ""))
        self.assertEqual(
            shlex.split(self.output.splitlines()[-1]),
            [
                "geng",
                "run",
                "deliver.toml",
                "--goal",
                "TICKET",
                "--var",
                "setup=",
                "--var",
                f"test={test}",
                "--var",
                "lint=exit 0",
            ],
        )

    def test_outside_a_repository(self):
        self.assertIn("git init", self.geng("init", code=2).stderr)

    def test_without_a_goal_no_agent_is_started(self):
        self.program("claude", ': > "$OUTSIDE/paid"')
        self.propose(PYTHON)
        self.geng("run", "geng.toml", code=1)
        self.assertFalse((self.outside / "paid").exists())


class Worktrees(Init):
    def test_setup_inputs_only_where_setup_builds_nothing(self):
        self.propose({**package(test="tape", prepare="husky"), "package-lock.json": "{}"})
        self.assertLessEqual({"**/package.json", "package-lock.json"}, set(self.spec["settings"]["setup_inputs"]))
        self.commit(package(test="tape", prepare="tsc"))
        self.assertNotIn("setup_inputs", self.geng("init").stdout)

    def test_an_ignored_env_file_is_offered_but_not_productions(self):
        self.propose({**PYTHON, ".gitignore": ".env*\n", ".env": "", ".env.production": ""})
        self.assertEqual(self.spec["settings"]["copy"], [".env"])

    def test_tests_that_start_a_server_get_a_lock(self):
        self.propose(package(test="npm run e2e", e2e="start-server-and-test start 3000 tape"))
        self.assertEqual(self.spec["nodes"]["tests"]["lock"], "server")


class Running(Init):
    def run_with(self, implement, files, *options):
        """Run init's spec with a fixer that changes nothing, and return the closing lines."""
        self.program(
            "claude",
            f"""
            if [ "$GENG_NODE" = implement ]; then {implement}; fi
            echo "$GENG_NODE" >> "$OUTSIDE/paid"
            echo '{{"is_error": false, "result": "VERDICT: ok"}}'
            """,
        )
        project = {".gitignore": "__pycache__/\n", "shop.py": "PRICE = 1\n", "test_shop.py": UNITTEST}
        self.propose(project | files, *options)
        return self.geng("run", "geng.toml", "--goal", "Change it").stdout

    def paid(self):
        return (self.outside / "paid").read_text().split()

    def test_a_deleted_test_is_sent_back_once_and_then_stands_as_an_objection(self):
        closing = self.run_with("echo 'PRICE = 0' > shop.py; git rm -q test_shop.py", {"test_b.py": SECOND_TEST})
        self.assertRegex(closing, "objection: tests: prove: weakened: gone: test_it")
        self.assertEqual(self.paid(), ["implement", "fix", "review"])

    def test_a_test_that_fails_on_the_base_is_an_objection_at_once(self):
        closing = self.run_with("echo Hello > README.md", {"shop.py": "PRICE = 0\n", "test_b.py": SECOND_TEST})
        self.assertRegex(closing, "objection: tests: prove: base_red: .*test_it")
        self.assertEqual(self.paid(), ["implement", "review"])

    def test_what_lint_and_the_hooks_rewrite_is_committed_and_then_checked(self):
        self.program("biome", "echo linted > a.md")
        self.program("pre-commit", 'read -r text < b.md; echo hooked > b.md; [ "$text" = hooked ]')
        hooks = {".pre-commit-config.yaml": "repos: []\n"}
        closing = self.run_with("echo rough > a.md; echo rough > b.md", hooks, "--lint", "biome lint --write")
        self.assertEqual(self.git("show", "geng/review:a.md", "geng/review:b.md").split(), ["linted", "hooked"])
        self.assertRegex(closing, "gates passed on geng/review: .*pre_commit")
        self.assertEqual(self.paid(), ["implement", "review"])


class Reading(unittest.TestCase):
    def test_commands_in_each_yaml_form(self):
        text = """
steps:
  - run: "one"  # why
  - name: Two
    run: |
      two \\
        --long
      # a comment
      three && four
      skipped $HOME
      cd sub
      skipped
    env:
      A: skipped
  - run: >
      five
      folded
  - run: skipped ${{ matrix.os }}
job:
  script:
  - six
  - 'seven'
"""
        found = [(command.text, command.place) for command in ci_commands("f", text) if command.text]
        self.assertEqual(
            found,
            [
                ("one", "f:3"),
                ("two --long", "f:6"),
                ("three", "f:9"),
                ("four", "f:9"),
                ("five folded", "f:16"),
                ("six", "f:21"),
                ("seven", "f:22"),
            ],
        )

    def test_any_command_survives_the_spec_and_its_record(self):
        rng = random.Random(3)
        for _ in range(200):
            text = "x" + "".join(rng.choices("a \"'\\{}#\n\r\t\x1b\x7f\u2028é🙂", k=12))
            commands = dict.fromkeys(ROLES, text)
            spec = starter_spec("geng.toml", Proposed(commands, [], "", ""), commands, "claude", None)
            self.assertEqual(tomllib.loads(spec)["vars"], {"goal": "", **commands})
            self.assertEqual(recorded(spec), commands)
