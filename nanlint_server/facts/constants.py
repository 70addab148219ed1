"""The facts of tensors whose elements are known, as numbers or as symbolic sizes."""

import math
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import NOTHING, Bounds, hull, of_dtype
from nanlint_server.facts.fact import Fact, fact
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.halves import as_float32, half_extremes
from nanlint_server.ir.mapped import map_behind, pieces

# The most elements of an integer tensor that are followed one by one.
MOST_ITEMS = 128


def comparable(piece: Array) -> Array:
    """The same values in a type that NumPy compares quickly."""
    return piece if piece.dtype.kind in "iub" or piece.itemsize >= 4 else as_float32(piece)


def _extremes(piece: Array) -> Array:
    """Values with the same bounds as a piece's. Half floats are not all converted, unless one is NaN."""
    if not dtypes.is_half(piece):
        return comparable(piece)
    ends = comparable(half_extremes(piece))
    return comparable(piece) if np.isnan(ends).any() else ends


def bounds_of_values(values: Array, dtype: int) -> Bounds:
    if dtype not in dtypes.FLOATS and dtype not in dtypes.INTEGERS:
        return of_dtype(dtype)
    number: Any = int if dtype in dtypes.INTEGERS else float
    if values.size == 1:
        only = number(values.item())
        return Bounds(only, only, False) if only == only else NOTHING._replace(nan=True)
    parts = []
    is_small = 0 < values.size <= limits.SMALL_ELEMENTS
    for piece in (comparable(values),) if is_small else (_extremes(piece) for _, piece in pieces(values)):
        low, high = piece.min(), piece.max()
        if low == low:
            parts.append(Bounds(number(low), number(high), False))
        else:
            numbers = piece[piece == piece]
            parts.append(
                Bounds(float(numbers.min(initial=math.inf)), float(numbers.max(initial=-math.inf)), True)
            )
    return hull(parts)


def known_fact(dtype: int, shape: Shape | None, values: Array, taints: tuple[Taint, ...] = ()) -> Fact:
    """The fact of a constant. Values with one element for a larger or symbolic shape fill it."""
    if values.size <= limits.SMALL_ELEMENTS and map_behind(values):
        # Such a fact is shared by content, so it may still be in use when the file has been rewritten.
        values = values.copy()
    bounds = bounds_of_values(values, dtype)
    clean = (
        bounds_of_values(values[np.isfinite(values)], dtype) if taints and dtype in dtypes.FLOATS else None
    )
    if values.shape != shape and values.size == 1:
        sizes = [size for size in shape or () if isinstance(size, int)]
        if (
            shape is None
            or len(sizes) < len(shape)
            or math.prod(size or 1 for size in sizes) > limits.SMALL_ELEMENTS
        ):
            return fact(dtype, shape, fill=values.reshape(()), bounds=bounds, taints=taints, clean=clean)
        values = np.broadcast_to(values.reshape(()), sizes)
    return fact(dtype, shape, values, bounds=bounds, taints=taints, clean=clean)


def items_of(known: Fact) -> list[Dim | None] | None:
    """The elements of a small integer tensor, in order."""
    if known.items is not None and known.dtype not in dtypes.FLOATS:
        return list(known.items)
    shape = dims.static(known.shape)
    if shape is None or known.container or (size := math.prod(shape)) > MOST_ITEMS:
        return None
    if known.value is not None and known.dtype in dtypes.INTEGERS:
        return list(map(int, known.value.reshape(-1).tolist()))
    return [None] * size
