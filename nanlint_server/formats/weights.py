"""Weights that a model keeps in other files. They are memory-mapped, and only from the model's folder."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nanlint_server import limits
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.formats.detection import foreign_text
from nanlint_server.formats.mapping import Content, map_of
from nanlint_server.formats.raw import byte_count, from_raw
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.types import Tensor

if TYPE_CHECKING:
    from nanlint_server.formats.embedded import WeightIndex

# With this key, the `location` is a binary model that holds the tensor.
DIGEST = "digest"


class _Opened(NamedTuple):
    version: tuple[int, ...]
    content: Content
    arrays: dict[tuple[int | str, int, tuple[int, ...]], Array]


class Weights:
    """Call it with an external tensor. While a file is unchanged, each call gives the same array object.

    Without `keeps_maps` that is not so, and a file is mapped only for as long as the caller holds its array.

    Where `model` is a link, those in `folder` may also lead into the real model's folder. That is
    onnxruntime's rule, and how the Hugging Face cache is laid out.
    """

    def __init__(
        self, folder: str | os.PathLike[str], keeps_maps: bool = True, model: Path | None = None
    ) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.real_folder = Path(os.path.realpath(model)).parent if model else self.folder
        self._keeps_maps = keeps_maps
        self._indexes: dict[Path, tuple[tuple[int, ...], WeightIndex]] = {}
        self.sought: set[Path] = set()  # present or not: the files that a watcher must watch
        self._opened: dict[Path, _Opened] = {}
        self._absent: dict[str, str] = {}  # paths by location; resolving one again for each tensor is slow

    def __call__(self, tensor: Tensor) -> Array | None:
        """The read-only elements, or None if their file is absent. Raises NanlintError for a bad one."""
        if not tensor.external:
            return tensor.array()
        location = tensor.external.get("location", "")
        if location in self._absent and not os.path.lexists(self._absent[location]):
            return None
        path = self.path_of(tensor.external)
        self.sought |= {path, self.folder / location}  # a link may be pointed at another file
        try:
            opened = self._open(path, location)
        except (FileNotFoundError, NotADirectoryError):
            self._opened.pop(path, None)
            self._absent[location] = os.path.join(self.folder, location)
            return None
        except OSError as error:
            raise NanlintError(f"cannot read the weights file `{location}`: {error.strerror}") from None
        if len(tensor.shape) > limits.RANK:
            return None
        if tensor.dtype not in dtypes.BITS or min(tensor.shape, default=0) < 0:
            raise NanlintError("external data needs a numeric type and sizes that are not negative")
        digest = tensor.external.get(DIGEST)
        offset = _checked_offset(tensor, tensor.external, opened.content) if digest is None else 0
        key = (digest or offset, tensor.dtype, tensor.shape)
        if key not in opened.arrays:
            content = opened.content if digest is None else self._embedded(tensor, digest, path, opened)
            try:
                opened.arrays[key] = from_raw(content, tensor.dtype, tensor.shape, offset)
            except ValueError:  # no elements, but other sizes that multiply past 2**63
                return None
        return opened.arrays[key]

    def _embedded(self, tensor: Tensor, digest: str, path: Path, opened: _Opened) -> Array:
        from nanlint_server.formats.embedded import index_of

        location = (tensor.external or {})["location"]
        if path not in self._indexes or self._indexes[path][0] != opened.version:
            with prefixed(f"`{location}`"):
                self._indexes[path] = opened.version, index_of(opened.content)
        found = self._indexes[path][1].get(digest)
        if found is None:
            raise NanlintError(
                f"`{location}` no longer holds this weight; it has changed since it was opened"
            )
        raw = np.frombuffer(opened.content, np.uint8)[found] if isinstance(found, slice) else found
        if raw.size != (needed := byte_count(tensor.dtype, tensor.shape)):
            raise NanlintError(
                f"the weight has {raw.size:,} bytes in `{location}`, but its type needs {needed:,}"
            )
        return raw

    def path_of(self, external: Mapping[str, str]) -> Path:
        """The file that a reference names, which may be absent. Nothing is opened to decide."""
        location = external.get("location", "")
        if not location:
            raise NanlintError("the external data has no `location`")
        if location.startswith(("/", "\\")) or PureWindowsPath(location).is_absolute():
            raise NanlintError(
                f"the weights path `{location}` is absolute; it must be relative to the model's folder"
            )
        if os.path.normpath(location.replace("\\", "/")).split(os.sep)[0] == "..":
            raise NanlintError(f"the weights path `{location}` leaves the model's folder through `..`")
        try:
            path = Path(os.path.realpath(self.folder / location))
        except ValueError:
            raise NanlintError(f"the weights path {location!a} is not a valid file name") from None
        if not any(map(path.is_relative_to, (self.folder, self.real_folder))):
            real = ", and that of the file which the model links to," * (self.real_folder != self.folder)
            raise NanlintError(
                f"the weights path `{location}` leaves the model's folder{real} through a symbolic link; "
                "copy the file into the folder"
            )
        return path

    def _open(self, path: Path, location: str) -> _Opened:
        version, status = version_of(path), path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise NanlintError(f"the weights path `{location}` is not a regular file")
        opened = self._opened.get(path)
        if opened is None or opened.version != version:
            with path.open("rb") as file:
                opened = _Opened(version, map_of(file) or file.read(), {})
            if self._keeps_maps or isinstance(opened.content, bytes):
                self._opened[path] = opened
        return opened


def _number(external: dict[str, str], key: str, default: int) -> int:
    text = external.get(key, "").strip() or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 40):
        raise NanlintError(f"the `{key}` of the external data is `{text[:40]}`, not a count of bytes")
    return int(text)


def _checked_offset(tensor: Tensor, external: dict[str, str], content: Content) -> int:
    location, needed = external["location"], byte_count(tensor.dtype, tensor.shape)
    if len(content) < 1024 and (kind := foreign_text(content[:].decode("latin-1"))):
        raise NanlintError(f"the weights file `{location}` is {kind}")
    offset = _number(external, "offset", 0)
    # onnxruntime reads a length of 0 as one that is left out.
    if (length := _number(external, "length", 0)) and length != needed:
        raise NanlintError(
            f"the external data is {'shorter' if length < needed else 'longer'} than declared: its `length` "
            f"is {length:,} bytes, but the shape needs {needed:,}"
        )
    if offset + needed > len(content):
        raise NanlintError(
            f"the weights file `{location}` is shorter than declared: it has {len(content):,} bytes, but "
            f"{needed:,} are needed from offset {offset:,}"
        )
    return offset


def version_of(path: str | Path) -> tuple[int, ...]:
    """Changes whenever the file does. Empty for one that is not there."""
    try:
        return version_from(Path(path).stat())
    except (OSError, ValueError):
        return ()


def version_from(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
