"""Whether an op's result may be empty. No NaN or Inf is proven to be in a tensor that may be."""

from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.facts.shapes import sizes_allow_empty
from nanlint_server.facts.taints import Taint, unproven
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape
from nanlint_server.ops.common.moves import keeps_operand
from nanlint_server.ops.common.shapes import same_shape
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Epsilon, hazard_in
from nanlint_server.ops.op_context import OpContext


def has_empty_data(op: OpContext) -> bool:
    """Exporters leave a list such as `axes` or `roi` out by giving it no elements."""
    for slot, known in enumerate(op.operands):
        if (
            known.may_be_empty
            and known is not ABSENT
            and not (slot and known.is_constant and known.shape == (0,))
        ):
            return True
    return False


def _stays_occupied(op: OpContext, index: int) -> bool:
    """For the kinds of op that give an element whenever their operands have one, at any shapes."""
    entry, move = op.entry, op.entry.move
    if entry.elementwise:
        return not any(known.may_be_empty for known in op.value_operands if known is not ABSENT)
    if move and move.joins:
        return not all(known.may_be_empty for known in op.operands)
    if not op.operands or has_empty_data(op):
        return False
    if entry.axes or hazard_in(entry, Epsilon):  # reductions and norms
        return True
    if index:
        return False
    if move and keeps_operand(op, 0):
        repeats = move.keeps_all and not move.in_order and op.has_operand(1)
        return not repeats or op[1].bounds.low >= 1
    # onnxruntime refuses a convolution that has no room for its kernel.
    return bool(entry.fan_in or entry.shape is same_shape or entry.role(1) & (Role.QUANTIZED | Role.INDEX))


def is_occupied(op: OpContext, index: int, shape: Shape | None) -> bool:
    """Whether a result has elements although its shape does not show that."""
    if shape is None:
        return _stays_occupied(op, index)
    if not sizes_allow_empty(shape):
        return False
    doubtful = {size for size in shape if dims.low(size) < 1}
    for known in op.operands:
        if not known.may_be_empty:
            doubtful.difference_update(known.shape or ())
    return not doubtful or (0 not in shape and _stays_occupied(op, index))


def result_may_be_empty(op: OpContext, index: int, shape: Shape | None) -> bool:
    return sizes_allow_empty(shape) and not is_occupied(op, index, shape)


def with_occupancy(op: OpContext, index: int, known: Fact) -> Fact:
    """A result's fact, marked if it has elements although its shape does not show that."""
    if known.may_be_empty and not known.container and is_occupied(op, index, known.shape):
        return known.replace(occupied=True)
    return known


def unproven_by_empty_operand(op: OpContext, taints: list[Taint]) -> list[Taint]:
    """A sum of no terms is 0, whatever the terms would have been."""
    if op.entry.elementwise or op.entry.move or op.containers or not has_empty_data(op):
        return taints
    return list(map(unproven, taints))
