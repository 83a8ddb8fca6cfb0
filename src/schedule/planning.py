"""The job that a step has to do, unless a result already stands for it."""

from collections.abc import Sequence

from ..base.hashing import digest
from ..base.text import listing
from ..journal.results import Code, Event, Result, Status
from ..journal.rows import objections
from ..journal.state import State
from ..replies.fields import condition_holds
from ..spec.model import HUMAN, Node, Role
from .failures import exits_to_route
from .jobs import Asking, Call, Job, Need, Task
from .keys import Key, basis_of, is_keyed_on_content, policy_of, recipe_of, seed_of, seen_by_agent
from .merges import base_under, merged, on_present_base
from .rounds import earlier_rounds, is_manual_commit, is_rework, round_for
from .steps import Outcome, Step, owners_of, steps_above, steps_within

MOST_TASKS_TOLD = 3  # to a fixer, of the writers above it


def plan_job(step: Step, handed: Outcome, state: State, setup: str) -> Job:
    """`handed` is what the step's needs hand to it, and `setup` a hash of how worktrees are prepared."""
    basis = basis_of(step, handed)
    sent = round_for(step, basis)
    cause = cause_of(step, handed, sent, state)
    task, note = choose_task(step, sent, cause)
    key = key_of(step, task, handed, sent, setup)
    job = Job(
        task,
        step.row.address,
        step.node,
        key=str(key),
        basis=basis,
        last_pass=step.row.last_pass,
        vars=step.scope.vars,
        needs=needs_of(step, handed),
        item=step.item,
        item_key=step.item_key,
        cause=cause,
        earlier_rounds=earlier_rounds(step) if sent else (),
        round=step.row.rounds,
        note=note,
    )
    job = with_given(job, step, handed, sent, state)
    if refusal := find_refusal(job, handed, sent):
        return job._replace(task=Task.REFUSE, refusal=refusal)
    if task is Task.RUN:
        return with_process(job, step, handed, key, sent, state)
    if task is Task.ASK:
        return job._replace(asking=asking_of(step))
    if task is Task.OPEN:
        return job._replace(seed=seed_of(step, key))
    return job


def cause_of(step: Step, handed: Outcome, sent: Event | None, state: State) -> Sequence[Result]:
    """The failures that were sent to a step. What was sent to a list is sent to each item."""
    cause = [state.results[number] for number in sent["senders"]] if sent else []
    cause += [sender.result for sender in handed.senders if sender.result]
    if step.item is not None and step.scope.opening and not cause:
        return step.scope.opening.cause
    return cause


def choose_task(step: Step, sent: Event | None, cause: Sequence[Result]) -> tuple[Task, str]:
    """What kind of job a step gets, and a note if it is idle for a reason worth telling."""
    node = step.node
    if sent and is_manual_commit(sent) and takes_commit_as_it_is(step, cause):
        return Task.ADOPT, ""
    if node.standby and not cause and not (sent and is_rework(sent)):
        return Task.IDLE, ""
    for condition in node.conditions:
        result = step.scope.named[condition.need].result
        if not (result and condition_holds(condition, result.fields)):
            return Task.IDLE, f"its `when` does not hold for {condition.need}.{condition.field}"
    if node.is_group:
        return Task.OPEN, ""
    return Task.ASK if node.agent == HUMAN else Task.RUN, ""


def takes_commit_as_it_is(step: Step, cause: Sequence[Result]) -> bool:
    """Whether a person's commit is a step's result. If not, it starts from that, as a check or a service must."""
    node = step.node
    was_sent_to = bool(cause) and step.item is None  # an item's cause may be that of its list
    may_hold_checks = node.is_check or (node.is_group and not node.standby)
    return node.role is Role.WRITER and not (was_sent_to or may_hold_checks or node.teardown)


def key_of(step: Step, task: Task, handed: Outcome, sent: Event | None, setup: str) -> Key:
    node = step.node
    round_number = sent["job"] if sent else 0
    if task is Task.IDLE:
        return Key("idle", node.role.value, handed.upstream, digest(round_number))
    senders = [sender.settled.id for sender in handed.senders]
    trigger = digest(round_number, step.row.redone, senders, step.inputs)
    return Key(recipe_of(node, step.scope.vars), policy_of(node, setup), handed.upstream, trigger)


def needs_of(step: Step, handed: Outcome) -> dict[str, Need]:
    needs = {}
    for name in step.node.needs:
        need = step.scope.named[name]
        is_excused = not need.passed and need.blocked_by <= handed.excused
        needs[name] = Need(need.row.address, need.result, need.settled.codes, is_excused, need.node.agent == HUMAN)
    return needs


def with_given(job: Job, step: Step, handed: Outcome, sent: Event | None, state: State) -> Job:
    """Add the code that a job starts from."""
    codes = handed.codes
    if codes and sent and sent["start"]:
        codes = [Code(commit, "", base) for commit, base in sent["start"]]
    given, conflicts = merged(codes, state)
    about = ""
    if job.task is Task.RUN and step.node.is_check:
        about = judged_on(step, state)
        if codes and about and not conflicts:
            given, conflicts = on_present_base(given, state)
    base = base_under(step, given, state)
    must_differ_from = sorted(handed.must_differ_from | ({base} if step.node.must_change else set()))
    return job._replace(given=given, base=base, conflicts=conflicts, about=about, must_differ_from=must_differ_from)


def judged_on(step: Step, state: State) -> str:
    """What a check has to be done again for, apart from its key. A moved base pays for no agent again."""
    node = step.node
    if node.carries_code:
        return "" if node.is_paid else state.bases[-1]
    edits = 0 if node.inputs else state.edits
    return digest(edits, [owner.inner.handed.upstream for owner in owners_of(step) if owner.inner])


def starts_in_conflict(job: Job, sent: Event | None) -> bool:
    """A node that is sent a conflict, or a rework, starts in the merge though that holds markers."""
    return any(result.name == "conflict" for result in job.cause) or (sent is not None and is_rework(sent))


def find_refusal(job: Job, handed: Outcome, sent: Event | None) -> dict[str, str]:
    """Why a job fails before it starts, if it does."""
    if job.conflicts and not starts_in_conflict(job, sent):
        return {"name": "conflict", "note": f"the code that it needs does not merge, in {listing(job.conflicts)}"}
    if job.task is Task.RUN and job.node.leaves_checkout and handed.checkout_changes:
        remedy = "which a worktree would leave behind; set isolate = true there"
        return {"name": "denied", "note": f"{handed.checkout_changes}, {remedy}"}
    return {}


def with_process(job: Job, step: Step, handed: Outcome, key: Key, sent: Event | None, state: State) -> Job:
    """Add what only a RUN job needs."""
    node = step.node
    conflicts = [*job.conflicts, *(path for result in job.cause for path in result.conflicts)]
    content = ""
    task = digest(key.recipe, key.upstream, step.row.redone)
    if is_keyed_on_content(node):
        task = digest(key.recipe, seen_by_agent(step, [job.given]), step.row.redone, step.inputs)
        failures = [(sender.result.sha, sender.result.signature) for sender in handed.senders if sender.result]
        content = digest(task, sent and sent["job"], failures, "base" in node.names and job.given.work.base)
    return job._replace(
        content=content,
        has_met_must_change=bool(sent and sent.get("had_passed")),
        conflicts=list(dict.fromkeys(conflicts)),
        above=() if node.is_paid or (sent and sent["start"]) else handed.above,
        ignored=ignored_by_gates(step) if job.cause else (),
        to_route=exits_to_route(step, state),
        is_watched=any(each.node.watched for each in (step, *owners_of(step))),
        call=call_of(step, task, sent, bool(job.cause or sent), state),
    )


def ignored_by_gates(step: Step) -> list[str]:
    """The files that git ignores, which a step or the agents above it have written."""
    results = [other.result for other in steps_within(steps_above(step)) if other.node.is_paid]
    results.append(step.row.last_pass)
    return sorted({path for result in results if result for path in result.ignored})


def call_of(step: Step, task: str, sent: Event | None, is_repair: bool, state: State) -> Call:
    node = step.node
    continued = step.scope.named.get(node.continues)
    continues = continued.result if continued else None
    if sent and is_rework(sent):
        continues = state.results[sent["continues"]]
    return Call(
        task=task,
        cut_short=attempts_cut_short(step, task),
        continues=continues,
        messages=tuple(step.row.messages),
        repairs=work_to_repair(step) if is_repair and node.is_paid and node.standby else (),
    )


def attempts_cut_short(step: Step, task: str) -> list[Result]:
    """The attempts at a task since the node last had its say, the latest first."""
    found = []
    for result in reversed(step.row.jobs):
        if result.task != task or (result.began and not result.cut):
            break
        if result.began:
            found.append(result)
    return found


def work_to_repair(step: Step) -> list[Result]:
    """The results of the nearest agents above that did the work, whose tasks a fixer has to know; earliest first."""
    results = [other.result for other in steps_above(step) if other.result and wrote_the_work(other.node)]
    done = [result for result in results if result.status is Status.OK]
    with_code = [result for result in done if result.commit]
    return list(reversed(with_code[:MOST_TASKS_TOLD])) or done[:1]


def wrote_the_work(node: Node) -> bool:
    return node.is_paid and node.role is not Role.JUDGE and not (node.standby or node.verdicts or node.is_group)


def asking_of(step: Step) -> Asking:
    above = steps_above(step)
    results = [other.result for other in above if other.result]
    return Asking(
        answer=step.row.answer,
        earlier=step.row.result,
        objections=objections(other.row for other in above),
        edits=sorted(result.job for result in results if result.checkout_changes),
    )
