"""A run leaves the user's repository as it was, works with what it uses, and tells a reviewer what to look at."""

import os
import shutil
import stat
from pathlib import Path

from tests.support.agent_story import WRITER, AgentStory, closing_lines, gated, repaired
from tests.support.case import posix_only
from tests.support.shell_story import SPEC


@posix_only
class Place(AgentStory):
    def test_no_tool_that_walks_the_checkout_finds_a_worktree(self):
        self.project(gated("true"), {"app.test.js": ""}, impl="echo new > code.txt")
        self.go()
        holders = [folder for folder, _, names in os.walk(self.dir, followlinks=True) if "app.test.js" in names]
        self.assertEqual(holders, [str(self.dir)])

    def test_worktrees_are_in_the_users_cache_until_clean(self):
        self.project(WRITER)
        self.go()
        [folder] = map(Path, self.folders("impl"))
        self.assertTrue(folder.is_relative_to(self.home), folder)
        self.geng("clean", SPEC)
        self.assertFalse(folder.exists())

    def test_the_spec_or_the_environment_can_put_them_elsewhere(self):
        self.project(WRITER)
        self.go(env={"GENG_WORKTREES": str(self.outside / "by-variable")})
        self.spec_with_agent(f'settings.worktrees = "../outside/by-setting"\n{WRITER}')
        self.go()
        places = [Path(folder).relative_to(self.outside).parts[0] for folder in self.folders("impl")]
        self.assertEqual(places, ["by-variable", "by-setting"])

    def test_clean_removes_the_pool_of_a_repository_that_is_gone(self):
        self.project(WRITER)
        doomed = self.outside / "doomed"
        self.git("clone", "-q", ".", doomed)
        self.go(cwd=doomed)
        [folder] = map(Path, self.folders("impl"))
        shutil.rmtree(doomed)
        self.assertTrue(folder.exists())
        self.go()
        self.geng("clean", SPEC)
        self.assertFalse(folder.exists())

    def test_a_needs_worktree_holds_its_commit_and_no_leftovers(self):
        look = 'nodes.look = { needs = "impl", run = "cd {impl_worktree}; cat code.txt; test ! -e left.log" }'
        self.project(WRITER + look, {".gitignore": "*.log\n"}, impl="echo new > code.txt; touch left.log")
        self.go()
        self.assertEqual(self.out("look"), "new\n")


@posix_only
class OwnGit(AgentStory):
    def test_agents_side_by_side_each_have_a_stash_of_their_own(self):
        self.project(
            """
            nodes.a = { isolate = true, prompt = "a" }
            nodes.b = { isolate = true, prompt = "b" }
            """,
            a='echo a > code.txt; git stash; touch "$OUTSIDE/1"; after 2; git stash pop; touch "$OUTSIDE/3"',
            b='after 1; echo b > code.txt; git stash; touch "$OUTSIDE/2"; after 3; git stash pop',
        )
        self.go()
        self.assertEqual([self.git("show", f"geng/{node}:code.txt") for node in "ab"], ["a", "b"])

    def test_an_agent_cannot_clear_the_users_stash_or_move_their_branches_or_settings(self):
        self.project(
            WRITER,
            impl="""
                git stash clear; git config user.name agent
                echo new > code.txt; git commit -qam new; git branch -f release; git branch -D old; git tag mine
                """,
        )
        self.git("branch", "release")
        self.git("branch", "old")
        self.write("code.txt", "unfinished\n")
        self.git("stash")
        before = self.users_own()
        self.go()
        self.assertEqual(self.users_own(), before)
        self.assertEqual(self.git("rev-parse", "release", "old").split(), [self.base] * 2)

    def test_a_node_reads_the_present_branches_remotes_and_settings(self):
        look = "git rev-parse release; git remote get-url origin; git config team.name"
        self.project(f'nodes.look = {{ isolate = true, run = "{look}" }}')
        self.git("remote", "add", "origin", self.outside)
        self.git("config", "team.name", "widgets")
        for number in "12":
            self.git("branch", "-f", "release", self.commit({"code.txt": number}))
            self.go()
            self.assertEqual(
                self.out("look").splitlines(), [self.git("rev-parse", "HEAD"), str(self.outside), "widgets"]
            )

    def test_an_agents_own_commit_meets_the_users_hooks(self):
        self.project(WRITER, impl="echo new > code.txt; git commit -qam new")
        self.script(self.write(".git/hooks/pre-commit", ""), "tally hook")
        self.go()
        self.assertEqual(self.ran(), ["hook"])

    def test_a_filter_whose_key_is_under_the_git_folder_works(self):
        """It finds its key as git-crypt does."""
        key = '"$(git rev-parse --git-dir)/git-crypt/keys/default"'
        self.script(self.outside / "bin/crypt", f"test -e {key} && tr a-z n-za-m")
        self.project(gated("grep plain secret.txt"), impl="echo 'more plain' >> secret.txt")
        self.write(".git/git-crypt/keys/default", "key")
        for name, value in ("smudge", "crypt"), ("clean", "crypt"), ("required", "true"):
            self.git("config", f"filter.git-crypt.{name}", value)
        self.commit({".gitattributes": "secret.txt filter=git-crypt\n", "secret.txt": "plain\n"})
        self.go()
        self.assertEqual(self.result("secret.txt"), "cynva\nzber cynva")

    def test_submodules_are_checked_out(self):
        self.project(gated("grep base vendor/code.txt"), impl="cp vendor/code.txt copy.txt")
        self.git("clone", "-q", ".", self.outside / "library")
        self.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", self.outside / "library", "vendor")
        self.commit({})
        self.go()
        self.assertEqual(self.result("copy.txt"), "base")

    def test_a_shallow_clone_works(self):
        self.project(gated("grep new code.txt && git log > /dev/null"), impl="echo new > code.txt")
        self.commit({"later.txt": ""})
        self.git("clone", "-q", "--depth", "1", self.dir.as_uri(), self.outside / "shallow")
        self.go(cwd=self.outside / "shallow")

    def test_a_spec_at_the_top_of_a_bare_clone_runs_or_gets_fitting_advice(self):
        self.project(WRITER)
        top = self.outside / "top"
        self.git("clone", "-q", "--bare", ".", top / ".bare")
        (top / ".git").write_text("gitdir: ./.bare\n")
        self.git("worktree", "add", "-q", "main", cwd=top)
        shutil.copy(self.dir / SPEC, top)
        done = self.geng("run", SPEC, cwd=top, code=None)
        if done.returncode:
            self.assertIn("bare", done.stderr)
            self.assertNotIn("git init", done.stderr)

    def test_programs_that_setup_installed_come_first(self):
        for folder in ".venv/bin", "node_modules/.bin":
            self.write(f"tools/{folder}/which-one", "#!/bin/sh\necho worktree\n").chmod(0o755)
        self.write("tools/.venv/pyvenv.cfg", "")
        self.script(self.outside / "bin/which-one", "echo user")
        self.project(WRITER, {".gitignore": "/.venv/\n/node_modules/\n"}, impl="which-one")
        for folder in ".venv", "node_modules":
            with self.subTest(folder):
                self.spec_with_agent(gated("which-one", f'settings.setup = "cp -R tools/{folder} ."'))
                self.go()
                self.assertEqual([self.out("impl"), self.out("test")], ["worktree\n"] * 2)


@posix_only
class ClosingLines(AgentStory):
    def assert_a_reviewer_is_told(self, *words):
        self.assert_says(closing_lines(self.go()), *words)
        self.assert_says(self.geng("status", SPEC).stdout, *words)
        self.assert_says(self.geng("report", SPEC, "-o", "-").stdout, *words)

    def test_they_name_the_gates_that_passed_on_exactly_the_named_tree(self):
        self.project(
            f"""{WRITER}
            nodes.early = {{ needs = "impl", gate = true, run = "true" }}
            nodes.more = {{ needs = "early", isolate = true, prompt = "Go on." }}
            nodes.lint = {{ needs = "more", gate = true, run = "true" }}
            nodes.unit = {{ needs = "lint", gate = true, run = "true" }}
            """,
            more="echo new > code.txt",
        )
        closing = closing_lines(self.go())
        self.assert_says(closing, "lint", "unit")
        self.assertNotIn("early", closing)
        self.assertEqual([sorted(named["gates"]) for named in self.status()["branches"]], [["lint", "unit"]])

    def test_they_name_test_files_that_were_deleted_or_lost_lines(self):
        tests = dict.fromkeys(["tests/test_gone.py", "tests/test_cut.py", "tests/test_grown.py"], "one\ntwo\n")
        damage = "rm tests/test_gone.py; echo one > tests/test_cut.py; echo three >> tests/test_grown.py"
        self.project(gated("true"), tests, impl=damage)
        self.assert_a_reviewer_is_told("test_gone.py", "test_cut.py")
        self.assertNotIn("test_grown.py", self.geng("status", SPEC).stdout)

    def test_they_name_ignored_files_that_an_agent_wrote(self):
        self.project(gated("true"), {".gitignore": "*.local\n"}, impl="echo new | tee code.txt > notes.local")
        self.assert_a_reviewer_is_told("notes.local")

    def test_they_name_files_of_the_checkout_that_changed_while_an_isolated_node_ran(self):
        self.project(gated("true"), {"stray.txt": "old\n"}, impl='echo new | tee code.txt > "$GENG_ROOT/stray.txt"')
        self.assert_a_reviewer_is_told("stray.txt")

    def test_a_change_to_the_checkout_is_laid_to_the_quick_writer_that_made_it_and_to_no_other(self):
        self.project("""
            nodes.first = { isolate = true, run = "touch first" }
            nodes.here = { needs = "first", isolate = false, run = "touch by-right" }
            nodes.second = { needs = ["first", "here"], run = "touch second" }
            nodes.strays = { needs = "second", run = "touch $GENG_ROOT/stray" }
            nodes.last = { needs = "strays", run = "touch last" }
            """)
        self.go()
        self.assertEqual(self.status()["checkout_changes"], {"strays": ["stray"]})


SECRET = "dummy-0123456789-not-real"


@posix_only
class Secrets(AgentStory):
    def setUp(self):
        super().setUp()
        self.env["MY_API_KEY"] = SECRET

    def all_that_is_shown(self, node):
        views = [["status"], ["status", "--json"], ["logs", node, "--all"], ["report", "-o", "-"], ["trace"]]
        shown = [self.geng(verb, SPEC, *flags).stdout for verb, *flags in views]
        journals = [path.read_text() for path in self.dir.glob(".geng/runs/*/journal.jsonl")]
        return "\n".join([*shown, *journals, self.log(node), self.read(".geng/state.json")])

    def test_a_secret_that_a_node_prints_is_masked_everywhere(self):
        self.project('nodes.leak = { gate = true, run = "echo out $MY_API_KEY; echo err $MY_API_KEY >&2; false" }')
        output = self.go(code=1)
        self.assertIn("MY_API_KEY", output)
        self.assertNotIn(SECRET, output + self.all_that_is_shown("leak"))

    def test_a_secret_from_a_copied_env_file_is_masked(self):
        del self.env["MY_API_KEY"]
        files = {".gitignore": ".env\n", ".env": f'DB_PASSWORD="{SECRET}"\n'}
        self.project(gated("cat .env; false", 'settings.copy = [".env"]'), files)
        self.assertNotIn(SECRET, self.assert_red("test") + self.all_that_is_shown("test"))

    def test_edges_are_unchanged_and_the_state_is_private(self):
        self.project("""
            nodes.login = { run = "echo $MY_API_KEY" }
            nodes.use = { needs = "login", run = "test {login} = $MY_API_KEY" }
            """)
        self.assertNotIn(SECRET, self.go() + self.all_that_is_shown("use"))
        self.assertEqual(stat.S_IMODE((self.dir / ".geng").stat().st_mode), 0o700)

    def test_a_commit_that_adds_a_secret_is_denied(self):
        self.project(WRITER)
        write = "echo $MY_API_KEY > key.txt"
        for script in write, f"{write}; git add -A; git commit -qm key; git rm -q key.txt; git commit -qm gone":
            with self.subTest(script):
                self.agents(impl=script)
                self.assertIn("MY_API_KEY", self.assert_denied("impl"))
                self.assertEqual(self.git("log", "--branches", f"-S{SECRET}"), "")

    def test_a_value_that_is_short_or_that_the_base_holds_is_no_secret(self):
        self.env["SHORT_TOKEN"] = "eleven-long"
        self.project(
            repaired("cat code.txt; false"),
            {"example.env": f"{SECRET}\n"},
            impl="echo $MY_API_KEY $SHORT_TOKEN > code.txt",
        )
        self.assertIn(f"{SECRET} eleven-long", self.assert_red("test"))
