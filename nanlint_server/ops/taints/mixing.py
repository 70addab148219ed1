"""Where NaN and Inf go in ops that combine many elements into each result."""

from collections.abc import Iterator

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.facts import FINITE, INF, NAN, NEG_INF, NON_FINITE, POS_INF, Taint
from nanlint_server.ops.families import GLOBAL_POOLS, NORMS, REDUCTIONS
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.shapes.reductions import reduced_axes
from nanlint_server.ops.taints.cells import (
    UNSPOILED,
    aligned,
    cells_of,
    certain,
    fit_together,
    from_cells,
    is_set,
    loose,
    merged,
    summary,
)
from nanlint_server.ops.use import Use

Axes = tuple[int, ...]
# Every element of every float operand has a part in some element of the first result.
_ABSORBING = frozenset(
    {"MatMul", "Gemm", "Conv", "ConvTranspose", "AveragePool", "LpPool", "CumSum", "BatchNormalization"}
    | {"DequantizeLinear", "GroupNormalization", "LRN", "MeanVarianceNormalization", "DFT"}
)
_PEAKS = {"ReduceMax": NEG_INF, "GlobalMaxPool": NEG_INF, "ReduceMin": POS_INF, "ReduceLogSumExp": NEG_INF}


def _within(cells: Array, classes: int) -> Array:
    return np.asarray(cells & ~np.uint8(classes) == 0)


def _outcome(must: Array, may: Array, kinds: int) -> Array:
    return np.where(must, kinds, np.where(may, kinds | FINITE, FINITE)).astype(np.uint8)


def _rows(use: Use, cells: Array) -> tuple[Array, Axes]:
    """The cells, and the axes to combine them along."""
    shape, axes = use[0].shape, reduced_axes(use)
    if shape is None or axes is None:
        return summary(cells), ()
    return aligned(cells, len(shape)), axes


def _any(flags: Array, axes: Axes) -> Array:
    return np.asarray(flags.any(axes, keepdims=True))


def _all(flags: Array, axes: Axes) -> Array:
    return np.asarray(flags.all(axes, keepdims=True))


def _spread(cells: Array, axes: Axes, kinds: int) -> Array:
    """For an op where one spoiled element spoils all that it is combined with."""
    return _outcome(_any(certain(cells), axes), _any(is_set(cells, NON_FINITE), axes), kinds)


def _mixed_kinds(taint: Taint) -> int:
    return NAN if taint.kinds == NAN else NON_FINITE


def _all_origins(use: Use) -> Array:
    """The cells of the first operand, with every origin counted as one."""
    origin = use[0].taints[0].origin
    return cells_of(merged(Taint(origin, t.kinds, t.some, t.cells) for t in use[0].taints)[0])


def _softmax(use: Use, taint: Taint) -> Taint | None:
    (cells, axes), (every, _) = _rows(use, cells_of(taint)), _rows(use, _all_origins(use))
    if not fit_together([cells, every]):
        every = cells
    hidden = _all(_within(every, NEG_INF), axes) & _any(certain(cells), axes)
    must = _any(_within(cells, NAN | POS_INF), axes) | _all(certain(cells), axes) | hidden
    masked = _all(is_set(every, NEG_INF), axes) & _any(is_set(cells, NEG_INF), axes)
    result = _outcome(must, _any(is_set(cells, NAN | POS_INF), axes) | masked, NAN)
    some = NAN if taint.some and not taint.some & NEG_INF else 0
    if use.op == "LogSoftmax":
        result = np.where(must, result, result & NAN | cells & (NEG_INF | FINITE) | NAN * is_set(cells, NAN))
        some = some or (taint.some and NAN | NEG_INF)
    return from_cells(taint.origin, result, some)


def _peak(use: Use, taint: Taint) -> Taint | None:
    loser = _PEAKS[use.op]
    winner = INF & ~loser
    (cells, axes), (every, _) = _rows(use, cells_of(taint)), _rows(use, _all_origins(use))
    if not fit_together([cells, every]):
        every = cells
    # onnxruntime passes over a NaN beside numbers, and its pools turn -Inf into the lowest float.
    passed = NAN | winner if use.op == "ReduceLogSumExp" else winner
    whole = _all(_within(cells, NON_FINITE & ~loser if use.op == "GlobalMaxPool" else NON_FINITE), axes)
    must = _any(_within(cells, passed), axes) | whole
    lost = _all(is_set(every, loser), axes) & _any(is_set(cells, loser), axes)
    kinds = np.bitwise_or.reduce(cells, axes, keepdims=True) & (NAN | winner) | lost * np.uint8(loser)
    some = taint.kinds & ~loser if taint.some and not taint.some & ~passed else 0
    return _squeezed(use, taint, np.where(must, kinds, kinds | UNSPOILED), axes, some)


def _squeezed(use: Use, taint: Taint, cells: Array, axes: Axes, some: int) -> Taint | None:
    return from_cells(taint.origin, cells if use.get("keepdims", 1) else cells.squeeze(axes), some)


def _max_pool(use: Use, taint: Taint) -> Taint | None:
    cells, shape = cells_of(taint), use[0].shape
    sizes = dims.static(shape and shape[2:])
    if not cells.ndim and _within(cells, NAN | POS_INF):
        return taint
    kinds = taint.kinds
    if shape and sizes and kinds == NEG_INF and len(use[0].taints) == 1:
        full = aligned(cells, len(shape)).shape[:2] + sizes
        if np.prod(full, dtype=float) <= limits.FOLD_ELEMENTS:
            numbers = np.broadcast_to(~is_set(cells, NEG_INF), full).astype(np.float32)
            try:
                kinds *= bool((evaluate(use.node, use.setting.opsets, [numbers])[0] < 1).any())
            except KernelError:
                return loose(taint)
    if shape and len(shape) > 2 and set(aligned(cells, len(shape)).shape[2:]) == {1}:
        return from_cells(taint.origin, np.where(_within(cells, NAN | POS_INF), cells, cells | UNSPOILED))
    return loose(taint) if kinds else None


def _covers_input(use: Use) -> bool:
    """Whether sliding windows leave no element of the data out."""
    strides, shape = use.get("strides") or [1], use[0].shape
    if use.op == "ConvTranspose":
        return not any(use.get("pads", ())) and not use.get("output_shape") and not use.get("auto_pad")
    return shape is not None and max(strides) == 1 and max(use.get("dilations") or [1]) == 1


def _absorbed(use: Use, index: int, taint: Taint, result: Shape | None) -> Taint | None:
    op, cells, rank = use.op, cells_of(taint), len(use[index].shape or ())
    kinds, sure = _mixed_kinds(taint), bool(taint.some)
    if (op == "Gemm" and 0 in (use.get("alpha"), use.get("beta"))) or use.get("exclusive"):
        return loose(taint, 0, kinds)
    if op == "BatchNormalization" and index == 4 and taint.kinds & POS_INF:
        return loose(taint, 0, NAN) if taint.kinds != POS_INF else None
    full = aligned(cells, rank)
    placed = None
    if op in ("MatMul", "Gemm") and index < 2 and min(len(use[i].shape or ()) for i in (0, 1)) >= 2:
        full = full.swapaxes(-1, -2) if use.get("trans" + "AB"[index]) else full
        placed = _spread(full, (-1 - index,), kinds)
    elif (op == "Gemm" and index == 2) or (
        op == "BatchNormalization" and index == 0 and len(use.dtypes) == 1
    ):
        placed = _spread(cells, (), kinds)
    elif result and len(result) > 1 and rank and _is_per_channel(op, index, rank):
        placed = _spread(full, tuple(range(1, rank)), kinds).reshape(-1, *[1] * (len(result) - 2))
    elif op in ("Conv", "ConvTranspose", "AveragePool", "LpPool") and index == 0:
        even = (rank > 2 and set(full.shape[2:]) == {1}) or not cells.ndim
        sure = sure and (_covers_input(use) or (even and bool(certain(cells).any())))
        if even and op == "Conv" and rank and (use.get("group", 1) == 1 or full.shape[1] == 1):
            placed = _spread(full, (1,), kinds) if not any(use.get("pads", ())) or _pads_fit(use) else None
    elif not cells.ndim:
        placed = _spread(cells, (), kinds)
    some = kinds * sure
    return loose(taint, some, kinds) if placed is None else from_cells(taint.origin, placed, some)


def _pads_fit(use: Use) -> bool:
    """Whether every window of a padded convolution holds some of the data."""
    kernel = dims.static((use[1].shape or ())[2:])
    return bool(kernel) and max(use.get("pads")) < min(kernel or ()) and max(use.get("dilations") or [1]) == 1


def _is_per_channel(op: str, index: int, rank: int) -> bool:
    if op == "BatchNormalization":
        return index > 0 and rank == 1
    return (op == "Conv" and index > 0) or (op == "ConvTranspose" and index == 2)


def _normalised(use: Use, index: int, taint: Taint) -> Taint | None:
    if index:
        kinds = _mixed_kinds(taint)
        cells = cells_of(taint) if use.op != "InstanceNormalization" else summary(cells_of(taint))
        flat = use[index].shape != (use[0].shape or ())[-len(use[index].shape or ()) :]
        return from_cells(
            taint.origin, _spread(summary(cells) if flat else cells, (), kinds), taint.some and kinds
        )
    cells, axes = _rows(use, cells_of(taint))
    # An RMS norm turns the numbers beside an Inf into zeros.
    local = use.op == "RMSNormalization" and taint.kinds != NAN
    result = _spread(cells, axes, NAN)
    if local:
        result = np.where(certain(cells), NAN, result | UNSPOILED)
    return from_cells(taint.origin, result, taint.some and NAN)


def through_mixing(use: Use, result: Shape | None) -> Iterator[Taint | None]:
    """The taints of the first result. An op with no rule may pass anything on, or nothing."""
    op = use.op
    for index, operand in enumerate(use.operands):
        for taint in operand.taints:
            if op in _ABSORBING:
                yield _absorbed(use, index, taint, result)
            elif op in NORMS:
                yield _normalised(use, index, taint)
            elif index:
                yield loose(taint, 0, NON_FINITE)
            elif op in ("Softmax", "LogSoftmax"):
                yield _softmax(use, taint)
            elif op in _PEAKS:
                yield _peak(use, taint)
            elif op == "MaxPool":
                yield _max_pool(use, taint)
            elif op in REDUCTIONS or op in GLOBAL_POOLS:
                cells, axes = _rows(use, cells_of(taint))
                summed = op in ("ReduceSum", "ReduceMean", "GlobalAveragePool") and taint.kinds in (
                    POS_INF,
                    NEG_INF,
                )
                kinds = taint.kinds if summed and len(operand.taints) == 1 else _mixed_kinds(taint)
                yield _squeezed(use, taint, _spread(cells, axes, kinds), axes, taint.some and kinds)
            elif op in ("ArgMax", "ArgMin", "Hardmax"):
                yield loose(taint, 0, NAN) if taint.kinds & NAN else None
            elif op == "Dropout" and not use.given(2) and use.version >= 7:
                yield taint
            else:
                yield loose(taint, 0, NON_FINITE)
