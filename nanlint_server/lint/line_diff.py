"""Which lines differ between a text and its fixed form."""

import difflib
import re
from bisect import bisect_left
from itertools import accumulate

from nanlint_server.ir.source import Span, TextEdit

LINE = re.compile(r"[^\n]*\n|[^\n]+")  # `patch` and Git break lines at LF only


def line_edits(old_text: str, new_text: str) -> list[TextEdit]:
    old, new = LINE.findall(old_text), LINE.findall(new_text)
    starts = [0, *accumulate(map(len, old))]
    return [
        TextEdit(Span(starts[i], starts[i_end]), "".join(new[j:j_end]))
        for kind, i, i_end, j, j_end in InOrderMatcher(old, new).get_opcodes()
        if kind != "equal"
    ]


class InOrderMatcher(difflib.SequenceMatcher[str]):
    """Matches lines in one pass, since fixes move none.

    difflib's own search is quadratic in the changes: with 1,000 of them in 10,000 lines, 140 times as slow.
    """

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
