"""Our parser against ONNX's own."""

import numpy as np
import onnx
import pytest
from support.files import HEALTHY_MODELS, model_path
from support.fuzzing import SEEDS, accepted_by_onnx
from support.official import official_cases
from support.protos import normalised

from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT


def assert_same_parse(text):
    parsed = ONNX_TEXT.parse(text)
    assert parsed.problems == []
    assert normalised(to_proto(parsed.models[0])) == normalised(onnx.parser.parse_model(text))


def test_the_official_node_tests():
    for case in official_cases():
        assert_same_parse(onnx.printer.to_text(case.model))


def test_the_cases_and_the_tour_of_the_grammar():
    for text in SEEDS[:-1]:
        assert_same_parse(text)
    assert_same_parse(SEEDS[-1].replace(" = {1, 2.5, -3e2, 0}", ""))


@pytest.mark.parametrize("name", HEALTHY_MODELS)
def test_a_real_model(name):
    assert_same_parse(model_path(name).read_text())


def in_graph(body, values=""):
    return (
        f'<ir_version: 10, opset_import: ["" : 21]>\ng (float[2] x) => (float[2] y) <{values}> {{\n{body}\n}}'
    )


@pytest.mark.parametrize(
    "body",
    [
        "y = F(x,)",
        "y = F(x,,)",
        "y = F(,)",
        ", y = F(x)",
        "= F(x)",
        "y = (x)",
        'y = F(x, "", x)',
        "[] y = F(x)",
        "float = Neg(inf)",
        "y = a.b.F:v2(x)",
        "y = F(x)<a = 1>",
        "y = F<a: float = 1, b: ints = []>(x)",
        "y = F<a = [1.0, 2]>(x)",
        "y = F<a = float[2]>(x)",
        "y = F<a = -Infinity, b = 5., c = 007, d = 1E-5>(x)",
        'y = F<a = "two\nlines \\" \\\\ \\n">(x)',
        '"a#b" = F(x) # "c',
        "a = F(x) b = G(a)",
        'a = F(x, x) b = F(x, a) c = F("x", x, "") d = F(x, a, b) e = F("a, b)", "(")',
        'a = F(x) # \\\n # more\n <a = 1> b = F("x\\", \\"y") c = F(x)',
        'a = F<s = "a>b">(x) c = F<t = float {1}, u = 2>(x) d = F<t = float[2] {1, 2}>(x)',
        "y\n=\nF\n(\nx\n)",
    ],
)
def test_an_unusual_node(body):
    assert_same_parse(in_graph(body))


@pytest.mark.parametrize(
    "value",
    [
        "float k = {1e-50}",
        "float k = {-0}",
        "float[4] k = {007, 5., 1E+5, -0.0}",
        "float[2] k = {3.4028235e38, 3.4028235e38}",
        "float k = {1.00000005960464477539062500001}",
        "float k = {7.038531e-26}",
        "float[3] k = {1.3010909061496e+37, 4.408765192788716e+27, 16777217}",
        "float[2] k = {inf, 3.4028235677973365e38}",
        "float16 k = {-1024}",
        "int8[2] k = {300, -1}",
        "int4[3] k = {33, 15}",
        "uint64 k = {18446744073709551615}",
        "complex64 k = {1, 2}",
        'string[2] k = {"a", ""}',
        "float[0] k = {}",
        "seq(float[?, N]) k",
        "map(int64, optional(float[])) k",
    ],
)
def test_an_unusual_value(value):
    assert_same_parse(in_graph("y = Relu(x)", value))


def test_decimals_near_a_tie_are_rounded_once():
    bits = np.random.default_rng(0).integers(0x00800000, 0x7F7FFFFF, 400, np.uint32)
    ties = (bits.view("f4").astype("f8") + (bits + 1).view("f4")) / 2
    numbers = [f"{tie:.{digits}e}" for tie in ties for digits in (13, 14, 15, 17)]
    assert_same_parse(in_graph("\n".join(f"y = F<a = {n}, b = float {{{n}}}>(x)" for n in numbers)))


def test_a_comment_among_attributes_ends_at_a_lone_cr():
    text = in_graph("y = F<a = 1 # one\n>(x)").replace("\n", "\r")
    parsed = ONNX_TEXT.parse(text)
    nodes = parsed.models[0].graph.nodes
    (operand,) = parsed.layout(nodes[0], nodes.starts[0]).inputs
    assert text[slice(*operand.shifted(nodes.starts[0]))] == "x"


def test_an_escape_in_a_line_that_is_read_again_after_an_error():
    body = 'y = F<g = b () => (t) <float k> # k\n{\nt = Neg("a\\\\b")\nu = Abs(t)\n} 1>(x)'
    nodes = ONNX_TEXT.parse(in_graph(body)).models[0].graph.nodes
    assert [node.inputs for node in nodes if node.op == "Neg"] == [("a\\b",)]


@pytest.mark.parametrize(
    "body",
    [
        "y = F(1.0)",
        "y = F<>(x)",
        "y = F<a = +1>(x)",
        "y = F<a = .5>(x)",
        "y = F<a = true>(x)",
        "y = F<a = []>(x)",
        "y = F<a = [1, 2.0]>(x)",
        "y = F<a: int = 1.0>(x)",
        "y = F<a = float {1e39}>(x)",
        "y = F(x);",
        "// note",
        "y = F<a = int64 {1.0}>(x)",
        "y = F<a = float16 {inf}>(x)",
        'y = F("x)',
        "y = F<a = float32 {1}>(x)",
    ],
)
def test_a_broken_node_costs_that_node_alone(body):
    text = in_graph(f"a = Neg(x)\n{body}\nz = Abs(a)")
    parsed = ONNX_TEXT.parse(text)
    assert not accepted_by_onnx(text)
    assert [parsed.lines.line_of(problem.span.start) for problem in parsed.problems] == [3]
    assert [node.op for node in parsed.models[0].graph.nodes if node.op in ("Neg", "Abs")] == ["Neg", "Abs"]


def test_what_onnx_prints_and_cannot_read_back():
    packed = onnx.helper.make_tensor("k.0", onnx.TensorProto.INT4, [2], b"\x21", raw=True)
    branch = onnx.helper.make_graph([], "a branch", [], [])
    node = onnx.helper.make_node("F", [], ["y"], domain="d", t=packed, g=branch)
    node.attribute.append(onnx.helper.make_attribute("s", [], attr_type=onnx.AttributeProto.STRINGS))
    text = onnx.printer.to_text(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [])))
    parsed = ONNX_TEXT.parse(text)
    assert not accepted_by_onnx(text) and parsed.problems == []
    assert sorted(parsed.models[0].graph.nodes[0].attributes.values) == ["g", "s", "t"]
