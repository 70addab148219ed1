"""A finite mask has room in every type that it meets, and only a mask gets one."""

import numpy as np
import onnx
import pytest
from support.doubles import run_as_written
from support.linting import complete, fixed, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.rules import masks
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


@pytest.mark.parametrize(
    "body",
    [
        f"{TO_HALF}; d = Add(b, b); s = Add(h, d)",
        f"{TO_HALF}; t = Constant<value = float16 {{11387}}>(); a = Add(h, b); s = Div(a, t)",
        f"{TO_HALF}; l = Constant<value = {LOWEST}>(); e = Cast<to = 10>(l); g = Mul(f, e); s = Sum(h, b, g)",
    ],
)
def test_masks_that_would_overflow_float32_too_are_made_finite(body):
    after = fix_text(graph(LOWEST, body), ONNX_TEXT, Settings(), unsafe=True)
    feeds = {"x": np.full((2, 4), -30), "pad": np.array([[0, 0, 1, 1], [1] * 4])}
    (weights,) = run_as_written(onnx.parser.parse_model(after.text), feeds)
    assert weights.tolist() == [[0.5, 0.5, 0, 0], [0.25] * 4]


@pytest.mark.parametrize("count", [2, 5, 12, 50])
@pytest.mark.parametrize("chained", [False, True])
def test_masks_of_many_literals_share_the_room(count, chained):
    names = [f"w{index}" for index in range(count)]
    literals = ", ".join(f"float16[2] {name} = {{64512, 0}}" for name in names)
    steps = [f"a{index + 1} = Add(a{index}, {name})" for index, name in enumerate(names)]
    body = f"{' '.join(steps)} y = Identity(a{count})" if chained else f"y = Sum(a0, {', '.join(names)})"
    text = complete(f"g (float16[2] a0) => (float16[2] y) <{literals}> {{ {body} }}")
    after = fix_text(text, ONNX_TEXT, Settings(), unsafe=True)
    (total,) = run_as_written(onnx.parser.parse_model(after.text), {"a0": -np.ones(2)})
    assert np.isfinite(total).all() or (count > 5 and faults(after.report))


def test_the_walks_from_many_masks_grow_in_step_with_the_graph(monkeypatch):
    def steps(count):
        literals = ", ".join(f"float[2] w{index} = {{-inf, 0}}" for index in range(count))
        joins = "\n".join(f"a{index + 1} = Concat<axis = 0>(a{index}, w{index})" for index in range(count))
        calls, walk = [], masks._carriers_after
        with monkeypatch.context() as patch:
            patch.setattr(masks, "_carriers_after", lambda *args: calls.append(0) or walk(*args))
            report = lint(f"g (float[2] a0) => (float[?] y) <{literals}> {{ {joins} y = Softmax(a{count}) }}")
            edits = [report.edits(fix) for finding in report.findings for fix in finding.fixes]
        assert any(edits)
        return len(calls)

    assert steps(900) < 4 * steps(300)


@pytest.mark.parametrize(
    "body",
    [
        "s = Div(zero, zero) q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        "s = Sqrt(minus) d = DequantizeLinear(bytes, s) y = Mul(x, d)",
        "s = Reciprocal(zero) d = DequantizeLinear(bytes, s) y = Add(x, d)",
        "n = ReduceL2(zeros) w = Div(zeros, n) y = Mul(x, w)",
        "n = ReduceL2(zeros) w = Div(zeros, n) e = Expand(w, square) y = MatMul(x, e)",
    ],
)
def test_a_computed_weight_gets_no_made_up_value(body):
    constants = "float zero = {0}, float minus = {-1}, float[2] zeros = {0, 0}, int8 z = {0}"
    constants += ", int8[2] bytes = {3, 4}, int64[2] square = {2, 2}"
    (finding,) = faults(lint(f"g (float[2] x) => (float[2] y) <{constants}> {{ {body} }}"))
    assert finding.fixes == () and "no value can be made up" in finding.hint
