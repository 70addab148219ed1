"""Ops that read or write at indices held in a tensor."""

import math
from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, KernelError, NotCovered, axis_of, kernel, part_of, reserve

_COMBINE: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _checked(indices: Array, size: int) -> Array:
    if indices.size:
        for end in (indices.max(), indices.min()):
            if not -size <= end < size:
                raise KernelError(f"index {end} is outside an axis of {size} elements")
    return indices


@kernel("Gather")
def gather(call: Call, x: Array, indices: Array) -> Any:
    axis = axis_of(call.get("axis", 0), x.ndim)
    shape = reserve(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.itemsize)
    # With flat indices the result is an array even where one object is picked.
    return part_of(x, *[slice(None)] * axis, _checked(indices, x.shape[axis]).reshape(-1)).reshape(shape)


def _element_index(call: Call, x: Array, indices: Array) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise KernelError(f"the indices have rank {indices.ndim} and the data rank {x.ndim}")
    axis = axis_of(call.get("axis", 0), x.ndim)
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = _checked(indices, x.shape[axis])
    return tuple(index)


def _nd_index(x: Array, indices: Array, batch: int) -> tuple[Array, ...]:
    leading = np.indices(indices.shape[:-1], sparse=True)[:batch]
    return *leading, *(_checked(indices[..., i], x.shape[batch + i]) for i in range(indices.shape[-1]))


@kernel("GatherElements")
def gather_elements(call: Call, x: Array, indices: Array) -> Any:
    return x[_element_index(call, x, indices)]


@kernel("GatherND")
def gather_nd(call: Call, x: Array, indices: Array) -> Any:
    batch = call.get("batch_dims", 0)
    if not indices.shape[-1]:
        raise NotCovered
    reserve(indices.shape[:-1] + x.shape[batch + indices.shape[-1] :], x.itemsize)
    return part_of(x, *_nd_index(x, indices, batch), ...)


@kernel("Scatter", "ScatterElements", "ScatterND")
def scatter(call: Call, x: Array, indices: Array, updates: Array) -> Any:
    if call.get("reduction") == "mean" or (call.node.op == "ScatterND" and not indices.shape[-1]):
        raise NotCovered
    index = _nd_index(x, indices, 0) if call.node.op == "ScatterND" else _element_index(call, x, indices)
    result = x.copy()
    reduction = call.get("reduction", "none")
    if reduction == "none":
        result[index] = updates
    else:
        _COMBINE[reduction].at(result, index, updates)
    return result


@kernel("NonZero")
def non_zero(call: Call, x: Array) -> Any:
    return np.argwhere(x).T.astype(np.int64)


@kernel("Compress")
def compress(call: Call, x: Array, condition: Array) -> Any:
    return np.compress(condition, x, call.get("axis"))


@kernel("OneHot")
def one_hot(call: Call, indices: Array, depth: Array, values: Array) -> Any:
    size = int(depth.item())
    reserve([math.prod(indices.shape), size], values.itemsize)
    axis = axis_of(call.get("axis", -1), indices.ndim + 1)
    hot = indices.astype(np.int64)
    if call.version >= 11:
        hot = np.where(hot < 0, hot + size, hot)
    return np.moveaxis(np.where(hot[..., None] == np.arange(size), values[1:2], values[0:1]), -1, axis)
