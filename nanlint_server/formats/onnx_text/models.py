"""A whole file: its header, main graph and functions."""

from typing import Any

from nanlint_server.formats.onnx_text import recovery
from nanlint_server.formats.onnx_text.attributes import AttributeReader
from nanlint_server.formats.onnx_text.cursor import Cursor, ParseError
from nanlint_server.formats.onnx_text.graphs import GraphReader
from nanlint_server.formats.onnx_text.literals import string_pair
from nanlint_server.ir.graph import Attribute, Attributes, Function, Graph, Model
from nanlint_server.ir.source import Span

_FUNCTION_KEYS = ("domain", "overload", "opset_import", "doc_string")
_MODEL_KEYS = (
    "ir_version", "opset_import", "producer_name", "producer_version", "domain", "model_version",
    "doc_string", "metadata_props",
)  # fmt: skip


def read_model(reader: GraphReader) -> Model:
    cursor = reader.cursor
    header: dict[str, Any] = {}
    graph = Graph()
    # More than one round only where stray text comes before the graph.
    while not graph.span and (cursor.peek() or not cursor.problems) and not reader.gave_up():
        header |= _header(reader, _MODEL_KEYS)
        graph = Graph()
        _graph(reader, graph, None)
    opsets, ir_version = dict(header.pop("opset_import", ())), header.pop("ir_version", 0)
    functions = []
    while cursor.peek() and not reader.gave_up():
        fields = _header(reader, _FUNCTION_KEYS)
        function = Function(Graph(), opsets=dict(fields.pop("opset_import", ())), **fields)
        _graph(reader, function.graph, function)
        if function.graph.span:
            functions.append(function)
    return Model(graph, opsets, ir_version, tuple(functions), header)


def _header(reader: GraphReader, keys: tuple[str, ...]) -> dict[str, Any]:
    cursor = reader.cursor
    start = cursor.pos
    fields: dict[str, Any] = {}
    if cursor.take("<"):
        try:
            cursor.listed(lambda: _field(cursor, keys, fields), ">")
            reader.headers.append(Span(start, cursor.end))
        except ParseError as error:
            reader.report(error, start)
            reader.skip_to(recovery.header_end(cursor.text, start), start)
    return fields


def _field(cursor: Cursor, keys: tuple[str, ...], fields: dict[str, Any]) -> None:
    if cursor.peek_word() not in keys:
        raise cursor.unexpected_start("a header key", f"the keys are {', '.join(keys)}")
    key = cursor.word()
    cursor.expect(":")
    if key in ("ir_version", "model_version"):
        fields[key] = cursor.integer()
    elif key in ("opset_import", "metadata_props"):
        cursor.expect("[")
        pair = _opset if key == "opset_import" else string_pair
        fields[key] = (*fields.get(key, ()), *cursor.listed(lambda: pair(cursor), "]", may_be_empty=True))
    else:
        fields[key] = cursor.string()


def _opset(cursor: Cursor) -> tuple[str, int | str]:
    domain = cursor.string()
    cursor.expect(":")
    return domain, cursor.integer("an opset version")


def _graph(reader: GraphReader, graph: Graph, function: Function | None) -> None:
    cursor, text = reader.cursor, reader.cursor.text
    start = cursor.pos
    try:
        reader.name(graph)
        if function and cursor.take("<"):
            _parameters(reader, function)
        reader.signature(graph, is_function=function is not None)
    except ParseError as error:
        if not reader.gave_up():
            reader.report(error, start)
        following, body = recovery.next_graph(text, start + 1), recovery.body_start(text, start)
        reader.skip_to(min(following, body), start)
        if following <= body:
            return
    reader.body(graph, start)


def _parameters(reader: GraphReader, function: Function) -> None:
    cursor = reader.cursor
    attributes = AttributeReader(cursor, 0, lambda: reader.subgraph(0))

    def parameter() -> str | Attribute:
        start = cursor.pos
        name = cursor.name("an attribute's name")
        return attributes.after_name(name, Span(start, cursor.end)) if cursor.peek() in (":", "=") else name

    items = cursor.listed(parameter, ">")
    function.parameters = tuple(item for item in items if isinstance(item, str))
    function.defaults = Attributes(item for item in items if isinstance(item, Attribute))
