"""Ops that rearrange elements without looking at them, so they work on any dtype."""

import math
from typing import Any

import numpy as np

from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import (
    Call,
    KernelError,
    NotCovered,
    axis_of,
    joint_shape,
    kernel,
    part_of,
    reserve,
)


@kernel("Identity")
def identity(call: Call, x: Any) -> Any:
    return x


@kernel("Dropout")
def dropout(call: Call, x: Array, ratio: Array | None = None, training: Array | None = None) -> Any:
    if training is not None and training.item() and (ratio is None or ratio.item()):
        raise NotCovered
    return x, np.ones(x.shape, bool if call.version >= 10 else x.dtype)


@kernel("Reshape")
def reshape(call: Call, x: Array, operand: Array | None = None) -> Any:
    wanted = call.ints("shape", operand) or []
    copies = not call.get("allowzero")
    shape = [x.shape[i] if copies and size == 0 and i < x.ndim else size for i, size in enumerate(wanted)]
    known = math.prod(size for size in shape if size != -1)
    fits = known == x.size if -1 not in shape else known and x.size % known == 0
    if not fits or min(shape, default=0) < -1:
        raise KernelError(f"a tensor of shape {shape_text(x.shape)} cannot become {shape_text(wanted)}")
    return x.reshape(shape)


@kernel("Flatten")
def flatten(call: Call, x: Array) -> Any:
    axis = call.get("axis", 1)
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Transpose")
def transpose(call: Call, x: Array) -> Any:
    return x.transpose(call.get("perm") or None)


@kernel("Squeeze")
def squeeze(call: Call, x: Array, operand: Array | None = None) -> Any:
    axes = call.ints("axes", operand)
    return x.squeeze(tuple({axis_of(axis, x.ndim) for axis in axes}) if axes else None)


@kernel("Unsqueeze")
def unsqueeze(call: Call, x: Array, operand: Array | None = None) -> Any:
    return np.expand_dims(x, call.ints("axes", operand) or ())


@kernel("Concat")
def concat(call: Call, *parts: Array) -> Any:
    reserve([sum(part.size for part in parts)], parts[0].itemsize)
    axis = call.get("axis", 1) if call.version < 4 else call.need("axis")
    return np.concatenate(parts, axis_of(axis, parts[0].ndim))


def cut(x: Array, sizes: list[int], axis: int) -> list[Array]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise KernelError(f"parts of sizes {shape_text(sizes)} do not make up an axis of {x.shape[axis]}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis) if sizes else []


@kernel("Split")
def split(call: Call, x: Array, operand: Array | None = None) -> Any:
    axis = axis_of(call.get("axis", 0), x.ndim)
    sizes = call.ints("split", operand)
    if not sizes:
        count, length = call.get("num_outputs", len(call.node.outputs)), x.shape[axis]
        if length % count and call.version < 18:
            raise KernelError(f"an axis of {length} does not split evenly into {count}")
        each = -(-length // count)
        sizes = [max(0, min(each, length - i * each)) for i in range(len(call.node.outputs))]
    return tuple(cut(x, sizes, axis))


@kernel("Slice")
def slice_(call: Call, x: Array, *operands: Array | None) -> Any:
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


@kernel("Expand")
def expand(call: Call, x: Array, shape: Array) -> Any:
    return np.broadcast_to(x, reserve(joint_shape(x.shape, tuple(shape.reshape(-1).tolist())), x.itemsize))


@kernel("Tile")
def tile(call: Call, x: Array, repeats: Array) -> Any:
    counts = repeats.reshape(-1).tolist()
    if len(counts) != x.ndim:
        raise KernelError(f"it has {len(counts)} repeats for a tensor of rank {x.ndim}")
    reserve([size * count for size, count in zip(x.shape, counts, strict=True)], x.itemsize)
    return np.tile(x, counts)


@kernel("Pad")
def pad(
    call: Call, x: Array, operand: Array | None = None, value: Array | None = None, axes: Array | None = None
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
    mode = call.get("mode", "constant")
    if mode != "constant":
        return np.pad(kept, widths, {name: name for name in ("reflect", "edge", "wrap")}[mode])
    result = np.empty(shape, x.dtype)
    if value is not None and value.size:
        result[...] = value.reshape(())
    else:
        result[...] = "" if x.size and isinstance(x.flat[0], str) else call.get("value", 0)
    result[tuple(slice(w[0], w[0] + size) for w, size in zip(widths, kept.shape, strict=True))] = kept
    return result


@kernel("Trilu")
def trilu(call: Call, x: Array, k: Array | None = None) -> Any:
    rows, columns = x.shape[-2:]
    above = np.arange(columns) - np.arange(rows)[:, None]
    diagonal = 0 if k is None else k.item()
    return np.where(
        above >= diagonal if call.get("upper", 1) else above <= diagonal, x, np.zeros((), x.dtype)
    )


@kernel("DepthToSpace")
def depth_to_space(call: Call, x: Array) -> Any:
    (n, c, h, w), block = x.shape, call.need("blocksize")
    if call.get("mode", "DCR") == "DCR":
        moved = x.reshape(n, block, block, c // block**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        moved = x.reshape(n, c // block**2, block, block, h, w).transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(n, c // block**2, h * block, w * block)


@kernel("SpaceToDepth")
def space_to_depth(call: Call, x: Array) -> Any:
    (n, c, h, w), block = x.shape, call.need("blocksize")
    order = (0, 3, 5, 1, 2, 4) if call.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = x.reshape(n, c, h // block, block, w // block, block).transpose(order)
    return moved.reshape(n, c * block**2, h // block, w // block)
