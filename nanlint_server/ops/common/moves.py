"""Ops that rearrange elements. The op's own kernel moves what is known of each."""

import math
from collections.abc import Iterator

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds, hull, point
from nanlint_server.facts.cells import UNSPOILED, aligned, union
from nanlint_server.facts.classes import FINITE
from nanlint_server.facts.fact import ABSENT, origins_of
from nanlint_server.facts.taints import Taint, cells_of, from_cells, scattered
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.flows import undecided
from nanlint_server.ops.entry import Move
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import ResolvedOp


def moved_operands(op: ResolvedOp) -> list[int] | None:
    """The operands whose elements an op only rearranges, or None if it does more than that."""
    return op.entry.move.data(op) if op.entry.move else None


def adds_zeros(op: ResolvedOp) -> bool:
    move = op.entry.move
    return bool(move and move.adds_zeros and move.adds_zeros(op))


def along_axis(op: OpContext, rank: int) -> list[int]:
    return [op.get("axis") % rank]


def moved_bounds(op: OpContext) -> list[Bounds | None] | None:
    operands = moved_operands(op)
    if operands is None:
        return None
    parts = [op[index].bounds for index in operands]
    return [hull([*parts, point(op.get("value", 0))] if adds_zeros(op) else parts)] * len(op.dtypes)


def _by_kernel(op: OpContext, move: Move, cells: dict[int, Array], index: int, filler: Array) -> Array | None:
    shape = op[0].shape
    if shape is None or op.get("value") or any(op[i].shape is None for i in cells):
        return None
    touched = move.axes(op, len(shape))
    joined = cells if move.joins else [0]
    common = np.broadcast_shapes(*(_untouched(aligned(cells[i], len(shape)), touched) for i in joined))
    inputs = []
    for i, operand in enumerate(op.operands):
        if i not in cells:
            inputs.append(operand.value)
            if operand.value is None and operand is not ABSENT:
                return None
            continue
        full = operand.shape or ()
        if i in joined:
            full = tuple(size if axis in touched else common[axis] for axis, size in enumerate(full))
        sizes = dims.static(full)
        if sizes is None or math.prod(sizes) > limits.FOLD_ELEMENTS:
            return None
        inputs.append(np.broadcast_to(cells[i], sizes))
    moved: Array = op.run(inputs)[index]
    return np.where(moved == 0, filler, moved) if moved.size else UNSPOILED


def _untouched(cells: Array, touched: list[int]) -> tuple[int, ...]:
    return tuple(1 if axis in touched else size for axis, size in enumerate(cells.shape))


def _regrouped(cells: Array, source: Shape, result: Shape) -> Array | None:
    """The cells after a reshape, if the last axes on both sides hold the same elements."""
    if source[-cells.ndim :] == result[-cells.ndim :]:
        return cells
    for count in range(cells.ndim, len(source) + 1):
        block = dims.static(source[-count:])
        if block is None or math.prod(block) > limits.FOLD_ELEMENTS:
            break
        for start in range(len(result)):
            target = dims.static(result[start:])
            if target and math.prod(target) == math.prod(block):
                return np.broadcast_to(cells, block).reshape(target)
    return None


def _unmoved(op: OpContext, move: Move, cells: Array, result: Shape | None) -> Array | None:
    """The cells, where the op only works along axes that they do not vary on."""
    shape = op[0].shape
    if not cells.ndim or move.in_place:
        return cells
    if shape is None or result is None:
        return None
    if move.in_order:
        return _regrouped(cells, shape, result)
    full, touched = aligned(cells, len(shape)), move.axes(op, len(shape))
    if not move.picks or any(full.shape[axis] > 1 for axis in touched):
        return None
    if len(result) == len(shape):
        return full
    # The axes of the indices take the place of the one that they pick along.
    (axis,) = touched
    return full.reshape(full.shape[:axis] + (1,) * (len(result) - len(shape) + 1) + full.shape[axis + 1 :])


def moved_cells(
    op: OpContext, cells: dict[int, Array], index: int, result: Shape | None, filler: Array
) -> Array | None:
    """A result's cells, from those of the data operands. `filler` stands for a 0 that the op writes."""
    move = op.entry.move
    assert move is not None
    if len(cells) == 1 and not adds_zeros(op) and (same := _unmoved(op, move, cells[0], result)) is not None:
        return same
    if math.prod(dims.static(result) or ()) > 16 * limits.FOLD_ELEMENTS:
        return None
    try:
        return _by_kernel(op, move, cells, index, filler)
    except KernelError:
        return None


def keeps_operand(op: OpContext, operand: int) -> bool:
    move = op.entry.move
    return bool(move and (move.keeps_operand(op, operand) if move.keeps_operand else move.keeps_all))


def moved_flow(op: OpContext, index: int, result: Shape | None) -> Iterator[Taint | None]:
    data = moved_operands(op)
    if data is None:
        yield from undecided(op)
        return
    for origin in origins_of([op[i] for i in data]):
        taints = {i: op[i].taint_from(origin) for i in data}
        cells = {i: cells_of(taint) for i, taint in taints.items()}
        proven = next(
            (taint.proven for i, taint in taints.items() if taint and taint.proven and keeps_operand(op, i)),
            0,
        )
        moved = moved_cells(op, cells, index, result, UNSPOILED)
        if moved is None:
            everything = union(np.array([union(part) for part in cells.values()]))
            moved = np.array(everything | FINITE * adds_zeros(op), np.uint8)
        yield from_cells(origin, moved, proven)
    for i, operand in enumerate(op.operands):
        if i not in data:
            yield from map(scattered, operand.taints)
