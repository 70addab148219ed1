"""Each stable form, in the ways that exporters spell its pattern, against onnxruntime and a float64 run."""

import re

import numpy as np
import onnx
import pytest
from support.doubles import agrees, run_as_written, run_in_double
from support.jobs import probe_text
from support.linting import complete, fixed, lint
from support.running import by_onnxruntime

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.ir.source import apply_edits
from nanlint_server.jobs.options import JobOptions
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

ORDINARY = np.random.default_rng(0).uniform(-2, 2, (3, 3, 3)).astype(np.float32)
MASK = "float[3] mask = {0, -inf, 0}"
SHIFTS = {"overflow": 100, "underflow": -120}
# `AXES(op, operand, axes)` is spelled as the opset wants it.
PATTERNS = {
    "softmax": "e = Exp(x); t = AXES(ReduceSum, e, 2); y = Div(e, t)",
    "over the middle axis": "e = Exp(x); t = AXES(ReduceSum, e, 1); y = Div(e, t)",
    "over two axes": "e = Exp(x); t = AXES(ReduceSum, e, 0 2); y = Div(e, t)",
    "over all axes": "e = Exp(x); t = ReduceSum<keepdims = 0>(e); y = Div(e, t)",
    "by the reciprocal": "e = Exp(x); t = AXES(ReduceSum, e, 2); i = Reciprocal(t); y = Mul(i, e)",
    "one over the sum": "e = Exp(x); t = AXES(ReduceSum, e, 2); i = Div(one, t); y = Mul(e, i)",
    "unsqueezed": "e = Exp(x); t = DROP(ReduceSum, e, 1); u = AXES(Unsqueeze, t, 1); y = Div(e, u)",
    "two powers": "e = Exp(x); f = Exp(x); t = AXES(ReduceSum, f, 2); y = Div(e, t)",
    "summed in double": "e = Exp(x); w = Cast<to = 11>(e); t = AXES(ReduceSum, w, 2); "
    "n = Cast<to = 1>(t); y = Div(e, n)",
    "log-sum-exp": "e = Exp(x); t = AXES(ReduceSum, e, 2); l = Log(t); y = Sub(x, l)",
    "without its axis": "e = Exp(x); t = DROP(ReduceSum, e, 0); l = Log(t); y = Sub(x, l)",
    "as one reduction": "e = Exp(x); l = AXES(ReduceLogSum, e, 1); y = Sub(x, l)",
    "of two terms": "z = Add(x, one); a = Exp(x); b = Exp(z); t = Add(a, b); y = Log(t)",
    "that broadcast": "z = AXES(ReduceMin, x, 1); a = Exp(x); b = Exp(z); t = Add(a, b); y = Log(t)",
    "both at once": "e = Exp(x); t = AXES(ReduceSum, e, 2); p = Div(e, t); l = Log(t); y = Mul(p, l)",
}


def spelled(statement, opset):
    result, _, call = statement.partition(" = ")
    if not call.startswith(("AXES", "DROP")):
        return statement
    op, operand, axes = call[5:-1].split(", ")
    listed, attributes = axes.replace(" ", ", "), ["keepdims = 0"] * call.startswith("DROP")
    if "axes" in onnx.defs.get_schema(op, opset).attributes:
        return f"{result} = {op}<{', '.join([*attributes, f'axes = [{listed}]'])}>({operand})"
    constant = f"{result}_axes = Constant<value_ints = [{listed}]>()"
    return f"{constant}\n{result} = {op}{'<keepdims = 0>' * len(attributes)}({operand}, {result}_axes)"


def graph(body, opset=20, sizes="n,3,3"):
    lines = "\n".join(spelled(statement, opset) for statement in body.split("; "))
    return complete(f"g (float[{sizes}] x) => (float[{sizes}] y) <float one = {{1}}> {{\n{lines}\n}}", opset)


def probed(text, x):
    return probe_text(text, None, ONNX_TEXT, JobOptions(inputs={"x": x}))


def assert_stable(before, x):
    result = probed(before, x)
    assert result.findings[0].fixes[0].title.startswith(("Use `", "Write the stable form"))
    after = fixed(result.report, result.findings[0])
    for fed in (x, ORDINARY):
        assert agrees(by_onnxruntime(after, {"x": fed}), run_in_double(before, {"x": fed}), share=1e-3)
    assert probed(after, x).findings == []
    assert "unused-value" not in [finding.rule for finding in lint(after).findings]


@pytest.mark.parametrize("opset", [7, 11, 13, 17, 18, 23])
@pytest.mark.parametrize("fault", SHIFTS)
@pytest.mark.parametrize("name", PATTERNS)
def test_the_maximum_is_subtracted(name, fault, opset):
    assert_stable(graph(PATTERNS[name], opset), ORDINARY + SHIFTS[fault])


@pytest.mark.parametrize(
    ("body", "shift"),
    [
        ("e = Exp(x); t = Add(one, e); y = Div(e, t)", 100),
        ("e = Exp(x); t = Add(e, one); y = Log(t)", 100),
        ("p = Sigmoid(x); y = Log(p)", -120),
        ("p = Sigmoid(x); q = Sub(one, p); y = Log(q)", 20),
        ("e = Exp(x); t = AXES(ReduceSum, e, -1); n = Shape(x); w = Expand(t, n); y = Div(e, w)", 100),
    ],
)
def test_other_forms(body, shift):
    assert_stable(graph(body), ORDINARY + shift)


SUM = "t = AXES(ReduceSum, e, 2)"
# Each row's largest score is masked, and is far above the others.
MASKED = "k = AXES(ReduceMax, x, 2); m = Less(x, k); f = Cast<to = 1>(m); z = Sub(one, one); "
MASKED += "w = Where(m, z, far); s = Add(x, w); p = Exp(s); "
CONSTANTS = "float one = {1}, float tiny = {1e-8}, float far = {150}, int64[1] i = {1}, "
CONSTANTS += "float[3,3] v = {1, -2, 0, 0.5, 3, 1, -1, 0, 2}, "
CONSTANTS += "float[3] some = {1, 0, 2}, float[3] all = {1, 3, 2}"
GENERAL = {
    "times a mask": f"{MASKED}e = Mul(p, f); {SUM}; y = Div(e, t)",
    "selected": f"{MASKED}e = Where(m, p, z); {SUM}; y = Div(e, t)",
    "filled": f"{MASKED}o = Not(m); e = Where(o, z, p); {SUM}; y = Div(e, t)",
    "masked with an epsilon": f"{MASKED}e = Mul(f, p); {SUM}; u = Add(t, tiny); y = Div(e, u)",
    "a masked logarithm": f"{MASKED}e = Mul(f, p); {SUM}; l = Log(t); y = Sub(x, l)",
    "a constant mask": f"p = Exp(x); e = Mul(p, some); {SUM}; y = Div(e, t)",
    "weights of a lower rank": f"p = Exp(x); e = Mul(all, p); {SUM}; y = Div(e, t)",
    "an epsilon": f"e = Exp(x); {SUM}; u = Add(t, tiny); y = Div(e, u)",
    "an epsilon and a reciprocal": f"e = Exp(x); {SUM}; u = Add(tiny, t); r = Reciprocal(u); y = Mul(r, e)",
    "a floor": f"e = Exp(x); {SUM}; u = Max(t, tiny); y = Div(e, u)",
    "a clip": f"e = Exp(x); {SUM}; u = Clip(t, tiny); y = Div(e, u)",
    "one more class": f"e = Exp(x); {SUM}; u = Add(t, one); y = Div(e, u)",
    "a logarithm with an epsilon": f"e = Exp(x); {SUM}; u = Add(t, tiny); l = Log(u); y = Add(x, l)",
    "attention": f"e = Exp(x); {SUM}; a = MatMul(e, v); y = Div(a, t)",
    "a weighted mean": f"e = Exp(x); {SUM}; w = Mul(e, x); a = AXES(ReduceSum, w, 2); "
    "q = Div(a, t); y = Mul(x, q)",
    "one class": f"e = Exp(x); {SUM}; a = Gather<axis = 2>(e, i); q = Div(a, t); y = Mul(x, q)",
    "one weighted class": f"p = Exp(x); e = Mul(p, all); {SUM}; a = Gather<axis = 2>(e, i); q = Div(a, t); "
    "y = Mul(x, q)",
    "a pair": "z = Transpose(x); a = Exp(x); b = Exp(z); t = Add(a, b); y = Div(a, t)",
    "one against many": f"z = AXES(ReduceMin, x, 2); a = Exp(z); e = Exp(x); {SUM}; u = Add(a, t); "
    "q = Div(a, u); y = Mul(x, q)",
    "a tanh": "z = Neg(x); a = Exp(x); b = Exp(z); d = Sub(a, b); t = Add(a, b); y = Div(d, t)",
    "log-mean-exp": "e = Exp(x); t = AXES(ReduceMean, e, 2); l = Log(t); y = Sub(x, l)",
    "a mean without its axis": "e = Exp(x); t = DROP(ReduceMean, e, 0); l = Log(t); y = Sub(x, l)",
    "summed in double": "p = Exp(x); e = Cast<to = 11>(p); t = AXES(ReduceSum, e, 2); n = Cast<to = 1>(t); "
    "u = Add(n, tiny); y = Div(p, u)",
}


def general(body, opset=20):
    used = [each for each in re.split(r"(?<=}), ", CONSTANTS) if re.search(rf"\b{each.split()[1]}[,)]", body)]
    return graph(body, opset).replace("float one = {1}", ", ".join(used))


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("name", GENERAL)
def test_any_quotient_or_logarithm_of_sums_is_shifted(name, opset):
    before = general(GENERAL[name], opset)
    result = probed(before, ORDINARY + 100)
    assert result.findings[0].fixes[0].title.startswith("Write the stable form")
    after = fixed(result.report, result.findings[0])
    onnx.checker.check_model(onnx.parser.parse_model(after), full_check=True)
    # Around -18 an epsilon is as large as the sum, and below that it is all of it.
    for x in (ORDINARY + 100, ORDINARY, ORDINARY - 18, ORDINARY - 120, ORDINARY * 100):
        assert agrees(by_onnxruntime(after, {"x": x}), run_in_double(before, {"x": x}), share=1e-3)
        assert probed(after, x).findings == []
    assert {each.rule for each in lint(after).findings if each.severity != "hint"} <= {
        "broadcast-needs-expand"
    }


@pytest.mark.parametrize("hidden", ["p = Exp(x); e = Mul(p, z)", "l = Log(z); s = Add(x, l); e = Exp(s)"])
def test_a_fully_masked_row_with_an_epsilon_stays_0(hidden):
    before = general(f"z = Sign(x); {hidden}; {SUM}; u = Add(t, tiny); y = Div(e, u)")
    x = ORDINARY + 100
    x[0, 0] = 0
    result = probed(before, x)
    (y,) = by_onnxruntime(fixed(result.report, result.findings[0]), {"x": x})
    assert agrees([y], run_in_double(before, {"x": x}), share=1e-3) and not y[0, 0].any()


def test_the_powers_are_computed_once():
    result = probed(general(GENERAL["attention"]), ORDINARY + 100)
    ops = [
        node.op_type for node in onnx.parser.parse_model(fixed(result.report, result.findings[0])).graph.node
    ]
    assert ops.count("Exp") == ops.count("ReduceMax") == 1


def test_the_logarithm_of_a_share_that_vanishes():
    before = general(
        f"e = Exp(x); {SUM}; a = Gather<axis = 2>(e, i); q = Div(a, t); l = Log(q); y = Add(x, l)"
    )
    assert_stable(before, ORDINARY * 40)


@pytest.mark.parametrize(
    "body",
    [
        f"e = Exp(x); {SUM}; n = Neg(x); u = Add(t, n); y = Div(e, u)",
        f"e = Exp(x); {SUM}; r = Sqrt(t); y = Div(e, r)",
        f"e = Exp(x); {SUM}; y = Mul(e, t)",
    ],
)
def test_what_a_shift_would_change_gets_no_fix(body):
    report = lint("# nanlint: range x 100 110\n" + general(body))
    assert [each.fixes for each in report.findings if each.rule == "always-non-finite"] == [()]


@pytest.mark.parametrize(
    "masking", ["s = Add(x, mask)", "f = Constant<value_float = -inf>(); m = IsInf(mask); s = Where(m, f, x)"]
)
def test_the_logarithm_of_a_masked_softmax_keeps_its_small_shares(masking):
    before = graph(f"{masking}; p = Softmax(s); y = Log(p)").replace("float one = {1}", MASK)
    report, feeds = lint(before), {"x": ORDINARY * 10}
    (error,) = (each for each in report.findings if each.severity == "error")
    assert error.fixes[0].title.startswith("Use `LogSoftmax`")
    assert probed(before, feeds["x"]).findings[0].fixes[0].title.startswith("Use `LogSoftmax`")
    after = fix_text(before, ONNX_TEXT, Settings(), unsafe=True).text
    (y,), (exact,) = by_onnxruntime(after, feeds), run_in_double(before, feeds)
    assert np.isfinite(y).all() and exact[..., ::2].min() < -20
    np.testing.assert_allclose(y[..., ::2], exact[..., ::2], atol=1e-4)


def test_a_half_softmax_that_is_summed_in_float():
    body = "e = Exp(x); w = Cast<to = 1>(e); t = AXES(ReduceSum, w, 2); p = Div(w, t); y = Cast<to = 10>(p)"
    before, feeds = graph(body).replace("float[", "float16["), {"x": (ORDINARY + 12).astype(np.float16)}
    result = probed(before, feeds["x"])
    assert [fix.title.split()[1] for fix in result.findings[0].fixes] == ["`Softmax`", "`e`"]
    for choice in (0, 1):
        after = onnx.parser.parse_model(fixed(result.report, result.findings[0], choice))
        assert agrees(run_as_written(after, feeds), run_in_double(before, feeds))


@pytest.mark.parametrize(
    "body",
    [
        "e = Exp(x); t = DROP(ReduceSum, e, 2); y = Div(e, t)",
        "e = Exp(x); t = DROP(ReduceSum, e, 2); u = AXES(Unsqueeze, t, 1); y = Div(e, u)",
        "e = Exp(x); t = AXES(ReduceSum, e, 2); u = Transpose(t); y = Div(e, u)",
        "e = Exp(x); t = AXES(ReduceSum, e, 2); y = Div(t, e)",
        "y = Exp(x)",
    ],
)
def test_what_only_looks_like_a_softmax_gets_no_fix(body):
    report = lint("# nanlint: range x 100 110\n" + graph(body, sizes="3,3,3"))
    assert [each.fixes for each in report.findings if each.rule == "always-non-finite"] == [()]


def test_check_offers_it_where_the_overflow_is_certain():
    report = lint("# nanlint: range x 100 110\n" + graph(PATTERNS["softmax"]))
    assert lint(fixed(report, report.findings[0])).findings == []


@pytest.mark.parametrize("last", ["Binary(Div)(%1, %2) : [3, 3] f32", "Activation(Log)(%2) : [3, 1] f32"])
def test_in_rlx(last):
    text = f"""graph @g {{
      %0 = {{"Input":{{"name":"x"}}}} : [3, 3] f32
      %1 = Activation(Exp)(%0) : [3, 3] f32
      %2 = {{"Reduce":{{"op":"Sum","axes":[1],"keep_dim":true}}}}(%1) : [3, 1] f32
      %3 = {last}
      return %3
    }}"""
    options = JobOptions(inputs={"x": ORDINARY[0] + 100})
    result = probe_text(text, None, RLX, options)
    after = apply_edits(text, result.report.edits(result.findings[0].fixes[0]))
    assert "%1 =" not in after
    assert probe_text(after, None, RLX, options).findings == []


@pytest.mark.parametrize(
    ("body", "sign"), [("s = Sigmoid(x)\ny = Log(s)", -1), ("e = Exp(x)\ns = Add(e, one)\ny = Log(s)", 1)]
)
def test_the_softplus_of_doubles_runs_on_onnxruntime(body, sign):
    x = np.array([-800, -2, 0, 3, 800], np.float64)
    result = probed(complete(f"g (double[5] x) => (double[5] y) <double one = {{1}}> {{\n{body}\n}}"), x)
    after = fixed(result.report, result.findings[0])
    (y,) = by_onnxruntime(after, {"x": x})
    np.testing.assert_allclose(y, sign * np.logaddexp(0, sign * x), rtol=1e-12)
