"""Runs of consecutive nodes. One that an edit does not reach is replayed whole, not node by node."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from nanlint_server.ir.graph import Node
from nanlint_server.ops.facts import Fact
from nanlint_server.ops.step import Event, Step

_LONGEST = 64
# A new run this short takes in the next one, so that edits do not grind runs down to single nodes.
_SHORTEST = 16
# Enough for the rounds of a loop, or for a line that is broken and mended again.
_OUTCOMES = 4


class Outcome(NamedTuple):
    """What walking a run added to its scope."""

    facts: dict[str, Fact]
    steps: list[Step]
    events: list[tuple[int, Event]]  # by the node's place in the run
    cost: int


class Run:
    __slots__ = ("defined", "free", "nodes", "outcomes", "tails")

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.defined = frozenset(chain.from_iterable([node.outputs for node in nodes])) - {""}
        free: set[str] = set()
        tails: set[str | None] = set()
        for node in reversed(nodes):
            if free.isdisjoint(node.outputs) or "" in node.outputs:
                tails.update([name or None for name in node.outputs] or [None])
            free.difference_update(node.outputs)
            free.update(node.reads() if node.attributes.graphs else node.inputs)
        self.free = tuple(free)  # the names that it reads before it defines them
        self.tails = tails  # every node of the run is in use if these names are
        self.outcomes: dict[object, Outcome] = {}

    def keep(self, key: object, outcome: Outcome) -> None:
        self.outcomes.pop(key, None)
        self.outcomes[key] = outcome
        if len(self.outcomes) > _OUTCOMES:
            del self.outcomes[next(iter(self.outcomes))]

    def forget_older(self) -> None:
        self.outcomes = dict(list(self.outcomes.items())[-1:])


def cut(nodes: list[Node], known: Mapping[Node, Run]) -> Iterator[Run]:
    """Divides nodes into runs, taking those in `known`, by first node, wherever they still stand."""
    start = 0
    while start < len(nodes):
        run = known.get(nodes[start])
        if run is None or run.nodes != nodes[start : start + len(run.nodes)]:
            ends = range(start + _SHORTEST, min(start + _LONGEST + _SHORTEST, len(nodes))) if known else ()
            run = Run(nodes[start : next((end for end in ends if nodes[end] in known), start + _LONGEST)])
        yield run
        start += len(run.nodes)
