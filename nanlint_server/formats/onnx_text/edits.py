"""Writes repairs as ONNX text. New nodes go on lines of their own above the statement."""

import re

import numpy as np

from nanlint_server.formats.onnx_text.printer import print_elements, print_name, print_node
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Node, Site
from nanlint_server.ir.repairs import (
    ClampOperand,
    ExpandOperands,
    Remove,
    RenameOperand,
    Repair,
    ReplaceText,
    Rewrite,
    SetLiteral,
    SqueezeOperand,
)
from nanlint_server.ir.source import Span, TextEdit, line_end_of, line_start

_REST_OF_LINE = re.compile(r"[ \t]*(?:\r\n?|\n|\Z)")
_IGNORE_COMMENT = re.compile(r"[ \t]*#[ \t]*nanlint:[ \t]*ignore[ \t]")
# Before this opset there is no Expand, and Max does not broadcast.
_BROADCASTING = 8
_INTEGER_CONSTANTS = 9
_AXES_AS_OPERAND = 13


class _Writer:
    """Collects the nodes that a repair puts before one statement."""

    def __init__(self, parsed: Parsed, site: Site, start: int, names: Names) -> None:
        self.text = parsed.text
        self.item = site.item
        self.start = start
        self.layout = parsed.layout(site.item, start)
        self.names = names
        self.nodes: list[Node] = []

    def node(self, wish: str, op: str, *inputs: str, attributes: Attributes = NO_ATTRIBUTES) -> str:
        self.nodes.append(Node(op, inputs, (self.names.fresh(wish),), attributes))
        return self.nodes[-1].outputs[0]

    def constant(self, wish: str, value: Array) -> str:
        return self.node(wish, "Constant", attributes=Attributes.of(value=value))

    def number(self, wish: str, value: float, dtype: int) -> str:
        return self.constant(wish, np.array(value).astype(dtypes.to_numpy(dtype)))

    def replace(self, span: Span | None, text: str) -> list[TextEdit] | None:
        return None if span is None else [*self.inserted(), TextEdit(span.shifted(self.start), text)]

    def renamed(self, names: dict[str, str]) -> list[TextEdit]:
        """The new nodes, and the statement reading them in place of these operands."""
        item, layout = self.item, self.layout
        slots = (
            zip(item.inputs, layout.inputs, strict=True)
            if isinstance(item, Node)
            else [(item.name, layout.outputs[0])]
        )
        edits = (
            TextEdit(span.shifted(self.start), print_name(names[name]))
            for name, span in slots
            if name in names
        )
        return [*self.inserted(), *edits]

    def inserted(self) -> list[TextEdit]:
        if not self.nodes:
            return []
        at = line_start(self.text, self.start)
        indent = self.text[at : self.start]
        if indent.strip():
            return [
                TextEdit(Span(self.start, self.start), "".join(f"{print_node(node)} " for node in self.nodes))
            ]
        # An `ignore` comment on the line above must stay next to its statement.
        while at:
            above = line_start(self.text, at - 1 - self.text.endswith("\r\n", 0, at))
            if not _IGNORE_COMMENT.match(self.text, above):
                break
            at = above
        end = line_end_of(self.text)
        return [TextEdit(Span(at, at), "".join(indent + print_node(node) + end for node in self.nodes))]


def write_repair(
    parsed: Parsed, site: Site, repair: Repair, opset: int, names: Names
) -> list[TextEdit] | None:
    if site.start is None:
        return None
    writer = _Writer(parsed, site, site.start, names)
    match repair:
        case ReplaceText(span, text):
            return writer.replace(span, text)
        case RenameOperand(old, new):
            return writer.renamed({old: new})
        case Remove():
            return [_removal(writer)]
        case SetLiteral(values):
            return _literal(writer, values())
        case SqueezeOperand(operand, axes):
            name = operand.name
            if opset < _AXES_AS_OPERAND:
                flat = writer.node(f"{name}_flat", "Squeeze", name, attributes=Attributes.of(axes=axes))
            else:
                listed = writer.constant(f"{name}_axes", np.array(axes, np.int64))
                flat = writer.node(f"{name}_flat", "Squeeze", name, listed)
            return writer.renamed({name: flat})
        case ExpandOperands() if opset >= _BROADCASTING:
            return writer.renamed(_expanded(writer, repair, opset))
        case ClampOperand(operand, low, high) if opset >= _BROADCASTING:
            name = operand.name
            for op, word, limit in (("Max", "floor", low), ("Min", "ceiling", high)):
                if limit is not None:
                    bound = writer.number(f"{operand.name}_{word}", limit, operand.dtype)
                    name = writer.node(f"{operand.name}_guarded", op, name, bound)
            return writer.renamed({operand.name: name})
        case Rewrite() if opset >= _INTEGER_CONSTANTS and writer.layout.op:
            call = Node(repair.op, _operands(writer, repair), (), repair.attributes)
            return writer.replace(
                Span(writer.layout.op.start, writer.layout.length), print_node(call).removeprefix("= ")
            )
    return None


def _expanded(writer: _Writer, repair: ExpandOperands, opset: int) -> dict[str, str]:
    sizes, names = dims.static(repair.target), {}
    if repair.fixed and sizes is not None and opset >= _INTEGER_CONSTANTS:
        target = writer.constant(f"{writer.item.value}_shape", np.array(sizes, np.int64))
        return {o.name: writer.node(f"{o.name}_expanded", "Expand", o.name, target) for o in repair.stretched}
    for operand in repair.stretched:
        name = operand.name
        for other in dict.fromkeys(other.name for other in repair.operands if other.shape != ()):
            if other != operand.name:
                shape = writer.node(f"{other}_shape", "Shape", other)
                name = writer.node(f"{operand.name}_expanded", "Expand", name, shape)
        names[operand.name] = name
    return names


def _operands(writer: _Writer, rewrite: Rewrite) -> tuple[str, ...]:
    wish, names = writer.item.value, []
    for part in rewrite.inputs:
        if isinstance(part, Rewrite):
            inputs = _operands(writer, part)
            names.append(
                writer.node(f"{wish}_{part.op.lower()}", part.op, *inputs, attributes=part.attributes)
            )
        else:
            names.append(
                part if isinstance(part, str) else writer.number(f"{wish}_limit", part, rewrite.dtype)
            )
    return tuple(names)


def _literal(writer: _Writer, values: Array) -> list[TextEdit] | None:
    layout, item = writer.layout, writer.item
    if isinstance(item, Node) and item.attributes.has_refs:
        return None
    if layout.data:
        written_here = writer.text.startswith("{", writer.start + layout.data.start)
        return writer.replace(layout.data, print_elements(values)) if written_here else None
    if not layout.attributes or not layout.attributes[0].name.startswith("value_float"):
        return None
    listed = print_elements(values)[1:-1]
    return writer.replace(layout.attributes[0].value_span, f"[{listed}]" if values.ndim else listed)


def _removal(writer: _Writer) -> TextEdit:
    text, start, end = writer.text, writer.start, writer.start + writer.layout.length
    first, rest = line_start(text, start), _REST_OF_LINE.match(text, end)
    if rest and not text[first:start].strip():
        return TextEdit(Span(first, rest.end()), "")
    return TextEdit(Span(start, end + text.startswith(" ", end)), "")
