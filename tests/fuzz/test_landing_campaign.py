"""Proof that the campaign in landing.py, which .ci/run runs, can see each kind of fault."""

import unittest

from tests.fuzz import landing
from tests.support.case import linux_only


@linux_only
class Landing(unittest.TestCase):
    def test_the_checks_see_faults_that_are_planted(self):
        with landing.Trial(1) as trial:
            trial.draw_project()
            trial.make_edits()
            trial.write("edited.txt", "old\n")
            trial.check_edits()
            for _ in range(2):
                trial.commit({"checks/red": f"false {trial.landed()}\n"}, "Work\n\nTask: t0")
            (trial.outside / "output").write_text("a bug in geng")
            trial.check()
            self.assertEqual({fault for fault, _ in trial.faults}, set(landing.FAULTS))
