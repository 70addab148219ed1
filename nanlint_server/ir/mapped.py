"""Arrays that view a file's memory map. Its pages count as the process's own from the first touch."""

import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

# One touch may map a whole huge page, which reaches past the array on both sides.
_HUGE_PAGE = 2**21


def release(array: object) -> None:
    """Gives back the pages behind a view of a read-only map. It stays valid: a later read maps them again.

    Does nothing for anything else.
    """
    if not isinstance(array, np.ndarray) or array.flags.writeable or not array.size:
        return
    owner = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        origin = byte_bounds(np.frombuffer(owner.obj, np.uint8))[0]
        start, end = byte_bounds(array)
        release_bytes(owner.obj, start - origin, end - origin)


def release_bytes(content: mmap.mmap, start: int, end: int) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):
        start -= start % _HUGE_PAGE
        content.madvise(mmap.MADV_DONTNEED, start, end + -end % _HUGE_PAGE - start)
