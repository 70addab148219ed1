"""Bounds of ops that move, add up or normalise elements."""

import math
from collections.abc import Iterable

import numpy as np

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ops.bounds.functions import applied, slack
from nanlint_server.ops.bounds.intervals import (
    INF,
    absolute,
    add,
    bound_rule,
    divide,
    fitted,
    has_inf,
    hull,
    is_empty,
    magnitude,
    multiply,
    negated,
    point,
    rounded_sum,
    square,
    total,
    widened,
    within,
)
from nanlint_server.ops.facts import ABSENT, Bounds
from nanlint_server.ops.families import MOVES, NORMS, adds_zeros, moved_operands
from nanlint_server.ops.shapes.reductions import reduced_axes
from nanlint_server.ops.use import Use

# More elements than any tensor holds.
MOST_ELEMENTS = 2**40


def _count(sizes: Iterable[Dim] | None) -> tuple[float, float]:
    """The fewest and the most elements along these axes."""
    if sizes is None:
        return 0, MOST_ELEMENTS
    sizes = list(sizes)
    most = math.prod(min(dims.high(size), MOST_ELEMENTS) for size in sizes)
    return min(math.prod(max(dims.low(size), 0) for size in sizes), most), min(most, 2.0**100)


def _reduced_count(use: Use) -> tuple[float, float]:
    shape, axes = use[0].shape, reduced_axes(use)
    return _count(None if shape is None or axes is None else [shape[axis] for axis in axes])


def _accumulator(use: Use) -> int:
    """Norms and means keep their sums in float32 or wider."""
    return dtypes.DOUBLE if use.dtypes[0] == dtypes.DOUBLE else dtypes.FLOAT


def _optional(use: Use, index: int) -> Bounds:
    return point(0) if use[index] is ABSENT else use[index].bounds


@bound_rule(*MOVES)
def moved(use: Use) -> Bounds | None:
    operands = moved_operands(use.node)
    if operands is None:
        return None
    parts = [use[index].bounds for index in operands]
    return hull([*parts, point(use.get("value", 0))] if adds_zeros(use.node) else parts)


@bound_rule("Dropout")
def dropout(use: Use) -> Bounds | None:
    return use[0].bounds if use.version >= 7 and (use[2] is ABSENT or use[2].bounds.high == 0) else None


@bound_rule("Shape", "Size", "NonZero")
def sizes(use: Use) -> Bounds:
    return Bounds(0, 2**62, False)


@bound_rule("ArgMax", "ArgMin")
def position(use: Use) -> Bounds:
    return Bounds(0, max(_reduced_count(use)[1] - 1, 0), False)


@bound_rule("Range")
def range_(use: Use) -> Bounds:
    start, limit, delta = (operand.bounds for operand in use.operands)
    found = hull([start, limit])
    if use.dtypes[0] in dtypes.INTEGERS and delta.low > 0:
        return Bounds(start.low, max(limit.high - 1, start.low), False)
    if use.dtypes[0] in dtypes.INTEGERS:
        return found
    # Runtimes add the step again and again, which drifts.
    drift = magnitude(found)
    return Bounds(
        start.low if delta.low > 0 else found.low - drift, found.high + drift, found.nan or delta.nan
    )


@bound_rule("RandomUniform", "RandomUniformLike")
def uniform(use: Use) -> Bounds:
    return hull([point(use.get("low", 0.0)), point(use.get("high", 1.0))])


@bound_rule("RandomNormal", "RandomNormalLike")
def normal(use: Use) -> Bounds:
    # No generator can draw beyond 40 standard deviations: the probability underflows float64.
    return add(multiply(Bounds(-40, 40, False), point(use.get("scale", 1.0))), point(use.get("mean", 0.0)))


@bound_rule("Hardmax", "Bernoulli", "EyeLike")
def flags(use: Use) -> Bounds:
    return Bounds(0, 1, False)


@bound_rule("OneHot")
def one_hot(use: Use) -> Bounds:
    return use[2].bounds


@bound_rule("TopK")
def top(use: Use) -> Bounds:
    return use[0].bounds


@bound_rule("ReduceMax", "ReduceMin", "GlobalMaxPool")
def peak(use: Use) -> Bounds:
    x, empty = use[0].bounds, point(INF if use.op == "ReduceMin" else -INF)
    return x if _reduced_count(use)[0] else hull([x, empty])


def _windows_hold_data(use: Use) -> bool:
    """False for a pool whose window may fall wholly in the padding, as a dilated one can."""
    dense = max(use.get("dilations") or [1]) == 1
    return dense and bool(max(use.get("pads") or [0]) < min(use.get("kernel_shape")))


@bound_rule("MaxPool")
def max_pool(use: Use) -> Bounds | None:
    x = use[0].bounds
    lowest = -dtypes.FLOATS[use.rounding].largest if use.rounding in dtypes.FLOATS else x.high
    return x._replace(high=max(x.high, lowest)) if _windows_hold_data(use) else None


@bound_rule("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def sums(use: Use) -> Bounds | None:
    x, is_float = use[0].bounds, use.rounding in dtypes.FLOATS
    term = (
        square(x) if use.op in ("ReduceL2", "ReduceSumSquare") else absolute(x) if use.op == "ReduceL1" else x
    )
    if is_float and use.op in ("ReduceL2", "ReduceSumSquare"):
        term = hull([term, fitted(term, _accumulator(use))])
    found = total(term, *_reduced_count(use), use.rounding)
    outer = {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(use.op)
    return found if outer is None else applied(use, outer, found) if is_float else None


@bound_rule("CumSum")
def running_sum(use: Use) -> Bounds:
    shape, axis = use[0].shape, use.ints(1)
    most = _count([shape[axis[0]]] if shape and axis else None)[1]
    return total(use[0].bounds, 0 if use.get("exclusive") else 1, max(most, 1), use.rounding)


def _average(use: Use, x: Bounds, fewest: float, most: float) -> Bounds | None:
    if use.rounding not in dtypes.FLOATS or not fewest:
        return None
    summed = total(x, fewest, most, _accumulator(use))
    if has_inf(summed) or is_empty(x):
        return summed._replace(low=min(summed.low, 0), high=max(summed.high, 0))
    info = dtypes.FLOATS[_accumulator(use)]
    error = magnitude(x) * min((most + 2) * info.epsilon, 1) + info.smallest
    low = max(x.low - error, x.low / most * 0.99) if x.low >= 0 else x.low - error
    return Bounds(low, min(x.high + error, 0) if x.high <= 0 else x.high + error, x.nan)


@bound_rule("ReduceMean", "GlobalAveragePool")
def mean(use: Use) -> Bounds | None:
    return _average(use, use[0].bounds, *_reduced_count(use))


@bound_rule("AveragePool")
def average_pool(use: Use) -> Bounds | None:
    fewest = int(_windows_hold_data(use))
    return _average(use, hull([use[0].bounds, point(0)]), fewest, math.prod(use.get("kernel_shape")))


@bound_rule("ReduceLogSumExp")
def log_sum_exp(use: Use) -> Bounds | None:
    x, (fewest, most) = use[0].bounds, _reduced_count(use)
    if not fewest or use.rounding not in dtypes.FLOATS:
        return None
    return widened(add(x, Bounds(0, math.log(2 * most), False)), slack(use), 1e-5)


@bound_rule("Softmax", "LogSoftmax")
def softmax(use: Use) -> Bounds:
    x, most = use[0].bounds, max(_reduced_count(use)[1], 1)
    spread = fitted(add(x, negated(x)), _accumulator(use)).low if not is_empty(x) else -INF
    logs = widened(Bounds(spread - math.log(2 * most), 0, not x.finite), slack(use), 1e-5)
    return within(logs, -INF, 1e-5) if use.op == "LogSoftmax" else within(applied(use, "Exp", logs), 0, 1)


def _products(use: Use, fewest: float, most: float, summed: tuple[int, ...] | None) -> Bounds:
    """A sum of products of the first two operands. Constant weights are summed along `summed`."""
    x, weights = use[0].bounds, use[1].value
    term = multiply(x, use[1].bounds)
    if use.rounding not in dtypes.FLOATS:
        return total(term, fewest, most, use.rounding)
    term = hull([term, fitted(term, _accumulator(use))])
    if weights is None or summed is None or not weights.size or not term.finite or not fewest:
        return total(term, fewest, most, use.rounding)
    with np.errstate(all="ignore"):
        wide = weights if weights.itemsize >= 4 else weights.astype(np.float32)
        above, below = (side(wide, 0).sum(summed, dtype=np.float64) for side in (np.maximum, np.minimum))
        ends = (above * x.low + below * x.high).min(), (above * x.high + below * x.low).max()
        size = float((above - below).max()) * magnitude(x)
    return rounded_sum(Bounds(float(ends[0]), float(ends[1]), False), term, size, most, use.rounding, True)


@bound_rule("MatMul")
def matmul(use: Use) -> Bounds:
    shape = use[1].shape
    axis = -min(len(shape), 2) if shape else 0
    return _products(use, *_count([shape[axis]] if shape else None), (axis,) if shape else None)


@bound_rule("Gemm")
def gemm(use: Use) -> Bounds | None:
    shape, axis = use[1].shape, 1 if use.get("transB") else 0
    if use.rounding not in dtypes.FLOATS or not shape or len(shape) != 2:
        return None
    product = multiply(_products(use, *_count([shape[axis]]), (axis,)), point(use.get("alpha", 1.0)))
    return _biased(
        use, product, multiply(_optional(use, 2), point(use.get("beta", 1.0))), _count([shape[axis]])[1]
    )


def _biased(use: Use, product: Bounds, bias: Bounds, count: float) -> Bounds:
    """The bias may be the first term of the sum, and then shares in every rounding."""
    size = magnitude(product) + magnitude(bias)
    if bias == point(0):
        return widened(product, slack(use))
    term = hull([product, bias, point(0)])
    return rounded_sum(add(product, bias), term, size, count, use.rounding, False)


@bound_rule("Conv", "ConvTranspose")
def conv(use: Use) -> Bounds | None:
    shape = use[1].shape
    if not shape:
        return None
    most = _count(shape[1:] if use.op == "Conv" else (shape[0], *shape[2:]))[1]
    padded = use.with_bounds({0: hull([use[0].bounds, point(0)])})
    summed = tuple(range(1, len(shape))) if use.op == "Conv" else None
    return _biased(use, _products(padded, 1, max(most, 1), summed), _optional(use, 2), most)


@bound_rule(*NORMS)
def norm(use: Use) -> Bounds | None:
    x, shape, epsilon = use[0].bounds, use[0].shape, use.get("epsilon", 1e-5)
    most = _count(shape and shape[1:])[1] if use.op == "GroupNormalization" else _reduced_count(use)[1]
    if not 1e-30 < epsilon < INF or use.get("stash_type", dtypes.FLOAT) != dtypes.FLOAT:
        return None
    safe = x.finite and 8 * most * magnitude(x) * magnitude(x) < dtypes.FLOATS[_accumulator(use)].largest
    reach = 2 * math.sqrt(most)
    found = add(multiply(Bounds(-reach, reach, not safe), use[1].bounds), _optional(use, 2))
    return widened(found, slack(use))


@bound_rule("BatchNormalization")
def batch_norm(use: Use) -> Bounds | None:
    if use.get("training_mode") or len(use.dtypes) > 1:
        return None
    x, scale, bias, centre, variance = (operand.bounds for operand in use.operands)
    wide = _accumulator(use)
    deviation = applied(use, "Sqrt", fitted(add(variance, point(use.get("epsilon", 1e-5))), wide))
    # Runtimes fold the mean into the bias, so the error follows the largest part.
    gain = divide(scale, deviation)
    parts = [
        x,
        centre,
        divide(x, deviation),
        divide(centre, deviation),
        multiply(x, gain),
        multiply(centre, gain),
    ]
    size = 2 * magnitude(hull([*parts, gain, bias]))
    if size >= dtypes.FLOATS[wide].largest:
        return None
    found = add(multiply(add(x, negated(centre)), gain), bias)
    return widened(found, slack(use), 2 * slack(use) * magnitude(hull([*parts[4:], bias])) + 1e-37)


@bound_rule("LpNormalization")
def unit_norm(use: Use) -> Bounds | None:
    # A norm that underflows is off by up to a factor of two, and runtimes differ at a zero norm.
    return Bounds(-2, 2, True) if use[0].bounds.finite else None


@bound_rule("Resize", "Upsample")
def resize(use: Use) -> Bounds | None:
    x, mode = use[0].bounds, use.get("mode", "nearest")
    if mode == "cubic" or "crop" in use.get("coordinate_transformation_mode", ""):
        return None
    return x if mode == "nearest" else widened(x, 0, 1e-3 * magnitude(x) + 1e-37) if x.finite else None


@bound_rule("DequantizeLinear")
def dequantize(use: Use) -> Bounds:
    return widened(multiply(add(use[0].bounds, negated(_optional(use, 2))), use[1].bounds), 1e-2)
