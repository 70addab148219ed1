"""NaN, Inf, bounds and made-up values in onnxruntime's fused and quantised ops."""

import numpy as np
import onnx
import pytest
from support.command import nanlint
from support.examples import runtime_for
from support.linting import check, lint
from support.soundness import contradiction

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'
# The stored half bytes are 1 and 2 in turn, and the zero point is 8.
PACKED = f"uint8[2,1,16] w = {{{', '.join(['33'] * 32)}}}"
ONES = f"uint8[32,2] w = {{{', '.join(['1'] * 64)}}}"


def run(text, **feeds):
    return runtime_for(onnx.parser.parse_model(text))(feeds)


def verdicts(text):
    return [f.severity for f in lint(text).findings if "non-finite" in f.rule]


def row_with(value, count):
    """A constant row of 32 elements, whose first `count` are this value."""
    return f"float[32] fault = {{{', '.join([value] * count + ['0'] * (32 - count))}}}"


def test_a_nan_gain_is_an_error_on_the_gain():
    check(f"""{HEADER}
        g (float[1,2,4] x, float[1,2,4] s) => (float[1,2,4] y) <
          float[4] gamma = {{nan, 1, 1, 1}}  # expect: non-finite-literal
        > {{
          y = com.microsoft.SkipLayerNormalization(x, s, gamma)
        }}
    """)


def test_the_residual_stream_carries_a_fault_past_an_unknown_op():
    text = f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "acme" : 1]>
        g (float[B,S,32] x, float[32] gain) => (y) <
          float zero = {{0}}, {PACKED}, float[2] scales = {{1, 1}}
        > {{
          fault = Log(zero)
          spoiled = Add(x, fault)
          mixed = acme.Mix(spoiled)
          normed, , , sum = com.microsoft.SkipSimplifiedLayerNormalization(spoiled, mixed, gain)
          again = acme.Mix(normed)
          last = com.microsoft.SkipSimplifiedLayerNormalization(again, sum, gain)
          y = com.microsoft.MatMulNBits<K = 32, N = 2, block_size = 32, accuracy_level = 4>(last, w, scales)
        }}
    """
    assert verdicts(text) == ["error"]


@pytest.mark.parametrize(
    ("level", "value", "count", "reaches"),
    [
        *((level, "nan", 1, True) for level in range(4)),
        (4, "nan", 1, False),
        (4, "nan", 32, True),
        (4, "-inf", 1, True),
    ],
)
def test_rounding_to_int8_can_hide_a_nan_among_numbers(level, value, count, reaches):
    text = f"""{HEADER}
        g (float[1,32] x) => (y) <{row_with(value, count)}, {PACKED}, float[2] scales = {{1, 1}}> {{
          spoiled = Add(x, fault)
          y = com.microsoft.MatMulNBits<K = 32, N = 2, block_size = 32, accuracy_level = {level}>(
            spoiled, w, scales
          )
        }}
    """
    assert verdicts(text) == ["error" if reaches else "warning"]
    if reaches:
        assert not np.isfinite(run(text, x=np.ones((1, 32), np.float32))[0]).any()


@pytest.mark.parametrize(("value", "verdict"), [("nan", "warning"), ("inf", "error")])
def test_dynamic_quantisation_surely_keeps_only_an_inf(value, verdict):
    text = f"""{HEADER}
        g (float[1,32] x) => (y) <{row_with(value, 1)}, {ONES}, float scale = {{1}}> {{
          spoiled = Add(x, fault)
          y = com.microsoft.DynamicQuantizeMatMul(spoiled, w, scale)
        }}
    """
    assert verdicts(text) == [verdict]


@pytest.mark.parametrize(("column", "verdict"), [(0, "hint"), (1, "error")])
def test_a_nan_scale_spoils_its_own_column(column, verdict):
    text = f"""{HEADER}
        g (float[B,32] x) => (y) <{PACKED}, float[2] scales = {{1, nan}}, int64 column = {{{column}}}> {{
          product = com.microsoft.MatMulNBits<K = 32, N = 2, block_size = 32>(x, w, scales)
          y = Gather<axis = 1>(product, column)
        }}
    """
    assert verdicts(text) == [verdict]


def test_empty_weights_leave_the_product_out():
    text = f"""{HEADER}
        g (float[1,32] x) => (y) <{row_with("nan", 32)}, uint8[0,1,16] w = {{}}, float[0] scales = {{}}> {{
          spoiled = Add(x, fault)
          y = com.microsoft.MatMulNBits<K = 32, N = 2, block_size = 32>(spoiled, w, scales)
        }}
    """
    assert [f.severity for f in lint(text).findings if f.severity != "hint"] == ["warning"]
    assert run(text, x=np.ones((1, 32), np.float32))[0].tolist() == [[0, 0]]


@pytest.mark.parametrize(("length", "verdict"), [(1, "hint"), (2, "error"), ("S", "warning")])
def test_a_nan_position_is_read_once_the_sequence_reaches_it(length, verdict):
    text = f"""{HEADER}
        g (int32[B,{length}] ids, float[5,2] words, float[2] gain) => (y) <
          float[2,2] positions = {{0, 0, nan, 0}}
        > {{
          y, lengths = com.microsoft.EmbedLayerNormalization(ids, , words, positions, , gain, gain)
        }}
    """
    assert verdicts(text) == [verdict]


@pytest.mark.parametrize(("index", "verdict"), [(0, "hint"), (1, "error"), (2, "warning")])
def test_a_quantised_table_gives_zeros_outside_its_rows(index, verdict):
    text = f"""{HEADER}
        g () => (y) <uint8[2,1] table = {{1, 2}}, float[2,1] scales = {{1, nan}}, int64 at = {{{index}}}> {{
          y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, at, scales)
        }}
    """
    assert verdicts(text) == [verdict]
    assert np.isnan(run(text)[0]).all() == (verdict == "error")


@pytest.mark.parametrize(("scales", "verdict"), [("nan, nan", "error"), ("1, nan", "warning")])
def test_runtime_indices_are_taken_to_lie_in_a_quantised_table(scales, verdict):
    text = f"""{HEADER}
        g (int64[3] at) => (y) <uint8[2,1] table = {{1, 2}}, float[2,1] scales = {{{scales}}}> {{
          y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, at, scales)
        }}
    """
    assert verdicts(text) == [verdict]


def test_the_bounds_of_a_skip_norm_hold_where_its_running_variance_is_lost():
    text = f"""# nanlint: range x 0 10000
        # nanlint: range skip 0 0
        {HEADER}
        g (float[1,4] x, float[1,4] skip) => (y) <float[4] gain = {{1, 1, 1, 1}}> {{
          y = com.microsoft.SkipLayerNormalization(x, skip, gain)
        }}
    """
    x = np.array([[np.nextafter(np.float32(1e4), np.float32(0)), 1e4, 1e4, 1e4]], np.float32)
    found = lint(text).analyses[0].root.facts["y"]
    assert found.bounds.finite
    assert contradiction(found, run(text, x=x, skip=np.zeros_like(x))[0]) is None


def test_a_norm_without_an_epsilon_is_reported():
    check(f"""{HEADER}
        g (float[2,4] x, float[4] gain, int32[1,2] ids) => (a, b, c, d) {{
          a = com.microsoft.SkipLayerNormalization<epsilon = 0.0>(x, x, gain)  # expect: vanishing-epsilon
          # expect-next: vanishing-epsilon
          b = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.0>(x, x, gain)
          # expect-next: vanishing-epsilon
          c, n = com.microsoft.EmbedLayerNormalization<epsilon = 0.0>(ids, , x, x, , gain, gain)
          d = com.microsoft.SkipLayerNormalization(x, x, gain)
        }}
    """)


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(q, one, z, q, one, z, scale, z)",
        "QLinearSigmoid(q, one, z, scale, z)",
        "QLinearConcat<axis = 0>(scale, z, q, one, z)",
        "QGemm(q, one, z, q, one, z, , scale, z)",
        "QuantizeLinear(one, scale)",
    ],
)
@pytest.mark.parametrize("scale", [0, 1])
def test_a_result_scale_of_zero_is_reported(node, scale):
    report = lint(f"""{HEADER}
        g (uint8[2,2] q, uint8 z, float one) => (y) <float scale = {{{scale}}}> {{ y = com.microsoft.{node} }}
    """)
    assert ["the scale `scale` holds 0" in f.message for f in report.findings] == [True] * (scale == 0)


def test_what_is_broadcast_inside_a_kernel_gets_no_warning():
    report = lint(f"""{HEADER}
        g (float[B,3,4] x, float[3,4] s, float[4] b, uint8[2,1,4] p, uint8[3,1] q, float k, uint8 z)
        => (y, r) {{
          normed = com.microsoft.SkipLayerNormalization(x, s, b, b, b)
          y = com.microsoft.BiasGelu(normed, b)
          r = com.microsoft.QLinearMul(p, k, z, q, k, z, k, z)
        }}
    """)
    assert (report.findings, report.undecided_broadcasts, report.unknown_ops) == ([], 0, {})


def test_made_up_ids_stay_inside_each_table():
    text = f"""{HEADER}
        g (int32[4,3] ids, int32[4,3] kinds, int32[4,3] places, int64[9] rows) => (y, z) <
          float[50,8] words = ["location" : "absent"], float[3,8] positions = ["location" : "absent"],
          float[1,8] segments = ["location" : "absent"], float[8] gain = ["location" : "absent"],
          uint8[1,8] table = ["location" : "absent"], float[1,1] scales = ["location" : "absent"]
        > {{
          y, n = com.microsoft.EmbedLayerNormalization(
            ids, kinds, words, positions, segments, gain, gain, , places
          )
          z = com.microsoft.GatherBlockQuantized<block_size = 16>(table, rows, scales)
        }}
    """
    ran = nanlint("parity", "-", stdin=text.encode())
    assert (ran.status, ran.out.count("PASS")) == (0, 2), ran
