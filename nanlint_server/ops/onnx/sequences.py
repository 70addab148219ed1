"""Sequences, which kernels see as lists, and optionals, which are their value or None."""

from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.flows import may_pass, stops_here
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of, reserve
from nanlint_server.ops.onnx.joins import cut_into
from nanlint_server.ops.registry import define


def _position(items: list[Array], position: Array | None, past_end: int = 0) -> int:
    index: int = len(items) - 1 + past_end if position is None else position.item()
    if not -len(items) <= index < len(items) + past_end:
        raise KernelError(f"position {index} is outside a sequence of {len(items)}")
    return index + len(items) if index < 0 else index


def _insert(call: KernelCall, items: list[Array], item: Array, position: Array | None = None) -> Any:
    index = _position(items, position, past_end=1)
    return [*items[:index], item, *items[index:]]


def _erase(call: KernelCall, items: list[Array], position: Array | None = None) -> Any:
    index = _position(items, position)
    return items[:index] + items[index + 1 :]


def _concat(call: KernelCall, items: list[Array]) -> Any:
    reserve([sum(item.nbytes for item in items)], 1)
    return (np.stack if call.get("new_axis") else np.concatenate)(items, call.get("axis"))


def _split(call: KernelCall, x: Array, sizes: Array | None = None) -> Any:
    axis = axis_of(call.get("axis"), x.ndim)
    if sizes is not None and sizes.ndim:
        parts = cut_into(x, sizes.tolist(), axis)
    else:
        each, total = 1 if sizes is None else sizes.item(), x.shape[axis]
        parts = cut_into(x, [min(each, total - start) for start in range(0, total, each)], axis)
    if sizes is None and not call.get("keepdims"):
        parts = [part.squeeze(axis) for part in parts]
    return [np.asarray(part, order="C") for part in parts]


def _get_element(call: KernelCall, value: Any) -> Any:
    if value is None:
        raise KernelError("the optional is empty")
    return value


# Which item is read is not followed, so a NaN or Inf in one only may come out.
_HOLDING = define(flow=may_pass)

define("SequenceEmpty", like=_HOLDING, kernel=lambda call: [])
define("SequenceConstruct", like=_HOLDING, kernel=lambda call, *items: list(items))
define("SequenceLength", flow=stops_here, kernel=lambda call, items: np.array(len(items), np.int64))
define("SequenceAt", like=_HOLDING, kernel=lambda call, items, position: items[_position(items, position)])
define("SequenceInsert", like=_HOLDING, kernel=_insert)
define("SequenceErase", like=_HOLDING, kernel=_erase)
define("ConcatFromSequence", like=_HOLDING, kernel=_concat)
define("SplitToSequence", like=_HOLDING, kernel=_split)
define("Optional", like=_HOLDING, kernel=lambda call, value=None: value)
define("OptionalHasElement", flow=stops_here, kernel=lambda call, value=None: np.array(value is not None))
define("OptionalGetElement", like=_HOLDING, kernel=_get_element)
