"""A file's content as a read-only memory map."""

import mmap
import os
import stat
import sys
from contextlib import suppress
from typing import BinaryIO

Content = bytes | mmap.mmap

# Windows lets nobody replace a file that is mapped.
CAN_REPLACE_MAPPED = sys.platform != "win32"
# A smaller file is read: a map holds a descriptor, and some models have a file for each tensor.
_WORTH_MAPPING = 2**18


def map_of(file: BinaryIO) -> mmap.mmap | None:
    """None for what must be read instead: a small file, a pipe, or a file system that has no maps."""
    with suppress(OSError, ValueError):
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size >= _WORTH_MAPPING:
            _make_room_for(file.fileno())
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def _make_room_for(descriptor: int) -> None:
    """Raises the soft limit on open files as it comes near. It is 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < 2 * descriptor:
            with suppress(ValueError, OSError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (min(2 * soft, hard) if hard > 0 else 2 * soft, hard)
                )
