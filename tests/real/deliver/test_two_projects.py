"""From a ticket to a pull request on two published projects. Only the model and GitHub's server are stand-ins."""

import os
import shlex
import shutil
import subprocess
import tomllib
import unittest
from pathlib import Path
from unittest import mock

from tests.support import case
from tests.support.github_stand_in import GitHubCase
from tests.support.loopback import put_on_path
from tests.support.scripted_agents import verdict
from tests.support.story import ACTOR, Story, says, writes

OK = verdict("ok")
PYTHON_TESTS = """

@pytest.mark.parametrize("value", (-1, 2**64))
def test_int_out_of_range(value):
    with pytest.raises(ValueError, match="64 bits"):
        int_to_bytes(value)
"""
JAVASCRIPT_TESTS = """
test('skipEmpty drops empty lines', function (t) {
  t.plan(2)

  const input = split({ skipEmpty: true })

  input.pipe(objcb(function (err, list) {
    t.error(err)
    t.deepEqual(list, ['a', ' ', 'b'])
  }))

  input.end('a\\n\\n \\nb')
})
"""


@unittest.skipUnless("PROJECTS" in os.environ, "needs the projects: run tests/real/deliver/run")
@mock.patch.object(case, "PATIENCE", 1800)  # each worktree installs the project's dependencies
class TwoProjects(Story, GitHubCase):
    real_gh = True

    def unpack(self, archive, files=()):
        archive = Path(os.environ["PROJECTS"], archive)
        subprocess.run(["tar", "xzf", archive, "--strip-components=1"], cwd=self.dir, check=True)
        ignored = "__pycache__/\nnode_modules/\n.nyc_output/\n"  # packages are published without their .gitignore
        self.repo({".gitignore": ignored, **dict(files)})
        self.connect()
        put_on_path(self, "claude", Path(__file__).with_name("claude_stand_in.py"), str(ACTOR))

    def edited(self, name, *changes, **act):
        text = self.read(name)
        for old, new in changes:
            self.assertIn(old, text)
            text = text.replace(old, new)
        return writes(name, text, **act)

    def deliver(self, title, source, tests, *failures):
        """Do as `geng init` says. The first attempt has a bug, which the project's own test runner must show."""
        self.github.issues[1] = {"title": title, "body": ""}
        self.script(plan=says(f"Edit {source}."), verify=OK, correctness=OK, security=OK)
        advice = self.geng("init", "--yes").stdout.splitlines()[-1]
        self.geng("doctor", "geng.toml")
        shutil.copy(case.ROOT / "examples" / "deliver.toml", self.dir)
        for folder in ("graphs", "skills"):
            shutil.copytree(case.ROOT / "examples" / folder, self.dir / folder)
        self.geng(*shlex.split(advice.replace("TICKET", "1"))[1:], code=75)
        self.geng("approve", "deliver.toml", "--resume")

        self.assertIn(source, self.calls("plan")[0].prompt)
        for failure, fix in zip(failures, self.calls("fix"), strict=True):
            self.assertIn(failure, fix.prompt)
        (pull,) = self.github.pulls
        self.assertEqual(pull["fields"]["title"], title)
        self.assertCountEqual(self.on_remote("diff", "--name-only", "main", pull["branch"]).split(), [source, tests])
        self.assertEqual(self.git("status", "--porcelain", "--untracked-files=no"), "")
        return self.output_in_a_fresh_clone(pull["branch"])

    def output_in_a_fresh_clone(self, branch):
        clone = self.outside / "clone"
        self.git("clone", "-q", "--branch", branch, str(self.bare), str(clone))
        command = "{setup} && {lint} && {test}".format(**tomllib.loads(self.read("geng.toml"))["vars"])
        done = subprocess.run(command, shell=True, cwd=clone, env=self.env, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_python_with_a_src_layout(self):
        unpinned = {"requirements/tests.txt": "pytest\nfreezegun\n"}  # its own pins are older than this Python
        self.unpack("itsdangerous-2.2.0.tar.gz", unpinned)
        source, tests = "src/itsdangerous/encoding.py", "tests/test_itsdangerous/test_encoding.py"
        line = "    return _int_to_bytes(num)"

        def guarded(bound, **act):
            guard = f'    if not 0 <= num {bound} 2**64:\n        raise ValueError("Must fit in 64 bits.")\n\n'
            return self.edited(source, (line, guard + line), **act)

        self.script(implement=guarded("<="), fix=guarded("<", **OK), write_tests={"append": {tests: PYTHON_TESTS}})
        title = "int_to_bytes should raise ValueError for a number out of range"
        self.assertIn("299 passed", self.deliver(title, source, tests, "test_int_out_of_range[18446744073709551616]"))

    def test_javascript(self):
        self.unpack("split2-4.2.0.tgz")
        option, loop = "  stream.overflow = false\n", "i++) {\n"

        def skipping(empty, **act):
            skip = (loop, f"{loop}    if (this.skipEmpty && {empty}) continue\n")
            return self.edited("index.js", (option, f"  stream.skipEmpty = options.skipEmpty\n{option}"), skip, **act)

        self.script(
            implement=skipping("!list[i].trim()"),
            fix=skipping("!list[i]", **OK),
            write_tests={"append": {"test.js": JAVASCRIPT_TESTS}},
        )
        # tape gives no report, and the base's tests alone miss the project's 100% coverage, which is no objection.
        output = self.deliver("Add a skipEmpty option to split", "index.js", "test.js", "should be deeply equivalent")
        self.assertRegex(output, r"# skipEmpty drops empty lines\nok .*\nok .*\n")
