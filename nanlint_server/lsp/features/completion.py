"""Completion of a first graph, headers, types, ops, attributes, values in scope and `nanlint:` comments."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from lsprotocol.types import CompletionItemKind as Kind
from lsprotocol.types import InsertTextFormat

from nanlint_server.formats.onnx_text.printer import print_string
from nanlint_server.ir import dtypes
from nanlint_server.ir.source import Span
from nanlint_server.lsp.abilities import Abilities
from nanlint_server.lsp.features.cursor_context import CursorContext, comment_start, context_at
from nanlint_server.lsp.features.view import View, enclosing_graphs, index_at
from nanlint_server.lsp.languages.base import Offer, Suggestion
from nanlint_server.lsp.text import Json
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.comments import DIRECTIVES
from nanlint_server.settings.values import PRECISIONS
from nanlint_server.targets.target import ACCUMULATORS, BUILT_IN
from nanlint_server.words import plain

# The nearest values that match. An editor asks again as the user types on.
_MOST_VALUES = 200
_DIRECTIVE = re.compile(r"(?:#|//)\s*(nanlint:)?\s*((?:[^\s,]+[\s,]+)*)([^\s,]*)\Z")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type")
_TAB_STOP = re.compile(r"\$(?:\d|\{\d:([^}]*)\})")
# The protocol's first version has the kinds up to Reference.
_OLDER_KINDS = {Kind.EnumMember: Kind.Value, Kind.TypeParameter: Kind.Class}
_SHORT_DETAIL = 40  # characters; a longer one would crowd the label out of its row


def complete(view: View, offset: int) -> Json:
    span, items = _choices(view, offset)
    text = view.text.string
    typed = text[span.start : offset]
    # Editors close a quote or a brace as it is opened.
    closed = typed.count('"') % 2 and text.startswith('"', offset)
    end = offset + closed
    end += view.language.ops_have_braces and typed.count("{") > typed.count("}") and text.startswith("}", end)
    where = view.text.range(Span(span.start, end))
    # An editor matches what was typed, quotes and braces included, against the filter text.
    lead = typed[: max(typed.rfind('"'), typed.rfind("{")) + 1]
    # A list opens at the colon, before its space is typed.
    gap = " " * (text.endswith(":", 0, span.start) and not view.language.ops_have_braces)
    form = _ItemForm(view.abilities)
    found = [
        {**form.fields(item, where, gap), "sortText": f"{index:04}", "filterText": lead + item.label}
        for index, item in enumerate(items)
    ]
    return {"isIncomplete": len(found) == _MOST_VALUES, "items": found}


class _ItemForm:
    """Writes items with only what the editor has asked for."""

    def __init__(self, abilities: Abilities) -> None:
        def supports(name: str) -> Any:
            return abilities.supports(f"text_document.completion.{name}")

        self._snippets = supports("completion_item.snippet_support")
        self._label_details = supports("completion_item.label_details_support")
        self._kinds = supports("completion_item_kind.value_set") or range(Kind.Text, Kind.Reference + 1)

    def fields(self, item: Suggestion, where: Json, gap: str) -> Json:
        text = item.snippet if self._snippets else _TAB_STOP.sub(r"\1", item.snippet)
        fields: Json = {
            "label": plain(item.label),
            "detail": plain(item.detail),
            "textEdit": {"range": where, "newText": gap + (text or item.text or item.label)},
        }
        if kind := next(
            (each for each in (item.kind, _OLDER_KINDS.get(item.kind)) if each in self._kinds), None
        ):
            fields["kind"] = kind.value
        if item.snippet and self._snippets:
            fields["insertTextFormat"] = InsertTextFormat.Snippet.value
        if self._label_details and 0 < len(item.detail) <= _SHORT_DETAIL:
            fields["labelDetails"] = {"description": fields["detail"]}
        if item.opset:
            fields["data"] = {"opset": item.opset}
        return fields


def _choices(view: View, offset: int) -> Offer:
    text = view.text.string
    if (comment := comment_start(view, offset)) is not None:
        found = _DIRECTIVE.search(
            text, max(comment, text.rfind(view.parsed.syntax.comment, comment, offset)), offset
        )
        if found:
            return Span(*found.span(3)), _settings(view, bool(found[1]), found[2].split(), found[3])
    elif offer := view.language.declaration_at(view, offset):
        return offer
    elif cursor := context_at(view, offset):
        return cursor.typed, _in_statement(view, cursor)
    return Span(offset, offset), ()


def _settings(view: View, is_ours: bool, words: list[str], typed: str) -> Iterable[Suggestion]:
    if not is_ours:
        is_start = typed and not words and "nanlint:".startswith(typed)
        return [Suggestion("nanlint:", Kind.Keyword, text="nanlint: ")] if is_start else []
    if not words:
        return (Suggestion(name, Kind.Keyword, text=name + " " * (name != "keep")) for name in DIRECTIVES)
    if words == ["precision"]:
        return (Suggestion(name, Kind.EnumMember) for name in PRECISIONS)
    if words == ["accumulate"]:
        return (Suggestion(name, Kind.EnumMember) for name in ACCUMULATORS)
    if words[0] == "target":
        return (Suggestion(name, Kind.EnumMember) for name in {**BUILT_IN, **view.settings.targets})
    if words == ["range"]:
        names = {value.public_name: None for model in view.parsed.models for value in model.graph.inputs}
        return (Suggestion(name, Kind.Field, text=_range_name(name)) for name in names if name)
    if words[0] in ("ignore", "ignore-file"):
        return (Suggestion(name, Kind.EnumMember, rule.summary) for name, rule in RULES.items())
    return ()


def _range_name(name: str) -> str:
    return name if re.fullmatch(r'[^\s"#]+', name) else print_string(name)


def _in_statement(view: View, cursor: CursorContext) -> Iterable[Suggestion]:
    call, place = cursor.call, cursor.place
    typed = view.text.string[slice(*cursor.typed)]
    if call.slot == "op":
        return view.language.op_suggestions(view, place)
    if call.slot == "operand":
        return islice(_values(view, cursor, typed.lstrip('"').lower()), _MOST_VALUES)
    if call.slot == "type":
        return _types(view.language.element_types)
    if call.slot == "attribute-type":
        return _types(view.language.attribute_types)
    if call.slot == "attribute" and (signature := view.language.signature(view, place, call.op)):
        return (
            Suggestion(name, Kind.Property, shown, view.language.attribute_start(name))
            for name, shown in signature.attributes.items()
            if name not in call.attributes
        )
    if call.slot == "attribute-value" and typed.startswith("@") and place.function:
        return (
            Suggestion(f"@{name}", Kind.Property)
            for name in (*place.function.parameters, *place.function.defaults.values)
        )
    if call.slot == "attribute-value" and "".join(call.attributes[-1:]) in _TYPE_ATTRIBUTES:
        return (
            Suggestion(name, Kind.EnumMember, str(code), str(code))
            for name, code in dtypes.BY_NAME.items()
            if code
        )
    if call.slot == "attribute-value" and (signature := view.language.signature(view, place, call.op)):
        choices = signature.choices.get("".join(call.attributes[-1:]), ())
        return (Suggestion(choice, Kind.EnumMember, text=f'"{choice}"') for choice in choices if choice)
    return view.language.own_suggestions(view, call)


def _types(names: Iterable[str]) -> Iterator[Suggestion]:
    return (Suggestion(name, Kind.TypeParameter) for name in names)


def _values(view: View, cursor: CursorContext, typed: str) -> Iterator[Suggestion]:
    """The nearest first."""
    seen = {""}
    for place in enclosing_graphs(cursor.place):
        graph, tables = place.graph, view.tables(place)
        # The statement at the cursor, and one that holds it, define nothing that it can read.
        before = index_at(place, graph.nodes, cursor.start - 1) + (place is cursor.place)
        computed = (
            (name, node.lowering.note if node.lowering else "")
            for node in reversed(graph.nodes[: max(before, 0)])
            if not node.is_inner
            for name in node.outputs
        )
        inputs = graph.inputs[: index_at(place, graph.inputs, cursor.start) + 1]
        stored = (value for value in graph.values if value.tensor)
        for name, note in (*computed, *((value.name, value.note) for value in (*inputs, *stored))):
            if name not in seen and typed in name.lower():
                seen.add(name)
                known = view.type_of(tables[0][name]) if tables and name in tables[0] else ""
                yield Suggestion(name, Kind.Variable, f"{known} {note}".strip(), view.spell(name))
