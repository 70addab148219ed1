"""Signature help: the op that is being typed, and the attribute or operand at the cursor."""

from nanlint_server.lsp.features.cursor_context import context_at
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.markup import unticked
from nanlint_server.lsp.text import Json


def signature_help(view: View, offset: int) -> Json | None:
    cursor = context_at(view, offset)
    # Operands need not stand in brackets.
    if not cursor or not (cursor.call.opened or cursor.call.slot == "operand"):
        return None
    call = cursor.call
    signature = view.language.signature(view, cursor.place, call.op)
    if not signature:
        return None
    label, spans = signature.shown()
    names = list(signature.attributes)
    if call.slot == "operand":
        is_variadic = any(operand.endswith("...") for operand in signature.operands)
        active = min(len(names) + call.commas, len(spans) - is_variadic)
    else:
        typed = view.text.string[slice(*cursor.typed)].strip('"')
        current = typed if call.slot == "attribute" else "".join(call.attributes[-1:])
        matches = [current] if current in names else [name for name in names if name.startswith(current)]
        active = names.index(matches[0]) if matches else len(spans)
    takes_offsets = view.abilities.supports(
        "text_document.signature_help.signature_information.parameter_information.label_offset_support"
    )
    parameters = [
        {"label": _offsets(label, span) if takes_offsets else label[slice(*span)]} for span in spans
    ]
    shown = {"label": label, "documentation": unticked(signature.summary), "parameters": parameters}
    return {"signatures": [shown], "activeSignature": 0, "activeParameter": active}


def _offsets(label: str, span: tuple[int, int]) -> list[int]:
    """They count UTF-16 units."""
    return [len(label[:end].encode("utf-16-le")) // 2 for end in span]
