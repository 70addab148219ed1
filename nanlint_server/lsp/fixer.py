"""Works out fixes in bulk, off the event loop. Those for a save are prepared in the pauses between edits."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nanlint_server.analysis.walk import Stopped
from nanlint_server.formats.syntax import Syntax
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir.source import TextEdit
from nanlint_server.lint.fixing import best_fix, fix_passes
from nanlint_server.lint.line_diff import line_edits
from nanlint_server.lint.report import Report
from nanlint_server.lsp.analysis_thread import AnalysisThread
from nanlint_server.lsp.checker import Checker
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.model import Settings

# Longer than the gap between two keystrokes.
_QUIET_SECONDS = 0.4


class BulkFix(NamedTuple):
    edits: list[TextEdit]
    fixes: int
    is_complete: bool = True  # False if the time ran out, and these are the passes that had ended


def has_safe_fixes(report: Report) -> bool:
    return any(best_fix(finding, False) for finding in report.findings)


def bulk_fixes(
    report: Report,
    settings: Settings,
    checker: Checker,
    unsafe: bool = False,
    wanted: Callable[[Finding], bool] | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> Iterator[BulkFix]:
    """What `check --fix` would have done after each of its passes. Raises Stopped."""

    def lint(text: str, syntax: Syntax) -> Report:
        fixed = None if stop() else checker.check(text, settings, stop, syntax)
        # A text that could not be analysed does not show that its fixes are sound.
        if not fixed or not fixed.analyses:
            raise Stopped
        return fixed

    for fixed in fix_passes(report, lint, unsafe, wanted):
        yield BulkFix(line_edits(report.parsed.text, fixed.text), fixed.count)


@dataclass(eq=False)
class _Work:
    report: Report
    settings: Settings
    so_far: BulkFix = field(default_factory=lambda: BulkFix([], 0))
    is_started: bool = False
    is_awaited: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class DocumentFixer:
    """Holds the safe fixes of the present text. Lives on the event loop."""

    def __init__(
        self, analysis_thread: AnalysisThread, syntax: Syntax, path: Path | None, prepares: Callable[[], bool]
    ) -> None:
        self._analysis_thread = analysis_thread
        self._syntax = syntax
        self._path = path
        self._prepares = prepares
        self._work: _Work | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._turn = threading.Lock()  # stopped work may still be using the checker
        # It remembers the fixed text, which an edit changes as little as it does the document.
        self._checker: Checker | None = None

    def forget(self) -> None:
        """The text, the settings or the weights have changed."""
        if self._timer:
            self._timer.cancel()
        if self._work:
            self._work.ended.set()
        self._work = self._timer = None

    def follow(self, report: Report, settings: Settings) -> None:
        self.forget()
        self._work = work = _Work(report, settings)
        if self._prepares():
            self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._start, work)
        else:
            self._checker = None

    async def safe_fixes(self, seconds: float | None = None) -> BulkFix | None:
        """None if the present text is not analysed yet, or changes meanwhile."""
        if not (work := self._work):
            return None
        work.is_awaited = True
        self._start(work)
        if not work.ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(work.ended.wait(), seconds)
        return work.so_far._replace(is_complete=work.ended.is_set()) if work is self._work else None

    def _start(self, work: _Work) -> None:
        if work.is_started:
            return
        work.is_started = True
        if not has_safe_fixes(work.report):
            self._checker = None
            work.ended.set()
            return
        checker = self._checker or Checker(self._syntax, self._path)
        self._checker = checker if self._prepares() else None
        arguments = asyncio.get_running_loop(), work, checker
        threading.Thread(target=self._fix, args=arguments, name="fixes", daemon=True).start()

    def _fix(self, loop: asyncio.AbstractEventLoop, work: _Work, checker: Checker) -> None:
        def stop() -> bool:
            if not work.is_awaited:
                self._analysis_thread.wait_until_idle()
            return work is not self._work

        try:
            with self._turn, suppress(Stopped):
                for fixed in () if stop() else bulk_fixes(work.report, work.settings, checker, stop=stop):
                    work.so_far = fixed
        except Exception as error:
            internal_error("working out the safe fixes", error)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(work.ended.set)
