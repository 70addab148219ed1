"""Conversions between element types."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from nanlint_server.facts.bounds import Bounds, classes_of, fitted, has_inf, has_zero, hull, is_empty
from nanlint_server.facts.classes import ZERO
from nanlint_server.facts.constants import items_of
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import clean_from_clean
from nanlint_server.ops.common.class_tables import into_garbage
from nanlint_server.ops.common.elementwise import UNARY
from nanlint_server.ops.common.exactness import holds_all, inexact_ends
from nanlint_server.ops.common.gradients import unchanged
from nanlint_server.ops.common.shapes import same_shape, set_dtype
from nanlint_server.ops.common.sizes import Size, size_equal
from nanlint_server.ops.common.zeros import keeps_zeros
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Narrowing
from nanlint_server.ops.kernels import KernelCall, NotCovered, widen
from nanlint_server.ops.onnx.logic import kept_test, truth_bounds
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.suspects import RoundsIntegers, Suspect, Widens


def _shape(op: OpContext) -> PartialShape:
    set_dtype(op, "to")
    return op[0].shape


def _kernel(call: KernelCall, x: Array, like: Array | None = None) -> Any:
    target = call.get("to") if like is None else dtypes.from_numpy(like.dtype)
    if isinstance(target, str):
        target = dtypes.BY_NAME[target.lower()]
    source = dtypes.from_numpy(x.dtype)
    if source == target:
        return x
    if dtypes.STRING in (source, target) or max(source, target) > dtypes.BFLOAT16:
        raise NotCovered
    if source in dtypes.FLOATS and target in dtypes.INTEGERS and target != dtypes.BOOL:
        x = widen(x)
    return x.astype(dtypes.to_numpy(target))


def _bounds(op: OpContext) -> Bounds | None:
    x, source, target = op[0].bounds, op[0].dtype, op.dtypes[0]
    if source not in dtypes.FLOATS and source not in dtypes.INTEGERS:
        return None
    if target == dtypes.BOOL:
        return truth_bounds(has_zero(x), classes_of(x) != ZERO)
    if target not in dtypes.INTEGERS:
        # Some casts go through float32, which rounds twice.
        return x if target == dtypes.DOUBLE else hull([x, fitted(x, dtypes.FLOAT)])
    return (
        None if x.nan or has_inf(x) or is_empty(x) else Bounds(math.trunc(x.low), math.trunc(x.high), False)
    )


def _flow(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint | None]:
    if op.dtypes[0] == dtypes.BOOL:
        return ()
    return op[0].taints if op.dtypes[0] in dtypes.ARITHMETIC_FLOATS else into_garbage(op)


def _fits_an_integer(op: OpContext) -> bool:
    """Backends differ on a float that the integer type cannot hold."""
    target, (low, high, nan) = op.dtypes[0], op[0].bounds
    if op[0].dtype not in dtypes.FLOATS or target not in dtypes.INTEGERS:
        return True
    least, most = dtypes.INTEGERS[target]
    return target == dtypes.BOOL or (not nan and least - 1 < low and high < most + 1)


def _sizes(op: OpContext, output: int, shape: tuple[int, ...]) -> list[Size] | None:
    items = items_of(op[0]) if any(operand.items for operand in op.operands) else None
    if not items:
        return None
    if op.dtypes[0] == dtypes.BOOL:
        return [None if item is None or (zero := size_equal(item, 0)) is None else 1 - zero for item in items]
    return items if all(abs(item) < 2**31 for item in items if isinstance(item, int)) else None


def _narrows(op: OpContext) -> bool:
    source, target = op[0].dtype, op.dtypes[0]
    if source in dtypes.INTEGERS:
        largest: float = dtypes.INTEGERS[source][1]
    else:
        largest = dtypes.FLOATS.get(source, dtypes.FLOATS[dtypes.DOUBLE]).largest
    return target in dtypes.FLOATS and largest > dtypes.FLOATS[op.rounding].largest


def _suspects(op: OpContext) -> Iterator[Suspect]:
    source, target = op[0].dtype, op.dtypes[0]
    if target not in dtypes.FLOATS or source == target:
        return
    is_float = source in dtypes.FLOATS
    narrows = is_float and not holds_all(op.rounding, op.environment.effective(source))
    if (narrows or source in dtypes.INTEGERS) and inexact_ends(op[0].bounds, source, op.rounding):
        yield RoundsIntegers(op.rounding)
    # Another language's statement may be lowered with casts that its file does not have.
    if is_float and dtypes.BITS[target] >= dtypes.BITS[source] and op.spelling == op.name:
        yield Widens(target)


_CAST = define(
    "Cast",
    like=UNARY,
    casts=True,
    choices={"round_mode": ("up", "down", "nearest")},
    shape=_shape,
    kernel=_kernel,
    wide=False,
    keeps_width=True,
    foldable=_fits_an_integer,
    bounds=_bounds,
    flow=_flow,
    roles={0: Role.COPIED},
    hazards=[Narrowing(when=_narrows)],
    clean=clean_from_clean,
    sizes=_sizes,
    float_sizes=True,
    zeros=keeps_zeros,
    booleans=lambda op, shape: op[0].booleans,
    relation=lambda op: kept_test(op) if op.dtypes[0] == dtypes.BOOL else None,
    notices=_suspects,
    gradient=unchanged,
    examples=["Cast<to = 11>(x)", "Cast<to = 10>(x)", "Cast<to = 9>(x)", "Cast<to = 1>(int8[2,3])"],
)
define(
    "CastLike",
    like=_CAST,
    choices={},
    unchecked_choices=_CAST.choices,
    shape=same_shape,
    examples=["CastLike(x, double[1])", "CastLike(x, float16[1])"],
)
define("BitCast", fixed_types=True, keeps_width=True, examples=["BitCast<to = 6>(x)"])
