"""Cells are arrays of classes, one for each element, kept at size 1 along axes where they do not vary."""

import math
from collections.abc import Iterable

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.classes import FINITE, NON_FINITE, POSITIVE, ZERO
from nanlint_server.ir.dtypes import Array

Axes = tuple[int, ...]
UNSPOILED = np.array(FINITE, np.uint8)
# The cell of a boolean that may be true or false.
EITHER = np.uint8(POSITIVE | ZERO)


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


def cells_where(must: Array, may: Array, kinds: int) -> Array:
    """The cells of elements that must be, may be or are not `kinds`."""
    return np.where(must, kinds, np.where(may, kinds | FINITE, FINITE)).astype(np.uint8)


def spread(cells: Array, axes: Axes, kinds: int) -> Array:
    """For an op where one spoiled element spoils all that it is combined with."""
    return cells_where(any_along(certain(cells), axes), any_along(is_set(cells, NON_FINITE), axes), kinds)


def union(cells: Array) -> int:
    return int(cells.item() if cells.size == 1 else np.bitwise_or.reduce(cells, None))


def compressed(cells: Array) -> Array:
    for axis, size in enumerate(cells.shape):
        if size > 1 and (cells == (first := cells.take([0], axis))).all():
            cells = first
    while cells.ndim and cells.shape[0] == 1:
        cells = cells.reshape(cells.shape[1:])
    return cells


def aligned(cells: Array, rank: int) -> Array:
    return cells.reshape((1,) * (rank - cells.ndim) + cells.shape)


def fit_together(arrays: Iterable[Array]) -> bool:
    """Whether these broadcast to something small enough to keep."""
    shapes = {array.shape for array in arrays if array.ndim}
    try:
        joint = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        return math.prod(joint) <= limits.FOLD_ELEMENTS
    except ValueError:
        return False


def summary(cells: Array) -> Array:
    """One cell that holds for every element."""
    return np.array(union(cells), np.uint8)


def array_key(array: Array | None) -> object:
    """Stands for an array in the key that a fact is interned by."""
    if array is None:
        return None
    if array.size > limits.SMALL_ELEMENTS:
        # The fact keeps the array alive, so no other array can take its id meanwhile.
        return id(array)
    return array.shape, tuple(array.flat) if array.dtype.kind == "O" else array.tobytes()
