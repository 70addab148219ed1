"""Replaces files so that a full disk, an error or a kill leaves each one whole: the old or the new.

With a named draft, as `tempfile` and boltons' `atomic_save` make, a kill leaves gigabytes of weights behind.
The latter also puts a file in the place of a link.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nanlint_server.advice import advice
from nanlint_server.errors import NanlintError

_OPEN_FILES = "/proc/self/fd"
_HASH = re.compile(r"(?:sha\d+-)?[0-9a-f]{40,}")


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends well. It keeps the mode and the owner.

    A link stays a link, and the file behind it is replaced, unless it is a cache's. Raises NanlintError.
    """
    try:
        old = _writable(path)
        if old and not stat.S_ISREG(old.st_mode):
            # A rename would put a file in the place of a pipe, or of /dev/null.
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".nanlint-{os.urandom(6).hex()}.tmp")
        try:
            with _drafted(draft) as file:
                if old:
                    _copy_permissions(old, file.fileno() if os.chmod in os.supports_fd else draft)
                yield file
                settle(file)
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise NanlintError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _drafted(draft: Path) -> Iterator[BinaryIO]:
    """Where the system allows it, the file gets its name once it is whole, so that a kill leaves nothing."""
    descriptor = None
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):  # not every file system has such files
            descriptor = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with open(draft, "xb") if descriptor is None else open(descriptor, "wb") as file:
        yield file
        if descriptor is not None:
            # The path is absolute. Naming a descriptor only makes Python follow the link.
            os.link(f"{_OPEN_FILES}/{descriptor}", draft, src_dir_fd=descriptor)


def settle(file: BinaryIO) -> None:
    """Puts what was written on the disk. A full disk may show only now."""
    file.flush()
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        os.fsync(file.fileno())


def is_read_only(path: Path) -> bool:
    # A rename asks only the folder, and `access` lets root write anything.
    return not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK)


def is_cached(path: Path) -> bool:
    """Whether the file is a blob of a cache such as Hugging Face's, or a link to one.

    Every revision and program with the same content shares a blob, and none checks it again.
    """
    real = Path(os.path.realpath(path))
    in_hub = real.parent.name == "blobs" and os.path.isdir(real.parent.with_name("snapshots"))
    return in_hub or _HASH.fullmatch(real.name) is not None


def cache_refusal() -> str:
    """Words that follow the name of such a file."""
    how = advice(", which `nanlint convert IN OUT.onnx` makes", "; save it in another folder")
    return f"lies in a cache that other programs share, so only a copy may be changed{how}"


def _writable(path: Path) -> os.stat_result | None:
    if is_cached(path):
        raise NanlintError(f"{path} {cache_refusal()}")
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    if is_read_only(path):
        raise NanlintError(f"cannot write {path}: it is read-only")
    return old


def _copy_permissions(old: os.stat_result, draft: Path | int) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, old.st_uid):  # anyone may keep the group; only root may keep the owner
            with suppress(PermissionError):
                os.chown(draft, owner, old.st_gid)
    with suppress(PermissionError):  # some file systems have no modes
        os.chmod(draft, stat.S_IMODE(old.st_mode))
