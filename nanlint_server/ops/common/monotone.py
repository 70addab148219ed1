"""Bounds of one-operand functions that only rise or only fall."""

import math
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from nanlint_server.facts.bounds import NOTHING, Bounds, is_empty, widened, within
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.op_context import OpContext


class Monotone(NamedTuple):
    function: Callable[[float], float]
    domain: tuple[float, float] = (-inf, inf)  # outside it the result is NaN
    image: tuple[float, float] = (-inf, inf)
    # Runtimes approximate some functions to an absolute error, not a relative one.
    error: float = 0.0
    exact: bool = False  # it is correctly rounded

    def apply(self, op: OpContext, x: Bounds) -> Bounds:
        found = _image(self, x)
        return found if self.exact else within(widened(found, slack(op), self.error), *self.image)

    def __call__(self, op: OpContext) -> Bounds:
        return self.apply(op, op[0].bounds)


def _image(rule: Monotone, x: Bounds) -> Bounds:
    low, high = max(x.low, rule.domain[0]), min(x.high, rule.domain[1])
    nan = x.nan or (not is_empty(x) and (x.low < low or x.high > high))
    if low > high:
        return NOTHING._replace(nan=nan)
    ends = rule.function(low), rule.function(high)
    return Bounds(min(ends), max(ends), nan)


def capped(function: Callable[[float], float]) -> Callable[[float], float]:
    """A function of exponential growth that gives Inf where `math` would raise."""

    def result(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.copysign(inf, x)

    return result


# onnxruntime's tanh and sigmoid can pass 1 in their last bits.
ABOUT_ONE = 1 + 4 * dtypes.FLOATS[dtypes.FLOAT].epsilon
EXP = Monotone(capped(math.exp), image=(0, inf), error=1e-37)
LOG = Monotone(lambda x: math.log(x) if x else -inf, (0, inf), error=1e-6)
SQRT = Monotone(math.sqrt, (0, inf), exact=True)
