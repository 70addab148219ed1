"""What is known of a value beyond its fact: what its bounds rest on, and the few numbers that it takes."""

import math

import numpy as np

from nanlint_server.facts.bounds import Bounds, finite_of
from nanlint_server.facts.fact import ABSENT
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import MOST_ELEMENTS, bounds_of
from nanlint_server.ops.common.exactness import holds_all, inexact_ends
from nanlint_server.ops.common.moves import adds_zeros, moved_operands
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelError
from nanlint_server.rules.lineage import DEPTH, Made, elements, made
from nanlint_server.rules.review import Review

# An end that is pulled in by this factor shows whether a result's bound rests on it.
_PULL = 0.99
# The most numbers of a range, and the most combinations of an op's operands, that are tried one by one.
_MOST_LEVELS = 2**16


class KnownNumbers:
    def __init__(self, review: Review) -> None:
        self.review = review
        self._stated: dict[tuple[Made, int], bool] = {}
        self._integers: dict[Made, bool] = {}
        self._levels: dict[Made, Array | None] = {}

    def is_stated(self, value: Made, end: int, depth: int = 0) -> bool:
        """Whether one end of the bounds comes from constants, fixed sizes and declared ranges alone.

        The others come from the range of some type, or from a size that has no limit.
        """
        if (value, end) not in self._stated:
            self._stated[value, end] = False
            self._stated[value, end] = depth < DEPTH and self._is_stated(value, end, depth + 1)
        return self._stated[value, end]

    def _is_stated(self, value: Made, end: int, depth: int) -> bool:
        known, scope = value.fact, value.scope
        bound = known.bounds[end]
        if known.is_constant or known.dtype == dtypes.BOOL or bound == 0:
            return True
        if not math.isfinite(bound):
            return False
        declaration = value.declaration
        if declaration and scope.parent is None and declaration in scope.graph.inputs:
            declared = self.review.analysis.assumptions.ranges.get(declaration.public_name)
            return declared is not None and math.isfinite(declared[end])
        if bound == finite_of(scope.rounding(value.name))[end]:
            return False
        if value.tensor:
            return True
        if known.items is not None:
            limit = (dims.low, dims.high)[end]
            if all(item is not None and math.isfinite(limit(item)) for item in known.items):
                return True
        if value.position < 0 or value.node.attributes.graphs:
            # A loop's counter ends one short of its number of rounds.
            passed = (each for each in _passed_across(value) if abs(each.fact.bounds[end] - bound) <= 1)
            return any(self.is_stated(each, end, depth) for each in passed)
        return self._follows_from_stated(value, end, depth)

    def _follows_from_stated(self, value: Made, end: int, depth: int) -> bool:
        op, bound = value.scope.op(value.position), value.fact.bounds[end]
        result, entry = value.node.outputs.index(value.name), op.entry
        if bounds_of(op, result)[end] != bound or _picks_among_axes(value):
            return False
        counts_elements = not (entry.elementwise or entry.move or entry.counts)
        if counts_elements and abs(bound) >= MOST_ELEMENTS / 2 and not dims.is_static(op[0].shape):
            return False

        def moves(ends: list[tuple[int, int]]) -> bool:
            pulled: dict[int, Bounds] = {}
            for slot, side in ends:
                pulled[slot] = _pulled(pulled.get(slot, op[slot].bounds), side, op[slot].dtype)
            return bounds_of(op.with_bounds(pulled), result)[end] != bound

        loose = [
            (slot, side) for slot, known in enumerate(op.operands) if not known.is_constant for side in (0, 1)
        ]
        # Where no operand has a say, as in a position along a fixed axis, none needs to be followed.
        if not moves(loose):
            return True
        return not moves(
            [(slot, side) for slot, side in loose if not self.is_stated(value.operand(slot), side, depth)]
        )

    def are_integers(self, value: Made, depth: int = 0) -> bool:
        """Whether a value is made from integers, such as positions, that no cast has yet rounded."""
        if value not in self._integers:
            self._integers[value] = False
            self._integers[value] = depth < DEPTH and self._are_integers(value, depth + 1)
        return self._integers[value]

    def _are_integers(self, value: Made, depth: int) -> bool:
        known, entry = value.fact, value.entry
        if known.dtype not in dtypes.FLOATS:
            return known.dtype in dtypes.INTEGERS
        if value.tensor:
            # Exporters fold `arange` into a table.
            values = known.value
            return values is not None and _are_whole(values) and _counts_up(values)
        if entry.casts:
            source, dtype = value.operand(0), value.scope.rounding(value.name)
            ends = inexact_ends(source.fact.bounds, source.fact.dtype, dtype)
            return self.are_integers(source, depth) and not any(self.is_stated(source, end) for end in ends)
        if entry.counts:
            steps = map(value.operand, (0, 2))
            return all(_are_whole(each.fact.elements) or self.are_integers(each, depth) for each in steps)
        operands = list(
            map(value.operand, range(len(value.node.inputs)) if _adds(value) else _copied_slots(value))
        )
        others = [each for each in operands if not self.are_integers(each, depth)]
        return len(others) < len(operands) and all(_are_whole(each.fact.elements) for each in others)

    def fits(self, value: Made, dtype: int) -> bool:
        """Whether a float type is proven to hold every element exactly."""
        pending, seen = [value], {value}
        for each in pending:
            known = each.fact
            if known.dtype in dtypes.FLOATS and holds_all(dtype, known.dtype):
                continue
            if (levels := self.levels(each)) is not None:
                if not_held(levels, dtype).size:
                    return False
                continue
            sources = list(map(each.operand, _unrounded_slots(each)))
            if not sources:
                return False
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        return True

    def levels(self, value: Made, depth: int = 0) -> Array | None:
        """Numbers among which all its elements are, if it is a constant or takes only a few."""
        if value not in self._levels:
            self._levels[value] = None
            self._levels[value] = self._find_levels(value, depth + 1) if depth < DEPTH else None
        return self._levels[value]

    def _find_levels(self, value: Made, depth: int) -> Array | None:
        known = value.fact
        if known.dtype not in dtypes.FLOATS and known.dtype not in dtypes.INTEGERS:
            return None
        if (known.is_constant or value.tensor) and (values := elements(self.review, value)) is not None:
            return (
                None
                if value.declaration in value.scope.graph.inputs and not known.is_constant
                else values.ravel()
            )
        low, high, _ = known.bounds
        is_few = known.dtype in dtypes.INTEGERS and 0 <= high - low < _MOST_LEVELS
        if not (is_few and high - low < 2) and (found := self._computed_levels(value, depth)) is not None:
            return found
        return np.array(range(int(low), int(high) + 1), dtypes.to_numpy(known.dtype)) if is_few else None

    def _computed_levels(self, value: Made, depth: int) -> Array | None:
        entry, copied = value.entry, _copied_slots(value)
        if not (copied or (entry.elementwise and entry.kernel)):
            return None
        op, parts = value.scope.op(value.position), []
        for slot in copied or range(len(op.value_operands)):
            if op[slot] is ABSENT or (found := self.levels(value.operand(slot), depth)) is None:
                return None
            parts.append(found)
        if copied:
            return np.concatenate(parts)
        parts = [np.unique(part) if part.size <= _MOST_LEVELS else part for part in parts]
        if math.prod(part.size for part in parts) > _MOST_LEVELS:
            return None
        operands = [grid.ravel() for grid in np.meshgrid(*parts)]
        like = [np.zeros((), dtypes.to_numpy(op.dtypes[0]))] * (len(op.operands) - len(operands))
        try:
            with np.errstate(all="ignore"):
                return np.unique(op.run([*operands, *like])[0])
        except KernelError:
            return None


def not_held(levels: Array, dtype: int) -> Array:
    """The numbers that a float type does not hold."""
    wide = levels.astype(np.float64)
    changed = (dtypes.round_to(wide, dtype) != wide) & ~np.isnan(wide)
    if dtypes.from_numpy(levels.dtype) in (dtypes.INT64, dtypes.UINT64):
        with np.errstate(invalid="ignore"):
            changed |= wide.astype(levels.dtype) != levels
    found: Array = levels[changed]
    return found


def _adds(value: Made) -> bool:
    """Whether an op adds or subtracts its operands. An average has the same roles, but gives fractions."""
    if not (value.entry.elementwise and value.entry.role(0) & Role.TERM):
        return False
    return _are_whole(np.asarray(value.scope.op(value.position).run([np.zeros(()), np.ones(())])[0]))


def _counts_up(values: Array) -> bool:
    return bool(np.count_nonzero(np.diff(np.unique(values)) == 1) > 1)


def _are_whole(values: Array | None) -> bool:
    with np.errstate(all="ignore"):
        return values is not None and bool((values.astype(np.float64) % 1 == 0).all())


def _copied_slots(value: Made, or_zeros: bool = False) -> list[int]:
    """The operands that each element is taken from, if the op makes no number of its own."""
    entry = value.entry
    if not entry.copies:
        return []
    op = value.scope.op(value.position)
    if entry.move is None:
        return [slot for slot in range(len(op.operands)) if Role.CHOSEN in entry.role(slot)]
    return [] if adds_zeros(op) and (op.get("value") or not or_zeros) else moved_operands(op) or []


def _unrounded_slots(value: Made) -> list[int]:
    """Operands such that a type which holds all their elements holds the result's."""
    entry = value.entry
    if entry.casts:
        return [0]
    if value.fact.dtype in dtypes.FLOATS:
        if entry.exact or (entry.axes and Role.COPIED in entry.role(0)):
            return [0]
        # Old opsets give the limits as attributes.
        if entry.role(1) & (Role.FLOOR | Role.CEILING) and not value.node.attributes.values:
            return [slot for slot, name in enumerate(value.node.inputs) if name]
    return _copied_slots(value, or_zeros=True)


def _picks_among_axes(value: Made) -> bool:
    """Whether an op takes part of a list of positions along several axes. Its bounds are the longest's."""
    if not value.entry.move or value.entry.move.keeps_all:
        return False
    source = value.operand(0)
    for _ in range(DEPTH):
        if not source.entry.keeps_values:
            break
        source = source.operand(0)
    return (
        source.entry.sized_by_data and not source.entry.move and len(source.operand(0).fact.shape or ()) > 1
    )


def _pulled(bounds: Bounds, end: int, dtype: int) -> Bounds:
    low, high, nan = bounds
    bound = bounds[end] * _PULL if math.isfinite(bounds[end]) else bounds[end]
    bound = math.trunc(bound) if dtype in dtypes.INTEGERS and math.isfinite(bound) else bound
    return Bounds(low, max(bound, low), nan) if end else Bounds(min(bound, high), high, nan)


def _passed_across(value: Made) -> list[Made]:
    """The values that a subgraph's input, or its holder's result, may stand for."""
    scope = value.scope
    if value.position >= 0:
        bodies = (child for child in scope.children if child.holder == value.position and child.taken)
        return [made(body, output.name) for body in bodies for output in body.graph.outputs]
    if scope.parent is None:
        return []
    return [made(scope.parent, name) for name in scope.parent.graph.nodes[scope.holder].inputs if name]
