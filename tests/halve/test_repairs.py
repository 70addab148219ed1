"""Models that are already half, and broken in the ways that converters break them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support.command import nanlint
from support.examples import runtime_for
from support.halving import drawn, halved, run_halve, sentences, transformer
from support.holding import graph, on_half_device

WEIGHT = drawn(0, 8, 8, spread=0.3).astype(np.float16)
ROWS = {"x": drawn(1, 4, 8).clip(-2, 2).astype(np.float16)}
TWICE = [ROWS["x"].astype(np.float32) @ WEIGHT @ WEIGHT]
BOUNDED = ("--range", "x=-2:2")


def half_graph(body, **stored):
    return graph(body, "float16[N,8] x", "float16[N,8] y", w=WEIGHT, **stored)


def plainly_converted(model):
    onnx.save(model, "float.onnx")
    assert nanlint("convert", "float.onnx", "plain.onnx", "--transform", "f16").status == 0
    return onnx.load("plain.onnx")


@pytest.mark.parametrize("mask", ["padding", "causal"])
def test_a_plainly_converted_transformer_works_again(mask):
    model = transformer(mask=mask)
    broken, feeds = plainly_converted(model), sentences(4, "left")
    assert not np.isfinite(on_half_device(broken)(feeds)["y"]).all()
    done = halved(broken, sentences(), "--range", "mask=0:1")
    assert done.unproven == {}
    assert done.model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT16
    assert done.report["repairs"] == ["1 mask was Inf and gave NaN, and is now finite, from `lowest` on"]
    done.assert_agrees(feeds, expected=runtime_for(model)(feeds))


def test_a_mask_of_minus_inf_that_a_later_op_counts_on_is_left():
    body = """h = MatMul(x, w) masked = Where(mask, h, lowest) p = Softmax(masked)
        empty = IsNaN(p) y = Where(empty, zero, p)"""
    stored = {"w": WEIGHT, "lowest": np.float16(-np.inf), "zero": np.float16(0)}
    model = graph(body, "float16[N,8] x, bool[N,8] mask", "float16[N,8] y", **stored)
    feeds = ROWS | {"mask": np.tri(4, 8, -1, dtype=bool)}
    done = halved(model, feeds, *BOUNDED)
    assert (done.report["repairs"], done.on_device(feeds)["y"][0].any()) == ([], False)


def test_nodes_out_of_order_are_sorted():
    done = halved(half_graph("y = MatMul(h, w) h = MatMul(x, w)"), ROWS, *BOUNDED)
    assert "sorted" in done.report["repairs"][0]
    done.assert_agrees(ROWS, expected=TWICE)


def test_a_stale_cast_goes():
    model = half_graph("h = MatMul(x, w) stale = Cast<to = 1>(h) y = MatMul(stale, w)")
    assert runtime_for(model) is None
    done = halved(model, ROWS, *BOUNDED)
    assert (done.casts, done.kept) == ([], {})
    done.assert_agrees(ROWS, expected=TWICE)


def test_a_stale_declaration_goes():
    model = half_graph("h = MatMul(x, w) y = MatMul(h, w)")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("h", TensorProto.FLOAT, ["N", 8]))
    halved(model, ROWS, *BOUNDED).assert_agrees(ROWS, expected=TWICE)


def test_a_cast_pair_goes_and_what_the_model_widens_stays_wide():
    body = """h = MatMul(x, w) wide = Cast<to = 1>(h) grown = Mul(wide, far)
        narrow = Cast<to = 10>(grown) again = Cast<to = 1>(narrow)
        back = Div(again, far) z = Cast<to = 10>(back) y = MatMul(z, w)"""
    model = half_graph(body, far=np.float32(1e6))
    assert not np.isfinite(on_half_device(model)(ROWS)["y"]).all()
    done = halved(model, ROWS, *BOUNDED)
    assert (done.kept, len(done.casts)) == (dict.fromkeys(["grown", "back"], "widened by the model"), 2)
    assert "1 pair of casts" in done.report["repairs"][0]
    done.assert_agrees(ROWS, expected=TWICE)


def test_an_epsilon_that_became_zero_comes_back():
    body = "h = MatMul(x, w) size = ReduceL2(h, last) guarded = Add(size, eps) y = Div(h, guarded)"
    done = halved(half_graph(body, last=np.array([-1]), eps=np.float16(0)), ROWS, *BOUNDED)
    assert done.unproven == {}
    assert not done.on_device({"x": 0 * ROWS["x"]})["y"].any()


def test_a_weight_that_overflowed_is_named_and_not_made_up():
    variance = np.array([1] * 7 + [np.inf], np.float16)
    ran = run_halve(half_graph("h = MatMul(x, w) y = Div(h, variance)", variance=variance), ROWS)
    assert "the weight `variance` holds Inf" in ran.err


def test_halving_twice_changes_no_result():
    once = halved(transformer(), sentences(), "--range", "mask=0:1")
    twice = halved(once.model, sentences(), "--range", "mask=0:1")
    assert (twice.unproven, twice.report["casts"]) == ({}, once.report["casts"])
    np.testing.assert_array_equal(twice.on_device(sentences(2))["y"], once.on_device(sentences(2))["y"])


def clamped(after, **stored):
    """Each row of `h` can pass 65504."""
    body = f"h = MatMul(x, loud) c = Clip(h, low, high) {after}"
    ends = {"low": np.float16(-64504), "high": np.float16(65504)}
    return half_graph(body, loud=WEIGHT * np.float16(6e4), **ends, **stored)


def test_a_clamp_that_stood_in_for_an_overflow_goes():
    model = clamped("n = LayerNormalization(c, gain) y = MatMul(n, w)", gain=np.ones(8, np.float16))
    done = halved(model, ROWS, *BOUNDED)
    assert done.report["repairs"] == ["1 clamp cut values off at 65504, and is gone, from `c` on"]
    x = 2 * np.sign(WEIGHT.T)
    h = x.astype(np.float64) @ WEIGHT
    done.assert_agrees({"x": x}, expected=[(h - h.mean(1)[:, None]) / h.std(1)[:, None] @ WEIGHT])


def test_a_clamp_that_lets_an_output_fit_stays():
    done = halved(clamped("y = Neg(c)"), ROWS, *BOUNDED)
    assert "Clip" in [node.op_type for node in done.model.graph.node]


@pytest.mark.parametrize(("step", "is_told"), [(np.log(16), True), (0.375, False)])
def test_a_rounded_constant_that_positions_rest_on_is_named(step, is_told):
    body = """p = Cast<to = 10>(place) part = Div(p, step) bucket = Cast<to = 7>(part)
        h = Gather(w, bucket) y = MatMul(h, w)"""
    model = graph(body, "int64[N] place", "float16[N,8] y", w=WEIGHT, step=np.float16(step))
    notes = halved(model, {"place": np.arange(3)}, "--range", "place=0:2").report["notes"]
    assert any("`step`, which was rounded to half" in note for note in notes) == is_told
