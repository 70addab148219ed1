"""A matrix product whose K by N weights are stored in 2, 4 or 8 bits each.

Each column is cut into blocks, and a weight is `(stored - zero point) * scale` with those of its block.
onnxruntime runs the op, but for float16 sums.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, magnitude, multiply, total, widened
from nanlint_server.facts.cells import all_along, any_along, cells_where, certain, is_set, spread
from nanlint_server.facts.classes import NAN, NON_FINITE
from nanlint_server.facts.envelopes import Envelope, Stored, around_zero
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, from_cells
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import biased, zero_if_absent
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.flows import Flow, absorbed, per_taint
from nanlint_server.ops.common.product_envelopes import row_times_weights
from nanlint_server.ops.common.quantizers import quantizer_suspects
from nanlint_server.ops.common.scales import check_block_size
from nanlint_server.ops.entry import Quantization, Role, Scaled, Summing
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.onnx.products import matmul_kernel
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.schemas import MICROSOFT

_DATA, _WEIGHTS, _SCALES, _ZERO_POINTS, _BLOCK_INDICES, _BIAS = range(6)
# At this `accuracy_level` the kernel first rounds each block of the data to int8.
_INT8_LEVEL = 4
# These ask for float32, bfloat16 and int8, none of which is summed in float16.
_WIDE_LEVELS = (1, 3, _INT8_LEVEL)


def _blocks(op: ResolvedOp) -> int:
    """How many blocks a column has. The last may be partly filled."""
    return int(-(-op.get("K") // op.get("block_size")))


def _check_attributes(op: OpContext) -> None:
    check_block_size(op)
    if op.get("bits") not in (2, 4, 8):
        raise op.bad_attribute("bits", f"`bits` must be 2, 4 or 8, not {op.get('bits')}")
    for name in ("K", "N"):
        if op.get(name) < 0:
            raise op.bad_attribute(name, f"`{name}` is a size, and cannot be negative")


def _check_weights(op: OpContext) -> None:
    rows, columns, bits, size = map(op.get, ("K", "N", "bits", "block_size"))
    blocks = _blocks(op)
    packed = columns, blocks, size * bits // 8
    check_shape(op, _WEIGHTS, f"{rows} by {columns} weights of {bits} bits in blocks of {size}", packed)
    check_shape(op, _SCALES, "a scale for each block", (columns, blocks), (columns * blocks,))
    if zero_type := op[_ZERO_POINTS].dtype:
        # Integer zero points are packed as the weights are.
        width = -(-blocks * bits // 8) if zero_type == dtypes.UINT8 else blocks
        check_shape(op, _ZERO_POINTS, "a zero point for each block", (columns, width), (columns * width,))
    check_shape(op, _BLOCK_INDICES, "the block of each row", (rows,), (blocks * size,))
    low, high, _ = op[_BLOCK_INDICES].bounds
    if op[_BLOCK_INDICES].is_constant and (low < 0 or high >= blocks):
        message = f"{op.quoted(_BLOCK_INDICES)} holds {low if low < 0 else high}"
        raise op.mismatch(f"{message}, but the blocks are numbered 0 to {blocks - 1}", _BLOCK_INDICES)


def _shape(op: OpContext) -> PartialShape:
    _check_attributes(op)
    # Empty weights stand for a product that is left out. Their scales are then not read.
    if not op[_WEIGHTS].may_be_empty:
        _check_weights(op)
    check_shape(op, _BIAS, "a bias for each column", (op.get("N"),))
    data = op.ranked(_DATA, 1)
    if data is None:
        return None
    if differ(data[-1], op.get("K")):
        raise op.mismatch(f"the last axis of {op.shaped(_DATA)} must have the size `K`, {op.get('K')}", _DATA)
    return *data[:-1], op.get("N")


def _weight_bounds(op: OpContext) -> Bounds:
    """From the scales alone, since unpacking the weights costs too much for a keystroke."""
    levels, zero_points = 2 ** op.get("bits"), op[_ZERO_POINTS]
    if zero_points is ABSENT:
        steps = Bounds(-levels / 2, levels / 2, False)
    elif zero_points.dtype == dtypes.UINT8:
        steps = Bounds(-levels, levels, False)
    else:
        most = levels + magnitude(zero_points.bounds)
        steps = Bounds(-most, most, zero_points.bounds.nan)
    return multiply(steps, op[_SCALES].bounds)


def _bounds(op: OpContext) -> Bounds | None:
    count = op.get("K")
    # A hundredth covers the narrower types that `accuracy_level` lets the kernel round the data to.
    term = widened(multiply(op[_DATA].bounds, _weight_bounds(op)), 1e-2)
    if term.nan:
        return None  # that rounding can turn a NaN into any number
    return biased(op, total(term, 0, count, op.rounding), zero_if_absent(op, _BIAS), count)


def _unpacked(op: ResolvedOp, packed: Array) -> Array:
    """A row of numbers for each column, from the low bits of each byte up."""
    bits, rows = op.get("bits"), packed.reshape(op.get("N"), -1, 1)
    return np.asarray(rows >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1).reshape(len(rows), -1)


def _dequantized(
    op: ResolvedOp, weights: Array, scales: Array, zero_points: Array | None, blocks: Array | None = None
) -> Array:
    """`blocks` has the block of each row, if they are not in order."""
    depth, shape = op.get("K"), (op.get("N"), -1)
    blocks = np.arange(depth) // op.get("block_size") if blocks is None else blocks[:depth]
    found = _unpacked(op, weights)[:, :depth].astype(np.float32)
    if zero_points is None:
        found -= 2 ** (op.get("bits") - 1)
    elif zero_points.dtype == np.uint8:
        found -= _unpacked(op, zero_points)[:, blocks]
    else:
        found -= zero_points.reshape(shape).astype(np.float32)[:, blocks]
    found *= scales.reshape(shape).astype(np.float32)[:, blocks]
    return found.T


def _kernel(call: KernelCall, x: Array, weights: Array, scales: Array, *others: Any) -> Any:
    zero_points, blocks, bias = (*others, None, None, None)[:3]
    found = matmul_kernel(call, x, _dequantized(call, weights, scales, zero_points, blocks))
    return found if bias is None else found + bias


def _stays_wide(op: ResolvedOp) -> bool:
    return op.get("accuracy_level") in _WIDE_LEVELS


def _envelope(step: ProofStep) -> Envelope | None:
    op, x = step.op, step.operands[_DATA]
    weights, scales, zero_points = (step.operand(slot).stored for slot in (_WEIGHTS, _SCALES, _ZERO_POINTS))
    if (
        not (weights and scales)
        or op.has_operand(_BLOCK_INDICES)
        or (op.has_operand(_ZERO_POINTS) and not zero_points)
    ):
        return None
    matrix, depth = (
        _dequantized(op, weights.read(), scales.used(), zero_points and zero_points.used()),
        op.get("K"),
    )
    stored = Stored.of(matrix, op.rounding)
    sums = row_times_weights(x, stored)
    if op.get("accuracy_level"):
        # The data may be rounded to int8, by the peak of its block.
        sums = sums.plus(row_times_weights(Envelope(around_zero(x.peak / 127)), stored).intervals)
    # A kernel may take the zero points off after it has summed.
    total = row_times_weights(x, Stored.of(np.ones((depth, 1)), dtypes.DOUBLE)).size
    error = 2 * step.sum_error(depth) * magnitude(_weight_bounds(op)) * total
    found = sums.plus(step.operand(_BIAS).intervals).plus(around_zero(error)).computed(step, depth)
    return replace(found, inner=max(found.inner, float(max(matrix.max(), -matrix.min()))))


def _along_rows(flow: Flow) -> Taint | None:
    """An element of the data spoils its row of the result."""
    cells, axes = flow.cells, (-1,) if flow.cells.ndim else ()
    if flow.op.get("accuracy_level") != _INT8_LEVEL or not flow.taint.kinds & NAN:
        return flow.placed(spread(cells, axes, flow.mixed_kinds))
    # Rounding to int8 makes a NaN some number, unless no number is beside it to set the block's scale.
    whole, touched = all_along(certain(cells), axes), any_along(is_set(cells, NON_FINITE), axes)
    return from_cells(flow.taint.origin, cells_where(whole, touched, flow.mixed_kinds))


def _along_columns(flow: Flow) -> Taint | None:
    """A scale or a zero point spoils its column of the result."""
    op, known = flow.op, flow.op[flow.operand]
    # A block that no row is assigned to is not read. Nor does the int8 kernel read scales that are computed.
    unread = op.has_operand(_BLOCK_INDICES) or (
        op.get("accuracy_level") == _INT8_LEVEL and not known.is_constant
    )
    if unread or known.dtype not in dtypes.FLOATS:
        return flow.undecided()
    if not flow.cells.ndim or not dims.is_static(known.shape):
        return absorbed(flow)
    cells = flow.full_cells
    by_column = cells.reshape(op.get("N"), -1) if cells.ndim == 1 else cells
    return flow.placed(spread(by_column, (1,), flow.mixed_kinds).reshape(-1))


def _flow(flow: Flow) -> Taint | None:
    if flow.operand == _BIAS:
        return flow.in_place()
    if flow.op[_WEIGHTS].may_be_empty:
        return flow.undecided()
    return _along_rows(flow) if flow.operand == _DATA else _along_columns(flow)


def _scaled(op: OpContext) -> list[Scaled]:
    """Nothing where block indices scatter a block's numbers over the column."""
    if op.has_operand(_BLOCK_INDICES):
        return []
    return [Scaled(_WEIGHTS, _SCALES, block=op.get("block_size"), bits=op.get("bits"), length=op.get("K"))]


define(
    "MatMulNBits",
    domain=MICROSOFT,
    summing=Summing(lambda op: op.get("K"), stays_wide=_stays_wide, kernel=_kernel),
    shape=_shape,
    bounds=_bounds,
    envelope=_envelope,
    flow=per_taint(_flow),
    hazards=[Overflow()],
    roles={
        _WEIGHTS: Role.QUANTIZED,
        _SCALES: Role.QUANTIZER_SCALE,
        _ZERO_POINTS: Role.QUANTIZED,
        _BLOCK_INDICES: Role.INDEX,
    },
    quantization=Quantization(_scaled),
    notices=quantizer_suspects,
    table_rows=lambda op, operands, slot: _blocks(op),
    examples=[
        "MatMulNBits<K = 32, N = 3, block_size = 16>([2,32], uint8[3,2,8], [3,2])",
        "MatMulNBits<K = 20, N = 3, block_size = 16>([2,2,20], uint8[3,2,8], [6], [6], , [3])",
        "MatMulNBits<K = 32, N = 3, block_size = 16>([32], uint8[3,2,8], [6], uint8[3], int32[32])",
        "MatMulNBits<K = 32, N = 2, block_size = 32, bits = 8>([2,32], uint8[2,1,32], [2], uint8[2,1])",
        "MatMulNBits<K = 32, N = 2, block_size = 16, bits = 2>([2,32], uint8[2,2,4], [4], uint8[2])",
        "MatMulNBits<K = 64, N = 3, block_size = 32, accuracy_level = 4>([2,64], uint8[3,2,16], [3,2])",
    ],
)
