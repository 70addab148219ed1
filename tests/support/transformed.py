"""Reads, checks and runs the models in the tests of transforms."""

from dataclasses import replace

import numpy as np
import onnx

from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.ir.graph import graphs_of
from support.running import model_of


def valid_model(body, opset=20):
    model = replace(model_of(body, opset), ir_version=3 if opset < 9 else 10)
    check(model)
    return model


def check(model):
    onnx.checker.check_model(to_proto(model), full_check=True)


def ops_of(model):
    return [node.op for placed in graphs_of(model) for node in placed.graph.nodes]


def outputs_of(model, feeds, engine="numpy"):
    return get_engine(engine).run(model, feeds)


def assert_same_bits(expected, actual):
    """All NaNs count as one value."""
    assert len(expected) == len(actual)
    for a, b in zip(expected, actual, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert np.array_equal(a != a, b != b)
        assert a[a == a].tobytes() == b[b == b].tobytes()
