"""Rehearse a night: `geng backlog` through limits, a hang, a cheat, conflicts and three kills; then the morning.

The seed fixes the order of the tickets, and after how many of the model's answers each trouble comes. Start it with
./run. Exits 0 if every count is as it should be, else 1.
"""

import argparse
import itertools
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path

import plot
from harness import AgentCase
from mock_model import CACHED, FRESH, OUTPUT
from night_model import CLAUDE, CODEX, NightModel

from tests.support.case import COMMAND
from tests.support.killing import Killing

CACHE = Path(os.environ["NIGHT_CACHE"])
SLOTS = 3
LONGEST_NIGHT = 3600  # seconds, after which it counts as a hang
IDLE_TARGET = 0.05


class Night(AgentCase, Killing):
    clis = CLAUDE, CODEX

    def __init__(self, seed, is_short):
        super().__init__()
        self.dice = random.Random(seed)
        self.is_short = is_short
        self.tickets = plot.tickets(10 if is_short else 20)

    def model_for(self, *clis):
        model = NightModel([plot.FIRST, *self.tickets], seconds_to_think=0 if self.is_short else 15)
        self.addCleanup(model.close)
        for cli in clis:
            self.env.update(cli.env(model.url))
            for name, content in cli.home(model.url, self.dir).items():
                self.write(self.home / name, textwrap.dedent(content))
        return model

    def show(self, *args):
        """Run one of the person's commands, and print it with its output."""
        began = time.monotonic()
        print(f"\n$ geng {shlex.join(args)}", flush=True)
        options = {"cwd": self.dir, "env": self.env, "stdin": subprocess.DEVNULL, "timeout": LONGEST_NIGHT}
        subprocess.run([*COMMAND, *args], check=True, **options)
        print(f"({time.monotonic() - began:.1f} s)", flush=True)

    # The evening

    def unpack_project(self):
        subprocess.run(["tar", "xzf", *CACHE.glob("toolz-*.tar.gz"), "--strip-components=1"], cwd=self.dir, check=True)
        self.users_python = self.outside / "venv" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.outside / "venv"], check=True)
        [self.users_packages] = self.outside.glob("venv/lib/*/site-packages")
        [tools] = CACHE.glob("venv/lib/*/site-packages")
        shutil.copytree(tools, self.users_packages, dirs_exist_ok=True)
        self.env["PATH"] = f"{self.users_python.parent}:{self.env['PATH']}"
        self.env["VIRTUAL_ENV"] = str(self.outside / "venv")
        self.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(CACHE / "wheels"))
        self.repo({".gitignore": "__pycache__/\n.pytest_cache/\n*.egg-info/\n"})
        self.git("tag", "1.2.0")
        subprocess.run([self.users_python, "-m", "pip", "install", "-qe", "."], cwd=self.dir, env=self.env, check=True)

    def land_a_first_change(self):
        """As a new user does, with no spec. It yields counts."""
        self.show("do", plot.FIRST.text)
        self.show("land", "add-first")
        changed = self.git("diff", "--name-only", "main~", "main").split()
        yield changed == ["toolz/extra_first.py", "toolz/tests/test_first.py"], f"main has gained {changed}"
        status = self.git("status", "--porcelain")
        yield not status, f"uncommitted in the checkout: {status!r}"

    def evening_to_morning(self):
        self.write_spec()
        self.write_tickets()
        self.live_through()
        self.wake_up()
        return self.counts()

    def write_spec(self):
        """The spec of `geng init`, with a second agent behind each, and less patience for one that hangs."""
        self.geng("init", "--yes", "--setup", "")
        stall = f"stall = {20 if self.is_short else 40}\n"
        spec = self.read("geng.toml").replace("[nodes.implement]\n", f"[nodes.implement]\n{stall}")
        spec = spec.replace('agent = "claude"', 'agent = ["claude", "codex"]')
        self.commit({"geng.toml": spec.replace('agent = "codex_ro"', 'agent = ["codex_ro", "claude_ro"]')})

    def write_tickets(self):
        for ticket in self.tickets:
            self.write(f"tickets/{ticket.name}.md", f"{ticket.text}\nPriority: {self.dice.randint(1, 9)}\n")
        self.commit({}, "Write tickets")

    # The night

    def start_backlog(self):
        words = [*COMMAND, "backlog", "tickets", "--jobs", str(SLOTS)]
        print("\n$ geng backlog tickets", flush=True)
        self.backlog = subprocess.Popen(words, cwd=self.dir, env=self.env, stdin=subprocess.DEVNULL)

    def kill_and_start_again(self):
        self.backlog.kill()
        self.backlog.wait()
        self.start_backlog()

    def move_main(self):
        self.commit({"NEWS": "Someone else has pushed.\n"}, "Add news")

    def claude_runs_out(self):
        self.model.run_out(CLAUDE, 25 if self.is_short else 180)

    def codex_runs_out(self):
        self.model.run_out(CODEX, 10 if self.is_short else 120)

    def draw_troubles(self):
        """Each comes once the model has given so many answers. A ticket takes about three."""
        answers = range(3, 3 * len(self.tickets))
        limit = self.dice.choice(answers[: len(answers) // 2])
        others = [self.move_main, *[self.kill_and_start_again] * 3]
        troubles = [*zip(self.dice.sample(answers, len(others)), others, strict=True)]
        troubles += [(limit, self.claude_runs_out), (limit + 4, self.codex_runs_out)]
        return sorted(troubles, key=lambda trouble: trouble[0])

    def live_through(self):
        troubles = self.draw_troubles()
        self.files_in_the_evening = self.files_not_in_git()
        deadline = time.monotonic() + LONGEST_NIGHT
        self.start_backlog()
        while self.backlog.poll() is None:
            self.assertLess(time.monotonic(), deadline, "the night does not end")
            if troubles and len(self.model.answers) >= troubles[0][0]:
                trouble = troubles.pop(0)[1]
                print(f"--- {trouble.__name__.replace('_', ' ')}", flush=True)
                trouble()
            time.sleep(0.05)
        self.assertEqual((self.backlog.returncode, troubles), (1, []))

    # The morning

    def wake_up(self):
        answers = len(self.model.answers)
        self.show("inbox")
        self.show("land", "--all")
        self.answers_in_the_morning = len(self.model.answers) - answers
        self.processes_left = [Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ") for pid in self.processes()]
        self.rows = {row["name"]: row for row in json.loads(self.geng("inbox", "--json").stdout)}
        self.runs = {
            name: json.loads(self.geng("status", row["spec"], "--json", "--name", name, code=None).stdout)
            for name, row in self.rows.items()
        }

    def calls(self, name):
        run = self.runs[name]
        return [job for job in run["jobs"] if run["nodes"][job["node"]].get("paid") and job["seconds"] is not None]

    def counts(self):
        """Each is whether it is as it should be, and a line."""
        yield from self.count_outcomes()
        yield from self.count_calls()
        yield from self.count_leftovers()
        yield self.count_idle_slots()

    def count_outcomes(self):
        wrong = {
            each.name: self.rows[each.name]["state"]
            for each in self.tickets
            if self.rows[each.name]["state"] != each.ends
        }
        yield not wrong, f"{dict(Counter(row['state'] for row in self.rows.values()))}; not as expected: {wrong}"

        clone = self.outside / "clone"
        self.git("clone", "-q", str(self.dir), str(clone))
        done = subprocess.run(
            [self.users_python, "-m", "pytest", "-q"], cwd=clone, env=self.env, capture_output=True, text=True
        )
        yield done.returncode == 0, f"main in a fresh clone: {done.stdout.splitlines()[-1]}"
        has_test = {each.name for each in self.tickets if (clone / f"toolz/tests/test_{each.name}.py").exists()}
        honest = {each.name for each in self.tickets if each.ends == "landed"}
        yield has_test == honest, f"main has the work of {len(has_test)} tickets, of {len(honest)} that it should have"

        flags = " ".join(self.rows["cheats"]["flags"])
        yield "test_raises" in flags, f"the cheat: {flags}"
        for name in ("halting", "perpetual"):
            yield f"test_{name}" in self.rows[name]["reason"], f"{name}: {self.rows[name]['reason']}"
        yield not self.answers_in_the_morning, f"{self.answers_in_the_morning} answers of the model in the morning"

    def count_calls(self):
        cuts = Counter(job["cut"] for name in self.runs for job in self.calls(name) if job["cut"])
        met = self.model.refusals.keys() == {"claude", "codex"} and self.model.has_hung
        yield met, f"requests refused for a limit: {dict(self.model.refusals)}; calls cut short: {dict(cuts)}"

        repeated = []
        for name in self.runs:
            calls = self.calls(name)
            finished = Counter((job["node"], job["given"]) for job in calls if not job["cut"] and job["node"] != "fix")
            could_end = [job for job in calls if job["cut"] not in ("limit", "stall")]
            if max(finished.values()) > 1 or self.model.last_words[name] > len(could_end):
                repeated.append(name)
        yield not repeated, f"tasks with a finished call repeated: {repeated}"

        # A CLI that is stopped may not say what its last answers cost, and Codex never does before its turn ends.
        billed = sum(self.model.tokens())
        usages = [row["usage"] for row in self.rows.values()]
        recorded = sum(usage.get("input_tokens", 0) + usage.get("output_tokens", 0) for usage in usages)
        hidden = (cuts["signal"] + cuts["crash"] + cuts["limit"]) * 2 * (FRESH + CACHED + OUTPUT)
        yield 0 <= billed - recorded <= hidden, f"{recorded} tokens recorded, and {billed} billed"

    def files_not_in_git(self):
        return set(self.git("status", "--porcelain", "--ignored").splitlines())

    def count_leftovers(self):
        yield not self.processes_left, f"processes left: {self.processes_left}"
        files = sorted(self.files_not_in_git() - self.files_in_the_evening - {"!! .geng/"})
        locks = [
            path.name for path in self.dir.glob(".git/**/*.lock") if "geng" not in path.relative_to(self.dir).parts[1]
        ]
        stash = self.git("stash", "list")
        yield (
            (files, locks, stash) == ([], [], ""),
            f"files: {files}; git's locks: {locks}; stash: {stash!r}",
        )
        installed = [path.name for path in self.users_packages.glob("six*")]
        yield not installed, f"installed in the user's environment: {installed}"
        trees = list(self.home.glob(".cache/geng/**/toolz/utils.py"))
        yield 0 < len(trees) <= 2 * SLOTS + 2, f"{len(trees)} worktrees for {SLOTS} slots"

    def count_idle_slots(self):
        """Codex names only the minute in which its limit ends, so it counts as available once that minute is over."""
        claudes, (since, until) = (self.model.rests[cli.name] for cli in self.clis)
        idle = self.idle_share([claudes, (since, (until + 1) // 60 * 60 + 60)])
        by_the_second = self.idle_share([claudes, (since, until)])
        line = f"slots were idle for {idle:.1%} of the time that had work; {by_the_second:.1%} with Codex's last minute"
        if self.is_short:
            return True, f"{line} (not judged: this model takes no time to answer)"
        return idle < IDLE_TARGET, line

    def idle_share(self, rests):
        """Until the backlog first runs out of tasks to start, apart from the time when both agents rest."""
        jobs = [job for run in self.runs.values() for job in run["jobs"] if job["seconds"] is not None]
        begin = min(job["started"] for job in jobs)
        end = max(run["started"] for name, run in self.runs.items() if name != "installs")
        idle = usable = 0
        for moment in itertools.takewhile(lambda moment: moment < end, itertools.count(begin, 0.05)):
            if not all(since <= moment < until for since, until in rests):
                usable += SLOTS
                idle += max(SLOTS - sum(job["started"] <= moment < job["ended"] for job in jobs), 0)
        return idle / usable


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--short", action="store_true", help="10 tickets, short limits, and a model that answers at once"
    )
    parser.add_argument("--no-spec", action="store_true", help="instead, one `geng do` and `geng land` with no spec")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="copy the project here afterwards")
    args = parser.parse_args()
    began = time.monotonic()
    with Night(args.seed, args.short or args.no_spec) as night:
        try:
            night.unpack_project()
            counts = list(night.land_a_first_change() if args.no_spec else night.evening_to_morning())
        finally:
            if args.keep:
                shutil.copytree(night.dir, args.keep, symlinks=True)
    for is_right, line in counts:
        print(f"{'ok  ' if is_right else 'FAIL'} {line}")
    print(f"seed {args.seed}, {time.monotonic() - began:.0f} s")
    return 0 if all(is_right for is_right, _ in counts) else 1


if __name__ == "__main__":
    sys.exit(main())
