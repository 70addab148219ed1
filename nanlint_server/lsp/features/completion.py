"""Completion of ops, attributes, values in scope, types and `nanlint:` comments."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.ir import dtypes
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.cursor_context import CursorContext, comment_start, context_at
from nanlint_server.lsp.features.view import View, enclosing_graphs, index_at
from nanlint_server.lsp.languages.base import Suggestion
from nanlint_server.lsp.text import Json
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.comments import DIRECTIVES
from nanlint_server.settings.values import PRECISIONS
from nanlint_server.words import plain

# The nearest values that match. An editor asks again as the user types on.
_MOST_VALUES = 200
_DIRECTIVE = re.compile(r"(?:#|//)\s*(nanlint:)?\s*((?:[^\s,]+[\s,]+)*)([^\s,]*)\Z")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type")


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
    found = [
        {
            "label": plain(item.label),
            "kind": item.kind.value,
            "detail": plain(item.detail),
            "sortText": f"{index:04}",
            "filterText": lead + item.label,
            "textEdit": {"range": where, "newText": item.text or item.label},
            **({"data": {"opset": item.opset}} if item.opset else {}),
        }
        for index, item in enumerate(items)
    ]
    return {"isIncomplete": len(found) == _MOST_VALUES, "items": found}


def _choices(view: View, offset: int) -> tuple[Span, Iterable[Suggestion]]:
    text = view.text.string
    if (comment := comment_start(view, offset)) is not None:
        found = _DIRECTIVE.search(
            text, max(comment, text.rfind(view.parsed.syntax.comment, comment, offset)), offset
        )
        if found:
            return Span(*found.span(3)), _settings(view, bool(found[1]), found[2].split(), found[3])
    elif cursor := context_at(view, offset):
        return cursor.typed, _in_statement(view, cursor)
    elif entry := view.language.declared_type_at(view, offset):
        return entry, _types(view.language.element_types)
    return Span(offset, offset), ()


def _settings(view: View, is_ours: bool, words: list[str], typed: str) -> Iterable[Suggestion]:
    if not is_ours:
        is_start = typed and not words and "nanlint:".startswith(typed)
        return [Suggestion("nanlint:", Kind.Keyword, text="nanlint: ")] if is_start else []
    if not words:
        return (Suggestion(name, Kind.Keyword, text=name + " " * (name != "keep")) for name in DIRECTIVES)
    if words == ["precision"]:
        return (Suggestion(name, Kind.EnumMember) for name in PRECISIONS)
    if words == ["range"]:
        names = {value.public_name: None for model in view.parsed.models for value in model.graph.inputs}
        return (Suggestion(name, Kind.Field, text=_range_name(name)) for name in names if name)
    if words[0] in ("ignore", "ignore-file"):
        return (Suggestion(name, Kind.EnumMember, rule.summary) for name, rule in RULES.items())
    return ()


def _range_name(name: str) -> str:
    return name if re.fullmatch(r'[^\s"#]+', name) else '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'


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
    return ()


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
            (name, node.lowering.label if node.lowering else "")
            for node in reversed(graph.nodes[: max(before, 0)])
            if not node.is_inner
            for name in node.outputs
        )
        inputs = graph.inputs[: index_at(place, graph.inputs, cursor.start) + 1]
        stored = (value for value in graph.values if value.tensor)
        for name, note in (*computed, *((value.name, value.alias) for value in (*inputs, *stored))):
            if name not in seen and typed in name.lower():
                seen.add(name)
                known = view.type_of(tables[0][name]) if tables and name in tables[0] else ""
                yield Suggestion(name, Kind.Variable, f"{known} {note}".strip(), view.spell(name))
