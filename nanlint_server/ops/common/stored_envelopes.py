"""Envelopes of constants, and of the weights that are too large for the walk to fold."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from nanlint_server.facts.bounds import Bounds, hull, is_empty
from nanlint_server.facts.constants import bounds_of_values, comparable
from nanlint_server.facts.envelopes import (
    MOST_CHANNELS,
    ZEROS,
    Ball,
    Envelope,
    Intervals,
    Stored,
    intervals_of,
    rounded,
    rounded_intervals,
)
from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import pieces, release
from nanlint_server.ops.common.moves import adds_zeros, moved_operands
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.proof_step import ProofStep

# A larger matrix is a weight, which has no interval for each element.
_SMALL_MATRIX = 2**12
_PIECE = 2**18
_MOST_COST = 16


def _unmasked_bounds(elements: Array, dtype: int) -> Bounds:
    runs = (comparable(piece) for _, piece in pieces(elements))
    return hull(bounds_of_values(run[run > -math.inf], dtype) for run in runs)


def constant_envelope(
    known: Fact, elements: Array, dtype: int, read: Callable[[], Array] | None = None
) -> Envelope:
    """`elements` broadcast to the value, and are rounded to `dtype` before use. `read` gives them again."""
    if not elements.size:
        return Envelope(ZEROS)
    stored = Stored.of(elements, dtype) if elements.shape == known.shape else None
    stored = stored._replace(read=read) if stored and read else stored
    is_mask = known.bounds.low == -math.inf and all(taint.origin.intended for taint in known.taints)
    if is_mask and dtype in dtypes.ARITHMETIC_FLOATS and known.bounds.high < math.inf:
        clean = _unmasked_bounds(elements, known.dtype)
        return Envelope(
            ZEROS if is_empty(clean) else rounded_intervals(intervals_of(clean), dtype), masked=True
        )
    most = MOST_CHANNELS if elements.size == max(elements.shape, default=1) else _SMALL_MATRIX
    if elements.size > most or not known.bounds.finite or dtype not in dtypes.ARITHMETIC_FLOATS:
        return Envelope(intervals_of(known.bounds), stored=stored)
    return Envelope(Intervals.of(elements, elements).few(), stored=stored)


def by_rows(x: Envelope) -> Envelope:
    """For a table, what holds for every row: each column's interval, and the greatest length."""
    table = x.stored
    if table is None or table.dtype not in dtypes.ARITHMETIC_FLOATS or not table.shape:
        return x
    rows = table.read().reshape(-1, table.shape[-1])
    count = max(_PIECE // rows.shape[1], 1)
    ends, longest = [], 0.0
    for start in range(0, len(rows), count):
        piece = comparable(rows[start : start + count])
        ends.append(Intervals.of(piece.min(0), piece.max(0)))
        piece = piece.astype(np.float64)
        ends = [reduce(Intervals.either, ends)]
        longest = float(np.maximum(longest, np.einsum("ij,ij->i", piece, piece).max()))
        release(rows[start : start + count])
    ball = Ball((-1,), math.sqrt(longest)) if math.isfinite(longest) else None
    found = rounded(Envelope(ends[0], ball), table.dtype)
    return replace(found, intervals=found.intervals.within(x.intervals))


def _operands(step: ProofStep) -> dict[int, Stored] | None:
    """Those that are given, if each is known."""
    found = {slot: x.stored for slot, x in enumerate(step.operands) if x.stored}
    return found if len(found) == sum(known is not ABSENT for known in step.op.operands) else None


def derived(step: ProofStep, index: int) -> Stored | None:
    """A result that is a weight too, since it only rearranges, scales or dequantises others."""
    op, entry, shape = step.op, step.op.entry, dims.static(step.shapes[index])
    is_simple = entry.move or entry.multiplies or (entry.quantization and entry.quantization.converts)
    if not (is_simple and entry.kernel and shape and (given := _operands(step))):
        return None
    cost = 1 + sum(each.cost for each in given.values())
    if cost > _MOST_COST or math.prod(shape) > sum(each.size for each in given.values()):
        return None

    def operands(read: Callable[[Stored], Array]) -> list[Array | None]:
        return [read(given[slot]) if slot in given else None for slot in range(len(op.operands))]

    if moved_operands(op) != [0] or adds_zeros(op):

        def computed() -> Array:
            # A cast that widens a weight leaves its elements in their own type.
            pairs = zip(operands(Stored.used), op.operands, strict=True)
            wide = [
                x if x is None else x.astype(dtypes.to_numpy(known.dtype), copy=False) for x, known in pairs
            ]
            return np.asarray(op.run(wide)[index])

        return Stored(computed, shape, op.rounding, op.dtypes[index] == op.rounding, cost)
    source, kernel = given[0], entry.kernel
    if entry.move and entry.move.in_order:
        return source.reshaped(shape)._replace(cost=cost)

    def moved() -> Array:
        arrays = operands(lambda each: each.read())
        if entry.move and entry.move.transposes:
            # `run` would make a contiguous copy.
            return np.asarray(kernel(KernelCall(op.operation, op.opsets), *arrays))
        return np.asarray(op.run(arrays)[index])

    return source._replace(read=moved, shape=shape, cost=cost)
