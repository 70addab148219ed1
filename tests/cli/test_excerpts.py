import io
import random
import subprocess
from pathlib import Path

import pytest

from nanlint_server.formats.encoding import Encoding
from nanlint_server.ir.source import Span
from nanlint_server.reports.diffs import patch
from nanlint_server.reports.excerpts import excerpt
from nanlint_server.reports.terminal import width_of


def test_the_underline_is_under_the_span_and_the_line_fits():
    chance = random.Random(0)
    for _ in range(1000):
        before, after = ("".join(chance.choices("ab \t\x1b名e\u0301", k=chance.randrange(130))) for _ in "ab")
        size, room = chance.choice([1, 5, 20, 200]), chance.randrange(50, 120)
        shown = excerpt(
            before + "X" * size + after, Span(len(before), len(before) + size), room, io.StringIO()
        )
        start = shown.text.index("X")
        assert width_of(shown.text) <= room
        assert width_of(shown.text[:start]) == shown.indent
        assert shown.text[start:][: shown.length].rstrip(".") == "X" * shown.text.count("X")
        assert size > 20 or shown.length == size
        assert shown.text.isprintable()


@pytest.mark.parametrize("name", ["plain.rlx", "a café.rlx", 'odd\n"\x1b.rlx'])
def test_patch_applies_the_diff(name):
    chance = random.Random(name)
    for encoding in [Encoding(), Encoding(mark="\ufeff"), Encoding("windows-1252")] * 10:
        end = chance.choice(["\n", "\r\n"])
        lines = [chance.choice(["}", "", "é\x0c", str(index)]) for index in range(chance.randrange(2, 40))]
        old = end.join([*lines, "x"]) + chance.choice(["", end])
        for _ in range(chance.randrange(1, 6)):
            at = chance.randrange(len(lines) + 1)
            lines[at : at + chance.randrange(2)] = chance.choices(["new", "}"], k=chance.randrange(3))
        new = end.join([*lines, "y"]) + chance.choice(["", end])
        Path(name).write_bytes(encoding.encode(old))
        subprocess.run(
            ["patch", "-sp0", "--binary", "-F0"], input=patch(name, old, new, encoding), check=True
        )
        assert Path(name).read_bytes() == encoding.encode(new)
