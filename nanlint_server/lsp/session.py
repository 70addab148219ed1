"""What the server holds for one editor: its documents and its settings."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import FeatureRequestError
from pygls.lsp.server import LanguageServer

from nanlint_server import __version__
from nanlint_server.errors import NanlintError
from nanlint_server.internal_errors import internal_error
from nanlint_server.lsp.abilities import Abilities
from nanlint_server.lsp.analysis_thread import AnalysisThread
from nanlint_server.lsp.document import Document
from nanlint_server.lsp.markup import notice
from nanlint_server.lsp.preferences import Preferences
from nanlint_server.lsp.protocol import Protocol
from nanlint_server.lsp.uris import path_of
from nanlint_server.settings.files import for_file
from nanlint_server.settings.model import Settings

_POLL_SECONDS = 1.0


class Session(LanguageServer):
    protocol: Protocol

    def __init__(self) -> None:
        super().__init__("nanlint", __version__, protocol_cls=Protocol)
        self.analysis_thread = AnalysisThread()
        self.documents: dict[str, Document] = {}
        self.preferences = Preferences()
        self.editor_pid: int | None = None  # None if it cannot be watched
        self._complaints: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    def supports(self, capability: str, default: Any = None) -> Any:
        return self.abilities.supports(capability, default)

    @cached_property
    def abilities(self) -> Abilities:
        return Abilities(self.client_capabilities)

    @cached_property
    def encoding(self) -> str:
        return types.PositionEncodingKind(self.workspace.position_encoding).value

    def keep(self, task: asyncio.Task[Any]) -> None:
        """The loop alone would let a task that nobody awaits be freed."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def tell(self, message: str, kind: types.MessageType) -> None:
        self.window_show_message(types.ShowMessageParams(kind, notice(message)))

    def report_server_error(self, error: Exception, source: Any) -> None:
        """pygls would show a pop-up for each keystroke."""
        if source is not FeatureRequestError:
            internal_error("a notification", error)

    def open(self, item: types.TextDocumentItem) -> None:
        self.close(item.uri)
        document = self.documents[item.uri] = Document(
            item,
            self.encoding,
            self.abilities,
            self.analysis_thread,
            self.protocol.send_json,
            self._redraw_lenses,
            lambda: self.preferences.server["fixOnSave"],
            self._folders,
        )
        document.settings, messages = self._settings_for(document)
        document.analyse()
        self._complain(messages)

    def _folders(self) -> list[Path]:
        uris = [*self.workspace.folders] or [self.workspace.root_uri or ""]
        return [path for uri in uris if (path := path_of(uri))]

    def close(self, uri: str) -> None:
        if document := self.documents.pop(uri, None):
            document.close()

    def document_of(self, command: str, arguments: Sequence[Any], options_type: type = object) -> Document:
        """The open document that a command's arguments name."""
        if not 1 <= len(arguments) <= 2 or not all(map(isinstance, arguments, (str, options_type))):
            raise NanlintError(f"`{command}` takes a document's URI, then an optional object of options")
        if not (document := self.documents.get(arguments[0])):
            raise NanlintError(f"{arguments[0]} is not open")
        return document

    def prefer(self, preferences: Preferences) -> None:
        old, self.preferences = self.preferences, preferences
        for key in (key for key in old.server if key.endswith("Options")):
            if old.server[key] != preferences.server[key]:
                for document in self.documents.values():
                    document.results.drop(f"nanlint.{key.removesuffix('Options')}")
        self.refresh(changed=old.server != preferences.server)

    def refresh(self, changed: bool = False) -> None:
        """Lints again the documents whose settings or weights changed."""
        messages = list(self.preferences.messages)
        for document in self.documents.values():
            settings, more = self._settings_for(document)
            messages += more
            document.results.drop_stale()
            if settings != document.settings or (document.is_settled and document.checker.weights_changed()):
                document.settings, changed = settings, True
                document.analyse()
        self._complaints.intersection_update(messages)
        self._complain(messages)
        if changed and self.documents:
            self._redraw()

    async def watch_files(self) -> None:
        """Polls, since not every editor watches files, and none does outside its workspace."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                self.refresh()
            except Exception as error:
                internal_error("watching the settings files", error)

    def _settings_for(self, document: Document) -> tuple[Settings, list[str]]:
        settings, messages = for_file(document.path)
        settings, more = self.preferences.over(settings)
        return settings, [*messages, *more]

    def _complain(self, messages: list[str]) -> None:
        """Each bad setting is reported once, for as long as it stays bad."""
        for message in messages:
            if message not in self._complaints:
                self._complaints.add(message)
                self.tell(message, types.MessageType.Warning)

    def _redraw(self) -> None:
        if self.supports("workspace.inlay_hint.refresh_support"):
            self.workspace_inlay_hint_refresh(None)
        self._redraw_lenses()

    @property
    def redraws_lenses(self) -> bool:
        return bool(self.supports("workspace.code_lens.refresh_support"))

    def _redraw_lenses(self) -> None:
        if self.redraws_lenses:
            self.workspace_code_lens_refresh(None)
