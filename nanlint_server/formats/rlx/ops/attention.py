"""Attention in primitives: ONNX's own op aligns a causal mask with the first key, not the last."""

import math

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed, dims_text, shapes_differ
from nanlint_server.formats.rlx.fields import is_integer
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ

_MASKS = ("None", "Causal", "Custom", "Bias")
_SWAP_HEADS = (0, 2, 1, 3)
_CUSTOM_FILL = -1e9
_EXAMPLE = (
    '{"num_heads":2,"head_dim":4,"v_head_dim":null,"mask_kind":"Causal","score_scale":null,'
    '"attn_logit_softcap":null}'
)


@op("Attention", "q k v [mask]", "softmax(q · kᵀ · scale) · v for each head", _EXAMPLE)
def _attention(b: Builder, query: Typed, key: Typed, value: Typed, *mask: Typed) -> Typed:
    fields = b.fields
    heads, width = fields.integer("num_heads", 1), fields.integer("head_dim", 1)
    value_width = fields.integer("v_head_dim", 1) if fields.has("v_head_dim") else width
    window = fields.inside("mask_kind", "SlidingWindow")
    kind = "Causal" if is_integer(window) else fields.choice("mask_kind", _MASKS)
    scale = fields.number("score_scale") if fields.has("score_scale") else 1 / math.sqrt(width)
    cap = fields.number("attn_logit_softcap") if fields.has("attn_logit_softcap") else 0
    b.expect_operands(3 + (kind in ("Custom", "Bias")), "mask_kind")
    if query.dtype not in dtypes.FLOATS or heads * max(width, value_width) >= 2**62:
        raise Unmodelled
    # A fused kernel need not hold its scores in half precision, so an overflow there is not proven.
    dtype = dtypes.DOUBLE if query.dtype == dtypes.DOUBLE else dtypes.FLOAT
    head_axis = _head_axis(b, heads, query, key, value)
    q, k, v = (
        _by_head(b, b.cast(operand, dtype), head_axis, heads, size)
        for operand, size in ((query, width), (key, width), (value, value_width))
    )
    if differ(k.dims[2], v.dims[2]):
        raise b.mismatch(f"has {k.dims[2]} keys but {v.dims[2]} values")
    batch = b.broadcast(q.dims[:1], k.dims[:1], v.dims[:1])

    name = b.emit("MatMul", q.name, b.emit("Transpose", k.name, perm=(0, 1, 3, 2)))
    name = b.emit("Mul", name, b.constant(scale, dtype))
    if cap:
        limit = b.constant(cap, dtype)
        name = b.emit("Mul", b.emit("Tanh", b.emit("Div", name, limit)), limit)
    scores = Typed(name, dtype, (*batch, heads, q.dims[2], k.dims[2]))
    if kind == "Causal":
        name = b.emit("Where", _in_sight(b, q, k, window), name, b.constant(-math.inf, dtype))
    elif mask:
        name = _masked(b, kind, scores, b.cast(mask[0], dtype))
    name = b.emit("MatMul", b.emit("Softmax", name, axis=-1), v.name)

    if head_axis != 1:
        name = b.emit("Transpose", name, perm=_SWAP_HEADS)
    if head_axis is None:
        name = b.emit("Reshape", name, b.constant([0, 0, heads * value_width]))
    dims = (*batch, *query.dims[1:-1], value_width * (heads if head_axis is None else 1))
    return b.cast(Typed(name, dtype, dims), query.dtype)


def _head_axis(b: Builder, heads: int, *operands: Typed) -> int | None:
    """Where the heads are at rank 4, or None at rank 3."""
    query, ranks = operands[0], {len(operand.dims) for operand in operands}
    if ranks == {3}:
        return None
    if ranks != {4}:
        raise Unmodelled
    if all(differ(size, heads) for size in query.dims[1:3]):
        raise b.mismatch(f"finds no axis of {heads} heads in {dims_text(query.dims)}")
    axes = [axis for axis in (1, 2) if all(operand.dims[axis] == heads for operand in operands)]
    # Which axis wins when both fit is not documented.
    if not axes or (len(axes) == 2 and heads > 1):
        raise Unmodelled
    return axes[0]


def _by_head(b: Builder, x: Typed, head_axis: int | None, heads: int, width: int) -> Typed:
    """As [batch, heads, positions, width]."""
    last, wanted = x.dims[-1], heads * width if head_axis is None else width
    if differ(last, wanted):
        if head_axis is None and isinstance(last, int) and last and last % width == 0 == wanted % last:
            raise Unmodelled  # fewer heads, as in grouped-query attention
        raise b.mismatch(f"needs a last axis of {wanted}, not {dims_text(x.dims)}")
    if head_axis == 1:
        return x
    name = x.name if head_axis else b.emit("Reshape", x.name, b.constant([0, 0, heads, width]))
    return Typed(b.emit("Transpose", name, perm=_SWAP_HEADS), x.dtype, (x.dims[0], heads, x.dims[1], width))


def _in_sight(b: Builder, q: Typed, k: Typed, window: int | None) -> str:
    """[queries, keys]: whether a key is at or before a query, and within its window."""
    queries, keys = (b.emit("Gather", b.emit("Shape", x.name), b.constant(2)) for x in (q, k))
    one = b.constant(1)
    query_places = b.emit("Range", b.emit("Sub", keys, queries), keys, one)
    key_places = b.emit("Range", b.constant(0), keys, one)
    age = b.emit("Sub", b.emit("Unsqueeze", query_places, b.constant([1])), key_places)
    seen = b.emit("GreaterOrEqual", age, b.constant(0))
    return seen if window is None else b.emit("And", seen, b.emit("LessOrEqual", age, b.constant(window)))


def _masked(b: Builder, kind: str, scores: Typed, mask: Typed) -> str:
    dims = mask.dims if kind == "Bias" else (*mask.dims[:1], 1, 1, *mask.dims[1:])
    if len(dims) != 4:
        raise Unmodelled
    if shapes_differ(b.broadcast(scores.dims, dims), scores.dims):
        raise b.mismatch(f"cannot mask scores of {dims_text(scores.dims)} with {dims_text(mask.dims)}")
    if kind == "Bias":
        return b.emit("Add", scores.name, mask.name)
    kept = b.emit("GreaterOrEqual", mask.name, b.constant(0.5, mask.dtype))
    kept = b.emit("Unsqueeze", kept, b.constant([1, 2]))
    return b.emit("Where", kept, scores.name, b.constant(_CUSTOM_FILL, scores.dtype))
