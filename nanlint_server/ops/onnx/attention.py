"""Attention and rotary position embeddings."""

from nanlint_server.facts.cells import aligned, all_along, certain, is_set
from nanlint_server.facts.classes import NAN, NEG_INF, NON_FINITE, POS_INF
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.attention_envelopes import Heads, Rotation, as_result, attended, heads_in
from nanlint_server.ops.common.bounds import most_of
from nanlint_server.ops.common.flows import Flow, absorbed, per_taint
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.entry import Role, Summing
from nanlint_server.ops.hazards import MaskedRow, Overflow
from nanlint_server.ops.onnx.attention_shapes import (
    KEY,
    KEY_COUNTS,
    MASK,
    PAST_KEY,
    PAST_VALUE,
    QUERY,
    VALUE,
    attention_cache,
    attention_shape,
    by_head,
    rotation_shape,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp


def _attention_flow(flow: Flow) -> Taint | None:
    """Kernels differ on what they read of hidden keys, and on a row that is wholly hidden."""
    op, proven = flow.op, flow.taint.proven
    query, key, value, mask = (flow.operand == index for index in range(4))
    if op.given(KEY_COUNTS) or any("window" in name for name in op.attributes.values):
        return flow.undecided()
    unmasked = not op.given(MASK) or (op[MASK].dtype == op[0].dtype and op[MASK].bounds.finite)
    all_keys = not op.get("is_causal")
    if mask and all_keys and flow.taint.kinds == NEG_INF and len(op[MASK].taints) == 1 and op[MASK].shape:
        hides_row = all_along(is_set(flow.full_cells, NEG_INF), (-1,)).any()
        return flow.undecided() if hides_row else None
    # A causal query sees at least one key, so a fault in every token reaches it.
    seen = all_keys or bool(all_along(certain(aligned(flow.cells, max(flow.cells.ndim, 2))), (-2,)).any())
    sure = (
        (query and unmasked and proven == NAN)
        or (key and unmasked and seen and proven and flow.taint.kinds == NAN)
        or (key and unmasked and all_keys and proven == NAN)
        or (value and unmasked and seen and proven)
        or (mask and all_keys and proven and not proven & ~(NAN | POS_INF) and not op.get("softcap"))
    )
    if not sure:
        return flow.undecided()
    return Taint(flow.taint.origin, NON_FINITE, NON_FINITE if value else NAN)


# The operands that are joined into `present_key` and `present_value`, by the result's index.
_CACHED = {1: (KEY, PAST_KEY), 2: (VALUE, PAST_VALUE)}


def _results_flow(flow: Flow) -> Taint | None:
    if flow.output in _CACHED:
        return scattered(flow.taint, flow.taint.proven) if flow.operand in _CACHED[flow.output] else None
    return flow.undecided() if flow.output else _attention_flow(flow)


def _attention_envelope(step: ProofStep) -> list[Envelope | None]:
    op = step.op
    if op.get("softmax_precision", op.rounding) not in (op.rounding, dtypes.FLOAT, dtypes.DOUBLE):
        return []
    _, heads, _, head_size = by_head(op, QUERY, "q_num_heads")
    counts = {QUERY: "q_num_heads", KEY: "kv_num_heads", VALUE: "kv_num_heads"}
    given = Heads(*(heads_in(step, slot, op.get(name, 0)) for slot, name in counts.items()))
    every = given.with_past(step, PAST_KEY, PAST_VALUE)
    keys = None if op.given(PAST_KEY) else size_along(op, KEY, -2)
    return attended(step, every, heads, head_size, keys, step.operand(MASK).peak)


def _attention_terms(op: OpContext) -> float:
    past = most_of(size_along(op, PAST_KEY, -2)) if op.given(PAST_KEY) else 0
    return max(most_of(by_head(op, QUERY, "q_num_heads")[3]), past + most_of(size_along(op, KEY, -2)))


def _attention_mended_in(op: ResolvedOp) -> str:
    """1.19.0 gives grouped heads the wrong keys. Masks, caches and the cap took longer to come right."""
    is_plain = not op.get("softcap") and not any(map(op.has_operand, (MASK, PAST_KEY, KEY_COUNTS)))
    return "1.19.1" if is_plain else "1.23"


define(
    "Attention",
    shape=attention_shape,
    envelope=_attention_envelope,
    roles={MASK: Role.KEY_MASK},
    summing=Summing(_attention_terms, by_definition=True),
    cache=attention_cache,
    flow=per_taint(_results_flow, every_result=True),
    hazards=[MaskedRow(operand=MASK, when=lambda op: op[MASK].dtype in dtypes.FLOATS), Overflow()],
    expands_by_schema=True,
    onnx_mended_in=_attention_mended_in,
    examples=[
        "Attention([1,2,3,4], [1,2,5,4], [1,2,5,2])",
        "Attention([1,2,3,4], [1,1,3,4], [1,1,3,4], [3,3])",
        "Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(x, x, x)",
        "Attention<is_causal = 1>([1,2,2,4], [1,2,5,4], [1,2,5,2])",
        "y, keys, values = Attention<is_causal = 1>([1,2,3,4], [1,1,2,4], [1,1,2,2], , [1,1,5,4], [1,1,5,2])",
        "y, keys, values = Attention([1,2,3,4], [1,1,2,4], [1,1,2,2], , [1,1,5,4], [1,1,5,2])",
    ],
)


def _rotation_flow(flow: Flow) -> Taint | None:
    if flow.operand in (1, 2) and certain(flow.cells).all():
        # Whichever row of the cache a position picks, it is spoiled.
        return flow.somewhere()
    return flow.undecided() if flow.operand else absorbed(flow)


def _rotation_envelope(step: ProofStep) -> Envelope:
    op, heads = step.op, step.op.get("num_heads", 0)
    cos, sin = (step.operands[slot].peak for slot in (1, 2))
    rotation = Rotation(cos, sin, size_along(op, 1, -1), bool(op.get("interleaved")))
    return Envelope(as_result(step, 0, rotation.of(step, heads_in(step, 0, heads)), heads or None))


define(
    "RotaryEmbedding",
    shape=rotation_shape,
    envelope=_rotation_envelope,
    roles={3: Role.POSITION},
    flow=per_taint(_rotation_flow),
    examples=[
        "RotaryEmbedding([1,2,3,4], [5,2], [5,2], int64[1,3])",
        "RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 2>([2,3,8], [2,3,1], [2,3,1])",
    ],
)
define(
    "LinearAttention", choices={"update_rule": ("linear", "gated", "delta", "gated_delta")}, summing=Summing()
)
define("CausalConvWithState", choices={"activation": ("none", "silu", "swish")}, summing=Summing())
