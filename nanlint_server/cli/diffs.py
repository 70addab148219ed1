"""What `--fix` would change, as a patch or for reading."""

import difflib
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import TextIO

from nanlint_server.cli.excerpts import excerpt
from nanlint_server.cli.terminal import Paint, columns
from nanlint_server.formats.encoding import Encoding
from nanlint_server.ir.source import Span

_LINE = re.compile(r"[^\n]*\n|[^\n]+")  # `patch` and Git break lines at LF only
_STYLES = {"-": "red", "+": "green", "@": "cyan"}


def patch(name: str, old: str, new: str, encoding: Encoding) -> bytes:
    """A unified diff for `patch -p0`, in the file's own bytes. UTF-16 and UTF-32 are given as UTF-8."""
    if len(Encoding(encoding.name).encode("\n")) > 1:
        body = "".join(_hunks(old, new)).encode(errors="backslashreplace")
    else:
        mark = "\ufeff" * encoding.bom
        body = Encoding(encoding.name).encode("".join(_hunks(mark + old, mark + new)))
    return b"--- %b\n+++ %b\n" % (_header_name(name), _header_name(name)) + body


def readable(name: str, old: str, new: str, stream: TextIO) -> str:
    """The same for a terminal: in colour, with long lines cut and control characters escaped."""
    paint = Paint(stream)
    rows = [(f"--- {name}", "bold"), (f"+++ {name}", "bold")]
    rows += [(line.rstrip("\r\n"), _STYLES.get(line[0], "dim")) for line in _hunks(old, new)]
    room = 4 * columns(stream)
    return "".join(paint(excerpt(row, Span(0, 0), room, stream).text, style) + "\n" for row, style in rows)


def _header_name(name: str) -> bytes:
    raw = os.fsencode(name)
    if name.isprintable() and '"' not in name:
        return raw + b"\t" * (" " in name)
    return b'"%b"' % re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found.group()[0], raw)


def _hunks(old_text: str, new_text: str) -> Iterator[str]:
    old, new = _LINE.findall(old_text), _LINE.findall(new_text)
    for group in _InOrder(old, new).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@\n"
        for kind, i, i_end, j, j_end in group:
            parts = [(" ", old[i:i_end])] if kind == "equal" else [("-", old[i:i_end]), ("+", new[j:j_end])]
            for sign, line in ((sign, line) for sign, lines in parts for line in lines):
                yield sign + line if line.endswith("\n") else f"{sign}{line}\n"
                if not line.endswith("\n"):
                    yield "\\ No newline at end of file\n"


class _InOrder(difflib.SequenceMatcher[str]):
    """Matches lines in one pass, since fixes move none. difflib's own search is quadratic in the changes."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new = self._old, self._new
        in_old, in_new = _places(old), _places(new)
        blocks = []
        i = j = 0
        while i < len(old) and j < len(new):
            size = 0
            while i + size < len(old) and j + size < len(new) and old[i + size] == new[j + size]:
                size += 1
            if size:
                blocks.append(difflib.Match(i, j, size))
                i, j = i + size, j + size
            elif _distance(in_new.get(old[i], []), j) < _distance(in_old.get(new[j], []), i):
                j += 1
            else:
                i += 1
        return [*blocks, difflib.Match(len(old), len(new), 0)]


def _places(lines: list[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        places.setdefault(line, []).append(index)
    return places


def _distance(places: list[int], start: int) -> float:
    index = bisect_left(places, start)
    return places[index] - start if index < len(places) else float("inf")
