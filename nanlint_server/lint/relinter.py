"""Lints a file on disk each time that it is saved."""

from typing import TYPE_CHECKING

from nanlint_server.formats.files import SourceFile
from nanlint_server.lint.cached_weights import CachedWeights
from nanlint_server.lint.linter import Linter
from nanlint_server.lint.report import Report
from nanlint_server.settings.model import Settings

if TYPE_CHECKING:
    from nanlint_server.lint.file_proof import FileProver


class Relinter:
    """External weights are scanned and bounded once, for as long as their files stay as they are."""

    def __init__(self) -> None:
        self._linter = Linter()
        self._prover: FileProver | None = None
        self.weights: CachedWeights | None = None

    def lint(self, source: SourceFile, settings: Settings) -> Report:
        if source.path and (self.weights is None or self.weights.changed()):
            self.weights = CachedWeights(source.path)
        if source.binary:
            report = self._linter.lint_parsed(source.binary, settings, self.weights)
        else:
            report = self._linter.lint(source.text, source.syntax, settings, self.weights)
        if report.has_half:
            from nanlint_server.lint.file_proof import FileProver

            self._prover = self._prover or FileProver()
            report.half_fit(self._prover)
        return report
