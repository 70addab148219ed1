"""Envelopes of the ops that combine the elements of a row: sums, means, norms and softmax."""

import math
from collections.abc import Callable
from dataclasses import replace

from nanlint_server.facts.cells import Axes
from nanlint_server.facts.envelopes import ZEROS, Ball, Envelope, Intervals, RowSize, rounded
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.elementwise_envelopes import approximate, raised_to
from nanlint_server.ops.proof_step import ProofStep, most_along


def _sizes(shape: Shape | None, axes: Axes) -> list[Dim]:
    return [(shape or ())[axis] for axis in axes]


def _without_axes(step: ProofStep, found: Envelope, axes: Axes) -> Envelope:
    shape = step.op[0].shape or ()
    rank = len(shape)
    if len(step.shapes[0] or ()) == rank:
        return found
    full = found.intervals.at_rank(rank)
    kept = (size for axis, size in enumerate(full.shape, -rank) if axis not in axes)
    whole = tuple(1 if axis in axes else size for axis, size in enumerate(shape, -rank))
    return Envelope(
        full.reshaped(kept), size=found.size and found.size._replace(awaits=whole), inner=found.inner
    )


def _summed(step: ProofStep, x: Envelope, axes: Axes, averages: bool) -> Envelope:
    sizes = _sizes(step.op[0].shape, axes)
    most, fewest = most_along(sizes), math.prod(max(dims.low(size), 0) for size in sizes)
    error, own = step.sum_error(most), tuple(axis for axis in axes if -axis <= len(x.intervals.shape))
    low, high, magnitude = (each.mean(own, keepdims=True) for each in (*x.intervals, x.intervals.magnitude))
    mean = Intervals.of(low, high).widened(0, magnitude * error)
    if (floor := x.bounds.low) >= 0:
        mean = mean.within(Intervals.of(floor * (1 - error), math.inf))
    total = mean.times(Intervals.of(fewest, most))
    size = None
    if x.size and x.size[1:3] == ((), 2) and most and x.size.factor > 0 and error < 1:
        share = 1 / most if averages else 1
        size = RowSize(
            x.size.subject, axes, 2, x.size.factor * share * (1 - error), x.size.error * most * share, most
        )
    partial = float(magnitude.max()) * most * (1 + error)
    if (inner := step.held(partial)) == math.inf:
        mean = total = Intervals.of(0 if floor >= 0 else -math.inf, math.inf)
    return Envelope((mean if fewest else mean.either(ZEROS)) if averages else total, size=size, inner=inner)


def reduced_envelope(
    averages: bool = False, squares: bool = False, root: bool = False
) -> Callable[[ProofStep], Envelope | None]:
    def rule(step: ProofStep) -> Envelope | None:
        axes, x = step.row_axes(), step.operands[0]
        if not axes or step.shapes[0] is None:
            return None
        if squares:
            # Some backends round each square to the result's type.
            x = rounded(raised_to(x, 2), step.op.rounding)
        found = _summed(step, x, axes, averages)
        if root:
            # Backends take the root of a sum that they hold in the result's type.
            total = rounded(found, step.op.rounding)
            found = replace(approximate(step, raised_to(total, 0.5)), inner=max(total.peak, total.inner))
        return _without_axes(step, found, axes)

    return rule


def picked_envelope(step: ProofStep) -> Envelope | None:
    """For an op that gives one element of each row."""
    axes = step.row_axes()
    if axes is None or step.shapes[0] is None or step.op[0].may_be_empty:
        return None
    return _without_axes(step, Envelope(step.operands[0].intervals.across(axes)), axes)


def shares_total(step: ProofStep, terms: float) -> float:
    """The most that the shares of a softmax add up to, before they are rounded."""
    error = step.sum_error(terms)
    return min(1 / (1 - error) if error < 1 else math.inf, max(terms, 1)) * (1 + slack(step.op))


def softmax_envelope(step: ProofStep) -> Envelope | None:
    if not (axes := step.row_axes()):
        return None
    terms = most_along(_sizes(step.op[0].shape, axes))
    inner = step.held(terms * (1 + step.sum_error(terms)))
    return Envelope(Intervals.of(0, 1), Ball(axes, shares_total(step, terms), order=1), inner=inner)
