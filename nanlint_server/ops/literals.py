"""The facts of tensors whose elements are known: literals, weights and folded results."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.bounds.intervals import finite_of, fitted, hull, of_dtype
from nanlint_server.ops.facts import FINITE, NAN, NON_FINITE, NOTHING, Bounds, Fact, Origin, Taint, fact
from nanlint_server.ops.kernels.call import is_half
from nanlint_server.ops.step import Birth, Event, Vanished
from nanlint_server.ops.taints.births import birth_of
from nanlint_server.ops.taints.cells import classify, from_cells, is_set, spoiled, union
from nanlint_server.ops.use import Setting

# Mapped weights are scanned a piece at a time, so that no temporary grows with them.
_PIECE = 2**20


def _pieces(values: Array) -> Iterator[tuple[int, Array]]:
    flat = values.reshape(-1)
    return ((start, flat[start : start + _PIECE]) for start in range(0, flat.size, _PIECE))


def _wide(piece: Array) -> Array:
    return piece if piece.dtype.kind in "iub" or piece.itemsize >= 4 else piece.astype(np.float32)


def _extremes(piece: Array) -> Array:
    """Values with the same bounds as a piece's. Converting every half float takes nine times as long."""
    if not is_half(piece):
        return _wide(piece)
    unsigned, signed = piece.view(np.uint16), piece.view(np.int16)
    patterns = np.array([unsigned.min(), unsigned.max(), signed.min(), signed.max()]).astype(np.uint16)
    ends = _wide(patterns.view(piece.dtype))
    return _wide(piece) if np.isnan(ends).any() else ends


def bounds_of_values(values: Array, dtype: int) -> Bounds:
    if dtype not in dtypes.FLOATS and dtype not in dtypes.INTEGERS:
        return of_dtype(dtype)
    number: Any = int if dtype in dtypes.INTEGERS else float
    if values.size == 1:
        only = number(values.item())
        return Bounds(only, only, False) if only == only else NOTHING._replace(nan=True)
    parts = []
    for piece in (_extremes(piece) for _, piece in _pieces(values)):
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


def at_precision(values: Array, dtype: int, setting: Setting) -> Array:
    return values if setting.effective(dtype) == dtype else dtypes.round_to(values, setting.precision)


def vanished(before: Array, after: Array, dtype: int) -> list[Event]:
    """An event if a conversion has turned every element of a small constant into zero."""
    if before is after or not 0 < before.size <= limits.SMALL_ELEMENTS or after.any() or not before.any():
        return []
    return [Vanished(float(before.reshape(-1)[np.flatnonzero(before)[0]]), dtype)]


def literal(
    dtype: int, shape: Shape | None, values: Array | None, origin: Origin, setting: Setting
) -> tuple[Fact, list[Event]]:
    """A tensor written in the file or stored beside it. Missing values are taken to be finite."""
    if values is None:
        return fact(dtype, shape, bounds=finite_of(setting.effective(dtype))), []
    if values.size > limits.FOLD_ELEMENTS:
        return _large(dtype, values, origin, setting)
    rounded = at_precision(values, dtype, setting)
    found, events = known_fact(dtype, shape, rounded), vanished(values, rounded, setting.precision)
    if dtype in dtypes.FLOATS and values.size == 1 and not values.any():
        return found, [Vanished(0.0, dtype)]
    if found.bounds.finite or dtype not in dtypes.FLOATS:
        return found, events
    written, classes = classify(values), classify(rounded)
    narrowed = classes != written
    narrowed &= is_set(classes, NON_FINITE)
    has_nan = bool(union(written) & NAN)
    by_precision = bool(narrowed.any()) and not has_nan
    taint = from_cells(origin._replace(intended=not has_nan and not by_precision), spoiled(classes))
    if taint is None:
        return found, events
    if by_precision:
        birth = birth_of(taint, "precision", shape, narrowed)._replace(before=values)
    else:
        birth = birth_of(taint, "literal", shape)
    return known_fact(dtype, shape, rounded, (taint,)), [*events, birth]


def _large(dtype: int, values: Array, origin: Origin, setting: Setting) -> tuple[Fact, list[Event]]:
    """A weight past the folding budget: it is scanned, and its elements are then forgotten."""
    written = bounds_of_values(values, dtype)
    bounds = written if setting.effective(dtype) == dtype else fitted(written, setting.precision)
    if bounds.finite or dtype not in dtypes.FLOATS:
        return fact(dtype, values.shape, bounds=bounds), []
    kinds, count, first = 0, 0, -1
    for start, piece in _pieces(values):
        piece = at_precision(_wide(piece), dtype, setting)
        bad = np.flatnonzero(~np.isfinite(piece))
        kinds, count = kinds | union(classify(piece[bad])), count + bad.size
        first = start + int(bad[0]) if first < 0 and bad.size else first
    origin = origin._replace(intended=not written.finite and not written.nan)
    cells = np.array(kinds | FINITE * (count < values.size), np.uint8)
    taint = Taint(origin, kinds, NAN if kinds & NAN else kinds, cells if count == values.size else None)
    index = tuple(map(int, np.unravel_index(first, values.shape)))
    birth = Birth(origin, "precision" if written.finite else "literal", kinds, index, count, values.size)
    return fact(dtype, values.shape, bounds=bounds, taints=(taint,)), [birth._replace(before=values)]
