"""The progress bar of a slow job."""

import shutil
import sys
import time
from types import TracebackType

from nanlint_server.reports.terminal import is_live, printable, width_of


def erase_bar() -> None:
    if is_live(sys.stderr):
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


class ProgressBar:
    """`with ProgressBar() as progress: progress(done, total, label)`.

    It draws on standard error, only on a terminal and only once a job has proven slow, and leaves no trace.
    """

    _CELLS = 24
    _PAUSE = 0.1

    def __init__(self) -> None:
        self._live = is_live(sys.stderr)
        self._next = time.monotonic() + 3 * self._PAUSE
        self._drawn = False

    def __enter__(self) -> "ProgressBar":
        return self

    def __call__(self, done: int, total: int, label: str) -> None:
        if not self._live or time.monotonic() < self._next:
            return
        self._next = time.monotonic() + self._PAUSE
        filled = min(self._CELLS * done // max(total, 1), self._CELLS)
        line = f"[{'#' * filled:<{self._CELLS}}] {done}/{total} {printable(label, sys.stderr)}"
        room = shutil.get_terminal_size().columns - 1
        line = line[:room]
        while width_of(line) > room:
            line = line[:-1]
        self._drawn = True
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._drawn:
            erase_bar()
