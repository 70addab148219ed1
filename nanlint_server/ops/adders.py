"""The sums inside a kernel: in its operands' own type, or rounded to float16 after every addition."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import islice, product
from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array

# Terms are added one by one in runs of this many, and so are the totals of the runs. One endless run would
# stall, and hide the overflow that a device which sums in parallel has.
RUN = 1024
# The partial sums of a product that are worked on at once. With their scratch space they stay in the cache.
_TILE = 2**15
_EXPONENT = np.uint32(0x7F800000)
_LARGEST, _SMALLEST_NORMAL = 65504.0, 2.0**-14
# A power of two times this has, in float32, the last digit that the power itself has in float16.
_SHIFT = np.float32(1.5 * 2**13)
# Times this, what is past the end of float16 is past that of float32.
_TO_THE_END = np.float32(2.0**112)


class Adder:
    """Sums as NumPy does. A kernel gets half floats as float32, so this is a device with wide sums."""

    peak = 0.0  # the largest magnitude that a sum has reached, where that is followed; Inf for an overflow

    def sum(self, x: Array, axes: int | tuple[int, ...]) -> Any:
        """The axes are kept."""
        return x.sum(axes, keepdims=True)

    def running(self, x: Array) -> Any:
        """The partial sums along the first axis."""
        return np.add.accumulate(x, 0, x.dtype)

    def total(self, terms: Iterable[Array]) -> Any:
        return reduce(np.add, terms)

    def product(self, a: Array, b: Array) -> Any:
        return np.matmul(a, b)


WIDE_ADDER = Adder()


class HalfAdder(Adder):
    """Takes and gives float32. A term is rounded before it is added, but a product is fused with its sum."""

    def sum(self, x: Array, axes: int | tuple[int, ...]) -> Any:
        summed = sorted(axis % x.ndim for axis in ([axes] if isinstance(axes, int) else axes))
        shape = [1 if axis in summed else size for axis, size in enumerate(x.shape)]
        if not x.size:
            return np.zeros(shape, x.dtype)
        rows = np.moveaxis(x, summed, range(-len(summed), 0)).reshape(math.prod(shape), -1)
        found = _partial_sums(rows.astype(np.float16))[:, -1].reshape(shape)
        return self._noted(found, lambda: Adder.sum(self, x, axes))

    def running(self, x: Array) -> Any:
        if not x.size:
            return x
        found = _partial_sums(x.reshape(len(x), -1).T.astype(np.float16)).T.reshape(x.shape)
        return self._noted(found, lambda: Adder.running(self, x))

    def total(self, terms: Iterable[Array]) -> Any:
        every = list(terms)
        return self._noted(_total(x.astype(np.float16) for x in every), lambda: Adder.total(self, every))

    def product(self, a: Array, b: Array) -> Any:
        if not (a.size and b.size):
            return np.matmul(a, b)
        left, right = np.atleast_2d(a), b if b.ndim > 1 else b[:, None]
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        left, right = (
            np.broadcast_to(x, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (left, right)
        )
        runs = (slice(start, start + RUN) for start in range(0, left.shape[-1], RUN))
        found = _total(_fused_run(left[..., run], right[:, run]).astype(np.float16) for run in runs)
        shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
        return self._noted(found.reshape(shape), lambda: np.matmul(a, b))

    def _noted(self, half: Array, wide: Callable[[], Array]) -> Array:
        """A sum that is not finite in float32 either has a NaN or Inf among its terms."""
        found = np.asarray(half, np.float32)
        finite = np.isfinite(found)
        overflowed = not finite.all() and (np.isfinite(wide()) & ~finite).any()
        self.peak = math.inf if overflowed else float(abs(found).max(initial=self.peak, where=finite))
        return found


class MeasuringAdder(Adder):
    """Its `peak` is the most that a partial sum could reach in any order, before rounding."""

    def sum(self, x: Array, axes: int | tuple[int, ...]) -> Any:
        return self._noted(super().sum(x, axes), super().sum(abs(x), axes))

    def running(self, x: Array) -> Any:
        return self._noted(super().running(x), super().running(abs(x)))

    def total(self, terms: Iterable[Array]) -> Any:
        every = list(terms)
        return self._noted(super().total(every), super().total(map(abs, every)))

    def product(self, a: Array, b: Array) -> Any:
        return self._noted(super().product(a, b), super().product(abs(a), abs(b)))

    def _noted(self, found: Array, size: Array) -> Array:
        """The terms of one sign add up to half of this."""
        twice = np.asarray(size + abs(found))
        self.peak = max(self.peak, float(twice.max(initial=0, where=np.isfinite(twice))) / 2)
        return found


def _partial_sums(rows: Array) -> Array:
    """Along the last axis of a float16 matrix. Each run starts at 0, and is added to the runs before it."""
    count = rows.shape[1]
    if count <= RUN:
        return np.add.accumulate(rows, 1)
    runs = np.add.accumulate(np.pad(rows, [(0, 0), (0, -count % RUN)]).reshape(len(rows), -1, RUN), 2)
    ends = _partial_sums(runs[..., -1])
    runs[:, 1:] += ends[:, :-1, None]
    runs[..., -1] = ends
    found = runs.reshape(len(rows), -1)[:, :count]
    found[:, -1] = ends[:, -1]
    return found


def _total(terms: Iterator[Array]) -> Array:
    totals = []
    for first in terms:
        totals.append(reduce(np.add, islice(terms, RUN - 1), first))
    return totals[0] if len(totals) == 1 else _total(iter(totals))


def _fused_run(a: Array, b: Array) -> Array:
    """The products of matrices [B, M, K] and [B, K, N], each summed one term at a time."""
    if a.shape[1] > b.shape[2]:
        # NumPy is quickest along a long last axis.
        return _fused_run(b.mT, a.mT).mT
    found = np.empty((len(a), a.shape[1], b.shape[2]), np.float32)
    columns = min(found.shape[2], _TILE // 16)
    rows = min(found.shape[1], _TILE // columns)
    steps = _TILE // (rows * columns), rows, columns
    # No addition errs by more than the term that it adds.
    fits = 2 * np.matmul(abs(a), abs(b)) < _LARGEST
    left, right = (np.ascontiguousarray(x, np.float32) for x in (a.transpose(2, 0, 1), b.swapaxes(0, 1)))
    cuts = (
        [slice(start, start + step) for start in range(0, size, step)]
        for size, step in zip(found.shape, steps, strict=True)
    )
    for stack, down, across in product(*cuts):
        tile = stack, down, across
        found[tile] = _fused_tile(left[:, stack, down, None], right[:, stack, None, across], fits[tile].all())
    return found


def _fused_tile(left: Array, right: Array, fits: np.bool) -> Array:
    """Rounds by adding a large number and taking it off again, which is five times as quick as a cast."""
    sums = np.zeros(np.broadcast_shapes(left.shape[1:], right.shape[1:]), np.float32)
    spare, least = np.empty_like(sums), np.full_like(sums, _SMALLEST_NORMAL)
    sum_bits, spare_bits = sums.view(np.uint32), spare.view(np.uint32)
    for column, row in zip(left, right, strict=True):
        sums += np.multiply(column, row, out=spare)
        np.bitwise_and(sum_bits, _EXPONENT, out=spare_bits)
        np.maximum(spare, least, out=spare)
        if not fits:
            np.minimum(spare, np.float32(2**16), out=spare)
        spare *= _SHIFT
        sums += spare
        sums -= spare
        if not fits:
            sums *= _TO_THE_END
            sums *= 1 / _TO_THE_END
    return sums
