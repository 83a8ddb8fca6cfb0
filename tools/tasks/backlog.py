"""Have a task done for each Markdown file in a folder, or for each GitHub issue with a label.

It can be run again at any time: finished tasks stand, those cut short go on, and new tickets are picked up.
"""

import argparse
import datetime
import math
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import geng

from ..github.api import Repository, add_repo_option
from ..service import FAILED, OK, WAIT, Deadline, Stop, add_wait_option, exit_code, new_parser
from . import specs
from .batch import PAUSE, Batch
from .gate_spec import NoGates
from .gates import Gates
from .inbox import describe_tasks, inbox_lines
from .intake import take_in
from .limits import Limits, is_used_up
from .records import Project, say
from .runs import prepare_retry, start_of
from .sifting import check_branch
from .standing import CLOSED, State, list_tasks
from .tickets import Ticket, read_folder, read_issues
from .trial import try_together

EXIT_CODES = "exit codes: 0 every task is green; 75 one waits or is parked; 1 otherwise; 2 bad usage or a bad ticket"
ISSUES_PAUSE = 60  # seconds between looks at GitHub
STAY_AWAKE = (["caffeinate", "-i"], ["systemd-inhibit", "--what=idle:sleep", "--who=geng", "--why=a backlog"])


def main(argv: list[str]) -> int:
    parser = make_parser()
    args = parser.parse_args(argv)
    if (args.folder is None) == (args.label is None):
        parser.error("name either a folder of tickets or a --label")
    return exit_code(lambda: backlog(args))


def make_parser() -> argparse.ArgumentParser:
    parser = new_parser("backlog", __doc__, EXIT_CODES)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="DIR", help="a task for each Markdown file here, named by its stem")
    add("--label", help="a task for each open GitHub issue with this label")
    add("--spec", help="default: geng.toml, or else what `geng init` would propose")
    add("--jobs", "-j", type=count, metavar="N", help="how many tasks run at once (default: the spec's max_parallel)")
    add("--max-usd", type=amount, metavar="N", help="dollars for all the tasks that have yet to land")
    add("--max-tokens", type=count, metavar="N", help="the same in tokens")
    add("--until", type=time_of_day, default=0, metavar="HH:MM", help="start no agent after this time")
    add("--retry", action="store_true", help="pay for the failed tasks again")
    add("--watch", action="store_true", help="keep running, and pick up new tickets and answers")
    add_repo_option(parser)
    add_wait_option(parser, 60)
    return parser


def count(text: str) -> int:
    with suppress(ValueError):
        if 0 < int(text) < 10**15:
            return int(text)
    raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")


def amount(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"`{text}` is not a number above 0; write it as 40 or 2.50")


def time_of_day(text: str) -> float:
    """When the clock next shows this time."""
    try:
        wanted = datetime.time.strptime(text, "%H:%M")
    except ValueError:
        raise argparse.ArgumentTypeError(f"`{text}` is no time of day; write it as 07:00 or 23:30") from None
    now = datetime.datetime.now()
    moment = datetime.datetime.combine(now.date(), wanted)
    return (moment if moment > now else moment + datetime.timedelta(days=1)).timestamp()


def backlog(args: argparse.Namespace) -> int:
    project = Project.here()
    spec = specs.choose_spec(project, args.spec)
    graph = specs.load(project, spec)
    if args.max_usd and not args.max_tokens:
        check_dollars_are_reported(graph)
    budget = {unit: most for unit, most in (("usd", args.max_usd), ("tokens", args.max_tokens)) if most}
    limits = Limits(args.jobs or graph.settings.max_parallel, args.until, budget)

    with Batch(project, limits) as batch:
        night = Night(batch, spec, ticket_reader(args), PAUSE if args.folder else ISSUES_PAUSE)
        night.read_tickets()
        if not night.names and not args.watch:
            where = (
                f"{args.folder} has no ticket, which is a Markdown file other than README.md"
                if args.folder
                else f"no open issue has the label {args.label}"
            )
            say(f"nothing to do: {where}")
            return OK
        if args.retry:
            night.retry_failed()
        try:
            with staying_awake():
                night.work(is_watching=args.watch)
        except Stop:
            night.report()
            raise
        except KeyboardInterrupt:
            say("", "stopping; the same command goes on from here")
            raise
        return night.report()


def ticket_reader(args: argparse.Namespace) -> Callable[[], list[Ticket]]:
    if args.folder:
        return lambda: read_folder(args.folder)
    return lambda: read_issues(Repository.find(args.repo, Deadline(args.wait)), args.label)


def check_dollars_are_reported(graph: geng.Graph) -> None:
    agents = {name: node.declared_in.agents[name] for node in graph.walk() if node.is_paid for name in node.agents}
    if blind := [name for name, agent in agents.items() if not agent.paths.usd]:
        what = f"--max-usd cannot count {geng.listing(blind)}, which reports no dollars: it has no `reply.usd`"
        raise geng.GengError(what, "give --max-tokens too")


@contextmanager
def staying_awake() -> Iterator[None]:
    """The program lasts as long as `cat`, which ends with this process at the latest."""
    argv = next((argv for argv in STAY_AWAKE if shutil.which(argv[0])), None)
    if not argv:
        yield
        return
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*argv, "cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as keeper:
        try:
            yield
        finally:
            keeper.terminate()


class Night:
    """One `geng backlog`. `read` gives the tickets, and is asked every `pause` seconds under --watch."""

    def __init__(self, batch: Batch, spec: str, read: Callable[[], list[Ticket]], pause: float) -> None:
        self.batch = batch
        self.project = batch.project
        self.spec = spec
        self.read = read
        self.pause = pause
        self.read_at = 0.0
        self.tickets: list[Ticket] = []
        self.names: Collection[str] = ()
        self.complaint = ""  # the last one about the tickets, which is not repeated
        self.checked_base = ""
        self.red_base = ""  # under --watch, no task starts until the branch has moved on from this commit
        self.tried: list[str] = []  # the commits of the ready tasks after the last trial

    def read_tickets(self) -> None:
        self.read_at = time.monotonic()
        tickets = self.read()
        if tickets == self.tickets:
            return
        say(*take_in(self.project, tickets, self.spec))
        self.tickets = tickets
        self.names = {ticket.name for ticket in tickets}
        tasks = list_tasks(self.project)
        self.batch.counted.update(name for name in self.names if tasks[name].state not in CLOSED)

    def read_tickets_again(self) -> None:
        """A ticket that is half written, or an outage of GitHub, does not end the night."""
        if time.monotonic() < self.read_at + self.pause:
            return
        try:
            self.read_tickets()
        except (geng.GengError, Stop) as error:
            if error.what != self.complaint:
                say(f"note: no ticket is taken for now: {error.what}")
            self.complaint = error.what

    def retry_failed(self) -> None:
        for task in list_tasks(self.project).values():
            if task.name in self.names and task.state is State.FAILED:
                prepare_retry(self.project, task)
                self.batch.retried.add(task.name)

    def work(self, is_watching: bool) -> None:
        if not is_watching:
            while self.step():
                pass
            return
        while (has_more := self.step_unless_red()) or not self.why_parked():
            if not has_more:
                time.sleep(PAUSE)
            self.read_tickets_again()

    def step(self) -> bool:
        """Start what is due, or else try the ready tasks together. False if nothing was left to do."""
        try:
            self.check_base()
        except Stop:
            self.batch.finish(())  # those at work began on an earlier commit
            raise
        self.batch.advance(self.names)
        if self.batch.is_busy:
            self.batch.pause()
            return True
        return self.try_ready_tasks()  # a repair may let a task start that needs the repaired one

    def step_unless_red(self) -> bool:
        """A branch whose gates fail does not end --watch, which waits for its next commit."""
        tip = self.project.tip()
        if tip == self.red_base:
            return False
        try:
            return self.step()
        except Stop as stop:
            say(f"note: waiting for a new commit: {stop.what}")
            self.red_base = tip
            return False

    def check_base(self) -> None:
        """Nobody is paid to work on code whose gates fail already."""
        base = start_of(self.project, specs.load(self.project, self.spec))
        if base == self.checked_base or not self.batch.due(self.names, list_tasks(self.project)):
            return
        try:
            with self.project.queue():
                check_branch(Gates(self.project, [self.spec], base), base, say)
        except NoGates as error:
            say(f"note: the tasks cannot be tried together, or landed: {error.what}; {error.hint}")
        except Stop as stop:
            if specs.is_guessed(self.spec):
                stop.hint += f". {specs.IF_GUESSED_WRONG}"
            raise
        self.checked_base = base

    def ready_commits(self) -> list[str]:
        tasks = list_tasks(self.project).values()
        return [task.commit for task in tasks if task.name in self.names and task.state is State.READY]

    def try_ready_tasks(self) -> bool:
        """False if they have been tried as they are."""
        if self.ready_commits() == self.tried:
            return False
        try_together(self.batch, self.names)
        self.tried = self.ready_commits()
        return True

    def why_parked(self) -> str:
        if is_used_up(self.batch.left(list_tasks(self.project))):
            return "the budget is used up; give a larger one to go on"
        if self.batch.limits.is_past:
            return "it is past the time of --until; run this again to go on"
        return self.batch.parked_for

    def report(self) -> int:
        tasks = list_tasks(self.project)
        own = [task for task in tasks.values() if task.name in self.names and task.state not in CLOSED]
        say("", *inbox_lines([row for row in describe_tasks(self.project, tasks) if row["name"] in self.names]))
        if all(task.is_green for task in own):
            return OK
        waiting = [task for task in own if task.state in (State.WAITING, State.QUEUED, State.RUNNING)]
        if waiting and (why := self.why_parked()):
            say(f"parked: {why}")
        return WAIT if waiting and not self.batch.errors else FAILED
