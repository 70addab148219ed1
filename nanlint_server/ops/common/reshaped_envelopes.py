"""What a reshape leaves of an envelope. Runs of axes that hold the same elements on both sides are paired."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.envelopes import MOST_AT_ONCE, Envelope, Intervals, around_zero
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape, TooComplex


class _AxisRun(NamedTuple):
    before: Shape
    after: Shape


def _leading_runs(before: Shape, after: Shape) -> tuple[list[_AxisRun], _AxisRun]:
    """The shortest runs from the first axis on, and what is left."""
    runs: list[_AxisRun] = []
    with suppress(TooComplex):
        while True:
            counts = {dims.product(after[:count]): count for count in range(len(after), 0, -1)}
            pairs = ((own, counts.get(dims.product(before[:own]), 0)) for own in range(1, len(before) + 1))
            ones = int(before[:1] == (1,)), int(after[:1] == (1,))
            old, new = ones if any(ones) else next((pair for pair in pairs if pair[1]), (0, 0))
            if not old + new:
                break
            runs.append(_AxisRun(before[:old], after[:new]))
            before, after = before[old:], after[new:]
    return runs, _AxisRun(before, after)


def _runs(before: Shape, after: Shape) -> list[_AxisRun]:
    last, rest = _leading_runs(before[::-1], after[::-1])
    first, middle = _leading_runs(rest.before[::-1], rest.after[::-1])
    return [*first, middle, *(_AxisRun(old[::-1], new[::-1]) for old, new in reversed(last))]


def _regrouped(x: Intervals, runs: list[_AxisRun]) -> Intervals:
    end = 0
    x = x.at_rank(sum(len(run.before) for run in runs))
    for before, after in runs:
        start, stop = end, end + len(before)
        old, new, end = dims.static(before), dims.static(after), start + len(after)
        head, own, tail = x.shape[:start], x.shape[start:stop], x.shape[stop:]
        if math.prod(own) > 1 and old and new and math.prod(head + old + tail) <= MOST_AT_ONCE:
            x = Intervals(
                *(np.broadcast_to(each, head + old + tail).reshape(head + new + tail) for each in x)
            )
        else:
            x = x.across(range(start - len(x.shape), stop - len(x.shape))).reshaped(
                head + (1,) * len(after) + tail
            )
    return x.few()


def reshaped_envelope(x: Envelope, before: Shape, after: Shape) -> Envelope:
    runs, ball, size = _runs(before, after), x.ball, x.size
    if ball:
        # A part of a short row is short too, so a run that also holds other axes is only left out.
        axes: list[int] = []
        old, new = -len(before), -len(after)
        for run in runs:
            if run.before and all(
                axis in ball.axes or before[axis] == 1 for axis in range(old, old + len(run.before))
            ):
                axes += range(new, new + len(run.after))
            old, new = old + len(run.before), new + len(run.after)
        gain, shift = (_regrouped(each, runs) for each in (around_zero(ball.gain), ball.shift))
        ball = ball._replace(axes=tuple(axes), gain=gain.high, shift=shift) if axes else None
    size = size._replace(awaits=None) if size and size.awaits == after else None
    return Envelope(_regrouped(x.intervals, runs), ball, size)
