"""Measures the distance between two numeric tensors of one shape."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nanlint_server.ir.dtypes import Array

# Tensors are widened to float64 a piece at a time, so that comparing costs no memory to speak of.
_PIECE = 2**16
_RELATIVE_FLOOR = 1e-6


@dataclass
class Metrics:
    """Elements that are the same NaN or Inf on both sides take no part in the errors or the cosine."""

    cosine: float | None = 1.0
    max_abs: float = 0.0
    max_abs_index: int = 0
    max_rel: float = 0.0
    bits_different: int = 0
    shared_non_finite: int = 0
    lone_non_finite: int = 0  # elements that are NaN or Inf on one side, and something else on the other
    is_blank: bool = False  # both sides hold nothing but zeros and NaNs


def measure(a: Array, b: Array) -> Metrics:
    """`a` and `b` are flat and real, and have one dtype or are both floats."""
    found = Metrics(is_blank=True)
    with np.errstate(all="ignore"):
        if a.dtype == b.dtype and all(np.array_equal(_bits(x), _bits(y)) for _, x, y in _pieces(a, b)):
            for _, x, _ in _pieces(a, b):
                x = x if x.dtype.kind != "V" and x.dtype != np.float16 else x.astype(np.float32)
                found.shared_non_finite += x.size - int(np.count_nonzero(np.isfinite(x)))
                found.is_blank = found.is_blank and _is_blank(x)
            return found
        scales = _scale(a), _scale(b)
        sums = np.zeros(3)
        for start, x, y in _pieces(a, b):
            p, q = _add_errors(found, start, x, y)
            p, q = p / scales[0], q / scales[1]
            sums += (p * q).sum(), (p * p).sum(), (q * q).sum()
    dot, first, second = sums.tolist()
    if found.lone_non_finite or (found.bits_different and not (first and second)):
        found.cosine = None
    elif found.bits_different:
        found.cosine = max(-1.0, min(1.0, dot / math.sqrt(first * second)))
    return found


def _pieces(a: Array, b: Array) -> Iterator[tuple[int, Array, Array]]:
    return (
        (start, a[start : start + _PIECE], b[start : start + _PIECE]) for start in range(0, a.size, _PIECE)
    )


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _is_blank(x: Array) -> bool:
    return bool(((x == 0) | np.isnan(x)).all())


def _scale(x: Array) -> float:
    """A power of two that keeps the squares of float64 values from overflowing or vanishing."""
    if x.dtype != np.float64:
        return 1.0
    return math.ldexp(0.5, math.frexp(peak(x))[1])


def peak(x: Array) -> float:
    """The largest finite magnitude in a flat array."""
    pieces = (p.astype(np.float64) for _, p, _ in _pieces(x, x))
    return max((float(abs(p).max(initial=0, where=np.isfinite(p))) for p in pieces), default=0.0)


def _add_errors(found: Metrics, start: int, x: Array, y: Array) -> tuple[Array, Array]:
    """Adds one piece to `found`, and gives it back in float64 with zeros in place of NaN and Inf."""
    p, q = x.astype(np.float64), y.astype(np.float64)
    found.is_blank = found.is_blank and _is_blank(p) and _is_blank(q)
    different = _bits(x) != _bits(y) if x.dtype == y.dtype else p != q
    special = ~(np.isfinite(p) & np.isfinite(q))
    lone = None
    if special.any():
        lone = special & (p != q) & ~(np.isnan(p) & np.isnan(q))
        different = np.where(special, lone, different)
        found.lone_non_finite += int(np.count_nonzero(lone))
        found.shared_non_finite += int(np.count_nonzero(special & ~lone))
        p[special] = q[special] = 0
    if x.dtype.kind in "iu" and x.itemsize == 8:
        # float64 cannot tell large neighbours apart.
        error = (_bits(np.maximum(x, y)) - _bits(np.minimum(x, y))).astype(np.float64)
    else:
        error = abs(p - q)
    if lone is not None:
        error[lone] = math.inf
    found.bits_different += int(np.count_nonzero(different))
    found.max_rel = max(found.max_rel, float((error / np.maximum(abs(p), _RELATIVE_FLOOR)).max()))
    worst = int(error.argmax())
    if error[worst] > found.max_abs:
        found.max_abs, found.max_abs_index = float(error[worst]), start + worst
    return p, q
