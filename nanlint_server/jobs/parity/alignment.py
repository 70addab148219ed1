"""Matches the values of two graphs that an exporter, an optimiser or a quantiser has told apart.

No one kind of evidence is enough. Names are counters, structure is rewritten, and behind a fault no two values
are equal. So each kind makes guesses, the surest first, and samples of the values hold the guesses in check.
"""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from nanlint_server.engines.base import converted
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Graph, Node
from nanlint_server.jobs.parity.matching import Matcher
from nanlint_server.jobs.parity.modules import module_results, same_modules
from nanlint_server.jobs.parity.samples import Likeness, sample_of
from nanlint_server.ops.resolved import entry_of

# Two unrelated values lie about 1.4 apart.
RELATED = 0.7
# How much larger an inner value's error may be than the outputs', and still be the same error.
_DAMPING = 5


class _Wires:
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
    converts = entry.quantization is not None and entry.quantization.converts and not entry.quantization.joins
    return bool(node.inputs and node.outputs) and (entry.casts or copies or converts)


def is_counter(name: str) -> bool:
    """Whether an exporter may have numbered it, as `val_219` and `/layer/Add_1_output_0` are."""
    return name[-1:].isdigit()


def _weight_name(graph: Graph, name: str) -> Hashable:
    return None if is_counter(name) else name


def _weight_content(graph: Graph, name: str) -> Hashable:
    sample = sample_of(graph.initializers[name].array())
    if sample is None or not sample.is_telling:
        return None
    return sample.kind, converted(sample.elements.astype(np.float32), dtypes.FLOAT16).tobytes()


class Aligner(Matcher):
    """Values no further apart than `noise` agree."""

    def __init__(
        self,
        first: Graph,
        second: Graph,
        known: ChainMap[str, str],
        numbered: bool,
        likeness: Likeness,
        noise: float,
    ) -> None:
        super().__init__(first, second, known, numbered)
        self.likeness, self.distance, self.noise = likeness, likeness.distance, noise
        self.my_wires, self.their_wires = _Wires(first), _Wires(second)

    def match(self) -> None:
        counters: list[str] = []
        if self.numbered:
            self.by_label()
        else:
            names = self.namesakes()
            doubtful = {name for name in (*self.mine, *self.theirs) if is_counter(name)}
            self.by_name([name for name in names if name not in doubtful])
            counters = [
                name for name in names if name in doubtful and name in self.mine and name in self.theirs
            ]
        for name in filter(self.is_confirmed, counters):
            self.add(name, name, is_guess=True)
        self.by_module()
        self.by_weight(_weight_name)
        self.backward()
        self.by_value(self.noise)
        self.by_weight(_weight_content)
        self.backward()
        outputs = (self.distance(value.name, self.known.get(value.name, "")) for value in self.first.outputs)
        error = max((each for each in outputs if each < math.inf), default=math.inf)
        self.by_value(min(RELATED, _DAMPING * error))
        self.backward()
        self.forward()
        self.backward()
        for name in counters:
            if name not in self.likeness.first or name not in self.likeness.second:
                self.add(name, name, is_guess=True)  # it did not run, or is no tensor of numbers
            elif self.likeness.are_telling(name, name):
                self.guess([(name, name)])
        self.by_layout()

    def is_confirmed(self, name: str) -> bool:
        """Whether a counter name means the same value in both graphs."""
        distance = self.distance(name, name)
        if distance == math.inf or not self.likeness.are_telling(name, name):
            return distance <= self.noise
        # Two values that have changed places show swapped weights, where a shifted counter would not.
        mine, theirs = self.likeness.rivals(name, name)
        return mine == theirs and (distance <= RELATED or self.have_one_op(name, name))

    def have_one_op(self, name: str, other: str) -> bool:
        return self.first.nodes[self.mine[name]].op == self.second.nodes[self.theirs[other]].op

    def guess(self, options: Iterable[tuple[str, str]], within: float = math.inf) -> None:
        """Pairs the nearest of these that the values do not speak against."""
        free = ((self.distance(*pair), *pair) for pair in options if self.is_free(*pair))
        for distance, name, other in sorted(each for each in free if each[0] < math.inf):
            _, holds_floats = self.likeness.first[name].kind
            # Two ways to write one shape, such as [0,-1] and [2,6], are no difference.
            may_differ = holds_floats or self.likeness.are_telling(name, other)
            mine, theirs = self.likeness.rivals(name, other)
            if distance <= (within if may_differ else 0) and bool(mine) == bool(theirs):
                self.add(name, other, is_guess=True)

    def by_module(self) -> None:
        mine, theirs = module_results(self.first), module_results(self.second)
        for other, module in same_modules(mine, theirs).items():
            self.guess([(mine[module][-1], theirs[other][-1])])

    def by_weight(self, key: Callable[[Graph, str], Hashable]) -> None:
        theirs = self.their_wires.sole_readers(key)
        for each, node in self.my_wires.sole_readers(key).items():
            if each in theirs and theirs[each].op == node.op:
                self.guess(zip(node.outputs, theirs[each].outputs, strict=False))

    def by_value(self, within: float) -> None:
        options = [each for each in self.likeness.mutually_nearest(within) if self.is_free(*each[1:])]
        for _, name, other in sorted(options, key=lambda each: (not self.have_one_op(*each[1:]), each[0])):
            self.add(name, other, is_guess=True)

    def backward(self) -> None:
        """Where two paired values come from one kind of op, its operands pair up."""
        for name in reversed(self.mine):
            if name not in self.known.maps[0]:
                continue
            origins = self.my_wires.origin(name), self.their_wires.origin(self.known[name])
            # Results that agree say nothing of operands that do not.
            within = self.noise if self.distance(name, self.known[name]) <= self.noise else math.inf
            self.guess([origins], within)
            node, twin = self.my_wires.producers.get(origins[0]), self.their_wires.producers.get(origins[1])
            if node and twin and node.op == twin.op:
                operands, others = self.my_wires.operands(node), self.their_wires.operands(twin)
                if entry_of(node).broadcast and len(operands) == 2:  # they may come in either order
                    self.guess(((a, b) for a in operands for b in others), within)
                else:
                    self.guess(zip(operands, others, strict=False), within)

    def forward(self) -> None:
        """One kind of op on paired operands pairs up, though its weights or attributes differ."""
        for node in self.first.nodes:
            operands = self.my_wires.operands(node)
            computed = (name for name in operands if name not in self.first.initializers)
            partners = [self.their_wires.origin(self.known[name]) for name in computed if name in self.known]
            twins = (
                twin
                for twin in (self.their_wires.readers.get(partners[0], ()) if partners else ())
                if twin.op == node.op and set(self.their_wires.operands(twin)).issuperset(partners)
            )
            if node.value not in self.known.maps[0]:
                self.guess(pair for twin in twins for pair in zip(node.outputs, twin.outputs, strict=False))
