"""Settings in comments, and fixes in bulk."""

import pytest
from support.linting import check, complete, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir.source import apply_edits
from nanlint_server.lint.fixing import fix_text, suppression
from nanlint_server.settings.model import Settings

HEAD = "g (float[2,3] x, float[2,1] k) => (float[2,3] y) <float zero = {0}>"


def test_ignore_covers_its_line_or_the_next():
    check(f"""{HEAD} {{
        a = Add(x, k)  # nanlint: ignore broadcast-needs-expand
        b = Add(a, k)  # expect: broadcast-needs-expand
        # nanlint: ignore broadcast-outer, broadcast-needs-expand
        # a remark in between

        c = Add(b,
                k)
        y = Add(c, k)  # expect: broadcast-needs-expand
    }}""")


@pytest.mark.parametrize("whole_file", [False, True])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_suppression_silences_its_finding(whole_file, line_end):
    report = lint(f"{HEAD} {{\n  a = Add(x, k)\n  y = Add(a, k)\n}}\n".replace("\n", line_end))
    text = apply_edits(report.parsed.text, [suppression(report, report.findings[0], whole_file)])
    assert [finding.value for finding in lint(text).findings] == ([] if whole_file else ["y"])
    assert text.count("\n") == text.count(line_end)


@pytest.mark.parametrize(
    ("comment", "words"),
    [
        ("range x 2 1", "reversed"),
        ("range x 0 many", "not a number"),
        ("range xx 0 1", "did you mean `x`"),
        ("ignore broadcast-needs-expnad", "did you mean `broadcast-needs-expand`"),
        ("precison f16", "did you mean `precision`"),
    ],
)
def test_a_bad_comment_is_reported_on_its_own_line(comment, words):
    report = check(f"\n# nanlint: {comment}  # expect: bad-setting\n{HEAD} {{ y = Relu(x) }}")
    assert words in report.findings[0].message


def test_a_comment_inside_a_string_is_text():
    assert lint(f'{HEAD} {{ ["# nanlint: nonsense"] y = Relu(x) }}').findings == []


def test_bulk_fixing_applies_unsafe_fixes_only_when_asked():
    text = complete(
        f"{HEAD} {{\r\n\ta = Add(x, k)  # why\r\n\tb = Neg(a) c = Add(b, k)\r\n\ty = Div(a, zero)\r\n}}\r\n"
    )
    safe, unsafe = (fix_text(text, ONNX_TEXT, Settings(), flag) for flag in (False, True))
    assert [finding.rule for finding in safe.report.findings] == ["always-non-finite"]
    assert unsafe.report.findings == []
    assert "\tk_expanded = Expand (k, a_shape)\r\n\ta = Add(x, k_expanded)  # why\r\n" in safe.text
    assert "Neg" not in safe.text and safe.text.count("\n") == safe.text.count("\r\n")


def test_a_fix_keeps_an_ignore_comment_next_to_its_statement():
    text = complete(f"{HEAD} {{\n z = Mul(k, zero)\n # nanlint: ignore always-non-finite\n y = Div(x, z)\n}}")
    after = fix_text(text, ONNX_TEXT, Settings(), unsafe=False)
    assert (after.count, after.report.findings) == (1, [])
