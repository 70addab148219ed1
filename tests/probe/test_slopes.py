"""Slopes against finite differences."""

import numpy as np
import pytest
from support.running import model_of

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.jobs.probe.slopes import slopes

GRAPHS = [
    "(double[3,4] a, double[4] b) => (y) { m = Mul(a, b) s = Sub(b, m) t = Tanh(s) y = Div(t, a) }",
    "(double[2,3,4] a, double[4,2] b) => (y) { m = MatMul(a, b) y = Softmax <axis = 1> (m) }",
    "(double[4,3] a, double[2,4] b) => (y) { y = Gemm <transA = 1, transB = 1, alpha = 2.0> (a, b) }",
    "(double[2,3] a, double[2,3] b) => (y) { c = Concat <axis = 0> (a, b) t = Transpose(c) y = ReduceL2(t) }",
    "(double[2,4] a, double[4] b) => (y) { n = LayerNormalization(a, b) y = LogSoftmax(n) }",
    "(double[2,3] a, double[2,3] b) => (y) { c = Less(a, b) w = Where(c, a, b) y = ReduceMean(w) }",
    '(double[2,3] a, double[3,2] b) => (y) { y = Einsum <equation = "ij,jk->ik"> (a, b) }',
    "(double[1,2,7,6] a, double[2,2,3,3] b) => (y) { y = Conv <strides=[2,2], pads=[1,0,1,1]> (a, b) }",
]


@pytest.mark.parametrize("body", GRAPHS, ids=range(len(GRAPHS)))
def test_slopes_match_finite_differences(body):
    model, engine, generator = model_of(f"g {body}"), NumpyEngine(), np.random.default_rng(0)
    feeds = {value.name: generator.standard_normal(value.type.dims) for value in model.graph.inputs}
    tape = list(engine.trace(model, feeds))
    result = tape[-1].results[0]
    found = slopes(tape, [(result, result.size - 1, 1)], list(feeds.values()), lambda: None)
    for (name, x), slope in zip(feeds.items(), found, strict=True):
        nudge = generator.standard_normal(x.shape) * 1e-7
        change = engine.run(model, feeds | {name: x + nudge})[0].flat[-1] - result.flat[-1]
        assert (slope * nudge).sum() == pytest.approx(change, rel=1e-3, abs=1e-13)
