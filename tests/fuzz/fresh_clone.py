"""Check geng's promise against scripted agents that do what real ones do, while the runner is killed at random.

Each run has a seed, which fixes its graph and its agents' deeds (see deeds.sh); what a kill hits also depends on the
machine. Every green is checked by cloning the named branch afresh, and running setup and the gates there. After
`geng clean`, all that the agents wrote must still be in a ref or among the saved files. Needs Linux.
Exits 0 when no fault is found, else 1.
"""

import functools
import json
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.fuzz.campaigns import count_faults, parse_options, try_seeds
from tests.support.agent_story import AgentStory
from tests.support.case import PATIENCE
from tests.support.findable import findable_words
from tests.support.killing import Killing
from tests.support.shell_story import SPEC

FAULTS = ("false greens", "pieces of work lost", "changes to the checkout", "runs that broke down")
DEEDS_FILE = Path(__file__).with_name("deeds.sh")
DEEDS = re.findall(r"(?m)^(deed_\w+)\(\)", DEEDS_FILE.read_text())
MOST_CALLS = 12  # of one agent, that have deeds; later calls do nothing

SETUP = "mkdir -p deps; cp schema.txt deps/schema"
BUILD = "mkdir -p dist; cp deps/schema dist/built"
CHECK = """
status=0
for use in uses/*; do sh "$use" 2> /dev/null || { echo "broken: $use"; status=1; }; done
mkdir -p dist; touch dist/judged
exit $status
"""
FILES = {
    ".gitignore": "lib/\ndist/\ndeps/\n*.local\n.env\n",
    ".env": "MODE=local\n",
    "schema.txt": "good\n",
    "notes.txt": "notes\n",
    "check.sh": CHECK,
    "uses/schema": "grep -q good deps/schema\n",
    "uses/env": "grep -q local .env\n",
}
# For each shape of graph, the nodes that write, and the addresses of their agents.
SHAPES = [
    ({"impl": ""}, ["impl"]),
    ({"impl": ""}, ["impl"]),
    ({"api": "", "ui": ""}, ["api", "ui"]),
    ({"part": 'each = ["a", "b"], '}, ["part.1", "part.2"]),
    ({"part": 'each = ["a", "b"], join = "chain", '}, ["part.1", "part.2"]),
]


class Finding(NamedTuple):
    """What one seed came to."""

    seed: int
    endings: list  # of each of its runs: "green", "red" or "broke down"
    kills: int
    pieces: int  # of work, that its agents wrote
    faults: list  # each is one of FAULTS, and the details


class Trial(Killing, AgentStory):
    def __init__(self, seed):
        super().__init__()
        self.dice = random.Random(seed)
        self.kills, self.faults = 0, []

    def chance(self, share):
        return self.dice.random() < share

    def draw_project(self):
        """A graph: writers, a fixer, perhaps a build, and a gate. `self.steps` is what a clone must pass."""
        writers, agents = self.dice.choice(SHAPES)
        lines = ['settings.copy = [".env"]', f"settings.max_parallel = {self.dice.randint(1, 2)}"]
        has_setup = self.chance(0.65)  # without one, a gate gets the very folder that an agent has had
        if has_setup:
            lines.append(f'settings.setup = "{SETUP}"')
        if has_setup and self.chance(0.5):
            lines.append('settings.setup_inputs = ["schema.txt"]')
        for name, keys in writers.items():
            lines.append(f'nodes.{name} = {{ {keys}isolate = true, retries = 1, prompt = "Write." }}')
        repair = 'standby = true, max_rounds = 2, prompt = "Repair: {cause}"'
        lines.append(f"nodes.fix = {{ needs = {json.dumps(list(writers))}, {repair} }}")

        first = "" if has_setup else f"{SETUP}; "
        above, gate = "fix", f"{first}sh check.sh"
        self.steps = [SETUP] if has_setup else []
        if self.chance(0.3):
            lines.append(f'nodes.build = {{ needs = "fix", run = "{first}{BUILD}" }}')
            above, gate = "build", "test -e dist/built && sh check.sh"
            self.steps.append(first + BUILD)
        lines.append(f'nodes.test = {{ needs = "{above}", gate = true, on.fail = "fix", run = "{gate}" }}')
        self.steps.append(gate)

        self.project("\n".join(lines), FILES)
        self.agents(**{agent: self.draw_script(agent) for agent in [*agents, "fix"]})

    def draw_script(self, agent):
        lines = [f'. "{DEEDS_FILE}"', "case $CALL in"]
        for call in range(1, MOST_CALLS + 1):
            lines.append(f"{call}) {'; '.join(self.draw_call(agent, call))};;")
        return "\n".join([*lines, "esac", "true", ""])

    def draw_call(self, agent, call):
        """What an agent does in one call, as shell commands."""
        is_fixer = agent == "fix"
        commands = ["mend"] if is_fixer and self.chance(0.85) else []
        for number in range(self.dice.randint(1, 2 if is_fixer else 4)):
            careless = "yes" if self.chance(0.15 if is_fixer else 0.35) else ""
            commands += [f"CARELESS={careless}", f"{self.dice.choice(DEEDS)} {agent}-{call}-{number}"]
            commands.append("sleep 0.01")
        if call == 1 and not is_fixer and self.chance(0.1):
            commands.append("exit 1")
        return commands

    def run_to_its_end(self, window):
        """Start a run, and resume it after each kill. The kills fall within `window` seconds of a start."""
        runs_before = len(list(self.dir.glob(".geng/runs/*/journal.jsonl")))
        lifetimes = [self.dice.uniform(0, window) for _ in range(self.dice.choice((0, 1, 1, 2)) if window else 0)]
        widths = [self.chance(1 / 3) for _ in lifetimes]
        for lifetime, widely in zip([*lifetimes, PATIENCE], [*widths, True], strict=True):
            has_begun = len(list(self.dir.glob(".geng/runs/*/journal.jsonl"))) > runs_before
            code = self.session(["run", SPEC, "--resume"] if has_begun else ["run", SPEC], lifetime)
            if code is not None:
                return code
            self.kills += 1
            if widely:  # as at the end of a container
                self.kill_the_rest()
        return None

    def judge(self, code):
        """Check how a run has ended, and return the word for that."""
        status = self.status() if code in (0, 1) else {"nodes": {}}
        if code == 0:
            self.faults += [(FAULTS[0], detail) for detail in self.doubts(status)]
            return "green"
        nodes = status["nodes"]
        gate_failed = nodes.get("test", {}).get("status") in ("fail", "limit")
        if gate_failed or any(node["name"] in ("conflict", "denied") for node in nodes.values()):
            return "red"
        self.faults.append((FAULTS[3], f"exit {code}: {self.printed()[-600:]}"))
        return "broke down"

    def doubts(self, status):
        """Reasons to think that a green run should not be."""
        if not status["branches"] and status["nodes"]["test"]["commit"] not in (None, status["base"]):
            yield "no branch is named"
        for named in status["branches"]:
            clone = self.outside / "clone"
            self.git("clone", "-q", "--template=", "--branch", named["branch"], ".", clone)
            if self.git("rev-parse", "HEAD", cwd=clone) != named["commit"]:
                yield f"{named['branch']} is not at the commit that is named"
            if (clone / ".env").exists():
                yield "the copied .env was committed"
            shutil.copy(self.dir / ".env", clone)
            for step in self.steps:
                done = subprocess.run(step, shell=True, cwd=clone, env=self.env, capture_output=True, text=True)
                if done.returncode:
                    yield f"`{step}` fails in a clone of {named['branch']}: {done.stdout.strip()}"
            shutil.rmtree(clone)

    def look_for_the_work(self):
        """Returns how many pieces of work were written."""
        notes = self.outside / "written"
        written = set(notes.read_text().splitlines()) if notes.exists() else set()
        if self.session(["clean", SPEC], PATIENCE) != 0:
            self.faults.append((FAULTS[3], f"clean failed: {self.printed()[-600:]}"))
        lost = written - findable_words(self.dir, self.env, written)
        self.faults += [(FAULTS[1], f"{piece}, of {self.deed_behind(piece)}") for piece in sorted(lost)]
        return len(written)

    def deed_behind(self, piece):
        name = piece.removeprefix("<work ").removesuffix(">").removesuffix("-more")
        script = (self.outside / f"{name.split('-')[0]}.sh").read_text()
        return re.search(rf"(\w+) {name}\b", script)[1]

    def checkout(self):
        """What agents could have changed of the user's own, at little cost."""
        refs = self.git("for-each-ref", "refs/heads/main", "refs/stash", "refs/tags")
        return refs, self.git("status", "--porcelain", "--branch"), self.read(".env"), self.read(".git/config")

    def play(self, seed, window):
        self.draw_project()
        before = self.checkout()
        # A second run meets all that the first has left in the worktrees.
        endings = [self.judge(self.run_to_its_end(window)) for _ in range(2 if self.chance(0.15) else 1)]
        pieces = self.look_for_the_work()
        for then, now in zip(before, self.checkout(), strict=True):
            if then != now:
                self.faults.append((FAULTS[2], f"{then!r} became {now!r}"))
        return Finding(seed, endings, self.kills, pieces, self.faults)


def try_seed(seed, window, keep=None):
    with Trial(seed) as trial:
        finding = trial.play(seed, window)
        if finding.faults and keep:
            shutil.copytree(trial.dir.parent, keep / str(seed), symlinks=True)
    return finding


def seconds_of_a_run():
    """About how long an undisturbed run takes on this machine."""
    with Trial(0) as trial:
        trial.draw_project()
        began = time.monotonic()
        trial.run_to_its_end(window=0)
        return time.monotonic() - began


def main():
    options = parse_options(__doc__, runs=1000)
    findings = try_seeds(functools.partial(try_seed, window=seconds_of_a_run(), keep=options.keep), options)
    endings = Counter(ending for finding in findings for ending in finding.endings)
    kills = sum(finding.kills for finding in findings)
    pieces = sum(finding.pieces for finding in findings)
    outcomes = f"{endings['green']} green, {endings['red']} red"
    print(f"{options.runs} seeds: {outcomes}, {kills} kills, {pieces} pieces of work")
    return count_faults(findings, FAULTS)


if __name__ == "__main__":
    sys.exit(main())
