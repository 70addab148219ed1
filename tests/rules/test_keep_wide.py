"""Keeping a region in float32, held against ONNX's checker, its evaluator and a float64 run."""

from functools import partial

import numpy as np
import onnx
import pytest
from support.doubles import agrees, run_as_written, run_in_double
from support.generator import draw
from support.jobs import probe_text
from support.linting import complete, fixed, lint
from support.running import by_onnxruntime
from support.verdicts.fixes import fault_in_rewrite
from support.verdicts.oracles import Oracles

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.ir.source import apply_edits
from nanlint_server.jobs.options import JobOptions
from nanlint_server.rules.keep_wide import SMALL, region_fix
from nanlint_server.rules.wide_regions import Fit, narrow_type, region_from

X = np.array([[900, -700, 3, 0.5], [1, 2, 3, 4]], np.float16)
CONSTANTS = "float16 two = {16384}, float16 eps = {168}, int64[1] last = {-1}"
RMS = "s = Mul(x, x); m = ReduceMean(s, last); g = Add(m, eps); r = Sqrt(g)"
OLD_RMS = RMS.replace("ReduceMean(s, last)", "ReduceMean<axes = [1]>(s)")
# Each body, the values that end up narrowed at the region's edge, and the opset.
REGIONS = {
    "rms norm": (f"{RMS}; u = Div(x, r); y = Neg(u)", ["u"], 20),
    "by the reciprocal": (f"{RMS}; i = Reciprocal(r); y = Mul(i, x)", ["y"], 20),
    "opset 7": (f"{OLD_RMS}; y = Div(x, r)", ["y"], 7),
    "opset 11": (f"{OLD_RMS}; y = Div(x, r)", ["y"], 11),
    "l2 norm": (
        "s = Pow(x, two); t = ReduceSum(s, last); r = Sqrt(t); g = Max(r, eps); n = Shape(x); "
        "w = Expand(g, n); y = Div(x, w)",
        ["y"],
        20,
    ),
    "attention scores": (
        "k = Transpose(x); s = MatMul(x, k); d = Div(s, two); p = Softmax(d); y = MatMul(p, x)",
        ["p"],
        20,
    ),
    "a sum that is scaled back": (
        "a = Abs(x); k = Constant<value = float16 {21120}>(); b = Mul(a, k); t = ReduceSum(b, last); "
        "q = Div(t, k); y = Add(q, x)",
        ["q"],
        20,
    ),
    "read outside too": (f"{RMS}; u = Div(x, r); v = Neg(u); w = Tanh(r); y = Add(v, w)", ["r", "u"], 20),
    "widened at the edge": (
        f"{RMS}; u = Div(x, r); w = Cast<to = 1>(u); e = Erf(w); y = Cast<to = 10>(e)",
        ["y"],
        20,
    ),
    "narrowed before": (
        "f = Cast<to = 1>(x); n = Neg(f); h = Cast<to = 10>(n); i = Identity(h); s = Mul(i, i); "
        "m = ReduceMean(s, last); r = Sqrt(m); y = Div(i, r)",
        ["y"],
        20,
    ),
    "a pair with a move in it": (
        "f = Cast<to = 1>(x); s = Mul(f, f); h = Cast<to = 10>(s); t = Transpose(h); w = Cast<to = 1>(t); "
        "r = Sqrt(w); b = Transpose(r); y = Cast<to = 10>(b)",
        ["y"],
        20,
    ),
    "cast like": (
        "f = Cast<to = 1>(x); s = Mul(f, f); h = CastLike(s, x); r = Sqrt(h); y = CastLike(r, x)",
        ["r"],
        20,
    ),
    "a comparison": ("s = Mul(x, x); t = Mul(s, two); big = Greater(t, s); y = Where(big, x, two)", [], 20),
}


def graph(body, opset=20, notes="", separator="\n  "):
    constants = CONSTANTS if opset >= 9 else CONSTANTS.rpartition(",")[0]
    lines = body.replace("; ", separator)
    head = f"g (float16[2,4] x) => (float16[2,4] y) <{constants}{notes}>"
    return complete(f"{head} {{{separator}{lines}{separator}}}\n# nanlint: range x -1000 1000\n", opset)


def widened(text, feeds, **options):
    result = probe_text(text, None, ONNX_TEXT, JobOptions(inputs=feeds, **options))
    assert "in float32" in result.findings[0].fixes[0].title
    after = fixed(result.report, result.findings[0])
    assert probe_text(after, None, ONNX_TEXT, JobOptions(inputs=feeds, **options)).findings == []
    return after


def assert_works(before, after, feeds):
    old, new = map(onnx.parser.parse_model, (before, after))
    assert (old.graph.input, old.graph.output) == (new.graph.input, new.graph.output)
    exact = run_in_double(before, feeds)
    assert not agrees(run_as_written(old, feeds), exact)
    assert agrees(run_as_written(new, feeds), exact)


@pytest.mark.parametrize("separator", ["\n  ", " ", "\r\n"])
@pytest.mark.parametrize("name", REGIONS)
def test_a_region_ends_where_its_values_fit(name, separator):
    body, edge, opset = REGIONS[name]
    before = graph(body, opset, separator=separator)
    after = widened(before, {"x": X})
    assert_works(before, after, {"x": X})
    assert agrees(by_onnxruntime(after, {"x": X}), run_in_double(before, {"x": X}))
    casts = [node for node in onnx.parser.parse_model(after).graph.node if node.op_type == "Cast"]
    narrowed = [node.output[0] for node in casts if node.attribute[0].i == onnx.TensorProto.FLOAT16]
    assert narrowed == edge
    assert not any(node.input[0] in narrowed for node in casts)
    assert "unused-value" not in [finding.rule for finding in lint(after).findings]


def test_declared_types_follow():
    notes = ", float16[2,4] s, float16[2,1] m, float16[2,4] u, float[2,4] w"
    before = graph(
        f"{RMS}; u = Div(x, r); w = Cast<to = 1>(u); e = Erf(w); y = Cast<to = 10>(e)", notes=notes
    )
    declared = onnx.parser.parse_model(widened(before, {"x": X})).graph.value_info
    assert {value.name: value.type.tensor_type.elem_type for value in declared} == dict.fromkeys("smu", 1)


def test_in_a_branch():
    body = f"t () => (float16[2,4] a) {{ {RMS}; a = Div(x, r) }}"
    other = "e () => (float16[2,4] b) { b = Neg(x) }"
    before = graph(f"c = Greater(two, eps); y = If(c) <then_branch = {body}, else_branch = {other}>")
    assert_works(before, widened(before, {"x": X}), {"x": X})


@pytest.mark.parametrize("other", ["Identity(x)", "f.Norm(w)"])
def test_in_a_function_whatever_types_it_is_called_with(other):
    before = f"""<ir_version: 10, opset_import: ["" : 20, "f" : 1]>
    g (float16[2,4] x) => (float16[2,4] y) {{
      n = f.Norm(x)  w = Cast<to = 1>(x)  o = {other}  h = Cast<to = 10>(o)  y = Mul(n, h)
    }}
    <domain: "f", opset_import: ["" : 20]>
    Norm (v) => (u) {{
      last = Constant<value_ints = [-1]>()
      s = Mul(v, v)  m = ReduceMean(s, last)  r = Sqrt(m)  u = Div(v, r)
    }}"""
    after = widened(before, {"x": X})
    assert_works(before, after, {"x": X})
    assert ("CastLike" in after) == ("Norm" in other)


@pytest.mark.parametrize("separator", ["\n  ", " "])
def test_under_precision_it_writes_comments(separator):
    body = f"{RMS}; u = Div(x, r); y = Neg(u)"
    before = graph(body, separator=separator).replace("float16", "float").replace("{168}", "{1e-5}")
    after = widened(before, {"x": X}, precision="f16")
    assert onnx.parser.parse_model(after) == onnx.parser.parse_model(before)
    kept = [line.split()[0] for line in after.splitlines() if "nanlint: keep" in line]
    assert kept == ["s", "m", "g", "r", "u"]


def test_a_kept_value_that_overflows_for_its_reader():
    text = graph(f"{RMS}; y = Div(x, r)").replace("float16", "float")
    after = widened(text, {"x": X}, precision="f16", keep=("s",))
    assert after.count("nanlint: keep") == 4


def test_bfloat16():
    before = complete("""g (bfloat16[4] x, bool[4] pad) => (bfloat16[4] y) <float lowest = {-3.4028235e38}> {
      low = Cast<to = 16>(lowest)  flags = Cast<to = 16>(pad)  bias = Mul(flags, low)  s = Add(x, bias)
      y = Softmax(s)
    }""")
    report = lint(before)
    assert "in float32" in report.findings[0].fixes[0].title
    feeds = {"x": np.arange(4.0), "pad": np.array([0, 0, 1, 1], bool)}
    assert_works(before, fixed(report, report.findings[0]), feeds)


def test_in_rlx():
    text = """graph @g {
      %0 = {"Input":{"name":"x"}} : [2, 4] f16
      %1 = Binary(Mul)(%0, %0) : [2, 4] f16
      %2 = {"Reduce":{"op":"Mean","axes":[1],"keep_dim":true}}(%1) : [2, 1] f16
      %3 = Activation(Rsqrt)(%2) : [2, 1] f16
      %4 = Binary(Mul)(%0, %3) : [2, 4] f16
      return %4
    }"""
    options = JobOptions(inputs={"x": X})
    result = probe_text(text, None, RLX, options)
    after = apply_edits(text, result.report.edits(result.findings[0].fixes[0]))
    assert after.count("Cast") == 2 and '%4 = {"Cast":{"to":"F16"}}' in after
    assert probe_text(after, None, RLX, options).findings == []


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value_float = 1e6>(); c = Cast<to = 10>(k); y = Mul(x, c)",
        "k = Constant<value = float16 {23552}>(); c = Mul(k, k); d = Mul(c, two); y = Add(x, d)",
        "k = Constant<value = float16 {22080}>(); c = Exp(k); y = Div(x, c)",
    ],
)
def test_there_is_no_fix_where_the_overflow_would_only_move(body):
    findings = [each for each in lint(graph(body)).findings if each.rule == "non-finite-fold"]
    assert [finding.fixes for finding in findings] == [()]


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_any_region_of_a_random_half_graph_leaves_it_valid(first):
    judged = 0
    for text in (draw(seed).text for seed in range(first, first + 50)):
        report, before = lint(text), Oracles(onnx.parser.parse_model(text))
        for scope in report.analyses[0].scopes:
            for name in (name for name in scope.producers if narrow_type(scope, name)):
                for fix in region_fix(scope, name, partial(region_from, scope, name, Fit(limit=SMALL))):
                    after = Oracles(onnx.parser.parse_model(apply_edits(text, report.edits(fix))))
                    assert fault_in_rewrite(before, after) == ""
                    judged += 1
    assert judged
