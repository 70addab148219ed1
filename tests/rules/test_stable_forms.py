"""Each stable form, in the ways that exporters spell its pattern, against onnxruntime and a float64 run."""

import numpy as np
import onnx
import pytest
from support.doubles import agrees, run_as_written, run_in_double
from support.linting import complete, fixed, lint
from support.running import by_onnxruntime

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.ir.source import apply_edits
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.probe.job import probe_text

ORDINARY = np.random.default_rng(0).uniform(-2, 2, (3, 3, 3)).astype(np.float32)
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
