"""Colour, safe text, widths and progress for a terminal."""

import os
import shutil
import sys
import time
import unicodedata
from types import TracebackType
from typing import TextIO

from nanlint_server.words import plain

_CODES = {
    "bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "blue": "34", "cyan": "36",
    "error": "1;31", "warning": "1;33", "hint": "1;36", "gutter": "1;34",
}  # fmt: skip


def printable(text: str, stream: TextIO) -> str:
    """`plain` text, with what the stream cannot encode escaped too, so that its width is known."""
    encoding = stream.encoding or "utf-8"
    return plain(text).encode(encoding, "backslashreplace").decode(encoding)


def width_of(text: str) -> int:
    """The terminal cells that `plain` text takes."""
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf") or "\u1160" <= character <= "\u11ff":
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def columns(stream: TextIO) -> int:
    """The width to lay a report out in. A pipe gets a fixed one, so that logs compare."""
    return max(shutil.get_terminal_size().columns, 60) if stream.isatty() else 120


def is_live(stream: TextIO) -> bool:
    """Whether the stream is a terminal that can redraw."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "") not in ("", "0") or is_live(stream)


class Paint:
    """`paint(text, "bold", "red")` styles text when the stream takes colour. A severity is a style too."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.enabled = wants_colour(stream or sys.stdout)

    def __call__(self, text: str, *styles: str) -> str:
        if not (self.enabled and text and styles):
            return text
        return f"\x1b[{';'.join(_CODES[style] for style in styles)}m{text}\x1b[0m"


def complain(message: str, level: str = "error") -> None:
    """One line on standard error."""
    sys.stdout.flush()
    print(f"nanlint: {Paint(sys.stderr)(level, level)}: {plain(message)}", file=sys.stderr)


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
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
