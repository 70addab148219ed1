"""Arrays that view a file's memory map. Its pages count as the process's own from the first touch."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nanlint_server.ir.dtypes import Array

# One touch may map a whole huge page, which reaches past the array on both sides.
_HUGE_PAGE = 2**21
_PIECE = 2**20


def map_behind(array: object) -> mmap.mmap | None:
    """The read-only map that an array views, if it views one."""
    if not isinstance(array, np.ndarray) or array.flags.writeable or not array.size:
        return None
    owner: object = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        return owner.obj
    return None


def release(array: Any) -> None:
    """Gives back the pages behind a view of a read-only map. It stays valid: a later read maps them again.

    Does nothing for anything else.
    """
    if (content := map_behind(array)) and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(content, np.uint8).ctypes.data
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % _HUGE_PAGE
        with suppress(OSError):  # the pages are locked
            content.madvise(mmap.MADV_DONTNEED, start, end + -end % _HUGE_PAGE - start)


def pieces(values: Array) -> Iterator[tuple[int, Array]]:
    """The flat elements in runs, each with its start. Neither a temporary nor the pages in use grow large."""
    flat = values.reshape(-1)
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE]
        yield start, piece
        release(piece)


def aligned(value: Any) -> Any:
    """The value, or a copy of an array whose elements do not start at a multiple of their size.

    Those inside a binary lie wherever its protobuf has put them.
    """
    if not isinstance(value, np.ndarray) or value.flags.aligned:
        return value
    copy = np.empty(value.shape, value.dtype)
    for start, piece in pieces(value):
        copy.reshape(-1)[start : start + piece.size] = piece
    return copy
