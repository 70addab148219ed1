"""Pairs survive other exporters, optimisers and quantisers."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.comparing import compared, pair_of, pairs_in, text_file
from support.networks import FEEDS, LAYERS, network, saved

from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.jobs.parity.modules import module_results, same_modules


@pytest.mark.parametrize(
    ("first", "second", "least"),
    [
        ({"scopes": "names"}, {"scopes": "metadata", "fused": True}, 7),
        ({}, {"fused": True}, 7),
        ({"fused": True}, {}, 7),
        ({}, {"int8": True}, 14),
    ],
)
def test_rewrites_pass_and_each_pair_is_one_value(first, second, least):
    models = network(**first), network(**second)
    found = compared(saved("a.onnx", models[0]), saved("b.onnx", models[1]), "--inputs", "in.npz", status=0)
    assert found["ops_checked"] >= least * LAYERS
    mine, theirs = (ReferenceEvaluator(model).run(None, FEEDS, intermediate=True) for model in models)
    for name, other in pairs_in(found).items():
        error = np.linalg.norm(mine[name] - theirs[other]) / np.linalg.norm(mine[name])
        assert error < (0.1 if second.get("int8") else 1e-5)


def test_a_counter_name_that_has_shifted_is_no_pair():
    first = ["val_1 = Exp(x)", "val_2 = Sin(val_1)", "val_3 = Sin(val_2)", "y = Neg(val_3)"]
    second = ["val_0 = Neg(x)", "val_1 = Neg(val_0)", "val_2 = Exp(val_1)", "val_3 = Sin(val_2)"]
    files = pair_of(first, [*second, "val_4 = Sin(val_3)", "y = Neg(val_4)"])
    found = compared(*files, "--judge", "ops", status=0)
    assert pairs_in(found) == {"val_1": "val_2", "val_2": "val_3", "val_3": "val_4", "y": "y"}


def test_counter_names_in_one_wiring_are_guesses_too():
    files = pair_of(
        *(
            [f"val_1 = {a}(x)", f"val_2 = {b}(val_1)", "y = Exp(val_2)"]
            for a, b in (["Neg", "Sin"], ["Sin", "Neg"])
        )
    )
    assert pairs_in(compared(*files, status=0)) == {"val_2": "val_2", "y": "y"}


def test_a_plain_name_that_means_another_value_is_no_pair():
    first = ["m = Exp(x)", "a = Sin(m)", "n = LeakyRelu<alpha = 0.1>(a)", "y = Sin(n)"]
    files = pair_of(first, ["a = Exp(x)", "b = Sin(a)", "c = LeakyRelu<alpha = 0.9>(b)", "y = Sin(c)"])
    found = compared(*files, "--range", "x=1.2:1.8", status=1)
    assert (pairs_in(found)["a"], found["culprit"]) == ("b", "n")


def test_one_op_on_paired_operands_is_judged_though_the_outputs_agree():
    files = pair_of(["a = Elu(x)", "y = Sign(a)"], ["b = Elu<alpha = 3.0>(x)", "y = Sign(b)"])
    assert compared(*files, status=1)["first_divergence"] == "a"


def test_parallel_ops_in_another_order_are_no_difference():
    text = """g (float[4,2] x) => (float[4,2] y) <float[2,2] u = {1,2,3,4}, float[2,2] v = {0,1,-1,5}>
        { %s y = Sub(%s) }"""
    first = text_file("a.onnxtxt", text % ("t1 = MatMul(x, u) t2 = MatMul(x, v)", "t1, t2"))
    second = text_file("b.onnxtxt", text % ("t1 = MatMul(x, v) t2 = MatMul(x, u)", "t2, t1"))
    assert pairs_in(compared(first, second, status=0)) == {"t1": "t2", "t2": "t1", "y": "y"}


def test_a_quantised_result_pairs_by_the_floats_that_it_stands_for():
    signature = "g (float[8,2] x) => (float[8,2] y)"
    first = (
        f"{signature} <float[2,2] w = {{1,0.5,-0.5,1}}> {{ a = MatMul(x, w) b = MatMul(a, w) y = Tanh(b) }}"
    )
    second = f"""{signature}
        <int8[2,2] w = {{100,50,-50,100}}, float ws = {{0.01}}, float s = {{0.04}}, int8 z = {{0}}> {{
        q = QuantizeLinear(x, s, z)
        qa = QLinearMatMul(q, s, z, w, ws, z, s, z)
        qb = QLinearMatMul(qa, s, z, w, ws, z, s, z)
        d = DequantizeLinear(qb, s, z)
        y = Tanh(d) }}"""
    files = text_file("a.onnxtxt", first), text_file("b.onnxtxt", second)
    assert pairs_in(compared(*files, status=0))["a"] == "qa"


def modules_of(*names):
    nodes = [onnx.helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"], name) for i, name in enumerate(names)]
    ends = ([onnx.helper.make_tensor_value_info(f"v{i}", 1, [2])] for i in (0, len(names)))
    return module_results(from_proto(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", *ends))).graph)


def test_the_paths_in_node_names_become_module_names():
    assert modules_of("/layer1/layer1.0/conv1/Conv", "/layer1/layer1.0/relu_1/Relu", "/h.0/ln_1/Add") == {
        "layer1.0.conv1": ["v1"],
        "layer1": ["v2"],
        "layer1.0": ["v2"],
        "layer1.0.relu": ["v2"],
        "layer1.0.relu_1": ["v2"],
        "h.0": ["v3"],
        "h.0.ln": ["v3"],
        "h.0.ln_1": ["v3"],
    }


def test_a_wrapper_on_either_side_is_seen_through():
    inner, wrapped = ["a", "a.b", "c"], ["model.a", "model.a.b", "model.c"]
    assert same_modules(wrapped, inner) == dict(zip(inner, wrapped, strict=True))
    assert same_modules(inner, wrapped) == dict(zip(wrapped, inner, strict=True))
