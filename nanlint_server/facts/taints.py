"""Where the NaN or Inf of each origin is inside a value."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.cells import UNSPOILED, array_key, certain, compressed, fit_together, summary, union
from nanlint_server.facts.classes import FINITE, NON_FINITE
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array


class Origin(NamedTuple):
    """The statement where a NaN or Inf is born."""

    scope: str
    name: str
    intended: bool = False  # an Inf literal: whatever turns it into NaN takes the blame


class Taint:
    """The NaN or Inf of one origin inside a value.

    `kinds` is what it may be there. `proven`, unless 0, is a set of classes that at least one element
    is proven to fall in. `cells`, where kept, broadcasts to the value and holds each element's
    classes, with FINITE standing for "not spoiled by this origin".
    """

    __slots__ = ("cells", "key", "kinds", "origin", "proven")

    def __init__(self, origin: Origin, kinds: int, proven: int = 0, cells: Array | None = None) -> None:
        self.origin = origin
        self.kinds = kinds
        self.proven = proven
        self.cells = cells
        self.key = (origin, kinds, proven, array_key(cells))


def cells_of(taint: Taint | None) -> Array:
    if taint is None:
        return UNSPOILED
    return np.array(taint.kinds | FINITE, np.uint8) if taint.cells is None else taint.cells


def from_cells(origin: Origin, cells: Array, proven: int = 0) -> Taint | None:
    """The taint that these cells describe. `proven` is kept unless the cells prove as much."""
    cells = np.asarray(cells, np.uint8)
    kinds = union(cells) & NON_FINITE
    if not kinds:
        return None
    if cells.size == 1:
        is_sure = not cells.item() & FINITE
        return Taint(
            origin, kinds, kinds if is_sure else proven & kinds, cells.reshape(()) if is_sure else None
        )
    cells = compressed(cells)
    sure = cells[certain(cells)]
    if sure.size:
        proven = int(sure.min())
    return Taint(origin, kinds, proven & kinds, cells if cells.size > 1 or sure.size else None)


def scattered(taint: Taint, proven: int = 0, kinds: int = 0) -> Taint:
    """The taint after its elements have gone to unknown places."""
    return Taint(taint.origin, kinds or taint.kinds, proven)


def unproven(taint: Taint) -> Taint:
    """The taint where each of its elements may also be a number."""
    return Taint(
        taint.origin, taint.kinds, 0, None if taint.cells is None else np.asarray(taint.cells | UNSPOILED)
    )


def merged(taints: Iterable[Taint | None]) -> list[Taint]:
    """One taint for each origin, where an element is spoiled if any of them spoils it."""
    by_origin: dict[Origin, Taint] = {}
    for taint in filter(None, taints):
        if other := by_origin.get(taint.origin):
            a, b = cells_of(other), cells_of(taint)
            if not fit_together([a, b]):
                a, b = summary(a), summary(b)
            proven = other.proven or taint.proven
            both = (a | b) & NON_FINITE | a & b & FINITE
            taint = from_cells(taint.origin, both, proven and other.kinds | taint.kinds) or taint
        by_origin[taint.origin] = taint
    return list(by_origin.values())


def unproven_if_empty(taints: list[Taint], shape: Shape | None, may_be_empty: bool) -> list[Taint]:
    """Cells still hold for such elements as there are."""
    if 0 in (shape or ()):
        return []
    return [Taint(t.origin, t.kinds, 0, t.cells) for t in taints] if may_be_empty else taints


def join_taints(a: Iterable[Taint], b: Iterable[Taint], same_shape: bool) -> tuple[Taint, ...]:
    """What holds of a value that has either the one set of taints or the other."""
    left, right = ({taint.origin: taint for taint in side} for side in (a, b))
    return tuple(
        either_taint(origin, left[origin], right[origin], same_shape)
        if origin in left and origin in right
        else scattered(taint)
        for origin, taint in (left | right).items()
    )


def either_taint(origin: Origin, x: Taint, y: Taint, same_shape: bool) -> Taint:
    cells = None
    if x.cells is not None and y.cells is not None and fit_together([x.cells, y.cells]):
        cells = np.asarray(x.cells | y.cells) if same_shape or x.cells.ndim == y.cells.ndim == 0 else None
    return Taint(origin, x.kinds | y.kinds, x.proven and y.proven and x.proven | y.proven, cells)
