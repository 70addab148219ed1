"""Decides which value of the second graph each value of the first is compared with."""

from collections import ChainMap, Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nanlint_server.ir.graph import Graph, Node, Site
from nanlint_server.ops.resolved import is_constant
from nanlint_server.transforms.editing import defined_in
from nanlint_server.transforms.signature import operation_key, tensor_key

Path = tuple[tuple[int, str], ...]  # the index and the attribute of each node that holds the next graph


class Slot(NamedTuple):
    """One result of one node."""

    path: Path
    name: str


class Partner(NamedTuple):
    slot: Slot
    site: Site
    position: int  # the index, in the main graph, of its node or of the node that holds it
    graph: Graph
    is_guess: bool  # the two may never have been meant to be equal


@dataclass
class Pairing:
    partners: dict[Slot, Partner] = field(default_factory=dict)
    outputs: list[int | None] = field(default_factory=list)  # for each output, its place in the second graph
    only_first: list[str] = field(default_factory=list)
    only_second: list[str] = field(default_factory=list)


def pair(first: Graph, second: Graph, renamed: Mapping[str, str], numbered: bool, nested: bool) -> Pairing:
    """`renamed` comes from a transform. In `numbered` graphs a name says only where a statement stands."""
    pairing = Pairing(outputs=pair_outputs(first, second, numbered))
    inputs = {value.public_name: value.name for value in second.inputs}
    known = {value.name: inputs[value.public_name] for value in first.inputs if value.public_name in inputs}
    for value, index in zip(first.outputs, pairing.outputs, strict=True):
        if index is not None:
            known.setdefault(value.name, second.outputs[index].name)
    matcher = _Matcher(first, second, ChainMap({**renamed, **known}), numbered)
    matcher.record(pairing, (), (), 0, nested)
    return pairing


def pair_outputs(first: Graph, second: Graph, numbered: bool) -> list[int | None]:
    """By name. An output whose name the other graph lacks altogether goes by position."""
    if numbered:
        return [index if index < len(second.outputs) else None for index in range(len(first.outputs))]
    places = {value.name: index for index, value in enumerate(second.outputs)}
    own = {value.name for value in first.outputs}
    known = set(defined_in(second))

    def by_position(index: int, name: str) -> int | None:
        is_free = len(first.outputs) == len(second.outputs) and second.outputs[index].name not in own
        return index if is_free and name not in known else None

    return [places.get(value.name, by_position(i, value.name)) for i, value in enumerate(first.outputs)]


def _results(graph: Graph) -> dict[str, int]:
    """The values that the file names, each with the index of its node."""
    return {
        name: i for i, node in enumerate(graph.nodes) if not node.is_inner for name in node.outputs if name
    }


class _Matcher:
    """Pairs the values of two graphs. `known` holds the pairs so far, those of the graphs around included."""

    def __init__(self, first: Graph, second: Graph, known: ChainMap[str, str], numbered: bool) -> None:
        self.first, self.second, self.known, self.numbered = first, second, known, numbered
        self.taken = set(known.maps[0].values())
        self.guessed: set[str] = set()
        if numbered:
            self.by_label()
        else:
            for name in set(defined_in(first)).intersection(defined_in(second)):
                self.add(name, name)
        if _results(first).keys() - known.maps[0].keys():
            self.by_position()
            self.by_operation()
            if numbered:
                self.by_number()

    def add(self, name: str, other: str, is_guess: bool = False) -> None:
        is_free = other not in self.taken or (name == other and not self.numbered)
        if name and other and is_free and name not in self.known.maps[0]:
            self.known[name] = other
            self.taken.add(other)
            self.guessed.update([name] * is_guess)

    def by_label(self) -> None:
        first, second = _labelled(self.first), _labelled(self.second)
        for label in first.keys() & second.keys():
            self.add(first[label], second[label])

    def by_position(self) -> None:
        if _wiring(self.first) != _wiring(self.second):
            return
        nodes = list(zip(_statements(self.first), _statements(self.second), strict=True))
        is_guess = any(a.spelling != b.spelling for a, b in nodes)
        for a, b in nodes:
            for name, other in zip(a.outputs, b.outputs, strict=True):
                self.add(name, other, is_guess)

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
                        self.add(name, twin)
                    break

    def by_number(self) -> None:
        """An edit by hand keeps the ids. A compiler pass numbers them afresh, and then they say nothing."""
        theirs = {node.value: node.lowering for node in _statements(self.second)}
        for node in _statements(self.first):
            twin = theirs.get(node.value)
            if twin and node.lowering and twin.operands == node.lowering.operands:
                is_in_step = all(self.known.get(name, name) == name for name in twin.operands)
                self.add(node.value, node.value if is_in_step else "", is_guess=True)

    def record(self, pairing: Pairing, path: Path, other_path: Path, base: int | None, nested: bool) -> None:
        """Adds the pairs to `pairing`. The second graph's starts count from `base`."""
        mine, theirs = _results(self.first), _results(self.second)
        pairs = {name: self.known[name] for name in mine if self.known.maps[0].get(name) in theirs}
        for name, other in pairs.items():
            index = theirs[other]
            site = Site(self.second.nodes[index], self.second.nodes.start(index, base))
            position = other_path[0][0] if other_path else index
            partner = Partner(Slot(other_path, other), site, position, self.second, name in self.guessed)
            pairing.partners[Slot(path, name)] = partner
        pairing.only_first += (name for name in mine if name not in pairs)
        pairing.only_second += sorted(theirs.keys() - pairs.values(), key=lambda name: (theirs[name], name))
        if not nested:
            return
        holders = {mine[name]: theirs[other] for name, other in pairs.items()}
        unseen = {
            (i, key): graph for i, n in enumerate(self.second.nodes) for key, graph in n.attributes.graphs
        }
        for index, node in enumerate(self.first.nodes):
            for key, graph in node.attributes.graphs:
                twin = unseen.pop((holders.get(index, -1), key), Graph())
                inputs = {a.name: b.name for a, b in zip(graph.inputs, twin.inputs, strict=False)}
                start = self.second.nodes.start(holders[index], base) if index in holders else None
                _Matcher(graph, twin, self.known.new_child(inputs), self.numbered).record(
                    pairing,
                    (*path, (index, key)),
                    (*other_path, (holders.get(index, -1), key)),
                    start,
                    nested,
                )
        pairing.only_second += (name for graph in unseen.values() for name in _results(graph))


def _statements(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if not node.is_inner]


def _labelled(graph: Graph) -> dict[str, str]:
    labels = [(n.lowering.label, n.value) for n in _statements(graph) if n.lowering and n.lowering.label]
    counts = Counter(label for label, _ in labels)
    return {label: name for label, name in labels if counts[label] == 1}


def _wiring(graph: Graph) -> list[Hashable]:
    """Which statement feeds which, without any name."""
    sources: dict[str, Hashable] = {}
    wiring: list[Hashable] = []
    for index, node in enumerate(_statements(graph)):
        operands = node.lowering.operands if node.lowering else node.inputs
        wiring.append((tuple(map(sources.get, operands)), len(node.outputs)))
        sources.update((name, (index, slot)) for slot, name in enumerate(node.outputs) if name)
    return wiring


def _stored(graph: Graph) -> dict[str, Hashable]:
    """The small constants, by their content."""
    tensors = dict(graph.initializers)
    tensors.update(
        (node.outputs[0], node.attributes.values["value"])
        for node in graph.nodes
        if is_constant(node) and "value" in node.attributes.values
    )
    return {name: key for name, tensor in tensors.items() if (key := tensor_key(tensor)) is not tensor}
