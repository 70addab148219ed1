"""Ops that put tensors side by side, repeat them, or cut them into parts."""

from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import point
from nanlint_server.facts.classes import NEG_INF
from nanlint_server.facts.mask_rows import FIRST_ROW, LAST_ROW, MaskRow
from nanlint_server.facts.shapes import PartialShape, better
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape, Source, differ, shape_text, with_size
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.moves import along_axis
from nanlint_server.ops.common.moving import MOVING
from nanlint_server.ops.common.shapes import sizes_of
from nanlint_server.ops.entry import EVERY, Move, Role
from nanlint_server.ops.kernels import KernelCall, KernelError, NotCovered, axis_of, broadcast_sizes, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

# Concat's first version has this default in its text, but not in its schema.
_FIRST_AXIS = 1


def _concat_shape(op: OpContext) -> PartialShape:
    known = [(index, fact.shape) for index, fact in enumerate(op.operands) if fact.shape is not None]
    # onnxruntime passes over an empty operand, whatever its other sizes.
    known = [(index, shape) for index, shape in known if shape != (0,)] or known
    if not known:
        return None
    first, joint = known[0][0], list(known[0][1])
    along = op.axis(op.get("axis", _FIRST_AXIS), len(joint))
    for index, shape in known[1:]:
        clash = [axis for axis, pair in enumerate(zip(joint, shape, strict=False)) if differ(*pair)]
        if len(shape) != len(joint) or set(clash) - {along}:
            message = f"{op.shaped(first)} and {op.shaped(index)} cannot be joined along axis {along}"
            raise op.mismatch(message, index, "their ranks and their other sizes must be equal")
        joint = [
            a + b if axis == along else better(a, b)
            for axis, (a, b) in enumerate(zip(joint, shape, strict=True))
        ]
    complete = all(fact.shape is not None for fact in op.operands)
    return with_size(joint, along, joint[along] if complete else None)


def _concat(call: KernelCall, *parts: Array) -> Any:
    reserve([sum(part.size for part in parts)], parts[0].itemsize)
    return np.concatenate(parts, axis_of(call.get("axis", _FIRST_AXIS), parts[0].ndim))


def _masked_ends(op: OpContext, shape: Shape | None) -> list[MaskRow]:
    """A first or last part that is all -Inf, on an axis of dynamic size."""
    axis = op.get("axis", _FIRST_AXIS) % len(shape) - len(shape) if shape else 0
    return [
        MaskRow(axis, end, point(-inf))
        for end in (FIRST_ROW, LAST_ROW)
        if shape and not isinstance(shape[axis], int) and not op.operands[end].may_be_empty
        if any(
            taint.cells is not None and (taint.cells == NEG_INF).all() for taint in op.operands[end].taints
        )
    ]


define(
    "Concat",
    like=MOVING,
    move=Move(
        data=lambda op: list(range(op.operation.operands)),
        axes=lambda op, rank: [op.get("axis", _FIRST_AXIS) % rank],
        keeps_all=True,
        joins=True,
    ),
    roles={EVERY: Role.COPIED},
    shape=_concat_shape,
    kernel=_concat,
    mask_rows=_masked_ends,
    examples=["Concat<axis = 0>(x, x)", "Concat<axis = 2>(x, [2,3,1], x)"],
)


def _split_shape(op: OpContext) -> list[PartialShape]:
    shape, count = op[0].shape, len(op.dtypes)
    if shape is None:
        return [None] * count
    axis = op.axis(op.get("axis"), len(shape))
    length, parts = shape[axis], sizes_of(op, 1, "split")
    if parts:
        static = dims.static(parts)
        if len(parts) != count:
            raise op.mismatch(f"{shape_text(parts)} gives {len(parts)} parts, but there are {count} results")
        if static and differ(sum(static), length):
            raise op.mismatch(f"the parts {shape_text(parts)} do not add up to axis {axis} of {op.shaped(0)}")
    elif op.given(1, "split") and parts is None:
        parts = [None] * count
    else:
        if op.version >= 18 and not op.given(1, "num_outputs"):
            raise op.bad_attribute(
                "", "`Split` needs the sizes as an operand, or the attribute `num_outputs`"
            )
        if differ(op.get("num_outputs"), count):
            raise op.bad_attribute("num_outputs", f"`num_outputs` is not the number of results, {count}")
        if op.version < 18 and isinstance(length, int) and length % count:
            raise op.mismatch(f"axis {axis} of {op.shaped(0)} does not split evenly into {count}", 0)
        each = dims.ceil_div(length, count)
        parts = [each] * count
        if isinstance(length, int) and isinstance(each, int):
            parts = [max(0, min(each, length - i * each)) for i in range(count)]
        elif op.version >= 18:
            parts[-1] = length - each * (count - 1)
    return [with_size(shape, axis, part) for part in parts]


def cut_into(x: Array, sizes: list[int], axis: int) -> list[Array]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise KernelError(f"parts of sizes {shape_text(sizes)} do not make up an axis of {x.shape[axis]}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis) if sizes else []


def _split(call: KernelCall, x: Array, operand: Array | None = None) -> Any:
    axis = axis_of(call.get("axis"), x.ndim)
    sizes = call.ints("split", operand)
    if not sizes:
        count, length = call.get("num_outputs", len(call.results)), x.shape[axis]
        if length % count and call.version < 18:
            raise KernelError(f"an axis of {length} does not split evenly into {count}")
        each = -(-length // count)
        sizes = [max(0, min(each, length - i * each)) for i in range(len(call.results))]
    return tuple(cut_into(x, sizes, axis))


define(
    "Split",
    like=MOVING,
    move=Move(axes=along_axis, picks=True),
    shape=_split_shape,
    kernel=_split,
    examples=[
        "a, b = Split(x)",
        "a, b = Split<axis = 2, split = [1, 3]>(x)",
        "a, b = Split<axis = -1>(x, {1, 3})",
        "a, b = Split<axis = 1, num_outputs = 2>(x)",
    ],
)


def _expand_shape(op: OpContext) -> PartialShape:
    shape, target = op[0].shape, sizes_of(op, 1)
    if shape is None or target is None:
        return None
    rank = max(len(shape), len(target))
    result = []
    for size, wanted in zip(
        (1,) * (rank - len(shape)) + shape, [1] * (rank - len(target)) + target, strict=True
    ):
        if wanted is None:
            result.append(size if size != 1 and dims.source_of(size) is not Source.UNKNOWN else None)
        elif (joint := dims.broadcast(size, wanted)) is not None:
            result.append(joint)
        else:
            raise op.mismatch(f"{op.shaped(0)} cannot be expanded to {shape_text(target)}", 0)
    return tuple(result)


def _expand(call: KernelCall, x: Array, shape: Array) -> Any:
    return np.broadcast_to(
        x, reserve(broadcast_sizes(x.shape, tuple(shape.reshape(-1).tolist())), x.itemsize)
    )


define(
    "Expand",
    like=MOVING,
    move=Move(keeps_all=True, in_place=True),
    shape=_expand_shape,
    kernel=_expand,
    mask_rows=lambda op, shape: list(op[0].mask_rows),
    examples=["Expand([3,1], {2, 1, 4})"],
)


def _tile_shape(op: OpContext) -> PartialShape:
    shape, counts = op[0].shape, sizes_of(op, 1) if op.version >= 6 else None
    if shape is None or counts is None:
        return shape and (None,) * len(shape)
    if len(counts) != len(shape):
        raise op.mismatch(f"{op.shaped(0)} needs {len(shape)} repeats, not {len(counts)}", 1)
    return tuple(None if count is None else size * count for size, count in zip(shape, counts, strict=True))


def _tile(call: KernelCall, x: Array, repeats: Array, axis: Array | None = None) -> Any:
    if axis is not None:
        raise NotCovered
    counts = repeats.reshape(-1).tolist()
    if len(counts) != x.ndim:
        raise KernelError(f"it has {len(counts)} repeats for a tensor of rank {x.ndim}")
    reserve([size * count for size, count in zip(x.shape, counts, strict=True)], x.itemsize)
    return np.tile(x, counts)


define(
    "Tile",
    like=MOVING,
    move=Move(keeps_all=True),
    shape=_tile_shape,
    kernel=_tile,
    examples=["Tile(x, {1, 2, 1})"],
)
