"""ONNX text in an editor."""

import re
from collections.abc import Iterable, Iterator, Mapping

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_text.attributes import KINDS
from nanlint_server.formats.onnx_text.cursor import SPACE, STRING, WORD, unquote
from nanlint_server.formats.onnx_text.printer import print_name
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Placed, top_level_graphs
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.mentions import function_named, mentions_in, qualified
from nanlint_server.lsp.features.view import View, absolute_span, bodies, index_at, nodes_in
from nanlint_server.lsp.languages import onnx_header
from nanlint_server.lsp.languages.base import Hints, Language, Offer, Suggestion
from nanlint_server.lsp.languages.onnx_declarations import (
    CONTAINERS,
    VALUE_LISTS,
    Bracket,
    later_keys,
    open_brackets,
)
from nanlint_server.lsp.languages.partial_statement import NAME, OPEN_STRING, PartialStatement, Slot
from nanlint_server.lsp.languages.signature import Signature, of_function, of_schema
from nanlint_server.ops.registry import find_entry
from nanlint_server.ops.resolved import is_constant
from nanlint_server.ops.schemas import MICROSOFT, lookup, ops_at, ops_saved_as_standard, schema_of

_TYPED = re.compile(rf"\w+|{OPEN_STRING}")
_BLANK = re.compile(SPACE)
_COLON = re.compile(r"\s*:")
_KEY_TYPES = ("int64", "string", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8")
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

    def declaration_at(self, view: View, offset: int) -> Offer | None:
        text = view.text.string
        start, outermost = self._declarations_start(view, offset)
        tokens = list(self.token.finditer(text, start, offset))
        is_typing = bool(tokens) and tokens[-1].end() == offset and _TYPED.fullmatch(tokens[-1][0])
        typed = Span(tokens.pop().start() if is_typing else offset, offset)
        inner = open_brackets(tokens, outermost)[-1]
        is_quoted = text.startswith('"', typed.start, offset)
        if is_quoted and (inner.role != "opsets" or inner.entry):
            return None
        after = offset + (is_quoted and text.startswith('"', offset))  # past a quote that the editor closed
        if inner.role in ("header", "opsets"):
            used = [*inner.firsts, *later_keys(self.token.finditer(text, after), inner.closer)]
            has_colon = bool(_COLON.match(text, after))
            return typed, _in_header(
                view, inner, list(map(unquote, filter(None, used))), has_colon, start > 0
            )
        if inner.role in (*VALUE_LISTS, *CONTAINERS):
            return typed, () if inner.entry else self._types(inner)
        if (
            inner.role == "file"
            and start == 0
            and inner.entry in ([], [">"])
            and _BLANK.fullmatch(text, offset)
        ):
            return typed, [onnx_header.skeleton(has_header=bool(inner.entry))]
        return None

    def _declarations_start(self, view: View, offset: int) -> tuple[int, str]:
        """The nearest place before `offset` that the reader is sure of, and what lies around that."""
        place = view.place_at(offset)
        body = place and absolute_span(place, place.graph.body_span)
        if place and body and offset > body.start:
            return self.statement_start(view, place, offset), "body"
        if place and place.parent:
            return self.statement_start(view, place.parent, offset), "body"
        spans = (top.graph.span for model in view.parsed.models for top in top_level_graphs(model))
        return max((span.end for span in spans if span and span.end <= offset), default=0), "file"

    def _types(self, inner: Bracket) -> Iterator[Suggestion]:
        if inner.firsts and inner.role in CONTAINERS and (inner.role != "map" or inner.firsts[1:]):
            return
        is_key = inner.role == "map" and not inner.firsts
        names = _KEY_TYPES if is_key else self.element_types
        yield from (Suggestion(name, Kind.TypeParameter) for name in names)
        if not is_key and inner.role != "sparse_tensor":
            yield from (Suggestion(name, Kind.TypeParameter, snippet=f"{name}($1)") for name in CONTAINERS)

    def signature(self, view: View, place: Placed, op: str) -> Signature | None:
        if function := function_named(view, place, op):
            return of_function(function)
        domain, _, name = op.rpartition(".")
        opset = _opsets(view, place).get(domain)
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
        opsets = _opsets(view, place)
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
                    # A real model's types are so long that they would push the op out of view.
                    if view.parsed.details or not view.is_small:
                        yield view.text.line(view.text.line_of(mention.span.end)).end, f"  {spelled}"
                    else:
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


def _opsets(view: View, place: Placed) -> Mapping[str, int]:
    """A graph may be written before its header."""
    return view.opsets(place) or {"": onnx_header.USUAL_OPSET}


def _in_header(
    view: View, inner: Bracket, used: list[str], has_colon: bool, is_function: bool
) -> Iterable[Suggestion]:
    if inner.entry[1:] == [":"]:
        key = unquote(inner.entry[0])
        return onnx_header.header_values(key) if inner.role == "header" else onnx_header.opsets(key)
    if inner.entry:
        return ()
    if inner.role == "header":
        return onnx_header.header_keys(is_function, used, has_colon)
    local = (function.key[0] for model in view.parsed.models for function in model.functions)
    return onnx_header.domains(local, used, has_colon)


def _value_lists(view: View, place: Placed, span: Span, body: Span) -> Iterator[Span]:
    graph, text = place.graph, view.parsed.text
    for block, (opener, closer) in ((graph.inputs, "()"), (graph.outputs, "()"), (graph.values, "<>")):
        if block:
            end = view.extent(block.site(-1, place.base)).end
            start = text.rfind(opener, span.start, block.start(0, place.base))
            yield Span(max(start, span.start), max(text.find(closer, end, body.start) + 1, end))
