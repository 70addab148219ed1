"""Follows the first and last row of a mask of dynamic size through the ops that build it."""

import math
from operator import attrgetter

from nanlint_server.facts.bounds import Bounds, finite_of, within
from nanlint_server.facts.fact import Fact
from nanlint_server.facts.mask_rows import MaskRow
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ops.common.bounds import bounds_of
from nanlint_server.ops.op_context import OpContext

_MASK_ROWS = attrgetter("mask_rows")


def mask_rows_of(op: OpContext, shape: Shape | None, bounds: Bounds) -> tuple[MaskRow, ...]:
    """The rows of an op's first result about which more is known than `bounds`."""
    found = op.entry.mask_rows(op, shape) if op.entry.mask_rows else None
    return (
        tuple(row for row in found if row.bounds.low == row.bounds.high and row.bounds != bounds)
        if found
        else ()
    )


def has_mask_rows(op: OpContext) -> bool:
    return any(map(_MASK_ROWS, op.operands))


def elementwise_rows(op: OpContext, shape: Shape | None) -> list[MaskRow]:
    if not has_mask_rows(op):
        return []
    places = sorted({row[:2] for operand in op.operands for row in operand.mask_rows})
    return [_computed(op, *place) for place in places]


def row_bounds(known: Fact, place: MaskRow) -> Bounds:
    """The bounds of a tensor in the row that `place` is."""
    return next((row.bounds for row in known.mask_rows if row[:2] == place[:2]), known.bounds)


def _computed(op: OpContext, axis: int, end: int) -> MaskRow:
    narrowed = {}
    for index, operand in enumerate(op.operands):
        if row := next((row for row in operand.mask_rows if row[:2] == (axis, end)), None):
            narrowed[index] = row.bounds
        elif operand.dtype in dtypes.FLOATS and not operand.taints and not operand.bounds.finite:
            # Each fault is judged alone, so scores that may overflow count as numbers.
            narrowed[index] = within(operand.bounds, *finite_of(operand.dtype)[:2])._replace(nan=False)
    return MaskRow(axis, end, bounds_of(op.with_bounds(narrowed), 0))


def reshaped_rows(op: OpContext, result: Shape | None) -> list[MaskRow]:
    """Rows survive where only axes of size 1 come and go."""
    source = op[0]
    if not source.mask_rows:
        return []
    before, after = (
        {axis: size for axis, size in enumerate(shape, -len(shape)) if size != 1}
        for shape in (source.shape or (), result or ())
    )
    if list(before.values()) != list(after.values()):
        return []
    moved = dict(zip(before, after, strict=True))
    return [row._replace(axis=moved[row.axis]) for row in source.mask_rows if row.axis in moved]


def hidden_row(scores: Fact, axes: tuple[int, ...]) -> MaskRow | None:
    """A first or last row that is all -Inf and holds whole rows along `axes`."""
    rank = len(scores.shape or ())
    hidden = (row for row in scores.mask_rows if row.bounds.high == -math.inf)
    return next((row for row in hidden if axes and row.axis + rank not in axes), None)
