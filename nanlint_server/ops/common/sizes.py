"""Small integer tensors whose elements may be symbols. Exporters compute shapes with them."""

import math
from collections.abc import Callable

import numpy as np

from nanlint_server.facts.bounds import Bounds, of_dtype
from nanlint_server.facts.constants import MOST_ITEMS, items_of, known_fact
from nanlint_server.facts.fact import ABSENT, Fact, fact
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.moves import moved_operands
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.op_context import OpContext

Size = Dim | None
SizesRule = Callable[[OpContext, int, tuple[int, ...]], list[Size] | None]
SIZE_TYPES = (dtypes.INT32, dtypes.INT64)


def size_less(a: Dim, b: Dim) -> Size:
    return 1 if dims.at_most(a + 1, b) else 0 if dims.at_most(b, a) else None


def size_equal(a: Dim, b: Dim) -> Size:
    return 1 if a == b else 0 if size_less(a, b) or size_less(b, a) else None


def _array(known: Fact) -> Array | None:
    items = items_of(known)
    if items is None:
        return None
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(dims.static(known.shape) or ())


def _columns(op: OpContext, shape: tuple[int, ...]) -> list[list[Size]] | None:
    """Each operand's elements, broadcast to the result."""
    columns = []
    for operand in op.operands:
        array = _array(operand)
        if array is None:
            return None
        columns.append(
            (array if array.shape == shape else np.broadcast_to(array, shape)).reshape(-1).tolist()
        )
    return columns


def elementwise_sizes(function: Callable[..., Size], takes_unknown: bool = False) -> SizesRule:
    """A rule that applies `function` at each index, by default only where every operand is known."""

    def sizes(op: OpContext, output: int, shape: tuple[int, ...]) -> list[Size] | None:
        columns = _columns(op, shape) if any(operand.items for operand in op.operands) else None
        if not columns:
            return None
        return [
            function(*row) if takes_unknown or None not in row else None for row in zip(*columns, strict=True)
        ]

    return sizes


def moved_sizes(op: OpContext, index: int, shape: tuple[int, ...]) -> list[Size] | None:
    data = moved_operands(op)
    if data is None or not any(op[i].items or op[i].is_constant for i in data):
        return None
    if op.entry.move and op.entry.move.in_order:
        return items_of(op[0])
    return moved_items(op, data, _array, index)


def moved_items(
    op: OpContext, data: list[int], as_objects: Callable[[Fact], Array | None], index: int
) -> list[Size] | None:
    """A result's elements. The op's kernel moves those of the `data` operands, as Python objects."""
    inputs = [as_objects(known) if i in data else known.value for i, known in enumerate(op.operands)]
    if any(array is None and known is not ABSENT for array, known in zip(inputs, op.operands, strict=True)):
        return None
    try:
        items: list[Size] = op.run(inputs)[index].reshape(-1).tolist()
    except KernelError:
        return None
    return items


def symbolic_fact(op: OpContext, index: int, shape: Shape | None) -> Fact | None:
    """A result's fact, if it is a small integer tensor with some element known."""
    dtype = op.dtypes[index]
    sizes = dims.static(shape) if dtype in SIZE_TYPES or dtype == dtypes.BOOL else None
    if sizes is None or math.prod(sizes) > MOST_ITEMS:
        return None
    try:
        items = op.entry.sizes(op, index, sizes) if op.entry.sizes else None
    except dims.TooComplex:
        return None
    if items is None or len(items) != math.prod(sizes) or (items and items.count(None) == len(items)):
        return None
    least, most, _ = of_dtype(dtype)
    low, high = math.inf, -math.inf
    for item in items:
        if isinstance(item, int) and not least <= item <= most:
            return None
        # Sizes are taken not to overflow.
        low = min(low, least if item is None else max(dims.low(item), least // 2))
        high = max(high, most if item is None else min(dims.high(item), -(-most // 2)))
    if (numbers := dims.static(items)) is not None:
        return known_fact(dtype, sizes, np.array(numbers, dtypes.to_numpy(dtype)).reshape(sizes))
    return fact(dtype, sizes, items=tuple(items), bounds=Bounds(int(low), int(high), False))
