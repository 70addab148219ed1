"""An open document: its text, its latest analysis and its diagnostics. Lives on the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from lsprotocol import types

from nanlint_server.formats.files import EXTENSIONS, names_binary, sniff, syntax_for
from nanlint_server.ir.source import Span
from nanlint_server.lint.report import Report
from nanlint_server.lint.workspace import Workspace
from nanlint_server.lsp.abilities import Abilities
from nanlint_server.lsp.analysis_thread import AnalysisThread
from nanlint_server.lsp.checker import Checker
from nanlint_server.lsp.diagnostics import DiagnosticWriter
from nanlint_server.lsp.features.outline import Entries
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.fixer import DocumentFixer
from nanlint_server.lsp.job_results import JobResults
from nanlint_server.lsp.languages.registry import LANGUAGES
from nanlint_server.lsp.prover import DocumentProver
from nanlint_server.lsp.python_links import PythonLinks
from nanlint_server.lsp.text import Text
from nanlint_server.lsp.uris import path_of
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.model import Settings


class EditedRegion(NamedTuple):
    """The part of a text that edits have touched, as the unchanged lengths at its start and its end."""

    head: int
    tail: int


class Document:
    def __init__(
        self,
        item: types.TextDocumentItem,
        encoding: str,
        abilities: Abilities,
        analysis_thread: AnalysisThread,
        send: Callable[[str], None],
        proven: Callable[[], None],
        fixes_on_save: Callable[[], bool],
        folders: Callable[[], list[Path]],
    ) -> None:
        self.uri = item.uri
        self.path = path_of(item.uri)
        # The text of a binary, which the editor's client reads and saves through `nanlint buffer`.
        self.shows_binary = names_binary(self.path)
        self.abilities = abilities
        self.version = item.version
        self.text = Text.of(item.text, encoding)
        named = EXTENSIONS.get(f".{item.language_id}") if item.language_id != "onnx" else None
        named = named or syntax_for(unquote(urlsplit(item.uri).path))
        self.syntax = named if named and not named.is_binary else sniff(item.text)
        self.language = LANGUAGES[self.syntax]
        self.settings = Settings()
        self.report: Report | None = None
        self.edited: EditedRegion | None = None  # since the text of `report`
        self.checker = Checker(self.syntax, self.path)
        self.prover = DocumentProver(analysis_thread, self.checker.weights_changed, proven)
        self.outline: Entries = {}
        self.fixer = DocumentFixer(analysis_thread, self.syntax, self.path, fixes_on_save)
        self.results = JobResults(self._publish_if_settled, self._notice_weights)
        self.revision = 0  # rises whenever the text, the settings or the weights change
        self._analysis_thread = analysis_thread
        self._send = send
        self._folders = folders
        self._writer = DiagnosticWriter(item.uri, abilities)
        self._settled = asyncio.Event()

    def change(self, version: int, changes: Sequence[types.TextDocumentContentChangeEvent]) -> None:
        for change in changes:
            size = len(self.text.string)
            is_partial = isinstance(change, types.TextDocumentContentChangePartial)
            span = self.text.span(change.range) if is_partial else Span(0, size)  # type: ignore[union-attr]
            head, tail = self.edited or (size, size)
            self.edited = EditedRegion(min(head, span.start), min(tail, size - span.end))
            self.text = self.text.replaced(span, change.text)
        self.version = version
        self.analyse()

    def analysed_offset(self, offset: int) -> int | None:
        """Where a place in the text was in the text of `report`, unless it was edited since."""
        if self.report is None:
            return None
        if self.edited is None or offset < self.edited.head:
            return offset
        from_end = len(self.text.string) - offset
        return len(self.report.parsed.text) - from_end if from_end < self.edited.tail else None

    def analyse(self) -> None:
        """Starts on the present text, and stops the analysis of any earlier one."""
        self._outdate()
        self._settled.clear()
        loop, string, settings = asyncio.get_running_loop(), self.text.string, self.settings
        revision = self.revision

        def job() -> None:
            if report := self.checker.check(string, settings, lambda: self.revision != revision):
                self._analysis_thread.hand_over(loop, lambda: self._finish(revision, report))

        self._analysis_thread.submit(self.uri, job)

    def _notice_weights(self) -> None:
        if self.report and self.checker.weights_changed():
            self.analyse()

    def _outdate(self) -> None:
        self.revision += 1
        self.prover.forget()
        self.fixer.forget()
        self.results.clear()

    def _finish(self, revision: int, report: Report) -> None:
        if self.revision == revision:
            old, self.report, self.edited = self.report, report, None
            self._settled.set()
            self._publish()
            self.prover.follow(report)
            self.fixer.follow(report, self.settings)
            del old  # only now: freeing a large analysis takes longer than publishing

    @property
    def is_settled(self) -> bool:
        return self._settled.is_set()

    async def settled(self, seconds: float | None = None) -> None:
        """Waits until the present text is analysed, or the document is closed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.is_settled:
                    await self._settled.wait()

    @property
    def findings(self) -> list[Finding]:
        return self.results.after(self.report.findings) if self.report else []

    def view(self, text: Text) -> View | None:
        """The latest analysis, for a request about `text`."""
        if not self.report:
            return None
        versioned = self.abilities.supports("workspace.workspace_edit.document_changes")
        return View(
            self.uri,
            self.version if versioned else None,
            text,
            self.language,
            self.report,
            self.findings,
            self.settings,
            self.path,
            self.abilities,
            self.revision,
            self._python(),
        )

    @property
    def workspace(self) -> Workspace:
        """An editor that has opened no folder works in that of the file."""
        return Workspace(self._folders() or ([self.path.parent] if self.path else []))

    def _python(self) -> PythonLinks | None:
        if self.report and self.report.parsed.details:
            return PythonLinks(self.report.sources, self.workspace, self.path)
        return None

    def _publish_if_settled(self) -> None:
        if self.is_settled and self.report:
            self._publish()

    def _publish(self) -> None:
        self._send(self._writer.notification(self.version, self.text, self.findings, self._python()))

    def close(self) -> None:
        self.report = None
        self._outdate()
        self._settled.set()
        # Replaces a waiting analysis, and brings on the collection that frees this document.
        self._analysis_thread.submit(self.uri, lambda: None)
        self._publish()
