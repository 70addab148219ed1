"""Where an elementwise op makes 0 of a mask's Inf, or keeps a 0. Its class table says so."""

from functools import reduce

import numpy as np

from nanlint_server.facts.cells import fit_together, only
from nanlint_server.facts.classes import FINITE, INF, ZERO
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.class_tables import class_table
from nanlint_server.ops.common.known_booleans import element_classes
from nanlint_server.ops.op_context import OpContext


def zeros_by_classes(op: OpContext) -> Array | None:
    """As in `Sigmoid(-Inf)`, `x / Inf` and `Tanh(0)`. A table says nothing sure of other numbers."""
    entry, is_unary = op.entry, len(op.operands) == 1
    if not (op.is_spoiled or (is_unary and op.operands[0].zeros is not None)):
        return None
    has_table = entry.elementwise and entry.wide and len(op.operands) == 1 + (entry.broadcast == "numpy")
    if not has_table or any(operand.dtype not in dtypes.FLOATS for operand in op.operands):
        return None
    # An overflow is a fault of its own.
    parts = tuple(np.where(each & FINITE, each & FINITE, each) for each in map(element_classes, op.operands))
    if not fit_together(parts):
        return None
    decided = reduce(np.logical_or, (only(part, INF | ZERO * is_unary) for part in parts))
    return np.asarray(decided & (class_table(op, len(parts))[parts] == ZERO)) if decided.any() else None
