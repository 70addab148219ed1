"""Answers a request for code actions, in the form that the editor takes."""

import asyncio
import json
from collections.abc import Mapping

from lsprotocol import types

from nanlint_server.lsp.action_commands import (
    APPLY_EDIT,
    APPLY_FIXES,
    fix_options,
    requested_fixes,
)
from nanlint_server.lsp.diagnostics import DiagnosticWriter
from nanlint_server.lsp.document import Document
from nanlint_server.lsp.features.actions import (
    ALL_SAFE,
    FIX_ALL,
    QUICK_FIX,
    InBulk,
    Offer,
    SettingsEdit,
    quick_fixes,
    why_nothing_is_safe,
)
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.fixer import has_safe_fixes
from nanlint_server.lsp.markup import unticked
from nanlint_server.lsp.session import Session
from nanlint_server.lsp.text import Json


async def code_actions(
    session: Session, document: Document, view: View, params: types.CodeActionParams
) -> list[Json]:
    only = params.context.only

    def wanted(kind: str) -> bool:
        return not only or any(f"{kind}.".startswith(f"{each}.") for each in only)

    offers = (
        await asyncio.to_thread(quick_fixes, view, view.text.span(params.range)) if wanted(QUICK_FIX) else []
    )
    if not only and has_safe_fixes(view.report):
        offers.append(ALL_SAFE)
    if _takes(view, "code_action_literal_support"):
        found = await _literals(document, view, offers)
    else:
        can_edit = view.abilities.supports("workspace.apply_edit")
        found = [_command(view, each) for each in offers if can_edit or isinstance(each.effect, SettingsEdit)]
    if only and wanted(FIX_ALL):
        found += await _fix_all(session, document, view, params.context.trigger_kind)
    return found


async def resolved(session: Session, action: types.CodeAction) -> object:
    data = action.data if isinstance(action.data, Mapping) else {}
    if not (document := session.documents.get(str(data.get("uri")))):
        return action
    options = {name: value for name, value in data.items() if name != "uri"}
    view, edits = await requested_fixes(document, options)
    found: Json = {"title": action.title, "kind": action.kind, "edit": view.workspace_edit(edits)}
    # Editors resolve an action to preview it too, so the reason waits for the command.
    explaining = {"title": action.title, "command": APPLY_FIXES, "arguments": [view.uri, options]}
    return found if edits else found | {"command": explaining}


def _takes(view: View, capability: str) -> bool:
    return bool(view.abilities.supports(f"text_document.code_action.{capability}"))


async def _fix_all(
    session: Session, document: Document, view: View, trigger: types.CodeActionTriggerKind | None
) -> list[Json]:
    """Asked for by its kind: by the user, or by an editor that is saving, which must not be disturbed."""
    view, edits = await requested_fixes(document, {})
    action: Json = {"title": ALL_SAFE.title, "kind": FIX_ALL}
    takes_literals = _takes(view, "code_action_literal_support")
    if edits and takes_literals:
        return [action | {"edit": view.workspace_edit(edits)}]
    if edits:
        return [_command(view, ALL_SAFE)] if view.abilities.supports("workspace.apply_edit") else []
    reason = why_nothing_is_safe(view.report)
    if takes_literals and _takes(view, "disabled_support"):
        is_automatic = trigger == types.CodeActionTriggerKind.Automatic
        return [] if is_automatic else [action | {"disabled": {"reason": reason}}]
    if trigger == types.CodeActionTriggerKind.Invoked:
        session.tell(reason, types.MessageType.Info)
    return []


def _command(view: View, offer: Offer) -> Json:
    options: Json
    if isinstance(offer.effect, SettingsEdit):
        name, options = offer.effect.command, {offer.effect.option: offer.effect.value}
    elif isinstance(offer.effect, InBulk):
        name, options = APPLY_FIXES, fix_options(view, offer.effect)
    else:
        name, options = APPLY_EDIT, {"offered": view.revision, "edit": view.workspace_edit(offer.effect)}
    return {"title": unticked(offer.title), "command": name, "arguments": [view.uri, options]}


async def _literals(document: Document, view: View, offers: list[Offer]) -> list[Json]:
    indices = sorted({offer.finding for offer in offers if offer.finding is not None})
    written = (
        DiagnosticWriter(view.uri, view.abilities).array(view.text, view.findings, view.python, indices)
        if indices
        else "[]"
    )
    diagnostics = dict(zip(indices, json.loads(written), strict=True))
    found = []
    for offer in offers:
        action: Json = {"title": unticked(offer.title), "kind": offer.kind}
        if offer.finding is not None:
            action["diagnostics"] = [diagnostics[offer.finding]]
            action |= {"isPreferred": offer.is_preferred} if _takes(view, "is_preferred_support") else {}
        if effect := await _effect(document, view, offer):
            found.append(action | effect)
    return found


async def _effect(document: Document, view: View, offer: Offer) -> Json | None:
    if isinstance(offer.effect, SettingsEdit):
        return {"command": _command(view, offer)}
    if not isinstance(offer.effect, InBulk):
        return {"edit": view.workspace_edit(offer.effect)}
    # Editors also ask unprompted, at each move of the cursor, so work in bulk is put off if it can be.
    options = fix_options(view, offer.effect)
    deferred = view.abilities.supports("text_document.code_action.resolve_support.properties", ())
    if "edit" in deferred and _takes(view, "data_support"):
        return {"data": {"uri": view.uri, **options}}
    if view.abilities.supports("workspace.apply_edit") and not view.is_small:
        return {"command": _command(view, offer)}
    view, edits = await requested_fixes(document, options)
    return {"edit": view.workspace_edit(edits)} if edits else None
