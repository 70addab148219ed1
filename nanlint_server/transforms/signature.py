"""Keys that are equal when two nodes or tensors hold the same thing, bit for bit."""

import struct
from collections.abc import Hashable
from typing import Any

from nanlint_server.ir.graph import Node
from nanlint_server.ir.types import Tensor

# Larger tensors are weights, which are rarely repeated and costly to read.
_LARGEST = 2**16


def operation_key(node: Node) -> Hashable:
    """What the node does to its operands."""
    attributes = frozenset((a.name, a.kind, a.ref, _value_key(a.value)) for a in node.attributes.items)
    return node.domain, node.op, node.overload, attributes, tuple(map(bool, node.outputs))


def tensor_key(tensor: Tensor) -> Hashable:
    array = None if tensor.size > _LARGEST else tensor.array()
    if array is None:
        return tensor
    return tensor.dtype, tensor.shape, tuple(array.flat) if array.dtype.kind == "O" else array.tobytes()


def _value_key(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_value_key, value))
    if isinstance(value, float):
        return struct.pack("d", value)  # 0.0 equals -0.0, and NaN equals nothing
    return tensor_key(value) if isinstance(value, Tensor) else value
