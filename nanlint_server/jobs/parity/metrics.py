"""Measures the distance between two numeric tensors of one shape."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.constants import comparable
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import pieces

# Tensors are widened to float64 a piece at a time, so that comparing costs no memory to speak of.
_PIECE = 2**14
# The first few elements settle most questions about all of them.
_GLANCE = 2**8
_RELATIVE_FLOOR = 1e-6
# A score this low is masked. Masks come as -1e4, -65504, -3e38 and -Inf, and all mean the same.
MASKED = -1e4
_DWARFING = 20
# Below this, the sums cannot tell an error from none.
_FINEST_GAP = 1e-8


class Gap(NamedTuple):
    """How far apart two tensors are as a whole, leaving out masked scores, NaN and Inf."""

    size: float = 0.0  # the length of their difference, as a share of the longer one's length
    gain: float = 0.0  # how much more of the first tensor the second holds, as a share
    length: float = 0.0  # the root mean square of the longer one
    is_broken: bool = False  # the elements that were left out differ too

    def __bool__(self) -> bool:
        return self.is_broken or self.size > 0


@dataclass
class Metrics:
    """Elements that are the same NaN or Inf on both sides take no part in the errors or the cosine."""

    cosine: float | None = 1.0
    length_ratio: float = 1.0  # of the second to the first
    max_abs: float = 0.0
    max_abs_index: int = 0
    max_rel: float = 0.0
    bits_different: int = 0
    shared_non_finite: int = 0
    lone_non_finite: int = 0  # elements that are NaN or Inf on one side, and something else on the other
    is_blank: bool = False  # both sides hold nothing but zeros and NaNs
    gap: Gap = Gap()  # noqa: RUF009
    may_hold_fills: bool = False


def measure(a: Array, b: Array) -> Metrics:
    """`a` and `b` are flat and real, and have one dtype or are both floats."""
    found = Metrics(is_blank=True)
    with np.errstate(all="ignore"):
        if _have_equal_bits(a, b):
            for _, x in pieces(a):
                x = comparable(x)
                found.shared_non_finite += x.size - int(np.count_nonzero(np.isfinite(x)))
                found.is_blank = found.is_blank and _is_blank(x)
            return found
        scales = _scale(a), _scale(b)
        sums, ordinary = np.zeros(3), _GapSums()
        for start, x, y in _pieces(a, b):
            p, q = _wide(x), _wide(y)
            plain = _products(p, q)
            ordinary.add(p, q, plain)
            is_finite = bool(np.isfinite(plain).all())
            _add_errors(found, start, (x, y), (p, q), is_finite)
            sums += plain if is_finite and scales == (1, 1) else _products(p / scales[0], q / scales[1])
    dot, first, second = sums.tolist()
    if found.lone_non_finite or (found.bits_different and not (first and second)):
        found.cosine = None
    elif found.bits_different:
        found.cosine = max(-1.0, min(1.0, dot / math.sqrt(first * second)))
        found.length_ratio = math.sqrt(second / first) * (scales[1] / scales[0])
    found.may_hold_fills = not first * scales[0] * scales[0] < MASKED**2
    found.gap = ordinary.gap(a.size) if found.bits_different else Gap()
    return found


def gap_between(a: Array, b: Array) -> Gap:
    """As `measure(a, b).gap`, in a fraction of the time."""
    if _have_equal_bits(a, b):
        return Gap()
    sums, differs = _GapSums(), False
    with np.errstate(all="ignore"):
        for _, x, y in _pieces(a, b):
            p, q = _wide(x), _wide(y)
            sums.add(p, q, _products(p, q))
            differs = differs or not np.array_equal(p, q, equal_nan=True)
    return sums.gap(a.size) if differs else Gap()


def fills_of(a: Array, b: Array) -> Array | None:
    """Flags the elements that are huge on both sides and dwarf all others, as a banned token's score does."""
    with np.errstate(all="ignore"):
        sizes = np.minimum(*(abs(comparable(x)) for x in (a, b)))
        # In bfloat16, 1e4 is rounded down.
        fills: Array = (sizes >= -0.99 * MASKED) & np.isfinite(sizes)
        rest = sizes.max(initial=0, where=sizes < -0.99 * MASKED)
        are_apart = (
            fills.any() and not fills.all() and sizes.min(initial=math.inf, where=fills) > _DWARFING * rest
        )
    return fills if are_apart else None


def lone_non_finite(p: Array, q: Array) -> Array:
    """Flags the elements that are NaN or Inf on one side, and something else on the other."""
    lone: Array = ~(np.isfinite(p) & np.isfinite(q)) & (p != q) & ~(np.isnan(p) & np.isnan(q))
    return lone


def peak(x: Array) -> float:
    """The largest finite magnitude in a flat array."""
    wide = (_wide(p) for _, p, _ in _pieces(x, x))
    return max((float(abs(p).max(initial=0, where=np.isfinite(p))) for p in wide), default=0.0)


class _GapSums:
    def __init__(self) -> None:
        self.products = np.zeros(3)
        self.is_broken = False

    def add(self, p: Array, q: Array, products: Array) -> None:
        # A piece whose squares sum to less than one masked score's holds none.
        if not products[1] + products[2] < MASKED**2:
            masked = (p <= MASKED) & (q <= MASKED)
            if not np.isfinite(products).all() or masked.any():
                other_masks = masked & (np.maximum(p, q) > np.minimum(p, q) / 2)
                self.is_broken = self.is_broken or bool((lone_non_finite(p, q) | other_masks).any())
                kept = np.isfinite(p) & np.isfinite(q) & ~masked
                products = _products(p[kept], q[kept])
        self.products += products

    def gap(self, count: int) -> Gap:
        dot, first, second = self.products.tolist()
        longer = max(first, second)
        if not 0 < longer < math.inf:
            return Gap(0.0 if self.is_broken else _FINEST_GAP, is_broken=self.is_broken)
        size = math.sqrt(max(first - 2 * dot + second, 0) / longer)
        gain = dot / first - 1 if first else 0.0
        return Gap(max(size, _FINEST_GAP), gain, math.sqrt(longer / count), self.is_broken)


def _products(p: Array, q: Array) -> Array:
    # Not `@`: BLAS would wake its threads for each piece.
    return np.array([np.einsum("i,i", x, y) for x, y in ((p, q), (p, p), (q, q))])


def _pieces(a: Array, b: Array) -> Iterator[tuple[int, Array, Array]]:
    for (offset, x), (_, y) in zip(pieces(a), pieces(b), strict=True):
        for start in range(0, x.size, _PIECE):
            yield offset + start, x[start : start + _PIECE], y[start : start + _PIECE]


def _wide(x: Array) -> Array:
    return comparable(x).astype(np.float64)


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _have_equal_bits(a: Array, b: Array) -> bool:
    if a.dtype != b.dtype or not np.array_equal(_bits(a[:_GLANCE]), _bits(b[:_GLANCE])):
        return False
    return all((x == y).all() for (_, x), (_, y) in zip(pieces(_bits(a)), pieces(_bits(b)), strict=True))


def _is_blank(x: Array) -> bool:
    return all(((part == 0) | np.isnan(part)).all() for part in (x[:_GLANCE], x))


def _scale(x: Array) -> float:
    """A power of two that keeps the squares of float64 values from overflowing or vanishing."""
    if x.dtype != np.float64:
        return 1.0
    return math.ldexp(0.5, math.frexp(peak(x))[1])


def _add_errors(
    found: Metrics, start: int, piece: tuple[Array, Array], wide: tuple[Array, Array], is_finite: bool
) -> None:
    """Adds one piece to `found`. In `wide`, its float64 copy, zeros take the place of NaN and Inf."""
    (x, y), (p, q) = piece, wide
    found.is_blank = found.is_blank and _is_blank(p) and _is_blank(q)
    different = _bits(x) != _bits(y) if x.dtype == y.dtype else p != q
    lone = None
    if not is_finite:
        special, lone = ~(np.isfinite(p) & np.isfinite(q)), lone_non_finite(p, q)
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
