"""Runs and traces: subgraphs, functions, the modulo kernel, memory and failures."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support.running import by_onnxruntime, model_of, with_header

from nanlint_server import limits
from nanlint_server.engines.base import RunError, Unsupported, finish
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.registry import ENGINES, get_engine
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes

X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)

NESTED = """
g (float[2,3] x) => (float[2,3] total, float[4,2,3] rows, float[2,3] x, float half)
<int64 trips = {4}, bool go = {1}, float half = {0.5}, int64 two = {2}>
{
  doubled = Add(x, x)
  total, rows = Loop <body = b (int64 i, bool c, float[2,3] sum)
      => (bool still, float[2,3] next, float[2,3] row) {
    still = Identity(c)
    early = Less(i, two)
    row = If <
      then_branch = t () => (float[2,3] a) { a = local.Leaky <slope = 0.25> (doubled) },
      else_branch = e () => (float[2,3] b) { m = Mul(sum, half) b = local.Leaky(m) }> (early)
    next = Add(sum, row)
  }> (trips, go, x)
}
<domain: "local", opset_import: ["" : 20]>
Leaky <slope: float = 0.75> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }
"""


def chain(length):
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(length))
    return model_of(f"g (float[n] v0) => (float[n] v{length}) {{ {nodes} }}")


@pytest.mark.parametrize("name", ENGINES)
def test_subgraphs_and_functions(name):
    expected = by_onnxruntime(with_header(NESTED), {"x": X})
    for ours, theirs in zip(get_engine(name).run(model_of(NESTED), {"x": X}), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_nested_trace_shows_inner_ops_before_their_holder():
    steps = list(get_engine("numpy").trace(model_of(NESTED), {"x": X}, nested=True))
    paths = [step.frame.path for step in steps if step.node.op == "LeakyRelu"]
    assert paths[0] == ((1, "body", 0), (2, "then_branch", 0), (0, "", 0))
    assert paths[3] == ((1, "body", 3), (2, "else_branch", 0), (1, "", 0))
    assert steps[-1].node.op == "Loop"


@pytest.mark.parametrize("name", ["numpy", "onnxruntime"])
def test_a_trace_gives_every_value(name):
    steps = list(get_engine(name).trace(chain(100), {"v0": X[0]}))
    assert [step.index for step in steps] == list(range(100))
    assert [step.results[0][0] for step in steps] == [-1, 1] * 50


@pytest.mark.parametrize("name", ["numpy", "onnxruntime"])
def test_a_trace_frees_dead_values(name):
    model, feeds = chain(200), {"v0": np.ones(2**20, np.float32)}
    engine = get_engine(name)
    tracemalloc.start()
    try:
        finish(engine.trace(model, feeds))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (4 if name == "numpy" else 40) * feeds["v0"].nbytes


def test_modulo_reads_by_index_modulo_length():
    model = model_of("g (float[2,3] x, float[2,1] gate) => (float[2,3] y) { y = Mul(x, gate) }")
    gate = np.array([[10], [100]], np.float32)
    (result,) = get_engine("modulo").run(model, {"x": X, "gate": gate})
    assert result.ravel().tolist() == [X.flat[i] * gate.flat[i % 2] for i in range(6)]
    assert result.tolist() != (X * gate).tolist()


def test_only_the_fused_engine_fuses():
    assert [name for name in ENGINES if get_engine(name).fuses] == ["onnxruntime-fused"]
    with pytest.raises(RunError, match="fusions"):
        finish(get_engine("onnxruntime-fused").trace(chain(1), {"v0": X[0]}))


def test_retyping_reaches_weights_constants_and_casts():
    model = model_of("""g (float[1] x) => (float[1] a, float[1] b, float[1] c)
        <float big = {1e5}, int64[1] n = {70000}>
        { a = Mul(x, big) k = Constant <value_float = 1e5> () b = Mul(x, k) c = Cast <to = 1> (n) }""")
    results = NumpyEngine({dtypes.FLOAT: dtypes.FLOAT16}).run(model, {"x": np.array([1e-2], np.float32)})
    assert [(result.item(), result.dtype) for result in results] == [(np.inf, np.float16)] * 3


def test_onnxruntime_takes_and_gives_bfloat16():
    model = model_of(
        "g (bfloat16[2] x) => (bfloat16[2] y) { w = Cast <to = 1> (x) n = Neg(w) y = Cast <to = 16> (n) }"
    )
    (result,) = get_engine("onnxruntime").run(model, {"x": np.array([1.5, -2], np.float32)})
    assert (result.tolist(), result.dtype) == ([-1.5, 2], ml_dtypes.bfloat16)


@pytest.mark.parametrize("name", ["numpy", "onnxruntime"])
def test_random_ops_repeat(name):
    model = model_of("g (float[2,3] x) => (float[2,3] y) { y = RandomNormalLike(x) }")
    first, second = (get_engine(name).run(model, {"x": X})[0] for _ in range(2))
    assert first.tolist() == second.tolist()
    assert first.std() > 0


@pytest.mark.parametrize("name", ENGINES)
def test_an_op_that_the_engine_lacks_is_named(name):
    model = model_of("g (float[2,3] x) => (float[2,3] y) { r = Relu(x) y = local.Mystery(r) }")
    with pytest.raises(Unsupported, match=f"`{name}` cannot run `Mystery` \\(`y`\\)") as caught:
        get_engine(name).run(model, {"x": X})
    assert caught.value.site.item is model.graph.nodes[1]


@pytest.mark.parametrize("name", ENGINES)
def test_a_bad_index_is_named(name):
    model = model_of("g (float[2,3] x, int64 i) => (float[3] y) { y = Gather(x, i) }")
    with pytest.raises(RunError, match=r"cannot run `Gather` \(`y`\).*7") as caught:
        get_engine(name).run(model, {"x": X, "i": np.array(7)})
    assert ".cc" not in str(caught.value)


@pytest.mark.parametrize("name", ENGINES)
def test_a_huge_tensor_is_refused(name):
    model = model_of("g (float x, int64[2] shape) => (y) { y = Expand(x, shape) }")
    with pytest.raises(RunError, match="memory limit"):
        get_engine(name).run(model, {"x": np.array(1, np.float32), "shape": np.array([40_000, 40_000])})


def test_too_much_alive_at_once_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "LIVE_BYTES", 2 * X.nbytes)
    wide = model_of("g (float[2,3] x) => (y) { a = Neg(x) b = Abs(x) c = Relu(x) y = Sum(a, b, c) }")
    with pytest.raises(RunError, match=r"`Relu`.*alive at once"):
        get_engine("numpy").run(wide, {"x": X})
    assert get_engine("numpy").run(chain(50), {"v0": X})[0].tolist() == X.tolist()


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "LOOP_ROUNDS", 20)
    model = model_of("""g (float x) => (y) <bool go = {1}> {
        y = Loop <body = b (int64 i, bool c, float s) => (bool c, float t) { t = Neg(s) }> ("", go, x) }""")
    with pytest.raises(RunError, match="after 20 rounds"):
        get_engine("numpy").run(model, {"x": np.array(1, np.float32)})


def test_endless_recursion_is_stopped():
    model = model_of("""g (float x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["local" : 1]> F (a) => (b) { b = local.F(a) }""")
    with pytest.raises(RunError, match="nest more than"):
        get_engine("numpy").run(model, {"x": np.array(1, np.float32)})


def test_an_unknown_engine_gets_the_nearest_name():
    with pytest.raises(NanlintError, match="did you mean `numpy`"):
        get_engine("nunpy")
