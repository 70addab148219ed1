"""The grammar of `.rlxmodel`, its faults and their places, and reuse."""

import random

import numpy as np
import pytest
from support.parses import outline
from support.rlxmodel import HEADER, SEEDS, TOUR, layers, model, mutated, reflowed

from nanlint_server import limits
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlxmodel import graphs, pieces
from nanlint_server.formats.rlxmodel.look_alikes import LookAlikes
from nanlint_server.formats.rlxmodel.syntax import RLXMODEL
from nanlint_server.ir.source import apply_edits
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings

X = "%x = input : f32[2, 4]"
LAST = "%last = Activation(Neg) %x : f32[2, 4]"


def faults(text):
    return [(problem.rule, text[slice(*problem.span)]) for problem in RLXMODEL.parse(text).problems]


def statements(graph):
    return {node.value: node.lowering for node in graph.nodes if node.lowering and not node.is_inner}


def test_the_tour_of_the_grammar():
    parsed = RLXMODEL.parse(TOUR)
    step, other = (each.graph for each in parsed.models)
    assert parsed.problems == []
    assert (step.name, other.name) == ("step", "odd name")
    assert [(v.name, v.alias, v.is_weight, v.type.dims) for v in step.inputs] == [
        ("%tokens", "tokens", False, ("batch", "seq", 4)),
        ("%layers.0.w", "layers.0.w", True, (4, 4)),
        ("%layers.0", "layers.0", True, (4,)),
        ("%total", "total", False, (1,)),
        ("%4", 'odd "name" é', False, ("batch", "seq", 4)),
        ("%stripped", "stripped", True, (4,)),
    ]
    assert [(v.name, v.alias) for v in step.outputs] == [
        ("%flat", "rows"),
        ("%last", "last.row"),
        ("%sum", "total_next"),
        ("%14", ""),
    ]
    assert statements(step)["%5"][:3] == ("MatMul", "%5", ("%tokens", "%layers.0.w"))
    assert other.inputs[0].type.dims == ("(seq*-1+255)/256+batch*1-1", "seq*seq*2-seq", "seq*batch*4+1")
    assert [(each.text, each.alone) for each in parsed.directives] == [("range tokens -4 4", True)]
    metadata = dict(parsed.models[0].header["metadata_props"])
    assert metadata["two words"] == "[1, -0.0025, true, null, null]"
    assert metadata["card"].endswith('return "a \\ b"\n')


def test_a_label_with_dots_is_not_a_step_of_another_statement():
    lines = [
        X,
        "%a = Activation(Silu) %x : f32[2, 4]",
        "%a.1 = Activation(Neg) %a : f32[2, 4]",
        "return %a.1",
    ]
    names = [name for node in RLXMODEL.parse(model(*lines)).models[0].graph.nodes for name in node.outputs]
    assert len(set(names)) == len(names) == 3


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("const [0, -0.0, 1e-3, -inf, 1e39] : f32[5]", np.float32([0, -0.0, 1e-3, -np.inf, np.inf])),
        ("const nan(0xffc00000) : f32[]", np.uint32(0xFFC00000).view("f4")),
        ("const [-9223372036854775808, 7,] : i64[2, 1]", np.int64([[-(2**63)], [7]])),
        ("const [true, 0] : bool[2]", np.array([True, False])),
        ("const [] : u8[0, 3]", np.zeros((0, 3), "u1")),
        ('Constant{data: b64"ADw="} : f16[1]', np.float16([1])),
        ("Constant{data: [0, 0, 128, 63]} : f32[]", np.float32(1)),
    ],
)
def test_a_constant_keeps_its_bits(written, expected):
    (node,) = RLXMODEL.parse(model(f"%0 = {written}", "return %0")).models[0].graph.nodes
    found = node.attributes.values["value"].array()
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize(
    ("line", "rule", "place"),
    [
        ("%1", "syntax", "1"),
        ("%1 =", "syntax", "="),
        ("%1 = Binary(Add) %x, // and", "syntax", ","),
        ("%1 = Binary(Add) %x %x : f32[2, 4]", "syntax", "%x"),
        ("%1 = Binary(Add)(%x, %x) : f32[2, 4]", "syntax", "("),
        ("%1 = StopGradient %x : [2, 4] f32", "syntax", "["),
        ("%1 = StopGradient %x : f32[2, ", "syntax", ","),
        ("%1 = StopGradient %x : f32[-2, 4]", "syntax", "-"),
        ("%1 = StopGradient %x : f32[2*seq]", "syntax", "*"),
        ("%1 = StopGradient %x : f32[(?0)/0]", "syntax", "0"),
        ("%1 = StopGradient %x : f32[2, 4] nam", "syntax", "nam"),
        ('%1 = StopGradient %x : f32[2, 4] name "open', "syntax", '"'),
        ("%1 = StopGradient %x : f32[2, 4] name 3", "syntax", "3"),
        ("%1 = Reshape{new_shape: [2,", "syntax", ","),
        ('%1 = {"Activation":"Relu"}(%x) : f32[2, 4]', "syntax", "{"),
        ("%1 = input : f32[2]", "syntax", "input"),
        ('%1 = Constant{data: b64"AAA"} : f16[]', "syntax", 'b64"AAA"'),
        ('%1 = Custom{name: """text"""} : f32[]', "syntax", '"""'),
        (f"%1 = Deep({'[' * 5000}) : f32[]", "syntax", "["),
        (f"%1 = {'If{b: graph @b { %0 = ' * 5000}", "syntax", "{"),
        ("%1 = const [[1], [2]] : f32[2, 1]", "syntax", "[[1], [2]]"),
        ("%1 = const [1, 2] : f32[3]", "shape-mismatch", "[1, 2]"),
        ("%1 = const [1.5] : i32[1]", "type-mismatch", "[1.5]"),
        ("%1 = const 256 : u8[]", "type-mismatch", "256"),
        ("%1 = Scan{body: graph @b {\n    %c = input : f32[1]", "syntax", "]"),
        ("%1 = Scan{body: graph @b { return %x }} %x : f32[1]", "undefined-value", "%x"),
        ("%1 = Scan{body: graph @b { %3 = Eigh : f32[] return }} %x : f32[1]", "syntax", "%3"),
        ("%1 = Binary(Add) %x : f32[2, 4]", "bad-operands", "%x"),
        ("%1 = Softmax{axis: 2} %x : f32[2, 4]", "bad-attribute", "2"),
        ("%1 = MatMul %x,\n %x : f32[2, 4]", "shape-mismatch", "%x,\n %x"),
        ("%1 = StopGradient %x : f32[rows, 4]", "undefined-value", "rows"),
        ("%7 = StopGradient %x : f32[2, 4]", "syntax", "%7"),
        ("return %x", "syntax", "%last"),
    ],
    ids=lambda value: value[:40],
)
def test_a_fault_costs_its_own_statement(line, rule, place):
    text = model(X, line, LAST, "return %last")
    assert faults(text) == [(rule, place)]
    assert statements(RLXMODEL.parse(text).models[0].graph)["%last"].op == "Neg"


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("Relu %x : f32[2, 4]", "Activation(Relu) %x : f32[2, 4]"),
        ("Activation(\n Reluu ) %x : f32[2, 4]", "Activation(\n Relu ) %x : f32[2, 4]"),
        ('Activation("Relu") %x : f32[2, 4]', "Activation(Relu) %x : f32[2, 4]"),
        ("Sofmax{axis: 1} %x : f32[2, 4]", "Softmax{axis: 1} %x : f32[2, 4]"),
        ("Softmax{axes: 1} %x : f32[2, 4]", "Softmax{axis: 1} %x : f32[2, 4]"),
        ("StopGradient %x : float32[2, 4]", "StopGradient %x : f32[2, 4]"),
        ("Compare(Lt) %x, %x : f32[2, 4]", "Compare(Lt) %x, %x : bool[2, 4]"),
        ("const [1, -2] : f16[2]", 'Constant{data: b64"ADwAwA=="} : f16[2]'),
        ('Custom{name: """ \nA"""} : f32[]', 'Custom{name: """\nA"""} : f32[]'),
        ("input : f32[sqe]", "input : f32[seq]"),
        ("input : f32[seq-past+1]", "input : f32[seq+past*-1+1]"),
    ],
)
def test_a_near_miss_has_a_fix(wrong, right):
    before, after = (
        model(X, f"%y = {op}", "return %y", header="dims {seq: 0, past: 1}") for op in (wrong, right)
    )
    (problem,) = RLXMODEL.parse(before).problems
    assert apply_edits(before, [problem.fix[1]]) == after
    assert faults(after) == []


BODY = f"graph @g {{\n{X}\nreturn %x\n}}\n"


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (BODY, "g"),
        (f"rlxmodel 1\n{BODY}", "rlxmodel"),
        (f"opset 1 rlxmodel 1\n{BODY}", "opset"),
        (f"rlxmodel\nopset 1\n{BODY}", "opset"),
        (f"{HEADER}opset 1\n{BODY}", "opset"),
        (f"{HEADER}requires banana\n{BODY}", "banana"),
        (f"{HEADER}dim {{seq: 0}}\n{BODY}", "dim"),
        (f"{HEADER}dims {{seq: }}\n{BODY.replace('2, 4', 'seq')}", "}"),
        (f'{HEADER}model {{card: """\nA card\n{BODY}', '"""'),
        (f'{HEADER}model {{a: , card: """\ngraph @h {{\n"""}}\n{BODY}', ","),
        (HEADER + BODY.replace("@", ""), "g"),
        (HEADER + BODY.replace("graph @g {", ""), "%x"),
        (HEADER + BODY.replace("return %x", ""), "}"),
        (HEADER + BODY.replace("}", ""), "x"),
        (HEADER + BODY.replace("}", "") + BODY, "x"),
        (HEADER + BODY.replace("return %x", "return %x as"), "s"),
        (HEADER + BODY.replace("return %x", "return %x = %x"), "%x"),
        (f"{HEADER}{BODY}}} dims {{}}", "}"),
    ],
)
def test_a_fault_in_the_header_or_the_frame_is_one_error(text, place):
    assert faults(text) == [("syntax", place)]
    assert all(len(each.graph.inputs) == 1 for each in RLXMODEL.parse(text).models[:2])
    assert RLXMODEL.parse(text).models


def test_a_header_alone_is_a_valid_file():
    parsed = RLXMODEL.parse(HEADER)
    assert (parsed.models, parsed.problems) == ((), [])


def test_errors_past_the_limit_are_said_to_be_left_out():
    problems = RLXMODEL.parse(model(*["%a = ?"] * 2 * limits.SYNTAX_ERRORS)).problems
    assert [problem.rule for problem in problems] == ["syntax"] * limits.SYNTAX_ERRORS + ["not-analysed"]


def test_the_layout_changes_nothing():
    rng = random.Random(1)
    for text in SEEDS:
        plain, free = (RLXMODEL.parse(each) for each in (text, reflowed(text, rng)))
        assert free.problems == plain.problems == []
        assert list(map(repr, free.models[0].graph.nodes)) == list(map(repr, plain.models[0].graph.nodes))


def test_an_edit_makes_new_nodes_only_for_its_own_statement():
    text = layers(100)
    first = RLXMODEL.parse(text)
    second = RLXMODEL.parse(text.replace("%200 = Binary(Add)", "// new\n%200 = Binary(Mul)"), first)
    old, new = (set(each.models[0].graph.nodes) for each in (first, second))
    assert [node.value for node in new - old] == ["%200"]


def test_statements_that_were_edited_away_are_forgotten(monkeypatch):
    monkeypatch.setattr(graphs, "_SPARE_STATEMENTS", 10)
    parsed = None
    for number in range(100):
        parsed = RLXMODEL.parse(model(X, f"%c = const {number} : f32[]", "return %c"), parsed)
        assert max(len(parsed.cache.lowered), len(parsed.cache.known.statements)) <= 14


def test_every_prefix_parses_with_spans_inside_the_text():
    parses = [RLXMODEL.parse(TOUR[:end]) for end in range(len(TOUR))]
    assert sum(bool(outline(parsed)[0]) for parsed in parses) > len(TOUR) - 30


@pytest.mark.parametrize("seed", range(4))
def test_after_any_edits_a_reused_parse_equals_a_fresh_one(seed, monkeypatch):
    monkeypatch.setattr(pieces, "_LONGEST_RUN", 6)
    monkeypatch.setattr(pieces, "_SHORTEST_RUN", 1 + seed)
    rng, long = random.Random(seed), layers(8)
    for start in (*rng.sample(SEEDS, 20), *[TOUR, long, long + long[long.index("graph") :]] * 12):
        text, parsed = start, RLXMODEL.parse(start)
        for _ in range(5):
            text = mutated(rng, rng.choice([text, text, start]))
            parsed = RLXMODEL.parse(text, parsed)
            assert outline(parsed) == outline(RLXMODEL.parse(text)), text


def test_a_misread_is_still_found_after_an_edit_far_from_it():
    region = (
        "%y = ElementwiseRegion{chain: [Activation(Relu, Input(0))], num_inputs: 1, scalar_input_mask: 0, "
        f"input_modulus: {[1] + [0] * 15}}} %x : f32[2]"
    )
    inputs = [f"%p{number} = input : f32[1]" for number in range(300)]
    text, linter = model("%x = input : f32[2]", region, *inputs, "return %y"), Linter()
    for version in (text, text.replace("%p299", "%last")):
        report = linter.lint(version, RLXMODEL, Settings(select=("broadcast-needs-expand",)))
        assert [finding.value for finding in report.findings] == ["%y"]


@pytest.mark.parametrize(
    "form",
    [
        "{0} = Binary(Add) {1}, {2} : f32[2, seq]  // and more\n",
        '{0} = Activation(Neg) {1} : f32[2] name "given"',
        "{0} = Activation(Neg) {1} : f32[2] name none",
        "{0} = Activation(Neg) // not {1}\n {2} : f32[2]",
        '{0} = Custom{{note: "{1}"}} {2} : f32[2]',
        "{0} = If{{then_branch: graph @b {{ {1} = const 1 : f32[] return {1} }}}} {2} : f32[2]",
        "{0} = Constant{{data: []}} : f32[2]",
        "{0} = const [1, 2] : f32[2] var",
        "{0} = param : f32[2]",
    ],
)
def test_a_statement_that_looks_like_an_earlier_one_reads_as_it_does_alone(form):
    def read(reader, text):
        try:
            return reader.statement(text)
        except StatementError as fault:
            return fault.problem

    shared = LookAlikes({})
    for labels in ("%ab %cd %ef", "%gh %gh %ij", "%12 %00 %07", "%a %bcd %ef", "%07 %00 %a.", "%kl %mn %op"):
        text = form.format(*labels.split())
        assert read(shared, text) == read(LookAlikes({}), text)
