"""Swaps the `raw_data` of tensors inside an encoded model, so that protobuf never has to copy a weight.

It only follows lengths. Whatever it does not understand stays as it is, for protobuf to decode or refuse.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from nanlint_server.formats.mapping import Content
from nanlint_server.formats.onnx_binary.messages import ModelProto, TensorProto
from nanlint_server.formats.raw import raw_size
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import release

VARINT, LENGTH_PREFIXED = 0, 2
# A smaller tensor is not worth the trouble.
LARGE_BYTES = 2**16

Piece = bytes | Array

_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"]
# These have a tag for each element. A forest holds millions, and no tensor follows them.
_LONG_LISTS = frozenset({"floats", "ints", "strings", "string_data"})
# Protobuf's own limits.
_DEPTH, _LENGTH_BYTES = 100, 5


def new_prefix() -> bytes:
    """The start of a ticket: the few bytes that stand in for a tensor's own. No file holds it."""
    return os.urandom(16)


def without_weights(data: Content) -> tuple[bytes, dict[bytes, Array]]:
    """The model with a ticket in the place of each large tensor's bytes, and for each ticket a view."""
    prefix, whole, views = new_prefix(), np.frombuffer(data, np.uint8), {}

    def ticket_for(start: int, end: int) -> bytes:
        ticket = b"%b%d" % (prefix, start)
        views[ticket] = whole[start:end]
        release(views[ticket])  # reading the fields before it has mapped its first pages
        return ticket

    slim = b"".join(_spliced(data, lambda start, end: end - start >= LARGE_BYTES, ticket_for))
    release(whole)
    return slim, views


def with_weights(data: bytes, prefix: bytes, arrays: dict[bytes, Array]) -> list[Piece]:
    """The parts of the model that has these arrays in the place of their tickets."""
    return _spliced(
        data,
        lambda start, end: data.find(prefix, start, end) >= 0,
        lambda start, end: arrays[data[start:end]],
    )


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
                parts += (_encoded(sum(map(_size, inner))), *inner)
        return [*parts, data[copied:limit]]

    return message(ModelProto.DESCRIPTOR, 0, len(data), 0)


def _size(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else raw_size(piece)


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
