"""Which elements of a runtime tensor are 0 for every input, where a constant mask decides it."""

from functools import reduce

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.bounds.intervals import has_zero
from nanlint_server.ops.facts import NEG_INF, ZERO, Fact
from nanlint_server.ops.families import CASTS, MOVES, adds_zeros, moved_operands
from nanlint_server.ops.shapes.reductions import reduced_axes
from nanlint_server.ops.taints.cells import UNSPOILED, aligned, compressed, fit_together
from nanlint_server.ops.taints.movement import moved_cells
from nanlint_server.ops.use import Use

_NONE, _ALL = np.array(False), np.array(True)
_ZERO_CELL = np.array(ZERO, np.uint8)
_KEEP_ZERO = CASTS | {"Abs", "Neg", "Sqrt", "Relu"}
_ZERO_IF_ALL_ARE = frozenset({"Add", "Sub", "Sum", "Max", "Min"})
_ROW_OF_ZEROS = frozenset({"ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceMax"})
_FOLLOWED = _KEEP_ZERO | _ZERO_IF_ALL_ARE | _ROW_OF_ZEROS | MOVES | {"Mul", "Div", "Pow", "Where"}


def _holds_zeros(known: Fact) -> bool:
    if known.zeros is not None:
        return True
    bounds = known.bounds
    if known.dtype not in dtypes.FLOATS or not has_zero(bounds):
        return False
    return bounds.low == bounds.high or (known.value is not None and not known.value.all())


def _flags(known: Fact) -> Array:
    if not _holds_zeros(known):
        return _NONE
    if known.value is not None:
        return compressed(np.asarray(known.value == 0))
    return _ALL if known.zeros is None else known.zeros


def zeros_of(use: Use, shape: Shape | None) -> Array | None:
    """Flags that broadcast to an op's first result, or None if no element is known to be 0."""
    if use.op in ("Exp", "Softmax") and use[0].taints:
        masks = [taint.cells == NEG_INF for taint in use[0].taints if taint.cells is not None]
        found = reduce(np.logical_or, masks, _NONE) if fit_together(masks) else None
    elif use.op in _FOLLOWED and (any(map(_holds_zeros, use.operands)) or adds_zeros(use.node)):
        plain = use.version >= 7 and not any(operand.taints for operand in use.operands)
        found = _passed_on(use, shape) if plain else None
    else:
        return None
    return compressed(np.asarray(found)) if found is not None and found.any() else None


def _passed_on(use: Use, shape: Shape | None) -> Array | None:
    op = use.op
    if (
        op in _KEEP_ZERO
        or (op == "Pow" and use[1].bounds.low > 0)
        or (op == "Div" and not has_zero(use[1].bounds))
    ):
        return _flags(use[0])
    if op == "Mul" or op in _ZERO_IF_ALL_ARE:
        parts = [_flags(operand) for operand in use.operands]
        return (
            reduce(np.logical_or if op == "Mul" else np.logical_and, parts) if fit_together(parts) else None
        )
    if op == "Where" and use[0].value is not None:
        parts = [compressed(use[0].value), _flags(use[1]), _flags(use[2])]
        return np.where(parts[0], parts[1], parts[2]) if fit_together(parts) else None
    if op in _ROW_OF_ZEROS and use[0].shape is not None and (axes := reduced_axes(use)) is not None:
        rows = aligned(_flags(use[0]), len(use[0].shape))
        return np.asarray(rows.all(axes, keepdims=bool(use.get("keepdims", 1))))
    if data := moved_operands(use.node):
        cells = {index: np.where(_flags(use[index]), _ZERO_CELL, UNSPOILED) for index in data}
        moved = moved_cells(use, cells, 0, shape, _ZERO_CELL)
        return None if moved is None else np.asarray(moved == ZERO)
    return None
