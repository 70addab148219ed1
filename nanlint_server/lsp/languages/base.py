"""What the editor features ask of a text format. They never test which format a document has."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.ir.graph import Graph, Placed, Site
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.languages.partial_statement import PartialStatement
from nanlint_server.lsp.languages.signature import Signature

Hints = Iterator[tuple[int, str]]  # an offset and a label


class Suggestion(NamedTuple):
    label: str
    kind: Kind
    detail: str = ""
    text: str = ""  # what is inserted, where that is not the label
    opset: int = 0  # set on an op that has a manual
    snippet: str = ""  # in place of `text`, with tab stops: `$1` and `${1:default}`. It holds no user's text


Offer = tuple[Span, Iterable[Suggestion]]  # the word that is being typed, and what may replace it


class Language(Protocol):
    markdown_tag: str  # of a code block in this language
    token: re.Pattern[str]  # matches one token, which may be half typed
    element_types: Sequence[str]
    attribute_types: Sequence[str]
    ops_have_braces: bool  # then a completion also replaces the `}` that the editor added
    writes_value_list: bool  # `Graph.values` stand in the text, and are not derived from the nodes
    inlay_hint_style: Mapping[str, object]  # the fields of every hint, beside its position and label

    def read_statement(self, statement: str) -> PartialStatement:
        """Never fails, however broken or unfinished the statement is."""

    def statement_start(self, view: View, place: Placed, offset: int) -> int:
        """Where the statement starts that is being typed at `offset`, in the body of `place`."""

    def comment_start(self, text: str, line_start: int, offset: int) -> int | None:
        """The start of the comment that holds `offset`, if one does."""

    def declaration_at(self, view: View, offset: int) -> Offer | None:
        """What fits in an empty file, a header or a signature. None anywhere else."""

    def signature(self, view: View, place: Placed, op: str) -> Signature | None:
        """None for an op that is not known in that graph."""

    def op_suggestions(self, view: View, place: Placed) -> Iterator[Suggestion]:
        """Every op that the graph may use."""

    def own_suggestions(self, view: View, call: PartialStatement) -> Iterable[Suggestion]:
        """For the slots that only this language has."""
        return ()

    def takes_name_from_label(self, view: View, site: Site) -> bool:
        """Whether renaming this input changes the name that settings know it by."""
        return False

    def name_meant(self, view: View, graph: Graph, written: str) -> str:
        """For a language in which a value can be written in several ways."""
        return written

    def attribute_start(self, name: str) -> str:
        """What is written before an attribute's value."""

    def valid_name(self, wish: str) -> str:
        """The name that a user means by `wish` in a rename. Raises NanlintError if nothing can have it."""

    def inlay_hints(self, view: View, place: Placed, span: Span) -> Hints:
        """The hints on one graph's statements in `span`."""

    def folding_spans(self, view: View) -> Iterator[Span]:
        """The bracketed parts that can be folded. Of those that start on one line, the first is used."""
