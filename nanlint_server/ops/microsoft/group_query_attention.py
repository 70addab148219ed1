"""Attention in which a group of query heads shares one head of keys and values."""

import math
from collections.abc import Sequence
from typing import Any

from nanlint_server.facts.bounds import Bounds, hull, point
from nanlint_server.facts.envelopes import ZEROS, Envelope
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims
from nanlint_server.ir.dims import differ
from nanlint_server.ops.common.attention_envelopes import (
    Heads,
    Rotation,
    attended,
    heads_in,
    packed_heads,
)
from nanlint_server.ops.common.checks import known_elements, outside, positive
from nanlint_server.ops.common.scales import check_scales
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.common.sizes import Size
from nanlint_server.ops.entry import ActsOn, KeyCache, Role, Summing
from nanlint_server.ops.hazards import MaskedRow, Overflow
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.microsoft.attention_bounds import (
    has_bounds,
    mix_of_values,
    rotated,
    with_past,
    without_mask,
)
from nanlint_server.ops.microsoft.attention_flow import attention_flow
from nanlint_server.ops.microsoft.attention_form import (
    AttentionForm,
    Projection,
    ProjectionSource,
    check_score_bias,
    check_together,
    column_ranges,
    combined,
    given_slot,
    laid_out,
    past_sources,
    shapes_of,
    split,
    times,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.schemas import MICROSOFT

_QUERY, _KEY, _VALUE, _PAST_KEY, _PAST_VALUE, _LENGTHS, _TOTAL = range(7)
_COS, _SIN, _POSITIONS, _SCORE_BIAS, _SINK = range(7, 12)
_QUANTIZERS = ("k_quant_type", "v_quant_type")


def _check_attributes(op: OpContext, heads: int, key_heads: int) -> None:
    if heads % key_heads:
        message = f"the {heads} query heads do not split into {key_heads} groups, one for each key head"
        raise op.bad_attribute("kv_num_heads", message)
    if op.get("causal") not in (0, 1):
        raise op.bad_attribute("causal", f"`causal` is 0 or 1, not {op.get('causal')}")
    if not op.get("causal") and op.get("local_window_size") != -1:
        raise op.bad_attribute("local_window_size", "a local window needs `causal` to be 1")
    for name in _QUANTIZERS:
        if op.get(name).upper() not in ("NONE", "PER_TENSOR", "PER_CHANNEL"):
            raise op.bad_attribute(name, f"`{name}` is `NONE`, `PER_TENSOR` or `PER_CHANNEL`")


def _is_modelled(op: OpContext) -> bool:
    """False for quantised and sliding caches, norms of queries and keys, and counts of valid queries."""
    types = {op[slot].dtype for slot in (_QUERY, _PAST_KEY, _PAST_VALUE)} - {0}
    return not (
        any(op.has_operand(slot) for slot in range(_SINK + 1, len(op.operands)))
        or any(op.get(name).upper() != "NONE" for name in _QUANTIZERS)
        or op.get("kv_cache_bit_width")
        or op.get("sliding_window_cache")
        or op.get("local_window_size") == 0
        or len(types) > 1
        or any(len(op[slot].shape or ()) > 2 for slot in (_COS, _SIN))
    )


def _is_less(a: Size, b: Size) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a < b


def _check_multiple(op: OpContext, size: Size, step: int, reason: str = "") -> None:
    if isinstance(size, int) and size % step:
        message = f"the heads of {op.shaped(_QUERY)} have size {size}, but {reason}it must be a multiple of"
        raise op.mismatch(f"{message} {step}", _QUERY)


def _check_rotary(op: OpContext, head_size: Size, total: Size) -> None:
    check_together(op, _COS, _SIN, "`cos_cache` and `sin_cache`")
    if not op.has_operand(_COS):
        if op.get("do_rotary") == 1:
            raise op.bad_operands("`do_rotary` needs the operands `cos_cache` and `sin_cache`")
        return
    _check_multiple(op, head_size, 16, "with rotary caches ")
    axes = "positions, pairs"
    rows, pairs = laid_out(op, _SIN, axes, *laid_out(op, _COS, axes, None, None))
    slot = _SIN if op[_COS].shape is None else _COS
    if isinstance(pairs, int) and (pairs % 8 or _is_less(head_size, 2 * pairs)):
        message = f"{op.shaped(slot)} needs a multiple of 8 columns, and at most half as many as a head has"
        raise op.mismatch(message, slot)
    if _is_less(rows, total):
        raise op.mismatch(f"{op.shaped(slot)} needs a row for each of the {total} positions", slot)


def _check_lengths(op: OpContext, batch: Size, sequence: Size) -> None:
    lengths = dims.static(op[_LENGTHS].shape)
    if lengths is not None and (not lengths or differ(dims.product(lengths), batch)):
        raise op.mismatch(f"{op.shaped(_LENGTHS)} needs one length for each entry of the batch", _LENGTHS)
    positions = op[_POSITIONS].shape
    if (
        positions
        and len(positions) == 2
        and (differ(positions[0], batch) or _is_less(positions[1], sequence))
    ):
        message = f"{op.shaped(_POSITIONS)} needs a position for each token of {op.shaped(_QUERY)}"
        raise op.mismatch(message, _POSITIONS)


def _check_last_positions(op: OpContext, rows: Size) -> None:
    last = dims.high(rows) - 1 if rows is not None else math.inf
    if (position := outside(known_elements(op, _LENGTHS), 0, last)) is not None:
        message = f"{op.quoted(_LENGTHS)} holds {position}, which is no position in the cache"
        raise op.mismatch(message, _LENGTHS, "`seqlens_k` is the number of tokens minus 1")


def _holders(op: OpContext) -> tuple[int, int, int]:
    return (_QUERY, _KEY, _VALUE) if op.has_operand(_KEY) else (_QUERY, _QUERY, _QUERY)


def _sources(op: OpContext, widths: Sequence[Size]) -> list[ProjectionSource]:
    if op.has_operand(_KEY):
        sources = [ProjectionSource(slot, part) for slot, part in zip(_holders(op), Projection, strict=True)]
    else:
        sources = [
            ProjectionSource(_QUERY, *piece) for piece in zip(Projection, column_ranges(*widths), strict=True)
        ]
    if op.get("do_rotary") == 1:
        sources += [
            ProjectionSource(slot, part)
            for slot in (_COS, _SIN)
            for part in (Projection.QUERY, Projection.KEY)
        ]
    return sources + past_sources(_PAST_KEY, _PAST_VALUE, is_buffer=True)


def _form(op: OpContext) -> AttentionForm:
    heads, key_heads = positive(op, "num_heads"), positive(op, "kv_num_heads")
    _check_attributes(op, heads, key_heads)
    check_together(op, _KEY, _VALUE, "`key` and `value`")
    check_together(op, _PAST_KEY, _PAST_VALUE, "`past_key` and `past_value`")
    batch, sequence, columns = laid_out(op, _QUERY, "batch, sequence, hidden", None, None, None)
    keys, width = sequence, None
    if op.has_operand(_KEY):
        head_size, width, axes = (
            split(op, _QUERY, columns, heads),
            columns,
            "batch, sequence, key heads * head size",
        )
        # With a past there may be no new keys, where a layer reads the cache of another.
        wanted = (batch, None if op.has_operand(_PAST_KEY) else sequence, times(head_size, key_heads))
        batch, keys, _ = laid_out(op, _VALUE, axes, *laid_out(op, _KEY, axes, *wanted))
        if keys != 0 and differ(keys, sequence):
            message = f"{op.shaped(_KEY)} needs a key for each token of {op.shaped(_QUERY)}, or none"
            raise op.mismatch(message, _KEY)
    else:
        head_size = split(op, _QUERY, columns, heads + 2 * key_heads, "heads of queries, keys and values")
    _check_multiple(op, head_size, 8)
    if not _is_modelled(op):
        shape = (batch, sequence, times(head_size, heads) if width is None else width)
        return AttentionForm([shape], [], {}, head_size, keys, None, None, causal=True, modelled=False)

    past: Size = 0
    if op.has_operand(_PAST_KEY):
        axes = "batch, key heads, past, head size"
        sizes = laid_out(op, _PAST_KEY, axes, batch, key_heads, None, head_size)
        batch, _, past, head_size = laid_out(op, _PAST_VALUE, axes, *sizes)
    check_scales(op, [_TOTAL])
    total = (op.items(_TOTAL) or [None])[0]
    _check_lengths(op, batch, sequence)
    _check_rotary(op, head_size, total)
    check_score_bias(op, _SCORE_BIAS, batch, heads, sequence, total)
    laid_out(op, _SINK, "heads", heads)
    # A past that is long enough is a buffer, which is written in place.
    cache = (batch, key_heads, combined(dims.maximum, total, past), head_size)
    _check_last_positions(op, cache[2])
    width, key_width = times(head_size, heads) if width is None else width, times(head_size, key_heads)
    return AttentionForm(
        [(batch, sequence, width), cache, cache, (batch, heads, sequence, total)],
        _sources(op, (width, key_width, key_width)),
        {1: [Projection.KEY], 2: [Projection.VALUE]},
        head_size,
        new_keys=keys,
        all_keys=total,
        score_bias=given_slot(op, _SCORE_BIAS),
        causal=bool(op.get("causal")),
        ragged=True,
        windowed=op.get("local_window_size") > 0,
        rotates=op.get("do_rotary") == 1 and 0 not in (op[_COS].shape or ()),
        sink=given_slot(op, _SINK),
    )


def _shape(op: OpContext) -> list[PartialShape]:
    form = _form(op)
    if form.modelled:
        # Without a past, the schema leaves the caches' type open.
        op.dtypes[1:3] = [dtype or op[_QUERY].dtype for dtype in op.dtypes[1:3]]
    return shapes_of(op, form)


def _bounds(op: OpContext) -> list[Bounds | None] | None:
    if not has_bounds(op, form := _form(op)):
        return None
    query, key, value = (op[slot].bounds for slot in _holders(op))
    if form.rotates:
        query, key = (rotated(op, x, op[_COS].bounds, op[_SIN].bounds) for x in (query, key))
    # The unused rows of a cache are 0.
    key, value = (
        hull([with_past(op, key, _PAST_KEY), point(0)]),
        hull([with_past(op, value, _PAST_VALUE), point(0)]),
    )
    return [mix_of_values(op, form, query, key, value), key, value]


def _envelope(step: ProofStep) -> list[Envelope | None]:
    op = step.op
    if not has_bounds(op, form := _form(op)):
        return []
    heads, key_heads = op.get("num_heads"), op.get("kv_num_heads")
    counts = (heads, key_heads, key_heads)
    if op.has_operand(_KEY):
        query, key, value = (heads_in(step, slot, count) for slot, count in enumerate(counts))
    else:
        widths = tuple(times(form.head_size, count) for count in counts)
        query, key, value = packed_heads(step.operands[_QUERY].intervals, widths, counts)
    if form.rotates:
        cos, sin = (step.operands[slot].peak for slot in (_COS, _SIN))
        rotation = Rotation(cos, sin, size_along(op, _COS, 1), op.get("rotary_interleaved") == 1)
        query, key = (rotation.of(step, each) for each in (query, key))
    # The unused rows of a cache are 0.
    every = Heads(query, key.either(ZEROS), value.either(ZEROS)).with_past(step, _PAST_KEY, _PAST_VALUE)
    return attended(step, every, heads, form.head_size, form.all_keys, step.operand(_SCORE_BIAS).peak)


def _positions(op: ResolvedOp, operands: list[Any], slot: int) -> int:
    """A prompt counts on from its first position."""
    return int(len(operands[_COS]) - operands[_QUERY].shape[1] + 1) if op.has_operand(_COS) else 1


def _check_last_position(operands: Sequence[Any]) -> None:
    """Given fewer tokens than are new, onnxruntime 1.24 counts a negative past, and never returns."""
    new, last = operands[_QUERY].shape[1], operands[_LENGTHS]
    least = 0 if (operands[_TOTAL] == new).all() else new - 1  # only a first prompt may be padded
    if (last < least).any():
        raise KernelError(f"`seqlens_k` holds {last.min()}, which is too small for {new} new tokens")


def _cache(op: OpContext) -> KeyCache:
    batch, new = size_along(op, _QUERY, 0), size_along(op, _QUERY, 1)
    slots, lengths = (_PAST_KEY, _PAST_VALUE), op[_LENGTHS].shape
    wanted = (batch, op.get("kv_num_heads"), size_along(op, _PAST_KEY, 2), _form(op).head_size)
    equal = [(size_along(op, slot, axis), size) for slot in slots for axis, size in enumerate(wanted)]
    return KeyCache(
        wanted[2] if op.has_operand(_PAST_KEY) else 0,
        new,
        totals=op.items(_TOTAL) or (),
        equal=[*equal, (dims.product(lengths) if lengths else None, batch)],
        # onnxruntime continues a batch by one token only.
        single=(batch, new),
        counts={_LENGTHS: -1, _TOTAL: 0},
    )


_GROUPED = "y, keys, values = GroupQueryAttention<num_heads = 2, kv_num_heads = 1{}>({})".format
_PROMPT = "[1,3,32], [1,3,16], [1,3,16], , , int32[1] {2}, int32[] {3}"

define(
    "GroupQueryAttention",
    domain=MICROSOFT,
    summing=Summing(),
    shape=_shape,
    bounds=_bounds,
    envelope=_envelope,
    flow=attention_flow(_form),
    acts_on={"scale": ActsOn(_QUERY)},
    clean=without_mask(_SCORE_BIAS),
    roles={_POSITIONS: Role.INDEX | Role.POSITION},
    table_rows=_positions,
    cache=_cache,
    check_operands=_check_last_position,
    hazards=[MaskedRow(_SCORE_BIAS, when=lambda op: op.has_operand(_SCORE_BIAS)), Overflow()],
    examples=[
        _GROUPED("", _PROMPT),
        _GROUPED("", "[2,3,64], , , , , int32[2] {0, 2}, int32[1] {3}"),
        _GROUPED("", "[2,1,16], [2,1,8], [2,1,8], [2,1,4,8], [2,1,4,8], int32[2] {4, 2}, int32[] {5}"),
        _GROUPED(
            ", do_rotary = 1", "[1,2,64], , , [1,1,6,16], [1,1,6,16], int32[1] {3}, int32[] {4}, [6,8], [6,8]"
        ),
        _GROUPED(", do_rotary = 1, rotary_interleaved = 1", f"{_PROMPT}, [4,8], [4,8], int64[1,3]"),
        _GROUPED(", softcap = 2.0, scale = 0.5", f"{_PROMPT}, , , , [1,1,3,3]"),
        _GROUPED("", f"{_PROMPT}, , , , [1,2,3,3]"),
        _GROUPED("", f"{_PROMPT}, , , , , [2]"),
        _GROUPED(", local_window_size = 2", _PROMPT),
        _GROUPED(", smooth_softmax = 1, causal = 0", _PROMPT),
        _GROUPED(", qk_output = 1", _PROMPT).replace("values", "values, scores"),
    ],
)
