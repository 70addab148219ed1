"""Bytes to text and back, however a file was saved. Line ends are never touched."""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

from nanlint_server.errors import NanlintError

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_LEGACY = "windows-1252"
# As browsers read it: the five bytes that the code page leaves out stand for themselves. So a file in
# any other code page is written back byte for byte, although its comments read wrongly.
_LEGACY_CHARACTERS = "".join(bytes([byte]).decode(_LEGACY, "ignore") or chr(byte) for byte in range(256))
_LEGACY_BYTES = codecs.charmap_build(_LEGACY_CHARACTERS)
_FIRST_CHARACTER = re.compile(r"[\t\n\r -~]")
_DECODED_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


class Encoding(NamedTuple):
    name: str = "utf-8"
    bom: bool = False

    def encode(self, text: str) -> bytes:
        text = "\ufeff" * self.bom + text
        try:
            if self.name == _LEGACY:
                return codecs.charmap_encode(text, "strict", _LEGACY_BYTES)[0]
            return text.encode(self.name, _errors(self.name))
        except UnicodeEncodeError as error:
            raise NanlintError(f"{self.name} cannot hold the character {text[error.start]!a}") from None


def decode(data: bytes) -> tuple[str, Encoding]:
    """The text without its byte-order mark, and the encoding that turns it into `data` again."""
    for name in (*_WIDE, "utf-8"):
        if data.startswith("\ufeff".encode(name)):
            try:
                return data.decode(name, _errors(name))[1:], Encoding(name, bom=True)
            except UnicodeDecodeError as error:
                raise NanlintError(
                    f"the {name.upper()} text is damaged or cut short at byte {error.start:,}"
                ) from None
    if b"\0" in data[:2]:
        for name in _WIDE:
            with suppress(UnicodeDecodeError):
                if _FIRST_CHARACTER.match(data[:4].decode(name, _errors(name))):
                    return data.decode(name, _errors(name)), Encoding(name)
    with suppress(UnicodeDecodeError):
        return data.decode(), Encoding()
    # UTF-8 with a line pasted in from elsewhere keeps its names. Each stray byte is one character.
    text = data.decode(errors="surrogateescape")
    if _DECODED_BEYOND_ASCII.search(text):
        return text, Encoding()
    return data.decode("latin-1").translate(_LEGACY_CHARACTERS), Encoding(_LEGACY)


def _errors(name: str) -> str:
    return "surrogatepass" if name in _WIDE else "surrogateescape"
