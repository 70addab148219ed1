"""A Gather from a quantised table, with a scale and a zero point for each block along one axis."""

import math
from collections.abc import Iterable

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds, hull, multiply, point, widened
from nanlint_server.facts.cells import UNSPOILED, spread, summary
from nanlint_server.facts.fact import ABSENT, fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, cells_of, from_cells, merged
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.graph import shared_attributes
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.flows import Flow, undecided
from nanlint_server.ops.common.quantizers import quantizer_suspects
from nanlint_server.ops.common.scales import check_block_size
from nanlint_server.ops.entry import Quantization, Role, Scaled
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.microsoft.parts import Part
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import MICROSOFT

_TABLE, _INDICES, _SCALES, _ZERO_POINTS = range(4)


def _per_byte(op: OpContext) -> int:
    """How many of the table's numbers are packed into each of its elements."""
    return int(8 // op.get("bits")) if op[_TABLE].dtype == dtypes.UINT8 else 1


def _unpacked(op: OpContext, table: Shape) -> Shape:
    return *table[:-1], table[-1] * _per_byte(op)


def _axis(op: OpContext, attribute: str, table: Shape) -> int:
    return op.axis(op.get(attribute), len(table), attribute, _TABLE)


def _check_packing(op: OpContext) -> None:
    stored, bits = op[_TABLE].dtype, op.get("bits")
    # A table of floats may be one block, which a size of 0 stands for.
    if stored in dtypes.INTEGERS or op.get("block_size"):
        check_block_size(op)
    if stored == dtypes.UINT8 and bits not in (2, 4, 8):
        raise op.bad_attribute("bits", f"`bits` must be 2, 4 or 8, not {bits}")
    if stored in dtypes.INTEGERS and stored != dtypes.UINT8 and bits != 4:
        raise op.bad_attribute(
            "bits", f"{op.quoted(_TABLE)} has a 4-bit type, so `bits` must be 4, not {bits}"
        )


def _check_blocks(op: OpContext, table: Shape, along: int) -> None:
    sizes: list[Dim | None] = list(table)
    size = op.get("block_size")
    sizes[along] = blocks = dims.ceil_div(table[along], size) if size else 1
    if op[_TABLE].dtype in dtypes.FLOATS:
        # Such a table may share its scales along any other axis.
        given = dict(enumerate(op[_SCALES].shape or ()))
        sizes = [1 if axis != along and given.get(axis) == 1 else each for axis, each in enumerate(sizes)]
    check_shape(op, _SCALES, "a scale for each block", sizes)
    sizes[along] = dims.ceil_div(blocks, _per_byte(op))
    check_shape(op, _ZERO_POINTS, "a zero point for each block", sizes)


def _shape(op: OpContext) -> PartialShape:
    _check_packing(op)
    stored, indices = op.ranked(_TABLE, 2), op[_INDICES].shape
    if stored is None or not op[_TABLE].dtype:
        return None
    table = _unpacked(op, stored)
    picked, along = _axis(op, "gather_axis", table), _axis(op, "quantize_axis", table)
    if op[_TABLE].dtype == dtypes.UINT8:
        if picked:
            raise op.bad_attribute("gather_axis", "`gather_axis` must be 0 for a table of uint8")
        if along != len(table) - 1:
            raise op.bad_attribute("quantize_axis", "`quantize_axis` must be the last for a table of uint8")
    _check_blocks(op, table, along)
    return None if indices is None else table[:picked] + indices + table[picked + 1 :]


def _bounds(op: OpContext) -> Bounds:
    steps = op[_TABLE].bounds
    if op[_TABLE].dtype in dtypes.INTEGERS:
        most = 2 ** op.get("bits") - 1
        is_centred = op[_ZERO_POINTS] is ABSENT and op[_TABLE].dtype != dtypes.BY_NAME["uint4"]
        steps = Bounds(-(most + 1) / 2, most // 2, False) if is_centred else Bounds(-most, most, False)
    return hull([widened(multiply(steps, op[_SCALES].bounds), slack(op)), point(0)])


def _in_table(flow: Flow, table: Shape) -> Taint | None:
    """What a taint makes of the table, once that is unpacked and scaled."""
    known = flow.op[flow.operand]
    if known.dtype not in dtypes.FLOATS or known.shape is None:
        return flow.undecided()
    if flow.operand == _TABLE:
        return flow.in_place()
    cells, along = flow.full_cells, _axis(flow.op, "quantize_axis", table)
    length = table[along]
    if cells.shape[along] > 1:
        if (
            isinstance(length, int)
            and math.prod(cells.shape) // cells.shape[along] * length <= limits.FOLD_ELEMENTS
        ):
            cells = cells.take(np.arange(length) // (flow.op.get("block_size") or length), along)
        else:
            cells = summary(cells)
    return flow.placed(spread(cells, (), flow.mixed_kinds))


def _flow(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint | None]:
    stored = op[_TABLE].shape
    if stored is None or shape is None:
        return undecided(op)
    table, indices = _unpacked(op, stored), op[_INDICES]
    flows = (
        Flow(op, slot, taint, table) for slot in (_TABLE, _SCALES, _ZERO_POINTS) for taint in op[slot].taints
    )
    scaled = fact(op.dtypes[0], table, taints=tuple(merged(_in_table(flow, table) for flow in flows)))
    axis = _axis(op, "gather_axis", table)
    taints = Part(op, "Gather", [scaled, indices], shared_attributes(axis=axis)).taints(shape)
    rows = dims.low(table[axis])
    if not indices.is_constant or (-rows <= indices.bounds.low and indices.bounds.high < rows):
        return taints
    # An index outside the table is no valid input, but onnxruntime gives zeros for it where Gather fails.
    return (from_cells(taint.origin, cells_of(taint) | UNSPOILED) for taint in taints)


def _scaled(op: OpContext) -> list[Scaled]:
    return [Scaled(_TABLE, _SCALES, op.get("quantize_axis"), op.get("block_size"), 8 // _per_byte(op))]


define(
    "GatherBlockQuantized",
    domain=MICROSOFT,
    shape=_shape,
    bounds=_bounds,
    flow=_flow,
    roles={
        _TABLE: Role.QUANTIZED | Role.TABLE,
        _INDICES: Role.INDEX,
        _SCALES: Role.QUANTIZER_SCALE,
        _ZERO_POINTS: Role.QUANTIZED,
    },
    hazards=[Overflow()],
    quantization=Quantization(_scaled),
    notices=quantizer_suspects,
    table_rows=lambda op, operands, slot: int(operands[_TABLE].shape[op.get("gather_axis")]),
    examples=[
        "GatherBlockQuantized<block_size = 16>(uint8[3,16], int64[2,2], [3,2])",
        "GatherBlockQuantized<block_size = 16>(uint8[3,16], {2, -3}, [3,2], uint8[3,1])",
        "GatherBlockQuantized<block_size = 16, bits = 8>(uint8[3,20], 1, [3,2], uint8[3,2])",
        "GatherBlockQuantized<block_size = 16, bits = 2, quantize_axis = 2>(uint8[2,2,8], {5}, [2,2,2])",
        "GatherBlockQuantized<block_size = 16, gather_axis = 1>(int4[2,2] {33, -113}, {1, 0, 1}, [2,1])",
        "GatherBlockQuantized<block_size = 0>(float8e4m3fn[2,2] {56, 64, 0, 200}, int32[3], [1,1])",
    ],
)
