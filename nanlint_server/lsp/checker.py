"""Lints one document, version after version. Runs on the analysis thread."""

import re
from collections.abc import Callable
from pathlib import Path

from nanlint_server import limits
from nanlint_server.analysis.walk import Stopped
from nanlint_server.formats.files import wrong_kind
from nanlint_server.formats.syntax import Parsed, Syntax
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir.source import Span
from nanlint_server.lint.cached_weights import CachedWeights
from nanlint_server.lint.linter import Linter
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.model import Settings


class Checker:
    def __init__(self, syntax: Syntax, path: Path | None) -> None:
        self._syntax = syntax
        self._path = path
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._linter = Linter()
        self._weights = CachedWeights(self._path) if self._path else None

    def weights_changed(self) -> bool:
        return self._weights is not None and self._weights.changed()

    def check(
        self, text: str, settings: Settings, stop: Callable[[], bool], syntax: Syntax | None = None
    ) -> Report | None:
        """None if it was stopped. A file that cannot be linted gets a finding that says so.

        `syntax` is for a draft of the document.
        """
        if len(text) > limits.TEXT_BYTES:
            return self._refusal(text, f"the file is larger than {limits.TEXT_BYTES // 2**20} MiB, the limit")
        if kind := wrong_kind(text, self._syntax):
            return self._refusal(text, f"this file is {kind}")
        # A new file has nothing wrong with it yet.
        if re.fullmatch(rf"(?:\s+|{self._syntax.comment}[^\r\n]*)*+", text):
            return Report(Parsed(self._syntax, text, ()), (), [])
        if self.weights_changed():
            self._start_afresh()
        try:
            return self._linter.lint(text, syntax or self._syntax, settings, self._weights, stop)
        except Stopped:
            return None
        except Exception as error:
            self._start_afresh()
            return self._refusal(text, internal_error("the analysis of this file", error))

    def _refusal(self, text: str, message: str) -> Report:
        finding = Finding("not-analysed", "error", Span(0, min(len(text), 1)), "", message)
        return Report(Parsed(self._syntax, text, ()), (), [finding])
