"""What most tests share: a scratch folder, real git, and geng as a real process."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

from tests.support import forking

ROOT = Path(__file__).resolve().parents[2]
GENG = ROOT / "geng.py"
if str(ROOT) not in sys.path:
    sys.path.insert(0, str(ROOT))

PATIENCE = 120  # seconds before a wait counts as a hang; never a measure of speed
posix_only = unittest.skipIf(os.name == "nt", "needs a POSIX shell and signals")
linux_only = unittest.skipUnless(sys.platform == "linux", "needs Linux")

# Imported rather than run as a script, so that Python compiles geng.py once and not once per call.
COMMAND = [
    sys.executable,
    "-c",
    f"import sys; sys.path[0] = {str(ROOT)!r}; sys.dont_write_bytecode = False; import geng; sys.exit(geng.main())",
]

# Without `maintenance.auto`, each commit would start two more processes.
GIT_CONFIG = "[user]\nname = geng tests\nemail = tests@geng.invalid\n[maintenance]\nauto = false\n"
# Variables of whoever runs the tests that would change what geng does, or that are none of a test's business.
FOREIGN = re.compile(r"^(GIT|GENG|GITHUB|GH|OTEL|XDG)_|^(NO_COLOR|CI|VIRTUAL_ENV)$|(_KEY|TOKEN|SECRET|PASSWORD)$")


def remove_tree(path):
    """Git makes its objects read-only, which stops a plain rmtree on Windows."""
    if os.name == "nt":
        for entry in Path(path).rglob("*"):
            entry.chmod(stat.S_IWRITE)
    shutil.rmtree(path, ignore_errors=True)


def manual(page, heading):
    """A page of docs/, from one of its main headings to the next."""
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    return text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]


class Case(unittest.TestCase):
    """Each test gets `self.dir` to work in, `self.outside` beside it, and `self.env` with an empty HOME.

    The pool of worktrees is in that HOME's cache folder, so it is removed with the rest when the test ends.
    """

    maxDiff = None

    def setUp(self):
        top = Path(tempfile.mkdtemp(prefix="geng-test-")).resolve()
        self.addCleanup(remove_tree, top)
        self.dir, self.outside, home = top / "project", top / "outside", top / "home"
        for folder in (self.dir, self.outside, home):
            folder.mkdir()
        (home / ".gitconfig").write_text(GIT_CONFIG)
        self.home = home
        self.env = {name: value for name, value in os.environ.items() if not FOREIGN.search(name)}
        self.env.update(HOME=str(home), USERPROFILE=str(home), GIT_CONFIG_NOSYSTEM="1", OUTSIDE=str(self.outside))
        if os.name == "nt":
            self.env["LOCALAPPDATA"] = str(home / "AppData" / "Local")

    def write(self, name, content):
        """Save bytes as they are, or text dedented, under `self.dir`."""
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def read(self, name):
        return (self.dir / name).read_text(encoding="utf-8")

    def git(self, *args, cwd=None):
        done = subprocess.run(["git", *args], cwd=cwd or self.dir, env=self.env, capture_output=True, encoding="utf-8")
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.strip()

    def repo(self, files=None):
        """Make `self.dir` a repository on `main` with one commit of `files`; return that commit."""
        self.git("init", "-q", "-b", "main")
        return self.commit(files or {"README": "hello\n"})

    def commit(self, files, message="change"):
        for name, content in files.items():
            self.write(name, content)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", message)
        return self.git("rev-parse", "HEAD")

    def geng(self, *args, code=0, cwd=None, env=None, stdin=""):
        """Run geng to its end; check its exit code (unless None) and that it showed no traceback."""
        words, cwd, env = list(map(str, args)), cwd or self.dir, {**self.env, **(env or {})}
        if forking.can_stand_in(env) and not stdin:
            done = forking.run_geng(words, cwd, env, PATIENCE)
        else:
            text = {"input": stdin, "capture_output": True, "encoding": "utf-8", "errors": "replace"}
            done = subprocess.run([*COMMAND, *words], cwd=cwd, env=env, timeout=PATIENCE, **text)
        self.assertNotIn("Traceback (most recent", done.stderr)
        if code is not None:
            self.assertEqual(done.returncode, code, f"\n{done.stdout}{done.stderr}")
        return done

    def start(self, *args, **options):
        """Start geng and return the process, which is stopped when the test ends."""
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        options = {"cwd": self.dir, "env": self.env, "encoding": "utf-8", **defaults, **options}
        process = subprocess.Popen([*COMMAND, *map(str, args)], **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.terminate)
        return process

    def wait_for(self, condition):
        """Wait until a function is true or a path exists."""
        holds = condition.exists if isinstance(condition, Path) else condition
        deadline = time.monotonic() + PATIENCE
        while not holds():
            self.assertLess(time.monotonic(), deadline, f"gave up waiting for {condition}")
            time.sleep(0.01)

    def state(self):
        """The latest run's `state.json`: node id to status, exit, attempts, commit and more."""
        return json.loads(self.read(".geng/state.json"))
