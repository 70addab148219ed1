"""Fixes, jobs and conversion of `.rlxmodel`, through the command. onnxruntime and NumPy are the judges."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.command import nanlint
from support.linting import lint
from support.rlx import normal
from support.rlxmodel import HEADER, TOUR, assert_numbered, model

from nanlint_server.formats.rlxmodel.syntax import RLXMODEL
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.graph import NO_ATTRIBUTES, Site
from nanlint_server.ir.repairs import MarkKept, Rewrite
from nanlint_server.ir.source import apply_edits

pytestmark = pytest.mark.usefixtures("folder")

X = "%x = input : f32[2, 3]"
B = "%b = param : f32[2, 1]"
EXPAND = "%b_expand = Expand{target_shape: [2, 3]} %b : f32[2, 3]"
DIMS = "dims {seq: 0, h: 1}\n"


def written(text, name="m.rlxmodel"):
    Path(name).write_text(text, "utf-8")
    return name


def fixed(text, *flags):
    nanlint("check", "--fix", *flags, written(text))
    return Path("m.rlxmodel").read_text("utf-8")


def converted(text):
    ran = nanlint("convert", written(text), "m.onnx")
    assert ran.status == 0, ran.err
    onnx.checker.check_model("m.onnx", full_check=True)
    return onnxruntime.InferenceSession("m.onnx"), ran.err


def test_the_tour_is_clean_in_a_folder_and_on_standard_input():
    Path("models").mkdir()
    written(TOUR, "models/tour.RLXModel")
    for ran in (nanlint("check", "models"), nanlint("check", "-", stdin=TOUR.encode("utf-16"))):
        assert (ran.status, ran.err) == (0, "")
        assert "No errors or warnings in 1 file (19 nodes)" in ran.out


def test_a_fix_moves_the_numbers_below_it_but_not_those_of_a_body_a_comment_or_another_graph():
    def text(*lines):
        return model(X, B, *lines) + "graph @other { %0 = const 1 : f32[] %1 = Eigh %0 : f32[] return %1 }\n"

    scan = "Scan{body: graph @b { %c = input : f32[] %1 = Eigh %0 : f32[] %2 = Eigh %1 : f32[] return %2 }}"
    before = text(
        "%2 = Binary(Add) %x, %b : f32[2, 3] // %2", f"%3 = {scan} %2 : f32[]", "return %3 as y, %2"
    )
    assert fixed(before) == text(
        EXPAND,
        "%3 = Binary(Add) %x, %b_expand : f32[2, 3] // %2",
        f"%4 = {scan} %3 : f32[]",
        "return %4 as y, %3",
    )


def test_a_name_that_is_read_by_its_position_is_still_the_one_that_is_read():
    lines = ["%sum = Binary(Add) %0, %b : f32[2, 3]", "%3 = Binary(Mul) %2, %x : f32[2, 3]", "return %3, %2"]
    assert fixed(model(X, B, *lines)) == model(
        X,
        B,
        EXPAND,
        "%sum = Binary(Add) %0, %b_expand : f32[2, 3]",
        "%4 = Binary(Mul) %3, %x : f32[2, 3]",
        "return %4, %3",
    )


def test_numbers_that_are_out_of_order_are_one_error_with_a_safe_fix():
    def text(first, second):
        lines = [
            f"%{first} = Activation(Neg) %x : f32[2, 3]",
            f"%{second} = Activation(Abs) %{first} : f32[2, 3]",
        ]
        return model(X, *lines, f"return %{second}")

    assert nanlint("check", written(text(2, 1)), "--format", "json").rules == ["syntax"]
    assert fixed(text(2, 1)) == text(1, 2)


@pytest.mark.parametrize("named", ["%{}", '"%{}"'])
def test_a_range_that_names_its_input_by_number_follows_it(named):
    def text(number, *lines):
        comment = f"// nanlint: range {named.format(number)} -2 -1"
        below = [f'%{number} = Input{{name: "y"}} : f32[2]', f"%log = Activation(Log) %{number} : f32[2]"]
        return model(comment, X, B, *lines, *below, "return %sum, %log")

    add = "%sum = Binary(Add) %x, {} : f32[2, 3]"
    assert fixed(text(3, add.format("%b"))) == text(4, EXPAND, add.format("%b_expand"))
    assert nanlint("check", "m.rlxmodel", "--format", "json").rules == ["always-non-finite"]


def test_no_number_is_moved_while_a_label_is_undefined():
    text = model(X, B, "%2 = Binary(Add) %x, %b : f32[2, 3]", "return %2, %3")
    assert "return %2, %3" in fixed(text)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            f"{X} {B} %y = Binary(Add) %x, %b : f32[2, 3] return %y",
            f"{X} {B} {EXPAND} %y = Binary(Add) %x, %b_expand : f32[2, 3] return %y",
        ),
        (
            f"{X} {B}\n\t%y = Binary(Add) %x, // left\n%b : f32[2, 3] // nanlint: keep\nreturn %y",
            f"{X} {B}\n\t// nanlint: keep\n\t{EXPAND}\n"
            "\t%y = Binary(Add) %x, // left\n%b_expand : f32[2, 3] // nanlint: keep\nreturn %y",
        ),
        (f"{X} %y = Activation(Neg) %x : f32[2, 3] return %x", f"{X} return %x"),
        (
            f"{X}\n%y = Activation(Neg)\n %x : f32[2, 3] // a remark\nreturn %x",
            f"{X}\n// a remark\nreturn %x",
        ),
        (f"{X}\n%y = Activation(Neg) %x : f32[2, 3] // nanlint: keep\nreturn %x", f"{X}\nreturn %x"),
        (f"{X}  %y = Activation(Neg) %x : f32[2, 3]\nreturn %x", f"{X}\nreturn %x"),
    ],
    ids=[
        "one line",
        "comments",
        "removal",
        "removal keeps a remark",
        "removal takes its setting",
        "line end",
    ],
)
def test_a_fix_keeps_to_the_layout(before, after):
    assert fixed(model(before)) == model(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [("const [0, -inf]", "const [0.0, -1"), ('Constant{data: b64"AAAAAAAAgP8="}', "b64")],
)
def test_a_literal_is_fixed_in_the_form_that_it_has(before, after):
    lines = [
        "%x = input : f32[2]",
        f"%1 = {before} : f32[2]",
        "%2 = Binary(Add) %x, %1 : f32[2]",
        "return %2",
    ]
    text = fixed(model(*lines), "--unsafe-fixes")
    assert after in text and before not in text
    assert nanlint("check", "m.rlxmodel", "--format", "json").rules == []


def test_settings_in_comments_of_any_place():
    lines = [X, "%y = Activation(Log) // nanlint: range x -2 -1\n %x\n : f32[2, 3]", "return %y"]
    assert nanlint("check", written(model(*lines)), "--format", "json").rules == ["always-non-finite"]
    lines[1] += " // nanlint: ignore always-non-finite"
    assert nanlint("check", written(model(*lines)), "--format", "json").rules == []


def test_a_misspelt_name_gets_the_nearest():
    lines = [
        X,
        "%gated = Activation(Silu) %x : f32[2, 3]",
        "%y = Activation(Neg) %gated1 : f32[2, 3]",
        "return %y",
    ]
    assert "did you mean `%gated`?" in nanlint("check", written(model(*lines))).out


SIZED = {
    "the last row": ("Narrow{axis: 0, start: seq-1, len: 1} %x : f32[1, 6]", lambda x, table: x[-1:]),
    "all but the first": ("Narrow{axis: 0, start: 1, len: ?0-1} %x : f32[seq-1, 6]", lambda x, table: x[1:]),
    "a table's middle": (
        "Narrow{axis: 0, start: seq*-1+20, len: seq*2-1} %table : f32[seq*2-1]",
        lambda x, table: table[20 - len(x) : 19 + len(x)],
    ),
    "a length by its own symbol": (
        "Narrow{axis: 0, start: 0, len: ?7} %table : f32[(seq*-1+2)/4+9]",
        lambda x, table: table[: (2 - len(x)) // 4 + 9],
    ),
    "steps": (
        "Slice{axis: 0, start: seq, len: seq, step: 3} %table : f32[seq]",
        lambda x, table: table[len(x) : 4 * len(x) : 3],
    ),
    "a dim that stays": (
        "Reshape{new_shape: [seq, 2, 3]} %x : f32[seq, 2, 3]",
        lambda x, _: x.reshape(-1, 2, 3),
    ),
    "a dim that moves": ("Reshape{new_shape: [3, seq*2]} %x : f32[3, seq*2]", lambda x, _: x.reshape(3, -1)),
    "a dim that no input has": ("Reshape{new_shape: [2, ?9]} %x : f32[2, ?9]", lambda x, _: x.reshape(2, -1)),
    "the sizes of one build": (
        "Reshape{new_shape: [74, 3]} %x : f32[seq*2, 3]",
        lambda x, _: x.reshape(-1, 3),
    ),
    "a dim that an input has a multiple of": (
        "Narrow{axis: 0, start: h, len: 2} %table : f32[2]",
        lambda x, table: table[3:5],
    ),
    "expanded": (
        "Expand{target_shape: [seq, 40]} %table : f32[seq, 40]",
        lambda x, table: np.tile(table, (len(x), 1)),
    ),
}


@pytest.mark.parametrize("name", SIZED)
def test_a_field_may_depend_on_a_dim(name):
    statement, expected = SIZED[name]
    inputs = ["%x = input : f32[seq, 6]", "%table = input : f32[40]", "%image = input : f32[h*4+1]"]
    text = model(*inputs, f"%y = {statement}", "return %y", header=DIMS)
    assert nanlint("check", written(text), "--format", "json").rules == []
    session, _ = converted(text)
    for rows in (2, 5, 9):
        feeds = {"x": normal(rows, 6), "table": normal(40), "image": normal(13)}
        np.testing.assert_array_equal(
            session.run(["y"], feeds)[0], expected(feeds["x"], feeds["table"]), strict=True
        )
    assert nanlint("parity", "m.rlxmodel", "--dim", "h*4+1=13").status == 0


def test_another_op_with_such_a_field_is_counted_as_not_analysed():
    text = model(
        "%x = input : f32[seq]", "%y = Tile{reps: [seq]} %x : f32[seq*seq]", "return %y", header=DIMS
    )
    ran = nanlint("check", written(text))
    assert ran.status == 0 and "Not analysed" in ran.out and "Tile" in ran.out


def test_convert_keeps_names_dims_and_the_model_block():
    lines = [
        "%tokens = input : f32[seq, 3]",
        '%1 = Param{name: "head/w"} : f32[3, 3]',
        "%total = var : f32[?0, 3]",
        "%mixed = MatMul %tokens, %1 : f32[seq, 3]",
        "%4 = Binary(Add) %mixed, %total : f32[seq, 3]",
        "%gate = Activation(Silu) %4 : f32[seq, 3]",
        'return %gate, %total = %4 as "total.next", %4 as again, %tokens as echo',
    ]
    session, warnings = converted(model(*lines, header=DIMS + 'model {name: "m", card: """\nA\nB"""}'))
    assert [(each.name, each.shape) for each in session.get_inputs()] == [
        ("tokens", ["seq", 3]),
        ("head/w", [3, 3]),
        ("total", ["seq", 3]),
    ]
    assert [each.name for each in session.get_outputs()] == ["gate", "total.next", "again", "echo"]
    assert session.get_modelmeta().custom_metadata_map == {"name": "m", "card": "A\nB"}
    assert "variables become inputs" in warnings and "labels" not in warnings
    x, w, total = normal(5, 3), normal(3, 3), normal(5, 3)[::-1].copy()
    found, added = session.run(None, {"tokens": x, "head/w": w, "total": total}), x @ w + total
    np.testing.assert_allclose(found, [added / (1 + np.exp(-added)), added, added, x], rtol=1e-4, atol=1e-6)
    assert nanlint("convert", "m.rlxmodel", "m.onnxtxt").status == 0
    assert nanlint("parity", "m.rlxmodel", "m.onnxtxt", "--tolerance", "exact").status == 0


def test_a_job_runs_the_first_of_several_graphs_and_says_so():
    second = f"graph @decode {{ {X} %y = Activation(Abs) %x : f32[2, 3] return %y }}"
    written(model(X, "%y = Activation(Neg) %x : f32[2, 3]", "return %y") + second)
    for job in (["parity"], ["probe", "--budget", "0.2"], ["convert", "m.onnx"]):
        ran = nanlint(job[0], "m.rlxmodel", *job[1:])
        assert ran.status == 0 and "each graph after `@g`" in ran.out + ran.err


def test_parity_pairs_two_files_by_their_names():
    def text(op):
        lines = [
            f"%{op.lower()} = Activation({op}) %x : f32[2, 3]",
            f"%y = Activation(Exp) %{op.lower()} : f32[2, 3]",
        ]
        return model(X, "%first = Activation(Tanh) %x : f32[2, 3]", *lines, "return %first, %y")

    ran = nanlint("parity", written(text("Neg")), written(text("Abs"), "b.rlxmodel"), "--format", "json")
    assert ran.status == 1 and '"culprit": "%neg"' in ran.out


@pytest.mark.parametrize(
    "job", [["parity"], ["probe"], ["halve"], ["convert", "m.onnx"]], ids=lambda job: job[0]
)
def test_a_job_on_a_header_alone_says_that_there_is_no_graph(job):
    ran = nanlint(job[0], written(HEADER), *job[1:])
    assert (ran.status, ran.err) == (2, "nanlint: error: m.rlxmodel holds no graph\n")


def test_probe_mends_several_faults_and_numbers_the_statements_anew():
    rows = "f16[2, 4]"
    lines = [
        f"%x = input : {rows}",
        f"%1 = Softmax{{axis: -1}} %x : {rows}",
        f"%2 = Activation(Log) %1 : {rows}",
        f"%3 = Binary(Mul) %x, %x : {rows}",
        "%4 = Reduce{op: Mean, axes: [1], keep_dim: true} %3 : f16[2, 1]",
        "%5 = Activation(Rsqrt) %4 : f16[2, 1]",
        f"%6 = Binary(Mul) %x, %5 : {rows}",
        "return %2 as scores, %6 as normed",
    ]
    x = np.float16([[300, -200, 5, 1], [1, 2, 3, 4]])
    np.savez("x.npz", x=x)
    assert nanlint("probe", written(model(*lines)), "--inputs", "x.npz").status == 1
    assert nanlint("probe", "m.rlxmodel", "--inputs", "x.npz", "--fix").status == 0
    text = Path("m.rlxmodel").read_text()
    assert_numbered(text)
    scores, normed = converted(text)[0].run(["scores", "normed"], {"x": x})
    wide = x.astype(float)
    np.testing.assert_allclose(
        scores, wide - np.logaddexp.reduce(wide, 1, keepdims=True), rtol=0.01, atol=0.01
    )
    np.testing.assert_allclose(normed, wide / np.sqrt((wide**2).mean(1, keepdims=True)), rtol=0.01)


def test_halve_writes_onnx_under_the_models_names():
    lines = [
        "%ids = input : f32[2]",
        "%table = const [1, 2, 3, 4, 5, 6] : f32[3, 2]",
        "%2 = Gather{axis: 0} %table, %ids : f32[2, 2]",
        "%3 = MatMul %2, %2 : f32[2, 2]",
        "return %3 as y",
    ]
    ran = nanlint("halve", written(model(*lines)), "half.onnx", "--format", "json")
    assert (ran.status, ran.json["multiply_adds_in_half"]) == (0, 1)
    (found,) = onnxruntime.InferenceSession("half.onnx").run(["y"], {"ids": np.float32([2, 0])})
    np.testing.assert_array_equal(found, np.linalg.matrix_power(np.float32([[5, 6], [1, 2]]), 2))


@pytest.mark.parametrize("weight", ["param", 'Constant{data: b64""}'])
def test_halve_refuses_a_weight_without_values_until_it_has_a_range(weight):
    text = model(X, f"%w = {weight} : f32[3, 3]", "%2 = MatMul %x, %w : f32[2, 3]", "return %2 as y")
    ran = nanlint("halve", written(text), "half.onnx")
    assert ran.status == 2 and not Path("half.onnx").exists()
    assert "1 weight is absent, starting with `w`, which `%2` (MatMul) reads" in " ".join(ran.err.split())
    ran = nanlint("halve", "m.rlxmodel", "half.onnx", "--range", "w=-1:1", "--range", "x=-9:9")
    assert ran.status == 0 and "become inputs: `w`" in ran.err
    x, w = np.float32([[1, 2, 3], [4, 5, 6]]), np.eye(3, dtype="f4")
    np.testing.assert_array_equal(
        onnxruntime.InferenceSession("half.onnx").run(["y"], {"x": x, "w": w})[0], x
    )


def test_a_keep_comment_covers_no_other_statement_of_its_line():
    lines = ["%big = const -1e9 : f32[]", "%y = Binary(Add) %x, %big : f32[2, 3]", "return %y"]
    text = model(" ".join([X, *lines]))
    parsed = RLXMODEL.parse(text)
    nodes = parsed.models[0].graph.nodes
    edits = RLXMODEL.edits(parsed, Site(nodes[0], nodes.starts[0]), MarkKept(), {}, Names(parsed.models))
    assert apply_edits(text, edits) == model(f"{X} ", "// nanlint: keep", lines[0], " ".join(lines[1:]))


@pytest.mark.parametrize(
    ("dtype", "written_as"), [("f32", "const 0.5 : f32[]"), ("f16", 'b64"ADg="} : f16[]')]
)
def test_a_new_constant_is_written_as_rlx_would(dtype, written_as):
    text = model(f"%x = input : {dtype}[2]", f"%y = Activation(Neg) %x : {dtype}[2]", "return %y")
    parsed = RLXMODEL.parse(text)
    body = parsed.models[0].graph
    rewrite = Rewrite("Max", ("%x", 0.5), NO_ATTRIBUTES, body.inputs[0].type.dtype)
    edits = RLXMODEL.edits(
        parsed, Site(body.nodes[0], body.nodes.starts[0]), rewrite, {}, Names(parsed.models)
    )
    after, x = apply_edits(text, edits), np.array([0, 2], dtype.replace("f", "float"))
    assert written_as in after
    assert converted(after)[0].run(["y"], {"x": x})[0].tolist() == [0.5, 2]


REGION = (
    "ElementwiseRegion{chain: [Binary(Mul, Input(0), Input(0)), Cast(F32, Step(0)), Compare(Gt, Step(1), "
    "Input(0)), Where(Step(2), Step(1), Input(0))], num_inputs: 1, scalar_input_mask: 0, "
    f"input_modulus: {[0] * 16}, prologue: None, prologue_input: 0}} %x : f32[1, 4, 2]"
)


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize(
    "call",
    [
        REGION,
        "Attention{num_heads: 1, head_dim: 2, mask_kind: SlidingWindow(1)} %x, %x, %x : f32[1, 4, 2]",
        "Pad{pads: [[0, 0], [0, 0], [1, 0]], mode: Constant(2.0)} %x : f32[1, 4, 3]",
        "Pad{pads: [[0, 0], [0, 0], [1, 0]], mode: Circular} %x : f32[1, 4, 3]",
        "Reduce{op: Max, axes: [1], keep_dim: false} %x : f32[1, 2]",
        "Cast{to: F16} %x : f16[1, 4, 2]",
    ],
    ids=lambda call: call[:6],
)
def test_a_variant_means_the_same_in_any_letter_case(call, case):
    # In lower case, `None` is a keyword.
    respelt = re.sub(r"\b(?!None)[A-Z]\w+", lambda word: case(word[0]), call)
    for name, each in (("a.rlxmodel", call), ("b.rlxmodel", respelt)):
        written(model("%x = input : f32[1, 4, 2]", f"%y = {each}", "return %y"), name)
    assert nanlint("parity", "a.rlxmodel", "b.rlxmodel", "--tolerance", "exact").status == 0


@pytest.mark.parametrize(
    ("wrong", "right"), [("inptu", "input"), ("parma", "param"), ('Inptu{name: "x"}', 'Input{name: "x"}')]
)
def test_a_misspelt_leaf_is_mended_in_its_own_form(wrong, right):
    text = model(f"%x = {wrong} : f32[2]", "return %x")
    report = lint(text)
    (finding,) = report.findings
    assert apply_edits(text, report.edits(finding.fixes[0])) == text.replace(wrong, right)
