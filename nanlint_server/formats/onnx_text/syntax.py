"""ONNX text as a `Syntax`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nanlint_server.formats.onnx_text.cursor import STRING_OR_COMMENT, Cursor
from nanlint_server.formats.onnx_text.details_block import DetailsBlock
from nanlint_server.formats.onnx_text.edits import write_repair
from nanlint_server.formats.onnx_text.graphs import GraphReader
from nanlint_server.formats.onnx_text.headings import find_headings
from nanlint_server.formats.onnx_text.models import read_model
from nanlint_server.formats.onnx_text.plain_nodes import plain_layout
from nanlint_server.formats.onnx_text.printer import print_elements, print_name, print_type
from nanlint_server.formats.onnx_text.reordering import reordering
from nanlint_server.formats.onnx_text.reuse import OnnxParseCache, Reuse
from nanlint_server.formats.syntax import Directive, Names, Parsed, Syntax
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim, shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Graph, Node, Site, Value
from nanlint_server.ir.repairs import Repair
from nanlint_server.ir.source import Layout, Span, TextEdit, line_end
from nanlint_server.ir.types import Tensor, Type

_UP_TO_COMMENT = re.compile(r'((?:[^"#\n]++|"(?:[^"\\\n]++|\\.)*+")*+)(#[^\n]*)')
_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]|\\.)*")| ')
_DIRECTIVE = re.compile(r"#[ \t]*nanlint:([^#\r]*)")


def _readable(text: str) -> str:
    """The same characters at the same offsets, without what only says how the file was saved."""
    if text.startswith("\ufeff"):
        text = " " + text[1:]
    return text if "\n" in text else text.replace("\r", "\n")


def _directives(text: str, headers: list[Span]) -> Iterator[Directive]:
    first = text.find("#")
    if first < 0:
        return
    end = line_end(text, text.rfind("#"))
    at = text.find("nanlint:", first, end)
    # A doc string may quote source code, on lines of its own.
    tokens = (each for header in headers if at >= 0 for each in STRING_OR_COMMENT.finditer(text, *header))
    long_strings = [range(*each.span()) for each in tokens if "\n" in each[0]]
    while at >= 0:
        line = _UP_TO_COMMENT.match(text, text.rfind("\n", 0, at) + 1)
        if line and not any(at in each for each in long_strings):
            for found in _DIRECTIVE.finditer(text, *line.span(2)):
                span = Span(found.start(), found.start() + len(found.group().rstrip()))
                yield Directive(span, found.group(1).strip(), alone=not line.group(1).strip())
        at = text.find("nanlint:", line_end(text, at), end)


class OnnxText(Syntax):
    name = "onnx"
    comment = "#"
    keeps_comments = True
    held: Mapping[str, Tensor] = {}  # the tensors that the text only points at, by their keys

    def parse(self, text: str, previous: Parsed | None = None) -> Parsed:
        readable = _readable(text)
        # One character is found many times faster than a word, and exported files have no comments.
        has_comments = "#" in readable
        details = (
            DetailsBlock.found_in(readable, previous.details if previous else None) if has_comments else None
        )
        if details and details.is_alone:
            readable = readable[: -len(details.text)]
        attributes, reuse = {}, None
        if previous and isinstance(old := previous.cache, OnnxParseCache):
            reuse = Reuse(old, readable)
            # Each keystroke inside an attribute list adds an entry.
            if len(old.attributes) < len(old.model.graph.nodes) + 1024:
                attributes = old.attributes
        reader = GraphReader(Cursor(readable, held=self.held), attributes, reuse)
        model = read_model(reader)
        cache = OnnxParseCache(readable, model, sorted(reader.faulty), reader.attributes)
        # The header's doc string may quote the block's first line.
        if details and any(
            header.end > len(text) - len(details.text) > header.start for header in reader.headers
        ):
            details = None
        directives = list(_directives(readable, reader.headers)) if has_comments else []
        return Parsed(self, text, (model,), reader.cursor.problems, directives, cache, reader.unread, details)

    def headings(self, parsed: Parsed) -> Iterator[tuple[str, Span]]:
        return find_headings(parsed.text, parsed.end)

    def lay_out(self, text: str, item: Node | Value, start: int) -> Layout:
        # Only plain nodes are read without a layout.
        return plain_layout(text, start) or GraphReader(Cursor(text, start), {}).node().layout or Layout(0)

    def spell_name(self, name: str) -> str:
        return print_name(name)

    def spell_dtype(self, dtype: int) -> str:
        return dtypes.NAMES[dtype] if 0 <= dtype < len(dtypes.NAMES) else f"type {dtype}"

    def spell_type(self, dtype: int, shape: Iterable[Dim | str | None] | None) -> str:
        dims = "[]" if shape is None else shape_text(shape).replace("[]", "")
        return (self.spell_dtype(dtype) if dtype else "?") + dims

    def spell_elements(self, array: Array) -> str:
        return print_elements(array)

    def spell_declared(self, declared: Type) -> str:
        return _STRING_OR_SPACE.sub(r"\1", print_type(declared))

    def reordering(self, parsed: Parsed, graph: Graph, base: int, order: Sequence[int]) -> TextEdit | None:
        return reordering(parsed, graph, base, order)

    def edits(
        self, parsed: Parsed, site: Site, repair: Repair, opsets: Mapping[str, int], names: Names
    ) -> list[TextEdit] | None:
        return write_repair(self, parsed, site, repair, opsets.get("", 0), names)


ONNX_TEXT = OnnxText()
