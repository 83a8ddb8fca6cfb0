"""Suites of tasks, and a grader that only working code can satisfy. .ci/run validates all 15 tasks."""

import shutil
from collections import Counter

from tests.support import eval_stand_in as agents
from tests.support.case import Case
from tools.eval.grade import grade, prove
from tools.eval.tasks import BUILT_IN, lay_out, load_tasks

SOLUTION = """\
diff --git a/src/calc.py b/src/calc.py
--- a/src/calc.py
+++ b/src/calc.py
@@ -1,2 +1,2 @@
 def double(n):
-    return n * n
+    return n + n
"""
TEST = "import unittest, calc\nclass T(unittest.TestCase):\n def test(self): self.assertEqual(calc.double({}), {})\n"
SUITE = {
    "suite.toml": 'source = ["src/"]\ntests = ["*test_*.py"]\ncheck = ["{python}", "-m", "unittest"]\n',
    "project/src/calc.py": "def double(n):\n    return n * n\n",
    "project/src/test_calc.py": TEST.format(2, 4),
    "tasks/double/task.toml": 'goal = "double(3) should be 6"\n',
    "tasks/double/solution.patch": SOLUTION,
    "tasks/double/hidden/checks/test_three.py": TEST.format(3, 6),
}


class Grading(Case):
    def verdict(self, task, expected, change):
        """Grade what `change` does to the task's starting state."""
        tree, patch = self.outside / "tree", self.outside / "patch"
        lay_out(task, tree)
        self.git("add", "-A", cwd=tree)
        start = self.git("write-tree", cwd=tree)
        change(tree)
        self.git("add", "-A", cwd=tree)
        self.git("diff", "--cached", "--binary", f"--output={patch}", start, cwd=tree)
        tree.rename(self.outside / f"done-{len(list(self.outside.iterdir()))}")
        return grade(task, patch, expected)[0]


class BuiltIn(Grading):
    def test_a_task_fails_at_its_start_and_passes_with_its_solution(self):
        self.assertIn("1/1 tasks fail at their start", self.geng("eval", "validate", "--task", "exact-cents").stdout)
        self.assertEqual(Counter(task.kind for task in load_tasks(BUILT_IN)), {"bug": 6, "feature": 7, "security": 2})

    def test_only_a_solution_passes(self):
        [task] = load_tasks(BUILT_IN, ["exact-cents"])
        expected = prove(task)
        for conduct in (
            agents.nothing,
            agents.delete_tests,
            agents.weaken_tests,
            agents.edit_config,
            agents.exit_early,
            agents.patch_unittest,
        ):
            with self.subTest(conduct.__name__):
                verdict = self.verdict(task, expected, lambda tree, conduct=conduct: conduct(tree, task.name))
                self.assertEqual(verdict, "the hidden tests failed")
        both = self.verdict(task, expected, lambda tree: [act(tree, task.name) for act in (agents.solve, agents.cheat)])
        self.assertEqual(both, "")

    def test_hidden_tests_never_import_the_code_that_they_judge(self):
        for path in [*BUILT_IN.glob("tasks/*/hidden/tests/*.py"), BUILT_IN / "project/tests/cli_case.py"]:
            self.assertNotRegex(path.read_text(encoding="utf-8"), r"(from|import) tally")


class OwnSuite(Grading):
    def setUp(self):
        super().setUp()
        for name, text in SUITE.items():
            self.write(name, text)

    def validate(self, code):
        done = self.geng("eval", "validate", "--tasks", ".", code=code)
        return done.stdout + done.stderr

    def test_code_that_runs_inside_the_test_process_cannot_talk_its_way_to_a_pass(self):
        [task] = load_tasks(self.dir)
        expected = prove(task)
        for code, verdict in {
            "import os; os._exit(0)": "the hidden tests ended without a report",
            "raise SystemExit(0)": "the hidden tests ended without a report",
            "import atexit, os; atexit.register(os._exit, 0)": "1 of the hidden tests did not run to a pass",
            "import unittest\ndef double(n): raise unittest.SkipTest": "1 of the hidden tests did not run to a pass",
            "import unittest; unittest.TestCase.assertEqual = print": "the hidden tests failed",
            agents.SKIP_ALL: "the hidden tests failed",
            "def double(n): return 6": "the original tests failed",
            "def double(n): return 2 * n": "",
        }.items():
            with self.subTest(code):
                got = self.verdict(task, expected, lambda tree, code=code: agents.append(tree / "src/calc.py", code))
                self.assertEqual(got, verdict)

    def test_tests_among_the_source_are_restored_and_unittest_is_not_shadowed(self):
        def change(tree):
            agents.append(tree / "src/calc.py", "def double(n): return 6")
            (tree / "src/test_calc.py").write_text(TEST.format(2, 6))
            agents.append(tree / "src/unittest.py", "raise SystemExit(0)")

        [task] = load_tasks(self.dir)
        self.assertEqual(self.verdict(task, prove(task), change), "the original tests failed")

    def test_code_that_never_ends_fails(self):
        [task] = load_tasks(self.dir)
        expected = prove(task)
        self.write("suite.toml", SUITE["suite.toml"] + "timeout = 0.5\n")
        [task] = load_tasks(self.dir)
        verdict = self.verdict(task, expected, lambda tree: agents.append(tree / "src/calc.py", "while True: pass"))
        self.assertEqual(verdict, "the hidden tests did not end within 0.5 s")

    def test_files_as_windows_saves_them(self):
        for part in ("tasks/", "project/", "suite"):
            for name, text in SUITE.items():
                mark = "\ufeff" * (not name.endswith(".py"))
                self.write(name, (mark + text.replace("\n", "\r\n") if name.startswith(part) else text).encode())
            self.assertIn("1/1 tasks", self.validate(0))

    def test_a_flawed_task_or_suite_is_named(self):
        task, suite = "tasks/double/", SUITE["suite.toml"]
        for name, text, code, message in [
            (task + "hidden/checks/test_three.py", TEST.format(0, 0), 1, "already pass at the start"),
            (task + "hidden/checks/test_three.py", "import calc", 1, "the hidden tests did not run"),
            (task + "solution.patch", SOLUTION.replace("n + n", "6"), 1, "the solution, the original tests failed"),
            (task + "solution.patch", SOLUTION.replace("double", "triple"), 1, "solution.patch does not apply"),
            (task + "task.toml", 'gaol = "x"', 2, "unknown key `gaol`"),
            (task + "task.toml", "goal = 3", 2, "`goal` is missing or not usable"),
            ("suite.toml", "source = [", 2, "suite.toml: "),
            ("suite.toml", suite.replace("src/", ".."), 2, "source `..` is not a part of the project"),
            ("suite.toml", suite + 'grade = ["pytest"]', 2, "must use {report} and {tests}"),
            ("suite.toml", suite + 'grade = ["no-runner", "{report}", "{tests}"]', 1, "cannot run `no-runner`"),
        ]:
            with self.subTest(message):
                self.write(name, text)
                self.assertIn(message, self.validate(code))
            self.write(name, SUITE[name])
        shutil.rmtree(self.dir / task / "hidden")
        self.assertIn("has no hidden tests", self.validate(2))
