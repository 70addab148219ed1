"""ONNX binaries as a `Syntax`. They have no text to edit, and messages spell things as ONNX text does."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nanlint_server.errors import NanlintError
from nanlint_server.formats.mapping import Content
from nanlint_server.formats.onnx_text.syntax import OnnxText
from nanlint_server.formats.syntax import Names, Parsed, Problem
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node, Site, Value
from nanlint_server.ir.repairs import Repair
from nanlint_server.ir.source import Layout, TextEdit

if TYPE_CHECKING:
    from nanlint_server.formats.onnx_binary.messages import ModelProto


class OnnxBinary(OnnxText):
    name = "binary"
    is_binary = True

    def read(self, data: Content) -> Parsed:
        """Raises NanlintError with a message that is to follow the file's name."""
        from nanlint_server.formats.onnx_binary.wire import decode_model

        return self.from_message(*decode_model(data))

    def from_message(self, proto: "ModelProto", views: Mapping[bytes, Array]) -> Parsed:
        from nanlint_server.formats.onnx_binary.reader import from_proto

        problems: list[Problem] = []
        return Parsed(self, "", (from_proto(proto, problems, views),), problems)

    def parse(self, text: str, previous: Parsed | None = None) -> Parsed:
        raise NanlintError("an ONNX binary has no text")

    def lay_out(self, text: str, item: Node | Value, start: int) -> Layout:
        return Layout(0)

    def edits(
        self, parsed: Parsed, site: Site, repair: Repair, opsets: Mapping[str, int], names: Names
    ) -> list[TextEdit] | None:
        return None


ONNX_BINARY = OnnxBinary()
