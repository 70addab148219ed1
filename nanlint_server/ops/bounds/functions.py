"""Bounds of one-operand functions."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nanlint_server.ir import dtypes
from nanlint_server.ops.bounds.intervals import (
    INF,
    absolute,
    add,
    bound_rule,
    divide,
    has_inf,
    hull,
    is_empty,
    multiply,
    negated,
    point,
    widened,
    within,
)
from nanlint_server.ops.facts import NOTHING, Bounds
from nanlint_server.ops.use import Use

_HALF_PI = 1.5712


class Monotone(NamedTuple):
    function: Callable[[float], float]
    domain: tuple[float, float] = (-INF, INF)  # outside it the result is NaN
    image: tuple[float, float] = (-INF, INF)
    # Runtimes approximate some functions to an absolute error, not a relative one.
    error: float = 0.0


def _capped(function: Callable[[float], float]) -> Callable[[float], float]:
    """A function of exponential growth that gives Inf where `math` would raise."""

    def capped(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.copysign(INF, x)

    return capped


_exp = _capped(math.exp)


def _log(x: float) -> float:
    return math.log(x) if x else -INF


def _whole(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: function(x) if math.isfinite(x) else x


_EXACT = {
    "Sqrt": Monotone(math.sqrt, (0, INF)),
    "Floor": Monotone(_whole(math.floor)),
    "Ceil": Monotone(_whole(math.ceil)),
    "Round": Monotone(_whole(round)),
    "Relu": Monotone(lambda x: max(x, 0)),
    "Sign": Monotone(lambda x: (x > 0) - (x < 0)),
}
_APPROXIMATE = {
    "Exp": Monotone(_exp, image=(0, INF), error=1e-37),
    "Expm1": Monotone(_capped(math.expm1), image=(-1, INF)),
    "Log": Monotone(_log, (0, INF), error=1e-6),
    "Log1p": Monotone(lambda x: math.log1p(x) if x > -1 else -INF, (-1, INF)),
    "Sigmoid": Monotone(lambda x: 1 / (1 + _exp(-x)), image=(0, 1), error=1e-6),
    "Softplus": Monotone(lambda x: max(x, 0) + math.log1p(_exp(-abs(x))), image=(0, INF), error=1e-6),
    "Tanh": Monotone(math.tanh, image=(-1, 1), error=1e-6),
    "Erf": Monotone(math.erf, image=(-1, 1), error=1e-6),
    "Sinh": Monotone(_capped(math.sinh)),
    "Asinh": Monotone(math.asinh),
    "Acosh": Monotone(math.acosh, (1, INF), (0, INF)),
    "Atan": Monotone(math.atan, image=(-_HALF_PI, _HALF_PI)),
    "Asin": Monotone(math.asin, (-1, 1)),
    "Acos": Monotone(math.acos, (-1, 1), (0, INF)),
    "Atanh": Monotone(lambda x: math.atanh(x) if abs(x) < 1 else x * INF, (-1, 1)),
}
_COSH = Monotone(_capped(math.cosh), image=(1, INF))


def slack(use: Use) -> float:
    """The relative error allowed to a function that is not correctly rounded. Halves run in float."""
    return 16 * dtypes.FLOATS[dtypes.DOUBLE if use.dtypes[0] == dtypes.DOUBLE else dtypes.FLOAT].epsilon


def _image(rule: Monotone, x: Bounds) -> Bounds:
    low, high = max(x.low, rule.domain[0]), min(x.high, rule.domain[1])
    nan = x.nan or (not is_empty(x) and (x.low < low or x.high > high))
    if low > high:
        return NOTHING._replace(nan=nan)
    ends = rule.function(low), rule.function(high)
    return Bounds(min(ends), max(ends), nan)


def _approximated(use: Use, rule: Monotone, x: Bounds) -> Bounds:
    return within(widened(_image(rule, x), slack(use), rule.error), *rule.image)


def applied(use: Use, op: str, x: Bounds) -> Bounds:
    return _image(_EXACT[op], x) if op in _EXACT else _approximated(use, _APPROXIMATE[op], x)


@bound_rule(*_EXACT, *_APPROXIMATE)
def monotone(use: Use) -> Bounds:
    return applied(use, use.op, use[0].bounds)


@bound_rule("Neg")
def neg(use: Use) -> Bounds:
    return negated(use[0].bounds)


@bound_rule("Abs")
def abs_(use: Use) -> Bounds:
    return absolute(use[0].bounds)


@bound_rule("Reciprocal")
def reciprocal(use: Use) -> Bounds | None:
    return divide(point(1.0), use[0].bounds)


@bound_rule("Cosh")
def cosh(use: Use) -> Bounds:
    return _approximated(use, _COSH, absolute(use[0].bounds))


@bound_rule("Sin", "Cos", "Softsign")
def unit(use: Use) -> Bounds:
    return Bounds(-1, 1, not use[0].bounds.finite)


@bound_rule("Tan")
def tan(use: Use) -> Bounds | None:
    x = use[0].bounds
    return _approximated(use, Monotone(math.tan), x) if -1.5707 < x.low <= x.high < 1.5707 else None


@bound_rule("HardSigmoid")
def hard_sigmoid(use: Use) -> Bounds:
    line = add(multiply(use[0].bounds, point(use.get("alpha", 0.2))), point(use.get("beta", 0.5)))
    return within(widened(line, slack(use), slack(use) * abs(use.get("beta", 0.5)) + 1e-6), 0, 1)


@bound_rule("Gelu", "HardSwish", "Mish", "Swish")
def gated(use: Use) -> Bounds | None:
    """Each is x times a gate between 0 and 1, and dips no lower than -0.375."""
    x = use[0].bounds
    if use.get("alpha", 1.0) < 1:
        return None
    found = widened(Bounds(max(min(x.low, 0), -0.375), max(x.high, 0), x.nan or x.low == -INF), slack(use))
    # The gate's own error is multiplied by x.
    return found._replace(low=found.low - min(-min(x.low, 0), 16) * 1e-6)


@bound_rule("LeakyRelu", "PRelu", "Elu", "Selu", "Celu")
def two_sided(use: Use) -> Bounds | None:
    x = use[0].bounds
    alpha = use.get("alpha", {"LeakyRelu": 0.01, "Selu": 1.6732631921768188}.get(use.op, 1.0))
    if use.op == "Celu" and not 0 < alpha < INF:
        return None
    below, above = within(x, -INF, 0), within(x, 0, INF)
    if use.op not in ("LeakyRelu", "PRelu"):
        below = Bounds(-1, 0, x.nan)
    slope = use[1].bounds if use.op == "PRelu" else point(alpha)
    found = hull([above, multiply(below, slope)] if x.low <= 0 else [above])
    if use.op == "Selu":
        found = multiply(found, point(use.get("gamma", 1.0507010221481323)))
    return widened(found._replace(nan=found.nan or (has_inf(x) and use.op == "PRelu")), slack(use))


@bound_rule("ThresholdedRelu")
def thresholded(use: Use) -> Bounds:
    return hull([use[0].bounds, point(0)])
