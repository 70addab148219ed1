"""Bounds on every element, and arithmetic on them. `hull` is their join.

Ends are computed in float64 and rounded by `fitted`, which keeps their order.
"""

import math
from collections.abc import Iterable
from functools import cache, lru_cache
from math import inf
from typing import NamedTuple

from nanlint_server.facts.classes import NAN, NEG_INF, NEGATIVE, POS_INF, POSITIVE, ZERO
from nanlint_server.ir import dtypes


class Bounds(NamedTuple):
    """Every element is within `low` and `high`, which may be infinite, or else NaN if `nan` is set."""

    low: float = -inf
    high: float = inf
    nan: bool = True

    @property
    def finite(self) -> bool:
        return not self.nan and self.low > -inf and self.high < inf


ANYTHING = Bounds()
# No number at all: the bounds of an empty tensor, and with `nan` set, of one that is all NaN.
NOTHING = Bounds(inf, -inf, False)


def point(value: float) -> Bounds:
    return NOTHING._replace(nan=True) if math.isnan(value) else Bounds(value, value, False)


@cache
def of_dtype(dtype: int) -> Bounds:
    return Bounds(*dtypes.INTEGERS[dtype], False) if dtype in dtypes.INTEGERS else ANYTHING


@cache
def finite_of(dtype: int) -> Bounds:
    """The bounds of an input or a weight, which is assumed finite."""
    if dtype in dtypes.FLOATS:
        return Bounds(-dtypes.FLOATS[dtype].largest, dtypes.FLOATS[dtype].largest, False)
    return of_dtype(dtype)


def nearest(value: float, dtype: int) -> float:
    """The value of a float type that `value` rounds to."""
    info = dtypes.FLOATS[dtype]
    if dtype == dtypes.DOUBLE or not math.isfinite(value):
        return float(value)
    if abs(value) > 2 * info.largest:
        return math.copysign(inf, value)
    gap = max(math.ldexp(info.epsilon, math.frexp(value)[1] - 1), info.smallest)
    rounded = round(value / gap) * gap
    return rounded if abs(rounded) <= info.largest else math.copysign(inf, value)


def fitted(bounds: Bounds, dtype: int) -> Bounds:
    low, high, nan = bounds
    if low != low or high != high:  # an end was worked out as Inf - Inf or 0 * Inf
        return of_dtype(dtype)
    if dtype not in dtypes.INTEGERS:
        if low == -inf and high == inf:
            return bounds
        return Bounds(nearest(low, dtype), nearest(high, dtype), nan)
    least, most = dtypes.INTEGERS[dtype]
    # An integer that leaves its range wraps around.
    fits = least <= low <= high <= most and not nan
    return Bounds(math.floor(low), math.ceil(high), False) if fits else of_dtype(dtype)


def is_empty(bounds: Bounds) -> bool:
    return bounds.low > bounds.high


def magnitude(bounds: Bounds) -> float:
    return max(-bounds.low, bounds.high, 0)


def has_zero(bounds: Bounds) -> bool:
    return bounds.low <= 0 <= bounds.high


def has_inf(bounds: Bounds) -> bool:
    return bounds.low == -inf or bounds.high == inf


def classes_of(bounds: Bounds) -> int:
    low, high, nan = bounds
    if low > high:
        return NAN * nan
    signs = POSITIVE * (high > 0 and low < inf) | NEGATIVE * (low < 0 and high > -inf)
    return NAN * nan | POS_INF * (high == inf) | NEG_INF * (low == -inf) | signs | ZERO * (low <= 0 <= high)


@lru_cache(maxsize=256)
def restricted(bounds: Bounds, classes: int, dtype: int) -> Bounds:
    """The bounds of the elements that are in `classes`."""
    info = dtypes.FLOATS[dtype]
    spans = {
        NEG_INF: (-inf, -inf), NEGATIVE: (-info.largest, -info.smallest), ZERO: (0.0, 0.0),
        POSITIVE: (info.smallest, info.largest), POS_INF: (inf, inf),
    }  # fmt: skip
    kept = classes & classes_of(bounds)
    parts = (
        Bounds(max(a, bounds.low), min(b, bounds.high), False) for c, (a, b) in spans.items() if c & kept
    )
    return hull(parts)._replace(nan=bool(kept & NAN))


def hull(parts: Iterable[Bounds]) -> Bounds:
    low, high, nan = NOTHING
    for least, most, holds_nan in parts:
        low, high, nan = least if least < low else low, most if most > high else high, nan or holds_nan
    return Bounds(low, high, nan)


def widened(bounds: Bounds, relative: float, absolute: float = 0.0) -> Bounds:
    """With room for the error of a result that is not correctly rounded."""
    low, high, nan = bounds
    if math.isfinite(low):
        low -= abs(low) * relative + absolute
    if math.isfinite(high):
        high += abs(high) * relative + absolute
    return Bounds(low, high, nan)


def within(bounds: Bounds, least: float, most: float) -> Bounds:
    if is_empty(bounds):
        return bounds
    return Bounds(min(max(bounds.low, least), most), max(min(bounds.high, most), least), bounds.nan)


def negated(a: Bounds) -> Bounds:
    return Bounds(-a.high, -a.low, a.nan)


def absolute(a: Bounds) -> Bounds:
    return a if is_empty(a) else Bounds(max(a.low, -a.high, 0), magnitude(a), a.nan)


def _only_nan(a: Bounds, b: Bounds) -> Bounds:
    return NOTHING._replace(nan=a.nan or b.nan)


def add(a: Bounds, b: Bounds) -> Bounds:
    if is_empty(a) or is_empty(b):
        return _only_nan(a, b)
    low, high = a.low + b.low, a.high + b.high
    cancels = (a.high == inf and b.low == -inf) or (a.low == -inf and b.high == inf)
    return Bounds(
        -inf if math.isnan(low) else low, inf if math.isnan(high) else high, a.nan or b.nan or cancels
    )


def multiply(a: Bounds, b: Bounds) -> Bounds:
    (p, q, a_nan), (r, s, b_nan) = a, b
    if p > q or r > s:
        return _only_nan(a, b)
    ends = p * r if p and r else 0, p * s if p and s else 0, q * r if q and r else 0, q * s if q and s else 0
    undefined = (p <= 0 <= q and has_inf(b)) or (r <= 0 <= s and has_inf(a))
    return Bounds(min(ends), max(ends), a_nan or b_nan or undefined)


def square(a: Bounds) -> Bounds:
    low, high, nan = absolute(a)
    return a if is_empty(a) else Bounds(low * low, high * high, nan)


def divide(a: Bounds, b: Bounds) -> Bounds:
    if is_empty(a) or is_empty(b):
        return _only_nan(a, b)
    nan = a.nan or b.nan or (has_inf(a) and has_inf(b))
    if has_zero(b):
        # Bounds do not keep the sign of a zero.
        return Bounds(-inf, inf, nan or has_zero(a))
    ends = [x if math.isinf(x) and y > 0 else -x if math.isinf(x) else x / y for x in a[:2] for y in b[:2]]
    ends += [0.0] * has_inf(b)
    return Bounds(min(ends), max(ends), nan)


def larger(a: Bounds, b: Bounds) -> Bounds:
    if a.nan or b.nan:
        # Some backends return the other operand beside a NaN.
        low = min(b.low if a.nan else inf, a.low if b.nan else inf, max(a.low, b.low))
        return Bounds(low, max(a.high, b.high), True)
    return Bounds(max(a.low, b.low), max(a.high, b.high), False)


def smaller(a: Bounds, b: Bounds) -> Bounds:
    return negated(larger(negated(a), negated(b)))


def total(term: Bounds, fewest: float, most: float, dtype: int) -> Bounds:
    """A sum of between `fewest` and `most` terms, added in any order."""
    if is_empty(term):
        return term if fewest else hull([term, point(0)])
    exact = multiply(term, Bounds(fewest, most, False))
    if dtype not in dtypes.FLOATS:
        return exact
    return rounded_sum(exact, term, magnitude(term) * most if most else 0, most, dtype, fewest > 0)


def rounded_sum(exact: Bounds, term: Bounds, size: float, count: float, dtype: int, any_term: bool) -> Bounds:
    """`exact` after the rounding of `count` additions, where the terms' magnitudes add up to `size`."""
    info = dtypes.FLOATS[dtype]
    error = size * min((count + 2) * info.epsilon, 1) + count * info.smallest
    overflows = size + error > info.largest
    low, high = (-inf, inf) if overflows else (exact.low - error, exact.high + error)
    if term.low >= 0:
        low = max(low, term.low * any_term if term.low < inf else 0)
    if term.high <= 0:
        high = min(high, term.high * any_term if term.high > -inf else 0)
    return Bounds(low, high, term.nan or (overflows and term.low < 0 < term.high))
