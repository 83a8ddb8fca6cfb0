"""`geng diagnose` tells a flaky test, a broken machine and a bug apart."""

import socket
import sys
import unittest

from tests.support.case import Case, linux_only, manual, posix_only
from tests.support.path_stand_in import BarePath
from tools.code.blame import Kind, symptom_in
from tools.code.declared import declared_in

FLAKY, BUG, MACHINE = 0, 1, 75
SUITE = ["--", sys.executable, "-B", "-m", "unittest"]
TEST = "import app\nfrom unittest import *\nclass T(TestCase):\n    def test_it(self): assert app.f() == 1\n"
PROJECT = {"app.py": "def f():\n    return 1\n", "test_app.py": TEST}


class Diagnose(Case):
    def verdict(self, code, base, change=None, command=SUITE):
        """Commit `base` on the sample project, apply `change` (None deletes), and return the last line."""
        self.repo({**PROJECT, **base})
        for path, content in (change or {}).items():
            (self.dir / path).unlink() if content is None else self.write(path, content)
        self.output = self.geng("diagnose", *command, code=code).stdout
        return self.output.splitlines()[-1]

    def printing(self, text):
        """A command that fails with the output of a program that these tests do not need installed."""
        return ["--", sys.executable, "-c", "import sys; sys.exit(sys.argv[1])", text]

    def closed_port(self):
        """A port of our own on which nothing listens."""
        holder = self.enterContext(socket.socket())
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


class Verdicts(Diagnose):
    def test_a_second_run_that_passes_is_flaky_and_the_first_failure_is_named(self):
        self.repo(PROJECT)
        (self.outside / "cause").write_bytes(b"\xef\xbb\xbfFAIL: test_it (test_app.T)\r\nFAILED (failures=1)\r\n")
        self.assertEqual(
            self.geng("diagnose", *SUITE, env={"GENG_CAUSE": str(self.outside / "cause")}).stdout,
            "flaky: the same command passed when it was run again, on the same code\n"
            "  the first time: FAIL: test_it (test_app.T)\n",
        )

    def test_a_bug_comes_with_what_a_fixer_needs(self):
        last = self.verdict(BUG, {}, {"app.py": "def f():\n    return 2\n"})
        self.assertEqual(last, "bug: the tests failed again, and nothing points at the machine")
        for needed in ("assert app.f() == 1", "failed: FAIL: test_it", "changed since the base: app.py", "(exit 1)"):
            self.assertIn(needed, self.output)

    def test_huge_output_is_cut_and_an_early_symptom_is_still_seen(self):
        script = "print('OSError: [Errno 28] No space left on device'); print('\\x1b[31mx' * 10**6); exit(1)"
        self.verdict(MACHINE, {}, command=["--", sys.executable, "-c", script])
        self.assertLess(len(self.output), 8000)
        self.assertNotIn("\x1b", self.output)

    @posix_only
    def test_a_process_that_the_tests_leave_running_is_not_waited_for(self):
        self.verdict(BUG, {}, command=["--run", "sleep 500 & echo broken; exit 1"])
        self.assertIn("broken\n", self.output)

    def test_bad_usage_is_never_a_verdict(self):
        self.repo(PROJECT)
        self.assertIn("no test command", self.geng("diagnose", code=2).stderr)
        self.assertIn("always passes", self.geng("diagnose", "--run", "", code=2).stderr)
        self.assertIn("no such file", self.geng("diagnose", "--cause", "absent", *SUITE, code=2).stderr)


@posix_only
class InAGraph(BarePath):
    """The graph in docs/gates.md."""

    def run_graph(self, implement, check, code=0):
        page = manual("gates", "Quick tests, flaky tests and a map")
        spec = page.partition("```toml\n")[2].partition("```")[0]
        self.repo({**PROJECT, "test_other.py": check, "g.toml": spec})
        self.program(
            "claude",
            f"""
            if [ "$GENG_NODE" = fix ]; then n=1; else n={implement}; fi
            echo "def f(): return $n" > app.py; echo '{{"is_error": false, "result": "done"}}'
        """,
        )
        self.geng("run", "g.toml", "--var", "test=python3 -B -m unittest", code=code)
        return self.state()

    def test_the_affected_tests_send_a_bug_back(self):
        self.assertEqual(self.run_graph(2, "")["fix"]["rounds"], 1)
        self.assertIn("test_app.py  (imports app.py)", self.read(".geng/log/quick_tests.log"))

    def test_a_flaky_test_is_excused(self):
        fails_once = "import os\nif not os.path.isdir(p := os.environ['OUTSIDE'] + '/x'): os.mkdir(p); 1 / 0"
        state = self.run_graph(1, fails_once)
        self.assertEqual((state["diagnose"]["status"], state["fix"]["rounds"]), ("ok", 0))

    def test_a_broken_machine_parks_the_run(self):
        self.assertEqual(self.run_graph(1, "import absent_lib\n", code=MACHINE)["fix"]["rounds"], 0)


class Imports(Diagnose):
    def test_a_dependency_that_the_base_needed_too(self):
        last = self.verdict(MACHINE, {"app.py": "import absent_lib\n"}, {"test_more.py": "import absent_lib\n"})
        self.assertEqual(last, "broken machine: `absent_lib` is not installed; install it, and see that `setup` does")

    def test_a_dependency_that_the_change_declares(self):
        self.verdict(MACHINE, {}, {"app.py": "import absent_lib\n", "requirements.txt": "Absent-Lib==1\n"})

    def test_a_dependency_that_the_change_uses_without_declaring(self):
        self.assertIn("not a declared dependency", self.verdict(BUG, {}, {"app.py": "import absent_lib\n"}))

    def test_a_word_in_a_manifest_is_no_declaration(self):
        base = {"pyproject.toml": '[project]\ndescription = "No nowhere"\n[tool.pytest]\npythonpath = ["nowhere"]\n'}
        self.assertIn("not a declared dependency", self.verdict(BUG, base, {"app.py": "import nowhere\n"}))

    def test_a_package_that_is_declared_under_its_longer_name(self):
        self.verdict(MACHINE, {}, {"app.py": "import nowhere\n", "requirements.txt": "PyNowhere>=6  # why\n"})

    def test_what_each_kind_of_manifest_declares(self):
        for path, text in {
            "pyproject.toml": '[project]\nname = "x"\ndependencies = ["A_b[c]>=1"]\n'
            '[tool.poetry.group.dev.dependencies]\nd = { version = "1" }\n',
            "setup.py": 'setup(\n  name="x",\n  install_requires=[\n    "a-b[c]",\n    "d",\n  ],\n  url="y",\n)',
            "setup.cfg": "[options]\nname = x\ninstall_requires = a-b\n  d ; python_version > '3'\n",
            "Pipfile": '[packages]\na_b = "*"\n[dev-packages]\nd = "*"\n',
            "package.json": '{"main": "x", "dependencies": {"a-b": "1"}, "devDependencies": {"d": "1"}}',
        }.items():
            self.assertEqual(declared_in(path, text), {"a-b", "d"}, path)

    def test_a_program_that_a_test_starts(self):
        base = {"app.py": "import subprocess\ndef f():\n    subprocess.run(['no-such-encoder'])\n"}
        self.assertIn("`no-such-encoder` is not installed", self.verdict(MACHINE, base))

    def test_a_missing_file_is_not_a_missing_program(self):
        self.verdict(BUG, {"app.py": "def f():\n    open('no-such-file')\n"})

    def test_an_optional_import_that_the_change_made_a_must(self):
        base = {"extra.py": "try:\n    import absent_lib\nexcept ImportError:\n    pass\n"}
        self.verdict(BUG, base, {"app.py": "import absent_lib\n"})

    def test_a_dependency_that_the_change_dropped(self):
        base = {"app.py": "import absent_lib\n", "requirements.txt": "absent-lib\n"}
        self.assertIn("after the change to requirements.txt", self.verdict(BUG, base, {"requirements.txt": ""}))

    def test_a_module_that_the_change_renamed(self):
        self.assertIn("deleted or moved the module `app`", self.verdict(BUG, {}, {"app.py": None, "core.py": ""}))

    def test_a_module_that_the_change_moved_out_of_reach(self):
        self.verdict(BUG, {}, {"app.py": None, "lib/app.py": PROJECT["app.py"]})

    def test_a_misspelt_module_of_the_project(self):
        last = self.verdict(BUG, {"pkg/__init__.py": ""}, {"app.py": "import pkg.utlis\n"})
        self.assertEqual(last, "bug: the project has no module `pkg.utlis`")

    def test_a_name_that_the_change_removed(self):
        self.verdict(BUG, {"app.py": "from core import f\n", "core.py": "def f(): return 1\n"}, {"core.py": ""})

    def test_the_project_itself_is_not_installed(self):
        base = {"app.py": "from shop import f\n", "src/shop/__init__.py": ""}
        self.assertIn("own `shop` is not installed", self.verdict(MACHINE, base, {"src/shop/__init__.py": "x = 1"}))

    def test_a_missing_test_runner(self):
        self.verdict(MACHINE, {}, command=["--", sys.executable, "-m", "absent_runner"])

    def test_a_declared_node_package(self):
        base = {"package.json": '{"devDependencies": {"tape": "5"}}'}
        self.verdict(MACHINE, base, {"t.js": "require('tape')"}, self.printing("Error: Cannot find module 'tape'"))

    def test_an_undeclared_node_package(self):
        text = "Error [ERR_MODULE_NOT_FOUND]: Cannot find package '@a/b' imported from /x/t.js"
        self.verdict(BUG, {}, {"t.js": "import '@a/b'"}, self.printing(text))

    def test_a_relative_node_import(self):
        self.verdict(BUG, {"a.js": ""}, {"a.js": None}, self.printing("Error: Cannot find module './a'"))


class Machines(Diagnose):
    def test_a_missing_program(self):
        self.verdict(MACHINE, {}, command=["--", "no-such-runner"])

    def test_a_missing_program_in_a_shell_command(self):
        self.assertIn("`no-runner` is not installed", self.verdict(MACHINE, {}, command=["--run", "no-runner"]))

    @posix_only
    def test_a_script_that_the_change_deleted(self):
        self.verdict(BUG, {"check": ""}, {"check": None}, ["--run", "./check"])

    def connecting(self):
        port = self.closed_port()
        return f"import socket\nPORT = {port}\ndef f():\n    socket.create_connection(('127.0.0.1', PORT))\n"

    def test_a_service_that_is_down(self):
        app = self.connecting()
        self.assertIn("cannot be reached", self.verdict(MACHINE, {"app.py": app}, {"app.py": app + "X = 1\n"}))

    def test_a_server_that_the_change_touched(self):
        server = "def main(server):\n    server.serve_forever()\n"
        refused = self.printing("ConnectionRefusedError: [Errno 111] Connection refused")
        last = self.verdict(BUG, {"server.py": server}, {"server.py": "oops\n" + server}, refused)
        self.assertIn("touches the server in server.py", last)

    def test_a_port_that_the_change_got_wrong(self):
        self.verdict(BUG, {"app.py": self.connecting()}, {"app.py": self.connecting()})

    def test_a_failed_assertion_beside_a_service_that_is_down_goes_to_the_fixer(self):
        base = {"app.py": self.connecting(), "test_sum.py": TEST.replace("app.f()", "2")}
        self.assertIn("also, a service cannot be reached", self.verdict(BUG, base))

    @linux_only
    def test_a_full_disk(self):
        app = "def f():\n    open('/dev/full', 'wb', 0).write(b'x')\n"
        self.assertIn("the disk is full", self.verdict(MACHINE, {"app.py": app}))


class Symptoms(unittest.TestCase):
    def test_error_lines_of_common_runners(self):
        for line, kind in {
            "E   ModuleNotFoundError: No module named 'yaml'": Kind.PYTHON_MODULE,
            "    Cannot find module 'left-pad' from 'src/a.js'": Kind.NODE_MODULE,
            "# Error: Cannot find module 'tape'": Kind.NODE_MODULE,
            "sh: 1: jest: not found": Kind.PROGRAM,
            "/bin/sh: line 1: jest: command not found": Kind.PROGRAM,
            "E   psycopg2.OperationalError: connection to server failed: Connection refused": Kind.SERVICE,
            "  [cause]: Error: connect ECONNREFUSED 127.0.0.1:6379": Kind.SERVICE,
            "  error: 'connect ECONNREFUSED 127.0.0.1:6379'": Kind.SERVICE,
            "npm error code ENOSPC": Kind.DISK,
        }.items():
            self.assertEqual(getattr(symptom_in(line), "kind", None), kind, line)

    def test_source_code_logs_and_assertions_that_quote_a_phrase_are_no_symptoms(self):
        for line in (
            '        raise OSError("No space left on device")',
            "E       AssertionError: assert 'ok' == 'Connection refused'",
            "E       assert \"No module named 'x'\" in output",
            "WARNING  app:db.py:3 Connection refused, trying again",
            "ok 3 handles ECONNREFUSED",
            '    Expected: "ECONNREFUSED"',
        ):
            self.assertIsNone(symptom_in(line), line)
