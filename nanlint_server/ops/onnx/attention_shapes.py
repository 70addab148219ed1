"""The shapes of Attention and RotaryEmbedding. Their heads have an axis, or lie side by side in the last."""

from nanlint_server.facts.shapes import PartialShape, stretches_to
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, differ
from nanlint_server.ops.common.checks import check_divides, check_shape, check_up_to, positive
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.entry import KeyCache
from nanlint_server.ops.op_context import OpContext

QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS = range(7)
# Batch, heads, length and head size.
_Heads = tuple[Dim | None, Dim | None, Dim | None, Dim | None]


def by_head(op: OpContext, slot: int, attribute: str) -> _Heads:
    shape = op.ranked(slot, 3, 4)
    if shape is None:
        return None, None, None, None
    if len(shape) == 4:
        return shape[0], shape[1], shape[2], shape[3]
    heads = positive(op, attribute)
    check_divides(op, slot, shape[2], heads, "features", "heads")
    return shape[0], heads, shape[1], dims.floor_div(shape[2], heads)


def _check_equal(op: OpContext, noun: str, first: int, a: Dim | None, second: int, b: Dim | None) -> None:
    if differ(a, b):
        raise op.mismatch(f"{op.shaped(first)} has {noun} {a}, but {op.shaped(second)} has {b}", second)


def _check_heads(op: OpContext, query: _Heads, key: _Heads, value: _Heads) -> None:
    _check_equal(op, "batch size", QUERY, query[0], KEY, key[0])
    _check_equal(op, "batch size", QUERY, query[0], VALUE, value[0])
    _check_equal(op, "head size", QUERY, query[3], KEY, key[3])
    _check_equal(op, "head count", KEY, key[1], VALUE, value[1])
    _check_equal(op, "length", KEY, key[2], VALUE, value[2])
    for attribute, slot, heads in (("q_num_heads", QUERY, query[1]), ("kv_num_heads", KEY, key[1])):
        stated = op.get(attribute, 0)
        if stated > 0 and differ(stated, heads):
            raise op.bad_attribute(attribute, f"`{attribute}` is {stated}, but {op.shaped(slot)} has {heads}")
    if isinstance(key[1], int) and key[1]:
        check_divides(op, QUERY, query[1], key[1], "heads", "groups, one for each head of the keys")


def _total_length(op: OpContext, key: _Heads, value: _Heads) -> Dim | None:
    """The number of keys, with those of the past."""
    if op.given(PAST_KEY) != op.given(PAST_VALUE):
        raise op.bad_operands("`past_key` and `past_value` must be given together")
    if not op.given(PAST_KEY):
        return key[2]
    if op.given(KEY_COUNTS):
        raise op.bad_operands("`nonpad_kv_seqlen` cannot be given with a past", KEY_COUNTS)
    axes = "batch, heads, past length, head size"
    check_shape(op, PAST_KEY, axes, (*key[:2], None, key[3]))
    past = size_along(op, PAST_KEY, 2)
    check_shape(op, PAST_VALUE, axes, (*value[:2], past, value[3]))
    return None if past is None or key[2] is None else past + key[2]


def _check_mask(op: OpContext, scores: _Heads) -> None:
    mask, keys = op[MASK].shape, scores[3]
    # From opset 24 a short mask hides the keys that it does not reach.
    if mask and op.version >= 24 and isinstance(keys, int) and dims.at_most(mask[-1], keys):
        mask = (*mask[:-1], 1)
    if mask and not stretches_to(mask, scores):
        wanted = f"{dims.shape_text(scores)} (batch, heads, queries, keys)"
        raise op.mismatch(f"the mask {op.shaped(MASK)} does not broadcast to the scores {wanted}", MASK)


def attention_shape(op: OpContext) -> list[PartialShape]:
    shape = op.ranked(QUERY, 3, 4)
    for slot in (KEY, VALUE) if shape else ():
        op.ranked(slot, len(shape or ()), len(shape or ()))
    query = by_head(op, QUERY, "q_num_heads")
    key, value = by_head(op, KEY, "kv_num_heads"), by_head(op, VALUE, "kv_num_heads")
    _check_heads(op, query, key, value)
    (batch, heads, length, _), total, size = query, _total_length(op, key, value), value[3]
    scores = (batch, heads, length, total)
    _check_mask(op, scores)
    check_shape(op, KEY_COUNTS, "batch", (batch,))
    check_up_to(op, KEY_COUNTS, total, "count", "the number of keys")
    if any(op.results[3:]) and not -1 <= op.get("qk_matmul_output_mode") <= 3:
        raise op.bad_attribute("qk_matmul_output_mode", "`qk_matmul_output_mode` is 0, 1, 2 or 3")
    result: PartialShape = shape and (batch, heads, length, size)
    if shape and len(shape) == 3:
        result = batch, length, None if heads is None or size is None else heads * size
    return [result, (*key[:2], total, key[3]), (*value[:2], total, size), scores]


def attention_cache(op: OpContext) -> KeyCache | None:
    if not op.given(PAST_KEY):
        return None
    key, value = by_head(op, KEY, "kv_num_heads"), by_head(op, VALUE, "kv_num_heads")
    past = size_along(op, PAST_KEY, 2)
    wanted = {PAST_KEY: (*key[:2], past, key[3]), PAST_VALUE: (*value[:2], past, value[3])}
    equal = [(size_along(op, slot, axis), sizes[axis]) for slot, sizes in wanted.items() for axis in range(4)]
    return KeyCache(past, key[2], (op[MASK].shape or ())[-1:], equal)


def rotation_shape(op: OpContext) -> PartialShape:
    batch, _, length, size = by_head(op, 0, "num_heads")
    turned = op.get("rotary_embedding_dim") or size
    if isinstance(turned, int) and (turned < 0 or (isinstance(size, int) and turned > size)):
        message = f"`rotary_embedding_dim` must be from 0 to the head size of {op.shaped(0)}"
        raise op.bad_attribute("rotary_embedding_dim", message)
    pairs = None if turned is None else dims.floor_div(turned, 2)
    if not op.given(3):
        for slot in (1, 2):
            check_shape(op, slot, "batch, length, half the rotated size", (batch, length, pairs))
        return op[0].shape
    axes = "positions, half the rotated size"
    check_shape(op, 1, axes, (None, pairs))
    positions = size_along(op, 1, 0)
    check_shape(op, 2, axes, (positions, pairs))
    check_shape(op, 3, "batch, length", (batch, length))
    check_up_to(op, 3, None if positions is None else positions - 1, "position", "the cache")
    return op[0].shape
