"""Envelopes of sums of products. The weights are read once, a piece at a time."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.cells import aligned
from nanlint_server.facts.constants import comparable
from nanlint_server.facts.envelopes import (
    Ball,
    Envelope,
    Intervals,
    Stored,
    around_zero,
    gained,
    scaled,
)
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import release
from nanlint_server.ops.proof_step import ProofStep, most_along

_PIECE = 2**17
# A mapped weight's pages are given back after this many pieces.
_PIECES_HELD = 16


class Sums(NamedTuple):
    """Exact sums of products, and the most that the magnitudes of their terms add up to."""

    intervals: Intervals
    size: Array

    def both(self, other: "Sums") -> "Sums":
        """From two estimates of the same sums."""
        return Sums(
            self.intervals.within(other.intervals),
            around_zero(self.size).within(around_zero(other.size)).high,
        )

    def plus(self, bias: Intervals) -> "Sums":
        return Sums(self.intervals.plus(bias), around_zero(self.size).plus(around_zero(bias.magnitude)).high)

    def times(self, factor: float) -> "Sums":
        return Sums(self.intervals.times(Intervals.of(factor, factor)), scaled(self.size, abs(factor)))

    def reshaped(self, shape: tuple[int, ...]) -> "Sums":
        return Sums(self.intervals.reshaped(shape), self.size.reshape(shape))

    def computed(self, step: ProofStep, terms: float) -> Envelope:
        """As an op gives them, which adds up to `terms` products in any order."""
        error, info = step.sum_error(terms), dtypes.FLOATS[step.sums]
        partial = self.size * (1 + error)
        found = self.intervals.plus(around_zero(self.size * error + terms * info.smallest))
        if step.op.sums_in_half:
            return Envelope(found, inner=float(partial.max()))
        overflows = around_zero(np.where(partial > info.largest, inf, 0))
        return Envelope(found.plus(overflows))


def _pieces(matrices: Array) -> Iterator[tuple[slice, slice, Array]]:
    """Runs of rows or of columns, whichever lie together in memory, in float64."""
    _, rows, columns = matrices.shape
    by_rows = abs(matrices.strides[1]) >= abs(matrices.strides[2])
    length = rows if by_rows else columns
    count = max(_PIECE * length // max(matrices.size, 1), 1)
    for start in range(0, length, count):
        part, whole = slice(start, start + count), slice(None)
        at = (part, whole) if by_rows else (whole, part)
        piece = comparable(matrices[:, at[0], at[1]])
        yield at[0], at[1], piece.astype(np.float64, order="K" if len(matrices) == 1 else "C")
        if (start + count) % (count * _PIECES_HELD) == 0 or start + count >= length:
            release(matrices)


def _times(vectors: Array, piece: Array) -> Array:
    """[groups, V, K] times [groups, K, N]. For so few vectors, BLAS is quicker with each by itself."""
    return np.asarray(vectors[:, :, None] @ piece[:, None])[:, :, 0]


def through_weights(x: Intervals, ball: Ball | None, matrices: Array, weights: Stored) -> Sums:
    """Vectors [groups, K] times matrices [groups, K, N], which hold the elements of `weights`.

    `ball` holds for the vectors, in the same shape. Either may have one group for all.
    """
    estimates = [(x, None), *([(ball.shift, ball)] if ball else [])]
    usable = [(each, ball) for each, ball in estimates if np.isfinite(each).all()]
    groups, _, columns = matrices.shape
    found = Sums(Intervals.of(np.full((groups, columns), -inf), inf), np.full((groups, columns), inf))
    if not usable:
        return found
    centres = np.stack([(each.low + each.high) / 2 for each, _ in usable], 1)
    reaches = np.stack(
        [part for each, _ in usable for part in ((each.high - each.low) / 2, each.magnitude)], 1
    )
    middle, spread = np.zeros((groups, len(usable), columns)), np.zeros((groups, 2 * len(usable), columns))
    lengths = np.zeros((groups, columns))
    for rows, part, piece in _pieces(matrices):
        middle[..., part] += _times(centres[..., rows], piece)
        np.abs(piece, out=piece)
        spread[..., part] += _times(reaches[..., rows], piece)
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
    if weights.is_rounded:
        return found
    info = dtypes.FLOATS[weights.dtype]
    error = found.size * info.epsilon + x.magnitude.sum(-1, keepdims=True) * info.smallest
    return Sums(found.intervals.widened(0, error), found.size + error)


def as_vectors(x: Envelope, axis: int, shape: tuple[int, int]) -> tuple[Intervals, Ball | None]:
    """What holds for each row along an axis, which is cut into [groups, K]."""

    def cut(each: Intervals) -> Intervals:
        return each.along(axis, shape[0] * shape[1]).reshaped(shape)

    ball = x.ball if x.ball and axis in x.ball.axes else None
    return cut(x.intervals), ball and ball._replace(
        gain=cut(around_zero(ball.gain)).high, shift=cut(ball.shift)
    )


def row_times_weights(x: Envelope, weights: Stored) -> Sums:
    """The rows along the last axis times a stack of matrices [..., K, N], as [..., 1, N]."""
    *stack, depth, columns = weights.shape
    matrices = weights.read().reshape(-1, depth, columns)
    return through_weights(*as_vectors(x, -1, (1, depth)), matrices, weights).reshaped((*stack, 1, columns))


def turned(x: Envelope) -> Envelope:
    """With the last two axes swapped."""

    def swapped(each: Intervals) -> Intervals:
        return Intervals(*(end.mT for end in each.at_rank(2)))

    ball = x.ball and x.ball._replace(
        axes=tuple(sorted({-1: -2, -2: -1}.get(axis, axis) for axis in x.ball.axes)),
        gain=aligned(x.ball.gain, 2).mT,
        shift=swapped(x.ball.shift),
    )
    stored = x.stored and x.stored.reshaped((1,) * (2 - len(x.stored.shape)) + x.stored.shape)
    if stored:
        stored = stored.transposed([*range(len(stored.shape) - 2), -1, -2])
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
    terms = gained(around_zero(ball.gain).at_rank(2).across([-2]).high.mT, b.at_rank(2))
    if ball.order == 1:
        reach = ball.radius * terms.max(-2, keepdims=True)
    else:
        reach = ball.radius * np.sqrt(np.square(terms).mean(-2, keepdims=True) * most_along([depth]))
    return _termwise(ball.shift, b, depth).plus(around_zero(reach))


def matrix_sums(a: Envelope, b: Envelope, depth: Dim) -> Sums:
    """The product of two stacks of matrices, whose inner size is `depth`."""
    if b.stored and len(b.stored.shape) == 2:
        return row_times_weights(a, b.stored)
    if a.stored and len(a.stored.shape) == 2:
        return _turned_sums(matrix_sums(turned(b), turned(a), depth))
    found = _termwise(a.intervals, b.intervals, depth)
    if b.stored:
        found = found.both(row_times_weights(a, b.stored))
    elif (weights := turned(a).stored) and len(weights.shape) > 2:
        found = found.both(_turned_sums(row_times_weights(turned(b), weights)))
    if a.ball and -1 in a.ball.axes:
        found = found.both(_by_row_length(a.ball, b.intervals, depth))
    if (ball := turned(b).ball) and -1 in ball.axes:
        found = found.both(_turned_sums(_by_row_length(ball, turned(a).intervals, depth)))
    return found


def _without(sums: Sums, axis: int) -> Sums:
    """Without the axis that a vector was given, to make it a matrix."""
    intervals, size = (each.at_rank(2) for each in (sums.intervals, around_zero(sums.size)))
    return Sums(Intervals(*(end.squeeze(axis) for end in intervals)), size.high.squeeze(axis))


def matrix_product_envelope(step: ProofStep) -> Envelope | None:
    """`alpha * A @ B + beta * C`, where attributes may turn A and B."""
    op, left, right = step.op, step.op[0].shape, step.op[1].shape
    if not left or not right:
        return None
    turns_a, turns_b = len(left) > 1 and op.get("transA"), len(right) == 1 or op.get("transB")
    a, b = (turned(x) if turns else x for x, turns in zip(step.operands, (turns_a, turns_b), strict=False))
    sizes = left[-2 if turns_a else -1], right[-1 if turns_b else -2]
    depth = next((size for size in sizes if isinstance(size, int)), sizes[0])
    product, terms, beta = matrix_sums(a, b, depth), most_along([depth]), op.get("beta", 1.0)
    if 1 in (len(left), len(right)):
        product = _without(product, -1 if len(right) == 1 else -2)
        product = product.reshaped(()) if len(left) == len(right) else product
    bias = step.operand(2).intervals.times(Intervals.of(beta, beta))
    found = product.times(op.get("alpha", 1.0)).plus(bias).computed(step, terms)
    return replace(found, inner=max(found.inner, product.computed(step, terms).inner))
