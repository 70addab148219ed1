"""Turns pairs of each head's elements by an angle that depends on the token's position."""

import math
from typing import Any

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.cells import certain
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ops.common.attention_envelopes import (
    Rotation,
    as_result,
    heads_in,
)
from nanlint_server.ops.common.flows import Flow, may_spoil_row, per_taint
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.common.sizes import Size
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.microsoft.attention_bounds import rotated
from nanlint_server.ops.microsoft.attention_form import check_layouts, laid_out, split
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.schemas import MICROSOFT

_INPUT, _POSITIONS, _COS, _SIN = range(4)
_TURNED = "rotary_embedding_dim"


def _head_size(op: OpContext) -> Size:
    """None where it is not known, and where it is the caches that decide it."""
    shape, heads = op[_INPUT].shape, op.get("num_heads", 0)
    if shape is None:
        return None
    if len(shape) == 4:
        return shape[3]
    return split(op, _INPUT, shape[2], heads) if heads else None


def _check_pairs(op: OpContext, pairs: Size, cache: int) -> None:
    head_size, turned, shape = _head_size(op), op.get(_TURNED, 0), op[_INPUT].shape
    if isinstance(head_size, int):
        if turned > head_size:
            raise op.bad_attribute(_TURNED, f"`{_TURNED}` is {turned}, but a head has {head_size} elements")
        wanted = (turned or head_size) // 2
        if differ(pairs, wanted) and differ(pairs, head_size // 2):
            message = f"{op.shaped(cache)} needs {wanted} columns, one for each pair that is turned"
            raise op.mismatch(message, cache)
    elif shape and len(shape) == 3 and not op.get("num_heads") and isinstance(pairs, int):
        uneven = isinstance(shape[2], int) and shape[2] % max(2 * pairs, 1)
        if uneven or not pairs:
            message = f"{op.shaped(_INPUT)} does not split into heads of size {2 * pairs}"
            raise op.mismatch(f"{message}, which {op.shaped(cache)} turns", cache)


def _check_positions(op: OpContext, rows: Size, cache: int) -> None:
    shape, positions = op[_INPUT].shape, op[_POSITIONS]
    batch, sequence = (shape[0], shape[-2]) if shape else (None, None)
    check_layouts(op, _POSITIONS, {"": (), "first position": (1,), "batch, sequence": (batch, sequence)})
    if not isinstance(rows, int) or op.get("is_packed_batching"):
        return
    if isinstance(sequence, int) and sequence > rows:
        raise op.mismatch(f"{op.shaped(cache)} needs a row for each of the {sequence} positions", cache)
    if positions.value is not None and positions.value.size:
        later = sequence - 1 if positions.value.ndim < 2 and isinstance(sequence, int) else 0
        first, last = int(positions.value.min()), int(positions.value.max()) + later
        if first < 0 or last >= rows:
            message = f"{op.quoted(_POSITIONS)} reaches position {first if first < 0 else last}"
            raise op.mismatch(f"{message}, but {op.shaped(cache)} holds 0 to {rows - 1}", _POSITIONS)


def _is_modelled(op: OpContext) -> bool:
    """False where an element that is turned has no partner."""
    turned = op.get(_TURNED) or _head_size(op)
    return not isinstance(turned, int) or turned % 2 == 0


def _shape(op: OpContext) -> PartialShape:
    for name in ("num_heads", _TURNED):
        if op.get(name, 0) < 0:
            raise op.bad_attribute(name, f"`{name}` cannot be negative")
    if op.get(_TURNED) and not op.get("num_heads"):
        raise op.bad_attribute(_TURNED, f"`{_TURNED}` needs `num_heads` too")
    shape, axes = op.ranked(_INPUT, 3, 4), "positions, pairs"
    rows, pairs = laid_out(op, _SIN, axes, *laid_out(op, _COS, axes, None, None))
    cache = _SIN if op[_COS].shape is None else _COS
    _check_pairs(op, pairs, cache)
    _check_positions(op, rows, cache)
    if not _is_modelled(op):
        op.count_as_unmodelled()
    return shape


def _bounds(op: OpContext) -> Bounds | None:
    # The schema has a scale, which onnxruntime ignores. These bounds hold with it and without.
    scale = abs(op.get("scale", 1.0))
    if not _is_modelled(op) or op.rounding not in dtypes.FLOATS or not math.isfinite(scale):
        return None
    return rotated(op, op[_INPUT].bounds, op[_COS].bounds, op[_SIN].bounds, max(scale, 1))


def _envelope(step: ProofStep) -> Envelope | None:
    op, scale = step.op, max(abs(step.op.get("scale", 1.0)), 1)
    if not _is_modelled(op) or not math.isfinite(scale):
        return None
    pairs, width, heads = size_along(op, _COS, 1), size_along(op, _INPUT, -1), op.get("num_heads", 0)
    if not heads and isinstance(pairs, int) and isinstance(width, int):
        heads = width // max(2 * pairs, 1)
    cos, sin = (step.operands[slot].peak * scale for slot in (_COS, _SIN))
    rotation = Rotation(cos, sin, op.get(_TURNED, 0) // 2 or pairs, op.get("interleaved") == 1)
    return Envelope(as_result(step, 0, rotation.of(step, heads_in(step, _INPUT, heads)), heads or None))


def _flow(flow: Flow) -> Taint | None:
    if flow.operand == _POSITIONS or not _is_modelled(flow.op):
        return flow.undecided()
    if flow.operand != _INPUT:
        # Positions pick the rows of a cache.
        every_row = certain(flow.cells).all()
        return scattered(flow.taint, flow.mixed_kinds, flow.mixed_kinds) if every_row else flow.undecided()
    return may_spoil_row(flow)


def _positions(op: ResolvedOp, operands: list[Any], slot: int) -> int:
    """A lone position is that of the first token, and the others count on from it."""
    later = operands[_INPUT].shape[-2] - 1 if operands[slot].ndim < 2 else 0
    return int(len(operands[_COS]) - later)


define(
    "RotaryEmbedding",
    domain=MICROSOFT,
    shape=_shape,
    bounds=_bounds,
    envelope=_envelope,
    flow=per_taint(_flow),
    roles={_POSITIONS: Role.INDEX | Role.POSITION},
    table_rows=_positions,
    hazards=[Overflow()],
    examples=[
        "RotaryEmbedding([2,3,8], int64[2,3], [5,2], [5,2])",
        "RotaryEmbedding<interleaved = 1, scale = 2.0>([2,2,3,4], int64[1], [5,2], [5,2])",
        "RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 2>([2,3,8], int64[], [5,1], [5,1])",
    ],
)
