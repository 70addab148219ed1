"""Attention that also holds the product which makes its queries, keys and values, and its quantised form."""

from dataclasses import replace
from typing import NamedTuple

from nanlint_server.facts.bounds import Bounds, hull
from nanlint_server.facts.envelopes import Envelope, rounded_intervals
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ops.common.attention_envelopes import (
    Heads,
    Rotation,
    attended,
    packed_heads,
)
from nanlint_server.ops.common.bounds import biased, most_of, zero_if_absent
from nanlint_server.ops.common.checks import positive
from nanlint_server.ops.common.product_envelopes import matrix_sums
from nanlint_server.ops.common.quantizers import quantizer_suspects, scaled
from nanlint_server.ops.common.scales import check_scales
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.common.sizes import Size
from nanlint_server.ops.entry import ActsOn, KeyCache, Quantization, Role, Scaled, Summing
from nanlint_server.ops.hazards import MaskedRow, Overflow
from nanlint_server.ops.microsoft.attention_bounds import (
    has_bounds,
    mix_of_values,
    rotated,
    size_of,
    symmetric,
    with_past,
    without_mask,
)
from nanlint_server.ops.microsoft.attention_flow import attention_flow
from nanlint_server.ops.microsoft.attention_form import (
    AttentionForm,
    Projection,
    ProjectionSource,
    agreed,
    check_layouts,
    check_score_bias,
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
from nanlint_server.ops.onnx.products import matmul_bounds, product_fan_in
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep, most_along
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import MICROSOFT

_INPUT, _WEIGHTS, _BIAS = range(3)
_INPUT_SCALE, _WEIGHT_SCALE, _INPUT_ZERO, _WEIGHT_ZERO = 3, 4, 6, 7
# Two bytes less their zero points multiply to under 2^16. Kernels that saturate can be off by as much again.
_LARGEST_BYTE_PRODUCT = 2**17
_UNIT = Bounds(-1, 1, False)


class _Slots(NamedTuple):
    mask: int
    past: int
    score_bias: int
    past_length: int
    per_column: tuple[int, ...]  # the floats that have an element for each column of the product


_PLAIN = _Slots(mask=3, past=4, score_bias=5, past_length=6, per_column=(_WEIGHTS, _BIAS))
# It lacks the last two operands, so their slots are past its end.
_QUANTIZED = _Slots(mask=5, past=8, score_bias=9, past_length=10, per_column=(_BIAS, _WEIGHT_SCALE))


def _widths(op: OpContext, columns: Size, heads: int) -> tuple[Size, Size]:
    """How many of the product's columns are queries, and as many keys; and how many are values."""
    stated = op.get("qkv_hidden_sizes")
    if not stated:
        width = times(split(op, _WEIGHTS, columns, 3 * heads, "heads of queries, keys and values"), heads)
        return width, width
    if len(stated) != 3 or stated[0] != stated[1] or any(size < 1 or size % heads for size in stated):
        message = f"`qkv_hidden_sizes` needs three multiples of the {heads} heads, the first two equal"
        raise op.bad_attribute("qkv_hidden_sizes", f"{message} and none below 1")
    for slot in (_WEIGHTS, _BIAS):
        if differ(size_along(op, slot, -1), sum(stated)):
            message = f"`qkv_hidden_sizes` adds up to {sum(stated)} columns, which {op.shaped(slot)} lacks"
            raise op.mismatch(message, slot)
    return stated[0], stated[2]


def _check_mask(op: OpContext, slot: int, batch: Size, sequence: Size, keys: Size) -> None:
    longest = size_along(op, slot, -1)
    others = {
        "2 * batch": (times(batch, 2),),
        "batch, 1": (batch, 1),
        "1, 1": (1, 1),
        "batch, 1, longest, longest": (batch, 1, longest, longest),
    }
    check_layouts(op, slot, key_mask_layouts(batch, sequence, keys) | others)


def _form(op: OpContext, slots: _Slots = _PLAIN) -> AttentionForm:
    heads, has_past = positive(op, "num_heads"), op.has_operand(slots.past)
    batch, sequence, hidden = laid_out(op, _INPUT, "batch, sequence, hidden", None, None, None)
    _, columns = laid_out(op, _WEIGHTS, "hidden, columns", hidden, None)
    (columns,) = laid_out(op, _BIAS, "columns", columns)
    width, value_width = _widths(op, columns, heads)
    head_size, value_size = (split(op, _WEIGHTS, each, heads) for each in (width, value_width))
    keys = cached = sequence
    shares_buffer = has_past and bool(op.get("past_present_share_buffer"))
    if has_past:
        if op.has_operand(slots.score_bias):
            raise op.bad_operands(f"`{op.spelling}` takes `past` or `attention_bias`, but not both")
        if differ(width, value_width):
            raise op.bad_attribute("qkv_hidden_sizes", "with `past`, values must be as wide as keys")
        if shares_buffer and not op.has_operand(slots.past_length):
            raise op.bad_operands("`past_present_share_buffer` needs the operand `past_sequence_length`")
        axes = "2, batch, heads, past, head size"
        _, batch, _, past, value_size = laid_out(op, slots.past, axes, 2, batch, heads, None, head_size)
        keys = None if shares_buffer else plus(past, sequence)
        cached = past if shares_buffer else keys
    _check_mask(op, slots.mask, batch, sequence, keys)
    check_score_bias(op, slots.score_bias, batch, heads, sequence, keys)

    pieces = list(zip(Projection, column_ranges(width, width, value_width), strict=True))
    sources = [ProjectionSource(_INPUT, part) for part in Projection]
    sources += [
        ProjectionSource(slot, *piece, per_token=False) for slot in slots.per_column for piece in pieces
    ]
    sources += past_sources(slots.past, slots.past, shares_buffer)
    # One cache cannot hold keys and values of two sizes.
    is_uneven = differ(width, value_width) and any(op.results[1:])
    return AttentionForm(
        [
            (batch, sequence, agreed(value_width, times(value_size, heads))),
            (2, batch, heads, cached, value_size),
        ],
        sources,
        {1: (Projection.KEY, Projection.VALUE)},
        head_size,
        new_keys=sequence,
        all_keys=keys,
        score_bias=given_slot(op, slots.score_bias),
        causal=bool(op.get("unidirectional")),
        masked=op.has_operand(slots.mask),
        fills_caches=not is_uneven,
    )


def _quantized_form(op: OpContext) -> AttentionForm:
    form = _form(op, _QUANTIZED)
    columns = agreed(*(size_along(op, slot, -1) for slot in (_WEIGHTS, _BIAS)))
    check_scales(op, [_INPUT_SCALE, _INPUT_ZERO])
    for slot in (_WEIGHT_SCALE, _WEIGHT_ZERO):
        check_layouts(op, slot, {"": (), "one for all": (1,), "columns": (columns,)})
    scale = [ProjectionSource(_INPUT_SCALE, part, per_token=False) for part in Projection]
    return form._replace(sources=[*form.sources, *scale])


def _attended(op: OpContext, form: AttentionForm, product: Bounds, past: int) -> list[Bounds | None]:
    turned = rotated(op, product, _UNIT, _UNIT) if op.get("do_rotary") else product
    keys, values = with_past(op, turned, past), with_past(op, product, past)
    return [mix_of_values(op, form, turned, keys, values), hull([keys, values])]


def _summed(op: OpContext) -> float:
    return most_of(size_along(op, _WEIGHTS, 0))


def _bounds(op: OpContext) -> list[Bounds | None] | None:
    if not has_bounds(op, form := _form(op)):
        return None
    product = biased(op, matmul_bounds(op), zero_if_absent(op, _BIAS), _summed(op))
    return _attended(op, form, product, _PLAIN.past)


def _envelope(step: ProofStep) -> list[Envelope | None]:
    op, heads = step.op, step.op.get("num_heads")
    if not has_bounds(op, form := _form(op)) or op[_WEIGHTS].shape is None:
        return []
    depth, columns = op[_WEIGHTS].shape or ()
    product = matrix_sums(step.operands[_INPUT], step.operands[_WEIGHTS], depth)
    plain, whole = (
        each.computed(step, most_along([depth]))
        for each in (product, product.plus(step.operand(_BIAS).intervals))
    )
    # A kernel may round the product before it adds the bias.
    error = plain.intervals.magnitude * dtypes.FLOATS[op.rounding].epsilon
    width, value_width = _widths(op, columns, heads)
    projected = rounded_intervals(whole.intervals.widened(0, error), op.rounding)
    query, key, value = packed_heads(projected, (width, width, value_width), (heads, heads, heads))
    if op.get("do_rotary"):
        query, key = (Rotation(1, 1).of(step, each) for each in (query, key))
    if op.has_operand(_PLAIN.past):
        key, value = (each.either(step.operands[_PLAIN.past].intervals.hull()) for each in (key, value))
    bias = step.operand(_PLAIN.score_bias).peak
    output = attended(step, Heads(query, key, value), heads, form.head_size, form.all_keys, bias)[0]
    return [
        output and replace(output, inner=max(output.inner, plain.peak, whole.inner)),
        Envelope(key.hull().either(value.hull())),
    ]


def _quantized_bounds(op: OpContext) -> list[Bounds | None] | None:
    if not has_bounds(op, form := _quantized_form(op)):
        return None
    scale = symmetric(op, size_of(op[_INPUT_SCALE].bounds) * size_of(op[_WEIGHT_SCALE].bounds))
    size = _LARGEST_BYTE_PRODUCT * _summed(op) * size_of(scale) + size_of(op[_BIAS].bounds)
    return _attended(op, form, symmetric(op, size), _QUANTIZED.past)


def _cache(op: OpContext, slots: _Slots = _PLAIN) -> KeyCache | None:
    if not op.has_operand(slots.past) or op.get("past_present_share_buffer"):
        return None
    form = _form(op, slots)
    head = (size_along(op, slots.past, 4), form.head_size)
    return KeyCache(size_along(op, slots.past, 3), form.new_keys, mask_lengths(op, slots.mask), [head])


define(
    "Attention",
    domain=MICROSOFT,
    summing=Summing(),
    shape=lambda op: shapes_of(op, _form(op)),
    bounds=_bounds,
    envelope=_envelope,
    flow=attention_flow(_form),
    acts_on={"scale": ActsOn(_INPUT, inf_too=True)},
    clean=without_mask(_PLAIN.score_bias),
    roles={_WEIGHTS: Role.WEIGHT, _PLAIN.mask: Role.KEY_MASK},
    cache=_cache,
    hazards=[MaskedRow(_PLAIN.score_bias, when=lambda op: op.has_operand(_PLAIN.score_bias)), Overflow()],
    fan_in=lambda op, slot, shape, turned: product_fan_in(op, slot, shape, turned) if slot == _WEIGHTS else 0,
    examples=[
        "Attention<num_heads = 2>(x, [4,12], [12])",
        "Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6], scale = 2.0>(x, [4,14], [14], int32[2])",
        "Attention<num_heads = 2, mask_filter_value = -3.4028235e38>(x, [4,12], , int32[2,3])",
        "Attention<num_heads = 2>(x, [4,12], [12], int32[2,3,3], , [2,1,3,3])",
        "Attention<num_heads = 2>(x, [4,12], [12], , , [1,2,3,3])",
        "y, present = Attention<num_heads = 1>(x, [4,12], [12], int32[4] {3, 2, 0, 1})",
        "y, present = Attention<num_heads = 2>(x, [4,12], [12], , [2,2,2,5,2])",
        "y, present = Attention<num_heads = 2, unidirectional = 1>(x, [4,12], [12], int32[2,8], [2,2,2,5,2])",
    ],
)
define(
    "QAttention",
    domain=MICROSOFT,
    summing=Summing(),
    shape=lambda op: shapes_of(op, _quantized_form(op)),
    bounds=_quantized_bounds,
    flow=attention_flow(_quantized_form),
    quantization=Quantization(scaled(Scaled(_INPUT, _INPUT_SCALE), Scaled(_WEIGHTS, _WEIGHT_SCALE))),
    notices=quantizer_suspects,
    acts_on={"scale": ActsOn(_INPUT_SCALE, inf_too=True)},
    roles=dict.fromkeys((_INPUT, _WEIGHTS, _INPUT_ZERO, _WEIGHT_ZERO), Role.QUANTIZED)
    | dict.fromkeys((_INPUT_SCALE, _WEIGHT_SCALE), Role.QUANTIZER_SCALE)
    | {_QUANTIZED.mask: Role.KEY_MASK},
    cache=lambda op: _cache(op, _QUANTIZED),
    hazards=[Overflow()],
    examples=[
        "QAttention<num_heads = 2>(uint8[2,3,4], int8[4,12], [12], [], [])",
        "QAttention<num_heads = 2>(uint8[2,3,4], uint8[4,12], [12], [], [12], int32[2], uint8[], uint8[12])",
        "y, present = QAttention<num_heads = 2, unidirectional = 1>"
        "(uint8[2,3,4], int8[4,12], [12], [1], [12], , uint8[], , [2,2,2,5,2])",
    ],
)
