"""Small integer tensors whose elements may be symbols. Exporters compute shapes with them."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.bounds.intervals import of_dtype
from nanlint_server.ops.facts import ABSENT, Bounds, Fact, fact
from nanlint_server.ops.families import CASTS, RESHAPES, moved_operands
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.literals import known_fact
from nanlint_server.ops.use import MOST_ITEMS, Use, items_of

Item = Dim | None
_WIDE = (dtypes.INT32, dtypes.INT64)


def _less(a: Dim, b: Dim) -> Item:
    return 1 if dims.at_most(a + 1, b) else 0 if dims.at_most(b, a) else None


def _equal(a: Dim, b: Dim) -> Item:
    return 1 if a == b else 0 if _less(a, b) or _less(b, a) else None


def _quotient(a: Dim, b: Dim) -> Item:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if a * b >= 0 else -1) if b else None
    exact = dims.exact_quotient(a, b)
    # ONNX rounds towards zero, which is the floor only for sizes of one sign.
    if exact is None and isinstance(b, int) and b > 0 and dims.low(a) >= 0:
        return dims.floor_div(a, b)
    return exact


def _remainder(a: Dim, b: Dim) -> Item:
    if isinstance(b, int) and b > 0 and dims.low(a) >= 0:
        return dims.modulo(a, b)
    quotient = _quotient(a, b) if dims.low(a) >= 0 and dims.low(b) > 0 else None
    return None if quotient is None else a - quotient * b


def _floored_remainder(a: Dim, b: Dim) -> Item:
    return dims.modulo(a, b) if isinstance(b, int) and b > 0 else _remainder(a, b)


_FUNCTIONS: dict[str, Callable[..., Item]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _quotient,
    "Mod": _remainder,
    "Neg": lambda a: -a,
    "Abs": lambda a: dims.maximum(a, -a),
    "Relu": lambda a: dims.maximum(a, 0),
    "Max": lambda *items: reduce(dims.maximum, items),
    "Min": lambda *items: reduce(dims.minimum, items),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Not": lambda a: 1 - a,
    "And": dims.minimum,
    "Or": dims.maximum,
}


def _array(known: Fact) -> Array | None:
    items = items_of(known)
    if items is None:
        return None
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(dims.static(known.shape) or ())


def _columns(use: Use, shape: tuple[int, ...]) -> list[list[Item]] | None:
    """Each operand's elements, broadcast to the result."""
    columns = []
    for operand in use.operands:
        array = _array(operand)
        if array is None:
            return None
        columns.append(
            (array if array.shape == shape else np.broadcast_to(array, shape)).reshape(-1).tolist()
        )
    return columns


def _moved(use: Use, data: list[int], index: int) -> list[Item] | None:
    if use.op in RESHAPES:
        return items_of(use[0])
    inputs = [_array(known) if i in data else known.value for i, known in enumerate(use.operands)]
    if any(array is None and known is not ABSENT for array, known in zip(inputs, use.operands, strict=True)):
        return None
    try:
        items: list[Item] = evaluate(use.node, use.setting.opsets, inputs)[index].reshape(-1).tolist()
    except KernelError:
        return None
    return items


def _items(use: Use, index: int, shape: tuple[int, ...]) -> list[Item] | None:
    op, source = use.op, use[0].shape
    if op == "Shape":
        return None if source is None else list(source[use.get("start", 0) : use.get("end")])
    if op == "Size":
        return None if source is None else [dims.product(source)]
    if (data := moved_operands(use.node)) is not None:
        return _moved(use, data, index) if any(use[i].items or use[i].is_constant for i in data) else None
    if not any(operand.items for operand in use.operands) or use.version < 7:
        return None
    if op in CASTS and (items := items_of(use[0])):
        if use.dtypes[0] == dtypes.BOOL:
            return [None if item is None or (zero := _equal(item, 0)) is None else 1 - zero for item in items]
        return (
            items
            if use.dtypes[0] in _WIDE and all(abs(i) < 2**31 for i in items if isinstance(i, int))
            else None
        )
    if op in ("ReduceProd", "ReduceSum") and set(shape) <= {1} and (items := items_of(use[0])):
        known = [item for item in items if item is not None]
        return (
            [dims.product(known) if op == "ReduceProd" else sum(known)] if len(known) == len(items) else None
        )
    if (op == "Where" or op in _FUNCTIONS) and (columns := _columns(use, shape)):
        rows = list(zip(*columns, strict=True))
        if op == "Where":
            return [a if test == 1 or a == b else b if test == 0 else None for test, a, b in rows]
        function = _floored_remainder if op == "Mod" and not use.get("fmod") else _FUNCTIONS[op]
        return [None if None in row else function(*row) for row in rows]
    return None


def symbolic_fact(use: Use, index: int, shape: Shape | None) -> Fact | None:
    """A result's fact, if it is a small integer tensor with some element known."""
    dtype = use.dtypes[index]
    sizes = dims.static(shape) if dtype in _WIDE or dtype == dtypes.BOOL else None
    if sizes is None or math.prod(sizes) > MOST_ITEMS:
        return None
    items = _items(use, index, sizes)
    if items is None or len(items) != dims.product(sizes) or (items and all(item is None for item in items)):
        return None
    whole = of_dtype(dtype)
    if any(isinstance(item, int) and not whole.low <= item <= whole.high for item in items):
        return None
    if (numbers := dims.static(items)) is not None:
        return known_fact(dtype, sizes, np.array(numbers, dtypes.to_numpy(dtype)).reshape(sizes))
    # Sizes are taken not to overflow.
    low = min(whole.low if item is None else max(dims.low(item), whole.low // 2) for item in items)
    high = max(whole.high if item is None else min(dims.high(item), -(-whole.high // 2)) for item in items)
    return fact(dtype, sizes, items=tuple(items), bounds=Bounds(int(low), int(high), False))
