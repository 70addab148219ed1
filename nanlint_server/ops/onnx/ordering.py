"""Ops that go by the order of the elements along one axis, or run along it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, total
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims
from nanlint_server.ir.dims import with_size
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import combined_count, count_range, holds_no_nan, most_of
from nanlint_server.ops.common.flows import Flow, absorbed, by_rank, may_pass, per_taint
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of, widen
from nanlint_server.ops.onnx.reductions import reduced_shape
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _one_axis(op: OpContext) -> tuple[int, ...]:
    return (op.axis(op.get("axis"), len(op[0].shape or ())),)


def _position(name: str, find: Callable[..., Any]) -> None:
    def kernel(call: KernelCall, x: Array) -> Any:
        axis, keep = axis_of(call.get("axis"), x.ndim), bool(call.get("keepdims"))
        if call.get("select_last_index"):
            return np.asarray(
                x.shape[axis] - 1 - find(np.flip(widen(x), axis), axis, keepdims=keep), np.int64
            )
        return np.asarray(find(widen(x), axis, keepdims=keep), np.int64)

    define(
        name,
        shape=reduced_shape,
        axes=_one_axis,
        kernel=kernel,
        foldable=holds_no_nan,
        bounds=lambda op: Bounds(0, max(combined_count(op)[1] - 1, 0), False),
        flow=by_rank,
        examples=[
            f"{name}(x)",
            f"{name}<axis = 2, keepdims = 0>(x)",
            f"{name}<select_last_index = 1>(int32[4,3])",
        ],
    )


_position("ArgMax", np.argmax)
_position("ArgMin", np.argmin)


def _top_k_shape(op: OpContext) -> list[PartialShape]:
    shape = op[0].shape
    if shape is None:
        return [None, None]
    axis = op.axis(op.get("axis"), len(shape))
    count = (op.items(1, "k") or [None])[0]
    if isinstance(count, int) and (count < 0 or count > dims.high(shape[axis])):
        raise op.mismatch(f"cannot take {count} elements from axis {axis} of {op.shaped(0)}")
    return [with_size(shape, axis, count)] * 2


def _top_k_bounds(op: OpContext) -> list[Bounds | None]:
    shape = op[0].shape
    size = shape[_one_axis(op)[0]] if shape else None
    return [op[0].bounds, Bounds(0, max(most_of(size) - 1, 0), False)]


def _top_k(call: KernelCall, x: Array, count: Array | None = None) -> Any:
    k = call.get("k") if count is None else count.item()
    axis = axis_of(call.get("axis"), x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise KernelError(f"k is {k}, but the axis has {x.shape[axis]} elements")
    if call.get("largest"):
        # Sorted from the far end, so that the lower index comes first among equals.
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(widen(x), axis), axis, stable=True), axis)
    else:
        order = np.argsort(widen(x), axis, stable=True)
    order = order.take(np.arange(k), axis).astype(np.int64)
    return np.take_along_axis(x, order, axis), order


define(
    "TopK",
    shape=_top_k_shape,
    kernel=_top_k,
    foldable=holds_no_nan,
    exact=True,
    bounds=_top_k_bounds,
    flow=may_pass,
    examples=["y, i = TopK<k = 2>(x)", "y, i = TopK(x, {2})", "y, i = TopK<axis = 1, largest = 0>(x, {1})"],
)
define(
    "Unique",
    sized_by_data=True,
    flow=may_pass,
    onnx_mended_in=lambda op: None if op.get("sorted") else "1.24",
    examples=["Unique(x)"],
)
define(
    "NonMaxSuppression",
    sized_by_data=True,
    flow=may_pass,
    examples=["NonMaxSuppression([1,3,4], [1,2,3], {2})"],
)


def _running_shape(op: OpContext) -> PartialShape:
    shape, axis = op[0].shape, op.ints(1)
    if shape is not None and axis:
        op.axis(axis[0], len(shape), "", 1)
    return shape


def _running(operation: np.ufunc, call: KernelCall, x: Array, operand: Array) -> Any:
    axis = axis_of(operand.item(), x.ndim)
    step = -1 if call.get("reverse") else 1
    terms = np.moveaxis(x, axis, 0)[::step]
    result = call.adder.running(terms) if operation is np.add else operation.accumulate(terms, 0, x.dtype)
    if call.get("exclusive"):
        result = np.concatenate([np.full_like(result[:1], operation.identity), result[:-1]])
    return np.moveaxis(result[::step], 0, axis)


def _running_terms(op: OpContext) -> float:
    shape, axis = op[0].shape, op.ints(1)
    return max(count_range([shape[axis[0]]] if shape and axis else None)[1], 1)


def _running_sum_bounds(op: OpContext) -> Bounds:
    return total(op[0].bounds, 0 if op.get("exclusive") else 1, _running_terms(op), op.rounding)


def _running_flow(flow: Flow) -> Taint | None:
    """An exclusive one leaves its last element out."""
    return flow.maybe_somewhere() if flow.op.get("exclusive") else absorbed(flow)


_RUNNING = define(shape=_running_shape, wide=True, flow=per_taint(_running_flow), hazards=[Overflow()])
define(
    "CumSum",
    like=_RUNNING,
    kernel=partial(_running, np.add),
    summing=Summing(_running_terms),
    bounds=_running_sum_bounds,
    examples=["CumSum(x, 1)", "CumSum<exclusive = 1, reverse = 1>(x, -1)"],
)
define(
    "CumProd",
    like=_RUNNING,
    kernel=partial(_running, np.multiply),
    examples=["CumProd(x, 1)", "CumProd<exclusive = 1>(x, 0)"],
)
