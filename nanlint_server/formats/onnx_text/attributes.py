"""A node's attribute list."""

import re
from collections.abc import Callable
from typing import Any

from nanlint_server.formats.onnx_text.cursor import NUMBER, SPACE, Cursor, ParseError, is_integer
from nanlint_server.formats.onnx_text.literals import decimals, overflows, read_tensor
from nanlint_server.formats.onnx_text.values import TYPE_WORDS, misspelt_type, read_type, tensor_shape
from nanlint_server.ir.graph import Attribute, Graph
from nanlint_server.ir.source import AttributeLayout, Span

KINDS = ("int", "float", "string", "tensor", "graph", "sparse_tensor", "type_proto")
_ALL_KINDS = {*KINDS, *(kind + "s" for kind in KINDS)}
_NUMBER = re.compile(NUMBER)
_GRAPH_AHEAD = re.compile(rf'(?:"[^"\n]*"|\w+){SPACE}(?:\(|=>)')


class AttributeReader:
    """Reads the attributes of the statement at `start`, and notes where their parts are."""

    def __init__(self, cursor: Cursor, start: int, read_graph: Callable[[], Graph]) -> None:
        self.cursor = cursor
        self.start = start
        self.read_graph = read_graph
        self.layouts: list[AttributeLayout] = []
        self.data: Span | None = None

    def attribute(self) -> Attribute:
        start = self.cursor.pos
        name = self.cursor.name("an attribute's name")
        return self.after_name(name, Span(start, self.cursor.end))

    def after_name(self, name: str, name_span: Span) -> Attribute:
        cursor = self.cursor
        declared = ""
        if cursor.take(":"):
            if cursor.peek_word() not in _ALL_KINDS:
                raise cursor.expected("an attribute type such as `int`, `floats` or `tensor`")
            declared = cursor.word()
        cursor.expect("=")
        start = cursor.pos
        attribute = self._value(name, declared)
        value_span = Span(min(start, cursor.end), cursor.end).shifted(-self.start)
        self.layouts.append(AttributeLayout(name, name_span.shifted(-self.start), value_span))
        return attribute

    def _value(self, name: str, declared: str) -> Attribute:
        cursor = self.cursor
        start = cursor.pos
        # ONNX's printer writes nothing for sparse tensors, and a lone `]` for no strings.
        if declared.startswith("sparse_tensor") and cursor.peek() in (",", ">"):
            return Attribute(name, declared, None if declared == "sparse_tensor" else ())
        if declared == "strings" and cursor.take("]"):
            return Attribute(name, declared, ())
        if cursor.take("@"):
            return Attribute(name, declared, None, cursor.name("the name of the function's attribute"))
        if not cursor.take("["):
            return Attribute(name, *self._item(declared))
        if cursor.take("]"):
            if not declared.endswith("s"):
                raise ParseError(
                    Span(start, cursor.end), f"an empty list needs a type, as in `{name}: ints = []`"
                )
            return Attribute(name, declared, ())
        kind = declared.removesuffix("s")
        items = []
        while True:
            if cursor.take("@"):
                cursor.name()
            else:
                kind, item = self._item(kind)
                items.append(item)
            if not cursor.take(","):
                break
        cursor.expect("]", "`,` or `]`")
        return Attribute(name, kind and kind + "s", tuple(items))

    def _item(self, wanted: str) -> tuple[str, Any]:
        start = self.cursor.pos
        kind, value = self._any_item(wanted)
        if wanted and kind != wanted:
            span = Span(start, self.cursor.end if kind != "graph" else start + 1)
            raise ParseError(span, f"expected a value of type {wanted}, found one of type {kind}")
        return kind, value

    def _any_item(self, wanted: str) -> tuple[str, Any]:
        cursor = self.cursor
        start = cursor.pos
        word = cursor.peek_word()
        if wanted == "graph" and _GRAPH_AHEAD.match(cursor.text, start):
            return "graph", self.read_graph()
        if word in TYPE_WORDS:
            return self._type_or_tensor()
        if cursor.peek() == '"':
            return "string", cursor.string()
        if (number := _NUMBER.match(cursor.text, start)) and len(word) <= len(number.group()):
            token = number.group()
            if is_integer(token) and wanted != "float":
                return "int", cursor.integer()
            values = decimals([cursor.number()])
            if overflows([token], values):
                raise ParseError(Span(start, cursor.end), f"`{token[:40]}` is too large for float")
            return "float", float(values[0])
        if word and _GRAPH_AHEAD.match(cursor.text, start):
            return "graph", self.read_graph()
        hint = "a flag is written `1` or `0`" if word.lower() in ("true", "false") else ""
        raise misspelt_type(word, start) or cursor.expected("a number, string, tensor or graph", hint)

    def _type_or_tensor(self) -> tuple[str, Any]:
        cursor = self.cursor
        start = cursor.pos
        declared = read_type(cursor)
        if cursor.peek() in (",", ">", "]", ""):
            return "type_proto", declared
        dtype, shape = tensor_shape(declared, Span(start, cursor.end))
        name = cursor.optional_name() or ""
        cursor.take("=")
        data_start = cursor.pos
        tensor = read_tensor(cursor, dtype, shape, name)
        self.data = Span(min(data_start, cursor.end), cursor.end).shifted(-self.start)
        return "tensor", tensor
