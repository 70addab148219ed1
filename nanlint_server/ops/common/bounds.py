"""What bounds rules share. Bounds hold under rounding, where each op rounds to its type."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from nanlint_server.facts.bounds import (
    Bounds,
    absolute,
    add,
    fitted,
    has_inf,
    hull,
    is_empty,
    magnitude,
    multiply,
    of_dtype,
    point,
    rounded_sum,
    total,
    widened,
)
from nanlint_server.facts.fact import ABSENT
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ops.any_order import surely_overflows
from nanlint_server.ops.op_context import OpContext

# More elements than any tensor holds.
MOST_ELEMENTS = 2**40


def bounds_of(op: OpContext, index: int) -> Bounds:
    dtype, rule = op.environment.effective(op.dtypes[index]), op.entry.bounds
    numeric = dtype in dtypes.ARITHMETIC_FLOATS or dtype in dtypes.INTEGERS
    if not rule or not numeric:
        return of_dtype(dtype)
    for operand in op.operands:
        if operand.container and operand is not ABSENT:
            return of_dtype(dtype)
    found = rule(op)
    each = found if isinstance(found, list) else [found]
    own = each[index] if index < len(each) else None
    return of_dtype(dtype) if own is None else fitted(own, dtype)


def same_bounds(op: OpContext) -> Bounds:
    return op[0].bounds


def size_bounds(op: OpContext) -> Bounds:
    return Bounds(0, 2**62, False)


def holds_no_nan(op: OpContext) -> bool:
    """Backends differ on the peak of a row that holds a NaN, so it is not folded."""
    return not op[0].bounds.nan


def holds_only_numbers(op: OpContext) -> bool:
    """Where backends differ on what a NaN or Inf in any operand gives, only numbers are folded."""
    return all(operand.bounds.finite for operand in op.operands if operand.dtype in dtypes.FLOATS)


def zero_to_one(op: OpContext) -> Bounds:
    return Bounds(0, 1, False)


def count_range(sizes: Iterable[Dim] | None) -> tuple[float, float]:
    """The fewest and the most elements along these axes."""
    if sizes is None:
        return 0, MOST_ELEMENTS
    fewest: float = 1
    most: float = 1
    for size in sizes:
        low, high = (size, size) if isinstance(size, int) else (size.low, size.high)
        fewest *= low if low >= 0 else 0
        most *= 0 if high < 0 else high if high <= MOST_ELEMENTS else MOST_ELEMENTS
    return min(fewest, most), min(most, 2.0**100)


def most_of(size: Dim | None) -> float:
    """The most elements along one axis, whose size may be unknown."""
    return count_range(None if size is None else [size])[1]


def combined_count(op: OpContext) -> tuple[float, float]:
    shape, axes = op[0].shape, op.combined_axes()
    return count_range(None if shape is None or axes is None else [shape[axis] for axis in axes])


def combined_terms(op: OpContext) -> float:
    return combined_count(op)[1]


def working_type(op: OpContext) -> int:
    """Inside an op, halves run in float32."""
    return dtypes.DOUBLE if op.dtypes[0] == dtypes.DOUBLE else dtypes.FLOAT


def accumulator(op: OpContext) -> int:
    """The type of the sums inside an op."""
    return dtypes.FLOAT16 if op.sums_in_half else working_type(op)


def sure_overflow(op: OpContext, term: Bounds, fewest: float) -> Bounds | None:
    """The Inf that a float16 sum of at least `fewest` such terms is in every order, if it is one."""
    if not op.sums_in_half or is_empty(term) or not term.finite:
        return None
    least = fitted(absolute(term), dtypes.FLOAT16).low
    if not surely_overflows(min(least, absolute(term).low) * fewest, fewest):
        return None
    return point(math.copysign(math.inf, term.low))


def shares_sum(op: OpContext) -> float:
    """The most that the terms of a softmax, which are at most 1, add up to."""
    return total(Bounds(0, 1, False), 0, combined_terms(op), accumulator(op)).high


def hidden_sum(op: OpContext) -> float:
    """The most that a float16 sum inside an op reaches without showing in its bounds."""
    summing = op.entry.summing
    return summing.hidden(op) if summing and summing.hidden and op.sums_in_half else 0.0


def zero_if_absent(op: OpContext, index: int) -> Bounds:
    return point(0) if op[index] is ABSENT else op[index].bounds


def average(op: OpContext, x: Bounds, fewest: float, most: float) -> Bounds | None:
    if op.rounding not in dtypes.FLOATS or not fewest:
        return None
    if overflow := sure_overflow(op, x, fewest):
        return overflow
    summed = total(x, fewest, most, accumulator(op))
    if has_inf(summed) or is_empty(x):
        return summed._replace(low=min(summed.low, 0), high=max(summed.high, 0))
    info = dtypes.FLOATS[accumulator(op)]
    error = magnitude(x) * min((most + 2) * info.epsilon, 1) + info.smallest
    low = max(x.low - error, x.low / most * 0.99) if x.low >= 0 else x.low - error
    return Bounds(low, min(x.high + error, 0) if x.high <= 0 else x.high + error, x.nan)


def sum_of_products(op: OpContext, fewest: float, most: float, summed: tuple[int, ...] | None) -> Bounds:
    """A sum of products of the first two operands. Constant weights are summed along `summed`."""
    x, weights = op[0].bounds, op[1].value
    term = multiply(x, op[1].bounds)
    if op.rounding not in dtypes.FLOATS:
        return total(term, fewest, most, op.rounding)
    term = hull([term, fitted(term, accumulator(op))])
    if (
        weights is None
        or summed is None
        or not weights.size
        or not term.finite
        or is_empty(term)
        or not fewest
    ):
        return total(term, fewest, most, op.rounding)
    with np.errstate(all="ignore"):
        wide = weights if weights.itemsize >= 4 else weights.astype(np.float32)
        above, below = (side(wide, 0).sum(summed, dtype=np.float64) for side in (np.maximum, np.minimum))
        ends = (above * x.low + below * x.high).min(), (above * x.high + below * x.low).max()
        size = float((above - below).max()) * magnitude(x)
    return rounded_sum(Bounds(float(ends[0]), float(ends[1]), False), term, size, most, op.rounding, True)


def biased(op: OpContext, product: Bounds, bias: Bounds, count: float) -> Bounds:
    """The bias may be the first term of the sum, and then shares in every rounding."""
    size = magnitude(product) + magnitude(bias)
    if bias == point(0):
        return widened(product, slack(op))
    term = hull([product, bias, point(0)])
    return rounded_sum(add(product, bias), term, size, count, op.rounding, False)


def slack(op: OpContext) -> float:
    """The relative error allowed to a function that is not correctly rounded."""
    return 16 * dtypes.FLOATS[working_type(op)].epsilon


def clean_from_clean(op: OpContext, bounds: Bounds, still_spoiled: bool) -> Bounds:
    """For an op whose unspoiled elements come from unspoiled ones of its operands.

    `bounds` are the op's on those alone, and `still_spoiled` says whether its result has any taint.
    """
    return bounds


def skipping_masked(*added: float) -> Callable[[OpContext, Bounds, bool], Bounds | None]:
    """For an op that passes over -Inf wherever a row also holds a number, and then may give `added`."""
    return lambda op, bounds, still_spoiled: None if still_spoiled else hull([bounds, *map(point, added)])
