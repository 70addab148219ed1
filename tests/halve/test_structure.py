"""Subgraphs, functions, fused ops, external weights and the types of inputs and outputs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support.command import nanlint
from support.examples import runtime_for
from support.halving import cosine, drawn, halved, run_halve, sentences, transformer
from support.holding import graph

WEIGHT = drawn(0, 8, 8, spread=0.3)
ROWS = {"x": drawn(1, 4, 8).clip(-2, 2)}
BOUNDED = ("--range", "x=-2:2")


def product(weight=WEIGHT):
    return graph("y = MatMul(x, w)", "float[N,8] x", "float[N,8] y", w=weight)


def end_types(model):
    return [each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)]


def test_both_branches_are_halved_and_proven_though_the_sample_takes_one():
    body = """y = If(flag) <
        then_branch = a () => (float[N,8] out) { h = MatMul(x, w) out = Relu(h) },
        else_branch = b () => (float[N,8] out) { h = MatMul(x, loud) out = Neg(h) }>"""
    model = graph(body, "float[N,8] x, bool flag", "float[N,8] y", w=WEIGHT, loud=4e4 * WEIGHT)
    done = halved(model, ROWS | {"flag": np.array(True)}, *BOUNDED)
    assert (done.unproven, set(done.stored_types.values())) == ({}, {"FLOAT16"})
    for flag in (True, False):
        done.assert_agrees({"x": 2 * np.sign(WEIGHT.T), "flag": np.array(flag)})


def test_a_loop_carries_float32_and_its_body_is_half():
    body = """y = Loop(rounds, , x) <body = b
        (int64 i, bool go, float[N,8] state) => (bool on, float[N,8] next) {
        on = Identity(go) squashed = Tanh(state) h = MatMul(squashed, w) next = Add(state, h) }>"""
    model = graph(body, "float[N,8] x, int64 rounds", "float[N,8] y", w=WEIGHT)
    done = halved(model, ROWS | {"rounds": np.array(3)}, *BOUNDED)
    assert (done.unproven, done.report["multiply_adds_in_half"], done.kept["next"]) == ({}, 1, "may overflow")
    feeds = {"x": 1e5 * ROWS["x"], "rounds": np.array(5)}
    assert cosine(runtime_for(done.model)(feeds)[0], runtime_for(model)(feeds)[0]) > 0.9999


def test_each_call_of_a_function_gets_its_own_plan():
    function = '<domain: "local", opset_import: ["" : 20]> project (a, b) => (c) { c = MatMul(a, b) }'
    body = "h = local.project(x, w) y = local.project(h, loud)"
    model = graph(body, "float[N,8] x", "float[N,8] y", after=function, w=WEIGHT, loud=3e4 * WEIGHT)
    done = halved(model, ROWS, *BOUNDED)
    assert (list(done.scaled), done.unproven) == (["y"], {})
    done.assert_agrees({"x": 2 * np.sign(WEIGHT @ WEIGHT).T})


def test_fused_ops_are_proven():
    body = """n = LayerNormalization(x, gain, bias)
        mixed = com.microsoft.Attention<num_heads = 2>(n, packed, packed_bias)
        z = com.microsoft.SkipLayerNormalization(mixed, n, gain, bias)
        h = MatMul(z, w)  y = com.microsoft.BiasGelu(h, bias)"""
    stored = {"gain": 1 + drawn(2, 8) / 9, "bias": drawn(3, 8), "packed": drawn(4, 8, 24) / 4, "w": WEIGHT}
    model = graph(body, "float[N,S,8] x", "float[N,S,8] y", packed_bias=drawn(5, 24), **stored)
    done = halved(model, {"x": drawn(6, 2, 5, 8)})
    assert (done.unproven, list(done.kept)) == ({}, ["n"])
    feeds = {"x": drawn(7, 2, 9, 8, spread=1e6)}
    assert cosine(runtime_for(done.model)(feeds)[0], runtime_for(model)(feeds)[0]) > 0.9999


def test_external_weights_give_the_same_model(folder):
    inline = halved(transformer(), sentences(), "--range", "mask=0:1").model
    onnx.save(
        transformer(), "apart.onnx", save_as_external_data=True, location="apart.data", size_threshold=64
    )
    assert nanlint("halve", "apart.onnx", "out.onnx", "--inputs", "in.npz", "--range", "mask=0:1").status == 0
    (folder / "apart.data").unlink()
    assert onnx.load("out.onnx") == inline


def test_inputs_and_outputs_keep_their_types_unless_asked():
    assert end_types(halved(product(), ROWS).model) == [TensorProto.FLOAT] * 2
    done = halved(product(), ROWS, *BOUNDED, "--half-io")
    assert (end_types(done.model), done.casts, done.unproven) == ([TensorProto.FLOAT16] * 2, [], {})


def test_a_half_output_that_is_not_proven_to_fit_is_listed():
    assert list(halved(product(3e4 * WEIGHT), {"x": ROWS["x"] / 10}, *BOUNDED, "--half-io").unproven) == ["y"]


def test_a_half_output_that_overflows_fails_and_nothing_is_written(folder):
    ran = run_halve(product(1e5 * WEIGHT), ROWS, "--half-io", "--format", "json")
    assert (ran.status, ran.json["passed"], ran.json["output"]) == (1, False, None)
    assert not ran.json["parity"]["passed"]
    assert not (folder / "out.onnx").exists()
    assert "an input or an output cannot be half" in run_halve(product(1e5 * WEIGHT), ROWS, "--half-io").out


@pytest.mark.parametrize("ir_version", [3, 8])
def test_weights_that_are_listed_as_inputs_become_constants(ir_version):
    model = graph("y = MatMul(x, w)", "float[N,8] x, float[8,8] w", "float[N,8] y", opset=8, w=WEIGHT)
    model.ir_version = ir_version
    done = halved(model, ROWS, *BOUNDED)
    assert ([each.name for each in done.model.graph.input], done.stored_types) == (["x"], {"w": "FLOAT16"})
    assert any("no longer listed as inputs" in note for note in done.report["notes"]) == (ir_version == 8)
    done.assert_agrees(ROWS)


def test_an_input_that_is_an_output_and_a_constant_output_stay_right():
    model = graph("y = MatMul(x, w)", "float[N,8] x", "float[N,8] y, float[N,8] x, float[8,8] w", w=WEIGHT)
    outputs = runtime_for(halved(model, ROWS, *BOUNDED).model)(ROWS)
    np.testing.assert_array_equal(outputs[1], ROWS["x"])
    np.testing.assert_array_equal(outputs[2], WEIGHT)
