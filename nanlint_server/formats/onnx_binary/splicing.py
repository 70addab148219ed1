"""Swaps the `raw_data` of tensors inside an encoded model, so that protobuf never has to copy a weight.

It only follows lengths. Whatever it does not understand stays as it is, for protobuf to decode or refuse.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nanlint_server.errors import NanlintError
from nanlint_server.formats.mapping import Content
from nanlint_server.formats.onnx_binary.messages import ModelProto, TensorProto
from nanlint_server.formats.raw import Piece, size_of, to_raw
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import release
from nanlint_server.ir.types import Tensor

VARINT, LENGTH_PREFIXED = 0, 2
# A smaller tensor is not worth the trouble.
LARGE_BYTES = 2**16

_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"]
# These have a tag for each element. A forest holds millions, and no tensor follows them.
_LONG_LISTS = frozenset({"floats", "ints", "strings", "string_data"})
# Protobuf's own limits.
_DEPTH, _LENGTH_BYTES = 100, 5


class Tickets:
    """The few bytes that stand in for a tensor's own while protobuf handles its model."""

    def __init__(self) -> None:
        self._prefix = os.urandom(16)  # no file holds it
        self.arrays: dict[bytes, Array] = {}

    def issue(self, array: Array) -> bytes:
        """The same array always gets the same one."""
        ticket = b"%b%d" % (self._prefix, id(array))
        self.arrays[ticket] = array
        return ticket

    def standing_in(self, tensor: Tensor) -> Tensor:
        """The tensor with a ticket for its elements, if it has any."""
        if (array := tensor.array()) is None:
            return tensor
        return Tensor(
            tensor.dtype, tensor.shape, np.frombuffer(self.issue(array), np.uint8), name=tensor.name
        )

    def without_weights(self, data: Content) -> bytes:
        """The model with a ticket in the place of each large tensor's bytes. Its array views them."""
        whole = np.frombuffer(data, np.uint8)

        def ticket_for(start: int, end: int) -> bytes:
            release(view := whole[start:end])  # reading the fields before it has mapped its first pages
            return self.issue(view)

        slim = b"".join(_spliced(data, lambda start, end: end - start >= LARGE_BYTES, ticket_for))
        release(whole)
        return slim

    def parts(self, data: bytes) -> list[Piece]:
        """The parts of the model that has the arrays in the place of their tickets."""
        parts = _spliced(
            data,
            lambda start, end: data.find(self._prefix, start, end) >= 0,
            lambda start, end: self.arrays[data[start:end]],
        )
        if any(isinstance(part, bytes) and self._prefix in part for part in parts):
            raise NanlintError("one of its attributes holds a tensor beside a value of another kind")
        return parts

    def views(self, parts: Sequence[Piece]) -> dict[bytes, Array]:
        """By ticket, the stored bytes of each array among these."""
        return {self.issue(part): to_raw(part) for part in parts if not isinstance(part, bytes)}


def _spliced(
    data: Content, is_wanted: Callable[[int, int], bool], swap: Callable[[int, int], Any]
) -> list[Any]:
    """`is_wanted` says whether a span of the data may hold bytes to swap, or is such."""

    def message(descriptor: Any, at: int, limit: int, depth: int) -> list[Piece]:
        fields, copied = descriptor.fields_by_number, at
        parts: list[Piece] = []
        while at < limit and depth < _DEPTH:
            tag, after_tag = varint(data, at)
            value, start = varint(data, after_tag)
            field, at = fields.get(tag >> 3), start + value * (tag & 7 == LENGTH_PREFIXED)
            if (
                tag & 7 not in (VARINT, LENGTH_PREFIXED)
                or at > limit
                or (field and field.name in _LONG_LISTS)
            ):
                break
            may_hold = field and (field.message_type or field is _RAW_DATA)
            if may_hold and start - after_tag <= _LENGTH_BYTES and is_wanted(start, at):
                parts.append(data[copied:after_tag])
                kind, copied = field.message_type, at
                inner = message(kind, start, at, depth + 1) if kind else [swap(start, at)]
                parts += (_encoded(size_of(inner)), *inner)
        return [*parts, data[copied:limit]]

    return message(ModelProto.DESCRIPTOR, 0, len(data), 0)


def varint(data: Content, start: int) -> tuple[int, int]:
    """The value and its end, which is past the data's if the number is cut off."""
    value, piece = 0, data[start : start + 10]
    for index, byte in enumerate(piece):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return value, start + len(piece) + 1


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
