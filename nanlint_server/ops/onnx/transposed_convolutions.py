"""ConvTranspose."""

import math
from functools import partial
from typing import Any

import numpy as np

from nanlint_server.facts.cells import certain
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.checks import check_divides
from nanlint_server.ops.common.filter_envelopes import convolved
from nanlint_server.ops.common.flows import Flow, per_channel, per_taint
from nanlint_server.ops.common.gradients import Backward, nudged_gradient
from nanlint_server.ops.common.sliding import (
    WindowAxis,
    halves,
    window_settings,
    window_taps,
    without_padding,
)
from nanlint_server.ops.common.windows import listed, proven_in_windows, windows
from nanlint_server.ops.kernels import KernelCall, part_of, reserve
from nanlint_server.ops.onnx.convolutions import (
    CONV,
    check_channels,
    conv_bounds,
    conv_operands,
    other_convolution,
    with_bias,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp


def _shape(op: OpContext) -> PartialShape:
    if not (found := conv_operands(op, 1)):
        return None
    data, weights, groups = found
    if weights:
        check_channels(op, 1, weights[0], weights[1] * groups, 2)
        check_divides(op, 1, weights[0], groups, "channels", "groups")
    count = len(data) - 2
    extras = listed(op, "output_padding", count, 0)
    sizes: list[Dim | None] = []
    for size, window, extra in zip(data[2:], windows(op, count, weights, crops=True), extras, strict=True):
        if op.get("auto_pad").startswith("SAME"):
            exact = not extra and window.reach is not None and dims.low(window.reach) >= window.stride
            sizes.append(size * window.stride if exact else None)
        else:
            grown = (size - 1) * window.stride + (extra - window.before - window.after)
            sizes.append(None if window.reach is None else grown + window.reach)
    if len(stated := op.get("output_shape", ())) >= count:
        sizes = list(stated[-count:])
    return data[0], weights[1] * groups if weights else None, *sizes


def _axes(call: KernelCall, x: Array, weight: Array) -> tuple[list[WindowAxis], list[int], list[int]]:
    """How the window moves over the result, the result's sizes, and those before its padding is cut."""
    rank, mode = x.ndim - 2, call.get("auto_pad")
    strides, dilations, pads = window_settings(call, rank)
    extra, wanted = call.get("output_padding") or [0] * rank, call.get("output_shape")
    axes, sizes = [], []
    for i, size in enumerate(x.shape[2:]):
        axis = WindowAxis(weight.shape[2 + i], strides[i], dilations[i], pads[i], pads[i + rank], size)
        full = axis.reach + extra[i]
        sizes.append(full - axis.before - axis.after)
        if wanted or mode.startswith("SAME"):
            sizes[i] = wanted[i - rank] if wanted else min(size * axis.stride, full)
            axis = axis._replace(before=halves(max(full - sizes[i], 0), mode == "SAME_UPPER")[0])
        axes.append(axis)
    return axes, sizes, [max(axis.reach, axis.before + size) for axis, size in zip(axes, sizes, strict=True)]


def _kernel(call: KernelCall, x: Array, weight: Array, bias: Array | None = None) -> Any:
    groups, (axes, sizes, extent) = call.get("group"), _axes(call, x, weight)
    channels = weight.shape[1] * groups
    result = np.zeros(reserve([len(x), channels, *extent], x.itemsize), x.dtype)
    filters = np.moveaxis(weight.reshape(groups, len(weight) // groups, weight.shape[1], -1), (3, 1), (0, 3))
    flat = x.reshape(len(x), groups, len(weight) // groups, math.prod(x.shape[2:]))
    for view, tap in zip(window_taps(result, axes), np.ascontiguousarray(filters), strict=True):
        view[...] = call.adder.total([view, call.adder.product(tap, flat).reshape(view.shape)])
    return with_bias(without_padding(result, axes, (len(x), channels, *sizes)), bias)


def _keeps_every_tap(flow: Flow) -> bool:
    """Whether each weight lands somewhere in what the padding leaves of the result."""
    op, data = flow.op, flow.op[0].shape
    if data is None or flow.result is None or op.get("output_shape") or op.get("auto_pad").startswith("SAME"):
        return False
    moves = windows(op, len(data) - 2, op[1].shape, crops=True)
    return all(
        dims.low((size - 1) * window.stride) >= max(window.before, window.after)
        and dims.low(kept) >= window.stride
        for size, kept, window in zip(data[2:], flow.result[2:], moves, strict=True)
    )


def _flow(flow: Flow) -> Taint | None:
    op = flow.op
    if flow.operand == 2:
        return per_channel(flow)
    crops = any(op.get("pads", ())) or op.get("output_shape") or op.get("auto_pad").startswith("SAME")
    if flow.operand == 0:
        return scattered(flow.taint, proven_in_windows(flow, not crops), flow.mixed_kinds)
    lands = not crops or certain(flow.cells).all() or _keeps_every_tap(flow)
    return flow.somewhere() if lands else flow.maybe_somewhere()


def _gradient(back: Backward) -> Any:
    if back.slot:
        return nudged_gradient(back)
    x, weight = back.operands[:2]
    axes, _, extent = _axes(back.call, x, weight)
    padded = np.zeros((*back.slope.shape[:2], *extent))
    without_padding(padded, axes, back.slope.shape)[...] = back.slope
    return part_of(other_convolution(back.call, "Conv", padded, weight), *map(slice, x.shape))


def _fan_in(op: ResolvedOp, slot: int, shape: tuple[int, ...], transposed: bool) -> int:
    if slot != 1 or len(shape) < 2:
        return 0
    taps: int = math.prod(shape[2:]) // math.prod(op.get("strides") or [1])
    return int(shape[0] // op.get("group") * max(taps, 1))


define(
    "ConvTranspose",
    like=CONV,
    shape=_shape,
    kernel=_kernel,
    bounds=partial(conv_bounds, transposed=True),
    envelope=partial(convolved, transposed=True),
    bilinear=True,
    flow=per_taint(_flow),
    gradient=_gradient,
    fan_in=_fan_in,
    examples=[
        "ConvTranspose(x, [3,2,2], [2])",
        "ConvTranspose<strides = [2], pads = [1, 0], output_padding = [1]>([1,2,3], [2,2,3])",
        'ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>([1,2,3], [2,1,3])',
        'ConvTranspose<auto_pad = "SAME_UPPER", strides = [3]>([1,2,4], [2,1,1])',
    ],
)
