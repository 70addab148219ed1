"""Quotients, remainders and powers."""

import math
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import (
    NOTHING,
    Bounds,
    absolute,
    divide,
    has_zero,
    is_empty,
    magnitude,
    point,
    square,
    widened,
)
from nanlint_server.facts.classes import FINITE, NAN
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.elementwise import BROADCASTING, at_joint_shape, define_legacy, second_aligned
from nanlint_server.ops.common.elementwise_envelopes import power_envelope, quotient_envelope
from nanlint_server.ops.common.gradients import Backward
from nanlint_server.ops.common.shapes import broadcast_shape
from nanlint_server.ops.common.sizes import Size, elementwise_sizes
from nanlint_server.ops.common.zeros import keeps_zeros
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import LimitedDomain, Overflow, Pole
from nanlint_server.ops.kernels import KernelCall, KernelError, reserve_joint
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _shape(op: OpContext) -> PartialShape:
    divisor = op[1].elements if op[1].dtype in dtypes.INTEGERS else None
    if divisor is not None and not divisor.all() and 0 not in (op[0].shape or ()):
        raise op.bad_operands(f"the integer divisor {op.quoted(1)} holds 0", 1)
    return broadcast_shape(op)


def _refuse_zero(a: Array, divisor: Array) -> None:
    if a.size and not divisor.all():
        raise KernelError("an integer is divided by zero")


def _div(call: KernelCall, a: Array, b: Array) -> Any:
    b = second_aligned(call, a, b)
    if a.dtype.kind not in "iu":
        return np.divide(a, b)
    _refuse_zero(a, b)
    return (a - np.fmod(a, b)) // b


def _div_bounds(op: OpContext) -> Bounds | None:
    a, b = op[0].bounds, op[1].bounds
    if op.dtypes[0] not in dtypes.INTEGERS:
        return divide(a, b)
    if has_zero(b) or is_empty(a) or is_empty(b):
        return None
    ends = [abs(x) // abs(y) * (1 if x * y >= 0 else -1) for x in a[:2] for y in b[:2]]
    return Bounds(min(ends), max(ends), False)


def _quotient(a: Dim, b: Dim) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if a * b >= 0 else -1) if b else None
    exact = dims.exact_quotient(a, b)
    # ONNX rounds towards zero, which is the floor only for sizes of one sign.
    if exact is None and isinstance(b, int) and b > 0 and dims.low(a) >= 0:
        return dims.floor_div(a, b)
    return exact


def _div_gradient(back: Backward) -> Any:
    a, b = back.operands
    return -back.slope * a / b / b if back.slot else back.slope / b


def _quotient_zeros(op: OpContext, shape: Shape | None) -> Array | None:
    """A total that weights are divided by is taken not to be 0, which would be a fault of its own."""
    divisor = op[1]
    is_total = divisor.bounds.low >= 0 < divisor.bounds.high and divisor.shape != shape
    is_safe = not has_zero(divisor.bounds) or (is_total and divisor.zeros is None and not divisor.is_constant)
    return keeps_zeros(op, shape) if is_safe else None


_DIV = define(
    "Div",
    like=BROADCASTING,
    since=7,
    shape=_shape,
    kernel=_div,
    bounds=_div_bounds,
    envelope=quotient_envelope,
    roles={0: Role.FACTOR, 1: Role.DIVISOR},
    hazards=[Pole(1), Overflow()],
    # A spoiled divisor can give a finite quotient.
    clean=lambda op, bounds, still_spoiled: None if op[1].taints else bounds,
    sizes=elementwise_sizes(_quotient),
    float_sizes=True,
    zeros=_quotient_zeros,
    gradient=_div_gradient,
    examples=["Div(x, x)", "Div(x, [4])", "Div(int64[2,3], {2, -3, 1})"],
)


def _mod(call: KernelCall, a: Array, b: Array) -> Any:
    reserve_joint(a, b)
    if a.dtype.kind in "iu":
        _refuse_zero(a, b)
    return np.fmod(a, b) if call.get("fmod") else np.mod(a, b)


def _mod_bounds(op: OpContext) -> Bounds:
    a, b = op[0].bounds, op[1].bounds
    sign, size = a if op.get("fmod") else b, magnitude(b)
    nan = op.dtypes[0] not in dtypes.INTEGERS and (not a.finite or b.nan or has_zero(b))
    return Bounds(-size if sign.low < 0 else 0, size if sign.high > 0 else 0, nan)


def _remainder(a: Dim, b: Dim) -> Size:
    if isinstance(b, int) and b > 0 and dims.low(a) >= 0:
        return dims.modulo(a, b)
    quotient = _quotient(a, b) if dims.low(a) >= 0 and dims.low(b) > 0 else None
    return None if quotient is None else a - quotient * b


def _floored_remainder(a: Dim, b: Dim) -> Size:
    return dims.modulo(a, b) if isinstance(b, int) and b > 0 else _remainder(a, b)


def _mod_sizes(op: OpContext, output: int, shape: tuple[int, ...]) -> list[Size] | None:
    return elementwise_sizes(_remainder if op.get("fmod") else _floored_remainder)(op, output, shape)


define(
    "Mod",
    like=BROADCASTING,
    shape=_shape,
    kernel=_mod,
    bounds=_mod_bounds,
    needs_digits=True,
    hazards=[Pole(1)],
    sizes=_mod_sizes,
    examples=["Mod<fmod = 1>(x, [4])", "Mod(int64[2,3], {2, -3, 1})"],
)


def _pow(call: KernelCall, base: Array, exponent: Array) -> Any:
    exponent = second_aligned(call, base, exponent)
    shape = reserve_joint(exponent, base)
    if base.dtype.kind in "iu" and exponent.dtype.kind in "iu":
        return _integer_power(base, exponent)
    if (exponent == 2).all():
        return np.broadcast_to(base * base, shape)
    wide = base.astype(np.float64)
    if (exponent == 3).all():
        return np.broadcast_to(wide * wide * wide, shape)
    wide, exponent = at_joint_shape(wide, exponent.astype(np.float64))
    # NumPy takes a square root for a lone exponent of 0.5, which is wrong at -0 and -Inf.
    return np.power(np.where((exponent == 0.5) & ((wide == 0) | np.isinf(wide)), abs(wide), wide), exponent)


def _integer_power(base: Array, exponent: Array) -> Array:
    if ((base == 0) & (exponent < 0)).any():
        raise KernelError("the integer 0 is raised to a negative power")
    whole = np.power(base.astype(np.int64), abs(exponent.astype(np.int64)))
    return np.where((exponent < 0) & (abs(base) != 1), 0, whole)


def _power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return inf


def _pow_bounds(op: OpContext) -> Bounds | None:
    base, exponent = op[0].bounds, op[1].bounds
    if op.dtypes[0] in dtypes.INTEGERS or is_empty(base) or is_empty(exponent) or exponent.nan:
        return None
    if exponent == point(2):
        return square(base)
    fixed = exponent.low == exponent.high and math.isfinite(exponent.low)
    whole = fixed and exponent.low % 1 == 0
    if fixed and not whole and -inf < base.low <= base.high < 0:
        return NOTHING._replace(nan=True)
    ends = [_power(x, y) for x in absolute(base)[:2] for y in exponent[:2]]
    if not fixed and (has_zero(exponent) or absolute(base).low <= 1 <= magnitude(base)):
        ends.append(1.0)
    low, high = min(ends), max(ends)
    # Zero counts as negative for a negative exponent, since it may be -0.
    negative = base.low < 0 or (base.low == 0 and exponent.low < 0)
    if negative and (not fixed or (whole and exponent.low % 2)):
        low = -high
    nan = base.nan or (base.low < 0 and not whole)
    found = widened(Bounds(low, high, nan), slack(op), 1e-37)
    return found._replace(low=max(found.low, 0)) if low >= 0 else found


def _exponent_is_negative(op: OpContext) -> bool | None:
    exponent = op[1].bounds
    return True if exponent.high < 0 else None if exponent.low < 0 else False


def _exponent_is_fractional(op: OpContext) -> bool | None:
    exponent = op[1].elements
    return None if exponent is None else bool((np.floor(exponent) != exponent).any())


def _by_negative_base(op: OpContext) -> Array | None:
    base, exponent = op[0].bounds, op[1].value
    if exponent is None or op.entry.broadcast == "legacy" or not -math.inf < base.low <= base.high < 0:
        return None
    return np.where(np.isfinite(exponent) & (np.floor(exponent) != exponent), NAN, FINITE)


_POW = define(
    "Pow",
    like=BROADCASTING,
    since=7,
    kernel=_pow,
    bounds=_pow_bounds,
    envelope=power_envelope,
    roles={0: Role.BASE},
    hazards=[
        Pole(
            0,
            positive=True,
            hint="0 to a negative power is Inf: keep the base above 0",
            when=_exponent_is_negative,
        ),
        LimitedDomain(
            0,
            low=0,
            hint="a negative base has no fractional power: give it a floor, or take `Abs`",
            when=_exponent_is_fractional,
            doomed=_by_negative_base,
        ),
        Overflow(),
    ],
    float_sizes=True,
    zeros=lambda op, shape: keeps_zeros(op, shape) if op[1].bounds.low > 0 else None,
    examples=["Pow(x, x)", "Pow(x, 2.0)", "Pow(x, 3.0)", "Pow(x, -0.5)"],
)
define_legacy(_DIV, _POW)
