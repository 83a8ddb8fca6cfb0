"""Proof that the campaign in chaos.py, which .ci/run runs, can see each kind of fault."""

import subprocess
import sys
import unittest

from tests.fuzz import chaos
from tests.support.case import linux_only
from tests.support.journals import journal_of


@linux_only
class Chaos(unittest.TestCase):
    def test_the_audit_sees_faults_that_are_planted(self):
        calm = chaos.undisturbed("migration")
        with chaos.Trial("migration") as trial:
            trial.play(iter(()))
            trial.geng("run", "graph.toml", "--redo", "check")
            trial.git("branch", "--force", "geng/check", "main")
            with journal_of(trial.dir).open("a") as journal:
                journal.write('{"event": "end", "node": "users", "status": "idle", "commit": "0123abc"}\n')
            trial.write(".git/packed-refs.lock", "")
            with subprocess.Popen([sys.executable, "-c", "input()"], cwd=trial.dir, stdin=subprocess.PIPE) as stray:
                trial.session = lambda *_: 0  # `geng clean` is not to read the planted event
                trial.audit(calm)
                stray.kill()
        self.assertEqual({fault for fault, _ in trial.faults}, set(chaos.FAULTS))
        self.assertIn((chaos.FAULTS[-1], "stale .git/packed-refs.lock"), trial.faults)
