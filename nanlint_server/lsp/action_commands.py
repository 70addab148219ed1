"""The server commands behind code actions: those that an editor cannot carry out from an edit alone."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lsprotocol import converters, types
from pygls.exceptions import JsonRpcException

from nanlint_server.analysis.walk import Stopped
from nanlint_server.errors import NanlintError
from nanlint_server.ir.source import TextEdit
from nanlint_server.lint.fixing import best_fix
from nanlint_server.lsp.checker import Checker
from nanlint_server.lsp.document import Document
from nanlint_server.lsp.features.actions import IGNORE_RULE, SET_TARGET, InBulk, why_nothing_is_safe
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.fixer import bulk_fixes
from nanlint_server.lsp.patterns import key_of, patterns_in
from nanlint_server.lsp.session import Session
from nanlint_server.lsp.text import Json
from nanlint_server.lsp.uris import path_of
from nanlint_server.settings.editing import file_to_edit, ignore_rule, set_target
from nanlint_server.settings.rule_names import rule_name
from nanlint_server.settings.targets import known_target

APPLY_FIXES, APPLY_EDIT = "nanlint.applyFixes", "nanlint.applyEdit"
ACTION_COMMANDS = (APPLY_FIXES, APPLY_EDIT, IGNORE_RULE, SET_TARGET)

_CHANGED = "the document has changed since this fix was offered"


async def run_action(session: Session, command: str, arguments: Sequence[Any]) -> None:
    document = session.document_of(command, arguments, options_type=Mapping)
    options = arguments[1] if arguments[1:] else {}
    if command == IGNORE_RULE:
        _turn_off(session, document, rule_name(options.get("rule")))
    elif command == SET_TARGET:
        _set_target(session, document, known_target(options.get("target"), document.settings.targets))
    elif command == APPLY_EDIT:
        if options.get("offered") != document.revision:
            raise NanlintError(_CHANGED)
        await _apply(session, options.get("edit"))
    else:
        view, edits = await requested_fixes(document, options)
        if edits:
            await _apply(session, view.workspace_edit(edits))
        elif "like" in options:
            raise NanlintError("these fixes cannot be made together; choose them one by one")
        else:
            session.tell(why_nothing_is_safe(view.report), types.MessageType.Info)


def fix_options(view: View, bulk: InBulk) -> Json:
    """What `requested_fixes` takes. An index holds only for the analysis that it was taken from."""
    return {} if bulk.like is None else {"offered": view.revision, "like": bulk.like}


async def requested_fixes(document: Document, options: Mapping[str, Any]) -> tuple[View, list[TextEdit]]:
    await document.settled()
    view = document.view(document.text)
    if not view or options.get("offered", view.revision) != view.revision:
        raise NanlintError(_CHANGED)
    if "like" in options:
        edits = await asyncio.to_thread(_pattern_edits, document, view, options["like"])
    else:
        fixed = await document.fixer.safe_fixes()
        edits = fixed.edits if fixed else []
    if document.revision != view.revision:
        raise JsonRpcException("the document has changed", types.LSPErrorCodes.ContentModified)
    return view, edits


def _pattern_edits(document: Document, view: View, like: object) -> list[TextEdit]:
    findings = view.report.findings
    members = next((each.members for each in patterns_in(findings) if like in each.members), [])
    if not isinstance(like, int) or not members:
        raise NanlintError("`like` must be the index of a finding that has repeats")
    keys, fix = {key_of(findings[index]) for index in members}, best_fix(findings[like], True)
    passes = bulk_fixes(
        view.report,
        view.settings,
        Checker(document.syntax, document.path),
        unsafe=fix is not None and fix.safety == "unsafe",
        wanted=lambda finding: key_of(finding) in keys,
        stop=lambda: document.revision != view.revision,
    )
    edits: list[TextEdit] = []
    with suppress(Stopped):
        for fixed in passes:
            edits = fixed.edits
    return edits


async def _apply(session: Session, edit: object) -> None:
    if not session.supports("workspace.apply_edit"):
        raise NanlintError("this editor takes no edits from a command (`workspace.applyEdit`)")
    try:
        typed = converters.get_converter().structure(edit, types.WorkspaceEdit)
    except Exception:
        raise NanlintError("`edit` must be a workspace edit") from None
    answer: object = None
    with suppress(JsonRpcException):
        answer = await session.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(typed, "nanlint"))
    if not (isinstance(answer, Mapping) and answer.get("applied")):
        raise NanlintError("the editor did not apply the fix")


def _turn_off(session: Session, document: Document, rule: str) -> None:
    file = _settings_file(session, document)
    ignore_rule(file, rule)
    session.refresh()
    is_undone = document.settings.severity_of(rule, "warning")
    _tell_of_edit(session, f"{rule} is now off in {file}", "turn it on again" if is_undone else "")


def _set_target(session: Session, document: Document, name: str) -> None:
    file = _settings_file(session, document)
    set_target(file, name)
    session.refresh()
    is_undone = document.settings.target != (name,)
    _tell_of_edit(session, f"The target is now {name} in {file}", "name another" if is_undone else "")


def _settings_file(session: Session, document: Document) -> Path:
    """The server writes it itself: an edit would leave it unsaved in the editor, and so without effect."""
    if not document.path:
        raise NanlintError("save the document first: a settings file applies to the graphs in its folder")
    return file_to_edit(document.path, _project_of(session, document.path))


def _tell_of_edit(session: Session, done: str, undoing: str) -> None:
    if undoing:
        session.tell(f"{done}, but the editor's own settings {undoing}.", types.MessageType.Warning)
    else:
        session.tell(f"{done}, for the editor and the command line.", types.MessageType.Info)


def _project_of(session: Session, path: Path) -> Path | None:
    """The innermost of the editor's folders that holds a file."""
    workspace = session.workspace
    folders = (path_of(uri) for uri in (*workspace.folders, workspace.root_uri or ""))
    holders = (folder for folder in folders if folder and path.is_relative_to(folder))
    return max(holders, key=lambda folder: len(folder.parts), default=None)
