"""A wrong declaration is an error exactly where onnxruntime refuses the model."""

import numpy as np
import onnx
import pytest
from support.command import nanlint
from support.examples import runtime_for
from support.linting import check, complete, fixed, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

HEAD = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]> g (float[2,3] x, bool c) => '
CONSTANT = "Constant<value = float[2,3] {1, 2, 3, 4, 5, 6}>()"
CALL = '(float[2,3] y) { y = my.F(x, c) } <domain: "my", opset_import: ["" : 21]> F '
ROWS = "s = Constant<value = float[1,2,3] {1, 2, 3, 4, 5, 6}>()"


def branch(graph):
    other = "else_branch = b () => (float[2,3] q) { q = Abs(x) }"
    return f"{{ y = If(c) <then_branch = a () => {graph}, {other}> }}"


def scan(graph):
    return (
        f"(float[1,2,3] y) {{ {ROWS} y = Scan(s) <num_scan_inputs = 1, body = a (float[2,3] v) => {graph}> }}"
    )


# `T` stands for the declared type of a float[2,3].
PLACES = {
    "inner": "(float[2,3] y) <T t> { t = Relu(x) y = Add(t, x) }",
    "output": "(T y) { y = Neg(x) }",
    "input as output": "(T x) { }",
    "constant": f"(float[2,3] y) <T t> {{ t = {CONSTANT} y = Add(x, t) }}",
    "constant as output": f"(T y) {{ y = {CONSTANT} }}",
    "branch": "(float[2,3] y) " + branch("(float[2,3] p) <T t> { t = Relu(x) p = Neg(t) }"),
    "branch's output": "(float[2,3] y) " + branch("(T p) { p = Neg(x) }"),
    "branch's constant": "(float[2,3] y) " + branch(f"(T p) {{ p = {CONSTANT} }}"),
    "loop's output": """(float[2,3] y) <int64 n = {2}> { y = Loop(n, c, x) <body = a
        (int64 i, bool on, float[2,3] v) => (bool more, T p) { more = Identity(on) p = Neg(v) }> }""",
    "scan": scan("(float[2,3] p) <T t> { t = Relu(v) p = Neg(t) }"),
    "scan's output": scan("(T p) { p = Neg(v) }"),
    "scan's constant": scan(f"(T p) {{ p = {CONSTANT} }}"),
    "function": CALL + "(x, c) => (y) <T t> { t = Relu(x) y = Neg(t) }",
    "function's output": CALL + "(x, c) => (T y) { y = Neg(x) }",
    "function's branch": CALL + "(x, c) => (y) " + branch("(float[2,3] p) <T t> { t = Relu(x) p = Neg(t) }"),
}
# The model's interface is held to more than onnxruntime asks.
MODEL_OUTPUTS = ("output", "input as output", "constant as output")


def runs(text):
    run = runtime_for(onnx.parser.parse_model(text))
    try:
        return bool(run and run({"x": np.ones((2, 3), np.float32), "c": np.array(True)}))
    except Exception:
        return False


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("wrong", ["float[2,4]", "float[6]", "float", "int32[2,3]", "seq(float[2,3])"])
def test_the_severity_follows_onnxruntime(place, wrong, tmp_path):
    text = HEAD + PLACES[place].replace("T ", f"{wrong} ")
    report = lint(text)
    (finding,) = report.findings
    assert finding.severity == ("warning" if runs(text) and place not in MODEL_OUTPUTS else "error")
    if runs(text):
        assert finding.rule == "shape-mismatch"
        assert lint(fixed(report, finding)).findings == []
        (tmp_path / "g.onnxtxt").write_text(text)
        ran = nanlint("parity", tmp_path / "g.onnxtxt")
        assert ran.status == 0, ran.out + ran.err


def test_the_analysis_goes_on_with_the_inferred_shape():
    check("""
        g (float[2,3] x, float[4] w) => (float[] y) <float[2,4] t> {
          t = Relu(x)  # expect: shape-mismatch
          y = Add(t, w)  # expect: shape-mismatch
        }
    """)


def test_one_fix_corrects_each_declaration_that_repeats_a_mistake_and_keeps_what_was_right():
    frame = complete("""
        g (float[N,3] x) => (float[N,{0}] y) <float[rows,{0}] a, float[{1}] c> {{
          a = Relu(x)
          b = Relu(a)
          c = Relu(b)
          y = Relu(c)
        }}
    """)
    assert [finding.value for finding in lint(frame.format(4, 7)).findings] == ["a", "c"]
    assert fix_text(frame.format(4, 7), ONNX_TEXT, Settings(), unsafe=False).text == frame.format(3, "N,3")


def test_the_declared_output_of_a_model_is_not_rewritten_in_bulk():
    text = HEAD + "(float[2,1] y) { y = Neg(x) }"
    assert fix_text(text, ONNX_TEXT, Settings(), unsafe=True).text == text


@pytest.mark.parametrize("name", ["legalize", "f16", "bf16", "decompose"])
def test_a_transform_writes_the_inferred_type(name, tmp_path):
    source, target = tmp_path / "g.onnxtxt", tmp_path / "out.onnx"
    source.write_text((HEAD + PLACES["inner"].replace("T ", "float[6] ")).replace(": 21", ": 8"))
    assert nanlint("convert", source, target, "--transform", name).status == 0
    onnx.checker.check_model(target, full_check=True)


def test_no_fix_where_only_the_wrong_declaration_lets_an_old_model_load():
    text = HEAD.replace(": 21", ": 10") + "(float[] y) " + branch("(T p) { p = Flatten<axis = 0>(x) }")
    stale, true = (text.replace("T ", f"{declared} ") for declared in ("float[2,3]", "float[1,6]"))
    assert runs(stale) and not runs(true)
    (finding,) = lint(stale).findings
    assert (finding.severity, finding.fixes) == ("warning", ())
