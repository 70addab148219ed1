"""Linear models: each score is a row of coefficients times the features, plus an intercept."""

from copy import copy

import numpy as np

from nanlint_server.facts.bounds import Bounds, fitted, hull, point
from nanlint_server.facts.cells import aligned, certain, fit_together, is_set, only, spread
from nanlint_server.facts.classes import FINITE, NAN, NEG_INF, POS_INF
from nanlint_server.facts.constants import known_fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import biased, sum_of_products
from nanlint_server.ops.common.flows import Flow
from nanlint_server.ops.onnx_ml.attributes import check_at_least, length, wrong_length
from nanlint_server.ops.onnx_ml.scores import (
    MODEL,
    Ending,
    ending_of,
    label_count,
    result_bounds,
    result_shapes,
    rows_and_features,
    through_scores,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

COEFFICIENTS, INTERCEPTS = 1, 2


def _as_matrix(op: OpContext, flat: Array, targets: int) -> Array:
    """One item for each coefficient, with a row for each target. onnxruntime ignores any left over."""
    count, features = length(op, "coefficients"), rows_and_features(op)[1]
    width = features if isinstance(features, int) else count // targets
    return np.broadcast_to(flat, count)[: targets * width].reshape(targets, width)


def _weights(op: OpContext, targets: int) -> Array:
    return _as_matrix(op, np.asarray(op[COEFFICIENTS].value), targets)


def linear_bounds(op: OpContext, targets: int, intercepts: Bounds) -> Bounds:
    """The sums, as a matrix product in float would bound them."""
    weights, product = _weights(op, targets), copy(op)
    features = op[0].replace(bounds=hull([op[0].bounds, fitted(op[0].bounds, dtypes.FLOAT)]))
    product.operands = features, known_fact(dtypes.FLOAT, weights.shape, weights)
    product.dtypes, count = [dtypes.FLOAT], weights.shape[1]
    return biased(product, sum_of_products(product, count, count, (1,)), intercepts, count + 1)


def _from_features(flow: Flow, weights: Array) -> Taint | None:
    """Infs keep their sign where their terms agree. The sum is NaN where they differ, or one meets a 0."""
    cells = aligned(flow.cells, 2)
    if not weights.size:
        return None
    if cells.shape[1] not in (1, weights.shape[1]) or not fit_together([cells[:, :1], weights[:, 0]]):
        return flow.somewhere()
    cells = np.broadcast_to(cells, (len(cells), weights.shape[1]))
    above, below, neither = weights > 0, weights < 0, (weights == 0) | np.isnan(weights)

    def meet(features: Array, coefficients: Array) -> Array:
        return np.asarray(features.astype(np.float32) @ coefficients.T.astype(np.float32) > 0)

    def terms(nan: Array, high: Array, low: Array) -> tuple[Array, Array, Array]:
        """The sums that are NaN, and those with a term of +Inf and of -Inf, given such features."""
        up, down = meet(high, above) | meet(low, below), meet(high, below) | meet(low, above)
        return nan.any(1, keepdims=True) | meet(high | low, neither) | up & down, up, down

    may_nan, may_rise, may_fall = terms(*(is_set(cells, kind) for kind in (NAN, POS_INF, NEG_INF)))
    must_nan, _, _ = terms(*(only(cells, kind) for kind in (NAN, POS_INF, NEG_INF)))
    unsure = ~certain(cells).any(1, keepdims=True)
    possible = may_nan * NAN | may_rise * POS_INF | may_fall * NEG_INF | unsure * FINITE
    proven = NAN if flow.taint.proven == NAN else flow.taint.proven and flow.mixed_kinds
    return from_cells(flow.taint.origin, np.where(must_nan, NAN, possible), proven)


def linear_flow(flow: Flow, targets: int) -> Taint | None:
    """Of the features or the coefficients."""
    if flow.operand != COEFFICIENTS:
        return _from_features(flow, _weights(flow.op, targets))
    cells = _as_matrix(flow.op, flow.cells, targets)
    sums = np.where(only(cells, NAN).any(1), NAN, spread(cells, (1,), flow.mixed_kinds)[:, 0])
    return from_cells(flow.taint.origin, sums)


def _targets(op: OpContext) -> int:
    """How many sums a row has."""
    return int(op.get("targets", length(op, "intercepts")))


def _width(op: OpContext) -> int:
    return 2 if _targets(op) == 1 and label_count(op) == 2 else _targets(op)


def _ending(op: OpContext) -> Ending:
    return ending_of(op, _targets(op), _width(op))


def _has_intercepts(op: OpContext) -> bool:
    """onnxruntime ignores a list of another length."""
    return length(op, "intercepts") == _targets(op)


def _shape(op: OpContext) -> list[PartialShape]:
    (rows, features), targets = rows_and_features(op), _targets(op)
    check_at_least(op, "coefficients", 1)
    if isinstance(features, int):
        reason = f"{features:,} for each of {targets:,} scores of {op.shaped(0)}"
        check_at_least(op, "coefficients", targets * features, reason)
    else:
        check_at_least(op, "coefficients", targets, "one for each score")
    return result_shapes(op, rows, _width(op))


def _regressor_shape(op: OpContext) -> list[PartialShape]:
    if op.get("targets") < 1:
        raise op.bad_attribute("targets", f"`targets` must be at least 1, not {op.get('targets')}")
    return _shape(op)


def _classifier_shape(op: OpContext) -> list[PartialShape]:
    check_at_least(op, "intercepts", 1, "one for each class")
    if 0 < label_count(op) < _targets(op):
        name = "classlabels_strings" if length(op, "classlabels_strings") else "classlabels_ints"
        raise wrong_length(op, name, f"{_targets(op):,}, as in `intercepts`")
    shapes = _shape(op)
    if length(op, "coefficients") % _targets(op):
        raise wrong_length(op, "coefficients", f"the same number for each of {_targets(op):,} classes")
    return shapes


def _bounds(op: OpContext) -> list[Bounds | None]:
    intercepts = op[INTERCEPTS].bounds if _has_intercepts(op) else point(0)
    return result_bounds(op, linear_bounds(op, _targets(op), intercepts), _ending(op))


def _flow(flow: Flow) -> Taint | None:
    if flow.operand == INTERCEPTS:
        return flow.taint if _has_intercepts(flow.op) else None
    return linear_flow(flow, _targets(flow.op))


_LINEAR = define(
    like=MODEL, stored=("coefficients", "intercepts"), bounds=_bounds, flow=through_scores(_flow, _ending)
)
_ONE = "coefficients = [1.0, -2.0, 0.5], intercepts = [0.25]"
_TWO = "coefficients = [1.0, -2.0, 0.5, 3.0, 1.0, 0.0], intercepts = [0.25, -1.0]"
_FORMS = [
    f'{numbers}, post_transform = "{transform}"'
    for numbers in (_ONE, _TWO)
    for transform in ("NONE", "LOGISTIC", "SOFTMAX")
]

define(
    "LinearRegressor",
    like=_LINEAR,
    shape=_regressor_shape,
    examples=[
        *(f"LinearRegressor<{form}, targets = {1 + (_TWO in form)}>([2,3])" for form in _FORMS),
        "LinearRegressor<coefficients = [1.0, 2.0]>([2])",
    ],
)
define(
    "LinearClassifier",
    like=_LINEAR,
    shape=_classifier_shape,
    examples=[
        *(f"label, y = LinearClassifier<{form}, classlabels_ints = [4, 7]>([2,3])" for form in _FORMS),
        f'label, y = LinearClassifier<{_TWO}, classlabels_strings = ["a", "b"]>(double[3])',
        f"label, y = LinearClassifier<{_ONE}>(int64[2,3])",
    ],
)
