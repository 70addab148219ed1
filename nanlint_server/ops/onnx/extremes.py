"""Max, Min and Clip."""

from collections.abc import Callable
from functools import cache, reduce
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import (
    Bounds,
    classes_of,
    has_inf,
    hull,
    is_empty,
    larger,
    negated,
    point,
    smaller,
)
from nanlint_server.facts.classes import NAN
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.checks import may_be_single
from nanlint_server.ops.common.class_tables import NO_CLASS, ElementClasses, by_classes, combined, table_of
from nanlint_server.ops.common.elementwise import BROADCASTING, UNARY, at_joint_shape, define_legacy
from nanlint_server.ops.common.elementwise_envelopes import (
    clipped_envelope,
    largest_envelope,
    smallest_envelope,
)
from nanlint_server.ops.common.sizes import elementwise_sizes
from nanlint_server.ops.common.zeros import keeps_zeros, zero_if_all_are, zero_where_masked
from nanlint_server.ops.entry import EVERY, Entry, Role
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _extreme(
    name: str,
    compute: np.ufunc,
    bound: Callable[[Bounds, Bounds], Bounds],
    size: Callable[[Dim, Dim], Dim],
    role: Role,
) -> Entry:
    def bounds(op: OpContext) -> Bounds:
        found = reduce(bound, (operand.bounds for operand in op.operands))
        if found.nan and not _is_lowered(op):
            # ONNX passes a NaN on, so the numbers that are left obey every operand.
            return reduce(bound, (operand.bounds._replace(nan=False) for operand in op.operands))._replace(
                nan=True
            )
        return found

    return define(
        name,
        like=BROADCASTING,
        since=7,
        kernel=lambda call, *operands: reduce(compute, at_joint_shape(*operands)),
        bounds=bounds,
        envelope=largest_envelope if role is Role.FLOOR else smallest_envelope,
        flow=by_classes(differs=_is_lowered),
        roles={EVERY: role},
        sizes=elementwise_sizes(lambda *sizes: reduce(size, sizes)),
        zeros=zero_if_all_are,
        examples=[f"{name}(x, x)", f"{name}(x, x, x)"],
    )


def _is_lowered(op: OpContext) -> bool:
    """The backends of other languages may return the other operand beside a NaN."""
    return bool(op.operation.lowered_from)


define_legacy(
    _extreme("Max", np.maximum, larger, dims.maximum, Role.FLOOR),
    _extreme("Min", np.minimum, smaller, dims.minimum, Role.CEILING),
)


def _clip_shape(op: OpContext) -> PartialShape:
    for index in (1, 2):
        if not may_be_single(op[index].shape):
            raise op.mismatch(f"a bound of `Clip` is one number, not {op.shaped(index)}", index)
    return op[0].shape


def _clip(call: KernelCall, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    # A NaN bound compares false and so clips nothing, as in ONNX's definition and in onnxruntime.
    if low is not None:
        x = np.where(x < low.reshape(()), low.reshape(()), x)
    if high is not None:
        x = np.where(x > high.reshape(()), high.reshape(()), x)
    return x


def _clip_bound(op: OpContext, index: int) -> Bounds:
    """Operand 1 or 2. Where it is left out, some runtimes clip Inf to the largest number."""
    if op[index] is not ABSENT:
        return op[index].bounds
    if (stated := op.get("min" if index == 1 else "max")) is not None:
        # The default of old opsets is the largest float32, which overflows at the next op.
        is_open = ("min" if index == 1 else "max") not in op.attributes.values
        return hull([point(stated), point(stated * inf)]) if is_open else point(stated)
    top = Bounds(dtypes.FLOATS[op.rounding].largest if op.rounding in dtypes.FLOATS else inf, inf, False)
    return negated(top) if index == 1 else top


def _clip_bounds(op: OpContext) -> Bounds | None:
    x, low, high = op[0].bounds, _clip_bound(op, 1), _clip_bound(op, 2)
    if low.nan or high.nan:
        return None
    return x if is_empty(x) else smaller(larger(x._replace(nan=False), low), high)._replace(nan=x.nan)


@cache
def _clip_tables() -> tuple[Array, Array]:
    return table_of(np.maximum, 2), table_of(np.minimum, 2)


def _clip_classes(op: OpContext, parts: list[ElementClasses]) -> ElementClasses:
    result = parts[0]
    for index, table in enumerate(_clip_tables(), 1):
        default = ElementClasses(NO_CLASS, np.array(classes_of(_clip_bound(op, index)), np.uint8))
        result = combined(table, result, default if op[index] is ABSENT else parts[index])
    return result


def _has_nan_bound(op: OpContext) -> bool:
    return any(taint.kinds & NAN for operand in op.operands[1:] for taint in operand.taints)


def _no_inf_at_open_end(op: OpContext) -> bool:
    # An Inf may come from the other bound too.
    given = hull(operand.bounds for operand in op.operands if operand is not ABSENT)
    ends = zip((op[1], op[2]), given[:2], (-inf, inf), strict=True)
    return not any(bound is ABSENT and end == unbounded for bound, end, unbounded in ends)


def _clip_zeros(op: OpContext, shape: Shape | None) -> Array | None:
    low, high = _clip_bound(op, 1), _clip_bound(op, 2)
    if low.nan or high.nan or not low.high <= 0 <= high.low:
        return None
    return zero_where_masked(op, shape) if op[0].taints and low.low == 0 else keeps_zeros(op, shape)


_CLIP = define(
    "Clip",
    like=UNARY,
    since=11,
    shape=_clip_shape,
    # ONNX defines it by Where, which got the type later.
    lacks_half=lambda op, dtype: dtype == dtypes.BFLOAT16 and op.version < 16,
    kernel=_clip,
    foldable=_no_inf_at_open_end,
    bounds=_clip_bounds,
    envelope=clipped_envelope,
    flow=by_classes(_clip_classes, _has_nan_bound),
    roles={1: Role.FLOOR, 2: Role.CEILING},
    zeros=_clip_zeros,
    examples=["Clip(x, -0.5, 1.5)", "Clip(x, [])", "Clip(x, , [])"],
)
define(
    "Clip",
    like=_CLIP,
    since=1,
    until=10,
    envelope=clipped_envelope,
    kernel=lambda call, x: _clip(call, x, *(np.array(call.get(end), x.dtype) for end in ("min", "max"))),
    foldable=lambda op: not has_inf(op[0].bounds) or len(op.attributes.values) == 2,
    examples=["Clip<min = -0.5, max = 1.5>(x)", "Clip(x)"],
)
