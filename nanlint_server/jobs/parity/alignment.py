"""Matches the values of two graphs that an exporter, an optimiser or a quantiser has told apart.

No one kind of evidence is enough. Names are counters, structure is rewritten, and behind a fault no two
values are equal. So each kind makes guesses, the surest first, and samples of the values hold them in check.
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
from nanlint_server.jobs.parity.samples import RELATED, Likeness, sample_of
from nanlint_server.jobs.parity.wires import Landmarks, Wires
from nanlint_server.ops.resolved import entry_of

# Values that are only alike are paired in rounds, so that the nearest are landmarks for the others.
_ROUNDS = (0.03, 0.1, 0.3, RELATED)
# How much larger an inner value's error may be than the outputs', and still be the same error.
_DAMPING = 10
# A rewrite moves a value by a few ops. A value further off that is alike belongs to another layer.
_NEARBY = 12
# Once this share of the counter names stand for other shapes, those that fit do so by chance.
_SHIFTED = 0.1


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
        self.my_wires, self.their_wires = Wires(first), Wires(second)
        outputs = (self.distance(value.name, known.get(value.name, value.name)) for value in first.outputs)
        self.output_error = max((each for each in outputs if each < math.inf), default=math.inf)

    def match(self) -> None:
        counters = self.by_names()
        self.by_module()
        self.by_weight(_weight_name)
        self.backward()
        for within in sorted({self.noise, *(min(each, _DAMPING * self.output_error) for each in _ROUNDS)}):
            self.by_value(within)
            self.forward()
            self.backward()
        self.by_weight(_weight_content)
        self.forward()
        self.backward()
        self.by_doubtful_names(counters)
        self.by_layout()
        self.guessed -= {name for name in self.guessed if self.is_certain(name, self.known[name])}

    def is_certain(self, name: str, other: str) -> bool:
        """Whether the two are one op in one place, so that a difference between them is a real one."""
        if name not in self.mine or other not in self.theirs or not self.have_one_op(name, other):
            return False
        distance = self.distance(name, other)
        return distance < math.inf and (
            self.have_paired_operands(name, other) or (name == other and distance <= RELATED)
        )

    def is_free(self, name: str, other: str) -> bool:
        """Integers of two types, or a mask as integers and as booleans, cannot be compared."""
        mine, theirs = self.likeness.first.get(name), self.likeness.second.get(other)
        is_retyped = mine and theirs and not mine.kind[1] and mine.dtype != theirs.dtype
        return not is_retyped and super().is_free(name, other)

    def by_names(self) -> list[str]:
        """Gives the counter names that both graphs compute, unless the two have counted differently."""
        if self.numbered:
            self.by_label()
            return []
        names = self.namesakes()
        computed = {*self.mine, *self.theirs}
        # The first of `mul`, `mul_1` and `mul_2` has no number.
        doubtful = {name for name in computed if is_counter(name) or f"{name}_1" in computed}
        doubtful |= set(filter(self.is_coincidence, names))
        self.by_name([name for name in names if name not in doubtful])
        counters = [name for name in names if name in doubtful and name in self.mine and name in self.theirs]
        seen = [name for name in counters if name in self.likeness.first and name in self.likeness.second]
        if sum(self.distance(name, name) == math.inf for name in seen) > _SHIFTED * len(seen) + 1:
            return []
        for name in filter(self.is_confirmed, counters):
            self.add(name, name, is_guess=True)
        return counters

    def is_coincidence(self, name: str) -> bool:
        """Whether each of two namesakes has another partner."""
        mine, theirs = self.likeness.rivals(name, name)
        distances = self.distance(name, mine), self.distance(theirs, name)
        return mine != theirs and max(distances) <= self.noise

    def is_confirmed(self, name: str) -> bool:
        """Whether a counter name means the same value in both graphs."""
        distance = self.distance(name, name)
        if distance == math.inf or not self.likeness.are_telling(name, name):
            return distance <= self.noise
        # Two values that have changed places show swapped weights, where a shifted counter would not.
        mine, theirs = self.likeness.rivals(name, name)
        is_like = distance <= RELATED or (
            self.have_one_op(name, name) and self.have_paired_operands(name, name)
        )
        return is_like and mine == theirs and (not mine or self.output_error > self.noise)

    def by_doubtful_names(self, counters: list[str]) -> None:
        """Counter names that nothing has claimed, and that nothing speaks against."""
        landmarks = self.landmarks()
        for name in (name for name in counters if self.is_free(name, name) and landmarks.allow(name, name)):
            if name not in self.likeness.first or name not in self.likeness.second:
                self.add(name, name, is_guess=True)  # it did not run, or is no tensor of numbers
            elif self.likeness.are_telling(name, name):
                self.guess([(name, name)])
                if self.have_one_op(name, name) and self.have_paired_operands(name, name):
                    self.add(name, name, is_guess=True)  # its shape differs

    def have_one_op(self, name: str, other: str) -> bool:
        return self.first.nodes[self.mine[name]].op == self.second.nodes[self.theirs[other]].op

    def have_paired_operands(self, name: str, other: str) -> bool:
        """Weights count as paired."""
        node, twin = self.first.nodes[self.mine[name]], self.second.nodes[self.theirs[other]]
        mine = [self.known.get(each) for each in node.inputs if each and each not in self.first.initializers]
        return mine == [each for each in twin.inputs if each and each not in self.second.initializers]

    def landmarks(self) -> Landmarks:
        pairs = ((name, self.known[name]) for name in self.mine if name in self.known.maps[0])
        telling = [
            pair for pair in pairs if self.distance(*pair) <= RELATED and self.likeness.are_telling(*pair)
        ]
        return Landmarks(self.first, self.second, telling)

    def guess(self, options: Iterable[tuple[str, str]], within: float = math.inf) -> None:
        """Pairs the nearest of these that the values do not speak against."""
        free = ((self.distance(*pair), *pair) for pair in options if self.is_free(*pair))
        for distance, name, other in sorted(each for each in free if each[0] < math.inf):
            _, holds_floats = self.likeness.first[name].kind
            # Two ways to write one shape, such as [0,-1] and [2,6], are no difference.
            may_differ = holds_floats or self.likeness.are_telling(name, other)
            # One with a nearer value belongs with that. If both have one, two weights may be swapped.
            if distance <= (within if may_differ else 0) and not self.likeness.is_near_rival(
                name, other, _NEARBY
            ):
                self.add(name, other, is_guess=True)

    def by_module(self) -> None:
        mine, theirs = module_results(self.first), module_results(self.second)
        for other, module in same_modules(mine, theirs).items():
            self.guess([(mine[module][-1], theirs[other][-1])])

    def by_weight(self, key: Callable[[Graph, str], Hashable]) -> None:
        theirs, landmarks = self.their_wires.sole_readers(key), self.landmarks()
        for each, node in self.my_wires.sole_readers(key).items():
            if each in theirs and theirs[each].op == node.op:
                self.guess(pair for pair in _results(node, theirs[each]) if landmarks.allow(*pair))

    def by_value(self, within: float) -> None:
        options = [each for each in self.likeness.mutually_nearest(within) if self.is_free(*each[1:])]
        landmarks = self.landmarks() if options else None
        for _, name, other in sorted(options, key=lambda each: (not self.have_one_op(*each[1:]), each[0])):
            if landmarks and landmarks.allow(name, other):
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
        siblings: dict[Hashable, list[Node]] = defaultdict(list)
        for node in self.first.nodes:
            if node.value in self.my_wires.producers and node.value not in self.known.maps[0]:
                computed = (
                    name for name in self.my_wires.operands(node) if name not in self.first.initializers
                )
                siblings[node.op, tuple(computed)].append(node)
        # Such as the products that make queries, keys and values. They choose their twins together.
        for nodes in siblings.values():
            operands = (
                name for name in self.my_wires.operands(nodes[0]) if name not in self.first.initializers
            )
            partners = {self.their_wires.origin(self.known[name]) for name in operands if name in self.known}
            readers = min(
                (self.their_wires.readers.get(name, []) for name in sorted(partners)), key=len, default=[]
            )
            twins = [
                twin
                for twin in readers
                if twin.op == nodes[0].op and partners <= set(self.their_wires.operands(twin))
            ]
            self.guess(pair for node in nodes for twin in twins for pair in _results(node, twin))


def _results(node: Node, twin: Node) -> Iterable[tuple[str, str]]:
    return zip(node.outputs, twin.outputs, strict=False)
