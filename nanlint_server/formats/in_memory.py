"""A caller's `onnx.ModelProto` as a source. It is only read, and never encoded whole, so it may pass 2 GB."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import EncodeError

from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.formats.external import ALIGNMENT
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.mapping import map_of
from nanlint_server.formats.onnx_binary.messages import AttributeProto, ModelProto, NodeProto, TensorProto
from nanlint_server.formats.onnx_binary.splicing import LARGE_BYTES, Tickets
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.onnx_binary.wire import decode_model
from nanlint_server.ir.dtypes import Array

_HOLDERS = frozenset({"GraphProto", "FunctionProto", "TensorProto", "SparseTensorProto"})


class SpilledModel(NamedTuple):
    """A model on its way to another process, which maps its large tensors from a file."""

    name: str
    outline: bytes  # with a ticket for each of those
    file: Path
    places: dict[bytes, slice]

    def read(self) -> SourceFile:
        with self.file.open("rb") as file:
            whole = np.frombuffer(map_of(file) or file.read(), np.uint8)
        return _source(self.name, self.outline, {ticket: whole[at] for ticket, at in self.places.items()})


class GivenModel:
    def __init__(self, proto: ModelProto, name: str) -> None:
        self.proto, self.name = proto, name
        self.unloaded = 0  # tensors whose elements are in a file, counted as the model is read

    def read(self) -> SourceFile:
        tickets = Tickets()
        outline = self._outline(lambda raw: tickets.issue(np.frombuffer(raw, np.uint8)))
        return _source(self.name, outline, tickets.arrays)

    def spill(self, path: Path) -> SpilledModel:
        """Only one tensor is copied at a time."""
        tickets, places = Tickets(), dict[bytes, slice]()

        def store(raw: bytes) -> bytes:
            start = file.seek(-file.tell() % ALIGNMENT, 1)
            ticket = tickets.issue(np.empty(0))
            places[ticket] = slice(start, start + file.write(raw))
            return ticket

        with path.open("wb") as file:
            return SpilledModel(self.name, self._outline(store), path, places)

    def _outline(self, store: Callable[[bytes], bytes]) -> bytes:
        outline = ModelProto()
        self._copy(self.proto, outline, store)
        try:
            return outline.SerializeToString()
        except (EncodeError, ValueError):
            raise NanlintError(
                f"{self.name} has more than 2 GB that is not in the `raw_data` of tensors, which protobuf "
                "cannot encode; `onnx.numpy_helper.from_array` stores a tensor that way"
            ) from None

    def _copy(self, message: Any, into: Any, store: Callable[[bytes], bytes]) -> None:
        for field, value in message.ListFields():
            if field.message_type:
                own = getattr(into, field.name)
                pairs = [(value, own)] if field.has_presence else ((each, own.add()) for each in value)
                for part, copy in pairs:
                    copy.SetInParent()
                    if _may_hold_weights(part):
                        self._copy(part, copy, store)
                    else:
                        copy.CopyFrom(part)
            elif not field.has_presence:
                getattr(into, field.name).extend(value)
            else:
                is_large = field.name == "raw_data" and len(value) >= LARGE_BYTES
                setattr(into, field.name, store(value) if is_large else value)
        if isinstance(into, TensorProto) and into.data_location == TensorProto.EXTERNAL:
            # `convert_model_to_external_data` marks a tensor, and leaves it its elements until it is saved.
            if into.raw_data:
                into.ClearField("data_location")
            else:
                self.unloaded += 1


def _may_hold_weights(message: Any) -> bool:
    if isinstance(message, NodeProto):
        return any(map(_may_hold_weights, message.attribute))
    if isinstance(message, AttributeProto):
        return message.HasField("t") or message.HasField("g")
    return message.DESCRIPTOR.name in _HOLDERS


def _source(name: str, outline: bytes, views: dict[bytes, Array]) -> SourceFile:
    with prefixed(name):
        proto, own = decode_model(outline)
    parsed = ONNX_BINARY.from_message(proto, views | own)
    return SourceFile(name, None, ONNX_BINARY, binary=parsed, content=outline, is_in_memory=True)
