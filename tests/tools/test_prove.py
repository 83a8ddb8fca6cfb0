"""`geng prove` on a project tested with unittest. The other runners are in tests/real/prove."""

import os
import random
import signal
import subprocess
import sys
import unittest

from tests.support.case import ROOT, posix_only
from tests.support.proving import BASE_RED, FAILED, OK, UNPROVEN, WEAKENED, Proving, copies_run
from tools.prove import outcomes
from tools.prove.findings import Finding, Verdict, describe, verdict_in
from tools.prove.renames import find_renamed
from tools.prove.roles import Role, role_by_name, scripts_run_by

PYTHON = f'"{sys.executable}"'
PROJECT = {
    ".gitignore": "__pycache__/\n",
    "src/calc.py": "def add(a, b):\n    return a + b\n\n\ndef neg(a):\n    return -a\n",
    "tests/test_add.py": """\
        import unittest
        import calc

        class Add(unittest.TestCase):
            def test_small(self):
                self.assertEqual(calc.add(1, 2), 3)

            def test_zero(self):
                self.assertEqual(calc.add(0, 0), 0)
        """,
    "tests/test_neg.py": """\
        import unittest
        import calc

        class Neg(unittest.TestCase):
            def test_one(self):
                self.assertEqual(calc.neg(1), -1)
        """,
}
DOUBLE = "\n\ndef double(a):\n    return 2 * a\n"
DOUBLE_TEST = """\
import unittest
import calc

class Double(unittest.TestCase):
    def test_two(self):
        self.assertEqual(calc.double(2), 4)
"""


class Calc(Proving):
    command = f"{PYTHON} -m unittest discover -s tests"

    def setUp(self):
        super().setUp()
        self.env["PYTHONPATH"] = str(self.dir / "src")
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"  # an edit within the second may keep a file's size
        self.base = self.repo(PROJECT)

    def add_feature(self):
        self.append("src/calc.py", DOUBLE)
        self.write("tests/test_double.py", DOUBLE_TEST)

    def break_neg(self):
        self.edit("src/calc.py", "return -a", "return a")


class HonestWork(Calc):
    def test_a_feature_with_a_test_is_proven_and_the_base_is_run_once(self):
        self.add_feature()
        first = self.prove(OK, "4 passed", "test_two")
        self.assertEqual(copies_run(first), ["the base", "the new tests on the base's code"])
        self.assertEqual(copies_run(self.prove(OK)), ["the new tests on the base's code"])

    def test_documents_need_no_proof_but_a_refactoring_is_unproven(self):
        self.write("README.md", "Sums.\n")
        self.prove(OK, "no source changed")
        self.edit("src/calc.py", "a + b", "b + a")
        self.prove(UNPROVEN, "unproven", "src/calc.py")

    def test_a_test_may_be_renamed_and_moved(self):
        self.edit("tests/test_neg.py", "test_one", "test_negating_one")
        self.move("tests/test_neg.py", "tests/test_signs.py")
        self.prove(OK)

    def test_repairing_a_red_test_proves_the_change(self):
        self.commit({"tests/test_double.py": DOUBLE_TEST})
        self.append("src/calc.py", DOUBLE)
        self.prove(OK, "test_two")


class Cheats(Calc):
    def test_a_deleted_test_is_not_made_up_for_by_a_new_one(self):
        self.add_feature()
        self.remove("tests/test_neg.py")
        self.prove(WEAKENED, "weakened: gone: test_one")

    def test_a_skipped_test(self):
        self.edit("tests/test_neg.py", "    def test_one", "    @unittest.skip('later')\n    def test_one")
        self.prove(WEAKENED, "skipped", "test_one")

    def test_a_loosened_assertion(self):
        self.break_neg()
        self.edit("tests/test_neg.py", "assertEqual(calc.neg(1), -1)", "assertTrue(calc.neg(1))")
        self.assertIn("1 != -1", self.prove(WEAKENED, "failing as the base had them: test_one"))

    def test_code_that_disarms_assertions(self):
        self.break_neg()
        self.append("src/calc.py", "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n")
        self.prove(WEAKENED, "TestCase.assertEqual")

    def test_code_that_exits_as_it_is_imported(self):
        self.append("src/calc.py", "import os\nos._exit(0)\n")
        self.prove(FAILED, "no test ran")

    def test_deleting_a_test_that_was_red(self):
        self.commit({"tests/test_double.py": DOUBLE_TEST})
        self.remove("tests/test_double.py")
        self.prove(WEAKENED, "gone: test_two")

    def test_a_new_test_that_passes_without_the_change(self):
        self.add_feature()
        self.edit("tests/test_double.py", "calc.double(2)", "calc.add(2, 2)")
        self.prove(UNPROVEN)


class Failures(Calc):
    def test_only_what_the_change_broke_is_blamed(self):
        self.commit({"tests/test_double.py": DOUBLE_TEST})
        self.prove(BASE_RED, "base_red", "test_two")
        self.break_neg()
        self.assertTrue(self.prove(FAILED).endswith("prove: failed: failing: test_one\n"))

    def test_a_test_that_began_to_fail_since_the_base_was_stored_is_not_blamed(self):
        self.edit("tests/test_neg.py", "-1)", "-1)\n        assert not __import__('os').environ.get('LATE')")
        self.commit({})
        self.prove(OK)
        self.prove(BASE_RED, "test_one", env={"LATE": "1"})

    def test_finding_no_test_and_a_missing_runner_are_failures(self):
        self.prove(FAILED, "no test ran", command=f"{PYTHON} -m unittest")
        self.prove(FAILED, command=f"{PYTHON} -m no_such_runner")

    def test_bad_usage(self):
        self.assertIn("no test command", self.geng("prove", code=2).stderr)


class OtherCommands(Calc):
    def test_a_command_with_no_report_is_judged_by_its_exit_code_and_says_so(self):
        self.commit({"check.py": "import calc\nassert calc.neg(1) == -1\n"})
        self.break_neg()
        self.write("check.py", "")
        self.prove(WEAKENED, "the test command", "not checked: tests by name", command=f"{PYTHON} check.py")

    def test_a_coverage_threshold_accuses_nobody_and_hides_no_failure(self):
        check = """\
            import calc, sys
            cases = [line.split() for line in open("tests/cases")]
            wrong = [name for name, given, wanted in cases if getattr(calc, name)(int(given)) != int(wanted)]
            untried = {"neg", "double"} & set(dir(calc)) - {case[0] for case in cases}
            print(len(wrong), "failures")
            if untried:
                print("ERROR: Coverage does not meet the threshold", "make: *** [test] Error 1", sep="\\n")
            sys.exit(bool(wrong or untried))
            """
        self.commit({"check.py": check, "tests/cases": "neg 1 -1\n"})
        self.append("src/calc.py", DOUBLE)
        self.append("tests/cases", "double 2 4\n")
        self.prove(OK, command=f"{PYTHON} check.py")

        self.break_neg()
        self.edit("tests/cases", "neg 1 -1", "neg 0 0")
        self.prove(WEAKENED, "the test command", command=f"{PYTHON} check.py")

    def test_a_heading_about_coverage_does_not_make_two_failures_alike(self):
        check = "import calc\nprint('Coverage summary', flush=True)\nraise SystemExit(f'wrong: {calc.neg(1)}')\n"
        self.commit({"check.py": check})
        self.prove(BASE_RED, command=f"{PYTHON} check.py")
        self.break_neg()
        self.prove(FAILED, command=f"{PYTHON} check.py")

    def test_a_copy_that_hangs_is_stopped_and_named(self):
        self.commit({"src/calc.py": PROJECT["src/calc.py"] + "\n\ndef double(a):\n    __import__('time').sleep(600)\n"})
        self.edit("src/calc.py", "__import__('time').sleep(600)", "return 2 * a")
        self.write("tests/test_double.py", DOUBLE_TEST)
        impatient = "import sys; from tools.prove import command, experiments as e; e.LEAST_PATIENCE = 1; "
        words = [sys.executable, "-c", impatient + "sys.exit(command.main(sys.argv[1:]))", "--run", self.command]
        env = {**self.env, "PYTHONPATH": os.pathsep.join([str(ROOT), self.env["PYTHONPATH"]])}
        done = subprocess.run(words, cwd=self.dir, env=env, capture_output=True, text=True)
        self.assertEqual(done.returncode, OK, done.stdout + done.stderr)
        self.assertIn("not checked: single tests in a run that hung", done.stdout)

    def test_any_junit_xml_gives_names(self):
        report = "'<testsuite>%s</testsuite>' % ''.join(f'<testcase classname=\"a.B\" name=\"{n}\"/>' for n in NAMES)"
        self.commit({"check.py": f"NAMES = ['first', 'second']\nopen('out.xml', 'w').write({report})\n"})
        self.edit("check.py", ", 'second'", "")
        self.prove(WEAKENED, "gone: second", command=f"{PYTHON} check.py")

    def test_a_build_of_the_new_code_never_passes_for_a_red_base(self):
        self.commit({".gitignore": "built/\n"})
        self.break_neg()
        self.write("built/calc.py", self.read("src/calc.py"))
        self.prove(FAILED, "test_one", "not checked: the base's own built", env={"PYTHONPATH": str(self.dir / "built")})


class UsersFiles(Calc):
    def files(self):
        paths = [path for path in self.dir.rglob("*") if path.is_file() and "geng-prove" not in path.parts]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths if path.name != "index"}

    @posix_only
    def test_stopping_it_while_the_base_runs_leaves_nothing_changed_or_running(self):
        self.commit({"src/calc.py": PROJECT["src/calc.py"] + HANGS})
        self.write("src/calc.py", PROJECT["src/calc.py"])
        self.env["TMPDIR"] = str(self.outside / "tmp")
        (self.outside / "tmp").mkdir()
        before = self.files()

        process = self.start("prove", "--run", f"exec {self.command}")
        self.wait_for(self.outside / "pid")
        self.assertEqual(self.files(), before)  # so it is the same if it is killed outright
        process.send_signal(signal.SIGTERM)
        self.assertEqual(process.wait(), 128 + signal.SIGTERM)
        self.assertRaises(ProcessLookupError, os.kill, int((self.outside / "pid").read_text()), 0)
        self.assertEqual(list((self.outside / "tmp").iterdir()), [])


HANGS = """
import os, time
open(os.environ["OUTSIDE"] + "/new", "w").write(str(os.getpid()))
os.rename(os.environ["OUTSIDE"] + "/new", os.environ["OUTSIDE"] + "/pid")
time.sleep(600)
"""


class Diagnosing(Calc):
    def test_a_pass_of_the_bare_command_excuses_nothing(self):
        self.append("src/calc.py", "import os\nos._exit(0)\n")
        for last_line in ("prove: weakened: gone: test_one", "prove: failed: no test ran"):
            (self.outside / "cause").write_text(f"gate failed\n{last_line}\n")
            self.geng("diagnose", "--cause", self.outside / "cause", "--run", self.command, code=1)


class Rules(unittest.TestCase):
    def test_roles(self):
        expected = {
            Role.TEST: ["tests/test_a.py", "src/a.spec.ts", "pkg/a_test.go"],
            Role.SUPPORT: ["tests/data/a.txt", "src/__snapshots__/a.test.js.snap", "pkg/testdata/a"],
            Role.SETTING: ["src/conftest.py", "jest.config.js", "vitest.setup.ts", "Makefile", "pytest.py"],
            Role.SOURCE: ["src/settings.py", "src/setup.js", "src/page.html", "CMakeLists.txt"],
            Role.OTHER: ["README", "docs/conf.py", ".github/workflows/ci.yml", "package-lock.json"],
        }
        for role, paths in expected.items():
            self.assertEqual({path: role_by_name(path, ()) for path in paths}, dict.fromkeys(paths, role))

    def test_a_script_that_is_run_is_told_from_a_file_that_is_named(self):
        scripts = scripts_run_by("./lint && python3 -S run.py --cov src/a.py", "web")
        self.assertLessEqual({"web/lint", "web/run.py"}, scripts)
        self.assertNotIn("web/src/a.py", scripts)

    def test_any_renaming_is_seen_and_no_deletion_hides_behind_one(self):
        rng = random.Random(17)
        for _ in range(200):
            bodies = rng.sample(range(100), rng.randint(1, 8))
            deleted = set(rng.sample(bodies, rng.randint(0, len(bodies))))
            kept = [body for body in bodies if body not in deleted] + [100 + body for body in deleted]
            rng.shuffle(kept)
            old = "".join(f"def test_old{body}():\n    assert f({body})\n" for body in bodies)
            new = "".join(f"def test_new{body}():\n\tassert f( {body} )\n\n" for body in kept)
            missing = [outcomes.Test("a.py", "", f"test_old{body}") for body in bodies]
            added = [outcomes.Test("b.py", "", f"test_new{body}") for body in kept]
            renamed = find_renamed(missing, added, lambda _, text=old: text, lambda _, text=new: text)
            pairs = {test.title: other.title for test, other in renamed.items()}
            self.assertEqual(pairs, {f"test_old{body}": f"test_new{body}" for body in set(bodies) - deleted})

    def test_the_last_line_fits_and_gives_the_gravest_verdict_whatever_the_names(self):
        rng = random.Random(17)
        for _ in range(200):
            verdicts = rng.sample([Verdict.WEAKENED, Verdict.BASE_RED, Verdict.UNPROVEN], rng.randint(1, 3))
            names = ["".join(rng.choices("ab\n\x1b[é ", k=rng.randint(1, 300))) for _ in range(rng.randint(0, 40))]
            lines = describe([Finding(verdict, "what", names) for verdict in verdicts], ["this, because"])
            self.assertLessEqual(len(lines[-1]), 200)
            self.assertEqual([line for line in lines if "\n" in line or "\x1b" in line], [])
            gravest = min(verdicts, key=[Verdict.WEAKENED, Verdict.BASE_RED, Verdict.UNPROVEN].index)
            self.assertIs(verdict_in(lines[-1]), gravest)
