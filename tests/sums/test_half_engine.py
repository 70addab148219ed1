"""The NumPy engines' float16 sums, against plain loops and against the oracles of the examples."""

import numpy as np
import pytest
from support.examples import examples_of
from support.half_sums import AS_DOCUMENTED
from support.running import model_of

from nanlint_server.engines.interpreter import ModuloEngine, NumpyEngine
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.ops.registry import all_entries

HALF, SINGLE = np.float16, np.float32
SUMMING = [entry for entry in all_entries() if entry.summing and entry.examples]


def run(statement, engine=NumpyEngine, opset=20, **feeds):
    types = {name: dtypes.NAMES[dtypes.from_numpy(x.dtype)] for name, x in feeds.items()}
    inputs = ", ".join(f"{types[name]}{list(x.shape) if x.ndim else ''} {name}" for name, x in feeds.items())
    return engine(half_sums=True).run(model_of(f"g ({inputs}) => (y) {{ y = {statement} }}", opset), feeds)[0]


def drawn(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(HALF)


def added(terms):
    """Along the first axis, as float32. Each term is rounded first."""
    return AS_DOCUMENTED(np.asarray(terms, HALF)).astype(SINGLE)


def dot(a, b):
    return AS_DOCUMENTED(a.T.astype(SINGLE)[:, :, None] * b.astype(SINGLE)[:, None, :])


def assert_same(found, expected):
    assert found.dtype == HALF
    np.testing.assert_array_equal(found, np.asarray(expected).astype(HALF), strict=True)


@pytest.mark.parametrize("scale", [2e-4, 3e-3, 1, 60, 200])
@pytest.mark.parametrize("sizes", [(3, 50, 7), (9, 2100, 2), (1, 1, 1), (40, 9, 2500), (2500, 5, 20)])
def test_a_product_has_the_bits_of_a_loop(sizes, scale):
    """From sums among the subnormals to sums that overflow, in one run and one tile and in several."""
    a, b = drawn(*sizes[:2], scale=scale), drawn(*sizes[1:], scale=scale, seed=1)
    assert_same(run("MatMul(a, b)", a=a, b=b), dot(a, b))


def test_a_product_keeps_the_nan_and_inf_of_its_operands():
    a, b = drawn(4, 6), drawn(6, 5)
    a[0, 1], a[1, 2], b[3, 4] = np.inf, np.nan, -np.inf
    assert_same(run("MatMul(a, b)", a=a, b=b), dot(a, b))


def test_stacks_and_vectors():
    a, b, v = drawn(2, 1, 3, 40), drawn(5, 40, 4), drawn(40)
    assert_same(run("MatMul(a, b)", a=a, b=b), [[dot(x[0], y) for y in b] for x in a])
    assert_same(run("MatMul(v, b)", v=v, b=b), [dot(v[None], y)[0] for y in b])
    assert_same(run("MatMul(v, v)", v=v), dot(v[None], v[:, None])[0, 0])
    assert_same(run('Einsum<equation = "bxik,ckj->bcij">(a, b)', a=a, b=b), run("MatMul(a, b)", a=a, b=b))
    assert_same(run("MatMul(a, b)", a=drawn(2, 0), b=drawn(0, 3)), np.zeros((2, 3)))


def test_the_bias_and_the_factor_come_after_the_sum():
    a, b, c = drawn(3, 300), drawn(4, 300), drawn(4)
    expected = dot(a, b.T).astype(SINGLE) * SINGLE(0.3) + c
    assert_same(run("Gemm<transB = 1, alpha = 0.3>(a, b, c)", a=a, b=b, c=c), expected)


def test_a_convolution_goes_through_its_filter_in_stored_order():
    x, w = drawn(1, 30, 8), drawn(2, 30, 3)
    windows = np.array([x[0, :, at : at + 3].reshape(-1) for at in range(6)])
    assert_same(run("Conv(x, w)", x=x, w=w), dot(w.reshape(2, -1), windows.T)[None])


def test_a_transposed_convolution_adds_its_taps_in_turn():
    x, w, expected = drawn(1, 30, 5), drawn(30, 2, 3), np.zeros((2, 7), HALF)
    for tap in range(3):
        expected[:, tap : tap + 5] += dot(w[..., tap].T, x[0])
    assert_same(run("ConvTranspose(x, w)", x=x, w=w), expected[None])


@pytest.mark.parametrize("count", [1, 700, 1024, 1025, 3000])
def test_rows_have_the_bits_of_a_loop(count):
    x = drawn(1, 2, count) + HALF(2)
    rows, wide, axes = x[0].T, x[0].T.astype(SINGLE), np.array([2])
    for op, expected in {
        "ReduceSum": added(rows),
        "ReduceMean": added(rows) / count,
        "ReduceL1": added(abs(rows)),
        "ReduceL2": np.sqrt(added(wide * wide)),
    }.items():
        assert_same(run(f"{op}(x, axes)", x=x, axes=axes)[0, :, 0], expected)
    assert_same(run("GlobalAveragePool(x)", x=x)[0, :, 0], added(rows) / count)
    assert_same(run(f"AveragePool<kernel_shape = [{count}]>(x)", x=x)[0, :, 0], added(rows) / count)
    powers = np.exp(wide - wide.max(0))
    assert_same(run("Softmax(x)", x=x)[0].T, powers / added(powers))
    centred = wide - added(rows) / SINGLE(count)
    unit = centred / np.sqrt(added(centred * centred) / SINGLE(count) + SINGLE(1e-5))
    ones = np.ones(2, HALF)
    assert_same(run("InstanceNormalization(x, g, b)", x=x, g=ones, b=0 * ones)[0].T, unit)
    running = run("CumSum(x, axis)", x=x, axis=np.array(2))[0].T
    for at in {0, count // 2, min(1023, count - 1), count - 1}:
        assert_same(running[at], added(rows[: at + 1]))


def test_a_long_sum_overflows_where_one_endless_run_would_stall():
    assert run("ReduceMean(x)", x=np.full((128, 128), 6, HALF)) == np.inf
    assert run("ReduceSum(x)", x=np.array([2048] + [1] * 1000, HALF)) == 2048
    assert run("ReduceSum(x)", ModuloEngine, x=np.array([2048] + [1] * 1000, HALF)) == 2048


def test_other_types_sum_in_float32():
    for dtype in (dtypes.FLOAT, dtypes.BFLOAT16):
        assert run("ReduceMean(x)", x=np.full((128, 128), 6, dtypes.to_numpy(dtype))) == 6


def test_an_attribute_of_the_op_wins():
    x, g = np.resize(HALF([200, -200]), (1, 8)), np.ones(8, HALF)
    assert (abs(run("LayerNormalization(x, g)", x=x, g=g)) == 1).all()
    assert not run("LayerNormalization<stash_type = 10>(x, g)", x=x, g=g).any()


def test_attention_sums_its_scores_in_half():
    """The first key's score is 0, but its first half overflows."""
    q, v = np.full((1, 1, 1, 16), 240, HALF), np.ones((1, 1, 2, 1), HALF)
    k = np.array([[[[240] * 8 + [-240] * 8, [0] * 16]]], HALF)
    assert np.isnan(run("Attention(q, k, v)", opset=23, q=q, k=k, v=v)).all()


@pytest.mark.parametrize(
    "equation",
    [
        "ij->",
        "ii->i",
        "ij,jk",
        "...j,jk->...k",
        "ij,jk,kl->li",
        "ij,kl->ik",
        "ij,ij->i",
        "ij->ji",
        "...,...->...",
    ],
)
def test_each_form_of_einsum(equation):
    feeds = {
        name: np.round(drawn(3, 3, seed=seed) * 2)
        for seed, name in enumerate("abc"[: equation.count(",") + 1])
    }
    found = run(f'Einsum<equation = "{equation}">({", ".join(feeds)})', **feeds)
    assert_same(found, np.einsum(equation, *(x.astype(SINGLE) for x in feeds.values())))


@pytest.mark.parametrize("entry", SUMMING, ids=[f"{e.domain}.{e.name}".lstrip(".") for e in SUMMING])
def test_each_op_that_sums_gives_the_oracles_values_or_says_that_it_summed_in_float32(entry):
    for example in examples_of(entry):
        engine = NumpyEngine({dtypes.FLOAT: dtypes.FLOAT16}, half_sums=True)
        feeds = example.feeds(np.random.default_rng(0))
        feeds = {
            name: x.astype(HALF).astype(x.dtype) if x.dtype == SINGLE else x for name, x in feeds.items()
        }
        if entry.name == "MatMulNBits" and {"in3", "in4"} <= feeds.keys() and feeds["in3"].dtype == np.uint8:
            feeds["in3"][:] = 0x88  # beside block indices, onnxruntime takes every packed zero point for 8
        found = engine.run(ONNX_TEXT.parse(example.text()).models[0], feeds)
        for ours, theirs in zip(found, example.run(feeds), strict=True):
            assert ours.dtype == (HALF if theirs.dtype == SINGLE else theirs.dtype), example
            if theirs.dtype == SINGLE:
                slack = 0.01 * abs(theirs[np.isfinite(theirs)]).max(initial=1)
                np.testing.assert_allclose(ours, theirs.astype(HALF), 0.01, slack, err_msg=str(example))
        assert bool(engine.notes()) == (not entry.runs_half_sums), example
