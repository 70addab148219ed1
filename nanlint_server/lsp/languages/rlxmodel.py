"""`.rlxmodel` in an editor."""

import json
import re
from collections.abc import Iterable, Iterator

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.errors import NanlintError
from nanlint_server.formats.rlx.dtypes import VARIANTS
from nanlint_server.formats.rlx.ops.elementwise import FAMILIES
from nanlint_server.formats.rlx.signatures import SIGNATURES
from nanlint_server.formats.rlxmodel.dialect import LEAVES, MODEL_DIALECT
from nanlint_server.formats.rlxmodel.parse_cache import GraphText, cache_of
from nanlint_server.formats.rlxmodel.statements import KEYWORD_OPS, proper_case
from nanlint_server.formats.rlxmodel.tokens import GAP, LABEL, PROSE, name_of
from nanlint_server.ir.graph import Graph, Placed, Site
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.view import View, index_at
from nanlint_server.lsp.languages.base import Offer, Suggestion
from nanlint_server.lsp.languages.partial_statement import PartialStatement, Slot
from nanlint_server.lsp.languages.rlx import RlxLanguage

_BLANK = re.compile(rf"\ufeff?{GAP}")
_FIRST_ON_LINE = re.compile(r"\ufeff?[ \t]*(\w*)")
_NAME = re.compile(r"%[A-Za-z_][A-Za-z0-9_.]*")
_WORD = re.compile(r"[A-Za-z_]\w*")
_DTYPE_FIELDS = ("to", "cast_to")
_VERSIONS = "rlxmodel 1\nopset 1\n\n"
_GRAPH = """\
graph @${1:main} {
  %${2:x} = input : ${3:f32}[${4:2, 4}]
  %y = Activation(${5:Relu}) %${2:x} : ${3:f32}[${4:2, 4}]$0
  return %y
}
"""
_HEADER_ENTRIES = [
    Suggestion("dims", Kind.Keyword, "names for dynamic dims", snippet="dims {${1:seq}: ${2:0}}"),
    Suggestion("model", Kind.Keyword, "what the model is", snippet='model {name: "$1"}'),
    Suggestion("requires", Kind.Keyword, "the oldest RLX that may read it", "requires "),
    Suggestion("rlx", Kind.Keyword, "the RLX that wrote it", "rlx "),
]
_LEAVES = [
    Suggestion("input", Kind.Keyword, SIGNATURES["Input"].summary),
    Suggestion("param", Kind.Keyword, SIGNATURES["Param"].summary),
    Suggestion("var", Kind.Keyword, "An input that `return` gives its next value"),
    Suggestion("const", Kind.Keyword, "A constant, as its values", snippet="const [${1:0.0}]"),
]


class RlxModelLanguage(RlxLanguage):
    markdown_tag = "rlxmodel"
    token = re.compile(rf"{PROSE}|%[A-Za-z0-9_.]*+|\w++|\S")
    ops_have_braces = False

    def read_statement(self, statement: str) -> PartialStatement:
        call = PartialStatement()
        part: Slot = "output"
        for found in self.token.finditer(statement):
            token, span = found.group(), Span(*found.span())
            if token.startswith("//"):
                continue
            at_top, is_label = not call.opened, LABEL.fullmatch(token)
            call.note_bracket(token)
            if part == "output":
                call.outputs += [(name_of(token), span)] if is_label else []
                part = call.slot = "op" if token == "=" else "operand" if token == "return" else "output"
            elif part == "op" and at_top and _WORD.fullmatch(token):
                call.op, call.op_span = KEYWORD_OPS.get(token, proper_case(token)), span
                part, call.slot = "operand", "none" if token in KEYWORD_OPS else "operand"
            elif at_top and token == ":":
                part = call.slot = "type"
            elif part == "type":
                part, call.slot = (
                    ("none", "none") if token == "]" else (part, "dim" if call.opened else "none")
                )
            elif part == "operand" and not call.opened and at_top:
                call.commas += token == ","
                call.operands += [(name_of(token), span)] if is_label else []
                call.slot = "operand" if token in ",=" else "none"
            elif part == "operand":
                _in_payload(call, token, span)
        return call

    def statement_start(self, view: View, place: Placed, offset: int) -> int:
        """The text before the cursor has been parsed, even if more was typed since."""
        starts = [start for start, _ in _text_of(view, place.graph).returns()]
        blocks = (place.graph.nodes, place.graph.inputs)
        starts += [block.starts[index] for block in blocks if (index := index_at(place, block, offset)) >= 0]
        return max((start for start in starts if start <= offset), default=offset)

    def comment_start(self, text: str, line_start: int, offset: int) -> int | None:
        tokens = self.token.finditer(text, line_start, offset) if "//" in text[line_start:offset] else ()
        return next((each.start() for each in tokens if each[0].startswith("//")), None)

    def declaration_at(self, view: View, offset: int) -> Offer | None:
        text, header = view.text.string, cache_of(view.parsed).header
        word = _FIRST_ON_LINE.fullmatch(text, view.text.line(view.text.line_of(offset)).start, offset)
        if not word or view.place_at(offset) or any(start < offset < end for start, end in header.blocks):
            return None
        typed, graph = (
            Span(*word.span(1)),
            Suggestion("graph", Kind.Snippet, "a small graph that runs", snippet=_GRAPH),
        )
        if _BLANK.fullmatch(text, 0, typed.start):
            rest = _GRAPH if _BLANK.fullmatch(text, offset) else ""
            return typed, [
                graph._replace(
                    label="rlxmodel",
                    detail="the header" + " and a graph" * bool(rest),
                    snippet=_VERSIONS + rest,
                )
            ]
        return typed, [*(_HEADER_ENTRIES if offset <= len(header.text) else ()), graph]

    def example(self, payload: str) -> str:
        return MODEL_DIALECT.op_text(json.loads(payload)) if payload.startswith("{") else payload

    def op_suggestions(self, view: View, place: Placed) -> Iterator[Suggestion]:
        yield from _LEAVES
        for family, variants in FAMILIES.items():
            yield Suggestion(family, Kind.Function, snippet=f"{family}(${{1:{next(iter(variants))}}})")
        yield from super().op_suggestions(view, place)

    def own_suggestions(self, view: View, call: PartialStatement) -> Iterable[Suggestion]:
        if call.slot == "dim":
            return (Suggestion(name, Kind.Constant) for name in cache_of(view.parsed).header.dim_spans)
        if call.slot == "variant" and call.op in FAMILIES:
            return (Suggestion(name, Kind.EnumMember, summary) for name, summary in FAMILIES[call.op].items())
        is_dtype = call.slot == "variant" and "".join(call.attributes[-1:]) in _DTYPE_FIELDS
        return (Suggestion(name, Kind.EnumMember) for name in VARIANTS if is_dtype)

    def attribute_start(self, name: str) -> str:
        return f"{name}: "

    def valid_name(self, wish: str) -> str:
        name = "%" + wish.strip().removeprefix("%")
        if not _NAME.fullmatch(name):
            raise NanlintError(
                "a name is a letter or `_`, then letters, digits, `_` and `.`; it is no number"
            )
        return name

    def name_meant(self, view: View, graph: Graph, written: str) -> str:
        name = name_of(written)
        return _text_of(view, graph).aliases.get(name, name)

    def takes_name_from_label(self, view: View, site: Site) -> bool:
        return self._op_text(view, site) in LEAVES

    def shows_elements(self, view: View, site: Site) -> bool:
        return self._op_text(view, site) == "const"

    def folding_spans(self, view: View) -> Iterator[Span]:
        cache = cache_of(view.parsed)
        yield from cache.header.blocks
        yield from super().folding_spans(view)
        for graph in cache.graphs:
            for start, written in graph.written():
                yield from (body.shifted(start) for body in written.bodies)
                if "\n" in written.text:
                    yield Span(start, start + len(written.text))
            yield from (Span(start, start + len(piece.text)) for start, piece in graph.returns())

    def _op_text(self, view: View, site: Site) -> str:
        span = view.layout(site).op
        return view.parsed.text[slice(*span.shifted(site.start or 0))] if span else ""


def _text_of(view: View, graph: Graph) -> GraphText:
    pairs = zip(view.parsed.models, cache_of(view.parsed).graphs, strict=True)
    return next(text for model, text in pairs if model.graph is graph)


def _in_payload(call: PartialStatement, token: str, span: Span) -> None:
    """A token inside the op's brackets, or one of those."""
    if call.slot == "attribute" and _WORD.fullmatch(token):
        call.attributes.append(token)
    if call.op in FAMILIES and proper_case(token) in FAMILIES[call.op]:
        call.op = proper_case(token)
    if not call.opened:
        call.slot = "none" if call.op in KEYWORD_OPS.values() else "operand"
    elif call.opened == ["{"] and token in "{,":
        call.slot = "attribute"
    else:
        call.slot = "variant" if (call.opened, token) in ((["("], "("), (["{"], ":")) else "none"
    call.extend_op(span)
