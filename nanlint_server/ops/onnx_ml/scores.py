"""What the models share: rows of scores, the `post_transform` that ends them, and a classifier's labels.

onnxruntime skips or changes the transform where a row has a single score. What is claimed there holds
with the transform and without it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.bounds import Bounds, add, hull, negated, point, widened
from nanlint_server.facts.cells import aligned, all_along, any_along, cells_where, certain, is_set, only
from nanlint_server.facts.classes import FINITE, INF, NAN, NEG_INF, NON_FINITE, POS_INF
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, cells_of, from_cells, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.flows import Flow, FlowRule
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.onnx_ml.attributes import length
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import ML

# In the order of their numbers, which the newest op has in place of their names.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LABELS = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")

MODEL = define(domain=ML, choices={"post_transform": TRANSFORMS}, hazards=[Overflow()], fixed_types=True)


class Ending(NamedTuple):
    """How a model's sums become its scores."""

    transform: str
    applied: bool = True  # False where onnxruntime may skip the transform
    mirrored: bool = False  # a row of two is made from one sum `s`, by adding `-s` or `1 - s`


def transform_of(op: OpContext) -> str:
    stated = op.get("post_transform")
    return stated if isinstance(stated, str) else TRANSFORMS[int(stated)]


def ending_of(op: OpContext, sums: int, width: int) -> Ending:
    """For `sums` in a row, which become `width` scores."""
    transform, mirrored = transform_of(op), sums < width
    return Ending(transform, sums > 1 or (mirrored and transform == "LOGISTIC"), mirrored)


def rows_and_features(op: OpContext, least_rank: int = 1) -> tuple[Dim | None, Dim | None]:
    """A vector is one row."""
    shape = op.ranked(0, least_rank, 2)
    return (None, None) if shape is None else (shape[0] if len(shape) == 2 else 1, shape[-1])


def label_count(op: OpContext) -> int:
    return next(filter(None, (length(op, name) for name in _LABELS)), 0)


def result_shapes(op: OpContext, rows: Dim | None, width: int | None) -> list[PartialShape]:
    """Of a regressor's scores, or of a classifier's labels and scores. Sets the labels' type."""
    if len(op.dtypes) == 1:
        return [(rows, width)]
    op.dtypes[0] = dtypes.STRING if length(op, "classlabels_strings") else dtypes.INT64
    return [(rows,), (rows, width)]


def _score_bounds(op: OpContext, sums: Bounds, ending: Ending) -> Bounds | None:
    if ending.mirrored:
        sums = hull([sums, negated(sums), widened(add(point(1), negated(sums)), slack(op))])
    if ending.transform == "NONE":
        return sums
    if ending.transform not in ("LOGISTIC", "SOFTMAX"):
        # PROBIT is NaN outside 0 to 1, and SOFTMAX_ZERO on a row of zeros.
        return None
    # onnxruntime's logistic function is a quotient of polynomials, which can pass 1 by a rounding.
    shares = Bounds(0, 1 + slack(op), sums.nan if ending.transform == "LOGISTIC" else not sums.finite)
    return shares if ending.applied else hull([shares, sums])


def result_bounds(op: OpContext, sums: Bounds, ending: Ending) -> list[Bounds | None]:
    # With two classes or none, onnxruntime may give 0 and 1 in place of the labels.
    labels = (0, 1, *op.get("classlabels_ints", ()), *op.get("classlabels_int64s", ()))
    return [Bounds(min(labels), max(labels), False), _score_bounds(op, sums, ending)][-len(op.dtypes) :]


def _transformed(taint: Taint, ending: Ending) -> Taint | None:
    cells, proven, transform = cells_of(taint), taint.proven, ending.transform
    mixed = NAN if taint.kinds == NAN else NON_FINITE
    if ending.mirrored:
        cells, proven = np.where(is_set(cells, INF), cells | INF, cells), proven | INF * bool(proven & INF)
    if transform == "NONE":
        return from_cells(taint.origin, cells, proven)
    if transform == "LOGISTIC" and ending.applied:
        kept = cells_where(only(cells, NAN), is_set(cells, NAN), NAN)
        return from_cells(taint.origin, kept, proven if proven == NAN else 0)
    survives = {"LOGISTIC": NAN, "PROBIT": NON_FINITE}.get(transform, NON_FINITE & ~NEG_INF)
    proven = mixed if proven and not proven & ~survives else 0
    if transform != "SOFTMAX" or not ending.applied:
        return scattered(taint, proven, mixed)
    rows, along = aligned(cells, 2), (1,)
    must = any_along(only(rows, NAN | POS_INF), along) | all_along(certain(rows), along)
    return from_cells(taint.origin, cells_where(must, any_along(rows != FINITE, along), mixed), proven)


def through_scores(into_sums: Callable[[Flow], Taint | None], end: Callable[[OpContext], Ending]) -> FlowRule:
    """`into_sums` says what becomes of one taint in the sums, which are scores before their transform."""

    def flow(op: OpContext, output: int, shape: Shape | None) -> Iterator[Taint | None]:
        is_label = output < len(op.dtypes) - 1
        for slot, known in enumerate(op.operands):
            for taint in known.taints:
                if summed := into_sums(Flow(op, slot, taint, shape, output)):
                    # A label made from a NaN or Inf is garbage. It is followed, but proves nothing.
                    yield scattered(summed, 0, NON_FINITE) if is_label else _transformed(summed, end(op))

    return flow
