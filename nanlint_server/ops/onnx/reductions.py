"""Ops that combine all the elements along some axes into one: the reductions and the global pools."""

import math
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, absolute, add, fitted, hull, point, square, total, widened
from nanlint_server.facts.cells import (
    UNSPOILED,
    Axes,
    aligned,
    all_along,
    any_along,
    cells_where,
    only,
    spread,
)
from nanlint_server.facts.classes import INF, NAN, NEG_INF, NON_FINITE, POS_INF
from nanlint_server.facts.constants import items_of
from nanlint_server.facts.relations import Relation
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, collapsed
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.adders import Adder
from nanlint_server.ops.common.bounds import (
    accumulator,
    average,
    combined_count,
    combined_terms,
    holds_no_nan,
    same_bounds,
    shares_sum,
    skipping_masked,
    slack,
    sure_overflow,
)
from nanlint_server.ops.common.flows import Flow, all_origins, may_fill_row, per_taint, rows_of
from nanlint_server.ops.common.gradients import Backward
from nanlint_server.ops.common.monotone import LOG, SQRT, Monotone
from nanlint_server.ops.common.row_envelopes import picked_envelope, reduced_envelope
from nanlint_server.ops.common.shapes import spatial_axes
from nanlint_server.ops.common.sizes import Size
from nanlint_server.ops.common.windows import has_plain_peaks, pooled_peak_bounds
from nanlint_server.ops.common.zeros import given_zeros, zero_flags
from nanlint_server.ops.entry import Entry, Role, Summing
from nanlint_server.ops.hazards import LimitedDomain, MaskedRow, Overflow
from nanlint_server.ops.kernels import KernelCall, axis_of
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp


def _listed_axes(op: OpContext) -> tuple[int, ...] | None:
    rank = len(op[0].shape or ())
    named = op.ints(1, "axes") if op.given(1, "axes") else ()
    if named == () and not op.get("noop_with_empty_axes"):
        return tuple(range(rank))
    return named and tuple(sorted({op.axis(axis, rank, "axes", 1) for axis in named}))


def _run_axes(call: KernelCall, x: Array, operand: Array | None = None) -> Axes:
    if call.entry.axes is spatial_axes:
        return tuple(range(2, x.ndim))
    named = call.ints("axes", operand) or (() if call.get("noop_with_empty_axes") else range(x.ndim))
    return tuple({axis_of(axis, x.ndim) for axis in named})


def _keeps_axes(op: ResolvedOp) -> bool:
    return bool(op.get("keepdims", True))


def reduced_shape(op: OpContext) -> PartialShape:
    shape, axes, keep = op[0].shape, op.combined_axes(), _keeps_axes(op)
    if shape is None or axes is None:
        return tuple(1 if size == 1 else None for size in shape) if shape is not None and keep else None
    return collapsed(shape, axes, keep)


def _kernel(compute: Callable[[Adder, Array, Axes], Any]) -> Callable[..., Any]:
    def kernel(call: KernelCall, x: Array, operand: Array | None = None) -> Any:
        axes = _run_axes(call, x, operand)
        result = np.asarray(compute(call.adder, x, axes))
        return result if _keeps_axes(call) else result.squeeze(axes)

    return kernel


def _gradient(inner: Callable[[Array, Array], Any]) -> Callable[[Backward], Any]:
    """`inner` takes the operand and the result, and gives the slope of each element in its own result."""

    def gradient(back: Backward) -> Any:
        if back.slot:
            return None
        axes = _run_axes(back.call, *back.operands)
        kept = [1 if axis in axes else size for axis, size in enumerate(back.x.shape)]
        return back.slope.reshape(kept) * inner(back.x, back.result().reshape(kept))

    return gradient


def _mean(adder: Adder, x: Array, axes: Axes) -> Any:
    return adder.sum(x, axes) / math.prod(x.shape[axis] for axis in axes)


def _ends(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-math.inf, math.inf)


def _log_sum_exp(adder: Adder, x: Array, axes: Axes) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peak = x.max(axes, keepdims=True, initial=-math.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(adder.sum(np.exp(x - peak), axes)) + peak


def _global_lp_pool(call: KernelCall, x: Array) -> Any:
    p = call.get("p")
    return call.adder.sum(abs(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)


def _sum_bounds(
    term: Callable[[OpContext], Bounds], outer: Monotone | None = None
) -> Callable[[OpContext], Bounds | None]:
    def bounds(op: OpContext) -> Bounds | None:
        each, (fewest, most) = term(op), combined_count(op)
        found = sure_overflow(op, each, fewest) or total(each, fewest, most, op.rounding)
        return found if outer is None else outer.apply(op, found) if op.rounding in dtypes.FLOATS else None

    return bounds


def _squares(op: OpContext) -> Bounds:
    term = square(op[0].bounds)
    return hull([term, fitted(term, accumulator(op))]) if op.rounding in dtypes.FLOATS else term


def _peak_bounds(empty: float) -> Callable[[OpContext], Bounds]:
    return lambda op: op[0].bounds if combined_count(op)[0] else hull([op[0].bounds, point(empty)])


def _log_sum_exp_bounds(op: OpContext) -> Bounds | None:
    x, (fewest, most) = op[0].bounds, combined_count(op)
    if not fewest or op.rounding not in dtypes.FLOATS:
        return None
    growth = math.log(2 * most) if shares_sum(op) < inf else inf
    return widened(add(x, Bounds(0, growth, False)), slack(op), 1e-5)


def _reduced(flow: Flow, cells: Array, axes: Axes, proven: int) -> Taint | None:
    return from_cells(flow.taint.origin, cells if _keeps_axes(flow.op) else cells.squeeze(axes), proven)


def _peak_flow(flow: Flow, loser: int, nan_wins: bool = False, pools: bool = False) -> Taint | None:
    """For an op that picks the extreme of a row. `loser` is the Inf that loses to any number there."""
    op, taint = flow.op, flow.taint
    if flow.operand:
        return flow.undecided()
    winner = INF & ~loser
    cells, axes = rows_of(op, flow.cells)
    # onnxruntime passes over a NaN beside numbers, and its pools turn a row of NaN or -Inf into a number.
    decisive = NAN | winner if nan_wins else winner
    lasting = winner if pools else NON_FINITE
    must = any_along(only(cells, decisive), axes) | all_along(only(cells, lasting), axes)
    kinds = np.bitwise_or.reduce(cells, axes, keepdims=True) & (NAN | winner)
    kinds = kinds | may_fill_row(cells, all_origins(op, cells), axes, loser) * np.uint8(loser)
    proven = taint.kinds & ~loser if taint.proven and not taint.proven & ~decisive else 0
    return _reduced(flow, np.where(must, kinds, kinds | UNSPOILED), axes, proven)


def _sum_flow(flow: Flow, linear: bool = False) -> Taint | None:
    op, taint = flow.op, flow.taint
    if flow.operand:
        return flow.undecided()
    keeps_sign = linear and taint.kinds in (POS_INF, NEG_INF) and len(op[0].taints) == 1
    kinds = taint.kinds if keeps_sign else flow.mixed_kinds
    cells, axes = rows_of(op, flow.cells)
    return _reduced(flow, spread(cells, axes, kinds), axes, taint.proven and kinds)


def _all_sizes(
    op: OpContext, shape: tuple[int, ...], combine: Callable[[list[Dim]], Dim]
) -> list[Size] | None:
    items = items_of(op[0]) if op[0].items and set(shape) <= {1} else None
    known = [item for item in items or () if item is not None]
    return [combine(known)] if items and len(known) == len(items) else None


@given_zeros
def _rows_of_zeros(op: OpContext, shape: Shape | None) -> Array | None:
    axes = op.combined_axes()
    if axes is None or op[0].may_be_empty:
        return None
    return np.asarray(aligned(zero_flags(op[0]), len(op[0].shape or ())).all(axes, keepdims=_keeps_axes(op)))


def _logs_of_zero(op: OpContext) -> Array | None:
    rows = _rows_of_zeros(op, None)
    return cells_where(rows, rows, NEG_INF) if rows is not None and rows.any() else None


def _reduction(
    name: str,
    compute: Callable[[Adder, Array, Axes], Any],
    inner: Callable[[Array, Array], Any],
    **parts: Any,
) -> Entry:
    forms = ("(x)", "<axes = [1], keepdims = 0>(x)", "<keepdims = 0>(x, {1})", "(x, {0, -1})")
    examples = [name + form for form in forms]
    return define(
        name, like=_REDUCING, kernel=_kernel(compute), gradient=_gradient(inner), examples=examples, **parts
    )


_REDUCING = define(
    shape=reduced_shape,
    axes=_listed_axes,
    wide=True,
    summing=Summing(combined_terms),
    flow=per_taint(_sum_flow),
)
_LINEAR = per_taint(partial(_sum_flow, linear=True))

_reduction(
    "ReduceSum",
    lambda adder, x, axes: adder.sum(x, axes),
    lambda x, y: 1,
    bounds=_sum_bounds(same_bounds),
    envelope=reduced_envelope(),
    flow=_LINEAR,
    roles={0: Role.FACTOR},
    hazards=[Overflow()],
    sizes=lambda op, output, shape: _all_sizes(op, shape, sum),
    zeros=_rows_of_zeros,
)
_MEAN = _reduction(
    "ReduceMean",
    _mean,
    lambda x, y: y.size / x.size,
    foldable=lambda op: not op[0].may_be_empty,  # the mean of nothing is NaN, or in onnxruntime 0
    bounds=lambda op: average(op, op[0].bounds, *combined_count(op)),
    envelope=reduced_envelope(averages=True),
    flow=_LINEAR,
    roles={0: Role.FACTOR},
    zeros=_rows_of_zeros,
)
_MAX = _reduction(
    "ReduceMax",
    lambda adder, x, axes: x.max(axes, keepdims=True, initial=_ends(x)[0]),
    np.equal,
    summing=None,
    foldable=holds_no_nan,
    bounds=_peak_bounds(-inf),
    envelope=picked_envelope,
    flow=per_taint(partial(_peak_flow, loser=NEG_INF)),
    roles={0: Role.COPIED},
    clean=skipping_masked(),
    zeros=_rows_of_zeros,
    relation=lambda op: Relation("peak", op.subject(0)) if _keeps_axes(op) else None,
)
_reduction(
    "ReduceMin",
    lambda adder, x, axes: x.min(axes, keepdims=True, initial=_ends(x)[1]),
    np.equal,
    summing=None,
    foldable=holds_no_nan,
    bounds=_peak_bounds(inf),
    envelope=picked_envelope,
    flow=per_taint(partial(_peak_flow, loser=POS_INF)),
    roles={0: Role.COPIED},
)
_reduction(
    "ReduceProd",
    lambda adder, x, axes: x.prod(axes, keepdims=True),
    lambda x, y: y / x,
    summing=None,
    hazards=[Overflow()],
    sizes=lambda op, output, shape: _all_sizes(op, shape, dims.product),
)
_reduction(
    "ReduceL1",
    lambda adder, x, axes: adder.sum(abs(x), axes),
    lambda x, y: np.sign(x),
    bounds=_sum_bounds(lambda op: absolute(op[0].bounds)),
    hazards=[Overflow()],
    zeros=_rows_of_zeros,
)
_reduction(
    "ReduceL2",
    lambda adder, x, axes: np.sqrt(adder.sum(x * x, axes)),
    lambda x, y: x / y,
    bounds=_sum_bounds(_squares, SQRT),
    envelope=reduced_envelope(squares=True, root=True),
    hazards=[Overflow()],
    zeros=_rows_of_zeros,
)
_reduction(
    "ReduceSumSquare",
    lambda adder, x, axes: adder.sum(x * x, axes),
    lambda x, y: 2 * x,
    bounds=_sum_bounds(_squares),
    envelope=reduced_envelope(squares=True),
    hazards=[Overflow()],
    zeros=_rows_of_zeros,
)
_reduction(
    "ReduceLogSum",
    lambda adder, x, axes: np.log(adder.sum(x, axes)),
    lambda x, y: np.exp(-y),
    bounds=_sum_bounds(same_bounds, LOG),
    hazards=[
        LimitedDomain(
            0,
            low=0,
            open=True,
            summed=True,
            hint="the sum must be above 0: give its terms a small floor",
            doomed=_logs_of_zero,
        )
    ],
)
_reduction(
    "ReduceLogSumExp",
    _log_sum_exp,
    lambda x, y: np.exp(x - y),
    bounds=_log_sum_exp_bounds,
    flow=per_taint(partial(_peak_flow, loser=NEG_INF, nan_wins=True)),
    hazards=[MaskedRow(0, hint="a row that is all -Inf gives -Inf: keep one element finite")],
)

define(
    "GlobalAveragePool",
    like=_MEAN,
    batch_first=True,
    axes=spatial_axes,
    envelope=_MEAN.envelope,
    examples=["GlobalAveragePool(x)"],
)
define(
    "GlobalMaxPool",
    like=_MAX,
    batch_first=True,
    axes=spatial_axes,
    foldable=has_plain_peaks,
    bounds=lambda op: pooled_peak_bounds(op, _peak_bounds(-inf)(op)),
    flow=per_taint(partial(_peak_flow, loser=NEG_INF, pools=True)),
    envelope=picked_envelope,
    relation=None,
    examples=["GlobalMaxPool(x)"],
)
define(
    "GlobalLpPool",
    like=_REDUCING,
    axes=spatial_axes,
    kernel=_global_lp_pool,
    hazards=[Overflow()],
    examples=["GlobalLpPool(x)"],
)
