"""From plan to verdict, with the real Claude Code writing and the real Codex reviewing."""

import clis
from harness import AgentCase
from mock_model import text_of

GRAPH = """
    exits.changes = 10

    [nodes.plan]
    agent = "claude_ro"
    writes = []
    prompt = "Plan a function that doubles."

    [nodes.approve]
    needs = "plan"
    agent = "human"
    prompt = "{plan}"

    [nodes.implement]
    needs = "approve"
    agent = "claude"
    must_change = true
    prompt = "Carry this out: {approve}"

    [nodes.fix]
    needs = "implement"
    agent = "claude"
    standby = true
    writes = ["double.py"]
    prompt = "Repair this: {cause}"

    [nodes.test]
    needs = "fix"
    gate = true
    run = ["{python}", "-B", "check.py"]
    on.fail = "fix"

    [nodes.review]
    needs = "test"
    agent = "codex_ro"
    writes = []
    verdict = true
    prompt = "Review the change since {base}."
    on.changes = "fix"
"""
CHECK = "import sys\nfrom double import double\nif double(4) != 8: sys.exit(f'double(4) gave {double(4)}')\n"


class WholeGraph(AgentCase):
    clis = claude, codex = clis.Claude(), clis.Codex()

    def test_a_failing_test_and_then_a_review_each_get_their_repair(self):
        def verdict(seen):
            return "Good.\nVERDICT: ok" if "Twice n." in seen else "It lacks a docstring.\nVERDICT: changes"

        # The later cause comes first, since a cause also lists the rounds before it.
        self.model.scripts = {
            "It lacks a docstring.": [self.claude.shell("sed -i '1a\\    \"Twice n.\"' double.py"), "Documented."],
            "double(4) gave 6": [self.claude.shell("sed -i 's/n + 2/n * 2/' double.py"), "Repaired."],
            "Carry this out": [self.claude.edit("double.py", "def double(n):\n    return n + 2\n"), "Written."],
            "Plan a function": ["1. Add double.py."],
            "Review the change": [self.codex.read("double.py"), verdict],
        }
        base = self.project(GRAPH, {"check.py": CHECK})

        self.geng("run", "geng.toml", code=75)
        self.assertIn("1. Add double.py.", self.read(".geng/ask/approve.md"))
        self.model.requests.clear()
        self.geng("approve", "geng.toml", "-m", "Keep it short.", "--resume")

        self.assertIn("Keep it short.", text_of(self.model.requests[0]))
        self.assertFalse("Plan a function" in self.heard())
        self.assertEqual(self.git("show", "geng/review:double.py"), 'def double(n):\n    "Twice n."\n    return n * 2')
        self.assertEqual(self.changed("geng/review"), ["double.py"])
        self.assertEqual(self.read(".geng/out/review.txt").strip(), "Good.\nVERDICT: ok")
        self.assertEqual((self.git("rev-parse", "HEAD"), self.git("status", "--porcelain")), (base, ""))
