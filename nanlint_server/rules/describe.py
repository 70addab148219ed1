"""Facts in words, for messages and hovers."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from nanlint_server.facts.bounds import Bounds, finite_of, is_empty, magnitude, nearest
from nanlint_server.facts.classes import INF, NAN, NEG_INF, POS_INF
from nanlint_server.facts.fact import Fact
from nanlint_server.formats.syntax import Syntax
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array

_LISTED = 12


@cache
def kinds_text(kinds: int) -> str:
    inf = {POS_INF: "+Inf", NEG_INF: "-Inf", INF: "Inf"}.get(kinds & INF)
    return " or ".join(filter(None, ["NaN" if kinds & NAN else "", inf]))


def number_text(value: object) -> str:
    if isinstance(value, str | bytes):
        return repr(value[:40])
    if isinstance(value, int | complex):
        return str(value).lower()
    number = float(value)  # type: ignore[arg-type]
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    with np.errstate(over="ignore"):
        short = np.float32(number)
    return str(short).removesuffix(".0") if float(short) == number else f"{number:.8g}"


def index_text(index: Sequence[int]) -> str:
    return "[" + ",".join(map(str, index)) + "]"


def extent_text(first: Sequence[int], bad: int, total: int) -> str:
    """Where some elements are, as in " at [1,0] (2 of 6 elements)". If it is all of them, no index helps."""
    if bad < total:
        return f" at {index_text(first)} ({bad:,} of {total:,} elements)"
    return f" in all {total:,} elements" * (total > 1)


def bounds_text(bounds: Bounds, dtype: int) -> str:
    """What the bounds say beyond the type itself, as in "between 0 and 1". Often nothing."""
    whole, (low, high, _) = finite_of(dtype), bounds
    if low >= high:
        return number_text(low) if low == high else ""
    ends = [end if isinstance(end, int) else float(f"{end:.5g}") for end in (low, high)]
    # An end that comes from the range of int64, before or after a cast, says nothing.
    below = low > whole.low and not -(2**64) < low <= -(2**61)
    above = high < whole.high and not 2**61 <= high <= 2**64
    if below and above:
        return f"between {number_text(ends[0])} and {number_text(ends[1])}"
    return f"at least {number_text(ends[0])}" if below else f"at most {number_text(ends[1])}" if above else ""


def sum_type_text(half_sums: str) -> str:
    """For a message that has named the sum inside an op. `half_sums` is as in `Assumptions`."""
    return f"that sum is in float16, since {half_sums}"


def limit_text(dtype: int) -> str:
    return f"{dtypes.FLOATS[dtype].largest:.5g}"


def size_text(size: float, dtype: int) -> str:
    """A finite bound in few digits. It is rounded up, but never across the end of the type."""
    digits, _, exponent = f"{size:.3e}".partition("e")
    rounded = float(f"{digits}e{exponent}")
    if rounded < size:
        rounded += 10.0 ** (int(exponent) - 3)
    fits = math.isfinite(nearest(size, dtype))
    return limit_text(dtype) if fits and rounded > dtypes.FLOATS[dtype].largest else f"{rounded:.6g}"


def _elements(values: Array) -> str:
    listed = ", ".join(map(number_text, values.flat[:_LISTED].tolist()))
    return listed if not values.ndim else f"[{listed}{', ...' * (values.size > _LISTED)}]"


def describe_fact(known: Fact, syntax: Syntax) -> list[str]:
    lines = []
    if known.value is not None:
        lines.append(f"value: {_elements(known.value)}")
    elif known.fill is not None:
        lines.append(f"every element is {_elements(known.fill)}")
    elif known.items is not None and known.dtype not in dtypes.FLOATS:
        listed = ", ".join("?" if item is None else str(item) for item in known.items)
        lines.append(f"value: {listed if known.shape == () else f'[{listed}]'}")
    if not lines or (known.value is not None and known.value.size > _LISTED):
        text = bounds_text(known.bounds, known.dtype) if known.dtype != dtypes.BOOL else ""
        lines += [f"bounds: {text}"] if text else []
    for taint in known.taints:
        verb = "holds" if taint.proven else "may hold" if known.dtype in dtypes.FLOATS else "may be made from"
        lines.append(f"{verb} {kinds_text(taint.proven or taint.kinds)} from `{taint.origin.name}`")
    if known.dtype in dtypes.FLOATS and not known.taints and not is_empty(known.bounds):
        if known.bounds.finite:
            lines.append("proven finite")
        elif not known.bounds.nan or magnitude(known.bounds) < math.inf:
            lines.append(
                "never Inf; NaN is not ruled out" if known.bounds.nan else "never NaN; Inf is not ruled out"
            )
    return lines
