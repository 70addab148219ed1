"""`probe`, `parity` and `halve` for a device that sums in float16."""

from pathlib import Path

import numpy as np
import pytest
from support.command import nanlint
from support.half_sums import ORDERS, Device
from support.halving import cosine, drawn, halved, run_halve
from support.holding import graph
from support.running import with_header

from nanlint_server.formats.onnx_binary.proto import from_proto

F16 = ("--accumulate", "f16")
NPU = 'target = "npu"\n[targets.npu]\naccumulate = "f16"\n'
MEAN = """# nanlint: range x 0 6
g ({0}[1,2,height,width] x) => ({0}[1,2,1,1] y) {{
  pooled = GlobalAveragePool(x)
  y = Neg(pooled)
}}"""
MAP = ("--dim", "height=128", "--dim", "width=128")


def written(body, opset=20):
    Path("g.onnxtxt").write_text(with_header(body, opset))
    return "g.onnxtxt"


@pytest.mark.parametrize(("dtype", "flags"), [("float16", MAP), ("float", ("--precision", "f16"))])
def test_probe_finds_a_sum_and_its_fix_holds(dtype, flags):
    """Without `--dim` it has to find the sizes too."""
    path = written(MEAN.format(dtype))
    plain = nanlint("probe", path, *flags, "--format", "json")
    assert (plain.status, plain.json["probe"]["accumulate"]) == (0, "f32")
    assert any("summed in float32" in note for note in plain.json["probe"]["notes"])
    found = nanlint("probe", path, *flags, *F16, "--format", "json", "--witness", "w.npz").json
    (finding,) = found["findings"]
    assert (finding["value"], found["probe"]["accumulate"]) == ("pooled", "f16")
    assert finding["message"].startswith("the sum inside `GlobalAveragePool` overflows, and gives +Inf")
    assert "that sum is in float16, since `accumulate` is f16" in finding["message"]
    assert np.load("w.npz")["x"].astype(float).sum((2, 3)).max() > 60000
    ran = nanlint("probe", path, *flags, *F16, "--fix")
    assert ran.status == 0 and "Keep `pooled` in float32" in ran.out
    assert ran.out.rstrip().endswith("--accumulate f16")
    assert nanlint("probe", path, *flags[: 2 * (dtype == "float")], *F16, "--inputs", "w.npz").status == 0


def test_probe_follows_a_target():
    Path("nanlint.toml").write_text(NPU)
    (finding,) = nanlint("probe", written(MEAN.format("float16")), *MAP, "--format", "json").json["findings"]
    assert "since the target `npu` accumulates in f16" in finding["message"]


@pytest.mark.parametrize(
    ("body", "op"),
    [
        (
            "# nanlint: range x -100 100\ng (float16[1,1,64] x) => (float16[1,1,64] y)"
            " <float16[1] g = {15360}, float16[1] b = {0}> { y = InstanceNormalization(x, g, b) }",
            "InstanceNormalization",
        ),
        (
            "# nanlint: range x 0 1\ng (float16[70000] x) => (float16[1] y)"
            " { p = Softmax(x)  wide = Cast<to = 1>(p)  s = ReduceSum(wide)  y = Cast<to = 10>(s) }",
            "Softmax",
        ),
    ],
)
def test_probe_finds_an_overflow_that_its_op_hides(body, op):
    assert nanlint("probe", written(body)).status == 0
    (finding,) = nanlint("probe", written(body), *F16, "--format", "json").json["findings"]
    assert finding["message"].startswith(f"the sum inside `{op}` overflows, and gives a wrong")
    assert "where float64 gives" in finding["message"]
    assert nanlint("probe", written(body), *F16, "--fix").status == 0


@pytest.mark.parametrize(("length", "safe", "failing"), [(1000, ["y"], []), ("N", [], ["y"])])
def test_a_finite_result_does_not_make_a_sum_safe(length, safe, failing):
    path = written(f"# nanlint: range x 0 1\ng (float16[{length}] x) => (y) {{ y = Softmax(x) }}")
    found = nanlint("probe", path, *F16, "--format", "json").json
    assert [each["value"] for each in found["probe"]["proven_safe"]] == safe
    assert [each["value"] for each in found["findings"]] == failing


def test_probe_climbs_to_a_partial_sum():
    """No plain pattern has these signs, and the result itself is always small."""
    signs = np.random.default_rng(0).choice([-1, 1], 64)
    weights = ", ".join(map(str, 1200.0 * signs))
    body = f"""# nanlint: range x -1 1
        g (float[1,64] x) => (y) <float[64,1] w = {{{weights}}}> {{ y = Gemm<alpha = 0.001>(x, w) }}"""
    assert nanlint("probe", written(body), "--precision", "f16").status == 0
    assert nanlint("probe", written(body), "--precision", "f16", *F16).status == 1


def test_probe_gives_the_limit_of_a_sum():
    path = written("g (float16[512] x) => (y) { y = ReduceMean(x) }")
    (limit,) = nanlint("probe", path, *F16, "--format", "json").json["probe"]["limits"]
    assert limit["magnitude"] == pytest.approx(65520 / 512, rel=0.1)
    shown = nanlint("probe", path, *F16).out
    assert "the float16 sum inside ReduceMean on line 2 fails once `x`" in shown
    assert "with sums in float16" in shown


def test_probe_says_where_the_setting_changes_nothing():
    assert "changed nothing" in nanlint("probe", written(MEAN.format("float")), *F16).out


def test_parity_shows_what_the_device_would_do():
    np.savez("in.npz", x=np.full((1, 2, 128, 128), 6, np.float32))
    command = ("parity", written(MEAN.format("float")), "--inputs", "in.npz")
    assert nanlint(*command, "--transform", "f16").status == 0
    ran = nanlint(*command, "--transform", "f16", *F16)
    assert ran.status == 1 and "ran in float16 on numpy" in ran.out
    assert ran.out.rstrip().endswith("--accumulate f16")
    (comparison,) = nanlint(*command, "--transform", "f16", *F16, "--format", "json").json["comparisons"]
    assert comparison["culprit"] == "pooled"
    ran = nanlint(*command, "--transform", "f16", *F16, "--against", "onnxruntime")
    assert ran.status == 0 and "no effect on onnxruntime" in ran.out
    assert "no op is in float16" in nanlint(*command, *F16).out


def pooling():
    return graph(
        "h = Conv(x, w) a = Relu(h) pooled = GlobalAveragePool(a) y = Conv(pooled, w)",
        "float[1,4,32,32] x",
        "float[1,4,1,1] y",
        w=abs(drawn(0, 4, 4, 1, 1)),
    )


def assert_agrees_in_every_order(result, feeds):
    (expected,) = Device(None).run(from_proto(result.source), feeds)
    for order in ORDERS:
        assert cosine(Device(order).run(from_proto(result.model), feeds)[0], expected) > 0.9998


def test_halve_keeps_only_the_op_whose_sum_may_overflow():
    feeds, flags = {"x": 100 * abs(drawn(1, 1, 4, 32, 32)).clip(0, 1)}, ("--range", "x=0:100")
    assert halved(pooling(), feeds, *flags).kept == {}
    result = halved(pooling(), feeds, *flags, *F16)
    assert (result.kept["pooled"], result.scaled, result.unproven) == ("its sum may not fit", {}, {})
    assert result.report["multiply_adds_in_half"] == 1
    assert_agrees_in_every_order(result, {"x": np.full_like(feeds["x"], 100)})
    command = result.report["notes"][-1].split("`")[1].split()
    assert "are proven not to overflow" in nanlint(*command[1:]).out and "--accumulate" in command


def test_halve_gives_a_measured_sum_its_room():
    """The mean's own peak, times the margin, fits."""
    feeds = {"x": abs(drawn(1, 1, 4, 32, 32))}
    assert "pooled" in halved(pooling(), feeds).unproven
    result = halved(pooling(), feeds, *F16)
    assert result.kept["pooled"] == "its sum may not fit"
    assert_agrees_in_every_order(result, {"x": 60 * feeds["x"]})
    assert "in float16, since `accumulate` is f16" in run_halve(pooling(), feeds, *F16).out


def test_halve_keeps_the_products_behind_a_norm_in_half():
    ones = np.ones(4, np.float32)
    body = "n = InstanceNormalization<epsilon = 1e-12>(x, g, g) h = MatMul(n, w) y = MatMul(h, w)"
    model = graph(body, "float[1,4,16] x", "float[1,4,16] y", g=ones, w=drawn(0, 16, 16))
    result = halved(model, None, "--range", "x=-1:1", *F16)
    assert (result.kept, result.scaled) == ({"n": "its sum may not fit"}, {})


def test_halve_checks_with_half_sums():
    """Each term after the first is too small to count beside it."""
    weight = np.full((1000, 2), 0.4, np.float32)
    weight[0] = 1500, 0
    model = graph("y = MatMul(x, w)", "float[1,1000] x", "float[1,2] y", w=weight)
    flags = ({"x": np.ones((1, 1000), np.float32)}, "--range", "x=0:1")
    assert halved(model, *flags).kept == {}
    assert halved(model, *flags, *F16).kept == {"y": "accuracy"}


def test_halve_follows_a_target_and_a_text_result_says_so():
    Path("nanlint.toml").write_text(NPU)
    ran = run_halve(pooling(), None, "--range", "x=0:100", "--format", "json", output="out.onnxtxt")
    assert ran.json["accumulate"] == "f16" and "the target `npu`" in ran.json["assumed"][-1]
    Path("nanlint.toml").unlink()
    assert "float16 for the sums inside a float16 op" in nanlint("check", "out.onnxtxt").out


def test_halve_follows_a_comment():
    path = written("# nanlint: accumulate f16\n" + MEAN.format("float"))
    assert nanlint("halve", path, "--format", "json").json["kept"][0]["reason"] == "long sum"


def test_halve_to_bfloat16_sums_in_float32():
    model = graph("y = MatMul(x, w)", "float[1,4096] x", "float[1,2] y", w=drawn(0, 4096, 2))
    result = halved(model, None, "--range", "x=0:100", "--precision", "bf16", *F16)
    assert (result.kept, result.report["accumulate"]) == ({}, "f32")
    assert "a bfloat16 op sums in float32" in result.report["notes"][0]
