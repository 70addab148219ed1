"""Turns a path, or the bytes of standard input, into something to parse. Every failure is a NanlintError."""

import io
import os
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np

from nanlint_server import limits
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.formats import detection
from nanlint_server.formats.atomic import replacing, settle
from nanlint_server.formats.encoding import Encoding, decode
from nanlint_server.formats.mapping import Content, map_of
from nanlint_server.formats.onnx_binary.serialized import (
    ONNX_JSON,
    ONNX_TEXTPROTO,
    SERIALIZED_EXTENSIONS,
    SerializedOnnx,
    serialized_for,
    starts_as_model,
)
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.raw import Piece, size_of, write_parts
from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.formats.rlxmodel.syntax import RLXMODEL
from nanlint_server.formats.syntax import Parsed, Syntax
from nanlint_server.formats.weights import Weights, version_from, version_of
from nanlint_server.words import counted

EXTENSIONS: dict[str, Syntax] = {
    ".onnxtxt": ONNX_TEXT,
    ".onnxtext": ONNX_TEXT,
    ".rlx": RLX,
    ".rlxmodel": RLXMODEL,
    ".onnx": ONNX_BINARY,
    ".onnxjson": ONNX_JSON,
}
_HEAD = 4096


@dataclass(eq=False)
class SourceFile:
    name: str  # as messages give it
    path: Path | None  # None for standard input
    syntax: Syntax
    text: str = ""  # without a byte-order mark; empty for a binary
    encoding: Encoding = field(default_factory=Encoding)
    binary: Parsed | None = None  # also of protobuf text and JSON, which spell one
    content: Content = field(default=b"", repr=False)  # of a binary, whose large tensors are views of it
    status: os.stat_result | None = None  # of the file when it was mapped
    parts: Sequence[Piece] = field(default=(), repr=False)  # of a binary, as it is to be written
    as_text: "SourceFile | None" = field(default=None, repr=False)  # see `binary_text.py`
    is_in_memory: bool = False  # a caller's `ModelProto`

    def parse(self) -> Parsed:
        return self.binary or self.syntax.parse(self.text)

    @property
    def shows_binary(self) -> bool:
        """Whether this is the text in which an editor shows the binary at `path`."""
        return not self.binary and names_binary(self.path)

    @property
    def settings_path(self) -> Path | None:
        """Where the search for its settings starts. A model in memory has those of the working folder."""
        return Path(self.name) if self.is_in_memory else self.path

    def parse_whole(self) -> Parsed:
        """Refuses a file of which a part could not be read."""
        parsed = self.parse()
        if parsed.problems:
            rule, span, message, *_ = parsed.problems[0]
            line = f":{parsed.lines.line_of(span.start) + 1}" if span else ""
            more = f" (and {counted(len(parsed.problems) - 1, 'more error')})" * (len(parsed.problems) > 1)
            raise NanlintError(f"{self.name}{line}: {rule}: {message}{more}")
        if not parsed.models:
            raise NanlintError(f"{self.name} holds no graph")
        return parsed

    def naming_errors(self) -> AbstractContextManager[None]:
        return prefixed(f"{self.name}:")

    @cached_property
    def weights(self) -> Weights | None:
        return Weights(self.path.parent, model=self.path) if self.path else None

    def check_unchanged(self) -> None:
        """A map shows what is written over its file, so weights that were read from it may be a mix."""
        if self.status and self.path and self.path.exists():
            old, new = self.status, self.path.stat()
            if os.path.samestat(old, new) and (old.st_size, old.st_mtime_ns) != (
                new.st_size,
                new.st_mtime_ns,
            ):
                raise NanlintError(f"{self.name} changed while it was being read, so nothing was written")

    def with_text(self, text: str) -> "SourceFile":
        """This file itself, if that is its text."""
        return self if text == self.text else self.with_changes(text=text)

    def with_changes(self, **fields: Any) -> "SourceFile":
        """Another version of the file. It shares the weights, so that they are not read and scanned again."""
        other = replace(self, **fields)
        other.weights = self.weights
        return other

    def encoded(self) -> Sequence[Piece]:
        """The file's bytes, in the encoding that it had."""
        return self.parts or [self.encoding.encode(self.text)]

    def save(self, fixed: "SourceFile") -> None:
        """Puts a later version in the file's place."""
        if self.path is None:
            raise NanlintError(f"{self.name} is no file, so it cannot be saved")
        parts = fixed.encoded()
        if size_of(parts) > limits.BINARY_BYTES:
            raise NanlintError(f"{self.name} would be larger than a binary can be, so it was left as it is")
        self._check_on_disk(self.path)
        with replacing(self.path) as file:
            write_parts(file, parts)
            settle(file)
            self._check_on_disk(self.path)  # writing weights takes a while

    def _check_on_disk(self, path: Path) -> None:
        if self.status:
            is_same = version_of(path) == version_from(self.status)
        else:
            is_same = False
            with suppress(OSError):
                is_same = path.read_bytes() == (
                    self.content if self.parts else self.encoding.encode(self.text)
                )
        if not is_same:
            raise NanlintError(f"{self.name} changed after it was read, so it was left as it is")


def syntax_for(path: str | PurePath) -> Syntax | None:
    """The format that the extension names, in any letter case."""
    return EXTENSIONS.get(PurePath(path).suffix.lower())


def is_graph_file(path: str) -> bool:
    """For a search. Other programs share the extensions of protobuf text, so there the start decides."""
    extension = os.path.splitext(path)[1].lower()
    if SERIALIZED_EXTENSIONS.get(extension) is ONNX_TEXTPROTO and os.path.isfile(path):
        with suppress(OSError, NanlintError), open(path, "rb") as file:
            return starts_as_model(decode(file.read(_HEAD))[0])
    return extension in EXTENSIONS


def names_binary(path: Path | None) -> bool:
    return path is not None and syntax_for(path) is ONNX_BINARY


def sniff(text: str) -> Syntax:
    """The format of text that has no extension."""
    if detection.is_rlx(text):
        return RLXMODEL if detection.rlx_types(text) == (False, True) else RLX
    return RLXMODEL if detection.is_rlxmodel(text) else ONNX_TEXT


def wrong_kind(text: str, syntax: Syntax) -> str | None:
    """What the text is, as words that follow "is", if it is plainly not in this syntax."""
    if kind := detection.foreign_language(text) or detection.newer_rlxmodel(text):
        return kind
    if syntax is RLXMODEL:
        # A graph with no header above it may be half typed.
        is_rlx = detection.is_rlx(text) and detection.rlx_types(text) == (True, False)
    elif detection.is_rlxmodel(text) or (syntax is not RLX and sniff(text) is RLXMODEL):
        return "an RLX model; give it the extension .rlxmodel"
    else:
        is_rlx = syntax is not RLX and detection.is_rlx(text)
    if is_rlx:
        return "RLX text; give it the extension .rlx"
    if syntax is not ONNX_TEXT and detection.is_onnx_text(text):
        return "ONNX text; give it the extension .onnxtxt"
    return detection.foreign_text(text)


def read_source(path: str | os.PathLike[str], may_map: bool = True, name: str = "") -> SourceFile:
    """A file in the format of its extension. Under any other extension, the content decides.

    A process that must outlive the file's next version may not map it: reading a map whose file has shrunk
    kills the process, and Windows lets nobody replace a mapped file.
    """
    name, file = name or os.fspath(path), Path(path)
    try:
        mode = file.stat().st_mode
        if stat.S_ISDIR(mode):
            raise NanlintError(f"{name} is a folder, not a file")
        # A pipe from the shell has no extension. One that a folder holds would never end.
        if not stat.S_ISREG(mode) and syntax_for(file):
            raise NanlintError(f"{name} is not a regular file")
        with file.open("rb") as stream:
            return read_stream(stream, name, file, may_map)
    except (OSError, ValueError) as error:
        raise NanlintError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def read_stream(
    stream: BinaryIO, name: str = "-", path: Path | None = None, may_map: bool = True
) -> SourceFile:
    """The format is that of `name`'s extension, else of the content. Weights are sought beside `path`."""
    syntax = syntax_for(name)
    head = stream.read(_HEAD)
    if kind := detection.foreign_binary(head):
        raise NanlintError(f"{name} is {kind}")
    if detection.is_onnx_binary(head):
        if syntax not in (None, ONNX_BINARY):
            raise NanlintError(f"{name} is an ONNX binary; give it the extension .onnx")
        syntax = ONNX_BINARY
    if syntax is ONNX_BINARY:
        limit, what = limits.BINARY_BYTES, "an ONNX binary, whose weights can be external"
        mapped = map_of(stream) if may_map else None
        status = os.fstat(stream.fileno()) if mapped else None
        data = mapped if mapped and len(mapped) <= limit else _whole(stream, head, name, limit, what)
        return SourceFile(
            name,
            path,
            syntax,
            binary=_parse_binary(data, name),
            content=data,
            status=status,
            parts=[np.frombuffer(data, np.uint8)],
        )
    text, encoding = _decode(_whole(stream, head, name, limits.TEXT_BYTES, "text"), name)
    if serialized := _serialized(text, name):
        with prefixed(name):
            data = serialized.to_binary(text)
            parsed = serialized.read(data)
            parsed.unread_settings = [each for each in serialized.comments(text) if "nanlint:" in each]
            return SourceFile(name, path, serialized, text, encoding, parsed, data)
    syntax = syntax or sniff(text)
    if kind := wrong_kind(text, syntax):
        raise NanlintError(f"{name} is {kind}")
    if detection.is_binary_data(text):
        raise NanlintError(f"{name} is binary data, not text")
    if detection.is_unmarked_wide_text(text):
        raise NanlintError(f"{name} looks like UTF-16 with no byte-order mark; save it with one, or as UTF-8")
    return SourceFile(name, path, syntax, text, encoding)


def _serialized(text: str, name: str) -> SerializedOnnx | None:
    """The format of a text that is protobuf's. Its extension decides only where its content tells nothing."""
    named = serialized_for(name)
    if syntax_for(name) and not named:
        return None
    if detection.is_json(text) or detection.is_protobuf_text(text):
        return ONNX_JSON if detection.is_json(text) else ONNX_TEXTPROTO
    if named and not (wrong_kind(text, ONNX_BINARY) or detection.is_binary_data(text)):
        return named
    return None


def _whole(stream: BinaryIO, head: bytes, name: str, limit: int, what: str) -> bytes:
    too_large = NanlintError(f"{name} is larger than {round(limit / 2**20):,} MiB, the limit for {what}")
    if stream.seekable() and (size := stream.seek(0, os.SEEK_END)):
        if size > limit:
            raise too_large
        stream.seek(0)
        return stream.read(size)
    # Joining a list of pieces would hold everything twice.
    whole = io.BytesIO()
    whole.write(head)
    while whole.write(stream.read(2**20)):
        if whole.tell() > limit:
            raise too_large
    return whole.getvalue()


def _decode(data: bytes, name: str) -> tuple[str, Encoding]:
    with prefixed(f"{name}:"):
        return decode(data)


def _parse_binary(data: Content, name: str) -> Parsed:
    if not detection.is_onnx_binary(data) and (
        kind := wrong_kind(_decode(data[:_HEAD], name)[0], ONNX_BINARY)
    ):
        raise NanlintError(f"{name} is {kind}")
    with prefixed(name):
        return ONNX_BINARY.read(data)
