"""Views of a graph's wiring, for matching it with another's."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from nanlint_server.ir.graph import Graph, Node
from nanlint_server.jobs.parity.precisions import is_converter
from nanlint_server.ops.resolved import entry_of

# Each value gets a bit for each landmark, so their number is capped.
_MOST_LANDMARKS = 1024


class Wires:
    """A graph seen past the ops that only pass a value on: copies, casts and quantisers."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._origins: dict[str, str] = {}
        self.producers: dict[str, Node] = {}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if _passes_on(node):
                self._origins[node.outputs[0]] = self.origin(node.inputs[0])
                continue
            self.producers.update(dict.fromkeys(node.outputs, node))
            for name in dict.fromkeys(self.operands(node)):
                self.readers[name].append(node)

    def origin(self, name: str) -> str:
        return self._origins.get(name, name)

    def operands(self, node: Node) -> list[str]:
        return [self.origin(name) for name in node.inputs]

    def sole_readers(self, key: Callable[[Graph, str], Hashable]) -> dict[Hashable, Node]:
        """The weights that one node reads, by a key that no other weight has."""
        found: dict[Hashable, list[Node]] = defaultdict(list)
        for name in self.graph.initializers:
            found[key(self.graph, name)] += self.readers.get(name, ())
        return {each: nodes[0] for each, nodes in found.items() if each is not None and len(nodes) == 1}


def _passes_on(node: Node) -> bool:
    entry = entry_of(node)
    copies = entry.move is not None and entry.move.in_order and entry.move.in_place
    return bool(node.inputs and node.outputs) and (entry.casts or copies or is_converter(entry))


class Landmarks:
    """Trusted pairs. No other pair may come before one in a graph, and after it in the other."""

    def __init__(self, first: Graph, second: Graph, pairs: list[tuple[str, str]]) -> None:
        spread = pairs[:: len(pairs) // _MOST_LANDMARKS + 1]
        self._mine = _around(first, (name for name, _ in spread))
        self._theirs = _around(second, (other for _, other in spread))

    def allow(self, name: str, other: str) -> bool:
        (before, after), (other_before, other_after) = self._mine, self._theirs
        return not (before[name] & other_after[other] or after[name] & other_before[other])


def _around(graph: Graph, marks: Iterable[str]) -> tuple[dict[str, int], dict[str, int]]:
    """For each value, the marks that lead to it and those that it leads to, as sets of bits."""
    bits = {name: 1 << number for number, name in enumerate(marks)}
    before: dict[str, int] = defaultdict(int, bits)
    after: dict[str, int] = defaultdict(int, bits)
    edges = [
        (operand, result)
        for node in graph.nodes
        if not entry_of(node).reads_sizes
        for operand in filter(None, node.reads())
        for result in filter(None, node.outputs)
    ]
    for operand, result in edges:
        before[result] |= before[operand]
    for operand, result in reversed(edges):
        after[operand] |= after[result]
    return before, after
