"""Small pieces of wording that reports share."""

import re
import textwrap
from collections.abc import Sequence

# Controls, line and paragraph separators, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """A user's text on one line, with whatever a terminal would act on written as an escape."""
    return text if text.isprintable() else _UNSAFE.sub(lambda found: ascii(found.group())[1:-1], text)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def wrapped(text: str, width: int, indent: int = 0) -> list[str]:
    """`plain` text as lines. Words stay whole, so that a name or a `file:line` can be copied or clicked."""
    first, rest = " " * indent, " " * (indent + 2)
    return textwrap.wrap(
        plain(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def listed(items: Sequence[str], most: int = 3) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
