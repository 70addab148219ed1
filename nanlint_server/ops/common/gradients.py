"""Reverse-mode gradients: what an entry's rule is given, and the rules that many ops share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.moves import adds_zeros, moved_operands
from nanlint_server.ops.kernels import KernelCall

# Up to this size, an op without a rule has each element of its operand nudged in turn.
_NUDGED_ELEMENTS = 64


class Backward(NamedTuple):
    """One operand of an op that was run, and the slope at a result. A rule gives the slope at the operand.

    It may give that at the result's shape, where the operand was broadcast, or None if there is none.
    """

    call: KernelCall
    operands: list[Any]  # floats are float64, unless the op only moves them
    slot: int
    slope: Array
    output: int
    compute: Callable[[list[Any]], list[Any]]

    @property
    def x(self) -> Any:
        return self.operands[self.slot]

    def result(self, changed: Array | None = None) -> Any:
        """The op's result, if need be with another value for the operand."""
        operands = list(self.operands)
        operands[self.slot] = self.x if changed is None else changed
        return self.compute(operands)[self.output]


def summed_to(slope: Array, shape: tuple[int, ...]) -> Array:
    slope = np.broadcast_to(slope, np.broadcast_shapes(slope.shape, shape))
    extra = slope.ndim - len(shape)
    axes = (*range(extra), *(extra + axis for axis, size in enumerate(shape) if size == 1))
    return np.asarray(slope.sum(axes)).reshape(shape)


def unchanged(back: Backward) -> Any:
    return None if back.slot and back.call.entry.casts else back.slope


def elementwise_gradient(back: Backward) -> Any:
    """By central differences, on all elements at once."""
    if back.x.dtype != np.float64:
        return None
    by = np.where(back.x == 0, 1e-9, abs(back.x) * 1e-5)
    return back.slope * (back.result(back.x + by) - back.result(back.x - by)) / (2 * by)


def nudged_gradient(back: Backward) -> Any:
    """By differences, one element at a time. It fits any op, but only small operands."""
    x = back.x
    if x.dtype != np.float64 or x.size > _NUDGED_ELEMENTS:
        return None
    base, found = back.result(), np.zeros(x.shape)
    for at in range(x.size):
        moved, by = x.copy(), max(abs(x.flat[at]), 1e-3) * 1e-5
        moved.flat[at] += by
        found.flat[at] = np.nansum(back.slope * (back.result(moved) - base)) / by
    return found


def moved_gradient(back: Backward) -> Any:
    """Sends the elements' numbers through the op, to see where each lands."""
    moved, x = moved_operands(back.call), back.x
    if moved is None:
        return nudged_gradient(back)
    if back.slot not in moved:
        return None
    operands = [
        np.zeros(each.shape, np.int64) if i in moved else each for i, each in enumerate(back.operands)
    ]
    operands[back.slot] = np.arange(1, x.size + 1).reshape(x.shape)
    landed = back.compute(operands)[back.output]
    if adds_zeros(back.call):
        # What it writes itself may be another number than 0, as the `value` of an old Pad is.
        operands[back.slot] = np.zeros(x.shape, np.int64)
        landed = landed - back.compute(operands)[back.output]
    return np.bincount(landed.reshape(-1), back.slope.reshape(-1), x.size + 1)[1:].reshape(x.shape)
