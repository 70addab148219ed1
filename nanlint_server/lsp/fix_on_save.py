"""Fix on save: an answer before the editor stops waiting, and a word where a save went without its fixes."""

import asyncio
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet

from lsprotocol import types

from nanlint_server.lsp.document import Document
from nanlint_server.lsp.session import Session
from nanlint_server.lsp.text import Json, Text
from nanlint_server.words import counted

# Neovim waits for 1 s. VS Code waits for 1.5 s, and stops asking after a few misses.
_ANSWER_SECONDS = 0.8


@dataclass
class _Save:
    is_automatic: bool
    is_answered: bool = False  # with every fix


_saves: WeakKeyDictionary[Document, _Save] = WeakKeyDictionary()
# An editor that never asks for fixes would otherwise get a pop-up on every save.
_told_unasked: WeakSet[Document] = WeakSet()


async def before_save(session: Session, params: types.WillSaveTextDocumentParams) -> list[Json]:
    document = session.documents.get(params.text_document.uri)
    if not document or not session.preferences.server["fixOnSave"]:
        return []
    # An automatic save comes while the user is still typing.
    save = _saves[document] = _Save(params.reason == types.TextDocumentSaveReason.AfterDelay)
    if save.is_automatic:
        return []
    clock, text = asyncio.get_running_loop().time, document.text
    deadline = clock() + _ANSWER_SECONDS
    await document.settled(_ANSWER_SECONDS)
    fixed = await document.fixer.safe_fixes(max(deadline - clock(), 0))
    if not fixed or document.text is not text:
        return []
    save.is_answered = fixed.is_complete
    return text.edits(fixed.edits)


def after_save(session: Session, document: Document) -> None:
    save = _saves.pop(document, None)
    if session.preferences.server["fixOnSave"] and not (save and save.is_automatic):
        session.keep(asyncio.create_task(_tell_if_unfixed(session, document, document.text, save)))


async def _tell_if_unfixed(session: Session, document: Document, saved: Text, save: _Save | None) -> None:
    """It goes by the text that was saved, since an editor drops a late answer without saying so."""
    await document.settled()
    left = await document.fixer.safe_fixes() if document.text is saved else None
    name = document.path.name if document.path else "The file"
    if left is None:
        if save and not save.is_answered:
            message = f"{name} was saved before its safe fixes, if it has any, were worked out."
            session.tell(f"{message} Save again to apply them.", types.MessageType.Warning)
    elif left.edits:
        message = f"{name} was saved with {counted(left.fixes, 'safe fix', 'safe fixes')} not applied"
        if save:
            session.tell(f"{message}: the time ran out. Save again to finish.", types.MessageType.Warning)
        elif document not in _told_unasked:
            _told_unasked.add(document)
            advice = "the editor did not ask for any. Apply all safe fixes, then save again."
            session.tell(f"{message}: {advice}", types.MessageType.Warning)
