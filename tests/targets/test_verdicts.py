"""What each target makes of a broadcast, and of the exported models."""

import onnx
import pytest
from support.broadcasts import one_op
from support.files import HEALTHY_MODELS, model_path
from support.linting import lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings
from nanlint_server.targets.target import Target

RANK = "broadcast-rank"
OWN = {"flat": Target("flat", "none"), "npu": Target("npu", "modulo")}


def judged(a, b, *names):
    return lint(
        one_op("Mul", a.split(",") if a else (), b.split(",") if b else ()), target=names, targets=OWN
    )


@pytest.mark.parametrize(
    ("a", "b", "names", "words"),
    [
        ("N,C,H,W", "C,1,1", ["modulo"], "a modulo kernel misreads this broadcast: `b` [C,1,1]"),
        ("N,C,H,W", "C,1,1", ["onnxruntime", "npu"], "`npu` has a modulo kernel, which misreads"),
        ("B,1,8", "1,T,8", ["tflite-gpu"], "to [B,T,8] (wrong when T > 1 and B > 1)"),
        (
            "4,1",
            "8",
            ["tflite-gpu", "modulo"],
            "`tflite-gpu` needs one operand of the result's shape, and a modulo",
        ),
        ("4,8", "", ["flat"], "`flat` does not broadcast: `b` [] is stretched along axes 0, 1 to [4,8]"),
        ("1,8", "8", ["flat"], "`b` [8] is raised in rank to [1,8]"),
        ("2,3,4,5,6", "6", ["qnn", "tflite-gpu"], "has rank 5, but `tflite-gpu` takes up to 4: `a`"),
        ("2,2,3,4,5,6", "1,1,1,1,1,6", ["modulo", "qnn"], "has rank 6, but `qnn` takes up to 5"),
    ],
)
def test_one_finding_names_each_target_that_objects(a, b, names, words):
    (finding,) = judged(a, b, *names).findings
    assert finding.severity == "warning" and words in finding.message


@pytest.mark.parametrize("name", ["onnxruntime", "ncnn", "qnn", "tflite-gpu"])
@pytest.mark.parametrize(("a", "b"), [("N,C,H,W", "1,C,1,1"), ("4,8", "1,8"), ("1,10,1", "1,10,3")])
def test_what_only_a_modulo_kernel_minds_is_silent(name, a, b):
    assert judged(a, b, name).findings == []


@pytest.mark.parametrize("name", ["onnxruntime", "qnn", "modulo"])
def test_a_column_against_a_vector_is_suspect_on_any_target(name):
    assert [finding.rule for finding in judged("N,1", "N", name).findings] == ["broadcast-outer"]


@pytest.mark.parametrize(
    ("name", "of_sizes", "of_rank"),
    [("onnxruntime", 0, 0), ("qnn", 0, 1), ("tflite-gpu", 1, 1), ("modulo", 1, 1)],
)
def test_a_broadcast_is_undecided_only_where_the_target_cares(name, of_sizes, of_rank):
    text = "g (float[24] x, int64[{}] s, float[4,1] z) => (float[] y) {{ r = Reshape(x, s) y = Add(r, z) }}"
    counts = [lint(text.format(length), target=(name,)).undecided_broadcasts for length in ("2", "n")]
    assert counts == [of_sizes, of_rank]


# Each was converted by pnnx and run in ncnn. benchmarks/real_ncnn.py holds random ones against it.
@pytest.mark.parametrize(
    ("before", "after", "runs"),
    [
        ("p = Conv(x, w)", "Identity(z)", True),
        ("c = Conv(x, w) p = Transpose<perm = [0,2,3,1]>(c)", "Identity(z)", True),
        ("g = GlobalAveragePool(x) p = Mul(x, g)", "Identity(z)", True),
        ("p = Abs(x)", "Conv(z, w)", True),
        ("p = Abs(x)", "Identity(z)", False),
        ("c = Conv(x, w) r = Reshape(c, ones) p = Transpose<perm = [1,0,2]>(r)", "Identity(z)", False),
        ("c = Conv(x, w) f = Reshape(c, rows) p = Abs(f)", "Identity(z)", False),
    ],
)
def test_ncnn_takes_a_fifth_axis_that_is_known_to_be_a_batch(before, after, runs):
    text = f"""g (float[1,2,6,10] x, float[2,2,1,1] w, float[1,2,1,4,1] b) => (float[1,2,6,10] y)
        <int64[5] five = {{1,2,3,4,5}}, int64[4] four = {{1,2,6,10}}, int64[2] rows = {{12,10}},
         int64[3] ones = {{1,1,120}}>
        {{ {before} a = Reshape(p, five) d = Sub(a, b) z = Reshape(d, four) y = {after} }}"""
    report = lint(text, target=("ncnn",), select=frozenset({"broadcast-rank"}))
    assert (report.findings == [], report.above_rank == 0) == (runs, runs)
    assert [
        finding.value
        for finding in lint(text, target=("tflite-gpu",)).findings
        if finding.rule == "broadcast-rank"
    ] == ["d"]


@pytest.mark.parametrize("name", HEALTHY_MODELS)
def test_a_healthy_model_is_silent_on_onnxruntime_and_can_be_fixed_for_the_others(name):
    text = model_path(name).read_text()
    assert [f for f in lint(text, target=("onnxruntime",)).findings if f.severity != "hint"] == []
    after = fix_text(text, ONNX_TEXT, Settings(target=("ncnn", "tflite-gpu", "qnn")), unsafe=False)
    onnx.shape_inference.infer_shapes(onnx.parser.parse_model(after.text), strict_mode=True)
    assert [f for f in after.report.findings if f.severity != "hint"] == []
    assert after.report.undecided_broadcasts == 0


@pytest.mark.parametrize(
    ("batch", "first", "rules"), [(1, 1, []), (2, 1, []), (1, 2, [RANK]), (2, 2, [RANK])]
)
def test_a_constant_has_no_batch_axis_on_ncnn(batch, first, rules):
    text = f"""g (float[{batch},1,4,5] x, float[1,1,1,1] w) => (float[?,1,4,5] y)
        <float[{first},1,1,1] k = {{{", ".join("23"[:first])}}}> {{ c = Conv(x, w) y = Mul(c, k) }}"""
    assert [finding.rule for finding in lint(text, target=("ncnn",)).findings] == rules
    assert (
        lint(text.replace("Conv", "Max"), target=("ncnn",)).findings
        == lint(text, target=("qnn",)).findings
        == []
    )


def test_a_pairing_that_is_meant_still_needs_its_expand():
    def safeties(**settings):
        findings = lint(one_op("Mul", [4, 1], [4]), target=("tflite-gpu",), **settings).findings
        return {finding.rule: finding.fixes[0].safety for finding in findings}

    assert safeties() == {"broadcast-outer": "unsafe", "broadcast-needs-expand": "guess"}
    assert safeties(ignore=frozenset({"broadcast-outer"})) == {"broadcast-needs-expand": "safe"}
