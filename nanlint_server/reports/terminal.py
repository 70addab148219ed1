"""Colour, safe text and widths for a terminal."""

import os
import shutil
from typing import TextIO

from nanlint_server.words import plain

LOG_COLUMNS = 120

# In termcolor's words. Any other style is the name of a colour.
_COLOURS = {"bold": None, "dim": None, "error": "red", "warning": "yellow", "hint": "cyan", "gutter": "blue"}
_WEIGHTS = dict.fromkeys(_COLOURS, "bold") | {"dim": "dark"}


def printable(text: str, stream: TextIO) -> str:
    """`plain` text, with what the stream cannot encode escaped too, so that its width is known."""
    encoding = stream.encoding or "utf-8"
    return plain(text).encode(encoding, "backslashreplace").decode(encoding)


def width_of(text: str) -> int:
    """The terminal cells that `plain` text takes."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # its tables are slow to import

    return wcswidth(text)


def columns(stream: TextIO) -> int:
    """The width to lay a report out in. A pipe gets a fixed one, so that logs compare."""
    return max(shutil.get_terminal_size().columns, 60) if stream.isatty() else LOG_COLUMNS


def is_live(stream: TextIO) -> bool:
    """Whether the stream is a terminal that can redraw."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO) -> bool:
    """Not termcolor's own test, which asks only standard output, and takes `FORCE_COLOR=0` for yes."""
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
        from termcolor import colored

        colour = next(filter(None, (_COLOURS.get(each, each) for each in styles)), None)
        weights = [_WEIGHTS[each] for each in styles if each in _WEIGHTS]
        return colored(text, colour, attrs=weights, force_color=True)
