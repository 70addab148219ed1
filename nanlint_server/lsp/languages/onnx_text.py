"""ONNX text in an editor."""

import re
from collections.abc import Iterator

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_text.attributes import KINDS
from nanlint_server.formats.onnx_text.cursor import STRING, WORD, unquote
from nanlint_server.formats.onnx_text.printer import print_name
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Placed, Site
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.mentions import function_named, mentions_in, qualified
from nanlint_server.lsp.features.view import View, absolute_span, bodies, index_at, nodes_in
from nanlint_server.lsp.languages.base import Hints, Language, Suggestion
from nanlint_server.lsp.languages.partial_statement import NAME, OPEN_STRING, PartialStatement, Slot
from nanlint_server.lsp.languages.signature import Signature, of_function, of_schema
from nanlint_server.ops.registry import find_entry
from nanlint_server.ops.resolved import is_constant
from nanlint_server.ops.schemas import MICROSOFT, lookup, ops_at, ops_saved_as_standard, schema_of

_ENTRY_START = re.compile(r"[(<,]\s*(?:#.*\n\s*)*(\w*)\Z")
_HEADER = re.compile(r"^[ \t]*(<.*>)", re.S | re.M)
_AFTER_ATTRIBUTE_TOKEN: dict[str, Slot] = {
    "<": "attribute", ",": "attribute", ":": "attribute-type", "=": "attribute-value",
}  # fmt: skip
_TYPE_HINT = {"kind": 1}


class OnnxTextLanguage(Language):
    markdown_tag = "onnxtxt"
    # A list of numbers is one token, since it can be most of the file.
    token = re.compile(rf'{WORD}|{OPEN_STRING}"?|#[^\n]*|\{{[\w\s,.+-]*+\}}|-?\d[\w.+-]*|=>|\S')
    element_types = dtypes.NAMES[1:]
    attribute_types = tuple(kind + ending for kind in KINDS for ending in ("", "s"))
    ops_have_braces = False
    writes_value_list = True
    range_comments_use_value_names = True
    inlay_hint_style = _TYPE_HINT

    def read_statement(self, statement: str) -> PartialStatement:
        call = PartialStatement()
        for found in self.token.finditer(statement):
            token, span = found.group(), Span(*found.span())
            if token[0] == "#":
                continue
            call.note_bracket(token)
            is_name = NAME.fullmatch(token)
            if call.slot == "output":
                if is_name and not call.opened:
                    call.outputs.append((unquote(token), span))
                call.slot = "op" if token == "=" else "output"
            elif call.opened == ["("]:
                call.slot = "operand"
                call.note_operand(token, span)
            elif call.opened == ["<"]:
                if call.slot == "attribute" and is_name:
                    call.attributes.append(unquote(token))
                call.slot = _AFTER_ATTRIBUTE_TOKEN.get(token, "none")
            elif call.slot == "op" and not call.opened:
                call.op += unquote(token) if is_name else token
                call.extend_op(span)
            else:
                call.slot = "none"
        return call

    def statement_start(self, view: View, place: Placed, offset: int) -> int:
        nodes = place.graph.nodes
        index = index_at(place, nodes, offset)
        return (nodes.start(index, place.base) or 0) if index >= 0 else offset

    def comment_start(self, text: str, line_start: int, offset: int) -> int | None:
        if text.find("#", line_start, offset) < 0:
            return None
        tokens = self.token.finditer(text, line_start, offset)
        return next((each.start() for each in tokens if each[0][0] == "#"), None)

    def declared_type_at(self, view: View, offset: int) -> Span | None:
        """Each entry in a graph's lists of inputs, outputs and values starts with its type."""
        place, text = view.place_at(offset), view.text.string
        span = place and absolute_span(place, place.graph.span)
        if not span:
            return None
        found = _ENTRY_START.search(text, max(span.start, offset - 200), offset)
        inside = max(text.rfind(mark, span.start, offset) for mark in "[{")
        outside = max(text.rfind(mark, span.start, offset) for mark in "]}")
        return Span(*found.span(1)) if found and inside <= outside else None

    def signature(self, view: View, place: Placed, op: str) -> Signature | None:
        if function := function_named(view, place, op):
            return of_function(function)
        domain, _, name = op.rpartition(".")
        opset = view.opsets(place).get(domain)
        if not opset or not (schema := schema_of(name, opset, domain)):
            return None
        return of_schema(op, schema)._replace(choices=find_entry(domain, name, opset).choices)

    def op_suggestions(self, view: View, place: Placed) -> Iterator[Suggestion]:
        for function in view.model_of(place).functions:
            if function is not place.function:
                domain, name, overload = function.key
                spelled = qualified(
                    ".".join(map(view.spell, domain.split("."))) if domain else "",
                    view.spell(name),
                    overload and view.spell(overload),
                )
                yield Suggestion(qualified(*function.key), Kind.Function, "local function", spelled)
        opsets = view.opsets(place)
        for domain, opset in sorted(opsets.items()):
            yield from (
                Suggestion(qualified(domain, op, ""), Kind.Function, opset=opset)
                for op in ops_at(opset, domain)
            )
        if MICROSOFT in opsets:
            standard = opsets.get("", 0)
            own = (op for op in ops_saved_as_standard() if not lookup(op, standard))
            yield from (Suggestion(op, Kind.Function, opset=standard) for op in own)

    def attribute_start(self, name: str) -> str:
        return f"{print_name(name)} = "

    def valid_name(self, wish: str) -> str:
        name = unquote(wish) if re.fullmatch(STRING, wish) else wish
        if not name.strip() or "\n" in name or "\r" in name:
            raise NanlintError("a name cannot be blank or span lines")
        return name

    def inlay_hints(self, view: View, place: Placed, span: Span) -> Hints:
        """The inferred type of each result."""
        tables = view.tables(place)
        for node, site in nodes_in(place, span):
            if is_constant(node) and "value" in node.attributes.values:
                continue  # its type is written there
            for mention in mentions_in(view, place.graph, site):
                # The calls of a function may disagree.
                facts = {table[mention.name] for table in tables if mention.defines and mention.name in table}
                types = {view.type_of(fact) for fact in facts}
                if len(types) == 1 and (spelled := types.pop()):
                    yield mention.span.end, f": {spelled}"

    def folding_spans(self, view: View) -> Iterator[Span]:
        """Bodies, headers and lists of values."""
        for model in view.parsed.models:
            previous_end = 0
            for place, span, body in bodies(model):
                yield body
                if not place.parent:
                    if header := _HEADER.search(view.parsed.text, previous_end, span.start):
                        yield Span(*header.span(1))
                    previous_end = span.end
                yield from _value_lists(view, place, span, body)


def _value_lists(view: View, place: Placed, span: Span, body: Span) -> Iterator[Span]:
    graph, text = place.graph, view.parsed.text
    for block, (opener, closer) in ((graph.inputs, "()"), (graph.outputs, "()"), (graph.values, "<>")):
        if block:
            end = view.extent(Site(block[-1], block.start(len(block) - 1, place.base))).end
            start = text.rfind(opener, span.start, block.start(0, place.base))
            yield Span(max(start, span.start), max(text.find(closer, end, body.start) + 1, end))
