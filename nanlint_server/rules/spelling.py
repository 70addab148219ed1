"""Finds the name that a misspelt one was meant to be."""

from collections.abc import Iterable
from heapq import nlargest
from itertools import starmap, takewhile
from operator import eq

# difflib takes about 50 microseconds a name, and real graphs have thousands.
_COMPARED = 64
_SHORTLIST = 8


def nearest(word: str, choices: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    names = list(choices)
    if len(word) > 1000:
        return None
    if len(names) > _COMPARED * (1 if len(word) > 24 else 8):
        names = _shortlist(word, names)
    by_folded = {name.lower(): name for name in names if name and name != word}
    close = get_close_matches(word.lower(), by_folded, 1, 0.6 if len(word) < 24 else 0.85)
    return by_folded[close[0]] if close else None


def _shortlist(word: str, names: list[str]) -> list[str]:
    """One slip leaves one half of a word as it was, and its length nearly so."""
    head, tail, lengths = word[: len(word) // 2], word[len(word) // 2 :], range(len(word) - 3, len(word) + 4)
    alike = [
        name for name in names if len(name) in lengths and (name.startswith(head) or name.endswith(tail))
    ]
    return nlargest(_SHORTLIST, alike[-512:], key=lambda name: _shared_ends(name, word))


def _shared_ends(a: str, b: str) -> int:
    pairs = zip(a, b, strict=False), zip(reversed(a), reversed(b), strict=False)
    return sum(len(list(takewhile(bool, starmap(eq, side)))) for side in pairs)
