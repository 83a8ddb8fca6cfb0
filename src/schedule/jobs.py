"""What the schedule asks a worker to do.

A `Job` is frozen, and holds all that the worker needs to know of the run. So a worker never reads the state, and the
state may change while it works.
"""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from ..journal.results import NO_CODE, Code, Event, Result
from ..spec.agents import Agent
from ..spec.model import Node


class Task(Enum):
    RUN = "run the node's process"
    ASK = "put the question to a person, or take their answer"
    IDLE = "pass the code on, having nothing to do"
    ADOPT = "pass a person's commit on, as the node's own"
    REFUSE = "fail without running"
    OPEN = "work out a group's items or goal"
    JOIN = "make a group's result from those of its steps"
    MERGE = "merge some commits"
    HASH = "hash the node's `inputs`"


class Need(NamedTuple):
    """One of a node's needs, as it has ended."""

    address: str
    result: Result | None  # None if it was skipped
    codes: Sequence[Code]  # what it passes on; several, if it was skipped before they were merged
    is_excused: bool = False
    is_human: bool = False


class Replay(NamedTuple):
    """A command above that left ignored files, and that runs again first in a worktree which lacks them."""

    id: str
    job: Job


class Asking(NamedTuple):
    """What an ASK job needs."""

    answer: Event | None = None
    earlier: Result | None = None  # its latest result
    objections: Sequence[str] = ()
    edits: Sequence[int] = ()  # the jobs above that changed the checkout


class Part(NamedTuple):
    """A step whose result goes into its group's."""

    place: int  # from 1
    result: Result
    job: Job  # the one that it had, or would have had


class Joining(NamedTuple):
    """What a JOIN job needs."""

    parts: Sequence[Part] = ()
    code: Code = NO_CODE  # theirs, merged; unless they compete
    culprits: Sequence[Result] = ()  # the failures that make the group fail
    ending: Mapping[str, Any] = {}  # fields of the result that follow from the steps alone
    manual: Mapping[str, str] = {}  # each commit by a person, and the one that they put it on


class Call(NamedTuple):
    """What a RUN job needs to call an agent."""

    name: str = ""  # chosen when the job starts
    program: Agent | None = None
    account: str = ""
    task: str = ""  # see `Result`
    cut_short: Sequence[Result] = ()  # the attempts at this task since it last had its say, the latest first
    continues: Result | None = None  # of the node whose conversation it is to go on in
    conversation: Result | None = None  # the one of all those that the chosen agent can go on with
    usage_so_far: Mapping[str, Any] = {}  # of that conversation
    messages: Sequence[str] = ()
    repairs: Sequence[Result] = ()  # of the agents whose work it was sent to repair
    reply: Result | None = None  # it has answered already, and only geng's part is to be done again
    usd_left: float = 0.0  # 0 without a budget


class Job(NamedTuple):
    task: Task
    address: str
    node: Node
    number: int = 0  # given when it starts
    why: str = ""  # it has to run

    # When its result stands: see `Result`
    key: str = ""
    content: str = ""
    basis: str = ""
    about: str = ""
    seed: str = ""  # of a group: what the results inside it stand on
    last_pass: Result | None = None

    # Its code
    given: Code = NO_CODE
    base: str = ""  # `{base}`: the commit that its work is measured from
    conflicts: Sequence[str] = ()  # the files that hold markers
    must_differ_from: Sequence[str] = ()  # the bases of the nodes with `must_change`, from here up
    has_met_must_change: bool = False  # it reworks its own pass, and may find nothing to change
    above: Sequence[Replay] = ()
    merge: Sequence[str] = ()  # of a MERGE job

    # What its placeholders stand for
    vars: Mapping[str, str] = {}
    needs: Mapping[str, Need] = {}
    item: str | None = None
    item_key: str = ""  # names the items that it is in, wherever they stand in their lists
    cause: Sequence[Result] = ()
    earlier_rounds: Sequence[str] = ()
    round: int = 0
    ignored: Sequence[str] = ()  # with a cause: the ignored files that agents wrote, which no gate has seen

    # How it runs
    attempt: int = 1
    cuts: Mapping[str, int] = {}  # see `Result`
    not_before: float = 0.0
    alone: bool = False  # no other job may run beside it
    to_route: Sequence[int] = ()  # exit codes in `ok_exit` that are to take their route first
    is_watched: bool = False  # its changes to the checkout are noted
    refusal: Mapping[str, Any] = {}  # of a REFUSE job: the `note` and `name` of its failure
    note: str = ""  # of an IDLE job
    call: Call = Call()
    asking: Asking = Asking()
    joining: Joining = Joining()

    @property
    def takes_slot(self) -> bool:
        return self.task is Task.RUN or (self.task is Task.JOIN and bool(self.node.score and self.joining.parts))

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it only works out what is known already, so that it goes ahead even in a graph that has halted."""
        return not self.takes_slot and self.task in (Task.IDLE, Task.ADOPT, Task.JOIN, Task.MERGE, Task.HASH)
