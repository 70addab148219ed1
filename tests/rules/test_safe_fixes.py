"""No safe fix changes the shape or the type that an output really has."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from support.files import CASES
from support.linting import lint
from support.rlx import STATEMENTS, graph, graph_of, one_op

from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.ir.source import apply_edits


def after_each_safe_fix(text):
    report = lint(text)
    safe = [fix for finding in report.findings for fix in finding.fixes if fix.safety == "safe"]
    return [apply_edits(text, edits) for edits in map(report.edits, safe) if edits]


def safeties(text):
    return [fix.safety for found in lint(text).findings if found.severity != "hint" for fix in found.fixes]


def types_that_rlx_runs(text):
    """Those that are declared."""
    found = []
    for body in (model.graph for model in RLX.parse(text).models):
        declared = {value.name: value.type for value in (*body.inputs, *body.values)}
        found += [declared.get(value.name) for value in body.outputs]
    return found


@pytest.mark.parametrize("statement", STATEMENTS, ids=lambda statement: statement[0][:50])
def test_a_declared_type_in_rlx_is_never_corrected_in_bulk(statement):
    head, _, tail = graph_of(*statement).rpartition(": [")
    for wrong in (f"{head}: [7, {tail}".replace(", ]", "]"), head + ": [" + re.sub(r"\] \w+", "] u32", tail)):
        assert safeties(wrong) in ([], ["guess"])


def test_a_wrong_declaration_in_rlx_is_still_offered_its_correction():
    assert safeties(one_op("Transpose{perm: [1, 0]}", ["[2, 4] f32"], "[2, 4] f32")) == ["guess"]


def test_the_safe_fixes_of_the_rlx_cases_keep_the_outputs():
    texts = [path.read_text() for path in sorted(CASES.glob("*.rlx"))]
    texts += [re.sub(r"return %(\d+)", lambda old: f"return %{int(old[1]) - 1}", text) for text in texts]
    pairs = [(text, after) for text in texts for after in after_each_safe_fix(text)]
    assert len(pairs) > 5
    for before, after in pairs:
        assert types_that_rlx_runs(after) == types_that_rlx_runs(before), after


@pytest.mark.parametrize(
    ("line", "safety"),
    [
        ("StopGradient(%0) : [2] float32", "safe"),
        ("StopGradient(%0) : [2] F32", "safe"),
        ("Activation(relu)(%0) : [2] f32", "safe"),
        ("Cast{to: f16}(%0) : [2] f16", "safe"),
        ("StopGradient(%0) : [2] f33", "guess"),
        ("Cast{to: I16}(%0) : [2] uint16", "guess"),
        ("Cast{to: U16}(%0) : [2] i16", "guess"),
        ("Activation(Sinh)(%0) : [2] f32", "guess"),
        ("Softmax{axes: 0}(%0) : [2] f32", "guess"),
    ],
)
def test_only_another_spelling_of_the_same_word_is_safe(line, safety):
    assert safeties(graph('%0 = Input{name: "x"} : [2] f32', f"%1 = {line}", "return %1")) == [safety]


HEAD = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]> g (float[2,3] x, bool c, int64 n) => '


@pytest.mark.parametrize(("word", "safety"), [("float32", "safe"), ("long", "safe"), ("int", "guess")])
def test_a_type_of_onnx_text_is_respelt_but_not_chosen(word, safety):
    assert safeties(f"{HEAD}({word}[2] y) {{ y = my.Op(x) }}") == [safety]


def types_that_onnxruntime_gives(text):
    """With its optimiser on, as people run it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options)
    inputs = {"x": np.ones((2, 3), np.float32), "c": np.array(True), "n": np.array(0)}
    return [(result.shape, result.dtype) for result in session.run(None, inputs)]


def hidden(shape, source="x"):
    """`t` gets a shape that onnxruntime's inference does not see, so that it believes the declaration."""
    return f"k = Constant<value = float[2] {{{shape}}}>() a = Cast<to = 7>(k) t = Reshape({source}, a)"


SIZED = "u = Relu(t) s = Shape(u) y = ConstantOfShape(s)"
BELIEVED = {
    "Shape": f"(float[?,?] y) <float[2,4] t> {{ {hidden('2, 3')} {SIZED} }}",
    "Expand": f"""(float[] y) <float[2,3] t, float[3] w = {{1, 2, 3}}, int64[2] s = {{2, 3}}>
        {{ {hidden("1, 3", "w")} e = Expand(t, s) y = Neg(e) }}""",
    "no round": """(float[] y) { y = Loop(n, c) <body = a (int64 i, bool on) => (bool more, float[2,4] p)
        { more = Identity(on) p = Neg(x) }> }""",
    "in a branch": f"""(float[?,?] z) <float[2,4] t> {{ {hidden("2, 3")} z = If(c) <
        then_branch = a () => (float[?,?] y) {{ {SIZED} }},
        else_branch = b () => (float[?,?] q) {{ q = Abs(x) }}> }}""",
}


@pytest.mark.parametrize("place", BELIEVED)
def test_a_stale_declaration_that_onnxruntime_acts_on_is_only_offered_its_correction(place):
    text = HEAD + BELIEVED[place]
    report = lint(text)
    (fix,) = (fix for found in report.findings if found.rule == "shape-mismatch" for fix in found.fixes)
    after = apply_edits(text, report.edits(fix))
    assert types_that_onnxruntime_gives(after) != types_that_onnxruntime_gives(text)
    assert fix.safety == "guess"


KEPT = {
    "stale": "(float[?,?] y) <float[2,4] t> { t = Relu(x) y = Neg(t) }",
    "stale and unseen": f"(float[?,?] y) <float[2,4] t> {{ {hidden('2, 3')} y = Neg(t) }}",
    "stale up to the output": "(float[2,4] y) <float[2,4] t> { t = Relu(x) y = Neg(t) }",
    "stale type": "(float[] y) <int32[1] t> { t = Constant<value = float[1] {1}>() y = CastLike(x, t) }",
    "broadcast": "(float[] y) <float[2,1] w = {1, 2}> { y = Add(x, w) }",
    "dead": "(float[] y) { t = Neg(x) y = Abs(x) }",
    "unsorted": "(float[] y) { y = Abs(t) t = Transpose(x) }",
}


@pytest.mark.parametrize("name", KEPT)
def test_a_safe_fix_of_onnx_text_keeps_what_onnxruntime_gives(name):
    (after,) = after_each_safe_fix(HEAD + KEPT[name])
    assert types_that_onnxruntime_gives(after) == types_that_onnxruntime_gives(HEAD + KEPT[name])
