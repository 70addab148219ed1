"""Plans a broadcast at a lower rank. Two axes merge where each operand repeats along both or neither."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, Source
from nanlint_server.ir.repairs import MERGED_RESULT, Extent, MergeAxes, Reshaping
from nanlint_server.targets.broadcasts import outer_size, padded
from nanlint_server.targets.ranks import RankGoal

# An axis is stretched by itself at this rank, between all that is before it and all that is after.
_STRETCHING_RANK = 3
_ONE = Extent()


class _Group(NamedTuple):
    """Axes of the result that have been merged."""

    axes: range
    # For each operand, whether it has the result's size here, or else 1. None where only a run can tell.
    whole: tuple[bool, ...] | None
    size: Extent  # of the result; unused without `whole`

    @property
    def is_one(self) -> bool:
        return self.whole is not None and self.size == _ONE


def merge_for(analysis: Analysis, scope: Scope, index: int, goal: RankGoal) -> MergeAxes | None:
    """How to run a node at a lower rank. In a function, the one plan must hold for every call."""
    scopes = [each for each in analysis.scopes if each.graph is scope.graph] if scope.function else [scope]
    steps = (each.steps[index] for each in scopes)
    cases = (tuple(fact.shape for fact in (*step.operands, step.results[0])) for step in steps)
    return _planned(tuple(dict.fromkeys(cases)), goal)


@lru_cache(maxsize=256)
def _planned(cases: tuple[tuple[Shape | None, ...], ...], goal: RankGoal) -> MergeAxes | None:
    ranks = {tuple(None if shape is None else len(shape) for shape in case) for case in cases}
    if len(ranks) != 1 or None in next(iter(ranks)):
        return None
    return _Planner([[shape or () for shape in case] for case in cases], goal).plan()


def _product(extents: Sequence[Extent]) -> Extent:
    return Extent(
        prod(each.number for each in extents), tuple(axis for each in extents for axis in each.axes)
    )


class _Planner:
    def __init__(self, cases: list[list[Shape]], goal: RankGoal) -> None:
        """In each case the result's shape follows the operands'."""
        self.cases, self.most = cases, goal.most
        self.first = int(goal.holds_batch)  # the first group that may change
        *self.ranks, self.rank = map(len, cases[0])
        self.slots = range(len(self.ranks))
        self.axes = [self._group(axis) for axis in range(self.rank)]
        self.groups = list(self.axes)
        self.steps: list[list[Reshaping]] = [[] for _ in self.slots]
        self.shapes = [self._shape(slot, self.axes)[self.rank - self.ranks[slot] :] for slot in self.slots]

    def plan(self) -> MergeAxes | None:
        while len(self.groups) > self.most:
            if not (self._merge() or (self.most >= _STRETCHING_RANK and self._stretch())):
                return None
        # At unequal ranks, merged sizes that happen to match would look like an `[N,1]` against an `[N]`.
        is_two_sided = not any(all(not g.whole or g.whole[slot] for g in self.groups) for slot in self.slots)
        pads = is_two_sided and outer_size(self.cases[0][:-1], self.cases[0][-1]) is None
        for slot in self.slots:
            shape = self._shape(slot, self.groups)
            missing = sum(group.axes.stop <= self.rank - self.ranks[slot] for group in self.groups)
            is_single = all(size == _ONE for size in shape) and self.ranks[slot] <= self.most
            if not is_single:
                self._go_to(slot, shape if self.steps[slot] or pads else shape[missing:])
        merged = [self._result_size(group) for group in self.groups]
        back = Reshaping(tuple(merged), tuple(map(self._result_size, self.axes)))
        sizes = (size for case in self.cases for shape in case for size in shape)
        may_be_empty = any(
            size == 0 or (dims.source_of(size) > Source.INPUT and dims.low(size) < 1) for size in sizes
        )
        return MergeAxes(tuple(map(tuple, self.steps)), back, may_be_empty)

    def _sizes(self, slot: int, axis: int) -> list[Dim]:
        return [padded(case[slot], self.rank)[axis] for case in self.cases]

    def _own_size(self, slot: int, axis: int) -> Extent:
        first, *others = self._sizes(slot, axis)
        if isinstance(first, int) and all(other == first for other in others):
            return Extent(first)
        return Extent(1, ((slot, axis - self.rank + self.ranks[slot]),))

    def _group(self, axis: int) -> _Group:
        whole = tuple(self._sizes(slot, axis) == self._sizes(-1, axis) for slot in self.slots)
        if not all(whole[slot] or self._own_size(slot, axis) == _ONE for slot in self.slots) or not any(
            whole
        ):
            return _Group(range(axis, axis + 1), None, _ONE)
        return _Group(range(axis, axis + 1), whole, self._own_size(whole.index(True), axis))

    def _shape(self, slot: int, groups: list[_Group]) -> tuple[Extent, ...]:
        return tuple(
            _product([self._own_size(slot, axis) for axis in group.axes])
            if group.whole is None
            else (group.size if group.whole[slot] else _ONE)
            for group in groups
        )

    def _result_size(self, group: _Group) -> Extent:
        if group.whole is not None:
            return group.size
        place = next(index for index, each in enumerate(self.groups) if group.axes[0] in each.axes)
        return Extent(1, ((MERGED_RESULT, place),))

    def _go_to(self, slot: int, shape: tuple[Extent, ...], stretches: bool = False) -> None:
        if shape != self.shapes[slot]:
            self.steps[slot].append(Reshaping(self.shapes[slot], shape, stretches))
            self.shapes[slot] = shape

    def _merge(self) -> bool:
        """Fixed sizes go first, to keep new shapes constant. The first axis, often a batch, goes last."""
        choices = [
            (not at, bool(a.size.axes or b.size.axes or not a.whole or not b.whole), -at)
            for at, (a, b) in enumerate(pairwise(self.groups))
            if at >= self.first and (a.is_one or b.is_one or (a.whole is not None and a.whole == b.whole))
        ]
        if choices:
            at = -min(choices)[-1]
            a, b = self.groups[at : at + 2]
            whole = b.whole if a.is_one else a.whole
            self.groups[at : at + 2] = [
                _Group(range(a.axes.start, b.axes.stop), whole, _product([a.size, b.size]))
            ]
        return bool(choices)

    def _stretch(self) -> bool:
        """Where no two groups are alike, the smallest is made like a neighbour: its repeats are written."""
        choices = [
            (bool(group.size.axes), group.size.number, at, slot)
            for at, group in enumerate(self.groups)
            for other in (*self.groups[max(at - 1, self.first) : at], *self.groups[at + 1 : at + 2])
            if at >= self.first and group.whole and other.whole
            for slot in self.slots
            if other.whole[slot] and not group.whole[slot]
        ]
        if choices:
            *_, at, slot = min(choices)
            group, shape = self.groups[at], self._shape(slot, self.groups)
            before, after = _product(shape[:at]), _product(shape[at + 1 :])
            self._go_to(slot, (before, _ONE, after))
            self._go_to(slot, (before, group.size, after), stretches=True)
            whole = tuple(was or each == slot for each, was in enumerate(group.whole or ()))
            self.groups[at] = group._replace(whole=whole)
        return bool(choices)
