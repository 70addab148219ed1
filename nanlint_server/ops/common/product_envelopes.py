"""Envelopes of sums of products. The weights are read once, a piece at a time."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.cells import aligned
from nanlint_server.facts.envelopes import ZEROS, Ball, Envelope, Intervals, Stored, scaled
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import release
from nanlint_server.ops.proof_step import ProofStep, most_along

_PIECE = 2**17


class Sums(NamedTuple):
    """Exact sums of products, and the most that the magnitudes of their terms add up to."""

    intervals: Intervals
    size: Array

    def both(self, other: "Sums") -> "Sums":
        """From two estimates of the same sums."""
        return Sums(self.intervals.within(other.intervals), np.minimum(self.size, other.size))

    def plus(self, bias: Intervals) -> "Sums":
        return Sums(self.intervals.plus(bias), self.size + bias.magnitude)

    def times(self, factor: float) -> "Sums":
        return Sums(self.intervals.times(Intervals.of(factor, factor)), scaled(self.size, abs(factor)))

    def reshaped(self, shape: tuple[int, ...]) -> "Sums":
        return Sums(self.intervals.reshaped(shape), self.size.reshape(shape))

    def computed(self, step: ProofStep, terms: float) -> Envelope:
        """As an op gives them, which adds up to `terms` products in any order."""
        error, info = step.sum_error(terms), dtypes.FLOATS[step.sums]
        partial = self.size * (1 + error)
        found = self.intervals.widened(0, self.size * error + terms * info.smallest)
        if step.sums == step.op.rounding and dtypes.BITS[step.sums] == 16:
            return Envelope(found, inner=float(partial.max()))
        overflows = partial > info.largest
        return Envelope(
            Intervals.of(np.where(overflows, -inf, found.low), np.where(overflows, inf, found.high))
        )


def _pieces(matrices: Array) -> Iterator[tuple[slice, slice, Array]]:
    """Runs of rows or of columns, whichever lie together in memory, in float64."""
    _, rows, columns = matrices.shape
    by_rows = abs(matrices.strides[1]) >= abs(matrices.strides[2])
    length = rows if by_rows else columns
    count = max(_PIECE * length // max(matrices.size, 1), 1)
    for start in range(0, length, count):
        part, whole = slice(start, start + count), slice(None)
        at = (part, whole) if by_rows else (whole, part)
        piece = matrices[:, at[0], at[1]]
        yield at[0], at[1], piece.astype(np.float64)
        release(piece)


def through_weights(x: Intervals, ball: Ball | None, weights: Stored) -> Sums:
    """Vectors [groups, K] times matrices [groups, K, N]. `ball` holds for the vectors, in the same shape."""
    estimates = [(x, None), *([(ball.shift, ball)] if ball else [])]
    usable = [(each, ball) for each, ball in estimates if np.isfinite(each).all()]
    groups, _, columns = weights.elements.shape
    found = Sums(Intervals.of(np.full((groups, columns), -inf), inf), np.full((groups, columns), inf))
    if not usable:
        return found
    centres = np.stack([(each.low + each.high) / 2 for each, _ in usable], 1)
    reaches = np.stack(
        [part for each, _ in usable for part in ((each.high - each.low) / 2, each.magnitude)], 1
    )
    middle, spread = np.zeros((groups, len(usable), columns)), np.zeros((groups, 2 * len(usable), columns))
    lengths = np.zeros((groups, columns))
    for rows, part, piece in _pieces(weights.elements):
        middle[..., part] += centres[..., rows] @ piece
        np.abs(piece, out=piece)
        spread[..., part] += reaches[..., rows] @ piece
        if ball and ball.order == 2:
            lengths[:, part] += (np.square(ball.gain[:, None, rows]) @ np.square(piece, out=piece))[:, 0]
        elif ball:
            lengths[:, part] = np.maximum(lengths[:, part], (piece * ball.gain[:, rows, None]).max(1))
    for index, (_, its_ball) in enumerate(usable):
        reach = its_ball.radius * lengths ** (1 / its_ball.order) if its_ball else 0
        centre, half, size = middle[:, index], spread[:, 2 * index] + reach, spread[:, 2 * index + 1] + reach
        found = found.both(
            Sums(Intervals.of(centre - half, centre + half), np.where(np.isnan(size), inf, size))
        )
    if weights.dtype == dtypes.from_numpy(weights.elements.dtype):
        return found
    info = dtypes.FLOATS[weights.dtype]
    error = found.size * info.epsilon + x.magnitude.sum(-1, keepdims=True) * info.smallest
    return Sums(found.intervals.widened(0, error), found.size + error)


def row_times_weights(x: Envelope, weights: Stored) -> Sums:
    """The rows along the last axis times one matrix [K, N], as a vector [N]."""
    depth, columns = weights.elements.shape
    ball = x.ball if x.ball and -1 in x.ball.axes else None
    if ball:
        gain = Intervals(ball.gain, ball.gain).along(-1, depth).high[None]
        ball = ball._replace(gain=gain, shift=ball.shift.along(-1, depth).reshaped((1, depth)))
    vector = x.intervals.along(-1, depth).reshaped((1, depth))
    return through_weights(vector, ball, weights._replace(elements=weights.elements[None])).reshaped(
        (columns,)
    )


def turned(x: Envelope) -> Envelope:
    """With the last two axes swapped."""

    def swapped(each: Intervals) -> Intervals:
        return Intervals(*(end.mT for end in each.at_rank(2)))

    ball = x.ball and x.ball._replace(
        axes=tuple(sorted({-1: -2, -2: -1}.get(axis, axis) for axis in x.ball.axes)),
        gain=aligned(x.ball.gain, 2).mT,
        shift=swapped(x.ball.shift),
    )
    stored = x.stored and x.stored._replace(elements=x.stored.elements.mT)
    return Envelope(swapped(x.intervals), ball, stored=stored)


def _turned_sums(sums: Sums) -> Sums:
    return Sums(turned(Envelope(sums.intervals)).intervals, aligned(sums.size, 2).mT)


def _termwise(a: Intervals, b: Intervals, depth: Dim) -> Sums:
    """From the intervals alone. All the rows of `a` count as one."""
    terms = turned(Envelope(a.at_rank(2).across([-2]))).intervals.times(b.at_rank(2))
    low, high, size = (each.mean(-2, keepdims=True) for each in (*terms, terms.magnitude))
    most = most_along([depth])
    return Sums(
        Intervals.of(low, high).times(Intervals.of(max(dims.low(depth), 0), most)), scaled(size, most)
    )


def _by_row_length(ball: Ball, b: Intervals, depth: Dim) -> Sums:
    gains = Intervals(ball.gain, ball.gain).at_rank(2).across([-2]).high.mT
    terms = scaled(b.at_rank(2).magnitude, gains)
    if ball.order == 1:
        reach = ball.radius * terms.max(-2, keepdims=True)
    else:
        reach = ball.radius * np.sqrt(np.square(terms).mean(-2, keepdims=True) * most_along([depth]))
    return _termwise(ball.shift, b, depth).plus(ZEROS.widened(0, reach))


def matrix_sums(a: Envelope, b: Envelope, depth: Dim) -> Sums:
    """The product of two stacks of matrices, whose inner size is `depth`."""
    if b.stored and b.stored.elements.ndim == 2:
        return row_times_weights(a, b.stored)
    if a.stored and a.stored.elements.ndim == 2:
        return row_times_weights(turned(b), a.stored._replace(elements=a.stored.elements.T)).reshaped((-1, 1))
    found = _termwise(a.intervals, b.intervals, depth)
    if a.ball and -1 in a.ball.axes:
        found = found.both(_by_row_length(a.ball, b.intervals, depth))
    if (ball := turned(b).ball) and -1 in ball.axes:
        found = found.both(_turned_sums(_by_row_length(ball, turned(a).intervals, depth)))
    return found


def matrix_product_envelope(step: ProofStep) -> Envelope | None:
    """`alpha * A @ B + beta * C`, where attributes may turn A and B."""
    op = step.op
    if any(len(op[slot].shape or ()) < 2 for slot in (0, 1)):
        return None
    a, b = (
        turned(step.operands[slot]) if op.get("trans" + "AB"[slot]) else step.operands[slot]
        for slot in (0, 1)
    )
    sizes = [
        (op[slot].shape or ())[-2 if slot != bool(op.get("trans" + "AB"[slot])) else -1] for slot in (0, 1)
    ]
    depth = next((size for size in sizes if isinstance(size, int)), sizes[0])
    product, terms, beta = matrix_sums(a, b, depth), most_along([depth]), op.get("beta", 1.0)
    bias = step.operand(2).intervals.times(Intervals.of(beta, beta))
    found = product.times(op.get("alpha", 1.0)).plus(bias).computed(step, terms)
    return replace(found, inner=max(found.inner, product.computed(step, terms).inner))


def convolved(step: ProofStep, transposed: bool = False) -> Envelope | None:
    """Each channel's interval, with the 0 of the padding, through every tap of the filters."""
    op, stored = step.op, step.operands[1].stored
    if stored is None or op[0].shape is None or not stored.elements.size:
        return None
    filters, groups, spatial = stored.elements, op.get("group"), stored.elements.ndim - 2
    taps = filters[0, 0].size
    if transposed:
        inputs, outputs = len(filters), filters.shape[1] * groups
        by_tap = filters.reshape(groups, inputs // groups, -1, taps).swapaxes(2, 3)
        matrices: Array = by_tap.reshape(groups, -1, outputs // groups)
    else:
        inputs, outputs = filters.shape[1] * groups, len(filters)
        matrices = filters.reshape(groups, outputs // groups, -1).mT
    channels = step.operands[0].intervals.along(-1 - spatial, inputs).either(ZEROS)
    vectors = Intervals(*(np.repeat(end, taps) for end in channels)).reshaped((groups, -1))
    sums = through_weights(vectors, None, stored._replace(elements=matrices)).reshaped((outputs,))
    biased = sums.plus(step.operand(2).intervals.along(-1, outputs))
    return biased.reshaped((outputs, *[1] * spatial)).computed(step, matrices.shape[1])
