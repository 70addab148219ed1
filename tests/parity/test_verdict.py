"""What decides a pass: the judge, the default tolerance, the checks of an output, and the inputs."""

from pathlib import Path

import numpy as np
import pytest
from support.command import nanlint, write_graph
from support.comparing import compared, edited, pair_of, row, text_file

RELU = ["a = Neg(x)", "y = Relu(a)"]


def quantized(kind, step, more=""):
    return (
        f"g (float[8,64] x) => (float[8,64] y) <float s = {{{step}}}, {kind} z = {{0}}>"
        f" {{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {more or 'y = Tanh(d)'} }}"
    )


@pytest.fixture
def plain():
    return text_file("plain.onnxtxt", "g (float[8,64] x) => (float[8,64] y) { y = Tanh(x) }")


@pytest.mark.parametrize(
    ("second", "flags", "judge"),
    [
        (RELU, [], "ops"),
        (RELU, ["--against", "onnxruntime"], "ops"),
        (RELU, ["--transform", "f16"], "outputs"),
        (["a = Neg(x)", "b = Identity(a)", "y = Relu(b)"], [], "outputs"),
        (["a = Neg(x)", "b = Identity(a)", "y = Relu(b)"], ["--tolerance", "exact"], "ops"),
        (RELU, ["--judge", "outputs"], "outputs"),
    ],
)
def test_the_default_judge_fits_the_pair(second, flags, judge):
    assert compared(*pair_of(RELU, second), *flags, status=0)["judge"] == judge


def test_an_op_that_differs_without_harm_is_a_note():
    files = pair_of(*([f"a = {op}(x)", "y = Abs(a)"] for op in ("Neg", "Identity")))
    assert compared(*files, status=1)["first_divergence"] == "a"
    found = compared(*files, "--judge", "outputs", status=0)
    assert (found["first_divergence"], found["culprit"], row(found, "a")["passed"]) == (None, None, False)
    assert "1 op is outside the tolerance without harm to the outputs, from `a`" in found["notes"][0]


@pytest.mark.parametrize(("transform", "cos_min"), [("f16", 0.9998), ("bf16", 0.999)])
def test_a_half_type_chooses_the_tolerance_on_either_side(plain, transform, cos_min):
    assert nanlint("convert", plain, "half.onnxtxt", "--transform", transform).status == 0
    for files in ((plain, "half.onnxtxt"), ("half.onnxtxt", plain)):
        assert compared(*files, status=0)["tolerance"]["cos_min"] == cos_min


@pytest.mark.parametrize(
    ("kind", "step", "cos_min"), [("int16", 0.001, 0.9998), ("int8", 0.1, 0.99), ("int4", 0.5, 0.95)]
)
def test_the_bits_of_a_quantiser_choose_the_tolerance(plain, kind, step, cos_min):
    text = '<ir_version: 10, opset_import: ["" : 21]>\n' + quantized(kind, step)
    Path("b.onnxtxt").write_text(text)
    assert compared(plain, "b.onnxtxt", status=0)["tolerance"]["cos_min"] == cos_min
    assert compared(plain, "b.onnxtxt", "--tolerance", "strict", status=1)["tolerance"]["name"] == "strict"


def test_a_quantised_graph_on_two_engines_is_judged_by_its_outputs():
    graph = text_file("a.onnxtxt", quantized("int8", 0.1))
    assert compared(graph, "--against", "onnxruntime", status=0)["judge"] == "outputs"
    assert compared(graph, "--against", "modulo", status=0)["judge"] == "ops"


def test_two_graphs_that_quantise_alike_are_held_to_their_floats():
    text = quantized("int8", 0.1, "k = Constant<value_float = 1.0>() y = Mul(d, k)")
    assert compared(*edited(text, "1.0>", "1.01>"), status=1)["tolerance"]["name"] == "strict"


@pytest.mark.parametrize(
    ("fill", "kind"), [(-3.4e38, "float"), (-1e9, "float"), (1e9, "float"), (-1e4, "half")]
)
def test_a_masked_element_hides_no_error_in_the_others(fill, kind):
    text = f"""g (float[8] x) => (float[8] y) <float[8] ban = {{{fill},0,0,0,0,0,0,0}}> {{
        %s y = Add(t, ban) }}"""
    files = (
        text_file("a.onnxtxt", text % "t = Sin(x)"),
        text_file("b.onnxtxt", text % "n = Neg(x) t = Sin(n)"),
    )
    flags = ["--transform", "f16"] * (kind == "half")
    assert row(compared(*files, *flags, status=1), "y")["reason"].startswith(
        "apart from 1 masked element, cosine -1"
    )
    compared(files[0], files[0], *flags, "--against", "onnxruntime", status=0)


def test_a_default_tolerance_sees_a_scaled_output(plain):
    twice = text_file("b.onnxtxt", quantized("int8", 0.05, "t = Tanh(d) y = Add(t, t)"))
    assert row(compared(plain, twice, status=1), "y")["reason"] == "the second side is 2 times as large"
    compared(plain, twice, "--cos-min", "0.99", status=1)
    compared(plain, twice, "--tolerance", "quantized", status=0)


def test_reordered_sums_of_large_values_pass_unless_a_tolerance_is_named():
    start = ["k = Constant<value_float = 1000.0>()", "h = Constant<value_float = 3.0>()", "s = Mul(x, k)"]
    files = pair_of(
        [*start, "t = Transpose(x)", "m = MatMul(s, t)", "y = Div(m, h)"],
        [*start, "t = Transpose(x)", "u = Div(t, h)", "y = MatMul(s, u)"],
        inputs="float[64,256] x",
        output="float[64,64] y",
    )
    assert row(compared(*files, status=0), "y")["max_abs"] > 1e-4
    compared(*files, "--tolerance", "strict", status=1)


def with_outputs(first, second, declared):
    """Two graphs that return these arrays."""
    np.savez("in.npz", a=np.float32(first), b=np.float32(second))
    inputs = f"float{declared} a, float{declared} b"
    files = pair_of(["y = Identity(a)"], ["y = Identity(b)"], inputs=inputs, output=f"float{declared} y")
    return *files, "--inputs", "in.npz", "--tolerance", "quantized"


def detections(scores):
    boxes = np.random.default_rng(0).uniform(0, 640, (1, 20, 4))
    return np.concatenate([boxes, np.broadcast_to(scores, (20,))[None, :, None]], -1)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    "scores", [np.linspace(0.1, 0.9, 20), [0.9, 0.8, *[0] * 18]], ids=["dense", "padded"]
)
def test_a_collapsed_slice_fails_on_either_side(scores, is_first):
    sides = [detections(0), detections(scores)][:: 1 if is_first else -1]
    found = row(compared(*with_outputs(*sides, "[1,n,5]"), status=1), "y")
    assert found["cosine"] > 0.9999
    assert found["reason"].startswith(
        f"the slice [:,:,4] has collapsed to 0 on the {'first' if is_first else 'second'}"
    )


@pytest.mark.parametrize(
    ("scores", "declared"),
    [
        (np.linspace(0, 1e-8, 20), "[1,n,5]"),
        ([0.01, *[0] * 19], "[1,n,5]"),
        (np.linspace(0, 1, 20), "[1,20,n]"),
    ],
    ids=["underflow", "one stray element", "an open axis"],
)
def test_what_is_no_collapse(scores, declared):
    compared(*with_outputs(detections(scores), detections(0), declared), status=0)


def test_an_axis_is_fixed_if_the_inputs_fix_it():
    arguments = with_outputs(detections(np.linspace(0.1, 0.9, 20)), detections(0), "[1,n,5]")
    edited(Path("a.onnxtxt").read_text().partition("\n")[2].replace("[1,n,5] y", "[?,?,?] y"), "(a)", "(b)")
    assert "collapsed" in row(compared(*arguments, status=1), "y")["reason"]


def test_short_slices_that_round_to_one_value_are_no_collapse():
    logits = np.random.default_rng(0).normal(0, 5, (1, 1000)) + np.random.default_rng(1).normal(
        0, 0.05, (4, 1000)
    )
    rounded = np.round(logits, 1)
    assert (rounded == rounded[0]).all(0).any()
    compared(*with_outputs(logits, rounded, "[n,1000]"), status=0)


def test_every_file_of_inputs_is_run_and_the_first_that_fails_is_shown():
    graph = write_graph("a.onnxtxt", "y = Mul(x, x)")
    Path("inputs").mkdir()
    for name, value in (("a", 1), ("b", 300), ("c", 2), ("d", 400)):
        np.savez(f"inputs/{name}.npz", x=np.full((2, 3), value, np.float32))
    flags = [graph, "--transform", "f16", "--inputs"]
    assert [run["passed"] for run in compared(*flags, "inputs", status=1)["runs"]] == [
        True,
        False,
        True,
        False,
    ]
    report = nanlint("parity", *flags, "inputs").out
    assert "2 of 4 sets fail: inputs/b.npz, inputs/d.npz" in report
    assert report.endswith("Reproduce with --seed 0 --inputs inputs/b.npz\n")
    assert "on 2 sets of inputs" in nanlint("parity", *flags, "inputs/a.npz", "--inputs", "inputs/c.npz").out


BRANCHES = """g (float[2] x, {flag}) => (float[2] y) <int64 many = {{100}}> {{
  {condition}
  y = If(c)<then_branch = a () => (float[2] p) {{ p = Abs(x) }},
            else_branch = b () => (float[2] q) {{ q = Neg(x) }}>
}}"""


@pytest.mark.parametrize("engine", ["numpy", "onnxruntime", "onnxruntime-fused"])
@pytest.mark.parametrize("op", ["Abs", "Neg"])
def test_both_values_of_a_flag_are_run(op, engine):
    text = BRANCHES.format(flag="bool c", condition="")
    files = edited(text, op, "Exp")
    assert len(compared(*files, "--engine", engine, status=1)["runs"]) == 2
    assert compared(files[0], files[0], "--engine", engine, status=0)["not_run"] == []
    flags = nanlint("parity", *files).out.splitlines()[-1].split()[2:]
    assert len(compared(*files, *flags, status=1)["runs"]) == 1


@pytest.mark.parametrize("engine", ["numpy", "onnxruntime", "onnxruntime-fused"])
def test_a_branch_that_never_ran_is_in_the_headline(engine):
    text = BRANCHES.format(flag="float[3] z", condition="n = Size(z) c = Greater(n, many)")
    files = edited(text, "Abs", "Exp")
    assert compared(*files, "--engine", engine, status=0)["not_run"] == [
        f"`then_branch` of `y` in {file}:4" for file in files
    ]
    assert "but 2 subgraphs never ran" in nanlint("parity", *files, "--engine", engine).out.splitlines()[0]


def test_small_made_up_inputs_are_shown_when_they_fail():
    files = pair_of(["y = Relu(x)"], ["y = Abs(x)"], inputs="float[3] x, float[99] z", output="float[3] y")
    report = nanlint("parity", *files, "--range", "x=-2:-2").out
    assert "Made-up inputs: x = [-2, -2, -2]\nReproduce" in report
    assert "Made-up" not in nanlint("parity", *files, "--range", "x=2:2").out


@pytest.mark.parametrize("engine", ["numpy", "onnxruntime"])
def test_maps_with_other_labels_differ(engine):
    text = """<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 1]>
        g (float[2,2] x) => (seq(map(int64, float)) y) {
          y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }"""
    Path("a.onnxtxt").write_text(text)
    Path("b.onnxtxt").write_text(text.replace("[0, 1]", "[0, 2]"))
    found = compared("a.onnxtxt", "b.onnxtxt", "--engine", engine, status=1)
    assert "the class labels differ: 0, 1 against 0, 2" in row(found, "y")["reason"]
    assert found["culprit"] == "y"


def test_a_provider_is_judged_by_its_whole_run(plain):
    assert compared(plain, "--against", "onnxruntime:cpu", status=0)["judge"] == "outputs"
    ran = nanlint("parity", plain, "--against", "onnxruntime:abacus")
    assert (ran.status, "cpu" in ran.err.lower()) == (2, True)
