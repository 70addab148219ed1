"""Bounds of fused attention. Its output is a mix of its values, with weights that add up to 1 at most."""

import math
from collections.abc import Callable

from nanlint_server.facts.bounds import ANYTHING, Bounds, hull, is_empty, magnitude, nearest, point, widened
from nanlint_server.ir import dims, dtypes
from nanlint_server.ops.common.bounds import most_of
from nanlint_server.ops.microsoft.attention_form import AttentionForm
from nanlint_server.ops.op_context import OpContext

# What onnxruntime adds to the score of a masked key, unless `mask_filter_value` is set. The schema omits it.
_MASK_FILTER = -10000.0


def symmetric(op: OpContext, size: float) -> Bounds:
    """The bounds of a few sums and products whose exact magnitude is at most `size`."""
    info = dtypes.FLOATS[op.rounding]
    found = widened(Bounds(-size, size, False), 4 * info.epsilon, 4 * info.smallest)
    return found if found.high <= info.largest else ANYTHING


def size_of(bounds: Bounds) -> float:
    """A magnitude that is infinite where there may be a NaN, too."""
    return math.inf if bounds.nan else magnitude(bounds)


def rotated(op: OpContext, x: Bounds, cos: Bounds, sin: Bounds, scale: float = 1.0) -> Bounds:
    """Pairs of elements are turned, and those past the rotary size stay as they are."""
    return hull([x, symmetric(op, size_of(x) * (size_of(cos) + size_of(sin)) * scale)])


def _scores_are_finite(op: OpContext, form: AttentionForm, query: Bounds, key: Bounds) -> bool:
    count, scale = most_of(form.head_size), op.get("scale", 0.0)
    if not math.isfinite(scale + op.get("softcap", 0.0)):
        return False
    # A kernel may scale the products before or after it sums them. The 2 covers the rounding of the sum.
    size = 2 * count * size_of(query) * size_of(key) * max(abs(scale), 1)
    for slot in (form.score_bias, form.sink):
        size += 0 if slot is None else size_of(op[slot].bounds)
    hiding = abs(op.get("mask_filter_value", _MASK_FILTER)) if form.masked or form.causal else 0
    return math.isfinite(nearest(size, op.rounding) + nearest(size + hiding, dtypes.FLOAT))


def mix_of_values(
    op: OpContext, form: AttentionForm, query: Bounds, key: Bounds, value: Bounds
) -> Bounds | None:
    """The bounds of the output. `key` and `value` cover the past ones too."""
    if form.ragged or form.all_keys is None or dims.low(form.all_keys) < 1:
        value = hull([value, point(0)])
    count, info = most_of(form.all_keys), dtypes.FLOATS[op.rounding]
    # A kernel that works in blocks sums first, and divides by the weights' sum last.
    widest = dtypes.FLOATS[dtypes.FLOAT16 if op.sums_in_half else dtypes.FLOAT].largest
    if is_empty(value) or not 2 * size_of(value) * max(count, 1) < widest:
        return None
    if op.sums_in_half and 2 * count * info.epsilon > 1:
        return None  # the weights' sum may stall, and then they add up to more than 1
    error = magnitude(value) * min((2 * count + 16) * info.epsilon, 1) + count * info.smallest
    low, high = value.low - error, value.high + error
    return Bounds(
        max(low, 0) if value.low >= 0 else low,
        min(high, 0) if value.high <= 0 else high,
        not _scores_are_finite(op, form, query, key),
    )


def without_mask(slot: int) -> Callable[[OpContext, Bounds, bool], Bounds | None]:
    """For `Entry.clean`: a -Inf in this slot that spoils nothing has only hidden some keys."""

    def clean(op: OpContext, bounds: Bounds, still_spoiled: bool) -> Bounds | None:
        others = (operand for index, operand in enumerate(op.operands) if index != slot)
        return None if still_spoiled or any(operand.taints for operand in others) else bounds

    return clean


def has_bounds(op: OpContext, form: AttentionForm) -> bool:
    return form.modelled and form.fills_caches and op.rounding in dtypes.FLOATS


def with_past(op: OpContext, new: Bounds, slot: int) -> Bounds:
    return hull([new, op[slot].bounds]) if op.has_operand(slot) else new
