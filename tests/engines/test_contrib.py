"""Graphs with onnxruntime's own ops, which is what its optimiser writes."""

import numpy as np
import onnx
import pytest
from support.command import nanlint
from support.running import by_onnxruntime

from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.onnx_binary.proto import from_proto

X = np.linspace(-2, 2, 8).reshape(2, 4)


def graph(*statements, dtype="float"):
    return (
        '<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>\n'
        f"g ({dtype}[2,4] x) => ({dtype}[2,4] y) {{\n" + "\n".join(statements) + "\n}"
    ).encode()


@pytest.mark.parametrize(("dtype", "name"), [("f2", "float16"), ("f4", "float"), ("f8", "double")])
def test_numpy_gives_onnxruntimes_result_in_the_operands_type(dtype, name):
    statement = (
        "gain = ReduceMax <axes = [0], keepdims = 0> (x) y = com.microsoft.SkipLayerNormalization(x, x, gain)"
    )
    model = from_proto(onnx.parser.parse_model(graph(statement, dtype=name).decode()))
    (found,) = get_engine("numpy").run(model, {"x": X.astype(dtype)})
    (expected,) = by_onnxruntime(graph(statement).decode(), {"x": X.astype(dtype).astype("f4")})
    np.testing.assert_array_equal(found, expected.astype(dtype), strict=True)


def test_probe_sees_through_them_and_counts_them():
    text = graph("h = com.microsoft.Trilu(x)", "y = Log(h)")
    result = nanlint("probe", "-", "--format", "json", stdin=text).json
    assert [finding["value"] for finding in result["findings"]] == ["y"]
    assert [op["value"] for op in result["probe"]["undecided"]] == ["h"]
    assert result["files"][0]["unknown_ops"] == 1


def test_parity_runs_both_usual_checks():
    ran = nanlint("parity", "-", stdin=graph("y = com.microsoft.Gelu(x)"))
    assert (ran.status, ran.out.count("PASS")) == (0, 2)


@pytest.mark.parametrize("command", ["parity", "probe"])
def test_one_that_onnxruntime_lacks_is_named(command):
    ran = nanlint(command, "-", stdin=graph("y = com.microsoft.Mystery(x)"))
    assert ran.status == 2
    assert "cannot run `Mystery` (`y`)" in ran.err


CLASSIFIER = b"""<ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
g (float[N,2] x) => (int64[N] label, seq(map(int64, float)) named, float[N,1] level) {
  label, scores = ai.onnx.ml.LinearClassifier<coefficients = [1.0, -2.0], intercepts = [0.5],
    classlabels_ints = [0, 1], post_transform = "LOGISTIC">(x)
  named = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(scores)
  level = ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0]>(x)
}"""


@pytest.mark.parametrize("command", ["parity", "probe"])
def test_a_healthy_classical_model_passes(command):
    assert nanlint(command, "-", stdin=CLASSIFIER).status == 0


def calling(operands):
    return f"""<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1, "local" : 1]>
    g (float[1,3,32] x) => (float[1,3,16] y) <int32[1] last = {{2}}, int32 total = {{3}}> {{
      y = local.Outer({operands})
    }}
    <domain: "local", opset_import: ["local" : 1]>
    Outer (q, last, total, k, v) => (y) {{ y = local.Inner(q, last, total, k, v) }}
    <domain: "local", opset_import: ["com.microsoft" : 1]>
    Inner (q, last, total, k, v) => (y) {{
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
        q, k, v, "", "", last, total)
    }}"""


@pytest.mark.parametrize("operands", ["x, last, total", 'x, last, total, "", ""'])
def test_an_operand_that_a_functions_caller_leaves_out_is_not_given(operands):
    text, feeds = calling(operands), {"x": np.linspace(-1, 1, 96, dtype="f").reshape(1, 3, 32)}
    assert nanlint("check", "-", stdin=text.encode()).status == 0
    (found,) = get_engine("numpy").run(from_proto(onnx.parser.parse_model(text)), feeds)
    np.testing.assert_array_equal(found, by_onnxruntime(text, feeds)[0])


def test_a_caller_cannot_leave_out_what_an_op_needs():
    ran = nanlint("check", "-", stdin=calling("x, last").encode())
    assert (ran.status, "`total_sequence_length` of `GroupQueryAttention` cannot be" in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("name", "dtype", "one", "two"), [("float16", "f2", 15360, 16384), ("double", "f8", 1, 2)]
)
def test_a_tree_compares_in_its_own_type(name, dtype, one, two):
    text = f"""<ir_version: 10, opset_import: ["" : 17, "ai.onnx.ml" : 5]>
    g ({name}[2,1] x) => ({name}[2,1] y) {{
      y = ai.onnx.ml.TreeEnsemble<n_targets = 1, tree_roots = [0], nodes_featureids = [0],
        nodes_modes = uint8[1] {{0}}, nodes_splits = {name}[1] {{{one}}}, nodes_trueleafs = [1],
        nodes_falseleafs = [1], nodes_truenodeids = [0], nodes_falsenodeids = [1], leaf_targetids = [0, 0],
        leaf_weights = {name}[2] {{{one}, {two}}}>(x)
    }}"""
    x = np.array([[1], [1 + np.finfo(dtype).eps]], dtype)
    (found,) = get_engine("numpy").run(from_proto(onnx.parser.parse_model(text)), {"x": x})
    np.testing.assert_array_equal(found, np.array([[1], [2]], dtype), strict=True)
