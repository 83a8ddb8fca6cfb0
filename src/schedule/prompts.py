"""What a job's placeholders stand for, and the text that an agent or a person is given."""

import re
from collections.abc import Iterator, Mapping
from typing import Protocol

from ..base.hashing import digest
from ..base.text import listing
from ..journal.results import Cut, Result, exit_label
from ..replies.fields import field_text, fields_request
from ..spec.agents import Agent
from ..spec.model import MAX_PROMPT_BYTES
from ..spec.templates import fill, parse_template, too_large
from .jobs import Job
from .old_keys import old_digest

OBJECTIONS = "<!-- geng: objections so far; this comment is not part of the answer"
WHY_CUT_SHORT: dict[str, str] = {
    Cut.TIMEOUT: "it ran out of time",
    Cut.STALL: "it made no progress for a long time",
    Cut.LIMIT: "it met a usage limit",
    Cut.LOGIN: "its login failed",
    Cut.MESSAGE: "the user has a message",
}


class Facts(Protocol):
    """What placeholders need from the disk."""

    constants: dict[str, str]  # python, geng and graph_root
    no_file: str  # the path of an empty edge

    def text(self, result: Result) -> str: ...
    def path(self, result: Result) -> str: ...
    def branch(self, address: str) -> str: ...
    def ending(self, result: Result) -> str: ...


class Placeholders:
    """Gives the value of `{name}` for one job. `worktrees` has the folder of each need whose worktree it names."""

    def __init__(self, job: Job, facts: Facts, worktrees: Mapping[str, str]) -> None:
        self.job = job
        self.facts = facts
        self.worktrees = worktrees

    def __call__(self, name: str) -> str:
        job = self.job
        if name in job.node.refs:
            return self.part_of_need(*job.node.refs[name])
        if name == "item":
            return job.item or ""
        if name == "base":
            return job.base
        if name == "cause":
            return describe_cause(job, self.facts)
        return job.vars[name] if name in job.vars else self.facts.constants[name]

    def part_of_need(self, name: str, part: str) -> str:
        need = self.job.needs[name]
        if part == "branch":
            return self.facts.branch(need.address)
        if part == "worktree":
            return self.worktrees.get(name, "")
        if need.result is None:
            return self.facts.no_file if part == "path" else ""
        return self.part_of_result(name, need.result, part)

    def part_of_result(self, name: str, result: Result, part: str) -> str:
        match part:
            case "path":
                return self.facts.path(result)
            case "commit":
                return "" if result.bare else result.commit
            case "exit":
                return str(result.exit)
            case "failed":
                return "\n".join(result.failed)
            case "":
                if result.size > MAX_PROMPT_BYTES:
                    raise too_large(name)
                return self.facts.text(result)
        return field_text(result.fields.get(part.removeprefix(".")))


def failure_heading(result: Result) -> str:
    heading = f"{result.node} failed with {exit_label(result)}"
    return f"{heading}: {result.note}" if result.note else heading


def describe_cause(job: Job, facts: Facts) -> str:
    """`{cause}`: who sent the job here and the end of what they printed, then earlier rounds in brief."""
    parts = [f"{failure_heading(result)}\n{facts.ending(result)}".rstrip() for result in job.cause]
    if job.conflicts:
        parts.append(f"Resolve the conflict markers in: {listing(job.conflicts, 200)}")
    if job.ignored:
        parts.append(f"Git ignores these files, so they are in no commit and no gate sees them: {listing(job.ignored)}")
    if job.earlier_rounds:
        parts.append("\n".join(["Earlier rounds:", *job.earlier_rounds]))
    return "\n\n".join(parts)


def render_task(values: Placeholders, language: str = "") -> str:
    """The node's own prompt, with its skills."""
    node = values.job.node
    return node.skill_text + fill(parse_template(node.prompt, node.needs), values, language)


def render_prompt(values: Placeholders, agent: Agent, language: str, briefing: str) -> str:
    """All that an agent is given. An interpreter, whose prompt is code in some `language`, gets no words of geng's."""
    node = values.job.node
    parts = [render_task(values, language)]
    if not language:
        if briefing:
            parts.append(briefing)
        if node.fields:
            parts.append(fields_request(node.fields))
        if node.verdicts:
            choices = " or ".join(f"`VERDICT: {name}`" for name in node.verdicts)
            parts.append(f"End your reply with a line that holds nothing but {choices}.")
    text = "\n\n".join(parts)
    return f"{agent.preface}\n{text}" if agent.preface else text


def briefing_lines(job: Job, session: str, has_its_files: bool, repaired_tasks: list[str]) -> Iterator[str]:
    """What an agent must know besides its prompt. `session` is the conversation that it goes on in, if any."""
    call = job.call
    if repaired_tasks and not session:
        yield f"The work that you are repairing was done for this task:\n{repaired_tasks[0]}"
        yield from (f"Another agent then added to it, for this task:\n{task}" for task in repaired_tasks[1:])
    if call.cut_short and call.cut_short[0].cut == Cut.FIELDS:
        yield f"The last reply could not be used, since {call.cut_short[0].note}. The work itself may be done already."
    elif call.cut_short:
        why = WHY_CUT_SHORT.get(call.cut_short[0].cut, "it was interrupted")
        files = "The files are as it left them, so go on from there." if has_its_files else "Its changes are gone."
        yield f"An earlier attempt at this task was cut short, because {why}. {files}"
    if call.conversation and not session:
        yield "The earlier conversation about this work could not be continued."
    if job.conflicts and "cause" not in job.node.names:
        yield f"Other work has been merged in. Resolve the conflict markers in: {listing(job.conflicts, 200)}"
    for message in call.messages:
        yield f"A message from the user, which goes before the task where they differ:\n{message}"


def pose_question(values: Placeholders) -> tuple[str, str]:
    """What a person is asked, and the hash that binds their answer to it, to its files and to its code."""
    job = values.job
    results = {name: need.result for name, need in job.needs.items() if need.result}
    files = [results[name].sha for name, part in job.node.refs.values() if part == "path" and name in results]
    trees = [result.tree for result in results.values() if result.tree]

    # The same output gets a new path when it is made again, and the same code another worktree.
    steady_text = question_text(Placeholders(job, values.facts, {}))
    parts = (re.sub(r"\.\d+\.(out|err)\b", "", steady_text), files, job.given.tree, trees, list(job.asking.edits))
    earlier = job.asking.earlier
    was_asked_in_format_1 = earlier is not None and earlier.question == old_digest(*parts)
    return question_text(values), old_digest(*parts) if was_asked_in_format_1 else digest(*parts)


def question_text(values: Placeholders) -> str:
    text = render_task(values).rstrip("\n") + "\n"
    if objections := values.job.asking.objections:
        text += "\n".join(["", OBJECTIONS, *(line.replace("-->", "->") for line in objections), "-->\n"])
    return text
