"""Softmax and its kin. Before opset 13, each works on all the axes from `axis` on, as one."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, add, fitted, is_empty, negated, point, widened, within
from nanlint_server.facts.cells import all_along, any_along, cells_where, certain, is_set, only
from nanlint_server.facts.classes import FINITE, NAN, NEG_INF, POS_INF
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Source
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes
from nanlint_server.ir.repairs import Rewrite
from nanlint_server.ops.adders import WIDE_ADDER, Adder
from nanlint_server.ops.common.bounds import (
    combined_count,
    combined_terms,
    holds_no_nan,
    shares_sum,
    skipping_masked,
    slack,
    working_type,
    zero_to_one,
)
from nanlint_server.ops.common.flows import Flow, all_origins, by_rank, may_fill_row, per_taint, rows_of
from nanlint_server.ops.common.gradients import Backward
from nanlint_server.ops.common.mask_rows import hidden_row
from nanlint_server.ops.common.monotone import EXP
from nanlint_server.ops.common.row_envelopes import softmax_envelope
from nanlint_server.ops.common.zeros import zero_where_masked
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.expansion import Expansion
from nanlint_server.ops.hazards import MaskedRow
from nanlint_server.ops.kernels import KernelCall, axis_of
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.suspects import SpannedAxes


def _row_axes(op: ResolvedOp, rank: int) -> tuple[int, ...]:
    axis = axis_of(op.get("axis"), rank)
    return (axis,) if op.version >= 13 else tuple(range(axis, rank))


def _axes(op: OpContext) -> tuple[int, ...] | None:
    rank = len(op[0].shape or ())
    # Before opset 11, ONNX does not check the axis.
    if op.version < 11 and not -rank <= op.get("axis") < rank:
        return None
    op.axis(op.get("axis"), rank)
    return _row_axes(op, rank)


def _shape(op: OpContext) -> PartialShape:
    op.combined_axes()
    return op[0].shape


def _by_rows(compute: Callable[[Adder, Array, int], Array]) -> Callable[[KernelCall, Array], Any]:
    """A kernel, from a function that works along one axis."""

    def kernel(call: KernelCall, x: Array) -> Any:
        axes = _row_axes(call, x.ndim)
        rows = x.reshape(*x.shape[: axes[0]], -1) if len(axes) > 1 and x.size else x
        return compute(call.adder, rows, axes[0]).reshape(x.shape) if x.size else x

    return kernel


def _softmax(adder: Adder, x: Array, axis: int) -> Array:
    shifted: Array = x - x.max(axis, keepdims=True)
    np.exp(shifted, out=shifted)
    shifted /= adder.sum(shifted, axis)
    return shifted


def _log_softmax(adder: Adder, x: Array, axis: int) -> Array:
    shifted: Array = x - x.max(axis, keepdims=True)
    others = np.exp(shifted)
    if adder is not WIDE_ADDER:
        return np.asarray(shifted - np.log(adder.sum(others, axis)))
    # The peak's own 1 is left out of the sum, where it would round the small terms away.
    np.put_along_axis(others, shifted.argmax(axis, keepdims=True), 0, axis)
    # A peak that is not finite leaves NaN in its own place only, and must spoil its row.
    shifted -= np.log1p(others.sum(axis, keepdims=True)) + shifted.max(axis, keepdims=True)
    return shifted


def _hardmax(adder: Adder, x: Array, axis: int) -> Array:
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _log_bounds(op: OpContext) -> Bounds:
    x, most = op[0].bounds, max(combined_count(op)[1], 1)
    lowest = (
        fitted(add(x, negated(x)), working_type(op)).low if not is_empty(x) and shares_sum(op) < inf else -inf
    )
    return widened(Bounds(lowest - math.log(2 * most), 0, not x.finite), slack(op), 1e-5)


def _flow(flow: Flow, logs: bool = False) -> Taint | None:
    """A row is NaN if it holds NaN or +Inf, or nothing but -Inf."""
    op, taint = flow.op, flow.taint
    cells, axes = rows_of(op, flow.cells)
    every = all_origins(op, cells)
    hidden = all_along(only(every, NEG_INF), axes) & any_along(certain(cells), axes)
    must = any_along(only(cells, NAN | POS_INF), axes) | all_along(certain(cells), axes) | hidden
    may = any_along(is_set(cells, NAN | POS_INF), axes) | may_fill_row(cells, every, axes, NEG_INF)
    result = cells_where(must, may, NAN)
    poisons = taint.proven and not taint.proven & NEG_INF
    hides_row = len(op[0].taints) == 1 and hidden_row(op[0], axes) is not None
    proven = NAN if poisons or hides_row else 0
    if logs:
        # A masked element stays -Inf.
        result = np.where(must, result, result & NAN | cells & (NEG_INF | FINITE | NAN))
        proven = proven or (taint.proven and NAN | NEG_INF)
    return from_cells(taint.origin, result, proven)


def _softmax_gradient(back: Backward) -> Any:
    result, axes = back.result(), _row_axes(back.call, back.x.ndim)
    return result * (back.slope - (back.slope * result).sum(axes, keepdims=True))


def _log_softmax_gradient(back: Backward) -> Any:
    return back.slope - np.exp(back.result()) * back.slope.sum(
        _row_axes(back.call, back.x.ndim), keepdims=True
    )


def _expansion(f: Expansion, logs: bool = False) -> list[str]:
    x, axis = f.operands[0], f.get("axis")
    spans = f.source.version < 13 and axis != -1
    flattens = spans and not f.rank
    axes = list(range(axis % f.rank, f.rank)) if spans and f.rank else [axis]
    if flattens:
        x, axes = f.op("Flatten", x, axis=axis), [1]
    shifted = f.subtract(x, f.reduce("ReduceMax", x, axes))
    powers = f.op("Exp", shifted)
    summed = f.reduce("ReduceSum", powers, axes)
    result = f.subtract(shifted, f.op("Log", summed)) if logs else f.divide(powers, summed)
    return [f.like_input(result) if flattens else result]


def _is_above_one(size: Dim) -> bool:
    """A size with a name counts. One that the analysis could not work out may well be 1."""
    is_lost = dims.source_of(size) is Source.UNKNOWN and "?" in str(size)
    return (dims.low(size) if is_lost else dims.high(size)) > 1


def _moved_last(name: str, axis: int, rank: int, dtype: int, operand: str) -> Rewrite:
    order = [*range(axis), *range(axis + 1, rank), axis]
    last = Rewrite("Transpose", (operand,), Attributes.of(perm=order), dtype)
    result = Rewrite(name, (last,), Attributes.of(axis=rank - 1), dtype)
    return Rewrite("Transpose", (result,), Attributes.of(perm=list(map(order.index, range(rank)))), dtype)


def spanned_axes(op: OpContext) -> Iterator[SpannedAxes]:
    shape = op[0].shape
    if op.version >= 13 or not shape or not (axes := op.combined_axes()):
        return
    behind = tuple(axis for axis in axes[1:] if _is_above_one(shape[axis]))
    if behind and _is_above_one(shape[axes[0]]):
        yield SpannedAxes(axes[0], behind, partial(_moved_last, op.name, axes[0], len(shape), op[0].dtype))


_ALONG_ROWS = define(
    shape=_shape, axes=_axes, wide=True, summing=Summing(combined_terms), notices=spanned_axes
)

define(
    "Softmax",
    like=_ALONG_ROWS,
    kernel=_by_rows(_softmax),
    summing=Summing(combined_terms, hidden=shares_sum),
    bounds=lambda op: within(EXP.apply(op, _log_bounds(op)), 0, 1),
    envelope=softmax_envelope,
    flow=per_taint(_flow),
    hazards=[MaskedRow(operand=0)],
    clean=skipping_masked(0, 1),
    zeros=zero_where_masked,
    mask_rows=lambda op, shape: [
        row._replace(bounds=point(0)) for row in op[0].mask_rows if row.bounds.high == -inf
    ],
    gradient=_softmax_gradient,
    expansion=_expansion,
    examples=["Softmax(x)", "Softmax<axis = 0>(x)", "Softmax<axis = 2>(x)"],
)
define(
    "LogSoftmax",
    like=_ALONG_ROWS,
    kernel=_by_rows(_log_softmax),
    bounds=lambda op: within(_log_bounds(op), -inf, 1e-5),
    flow=per_taint(partial(_flow, logs=True)),
    hazards=[MaskedRow(operand=0)],
    gradient=_log_softmax_gradient,
    expansion=partial(_expansion, logs=True),
    examples=["LogSoftmax(x)", "LogSoftmax<axis = 0>(x)", "LogSoftmax<axis = 2>(x)"],
)
define(
    "Hardmax",
    like=_ALONG_ROWS,
    kernel=_by_rows(_hardmax),
    summing=None,
    foldable=holds_no_nan,
    bounds=zero_to_one,
    flow=by_rank,
    examples=["Hardmax(x)", "Hardmax<axis = 0>(x)"],
)
