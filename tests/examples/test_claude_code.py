"""The skill and the hook in examples/claude-code, as plain programs."""

import json
import random
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import unittest

from tests.support.case import ROOT, Case, manual, posix_only
from tests.support.scripted_agents import script_agents
from tests.support.story import Story, writes

KIT = ROOT / "examples" / "claude-code"
objection = runpy.run_path(str(KIT / "hooks" / "guard_git.py"))["objection"]

DESTRUCTIVE = [
    "git push --force",
    "git push -uf origin main",
    "git push --force-with-lease=main",
    "git push origin +main",
    "git push origin :old",
    "git push --delete origin old",
    "git reset --hard HEAD~1",
    "git clean -xfd",
    "git clean",
    "git checkout .",
    "git checkout HEAD -- app.py",
    "git checkout -f main",
    "git switch --discard-changes main",
    "git restore app.py",
    "git restore -SW app.py",
    "git branch -D geng/fix",
    "git stash drop",
    "git stash clear",
    "git worktree remove --force wt",
    "git update-ref -d refs/geng/x",
    "git reflog expire --all",
    "git gc --prune=now",
    "git -C sub -c core.pager=cat --no-pager reset --hard",
    "/usr/bin/git reset --hard",
    "git rm -rf src",
    "git checkout *",
    "git reset --hard>/dev/null",
    "git submodule foreach 'git reset --hard'",
    f"git checkout HEAD {shlex.quote(__file__)}",
]
HARMLESS = [
    "git status",
    "git push -u origin fix-force",
    "git push --follow-tags",
    "git push --force --dry-run",
    "git reset --soft HEAD~1",
    "git clean -nd",
    "git checkout -b feature",
    "git checkout main",
    "git switch -c new",
    "git restore --staged app.py",
    "git branch -d merged",
    "git stash pop",
    "git log --grep=clean -- .",
    "git",
    "ls -f",
    'git commit -m "Never run git reset --hard"',
    "git clean --help",
    "git rm -f --cached a.py",
    "git rm a.py",
    "git checkout main >/dev/null",
    'git commit -m "Fix #12"',
]
SETTINGS = [
    "{}",
    "cd app && {}",
    "make || {}; ls",
    "ls\n{}",
    "({})",
    "FOO=1 sudo {}",
    "echo $({})",
    "echo `{}`",
    "{} 2>&1 | cat",
    "if true; then {}; fi",
]


class Hook(Case):
    def test_commands_are_judged_alike_wherever_they_stand(self):
        chance = random.Random(7)
        for command in DESTRUCTIVE + HARMLESS:
            for setting in SETTINGS:
                script = setting.format(command)
                for _ in range(chance.randint(0, 2)):
                    script = f"bash -lc {shlex.quote(script)}"
                self.assertEqual(bool(objection(script)), command in DESTRUCTIVE, script)

    def test_text_is_told_from_commands(self):
        self.assertIsNone(objection("git commit -m \"$(cat <<'END'\nDon't use\ngit reset --hard\nEND\n)\""))
        self.assertIsNone(objection("git push origin main && rm -f log"))
        self.assertIsNone(objection("git status # then git restore if needed"))
        self.assertIsNotNone(objection("# don't keep it\ngit reset --hard\n# that's all"))
        self.assertIsNotNone(objection("git clean -fdx # use -n to preview"))
        for script in ("# it's time\ngit reset --hard", "git reset \\\n --hard", 'echo "$(git stash drop)"'):
            self.assertIsNotNone(objection(script), script)

    @posix_only
    @unittest.skipUnless(shutil.which("python3"), "the settings name python3")
    def test_installed_as_the_manual_says_it_blocks_with_exit_2_and_fails_closed(self):
        page = manual("agents", "Using geng from Claude Code")
        install = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
        subprocess.run(["sh", "-ec", install], cwd=self.dir, env={**self.env, "GENG": str(ROOT)}, check=True)
        self.assertIn("[nodes.", self.read(".claude/skills/geng/spec.md"))
        (entry,) = json.loads(self.read(".claude/settings.json"))["hooks"]["PreToolUse"]

        def hook(event):
            env = {**self.env, "CLAUDE_PROJECT_DIR": str(self.dir)}
            done = subprocess.run(
                entry["hooks"][0]["command"],
                shell=True,
                cwd=self.outside,
                env=env,
                text=True,
                input=json.dumps(event),
                capture_output=True,
            )
            return done.returncode, done.stderr.partition(". ")[0]

        def bash(command):
            return {"hook_event_name": "PreToolUse", "tool_name": entry["matcher"], "tool_input": {"command": command}}

        self.assertEqual(hook(bash("git status")), (0, ""))
        self.assertEqual(hook(bash("git stash drop")), (2, "Blocked: `git stash drop` can destroy stashed changes"))
        self.assertEqual(hook([]), (2, "Blocked: the hook cannot read this event"))


class Skill(Story):
    def test_its_spec_and_commands_work_in_the_order_given(self):
        text = (KIT / "skills" / "geng" / "SKILL.md").read_text(encoding="utf-8")
        self.assertRegex(text, r"\A---\nname: geng\ndescription: [^:\n]{1,1024}\n---\n")
        spec = re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1]
        check = json.dumps([sys.executable, "-c", "assert open('src/app.txt').read() == 'right'"])
        script_agents(self)
        self.script(implement=writes("src/app.txt", "wrong"), fix=writes("src/app.txt", "right"))
        self.repo({"job.toml": spec.replace('"python -m pytest -q"', check)})
        for command in re.findall(r"(?m)^geng ((?:plan|run|status|logs) .*)$", text):
            self.geng(*command.split())
        self.assertRan("implement fix")
        self.assertEqual(self.shown("test", "src/app.txt"), "right")
