"""A finite mask has room in every type that it meets, and only a mask gets one."""

import numpy as np
import onnx
import pytest
from support.doubles import run_as_written
from support.linting import complete, fixed, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

INF, LOWEST = "float16 {31744}", "float {-3.4028235e38}"
TO_HALF = "c = Cast<to = 10>(k); f = Cast<to = 10>(pad); b = Mul(f, c)"
MASKS = {
    "cast to half": (LOWEST, f"{TO_HALF}; s = Add(h, b)"),
    "an Inf that is cast to half": ("float {-inf}", f"{TO_HALF}; s = Add(h, b)"),
    "added twice": (LOWEST, f"{TO_HALF}; a = Add(h, b); s = Add(a, b)"),
    "added six times": (LOWEST, f"{TO_HALF}; s = Sum(h, b, b, b, b, b, b)"),
    "scaled": (LOWEST, f"{TO_HALF}; e = Constant<value = float16 {{18432}}>(); a = Add(h, b); s = Mul(a, e)"),
    "stored in half": (INF, "c = Cast<to = 1>(k); f = Cast<to = 1>(pad); b = Mul(f, c); s = Sub(x, b)"),
    "in bfloat16": (LOWEST, f"{TO_HALF.replace('10', '16')}; w = Cast<to = 1>(b); s = Add(x, w)"),
}


def graph(literal, body, ending="p = Softmax(s); y = Cast<to = 1>(p)"):
    lines = f"k = Constant<value = {literal}>(); h = Cast<to = 10>(x); {body}; {ending}".replace("; ", "\n")
    return complete(f"g (float[2,4] x, bool[2,4] pad) => (float[?,?] y) {{\n{lines}\n}}")


def faults(report):
    return [each for each in report.findings if each.severity != "hint" and "non-finite" in each.rule]


@pytest.mark.parametrize("name", MASKS)
def test_it_hides_its_scores_and_leaves_a_hidden_row_finite(name):
    report = lint(graph(*MASKS[name]))
    (finding,) = faults(report)
    assert "finite mask" in finding.fixes[-1].title
    after = fixed(report, finding, -1)
    feeds = {"x": np.array([[-30, -30, 90, 90], [-2000] * 4]), "pad": np.array([[0, 0, 1, 1], [1] * 4])}
    (weights,) = run_as_written(onnx.parser.parse_model(after), feeds)
    assert weights.tolist() == [[0.5, 0.5, 0, 0], [0.25] * 4]
    assert faults(lint(after)) == []


@pytest.mark.parametrize(("dtype", "inf"), [("float", "-inf"), ("float16", "64512")])
@pytest.mark.parametrize("count", [2, 7, 100])
def test_a_sum_of_masks_is_finite_or_still_reported(dtype, inf, count):
    elements = ", ".join([inf] * count)
    row = f"{dtype}[{count + 1}]"
    text = complete(f"""g ({row} x) => ({dtype} y) <{row} w = {{{elements}, 0}}> {{
      a = Add(x, w)  y = ReduceSum<keepdims = 0>(a)
    }}""")
    after = fix_text(text, ONNX_TEXT, Settings(), unsafe=True)
    (total,) = run_as_written(onnx.parser.parse_model(after.text), {"x": -np.ones(count + 1)})
    assert np.isfinite(total) == (faults(after.report) == []) == ((dtype, count) != ("float16", 100))


@pytest.mark.parametrize(
    ("literal", "body"),
    [
        ("float[4] {0.5, inf, 0.2, 0.1}", "s = Add(x, k)"),
        ("float[4] {0, -inf, 0, 0}", "s = Mul(x, k)"),
        ("float[4] {0.5, -inf, 0.2, 0.1}", "s = Mul(x, k)"),
        ("float {inf}", "s = Mul(x, k)"),
        ("float[4] {0, -inf, nan, 0}", "s = Add(x, k)"),
        ("float[4,1] {0, 0, 0, -inf}", "s = MatMul(x, k)"),
        ("float[4] {0, 0, 0, -inf}", "a = Add(x, k); s = Mul(a, a)"),
    ],
)
@pytest.mark.parametrize("ending", ["y = Softmax(s)", "y = Identity(s)"])
def test_a_weight_gets_no_made_up_value(literal, body, ending):
    report = lint(graph(literal, body, ending))
    assert not any("mask value" in fix.title for each in report.findings for fix in each.fixes)
    assert fix_text(report.parsed.text, ONNX_TEXT, Settings(select={"non-finite-literal"}), True).count == 0
