"""Which ops are left unproven: constants, masks, kept values, subgraphs, sums in half, and bugs."""

import numpy as np
import pytest
from support.holding import Proven, graph, on_half_device, on_runtime
from support.linting import lint

from nanlint_server.analysis.keep import Keep
from nanlint_server.analysis.proof import ProofMemo, prove
from nanlint_server.analysis.result import Assumptions
from nanlint_server.analysis.walk import Stopped, analyze
from nanlint_server.facts.envelopes import MOST_CHANNELS
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.ir import dtypes
from nanlint_server.ops.common import product_envelopes

F16, UNIT = dtypes.FLOAT16, {"x": (-1, 1)}
NUMBERS = {
    "large": np.float32(1e6),
    "inf": np.float32(np.inf),
    "minus_inf": np.float32(-np.inf),
    "ten": np.float32(10),
}


def unproven(body, inputs="float[N,4] x, bool[N,4] c, bool f", keep=(), ranges=UNIT, after="", **stored):
    model = graph(body, inputs, after=after, **NUMBERS, **stored)
    return Proven(model, ranges=ranges, precision=F16, keep=Keep(tuple(keep))).unproven


def test_the_limit_is_where_a_half_rounds_to_inf():
    model = graph("y = Add(x, w)", "float16[1] x", w=np.float16(65504))
    for most, overflows in ((15.9, False), (16, True)):
        assert np.isinf(on_half_device(model)({"x": np.full(1, most, np.float16)})["y"]) == overflows
        assert Proven(model, ranges={"x": (0, most)}).unproven == ["y"] * overflows


def test_an_overflow_is_reported_once():
    assert unproven("p = Pow(ten, x) e = Exp(p) h = Div(e, ten) y = Relu(h)", ranges={"x": (0, 2)}) == ["e"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Min(x, large)", ["y"]),
        ("y = Less(x, large)", ["y"]),
        ("y = Constant<value = float {1e6}>()", ["y"]),
        ("y = Constant<value = float {1e3}>()", []),
        ("y = Min(x, inf)", []),
        ("y = Clip(x, minus_inf, inf)", []),
        ("y = Add(x, inf)", ["y"]),
    ],
)
def test_a_constant_that_does_not_fit(body, expected):
    assert unproven(body) == expected


def test_an_inf_in_a_half_constant_is_not_taken_for_the_largest_number():
    model = graph("y = Add(x, w)", "float16[1] x", w=np.float16(np.inf))
    proven = Proven(model, ranges={"x": (-1, 0)})
    assert (proven.unproven, proven["y"].peak) == (["y"], np.inf)


def test_a_stated_range_that_does_not_fit():
    assert unproven("y = Tanh(x)", ranges={"x": (0, 1e6)}) == ["y"]
    assert unproven("y = Tanh(x)", ranges={"x": (0, np.inf)}) == []
    assert unproven("y = Tanh(x)", ranges={"x": (0, 1e6)}, keep=["x", "y"]) == []


def test_a_kept_value_is_rounded_where_a_half_op_reads_it():
    assert unproven("w = Mul(x, large) y = Tanh(w)", keep=["w"]) == ["y"]
    assert unproven("w = Mul(x, large) y = ArgMax(w)", keep=["w"]) == ["y"]
    assert unproven("w = Mul(x, large) y = Shape(w)", keep=["w"]) == []
    assert unproven("w = Mul(x, large) t = Tanh(w) y = Neg(t)", keep=["w", "t"]) == []


def test_a_mask_of_minus_inf_is_no_overflow():
    masked = "m = Where(c, ten, minus_inf) s = Add(x, m)"
    assert unproven(f"{masked} p = Softmax(s) y = Mul(p, ten)") == []
    assert unproven(f"{masked} y = Neg(s)") == ["y"]
    assert unproven(f"{masked} y = LogSoftmax(s)") == ["y"]
    assert unproven(
        "m = Where(c, ten, lowest) y = Add(x, m)", ranges={"x": (-16, 0)}, lowest=np.float32(-65504)
    ) == ["y"]


def test_a_mask_too_large_to_fold():
    mask = np.triu(np.full((1100, 1100), -np.inf, np.float32), 1)
    assert unproven("s = Add(x, mask) y = Softmax(s)", "float[1100,1100] x", mask=mask) == []


_IF = (
    "y = If(f) <then_branch = a () => (float[N,4] p) {{ {} }}, "
    "else_branch = b () => (float[N,4] q) {{ q = Neg(x) }}>"
)
_LOOP = (
    "n = Constant<value = int64 {{9}}>() y = Loop(n, f, {}) <body = b (int64 i, bool go, float[N,4] a) "
    "=> (bool again, float[N,4] z) {{ again = Identity(go) z = {} }}>"
)
_SQUARE = '<domain: "local", opset_import: ["" : 20]> square (a) => (b) { b = Mul(a, a) }'


def test_branches():
    assert unproven(_IF.format("p = Mul(x, ten)")) == []
    assert unproven(_IF.format("p = Mul(x, ten)"), ranges={"x": (0, 1e4)}) == ["p"]
    assert unproven(_IF.format("p = Mul(x, large)"), keep=["p"]) == ["y"]


def test_loops():
    assert unproven(_LOOP.format("x", "Tanh(a)")) == []
    assert unproven(_LOOP.format("x", "Mul(a, ten)")) == ["z"]
    assert unproven("w = Mul(x, large) " + _LOOP.format("w", "Tanh(a)"), keep=["w"]) == ["y"]
    assert unproven("m = Where(c, x, minus_inf) " + _LOOP.format("m", "Neg(a)")) == ["z"]


def test_a_scan():
    body = (
        "y, all = Scan(first, x) <num_scan_inputs = 1, body = b (float[4] a, float[4] row) "
        "=> (float[4] z, float[4] o) {{ z = {} o = Neg(row) }}>"
    )
    assert unproven(body.format("Max(a, row)"), first=np.zeros(4, np.float32)) == []
    assert unproven(body.format("Mul(a, ten)"), first=np.ones(4, np.float32)) == ["z"]


def test_each_call_of_a_function_is_judged_on_its_own_operands():
    body = "s = local.square(x) y = local.square(s)"
    assert unproven(body, ranges={"x": (0, 15)}, after=_SQUARE) == []
    assert unproven(body, ranges={"x": (0, 16)}, after=_SQUARE) == ["b"]


def test_rlx():
    text = """
        graph @g {
          %0 = {"Input":{"name":"x"}} : [?0, 4] f16
          %1 = {"Activation":"Tanh"}(%0) : [?0, 4] f16
          %2 = {"Activation":"Exp"}(%1) : [?0, 4] f16
          %3 = {"Activation":"Exp"}(%0) : [?0, 4] f16
          return %2, %3
        }
    """
    (analysis,) = lint(text).analyses
    proof = prove(analysis)
    assert ([each.name for each in proof.unproven()], proof.half_ops, proof.errors) == (["%3"], 3, [])


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMean(x)",
        "y = AveragePool<kernel_shape = [1000]>(x)",
        "y = InstanceNormalization(x, one, one)",
        "y = MatMul(x, signs)",
    ],
)
def test_a_sum_in_half_may_overflow_although_its_result_fits(body):
    signs = np.resize(np.float32([1, -1]), (1000, 1))
    model = graph(body, "float[1,1,1000] x", signs=signs, one=np.float32([1]))
    assumed = {"ranges": {"x": (90, 100)}, "precision": F16}
    assert Proven(model, **assumed).unproven == []
    assert Proven(model, half_sums="it is tested", **assumed).unproven == ["y"]


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("y = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x)", "float[] x"),
        ('y = com.microsoft.FusedConv<activation = "Tanh">(x, x)', "float[4,4,4] x"),
        ("y = RNN<hidden_size = 4>(x, w, w)", "float[N,1,4] x"),
    ],
)
def test_a_small_result_does_not_hide_a_large_product(body, inputs):
    weights = np.full((1, 4, 4), 300, np.float32)
    assert unproven(body, inputs, ranges={"x": (-300, 300)}, w=weights) == ["y"]


def test_a_recurrent_op_with_small_gates():
    weights = np.ones((1, 12, 4), np.float32)
    assert unproven("y = GRU<hidden_size = 4>(x, w, w)", "float[N,1,4] x", w=weights) == []


def test_the_squares_of_a_norm_may_overflow_in_bfloat16():
    model = graph("y = LayerNormalization(x, ten)", "float[N,16] x", **NUMBERS)
    assert Proven(model, precision=dtypes.BFLOAT16).unproven == ["y"]
    assert Proven(model, precision=dtypes.BFLOAT16, ranges={"x": (-1e9, 1e9)}).unproven == []


@pytest.mark.parametrize("fault", [np.inf, -np.inf, 1e6])
def test_a_weight_that_is_no_half_number(fault):
    weights = np.ones((4, 3), np.float32)
    weights[1, 2] = fault
    assert unproven("y = MatMul(x, w)", w=weights) == ["y"]


def test_a_nan_weight_is_no_overflow_and_hides_none():
    assert unproven("y = MatMul(x, w)", w=np.float32([[1, np.nan]] * 4)) == []
    assert unproven("y = MatMul(x, w)", w=np.float32([[2e4, np.nan]] * 4)) == ["y"]


def test_two_random_values_are_not_one():
    proven = Proven(
        graph(
            "a = RandomUniformLike<low = -1.0>(x) b = RandomUniformLike<low = -1.0>(x) y = Mul(a, b)",
            "float[9] x",
        )
    )
    assert proven["y"].bounds.low < 0


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = MatMul(x, none)", (3, 0)),
        ("y = ReduceSum(x)", (3, 0)),
        ("y = Softmax(x)", (3, 0)),
        ("r = Mul(x, row) y = Concat<axis = 0>(none, r)", (3, 4)),
        ("r = Mul(x, row) y = Slice(r, one, one, one)", (3, 4)),
        ("r = Mul(x, row) y = Flatten<axis = 0>(r)", (0, 4)),
        ("y = Mul(x, x)", ()),
        ("r = Mul(x, row) y = ReduceMean<keepdims = 0>(r)", ()),
    ],
)
@pytest.mark.parametrize("is_declared", [True, False])
def test_empty_tensors_scalars_and_unknown_ranks(body, shape, is_declared):
    stored = {"none": np.zeros((0, 4), np.float32), "row": np.float32([1, 2, 3, 4]), "one": np.array([1])}
    sizes = f"[{','.join(map(str, shape))}]" if shape else ""
    model = graph(body, f"float{sizes if is_declared else '[]'} x", **stored)
    values = on_runtime(model)({"x": np.ones(shape, np.float32)})
    assert Proven(model, ranges=UNIT).breaches(values) == {}


def test_a_long_row_and_a_long_column_meet_in_few_channels():
    row = np.arange(MOST_CHANNELS, dtype=np.float32)
    body = "a = Mul(x, row) b = Mul(x, column) y = Add(a, b) z = MatMul(b, a)"
    proven = Proven(graph(body, "float[1,1] x", row=row, column=row[:, None]), ranges=UNIT)
    assert proven["y"].peak == 2 * row[-1]
    assert proven["y"].intervals.low.size == proven["z"].intervals.low.size == MOST_CHANNELS


def test_a_bug_in_one_rule_costs_that_op_its_bound(monkeypatch):
    model = graph(
        "t = Tanh(x) p = MatMul(t, w) y = Sigmoid(p)", "float16[N,4] x", w=np.ones((4, 4), np.float16)
    )
    monkeypatch.setattr(product_envelopes, "matrix_sums", None)
    proof = prove(analyze(from_proto(model)))
    assert [each.name for each in proof.unproven()] == ["p"]
    assert ["the proof of `MatMul` failed" in error for error in proof.errors] == [True]


def test_it_stops_when_asked():
    with pytest.raises(Stopped):
        prove(analyze(from_proto(graph("y = Exp(x)", "float[1] x"))), stop=lambda: True)


def test_a_memo_gives_what_a_fresh_proof_does():
    model, memo = (
        from_proto(graph("p = Mul(x, ten) y = ReduceMean(p)", "float[100] x", **NUMBERS)),
        ProofMemo(),
    )
    for most, precision, sums in [
        (1, F16, ""),
        (100, F16, ""),
        (100, F16, "it is tested"),
        (100, 0, ""),
        (1e4, F16, ""),
        (1, F16, ""),
    ]:
        analysis = analyze(model, Assumptions({"x": (0, most)}, precision, half_sums=sums))
        kept, fresh = prove(analysis, memo), prove(analysis)
        assert (kept.unproven(), kept.bounds(analysis.root, "y")) == (
            fresh.unproven(),
            fresh.bounds(analysis.root, "y"),
        )
