"""Arrays of classes, one for each element, kept at size 1 along axes where they do not vary."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape, Source
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.facts import (
    FINITE,
    NAN,
    NEG_INF,
    NEGATIVE,
    NON_FINITE,
    POS_INF,
    POSITIVE,
    ZERO,
    Fact,
    Origin,
    Taint,
)
from nanlint_server.ops.use import Use

Axes = tuple[int, ...]
UNSPOILED = np.array(FINITE, np.uint8)
# The cell of a boolean that may be true or false.
EITHER = np.uint8(POSITIVE | ZERO)


def classify(values: Array) -> Array:
    wide = values if values.dtype.kind == "f" and values.itemsize >= 4 else values.astype(np.float32)
    classes = np.full(values.shape, NAN, np.uint8)
    for test, found in ((wide > 0, POSITIVE), (wide < 0, NEGATIVE), (wide == 0, ZERO)):
        classes[test] = found
    classes[wide == np.inf] = POS_INF
    classes[wide == -np.inf] = NEG_INF
    return classes


def truths_in(condition: Fact) -> Array:
    if condition.elements is not None:
        return compressed(classify(condition.elements))
    return np.array(EITHER) if condition.truths is None else condition.truths


def spoiled(classes: Array) -> Array:
    """The cells of an origin that owns every NaN and Inf among `classes`."""
    return np.asarray(classes & NON_FINITE | is_set(classes, FINITE) * UNSPOILED, np.uint8)


def is_set(cells: Array, classes: int | Array) -> Array:
    return np.asarray(cells & classes != 0)


def certain(cells: Array) -> Array:
    return np.asarray(cells & FINITE == 0)


def only(cells: Array, classes: int) -> Array:
    return np.asarray(cells & ~np.uint8(classes) == 0)


def any_along(flags: Array, axes: Axes) -> Array:
    return np.asarray(flags.any(axes, keepdims=True))


def all_along(flags: Array, axes: Axes) -> Array:
    return np.asarray(flags.all(axes, keepdims=True))


def outcome(must: Array, may: Array, kinds: int) -> Array:
    """The cells of elements that must be, may be or are not `kinds`."""
    return np.where(must, kinds, np.where(may, kinds | FINITE, FINITE)).astype(np.uint8)


def spread(cells: Array, axes: Axes, kinds: int) -> Array:
    """For an op where one spoiled element spoils all that it is combined with."""
    return outcome(any_along(certain(cells), axes), any_along(is_set(cells, NON_FINITE), axes), kinds)


def union(cells: Array) -> int:
    return int(np.bitwise_or.reduce(cells, None))


def compressed(cells: Array) -> Array:
    for axis, size in enumerate(cells.shape):
        if size > 1 and (cells == (first := cells.take([0], axis))).all():
            cells = first
    while cells.ndim and cells.shape[0] == 1:
        cells = cells.reshape(cells.shape[1:])
    return cells


def aligned(cells: Array, rank: int) -> Array:
    return cells.reshape((1,) * (rank - cells.ndim) + cells.shape)


def cells_of(taint: Taint | None) -> Array:
    if taint is None:
        return UNSPOILED
    return np.array(taint.kinds | FINITE, np.uint8) if taint.cells is None else taint.cells


def fit_together(arrays: Iterable[Array]) -> bool:
    """Whether these broadcast to something small enough to keep."""
    try:
        return bool(
            np.prod(np.broadcast_shapes(*(a.shape for a in arrays)), dtype=float) <= limits.FOLD_ELEMENTS
        )
    except ValueError:
        return False


def summary(cells: Array) -> Array:
    """One cell that holds for every element."""
    return np.array(union(cells), np.uint8)


def from_cells(origin: Origin, cells: Array, some: int = 0) -> Taint | None:
    """The taint that these cells describe. `some` is kept unless the cells prove as much."""
    cells = np.asarray(cells, np.uint8)
    kinds = union(cells) & NON_FINITE
    if not kinds:
        return None
    cells = compressed(cells)
    sure = cells[certain(cells)]
    if sure.size:
        some = int(sure.min())
    return Taint(origin, kinds, some & kinds, cells if cells.size > 1 or sure.size else None)


def loose(taint: Taint, some: int = 0, kinds: int = 0) -> Taint:
    """The taint after its elements have gone to unknown places."""
    return Taint(taint.origin, kinds or taint.kinds, some)


def merged(taints: Iterable[Taint | None]) -> list[Taint]:
    """One taint for each origin, where an element is spoiled if any of them spoils it."""
    by_origin: dict[Origin, Taint] = {}
    for taint in filter(None, taints):
        if other := by_origin.get(taint.origin):
            a, b = cells_of(other), cells_of(taint)
            if not fit_together([a, b]):
                a, b = summary(a), summary(b)
            some = other.some or taint.some
            both = (a | b) & NON_FINITE | a & b & FINITE
            taint = from_cells(taint.origin, both, some and other.kinds | taint.kinds) or taint
        by_origin[taint.origin] = taint
    return list(by_origin.values())


def may_be_empty(shape: Shape | None) -> bool:
    """Sizes that are merely not worked out are taken to be at least 1, as named ones are."""
    return any(
        dims.high(size) < 1 or (dims.source_of(size) is Source.DATA and dims.low(size) < 1)
        for size in shape or ()
    )


class Flow(NamedTuple):
    """One taint of one operand, on its way through an op that mixes elements."""

    use: Use
    operand: int
    taint: Taint
    result: Shape | None

    @property
    def cells(self) -> Array:
        return cells_of(self.taint)

    @property
    def full_cells(self) -> Array:
        """The cells at the operand's rank."""
        return aligned(self.cells, len(self.use[self.operand].shape or ()))

    @property
    def mixed_kinds(self) -> int:
        """What it may be after sums and products with other numbers."""
        return NAN if self.taint.kinds == NAN else NON_FINITE

    def undecided(self) -> Taint:
        """Anything may come of it, or nothing."""
        return loose(self.taint, 0, NON_FINITE)

    def somewhere(self) -> Taint:
        """Each spoiled element spoils one of the result, but which is not known."""
        return loose(self.taint, self.taint.some and self.mixed_kinds, self.mixed_kinds)

    def placed(self, cells: Array) -> Taint | None:
        """Each spoiled element spoils one of the result, which has these cells."""
        return from_cells(self.taint.origin, cells, self.taint.some and self.mixed_kinds)

    def in_place(self) -> Taint | None:
        """Each spoiled element spoils the one at its own index."""
        return self.placed(spread(self.cells, (), self.mixed_kinds))
