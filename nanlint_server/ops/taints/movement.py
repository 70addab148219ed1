"""Where NaN and Inf go in ops that rearrange elements. The op's own kernel moves the cells."""

import math
from collections.abc import Iterator

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.facts import ABSENT, FINITE, Taint
from nanlint_server.ops.families import KEEPING_MOVES, RESHAPES, adds_zeros
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.shapes.movement import pad_amounts
from nanlint_server.ops.taints.cells import UNSPOILED, aligned, cells_of, from_cells, loose, union
from nanlint_server.ops.taints.elementwise import origins_of, taint_in
from nanlint_server.ops.use import Use


def _touched_axes(use: Use, rank: int) -> list[int]:
    """The axes along which an op needs its data at full size."""
    if use.op in ("Transpose", "Unsqueeze") or (use.op == "Squeeze" and use.given(1, "axes")):
        return []
    if use.op in ("Gather", "Split", "Concat"):
        return [use.get("axis", 0) % rank]
    if use.op == "Slice":
        starts = use.items(1, "starts")
        listed = use.ints(3, "axes") if use.given(3, "axes") else range(len(starts or ()))
        return [axis % rank for axis in listed or range(rank)]
    if use.op == "Pad" and (amounts := pad_amounts(use, rank)):
        return [axis for axis, pair in amounts.items() if pair != (0, 0)]
    return list(range(max(rank - 2, 0) if use.op == "Trilu" else 0, rank))


def _by_kernel(use: Use, cells: dict[int, Array], index: int, filler: Array) -> Array | None:
    shape = use[0].shape
    if shape is None or use.get("value") or any(use[i].shape is None for i in cells):
        return None
    touched = _touched_axes(use, len(shape))
    joined = cells if use.op == "Concat" else [0]
    common = np.broadcast_shapes(*(_untouched(aligned(cells[i], len(shape)), touched) for i in joined))
    inputs = []
    for i, operand in enumerate(use.operands):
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
    moved: Array = evaluate(use.node, use.setting.opsets, inputs)[index]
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


def _unmoved(use: Use, cells: Array, result: Shape | None) -> Array | None:
    """The cells, where the op only works along axes that they do not vary on."""
    shape = use[0].shape
    if not cells.ndim or use.op in ("Identity", "Expand"):
        return cells
    if shape is None or result is None:
        return None
    if use.op in RESHAPES:
        return _regrouped(cells, shape, result)
    full = aligned(cells, len(shape))
    picks = use.op in ("Gather", "Slice", "Split")
    if not picks or any(full.shape[axis] > 1 for axis in _touched_axes(use, len(shape))):
        return None
    axis = use.get("axis", 0) % len(shape)
    return full.reshape(full.shape[:axis] + (1,) * (len(result) - len(shape) + 1) + full.shape[axis + 1 :])


def _keeps(use: Use, operand: int) -> bool:
    """Whether every element of an operand is in the result."""
    if use.op != "Pad":
        return use.op in KEEPING_MOVES
    amounts = use.ints(1, "pads")
    if operand == 0:
        return amounts is not None and min(amounts, default=0) >= 0
    return amounts is not None and max(amounts, default=0) > 0 and use.get("mode", "constant") == "constant"


def moved_cells(
    use: Use, cells: dict[int, Array], index: int, result: Shape | None, filler: Array
) -> Array | None:
    """A result's cells, from those of the data operands. `filler` stands for a 0 that the op writes."""
    if len(cells) == 1 and not adds_zeros(use.node) and (same := _unmoved(use, cells[0], result)) is not None:
        return same
    if math.prod(dims.static(result) or ()) > 16 * limits.FOLD_ELEMENTS:
        return None
    try:
        return _by_kernel(use, cells, index, filler)
    except (KernelError, ValueError):
        return None


def through_move(use: Use, data: list[int], index: int, result: Shape | None) -> Iterator[Taint | None]:
    if use.op == "Pad" and use.get("mode", "constant") != "constant":
        data = [0]
    for origin in origins_of([use[i] for i in data]):
        taints = {i: taint_in(use[i], origin) for i in data}
        cells = {i: cells_of(taint) for i, taint in taints.items()}
        some = next((taint.some for i, taint in taints.items() if taint and taint.some and _keeps(use, i)), 0)
        moved = moved_cells(use, cells, index, result, UNSPOILED)
        if moved is None:
            everything = union(np.array([union(part) for part in cells.values()]))
            moved = np.array(everything | FINITE * adds_zeros(use.node), np.uint8)
        yield from_cells(origin, moved, some)
    for i, operand in enumerate(use.operands):
        if i not in data:
            yield from map(loose, operand.taints)
