"""One node statement."""

from collections.abc import Callable

from nanlint_server.formats.onnx_text.attributes import AttributeReader
from nanlint_server.formats.onnx_text.cursor import Cursor
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Graph, Node
from nanlint_server.ir.source import Layout, Span

# Attribute lists by their text. Sharing them is what lets equal nodes share their facts.
SharedAttributes = dict[str, Attributes]
LONGEST_SHARED = 4096


def read_node(cursor: Cursor, shared: SharedAttributes, read_graph: Callable[[], Graph]) -> Node:
    start = cursor.pos
    name = ""
    if cursor.take("["):
        name = cursor.optional_name() or ""
        cursor.expect("]")
    outputs, output_spans = _slots(cursor, start)
    if cursor.pos == start and cursor.peek() != "=":
        hint = "a comment starts with `#`" if cursor.peek() in ("/", ";") else ""
        raise cursor.unexpected_start("a node, as in `y = Relu(x)`", hint)
    cursor.expect("=")

    op_start = cursor.pos
    parts = [cursor.optional_name() or ""]
    while cursor.take("."):
        parts.append(cursor.name("an op's name"))
    overload = cursor.name("an overload's name") if cursor.take(":") else ""
    op_span = Span(op_start - start, max(cursor.end, op_start) - start)

    reader = AttributeReader(cursor, start, read_graph)
    attributes = read_attributes(reader, shared)
    operands_start = cursor.pos
    cursor.expect("(", "`(`" if parts[-1] else "an op")
    inputs, input_spans = _slots(cursor, start)
    if not cursor.take(")"):
        hint = "operands are names: put the number in a `Constant`" if cursor.at_number() else ""
        raise cursor.expected("`,` or `)`" if inputs and not hint else "a name or `)`", hint)
    operands = Span(operands_start - start, cursor.end - start)
    if attributes is NO_ATTRIBUTES:
        attributes = read_attributes(reader, shared)
    layout = Layout(
        cursor.end - start,
        output_spans,
        op_span,
        input_spans,
        operands,
        tuple(reader.layouts),
        data=reader.data,
    )
    return Node(parts[-1], inputs, outputs, attributes, name, ".".join(parts[:-1]), overload, layout)


def _slots(cursor: Cursor, origin: int) -> tuple[tuple[str, ...], tuple[Span, ...]]:
    names, spans = [], []
    while True:
        start = cursor.pos
        name = cursor.optional_name()
        if name is None and cursor.peek() != ",":
            break
        names.append(name or "")
        spans.append(Span(start - origin, max(start, cursor.end) - origin))
        if not cursor.take(","):
            break
    return tuple(names), tuple(spans)


def read_attributes(reader: AttributeReader, shared: SharedAttributes) -> Attributes:
    cursor = reader.cursor
    start, problems = cursor.pos, len(cursor.problems)
    if not cursor.take("<"):
        return NO_ATTRIBUTES
    attributes = Attributes(cursor.listed(reader.attribute, ">"))
    if attributes.graphs or len(cursor.problems) > problems or cursor.end - start > LONGEST_SHARED:
        return attributes
    return shared.setdefault(cursor.text[start : cursor.end], attributes)
