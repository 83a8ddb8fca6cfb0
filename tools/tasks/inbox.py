"""List the tasks, with those that need you first."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence

import geng

from ..code.sources import one_line
from ..service import OK, Json, new_parser
from .hunks import Change, overlapping, read_changes
from .records import Project, say
from .standing import CLOSED, State, Task, Tasks, add_usage, list_tasks

EXIT_CODES = "exit codes: 0 the tasks are listed, however they stand; 2 bad usage"
ROWS_ON_A_SCREEN = 20


def main(argv: list[str]) -> int:
    parser = new_parser("inbox", __doc__, EXIT_CODES)
    parser.add_argument("--json", action="store_true", help="print a JSON list, with an object for each task")
    args = parser.parse_args(argv)
    project = Project.here()
    rows = describe_tasks(project, list_tasks(project))
    if args.json:
        print(json.dumps(rows, indent=1))
    else:
        say(*inbox_lines(rows))
    return OK


def describe_tasks(project: Project, tasks: Tasks) -> list[Json]:
    """What `geng inbox --json` prints. docs/reference.md lists the fields."""
    if not tasks:
        return []
    tip = project.tip()
    green = [task for task in tasks.values() if task.is_green]
    behind = [task for task in green if task.base != tip and stands_on_branch(task, tasks)]
    pairs = [(task.base, task.commit) for task in tasks.values() if task.commit and task.state not in CLOSED]
    changes = read_changes(project.repo, [*pairs, *((task.base, tip) for task in behind)])

    def change_between(before: str, after: str) -> Change:
        return changes.get((before, after), Change())

    own = {task.name: change_between(task.base, task.commit) for task in tasks.values()}
    conflicts = overlapping({task.name: own[task.name] for task in green})
    moved = {task.name: change_between(task.base, tip) for task in behind}
    rows = []
    for task in sorted(tasks.values(), key=lambda task: list(State).index(task.state)):
        since = moved.get(task.name, Change())
        with_others = {
            "base_moved": bool(since.files),
            "conflicts_with_base": bool(overlapping({"task": own[task.name], "base": since})["task"]),
            "conflicts": conflicts.get(task.name, []),
        }
        rows.append(describe_task(task, own[task.name]) | with_others)
    return rows


def stands_on_branch(task: Task, tasks: Tasks) -> bool:
    """False while its base holds other tasks that have yet to land."""
    return all(tasks[name].state is State.LANDED for name in task.record.built_on if name in tasks)


def describe_task(task: Task, change: Change) -> Json:
    record = task.record
    is_open = task.state not in CLOSED
    branches = task.summary.get("branches", []) if is_open else []
    return {
        "name": task.name,
        "state": task.state,
        "title": record.title,
        "reason": task.reason,
        "flags": task.flags,
        "shrunk_tests": sorted({path for branch in branches for path in branch["shrunk_tests"]}),
        "branch": task.branch or None,
        "commit": task.commit or None,
        "base": task.base or None,
        "diff": {"files": change.files, "added": change.added, "removed": change.removed},
        "usage": task.usage,
        "ticket": record.source or None,
        "priority": record.priority,
        "needs": record.needs,
        "pull_request": record.pull_request or None,
        "spec": task.store.spec,
        "run_name": task.store.name,
        "next": next_commands(task),
    }


def next_commands(task: Task) -> list[str]:
    """How to answer a task that waits, or to go on with one that was cut short."""
    if task.state is State.WAITING:
        return [step["command"] for step in task.summary["next"]]
    if task.state is State.QUEUED and task.run:
        return [task.store.command("run", "--resume")]
    return []


def inbox_lines(rows: Sequence[Json]) -> Iterator[str]:
    """Tasks that have landed or were dropped are shown only as far as the screen has room."""
    if not rows:
        yield 'no tasks; start one with `geng do "what to change"`'
        return
    shown = rows[: max(ROWS_ON_A_SCREEN, sum(row["state"] not in CLOSED for row in rows))]
    table = [("task", "state", "diff", "cost", "")]
    table += [(one_line(row["name"]), row["state"], size(row), geng.format_cost(row["usage"]), "") for row in shown]
    heading, *starts = geng.align(table)
    width = max(map(len, [heading, *starts])) + 2
    room = max(shutil.get_terminal_size((160, 24)).columns - width - 1, 30)
    yield heading
    for start, row in zip(starts, shown, strict=True):
        yield (start.ljust(width) + geng.shorten(remark(row), room)).rstrip()
    yield totals(rows)
    if step := next_step(rows):
        yield f"next: {step}"


def size(row: Json) -> str:
    return f"+{row['diff']['added']} -{row['diff']['removed']}" if row["diff"]["files"] else ""


def remark(row: Json) -> str:
    parts = [row["reason"], *row["flags"]]
    if row["conflicts_with_base"]:
        parts.append("the base has moved, and conflicts")
    if row["conflicts"]:
        parts.append(f"conflicts with {geng.listing(row['conflicts'], 3)}")
    if row["shrunk_tests"]:
        parts.append(f"shortens {geng.listing(row['shrunk_tests'], 2)}")
    if not any(parts):
        parts.append(row["title"])
    if row["base_moved"] and not row["conflicts_with_base"]:
        parts.append("the base has moved")
    parts.append(row["pull_request"])
    return "; ".join(filter(None, parts))


def totals(rows: Sequence[Json]) -> str:
    counts = Counter(row["state"] for row in rows)
    line = ", ".join(f"{count} {state}" for state, count in counts.items())
    cost = geng.format_cost(add_usage(row["usage"] for row in rows))
    return f"{line}; {cost}" if cost else line


def next_step(rows: Sequence[Json]) -> str:
    for row in rows:
        if row["next"]:
            return str(row["next"][0])
        if row["state"] is State.READY and not row["pull_request"]:
            return f"geng diff {geng.quote_words([row['name']])}, then geng land --all"
    return ""
