"""Runs of consecutive nodes. One that an edit does not reach is replayed whole, not node by node."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import Node
from nanlint_server.ops.events import Event, Inferred

_LONGEST = 64
# A new run this short takes in the next one, so that edits do not grind runs down to single nodes.
_SHORTEST = 16
# Enough for the rounds of a loop, or for a line that is broken and mended again.
_REPLAYS = 4


class Replay(NamedTuple):
    """What walking a run added to its scope."""

    facts: dict[str, Fact]
    steps: list[Inferred]
    events: list[tuple[int, Event]]  # by the node's place in the run
    cost: int


class NodeRun:
    __slots__ = ("defined", "free", "nodes", "outer", "replays", "tails")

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
        self.outer = free  # the same, to look one up in
        self.tails = tails  # every node of the run is in use if these names are
        self.replays: dict[object, Replay] = {}

    def keep(self, key: object, replay: Replay) -> None:
        self.replays.pop(key, None)
        self.replays[key] = replay
        if len(self.replays) > _REPLAYS:
            del self.replays[next(iter(self.replays))]

    def forget_older(self) -> None:
        self.replays = dict(list(self.replays.items())[-1:])


def cut(nodes: list[Node], known: Mapping[Node, NodeRun]) -> Iterator[NodeRun]:
    """Divides nodes into runs, taking those in `known`, by first node, wherever they still stand."""
    start = 0
    while start < len(nodes):
        run = known.get(nodes[start])
        if run is None or run.nodes != nodes[start : start + len(run.nodes)]:
            ends = range(start + _SHORTEST, min(start + _LONGEST + _SHORTEST, len(nodes))) if known else ()
            run = NodeRun(nodes[start : next((end for end in ends if nodes[end] in known), start + _LONGEST)])
        yield run
        start += len(run.nodes)
