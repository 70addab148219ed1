"""Attention on queries, keys and values that are given, with as many heads for each."""

from typing import NamedTuple

from nanlint_server.facts.bounds import Bounds, add, fitted, hull
from nanlint_server.facts.envelopes import Envelope, rounded_intervals
from nanlint_server.ir.dims import differ
from nanlint_server.ops.common.attention_envelopes import (
    Heads,
    attended,
    heads_in,
    packed_heads,
)
from nanlint_server.ops.common.bounds import zero_if_absent
from nanlint_server.ops.common.checks import positive
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.common.sizes import Size
from nanlint_server.ops.entry import ActsOn, KeyCache, Role, Summing
from nanlint_server.ops.hazards import MaskedRow, Overflow
from nanlint_server.ops.microsoft.attention_bounds import has_bounds, mix_of_values, with_past, without_mask
from nanlint_server.ops.microsoft.attention_flow import attention_flow
from nanlint_server.ops.microsoft.attention_form import (
    AttentionForm,
    Projection,
    ProjectionSource,
    check_layouts,
    check_score_bias,
    check_together,
    column_ranges,
    given_slot,
    key_mask_layouts,
    laid_out,
    mask_lengths,
    past_sources,
    plus,
    shapes_of,
    split,
    times,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import MICROSOFT

_QUERY, _KEY, _VALUE, _BIAS, _MASK, _SCORE_BIAS, _PAST_KEY, _PAST_VALUE, _PAST_LENGTH = range(9)


class _Operands(NamedTuple):
    """The sizes of the queries, keys and values, however they are packed."""

    batch: Size
    sequence: Size
    keys: Size
    head_size: Size
    width: Size
    value_width: Size
    # False where keys and values may be those of a cache, which hold their bias already.
    biases_keys: bool = True


def _operands(op: OpContext, heads: int) -> _Operands:
    if not op.has_operand(_KEY):
        if op.has_operand(_VALUE):
            raise op.bad_operands(f"`{op.spelling}` cannot take `value` without `key`")
        axes = "batch, sequence, heads, 3, head size"
        batch, sequence, _, _, size = laid_out(op, _QUERY, axes, None, None, heads, 3, None)
        return _Operands(batch, sequence, sequence, size, times(size, heads), times(size, heads))
    batch, sequence, width = laid_out(op, _QUERY, "batch, sequence, hidden", None, None, None)
    size = split(op, _QUERY, width, heads)
    if not op.has_operand(_VALUE):
        batch, keys, *_ = laid_out(op, _KEY, "batch, keys, heads, 2, head size", batch, None, heads, 2, size)
        return _Operands(batch, sequence, keys, size, width, width, biases_keys=False)
    shape = op.ranked(_KEY, 3, 4) or op.ranked(_VALUE, 3, 4)
    if shape is None:
        return _Operands(batch, sequence, None, size, width, None, biases_keys=False)
    if len(shape) == 4:
        axes = "batch, heads, keys, head size"
        sizes = laid_out(op, _VALUE, axes, *laid_out(op, _KEY, axes, batch, heads, None, size))
        return _Operands(sizes[0], sequence, sizes[2], sizes[3], width, width, biases_keys=False)
    batch, keys, width = laid_out(op, _KEY, "batch, keys, hidden", batch, None, width)
    batch, keys, value_width = laid_out(op, _VALUE, "batch, keys, hidden", batch, keys, None)
    return _Operands(batch, sequence, keys, split(op, _KEY, width, heads), width, value_width)


def _holders(op: OpContext) -> tuple[int, int, int]:
    """The slots of the queries, keys and values. One that is left out is packed into the one before."""
    key = _KEY if op.has_operand(_KEY) else _QUERY
    return _QUERY, key, _VALUE if op.has_operand(_VALUE) else key


def _shares_buffer(op: OpContext) -> bool:
    return op.has_operand(_PAST_KEY) and op.has_operand(_PAST_LENGTH)


def _sources(op: OpContext, sizes: _Operands) -> list[ProjectionSource]:
    slots = _holders(op)
    sources = [
        ProjectionSource(slot, part) if slots.count(slot) == 1 else ProjectionSource(slot, part, None)
        for slot, part in zip(slots, Projection, strict=True)
    ]
    for part, columns in zip(
        Projection, column_ranges(sizes.width, sizes.width, sizes.value_width), strict=True
    ):
        is_added = sizes.biases_keys or part is Projection.QUERY
        sources.append(ProjectionSource(_BIAS, part, columns, per_token=False, always_read=is_added))
    if _shares_buffer(op) and sizes.keys != 1:
        # onnxruntime's CPU kernel writes one token into a buffer, however many there are.
        sources = [each._replace(always_read=each.part is Projection.QUERY) for each in sources]
    return sources + past_sources(_PAST_KEY, _PAST_VALUE, _shares_buffer(op))


def _form(op: OpContext) -> AttentionForm:
    heads = positive(op, "num_heads")
    sizes = _operands(op, heads)
    batch, sequence, keys, head_size, width, value_width, _ = sizes
    value_size = split(op, _holders(op)[2], value_width, heads)
    laid_out(op, _BIAS, "columns of queries, keys and values", plus(times(width, 2), value_width))
    check_together(op, _PAST_KEY, _PAST_VALUE, "`past_key` and `past_value`")
    cached, fills_caches = keys, True
    if op.has_operand(_PAST_KEY):
        axes = "batch, heads, past, head size"
        batch, _, past, head_size = laid_out(op, _PAST_KEY, axes, batch, heads, None, head_size)
        is_uneven = differ(head_size, value_size)
        _, _, past, _ = laid_out(op, _PAST_VALUE, axes, batch, heads, past, None if is_uneven else head_size)
        shares_buffer = _shares_buffer(op)
        keys = None if shares_buffer else plus(past, keys)
        cached = past if shares_buffer else keys
        # onnxruntime joins the past and the new keys only in the results that hold them.
        fills_caches = not is_uneven and sum(op.results[1:3]) == 2
    check_layouts(op, _MASK, key_mask_layouts(batch, sequence, keys))
    check_score_bias(op, _SCORE_BIAS, batch, heads, sequence, keys)
    return AttentionForm(
        [
            (batch, sequence, value_width),
            (batch, heads, cached, head_size),
            (batch, heads, cached, value_size),
            (batch, heads, sequence, keys),
        ],
        _sources(op, sizes),
        {1: [Projection.KEY], 2: [Projection.VALUE]},
        head_size,
        new_keys=sizes.keys,
        all_keys=keys,
        score_bias=given_slot(op, _SCORE_BIAS),
        causal=bool(op.get("unidirectional")),
        masked=op.has_operand(_MASK),
        fills_caches=fills_caches,
    )


def _bounds(op: OpContext) -> list[Bounds | None] | None:
    if not has_bounds(op, form := _form(op)):
        return None
    bias = zero_if_absent(op, _BIAS)
    # Some forms leave the bias out.
    query, key, value = (
        hull([op[slot].bounds, fitted(add(op[slot].bounds, bias), op.rounding)]) for slot in _holders(op)
    )
    key, value = with_past(op, key, _PAST_KEY), with_past(op, value, _PAST_VALUE)
    return [mix_of_values(op, form, query, key, value), key, value]


def _envelope(step: ProofStep) -> list[Envelope | None]:
    op, heads = step.op, step.op.get("num_heads")
    if not has_bounds(op, form := _form(op)):
        return []
    sizes, is_packed = _operands(op, heads), not op.has_operand(_VALUE)
    given = [
        step.operands[slot].intervals.hull().at_rank(2) if is_packed else heads_in(step, slot, heads)
        for slot in _holders(op)
    ]
    widths = (sizes.width, sizes.width, sizes.value_width)
    biases = packed_heads(step.operand(_BIAS).intervals, widths, (heads, heads, heads))
    # Some forms leave the bias out.
    summed = (
        x.either(rounded_intervals(x.plus(bias), op.rounding)) for x, bias in zip(given, biases, strict=True)
    )
    every = Heads(*summed).with_past(step, _PAST_KEY, _PAST_VALUE)
    return attended(step, every, heads, form.head_size, form.all_keys, step.operand(_SCORE_BIAS).peak)


def _cache(op: OpContext) -> KeyCache | None:
    if not op.has_operand(_PAST_KEY) or _shares_buffer(op):
        return None
    form, past = _form(op), size_along(op, _PAST_KEY, 2)
    heads = [(size_along(op, slot, 3), form.head_size) for slot in (_PAST_KEY, _PAST_VALUE)]
    equal = [*heads, (size_along(op, _PAST_VALUE, 2), past)]
    return KeyCache(past, form.new_keys, mask_lengths(op, _MASK, _SCORE_BIAS), equal)


define(
    "MultiHeadAttention",
    domain=MICROSOFT,
    summing=Summing(),
    shape=lambda op: shapes_of(op, _form(op)),
    bounds=_bounds,
    envelope=_envelope,
    flow=attention_flow(_form),
    acts_on={"scale": ActsOn(_QUERY, inf_too=True)},
    clean=without_mask(_SCORE_BIAS),
    roles={_MASK: Role.KEY_MASK},
    cache=_cache,
    hazards=[MaskedRow(_SCORE_BIAS, when=lambda op: op.has_operand(_SCORE_BIAS)), Overflow()],
    examples=[
        "MultiHeadAttention<num_heads = 2>(x, [2,5,4], [2,5,6])",
        "MultiHeadAttention<num_heads = 2, scale = 3.0>(x, [2,5,4], [2,5,6], [14], int32[2])",
        "MultiHeadAttention<num_heads = 2>(x, [2,5,4], [2,5,4], , , [1,2,3,5])",
        "MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, x, x, , , [2,1,3,3])",
        "MultiHeadAttention<num_heads = 1>(x, [2,5,4], [2,5,4], , int32[2,3,5], [1,1,3,5])",
        "MultiHeadAttention<num_heads = 2>(x, [2,2,5,2], [2,2,5,2], [12], int32[2,5])",
        "y, keys, values = MultiHeadAttention<num_heads = 2>(x, [2,2,5,2], [2,2,5,2], [12])",
        "y, keys, values = MultiHeadAttention<num_heads = 2>(x, [2,5,4], [2,5,6], [14])",
        "y, keys, values = MultiHeadAttention<num_heads = 2>(x, x, x, [12], , , [2,2,5,2], [2,2,5,2])",
        "y, keys, values = MultiHeadAttention<num_heads = 2, unidirectional = 1>"
        "(x, x, x, , int32[2,8], , [2,2,5,2], [2,2,5,2])",
        "y, keys, values = MultiHeadAttention<num_heads = 2>"
        "([2,1,4], [2,1,4], [2,1,4], [12], , , [2,2,4,2], [2,2,4,2], int32[1] {2})",
        "y, keys, values = MultiHeadAttention<num_heads = 2>"
        "([1,1,4], [1,1,4], [1,1,4], [12], , , [1,2,3,2], [1,2,3,2], int32[1] {1}, int32[1,1,3] {0, 0, 0})",
    ],
)
