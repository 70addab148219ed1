"""Envelopes of the ops that work on one element at a time. They also follow a norm that is spelt out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from math import inf

import numpy as np

from nanlint_server.facts.envelopes import (
    ZEROS,
    Ball,
    Envelope,
    Intervals,
    Multiple,
    RowSize,
    around_zero,
    gained,
    overflow_at,
    rounded,
    rounded_intervals,
    scaled,
)
from nanlint_server.facts.fact import ABSENT
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.exactness import holds_all
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.proof_step import ProofStep, same_rows

# The lowest that x times a gate between 0 and 1 goes, and the gate's own error times x.
_DIP = -0.376
# onnxruntime's tanh can pass -1 in its last bit, which makes the gate of a negative number negative.
_GATE_ERROR = 1e-5


def ball_of(step: ProofStep, slot: int) -> Ball | None:
    """An operand's ball, unless broadcasting repeats the elements of its rows."""
    ball = step.operands[slot].ball
    return ball if ball and same_rows(step.op[slot].shape, step.shapes[0], ball.axes) else None


def shifted(x: Envelope, by: Intervals) -> Envelope:
    ball = x.ball and x.ball._replace(shift=x.ball.shift.plus(by))
    size, least = x.size, min(by.bounds.low, 1)
    # An epsilon makes up for what has underflowed, and what is left of it for the rounding of this sum.
    size = size._replace(error=size.error - least) if size and size.power > 0 and least >= 0 else None
    return Envelope(x.intervals.plus(by), ball, size)


def multiplied(x: Envelope, by: Intervals) -> Envelope:
    ball, size, (least, most, _) = x.ball, x.size, by.bounds
    if ball:
        ball = ball._replace(gain=gained(ball.gain, by), shift=ball.shift.times(by))
    if size and size.power < 0 and by.peak < inf:
        gain = gained(size.gain, by if size.awaits is None else by.hull())
        size = size._replace(gain=gain, error=size.error * by.peak)
    elif size and 0 < least <= most < inf:
        size = size._replace(factor=size.factor * least, error=size.error * least)
    else:
        size = None
    return Envelope(x.intervals.times(by), ball, size)


def _leading(step: ProofStep, slots: tuple[int, int] = (0, 1)) -> tuple[Envelope, Envelope]:
    """Two operands that may change places. The first is the one of which more is known."""
    a, b = (replace(step.operands[slot], ball=ball_of(step, slot)) for slot in slots)
    return (b, a) if (b.ball or b.size) and not (a.ball or a.size) else (a, b)


def sum_envelope(step: ProofStep) -> Envelope:
    a, b = _leading(step)
    return shifted(a, b.intervals)


def added(step: ProofStep, terms: Sequence[Intervals]) -> Envelope:
    """Terms that are added in any order, each time at any width from the result's up."""
    size = reduce(Intervals.plus, (_magnitudes(each) for each in terms)).high
    error = size * (len(terms) - 1) * dtypes.FLOATS[step.op.rounding].epsilon / 2
    return Envelope(reduce(Intervals.plus, terms).widened(0, error), inner=float((size + error).max()))


def terms_envelope(averages: bool) -> Callable[[ProofStep], Envelope]:
    def rule(step: ProofStep) -> Envelope:
        total = added(step, [each.intervals for each in step.operands])
        if not averages or total.inner >= overflow_at(step.op.rounding):
            return total
        share = Intervals.of(1 / len(step.operands), 1 / len(step.operands))
        share = share.widened(dtypes.FLOATS[step.op.rounding].epsilon)
        return Envelope(total.intervals.times(share), inner=total.inner)

    return rule


def difference_envelope(step: ProofStep) -> Envelope:
    return shifted(replace(step.operands[0], ball=ball_of(step, 0)), -step.operands[1].intervals)


def negated_envelope(step: ProofStep) -> Envelope:
    return multiplied(step.operands[0], Intervals.of(-1, -1))


def _magnitudes(x: Intervals) -> Intervals:
    return Intervals.of(np.maximum(np.maximum(x.low, -x.high), 0), x.magnitude)


def absolute_envelope(step: ProofStep) -> Envelope:
    return Envelope(_magnitudes(step.operands[0].intervals))


def _inverse(x: Intervals) -> Intervals:
    has_zero = (x.low <= 0) & (x.high >= 0)
    return Intervals.of(np.where(has_zero, -inf, 1 / x.high), np.where(has_zero, inf, 1 / x.low))


def raised_to(x: Envelope, exponent: float) -> Envelope:
    low, high = x.intervals
    is_whole = exponent % 1 == 0
    if is_whole and exponent % 2:
        intervals = Intervals.of(low ** abs(exponent), high ** abs(exponent))
    else:
        base = _magnitudes(x.intervals) if is_whole else Intervals.of(np.maximum(low, 0), np.maximum(high, 0))
        intervals = Intervals.of(base.low ** abs(exponent), base.high ** abs(exponent))
    size = x.size
    if exponent == 2:
        size = RowSize(x.original, (), 2)
    elif size and size.power > 0 and (not size.error or 0 < exponent <= 1):
        factor, error = np.power([size.factor, size.error], exponent).tolist()
        size = size._replace(power=size.power * exponent, factor=factor, error=size.error and error)
        size = size if 0 < factor < inf else None
    else:
        size = None
    return Envelope(_inverse(intervals) if exponent < 0 else intervals, size=size)


def approximate(step: ProofStep, exact: Envelope) -> Envelope:
    """With room for a function that is not correctly rounded."""
    size, error = exact.size, slack(step.op)
    if size:
        size = size._replace(factor=size.factor * (1 - error if size.power > 0 else 1 + error))
    return Envelope(exact.intervals.widened(error), size=size)


def to_the_power(exponent: float) -> Callable[[ProofStep], Envelope]:
    return lambda step: approximate(step, raised_to(step.operands[0], exponent))


def power_envelope(step: ProofStep) -> Envelope | None:
    exponent = step.operands[1].number
    return to_the_power(exponent)(step) if exponent and abs(exponent) <= 64 else None


def _over_own_size(step: ProofStep, slot: int, inverse: Envelope) -> Envelope | None:
    """An operand times the inverse of the length of its own rows."""
    x, size = step.operands[slot], inverse.size
    if not size or size.power != -1 or size.awaits is not None:
        return None
    part = Multiple(x.original) if x.original is size.subject else x.multiple
    if (
        not part
        or part.subject is not size.subject
        or not same_rows(step.op[slot].shape, step.shapes[0], size.axes)
    ):
        return None
    # Times an inverse of 0, an Inf is NaN.
    largest = min(
        size.subject.peak, dtypes.FLOATS[step.op[slot].dtype].largest if x.original is size.subject else inf
    )
    error = scaled(part.gain, largest * size.error).max() + scaled(np.array(part.error), inverse.peak)
    ball = Ball(
        size.axes, size.factor, gain=gained(size.gain, around_zero(part.gain)), shift=around_zero(error)
    )
    return Envelope(x.intervals.times(inverse.intervals).within(ball.intervals), ball)


def _as_multiple(step: ProofStep) -> Multiple | None:
    """Some norms apply the gain before they divide."""
    for slot, other in ((0, 1), (1, 0)):
        if step.op[other].is_constant and step.op[slot].shape == step.shapes[0]:
            return Multiple(step.operands[slot].original, step.operands[other].intervals.magnitude)
    return None


def product_envelope(step: ProofStep) -> Envelope:
    first, second = step.operands
    if first.original is second.original:
        return raised_to(first, 2)
    a, b = _leading(step)
    found = _over_own_size(step, 0, second) or _over_own_size(step, 1, first) or multiplied(a, b.intervals)
    return replace(found, multiple=_as_multiple(step))


def quotient_envelope(step: ProofStep) -> Envelope:
    """Some backends multiply by an inverse."""
    x, inverse = step.operands[0], approximate(step, raised_to(step.operands[1], -1))
    if unit := _over_own_size(step, 0, inverse):
        return unit
    if inverse.size:
        return multiplied(inverse, x.intervals)
    return multiplied(replace(x, ball=ball_of(step, 0)), inverse.intervals)


def largest_envelope(step: ProofStep) -> Envelope:
    size = next((each.size for each in step.operands if each.size and each.size.power > 0), None)
    return Envelope(reduce(Intervals.larger, (each.intervals for each in step.operands)), size=size)


def smallest_envelope(step: ProofStep) -> Envelope:
    return Envelope(-reduce(Intervals.larger, (-each.intervals for each in step.operands)))


def clipped_envelope(step: ProofStep) -> Envelope:
    """Without a limit, some backends clip at the largest float."""
    op, x, size = step.op, step.operands[0], step.operands[0].size
    largest = dtypes.FLOATS[dtypes.FLOAT if op.version < 11 else op.dtypes[0]].largest
    floor, ceiling = (
        step.operands[slot].intervals.hull()
        if op[slot] is not ABSENT
        else Intervals.of(op.get(name), op.get(name))
        if op.given(slot, name)
        else Intervals.of(*ends)
        for slot, name, ends in ((1, "min", (-inf, -largest)), (2, "max", (largest, inf)))
    )
    if size and size.power > 0 and x.bounds.high > (lowest := ceiling.bounds.low):
        longest = np.float64(size.subject.peak) * size.width**0.5
        size = size._replace(factor=min(size.factor, float(max(lowest, 0) / longest**size.power)))
    is_size = size and size.power > 0 and size.factor > 0
    return Envelope(-(-x.intervals.larger(floor)).larger(-ceiling), size=size if is_size else None)


def chosen_envelope(step: ProofStep) -> Envelope:
    a, b = _leading(step, (1, 2))
    ball = a.ball and a.ball._replace(shift=a.ball.shift.either(b.intervals))
    return Envelope(a.intervals.either(b.intervals), ball)


def converted(x: Envelope, source: int, target: int) -> Envelope:
    """A value in another float type."""
    if holds_all(target, source):
        return replace(x, widens=x.original, inner=0.0)
    stored = x.stored._replace(dtype=target, is_rounded=False) if x.stored and x.stored.is_rounded else None
    found = replace(x, stored=stored, inner=0.0, multiple=Multiple(x.original))
    # Some casts go through float32, which rounds twice.
    return rounded(rounded(found, dtypes.FLOAT) if source == dtypes.DOUBLE else found, target)


def rising_intervals(step: ProofStep, x: Intervals, error: float = 1e-6) -> Intervals:
    """For an op of one operand that only rises or only falls. `error` is that of runtimes' approximations."""
    kernel = step.op.entry.kernel
    assert kernel
    a, b = (kernel(KernelCall(step.op.operation, step.op.opsets), end) for end in x)
    return Intervals.of(np.minimum(a, b), np.maximum(a, b)).widened(slack(step.op), error)


def rectified_envelope(step: ProofStep) -> Envelope:
    """For an op that is linear or monotonic on each side of 0."""
    x = step.operands[0].intervals
    sides = (Intervals.of(*np.minimum(x, 0)), Intervals.of(*np.maximum(x, 0)))
    error = 1e-6 * max(abs(step.op.get("alpha") * step.op.get("gamma", 1)), 1)
    return Envelope(reduce(Intervals.either, (rising_intervals(step, side, error) for side in sides)))


def sloped_envelope(step: ProofStep) -> Envelope:
    """x above 0, and x times the second operand below."""
    x, slope = (each.intervals for each in step.operands)
    return Envelope(x.larger(ZEROS).either((-(-x).larger(ZEROS)).times(slope)))


def gated_intervals(step: ProofStep, x: Intervals) -> Intervals:
    """x times a gate between 0 and 1, as in GELU."""
    found = x.either(ZEROS).widened(slack(step.op))
    return Intervals.of(np.maximum(found.low, _DIP), np.maximum(found.high, _GATE_ERROR))


def gated_envelope(step: ProofStep) -> Envelope | None:
    """A second operand is a bias, which is added first."""
    if not 1 <= step.op.get("alpha", 1) < inf:
        return None
    x = step.operands[0].intervals
    if step.op[1] is ABSENT:
        return Envelope(gated_intervals(step, x))
    biased = rounded_intervals(x.plus(step.operands[1].intervals), step.op.rounding)
    return Envelope(gated_intervals(step, biased), inner=biased.peak)
