"""Sizes that an exporter works out in floats, as in `ceil(length / stride)`.

Their values are not followed. Each is a symbol that stands for one recipe on the input's sizes, which is
enough to know that it varies with them, and that the same recipe gives the same size.
"""

import math
from operator import attrgetter

import numpy as np

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, Sym
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.facts import ABSENT, Bounds, Fact
from nanlint_server.ops.families import CASTS, moved_operands
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.use import Use

_TYPES = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.INT32, dtypes.INT64)
_ARITHMETIC = CASTS | {"Add", "Sub", "Mul", "Div", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Pow"}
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


def _element(use: Use, row: tuple[Dim | float | None, ...], bounds: Bounds) -> Dim | None:
    if None in row:
        return None
    recipe = f"{use.op} {use.dtypes[0]}"
    if use.op == "Div" and isinstance(top := row[0], Sym) and isinstance(bottom := row[1], Sym):
        # A ratio of two forms of the same sizes may well be 1.
        return dims.derived(recipe, row, *bounds[:2]) if dims.outgrows(top, bottom) else None
    if any(isinstance(part, Sym) for part in row):
        return dims.derived(recipe, row, *bounds[:2])
    if use.op in CASTS:
        return _whole(row[0])
    numbers = [np.array(part, dtypes.to_numpy(use[index].dtype)) for index, part in enumerate(row)]
    return _whole(evaluate(use.node, use.setting.opsets, numbers)[0].item())


def _items(use: Use, sizes: tuple[int, ...], bounds: Bounds) -> list[Dim | None]:
    if data := moved_operands(use.node):
        inputs = [_array(known) if i in data else known.value for i, known in enumerate(use.operands)]
        if any(
            array is None and known is not ABSENT for array, known in zip(inputs, use.operands, strict=True)
        ):
            return []
        return list(map(_whole, evaluate(use.node, use.setting.opsets, inputs)[0].ravel().tolist()))
    operands = use.operands[:1] if use.op in CASTS else use.operands
    arrays = [array for array in map(_array, operands) if array is not None]
    if use.op not in _ARITHMETIC or len(arrays) < len(operands):
        return []
    columns = (np.broadcast_to(array, sizes).ravel().tolist() for array in arrays)
    return [_element(use, row, bounds) for row in zip(*columns, strict=True)]


def derived_items(use: Use, shape: Shape | None, bounds: Bounds) -> tuple[Dim | None, ...] | None:
    """The elements of an op's first result, if it is computed from sizes and constants alone."""
    if not any(map(_ITEMS, use.operands)) or use.dtypes[0] not in _TYPES or use.version < 7:
        return None
    sizes = dims.static(shape)
    if sizes is None or math.prod(sizes) > _MOST_SIZES:
        return None
    try:
        items = _items(use, sizes, bounds)
    except (KernelError, OverflowError):
        return None
    return tuple(items) if any(isinstance(item, Sym) for item in items) else None
