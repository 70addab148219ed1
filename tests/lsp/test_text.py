"""The text buffer and the framing, against slow and obvious versions of both."""

import random
import re

import pytest
from lsprotocol.types import Position
from support.lsp_client import framed

from nanlint_server.ir.source import Span
from nanlint_server.lsp.framing import MessageSplitter
from nanlint_server.lsp.text import Text

PIECES = ["a", "bc", " ", "\n", "\r", "\r\n", "é", "€", "😋", "\u2028", "\x0c", "\x85"]
WIDTHS = {"utf-8": 1, "utf-16": 2, "utf-32": 4}


def position(string, offset, encoding):
    starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", string))]
    line = max(index for index, start in enumerate(starts) if start <= offset)
    codec = encoding if encoding == "utf-8" else f"{encoding}-le"
    return {"line": line, "character": len(string[starts[line] : offset].encode(codec)) // WIDTHS[encoding]}


@pytest.mark.parametrize("encoding", WIDTHS)
def test_positions_after_random_edits(encoding):
    rng = random.Random(1)
    string, text = "", Text.of("", encoding)
    for _ in range(400):
        start = rng.randint(0, len(string))
        end = min(start + rng.choice([0, 0, 1, 2, 9]), len(string))
        new = "".join(rng.choices(PIECES, k=rng.randint(0, 3)))
        string, text = string[:start] + new + string[end:], text.replaced(Span(start, end), new)
        assert text.string == string
        offsets = [offset for offset in range(len(string) + 1) if string[offset - 1 : offset + 1] != "\r\n"]
        expected = [position(string, offset, encoding) for offset in offsets]
        assert text.positions(offsets) == Text.of(string, encoding).positions(offsets) == expected
        assert [text.offset(Position(**each)) for each in expected] == offsets


def test_a_position_past_an_end_means_that_end():
    text = Text.of("😋b\r\nab", "utf-16")
    assert [text.offset(Position(*each)) for each in [(0, 9), (1, 9), (7, 0), (0, 1)]] == [2, 6, 6, 0]


def test_a_byte_that_is_not_utf8_is_one_column():
    text = Text.of(b"caf\xe9 x".decode(errors="surrogateescape"), "utf-8")
    assert text.positions([5]) == [{"line": 0, "character": 5}]


@pytest.mark.parametrize("size", [1, 7, 4096])
def test_bodies_do_not_depend_on_how_the_stream_is_cut(size):
    bodies = [b'{"a":"Content-Length: 3\\r\\n"}', b"", "é".encode() * 2000]
    stream = b"Content-Type: x\r\ncontent-length:2\r\nOther: y\r\n\r\n{}" + b"".join(map(framed, bodies))
    splitter = MessageSplitter()
    found = [body for at in range(0, len(stream), size) for body in splitter.feed(stream[at : at + size])]
    assert found == [b"{}", *bodies]
