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
