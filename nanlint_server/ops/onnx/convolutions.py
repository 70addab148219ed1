"""Conv, and what the other convolutions share with it."""

import math
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, hull, point
from nanlint_server.facts.cells import spread
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells, scattered
from nanlint_server.ir.dims import Dim, Shape, differ, shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ops.common.bounds import biased, count_range, sum_of_products, zero_if_absent
from nanlint_server.ops.common.checks import check_divides, may_have_shape, positive
from nanlint_server.ops.common.filter_envelopes import convolved
from nanlint_server.ops.common.flows import Flow, per_channel, per_taint
from nanlint_server.ops.common.gradients import Backward, nudged_gradient
from nanlint_server.ops.common.sliding import (
    padded_for,
    window_axes,
    window_taps,
    without_padding,
)
from nanlint_server.ops.common.windows import (
    AUTO_PAD,
    covers_input,
    is_even,
    pads_fit,
    proven_in_windows,
    slid,
    windows,
)
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, KernelError, evaluate, reserve
from nanlint_server.ops.onnx.products import MATMUL, pairwise_work
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def conv_operands(op: OpContext, second: int) -> tuple[Shape, Shape | None, int] | None:
    data, groups = op.ranked(0, 3), positive(op, "group")
    if data is None:
        return None
    check_divides(op, 0, data[1], groups, "channels", "groups")
    return data, op.ranked(second, len(data), len(data)), groups


def check_channels(op: OpContext, second: int, taken: Dim, given: Dim, bias: int) -> None:
    channels = (op[0].shape or ())[1]
    if differ(channels, taken):
        message = f"{op.shaped(0)} has {channels} channels, but the weights {op.shaped(second)} take {taken}"
        raise op.mismatch(message, second)
    if not may_have_shape(op[bias].shape, (given,)):
        raise op.mismatch(f"the bias {op.shaped(bias)} needs one value for each of {given} channels", bias)


def conv_shape(op: OpContext, second: int = 1, bias: int = 2) -> PartialShape:
    """`second` and `bias` are the slots of the weights and the bias."""
    if not (found := conv_operands(op, second)):
        return None
    data, weights, groups = found
    if weights:
        check_channels(op, second, weights[1] * groups, weights[0], bias)
        check_divides(op, second, weights[0], groups, "filters", "groups")
    moves = windows(op, len(data) - 2, weights)
    sizes = (slid(op, size, window) for size, window in zip(data[2:], moves, strict=True))
    return data[0], weights[0] if weights else None, *sizes


def with_bias(result: Array, bias: Array | None) -> Array:
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))


def conv_kernel(call: KernelCall, x: Array, weight: Array, bias: Array | None = None) -> Any:
    groups = call.get("group")
    if x.ndim != weight.ndim or x.shape[1] != weight.shape[1] * groups:
        raise KernelError(f"a filter of {shape_text(weight.shape)} does not fit {shape_text(x.shape)}")
    axes = window_axes(call, x.shape[2:], weight.shape[2:])
    counts = [axis.count for axis in axes]
    result = np.empty(reserve([len(x), len(weight), *counts], x.itemsize), x.dtype)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    columns = np.empty(reserve([x.shape[1], math.prod(weight.shape[2:]), *counts], x.itemsize), x.dtype)
    for image, out in zip(padded_for(x, axes, 0), result, strict=True):
        for i, view in enumerate(window_taps(image, axes)):
            columns[:, i] = view
        out[...] = call.adder.product(filters, columns.reshape(groups, -1, math.prod(counts))).reshape(
            out.shape
        )
    return with_bias(result, bias)


def conv_bounds(op: OpContext, transposed: bool = False) -> Bounds | None:
    shape = op[1].shape
    if not shape:
        return None
    most = count_range((shape[0], *shape[2:]) if transposed else shape[1:])[1]
    padded = op.with_bounds({0: hull([op[0].bounds, point(0)])})
    summed = None if transposed else tuple(range(1, len(shape)))
    product = sum_of_products(padded, 1, max(most, 1), summed)
    # A transposed one may have places that no tap reaches.
    return biased(op, hull([product, point(0)]) if transposed else product, zero_if_absent(op, 2), most)


def _conv_flow(flow: Flow) -> Taint | None:
    op, kinds = flow.op, flow.mixed_kinds
    if flow.operand:
        return per_channel(flow)
    proven = proven_in_windows(flow, covers_input(op))
    if is_even(flow) and op[0].shape and pads_fit(op):
        reads_all_channels = op.get("group") == 1 or flow.full_cells.shape[1] == 1
        if reads_all_channels:
            return from_cells(flow.taint.origin, spread(flow.full_cells, (1,), kinds), proven)
    return scattered(flow.taint, proven, kinds)


def other_convolution(call: KernelCall, op: str, slope: Array, weight: Array, **attributes: Any) -> Array:
    """Runs the other kind of convolution, with this one's strides, dilations and groups."""
    kept = {name: found for name in ("strides", "dilations", "group") if (found := call.get(name))}
    result: Array = evaluate(
        Node(op, ("slope", "weight"), ("x",), Attributes.of(**kept, **attributes)), {}, [slope, weight]
    )[0]
    return result


def _conv_gradient(back: Backward) -> Any:
    if back.slot:
        return nudged_gradient(back)
    x, weight = back.operands[:2]
    axes = window_axes(back.call, x.shape[2:], weight.shape[2:])
    # The extra margin covers the elements that no window reaches.
    padded = other_convolution(
        back.call, "ConvTranspose", back.slope, weight, output_padding=[axis.stride for axis in axes]
    )
    return without_padding(padded, axes, x.shape)


CONV = define(
    "Conv",
    batch_first=True,
    choices=AUTO_PAD,
    shape=conv_shape,
    kernel=conv_kernel,
    wide=True,
    summing=MATMUL.summing,
    work=pairwise_work,
    bounds=conv_bounds,
    envelope=convolved,
    bilinear=True,
    flow=per_taint(_conv_flow),
    roles={1: Role.WEIGHT},
    hazards=[Overflow()],
    gradient=_conv_gradient,
    fan_in=lambda op, slot, shape, transposed: math.prod(shape[1:]) if slot == 1 and len(shape) > 1 else 0,
    examples=[
        "Conv(x, [2,3,2], [2])",
        "Conv<strides = [2, 2], pads = [1, 0, 1, 1]>([1,2,5,6], [2,2,3,3])",
        'Conv<auto_pad = "SAME_LOWER", group = 2, strides = [2]>([1,4,7], [2,2,2])',
        "Conv<dilations = [2]>([1,2,6], [3,2,2])",
    ],
)
