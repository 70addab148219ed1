"""What quantised ops notice of their scales and biases, and which numbers each scale stands over."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds, add, finite_of, has_zero, magnitude, multiply, negated
from nanlint_server.facts.constants import comparable
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import zero_if_absent
from nanlint_server.ops.entry import Scaled
from nanlint_server.ops.hazards import divided_scale
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.suspects import BadScale, ClippedBias, Rounds, Suspect

# The last float32 below 2^31, where a quantiser that clips in floats stops.
INT32_LIMIT = 2**31 - 128


def scaled(*operands: Scaled) -> Callable[[OpContext], tuple[Scaled, ...]]:
    """For an op whose attributes have no say in how its scales are laid out."""
    return lambda op: operands


def real_bounds(op: OpContext, operand: Scaled) -> Bounds:
    """The numbers that a quantised operand stands for, where its zero point follows its scale."""
    steps = add(op[operand.data].bounds, negated(zero_if_absent(op, operand.scale + 1)))
    return multiply(steps, op[operand.scale].bounds)


def _may_be_bad(op: OpContext, scale: Fact) -> bool:
    if scale.bounds.finite and not has_zero(scale.bounds):
        return False
    if scale.elements is not None:
        return not (scale.bounds.finite and scale.elements.all())
    # Of a large tensor only the bounds are kept, and those of an absent one are its type's.
    is_large = math.prod(dims.static(scale.shape) or ()) > limits.FOLD_ELEMENTS
    return is_large and scale.bounds != finite_of(op.environment.effective(scale.dtype))


def narrowest(ranges: Iterable[Bounds]) -> float:
    """The least width among the ranges that hold more than one value."""
    return min((high - low for low, high, _ in ranges if low < high), default=math.inf)


def quantizer_suspects(op: OpContext) -> Iterator[Suspect]:
    quantization, written = op.entry.quantization, divided_scale(op.entry)
    if quantization is None:
        return
    operands = tuple(quantization.operands(op))
    for operand in operands:
        if operand.scale != written and _may_be_bad(op, op[operand.scale]):
            yield BadScale(operand.scale, operand, written=False)
    if written is not None:
        rounded = next((operand for operand in operands if operand.scale == written), None)
        if _may_be_bad(op, op[written]):
            yield BadScale(written, rounded, written=True)
        # The steps of a small float type shrink towards 0, so its scale is not its step.
        has_step = op[written].is_constant and op.dtypes[0] in dtypes.INTEGERS
        if has_step and (quantization.converts or quantization.result_range):
            ranges = [
                real_bounds(op, each) if quantization.joins else op[each.data].bounds for each in operands
            ]
            width = narrowest([quantization.result_range] if quantization.result_range else ranges)
            yield Rounds(written, rounded, op[written].bounds.high, width)
    bias = None if quantization.bias is None else op[quantization.bias]
    if bias and bias.dtype == dtypes.INT32 and bias.is_constant and magnitude(bias.bounds) >= INT32_LIMIT:
        yield ClippedBias(quantization.bias or 0, tuple(operand.scale for operand in operands))


def first_varying(operand: Scaled, values: Array, flagged: Array) -> int | None:
    """The flat index of the first flagged scale that stands over numbers which differ.

    `values` are the operand's elements, and `flagged` has the shape of the scale.
    """
    if not values.size or not flagged.any():
        return None
    if operand.block:
        return _first_varying_block(operand, values, flagged)
    shape = (1,) * (values.ndim - flagged.ndim) + flagged.shape
    if flagged.size == 1:
        shape = (1,) * values.ndim
    elif flagged.ndim == 1 and values.ndim:
        shape = tuple(
            flagged.size if axis == operand.axis % values.ndim else 1 for axis in range(values.ndim)
        )
    if len(shape) != values.ndim or any(
        n not in (1, size) for n, size in zip(shape, values.shape, strict=True)
    ):
        return None
    values, axes = comparable(values), tuple(axis for axis, size in enumerate(shape) if size == 1)
    varies = values.min(axes) < values.max(axes)
    if operand.centred and values.size == flagged.size:
        # Each number has a scale of its own, as in a bias. It is lost unless it was 0 anyway.
        varies = values != 0
    found = np.flatnonzero(varies.reshape(-1) & flagged.reshape(-1))
    return int(found[0]) if found.size else None


def _first_varying_block(operand: Scaled, values: Array, flagged: Array) -> int | None:
    """Reads only the flagged blocks: unpacking a whole weight would cost as much as running the op."""
    if operand.length:
        values, flagged = (array.reshape(len(values), -1) for array in (values, flagged))
    if flagged.ndim != values.ndim:
        return None
    axis, per_byte = operand.axis % values.ndim, 8 // operand.bits
    length = operand.length or values.shape[axis] * per_byte
    block = min(operand.block, length)
    indices, batch = np.flatnonzero(flagged), max(limits.FOLD_ELEMENTS // block, 1)
    for start in range(0, indices.size, batch):
        at = [index[:, None] for index in np.unravel_index(indices[start : start + batch], flagged.shape)]
        # The last block may be partly filled, and its padding means nothing.
        places = np.minimum(at[axis] * block + np.arange(block), length - 1)
        at[axis] = places // per_byte
        numbers = comparable(values[tuple(at)])
        if per_byte > 1:
            numbers = numbers >> places % per_byte * operand.bits & 2**operand.bits - 1
        found = np.flatnonzero(numbers.min(1) < numbers.max(1))
        if found.size:
            return int(indices[start + found[0]])
    return None
