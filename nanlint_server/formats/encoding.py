"""Bytes to text and back, however a file was saved. Line ends are never touched.

The detector is chardet, which proves that a text is not UTF-8 before it guesses. charset-normalizer starts
sooner, but goes by looks, and takes some valid UTF-8 for a code page.
"""

import re
from typing import NamedTuple

from nanlint_server.errors import NanlintError

# Each of these writes back the very bytes that it read. A graph has too few letters to tell code pages
# apart, and not all of them do that, so a comment in another one reads wrongly and is kept.
_CODECS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
)
_MARK = re.compile("\ufeff|ï»¿")  # the second is UTF-8's, in a file that went on in a code page


class Encoding(NamedTuple):
    name: str = "utf-8"
    mark: str = ""  # the byte-order mark, as this codec reads it

    def encode(self, text: str) -> bytes:
        text = self.mark + text
        try:
            return text.encode(self.name, _errors(self.name))
        except UnicodeEncodeError as error:
            raise NanlintError(f"{self.name} cannot hold the character {text[error.start]!a}") from None


def decode(data: bytes) -> tuple[str, Encoding]:
    """The text without its byte-order mark, and the encoding that turns it into `data` again."""
    import chardet

    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=_CODECS,
        no_match_encoding="utf-8",
        prefer_superset=False,
        compat_names=False,
    )
    name = _for_writing(found["encoding"], data)
    try:
        text = data.decode(name, _errors(name))
    except UnicodeDecodeError as error:
        raise NanlintError(
            f"the {name.upper()} text is damaged or cut short at byte {error.start:,}"
        ) from None
    mark = marked[0] if (marked := _MARK.match(text)) else ""
    return text[len(mark) :], Encoding(name, mark)


def _for_writing(name: str | None, data: bytes) -> str:
    """The codec that leaves the mark to us: Python's `utf-16` writes this machine's byte order."""
    if name in ("utf-16", "utf-32"):
        return name + ("-le" if data[0] == 0xFF else "-be")
    return "utf-8" if name in (None, "ascii", "utf-8-sig") else str(name)


def _errors(name: str) -> str:
    return "surrogateescape" if name == "utf-8" else "strict"
