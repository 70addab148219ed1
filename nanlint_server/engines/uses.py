"""What a graph does with a value. That says which inputs are valid and which weights are plausible."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.ir.graph import Graph, Model, Node, graphs_of
from nanlint_server.ops.families import CASTS, MOVES, SCATTERS, SIZE_ONLY

# Their first operand's values reach their results unchanged, or as good as.
_PASS_FIRST = (MOVES - SCATTERS) | CASTS | {"Dropout", "ReduceMax", "ReduceMin"}


class Use(NamedTuple):
    node: Node
    slot: int
    graph: Graph  # the one that holds the node
    through: tuple[str, ...]  # the ops that passed the value on to it


class Uses:
    def __init__(self, model: Model) -> None:
        self._functions = {function.key: function.graph for function in model.functions}
        self._readers: dict[tuple[Graph, str], list[tuple[Node, int, Graph]]] = defaultdict(list)
        for placed in graphs_of(model):
            for node in placed.graph.nodes:
                for slot, name in enumerate(node.inputs):
                    owner = placed
                    while owner.parent and name in owner.graph.free_names:
                        owner = owner.parent
                    self._readers[owner.graph, name].append((node, slot, placed.graph))

    def of(self, graph: Graph, name: str, also: frozenset[str] = frozenset()) -> Iterator[Use]:
        """The ops that compute with the value, past those that only move it and past the ops in `also`."""
        pending: list[tuple[Graph, str, tuple[str, ...]]] = [(graph, name, ())]
        seen = {(graph, name)}
        for owner, current, through in pending:
            for node, slot, holder in self._readers.get((owner, current), ()):
                onward = self._onward(node, slot, holder, also)
                if not onward and node.op not in SIZE_ONLY:
                    yield Use(node, slot, holder, through)
                for found in onward:
                    if found not in seen:
                        seen.add(found)
                        pending.append((*found, (*through, node.op)))

    def _onward(self, node: Node, slot: int, graph: Graph, also: frozenset[str]) -> list[tuple[Graph, str]]:
        body = self._functions.get((node.domain, node.op, node.overload))
        if node.op in ("Scan", "SequenceMap") or (node.op == "Loop" and slot >= 2):
            body = node.attributes.values.get("body")
        if body:
            return [(body, value.name) for value in body.inputs[slot : slot + 1]]
        passes = node.op == "Concat" or node.op in also or (node.op == "Where" and slot > 0)
        if passes or (slot == 0 and node.op in _PASS_FIRST):
            return [(graph, name) for name in node.outputs if name]
        return []


def needs_positive(use: Use) -> bool:
    """Whether the op has no finite result for zero or for a negative value in this slot."""
    return (use.node.op, use.slot) in {
        ("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Div", 1), ("Mod", 1), ("BatchNormalization", 4),
    }  # fmt: skip
