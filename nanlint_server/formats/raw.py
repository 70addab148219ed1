"""Tensor elements as files store them: little-endian, row-major, narrow types packed low bits first."""

import math
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import pieces

# A part of a file: its bytes, or an array that is written without a copy.
Piece = bytes | Array


def byte_count(dtype: int, shape: tuple[int, ...]) -> int:
    return (math.prod(shape) * dtypes.BITS[dtype] + 7) // 8


def raw_size(array: Array) -> int:
    return byte_count(dtypes.from_numpy(array.dtype), array.shape)


def size_of(parts: Iterable[Piece]) -> int:
    return sum(len(part) if isinstance(part, bytes) else raw_size(part) for part in parts)


def from_raw(buffer: Any, dtype: int, shape: tuple[int, ...], offset: int = 0) -> Array:
    """The elements in a buffer that is long enough. Only packed types are copied."""
    element, bits = dtypes.to_numpy(dtype), dtypes.BITS[dtype]
    stored = np.frombuffer(buffer, np.uint8, byte_count(dtype, shape), offset)
    if bits < 8:
        stored = _unpack(stored, bits)[: math.prod(shape)]
    return stored.view(element).reshape(shape)


def to_raw(array: Array) -> Array:
    """The stored bytes. Only packed or strided elements are copied."""
    stored = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = dtypes.BITS[dtypes.from_numpy(array.dtype)]
    if bits >= 8:
        return stored
    if 8 % bits == 0:
        return _pack(stored, bits)
    return np.packbits(
        np.unpackbits(stored[:, None], axis=1, count=bits, bitorder="little"), bitorder="little"
    )


def write_raw(file: BinaryIO, array: Array) -> None:
    for _, piece in pieces(to_raw(array)):
        file.write(piece.data)


def write_parts(file: BinaryIO, parts: Iterable[Piece]) -> None:
    for part in parts:
        if isinstance(part, bytes):
            file.write(part)
        else:
            write_raw(file, part)


def joined(parts: Iterable[Piece]) -> bytes:
    return b"".join(part if isinstance(part, bytes) else to_raw(part).data for part in parts)


def _pack(codes: Array, bits: int) -> Array:
    """Spelling each bit out would take eight times the memory of the result, and far longer."""
    count = 8 // bits
    packed: Array = codes[::count] & (2**bits - 1)
    for place in range(1, count):
        part = codes[place::count] & (2**bits - 1)
        part <<= place * bits
        packed[: part.size] |= part
    return packed


def _unpack(stored: Array, bits: int) -> Array:
    if bits == 6:
        stream = np.unpackbits(stored, bitorder="little")
        return np.packbits(stream[: stream.size // 6 * 6].reshape(-1, 6), axis=1, bitorder="little").reshape(
            -1
        )
    codes: Array = stored[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
    codes &= 2**bits - 1
    return codes.reshape(-1)
