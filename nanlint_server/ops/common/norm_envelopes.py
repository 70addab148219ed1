"""Envelopes of the fused norms. Their rows have length √width at most before the gain and the bias."""

import math
from collections.abc import Callable
from dataclasses import replace

from nanlint_server.facts.cells import Axes
from nanlint_server.facts.envelopes import UNBOUNDED, ZEROS, Ball, Envelope, Intervals, around_zero, of_ball
from nanlint_server.facts.shapes import stretches_to
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.elementwise_envelopes import multiplied, raised_to, shifted
from nanlint_server.ops.common.norms import has_guard, underflow_gain
from nanlint_server.ops.common.row_envelopes import shares_total
from nanlint_server.ops.proof_step import ProofStep, most_along

# onnxruntime keeps a running variance in rows that are narrower than this.
VECTOR_WIDTH = 8


def normalised(
    step: ProofStep, rows: Envelope, axes: Axes, width: float, centred: bool, gain: Intervals, bias: Intervals
) -> Envelope | None:
    op = step.op
    if not has_guard(step.op):
        return None
    radius = math.sqrt(width * shares_total(step, width))
    if centred and width < VECTOR_WIDTH:
        # As in `norms.with_running_variance`.
        last_bit = min(rows.peak, dtypes.FLOATS[op.rounding].largest) * dtypes.FLOATS[dtypes.FLOAT].epsilon
        radius *= 2 * max(last_bit / math.sqrt(op.get("epsilon") * max(width, 1)), 1)
    radius *= underflow_gain(op)
    # Some backends round the unit row to the type of the operand or of the result before they apply the gain.
    types = {op.rounding, op.environment.effective(op[0].dtype)} & dtypes.ARITHMETIC_FLOATS
    unit = of_ball(Ball(axes, radius * (1 + 2 * max(dtypes.FLOATS[each].epsilon for each in types))))
    gained = multiplied(unit, gain)
    squares = step.held(4 * width * rows.peak * rows.peak)
    found = shifted(gained, bias.widened(slack(op)))
    return Envelope(found.intervals, found.ball, inner=max(squares, gained.peak, rows.inner))


def statistics(step: ProofStep, rows: Envelope, width: float) -> tuple[Envelope, Envelope | None]:
    """The mean of each row, which is 0 if it is not centred, and the inverse of its spread."""
    size = rows.peak * (1 + step.sum_error(width))
    mean = Envelope(ZEROS.widened(0, size if step.held(size * width) < math.inf else math.inf))
    if not has_guard(step.op):
        return mean, None
    return mean, Envelope(Intervals.of(0, step.op.get("epsilon") ** -0.5).widened(slack(step.op)))


def norm_envelope(centred: bool) -> Callable[[ProofStep], list[Envelope | None]]:
    """For a norm over the last axes, whose operands are the rows, a gain and perhaps a bias."""

    def rule(step: ProofStep) -> list[Envelope | None]:
        axes, shape = step.row_axes(), step.op[0].shape
        if not axes or shape is None:
            return []
        rows, width = Envelope(step.operands[0].intervals), most_along([shape[axis] for axis in axes])
        gain, bias = (_on_last_axes(step, slot, len(axes)) for slot in (1, 2))
        mean, inverse = statistics(step, rows, width)
        return [normalised(step, rows, axes, width, centred, gain, bias), *[mean] * centred, inverse]

    return rule


def _for_each_channel(step: ProofStep, slot: int) -> Intervals:
    given, shape = step.operands[slot].intervals, step.op[0].shape or ()
    return given.reshaped((-1, *[1] * (len(shape) - 2))) if given.shape == shape[1:2] else given.hull()


def group_norm_envelope(step: ProofStep) -> Envelope | None:
    """Without `num_groups`, each channel is a group."""
    op, rows = step.op, Envelope(step.operands[0].intervals)
    if len(shape := op[0].shape or ()) < 2 or not has_guard(step.op):
        return None
    width = most_along(shape[1:]) / groups if (groups := op.get("num_groups")) else most_along(shape[2:])
    # Runtimes fold the mean into the bias, which costs the last bits of the largest element.
    lost = min(4 * dtypes.FLOATS[dtypes.FLOAT].epsilon * rows.peak / math.sqrt(op.get("epsilon")), 1)
    gain, bias = _for_each_channel(step, 1).widened(lost), _for_each_channel(step, 2)
    return normalised(step, rows, tuple(range(2 - len(shape), 0)), width, True, gain, bias)


def batch_norm_envelope(step: ProofStep) -> Envelope | None:
    """Runtimes fold the statistics into a gain and a bias, which they may round to the result's type."""
    op, x = step.op, step.operands[0].intervals
    if op.get("training_mode") or len(op.dtypes) > 1 or len(op[0].shape or ()) < 2:
        return None
    scale, bias, mean, variance = (_for_each_channel(step, slot) for slot in range(1, 5))
    spread = variance.plus(Intervals.of(op.get("epsilon"), op.get("epsilon")))
    gain = scale.times(raised_to(Envelope(spread), -0.5).intervals)
    info = dtypes.FLOATS[op.rounding]
    parts = around_zero(x.magnitude).plus(around_zero(mean.magnitude))
    size = parts.times(gain).plus(bias).magnitude
    error = around_zero(size * (2 * info.epsilon + slack(op))).plus(
        parts.widened(0, 2).times(around_zero(info.smallest))
    )
    overflows = max(parts.peak, size.max()) >= dtypes.FLOATS[dtypes.FLOAT].largest
    found = UNBOUNDED if overflows else x.plus(-mean).times(gain).plus(bias).plus(error)
    return Envelope(found, inner=max(float(size.max()), gain.peak))


def unit_rows_envelope(step: ProofStep) -> Envelope | None:
    """Each row is divided by its length, of order `p`."""
    op, order, shape = step.op, step.op.get("p"), step.op[0].shape
    # Where the squares may underflow, the length comes out too short.
    if not shape or (order == 2 and (op.rounding, step.sums) != (dtypes.FLOAT16, dtypes.FLOAT)):
        return None
    axis, peak = op.get("axis") % len(shape) - len(shape), step.operands[0].peak
    width = most_along([shape[axis]])
    unit = of_ball(Ball((axis,), shares_total(step, width) * (1 + dtypes.FLOATS[op.rounding].epsilon), order))
    return replace(unit, inner=step.held(2 * width * peak * (peak if order == 2 else 1)))


def _on_last_axes(step: ProofStep, slot: int, count: int) -> Intervals:
    """onnxruntime also takes a flat gain for several normalised axes."""
    given = step.operand(slot).intervals
    is_flat = count > 1 and len(given.shape) == 1
    return given if stretches_to(given.shape, step.op[0].shape or ()) and not is_flat else given.hull()
