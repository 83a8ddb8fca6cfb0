"""A gate passes only if it would pass in a fresh clone of its commit."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sysconfig
import time
import tomllib
import venv
from pathlib import Path

from tests.support.agent_story import WRITER, AgentStory, gated, repaired
from tests.support.case import COMMAND, PATIENCE, ROOT, posix_only
from tests.support.shell_story import SPEC, alive, outcomes


@posix_only
class Leftovers(AgentStory):
    def test_an_ignored_file_that_the_agent_wrote_cannot_help_and_the_fixer_is_told(self):
        self.project(
            repaired("sh app/main.sh > /dev/null 2>&1"),
            {".gitignore": "lib/\n"},
            impl="mkdir -p app/lib; echo ': precious' > app/lib/util.sh; echo '. app/lib/util.sh' > app/main.sh",
        )
        self.assert_red("test")
        self.assert_says(self.prompt("fix"), "app/lib", "ignore")
        self.assert_outlives_clean("precious")

    def test_what_an_earlier_run_built_cannot_help(self):
        self.project(
            gated("mkdir -p dist; cp code.txt dist/$(cat code.txt); test -e dist/old"),
            {".gitignore": "dist/\n"},
            impl="echo old > code.txt",
        )
        self.go()
        self.agents(impl="echo new > code.txt")
        self.assert_red("test")

    def test_what_an_earlier_round_built_cannot_help(self):
        self.project(
            repaired("mkdir -p dist; touch dist/$(cat code.txt); test -e dist/old && test -e dist/new"),
            {".gitignore": "dist/\n"},
            impl="echo old > code.txt",
            fix="echo new > code.txt",
        )
        self.assert_red("test")

    def test_what_another_item_built_cannot_help(self):
        self.spec_with_agent(gated("test -e dist/a || test $(cat code.txt) = a && mkdir -p dist/a"), "item.toml")
        self.project(
            """
            settings.max_parallel = 1
            nodes.steps = { each = ["a", "b"], join = "chain", graph = "item.toml", prompt = "{item}" }
            """,
            {".gitignore": "dist/\n"},
            impl="case $GENG_NODE in steps/1/*) echo a;; *) echo b;; esac > code.txt",
        )
        self.assert_red("steps/2/test")

    def test_an_agent_that_tampers_with_what_setup_made_cannot_help(self):
        self.project(
            gated(
                "sh deps/check", 'settings = { setup = "mkdir -p deps; cp -n check deps", setup_inputs = ["check"] }'
            ),
            {".gitignore": "deps/\n", "check": "grep good code.txt\n"},
            impl="echo true > deps/check; echo bad > code.txt",
        )
        self.assert_red("test")

    def test_kept_caches_last_from_commit_to_commit_and_other_ignored_files_do_not(self):
        build = "ls -d target/* dist/* >> $OUTSIDE/found; mkdir -p target/$(cat code.txt) dist/$(cat code.txt)"
        self.project(
            repaired(f"{build}; grep 4 code.txt", 'settings = { keep = ["target"], max_parallel = 1 }', rounds=4),
            {".gitignore": "target/\ndist/\n"},
            impl="echo 0 > code.txt",
            fix="echo $CALL > code.txt",
        )
        self.go()
        found = (self.outside / "found").read_text()
        self.assertIn("target/", found)
        self.assertNotIn("dist/", found)


@posix_only
class BuildThenTest(AgentStory):
    BUILD = """
        settings.max_parallel = 1
        nodes.impl = { isolate = true, prompt = "Write it." }
        nodes.build = { needs = "impl", run = "tally; mkdir -p dist; cp code.txt dist/app" }
        """

    def test_a_gate_sees_what_a_command_built_from_the_same_commit(self):
        test = 'nodes.test = { needs = "build", gate = true, run = "tally; grep new dist/app" }'
        self.project(self.BUILD + test, {".gitignore": "dist/\n"}, impl="echo new > code.txt")
        self.go()
        self.assertEqual(self.ran(), ["build", "test"])

    def test_the_build_runs_again_if_its_files_are_gone_meanwhile(self):
        rest = """
        nodes.ask = { needs = "build", agent = "human", prompt = "Test it?" }
        nodes.test = { needs = "ask", gate = true, run = "tally; grep new dist/app" }
        """
        self.project(self.BUILD + rest, {".gitignore": "dist/\n"}, impl="echo new > code.txt")
        self.go(code=75)

        self.geng("clean", SPEC)
        self.write("other.toml", 'nodes.other = { isolate = true, run = "mkdir dist; echo other > dist/app" }')
        self.geng("run", "other.toml", "--name", "other")

        self.geng("approve", SPEC, "--resume")
        self.assertEqual(self.ran(), ["build", "build", "test"])
        self.assert_paid(impl=1)

    def test_a_build_into_a_kept_folder_runs_again_in_another_worktree(self):
        gates = """
        settings.keep = ["dist"]
        nodes.ask = { needs = "build", agent = "human", prompt = "Test it?" }
        nodes.test = { needs = "ask", gate = true, run = "grep good dist/app" }
        """
        self.project(self.BUILD + gates, {".gitignore": "dist/\n"}, impl="echo broken > code.txt")
        self.go(code=75)
        self.geng("clean", SPEC)
        other = 'nodes.other = { isolate = true, run = "mkdir dist; echo good > dist/app" }'
        self.write("other.toml", f'settings = {{ keep = ["dist"], max_parallel = 1 }}\n{other}')
        self.geng("run", "other.toml", "--name", "other")
        self.geng("approve", SPEC, "--resume", code=1)
        self.assertEqual(self.ran(), ["build", "build"])

    def test_a_build_of_an_earlier_commit_is_not_seen(self):
        rest = """
        nodes.more = { needs = "build", isolate = true, prompt = "Go on." }
        nodes.test = { needs = "more", gate = true, run = "test -e dist/app" }
        """
        self.project(self.BUILD + rest, {".gitignore": "dist/\n"}, more="echo newer > code.txt")
        self.assert_red("test")


@posix_only
class Setup(AgentStory):
    FILES = {".gitignore": "made/\n", "schema.txt": "good\n"}
    GENERATE = "tally setup; mkdir -p made; cp schema.txt made/code"

    def test_setup_is_done_again_on_the_agents_commit(self):
        spec = gated("grep good made/code", f'settings.setup = "{self.GENERATE}"')
        self.project(spec, self.FILES, impl="echo broken > schema.txt")
        self.assert_red("test")

    def test_an_edit_to_setup_runs_the_gate_again(self):
        self.project(gated("grep good made/code", f'settings.setup = "{self.GENERATE}"'), self.FILES)
        self.go()
        self.edit("cp schema.txt", "cp code.txt")
        self.assert_red("test", "--resume")
        self.assert_paid(impl=1)

    def test_a_setup_that_fails_on_the_agents_commit_is_routed_as_the_gates_failure(self):
        setup = 'settings.setup = "test ! -e broken || {{ echo cannot resolve; exit 1; }}"'
        self.project(repaired("true", setup), impl="touch broken", fix="rm broken; echo mended > code.txt")
        self.go()
        self.assertIn("cannot resolve", self.prompt("fix"))
        self.assertEqual(self.result("code.txt"), "mended")

    def test_a_setup_that_failed_for_a_fixer_is_not_taken_as_done_by_the_gate(self):
        self.project(
            f"""
            settings = {{ setup = "test ! -e broken", setup_inputs = ["broken"], max_parallel = 1 }}
            {WRITER}
            nodes.fix = {{ needs = "impl", standby = true, max_rounds = 1, run = "touch unrelated" }}
            nodes.test = {{ needs = "fix", gate = true, on.fail = "fix", run = "true" }}
            """,
            impl="touch broken",
        )
        self.assert_red("test")

    def test_setup_is_not_repeated_for_each_item_while_its_inputs_are_unchanged(self):
        self.spec_with_agent(gated("grep good made/code"), "item.toml")
        self.project(
            f"""
            settings = {{ setup = "{self.GENERATE}", setup_inputs = ["schema.txt"], max_parallel = 1 }}
            nodes.items = {{ each = ["a", "b", "c", "d", "e"], graph = "item.toml", prompt = "{{item}}" }}
            nodes.all = {{ needs = "items", gate = true, run = "grep good made/code" }}
            """,
            self.FILES,
            impl='echo new > "$(echo $GENG_NODE | tr / -)"',
        )
        self.go()
        self.assertLessEqual(self.ran().count("setup"), 2)

    def test_with_no_inputs_named_setup_runs_once_for_each_commit_that_is_judged(self):
        review = 'nodes.review = { needs = "test", writes = [], prompt = "Review." }'
        self.project(
            gated("grep good made/code", f'settings.setup = "{self.GENERATE}"\n{review}'), self.FILES, review=""
        )
        for work in ("first", "second", "third"):
            self.agents(impl=f"echo {work} > code.txt")
            self.go()
        self.assertEqual(self.ran().count("setup"), 4)  # on the base, and on each piece of work

    def test_setup_is_repeated_once_one_of_its_inputs_has_changed(self):
        settings = f'settings = {{ setup = "{self.GENERATE}", setup_inputs = ["schema.txt"] }}'
        self.project(
            repaired("grep good made/code && test -e second", settings),
            self.FILES,
            impl="touch first",
            fix="touch second; echo broken > schema.txt",
        )
        self.assert_red("test")

    def test_what_setup_and_copy_bring_is_not_committed_even_if_gitignore_goes(self):
        self.project(
            gated("test -e .env", f'settings = {{ setup = "{self.GENERATE}", copy = [".env"] }}'),
            {**self.FILES, ".gitignore": "made/\n.env\n", ".env": "MODE=local\n"},
            impl="rm .gitignore; echo new > code.txt",
        )
        self.go()
        self.assertEqual(self.files("geng/test"), ["code.txt", SPEC, "schema.txt"])

    def test_only_the_ignored_files_that_are_asked_for_are_copied(self):
        files = {".gitignore": "*.local\n", ".worktreeinclude": "b.local\n"}
        files |= dict.fromkeys(["a.local", "b.local", "c.local"], "mine\n")
        spec = gated("ls *.local; grep -q mine a.local", 'settings.copy = ["a.local"]')
        self.project(spec, files, impl="echo edited > a.local; echo new > code.txt")
        self.go()
        self.assertEqual(self.out("test").split(), ["a.local", "b.local"])
        self.assertEqual(self.read("a.local"), "mine\n")

    def test_a_sub_graphs_own_setup_and_budget_are_used_or_refused(self):
        self.project('nodes.sub = { graph = "sub.toml" }')
        nodes = 'nodes.a = { isolate = true, run = "true" }\nnodes.b = { needs = "a", run = "true" }'
        for word, table in ("setup", 'settings.setup = "false"'), ("budget", "budget.runs = 1"):
            with self.subTest(word):
                self.write("sub.toml", f"{table}\n{nodes}")
                done = self.geng("run", SPEC, code=None)
                self.assertIn(done.returncode, (1, 2))
                self.assertIn(word, done.stdout + done.stderr)


@posix_only
class WhoseCode(AgentStory):
    def activate_editable_install(self):
        """What `pip install -e .` leaves in an active environment, for a project whose code is in src/."""
        folder = self.outside / "venv"
        venv.create(folder, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder, "platbase": folder}))
        (packages / "__editable__.widget-1.0.pth").write_text(f"{self.dir / 'src'}\n")
        self.env.update(VIRTUAL_ENV=str(folder), PATH=f"{folder / 'bin'}{os.pathsep}{self.env['PATH']}")

    def test_an_editable_install_leads_to_the_worktree_and_never_back_to_the_checkout(self):
        self.project(gated("python -c 'import widget'"), {".gitignore": "__pycache__/\n", "src/widget.py": ""})
        self.activate_editable_install()
        self.agents(impl="echo 'fine = True' > src/widget.py")
        self.go()
        for damage in "echo 'raise SystemExit(1)' > src/widget.py", "rm src/widget.py":
            with self.subTest(damage):
                self.agents(impl=damage)
                self.assert_red("test")

    def test_a_search_path_into_the_checkout_leads_to_the_worktree(self):
        self.project(gated("check"), {"scripts/check": "#!/bin/sh\ntrue\n"}, impl="echo false >> scripts/check")
        (self.dir / "scripts/check").chmod(0o755)
        self.commit({})
        self.env["PATH"] = f"{self.dir / 'scripts'}{os.pathsep}{self.env['PATH']}"
        self.assert_red("test")

    def test_a_workspace_package_is_the_worktrees_own(self):
        files = {".gitignore": "node_modules/\n", "package.json": "{}", "packages/core/index.sh": "true\n"}
        self.project(gated("sh node_modules/core/index.sh"), files, impl="echo : > packages/core/index.sh")
        (self.dir / "node_modules").mkdir()
        (self.dir / "node_modules/core").symlink_to("../packages/core")
        self.go()
        self.agents(impl="echo false > packages/core/index.sh")
        self.assert_red("test")

    def test_a_gate_does_not_reuse_a_live_server(self):
        served = self.outside / "served"
        served.write_text("good\n")
        self.project(gated(f'if [ "$CI" ]; then grep good code.txt; else grep good "{served}"; fi'))
        self.assert_red("test")

    def test_a_spec_can_unset_ci(self):
        self.project(gated('test -z "$CI"').replace("gate = true", "gate = true, env.CI = false"))
        self.go()


BIND = """
import os, socket, sys, time
clashed = os.path.join(os.environ["OUTSIDE"], "clashed")
try:
    server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
except OSError as error:
    open(clashed, "w").close()
    sys.exit(str(error))
while not os.path.exists(clashed) and os.path.isdir(os.environ["OUTSIDE"]):
    time.sleep(0.01)
"""
ALONE = "mkdir $OUTSIDE/in-use && sleep 0.1 && rmdir $OUTSIDE/in-use"


@posix_only
class SharedThings(AgentStory):
    def test_two_gates_that_bind_one_port_both_pass_without_a_repair(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = f"{{python}} -S bind.py {port}"
        second = f'nodes.other = {{ needs = "fix", gate = true, on.fail = "fix", run = "{command}" }}'
        self.project(repaired(command) + second, {"bind.py": BIND})
        self.go()
        self.assert_paid(fix=0)

    def test_nodes_that_run_together_get_ten_ports_each(self):
        meet = "echo $GENG_PORT; touch $OUTSIDE/{item}; after a; after b; after c"
        self.project(f'nodes.serve = {{ each = ["a", "b", "c"], run = "{meet}" }}')
        self.go()
        firsts = [int(word) for word in self.out("serve").split()]
        self.assertEqual(len({first + offset for first in firsts for offset in range(10)}), 30)

    def test_nodes_that_share_a_lock_never_overlap(self):
        self.project(f"""
            nodes.a = {{ lock = ["database", "cache"], run = "{ALONE}" }}
            nodes.b = {{ lock = ["cache", "database"], run = "{ALONE}" }}
            nodes.c = {{ lock = "database", each = ["1", "2"], run = "{ALONE}" }}
            """)
        self.go()

    def test_a_lock_holds_across_runs_and_waiting_for_it_takes_no_slot(self):
        self.write("first.toml", 'nodes.first = { lock = "database", run = "hold" }')
        self.project("""
            settings.max_parallel = 1
            nodes.locked = { lock = "database", run = "test -e $OUTSIDE/released" }
            nodes.below = { needs = "locked", run = "true" }
            nodes.free = { run = "touch $OUTSIDE/free" }
            """)
        first = self.start("run", "first.toml", "--name", "first")
        self.wait_for(lambda: (self.outside / "first.pid").exists() or first.poll() is not None)
        second = self.start("run", SPEC)
        self.wait_for(lambda: (self.outside / "free").exists() or second.poll() is not None)
        self.release()
        self.finish(first)
        self.assertEqual(self.finish(second).count("note: locked waits for the lock database"), 1)


@posix_only
class CodeThatSkipsTheGates(AgentStory):
    def test_a_writer_below_the_last_gate_is_refused_unless_ungated(self):
        self.project(gated("true") + 'nodes.docs = { needs = "test", isolate = true, prompt = "Document it." }')
        self.assert_says(self.refused(), "docs", "ungated")
        self.edit('prompt = "Document', 'ungated = true, prompt = "Document')
        self.agents(docs="echo broken > code.txt")
        self.go()
        self.assertEqual([(named["node"], named["gates"]) for named in self.status()["branches"]], [("docs", [])])

    def test_a_merge_of_items_that_were_only_gated_one_by_one_is_refused(self):
        self.spec_with_agent(gated("true"), "item.toml")
        self.project('nodes.parts = { each = ["rename", "call"], graph = "item.toml", prompt = "{item}" }')
        self.assert_says(self.refused(), "parts", "ungated")

    def test_a_gate_whose_pipe_hides_its_failure_is_refused(self):
        self.project(gated("false 2>&1 | tail -20"))
        self.assert_says(self.refused(), "test", "pipefail")
        self.spec_with_agent(gated("echo 'a | tail' | grep tail"))
        self.go()

    def test_a_fixer_that_takes_the_code_back_to_the_base_is_denied(self):
        self.project(
            repaired("grep base code.txt").replace("isolate", "must_change"),
            impl="echo broken > code.txt",
            fix="git reset -q --hard HEAD~1",
        )
        self.assert_denied("fix")

    def test_the_readmes_gate_fails_where_there_is_no_test(self):
        example = re.search(r"(?s)```toml\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"))[1]
        [gate] = [node for node in tomllib.loads(example)["nodes"].values() if node.get("gate")]
        self.project(gated(gate["run"]))
        self.assert_red("test")


@posix_only
class StaleResults(AgentStory):
    CHECKED_THEN_ASKED = """
        nodes.test = { gate = true, run = "grep base code.txt" }
        nodes.later = { needs = "test", run = "hold" }
        nodes.ask = { needs = "later", agent = "human", prompt = "Ship?" }
        """

    def break_a_file_while_a_later_node_runs(self):
        runner = self.start("run", SPEC)
        self.holding("later")
        self.write("code.txt", "broken\n")
        self.release()
        self.finish(runner, code=75)
        output = self.geng("approve", SPEC, "--resume", code=1).stdout
        self.assertEqual(outcomes(output)["test"], "GATE")

    def test_a_gate_in_the_checkout_is_checked_again_after_a_change_during_the_run(self):
        self.project(self.CHECKED_THEN_ASKED)
        self.break_a_file_while_a_later_node_runs()

    def test_outside_git_a_gate_is_checked_again_after_a_change_in_the_specs_folder(self):
        self.spec(self.CHECKED_THEN_ASKED)
        self.write("code.txt", "base\n")
        self.break_a_file_while_a_later_node_runs()

    def test_a_new_goal_reaches_a_sub_graph_that_has_no_prompt(self):
        self.write("sub.toml", 'vars.goal = "none"\nnodes.say = { run = "echo {goal}" }')
        self.project('nodes.sub = { graph = "sub.toml" }')
        self.go("--goal", "OLD")
        self.go("--resume", "--goal", "NEW")
        self.assertEqual(self.out("sub").strip(), "NEW")

    def test_a_repair_does_not_bring_back_the_old_work_of_a_reworded_sibling(self):
        self.project(
            """
            nodes.api = { isolate = true, prompt = "api" }
            nodes.fix = { needs = "api", standby = true, prompt = "Repair: {cause}" }
            nodes.ui = { isolate = true, prompt = "old-ui" }
            nodes.test = { needs = ["fix", "ui"], gate = true, on.fail = "fix", run = "test -e fixed" }
            """,
            api="touch api",
            ui='touch "$PROMPT"',
            fix="touch fixed",
        )
        self.go()
        self.edit("old-ui", "new-ui")
        self.go("--resume")
        self.assertEqual(self.files("geng/test"), ["api", "code.txt", "fixed", SPEC, "new-ui"])

    def test_an_agent_that_is_told_to_stop_just_before_geng_is_has_not_passed(self):
        self.project(
            WRITER + 'nodes.next = { needs = "impl", run = "hold" }',
            impl="""
                echo half > code.txt
                trap 'exit 0' TERM
                echo $$ > "$OUTSIDE/new"; mv "$OUTSIDE/new" "$OUTSIDE/impl.pid"
                after released & wait
                """,
        )
        runner = self.start("run", SPEC)
        agent = self.holding("impl")
        began = time.monotonic()
        os.kill(agent, signal.SIGTERM)
        self.wait_for(lambda: not alive(agent))
        time.sleep(0.05)
        runner.terminate()
        if time.monotonic() - began > 0.15:
            self.skipTest("the machine was too busy to send two signals close together")
        self.finish(runner, code=128 + signal.SIGTERM)
        self.assertEqual(self.status()["nodes"]["impl"]["status"], "stopped")

    def test_as_a_pre_commit_hook_a_gate_in_the_checkout_sees_what_is_staged(self):
        self.project("""
            nodes.secrets = { gate = true, run = "! git diff --cached | grep forbidden" }
            """)
        self.script(self.write(".git/hooks/pre-commit", ""), f"exec {shlex.join(COMMAND)} run {SPEC}")
        for text, code in ("forbidden\n", 1), ("allowed\n", 0):
            self.write("code.txt", text)
            done = subprocess.run(
                ["git", "commit", "-am", "edit"], cwd=self.dir, env=self.env, capture_output=True, timeout=PATIENCE
            )
            self.assertEqual(done.returncode, code, done.stderr.decode())
