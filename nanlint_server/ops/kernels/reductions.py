"""Ops that combine the elements along axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, KernelError, axis_of, kernel, widen

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes) -> Any:
    return x.sum(axes, keepdims=True)


def _mean(x: Array, axes: Axes) -> Any:
    return _sum(x, axes) / math.prod(x.shape[axis] for axis in axes)


def _ends(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-math.inf, math.inf)


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peak = x.max(axes, keepdims=True, initial=-math.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Array, Axes], Any]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceMax": lambda x, axes: x.max(axes, keepdims=True, initial=_ends(x)[0]),
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True, initial=_ends(x)[1]),
    "ReduceProd": lambda x, axes: x.prod(axes, keepdims=True),
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


@kernel(*_REDUCTIONS, wide=True)
def reduce(call: Call, x: Array, operand: Array | None = None) -> Any:
    listed = call.ints("axes", operand) or (() if call.get("noop_with_empty_axes") else range(x.ndim))
    axes = tuple({axis_of(axis, x.ndim) for axis in listed})
    result = np.asarray(_REDUCTIONS[call.node.op](x, axes))
    return result if call.get("keepdims", 1) else result.squeeze(axes)


@kernel("GlobalAveragePool", "GlobalMaxPool", wide=True)
def global_pool(call: Call, x: Array) -> Any:
    name = "ReduceMax" if call.node.op == "GlobalMaxPool" else "ReduceMean"
    return _REDUCTIONS[name](x, tuple(range(2, x.ndim)))


@kernel("GlobalLpPool", wide=True)
def global_lp_pool(call: Call, x: Array) -> Any:
    p = call.get("p", 2)
    return _sum(abs(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)


@kernel("ArgMax", "ArgMin")
def arg_extreme(call: Call, x: Array) -> Any:
    axis = axis_of(call.get("axis", 0), x.ndim)
    find = np.argmax if call.node.op == "ArgMax" else np.argmin
    keep = bool(call.get("keepdims", 1))
    if call.get("select_last_index"):
        return np.asarray(x.shape[axis] - 1 - find(np.flip(widen(x), axis), axis, keepdims=keep), np.int64)
    return np.asarray(find(widen(x), axis, keepdims=keep), np.int64)


@kernel("CumSum", "CumProd", wide=True)
def cumulative(call: Call, x: Array, operand: Array) -> Any:
    axis = axis_of(operand.item(), x.ndim)
    operation = np.add if call.node.op == "CumSum" else np.multiply
    step = -1 if call.get("reverse") else 1
    result = operation.accumulate(np.moveaxis(x, axis, 0)[::step], 0, x.dtype)
    if call.get("exclusive"):
        result = np.concatenate([np.full_like(result[:1], operation.identity), result[:-1]])
    return np.moveaxis(result[::step], 0, axis)


@kernel("TopK")
def top_k(call: Call, x: Array, count: Array | None = None) -> Any:
    k = call.need("k") if count is None else count.item()
    axis = axis_of(call.get("axis", -1), x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise KernelError(f"k is {k}, but the axis has {x.shape[axis]} elements")
    if call.get("largest", 1):
        # Sorted from the far end, so that the lower index comes first among equals.
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(widen(x), axis), axis, stable=True), axis)
    else:
        order = np.argsort(widen(x), axis, stable=True)
    order = order.take(np.arange(k), axis).astype(np.int64)
    return np.take_along_axis(x, order, axis), order
