"""A norm bounds the next product whatever went in, and the bound is nearly reached."""

import numpy as np
import pytest
from proof.norms import SPELT, WIDTH, at_random, driven, norm_and_product
from support.holding import Proven, graph, on_half_device, on_runtime, oracle_for

from nanlint_server.analysis.keep import Keep
from nanlint_server.ir import dtypes

RANGES = {"x": (-50, 50), "o": (-50, 50)}


def by_formula(stored):
    reach = WIDTH**0.5 * np.linalg.norm(stored["g"][:, None] * stored["W"], axis=0)
    return stored["b"] @ stored["W"] - reach, stored["b"] @ stored["W"] + reach


@pytest.mark.parametrize("dtype", [dtypes.FLOAT, dtypes.FLOAT16])
@pytest.mark.parametrize("spelling", SPELT)
def test_each_spelling_is_proven_and_its_bound_is_nearly_reached(spelling, dtype):
    numpy_type = dtypes.to_numpy(dtype)
    model, stored = norm_and_product(SPELT[spelling], numpy_type)
    proven, run = Proven(model, ranges=RANGES), oracle_for(model, dtype)
    low, high = proven["y"].intervals
    np.testing.assert_allclose((low, high), by_formula(stored), rtol=0.02)
    assert "y" not in proven.unproven
    values = run(driven(stored, numpy_type))
    assert proven.breaches(values) == {}
    np.testing.assert_allclose((values["y"].min(0), values["y"].max(0)), (low, high), rtol=0.04)
    for size in (1e-7, 1e-4, 1e-2, 1):
        feeds = {name: rows * numpy_type.type(size) for name, rows in driven(stored, numpy_type).items()}
        assert proven.breaches(run(feeds)) == {}


@pytest.mark.parametrize("spelling", SPELT)
def test_no_range_is_needed(spelling):
    model, stored = norm_and_product(SPELT[spelling])
    proven, feeds = Proven(model), driven(stored)
    # A Clip may turn an infinite length into a number, and a gain that comes first may overflow.
    assert (proven["y"].peak < 200) == (spelling != "the gain first")
    for size in (1e17, 1e25, 6e36):
        assert proven.breaches(on_runtime(model)(feeds | {"x": feeds["x"] * np.float32(size)})) == {}


@pytest.mark.parametrize("spelling", SPELT)
def test_each_spelling_is_proven_under_a_precision(spelling):
    model, stored = norm_and_product(SPELT[spelling])
    proven = Proven(model, ranges=RANGES, precision=dtypes.FLOAT16)
    np.testing.assert_allclose(proven["y"].intervals, by_formula(stored), rtol=0.03)


def test_statistics_that_are_kept_wide_leave_nothing_unproven():
    model, _ = norm_and_product(SPELT["Mul and Reciprocal"])
    assert Proven(model, precision=dtypes.FLOAT16).unproven == ["s"]
    assert Proven(model, precision=dtypes.FLOAT16, keep=Keep(("[sver]", "i", "u"))).unproven == []


_SQUARES, _END = "s = Mul(x, x)", "e = Add(v, eps) r = Sqrt(e) n = Div(x, r)"
LOOK_ALIKES = {
    "another value's statistic": f"s = Mul(o, o) v = ReduceMean(s, last) {_END}",
    "a product of two values": f"s = Mul(x, o) a = Abs(s) v = ReduceMean(a, last) {_END}",
    "the centred value's statistic": "m = ReduceMean(x, last) c = Sub(x, m) s = Mul(c, c) "
    f"v = ReduceMean(s, last) {_END}",
    "the wrong axis": f"{_SQUARES} v = ReduceMean(s, first) {_END}",
    "keepdims = 0": f"{_SQUARES} v = ReduceMean<keepdims = 0>(s, last) {_END}",
    "the axis put back elsewhere": f"{_SQUARES} q = ReduceMean<keepdims = 0>(s, last) "
    f"v = Unsqueeze(q, first) {_END}",
    "a transposed statistic": f"{_SQUARES} q = ReduceMean(s, last) v = Transpose(q) {_END}",
    "the least square": f"{_SQUARES} v = ReduceMin(s, last) {_END}",
    "no root": f"{_SQUARES} v = ReduceMean(s, last) e = Add(v, eps) n = Div(x, e)",
    "a ceiling": f"{_SQUARES} q = ReduceMean(s, last) v = Clip(q, , eps) {_END}",
    "no epsilon": f"{_SQUARES} v = ReduceMean(s, last) r = Sqrt(v) n = Div(x, r)",
    "an epsilon taken off": f"{_SQUARES} v = ReduceMean(s, last) e = Sub(v, eps) r = Sqrt(e) n = Div(x, r)",
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_not_taken_for_a_norm(name, dtype):
    model, _ = norm_and_product(LOOK_ALIKES[name], dtype, rows=WIDTH)
    proven, run = Proven(model, ranges=RANGES), on_runtime(model)
    one_row = np.zeros((WIDTH, WIDTH), dtype)
    one_row[0] = 1
    tiny = np.finfo(dtype).smallest_normal
    inputs = [
        one_row * 50,
        one_row[::-1] * np.arange(WIDTH),
        one_row / 100,
        one_row * 0.0100001,
        one_row * tiny,
    ]
    runs = [run({"x": x.astype(dtype), "o": one_row * 0}) for x in inputs]
    longest = max(np.nanmax([0, *np.linalg.norm(values["n"], axis=1)]) for values in runs)
    assert longest > 2 * WIDTH**0.5
    assert [proven.breaches(values) for values in runs] == [{}] * len(runs)
    ball = proven["n"].ball
    assert ball is None or -1 not in ball.axes or ball.radius >= longest


def test_a_short_row_that_is_stretched_is_short_no_more():
    body = f"{_SQUARES} v = ReduceSum(s, last) {_END} a = Add(n, o) y = MatMul(a, W)"
    stored = {"last": np.array([-1]), "eps": np.float32(1e-4), "W": np.ones((WIDTH, 1), np.float32)}
    model = graph(body, f"float[1,K] x, float[1,{WIDTH}] o", **stored)
    values = on_runtime(model)({"x": np.ones((1, 1), np.float32), "o": np.zeros((1, WIDTH), np.float32)})
    assert values["y"] > WIDTH - 1
    assert Proven(model, ranges={"o": (0, 0)}).breaches(values) == {}


def test_an_epsilon_that_a_half_loses_proves_nothing():
    model, _ = norm_and_product(
        SPELT["Mul and Reciprocal"]
        .replace("Add(v, eps)", "Add(v, lost)")
        .replace("s = ", "lost = Constant<value = float16 {0}>() s = "),
        np.float16,
    )
    values = on_half_device(model)(
        {name: rows / 10_000 / 4 for name, rows in at_random(2, np.float16).items()}
    )
    assert np.isinf(values["i"]).all()
    assert "i" in Proven(model, ranges=RANGES).unproven


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_norm_of_the_channels_bounds_a_convolution(op):
    filters = np.random.default_rng(0).standard_normal((WIDTH, WIDTH, 3)).astype(np.float32)
    turn = "Transpose<perm = [0, 2, 1]>"
    body = f"t = {turn}(x) u = LayerNormalization(t, g) n = {turn}(u) y = {op}(n, W)"
    filters -= filters.mean(1 if op == "Conv" else 0, keepdims=True)
    model = graph(body, f"float[N,{WIDTH},L] x", W=filters, g=np.ones(WIDTH, np.float32))
    proven = Proven(model)
    values = on_runtime(model)({"x": filters if op == "Conv" else filters.swapaxes(0, 1)[..., ::-1].copy()})
    assert proven.breaches(values) == {}
    np.testing.assert_allclose(values["y"].max((0, 2)), proven["y"].intervals.high.ravel(), rtol=1e-3)
