"""Ops that cut a tensor's ends off, pad them, or clear one triangle."""

from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import point
from nanlint_server.facts.constants import bounds_of_values
from nanlint_server.facts.mask_rows import FIRST_ROW, LAST_ROW, MaskRow
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.moving import MOVING
from nanlint_server.ops.entry import Move
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of, part_of, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp

# Exporters write a huge number for "to the end".
_FAR = 2**31 - 1


def _slice_shape(op: OpContext) -> PartialShape:
    shape, starts, ends = op[0].shape, op.items(1, "starts"), op.items(2, "ends")
    if shape is None:
        return None
    listed = op.ints(3, "axes") if op.given(3, "axes") else None if starts is None else range(len(starts))
    if listed is None:
        return (None,) * len(shape)
    unknown: list[Dim | None] = [None] * len(listed)
    steps = op.items(4) if op.given(4) else [1] * len(listed)
    lists = [unknown if given is None else given for given in (starts, ends, steps)]
    if any(len(given) != len(listed) for given in lists):
        raise op.mismatch("the starts, ends, axes and steps of `Slice` differ in length")
    result: list[Dim | None] = list(shape)
    for axis, start, end, step in zip(listed, *lists, strict=True):
        axis = op.axis(axis, len(shape), "axes", 3)
        if step == 0:
            raise op.mismatch("a step of `Slice` is 0", 4)
        known = start is not None and end is not None and isinstance(step, int)
        result[axis] = _length(shape[axis], start, end, step) if known else None
    return tuple(result)


def _length(size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        if step < 0 and start < -size:
            return None  # ONNX and onnxruntime take the first element, and the reference evaluator none
        return len(range(*slice(max(start, -size), end, step).indices(size)))
    if step < 0:
        whole = isinstance(start, int) and (start == -1 or start >= _FAR) and dims.high(end) <= -_FAR
        return dims.ceil_div(size, -step) if whole else None
    first, last = _position(size, start), _position(size, end)
    if first is None or last is None:
        return None
    length = dims.maximum(last - first, 0)
    if isinstance(start, int) and isinstance(end, int) and (start < 0) == (end < 0) and end < _FAR:
        # The same number, in a form that shows its upper bound.
        room = size - start if start >= 0 else size + end
        length = dims.minimum(max(end - start, 0), dims.maximum(room, 0))
    return dims.ceil_div(length, step)


def _position(size: Dim, index: Dim) -> Dim | None:
    if dims.low(index) >= _FAR:
        return size
    if dims.low(index) >= 0:
        return dims.minimum(index, size)
    if dims.high(index) <= -_FAR:
        return 0
    return dims.maximum(size + index, 0) if dims.high(index) < 0 else None


def _slice(call: KernelCall, x: Array, *operands: Array | None) -> Any:
    given = (*operands, None, None, None, None)
    starts, ends, axes, steps = map(call.ints, ("starts", "ends", "axes", "steps"), given)
    if starts is None or ends is None:
        raise KernelError("it needs starts and ends")
    index = [slice(None)] * x.ndim
    rows = zip(starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True)
    for start, end, axis, step in rows:
        size = x.shape[axis_of(axis, x.ndim)]
        # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        index[axis] = slice(max(start, -size), end, step)
    return part_of(x, *index, ...)


def _sliced_axes(op: OpContext, rank: int) -> list[int]:
    named = op.ints(3, "axes") if op.given(3, "axes") else range(len(op.items(1, "starts") or ()))
    return [axis % rank for axis in named or range(rank)]


def _sliced_rows(op: OpContext, result: Shape | None) -> list[MaskRow]:
    """A cut from the start keeps the first row, as when `positions[:length]` is taken from a table."""
    source, starts = op[0], op.ints(1, "starts")
    is_table = source.value is not None and source.value.size and not source.taints
    if not (source.mask_rows or is_table) or not source.shape or not starts or any(starts):
        return []
    if op.given(3, "axes") and op.ints(3, "axes") is None:
        return []
    rank = len(source.shape)
    cut = [axis - rank for axis in _sliced_axes(op, rank)]
    if source.value is not None:
        return [
            MaskRow(axis, FIRST_ROW, bounds_of_values(source.value.take([0], axis), source.dtype))
            for axis in cut
        ]
    return [row for row in source.mask_rows if row.axis not in cut or row.end == FIRST_ROW]


define(
    "Slice",
    like=MOVING,
    move=Move(axes=_sliced_axes, picks=True),
    shape=_slice_shape,
    kernel=_slice,
    mask_rows=_sliced_rows,
    examples=[
        "Slice<starts = [1], ends = [3], axes = [2]>(x)",
        "Slice(x, {1}, {99}, {1})",
        "Slice(x, {0, -2}, {1, -1})",
        "Slice(x, {-1}, {-99}, {2}, {-2})",
    ],
)


def _pad_amounts(op: OpContext, rank: int) -> dict[int, tuple[Dim | None, Dim | None]] | None:
    """How much is added before and after each axis that it names."""
    amounts = op.items(1, "pads" if op.version > 1 else "paddings")
    listed = op.ints(3) if op.given(3) else range(rank)
    if listed is None:
        return None
    axes = [op.axis(axis, rank, "", 3) for axis in listed]
    if amounts is None:
        return dict.fromkeys(axes, (None, None))
    if len(amounts) != 2 * len(axes):
        raise op.mismatch(f"padding {len(axes)} axes takes {2 * len(axes)} numbers, not {len(amounts)}")
    return {axis: (amounts[i], amounts[i + len(axes)]) for i, axis in enumerate(axes)}


def _pad_shape(op: OpContext) -> PartialShape:
    shape = op[0].shape
    amounts = None if shape is None else _pad_amounts(op, len(shape))
    if shape is None or amounts is None:
        return shape and (None,) * len(shape)
    result: list[Dim | None] = list(shape)
    for axis, (before, after) in amounts.items():
        size = result[axis] = None if before is None or after is None else shape[axis] + before + after
        if isinstance(size, int) and size < 0:
            raise op.mismatch(f"the pads cut more than axis {axis} of {op.shaped(0)} holds", 0)
    return tuple(result)


def _pad(
    call: KernelCall,
    x: Array,
    operand: Array | None = None,
    value: Array | None = None,
    axes: Array | None = None,
) -> Any:
    amounts = call.ints("pads" if call.version > 1 else "paddings", operand) or []
    padded = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in axes.tolist()]
    if len(amounts) != 2 * len(padded):
        raise KernelError(f"it has {len(amounts)} pads for {len(padded)} axes")
    pairs = [(0, 0)] * x.ndim
    for i, axis in enumerate(padded):
        pairs[axis] = (amounts[i], amounts[i + len(padded)])
    sides = list(zip(x.shape, pairs, strict=True))
    shape = reserve([size + before + after for size, (before, after) in sides], x.itemsize)
    kept = part_of(
        x, *(slice(max(-before, 0), max(size + min(after, 0), 0)) for size, (before, after) in sides), ...
    )
    widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
    mode = call.get("mode")
    if mode != "constant":
        return np.pad(kept, widths, mode)
    result = np.empty(shape, x.dtype)
    if value is not None and value.size:
        result[...] = value.reshape(())
    else:
        result[...] = "" if x.size and isinstance(x.flat[0], str) else call.get("value", 0)
    result[tuple(slice(w[0], w[0] + size) for w, size in zip(widths, kept.shape, strict=True))] = kept
    return result


def _fills(op: ResolvedOp) -> bool:
    return bool(op.get("mode") == "constant")


def _padded_axes(op: OpContext, rank: int) -> list[int]:
    amounts = _pad_amounts(op, rank)
    return [axis for axis, pair in amounts.items() if pair != (0, 0)] if amounts else list(range(rank))


def _pad_keeps(op: OpContext, operand: int) -> bool:
    amounts = op.ints(1, "pads")
    return amounts is not None and (max(amounts, default=0) > 0 if operand else min(amounts, default=0) >= 0)


def _padded_rows(op: OpContext, result: Shape | None) -> list[MaskRow]:
    """On an axis of dynamic size, where the padding has no cells to be seen in."""
    shape = op[0].shape
    if not shape or not _fills(op):
        return []
    filler = op[2].bounds if op.has_operand(2) else point(op.get("value", 0))
    return [
        MaskRow(axis - len(shape), end, filler)
        for axis, pair in (_pad_amounts(op, len(shape)) or {}).items()
        for end, amount in zip((FIRST_ROW, LAST_ROW), pair, strict=True)
        if not isinstance(shape[axis], int) and isinstance(amount, int) and amount > 0 and filler.high == -inf
    ]


define(
    "Pad",
    like=MOVING,
    move=Move(
        data=lambda op: [0, 2] if _fills(op) and op.has_operand(2) else [0],
        axes=_padded_axes,
        keeps_operand=_pad_keeps,
        adds_zeros=lambda op: _fills(op) and not op.has_operand(2),
    ),
    choices={"mode": ("constant", "reflect", "edge", "wrap")},
    shape=_pad_shape,
    kernel=_pad,
    mask_rows=_padded_rows,
    examples=[
        "Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(x)",
        "Pad(x, {0, 1, 0, 0, 0, -1})",
        "Pad(x, {0, 0, 1, 0, 0, 0}, [])",
        'Pad<mode = "reflect">(x, {1, 1}, , {-1})',
    ],
)


def _trilu(call: KernelCall, x: Array, k: Array | None = None) -> Any:
    rows, columns = x.shape[-2:]
    above = np.arange(columns) - np.arange(rows)[:, None]
    diagonal = 0 if k is None else k.item()
    return np.where(above >= diagonal if call.get("upper") else above <= diagonal, x, np.zeros((), x.dtype))


def _of_triangle(op: OpContext, result: Shape | None) -> list[MaskRow]:
    shape, offset = op[0].shape, op.ints(1) if op.given(1) else (0,)
    if not shape or not offset:
        return []
    kept, cleared = op[0].bounds, point(0)
    # Does the diagonal, and with it the whole first row, lie on the upper side of the cut?
    if offset[0] <= 0 if op.get("upper") else offset[0] < 0:
        return [MaskRow(-2, FIRST_ROW, kept if op.get("upper") else cleared)]
    return [MaskRow(-2, LAST_ROW, cleared if op.get("upper") else kept)] if shape[-1] == shape[-2] else []


define(
    "Trilu",
    like=MOVING,
    move=Move(axes=lambda op, rank: list(range(max(rank - 2, 0), rank)), adds_zeros=lambda op: True),
    shape=lambda op: op.ranked(0, 2),
    kernel=_trilu,
    mask_rows=_of_triangle,
    examples=["Trilu(x)", "Trilu<upper = 0>([4,4], -1)", "Trilu([4,4], 1)"],
)
