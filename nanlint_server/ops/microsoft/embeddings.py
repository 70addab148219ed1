"""BERT's first layer in one op: it looks up words, positions and segments, and normalises their sum."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.constants import known_fact
from nanlint_server.facts.envelopes import ZEROS, Envelope
from nanlint_server.facts.fact import ABSENT, Fact, fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ops.common.bounds import count_range
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.elementwise_envelopes import added
from nanlint_server.ops.common.norm_envelopes import normalised
from nanlint_server.ops.common.quantizers import quantizer_suspects, scaled
from nanlint_server.ops.common.scales import check_scales
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.common.stored_envelopes import by_rows
from nanlint_server.ops.entry import Quantization, Role, Scaled, Summing
from nanlint_server.ops.hazards import Epsilon, Growth
from nanlint_server.ops.microsoft.norms import check_epsilon, normed_bounds, sum_bounds
from nanlint_server.ops.microsoft.parts import Part, part_on
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep, most_along
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.schemas import MICROSOFT

_WORD_IDS, _SEGMENT_IDS, _WORDS, _POSITIONS, _SEGMENTS, _GAIN, _SHIFT, _MASK, _POSITION_IDS = range(9)
_NORMED, _LENGTHS, _SUM = range(3)
_TABLES = (_WORDS, _POSITIONS, _SEGMENTS)
_TABLE_OF = {_WORD_IDS: _WORDS, _SEGMENT_IDS: _SEGMENTS, _POSITION_IDS: _POSITIONS}
# The quantised op has no position ids. After the mask come a scale for each weight, then their zero points.
_SCALE_OF = {weight: weight + 6 for weight in range(_WORDS, _MASK)}
_ZERO_POINT_OF = {weight: weight + 11 for weight in range(_WORDS, _MASK)}

# Gives an operand, by its slot in the op that is not quantised.
_Read = Callable[[OpContext, int], Fact]


def _dequantized(op: OpContext, slot: int) -> Fact:
    if slot not in _SCALE_OF or op[slot] is ABSENT:
        return ABSENT if slot == _POSITION_IDS else op[slot]
    return part_on(op, "DequantizeLinear", slot, _SCALE_OF[slot], _ZERO_POINT_OF[slot]).result(op[slot].shape)


def _check_given(op: OpContext, slot: int) -> None:
    if op.schema and op.has_operand(_SEGMENT_IDS) and not op.has_operand(slot):
        message = (
            f"the segment ids {op.quoted(_SEGMENT_IDS)} need the operand `{op.schema.inputs[slot].name}`"
        )
        raise op.bad_operands(message, _SEGMENT_IDS)


def _check_ids(op: OpContext, slot: int) -> None:
    """Unlike Gather's, they cannot count from the end."""
    rows, (low, high, _) = size_along(op, _TABLE_OF[slot], 0), op[slot].bounds
    if op[slot].is_constant and (low < 0 or (isinstance(rows, int) and high >= rows)):
        message = f"{op.quoted(slot)} holds {low if low < 0 else high}"
        raise op.mismatch(f"{message}, which is no row of {op.shaped(_TABLE_OF[slot])}", slot)


def _shape(op: OpContext, has_position_ids: bool) -> list[PartialShape]:
    check_epsilon(op)
    _check_given(op, _SEGMENTS)
    batch, length = op.ranked(_WORD_IDS, 2, 2) or (None, None)
    _, width = op.ranked(_WORDS, 2, 2) or (None, None)
    for slot in (_SEGMENT_IDS, _MASK):
        check_shape(op, slot, "a number for each token", (batch, length))
    for slot in (_POSITIONS, _SEGMENTS):
        check_shape(op, slot, "rows as wide as those of the words", (None, width))
    for slot in (_GAIN, _SHIFT):
        check_shape(op, slot, "a number for each element of a row", (width,))
    _check_ids(op, _WORD_IDS)
    _check_ids(op, _SEGMENT_IDS)
    positions = size_along(op, _POSITIONS, 0)
    if has_position_ids:
        check_shape(op, _POSITION_IDS, "a position for each token", (batch, length), (1, length))
        _check_ids(op, _POSITION_IDS)
    elif isinstance(length, int) and isinstance(positions, int) and length > positions and batch != 0:
        message = (
            f"{op.shaped(_WORD_IDS)} has {length} positions, more than the rows of {op.shaped(_POSITIONS)}"
        )
        raise op.mismatch(message, _WORD_IDS)
    return [(batch, length, width), (batch,), (batch, length, width)]


def _quantized_shape(op: OpContext) -> list[PartialShape]:
    for slot in (_SCALE_OF[_SEGMENTS], _ZERO_POINT_OF[_SEGMENTS]):
        _check_given(op, slot)
    check_scales(op, [*_SCALE_OF.values(), *_ZERO_POINT_OF.values()])
    return _shape(op, has_position_ids=False)


def _lookups(op: OpContext, read: _Read) -> list[tuple[Fact, Fact]]:
    """Each table, and the ids that it is read at. By default positions count up, and the segment is 0."""
    positions = read(op, _POSITION_IDS)
    if positions is ABSENT:
        length = size_along(op, _WORD_IDS, 1)
        if isinstance(length, int) and length <= limits.FOLD_ELEMENTS:
            positions = known_fact(dtypes.INT32, (1, length), np.arange(length, dtype=np.int32)[None])
        else:
            positions = fact(dtypes.INT32, op[_WORD_IDS].shape)
    segments = op[_SEGMENT_IDS]
    if segments is ABSENT:
        segments = known_fact(dtypes.INT32, (1, 1), np.zeros((1, 1), np.int32))
    ids = {_WORDS: op[_WORD_IDS], _POSITIONS: positions, _SEGMENTS: segments}
    return [(read(op, table), at) for table, at in ids.items() if op.has_operand(table)]


def _bounds(op: OpContext, read: _Read) -> list[Bounds | None]:
    rows = sum_bounds(op, [read(op, slot) for slot in _TABLES if op.has_operand(slot)])
    normed = normed_bounds(op, rows, size_along(op, _WORDS, 1), read(op, _GAIN).bounds, read(op, _SHIFT))
    tokens = op[_WORD_IDS].shape
    return [normed, Bounds(0, count_range(tokens and tokens[1:])[1], False), rows]


def _envelope(step: ProofStep) -> list[Envelope | None]:
    op = step.op
    words, positions, segments = (by_rows(step.operand(slot)).intervals.columns() for slot in _TABLES)
    # Without segment ids, a kernel may add no segment.
    rows = added(
        step, [words, positions, segments if op.has_operand(_SEGMENT_IDS) else segments.either(ZEROS)]
    )
    gain, shift = (step.operands[slot].intervals for slot in (_GAIN, _SHIFT))
    return [
        normalised(step, rows, (-1,), most_along([size_along(op, _WORDS, 1)]), True, gain, shift),
        None,
        rows,
    ]


def _flow(op: OpContext, output: int, shape: Shape | None, read: _Read) -> Iterable[Taint | None]:
    if output == _LENGTHS:
        return map(scattered, op[_MASK].taints)
    rows = [Part(op, "Gather", lookup).result(shape) for lookup in _lookups(op, read)]
    summed = Part(op, "Sum", rows).result(shape)
    if output == _SUM:
        return summed.taints
    return Part(op, "LayerNormalization", [summed, read(op, _GAIN), read(op, _SHIFT)]).taints(shape)


def _table_rows(op: ResolvedOp, operands: list[Any], slot: int) -> int:
    return len(operands[_TABLE_OF[slot]])


_EMBEDDING = define(
    "EmbedLayerNormalization",
    domain=MICROSOFT,
    summing=Summing(),
    shape=lambda op: _shape(op, op.has_operand(_POSITION_IDS)),
    bounds=partial(_bounds, read=OpContext.__getitem__),
    envelope=_envelope,
    flow=partial(_flow, read=OpContext.__getitem__),
    roles={
        **dict.fromkeys(_TABLE_OF, Role.INDEX),
        **dict.fromkeys(_TABLE_OF.values(), Role.TABLE),
        _GAIN: Role.GAIN,
        _MASK: Role.KEY_MASK,
        _POSITION_IDS: Role.INDEX | Role.POSITION,
    },
    hazards=[Epsilon(centred=True), Growth(_WORDS)],
    table_rows=_table_rows,
    examples=[
        "y, lengths, sum = EmbedLayerNormalization(int32[2,3], int32[2,3], "
        "[3,4], [5,4], [2,4], [4], [4], int32[2,3])",
        "y, , sum = EmbedLayerNormalization(int32[1,2] {2, 0}, , [3,4], [2,4], [2,4], [4], [4])",
        "y, lengths = EmbedLayerNormalization(int32[2,3], , [2,4], [2,4], , [4], [4], , int32[1,3])",
    ],
)
define(
    "QEmbedLayerNormalization",
    like=_EMBEDDING,
    shape=_quantized_shape,
    bounds=partial(_bounds, read=_dequantized),
    flow=partial(_flow, read=_dequantized),
    quantization=Quantization(scaled(*(Scaled(*slots) for slots in _SCALE_OF.items()))),
    notices=quantizer_suspects,
    roles={
        **dict.fromkeys((_WORD_IDS, _SEGMENT_IDS), Role.INDEX),
        **dict.fromkeys((*_SCALE_OF, *_ZERO_POINT_OF.values()), Role.QUANTIZED),
        **dict.fromkeys(_SCALE_OF.values(), Role.QUANTIZER_SCALE),
        _MASK: Role.KEY_MASK,
    },
    hazards=[Epsilon(centred=True), Growth(_SCALE_OF[_WORDS])],
    examples=[
        "y, lengths = QEmbedLayerNormalization(int32[2,3], int32[2,3], uint8[3,4], uint8[5,4], uint8[2,4], "
        "uint8[4], uint8[4], int32[2,3], [], [], [], [], [], uint8[], uint8[], uint8[], uint8[], uint8[])",
        "y, lengths = QEmbedLayerNormalization(int32[2,3], , int8[3,4], int8[3,4], , int8[4], int8[4], , "
        "[1], [], , [], [], int8[], int8[], , int8[], int8[])",
    ],
)
