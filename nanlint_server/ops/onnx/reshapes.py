"""Ops that keep every element, in its order or with axes swapped."""

import math
from functools import partial
from typing import Any

import numpy as np

from nanlint_server.facts.mask_rows import MaskRow
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, differ, shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.checks import positive
from nanlint_server.ops.common.mask_rows import reshaped_rows
from nanlint_server.ops.common.moving import MOVING
from nanlint_server.ops.entry import Move
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of
from nanlint_server.ops.onnx.logic import kept_test
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

_RESHAPING = define(like=MOVING, move=Move(keeps_all=True, in_order=True), mask_rows=reshaped_rows)


def _identity_shape(op: OpContext) -> PartialShape:
    op.containers[0] = op[0].container
    return op[0].shape


_IDENTITY = define(
    "Identity",
    like=_RESHAPING,
    move=Move(keeps_all=True, in_order=True, in_place=True),
    shape=_identity_shape,
    kernel=lambda call, x: x,
    relation=kept_test,
    examples=["Identity(x)"],
)
# onnxruntime's copies between a device and the host, which it saves under the standard domain.
define("MemcpyFromHost", like=_IDENTITY, examples=["MemcpyFromHost(x)"])
define("MemcpyToHost", like=_IDENTITY, examples=["MemcpyToHost(x)"])


def _reshape_shape(op: OpContext) -> PartialShape:
    source, wanted = op[0].shape, op.items(1, "shape")
    if wanted is None:
        return None
    if wanted.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in wanted):
        raise op.mismatch(f"{shape_text(wanted)} is no shape: only one size may be -1, and none below it")
    shape = list(wanted)
    for axis, size in enumerate(wanted):
        if size == 0 and not op.get("allowzero"):
            if source is not None and axis >= len(source):
                raise op.mismatch(f"the 0 in {shape_text(wanted)} copies an axis that {op.shaped(0)} lacks")
            shape[axis] = None if source is None else source[axis]
    rest = None
    if source is not None and None not in shape:
        have, asked = _uncancelled(source, [size for size in shape if size is not None and size != -1])
        fixed = isinstance(have, int) and isinstance(asked, int)
        rest = dims.exact_quotient(have, asked)
        if fixed and (have != asked if -1 not in shape else rest is None and asked != 0):
            raise op.mismatch(f"the elements of {op.shaped(0)} do not fill the shape {shape_text(wanted)}")
        if rest is None and (asked > 0 if isinstance(asked, int) else dims.outgrows(have, asked)):
            rest = dims.floor_div(have, asked)
    return tuple(rest if size == -1 else size for size in shape)


def _uncancelled(source: Shape, target: list[Dim]) -> tuple[Dim, Dim]:
    """The element counts of two shapes, without the symbols that both hold."""
    left = []
    for size in source:
        if not isinstance(size, int) and size in target:
            target.remove(size)
        else:
            left.append(size)
    return dims.product(left), dims.product(target)


def _reshape(call: KernelCall, x: Array, operand: Array | None = None) -> Any:
    wanted = call.ints("shape", operand) or []
    copies = not call.get("allowzero")
    shape = [x.shape[i] if copies and size == 0 and i < x.ndim else size for i, size in enumerate(wanted)]
    known = math.prod(size for size in shape if size != -1)
    fits = known == x.size if -1 not in shape else known and x.size % known == 0
    if not fits or min(shape, default=0) < -1:
        raise KernelError(f"a tensor of shape {shape_text(x.shape)} cannot become {shape_text(wanted)}")
    return x.reshape(shape)


define(
    "Reshape",
    like=_RESHAPING,
    shape=_reshape_shape,
    kernel=_reshape,
    examples=["Reshape(x, {0, -1})", "Reshape(x, {4, 3, 2})", "Reshape(x, {-1, 2, 2})"],
)


def _flatten_shape(op: OpContext) -> PartialShape:
    shape, axis = op[0].shape, op.get("axis")
    if shape is None:
        return (None, None)
    axis = axis if axis == len(shape) else op.axis(axis, len(shape))
    return dims.product(shape[:axis]), dims.product(shape[axis:])


def _flatten(call: KernelCall, x: Array) -> Any:
    axis = call.get("axis")
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


define(
    "Flatten",
    like=_RESHAPING,
    shape=_flatten_shape,
    kernel=_flatten,
    examples=["Flatten(x)", "Flatten<axis = 3>(x)"],
)


def _squeeze_shape(op: OpContext) -> PartialShape:
    shape, axes = op[0].shape, op.ints(1, "axes")
    if shape is None:
        return None
    if not op.given(1, "axes"):
        return tuple(size for size in shape if size != 1) if dims.is_static(shape) else None
    if not axes:
        # Runtimes differ on whether an empty list squeezes every axis or none.
        return None
    dropped = {op.axis(axis, len(shape), "axes", 1) for axis in axes}
    for axis in sorted(dropped):
        if differ(shape[axis], 1):
            raise op.mismatch(f"axis {axis} of {op.shaped(0)} is not of size 1, so it cannot be squeezed", 0)
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


def _squeeze(call: KernelCall, x: Array, operand: Array | None = None) -> Any:
    axes = call.ints("axes", operand)
    return x.squeeze(tuple({axis_of(axis, x.ndim) for axis in axes}) if axes else None)


define(
    "Squeeze",
    like=_RESHAPING,
    move=Move(
        axes=lambda op, rank: [] if op.given(1, "axes") else list(range(rank)), keeps_all=True, in_order=True
    ),
    shape=_squeeze_shape,
    kernel=_squeeze,
    examples=["Squeeze([2,1,3,1])", "Squeeze<axes = [1]>([2,1,3,1])", "Squeeze([2,1,3,1], {-1})"],
)


def _unsqueeze_shape(op: OpContext) -> PartialShape:
    shape, axes = op[0].shape, op.ints(1, "axes")
    if shape is None or axes is None:
        return None
    rank = len(shape) + len(axes)
    added = {op.axis(axis, rank, "axes", 1) for axis in axes}
    if len(added) < len(axes):
        raise op.mismatch(f"the axes {shape_text(axes)} name one axis twice")
    sizes = iter(shape)
    return tuple(1 if axis in added else next(sizes) for axis in range(rank))


def _unsqueeze(call: KernelCall, x: Array, operand: Array | None = None) -> Any:
    return np.expand_dims(x, call.ints("axes", operand) or ())


define(
    "Unsqueeze",
    like=_RESHAPING,
    move=Move(axes=lambda op, rank: [], keeps_all=True, in_order=True),
    shape=_unsqueeze_shape,
    kernel=_unsqueeze,
    examples=["Unsqueeze<axes = [1]>(x)", "Unsqueeze(x, {0, -1})"],
)


def _transpose_shape(op: OpContext) -> PartialShape:
    shape, order = op[0].shape, op.get("perm")
    if not order:
        return shape and shape[::-1]
    if sorted(order) != list(range(len(order))):
        raise op.bad_attribute("perm", f"{shape_text(order)} does not name each axis once")
    if shape is not None and len(order) != len(shape):
        raise op.mismatch(f"`perm` {shape_text(order)} has {len(order)} axes, unlike {op.shaped(0)}", 0)
    return tuple(None if shape is None else shape[axis] for axis in order)


def _transposed_rows(op: OpContext, shape: Shape | None) -> list[MaskRow]:
    rank = len(op[0].shape or ())
    order = list(op.get("perm") or reversed(range(rank)))
    return [row._replace(axis=order.index(rank + row.axis) - rank) for row in op[0].mask_rows if rank]


define(
    "Transpose",
    like=MOVING,
    move=Move(axes=lambda op, rank: [], keeps_all=True, transposes=True),
    shape=_transpose_shape,
    kernel=lambda call, x: x.transpose(call.get("perm") or None),
    mask_rows=_transposed_rows,
    examples=["Transpose(x)", "Transpose<perm = [1, 2, 0]>(x)"],
)


def _blocks_shape(op: OpContext, to_space: bool) -> PartialShape:
    shape, block = op.ranked(0, 4, 4), positive(op, "blocksize")
    if shape is None:
        return (None,) * 4
    factors = (1, block**2, 1, 1) if to_space else (1, 1, block, block)
    if any(isinstance(size, int) and size % factor for size, factor in zip(shape, factors, strict=True)):
        raise op.mismatch(f"{op.shaped(0)} does not divide into blocks of {block}", 0)
    n, c, h, w = map(dims.floor_div, shape, factors)
    return (n, c, h * block, w * block) if to_space else (n, c * block**2, h, w)


def _depth_to_space(call: KernelCall, x: Array) -> Any:
    (n, c, h, w), block = x.shape, call.get("blocksize")
    if call.get("mode") == "DCR":
        moved = x.reshape(n, block, block, c // block**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        moved = x.reshape(n, c // block**2, block, block, h, w).transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(n, c // block**2, h * block, w * block)


def _space_to_depth(call: KernelCall, x: Array) -> Any:
    (n, c, h, w), block = x.shape, call.get("blocksize")
    order = (0, 3, 5, 1, 2, 4) if call.get("mode") == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = x.reshape(n, c, h // block, block, w // block, block).transpose(order)
    return moved.reshape(n, c * block**2, h // block, w // block)


_BLOCKS = define(like=MOVING, move=Move(keeps_all=True), choices={"mode": ("DCR", "CRD")})
define(
    "DepthToSpace",
    like=_BLOCKS,
    shape=partial(_blocks_shape, to_space=True),
    kernel=_depth_to_space,
    examples=[
        "DepthToSpace<blocksize = 2>([1,8,2,3])",
        'DepthToSpace<blocksize = 2, mode = "CRD">([1,8,2,3])',
    ],
)
define(
    "SpaceToDepth",
    like=_BLOCKS,
    shape=partial(_blocks_shape, to_space=False),
    kernel=_space_to_depth,
    examples=["SpaceToDepth<blocksize = 2>([1,2,2,4])"],
)
