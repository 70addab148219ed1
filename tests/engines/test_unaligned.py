"""A weight inside a binary may start at any byte. No result depends on which."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array
from support.running import with_header

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.files import read_source
from nanlint_server.formats.onnx_binary.proto import from_proto

GRAPH = """g (float[2,300] x) => (float[2,300] y, float total) <int64 three = {3}, int64[2] rows = {299, 7}> {
    product = Gemm<transB = 1>(x, w)
    picked = Gather(w, rows)
    start = Add(product, picked)
    y = Loop<body = b (int64 i, bool go, float[2,300] s) => (bool on, float[2,300] t) {
        on = Identity(go) t = MatMul(s, w) }>(three, "", start)
    total = ReduceSum<keepdims = 0>(w)
}"""
GENERATOR = np.random.default_rng(0)
FEEDS = {"x": GENERATOR.normal(size=(2, 300)).astype("f")}
PROTO = onnx.parser.parse_model(with_header(GRAPH))
PROTO.graph.initializer.append(from_array(GENERATOR.normal(0, 0.05, (300, 300)).astype("f"), "w"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    found = []
    for shift in range(4):
        path = tmp_path_factory.mktemp("shifted") / "m.onnx"
        PROTO.producer_name = "p" * (shift + 1)
        onnx.save(PROTO, path)
        found += read_source(path).parse().models
    assert sum(model.graph.initializers["w"].array().flags.aligned for model in found) == 1
    return found


@pytest.mark.parametrize("name", ["numpy", "repeating", "onnxruntime", "onnxruntime-fused"])
def test_the_same_bits_at_every_offset(models, name):
    engine = NumpyEngine(repeats=True) if name == "repeating" else get_engine(name)
    expected = engine.run(from_proto(PROTO), FEEDS)
    oracle = onnxruntime.InferenceSession(PROTO.SerializeToString()).run(None, FEEDS)
    for mine, theirs in zip(expected, oracle, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)
    for model in 2 * models:
        np.testing.assert_equal(engine.run(model, FEEDS), expected)


def test_engines_that_repeat_share_one_copy_of_a_weight(models):
    model = next(model for model in models if not model.graph.initializers["w"].array().flags.aligned)
    engines = 2 * [NumpyEngine(repeats=True), NumpyEngine(repeats=True)]
    first, *others = (next(engine.trace(model, FEEDS)).operands[1] for engine in engines)
    assert first.flags.aligned
    assert all(each is first for each in others)
