"""Have one task done on a branch of its own, through the project's spec. Several may run at once."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import geng

from ..dotenv_files import known_secrets
from ..service import FAILED, OK, WAIT, Stop, exit_code, new_parser
from .gates import Gates
from .inbox import describe_tasks, next_commands, remark
from .intake import record_for
from .records import Project, Record, say
from .runs import command_line, options_to_run, prepare_retry, task_lock
from .specs import IF_GUESSED_WRONG, choose_spec, is_guessed
from .standing import CLOSED, State, list_tasks
from .tickets import Ticket, checked_goal, title_of

EXIT_CODES = "exit codes: 0 the task is green; 1 it failed; 2 bad usage; 75 it waits; 130 interrupted"
LONGEST_NAME = 32  # of those that geng chooses


def main(argv: list[str]) -> int:
    parser = new_parser("do", __doc__, EXIT_CODES)
    parser.add_argument("text", help="what to change; the same words again go on with the same task")
    parser.add_argument("--name", help="the task's name (default: its first words)")
    parser.add_argument("--spec", help="default: geng.toml, or else what `geng init` would propose")
    args = parser.parse_args(argv)
    goal = checked_goal(args.text, "the task")
    if args.name is not None and not (args.name.strip() and args.name.isprintable()):
        raise geng.GengError("--name: the name is empty, or is not one line of text", "give another, or leave it out")

    project = Project.here()
    project.tip()
    spec = choose_spec(project, args.spec)
    if is_guessed(spec):
        say("note: there is no geng.toml, so this uses the spec that `geng init` would propose")
        if code := exit_code(lambda: try_guessed_gates(project, spec)):
            return code
    record = record_for(project, Ticket(args.name or "", title_of(goal), goal), spec, known_secrets())
    name, held = claim_name(project, record)
    try:
        say(f"task {name}")
        if list_tasks(project)[name].state is State.FAILED:
            prepare_retry(project, list_tasks(project)[name])
        return run_here(project, name)
    finally:
        held.release()


def try_guessed_gates(project: Project, spec: str) -> int:
    """Until a task has passed them, they may be wrong for this project, and a fixer would be paid to fight them."""
    tasks = list_tasks(project).values()
    if any(task.record.spec == spec and (task.is_green or task.state is State.LANDED) for task in tasks):
        return OK
    say("trying its gates on your branch first")
    with project.queue():
        outcome = Gates(project, [spec], project.tip()).judge(project.tip())
    if outcome.passed or outcome.name == "base_red":  # that goes to no fixer
        return OK
    say(*(f"  | {line}" for line in geng.last_lines(outcome.output, 10)))
    hint = f"{IF_GUESSED_WRONG}. With that file, `geng do` works on a branch that fails, too"
    raise Stop(f"the gates fail before any change, so nobody was paid: {outcome.failure}", hint)


def names_for(title: str) -> Iterator[str]:
    words = re.findall(r"[^\W_]+", title.lower()) or ["task"]
    stem = words[0][:LONGEST_NAME]
    for word in words[1:]:
        if len(f"{stem}-{word}") > LONGEST_NAME:
            break
        stem += f"-{word}"
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def claim_name(project: Project, wanted: Record) -> tuple[str, geng.Held]:
    """The name of a new task, or of an open one with the same words that nobody is running; and that task's lock."""
    with project.locked("records"):
        tasks = list_tasks(project)
        for name in [wanted.name] if wanted.name else names_for(wanted.title):
            record = replace(wanted, name=name)
            old = tasks.get(name)
            is_same = old and old.record.goal == record.goal and old.state not in (*CLOSED, State.RUNNING)
            if (is_same or not project.is_taken(record)) and (held := project.locks.try_take([task_lock(name)])):
                if not is_same:
                    project.save(record)
                return name, held
    hint = "give this one another name; `geng rework NAME -m TEXT` changes a task that there is"
    raise geng.GengError(f"another task or run has the name `{wanted.name}`", hint)


def run_here(project: Project, name: str) -> int:
    """Run a task in this process, so that it has the terminal. The caller holds its lock."""
    tasks = list_tasks(project)
    code = OK
    if not tasks[name].is_green:
        code = geng.main(command_line(tasks[name].store, "run", options_to_run(project, tasks[name], tasks)))
        tasks = list_tasks(project)

    task = tasks[name]
    row = next(row for row in describe_tasks(project, tasks) if row["name"] == name)
    say("", f"{name} is {task.state}: {remark(row)}")
    word = geng.quote_words([name])
    if task.is_green:
        say(f"next: geng diff {word}, then geng land {word}")
        return OK
    if task.state is State.FAILED and task.commit:
        say(f"next: geng rework {word} -m 'what to do about it', or geng drop {word}")
    if task.state is State.QUEUED and task.run:
        say(f"next: {next_commands(task)[0]}")
    return WAIT if task.state is State.WAITING else code or FAILED
