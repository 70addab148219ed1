"""The envelope of an einsum of two operands, which is a matrix product once their axes are in order."""

import math
from collections.abc import Sequence

import numpy as np

from nanlint_server.facts.envelopes import Envelope, Intervals, around_zero
from nanlint_server.ir import dims
from nanlint_server.ops.common.einsums import Term, lettered
from nanlint_server.ops.common.product_envelopes import Sums, matrix_sums, row_times_weights, turned
from nanlint_server.ops.proof_step import ProofStep, most_along


def _arranged(x: Intervals, term: Term, order: Term) -> Intervals:
    """With an axis for each letter of `order`. The other axes of `term` count as one."""
    x = x.at_rank(len(term)).across(
        axis for axis, letter in enumerate(term, -len(term)) if letter not in order
    )
    axes = sorted(range(len(term)), key=lambda axis: order.index(term[axis]) if term[axis] in order else -1)
    shape = [x.shape[term.index(letter)] if letter in term else 1 for letter in order]
    return Intervals(*(end.transpose(axes).reshape(shape) for end in x))


def _as_rows(x: Envelope, term: Term, kept: Term, summed: Term, sizes: tuple[int, ...] | None) -> Envelope:
    """As [*kept, 1, all that is summed]. `sizes` are those of the summed axes."""

    def rows(each: Intervals) -> Intervals:
        found = _arranged(each, term, [*kept, *summed])
        outer = found.shape[: len(kept)]
        if len(summed) > 1 and sizes and not kept:
            found = Intervals(*(np.broadcast_to(end, sizes) for end in found))
        elif len(summed) > 1:
            found = found.across(range(-len(summed), 0))
        return found.reshaped((*outer, 1, -1))

    ball = x.ball
    if not ball or not summed or any(term.index(letter) - len(term) not in ball.axes for letter in summed):
        return Envelope(rows(x.intervals))
    gain = rows(around_zero(ball.gain)).high
    return Envelope(rows(x.intervals), ball._replace(axes=(-1,), gain=gain, shift=rows(ball.shift)))


def _weighted(
    x: Envelope, weights: Envelope, terms: Sequence[Term], summed: Term, result: Term
) -> Sums | None:
    stored, free = weights.stored, [letter for letter in result if letter in terms[1]]
    if stored is None or set(free) & set(terms[0]):
        return None
    stored = stored.transposed([terms[1].index(letter) for letter in (*summed, *free)])
    inner, outer = stored.shape[: len(summed)], iter(stored.shape[len(summed) :])
    sums = row_times_weights(
        _as_rows(x, terms[0], (), summed, inner),
        stored.reshaped((math.prod(inner), stored.size // math.prod(inner))),
    )
    return sums.reshaped(tuple(next(outer) if letter in free else 1 for letter in result))


def einsum_envelope(step: ProofStep) -> Envelope | None:
    op, shapes = step.op, [known.shape for known in step.op.operands]
    if len(shapes) != 2 or None in (*shapes, step.shapes[0]):
        return None
    terms, result = lettered(op.get("equation"), [len(shape or ()) for shape in shapes])
    left, right = (
        dict(zip(term, shape or (), strict=True)) for term, shape in zip(terms, shapes, strict=True)
    )
    summed = [letter for letter in left | right if letter not in result]
    has_diagonal = len(left) + len(right) < sum(map(len, terms))
    if has_diagonal or any(left.get(letter) != right.get(letter) for letter in summed):
        return None
    (a, b), sizes = step.operands, [left[letter] for letter in summed]
    sums = _weighted(a, b, terms, summed, result) or _weighted(b, a, terms[::-1], summed, result)
    if sums is None:
        depth = sizes[0] if len(sizes) == 1 else dims.product(sizes)
        if len(sizes) > 1 and not isinstance(depth, int):
            return None
        rows, columns = (
            _as_rows(x, term, result, summed, None) for x, term in zip((a, b), terms, strict=True)
        )
        found = matrix_sums(rows, turned(columns), depth)
        sums = found.reshaped(found.intervals.shape[:-2])
    return sums.computed(step, most_along(sizes))
