"""What a test of runtime values answers at the elements that are proven NaN, Inf or 0.

A `Where` on such a test is how people select a bad result away. The cells are POSITIVE for true and
ZERO for false.
"""

from functools import reduce

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.bounds.intervals import classes_of
from nanlint_server.ops.facts import ANY_CLASS, NON_FINITE, POSITIVE, ZERO, Fact
from nanlint_server.ops.families import CASTS, COMPARISONS, moved_operands
from nanlint_server.ops.taints.cells import (
    EITHER,
    cells_of,
    certain,
    classify,
    compressed,
    fit_together,
    truths_in,
)
from nanlint_server.ops.taints.elementwise import class_table
from nanlint_server.ops.taints.movement import moved_cells
from nanlint_server.ops.use import Use

_TESTS = COMPARISONS | {"IsNaN", "IsInf"}


def _classes(operand: Fact) -> Array:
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


def _tested(use: Use) -> Array | None:
    placed = any(operand.taints or operand.zeros is not None for operand in use.operands)
    if not placed or use[0].dtype not in dtypes.FLOATS:
        return None
    parts = tuple(map(_classes, use.operands))
    return class_table(use.op, use.node.attributes, len(parts))[parts] if fit_together(parts) else None


def _logic(use: Use, shape: Shape | None) -> Array | None:
    if use.op in CASTS:
        return use[0].truths
    if use.op == "Not":
        cells = truths_in(use[0])
        return np.where(cells == EITHER, cells, cells ^ EITHER)
    if use.op in ("And", "Or"):
        a, b = map(truths_in, use.operands)
        decisive = np.uint8(ZERO if use.op == "And" else POSITIVE)
        return (a | b) & decisive | a & b if fit_together([a, b]) else None
    if data := moved_operands(use.node):
        return moved_cells(use, {i: truths_in(use[i]) for i in data}, 0, shape, np.array(ZERO, np.uint8))
    return None


def truths_of(use: Use, shape: Shape | None) -> Array | None:
    """Cells that broadcast to an op's boolean result, or None if no element is decided."""
    if use.version < 7:
        return None
    if use.op in _TESTS:
        found = _tested(use)
    else:
        found = _logic(use, shape) if any(operand.truths is not None for operand in use.operands) else None
    if found is None or (cells := np.asarray(found, np.uint8) & EITHER).min(initial=EITHER) == EITHER:
        return None
    return compressed(np.asarray(cells))
