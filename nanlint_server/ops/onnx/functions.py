"""Mathematical functions of one operand."""

import math
from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, absolute, divide, negated, point
from nanlint_server.ir import dims
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import clean_from_clean, skipping_masked
from nanlint_server.ops.common.elementwise import UNARY, unary_kernel
from nanlint_server.ops.common.elementwise_envelopes import absolute_envelope, negated_envelope, to_the_power
from nanlint_server.ops.common.gradients import unchanged
from nanlint_server.ops.common.monotone import ABOUT_ONE, EXP, LOG, SQRT, Monotone, capped
from nanlint_server.ops.common.sizes import elementwise_sizes
from nanlint_server.ops.common.zeros import keeps_zeros, zero_where_masked
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Growth, LimitedDomain, Overflow, Pole
from nanlint_server.ops.onnx.stable_forms import around_exp, around_log, around_root
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

_HALF_PI = 1.5712


def _whole(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: function(x) if math.isfinite(x) else x


def _function(name: str, compute: Callable[[Array], Any], **parts: Any) -> None:
    define(name, like=UNARY, kernel=unary_kernel(compute), examples=[f"{name}(x)"], **parts)


def _rounding(name: str, compute: Callable[[Array], Any], rounded: Callable[[float], int]) -> None:
    bounds = Monotone(_whole(rounded), exact=True)
    _function(
        name,
        compute,
        bounds=bounds,
        exact=True,
        needs_digits=True,
        float_sizes=True,
        gradient=None,
        trend=unchanged,
    )


def _within_one(op: OpContext) -> Bounds:
    return Bounds(-1, 1, not op[0].bounds.finite)


def _tan_bounds(op: OpContext) -> Bounds | None:
    x = op[0].bounds
    return Monotone(math.tan)(op) if -1.5707 < x.low <= x.high < 1.5707 else None


def _cosh_bounds(op: OpContext) -> Bounds:
    return Monotone(capped(math.cosh), image=(1, inf)).apply(op, absolute(op[0].bounds))


_EXP_GROWTH = Growth(
    both_ways=False,
    limit=lambda largest: math.floor(math.log(largest)),
    hint="`Exp` overflows above {limit}: subtract the maximum first, or find what makes it so large",
)

_function(
    "Abs",
    np.abs,
    exact=True,
    bounds=lambda op: absolute(op[0].bounds),
    envelope=absolute_envelope,
    roles={0: Role.BASE},
    sizes=elementwise_sizes(lambda a: dims.maximum(a, -a)),
    zeros=keeps_zeros,
)
_function(
    "Neg",
    np.negative,
    exact=True,
    bounds=lambda op: negated(op[0].bounds),
    envelope=negated_envelope,
    roles={0: Role.FACTOR},
    clean=clean_from_clean,
    sizes=elementwise_sizes(lambda a: -a),
    float_sizes=True,
    zeros=keeps_zeros,
    gradient=lambda back: -back.slope,
)
_function("Sign", np.sign, exact=True, bounds=Monotone(lambda x: (x > 0) - (x < 0), exact=True))
_rounding("Floor", np.floor, math.floor)
_rounding("Ceil", np.ceil, math.ceil)
_rounding("Round", np.rint, round)

_function(
    "Sqrt",
    np.sqrt,
    bounds=SQRT,
    envelope=to_the_power(0.5),
    roles={0: Role.BASE},
    hazards=[LimitedDomain(0, low=0, hint="`Sqrt` of a negative number is NaN: give the operand a floor")],
    float_sizes=True,
    zeros=keeps_zeros,
    stable_form=around_root,
)
_function(
    "Reciprocal",
    np.reciprocal,
    bounds=lambda op: divide(point(1.0), op[0].bounds),
    envelope=to_the_power(-1),
    hazards=[Pole(0), Overflow()],
)
_function(
    "Exp",
    np.exp,
    bounds=EXP,
    hazards=[_EXP_GROWTH],
    clean=skipping_masked(0),
    zeros=zero_where_masked,
    stable_form=around_exp,
)
_function(
    "Expm1", np.expm1, bounds=Monotone(capped(math.expm1), image=(-1, inf)), hazards=[Growth(both_ways=False)]
)
_function(
    "Log",
    np.log,
    bounds=LOG,
    hazards=[
        LimitedDomain(0, low=0, open=True, hint="`Log` needs an operand above 0: give it a small floor")
    ],
    stable_form=around_log,
)
_function(
    "Log1p",
    np.log1p,
    bounds=Monotone(lambda x: math.log1p(x) if x > -1 else -inf, (-1, inf)),
    hazards=[LimitedDomain(0, low=-1, open=True, guard=(-0.999, inf))],
)

_function("Sin", np.sin, bounds=_within_one, needs_digits=True)
_function("Cos", np.cos, bounds=_within_one, needs_digits=True)
_function("Tan", np.tan, bounds=_tan_bounds, needs_digits=True, hazards=[Overflow()])
_function("Asin", np.arcsin, bounds=Monotone(math.asin, (-1, 1)), hazards=[LimitedDomain(0, -1, 1)])
_function("Acos", np.arccos, bounds=Monotone(math.acos, (-1, 1), (0, inf)), hazards=[LimitedDomain(0, -1, 1)])
_function("Atan", np.arctan, bounds=Monotone(math.atan, image=(-_HALF_PI, _HALF_PI)))

_function("Sinh", np.sinh, bounds=Monotone(capped(math.sinh)), hazards=[Growth()])
_function("Cosh", np.cosh, bounds=_cosh_bounds, hazards=[Growth()])
_function("Tanh", np.tanh, bounds=Monotone(math.tanh, image=(-ABOUT_ONE, ABOUT_ONE), error=1e-6))
_function("Asinh", np.arcsinh, bounds=Monotone(math.asinh))
_function(
    "Acosh", np.arccosh, bounds=Monotone(math.acosh, (1, inf), (0, inf)), hazards=[LimitedDomain(0, low=1)]
)
_function(
    "Atanh",
    np.arctanh,
    bounds=Monotone(lambda x: math.atanh(x) if abs(x) < 1 else x * inf, (-1, 1)),
    hazards=[LimitedDomain(0, -1, 1, open=True, guard=(-0.99, 0.99))],
)
