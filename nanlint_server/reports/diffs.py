"""What `--fix` would change, as a patch or for reading."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from nanlint_server.formats.encoding import Encoding
from nanlint_server.ir.source import Span
from nanlint_server.lint.line_diff import LINE, InOrderMatcher
from nanlint_server.reports.excerpts import excerpt
from nanlint_server.reports.terminal import Paint, columns

_STYLES = {"-": "red", "+": "green", "@": "cyan"}


def patch(name: str, old: str, new: str, encoding: Encoding) -> bytes:
    """A unified diff for `patch -p0`, in the file's own bytes. UTF-16 and UTF-32 are given as UTF-8."""
    if len(Encoding(encoding.name).encode("\n")) > 1:
        body = "".join(_hunks(old, new)).encode(errors="backslashreplace")
    else:
        mark = encoding.mark
        body = Encoding(encoding.name).encode("".join(_hunks(mark + old, mark + new)))
    return b"--- %b\n+++ %b\n" % (_header_name(name), _header_name(name)) + body


def readable(name: str, old: str, new: str, stream: TextIO) -> str:
    """The same for a terminal: in colour, with long lines cut and control characters escaped."""
    return _painted([f"--- {name}", f"+++ {name}"], _hunks(old, new), stream)


def binary_changes(name: str, old: str, new: str, stream: TextIO) -> str:
    """Between two texts of a binary. It has no line numbers, so `patch` passes it by and applies the rest."""
    lines = ("..." if line.startswith("@@") else line for line in _hunks(old, new))
    return _painted([f"Changes to {name}, shown as text:"], lines, stream)


def _painted(headers: list[str], lines: Iterable[str], stream: TextIO) -> str:
    paint = Paint(stream)
    rows = [(header, "bold") for header in headers]
    rows += [(line.rstrip("\r\n"), _STYLES.get(line[0], "dim")) for line in lines]
    room = 4 * columns(stream)
    return "".join(paint(excerpt(row, Span(0, 0), room, stream).text, style) + "\n" for row, style in rows)


def _header_name(name: str) -> bytes:
    raw = os.fsencode(name)
    if name.isprintable() and '"' not in name:
        return raw + b"\t" * (" " in name)
    return b'"%b"' % re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found.group()[0], raw)


def _hunks(old_text: str, new_text: str) -> Iterator[str]:
    """Not `difflib.unified_diff`, which takes no other matcher and marks no missing last line end."""
    old, new = LINE.findall(old_text), LINE.findall(new_text)
    for group in InOrderMatcher(old, new).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@\n"
        for kind, i, i_end, j, j_end in group:
            parts = [(" ", old[i:i_end])] if kind == "equal" else [("-", old[i:i_end]), ("+", new[j:j_end])]
            for sign, line in ((sign, line) for sign, lines in parts for line in lines):
                yield sign + line if line.endswith("\n") else f"{sign}{line}\n"
                if not line.endswith("\n"):
                    yield "\\ No newline at end of file\n"
