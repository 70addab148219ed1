"""Sizes that an exporter works out in floats, as in `ceil(length / stride)`.

Their values are not followed. Each is a symbol that stands for one recipe on the input's sizes, which is
enough to know that it varies with them, and that the same recipe gives the same size.
"""

import math
from operator import attrgetter

import numpy as np

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, Sym
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.moves import moved_operands
from nanlint_server.ops.common.sizes import moved_items
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.op_context import OpContext

_TYPES = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.INT32, dtypes.INT64)
_MOST_SIZES = 8
_ITEMS = attrgetter("items")


def _array(known: Fact) -> Array | None:
    sizes = dims.static(known.shape)
    if sizes is None or math.prod(sizes) > _MOST_SIZES:
        return None
    if known.items is not None:
        return np.array(known.items, object).reshape(sizes)
    return None if known.value is None else known.value.astype(object)


def _whole(number: object) -> Dim | None:
    if isinstance(number, Sym):
        return number
    return int(number) if isinstance(number, int | float) and number % 1 == 0 else None


def _element(op: OpContext, row: tuple[Dim | float | None, ...], bounds: Bounds) -> Dim | None:
    if None in row:
        return None
    recipe = f"{op.name} {op.dtypes[0]}"
    if (
        Role.DIVISOR in op.entry.role(1)
        and isinstance(top := row[0], Sym)
        and isinstance(bottom := row[1], Sym)
    ):
        # A ratio of two forms of the same sizes may well be 1.
        return dims.derived(recipe, row, *bounds[:2]) if dims.outgrows(top, bottom) else None
    if any(isinstance(part, Sym) for part in row):
        return dims.derived(recipe, row, *bounds[:2])
    if op.entry.casts:
        return _whole(row[0])
    numbers = [np.array(part, dtypes.to_numpy(op[index].dtype)) for index, part in enumerate(row)]
    return _whole(op.run(numbers)[0].item())


def _items(op: OpContext, sizes: tuple[int, ...], bounds: Bounds) -> list[Dim | None]:
    if data := moved_operands(op):
        return list(map(_whole, moved_items(op, data, _array, 0) or ()))
    operands = op.value_operands
    arrays = [array for array in map(_array, operands) if array is not None]
    if op.entry.move or len(arrays) < len(operands):
        return []
    columns = (np.broadcast_to(array, sizes).ravel().tolist() for array in arrays)
    return [_element(op, row, bounds) for row in zip(*columns, strict=True)]


def float_size_items(op: OpContext, shape: Shape | None, bounds: Bounds) -> tuple[Dim | None, ...] | None:
    """The elements of an op's first result, if it is computed from sizes and constants alone."""
    if not op.entry.float_sizes or not any(map(_ITEMS, op.operands)) or op.dtypes[0] not in _TYPES:
        return None
    sizes = dims.static(shape)
    if sizes is None or math.prod(sizes) > _MOST_SIZES:
        return None
    try:
        items = _items(op, sizes, bounds)
    except (KernelError, OverflowError):
        return None
    return tuple(items) if any(isinstance(item, Sym) for item in items) else None
