"""Proof that the campaign in fresh_clone.py, which .ci/run runs, can see each kind of fault."""

import unittest

from tests.fuzz import fresh_clone
from tests.support.case import linux_only


@linux_only
class FreshClone(unittest.TestCase):
    def test_the_checks_see_faults_that_are_planted(self):
        with fresh_clone.Trial(1) as trial:
            trial.draw_project()
            trial.git("switch", "-qc", "planted")
            commit = trial.commit({"uses/ignored": "test -e lib/util\n", "lib/util": ""})
            [doubt] = trial.doubts({"branches": [{"branch": "planted", "commit": commit}]})
            self.assertIn("broken: uses/ignored", doubt)

            trial.commit({"kept": "<work fix-1-0>\n"})
            (trial.outside / "written").write_text("<work fix-1-0>\n<work fix-2-0>\n")
            trial.look_for_the_work()
            [(fault, detail)] = trial.faults
            self.assertEqual(fault, "pieces of work lost")
            self.assertIn("<work fix-2-0>", detail)
