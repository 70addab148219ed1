"""Which value of the second side each value of the first is compared with, and what lies between pairs."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nanlint_server.ir.graph import Graph, Node, Site
from nanlint_server.ops.resolved import entry_of, is_constant

Path = tuple[tuple[int, str], ...]  # the index and the attribute of each node that holds the next graph


class Slot(NamedTuple):
    """One result of one node."""

    path: Path
    name: str


class Member(NamedTuple):
    """One half of a pair."""

    slot: Slot
    node: Node
    start: int | None
    position: int  # the index, in the main graph, of its node or of the node that holds it
    graph: Graph

    @property
    def site(self) -> Site:
        return Site(self.node, self.start)


class Pair(NamedTuple):
    first: Member
    second: Member
    is_guess: bool  # the two may never have been meant to be equal

    def turned(self) -> "Pair":
        return Pair(self.second, self.first, self.is_guess)


@dataclass
class Pairing:
    pairs: dict[Slot, Pair] = field(default_factory=dict)  # by the first member's slot
    outputs: list[int | None] = field(default_factory=list)  # for each output, its place in the second graph
    only_first: list[str] = field(default_factory=list)
    only_second: list[str] = field(default_factory=list)


def results_of(graph: Graph) -> dict[str, int]:
    """The values that the file names, each with the index of its node."""
    return {
        name: i for i, node in enumerate(graph.nodes) if not node.is_inner for name in node.outputs if name
    }


def member_of(graph: Graph, index: int, name: str, path: Path = (), base: int | None = 0) -> Member:
    start = graph.nodes.start(index, base)
    return Member(Slot(path, name), graph.nodes[index], start, path[0][0] if path else index, graph)


class Segment(NamedTuple):
    """The ops that compute a paired value from the paired values before it."""

    nodes: dict[Slot, Node]  # by the result that is needed of each; constants are left out
    sources: list[Slot]

    @property
    def size(self) -> int:
        return len(set(self.nodes.values()))

    def ops(self) -> list[str]:
        """As the file spells them, the last first."""
        return [node.spelling for node in dict.fromkeys(self.nodes.values()) if not node.is_inner]


class Segments:
    def __init__(self, graph: Graph, paired: Container[Slot]) -> None:
        self.paired = paired
        self._graphs: dict[Path, Graph] = {(): graph}
        self._producers: dict[Path, dict[str, int]] = {}

    def of(self, slot: Slot) -> Segment:
        segment, pending, seen = Segment({}, []), [slot], {slot}
        for current in pending:
            index = self.producers(current.path).get(current.name)
            if index is None:
                continue
            node = self._graphs[current.path].nodes[index]
            if not is_constant(node):
                segment.nodes[current] = node
            for operand in self.operands(current.path, index, node):
                if operand not in seen:
                    seen.add(operand)
                    (segment.sources if operand in self.paired else pending).append(operand)
        return segment

    def producers(self, path: Path) -> dict[str, int]:
        if path not in self._producers:
            if path:
                self.producers(path[:-1])
                holder = self._graphs[path[:-1]].nodes[path[-1][0]]
                self._graphs[path] = dict(holder.attributes.graphs)[path[-1][1]]
            nodes = self._graphs[path].nodes
            self._producers[path] = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
        return self._producers[path]

    def operands(self, path: Path, index: int, node: Node) -> Iterator[Slot]:
        """The values whose errors can reach the node's results."""
        if entry_of(node).reads_sizes:
            return
        for name in filter(None, node.inputs):
            yield from self.defining(path, name)
        for attribute, body in node.attributes.graphs:
            for value in body.outputs:
                yield from self.defining((*path, (index, attribute)), value.name)

    def defining(self, path: Path, name: str) -> Iterator[Slot]:
        """The computed value that a name means. The input of a body stands for its holder's operands."""
        if name in self.producers(path):
            yield Slot(path, name)
        elif path and any(value.name == name for value in self._graphs[path].inputs):
            for operand in filter(None, self._graphs[path[:-1]].nodes[path[-1][0]].inputs):
                yield from self.defining(path[:-1], operand)
        elif path:
            yield from self.defining(path[:-1], name)
