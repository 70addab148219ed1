"""Ops that put the elements of a tensor at other places, in a result that may hold more than them."""

import math
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, hull, point, total
from nanlint_server.facts.cells import certain
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, with_size
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.checks import check_divides, check_shape, check_up_to
from nanlint_server.ops.common.flows import Flow, per_taint
from nanlint_server.ops.common.moving import MOVING
from nanlint_server.ops.common.shapes import sizes_of
from nanlint_server.ops.common.windows import listed
from nanlint_server.ops.entry import Move, Summing
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of, part_of, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _reversed_shape(op: OpContext) -> PartialShape:
    shape, axes = op.ranked(0, 2), {op.get("batch_axis"), op.get("time_axis")}
    if len(axes) < 2 or max(axes) > 1:
        named = "time_axis" if "time_axis" in op.attributes.values else "batch_axis"
        raise op.bad_attribute(named, "one of `batch_axis` and `time_axis` must be 0, and the other 1")
    batch, time = (0, 1) if op.get("time_axis") else (1, 0)
    check_shape(op, 1, "batch", (shape[batch] if shape else None,))
    check_up_to(op, 1, shape[time] if shape else None, "length", "the number of steps")
    return shape


def _reverse(call: KernelCall, x: Array, lengths: Array) -> Any:
    result = x.copy()
    rows = result if call.get("time_axis") else result.swapaxes(0, 1)
    for row, length in zip(rows, lengths.tolist(), strict=True):
        if not 0 <= length <= len(row):
            raise KernelError(f"a length of {length} does not fit {len(row)} steps")
        row[:length] = row[:length][::-1].copy()
    return result


define(
    "ReverseSequence",
    like=MOVING,
    move=Move(axes=lambda op, rank: [0, 1], keeps_operand=lambda op, operand: True),
    shape=_reversed_shape,
    kernel=_reverse,
    examples=[
        "ReverseSequence(x, {2, 1, 2})",
        "ReverseSequence<batch_axis = 0, time_axis = 1>(x, {3, 2})",
        "ReverseSequence(x, int64[3])",
    ],
)


def _centred_axes(op: OpContext, rank: int) -> list[int]:
    return [op.axis(axis, rank, "axes") for axis in op.get("axes") or range(rank)]


def _centred_shape(op: OpContext) -> PartialShape:
    shape = op[0].shape
    if shape is None:
        return None
    axes = _centred_axes(op, len(shape))
    check_shape(op, 1, "a size for each axis", (len(axes),))
    changed = dict(zip(axes, sizes_of(op, 1) or [None] * len(axes), strict=False))
    return tuple(changed.get(axis, size) for axis, size in enumerate(shape))


def _only_pads(op: OpContext, operand: int) -> bool:
    shape, result = op[0].shape, _centred_shape(op)
    if shape is None or result is None:
        return False
    return all(new is not None and dims.at_most(old, new) for old, new in zip(shape, result, strict=True))


def _centre(call: KernelCall, x: Array, sizes: Array) -> Any:
    axes = [axis_of(axis, x.ndim) for axis in call.get("axes") or range(x.ndim)]
    wanted = dict(zip(axes, sizes.tolist(), strict=True))
    shape = reserve([wanted.get(axis, size) for axis, size in enumerate(x.shape)], x.itemsize)
    kept = list(map(min, x.shape, shape))

    def middle(full: tuple[int, ...]) -> list[slice]:
        return [slice((size - n) // 2, (size - n) // 2 + n) for size, n in zip(full, kept, strict=True)]

    result = np.zeros(shape, x.dtype)
    result[tuple(middle(shape))] = part_of(x, *middle(x.shape))
    return result


define(
    "CenterCropPad",
    like=MOVING,
    move=Move(axes=_centred_axes, keeps_operand=_only_pads, adds_zeros=lambda op: True),
    shape=_centred_shape,
    kernel=_centre,
    examples=["CenterCropPad(x, {1, 6, 1})", "CenterCropPad<axes = [-1]>(x, {7})"],
)


def _cache_shape(op: OpContext) -> PartialShape:
    cache = op.ranked(0, 2)
    if cache is None:
        return None
    axis = op.axis(op.get("axis"), len(cache))
    if axis == 0:
        raise op.bad_attribute("axis", "`axis` cannot be the first, which is the batch")
    check_shape(op, 1, "as the cache, but for its length", with_size(cache, axis, None) or ())
    check_shape(op, 2, "batch", (cache[0],))
    room: Dim | None = None
    if update := op[1].shape:
        room = cache[axis] - update[axis]
        if isinstance(room, int) and room < 0:
            raise op.mismatch(f"{op.shaped(1)} is longer than the cache {op.shaped(0)}", 1)
    fixed = isinstance(room, int) and op.get("mode") == "linear"
    check_up_to(op, 2, room if fixed else None, "position", "the room in the cache")
    return cache


def _write(call: KernelCall, cache: Array, update: Array, starts: Array | None = None) -> Any:
    axis, result = axis_of(call.get("axis"), cache.ndim), cache.copy()
    firsts = [0] * len(cache) if starts is None else starts.tolist()
    for row, new, first in zip(
        np.moveaxis(result, axis, 1), np.moveaxis(update, axis, 1), firsts, strict=True
    ):
        places = first + np.arange(len(new))
        row[places % max(len(row), 1) if call.get("mode") == "circular" else places] = new
    return result


define(
    "TensorScatter",
    like=MOVING,
    move=Move(data=lambda op: [0, 1], keeps_operand=lambda op, operand: operand == 1),
    roles={},
    choices={"mode": ("linear", "circular")},
    shape=_cache_shape,
    kernel=_write,
    examples=[
        "TensorScatter(x, [2,1,4])",
        "TensorScatter(x, [2,2,4], int64[2])",
        'TensorScatter<mode = "circular", axis = 2>(x, [2,3,2], {3, 5})',
    ],
)


def _unpooled_shape(op: OpContext) -> PartialShape:
    shape = op.ranked(0, 3)
    if shape is None:
        return None
    count = len(shape) - 2
    kernel, strides = listed(op, "kernel_shape", count, 1), listed(op, "strides", count, 1)
    pads = listed(op, "pads", 2 * count, 0)
    check_shape(op, 1, "an index for each element", shape)
    if op.given(2):
        check_shape(op, 2, "a size for each axis", (len(shape),))
        return tuple(sizes_of(op, 2) or [None] * len(shape))
    grown = ((shape[2 + i] - 1) * strides[i] + (kernel[i] - pads[i] - pads[i + count]) for i in range(count))
    result = (*shape[:2], *grown)
    check_up_to(op, 1, dims.product(result) - 1, "index", "the size of the result")
    return result


def _unpooled_flow(flow: Flow) -> Taint | None:
    """Of two elements with one index, only one is kept."""
    if flow.operand:
        return flow.undecided()
    indices = flow.op[1].value
    distinct = indices is not None and len(np.unique(indices)) == indices.size
    everywhere = flow.taint.kinds if certain(flow.cells).all() else 0
    return scattered(flow.taint, flow.taint.proven if distinct else everywhere)


define(
    "MaxUnpool",
    shape=_unpooled_shape,
    bounds=lambda op: hull([op[0].bounds, point(0)]),
    flow=per_taint(_unpooled_flow),
    onnx_mended_in=lambda op: "1.24" if op.has_operand(2) else None,
    examples=[
        "MaxUnpool<kernel_shape = [2], strides = [2]>([1,1,3], int64[1,1,3] {1, 2, 5})",
        "MaxUnpool<kernel_shape = [2, 2]>([1,1,2,2], int64[1,1,2,2], {1, 1, 3, 3})",
    ],
)


def _block_count(op: OpContext, sizes: list[Dim | None], block: tuple[int, ...]) -> int | None:
    image, rank = dims.static(sizes), len(block)
    strides, dilations = listed(op, "strides", rank, 1), listed(op, "dilations", rank, 1)
    pads = listed(op, "pads", 2 * rank, 0)
    if image is None:
        return None
    spans = ((taps - 1) * dilation + 1 for taps, dilation in zip(block, dilations, strict=True))
    return math.prod(
        (image[i] + pads[i] + pads[i + rank] - span) // strides[i] + 1 for i, span in enumerate(spans)
    )


def _image_shape(op: OpContext) -> PartialShape:
    columns, sizes, block = op.ranked(0, 3, 3), sizes_of(op, 1), op.ints(2)
    op.ranked(1, 1, 1)
    check_shape(op, 2, "a size for each axis of the image", (None if sizes is None else len(sizes),))
    if columns is None or sizes is None:
        return None
    channels = None
    if block and min(block) > 0:
        check_divides(op, 0, columns[1], math.prod(block), "rows", "places of a block")
        channels = dims.floor_div(columns[1], math.prod(block))
        check_shape(op, 0, "batch, rows, blocks in the image", (*columns[:2], _block_count(op, sizes, block)))
    return columns[0], channels, *sizes


def _image_bounds(op: OpContext) -> Bounds | None:
    block = op.ints(2)
    return total(op[0].bounds, 0, math.prod(block), op.rounding) if block and min(block) > 0 else None


def _image_flow(flow: Flow) -> Taint | None:
    """Each element is added to one of the image, unless it falls in the padding."""
    if flow.operand:
        return flow.undecided()
    return flow.maybe_somewhere() if any(flow.op.get("pads", ())) else flow.somewhere()


define(
    "Col2Im",
    shape=_image_shape,
    summing=Summing(),
    bounds=_image_bounds,
    flow=per_taint(_image_flow),
    hazards=[Overflow()],
    examples=["Col2Im([1,8,4], {3, 3}, {2, 2})", "Col2Im<pads = [1, 0, 1, 0]>([1,2,8], {2, 3}, {1, 2})"],
)
