"""Matches the values of two graphs by what the files say: names, labels, wiring and equal ops."""

from collections import ChainMap, Counter
from collections.abc import Hashable

from nanlint_server.ir.graph import Graph, Node
from nanlint_server.jobs.parity.pairs import results_of
from nanlint_server.ops.resolved import is_constant
from nanlint_server.transforms.editing import defined_in
from nanlint_server.transforms.signature import operation_key, tensor_key


class Matcher:
    """`known` holds the pairs so far, those of the graphs around included.

    In `numbered` graphs a name says only where a statement stands.
    """

    def __init__(self, first: Graph, second: Graph, known: ChainMap[str, str], numbered: bool) -> None:
        self.first, self.second, self.known, self.numbered = first, second, known, numbered
        self.mine, self.theirs = results_of(first), results_of(second)
        self.taken = set(known.maps[0].values())
        self.guessed: set[str] = set()

    def match(self) -> None:
        self.by_label() if self.numbered else self.by_name(self.namesakes())
        self.by_layout()

    def by_layout(self) -> None:
        if self.mine.keys() - self.known.maps[0].keys():
            self.by_position()
            self.by_operation()
            if self.numbered:
                self.by_number()

    def is_free(self, name: str, other: str) -> bool:
        return bool(name and other) and name not in self.known.maps[0] and other not in self.taken

    def add(self, name: str, other: str, is_guess: bool = False) -> None:
        if self.is_free(name, other):
            self.known[name] = other
            self.taken.add(other)
            self.guessed.update([name] * is_guess)

    def namesakes(self) -> list[str]:
        theirs = set(defined_in(self.second))
        return [name for name in defined_in(self.first) if name in theirs]

    def by_name(self, names: list[str]) -> None:
        # A value that a transform kept is its own partner, though others were merged into it.
        for name in names:
            self.known.maps[0].setdefault(name, name)
            self.taken.add(self.known[name])

    def by_label(self) -> None:
        first, second = _labelled(self.first), _labelled(self.second)
        for label in first.keys() & second.keys():
            self.add(first[label], second[label])

    def by_position(self) -> None:
        if wiring(self.first) != wiring(self.second):
            return
        nodes = list(zip(statements(self.first), statements(self.second), strict=True))
        is_guess = any(a.spelling != b.spelling for a, b in nodes)
        for a, b in nodes:
            for name, other in zip(a.outputs, b.outputs, strict=True):
                self.add(name, other, is_guess)
                if not is_guess and self.known.get(name) == other:
                    self.guessed.discard(name)

    def by_operation(self) -> None:
        """The same op on paired operands gives the same value, whatever else has changed."""
        mine, theirs = _stored(self.first), _stored(self.second)
        candidates: dict[Hashable, list[Node]] = {}
        for node in self.second.nodes:
            operands = tuple(theirs.get(name, name) for name in node.inputs)
            candidates.setdefault((operation_key(node), operands), []).append(node)
        for node in self.first.nodes:
            operands = tuple(name and (mine.get(name) or self.known.get(name)) for name in node.inputs)
            for other in candidates.get((operation_key(node), operands), ()):
                if other.is_inner == node.is_inner and self.taken.isdisjoint(other.outputs):
                    for name, twin in zip(node.outputs, other.outputs, strict=True):
                        self.add(name, twin, not self.guessed.isdisjoint(node.inputs))
                    break

    def by_number(self) -> None:
        """An edit by hand keeps the ids. A compiler pass numbers them afresh, and then they say nothing."""
        theirs = {node.value: node.lowering for node in statements(self.second)}
        for node in statements(self.first):
            twin = theirs.get(node.value)
            if twin and node.lowering and twin.operands == node.lowering.operands:
                is_in_step = all(self.known.get(name, name) == name for name in twin.operands)
                self.add(node.value, node.value if is_in_step else "", is_guess=True)


def statements(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if not node.is_inner]


def wiring(graph: Graph) -> list[Hashable]:
    """Which statement feeds which, without any name."""
    sources: dict[str, Hashable] = {}
    found: list[Hashable] = []
    for index, node in enumerate(statements(graph)):
        operands = node.lowering.operands if node.lowering else node.inputs
        found.append((tuple(map(sources.get, operands)), len(node.outputs)))
        sources.update((name, (index, slot)) for slot, name in enumerate(node.outputs) if name)
    return found


def _labelled(graph: Graph) -> dict[str, str]:
    labels = [(n.lowering.label, n.value) for n in statements(graph) if n.lowering and n.lowering.label]
    counts = Counter(label for label, _ in labels)
    return {label: name for label, name in labels if counts[label] == 1}


def _stored(graph: Graph) -> dict[str, Hashable]:
    """The small constants, by their content."""
    tensors = dict(graph.initializers)
    tensors.update(
        (node.outputs[0], node.attributes.values["value"])
        for node in graph.nodes
        if is_constant(node) and "value" in node.attributes.values
    )
    return {name: key for name, tensor in tensors.items() if (key := tensor_key(tensor)) is not tensor}
