"""RLX's grammar, its faults and their places, reuse, and a seeded fuzz run."""

import random

import pytest
from support.parses import outline
from support.rlx import SEEDS, STATEMENTS, graph, graph_of, mutated, one_op

from nanlint_server import limits
from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.ir.source import apply_edits

X = '%0 = {"Input":{"name":"x"}} : [2, 4] f32'


def faults(text):
    return [(problem.rule, text[slice(*problem.span)]) for problem in RLX.parse(text).problems]


def test_all_that_upstream_accepts():
    text = (
        "\ufeff// a comment\r\n\r\ngraph@a.b{ ignored\r\n"
        '\t%007=Param{"name": "w\\u{e9}) //\\"",}():[?3,4]f32#"a \\"label\\" }"\r\n'
        "  return %7 and the rest\r\n"
        '  %2 = { "Activation" : "Neg" } ( %7 ) : [ ?3 , 4 ] f32 # "minus"\r\n'
        "  return%2,%2\r\n}\r\nanything at all"
    )
    parsed = RLX.parse(text)
    body = parsed.models[0].graph
    assert parsed.problems == []
    assert (body.name, text[slice(*body.name_span)]) == ("a.b", "a.b")
    assert [(v.name, v.alias, v.is_weight, v.type.dims) for v in body.inputs] == [
        ("%7", 'wé) //"', True, ("?3", 4))
    ]
    assert [value.name for value in body.outputs] == ["%7", "%2", "%2"]
    assert body.nodes[0].lowering[:4] == ("Neg", "%2", ("%7",), "minus")
    assert text[slice(*body.nodes[0].layout.op.shifted(body.nodes.starts[0]))] == '{ "Activation" : "Neg" }'


@pytest.mark.parametrize(
    ("line", "rule", "place"),
    [
        ("%1 = StopGradient(%0) : [2, 4] f32 // no", "syntax", "//"),
        ("%1 = StopGradient(%0) : [2, 4] f32 # no", "syntax", "no"),
        ("%1 = StopGradient(%0,) : [2, 4] f32", "syntax", ")"),
        ("%1 = StopGradient(%0) : [2, 4,] f32", "syntax", "]"),
        ("%1 = StopGradient(%0) : [-2, 4] f32", "syntax", "-"),
        ('%1 = {"Softmax":{"axis":1,}}(%0) : [2, 4] f32', "syntax", "}"),
        ('%1 = {"Clamp":{"min":0,"max":Infinity}}(%0) : [2, 4] f32', "syntax", "Infinity"),
        ('%1 = {"Activation":"Relu(%0) : [2, 4] f32', "syntax", '"'),
        ('%1 = Constant{data: b64"AAA"} : [] f16', "syntax", 'b64"AAA"'),
        ("%1 = Softmax {axis: 1}(%0) : [2, 4] f32", "syntax", "{"),
        (f"%1 = Deep({'[' * 5000}) : [] f32", "syntax", "["),
        (f'%1 = {{"Deep":{"[" * 5000}}} : [] f32', "syntax", "["),
        ("return", "syntax", "n"),
        ("return %0,", "syntax", ","),
        ("%1 = Binary(Add)(%0) : [2, 4] f32", "bad-operands", "(%0)"),
        ("%1 = Softmax{axis: 2}(%0) : [2, 4] f32", "bad-attribute", "2"),
        ("%1 = Softmax{axis: 1.0}(%0) : [2, 4] f32", "bad-attribute", "1.0"),
        ("%1 = Softmax(%0) : [2, 4] f32", "bad-attribute", "Softmax"),
        ("%1 = Constant{data: [1.0]} : [] f32", "bad-attribute", "[1.0]"),
        ("%1 = Transpose{perm: [0, 0]}(%0) : [2, 2] f32", "bad-attribute", "[0, 0]"),
        ("%1 = Constant{data: [0, 0]} : [] f32", "shape-mismatch", "[0, 0]"),
        ("%1 = MatMul(%0, %0) : [2, 4] f32", "shape-mismatch", "(%0, %0)"),
        ("%1 = Reshape{new_shape: [3, -1]}(%0) : [3, 3] f32", "shape-mismatch", "(%0)"),
        ("%1 = Narrow{axis: 1, start: 2, len: 3}(%0) : [2, 3] f32", "shape-mismatch", "(%0)"),
        ("%1 = Expand{target_shape: [3, 2, 4]}(%0) : [5, 2, 4] f32", "shape-mismatch", "[3, 2, 4]"),
    ],
    ids=lambda value: value[:40],
)
def test_a_fault_costs_its_own_line(line, rule, place):
    assert faults(graph(X, line, "%2 = Activation(Neg)(%0) : [2, 4] f32")) == [(rule, place)]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ('{"Activation":"relu"}(%0) : [2, 4] f32', '{"Activation":"Relu"}(%0) : [2, 4] f32'),
        ("Cast{to: f16}(%0) : [2, 4] f16", "Cast{to: F16}(%0) : [2, 4] f16"),
        ('{"Softmax":{"axes":1}}(%0) : [2, 4] f32', '{"Softmax":{"axis":1}}(%0) : [2, 4] f32'),
        ("StopGradient(%0) : [2, 4] float32", "StopGradient(%0) : [2, 4] f32"),
        ("Transpose{perm: [1, 0]}(%0) : [2, 4] f32", "Transpose{perm: [1, 0]}(%0) : [4, 2] f32"),
        ("Compare(Lt)(%0, %0) : [2, 4] f32", "Compare(Lt)(%0, %0) : [2, 4] bool"),
    ],
)
def test_a_near_miss_has_a_fix(wrong, right):
    text = graph(X, f"%1 = {wrong}")
    (problem,) = RLX.parse(text).problems
    assert apply_edits(text, [problem.fix[1]]) == graph(X, f"%1 = {right}")


@pytest.mark.parametrize("statement", STATEMENTS, ids=lambda statement: statement[0][:50])
def test_a_wrong_declared_shape_is_found_for_every_op(statement):
    text = graph_of(*statement)
    head, _, tail = text.rpartition(": [")
    assert [rule for rule, _ in faults(f"{head}: [7, {tail}")] == ["shape-mismatch"]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", ""),
        (f"{X}\n}}", "%0"),
        (f"graph g {{\n{X}\n}}", "g"),
        (f"# note\ngraph @g {{\n{X}\n}}", "#"),
        (f"graph @g {{\n{X}\n", "2"),
        (f"graph @g {{\n{X}\n}} // end", "//"),
        (graph(X) + "// EXPECT\n", "// EXPECT"),
    ],
)
def test_a_fault_in_the_frame_is_one_error(text, place):
    assert faults(text) == [("syntax", place)]
    assert len(RLX.parse(text).models[0].graph.inputs) == (X in text)


def test_an_input_is_defined_above_its_use():
    assert faults(graph("%1 = StopGradient(%0) : [2, 4] f32", X)) == [("undefined-value", "%0")]


def test_two_graphs_have_their_own_ids():
    parsed = RLX.parse(graph(X) + "// nanlint: range x 0 1\n// EXPECT\n" + graph(X.replace("2, 4", "3")))
    assert [model.graph.inputs[0].type.dims for model in parsed.models] == [(2, 4), (3,)]
    assert [directive.text for directive in parsed.directives] == ["range x 0 1"]
    assert parsed.problems == []


def test_errors_past_the_limit_are_said_to_be_left_out():
    problems = RLX.parse(graph(*["?"] * 2 * limits.SYNTAX_ERRORS)).problems
    assert [problem.rule for problem in problems] == ["syntax"] * limits.SYNTAX_ERRORS + ["not-analysed"]


def test_untouched_statements_are_reused_until_an_operand_changes_type():
    text = one_op("Activation(Rsqrt)", ["[2] f32"], "[2] f32")
    first = RLX.parse(text)
    moved = RLX.parse("// new\n" + text, first)
    assert moved.models[0].graph.nodes == first.models[0].graph.nodes
    assert moved.models[0].graph.nodes.starts[0] == first.models[0].graph.nodes.starts[0] + len("// new\n")
    assert [p.rule for p in RLX.parse(text.replace("[2]", "[3]", 1), moved).problems] == ["shape-mismatch"]


def test_every_prefix_parses_with_spans_inside_the_text():
    for text in SEEDS[::6]:
        for end in range(len(text.rstrip())):
            assert outline(RLX.parse(text[:end]))[0]


def test_after_any_edits_a_reused_parse_equals_a_fresh_one():
    rng = random.Random(5)
    for text in SEEDS * 5:
        parsed = RLX.parse(text)
        for _ in range(3):
            text = mutated(text, rng)
            parsed = RLX.parse(text, parsed)
            assert outline(parsed) == outline(RLX.parse(text)), text
