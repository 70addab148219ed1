"""Which elements of a runtime tensor are 0 for every input, where a constant mask decides it."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from nanlint_server.facts.cells import UNSPOILED, compressed, fit_together
from nanlint_server.facts.classes import NEG_INF, ZERO
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.masked_zeros import zeros_by_classes
from nanlint_server.ops.common.moves import adds_zeros, moved_cells, moved_operands
from nanlint_server.ops.op_context import OpContext

ZerosRule = Callable[[OpContext, Shape | None], Array | None]
_NONE, _ALL = np.array(False), np.array(True)
_ZERO_CELL = np.array(ZERO, np.uint8)


def _holds_zeros(known: Fact) -> bool:
    if known.zeros is not None:
        return True
    bounds = known.bounds
    if known.dtype not in dtypes.FLOATS or not bounds.low <= 0 <= bounds.high:
        return False
    return bounds.low == bounds.high or (known.value is not None and not known.value.all())


def zero_flags(known: Fact) -> Array:
    if not _holds_zeros(known):
        return _NONE
    if known.value is not None:
        return compressed(np.asarray(known.value == 0))
    return _ALL if known.zeros is None else known.zeros


def zeros_of(op: OpContext, shape: Shape | None) -> Array | None:
    """Flags that broadcast to an op's first result, or None if no element is known to be 0."""
    found = op.entry.zeros(op, shape) if op.entry.zeros else None
    found = zeros_by_classes(op) if found is None else found
    return compressed(np.asarray(found)) if found is not None and found.any() else None


def given_zeros(rule: ZerosRule) -> ZerosRule:
    """Asks a rule only where there are zeros to follow, and no NaN or Inf that could take their place."""

    def zeros(op: OpContext, shape: Shape | None) -> Array | None:
        if any(map(_holds_zeros, op.operands)) or adds_zeros(op):
            return None if op.is_spoiled else rule(op, shape)
        return None

    return zeros


def _merged(merge: Callable[[Array, Array], Array]) -> ZerosRule:
    def zeros(op: OpContext, shape: Shape | None) -> Array | None:
        parts = [zero_flags(operand) for operand in op.operands]
        return reduce(merge, parts) if fit_together(parts) else None

    return given_zeros(zeros)


keeps_zeros = given_zeros(lambda op, shape: zero_flags(op[0]))
zero_if_any_is = _merged(np.logical_or)
zero_if_all_are = _merged(np.logical_and)


def zero_where_masked(op: OpContext, shape: Shape | None) -> Array | None:
    """For an op that takes the exponential of its operand."""
    masks = [taint.cells == NEG_INF for taint in op[0].taints if taint.cells is not None]
    return reduce(np.logical_or, masks) if masks and fit_together(masks) else None


@given_zeros
def moved_zeros(op: OpContext, shape: Shape | None) -> Array | None:
    cells = {i: np.where(zero_flags(op[i]), _ZERO_CELL, UNSPOILED) for i in moved_operands(op) or ()}
    moved = moved_cells(op, cells, 0, shape, _ZERO_CELL) if cells else None
    return None if moved is None else np.asarray(moved == ZERO)
