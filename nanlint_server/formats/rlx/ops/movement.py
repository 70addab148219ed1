"""Ops that make or move elements, and compute nothing."""

import math
from functools import partial
from typing import Any

from nanlint_server.formats.raw import byte_count
from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed, dims_text, element_count, shapes_differ
from nanlint_server.formats.rlx.fields import is_integer, is_number
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ, with_size

_PAD_MODES = {"Reflect": "reflect", "Replicate": "edge", "Circular": "wrap"}
_BEFORE_THE_FIRST = -(2**63)


def sliced(b: Builder, x: Typed, axis: int, start: int, count: int, step: int = 1) -> Typed:
    size, last = x.dims[axis], start + (count - 1) * step
    if count and (last < 0 or max(start, last) >= (size if isinstance(size, int) else 2**62)):
        reach = last if last < 0 else max(start, last)
        raise b.mismatch(f"reads index {reach} on axis {axis} of {dims_text(x.dims)}")
    end = start if not count else last + 1 if step > 0 else last - 1 if last else _BEFORE_THE_FIRST
    bounds = (b.constant([number]) for number in (start, end, axis, step))
    return Typed(b.emit("Slice", x.name, *bounds), x.dtype, with_size(x.dims, axis, count))


@op("Param", "", "A weight whose value is not in the file", '{"name":"w"}')
@op("Input", "", "A value that is fed on each run", '{"name":"x"}')
def _input(b: Builder) -> Typed:
    b.fields.get("name", lambda value: isinstance(value, str), "a string")
    return b.declared


def _is_bytes(value: Any) -> bool:
    if isinstance(value, list) and set(map(type, value)) <= {int}:
        return not value or 0 <= min(value) <= max(value) <= 255
    return isinstance(value, bytes)


@op("Constant", "", "Little-endian bytes, read as the declared type", '{"data":[0,0,128,63]}')
def _constant(b: Builder) -> Typed:
    data = bytes(b.fields.get("data", _is_bytes, "bytes from 0 to 255, not values: f32 1.0 is [0,0,128,63]"))
    dtype, shape = b.declared.dtype, tuple(dim for dim in b.declared.dims if isinstance(dim, int))
    if shape != b.declared.dims or math.prod(filter(None, shape)) >= 2**59:
        raise Unmodelled
    if len(data) != (needed := byte_count(dtype, shape)):
        declared = b.statement.dialect.type_of(b.declared)
        message = f"`data` has {len(data):,} bytes, but `{declared}` needs {needed:,}"
        hint = "`data` lists the bytes of each element, little-endian"
        raise StatementError("shape-mismatch", b.fields.span("data"), message, hint)
    return b.declared._replace(name=b.literal(data, dtype, shape))


@op("Reshape", "x", "x in another shape; one size may be -1", '{"new_shape":[-1,4]}')
def _reshape(b: Builder, x: Typed) -> Typed:
    target = b.fields.integers("new_shape", -1)
    if target.count(-1) > 1 or (-1 in target and 0 in target):
        raise b.fields.fault("new_shape", "may hold one -1, and then no 0")
    count, given = element_count(x.dims), abs(math.prod(target))
    if count is not None and (count % given if -1 in target else count != given):
        raise b.mismatch(f"cannot make {dims_text(target)} of the {count:,} elements of {dims_text(x.dims)}")
    dims = tuple(size if size != -1 else None if count is None else count // given for size in target)
    return Typed(b.emit("Reshape", x.name, b.constant(target), allowzero=1), x.dtype, dims)


@op("Transpose", "x", "x with its axes in another order", '{"perm":[1,0]}')
def _transpose(b: Builder, x: Typed) -> Typed:
    perm = b.fields.integers("perm")
    if sorted(perm) != list(range(len(x.dims))):
        raise b.fields.fault("perm", f"must list each axis of {dims_text(x.dims)} once")
    name = b.emit("Transpose", x.name, perm=perm) if perm else x.name
    return Typed(name, x.dtype, tuple(x.dims[axis] for axis in perm))


@op(
    "Expand",
    "x",
    "x broadcast to the declared shape; -1 stands for its dynamic dim",
    '{"target_shape":[4,8]}',
)
def _expand(b: Builder, x: Typed) -> Typed:
    target, dims = b.fields.integers("target_shape", -1), b.declared.dims
    if element_count(x.dims) == element_count(dims) == 1:
        return x
    own = (1,) * (len(dims) - len(x.dims)) + x.dims
    if len(own) > len(dims) or any(
        size != 1 and differ(size, full) for size, full in zip(own, dims, strict=True)
    ):
        raise b.mismatch(f"cannot broadcast {dims_text(x.dims)} to the declared {dims_text(dims)}")
    # Kernels read only the declared shape, but upstream's verifier holds `target_shape` against it.
    asked = b.broadcast(x.dims, tuple(None if size == -1 else size for size in target))
    if shapes_differ(asked, dims):
        message = f"`target_shape` gives {dims_text(asked)}, but the declared shape is {dims_text(dims)}"
        raise StatementError("shape-mismatch", b.fields.span("target_shape"), message)
    sizes = [1 if isinstance(full, str) and size != 1 else full for size, full in zip(own, dims, strict=True)]
    return Typed(b.emit("Expand", x.name, b.shape(sizes, partial(b.size_in, b.sources))), x.dtype, dims)


@op("Concat", "x ...", "The operands joined along one axis", '{"axis":0}')
def _concat(b: Builder, first: Typed, *rest: Typed) -> Typed:
    axis, parts = b.fields.axis(len(first.dims)), [first, *rest]
    for part in rest:
        if len(part.dims) != len(first.dims) or shapes_differ(with_size(first.dims, axis, None), part.dims):
            raise b.mismatch(f"cannot join {dims_text(first.dims)} and {dims_text(part.dims)} on axis {axis}")
    if any(part.dtype != first.dtype for part in rest):
        parts = b.unified(parts)
    sizes = [size for part in parts if isinstance(size := part.dims[axis], int)]
    dims = with_size(first.dims, axis, sum(sizes) if len(sizes) == len(parts) else None)
    joined = b.emit("Concat", *(part.name for part in parts), axis=axis)
    return b.cast(Typed(joined, parts[0].dtype, dims), first.dtype)


@op("Narrow", "x", "`len` elements from `start` on one axis", '{"axis":1,"start":0,"len":1}')
def _narrow(b: Builder, x: Typed) -> Typed:
    return sliced(b, x, b.fields.axis(len(x.dims)), b.fields.integer("start"), b.fields.integer("len"))


@op("Slice", "x", "`len` elements from `start`, `step` apart", '{"axis":0,"start":0,"len":1,"step":1}')
def _slice(b: Builder, x: Typed) -> Typed:
    if not (step := b.fields.signed("step")):
        raise b.fields.fault("step", "must not be 0")
    return sliced(b, x, b.fields.axis(len(x.dims)), b.fields.integer("start"), b.fields.integer("len"), step)


@op("Gather", "table indices", "The entries of `table` at `indices` on one axis", '{"axis":0}')
def _gather(b: Builder, table: Typed, indices: Typed) -> Typed:
    axis = b.fields.axis(len(table.dims))
    positions = indices if indices.dtype == dtypes.INT32 else b.cast(indices, dtypes.INT64)
    dims = (*table.dims[:axis], *indices.dims, *table.dims[axis + 1 :])
    return Typed(b.emit("Gather", table.name, positions.name, axis=axis), table.dtype, dims)


@op("Tile", "x", "x repeated, with a count for each axis", '{"reps":[1,2]}')
def _tile(b: Builder, x: Typed) -> Typed:
    counts = b.fields.integers("reps")
    if len(counts) != len(x.dims):
        raise b.fields.fault("reps", f"must have one count for each axis of {dims_text(x.dims)}")
    dims = tuple(
        size * count if isinstance(size, int) else size if count == 1 else None
        for size, count in zip(x.dims, counts, strict=True)
    )
    return Typed(b.emit("Tile", x.name, b.constant(counts)), x.dtype, dims)


@op("Trilu", "x", "One triangle of each matrix, and zeros elsewhere", '{"upper":true,"diagonal":0}')
def _trilu(b: Builder, x: Typed) -> Typed:
    upper, diagonal = b.fields.flag("upper"), b.fields.signed("diagonal")
    if len(x.dims) < 2:
        raise b.mismatch(f"needs a matrix, not {dims_text(x.dims)}")
    return x._replace(name=b.emit("Trilu", x.name, b.constant(diagonal), upper=int(upper)))


def _is_pairs(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(pair, list) and len(pair) == 2 and all(map(is_integer, pair)) for pair in value
    )


@op(
    "Pad", "x", "x with elements before and after each axis", '{"pads":[[0,0],[1,1]],"mode":{"Constant":0.0}}'
)
def _pad(b: Builder, x: Typed) -> Typed:
    pads = b.fields.get("pads", _is_pairs, "a list of [before, after] pairs")
    if len(pads) != len(x.dims):
        raise b.fields.fault("pads", f"must have one pair for each axis of {dims_text(x.dims)}")
    inputs, mode = [x.name, b.constant([pair[side] for side in (0, 1) for pair in pads])], "constant"
    if is_number(fill := b.fields.inside("mode", "Constant")):
        inputs.append(b.written_number(fill, x.dtype, b.fields.span("mode", "Constant")))
    elif isinstance(b.fields.values.get("mode"), dict):
        example = b.statement.dialect.op_text({"Constant": 0.0})
        raise b.fields.fault("mode", f"must hold a number, as in `{example}`")
    else:
        mode = _PAD_MODES[b.fields.choice("mode", _PAD_MODES)]
    dims = tuple(
        size + sum(pair) if isinstance(size, int) else None if any(pair) else size
        for size, pair in zip(x.dims, pads, strict=True)
    )
    return Typed(b.emit("Pad", *inputs, mode=mode), x.dtype, dims)
