"""Moves a model's large tensors into one weights file."""

from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import BinaryIO

from nanlint_server.formats.raw import raw_size, to_raw, write_raw
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Model
from nanlint_server.ir.mapped import pieces
from nanlint_server.ir.rebuilding import with_tensors
from nanlint_server.ir.types import Tensor

# Mapped elements are then aligned for any vector instruction.
ALIGNMENT = 64


def tensors_of(model: Model) -> list[tuple[Tensor, str]]:
    """Each dense tensor, with the name of the value that it belongs to."""
    found = []

    def noted(tensor: Tensor, owner: str, _: object) -> Tensor:
        found.append((tensor, owner))
        return tensor

    with_tensors(model, noted)
    return found


class WeightsFile:
    """The plan of a new weights file. It holds no copy of the elements."""

    def __init__(self) -> None:
        self.size = 0
        self._stored: list[tuple[int, Array, dict[str, str]]] = []

    def __len__(self) -> int:
        return len(self._stored)

    def add(self, tensor: Tensor, array: Array) -> Tensor:
        """The reference that stands for the tensor. Its location is filled in by `place`."""
        offset, length = self.size + -self.size % ALIGNMENT, raw_size(array)
        external = {"location": "", "offset": str(offset), "length": str(length)}
        self._stored.append((offset, array, external))
        self.size = offset + length
        return Tensor(tensor.dtype, tensor.shape, external=external, name=tensor.name)

    def place(self, model: Path, reserved: Collection[str]) -> Path:
        """Picks a name beside the model: a free one, or that of a file with just these bytes.

        No file is ever replaced, since any other model may refer to it.
        """
        names = (f"{model.name}{f'.{number}' if number > 1 else ''}.data" for number in count(1))
        paths = (model.with_name(name) for name in names if name not in reserved)
        path = next(p for p in paths if not p.is_symlink() and (not p.exists() or self._is_in(p)))
        for *_, external in self._stored:
            external["location"] = path.name
        return path

    def write(self, file: BinaryIO) -> None:
        for offset, array, _ in self._stored:
            file.write(bytes(offset - file.tell()))
            write_raw(file, array)

    def _is_in(self, path: Path) -> bool:
        status = path.stat()
        # ONNX refuses a weights file that has a second hard link.
        if not path.is_file() or status.st_size != self.size or status.st_nlink > 1:
            return False
        with path.open("rb") as file:
            for offset, array, _ in self._stored:
                file.seek(offset)
                if any(file.read(piece.size) != piece.tobytes() for _, piece in pieces(to_raw(array))):
                    return False
        return True
