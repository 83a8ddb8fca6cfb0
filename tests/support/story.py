"""Tests that read as stories: a few nodes, what each does when called, and who was called with what."""

import ast
import json
import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

from tests.support.case import Case

ACTOR = Path(__file__).with_name("actor_stand_in.py")
HEAD = f"""
[agents.actor]
argv = ["{{python}}", "-S", {json.dumps(str(ACTOR))}]
prompt_via = "stdin"

[exits]
changes = 10
veto = 11
escalate = 12
blocked = 75
"""
EDIT = {"append": {"code.txt": "edit\n"}}
REPAIR = """
implement = { isolate = true }
fix = { needs = "implement", standby = true, isolate = true, prompt = "Repair: {cause}" }
test = { needs = "fix", gate = true, on.fail = "fix" }
"""


def says(text, exit=0):
    return {"say": text, "exit": exit}


def writes(name, text="new\n", **act):
    return {"write": {name: text}, **act}


class Story(Case):
    def setUp(self):
        super().setUp()
        (self.outside / "calls").mkdir()
        self.acts = {}
        self.script()

    def graph(self, nodes, tables="", name="graph.toml"):
        """Save a spec of one node a line. A node with nothing else to run gets a prompt for the actor."""
        lines = [
            line if re.search(r"\b(prompt|run) =", line) else line.replace("{", '{ prompt = "go",', 1)
            for line in textwrap.dedent(nodes).splitlines()
        ]
        self.write(name, "\n".join([HEAD, tables, "[nodes]", *lines]).replace(",}", "}"))

    def project(self, nodes, tables="", **acts):
        """A repository that holds `code.txt` and the spec, with a script for its nodes."""
        self.graph(nodes, tables)
        self.script(**acts)
        self.base = self.repo({"code.txt": "base\n"})

    def script(self, by_address=(), **acts):
        """Say what nodes do. The script is outside the spec, so changing it changes no recipe."""
        self.acts.update(by_address, **acts)
        (self.outside / "script").write_text(ascii(self.acts))

    def edit(self, old, new, name="graph.toml"):
        self.assertIn(old, self.read(name))
        self.write(name, self.read(name).replace(old, new))

    def command(self, verb, *args, code=0, **options):
        """Run a geng command on the spec; return all that it printed."""
        done = self.geng(verb, "graph.toml", *args, code=code, **options)
        return done.stdout + done.stderr

    def go(self, *args, **options):
        return self.command("run", *args, **options)

    def resume(self, *args, **options):
        return self.go("--resume", *args, **options)

    def crash_at(self, signal, *args):
        """Start or resume the run, and kill the runner once a node has left this file outside."""
        runner = self.start("run", "graph.toml", *args)
        self.wait_for(self.outside / signal)
        runner.kill()
        runner.wait()

    def commit_by_hand(self, node, files):
        self.git("switch", "-q", f"geng/{node}")
        self.commit(files)
        self.git("switch", "-q", "main")

    def calls(self, node=None):
        found = [SimpleNamespace(**ast.literal_eval(path.read_text())) for path in (self.outside / "calls").iterdir()]
        return sorted((call for call in found if node in (None, call.node)), key=lambda call: call.at)

    def assertRan(self, order):
        self.assertEqual(" ".join(call.node for call in self.calls()), order)

    def assertCalls(self, by_address=(), **counts):
        counts = dict(by_address, **counts)
        self.assertEqual({node: len(self.calls(node)) for node in counts}, counts)

    def assertEnded(self, output, node, failure):
        """The node has a line of failure that gives this name or code."""
        self.assertRegex(output, rf"(?m)^\s+(FAIL|GATE) +{re.escape(node)} .*\b{failure}\b")

    def assertRefused(self, nodes, *words, tables=""):
        """The spec is refused before anything runs, in a message that has all these words."""
        self.graph(nodes, tables)
        output = self.go(code=2)
        for word in words:
            self.assertIn(word, output)
        self.assertRan("")

    def shown(self, node, name="code.txt"):
        """A file as it is on a node's branch."""
        return self.git("show", f"geng/{node}:{name}")

    def output(self, node):
        return self.read(f".geng/out/{node}.txt")
