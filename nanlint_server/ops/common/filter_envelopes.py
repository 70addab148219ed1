"""Envelopes of convolutions. Each tap of the filters is a matrix, which one place's channels go through."""

from functools import reduce
from itertools import product

import numpy as np

from nanlint_server.facts.envelopes import ZEROS, Envelope, Intervals, around_zero
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.product_envelopes import Sums, as_vectors, through_weights
from nanlint_server.ops.proof_step import ProofStep


def _meeting_taps(step: ProofStep, kernel: tuple[int, ...]) -> list[Array]:
    """In a transposed convolution, only taps that lie whole strides apart reach one place."""
    strides, dilations = (step.op.get(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    phases = np.array([
        [tap * dilation % stride for tap, dilation, stride in zip(taps, dilations, strides, strict=True)]
        for taps in product(*map(range, kernel))
    ])  # fmt: skip
    return [(phases == each).all(1) for each in np.unique(phases, axis=0)]


def filtered(step: ProofStep, transposed: bool = False) -> tuple[Sums, int] | None:
    """The sums of each channel with its bias, and the number of their terms."""
    op, stored = step.op, step.operands[1].stored
    if stored is None or op[0].shape is None:
        return None
    groups, kernel = op.get("group"), stored.shape[2:]
    filters = stored.read().reshape(groups, stored.shape[0] // groups, stored.shape[1], -1)
    by_tap = filters.transpose(3, 0, 1, 2) if transposed else filters.transpose(3, 0, 2, 1)
    channels, ball = as_vectors(step.operands[0], -1 - len(kernel), by_tap.shape[1:3])
    # A tap may fall in the padding.
    channels, ball = channels.either(ZEROS), ball and ball._replace(shift=ball.shift.either(ZEROS))
    each = [through_weights(channels, ball, matrices, stored) for matrices in by_tap]
    low, high, size = (
        np.array([(*sums.intervals, sums.size) for sums in each]).reshape(len(each), 3, -1).swapaxes(0, 1)
    )
    meeting = _meeting_taps(step, kernel) if transposed else [np.ones(len(each), bool)]
    intervals = reduce(Intervals.either, (Intervals.of(low[at].sum(0), high[at].sum(0)) for at in meeting))
    sums = Sums(intervals, around_zero(np.max([size[at].sum(0) for at in meeting], 0)).high)
    biased = sums.plus(step.operand(2).intervals.columns())
    return biased.reshaped((-1, *[1] * len(kernel))), len(each) * by_tap.shape[2]


def convolved(step: ProofStep, transposed: bool = False) -> Envelope | None:
    found = filtered(step, transposed)
    return found and found[0].computed(step, found[1])
