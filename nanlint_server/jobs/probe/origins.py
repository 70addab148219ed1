"""Follows each NaN and Inf of one run, element by element, from where it is born to the outputs.

Which operand an element comes from is found by running the op again with the others made harmless, so
every op is covered without a rule of its own.
"""

import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines.base import Frame, Place, Step, converted, is_float, tensors_in
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node, Site, declarations_of
from nanlint_server.ops.adders import WIDE_ADDER
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.resolved import entry_of, is_constant

# Inside the domain of nearly every op.
_HARMLESS = 0.5
_ORIGINS_APART = 8
_ROUNDS_KEPT = 256
_SAME_SHARE = 0.01

WIDE = dict.fromkeys(dtypes.ARITHMETIC_FLOATS - {dtypes.DOUBLE}, dtypes.DOUBLE)
_WIDE_ENGINE = NumpyEngine(WIDE)


class Trail(NamedTuple):
    """The statements that a NaN or Inf has passed, the latest first."""

    site: Site
    before: "Trail | None" = None

    def sites(self) -> list[Site]:
        found = []
        trail: Trail | None = self
        while trail:
            found.append(trail.site)
            trail = trail.before
        return found[::-1]


class Sample(NamedTuple):
    """One bad element, and how many there are."""

    value: float
    index: tuple[int, ...]  # type: ignore[assignment]
    bad: int
    total: int
    dtype: int

    @classmethod
    def of(cls, array: Array, bad: Array) -> "Sample":
        """The first NaN among the bad elements, or else the first of them."""
        nan = bad & np.isnan(array)
        index = tuple(map(int, np.unravel_index((nan if nan.any() else bad).argmax(), array.shape)))
        return cls(float(array[index]), index, int(bad.sum()), array.size, dtypes.from_numpy(array.dtype))


@dataclass(eq=False)
class SeenBirth:
    """A statement that gives NaN or Inf from finite operands, or turns an Inf that was meant into NaN."""

    site: Site
    place: Place | None  # None for an input or an initializer
    sample: Sample
    intended: bool = False  # an Inf that a literal or an input holds
    operands: tuple[tuple[str, float], ...] = ()  # at the sample, for an elementwise op
    cause: Trail | None = None  # the way that an intended Inf came here
    # By the path of a round: the result, with zero wherever it did not overflow.
    overflows: dict[object, Array] = field(default_factory=dict)
    in_sum: bool = False  # a float16 sum inside the op overflowed, and a float32 one gives a number
    # Likewise by round: the finite numbers that such a sum left, as `x / Inf` does, and NaN for the others.
    wrong: dict[object, Array] = field(default_factory=dict)

    @property
    def overflowed(self) -> bool:
        return bool(self.overflows or self.in_sum)


class BadElements(NamedTuple):
    cells: Array  # each element's birth, counted from 1; 0 where it is finite
    trails: dict[int, Trail]


class Spoiled(NamedTuple):
    birth: SeenBirth
    trail: Trail
    output: int
    sample: Sample


def non_finite(value: Any) -> Array | None:
    """Where a value is NaN or Inf, or None if it is nowhere."""
    if not is_float(value):
        return None
    finite = np.isfinite(value)
    return None if finite.all() else np.asarray(~finite)


class Origins:
    """Give it every step of a nested trace, then the outputs."""

    def __init__(self, engine: NumpyEngine) -> None:
        self.engine = engine
        self.births: list[SeenBirth] = []
        self._numbers: dict[object, int] = {}
        # By the array's identity, which subgraphs, calls and sequences keep.
        self._taints: dict[int, tuple[weakref.ref[Array], BadElements]] = {}
        # One origin for each spoiled name, for arrays that an op which holds a graph has cut or stacked.
        self._named: dict[tuple[int, str], tuple[int, Trail]] = {}

    def see(self, step: Step) -> None:
        for slot, result in enumerate(step.results):
            for array in tensors_in(result):
                bad = non_finite(array)
                if bad is None:
                    continue
                taint = self._known(array) or self._keep(array, self._explained(step, slot, array, bad))
                name = step.node.outputs[slot]
                self._named[id(step.frame.graph), name] = self._foremost(taint.trails)
        if step.sum_peak == math.inf:
            self._note_sum(step)

    def _note_sum(self, step: Step) -> None:
        """The overflow of a sum need not show in its op's result."""
        engine, slot = self.engine, next(slot for slot, name in enumerate(step.node.outputs) if name)
        operands = engine.as_read(step.node, step.operands, engine.kept_in(step.frame))
        result, wide = (
            step.results[slot],
            engine.compute(step.node, step.frame.opsets, operands, WIDE_ADDER)[slot],
        )
        found, right = (converted(each, dtypes.FLOAT) for each in (result, wide))
        changed = np.asarray(np.isfinite(right) & ~np.isclose(found, right, _SAME_SHARE, 0))
        if not changed.any():
            return
        birth = self.births[
            self._born(step.place, SeenBirth(step.site, step.place, Sample.of(result, changed))) - 1
        ]
        sample = birth.sample
        # In a loop, the sample may be of an earlier round and of another shape.
        birth.in_sum |= (
            bool((np.argwhere(changed) == sample.index).all(1).any())
            if len(sample.index) == changed.ndim
            else False
        )
        if not slot and len(birth.wrong) < _ROUNDS_KEPT and np.isfinite(found).all():
            birth.wrong[step.frame.path] = np.where(changed, found, np.nan)

    def spoiled(self, frame: Frame, outputs: list[Any]) -> Iterator[Spoiled]:
        for position, (value, output) in enumerate(zip(frame.graph.outputs, outputs, strict=True)):
            for array in tensors_in(output):
                if taint := self._taint_of(frame, value.name, array):
                    for number, trail in taint.trails.items():
                        sample = Sample.of(array, taint.cells == number)
                        yield Spoiled(self.births[number - 1], trail, position, sample)

    def _known(self, array: Array) -> BadElements | None:
        found = self._taints.get(id(array))
        return found[1] if found and found[0]() is array else None

    def _keep(self, array: Array, taint: BadElements) -> BadElements:
        taints, key = self._taints, id(array)
        taints[key] = weakref.ref(array, lambda _: taints.pop(key, None)), taint
        return taint

    def _foremost(self, trails: dict[int, Trail]) -> tuple[int, Trail]:
        number = min(trails, key=self._rank)
        return number, trails[number]

    def _rank(self, number: int) -> tuple[bool, int]:
        return self.births[number - 1].intended, number

    def _born(self, key: object, birth: SeenBirth) -> int:
        if key not in self._numbers:
            self.births.append(birth)
            self._numbers[key] = len(self.births)
        return self._numbers[key]

    def _literal(self, site: Site, place: Place | None, array: Array, bad: Array) -> BadElements:
        cells, trails = np.zeros(array.shape, np.int32), {}
        for intended, part in ((True, bad & ~np.isnan(array)), (False, bad & np.isnan(array))):
            if part.any():
                number = self._born(
                    (site, intended), SeenBirth(site, place, Sample.of(array, part), intended)
                )
                cells[part], trails[number] = number, Trail(site)
        return BadElements(cells, trails)

    def _taint_of(self, frame: Frame, name: str, array: Any) -> BadElements | None:
        if known := self._known(array):
            return known
        bad = non_finite(array)
        if bad is None:
            return None
        while True:
            graph = frame.graph
            formal = next((i for i, value in enumerate(graph.inputs) if value.name == name), None)
            if frame.parent and formal is not None:
                name = frame.parent.graph.nodes[frame.path[-1][0]].inputs[formal]
            elif found := self._named.get((id(graph), name)):
                return BadElements(np.where(bad, found[0], 0), dict([found]))
            elif site := declarations_of(frame.graph, frame.base).get(name):
                return self._keep(array, self._literal(site, None, array, bad))
            if frame.parent is None:
                return None
            frame = frame.parent

    def _explained(self, step: Step, slot: int, array: Array, bad: Array) -> BadElements:
        node = step.node
        # Pad had its fill as an attribute in old opsets.
        stores = is_constant(node) or "value" in node.attributes.values
        if stores and all(non_finite(operand) is None for operand in step.operands):
            return self._literal(step.site, step.place, array, bad)
        taints = [
            [self._taint_of(step.frame, name, item) for item in tensors_in(operand)]
            for name, operand in zip(node.inputs, step.operands, strict=True)
        ]
        trails = {n: trail for each in taints for taint in each if taint for n, trail in taint.trails.items()}
        trails |= self._inner_trails(node, slot)
        cells = self._inherited(step, slot, bad, taints, trails) if trails else np.zeros(bad.shape, np.int32)
        cause = None
        for number in trails:
            if self.births[number - 1].intended and (turned := (cells == number) & np.isnan(array)).any():
                cells[turned], cause = 0, trails[number]
        kept = {n: Trail(step.site, trail) for n, trail in trails.items() if (cells == n).any()}
        if (new := np.asarray(bad & (cells == 0))).any():
            sample = Sample.of(array, new)
            birth = SeenBirth(step.site, step.place, sample, False, _operands_at(step, array, sample), cause)
            number = self._born(step.place, birth)
            cells[new], kept[number] = number, Trail(step.site)
            _note_overflow(self.births[number - 1], step, slot, array, new)
        return BadElements(cells, kept)

    def _inner_trails(self, node: Node, slot: int) -> dict[int, Trail]:
        """The origin of the body's output that this result was stacked from."""
        body = node.attributes.values.get("body") if node.attributes.graphs else None
        control = entry_of(node).control
        found = (
            body and control and self._named.get((id(body), body.outputs[slot + control.first_returned].name))
        )
        return dict([found]) if found else {}

    def _inherited(
        self,
        step: Step,
        slot: int,
        bad: Array,
        taints: list[list[BadElements | None]],
        trails: dict[int, Trail],
    ) -> Array:
        """Each element's origin among the operands, or 0 where it would be bad without them."""

        def with_only(number: int) -> Any:
            operands = [
                _without_others(operand, each[0], number) if len(each) == 1 else operand
                for operand, each in zip(step.operands, taints, strict=True)
            ]
            return self.engine.compute(step.node, step.frame.opsets, operands)[slot]

        numbers = sorted(trails, key=self._rank)
        foremost = numbers[0]
        if step.node.attributes.graphs:
            inner = self._inner_trails(step.node, slot)
            return np.where(bad, next(iter(inner), foremost), 0)
        if any(isinstance(value, list) for value in (*step.operands, *step.results)):
            return np.where(bad, foremost, 0)
        cells = np.where(bad, foremost, 0)
        try:
            if len(numbers) > 1:
                alone = {number: with_only(number) for number in numbers[:_ORIGINS_APART][::-1]}
                for number, result in alone.items():
                    cells[bad & ~np.isfinite(result)] = number
                for number, result in alone.items():
                    cells[bad & np.isnan(result)] = number
            cells[~np.isfinite(with_only(0))] = 0
        except (KernelError, IndexError):
            pass  # the values decide the shape, so the foremost origin takes the blame
        return cells


def _without_others(operand: Any, taint: BadElements | None, number: int) -> Any:
    if taint is None or isinstance(operand, list):
        return operand
    harmless = operand.copy()
    harmless[(taint.cells != 0) & (taint.cells != number)] = _HARMLESS
    return harmless


def _operands_at(step: Step, result: Array, sample: Sample) -> tuple[tuple[str, float], ...]:
    entry = entry_of(step.node)
    if not entry.elementwise or "axis" in step.node.attributes.values:
        return ()
    pairs = list(zip(step.node.inputs, step.operands, strict=True))
    named = {name: x for name, x in (pairs[:1] if entry.casts else pairs) if name and x.dtype != object}
    return tuple((name, float(np.broadcast_to(x, result.shape)[sample.index])) for name, x in named.items())


def _note_overflow(birth: SeenBirth, step: Step, slot: int, array: Array, new: Array) -> None:
    """An overflow is an Inf that the same op would not give in float64."""
    infinite = new & ~np.isnan(array)
    if slot or array.dtype == np.float64 or len(birth.overflows) >= _ROUNDS_KEPT or not infinite.any():
        return
    operands = [converted(x, dtypes.DOUBLE) if is_float(x) else x for x in step.operands]
    try:
        overflowed = infinite & np.isfinite(_WIDE_ENGINE.compute(step.node, step.frame.opsets, operands)[0])
    except KernelError:
        return
    if overflowed.any():
        birth.overflows[step.frame.path] = np.where(overflowed, converted(array, dtypes.FLOAT), 0)
