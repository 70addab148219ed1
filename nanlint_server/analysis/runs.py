"""Runs of consecutive nodes. One that an edit does not reach is replayed whole, not node by node."""

from collections.abc import Iterator, Mapping
from itertools import chain, filterfalse
from operator import attrgetter
from typing import NamedTuple

from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import Node
from nanlint_server.ops.events import Event, Inferred

_LONGEST = 64
# A new run this short takes in the next one, so that edits do not grind runs down to single nodes.
_SHORTEST = 16
# Enough for the rounds of a loop, or for a line that is broken and mended again.
_REPLAYS = 4
_INPUTS, _OUTPUTS, _GRAPHS = map(attrgetter, ("inputs", "outputs", "attributes.graphs"))


class Broadcasts:
    """Those of one run, by their nodes' places there. Hashed by identity, to be the key of a judgement."""

    __slots__ = ("found",)

    def __init__(self, steps: list[Inferred]) -> None:
        self.found = [(at, step.broadcast) for at, step in enumerate(steps) if step.broadcast]


class Replay(NamedTuple):
    """What walking a run added to its scope."""

    facts: dict[str, Fact]
    steps: list[Inferred]
    events: list[tuple[int, Event]]  # by the node's place in the run
    broadcasts: Broadcasts
    cost: int


class NodeRun:
    __slots__ = ("defined", "free", "holds_graphs", "nodes", "replays", "tails")

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        outputs = list(map(_OUTPUTS, nodes))
        defined = dict.fromkeys(chain.from_iterable(outputs))
        has_unnamed = "" in defined or () in outputs
        defined.pop("", None)
        self.holds_graphs = any(map(_GRAPHS, nodes))
        read = set(chain.from_iterable(map(Node.reads if self.holds_graphs else _INPUTS, nodes)))
        self.defined = defined.keys()  # in order
        self.free = tuple(read.difference(defined))  # the names that it reads and does not define
        # Every node of the run is in use if these names are, given that no name is defined twice or read
        # ahead. None stands for a result with no name.
        self.tails = (*filterfalse(read.__contains__, defined), *[None] * has_unnamed)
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
