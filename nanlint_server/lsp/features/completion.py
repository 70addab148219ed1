"""Completion of ops, attributes, values in scope, types and `nanlint:` comments."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.formats.onnx_text.attributes import KINDS
from nanlint_server.formats.rlx.dtypes import DTYPES
from nanlint_server.formats.rlx.signatures import SIGNATURES
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Placed
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.context import Cursor, comment_start, cursor_at
from nanlint_server.lsp.features.mentions import qualified
from nanlint_server.lsp.features.signatures import signature_of
from nanlint_server.lsp.features.view import View, index_at, outward, placed
from nanlint_server.lsp.text import Json
from nanlint_server.ops.schemas import ops_at
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.comments import DIRECTIVES
from nanlint_server.settings.values import PRECISIONS
from nanlint_server.words import plain

# The nearest values that match. An editor asks again as the user types on.
_MOST_VALUES = 200
_DIRECTIVE = re.compile(r"(?:#|//)\s*(nanlint:)?\s*((?:[^\s,]+[\s,]+)*)([^\s,]*)\Z")
_ENTRY_START = re.compile(r"[(<,]\s*(?:#.*\n\s*)*(\w*)\Z")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type")


class _Item(NamedTuple):
    label: str
    kind: Kind
    detail: str = ""
    text: str = ""  # what is inserted, where that is not the label
    opset: int = 0  # set on an op that has a manual


def complete(view: View, offset: int) -> Json:
    span, items = _choices(view, offset)
    text = view.text.string
    typed = text[span.start : offset]
    # Editors close a quote as it is opened.
    closed = typed.count('"') % 2 and text.startswith('"', offset)
    end = (
        offset
        + closed
        + (view.is_rlx and typed.count("{") > typed.count("}") and text.startswith("}", offset + closed))
    )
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


def _choices(view: View, offset: int) -> tuple[Span, Iterable[_Item]]:
    text = view.text.string
    if (comment := comment_start(view, offset)) is not None:
        found = _DIRECTIVE.search(
            text, max(comment, text.rfind(view.parsed.syntax.comment, comment, offset)), offset
        )
        if found:
            return Span(*found.span(3)), _settings(view, bool(found[1]), found[2].split(), found[3])
    elif cursor := cursor_at(view, offset):
        return cursor.typed, _in_statement(view, cursor)
    elif entry := _entry_start(view, offset):
        return entry, (_Item(name, Kind.TypeParameter) for name in dtypes.NAMES[1:])
    return Span(offset, offset), ()


def _entry_start(view: View, offset: int) -> Span | None:
    """The word being typed, if it starts an entry in one of a graph's lists."""
    place, text = view.place_at(offset), view.text.string
    span = place and placed(place, place.graph.span)
    if view.is_rlx or not span:
        return None
    found = _ENTRY_START.search(text, max(span.start, offset - 200), offset)
    inside = max(text.rfind(mark, span.start, offset) for mark in "[{")
    outside = max(text.rfind(mark, span.start, offset) for mark in "]}")
    return Span(*found.span(1)) if found and inside <= outside else None


def _settings(view: View, is_ours: bool, words: list[str], typed: str) -> Iterable[_Item]:
    if not is_ours:
        is_start = typed and not words and "nanlint:".startswith(typed)
        return [_Item("nanlint:", Kind.Keyword, text="nanlint: ")] if is_start else []
    if not words:
        return (_Item(name, Kind.Keyword, text=f"{name} ") for name in DIRECTIVES)
    if words == ["precision"]:
        return (_Item(name, Kind.EnumMember) for name in PRECISIONS)
    if words == ["range"]:
        names = {value.public_name: None for model in view.parsed.models for value in model.graph.inputs}
        return (_Item(name, Kind.Field, text=_range_name(name)) for name in names if name)
    if words[0] in ("ignore", "ignore-file"):
        return (_Item(name, Kind.EnumMember, rule.summary) for name, rule in RULES.items())
    return ()


def _range_name(name: str) -> str:
    return name if re.fullmatch(r'[^\s"#]+', name) else '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'


def _in_statement(view: View, cursor: Cursor) -> Iterable[_Item]:
    call, place = cursor.call, cursor.place
    typed = view.text.string[slice(*cursor.typed)]
    if call.slot == "op":
        return _ops(view, place)
    if call.slot == "operand":
        return islice(_values(view, cursor, typed.lstrip('"').lower()), _MOST_VALUES)
    if call.slot == "type":
        return (_Item(name, Kind.TypeParameter) for name in DTYPES)
    if call.slot == "attribute-type":
        return (_Item(kind + ending, Kind.TypeParameter) for kind in KINDS for ending in ("", "s"))
    if call.slot == "attribute" and (signature := signature_of(view, place, call.op)):
        return (
            _Item(name, Kind.Property, shown, f'"{name}":' if view.is_rlx else f"{view.spell(name)} = ")
            for name, shown in signature.attributes.items()
            if name not in call.attributes
        )
    if call.slot == "attribute-value" and typed.startswith("@") and place.function:
        return (
            _Item(f"@{name}", Kind.Property)
            for name in (*place.function.parameters, *place.function.defaults.values)
        )
    if call.slot == "attribute-value" and "".join(call.attributes[-1:]) in _TYPE_ATTRIBUTES:
        return (
            _Item(name, Kind.EnumMember, str(code), str(code))
            for name, code in dtypes.BY_NAME.items()
            if code
        )
    return ()


def _ops(view: View, place: Placed) -> Iterator[_Item]:
    if view.is_rlx:
        yield from (
            _Item(name, Kind.Function, known.summary, known.payload) for name, known in SIGNATURES.items()
        )
        return
    for function in view.model_of(place).functions:
        if function is not place.function:
            domain, name, overload = function.key
            spelled = qualified(
                ".".join(map(view.spell, domain.split("."))) if domain else "",
                view.spell(name),
                overload and view.spell(overload),
            )
            yield _Item(qualified(*function.key), Kind.Function, "local function", spelled)
    opset = view.opsets(place).get("", 0)
    yield from (_Item(op, Kind.Function, opset=opset) for op in ops_at(opset))


def _values(view: View, cursor: Cursor, typed: str) -> Iterator[_Item]:
    """The nearest first."""
    seen = {""}
    for place in outward(cursor.place):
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
                yield _Item(name, Kind.Variable, f"{known} {note}".strip(), view.spell(name))
