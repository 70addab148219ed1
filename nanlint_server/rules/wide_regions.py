"""Finds the nodes to compute in float32: from a culprit to where the values fit the narrow type again."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nanlint_server import limits
from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import Bounds, magnitude, nearest
from nanlint_server.facts.constants import known_fact
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ops.events import Birth, Refusal, Skipped
from nanlint_server.ops.infer import infer
from nanlint_server.ops.norm_patterns import Surroundings, steps_to_own_size
from nanlint_server.ops.op_context import Environment
from nanlint_server.ops.resolved import entry_of, is_constant
from nanlint_server.rules.guards import protected_op
from nanlint_server.rules.lineage import has_birth
from nanlint_server.rules.literal_fixes import written

# The magnitude of a value on one run, where that was measured.
Peaks = Callable[[Scope, str], float | None]

# Other inputs give larger values than the one that was measured.
_HEADROOM = 4
# What a normalised value, or one of which nothing is known, is taken to be.
_ORDINARY = Bounds(-10, 10, False)
# Past this, float32 leaves a constant no room. It is a mask, so what multiplies it is taken to be flags.
_HUGE, _FLAGS = 1e30, Bounds(0, 1, False)
# The most nodes between two parts of a region that are taken in, so that it has no hole.
_BRIDGE = 3
_NORM_REACH = 6


class Fit(NamedTuple):
    """When a value may go back to the narrow type."""

    limit: float = math.inf  # it is at most this, besides being within the type
    peaks: Peaks | None = None
    trusts_peaks: bool = False  # a small peak counts even where the bounds are too wide
    ordinary: bool = False  # an operand that may be anything is taken to be small


class Region(NamedTuple):
    nodes: list[int]  # in order
    fits: bool  # False if a value that may be too large has to be narrowed, as an output has
    has_room: bool = True  # False if a constant at the end of float32 is added to or scaled past it


def narrow_type(scope: Scope, name: str) -> int:
    """The half type that a value has, or gets where it is not kept. It is 0 for any other value."""
    dtype = scope.fact(name).dtype
    return dtype if dtype in dtypes.HALVES else scope.precision if dtype == dtypes.FLOAT else 0


def region_from(scope: Scope, name: str, fit: Fit, more: Iterable[int] = ()) -> Region | None:
    """For a value that its type cannot hold. None if float32 would not help. `more` are nodes to take in."""
    with np.errstate(all="ignore"):
        return _Growth(scope, name, fit, more).run()


class _Growth:
    def __init__(self, scope: Scope, name: str, fit: Fit, more: Iterable[int]) -> None:
        self.scope, self.culprit, self.fit = scope, name, fit
        self.nodes = scope.graph.nodes
        self.narrow = narrow_type(scope, name)
        self.around = Surroundings(scope.fact, scope.producer)
        self.outputs = {value.name for value in scope.graph.outputs}
        self.wanted = set(more)
        self.members: set[int] = set()
        self.wide: dict[str, Fact] = {}
        self.fits = self.has_room = True
        self.is_huge = False

    def run(self) -> Region | None:
        while self.spread():
            more = {found for index in self.members for found in self.companions(index)} - self.wanted
            if more <= self.members:
                return Region(sorted(self.members), self.fits, self.has_room) if self.members else None
            self.wanted |= more
        return None

    def spread(self) -> bool:
        """Takes in the readers of each value that does not fit. False if float32 has the fault too."""
        scope, seed = self.scope, self.maker(self.culprit)
        self.members, self.wide, self.fits, self.has_room = set(), {}, True, True
        self.is_huge = seed is None and _is_huge(self.operand(self.culprit))
        unfit = {self.culprit} if seed is None else set()
        pending = sorted({*self.wanted, *(scope.readers.get(self.culprit, ()) if seed is None else [seed])})
        seen = set(pending)
        while pending:
            node = self.nodes[index := heapq.heappop(pending)]
            driven, results = index == seed or not unfit.isdisjoint(node.reads()), self.widened(index)
            if results is None:
                self.fits &= not driven
                if index == seed:
                    return False
                continue
            if any(born for _, born in results) and (index == seed or not has_birth(scope, index)):
                return False
            self.members.add(index)
            self.is_huge |= index == seed and _is_huge(results[0][0])
            if driven and self.is_huge and magnitude(results[0][0].bounds) == math.inf:
                self.has_room &= any(
                    magnitude(self.operand(name).bounds) == math.inf for name in node.inputs if name
                )
            normalises = steps_to_own_size(node, self.around) is not None
            for name, (known, _) in zip(node.outputs, results, strict=True):
                self.wide[name] = known.replace(bounds=_ORDINARY, clean=None) if normalises else known
                if name and driven and not self.value_fits(name):
                    unfit.add(name)
                    for reader in set(scope.readers.get(name, ())) - seen:
                        seen.add(reader)
                        heapq.heappush(pending, reader)
        # A kept output of the main graph stays float32.
        self.fits &= not any(
            scope.parent or scope.fact(name).dtype in dtypes.HALVES for name in unfit & self.outputs
        )
        return True

    def maker(self, name: str) -> int | None:
        """The node of this graph that computes a value. A literal has none."""
        index = self.scope.producers.get(name)
        return None if index is None or is_constant(self.nodes[index]) else index

    def is_narrow(self, name: str) -> bool:
        return self.scope.rounding(name) == self.narrow

    def widened(self, index: int) -> list[tuple[Fact, bool]] | None:
        """Each result in float32, and whether a NaN or Inf is born. None if it cannot be widened."""
        node, before = self.scope.bound_nodes[index], self.scope.steps[index]
        if node.attributes.graphs or node.attributes.has_refs or node.broken is not None:
            return None
        if not (any(node.inputs[:1]) and any(node.outputs[:1])):
            return None
        if any(self.scope.fact(name).container for name in (*node.inputs, *node.outputs) if name):
            return None
        if entry_of(node).casts and before.results[0].dtype == self.narrow:
            items = (a._replace(value=dtypes.FLOAT) if a.name == "to" else a for a in node.attributes.items)
            node = node.replace(attributes=Attributes(items))
        elif entry_of(node).keeps_width and not entry_of(node).casts:
            return None
        operands = tuple(map(self.operand, node.inputs))
        step = infer(node, operands, Environment(self.scope.opsets), self.scope.id)
        for name, old, new in zip(node.outputs, before.results, step.results, strict=True):
            wanted = dtypes.FLOAT if old.dtype == self.narrow else old.dtype
            if name and (not wanted or new.dtype != wanted):
                return None
        if any(isinstance(event, Refusal) or event == Skipped("op", node.op) for event in step.events):
            return None
        born = any(isinstance(event, Birth) and event.cause != "literal" for event in step.events)
        return [(known, born) for known in step.results]

    def operand(self, name: str) -> Fact:
        known = self.scope.fact(name)
        if name in self.wide or not name:
            return self.wide[name] if name else known
        if self.is_narrow(name):
            if (exact := unrounded(self.scope, name)) is not None:
                known = known_fact(dtypes.FLOAT, known.shape, exact)
            known = known.replace(dtype=dtypes.FLOAT, value=_small(known.value), fill=_small(known.fill))
        largest = dtypes.FLOATS[self.narrow].largest
        is_open = magnitude(known.bounds) >= largest and not (known.is_constant or known.taints)
        if self.fit.ordinary and is_open and name != self.culprit:
            if self.is_huge:
                return known.replace(bounds=_FLAGS)
            return known.replace(bounds=_ORDINARY) if known.dtype in dtypes.FLOATS else known
        return known

    def value_fits(self, name: str) -> bool:
        known, fit, info = self.wide[name], self.fit, dtypes.FLOATS[self.narrow]
        if known.dtype != dtypes.FLOAT:
            return True
        bounds, limit = known.clean or known.bounds, min(fit.limit, info.largest)
        if 0 < magnitude(bounds) < info.smallest_normal:
            return False
        if 0 < bounds.low < info.smallest_normal and protected_op(self.scope, name):
            return False
        peak = fit.peaks(self.scope, name) if fit.peaks else None
        if peak is not None and (peak > limit or (fit.trusts_peaks and peak * _HEADROOM <= limit)):
            return peak <= limit
        return nearest(magnitude(bounds), self.narrow) <= limit

    def companions(self, index: int) -> Iterator[int]:
        """The nodes without which this one would sit next to a needless rounding."""
        node = self.nodes[index]
        yield from self.norm_of(index)
        for name in node.inputs[:1] if entry_of(node).casts else filter(None, node.inputs):
            if self.is_narrow(name):
                yield from self.sources(name)
        for name in filter(self.is_narrow, node.outputs):
            yield from self.bridges(name, _BRIDGE, only_moved=True)
            yield from self.norms_behind(name)
        if node.lowering:
            yield from self.statement(index)

    def statement(self, index: int) -> Iterator[int]:
        """The other nodes that one written statement was lowered to."""
        start = self.nodes.start(index)
        for step in (-1, 1):
            other = index + step
            while 0 <= other < len(self.nodes) and self.nodes.start(other) == start:
                yield from [other] * (not is_constant(self.nodes[other]))
                other += step

    def norm_of(self, index: int) -> list[int]:
        """A norm is widened whole: its squares can vanish in the narrow type, as well as overflow."""
        steps = steps_to_own_size(self.nodes[index], self.around) or ()
        return [self.scope.producers[name] for name in steps if name in self.scope.producers]

    def norms_behind(self, name: str) -> Iterator[int]:
        maker, pending = self.scope.producers[name], [name]
        for value in pending:
            for reader in self.scope.readers.get(value, ()):
                if reader in self.members:
                    continue
                if maker in self.norm_of(reader):
                    yield reader
                elif len(pending) < _NORM_REACH:
                    pending += self.nodes[reader].outputs[:1]

    def sources(self, name: str) -> list[int]:
        """The nodes that narrow an operand on its way here, or that compute a constant one."""
        found: list[int] = []
        while (index := self.maker(name)) is not None and index not in found:
            found.append(index)
            node, known = self.nodes[index], self.scope.fact(name)
            if entry_of(node).casts or (known.is_constant and _small(known.elements) is not None):
                return found
            if not entry_of(node).keeps_values:
                break
            name = node.inputs[0]
        return []

    def bridges(self, name: str, reach: int, only_moved: bool) -> Iterator[int]:
        """The cheap nodes that lead from a result back into the region, or to a cast that widens it."""
        for reader in set(self.scope.readers.get(name, ())):
            node = self.nodes[reader]
            entry = entry_of(node)
            if not any(node.outputs[:1]):
                continue
            if reader in self.members:
                yield from [reader] * (reach < _BRIDGE)
            elif entry.casts:
                yield from [reader] * (only_moved and self.widens(node, name))
            elif reach and (entry.elementwise or entry.move) and self.is_narrow(node.value):
                onward = list(self.bridges(node.outputs[0], reach - 1, only_moved and entry.copies))
                yield from [reader, *onward] if onward else ()

    def widens(self, cast: Node, name: str) -> bool:
        return cast.inputs[0] == name and self.scope.rounding(cast.outputs[0]) in (
            dtypes.FLOAT,
            dtypes.DOUBLE,
        )


def unrounded(scope: Scope, name: str) -> Array | None:
    """The elements of a float32 literal, before the declared precision rounded them."""
    found = scope.definition(name)
    if found is None or scope.fact(name).dtype != dtypes.FLOAT:
        return None
    owner, site = found
    if not scope.fact(name).bounds.finite:
        births = (event for at, _, event in owner.events if at.item is site.item and isinstance(event, Birth))
        return next((birth.before for birth in births if birth.cause == "precision"), None)
    read = written(site) if _small(scope.fact(name).value) is not None else None
    return read() if read else None


def _is_huge(known: Fact) -> bool:
    return known.is_constant and magnitude(known.bounds) > _HUGE


def _small(values: Array | None) -> Array | None:
    """As float32. Large ones are not worth folding again."""
    return None if values is None or values.size > limits.SMALL_ELEMENTS else values.astype(np.float32)
