"""What the journal knows of each node.

A `Row` belongs to a node, or to one item of a list. An item is known by its text and occurrence; its address, such as
`steps/2`, is only its present place. Each row has a *shape*, which is the part of the spec that the journal keeps, so
that a run can be read after its spec has changed.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from ..spec.model import HUMAN, Graph, Node
from .joins import JOIN_RULES
from .results import Event, Result, Status

Shape = dict[str, Any]
NOT_FOR_ITEMS = ("needs", "sources", "builds_on", "visits", "on", "out", "join", "standby", "description", "when")


class Row:
    def __init__(self) -> None:
        self.address = ""
        self.shape: Shape = {}
        self.parent: Row | None = None
        self.children: list[Row] = []
        self.known: dict[Hashable, Row] = {}  # every child that it has ever had
        self.dependents: list[Row] = []

        self.status = Status.PENDING
        self.note = ""
        self.started: Event | None = None  # while its job runs: the `start` event, with what `alive` has added
        self.opened: Event | None = None  # of a group: its latest `open` event
        self.result: Result | None = None  # the one that counts now
        self.last_pass: Result | None = None
        self.since = 0  # the job from which on its dependents have been given what they are given now
        self.jobs: list[Result] = []  # all that it has had
        self.replies: dict[str, Result] = {}  # of an agent in a worktree: the latest for each content

        self.sent: list[Event] = []  # the rounds that were sent back to it
        self.rounds = 0  # how many of those count against `max_rounds`
        self.redone = 0  # how often a person has asked for it to run again
        self.final = False  # its failure ended a run, so it is no longer on its way along a route
        self.answer: Event | None = None
        self.messages: list[str] = []  # from `geng tell`, until the agent has answered them
        self.torn_down = False  # its `teardown` has run since it last did

    def sibling(self, name: str) -> str:
        """The address of another node of the same graph."""
        return f"{self.parent.address}/{name}" if self.parent else name


def flatten(rows: Iterable[Row]) -> Iterator[Row]:
    """Some rows, each followed by all the rows inside it."""
    for row in rows:
        yield row
        if row.children:
            yield from flatten(row.children)


def groups_around(row: Row) -> list[Row]:
    """The groups that a row is inside, from the nearest out."""
    return [row.parent, *groups_around(row.parent)] if row.parent else []


def outline(graph: Graph) -> dict[str, Shape]:
    return {node.id: shape_of(node, graph) for node in graph.nodes.values()}


def shape_of(node: Node, graph: Graph) -> Shape:
    """A key that is missing from a shape is false or empty."""
    shape: Shape = {
        "needs": node.needs,
        "gate": node.gate,
        "agent": node.agent,
        "paid": node.is_paid,
        "standby": node.standby,
        "when": bool(node.conditions),
        "on": node.on,
        "sources": node.sources,
        "builds_on": node.builds_on,
        "visits": node.code_named,
        "out": node.out,
        "description": node.description,
    }
    if node.carries_code:
        shape["role"] = node.role.value
    if node.has_items:
        shape["join"] = node.join
    if node.agent == HUMAN:
        shape["exits"] = graph.exits
    if node.inner:
        shape["graph"] = outline(node.inner)
        shape["last"] = node.inner.last
    present = {name: value for name, value in shape.items() if value}
    return {"command": node.run or node.prompt[:500], **present}


def item_shapes(group: Shape, items: Sequence[str]) -> Iterator[tuple[Hashable, str, Shape]]:
    """For each item of a list: what it is known by, its place, and its shape."""
    common = {name: value for name, value in group.items() if name not in NOT_FOR_ITEMS}
    seen = Counter[str]()
    for place, text in enumerate(items, 1):
        seen[text] += 1
        shape = {**common, "item": text}
        if JOIN_RULES[group["join"]].is_in_order and place > 1:
            shape["needs"] = [str(place - 1)]
        yield (text, seen[text]), str(place), shape


def node_shapes(shapes: dict[str, Shape]) -> Iterator[tuple[Hashable, str, Shape]]:
    """The same for the nodes of a graph, which are known by their names."""
    return ((name, name, shape) for name, shape in shapes.items())


def objections(rows: Iterable[Row]) -> list[str]:
    """A line for each named exit that `ok_exit` let pass. A group that only hands one on gets no line of its own."""
    lines = []
    for row in flatten(rows):
        if row.result and has_objection(row) and not any(map(has_objection, row.children)):
            failures = [step.result for step in row.children if step.result and step.status is Status.FAIL]
            brief = (failures[-1] if failures else row.result).brief
            name = "" if f": {row.result.name}: " in brief else row.result.name  # `geng prove` says it itself
            lines.append(": ".join(filter(None, (row.address, name, brief))))
    return lines


def has_objection(row: Row) -> bool:
    return row.status is Status.OK and row.result is not None and bool(row.result.name)


def is_answered(row: Row) -> bool:
    """Whether a person has answered the question that a row now asks."""
    return bool(row.result and row.answer and row.answer["question"] == row.result.question)
