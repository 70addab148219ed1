"""Moves a model's large tensors into one weights file."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from nanlint_server.formats.raw import raw_size, to_raw, write_raw
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Block, Graph, Model, Value
from nanlint_server.ir.mapped import pieces
from nanlint_server.ir.types import Tensor

# Gets a tensor and the name of the value that it belongs to.
Change = Callable[[Tensor, str], Tensor]

# Mapped elements are then aligned for any vector instruction.
ALIGNMENT = 64


def with_tensors(model: Model, change: Change) -> Model:
    """The model with `change` applied to each dense tensor, wherever it is."""

    def values(block: Block[Value]) -> Block[Value]:
        return Block(replace(v, tensor=change(v.tensor, v.name)) if v.tensor else v for v in block)

    def item(kind: str, value: Any, owner: str) -> Any:
        if kind in ("tensors", "graphs"):
            return tuple(item(kind[:-1], part, owner) for part in value)
        return change(value, owner) if kind == "tensor" else graph(value) if kind == "graph" else value

    def attributes(old: Attributes, owner: str) -> Attributes:
        return Attributes(a if a.ref else a._replace(value=item(a.kind, a.value, owner)) for a in old.items)

    def graph(old: Graph) -> Graph:
        inputs, declared = values(old.inputs), values(old.values)
        nodes = Block(node.replace(attributes=attributes(node.attributes, node.value)) for node in old.nodes)
        return old.holding(inputs, Block(old.outputs), declared, nodes)

    main = graph(model.graph)
    functions = tuple(
        replace(f, graph=graph(f.graph), defaults=attributes(f.defaults, f.graph.name))
        for f in model.functions
    )
    return replace(model, graph=main, functions=functions)


def tensors_of(model: Model) -> list[tuple[Tensor, str]]:
    """Each dense tensor, with the name of the value that it belongs to."""
    found = []

    def noted(tensor: Tensor, owner: str) -> Tensor:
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
