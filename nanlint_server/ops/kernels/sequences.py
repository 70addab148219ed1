"""Sequences, which are lists, and optionals, which are their value or None."""

from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, KernelError, axis_of, kernel, reserve
from nanlint_server.ops.kernels.movement import cut


def _position(items: list[Array], position: Array | None, past_end: int = 0) -> int:
    index: int = len(items) - 1 + past_end if position is None else position.item()
    if not -len(items) <= index < len(items) + past_end:
        raise KernelError(f"position {index} is outside a sequence of {len(items)}")
    return index + len(items) if index < 0 else index


@kernel("SequenceEmpty", "SequenceConstruct")
def construct(call: Call, *items: Array) -> Any:
    return list(items)


@kernel("SequenceLength")
def length(call: Call, items: list[Array]) -> Any:
    return np.array(len(items), np.int64)


@kernel("SequenceAt")
def at(call: Call, items: list[Array], position: Array) -> Any:
    return items[_position(items, position)]


@kernel("SequenceInsert")
def insert(call: Call, items: list[Array], item: Array, position: Array | None = None) -> Any:
    index = _position(items, position, past_end=1)
    return [*items[:index], item, *items[index:]]


@kernel("SequenceErase")
def erase(call: Call, items: list[Array], position: Array | None = None) -> Any:
    index = _position(items, position)
    return items[:index] + items[index + 1 :]


@kernel("ConcatFromSequence")
def concat(call: Call, items: list[Array]) -> Any:
    reserve([sum(item.nbytes for item in items)], 1)
    return (np.stack if call.get("new_axis") else np.concatenate)(items, call.need("axis"))


@kernel("SplitToSequence")
def split(call: Call, x: Array, sizes: Array | None = None) -> Any:
    axis = axis_of(call.get("axis", 0), x.ndim)
    if sizes is not None and sizes.ndim:
        parts = cut(x, sizes.tolist(), axis)
    else:
        each, total = 1 if sizes is None else sizes.item(), x.shape[axis]
        parts = cut(x, [min(each, total - start) for start in range(0, total, each)], axis)
    if sizes is None and not call.get("keepdims", 1):
        parts = [part.squeeze(axis) for part in parts]
    return [np.asarray(part, order="C") for part in parts]


@kernel("Optional")
def optional(call: Call, value: Any = None) -> Any:
    return value


@kernel("OptionalHasElement")
def has_element(call: Call, value: Any = None) -> Any:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def get_element(call: Call, value: Any) -> Any:
    if value is None:
        raise KernelError("the optional is empty")
    return value
