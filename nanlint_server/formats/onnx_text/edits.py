"""Writes repairs as ONNX text. New nodes go on lines of their own above the statement."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from nanlint_server.formats.merged_axes import NodesAround, can_merge, merging_nodes
from nanlint_server.formats.onnx_text.literals import HELD
from nanlint_server.formats.onnx_text.printer import print_elements, print_name, print_node
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Node, Site
from nanlint_server.ir.repairs import (
    ClampOperand,
    Convert,
    Converted,
    ExpandOperands,
    MarkKept,
    MergeAxes,
    Remove,
    RenameOperand,
    Repair,
    ReplaceText,
    Retype,
    Rewire,
    Rewrite,
    SetLiteral,
    Several,
    SqueezeOperand,
)
from nanlint_server.ir.source import Span, TextEdit, line_above, line_end, line_end_of, line_start

if TYPE_CHECKING:
    from nanlint_server.formats.onnx_text.syntax import OnnxText

_REST_OF_LINE = re.compile(r"[ \t]*(?:#[ \t]*nanlint:[^\r\n]*)?(?:\r\n?|\n|\Z)")
_ONLY_A_COMMENT = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?=[\r\n]|\Z)")
# These belong to every statement on their line, or on the next line that has one.
STATEMENT_SETTING = re.compile(r"[ \t]*#[ \t]*nanlint:[ \t]*(?:ignore[ \t]|keep\b)")
_KEEP_COMMENT = re.compile(r"#[ \t]*nanlint:[ \t]*keep\b[^#\r\n]*")
_IGNORE_COMMENT = re.compile(r"#[ \t]*nanlint:[ \t]*ignore[ \t][^#\r\n]*")
_KEEP = "# nanlint: keep"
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
        self.written: dict[Rewrite, str] = {}
        self.own_lines = Span(self._above_comments(), line_end(self.text, start + self.layout.length))
        self.is_kept = bool(_KEEP_COMMENT.search(self.text, *self.own_lines))

    def node(self, wish: str, op: str, *inputs: str, attributes: Attributes = NO_ATTRIBUTES) -> str:
        self.nodes.append(Node(op, inputs, (self.names.fresh(wish),), attributes))
        return self.nodes[-1].outputs[0]

    def constant(self, wish: str, value: Array) -> str:
        return self.node(wish, "Constant", attributes=Attributes.of(value=value))

    def number(self, wish: str, value: float, dtype: int) -> str:
        return self.constant(wish, np.array(value).astype(dtypes.to_numpy(dtype)))

    def replace(self, span: Span | None, text: str) -> list[TextEdit] | None:
        return None if span is None else [*self.inserted(), TextEdit(span.shifted(self.start), text)]

    def renamed(self, names: Mapping[str, str]) -> list[TextEdit]:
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
        at = self.own_lines.start
        # Rounding a guard or an `Expand` would undo what keeps its statement wide.
        end = f"  {_KEEP}" * self.is_kept + line_end_of(self.text)
        return [TextEdit(Span(at, at), "".join(indent + print_node(node) + end for node in self.nodes))]

    def _above_comments(self) -> int:
        """The start of the line, or of the `ignore` and `keep` comments that must stay right above it."""
        at = line_start(self.text, self.start)
        while at and STATEMENT_SETTING.match(self.text, above := line_above(self.text, at)):
            at = above
        return at

    @property
    def is_alone(self) -> bool:
        """Whether no other statement shares its lines."""
        before = self.text[line_start(self.text, self.start) : self.start]
        return not before.strip() and bool(_ONLY_A_COMMENT.match(self.text, self.start + self.layout.length))

    def appended(self, nodes: list[Node], stand_for_it: bool) -> TextEdit:
        """Nodes below the statement, or behind it where it shares its line.

        Those that stand for it get its `keep` and `ignore` comments.
        """
        end = self.start + self.layout.length
        indent = self.text[line_start(self.text, self.start) : self.start]
        if not self.is_alone:
            return TextEdit(Span(end, end), "".join(f" {print_node(node)}" for node in nodes))
        lines = [print_node(node) + f"  {_KEEP}" * (stand_for_it and self.is_kept) for node in nodes]
        lines[-1:-1] = map(str.rstrip, _IGNORE_COMMENT.findall(self.text, *self.own_lines) * stand_for_it)
        at, before = line_end(self.text, end), line_end_of(self.text) + indent
        return TextEdit(Span(at, at), "".join(before + line for line in lines))


def fits_binary(repair: object, opset: int) -> bool:
    """Whether `write_repair` gives edits in a binary's text. Printing that would slow every check."""
    match repair:
        case Several(steps):
            listed = steps(str)
            return bool(listed) and all(fits_binary(step, opset) for _, step in listed)
        case ExpandOperands() | ClampOperand():
            return opset >= _BROADCASTING
        case MergeAxes():
            return can_merge(repair, opset)
    return not isinstance(repair, MarkKept)


def write_repair(
    syntax: "OnnxText", parsed: Parsed, site: Site, repair: Repair, opset: int, names: Names
) -> list[TextEdit] | None:
    if site.start is None:
        return None
    if isinstance(repair, Several):
        parts = [write_repair(syntax, parsed, *step, opset, names) for step in repair.steps(names.fresh)]
        return None if None in parts else [edit for part in parts for edit in part or ()] or None
    writer = _Writer(parsed, site, site.start, names)
    match repair:
        case Rewire():
            before, after = (list(map(_conversion, steps)) for steps in (repair.before, repair.after))
            return _surrounded(writer, NodesAround(before, dict(repair.names), after))
        case MergeAxes() if isinstance(site.item, Node):
            around = merging_nodes(site.item, repair, opset, names.fresh)
            return around and _merged(writer, around, repair.kept)
        case Convert(steps):
            *writer.nodes, last = map(_conversion, steps)
            named = last.replace(name=getattr(site.item, "name", ""))
            return writer.replace(Span(0, writer.layout.length), print_node(named))
        case Retype():
            return _retyped(writer, repair)
        case MarkKept() if syntax.keeps_comments:
            return _kept(writer)
        case ReplaceText(span, text):
            return writer.replace(span, text)
        case RenameOperand(old, new):
            return writer.renamed({old: new})
        case Remove():
            return [_removal(writer)] if isinstance(site.item, Node) else _entry_removal(writer)
        case SetLiteral(values):
            return _literal(writer, values(), syntax)
        case SqueezeOperand(operand, axes):
            name = operand.name
            if opset < _AXES_AS_OPERAND:
                flat = writer.node(f"{name}_flat", "Squeeze", name, attributes=Attributes.of(axes=axes))
            else:
                listed = writer.constant(f"{name}_axes", np.array(axes, np.int64))
                flat = writer.node(f"{name}_flat", "Squeeze", name, listed)
            return writer.renamed({name: flat})
        case ExpandOperands() if opset >= _BROADCASTING:
            writer.is_kept |= repair.kept
            return writer.renamed(_expanded(writer, repair, opset))
        case ClampOperand(operand, low, high) if opset >= _BROADCASTING:
            name = operand.name
            for op, word, limit in (("Max", "floor", low), ("Min", "ceiling", high)):
                if limit is not None:
                    bound = writer.number(f"{operand.name}_{word}", limit, operand.dtype)
                    name = writer.node(f"{operand.name}_guarded", op, name, bound)
            return writer.renamed({operand.name: name})
        case Rewrite() if writer.layout.op:
            call = Node(repair.op, _operands(writer, repair), (), repair.attributes)
            return writer.replace(
                Span(writer.layout.op.start, writer.layout.length), print_node(call).removeprefix("= ")
            )
    return None


def _expanded(writer: _Writer, repair: ExpandOperands, opset: int) -> dict[str, str]:
    sizes, names = dims.static(repair.shape), {}
    if repair.fixed and sizes is not None and opset >= _INTEGER_CONSTANTS:
        target = writer.constant(f"{writer.item.value}_shape", np.array(sizes, np.int64))
        return {o.name: writer.node(f"{o.name}_expanded", "Expand", o.name, target) for o in repair.stretched}
    shaped = list(dict.fromkeys(other.name for other in repair.operands if other.shape != ()))
    if len(shaped) > 2:
        # The joint shape is worked out once, or the edit would grow with the square of the operands.
        joint = shaped[0]
        for other in shaped[1:]:
            shape = writer.node(f"{other}_shape", "Shape", other)
            joint = writer.node(f"{writer.item.value}_joint", "Expand", joint, shape)
        target = writer.node(f"{writer.item.value}_shape", "Shape", joint)
        return {o.name: writer.node(f"{o.name}_expanded", "Expand", o.name, target) for o in repair.stretched}
    for operand in repair.stretched:
        name = operand.name
        for other in shaped:
            if other != operand.name:
                shape = writer.node(f"{other}_shape", "Shape", other)
                name = writer.node(f"{operand.name}_expanded", "Expand", name, shape)
        names[operand.name] = name
    return names


def _operands(writer: _Writer, rewrite: Rewrite) -> tuple[str, ...]:
    wish, names = writer.item.value, []
    for part in rewrite.inputs:
        if isinstance(part, Rewrite):
            if part not in writer.written:
                inputs = _operands(writer, part)
                writer.written[part] = writer.node(
                    f"{wish}_{part.op.lower()}", part.op, *inputs, attributes=part.attributes
                )
            names.append(writer.written[part])
        elif isinstance(part, tuple):
            names.append(writer.constant(f"{wish}_axes", np.array(part, np.int64)))
        else:
            names.append(
                part if isinstance(part, str) else writer.number(f"{wish}_limit", part, rewrite.dtype)
            )
    return tuple(names)


def _conversion(step: Converted) -> Node:
    name, source, dtype, like = step
    if not isinstance(source, str):
        return Node("Constant", (), (name,), Attributes.of(value=source))
    if like:
        return Node("CastLike", (source, like), (name,))
    return (
        Node("Cast", (source,), (name,), Attributes.of(to=dtype))
        if dtype
        else Node("Identity", (source,), (name,))
    )


def _surrounded(writer: _Writer, around: NodesAround, stand_for_it: bool = False) -> list[TextEdit] | None:
    node = writer.item
    if not isinstance(node, Node):
        return None
    writer.nodes += around.before
    edits = writer.renamed(around.names)
    edits += [
        TextEdit(span.shifted(writer.start), print_name(around.names[name]))
        for name, span in zip(node.outputs, writer.layout.outputs, strict=True)
        if name in around.names
    ]
    return [*edits, writer.appended(around.after, stand_for_it)] if around.after else edits


def _merged(writer: _Writer, around: NodesAround, is_kept: bool) -> list[TextEdit] | None:
    """The op's result gets another name, so a pattern that kept it gives way to a comment."""
    if not is_kept or writer.is_kept:
        return _surrounded(writer, around, stand_for_it=True)
    writer.is_kept = True
    edits = _surrounded(writer, around, stand_for_it=True)
    return [*_kept(writer), *edits] if edits and writer.is_alone else None


def _retyped(writer: _Writer, repair: Retype) -> list[TextEdit] | None:
    declared, data = writer.layout.type, writer.layout.data
    word = declared and re.compile(r"\w+").match(writer.text, writer.start + declared.start)
    if not word:
        return None
    edits = [TextEdit(Span(*word.span()), dtypes.NAMES[repair.dtype])]
    if repair.values is not None and data:
        edits.append(TextEdit(data.shifted(writer.start), print_elements(repair.values)))
    return edits


def _kept(writer: _Writer) -> list[TextEdit]:
    """A comment holds all that is on its line, so a statement that shares one gets a line of its own."""
    text, start, end = writer.text, writer.start, writer.start + writer.layout.length
    before, new_line = text[line_start(text, start) : start], line_end_of(text)
    edits = [TextEdit(Span(start, start), f"{new_line}  ")] if before.strip() else []
    end += text.startswith(",", end)
    ending = "" if _ONLY_A_COMMENT.match(text, end) else f"{new_line} "
    return [*edits, TextEdit(Span(end, end), f"  {_KEEP}{ending}")]


def _entry_removal(writer: _Writer) -> list[TextEdit]:
    """An unused declaration does no harm, so the first of a list stays, as does one beside a comment."""
    text, end = writer.text, writer.start + writer.layout.length
    comma = text.rfind(",", 0, writer.start)
    if comma < 0 or text[comma + 1 : writer.start].strip():
        return []
    beside_comment = text.find("#", line_start(text, comma), line_end(text, end)) >= 0
    return [] if beside_comment else [TextEdit(Span(comma, end), "")]


def _literal(writer: _Writer, values: Array, syntax: "OnnxText") -> list[TextEdit] | None:
    layout, item = writer.layout, writer.item
    if isinstance(item, Node) and item.attributes.has_refs:
        return None
    if layout.data:
        written_here = writer.text.startswith(("{", f'["{HELD}"'), writer.start + layout.data.start)
        return writer.replace(layout.data, syntax.spell_elements(values)) if written_here else None
    if not layout.attributes or not layout.attributes[0].name.startswith("value_float"):
        return None
    listed = print_elements(values)[1:-1]
    return writer.replace(layout.attributes[0].value_span, f"[{listed}]" if values.ndim else listed)


def _removal(writer: _Writer) -> TextEdit:
    text, start, end = writer.text, writer.start, writer.start + writer.layout.length
    first, rest = line_start(text, start), _REST_OF_LINE.match(text, end)
    if rest and not text[first:start].strip():
        # A `keep` comment that was left behind would pass to the next statement.
        return TextEdit(Span(writer.own_lines.start, rest.end()), "")
    return TextEdit(Span(start, end + text.startswith(" ", end)), "")
