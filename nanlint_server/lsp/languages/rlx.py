"""RLX in an editor."""

import json
import re
from collections.abc import Iterator

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.errors import NanlintError
from nanlint_server.facts.fact import Fact
from nanlint_server.formats.onnx_text.cursor import WORD, unquote
from nanlint_server.formats.rlx.dtypes import DTYPES
from nanlint_server.formats.rlx.signatures import SIGNATURES
from nanlint_server.formats.rlx.statements import is_id
from nanlint_server.ir.graph import Placed, Site
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.mentions import mentions_in
from nanlint_server.lsp.features.view import View, bodies, nodes_in
from nanlint_server.lsp.languages.base import Hints, Language, Offer, Suggestion
from nanlint_server.lsp.languages.partial_statement import NAME, OPEN_STRING, PartialStatement, Slot
from nanlint_server.lsp.languages.signature import Signature
from nanlint_server.rules.describe import number_text

_OPERANDS_AHEAD = re.compile(r"\s*(?:[%)]|\Z)")
_BLANK = re.compile(r"(?:\s+|//[^\r\n]*)*+")
_FIRST_WORD = re.compile(rf"{_BLANK.pattern}(\w*)")
_SKELETON = """\
graph @${1:main} {
  %0 = {"Input":{"name":"${2:x}"}} : [${3:2, 4}] ${4:f32}
  %1 = {"Activation":"${5:Relu}"}(%0) : [${3:2, 4}] ${4:f32}$0
  return %1
}
"""
_SHOWN_ELEMENTS = 6
_PADDED_HINT = {"paddingLeft": True}


class RlxLanguage(Language):
    markdown_tag = "rlx"
    token = re.compile(rf'%\d*|{WORD}|{OPEN_STRING}"?|\[[\d\s,]*+\]|\S')
    element_types = tuple(DTYPES)
    attribute_types = ()
    ops_have_braces = True
    writes_value_list = False
    inlay_hint_style = _PADDED_HINT

    def read_statement(self, statement: str) -> PartialStatement:
        call = PartialStatement()
        part: Slot = "output"
        for found in self.token.finditer(statement):
            token, span = found.group(), Span(*found.span())
            word = unquote(token) if NAME.fullmatch(token) else ""
            at_top = not call.opened
            call.note_bracket(token)
            if part == "output":
                if word.startswith("%"):
                    call.outputs.append((word, span))
                part = call.slot = "op" if token == "=" else "operand" if token == "return" else "output"
            elif at_top and token in ":#":
                part, call.slot = "none", "none"
            elif part == "none":
                call.slot = "type" if token.endswith("]") and not call.opened else "none"
            elif part == "operand":
                call.note_operand(token, span)
                call.slot = "none" if token == ")" else "operand"
            elif at_top and token == "(" and _opens_operands(call, statement, span.end):
                part = call.slot = "operand"
            else:
                call.extend_op(span)
                if call.slot == "attribute" and word:
                    call.attributes.append(word)
                if not call.op and word in SIGNATURES:
                    call.op = word
                # The JSON form has one more brace around the fields.
                fields = ["{"] * (1 + statement.startswith("{", call.op_span.start if call.op_span else 0))
                is_field = call.op and call.opened == fields and token in "{,"
                call.slot = "attribute" if is_field else "none" if call.op else "op"
        return call

    def statement_start(self, view: View, place: Placed, offset: int) -> int:
        return view.text.line(view.text.line_of(offset)).start

    def comment_start(self, text: str, line_start: int, offset: int) -> int | None:
        return line_start if text[line_start:offset].lstrip().startswith("//") else None

    def declaration_at(self, view: View, offset: int) -> Offer | None:
        text = view.text.string
        before = _FIRST_WORD.fullmatch(text, 0, offset)
        if not before or not _BLANK.fullmatch(text, offset):
            return None
        skeleton = Suggestion("graph", Kind.Snippet, "a small graph that runs", snippet=_SKELETON)
        return Span(*before.span(1)), [skeleton]

    def signature(self, view: View, place: Placed, op: str) -> Signature | None:
        known = SIGNATURES.get(op)
        if not known:
            return None
        fields = next(iter(json.loads(known.payload).values())) if known.payload.startswith("{") else None
        attributes = {name: name for name in fields} if isinstance(fields, dict) else {}
        return Signature(
            op, list(known.operands), attributes, [], known.summary, example=self.example(known.payload)
        )

    def example(self, payload: str) -> str:
        """A payload of `SIGNATURES`, as this language writes it."""
        return payload

    def shows_elements(self, view: View, site: Site) -> bool:
        """Whether a constant is written as numbers that people can read."""
        return False

    def op_suggestions(self, view: View, place: Placed) -> Iterator[Suggestion]:
        for name, known in SIGNATURES.items():
            yield Suggestion(name, Kind.Function, known.summary, self.example(known.payload))

    def attribute_start(self, name: str) -> str:
        return f'"{name}":'

    def valid_name(self, wish: str) -> str:
        name = "%" + wish.strip().removeprefix("%")
        if not is_id(name):
            raise NanlintError('an RLX value is `%` and a number; a name goes in its label, as in `#"bias"`')
        return name

    def inlay_hints(self, view: View, place: Placed, span: Span) -> Hints:
        """RLX writes every type out. What it hides is the names of operands, and the values of constants."""
        graph, tables = place.graph, view.tables(place)
        names = {value.name: value.note for value in graph.inputs}
        names |= {node.value: node.lowering.note for node in graph.nodes if node.lowering}
        for node, site in nodes_in(place, span):
            for mention in mentions_in(view, graph, site):
                if not mention.defines and names.get(mention.name):
                    yield mention.span.end, names[mention.name]
            for table in () if self.shows_elements(view, site) else tables:
                if node.value in table and (elements := _elements(table[node.value])):
                    yield view.extent(site).end, f"= {elements}"

    def folding_spans(self, view: View) -> Iterator[Span]:
        return (body for model in view.parsed.models for _, _, body in bodies(model))


def _opens_operands(call: PartialStatement, statement: str, offset: int) -> bool:
    """A bracket may hold a variant instead, as in `Binary(Div)`."""
    ahead = _OPERANDS_AHEAD.match(statement, offset)
    return ahead is not None and bool(call.op or ahead.group().strip() or statement[offset - 2] in '}")')


def _elements(fact: Fact) -> str:
    array = fact.elements
    if array is None:
        return ""
    numbers = [number_text(each) for each in array.flat[:_SHOWN_ELEMENTS].tolist()]
    return ", ".join(numbers + ["…"] * (array.size > _SHOWN_ELEMENTS))
