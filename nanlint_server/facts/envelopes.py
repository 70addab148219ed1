"""Bounds that use the real weights: an interval for each channel, and what is known of whole rows.

They take a pass over the weights, so they are no part of a `Fact`. They speak of the elements that are not
NaN. An end past the largest half float is kept as a number, which tells how far the value is from fitting.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import dropwhile
from math import frexp, inf, ldexp, prod
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.bounds import Bounds, is_empty
from nanlint_server.facts.cells import Axes
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array

# The most intervals that are kept for one value.
MOST_CHANNELS = 2**16
# The most that are worked on at once.
MOST_AT_ONCE = 2**20


class Intervals(NamedTuple):
    """Two float64 arrays of one shape, which broadcasts to the value's."""

    low: Array
    high: Array

    @classmethod
    def of(cls, low: Array | float, high: Array | float) -> "Intervals":
        """An end that was worked out as Inf - Inf is open."""
        ends = np.broadcast_arrays(np.asarray(low, np.float64), np.asarray(high, np.float64))
        return cls(np.where(np.isnan(ends[0]), -inf, ends[0]), np.where(np.isnan(ends[1]), inf, ends[1]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def bounds(self) -> Bounds:
        return Bounds(float(self.low.min()), float(self.high.max()), False)

    @property
    def peak(self) -> float:
        return float(self.magnitude.max())

    def __neg__(self) -> "Intervals":
        return Intervals(np.asarray(-self.high), np.asarray(-self.low))

    def plus(self, other: "Intervals") -> "Intervals":
        a, b = _paired(self, other)
        return Intervals.of(a.low + b.low, a.high + b.high)

    def times(self, other: "Intervals") -> "Intervals":
        a, b = _paired(self, other)
        ends = np.array([scaled(x, y) for x in a for y in b])
        return Intervals.of(ends.min(0), ends.max(0))

    def either(self, other: "Intervals") -> "Intervals":
        a, b = _paired(self, other)
        return Intervals.of(np.minimum(a.low, b.low), np.maximum(a.high, b.high))

    def larger(self, other: "Intervals") -> "Intervals":
        a, b = _paired(self, other)
        return Intervals.of(np.maximum(a.low, b.low), np.maximum(a.high, b.high))

    def within(self, other: "Intervals") -> "Intervals":
        a, b = _paired(self, other)
        return Intervals.of(np.clip(a.low, *b), np.clip(a.high, *b))

    def widened(self, relative: float, absolute: Array | float = 0.0) -> "Intervals":
        low, high = self
        return Intervals.of(low - abs(low) * relative - absolute, high + abs(high) * relative + absolute)

    def reshaped(self, shape: Iterable[int]) -> "Intervals":
        sizes = tuple(shape)
        return Intervals(self.low.reshape(sizes), self.high.reshape(sizes))

    def at_rank(self, rank: int) -> "Intervals":
        return self.reshaped((1,) * (rank - self.low.ndim) + self.shape)

    def across(self, axes: Iterable[int]) -> "Intervals":
        """One interval for all the places along these axes, which count from the end."""
        own = tuple(axis for axis in axes if -axis <= self.low.ndim)
        return Intervals.of(self.low.min(own, keepdims=True), self.high.max(own, keepdims=True))

    def hull(self) -> "Intervals":
        return Intervals.of(self.low.min(), self.high.max())

    def columns(self, axis: int = -1) -> "Intervals":
        """A vector, which broadcasts along an axis that counts from the end."""
        return self.across(each for each in range(-self.low.ndim, 0) if each != axis).reshaped([-1])

    def along(self, axis: int, size: int) -> "Intervals":
        """The same, with one interval for each place."""
        low, high = self.columns(axis)
        return Intervals(np.broadcast_to(low, size), np.broadcast_to(high, size))

    def few(self) -> "Intervals":
        """At most MOST_CHANNELS, and without leading axes of size 1."""
        found = self
        for axis in range(-self.low.ndim, 0):
            found = found.across([axis]) if found.low.size > MOST_CHANNELS else found
        return found.reshaped(dropwhile(lambda size: size == 1, found.shape))


ZEROS = Intervals.of(0, 0)
UNBOUNDED = Intervals.of(-inf, inf)


def _paired(a: Intervals, b: Intervals) -> tuple[Intervals, Intervals]:
    """With fewer channels, where a row and a column would broadcast to too many."""
    for axis in range(-max(a.low.ndim, b.low.ndim), 0):
        if a.low.size * b.low.size <= MOST_AT_ONCE or np.broadcast(a.low, b.low).size <= MOST_AT_ONCE:
            break
        a, b = a.across([axis]), b.across([axis])
    return a, b


def around_zero(reach: Array | float) -> Intervals:
    return Intervals.of(-reach, reach)


def gained(gain: Array, by: Intervals) -> Array:
    """A bound on magnitudes, after a product."""
    return around_zero(gain).times(by).high


def scaled(x: Array, factor: Array | float) -> Array:
    """A product in which 0 times Inf is 0."""
    return np.asarray(np.where((x == 0) | (factor == 0), 0, x * factor))


def intervals_of(bounds: Bounds) -> Intervals:
    return UNBOUNDED if is_empty(bounds) else Intervals.of(float(bounds.low), float(bounds.high))


class Ball(NamedTuple):
    """Each row along `axes` is `gain * u + shift`, where `u` has a length of at most `radius`.

    A norm's result has a short row whatever went in. With `order` 1 the length is the sum of the
    magnitudes, which is 1 after a softmax.
    """

    axes: Axes  # they count from the end
    radius: float
    order: int = 2
    gain: Array = np.ones(())
    shift: Intervals = ZEROS

    @property
    def intervals(self) -> Intervals:
        return self.shift.plus(around_zero(scaled(self.gain, self.radius)))


class RowSize(NamedTuple):
    """A statistic that a norm divides by. L is the length of a row of `subject` along `axes`.

    With a positive `power`, the value is at least 0 and at least `factor * L**power - error`. With a negative
    one, its magnitude is at most `gain * factor * L**power + error`. `error` comes from underflow.
    """

    subject: "Envelope"
    axes: Axes
    power: float
    factor: float = 1.0
    error: float = 0.0
    width: float = 1.0  # the most elements in a row
    gain: Array = np.ones(())
    awaits: Shape | None = None  # it has lost the axes, and lines up with the rows only at this shape


class Multiple(NamedTuple):
    """No element's magnitude passes `gain` times that of the same element of `subject`, plus `error`."""

    subject: "Envelope"
    gain: Array = np.ones(())
    error: float = 0.0


class Stored(NamedTuple):
    """A weight, and the type that it is rounded to before it is used.

    One that is computed from another is computed at each reading, so that no copy stays in memory.
    """

    read: Callable[[], Array]
    shape: tuple[int, ...]
    dtype: int
    is_rounded: bool  # it is read as it is used
    cost: int = 0  # the ops that one reading runs

    @classmethod
    def of(cls, elements: Array, dtype: int) -> "Stored":
        return cls(lambda: elements, elements.shape, dtype, dtypes.from_numpy(elements.dtype) == dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def used(self) -> Array:
        return self.read() if self.is_rounded else dtypes.round_to(self.read(), self.dtype)

    def reshaped(self, shape: tuple[int, ...]) -> "Stored":
        return self._replace(read=lambda: self.read().reshape(shape), shape=shape)

    def transposed(self, order: list[int]) -> "Stored":
        shape = tuple(self.shape[axis] for axis in order)
        return self._replace(read=lambda: self.read().transpose(order), shape=shape)


@dataclass(frozen=True, eq=False)
class Envelope:
    """Compared by identity: within one proof, values that share an envelope have the same elements."""

    intervals: Intervals
    ball: Ball | None = None
    size: RowSize | None = None
    stored: Stored | None = None
    widens: "Envelope | None" = None  # the value that this one is an exact copy of
    masked: bool = False  # it may also hold a -Inf that the model means, which the intervals leave out
    inner: float = 0.0  # the largest magnitude that its op holds on the way, in the result's type
    multiple: Multiple | None = None

    @property
    def original(self) -> "Envelope":
        return self.widens or self

    @property
    def bounds(self) -> Bounds:
        return self.intervals.bounds

    @property
    def peak(self) -> float:
        return self.intervals.peak

    @property
    def number(self) -> float | None:
        """The one number that every element is, if there is one."""
        low, high, _ = self.bounds
        return low if low == high and not self.masked else None


def of_ball(ball: Ball) -> Envelope:
    return Envelope(ball.intervals, ball)


def overflow_at(dtype: int) -> float:
    """The least magnitude that rounds to Inf."""
    info = dtypes.FLOATS[dtype]
    return info.largest + ldexp(info.epsilon, frexp(info.largest)[1] - 2)


def rounded_intervals(exact: Intervals, dtype: int) -> Intervals:
    """They hold whether or not a backend rounds. Only a half type's overflow stays a number."""
    near = Intervals(dtypes.round_to(exact.low, dtype), dtypes.round_to(exact.high, dtype))
    if dtypes.BITS[dtype] <= 16:
        far = exact.widened(dtypes.FLOATS[dtype].epsilon)
        near = Intervals(*(np.where(np.isfinite(a), a, b) for a, b in zip(near, far, strict=True)))
    return exact.either(near)


def rounded(exact: Envelope, dtype: int) -> Envelope:
    """What is left of an envelope once each element is rounded to `dtype`."""
    info = dtypes.FLOATS[dtype]
    # Half of the least double would be 0.
    relative, absolute = info.epsilon / 2 + 2.0**-23, max(info.smallest / 2, 1e-300)
    intervals, ball, size = rounded_intervals(exact.intervals.few(), dtype), exact.ball, exact.size
    if ball:
        shift = ball.shift.widened(0, ball.shift.magnitude * relative + absolute).few()
        gain = around_zero(ball.gain).few().high
        ball = ball._replace(radius=ball.radius * (1 + relative), gain=gain, shift=shift)
    if size:
        factor = size.factor * (1 - relative if size.power > 0 else 1 + relative)
        size = size._replace(factor=factor, error=max(size.error + abs(size.error) * relative + absolute, 0))
        if size.power > 0 and (floor := intervals.bounds.low) > 0:
            # A value that is never below `floor` is within this ratio of itself plus the error.
            size = size._replace(factor=size.factor / (1 + size.error / floor), error=0.0)
    if multiple := exact.multiple:
        error = multiple.error * (1 + relative) + absolute
        multiple = multiple._replace(gain=multiple.gain * (1 + relative), error=error)
    return replace(exact, intervals=intervals, ball=ball, size=size, widens=None, multiple=multiple)
