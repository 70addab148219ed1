"""Pools that slide a window. The global ones are in `reductions`."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds, hull, point
from nanlint_server.facts.cells import UNSPOILED, is_set, only
from nanlint_server.facts.classes import NEG_INF, POS_INF
from nanlint_server.facts.envelopes import ZEROS, Envelope, Intervals
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells, scattered
from nanlint_server.ir import dims
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import average, skipping_masked
from nanlint_server.ops.common.flows import Flow, may_pass, per_taint
from nanlint_server.ops.common.gradients import Backward
from nanlint_server.ops.common.sliding import (
    WindowAxis,
    padded_for,
    window_axes,
    window_taps,
    without_padding,
)
from nanlint_server.ops.common.windows import (
    AUTO_PAD,
    covers_input,
    has_plain_peaks,
    is_dense,
    is_even,
    pads_fit,
    pooled_peak_bounds,
    proven_in_windows,
    slid,
    windows,
)
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, KernelError, NotCovered, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define


def _shape(op: OpContext) -> list[PartialShape]:
    data = op.ranked(0, 3)
    if data is None:
        return [None, None]
    moves = windows(op, len(data) - 2)
    sizes = (slid(op, size, window, may_overhang=True) for size, window in zip(data[2:], moves, strict=True))
    return [(*data[:2], *sizes)] * 2


def _windows_hold_data(op: OpContext) -> bool:
    """False for a pool whose window may fall wholly in the padding, as a dilated one can."""
    return is_dense(op) and pads_fit(op)


def _max_bounds(op: OpContext) -> Bounds | None:
    return pooled_peak_bounds(op, op[0].bounds) if _windows_hold_data(op) else None


def _average_bounds(op: OpContext) -> Bounds | None:
    fewest = int(_windows_hold_data(op))
    return average(op, hull([op[0].bounds, point(0)]), fewest, math.prod(op.get("kernel_shape")))


def _channels(step: ProofStep) -> Intervals | None:
    shape = step.op[0].shape
    is_plain = shape and _windows_hold_data(step.op) and not step.op[0].may_be_empty
    return step.operands[0].intervals.across(range(2 - len(shape or ()), 0)) if is_plain else None


def _max_envelope(step: ProofStep) -> Envelope | None:
    x = _channels(step)
    return x and Envelope(x)


def _average_envelope(step: ProofStep) -> Envelope | None:
    x, count = _channels(step), math.prod(step.op.get("kernel_shape"))
    if x is None or (inner := step.held(2 * count * x.peak)) == math.inf:
        return None
    return Envelope(x.either(ZEROS).widened(step.sum_error(count)), inner=inner)


def _max_pool(call: KernelCall, x: Array) -> Any:
    if any(call.results[1:]):
        raise NotCovered
    axes = window_axes(call, x.shape[2:], call.get("kernel_shape"))
    lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return reduce(np.maximum, window_taps(padded_for(x, axes, lowest), axes))


def _window_sizes(call: KernelCall, x: Array, axes: list[WindowAxis]) -> Any:
    """What each window's sum is divided by."""
    counted = np.ones((1, 1, *x.shape[2:]), x.dtype)
    if call.get("count_include_pad"):
        # What `ceil_mode` adds beyond the padding is never counted.
        counted = np.pad(counted, [(0, 0), (0, 0), *((a.before, a.after) for a in axes)], constant_values=1)
        counted = padded_for(counted, [axis._replace(before=0) for axis in axes], 0)
    else:
        counted = padded_for(counted, axes, 0)
    return reduce(np.add, window_taps(counted, axes))


def _average_pool(call: KernelCall, x: Array) -> Any:
    axes = window_axes(call, x.shape[2:], call.get("kernel_shape"))
    return call.adder.total(window_taps(padded_for(x, axes, 0), axes)) / _window_sizes(call, x, axes)


def _lp_pool(call: KernelCall, x: Array) -> Any:
    axes, p = window_axes(call, x.shape[2:], call.get("kernel_shape")), call.get("p")
    return call.adder.total(window_taps(padded_for(abs(x) ** p, axes, 0), axes)) ** (1 / p)


def _max_roi_pool(call: KernelCall, x: Array, regions: Array) -> Any:
    def part(first: int, last: int, index: int, count: int) -> slice:
        size = max(last - first + 1, 1)
        return slice(max(first + index * size // count, 0), max(first - (index + 1) * size // -count, 0))

    rows, columns = call.get("pooled_shape")
    result = np.zeros(reserve([len(regions), x.shape[1], rows, columns], x.itemsize), x.dtype)
    scaled = regions[:, 1:] * call.get("spatial_scale")
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int).tolist()
    for out, image, (left, top, right, bottom) in zip(result, regions[:, 0], corners, strict=True):
        for row, column in np.ndindex(rows, columns):
            cell = x[int(image), :, part(top, bottom, row, rows), part(left, right, column, columns)]
            if cell.size:
                out[:, row, column] = cell.max((1, 2))
    return result


def _may_be_all_masked(flow: Flow) -> bool:
    """Whether some window of a MaxPool may hold nothing but this -Inf."""
    op, sizes = flow.op, dims.static((flow.op[0].shape or ())[2:])
    shape = flow.full_cells.shape[:2] + (sizes or ())
    if not sizes or math.prod(shape) > limits.FOLD_ELEMENTS:
        return True
    numbers = np.broadcast_to(~is_set(flow.cells, NEG_INF), shape).astype(np.float32)
    try:
        return bool((op.run([numbers])[0] < 1).any())
    except KernelError:
        return True


def _max_flow(flow: Flow) -> Taint | None:
    cells, taint = flow.cells, flow.taint
    if is_even(flow):
        return from_cells(taint.origin, np.where(only(cells, POS_INF), cells, cells | UNSPOILED))
    only_masked = taint.kinds == NEG_INF and len(flow.op[0].taints) == 1
    return None if only_masked and not _may_be_all_masked(flow) else scattered(taint)


def _sum_flow(flow: Flow) -> Taint | None:
    if is_even(flow) and pads_fit(flow.op):
        return flow.in_place()
    return scattered(flow.taint, proven_in_windows(flow, covers_input(flow.op)), flow.mixed_kinds)


def _gradient(
    share: Callable[[Backward, list[WindowAxis]], Callable[[Array], Any]],
) -> Callable[[Backward], Any]:
    """`share` gives a function from the elements under one tap to their slopes."""

    def gradient(back: Backward) -> Any:
        axes = window_axes(back.call, back.x.shape[2:], back.call.get("kernel_shape"))
        padded, slopes_of = padded_for(back.x.astype(np.float64), axes, np.nan), share(back, axes)
        found = np.zeros(padded.shape)
        for elements, slopes in zip(window_taps(padded, axes), window_taps(found, axes), strict=True):
            slopes += slopes_of(elements)
        return without_padding(found, axes, back.x.shape)

    return gradient


def _to_the_peak(back: Backward, axes: list[WindowAxis]) -> Callable[[Array], Any]:
    peaks = back.result()
    return lambda elements: back.slope * (elements == peaks)


def _evenly(back: Backward, axes: list[WindowAxis]) -> Callable[[Array], Any]:
    each = back.slope / _window_sizes(back.call, back.x, axes)
    return lambda elements: each


def _examples(name: str) -> list[str]:
    return [
        f"{name}<kernel_shape = [2]>(x)",
        f"{name}<kernel_shape = [2, 2], strides = [3, 3]>([1,2,5,6])",
        f"{name}<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1>([1,2,6])",
    ]


_POOL = define(
    batch_first=True,
    choices=AUTO_PAD,
    shape=_shape,
    wide=True,
    # Each tap is a pass over the result, which costs far more than a multiply-add.
    work=lambda op, results: results * math.prod(op.get("kernel_shape", ())) * 64,
    summing=Summing(lambda op: math.prod(op.get("kernel_shape", ()))),
    flow=per_taint(_sum_flow),
)

define(
    "MaxPool",
    like=_POOL,
    kernel=_max_pool,
    summing=None,
    exact=True,
    foldable=has_plain_peaks,
    bounds=_max_bounds,
    envelope=_max_envelope,
    flow=per_taint(_max_flow),
    clean=skipping_masked(),
    gradient=_gradient(_to_the_peak),
    examples=_examples("MaxPool"),
)
define(
    "AveragePool",
    like=_POOL,
    kernel=_average_pool,
    foldable=lambda op: not (op.get("ceil_mode") and op.get("count_include_pad")),
    bounds=_average_bounds,
    envelope=_average_envelope,
    gradient=_gradient(_evenly),
    examples=_examples("AveragePool"),
)
define("LpPool", like=_POOL, kernel=_lp_pool, hazards=[Overflow()], examples=_examples("LpPool"))
define(
    "MaxRoiPool",
    kernel=_max_roi_pool,
    foldable=has_plain_peaks,
    wide=True,
    flow=may_pass,
    examples=["MaxRoiPool<pooled_shape = [2, 2]>([1,2,5,5], float[1,5] {0, 1, 0, 4, 3})"],
)
