"""Weights that are too large for the walk to fold, and those in other files."""

import tracemalloc
from functools import cache

import numpy as np
import onnx
import pytest
from support.holding import Proven, graph, on_runtime

from nanlint_server.analysis.proof import ProofMemo, prove
from nanlint_server.analysis.walk import analyze
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.formats.weights import Weights
from nanlint_server.ir import dtypes

DEPTH, COLUMNS = 1024, 1040
NORM = "n = RMSNormalization(x, gain)"
INPUT = f"float[N,{DEPTH}] x"


@cache
def weights():
    generator = np.random.default_rng(0)
    return (generator.standard_normal((DEPTH, COLUMNS)) * generator.uniform(0.1, 1, COLUMNS)).astype(
        np.float32
    )


def product(body, **stored):
    return graph(f"{NORM} {body}", INPUT, opset=23, gain=np.ones(DEPTH, np.float32), **stored)


def quantised():
    scales = abs(weights()).max(0) / 127
    return {"q": np.rint(weights() / scales).astype(np.int8), "scales": scales}


def packed(numbers):
    return (numbers[..., ::2] + numbers[..., 1::2] * 16).astype(np.uint8)


def in_blocks():
    blocks = weights().T.reshape(COLUMNS, -1, 32)
    scales = abs(blocks).max(-1) / 7
    return {"q": packed(np.rint(blocks / scales[..., None]) + 8), "scales": scales}


def with_zero_points():
    blocks = weights().T.reshape(COLUMNS, -1, 32)
    low, high = blocks.min(-1), blocks.max(-1)
    scales = (high - low) / 15
    zeros = np.rint(-low / scales)
    numbers = np.clip(np.rint(blocks / scales[..., None]) + zeros[..., None], 0, 15)
    return {"q": packed(numbers), "scales": scales, "zeros": packed(zeros)}


_IN_BLOCKS = f"com.microsoft.MatMulNBits<K = {DEPTH}, N = {COLUMNS}, block_size = 32>"
FORMS = {
    "4 bits with zero points": (f"y = {_IN_BLOCKS}(n, q, scales, zeros)", with_zero_points),
    "joined": (
        "t = Concat<axis = 1>(u, w) y = MatMul(n, t)",
        lambda: {"u": weights()[:, :8], "w": weights()[:, 8:]},
    ),
    "plain": ("y = MatMul(n, w)", lambda: {"w": weights()}),
    "transposed": ("t = Transpose(w) y = MatMul(n, t)", lambda: {"w": weights().T}),
    "reshaped": ("t = Flatten<axis = 2>(w) y = MatMul(n, t)", lambda: {"w": weights().reshape(32, 32, -1)}),
    "widened and scaled": (
        "c = Cast<to = 1>(w) t = Mul(c, factor) y = MatMul(n, t)",
        lambda: {"w": weights().astype(np.float16), "factor": np.float32(1000)},
    ),
    "split": ("t, u = Split<num_outputs = 2, axis = 1>(w) y = MatMul(n, t)", lambda: {"w": weights()}),
    "stacked": (
        "s = MatMul(n, w) y = Squeeze(s, first)",
        lambda: {"w": weights()[None], "first": np.array([0])},
    ),
    "on the left": ("t = Gemm<transB = 1>(w, n) y = Transpose(t)", lambda: {"w": weights().T}),
    "an einsum": ('y = Einsum<equation = "ok,nk->no">(w, n)', lambda: {"w": weights().T}),
    "dequantised": ("t = DequantizeLinear(q, scales) y = MatMul(n, t)", quantised),
    "4 bits": (f"y = {_IN_BLOCKS}(n, q, scales)", in_blocks),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_bound_of_each_column_is_nearly_reached(form):
    body, stored = FORMS[form]
    model = product(body, **stored())
    proven, values = Proven(model), on_runtime(model)({"x": weights().T[:16].copy()})
    assert proven.breaches({"y": values["y"]}) == {}
    np.testing.assert_allclose(values["y"].diagonal(), proven["y"].intervals.high[:16], rtol=0.03)


@pytest.mark.parametrize("form", ["transposed", "reshaped"])
def test_a_weight_that_is_only_moved_is_not_copied(form):
    body, stored = FORMS[form]
    analysis = analyze(from_proto(product(body, **stored())))
    tracemalloc.start()
    prove(analysis)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights().nbytes * 0.75


def test_a_table_is_bounded_by_its_columns_and_its_longest_row():
    model = graph("e = Gather(w, ids) t = Transpose(w) y = MatMul(e, t)", "int64[N] ids", w=weights())
    proven, values = Proven(model), on_runtime(model)({"ids": np.arange(DEPTH)})
    assert proven.breaches(values) == {}
    np.testing.assert_array_equal(proven["e"].intervals, (weights().min(0), weights().max(0)))
    assert proven["y"].peak == pytest.approx(values["y"].max(), rel=1e-3)


def saved(folder, elements):
    model = product("y = MatMul(n, w)", w=elements)
    (folder / "data").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=2**16)
    return from_proto(onnx.load(folder / "model.onnx", load_external_data=False))


def test_absent_weights_prove_nothing(tmp_path):
    model = saved(tmp_path, weights())
    assert Proven(model, precision=dtypes.FLOAT16, weights=Weights(tmp_path)).unproven == []
    (tmp_path / "data").unlink()
    assert Proven(model, precision=dtypes.FLOAT16, weights=Weights(tmp_path)).unproven == ["y"]


def test_a_memo_does_not_outlast_its_weights(tmp_path):
    memo, bounds = ProofMemo(), []
    # Both have the same least and greatest element, so their facts are equal.
    for elements in (weights(), weights()[:, ::-1]):
        proven = Proven(saved(tmp_path, elements), memo=memo, weights=Weights(tmp_path))
        bounds.append(proven["y"].intervals.high)
    np.testing.assert_allclose(bounds[0], bounds[1][::-1])
