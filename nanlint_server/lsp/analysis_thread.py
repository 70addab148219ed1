"""The analysis thread, and garbage collection between its jobs."""

import asyncio
import gc
import threading
from collections.abc import Callable

from nanlint_server.internal_errors import internal_error

_IDLE_SECONDS = 2.0
# Jobs between collections of each generation, for an editor that is never idle.
_PERIODS = (4, 32, 512)


class AnalysisThread:
    """Runs one job at a time. A job replaces the waiting one with its key, so a burst costs one job."""

    def __init__(self) -> None:
        self._waiting: dict[str, Callable[[], None]] = {}
        self._wake = threading.Condition()
        self._idle = threading.Event()

    def start(self) -> None:
        # Python's own collections would fall inside keystrokes, and walk all the imported modules too.
        gc.collect()
        gc.freeze()
        gc.disable()
        threading.Thread(target=self._work, name="analysis", daemon=True).start()

    def submit(self, key: str, job: Callable[[], None]) -> None:
        with self._wake:
            self._waiting[key] = job
            self._idle.clear()
            self._wake.notify()

    def wait_until_idle(self) -> None:
        """For other threads: while one runs Python, the analysis gets only half of the interpreter."""
        self._idle.wait()

    @staticmethod
    def hand_over(loop: asyncio.AbstractEventLoop, deliver: Callable[[], None]) -> None:
        """Runs `deliver` on the loop and waits, since collecting garbage meanwhile would hold it up."""
        delivered = threading.Event()
        loop.call_soon_threadsafe(deliver)
        loop.call_soon_threadsafe(delivered.set)
        delivered.wait()

    def _take(self) -> Callable[[], None] | None:
        with self._wake:
            if not self._waiting:
                self._idle.set()
            if not self._wake.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                return None
            return self._waiting.pop(next(iter(self._waiting)))

    def _work(self) -> None:
        done = 0  # since the last full collection
        while True:
            if not self._run(self._take()):
                gc.collect(2 if done else 0)
                done = 0
                continue
            done += 1
            if due := [age for age, period in enumerate(_PERIODS) if done % period == 0]:
                gc.collect(due[-1])

    @staticmethod
    def _run(job: Callable[[], None] | None) -> bool:
        try:
            if job:
                job()
        except Exception as error:
            internal_error("an analysis", error)
        return job is not None
