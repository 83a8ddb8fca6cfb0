"""Take random backlogs to `main`, while `backlog` and `land` are killed at random and a person goes on working.

Each run has a seed, which fixes its tickets (conflicts, broken pairs, needs, one that cannot be solved), the runs of
the gate that fail by chance, the person's commits and edits, and when the kills come; what a kill hits also depends on
the machine. Needs Linux. Exits 0 when no fault is found, else 1.
"""

import contextlib
import functools
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.fuzz.campaigns import count_faults, parse_options, try_seeds
from tests.support.case import COMMAND, PATIENCE
from tests.support.killing import Killing
from tests.support.task_story import GATE, TaskStory

FAULTS = ("moves to a failing commit", "tasks landed twice or early", "tasks lost", "edits touched", "breakdowns")
# The Nth run of the merge queue's gate fails if the file `flake-N` is there.
FLAKY_GATE = GATE.replace("\nesac", '\n    [ -e "$OUTSIDE/flake-$(wc -l < "$OUTSIDE/queue-gates")" ] && exit 1\nesac')
RESOLVE = "sed -i '/^[<=>]/d' shared.txt"
EDITED = ("staged.txt", "edited.txt", "untracked.txt")


class Finding(NamedTuple):
    seed: int
    faults: list
    counts: Counter


class Trial(TaskStory, Killing):
    def __init__(self, seed):
        super().__init__()
        self.dice = random.Random(seed)
        self.faults = []
        self.counts = Counter()
        self.needs = {}  # by task
        self.doomed = set()  # the tasks that may fail
        self.own_commits = set()
        self.edited = list(EDITED)

    # The backlog

    def draw_project(self):
        files = {"gate.sh": FLAKY_GATE, "staged.txt": "old\n", "edited.txt": "old\n", "work/none": ""}
        self.project(files)
        self.own_commits.add(self.base)
        for number in range(self.dice.randint(2, 5)):
            self.draw_ticket(f"t{number}")
        for number in range(1, 30):
            if self.dice.random() < 0.12:
                (self.outside / f"flake-{number}").touch()

    def draw_ticket(self, name):
        earlier = list(self.needs)
        kind = self.dice.choice(["plain", "conflict", "conflict", "breaks", "needs", "needs", "unsolvable"])
        self.needs[name] = []
        deed, repair = "true", RESOLVE
        if kind == "conflict":
            deed = f"echo {name} >> shared.txt"
        elif kind == "unsolvable":
            deed = f"echo false > checks/{name}"
            self.doomed.add(name)
        elif kind == "breaks" and earlier:
            other = self.dice.choice(earlier)
            deed, repair = f"echo 'test ! -e work/{other}' > checks/{name}", f"echo true > checks/{name}"
            self.doomed.add(other)  # if this one lands first, the other's agent knows no way out
        elif kind == "needs" and earlier:
            self.needs[name] = self.dice.sample(earlier, min(len(earlier), self.dice.randint(1, 2)))
            deed = f"echo 'cat {' '.join(f'work/{need}' for need in self.needs[name])}' > checks/{name}"
        lines = [f"# Task {name}", f"Needs: {', '.join(self.needs[name])}", f"Priority: {self.dice.randint(1, 3)}"]
        lines += [f"do: echo {name} > work/{name}; {deed}", f"repair: {repair}", f"fix: {repair}"]
        self.tickets(**{name: "\n".join(lines)})

    # The person

    def make_edits(self):
        if self.dice.random() < 0.3:
            self.edited.append(f"work/{self.dice.choice(list(self.needs))}")
        self.write("staged.txt", "staged\n")
        self.git("add", "staged.txt")
        for name in self.edited:
            self.write(name, "mine\n")

    def check_edits(self):
        for name in self.edited:
            if not (self.dir / name).exists() or self.read(name) != "mine\n":
                self.faults.append(("edits touched", name))
        if self.git("show", ":staged.txt") != "staged" or self.git("stash", "list"):
            self.faults.append(("edits touched", "the index or the stash"))

    def draw_commit(self, is_geng_running):
        """A file's name and its new text. One that geng could be writing is changed only between commands."""
        kind = self.dice.choice(["plain", "breaks", "plain" if is_geng_running else "conflict"])
        name = f"mine-{len(self.own_commits)}"
        if kind == "conflict":
            return "shared.txt", self.read("shared.txt") + f"{name}\n"
        if kind == "breaks":  # it passes whether or not the task has landed by now, and fails if it lands later
            task = self.dice.choice(list(self.needs))
            self.doomed.add(task)
            return f"checks/{name}", f"test ! -e work/{task} || git cat-file -e TIP:work/{task}\n"
        return name, "mine\n"

    def move_base(self, is_geng_running):
        name, text = self.draw_commit(is_geng_running)
        message = f"Mine {len(self.own_commits)}"
        in_checkout = {"cwd": self.dir, "env": self.env, "capture_output": True}

        def commit():  # geng's git may have the index for a moment
            self.write(name, text.replace("TIP", self.git("rev-parse", "main")))
            subprocess.run(["git", "add", name], **in_checkout)
            return subprocess.run(["git", "commit", "-m", message, "--", name], **in_checkout).returncode == 0

        self.wait_for(commit)
        self.own_commits.add(self.git("log", "-1", "--format=%H", f"--grep=^{message}$"))
        self.counts["moves of the base"] += 1

    # The commands

    def run_command(self, words, trouble=None, after=PATIENCE * 3):
        """`trouble` is called with the process if that still runs after so many seconds."""
        with open(self.outside / "output", "ab", buffering=0) as output:
            output.write(f"$ geng {' '.join(words)}\n".encode())
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen([*COMMAND, *words], cwd=self.dir, env=self.env, **streams)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(after)
        if trouble and process.poll() is None:
            trouble(process)
        try:
            code = process.wait(PATIENCE * 3 if trouble else 0)
        except subprocess.TimeoutExpired:
            process.kill()
            code = f"a hang ({process.wait()})"
        if code not in (0, 1, 75, -signal.SIGKILL):
            self.faults.append(("breakdowns", f"`{words[0]}` ended with {code}"))
        self.check_edits()

    def kill(self, process):
        process.kill()
        self.counts["kills"] += 1

    def kill_with_its_runners(self, process):
        self.kill(process)
        for pid in self.processes():
            with contextlib.suppress(OSError):
                if b"tethered.py" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, signal.SIGKILL)

    def disturb(self, words, window):
        troubles = [self.kill, self.kill, self.kill_with_its_runners, lambda _: self.move_base(True)]
        self.run_command(words, self.dice.choice(troubles), self.dice.uniform(0, window))
        if self.dice.random() < 0.25:
            self.move_base(False)

    def play(self, windows):
        """`windows` holds about how long each command takes."""
        backlog = ["backlog", str(self.tickets())]
        self.make_edits()
        for _ in range(self.dice.randint(1, 2)):
            self.disturb(backlog, windows["backlog"])
        if self.dice.random() < 0.6:
            self.run_command(backlog)
        for _ in range(self.dice.randint(1, 3)):
            self.disturb(["land", "--all"], windows["land"])
        self.run_command(["land", "--all"])

        for name in self.edited[len(EDITED) :]:
            (self.dir / name).unlink()
        self.edited = list(EDITED)
        self.finish(backlog)

    def finish(self, backlog):
        """Do what the inbox asks for, until it asks for nothing."""
        for _ in range(8):
            states = {name: row["state"] for name, row in self.inbox().items()}
            if states.keys() != self.needs.keys() or {"queued", "running"}.intersection(states.values()):
                self.run_command(backlog)
            elif not {"ready", "flagged"}.intersection(states.values()):
                return
            flagged = [name for name, state in states.items() if state == "flagged"]
            self.run_command(["land", "--all", *flagged])

    # The checks

    def check_moves(self):
        stops = self.git("reflog", "--format=%H", "main").split()[::-1]
        for before, after in itertools.pairwise(stops):
            if after in self.own_commits:
                continue
            self.counts["landings"] += 1
            if self.git("merge-base", before, after) != before:
                self.faults.append(("moves to a failing commit", f"{after} is no descendant of {before}"))
            if not self.passes_in_a_fresh_clone(after):
                self.faults.append(("moves to a failing commit", after))

    def check_order(self):
        landed = self.landed()
        for place, name in enumerate(landed):
            if name in landed[:place] or not set(self.needs[name]).issubset(landed[:place]):
                self.faults.append(("tasks landed twice or early", f"{name} in {landed}"))

    def may_fail(self, name):
        return name in self.doomed or any(map(self.may_fail, self.needs[name]))

    def check_tasks(self):
        rows = self.inbox()
        landed = self.landed()
        for name in self.needs:
            row = rows.get(name, {"state": "missing", "reason": ""})
            self.counts[row["state"]] += 1
            if (row["state"] == "landed") != (name in landed):
                self.faults.append(("tasks lost", f"{name} is {row['state']}, and main has {landed}"))
            elif name not in landed and not (self.may_fail(name) and row["state"] in ("failed", "blocked")):
                self.faults.append(("tasks lost", f"{name} is left {row['state']}: {row['reason']}"))
            elif f"{name} do" in self.calls():
                holder = "main" if name in landed else row["branch"]
                if not holder or not self.git("ls-tree", holder, f"work/{name}"):
                    self.faults.append(("tasks lost", f"the work of {name} is not on {holder}"))

    def check(self):
        self.check_moves()
        self.check_order()
        self.check_tasks()
        for line in self.printed().splitlines():
            if "a bug in geng" in line or "Traceback" in line:
                self.faults.append(("breakdowns", line))
        self.counts["repairs"] += sum(call.endswith(" repair") for call in self.calls())


def try_seed(seed, windows, keep=None):
    with Trial(seed) as trial:
        try:
            trial.draw_project()
            trial.play(windows)
            trial.check()
        except AssertionError as error:
            trial.faults.append(("breakdowns", str(error)))
        if trial.faults and keep:
            shutil.copytree(trial.dir.parent, keep / str(seed), symlinks=True)
    return Finding(seed, trial.faults, trial.counts)


def seconds_of_commands():
    """About how long each takes on this machine, undisturbed."""
    with Trial(0) as trial:
        trial.project({"work/none": ""})
        for name in ("t0", "t1", "t2"):
            trial.tickets(**{name: f"do: echo {name} > work/{name}"})
        began = time.monotonic()
        trial.backlog()
        backlog = time.monotonic() - began
        trial.commit({"later": ""})
        trial.geng("land", "--all")
        return {"backlog": backlog * 1.5, "land": time.monotonic() - began - backlog}


def main():
    options = parse_options(__doc__, runs=500)
    findings = try_seeds(functools.partial(try_seed, windows=seconds_of_commands(), keep=options.keep), options)
    counts = sum((finding.counts for finding in findings), Counter())
    print(f"{options.runs} seeds: " + ", ".join(f"{count} {what}" for what, count in sorted(counts.items())))
    return count_faults(findings, FAULTS)


if __name__ == "__main__":
    sys.exit(main())
