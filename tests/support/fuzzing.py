"""Mutates ONNX text, and says what must hold for any text at all."""

import re

import onnx

from nanlint_server.formats.files import sniff
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir.source import apply_edits
from nanlint_server.lint.linter import Linter
from nanlint_server.ops.schemas import ops_at
from nanlint_server.settings.model import Settings
from support.files import CASES, ROOT

SEEDS = [
    path.read_text()
    for path in (*sorted(CASES.glob("*.onnxtxt")), ROOT / "tests" / "support" / "tour.onnxtxt")
]
PIECES = [
    *'()[]{}<>,=:"#@?.-\\\n\r\t \u2028\U0001f600\0',
    *["=>", "\r\n", "float", "int64", "float16", "bool", "seq(", '""', "x", "y"],
    *["0", "1", "-1", "2", "3", "1e39", "inf", "-inf", "nan", str(2**63 - 1), str(-(2**63)), str(2**32)],
    *["axis = 9", "<axis = -2>", "<keepdims = 0>", "# nanlint: precision f16\n"],
]
_TOKEN = re.compile(r'"[^"\n]*"|-?[\w.]+|\S')
_OP = re.compile(r"(?<== )[A-Z]\w+")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\w.+-]*")
_NUMBERS = [piece for piece in PIECES if re.fullmatch(r"-?\d+", piece)]


def mutated(generator, text):
    """One small change: to characters, to a token, to a number, to an op's name or to a line."""
    kind, at = generator.randrange(8), generator.randrange(len(text) + 1)
    if kind == 0:
        return text[:at] + generator.choice(PIECES) + text[at:]
    if kind == 1:
        return text[:at] + text[at + generator.choice([1, 1, 2, 7, 40]) :]
    if kind == 2:
        lines = text.split("\n")
        lines.insert(generator.randrange(len(lines)), generator.choice(lines))
        return "\n".join(lines)
    pattern = {3: _OP, 4: _OP, 5: _NUMBER}.get(kind, _TOKEN)
    places = list(pattern.finditer(text))
    if not places:
        return text
    choices = {_OP: ops_at(20), _NUMBER: _NUMBERS}.get(pattern) or [*PIECES, *(place[0] for place in places)]
    place = generator.choice(places)
    return text[: place.start()] + generator.choice(choices) + text[place.end() :]


def accepted_by_onnx(text):
    try:
        onnx.parser.parse_model(text)
    except Exception:
        return False
    return True


def holds_for(text, linter=None, syntax=None):
    """No crash, every span and edit inside the text, and no syntax error where ONNX's parser has none."""
    syntax = syntax or sniff(text)
    report = (linter or Linter()).lint(text, syntax, Settings())
    for finding in report.findings:
        assert "bug in nanlint" not in finding.message, finding.message
        edits = [edit for fix in finding.fixes for edit in report.edits(fix) or ()]
        spans = [
            finding.span,
            finding.statement,
            *(step.span for step in finding.path),
            *(e.span for e in edits),
        ]
        assert finding.span, finding
        assert all(0 <= span.start <= span.end <= len(text) for span in spans if span), finding
        for fix in finding.fixes:
            apply_edits(text, report.edits(fix) or ())
    # The NUL ends ONNX's C string, so its parser never sees the rest.
    if syntax is ONNX_TEXT and "\0" not in text and any(f.rule == "syntax" for f in report.findings):
        assert not accepted_by_onnx(text), [f.message for f in report.findings if f.rule == "syntax"]
    return report
