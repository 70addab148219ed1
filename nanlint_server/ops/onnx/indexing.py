"""Ops that read or write at indices held in a tensor."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.cells import certain
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, cells_of, scattered
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape, shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import most_of
from nanlint_server.ops.common.checks import check_shape, known_elements, may_have_shape, outside
from nanlint_server.ops.common.flows import may_pass, per_taint
from nanlint_server.ops.common.moves import along_axis, moved_flow
from nanlint_server.ops.common.moving import MOVING
from nanlint_server.ops.entry import Move, Role
from nanlint_server.ops.kernels import KernelCall, KernelError, NotCovered, axis_of, part_of, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp

_COMBINE: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _check_along(op: OpContext, axis: int, indices: Array | None) -> None:
    size = dims.high((op[0].shape or ())[axis])
    if (index := outside(indices, -size, size - 1)) is not None:
        raise op.mismatch(f"index {index} is outside axis {axis} of {op.shaped(0)}", 1)


def _check_tuples(op: OpContext, first: int, count: int) -> None:
    """For indices whose last axis runs over `count` axes of the data, from `first` on."""
    data = op[0].shape or ()
    if first < 0 or first + count > len(data):
        raise op.mismatch(f"{op.shaped(1)} indexes {first + count} axes of {op.shaped(0)}", 1)
    # onnxruntime does not read the indices of an empty tensor.
    if 0 not in data and (indices := known_elements(op, 1)) is not None:
        for i in range(count):
            _check_along(op, first + i, indices[..., i] if indices.ndim else indices)


def _gather_shape(op: OpContext) -> PartialShape:
    data, indices = op.ranked(0, 1), op[1].shape
    if data is None:
        return None
    axis = op.axis(op.get("axis"), len(data))
    _check_along(op, axis, known_elements(op, 1))
    return None if indices is None else data[:axis] + indices + data[axis + 1 :]


def _by_element(op: OpContext, result_like: int) -> PartialShape:
    data, indices = op.ranked(0, 1), op[1].shape
    if data is not None:
        op.ranked(1, len(data), len(data))
        axis = op.axis(op.get("axis"), len(data))
        _check_along(op, axis, known_elements(op, 1))
        for other, (size, count) in enumerate(zip(data, indices or (), strict=False)):
            if other != axis and isinstance(count, int) and count > dims.high(size):
                raise op.mismatch(f"{op.shaped(1)} is larger than {op.shaped(0)} along axis {other}", 1)
    if indices is not None:
        check_shape(op, 2, "an update for each index", indices)
    return op[result_like].shape


def _gather_nd_shape(op: OpContext) -> PartialShape:
    data, indices, batch = op.ranked(0, 1), op.ranked(1, 1), op.get("batch_dims")
    if data is None or indices is None or not isinstance(indices[-1], int):
        return None
    _check_tuples(op, batch, indices[-1])
    # The batch axes should be equal, but onnxruntime runs any that share the indices out evenly.
    batches, tuples = dims.product(data[:batch]), dims.product(indices[:-1])
    if isinstance(batches, int) and isinstance(tuples, int) and batches and tuples % batches:
        raise op.mismatch(f"{op.shaped(1)} must start with the batch axes {shape_text(data[:batch])}", 1)
    return indices[:-1] + data[batch + indices[-1] :]


def _scatter_nd_shape(op: OpContext) -> PartialShape:
    data, indices, updates = op.ranked(0, 1), op.ranked(1, 1), op[2].shape
    if data is not None and indices is not None and isinstance(indices[-1], int):
        _check_tuples(op, 0, indices[-1])
        wanted = indices[:-1] + data[indices[-1] :]
        if not may_have_shape(updates, wanted):
            raise op.mismatch(f"the updates need the shape {shape_text(wanted)}, not {op.shaped(2)}", 2)
    return data


def _checked(indices: Array, size: int) -> Array:
    if (index := outside(indices, -size, size - 1)) is not None:
        raise KernelError(f"index {index} is outside an axis of {size} elements")
    return indices


def _gather(call: KernelCall, x: Array, indices: Array) -> Any:
    axis = axis_of(call.get("axis"), x.ndim)
    shape = reserve(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.itemsize)
    # With flat indices the result is an array even where one object is picked.
    return part_of(x, *[slice(None)] * axis, _checked(indices, x.shape[axis]).reshape(-1)).reshape(shape)


def _element_index(call: KernelCall, x: Array, indices: Array) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise KernelError(f"the indices have rank {indices.ndim} and the data rank {x.ndim}")
    axis = axis_of(call.get("axis"), x.ndim)
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = _checked(indices, x.shape[axis])
    return tuple(index)


def _nd_index(x: Array, indices: Array, batch: int) -> tuple[Array, ...]:
    leading = np.indices(indices.shape[:-1], sparse=True)[:batch]
    return *leading, *(_checked(indices[..., i], x.shape[batch + i]) for i in range(indices.shape[-1]))


def _gather_nd(call: KernelCall, x: Array, indices: Array) -> Any:
    batch = call.get("batch_dims")
    if not indices.shape[-1]:
        raise NotCovered
    reserve(indices.shape[:-1] + x.shape[batch + indices.shape[-1] :], x.itemsize)
    return part_of(x, *_nd_index(x, indices, batch), ...)


def _scattered(call: KernelCall, x: Array, index: tuple[Array, ...], updates: Array) -> Any:
    reduction, result = call.get("reduction", "none"), x.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction in _COMBINE:
        _COMBINE[reduction].at(result, index, updates)
    else:
        raise NotCovered
    return result


def _scatter_nd(call: KernelCall, x: Array, indices: Array, updates: Array) -> Any:
    if not indices.shape[-1]:
        raise NotCovered
    return _scattered(call, x, _nd_index(x, indices, 0), updates)


def _scatter_flow(op: OpContext, output: int, shape: Shape | None) -> Iterator[Taint | None]:
    """Wherever the indices point, a sum keeps every fault, and a write that of the last update."""
    yield from moved_flow(op, output, shape)
    reduction = op.get("reduction", "none")
    if reduction in ("add", "mul"):
        yield from per_taint(lambda flow: None if flow.operand == 1 else flow.somewhere())(op, output, shape)
    elif reduction == "none":
        yield from (scattered(t, t.proven and t.kinds) for t in op[2].taints if certain(cells_of(t)).all())


def _rows_along_axis(op: ResolvedOp, operands: list[Any], slot: int) -> int:
    return int(operands[0].shape[op.get("axis")])


def _rows_of_first_axes(op: ResolvedOp, operands: list[Any], slot: int) -> int:
    first = op.get("batch_dims", 0)
    return int(min(operands[0].shape[first : first + operands[1].shape[-1]], default=1))


_GATHERING = define(like=MOVING, roles={0: Role.COPIED, 1: Role.INDEX}, table_rows=_rows_along_axis)
_SCATTERING = define(
    # onnxruntime loads such a node, and fails when it runs.
    lacks_half=lambda op, dtype: op.get("reduction", "none") != "none",
    like=_GATHERING,
    move=Move(data=lambda op: [0, 2] if op.get("reduction", "none") == "none" else None),
    roles={1: Role.INDEX},
    unchecked_choices={"reduction": ("none", "add", "mul", "max", "min", "mean")},
    shape=partial(_by_element, result_like=0),
    flow=_scatter_flow,
    kernel=lambda call, x, indices, updates: _scattered(call, x, _element_index(call, x, indices), updates),
)

define(
    "Gather",
    like=_GATHERING,
    move=Move(axes=along_axis, picks=True),
    roles={0: Role.COPIED | Role.TABLE, 1: Role.INDEX},
    shape=_gather_shape,
    kernel=_gather,
    examples=["Gather(x, 1)", "Gather<axis = 1>(x, {2, 0})", "Gather<axis = 2>(x, int64[2,2])"],
)
define(
    "GatherElements",
    like=_GATHERING,
    shape=partial(_by_element, result_like=1),
    kernel=lambda call, x, indices: x[_element_index(call, x, indices)],
    examples=["GatherElements<axis = 1>(x, int64[2,2,4])"],
)
define(
    "GatherND",
    like=_GATHERING,
    shape=_gather_nd_shape,
    kernel=_gather_nd,
    table_rows=_rows_of_first_axes,
    examples=["GatherND(x, int64[3,2])", "GatherND<batch_dims = 1>(x, int64[2,1])"],
)
define("Scatter", like=_SCATTERING, until=10, examples=["Scatter<axis = 1>([1,4], int64[1,2] {3, 1}, [1,2])"])
define(
    "ScatterElements",
    like=_SCATTERING,
    examples=[
        "ScatterElements<axis = 1>([1,4], int64[1,2] {3, 1}, [1,2])",
        'ScatterElements<reduction = "add">([3], int64[4], [4])',
    ],
)
define(
    "ScatterND",
    like=_SCATTERING,
    shape=_scatter_nd_shape,
    kernel=_scatter_nd,
    table_rows=_rows_of_first_axes,
    examples=[
        "ScatterND(x, int64[1,2] {1, 2}, [1,4])",
        'ScatterND<reduction = "mul">([3,2], int64[2,1], [2,2])',
    ],
)


def _non_zero_shape(op: OpContext) -> PartialShape:
    """PyTorch exports one for each `x[mask]`, so those of one operand share their size."""
    return len(op[0].shape or ()) or None, op.measured("nonzero", 0)


def _non_zero_bounds(op: OpContext) -> Bounds:
    longest = max(map(most_of, op[0].shape or [None]))
    return Bounds(0, max(longest - 1, 0), False)


def _one_hot(call: KernelCall, indices: Array, depth: Array, values: Array) -> Any:
    size = int(depth.item())
    reserve([math.prod(indices.shape), size], values.itemsize)
    axis = axis_of(call.get("axis"), indices.ndim + 1)
    hot = indices.astype(np.int64)
    if call.version >= 11:
        hot = np.where(hot < 0, hot + size, hot)
    return np.moveaxis(np.where(hot[..., None] == np.arange(size), values[1:2], values[0:1]), -1, axis)


define(
    "NonZero",
    sized_by_data=True,
    shape=_non_zero_shape,
    kernel=lambda call, x: np.argwhere(x).T.astype(np.int64),
    bounds=_non_zero_bounds,
    flow=may_pass,
    examples=["NonZero(x)"],
)
define(
    "Compress",
    like=MOVING,
    sized_by_data=True,
    kernel=lambda call, x, condition: np.compress(condition, x, call.get("axis")),
    examples=["Compress<axis = 1>(x, bool[3] {1, 0, 1})", "Compress(x, bool[5])"],
)
define(
    "OneHot",
    kernel=_one_hot,
    bounds=lambda op: op[2].bounds,
    flow=may_pass,
    examples=["OneHot(int64[2,3], 3, [2])", "OneHot<axis = 0>({2, 0}, 4, [2])"],
)
