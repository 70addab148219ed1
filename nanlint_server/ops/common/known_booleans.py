"""What a test of runtime values answers at the elements that are proven NaN, Inf or 0.

A `Where` on such a test is how people select a bad result away. The cells are POSITIVE for true and
ZERO for false.
"""

from functools import reduce

import numpy as np

from nanlint_server.facts.bounds import classes_of
from nanlint_server.facts.cells import EITHER, certain, compressed, fit_together
from nanlint_server.facts.classes import ANY_CLASS, NON_FINITE, ZERO, classify
from nanlint_server.facts.fact import Fact
from nanlint_server.facts.taints import cells_of
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.class_tables import class_table
from nanlint_server.ops.common.moves import moved_cells, moved_operands
from nanlint_server.ops.op_context import OpContext


def booleans_of(op: OpContext, shape: Shape | None) -> Array | None:
    """Cells that broadcast to an op's boolean result, or None if no element is decided."""
    found = op.entry.booleans(op, shape) if op.entry.booleans else None
    if found is None or (cells := np.asarray(found, np.uint8) & EITHER).min(initial=EITHER) == EITHER:
        return None
    return compressed(np.asarray(cells))


def any_known_booleans(op: OpContext) -> bool:
    return any(operand.booleans is not None for operand in op.operands)


def booleans_in(condition: Fact) -> Array:
    if condition.elements is not None:
        return compressed(classify(condition.elements))
    return np.array(EITHER) if condition.booleans is None else condition.booleans


def element_classes(operand: Fact) -> Array:
    """What each element of a float operand may be."""
    if operand.elements is not None:
        return compressed(classify(operand.elements))
    classes = np.array(classes_of(operand.bounds) or ANY_CLASS, np.uint8)
    spoils = [cells_of(taint) for taint in operand.taints]
    zeros = np.array(False) if operand.zeros is None else operand.zeros
    if not fit_together([zeros, *spoils]):
        return classes
    classes = np.where(zeros, np.uint8(ZERO), classes)
    if not spoils:
        return classes
    sure = reduce(np.logical_or, map(certain, spoils))
    return np.where(sure, reduce(np.bitwise_or, spoils) & NON_FINITE, classes)


def tested_booleans(op: OpContext, shape: Shape | None) -> Array | None:
    placed = any(operand.taints or operand.zeros is not None for operand in op.operands)
    if not placed or op[0].dtype not in dtypes.FLOATS:
        return None
    parts = tuple(map(element_classes, op.operands))
    return class_table(op, len(parts))[parts] if fit_together(parts) else None


def moved_booleans(op: OpContext, shape: Shape | None) -> Array | None:
    data = moved_operands(op) if any_known_booleans(op) else None
    return (
        moved_cells(op, {i: booleans_in(op[i]) for i in data}, 0, shape, np.array(ZERO, np.uint8))
        if data
        else None
    )
