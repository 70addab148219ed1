"""What holds for a float16 sum in whichever order its terms are added."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nanlint_server.facts.envelopes import overflow_at
from nanlint_server.ir.dtypes import FLOAT16, Array
from nanlint_server.ops.adders import Adder
from nanlint_server.ops.common.exactness import exact_integers
from nanlint_server.ops.kernels import KernelError

_OVERFLOW = overflow_at(FLOAT16)
_WORST_ROUNDING = 16
_EXACT_STEPS = exact_integers(FLOAT16)
_FINEST, _COARSEST = 2.0**-24, 16.0


def surely_overflows(total: Any, count: float) -> Any:
    """For `count` terms of one sign. Small ones may be rounded away for ever, as 1 is beside 2048."""
    return total - _WORST_ROUNDING * count >= _OVERFLOW


class AnyOrderAdder(Adder):
    """For folding. Raises KernelError unless each sum is exact, or overflows, in every order."""

    def sum(self, x: Array, axes: int | tuple[int, ...]) -> Any:
        found, size = super().sum(x, axes), super().sum(abs(_numbers(x)), axes)
        return _settled(found, size, _step(x), 2 * x.size / max(np.size(found), 1))

    def running(self, x: Array) -> Any:
        return _settled(super().running(x), super().running(abs(_numbers(x))), _step(x), 2 * len(x))

    def total(self, terms: Iterable[Array]) -> Any:
        return self.sum(np.stack(list(terms)), 0)[0]

    def product(self, a: Array, b: Array) -> Any:
        size = np.matmul(abs(_numbers(a)), abs(_numbers(b)))
        return _settled(np.matmul(a, b), size, _step(a) * _step(b), 2 * a.shape[-1])


def _numbers(x: Array) -> Array:
    """A NaN or Inf spoils its sum in any order, as long as the numbers beside it do not overflow."""
    return np.where(np.isfinite(x), x, 0).astype(np.float64)


def _step(x: Array) -> float:
    """The largest power of two that divides every number."""
    numbers = _numbers(x)
    fractions, exponents = np.frexp(numbers[numbers != 0])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(np.float64), exponents - 53).min(initial=2.0**32))


def _settled(found: Array, size: Array, step: float, roundings: float) -> Array:
    """The terms are multiples of `step`, and their magnitudes add up to `size`."""
    exact = size <= (_EXACT_STEPS * min(step, _COARSEST) if step >= _FINEST else 0)
    # The terms of the other sign, if there are any, are too small to change the outcome.
    overflows = (size - abs(found) < 1) & np.isfinite(found) & surely_overflows(size, roundings)
    if not np.all(exact | overflows):
        raise KernelError("the order of its float16 sums decides its result")
    return np.where(overflows, np.copysign(np.inf, found), found).astype(found.dtype)
