"""`geng status` in all its forms, on finished, live and crashed runs."""

import json
import re

from tests.support.case import manual, posix_only
from tests.support.story import EDIT, REPAIR, Story, says


class Status(Story):
    def status(self, *args, **options):
        return self.command("status", *args, **options)

    def described(self, *args):
        return json.loads(self.status("--json", *args))

    def repaired(self):
        self.project(
            REPAIR,
            implement={**EDIT, "usage": {"usd": 1.5, "input_tokens": 1000, "output_tokens": 200}},
            fix=EDIT,
            test=[says("1 failed", 1), 0],
        )
        self.go("--goal", "Add up")


class Finished(Status):
    def test_a_row_for_each_node_then_the_cost_and_the_result(self):
        self.repaired()
        output, commit = self.status(), self.git("rev-parse", "geng/test")[:10]
        self.assertRegex(output, r"^run \S+ of graph.toml: ok, \S+.*\ngoal: Add up\n")
        self.assertRegex(output, r"\nimplement +ok +\d\S*s +\$1.50 +[0-9a-f]{10}\n")
        self.assertRegex(output, rf"\nfix +ok +\d\S*s +1 +\? +{commit}\n")
        self.assertRegex(
            output,
            rf"\ncost: \$1.50 \+ \?.*1,200 tokens.*\ngates passed on geng/test: test\n"
            rf"result: geng/test at {commit}\n3/3 ok",
        )
        self.assertNotIn("next:", output)

    def test_a_failure_says_why_and_what_to_type_and_status_itself_succeeds(self):
        self.graph("""
            review = { ok_exit = [0, "changes"] }
            test = { needs = "review", gate = true }
            ship = { needs = "test" }
        """)
        self.script(review=says("weak hash", 10), test=says("2 + 2 is not 5", 3))
        self.go("--name", "t", code=1)
        output = self.status("--name", "t")
        self.assertRegex(output, r"\ntest +fail \(exit 3\).*\nship +skip .*blocked by test")
        for words in (
            "objection: review: changes: weak hash",
            "halted: gate node(s) failed: test",
            "2 + 2 is not 5",
            "next: geng run graph.toml --resume --name t",
        ):
            self.assertIn(words, output)

    def test_the_next_command_of_a_waiting_run_works_as_printed(self):
        self.graph('ask = { agent = "human" }')
        self.go(code=75)
        self.geng(*re.search(r"next: geng (.*?)  #", self.status())[1].split())
        self.assertEqual(self.described()["status"], "ok")

    def test_all_lists_this_specs_runs_and_run_picks_one(self):
        self.graph("a = {}")
        self.graph("b = {}", name="other.toml")
        self.script(a=[1, 0])
        self.go("--goal", "first", code=1)
        self.go("--goal", "second")
        self.geng("run", "other.toml")
        self.assertRegex(self.status("--all"), r"^run .*\n\S+ +ok .*second\n\S+ +failed .*first\n$")
        older = self.described("--all")[1]["run"]
        self.assertEqual(
            [self.described(*args)["goal"] for args in ([], ["--run", older], ["--run", older[-6:]])],
            ["second", "first", "first"],
        )
        self.assertIn("status graph.toml --all", self.status("--run", "nonesuch", code=2))

    def test_before_any_run_it_says_how_to_start_and_writes_nothing(self):
        self.graph("a = {}")
        self.assertIn("geng run graph.toml", self.status(code=2))
        self.assertFalse((self.dir / ".geng").exists())

    def test_it_reads_the_journal_and_not_the_spec(self):
        self.repaired()
        before = self.status()
        self.write("graph.toml", "no longer [ TOML")
        self.assertEqual(self.status(), before)

    def test_text_from_a_node_or_a_goal_cannot_drive_the_terminal(self):
        self.graph('a = { ok_exit = [0, "changes"] }')
        self.script(a=says("\x1b]0;title\x07\x1b[2Jweak", 10))
        self.go("--goal", "\x1b[2Jone\ntwo")
        for args in ([], ["--all"], ["--timeline"], ["--json"]):
            self.assertNotRegex(self.status(*args), "[\x1b\x07]")


class Timeline(Status):
    def rows(self):
        return re.findall(r"(?m)^\S+ +\|(.*?)\| +(\S+) +(sent back by \S+|\w+)", self.status("--timeline"))

    def test_it_shows_the_path_really_taken(self):
        self.repaired()
        self.assertEqual(
            [row[1:] for row in self.rows()],
            [("implement", "ok"), ("test", "fail"), ("fix", "sent back by test"), ("fix", "ok"), ("test", "ok")],
        )

    def test_parallel_work_overlaps_and_sub_graphs_are_there(self):
        self.graph("work = {}", name="step.toml")
        self.graph('steps = { each = ["x", "y"], graph = "step.toml" }')
        self.script({"steps/1/work": {"signal": "1", "wait": "2"}, "steps/2/work": {"signal": "2", "wait": "1"}})
        self.go()
        bars = {name: bar for bar, name, _ in self.rows()}
        self.assertIn(("#", "#"), zip(bars["steps/1/work"], bars["steps/2/work"], strict=True))


class Format(Status):
    def test_the_json_tells_jobs_rounds_and_usage(self):
        self.repaired()
        run = self.described()
        jobs = {job["job"]: job for job in run["jobs"]}
        (sent,), test = run["rounds"], run["nodes"]["test"]
        self.assertEqual((run["format"], run["status"], run["base"], run["runs"]), (1, "ok", self.base, 4))
        self.assertEqual(run["usage"], {"usd": 1.5, "input_tokens": 1000, "output_tokens": 200, "unpriced": 3})
        self.assertEqual((sent["node"], [jobs[job]["brief"] for job in sent["senders"]]), ("fix", ["1 failed"]))
        self.assertEqual((test["runs"], test["gate"], test["branch"]), (2, True, "geng/test"))
        self.assertEqual(jobs[test["job"]]["tree"], self.git("rev-parse", "geng/test^{tree}"))

    def test_every_field_is_documented(self):
        self.graph("a = {}", name="step.toml")
        steps = 'steps = { needs = "test", each = ["x"], graph = "step.toml", description = "d", out = "o" }'
        self.project(REPAIR + steps, implement=EDIT, fix=EDIT, test=[1, 0])
        self.go()
        run = self.described()
        tables = [run, run["usage"], *run["nodes"].values(), *run["jobs"], *run["rounds"], *run["branches"]]
        documented = set(re.findall(r"`(\w+)`", manual("reference", "The JSON of `status`")))
        self.assertEqual({name for table in tables for name in table} - documented, set())


class Unfinished(Status):
    def setUp(self):
        super().setUp()
        self.graph('a = {}\nb = { needs = "a" }\nc = { needs = "b" }')
        self.script(b={"signal": "started", "wait": "release"})
        self.addCleanup((self.outside / "release").touch)
        self.runner = self.start("run", "graph.toml")
        self.wait_for(self.outside / "started")

    def statuses(self):
        run = self.described()
        return run["status"], [node["status"] for node in run["nodes"].values()]

    def test_a_live_run_is_read_without_its_lock(self):
        self.assertEqual(self.statuses(), ("running", ["ok", "running", "pending"]))
        self.assertRegex(self.status(), r"\nb +running +\d")
        self.assertRegex(self.status("--timeline"), r"\| +b +running")
        self.assertRegex(self.status("--all"), r"\n\S+ +running")
        (self.outside / "release").touch()
        self.runner.communicate()
        self.assertEqual(self.statuses(), ("ok", ["ok", "ok", "ok"]))

    @posix_only
    def test_a_crashed_run_is_told_from_a_live_one_and_reading_it_changes_nothing(self):
        def files():
            return {path: path.read_bytes() for path in (self.dir / ".geng").rglob("*") if path.is_file()}

        self.runner.kill()
        self.runner.wait()
        with open(next(self.dir.glob(".geng/runs/*/journal.jsonl")), "a") as journal:
            journal.write('{"event":"end","ti')
        before = files()
        self.assertEqual(self.statuses(), ("crashed", ["ok", "stopped", "pending"]))
        self.assertRegex(self.status(), r"crashed: .*\nnext: geng run graph.toml --resume")
        self.assertRegex(self.status("--timeline"), r"\| +b +stopped")
        self.assertEqual(files(), before)
