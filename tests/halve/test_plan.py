"""What stays in float32, what is scaled, and that the result works on inputs that `halve` never saw."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.command import nanlint
from support.halving import WORDS, cosine, drawn, floats, halved, run_halve, sentences, transformer
from support.holding import graph, on_half_device

MASK = ("--range", "mask=0:1")
WEIGHT = drawn(0, 8, 8, spread=0.3)
ROWS = {"x": drawn(1, 4, 8).clip(-2, 2)}
BOUNDED = ("--range", "x=-2:2")


def layer(body, output="float[N,8] y", inputs="float[N,8] x", opset=20, **stored):
    """`body` stands between a product that gives `h` and one that reads `z`."""
    text = f"h = MatMul(x, w) {body} y = MatMul(z, w)"
    return graph(text, inputs, output, opset, w=WEIGHT, **stored)


def test_a_transformer_that_plain_conversion_breaks_works_and_is_proven():
    model = transformer()
    done = halved(model, sentences(), *MASK)
    assert done.unproven == {}
    assert done.report["weights_in_half"] > 0.99
    assert done.report["multiply_adds_in_half"] == 1
    for seed in range(1, 6):
        done.assert_agrees(sentences(seed))
    assert nanlint("convert", "in.onnx", "plain.onnx", "--transform", "f16").status == 0
    assert not np.isfinite(on_half_device(onnx.load("plain.onnx"))(sentences())["y"]).all()
    checked = nanlint("check", "out.onnx", *MASK, "--format", "json", "--ignore", "broadcast-needs-expand")
    assert (checked.rules, checked.json["files"][0]["unproven_overflows"]) == ([], 0)


def test_the_plan_of_a_transformer():
    done = halved(transformer(layers=1), sentences(), *MASK)
    statistics = {
        f"{norm}_{step}"
        for norm in ("a0", "f0", "y")
        for step in ("square", "mean", "guarded", "root", "unit")
    }
    assert {name for name, reason in done.kept.items() if reason == "norm statistics"} == statistics
    assert done.kept["x1"] == "may overflow"
    assert list(done.scaled) == ["down0"]
    stored = {
        each.name: numpy_helper.to_array(each)
        for each in (*done.model.graph.initializer, *done.source.graph.initializer)
    }
    expected = (stored["wdown0"] / 2 ** done.scaled["down0"]).astype(np.float16)
    np.testing.assert_array_equal(stored["wdown0_scaled"], expected)
    assert done.stored_types["eps"] == "FLOAT"


def test_a_token_that_the_sample_lacks_does_not_overflow():
    table = drawn(0, WORDS, 8)
    table[37] *= 300
    model = graph(
        "x = Gather(table, ids) y = MatMul(x, w)", "int64[N] ids", "float[N,8] y", table=table, w=300 * WEIGHT
    )
    done = halved(model, {"ids": np.arange(5)})
    assert (done.unproven, done.report["weights_in_half"] > 0.99) == ({}, True)
    assert np.abs(table[37] @ (300 * WEIGHT)).max() > 65504
    done.assert_agrees({"ids": np.array([37])})


def test_a_scale_passes_through_a_bias_and_a_reshape_and_a_constant_takes_it_off():
    body = "big = MatMul(h, loud) biased = Add(big, b) same = Identity(biased) z = Div(same, down)"
    model = layer(body, loud=2e4 * WEIGHT, b=drawn(2, 8, spread=1e4), down=np.float32(1024))
    done = halved(model, ROWS, *BOUNDED)
    assert (done.kept, done.unproven, len(done.casts)) == ({}, {}, 2)
    assert done.scaled.keys() == {"big", "biased", "same"}
    assert "Mul" not in [node.op_type for node in done.model.graph.node]
    done.assert_agrees({"x": 2 * np.sign(WEIGHT @ WEIGHT).T})


def test_a_product_of_two_activations_is_scaled():
    model = layer("a = MatMul(h, loud) b = MatMul(x, loud) z = Mul(a, b)", loud=100 * WEIGHT)
    done = halved(model, ROWS, *BOUNDED)
    assert (done.kept, done.unproven, set(done.scaled)) == ({}, {}, {"z", "y"})
    done.assert_agrees({"x": 2 * np.sign(drawn(5, 200, 8))})


def test_without_a_range_it_rests_on_peaks_and_says_which():
    done = halved(layer("z = Relu(h)"), ROWS)
    h = ROWS["x"] @ WEIGHT
    peaks = {"x": ROWS["x"], "h": h, "z": h.clip(0), "y": h.clip(0) @ WEIGHT}
    assert done.unproven == {name: pytest.approx(np.abs(x).max()) for name, x in peaks.items()}
    assert halved(layer("z = Relu(h)"), ROWS, *BOUNDED).unproven == {}


def test_a_measured_peak_gets_its_margin():
    feeds = {"x": 3000 * ROWS["x"]}
    done = halved(layer("z = Relu(h)"), feeds)
    assert done.report["multiply_adds_in_half"] == 1
    done.assert_agrees({"x": 64 * feeds["x"]})


def test_peaks_are_also_measured_at_the_ends_of_a_range():
    model = layer("square = Mul(h, h) fourth = Mul(square, square) z = Mul(fourth, fourth)")
    done = halved(model, {"x": ROWS["x"] / 2}, "--range", "x=-30:30")
    done.assert_agrees({"x": 30 * np.sign(WEIGHT.T)})


def test_a_peak_of_zero_is_no_measure():
    done = halved(layer("z = Relu(h)"), {"x": 0 * ROWS["x"]})
    assert (done.unproven, done.report["weights_in_half"]) == ({}, 0)


def test_a_half_output_that_overflows_within_the_range_is_named():
    done = halved(layer("z = Mul(h, big)", big=np.float32(1e3)), ROWS, "--range", "x=-300:300", "--half-io")
    assert any("output `y`" in note and "overflows there" in note for note in done.report["notes"])
    assert not np.isfinite(done.on_device({"x": np.float16(300 * np.sign(WEIGHT.T))})["y"]).all()


def test_a_proof_is_preferred_where_it_costs_little():
    model = graph(
        "n = LayerNormalization(x, gain) h = MatMul(n, w) y = Add(x, h)",
        "float[N,8] x",
        "float[N,8] y",
        gain=np.ones(8, np.float32),
        w=WEIGHT,
    )
    done = halved(model, ROWS)
    assert (done.unproven, set(done.kept)) == ({}, {"n", "y"})
    done.assert_agrees({"x": 1e12 * ROWS["x"]})


def test_positions_and_the_angles_made_of_them_stay_in_float32():
    body = "p = Cast<to = 1>(place) angle = Mul(p, rate) turn = Sin(angle) z = Mul(h, turn)"
    model = layer(
        body, inputs="float[N,8] x, int64[N,1] place", rate=np.geomspace(1, 1e-3, 8, dtype=np.float32)
    )
    places = np.arange(4)[:, None]
    done = halved(model, ROWS | {"place": places}, *BOUNDED, "--range", "place=0:30000")
    assert done.kept == dict.fromkeys(["p", "angle", "turn"], "index or position arithmetic")
    done.assert_agrees(ROWS | {"place": 29001 + places})


def test_an_epsilon_keeps_a_type_that_holds_it():
    model = layer("r = Relu(h) guarded = Add(r, eps) z = Log(guarded)", eps=np.float32(1e-12))
    done = halved(model, ROWS, *BOUNDED)
    assert (done.stored_types["eps"], done.kept["guarded"]) == ("FLOAT", "epsilon or tiny weight")
    done.assert_agrees({"x": 0 * ROWS["x"]})


def test_a_share_that_would_underflow_before_its_logarithm_stays_in_float32():
    model = layer("sharp = Mul(h, five) p = Softmax(sharp) z = Log(p)", five=np.float32(5))
    done = halved(model, {"x": ROWS["x"] / 100}, *BOUNDED)
    assert done.kept["p"] == "near a pole"
    done.assert_agrees({"x": 2 * np.sign(WEIGHT.T)})


def logarithm_of_energy():
    body = "square = Mul(x, x) energy = MatMul(square, w) y = Log(energy)"
    return graph(body, "float[N,8] x", "float[N,8] y", w=abs(WEIGHT))


def test_an_operand_that_is_clear_of_a_pole_in_float32_stays_clear():
    done = halved(logarithm_of_energy(), {"x": abs(ROWS["x"])}, "--range", "x=1e-4:2")
    assert done.report["near_poles"] == []
    done.assert_agrees({"x": np.full((1, 8), 1e-4, np.float32)})


def test_an_op_that_rounding_may_push_onto_its_pole_is_named_and_a_witness_mends_it():
    quiet = {"x": np.full((1, 8), 1e-5, np.float32)}
    done = halved(logarithm_of_energy(), ROWS, *BOUNDED)
    assert np.isinf(done.on_device(quiet)["y"]).all()
    assert done.report["near_poles"] == [{"value": "y", "op": "Log"}]
    assert "May still give NaN or Inf: 1 op" in run_halve(logarithm_of_energy(), ROWS, *BOUNDED).out
    halved(logarithm_of_energy(), quiet, *BOUNDED).assert_agrees(quiet)


def test_a_ceiling_that_rounds_to_one_stays_in_float32():
    body = "s = Sigmoid(h) c = Clip(s, , top) rest = Sub(one, c) z = Log(rest)"
    model = layer(body, top=np.float32(1 - 1e-6), one=np.float32(1))
    halved(model, ROWS, "--range", "x=-20:20").assert_agrees({"x": 20 * np.sign(WEIGHT.T)}, 0.999)


@pytest.mark.parametrize(("accumulate", "kept"), [("f32", {}), ("f16", {"mean": "long sum"})])
def test_a_long_sum_stays_in_float32_where_the_device_sums_in_half(accumulate, kept):
    model = layer("mean = ReduceMean(h, first) z = Add(h, mean)", first=np.array([0]))
    assert halved(model, ROWS, *BOUNDED, "--accumulate", accumulate).kept == kept


def test_partial_sums_must_fit_where_the_device_sums_in_half():
    weight = np.repeat(floats(3e4, -3e4), 4)[:, None] + floats(0, 1000)
    model = graph("y = MatMul(x, w)", "float[N,8] x", "float[N,2] y", w=weight)
    flags = ({"x": np.linspace(0.9, 1, 32, dtype=np.float32).reshape(8, 4).T}, "--range", "x=0.9:1")
    assert halved(model, *flags).scaled == {}
    assert halved(model, *flags, "--accumulate", "f16").scaled == {"y": 2}


def test_what_costs_accuracy_is_widened_and_no_more():
    model = layer("raised = Add(h, far) back = Sub(raised, far) z = Tanh(back)", far=np.float32(3000))
    done = halved(model, ROWS, *BOUNDED)
    assert {name for name, reason in done.kept.items() if reason == "accuracy"} <= {"raised", "back"}
    assert {"raised", "back"} <= done.kept.keys()
    assert done.report["multiply_adds_in_half"] == 1
    done.assert_agrees({"x": drawn(9, 50, 8).clip(-2, 2)})


def test_a_product_is_given_up_only_where_parity_needs_it():
    nearly = WEIGHT + drawn(3, 8, 8, spread=1e-4)
    body = "a = MatMul(h, u) b = MatMul(h, v) gap = Sub(a, b) z = Mul(gap, up)"
    done = halved(layer(body, u=WEIGHT, v=nearly, up=np.float32(1e3)), ROWS, *BOUNDED)
    assert (done.kept["a"], done.kept["b"], done.report["multiply_adds_in_half"]) == (
        "accuracy",
        "accuracy",
        0.5,
    )
    done.assert_agrees(ROWS)


def test_a_light_op_between_two_in_float32_gets_no_casts():
    done = halved(layer("a = Tanh(h) b = Neg(a) z = Erf(b)"), ROWS, *BOUNDED, "--keep", "Tanh", "--keep", "z")
    assert done.kept == {"a": "asked for", "b": "saves casts", "z": "asked for"}
    assert len(done.casts) == done.report["casts"] == 4


def test_a_kept_weight_stays_with_its_readers():
    done = halved(layer("z = MatMul(h, other)", other=WEIGHT), ROWS, *BOUNDED, "--keep", "other")
    assert (done.kept, done.stored_types) == ({"z": "asked for"}, {"w": "FLOAT16", "other": "FLOAT"})


def test_an_op_without_a_half_form_and_the_scales_of_a_resize_stay():
    body = "wide = Resize(h, , scales) noise = RandomNormalLike<scale = 0.0>(wide) z = Add(wide, noise)"
    done = halved(layer(body, "float[M,8] y", scales=floats(2.0009, 1)), ROWS, *BOUNDED)
    assert (done.kept["noise"], done.stored_types["scales"]) == ("no half form", "FLOAT")


def test_the_shares_are_those_of_the_written_model():
    done = halved(transformer(), sentences(), *MASK)
    values = done.on_device(sentences())
    ops = [
        values[node.output[0]].dtype
        for node in done.model.graph.node
        if node.op_type not in ("Cast", "Constant")
    ]
    in_float = [dtype for dtype in ops if dtype.kind == "f"]
    assert done.report["ops_in_half"] == in_float.count(np.float16) / len(in_float)
    assert done.report["casts"] == sum(cast.input[0] != "mask" for cast in done.casts)


def test_bfloat16():
    done = halved(transformer(), sentences(), *MASK, "--precision", "bf16")
    assert (done.scaled, done.unproven, done.stored_types["table"]) == ({}, {}, "BFLOAT16")
    done.assert_agrees(sentences(3), 0.999)


class TestMasks:
    @staticmethod
    def lowest(done):
        (stored,) = (each for each in done.model.graph.initializer if each.name == "lowest")
        return numpy_helper.to_array(stored)

    def test_a_mask_gets_headroom(self):
        done = halved(transformer(), sentences(), *MASK)
        assert self.lowest(done) == np.float16(-40960)
        assert "masked0" not in done.kept
        assert not done.on_device(sentences(1))["shares1"][1, :, 4:].any()

    def test_it_stays_where_a_smaller_one_could_let_a_score_through(self):
        done = halved(transformer(sharpness=6), sentences(), *MASK)
        assert (self.lowest(done), done.kept["masked0"]) == (np.finfo(np.float32).min, "mask")
        assert done.unproven == {}

    def test_it_stays_where_left_padding_hides_a_whole_row(self):
        done = halved(transformer(mask="causal"), sentences(), *MASK)
        assert done.kept["masked0"] == "mask"
        done.assert_agrees(sentences(1, padding="left"))

    def test_without_a_range_the_mask_stays_and_the_report_asks_for_one(self):
        done = halved(transformer(), sentences())
        assert (done.unproven, done.kept["masked0"]) == ({}, "mask")
        assert "`--range NAME=LO:HI` for `mask`" in done.report["notes"][-1]

    @pytest.mark.parametrize(
        "table", [np.arange(8) * -2e4, np.array([0, 0, 0, 0, 1e5, 2e5, 3e5, 4e5])], ids=["graded", "raising"]
    )
    def test_a_table_of_large_biases_is_no_mask(self, table):
        body = "bias = Gather(lowest, place) biased = Add(h, bias) z = Softmax(biased)"
        model = layer(body, inputs="float[N,8] x, int64[8] place", lowest=table.astype(np.float32))
        done = halved(model, ROWS | {"place": np.zeros(8, np.int64)}, *BOUNDED)
        assert not any("mask" in note for note in done.report["notes"])
        done.assert_agrees(ROWS | {"place": np.arange(8) % 4 + 4})

    def test_a_large_number_that_is_no_mask_keeps_its_value(self):
        body = "big = Add(h, lowest) small = Div(big, lowest) z = Mul(h, small)"
        done = halved(layer(body, lowest=np.float32(-1e9)), ROWS, *BOUNDED)
        assert self.lowest(done) == -1e9
        assert cosine(done.on_device(ROWS)["y"], ROWS["x"] @ WEIGHT @ WEIGHT) > 0.9999
