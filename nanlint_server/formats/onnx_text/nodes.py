"""One node statement."""

import re
from collections.abc import Callable

from nanlint_server.formats.onnx_text.attributes import AttributeReader
from nanlint_server.formats.onnx_text.cursor import SPACE, WORD, Cursor
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Graph, Node
from nanlint_server.ir.source import Layout, Span

# Attribute lists by their text. Sharing them is what lets equal nodes share their facts.
SharedAttributes = dict[str, Attributes]

_NAME = rf'(?:"[^"\\\n, ]*+"|{WORD})'
_NAMES = re.compile(_NAME)
_PLAIN_NODE = re.compile(
    rf"(?:\[({_NAME})\] *+)?({_NAME}) *+= *+({WORD}) *+(<[^<>\n]*+>)? *+"
    rf"\(((?:{_NAME}(?:, *+{_NAME})*+)?)\)(){SPACE}(?!<)"
)


def read_plain_node(cursor: Cursor, shared: SharedAttributes) -> Node | None:
    """Reads in one match the form that nearly every node has, if its attributes were seen before."""
    found = _PLAIN_NODE.match(cursor.text, cursor.pos)
    if not found:
        return None
    name, output, op, attribute_text, operands, _ = found.groups()
    attributes = shared.get(attribute_text) if attribute_text else NO_ATTRIBUTES
    if attributes is None:
        return None
    cursor.end, cursor.pos = found.end(6), found.end()
    inputs = tuple(operands.replace('"', "").replace(" ", "").split(",")) if operands else ()
    return Node(op, inputs, (output.strip('"'),), attributes, name.strip('"') if name else "")


def plain_layout(text: str, start: int) -> Layout | None:
    """The layout of a plain node that has no attributes."""
    found = _PLAIN_NODE.match(text, start)
    if not found or found[4]:
        return None
    output, op, operands = (Span(*found.span(group)).shifted(-start) for group in (2, 3, 5))
    inputs = tuple(Span(*name.span()).shifted(-start) for name in _NAMES.finditer(text, *found.span(5)))
    return Layout(operands.end + 1, (output,), op, inputs, Span(operands.start - 1, operands.end + 1))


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
    attributes = _attributes(reader, shared)
    operands_start = cursor.pos
    cursor.expect("(", "`(`" if parts[-1] else "an op")
    inputs, input_spans = _slots(cursor, start)
    if not cursor.take(")"):
        hint = "operands are names: put the number in a `Constant`" if cursor.at_number() else ""
        raise cursor.expected("`,` or `)`" if inputs and not hint else "a name or `)`", hint)
    operands = Span(operands_start - start, cursor.end - start)
    if attributes is NO_ATTRIBUTES:
        attributes = _attributes(reader, shared)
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


def _attributes(reader: AttributeReader, shared: SharedAttributes) -> Attributes:
    cursor = reader.cursor
    start, problems = cursor.pos, len(cursor.problems)
    if not cursor.take("<"):
        return NO_ATTRIBUTES
    attributes = Attributes(cursor.listed(reader.attribute, ">"))
    if attributes.graphs or len(cursor.problems) > problems or cursor.end - start > 4096:
        return attributes
    return shared.setdefault(cursor.text[start : cursor.end], attributes)
