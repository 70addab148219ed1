"""The comments at the end of a text that hold what ONNX's syntax cannot: original names and details.

A line is one JSON object. Doc strings and metadata follow, deflated: an exporter's stack traces are many
times the size of its graph, and every keystroke would pay for them.
"""

import binascii
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.ir.details import Details
from nanlint_server.ir.source import Span

VERSION = 1
# A `value` line gives a value's original name. The others are about a statement, or about a part of one.
KINDS = ("value", "node", "input", "output", "type", "initializer", "attribute", "tensor", "graph", "model")

_MARK = "# nanlint-details "
_TITLE = "original names, doc strings and metadata, which `nanlint convert` puts back"
_VERSION = re.compile(rf"{_MARK}(\d{{1,9}})")
_LINE = re.compile(r"^[ \t]*# (?:(\{[^\r\n]*)|packed (\S*))", re.MULTILINE)
_COMMENTS = re.compile(r"(?:\s*+#[^\n]*+)*+\s*+")
_PACKED_WIDTH = 100

# The names that lead to a thing: its function, each node and attribute that holds its graph, and its own.
Place = tuple[str, ...]


class DetailLine(NamedTuple):
    kind: str
    place: Place
    name: str = ""  # the original one, where the text has another or none
    details: int | None = None  # an index into the packed list

    def printed(self) -> str:
        fields: dict[str, object] = {self.kind: self.place[0] if len(self.place) == 1 else self.place}
        fields |= {"name": self.name} if self.name else {}
        fields |= {"details": self.details} if self.details is not None else {}
        # A name must not be able to spell a `# nanlint:` comment.
        return json.dumps(fields).replace("#", r"\u0023")


def print_block(lines: Sequence[DetailLine], details: Sequence[Details]) -> str:
    if not lines:
        return ""
    packed = (
        binascii.b2a_base64(zlib.compress(json.dumps(details).encode()), newline=False).decode()
        if details
        else ""
    )
    rows = [
        f"{_MARK}{VERSION}: {_TITLE}",
        *(f"# {line.printed()}" for line in lines),
        *(f"# packed {packed[at : at + _PACKED_WIDTH]}" for at in range(0, len(packed), _PACKED_WIDTH)),
    ]
    return "\n" + "\n".join(rows) + "\n"


class DetailsBlock:
    """Read only when it is asked for. Raises NanlintError for one that is damaged, or too new."""

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def found_in(cls, text: str, old: "DetailsBlock | None") -> "DetailsBlock | None":
        """It runs to the end of the text. An equal old one is kept, with all that was read of it."""
        if old and text.endswith(old.text) and text.endswith("\n", 0, len(text) - len(old.text)):
            return old
        start = text.rfind(f"\n{_MARK}")
        return cls(text[start + 1 :]) if start >= 0 else None

    @cached_property
    def is_alone(self) -> bool:
        """Whether nothing else stands among its lines, so that the parser need not look at them."""
        return "nanlint:" not in self.text and _COMMENTS.fullmatch(self.text) is not None

    @staticmethod
    def owns(comment: str) -> bool:
        """Somebody may have typed others among its lines."""
        return comment.startswith(_MARK) or _LINE.match(comment) is not None

    @cached_property
    def lines(self) -> list[tuple[Span, DetailLine]]:
        """Each with the place of its JSON in the block."""
        version = _VERSION.match(self.text)
        if not version or int(version[1]) != VERSION:
            found = f"has version {version[1]}" if version else "has no version"
            raise NanlintError(
                f"its `nanlint-details` block {found}, and this nanlint reads version {VERSION}"
            )
        return [(Span(*each.span(1)), _line(each[1])) for each in _LINE.finditer(self.text) if each[1]]

    @cached_property
    def original_names(self) -> dict[str, str]:
        return {line.place[-1]: line.name for _, line in self.lines if line.kind == "value" and line.name}

    @cached_property
    def spellings(self) -> list[tuple[str, str]]:
        """A value's name in the text, with its original one or its node's. A damaged block has none."""
        with suppress(NanlintError):
            named = (line for _, line in self.lines if line.name and line.place)
            return [(line.place[-1], line.name) for line in named if line.kind in ("value", "node")]
        return []

    def with_details(self) -> Iterator[tuple[DetailLine, Details | None]]:
        try:
            details = self._unpacked() if any(line.details is not None for _, line in self.lines) else []
            for _, line in self.lines:
                yield line, None if line.details is None else details[line.details]
        except (ValueError, TypeError, IndexError, RecursionError, zlib.error):
            raise NanlintError(_damaged("its `packed` lines do not unpack")) from None

    def _unpacked(self) -> list[Details]:
        packed = "".join(each[2] or "" for each in _LINE.finditer(self.text))
        # What is cut off at the limit is no JSON.
        listed = json.loads(zlib.decompressobj().decompress(binascii.a2b_base64(packed), limits.TEXT_BYTES))
        return [
            Details(
                _string(doc), tuple((_string(k), _string(v)) for k, v in pairs), tuple(map(_string, rest))
            )
            for doc, pairs, rest in listed
        ]


def _line(text: str) -> DetailLine:
    try:
        fields = json.loads(text)
        (kind,) = fields.keys() & KINDS
        place, details = fields[kind], fields.get("details")
        names = tuple(map(_string, [place] if isinstance(place, str) else place))
        if (kind == "value" and not names) or not (details is None or type(details) is int):
            raise ValueError
        return DetailLine(kind, names, _string(fields.get("name", "")), details)
    except (ValueError, TypeError, RecursionError):
        raise NanlintError(_damaged(f"cannot read `{text[:80]}`")) from None


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _damaged(cause: str) -> str:
    return (
        f"its `nanlint-details` block is damaged: {cause}. Undo that edit, or delete the block and lose "
        "the original names and metadata"
    )
