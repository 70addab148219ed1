"""A transformed model gives what onnxruntime gives for the original, whichever size is 0."""

import numpy as np
import pytest
from support.running import model_of
from support.verdicts.oracles import Oracles, agree

from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.transforms import apply

NODES = [
    *(
        (f"{op}<axis = {axis}>(x)", opset)
        for op in ("Softmax", "LogSoftmax")
        for axis in (0, 1, -1, -2)
        for opset in (11, 13)
    ),
    *(("BatchNormalization(x, c, c, c, c)", opset) for opset in (9, 15)),
    *(("InstanceNormalization(x, c, c)", opset) for opset in (11, 13, 22)),
    ("LayerNormalization(x, w, w)", 17),
    ("RMSNormalization(x, w)", 23),
    ("LpNormalization(x)", 13),
    ("MeanVarianceNormalization(x)", 13),
]
SHAPES = [(2, 4, 3, 2), (0, 4, 3, 2), (2, 4, 0, 2), (2, 4, 3, 0), (0, 4, 0, 2), (2, 0, 3, 2)]


@pytest.mark.parametrize("sizes", ["N,C,H,W", ""], ids=["named", "unknown rank"])
@pytest.mark.parametrize(("node", "opset"), NODES)
def test_a_decomposed_op_gives_the_same_at_every_empty_size(node, opset, sizes):
    inputs = f"float[{sizes}] x, float[C] c, float[W] w"
    model = model_of(f"g ({inputs}) => (y) {{ y = {node} }}", opset)
    done = apply("decompose", model)
    assert done.changed
    before, after = Oracles(to_proto(model)), Oracles(to_proto(done.model))
    generator, compared = np.random.default_rng(0), 0
    for n, c, h, w in SHAPES:
        shapes = {"x": (n, c, h, w), "c": c, "w": w}
        feeds = {name: generator.uniform(0.5, 2, shape).astype(np.float32) for name, shape in shapes.items()}
        if expected := before.runtime(feeds):
            found = after.runtime(feeds)
            assert found, f"{shapes}: {after.failure}"
            assert agree(expected, found, 1e-5), shapes
            compared += 1
    assert compared > 1


@pytest.mark.parametrize("shape", SHAPES[1:-1])
@pytest.mark.parametrize(("opset", "scales"), [(18, 2), (21, 4)])
def test_a_decomposed_group_norm_keeps_an_empty_shape_which_onnxruntime_refuses(shape, opset, scales):
    node = "y = GroupNormalization<num_groups = 2>(x, c, c)"
    model = model_of(f"g (float[N,4,H,W] x, float[{scales}] c) => (y) {{ {node} }}", opset)
    feeds = {"x": np.ones(shape, np.float32), "c": np.ones(scales, np.float32)}
    assert Oracles(to_proto(apply("decompose", model).model)).runtime(feeds)["y"].shape == shape


def test_the_statistics_of_a_decomposed_layer_norm_keep_their_shape_at_a_batch_of_0():
    model = model_of("g (float[N,3,4] x, float[4] w) => (y, m, i) { y, m, i = LayerNormalization(x, w) }", 17)
    feeds = {"x": np.ones((0, 3, 4), np.float32), "w": np.ones(4, np.float32)}
    found = Oracles(to_proto(apply("decompose", model).model)).runtime(feeds)
    assert [array.shape for array in found.values()] == [(0, 3, 4), (0, 3, 1), (0, 3, 1)]


def test_fold_keeps_a_size_that_is_fixed_only_while_the_batch_is_not_empty():
    text = """g (float[N,4] x) => (first, width) <int64[1] zero = {0}, int64[1] one = {1}> {
      row = Slice(x, zero, one, zero)
      first = Shape<end = 1>(row)
      width = Shape<start = 1>(row)
    }"""
    done = apply("fold", model_of(text, 21))
    found = Oracles(to_proto(done.model)).runtime({"x": np.ones((0, 4), np.float32)})
    assert (done.changed, found["first"].tolist(), found["width"].tolist()) == (1, [0], [4])
