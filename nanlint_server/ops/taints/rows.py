"""Where NaN and Inf go in ops that work on whole rows: reductions, norms and softmax."""

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.edges import hidden_row
from nanlint_server.ops.facts import FINITE, INF, NAN, NEG_INF, NON_FINITE, POS_INF, Taint
from nanlint_server.ops.shapes.reductions import reduced_axes
from nanlint_server.ops.taints.cells import (
    UNSPOILED,
    Axes,
    Flow,
    aligned,
    all_along,
    any_along,
    cells_of,
    certain,
    fit_together,
    from_cells,
    is_set,
    merged,
    only,
    outcome,
    spread,
    summary,
)
from nanlint_server.ops.use import Use

# Ops that pick the extreme of a row, and the Inf that loses to any number there.
PEAKS = {"ReduceMax": NEG_INF, "GlobalMaxPool": NEG_INF, "ReduceMin": POS_INF, "ReduceLogSumExp": NEG_INF}
_PLAIN_SUMS = ("ReduceSum", "ReduceMean", "GlobalAveragePool")


def _rows(use: Use, cells: Array) -> tuple[Array, Axes]:
    """The cells, and the axes to combine them along."""
    shape, axes = use[0].shape, reduced_axes(use)
    if shape is None or axes is None:
        return summary(cells), ()
    return aligned(cells, len(shape)), axes


def _all_origins(use: Use, own: Array) -> Array:
    """The cells of the first operand with every origin counted as one, since masks hide a row together."""
    origin = use[0].taints[0].origin
    (joint,) = merged(Taint(origin, taint.kinds, taint.some, taint.cells) for taint in use[0].taints)
    every, _ = _rows(use, cells_of(joint))
    return every if fit_together([own, every]) else own


def _may_fill_row(own: Array, every: Array, axes: Axes, kind: int) -> Array:
    """The rows that may hold nothing but `kind`, some of it from this origin."""
    return np.asarray(all_along(is_set(every, kind), axes) & any_along(is_set(own, kind), axes))


def _reduced(flow: Flow, cells: Array, axes: Axes, some: int) -> Taint | None:
    return from_cells(flow.taint.origin, cells if flow.use.get("keepdims", 1) else cells.squeeze(axes), some)


def softmax(flow: Flow) -> Taint | None:
    """A row is NaN if it holds NaN or +Inf, or nothing but -Inf."""
    use, taint = flow.use, flow.taint
    cells, axes = _rows(use, flow.cells)
    every = _all_origins(use, cells)
    hidden = all_along(only(every, NEG_INF), axes) & any_along(certain(cells), axes)
    must = any_along(only(cells, NAN | POS_INF), axes) | all_along(certain(cells), axes) | hidden
    may = any_along(is_set(cells, NAN | POS_INF), axes) | _may_fill_row(cells, every, axes, NEG_INF)
    result = outcome(must, may, NAN)
    poisons = taint.some and not taint.some & NEG_INF
    hides_edge = len(use[0].taints) == 1 and hidden_row(use[0], axes) is not None
    some = NAN if poisons or hides_edge else 0
    if use.op == "LogSoftmax":
        # A masked element stays -Inf.
        result = np.where(must, result, result & NAN | cells & (NEG_INF | FINITE | NAN))
        some = some or (taint.some and NAN | NEG_INF)
    return from_cells(taint.origin, result, some)


def peak(flow: Flow) -> Taint | None:
    use, taint = flow.use, flow.taint
    if flow.operand:
        return flow.undecided()
    loser = PEAKS[use.op]
    winner = INF & ~loser
    cells, axes = _rows(use, flow.cells)
    # onnxruntime passes over a NaN beside numbers, and its pools turn -Inf into the lowest float.
    decisive = NAN | winner if use.op == "ReduceLogSumExp" else winner
    lasting = NON_FINITE & ~loser if use.op == "GlobalMaxPool" else NON_FINITE
    must = any_along(only(cells, decisive), axes) | all_along(only(cells, lasting), axes)
    kinds = np.bitwise_or.reduce(cells, axes, keepdims=True) & (NAN | winner)
    kinds = kinds | _may_fill_row(cells, _all_origins(use, cells), axes, loser) * np.uint8(loser)
    some = taint.kinds & ~loser if taint.some and not taint.some & ~decisive else 0
    return _reduced(flow, np.where(must, kinds, kinds | UNSPOILED), axes, some)


def reduction(flow: Flow) -> Taint | None:
    use, taint = flow.use, flow.taint
    if flow.operand:
        return flow.undecided()
    keeps_sign = use.op in _PLAIN_SUMS and taint.kinds in (POS_INF, NEG_INF) and len(use[0].taints) == 1
    kinds = taint.kinds if keeps_sign else flow.mixed_kinds
    cells, axes = _rows(use, flow.cells)
    return _reduced(flow, spread(cells, axes, kinds), axes, taint.some and kinds)


def norm(flow: Flow) -> Taint | None:
    if flow.operand:
        return _gain_or_bias(flow)
    cells, axes = _rows(flow.use, flow.cells)
    result = spread(cells, axes, NAN)
    if flow.use.op == "RMSNormalization" and flow.taint.kinds != NAN:
        # It turns the numbers beside an Inf into zeros.
        result = np.where(certain(cells), NAN, result | UNSPOILED)
    return from_cells(flow.taint.origin, result, flow.taint.some and NAN)


def _gain_or_bias(flow: Flow) -> Taint | None:
    use, shape = flow.use, flow.use[flow.operand].shape
    lines_up = use.op != "InstanceNormalization" and shape == (use[0].shape or ())[-len(shape or ()) :]
    return flow.placed(spread(flow.cells if lines_up else summary(flow.cells), (), flow.mixed_kinds))
