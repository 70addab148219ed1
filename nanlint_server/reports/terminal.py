"""Colour, safe text and widths for a terminal."""

import os
import shutil
import unicodedata
from typing import TextIO

from nanlint_server.words import plain

LOG_COLUMNS = 120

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
    return max(shutil.get_terminal_size().columns, 60) if stream.isatty() else LOG_COLUMNS


def is_live(stream: TextIO) -> bool:
    """Whether the stream is a terminal that can redraw."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "") not in ("", "0") or is_live(stream)


class Paint:
    """`paint(text, "bold", "red")` styles text when the stream takes colour. A severity is a style too.

    With None for a stream, the text stays plain.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self.enabled = stream is not None and wants_colour(stream)

    def __call__(self, text: str, *styles: str) -> str:
        if not (self.enabled and text and styles):
            return text
        return f"\x1b[{';'.join(_CODES[style] for style in styles)}m{text}\x1b[0m"
