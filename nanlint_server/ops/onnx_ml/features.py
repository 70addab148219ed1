"""Ops that scale features, fill in the missing ones, or compare them with a threshold."""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np

from nanlint_server.facts.bounds import (
    Bounds,
    add,
    fitted,
    hull,
    magnitude,
    multiply,
    negated,
    point,
    widened,
)
from nanlint_server.facts.cells import is_set
from nanlint_server.facts.classes import FINITE, NON_FINITE, classify
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape, differ
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.attribute_faults import anywhere
from nanlint_server.ops.common.bounds import clean_from_clean, slack, zero_to_one
from nanlint_server.ops.common.class_tables import ElementClasses, by_classes, combined, table_of
from nanlint_server.ops.common.flows import Flow, by_rank, may_spoil_row, per_taint
from nanlint_server.ops.common.shapes import same_shape
from nanlint_server.ops.hazards import Growth, Overflow
from nanlint_server.ops.onnx_ml.attributes import (
    check_at_least,
    check_same_length,
    length,
    only_given,
    wrong_length,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import ML

# Below this, the square of an integer fits int32.
_SMALL_INTEGER = 2**15


def _scaler_shape(op: OpContext) -> PartialShape:
    shape, count = op.ranked(0, 1), length(op, "scale")
    check_at_least(op, "scale", 1)
    check_same_length(op, "scale", "offset")
    if shape and count > 1 and differ(features := shape[:2][-1], count):
        raise wrong_length(op, "scale", f"1 or {features}, one for each feature of {op.shaped(0)}")
    return shape


def _scaler_bounds(op: OpContext) -> Bounds:
    # Integers become floats first, and doubles last.
    x = hull([op[0].bounds, fitted(op[0].bounds, dtypes.FLOAT)])
    centred = add(x, negated(op[1].bounds))
    return widened(multiply(hull([centred, fitted(centred, op.rounding)]), op[2].bounds), slack(op))


@cache
def _scaler_tables() -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        return table_of(np.subtract, 2), table_of(np.multiply, 2)


def _scaled(op: OpContext, parts: list[ElementClasses]) -> ElementClasses:
    (difference, product), (x, offset, scale) = _scaler_tables(), parts
    return combined(product, combined(difference, x, offset), scale)


def _scaler_flow(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint | None]:
    # Past rank 2, onnxruntime does not line the lists up with an axis.
    if length(op, "scale") == 1 or (shape and len(shape) <= 2):
        return by_classes(_scaled)(op, output, shape)
    return per_taint(Flow.somewhere)(op, output, shape)


define(
    "Scaler",
    domain=ML,
    fixed_types=True,
    stored=("offset", "scale"),
    shape=_scaler_shape,
    bounds=_scaler_bounds,
    flow=_scaler_flow,
    clean=clean_from_clean,
    hazards=[Overflow()],
    examples=[
        "Scaler<offset = [1.0, -2.0, 0.0], scale = [2.0, -0.5, 0.0]>([2,3])",
        "Scaler<offset = [1.0, -2.0, 0.0], scale = [2.0, -0.5, 1.0]>(x)",
        "Scaler<offset = [0.1], scale = [3.0]>(double[3])",
        "Scaler<offset = [0.1], scale = [3.0]>(int64[2,3])",
    ],
)


def _imputer_shape(op: OpContext) -> PartialShape:
    given = only_given(op, "imputed_value_floats", "imputed_value_int64s")
    wanted = "imputed_value_floats" if op[0].dtype in dtypes.FLOATS else "imputed_value_int64s"
    if op[0].dtype and given != wanted:
        raise op.bad_attribute(given, f"for the type of {op.quoted(0)}, `{op.spelling}` needs `{wanted}`")
    return op.ranked(0, 1)


def _imputer_bounds(op: OpContext) -> Bounds:
    x = op[0].bounds
    if op[0].dtype not in dtypes.FLOATS:
        return hull([x, *map(point, op.get("imputed_value_int64s"))])
    return hull([x._replace(nan=x.nan and not math.isnan(op.get("replaced_value_float"))), op[1].bounds])


def _imputed(flow: Flow) -> Taint | None:
    # Inputs are otherwise taken to be finite, but this op is there because some are missing.
    if flow.operand:
        return flow.undecided()
    replaced = int(classify(np.array(flow.op.get("replaced_value_float")))) & NON_FINITE
    cells = np.where(is_set(flow.cells, replaced), flow.cells & ~np.uint8(replaced) | FINITE, flow.cells)
    return from_cells(flow.taint.origin, cells, 0 if flow.taint.proven & replaced else flow.taint.proven)


define(
    "Imputer",
    domain=ML,
    stored=("imputed_value_floats",),
    by_design={"replaced_value_float": anywhere},
    shape=_imputer_shape,
    bounds=_imputer_bounds,
    flow=per_taint(_imputed),
    clean=clean_from_clean,
    examples=[
        "Imputer<imputed_value_floats = [5.0, -7.0, 0.0], replaced_value_float: float = nan>([2,3])",
        "Imputer<imputed_value_floats = [5.0], replaced_value_float: float = inf>([3])",
        "Imputer<imputed_value_floats = [5.0], replaced_value_float = 0.0>(x)",
        "Imputer<imputed_value_int64s = [5], replaced_value_int64 = 0>(int64[2,3])",
    ],
)


def _normalizer_bounds(op: OpContext) -> Bounds | None:
    x, norm = fitted(op[0].bounds, dtypes.FLOAT), op.get("norm")
    if op[0].dtype not in dtypes.FLOATS and magnitude(x) >= _SMALL_INTEGER:
        return None
    if norm == "MAX" and x.low < 0:
        # The peak is taken with its sign, so it can be tiny beside the other elements.
        return Bounds(nan=not x.finite)
    overflows = norm == "L2" and magnitude(x) > math.sqrt(dtypes.FLOATS[dtypes.FLOAT].largest) / 2
    return Bounds(-1 if x.low < 0 else 0, 1, overflows or not x.finite)


define(
    "Normalizer",
    domain=ML,
    fixed_types=True,
    choices={"norm": ("MAX", "L1", "L2")},
    shape=lambda op: op.ranked(0, 1, 2),
    bounds=_normalizer_bounds,
    flow=per_taint(may_spoil_row),
    hazards=[
        Overflow(),
        Growth(hint="the squares overflow: scale the features down", when=lambda op: op.get("norm") == "L2"),
    ],
    examples=[
        "Normalizer([2,3])",
        'Normalizer<norm = "L1">([2,3])',
        'Normalizer<norm = "L2">([3])',
        'Normalizer<norm = "L2">(int64[2,3])',
    ],
)
define(
    "Binarizer",
    domain=ML,
    shape=same_shape,
    bounds=zero_to_one,
    # A NaN gives 0 by the op's definition, and stops onnxruntime. So the example's operand is a constant.
    flow=by_rank,
    examples=["Binarizer<threshold = 0.5>(float[2,2] {0, 1, -inf, inf})"],
)
