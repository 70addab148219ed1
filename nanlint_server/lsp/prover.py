"""Keeps the proof of one document's bounds up to date, in the pauses between edits."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from nanlint_server.analysis.walk import Stopped
from nanlint_server.lint.report import Report
from nanlint_server.lsp.analysis_thread import AnalysisThread

if TYPE_CHECKING:
    from nanlint_server.lint.file_proof import FileProof, FileProver

# Longer than the gap between two keystrokes.
_QUIET_SECONDS = 0.4
_WEIGHTS_POLL_SECONDS = 0.005


class DocumentProver:
    """Lives on the event loop. A proof runs on a thread of its own, and rests while any text is analysed."""

    def __init__(
        self, analysis_thread: AnalysisThread, weights_changed: Callable[[], bool], done: Callable[[], None]
    ) -> None:
        self._analysis_thread = analysis_thread
        self._weights_changed = weights_changed
        self._done = done
        self._report: Report | None = None  # of the present text
        self._proof: FileProof | None = None
        self._ended = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._is_started = False
        self._is_asked_for = False  # a float32 graph is proven only once its bounds have been wanted
        self._turn = threading.Lock()  # a stopped proof may still be at work on the memo
        self._prover: FileProver | None = None

    def forget(self) -> None:
        """The text, the settings or the weights have changed."""
        if self._timer:
            self._timer.cancel()
        self._report, self._is_started = None, False
        self._ended.set()

    def follow(self, report: Report) -> None:
        self.forget()
        self._report, self._proof, self._ended = report, None, asyncio.Event()
        self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._start)

    def hurry(self) -> None:
        self._is_asked_for = True
        self._start()

    async def proof_of(self, report: Report, seconds: float = 0) -> "FileProof | None":
        """None if it is not ready within `seconds`, or if the report is not that of the present text."""
        if report is self._report and seconds:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), seconds)
        return self._proof if report is self._report else None

    def _start(self) -> None:
        report = self._report
        if report and not self._is_started and (self._is_asked_for or report.has_half):
            self._is_started = True
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._prove, args=(loop, report), name="proof", daemon=True).start()

    def _prove(self, loop: asyncio.AbstractEventLoop, report: Report) -> None:
        looked = 0.0

        def stop() -> bool:
            nonlocal looked
            self._analysis_thread.wait_until_idle()
            if report is not self._report:
                return True
            if time.monotonic() - looked < _WEIGHTS_POLL_SECONDS:
                return False
            # Reading the old map of a file that has shrunk would kill the process.
            changed, looked = self._weights_changed(), time.monotonic()
            return changed

        with self._turn, suppress(Stopped):
            if stop():
                return
            from nanlint_server.lint.file_proof import FileProver

            self._prover = self._prover or FileProver()
            proof = self._prover.prove(report, stop)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._finish, report, proof)

    def _finish(self, report: Report, proof: "FileProof") -> None:
        if report is self._report:
            self._proof = proof
            self._ended.set()
            if report.has_half:
                self._done()
