"""`geng do`, `inbox`, `diff`, `rework` and `drop`, with real runs and real git."""

import os
import shutil
import sys

from tests.support.case import posix_only
from tests.support.task_story import TaskStory, adds

# It answers as Claude Code does, and is the only agent on the PATH of the test that has it.
CLAUDE = r"""#!/bin/sh
case "$* $(cat)" in
*"Ask for changes only"*) reply='VERDICT: ok' ;;
*)  reply=done
    printf '\n\ndef three():\n    return 3\n' >> numbers_.py
    printf '\n    def test_three(self):\n        self.assertEqual(numbers_.three(), 3)\n' >> tests/test_numbers.py
esac
echo '{"type": "result", "subtype": "success", "is_error": false, "total_cost_usd": 0.5, "result": "'$reply'"}'
"""
PYTHON_PROJECT = {
    ".gitignore": "__pycache__/\n",
    "Makefile": "test:\n\tpython3 -m unittest\n",
    "numbers_.py": "def two():\n    return 2\n",
    "tests/__init__.py": "",
    "tests/test_numbers.py": """\
        import unittest

        import numbers_


        class Numbers(unittest.TestCase):
            def test_two(self):
                self.assertEqual(numbers_.two(), 2)
        """,
}
APPROVAL = '\n[nodes.sign]\nneeds = "test"\nagent = "human"\nprompt = "Good?"\n'


@posix_only
class Do(TaskStory):
    def project_with_no_spec(self):
        programs = self.outside / "bin"
        self.write(programs / "claude", CLAUDE).chmod(0o755)
        (programs / "python3").symlink_to(os.path.realpath(sys.executable))
        for name in ("git", "sh", "cat", "make"):
            (programs / name).symlink_to(shutil.which(name) or self.skipTest(f"needs {name}"))
        self.env["PATH"] = str(programs)
        self.repo(PYTHON_PROJECT)

    def test_nobody_is_paid_to_fight_a_guessed_gate_that_fails_already(self):
        self.project_with_no_spec()
        self.commit({"Makefile": PYTHON_PROJECT["Makefile"] + "lint:\n\t@echo 818 faults in old code; exit 1\n"})
        refusal = self.geng("do", "Add three", code=1)
        self.assertIn("818 faults", refusal.stdout)
        self.assertRegex(refusal.stderr, r"(?s)nobody was paid: quality failed.*geng init")
        self.assertEqual(self.inbox(), {})

        self.geng("init", "--yes", "--lint", "")
        self.assertIn("add-three is ready", self.say("do", "Add three"))

    def test_a_test_that_fails_already_does_not_keep_a_first_task_from_starting(self):
        self.project_with_no_spec()
        self.commit({"tests/test_red.py": PYTHON_PROJECT["tests/test_numbers.py"].replace("two(), 2", "two(), 3")})
        self.assertIn("add-three is flagged: tests: prove: base_red", self.say("do", "Add three"))

    def test_a_project_with_no_spec_goes_from_words_to_main(self):
        self.project_with_no_spec()
        self.assertIn("add-three is ready", self.say("do", "Add three"))
        self.assertEqual(self.git("status", "--porcelain"), "")
        self.assertIn("geng-add-three/review", self.say("status", "--name", "add-three"))
        self.assertIn("VERDICT: ok", self.say("logs", "review", "--name", "add-three"))
        self.assertIn("removed 1 worktree", self.say("clean"))
        self.git("clean", "-xfdq")
        self.geng("land", "add-three")
        self.assertIn("def three", self.read("numbers_.py"))
        self.assertEqual(self.git("log", "--format=%s"), "Add three\nchange")
        self.assertEqual(self.git("status", "--porcelain"), "")

    def test_three_at_once_do_not_disturb_each_other_though_their_first_words_are_the_same(self):
        self.project()
        title = "Make the very same kind of change again"
        doing = [self.start("do", f"{title}\ndo: hold {name}; echo {name} > {name}.txt") for name in "abc"]
        for name in "abc":
            self.wait_for(self.outside / f"{name}-held")
        self.assertEqual([row["state"] for row in self.inbox().values()], ["running"] * 3)
        for name in "abc":
            self.release(name)
        self.assertEqual([process.wait() for process in doing], [0, 0, 0])

        changed = [self.git("diff", "--name-only", "main", row["branch"]) for row in self.inbox().values()]
        self.assertEqual(sorted(changed), ["a.txt", "b.txt", "c.txt"])

    def test_the_same_words_go_on_after_a_kill_and_pay_nobody_once_the_task_is_green(self):
        self.project()
        words = "Slow\ndo: echo half >> a.txt; hold go"
        doing = self.start("do", words)
        self.wait_for(self.outside / "go-held")
        doing.kill()
        doing.wait()
        self.assertStates(slow="queued")

        self.release("go")
        self.geng("do", words)
        self.geng("do", words)
        self.assertEqual(self.calls(), ["slow do", "slow do"])
        self.assertIn("+half\n+half\n", self.say("diff", "slow"))

    def test_a_task_that_waits_shows_how_to_answer_it(self):
        self.project(more_spec=APPROVAL)
        self.do("a", code=75)
        self.assertIn("left out a: it is waiting", self.say("land", "a", code=1))
        self.geng(*self.inbox()["a"]["next"][0].split()[1:])
        self.geng("land", "--all")
        self.assertEqual(self.landed(), ["a"])

    def test_bad_input_is_refused_before_anyone_is_paid(self):
        self.assertIn("git", self.say("do", "Something", code=2))
        self.repo()
        self.assertIn("finds no test command", self.say("do", "Something", code=2))
        self.assertIn("is empty", self.say("do", " \n", code=2))
        self.write("plain.toml", '[nodes.a]\nrun = "true"\n')
        self.assertIn("does not use {goal}", self.say("do", "Something", "--spec", "plain.toml", code=2))
        self.assertIn("no tasks", self.say("inbox"))
        for command in (["diff"], ["drop"], ["land"], ["rework", "-mx"]):
            self.assertIn("there is no task `nope`", self.say(*command, "nope", code=2))

    def test_any_name_will_do_but_only_once(self):
        self.project()
        self.geng("do", adds("a"), "--name", "../計画 $(x)")
        self.assertIn("has the name", self.say("do", adds("b"), "--name", "../計画 $(x)", code=2))
        self.geng("land", "../計画 $(x)")
        self.assertEqual(self.read("a.txt"), "a\n")


@posix_only
class Reviewing(TaskStory):
    def test_the_inbox_puts_failures_first_and_tells_of_conflicts_and_of_a_moved_base(self):
        self.project()
        self.do("x", "X\ndo: echo x > shared.txt")
        self.do("y", "Y\ndo: echo y > shared.txt")
        self.do("bad", "Bad \x1b[2J\ndo: printf 'false # \\033[2J\\n' > checks/bad", code=1)
        self.commit({"other.txt": "new\n"})
        lines = self.say("inbox").splitlines()
        self.assertRegex(lines[1], r"^bad +failed +\+1 -0 +\$2.00 +test still fails .*broken: checks/bad; gave up")
        self.assertRegex(lines[2], r"^x +ready +\+1 -1 +\$1.00 +conflicts with y; the base has moved$")
        self.assertEqual(lines[4], "1 failed, 2 ready; $4.00")
        self.assertIn("+false # \\x1b[2J", self.say("diff", "bad"))

        self.commit({"shared.txt": "mine\n"})
        self.assertTrue(self.inbox()["x"]["conflicts_with_base"])

    def test_a_rework_gets_the_text_its_code_and_the_branch_as_it_is_now(self):
        self.project()
        self.do("a")
        self.commit({"later.txt": "later\n"})
        self.geng("rework", "a", "-m", "do: cat later.txt >> a.txt")
        self.assertRegex(self.say("diff", "a"), r"(?s)^diff --git a/a.txt[^:]*@@\n\+a\n\+later\n$")
        self.assertFalse(self.inbox()["a"]["base_moved"])

    def test_a_task_whose_rework_fails_keeps_its_code(self):
        self.project()
        self.do("a")
        self.geng("rework", "a", "-m", "do: exit 1", code=1)
        self.assertStates(a="failed")
        self.assertIn("+a\n", self.say("diff", "a"))
        self.assertEqual(self.git("show", f"{self.inbox()['a']['branch']}:a.txt"), "a")

    def test_dropping_stops_a_running_task_and_a_rework_takes_it_up_again(self):
        self.project()
        doing = self.start("do", "A\ndo: echo half > a.txt; hold never")
        self.wait_for(self.outside / "never-held")
        self.geng("drop", "a")
        doing.wait()
        self.assertStates(a="dropped")

        self.geng("rework", "a", "-m", "do: echo whole >> a.txt")
        self.assertIn("+half\n+whole\n", self.say("diff", "a"))
        self.assertStates(a="ready")

    def test_a_commit_by_hand_has_to_pass_the_gates_and_then_lands_with_the_task(self):
        self.project()
        self.do("a")
        self.git("switch", "-q", self.inbox()["a"]["branch"])
        self.commit({"mine.txt": "mine\n"})
        self.git("switch", "-q", "main")
        self.assertIn("you have committed on geng-a/test", self.say("land", "a", code=1))

        self.geng(*self.inbox()["a"]["next"][0].split()[1:])
        self.geng("land", "a")
        self.assertEqual((self.read("a.txt"), self.read("mine.txt"), self.calls()), ("a\n", "mine\n", ["a do"]))

    def test_an_agent_may_not_land_drop_or_rework(self):
        for command in (["land"], ["drop"], ["rework", "-mx"]):
            self.assertIn("may not", self.say(*command, "a", code=2, env={"GENG_JOB": "geng-1"}))

    def test_daily_lists_a_task_once_and_none_of_the_merge_queues_runs(self):
        self.project()
        self.do("a")
        self.do("bad", "Bad\ndo: echo false > checks/bad", code=1)
        self.commit({"checks/red": "false\n"})
        self.geng("land", "a", code=1)
        self.assertRegex(self.say("daily", "--local"), r"(?s)^Tasks:\n.*  bad +failed.*\nUnfinished runs: none\n$")
