"""What the normalisations share: each divides rows by their spread, then applies a gain and a bias."""

import math
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, add, magnitude, multiply, widened
from nanlint_server.facts.cells import UNSPOILED, Axes, certain, spread, summary
from nanlint_server.facts.classes import NAN
from nanlint_server.facts.taints import Taint, from_cells
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import accumulator, combined_count, slack, zero_if_absent
from nanlint_server.ops.common.flows import Flow
from nanlint_server.ops.expansion import Expansion
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import ResolvedOp


def has_wide_stash(op: ResolvedOp) -> bool:
    """An op that has `stash_type` takes its statistics in that type, and float32 is the default."""
    return bool(op.get("stash_type", dtypes.FLOAT16) != dtypes.FLOAT16)


def has_guard(op: ResolvedOp) -> bool:
    """Whether `epsilon` keeps the spread of every row above 0."""
    return bool(1e-30 < op.get("epsilon") < inf and op.get("stash_type", dtypes.FLOAT) == dtypes.FLOAT)


def underflow_gain(op: OpContext) -> float:
    """How much larger a row comes out, since small squares vanish in a half sum and leave the epsilon."""
    if not op.sums_in_half:
        return 1
    lost, epsilon = dtypes.FLOATS[dtypes.FLOAT16].smallest, op.get("epsilon")
    return math.sqrt(1 + lost / (epsilon - lost / 2)) if epsilon > lost else inf


def mean_along(call: KernelCall, x: Array, axes: tuple[int, ...]) -> Any:
    return call.adder.sum(x, axes) / x.dtype.type(np.prod([x.shape[axis] for axis in axes]))


def standardised(call: KernelCall, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """The values at mean 0 and variance 1, the mean, and the standard deviation."""
    mean = mean_along(call, x, axes)
    centred = x - mean
    deviation = np.sqrt(mean_along(call, centred * centred, axes) + call.get("epsilon"))
    return centred / deviation, mean, deviation


def standardised_bounds(op: OpContext, x: Bounds, most: float, gain: Bounds, bias: Bounds) -> Bounds | None:
    """For rows of at most `most` elements. No element lies more than their root from the mean."""
    if not has_guard(op):
        return None
    safe = x.finite and 8 * most * magnitude(x) * magnitude(x) < dtypes.FLOATS[accumulator(op)].largest
    reach = 2 * math.sqrt(most) * underflow_gain(op)
    return widened(add(multiply(Bounds(-reach, reach, not safe), gain), bias), slack(op))


def with_running_variance(op: OpContext, gain: Bounds, rows: Bounds, width: Dim | None) -> Bounds:
    """A gain, made as much larger as a centred row may come out than exact arithmetic allows.

    onnxruntime's running variance is 0 for a row whose first element differs from the others in its last
    bit alone, so that bit is divided by nothing but the root of `epsilon`.
    """
    last_bit = min(magnitude(rows), dtypes.FLOATS[op.rounding].largest) * dtypes.FLOATS[dtypes.FLOAT].epsilon
    allowed = op.get("epsilon") * (width if isinstance(width, int) and width else 1)
    return multiply(gain, Bounds(1, max(last_bit / math.sqrt(allowed), 1) if allowed > 0 else inf, False))


def norm_bounds(op: OpContext) -> Bounds | None:
    return standardised_bounds(op, op[0].bounds, combined_count(op)[1], op[1].bounds, zero_if_absent(op, 2))


def normalised_rows(flow: Flow, cells: Array, axes: Axes, centred: bool) -> Taint | None:
    """What becomes of a taint in the rows themselves, which has these cells."""
    result = spread(cells, axes, NAN)
    if not centred and flow.taint.kinds != NAN:
        # It turns the numbers beside an Inf into zeros.
        result = np.where(certain(cells), NAN, result | UNSPOILED)
    return from_cells(flow.taint.origin, result, flow.taint.proven and NAN)


def gain_or_bias(flow: Flow, on_last_axes: bool = True) -> Taint | None:
    shape = flow.op[flow.operand].shape
    lines_up = on_last_axes and shape == (flow.result or ())[-len(shape or ()) :]
    return flow.placed(spread(flow.cells if lines_up else summary(flow.cells), (), flow.mixed_kinds))


def standardised_gradient(call: KernelCall, x: Array, slope: Array, axes: Axes, centred: bool = True) -> Any:
    if centred:
        x, slope = x - x.mean(axes, keepdims=True), slope - slope.mean(axes, keepdims=True)
    power = (x * x).mean(axes, keepdims=True) + call.get("epsilon")
    return (slope - x * (slope * x).mean(axes, keepdims=True) / power) / np.sqrt(power)


def root_with_epsilon(f: Expansion, mean_square: str) -> str:
    return f.root(f.add(mean_square, f.number(f.get("epsilon"))))


def write_standardised(f: Expansion, x: str, axes: list[int]) -> tuple[str, str, str]:
    """The rows at mean 0 and variance 1, their mean, and their standard deviation."""
    # ONNX's own bodies take the variance as E[x²] - E[x]², which can come out negative.
    mean = f.mean(x, axes)
    centred = f.subtract(x, mean)
    deviation = root_with_epsilon(f, f.mean(f.multiply(centred, centred), axes))
    return f.divide(centred, deviation), mean, deviation
