"""Degenerate quantisers. In onnxruntime each flagged graph loses values, and its twin does not."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.linting import check, lint
from support.running import by_onnxruntime

from nanlint_server import api

RULE = "degenerate-quantizer"
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'
RAMP = np.linspace(-6, 6, 64, dtype=np.float32)


def graph(inputs, constants, body):
    return f"{HEADER}g ({inputs}) => (float[] y) <{constants}> {{\n{body}\n}}"


def run(text, **feeds):
    return by_onnxruntime(text, feeds)[0]


def found(text, **settings):
    findings = lint(text, **settings).findings
    assert not [finding.message for finding in findings if finding.rule in ("not-analysed", "syntax")]
    return [finding for finding in findings if finding.rule == RULE]


def messages(text, **settings):
    return [finding.message for finding in found(text, **settings)]


def numbers(values):
    return "{" + ", ".join(map(str, np.ravel(values).tolist())) + "}"


def counts(rows):
    return [len(np.unique(row)) for row in rows]


ONES = "float one = {1}, uint8 z = {0}"
# Each body gives the stored matrix `w` times its scales, of which there is one for each index along `axis`.
PER_CHANNEL = {
    "DequantizeLinear": (0, "y = DequantizeLinear<axis = 0>(w, s)"),
    "DequantizeLinear on the default axis": (1, "y = DequantizeLinear(w, s)"),
    "onnxruntime's DequantizeLinear": (1, "y = com.microsoft.DequantizeLinear<axis = -1>(w, s, zs)"),
    "MatMulIntegerToFloat": (1, "y = com.microsoft.MatMulIntegerToFloat(eye, w, one, s)"),
    "DynamicQuantizeMatMul": (1, "f = Cast<to = 1>(eye) y = com.microsoft.DynamicQuantizeMatMul(f, w, s)"),
    "QGemm": (1, "y = com.microsoft.QGemm(eye, one, z, w, s, zs)"),
    "QGemm, transposed": (0, "t = com.microsoft.QGemm<transB = 1>(eye, one, z, w, s, zs) y = Transpose(t)"),
    "QLinearMatMul": (1, "q = QLinearMatMul(eye, one, z, w, s, zs, one, z) y = Cast<to = 1>(q)"),
}


@pytest.mark.parametrize("name", PER_CHANNEL)
@pytest.mark.parametrize(("channel", "erases"), [([1, 2, 3], True), ([0, 0, 0], False)])
def test_a_scale_of_0_is_a_fault_unless_its_channel_is_pruned(name, channel, erases):
    axis, body = PER_CHANNEL[name]
    weights = np.moveaxis([[4, 5, 6], channel, [7, 8, 9]], 0, axis)

    def text(scale):
        constants = (
            f"uint8[3,3] w = {numbers(weights)}, float[3] s = {{1, {scale}, 1}}, uint8[3] zs = {{0, 0, 0}}"
        )
        return graph("uint8[3,3] eye", f"{constants}, {ONES}", body)

    bad, good = (run(text(scale), eye=np.eye(3, dtype=np.uint8)) for scale in (0, 1))
    np.testing.assert_allclose(good, weights, rtol=1e-3)
    assert np.array_equal(bad, good) != erases
    assert ["is 0 at [1] (1 of 3 elements)" in message for message in messages(text(0))] == [True] * erases
    assert not found(text(1))


def packed(values, bits):
    values = np.reshape(values, (-1, 8 // bits))
    return (values << np.arange(0, 8, bits)).sum(1)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("scales", ["2,2", "4"])
@pytest.mark.parametrize(("odd", "erases"), [(None, False), (16, True), (19, True), (20, False), (3, False)])
def test_a_block_of_packed_weights_is_read_without_its_padding(bits, scales, odd, erases):
    stored = np.full((2, 32), 2 ** (bits - 1))
    if odd is not None:
        stored[1, odd] = 1

    def text(scale):
        constants = f"uint8[2,2,{2 * bits}] w = {numbers(packed(stored, bits))}"
        body = f"y = com.microsoft.MatMulNBits<K = 20, N = 2, block_size = 16, bits = {bits}>(x, w, s)"
        return graph("float[20,20] x", f"{constants}, float[{scales}] s = {{1, 1, 1, {scale}}}", body)

    bad, good = (run(text(scale), x=np.eye(20, dtype=np.float32)) for scale in (0, 1))
    assert np.array_equal(bad, good) != erases
    assert len(found(text(0))) == erases


@pytest.mark.parametrize(
    ("stored", "bits", "body"),
    [
        ("uint8[2,16]", 4, "y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, rows, s)"),
        ("uint8[2,32]", 8, "y = com.microsoft.GatherBlockQuantized<block_size = 16, bits = 8>(w, rows, s)"),
        ("uint4[2,32]", 4, "y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, rows, s)"),
        ("uint8[2,32]", 8, "t = DequantizeLinear<block_size = 16>(w, s) y = Gather(t, rows)"),
        ("uint4[2,32]", 4, "t = DequantizeLinear<block_size = 16>(w, s) y = Gather(t, rows)"),
    ],
)
@pytest.mark.parametrize(("odd", "erases"), [(15, False), (16, True), (31, True)])
def test_a_block_of_a_table(stored, bits, body, odd, erases):
    values = np.full((2, 32), 5)
    values[0, odd] = 3

    def text(scale):
        constants = f"{stored} w = {numbers(packed(values, bits))}, float[2,2] s = {{1, {scale}, 1, 1}}"
        return graph("int64[2] rows", constants, body)

    bad, good = (run(text(scale), rows=np.arange(2)).reshape(4, 16) for scale in (0, 1))
    assert (counts(bad) != counts(good)) == erases
    assert ["at [0,1]" in message for message in messages(text(0))] == [True] * erases


def test_a_filter_of_a_convolution():
    def text(scale):
        constants = f"uint8[2,1,2] w = {{1, 2, 3, 4}}, float[2] s = {{1, {scale}}}, {ONES}"
        return graph(
            "uint8[1,1,3] x", constants, "q = QLinearConv(x, one, z, w, s, z, one, z) y = Cast<to = 1>(q)"
        )

    x = np.array([[[1, 2, 3]]], np.uint8)
    assert [counts(run(text(scale), x=x)[0]) for scale in (0, 1)] == [[2, 1], [2, 2]]
    assert messages(text(0)) == [
        "`QLinearConv` erases some values of `w`: the scale `s` is 0 at [1] (1 of 2 elements)"
    ]
    assert not found(text(1))


def test_the_weights_of_a_fused_attention():
    def text(scale):
        constants = (
            f"uint8[2,6] w = {numbers(range(12))}, float[6] b = {numbers([0] * 6)}, float s = {{{scale}}}"
        )
        body = "y = com.microsoft.QAttention<num_heads = 1>(x, w, b, one, s)"
        return graph("uint8[1,2,2] x", f"{constants}, {ONES}", body)

    x = np.array([[[1, 2], [3, 0]]], np.uint8)
    assert [run(text(scale), x=x).any() for scale in (0, 0.1)] == [False, True]
    assert found(text(0)) and not found(text(0.1))


def test_a_bias_with_a_scale_for_each_number_is_erased_unless_it_is_0():
    text = graph("", "int32[2] b = {7, BIAS}, float[2] s = {1, 0}", "y = DequantizeLinear<axis = 0>(b, s)")
    assert found(text.replace("BIAS", "5")) and not found(text.replace("BIAS", "0"))


PAIR = "q = QuantizeLinear(x, s, z)\ny = DequantizeLinear(q, s, z)"


@pytest.mark.parametrize(
    ("scale", "rule", "severity"),
    [("0", "always-non-finite", "warning"), ("nan", "non-finite-literal", "error")],
)
def test_what_another_rule_reports_is_not_repeated(scale, rule, severity):
    report = lint(graph("float[4] x", f"float s = {{{scale}}}, int8 z = {{0}}", PAIR))
    assert [(finding.rule, finding.severity) for finding in report.findings] == [(rule, severity)]


def test_a_bad_scale_is_blamed_again_only_for_other_values():
    body = "q = QuantizeLinear(x, s) r = QuantizeLinear(x, t) m = Transpose(q) n = Transpose(r)"
    body += " a = DequantizeLinear(m, s) b = DequantizeLinear(n, s) y = Add(a, b)"
    assert [each.value for each in found(graph("float[4] x", "float s = {0}, float t = {1}", body))] == ["b"]


def test_a_constant_that_is_quantised_with_a_scale_of_0():
    text = graph("", "float[2,2] x = {1, 2, ROW}, float[2] s = {1, 0}, int8[2] z = {0, 0}", PAIR)
    text = text.replace("Linear", "Linear<axis = 0>")
    assert [finding.value for finding in found(text.replace("ROW", "3, 4"))] == ["q"]
    assert not found(text.replace("ROW", "0, 0"))


def test_a_scale_of_inf_is_reported_once_where_it_is_written():
    text = graph("float[64] x", "float s = {inf}, float t = {1}, int8 z = {0}", PAIR)
    assert counts([run(text.replace("(q, s", "(q, t"), x=RAMP)]) == [1]
    for each in (text, text.replace("(q, s", "(q, t")):
        assert messages(each) == ["`QuantizeLinear` erases the values of `x`: the scale `s` is +Inf"]


def test_a_scale_of_inf_that_is_read_is_either_an_error_or_this_warning():
    constants = f"float s = {{inf}}, uint8[2,2] w = {{1, 2, 3, 4}}, {ONES}"
    for body, rule in (
        ("y = DequantizeLinear(x, s)", "non-finite-literal"),
        ("q = QLinearMatMul(x, one, z, w, s, z, one, z) y = Cast<to = 1>(q)", RULE),
    ):
        report = lint(graph("uint8[2,2] x", constants, body))
        assert [finding.rule for finding in report.findings if finding.severity != "hint"] == [rule]


def test_a_scale_that_is_0_only_at_the_declared_precision():
    text = graph("int8[4] q", "float s = {1e-9}", "y = DequantizeLinear(q, s)")
    assert not found(text)
    assert messages(text, precision="f16") == [
        "`DequantizeLinear` erases the values of `q`: the scale `s` is 0 in float16"
    ]


def test_absent_weights_raise_nothing():
    absent = '["location": "missing.data"]'
    for constants in (
        f"int8[2,4] w = {absent}, float[2] s = {{0, 1}}",
        f"int8[2,4] w = {absent}, float[2] s = {absent}",
    ):
        assert not found(graph("", constants, "y = DequantizeLinear<axis = 0>(w, s)"))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("block", [0, 2])
@pytest.mark.parametrize("pruned", [False, True])
def test_weights_too_large_to_fold_are_read_again(tmp_path, external, block, pruned):
    weights = np.random.default_rng(0).integers(-100, 100, (1025, 2048), np.int8)
    weights[1000] = 0 if pruned else np.arange(2048) % 2
    scales = np.ones((1025, 1024) if block else 1025, np.float32)
    scales[1000] = 0
    node = helper.make_node("DequantizeLinear", ["w", "s"], ["y"], axis=int(block > 0), block_size=block)
    stored = [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(scales, "s")]
    output = helper.make_tensor_value_info("y", 1, weights.shape)
    model = helper.make_model(
        helper.make_graph([node], "g", [], [output], stored), opset_imports=[helper.make_opsetid("", 21)]
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external)
    assert [finding["rule"] for finding in api.check(tmp_path / "m.onnx")["findings"]] == [RULE] * (
        not pruned
    )


PARTS = "scores = Sigmoid(x) unit = Sigmoid(x) boxes = Mul(unit, size)\n"
STEPS = "float fine = {0.004}, float finest = {0.01}, uint8 z = {0}, uint16 wide = {0}"
ROUNDED = "\nq = QuantizeLinear(joined, s, z) y = DequantizeLinear(q, s, z)"
FINE_SCORES = "sq = QuantizeLinear(scores, fine, z) "
# The scores come last in each, and are the part that is named.
JOINS = {
    "plain": "joined = Concat<axis = 0>(boxes, scores)" + ROUNDED,
    "nested": "a = Concat<axis = 0>(boxes, scores) joined = Concat<axis = 0>(boxes, a)" + ROUNDED,
    "moved": "a = Concat<axis = 0>(boxes, scores) b = Unsqueeze(a, first) joined = Transpose(b)" + ROUNDED,
    "cast": "a = Concat<axis = 0>(boxes, scores) b = Cast<to = 11>(a) joined = Cast<to = 1>(b)" + ROUNDED,
    "quantised before": FINE_SCORES
    + "sd = DequantizeLinear(sq, fine, z) joined = Concat<axis = 0>(boxes, sd)"
    + ROUNDED,
    "quantised between": "a = Concat<axis = 0>(boxes, scores) aq = QuantizeLinear(a, finest, wide)"
    " joined = DequantizeLinear(aq, finest, wide)" + ROUNDED,
    "quantised twice": "a = Concat<axis = 0>(boxes, scores) aq = QuantizeLinear(a, s, z)"
    " b = DequantizeLinear(aq, s, z) joined = Unsqueeze(b, first)" + ROUNDED,
    "QLinearConcat": FINE_SCORES + "bq = QuantizeLinear(boxes, s, z)"
    " q = com.microsoft.QLinearConcat<axis = 0>(s, z, bq, s, z, sq, fine, z) y = DequantizeLinear(q, s, z)",
}


@pytest.mark.parametrize("name", JOINS)
@pytest.mark.parametrize(("size", "step", "erases"), [(640, 2.6, True), (1, 0.004, False)])
def test_scores_that_share_a_step_with_pixels_collapse(name, size, step, erases):
    constants = f"float size = {{{size}}}, float s = {{{step}}}, int64[1] first = {{0}}, {STEPS}"
    text = graph("float[64] x", constants, PARTS + JOINS[name])
    (left,) = counts([run(text, x=RAMP).ravel()[-64:]])
    assert left == 1 if erases else left > 40
    wanted = r"`Q\w+` rounds a whole range .* the part `s.* \(0 to 1\)"
    assert [bool(re.fullmatch(wanted, message)) for message in messages(text)] == [True] * erases


@pytest.mark.parametrize(
    "part",
    [
        "part = Expand(fine, length)",
        "part = ConstantOfShape(length)",
        "n = ConstantOfShape<value = uint8[1] {9}>(length) d = DequantizeLinear(n, fine) part = Identity(d)",
        "scores = Sigmoid(x) part = Slice(scores, first, first)",
        "part = Relu(x)",
    ],
)
def test_a_part_of_one_value_or_of_none_or_of_any_erases_nothing(part):
    body = f"length = Shape(x) {part} joined = Concat<axis = 0>(x, part)" + ROUNDED
    assert not found(graph("float[N] x", f"float s = {{2.6}}, int64[1] first = {{0}}, {STEPS}", body))


def test_a_part_that_is_cut_off_again_is_not_blamed():
    body = PARTS + "a = Concat<axis = 0>(boxes, scores) joined, rest = Split<num_outputs = 2>(a)" + ROUNDED
    assert not found(graph("float[64] x", "float size = {640}, float s = {2.6}, uint8 z = {0}", body))


def test_each_part_may_have_a_step_of_its_own():
    body = PARTS + "joined = Concat<axis = 1>(boxes, scores)" + ROUNDED
    text = graph("float[64,1] x", "float size = {640}, float[2] s = {2.6, 0.004}, uint8[2] z = {0, 0}", body)
    assert min(counts(run(text, x=RAMP[:, None]).T)) > 40 and not found(text)


@pytest.mark.parametrize(("step", "levels", "words"), [(30, 1, "one value"), (13, 2, "two values at most")])
def test_a_step_wider_than_a_declared_range(step, levels, words):
    text = graph("float[64] x", f"float s = {{{step}}}, int8 z = {{0}}", PAIR)
    assert counts([run(text, x=RAMP + 1)]) == [levels]
    why = f"the step `s` is {step}, wider than the whole range of `x` (-5 to 7)"
    assert messages(text, ranges={"x": (-5, 7)}) == [
        f"`QuantizeLinear` rounds a whole range to {words}: {why}"
    ]
    assert not found(text) and not found(text, ranges={"x": (-50, 70)})


@pytest.mark.parametrize(("channel", "erases"), [("0, 0", False), ("0.1, 0.2", True)])
def test_a_wide_step_on_one_channel_is_fine_if_that_is_pruned(channel, erases):
    constants = f"float[2,2] x = {{0.1, 0.3, {channel}}}, float[2] s = {{0.01, 1}}, int8[2] z = {{0, 0}}"
    text = graph("", constants, PAIR.replace("Linear", "Linear<axis = 0>"))
    assert counts(run(text)) == [2, 1]
    assert ["is 1 at [1]" in message for message in messages(text)] == [True] * erases


def test_the_steps_of_a_small_float_are_not_its_scale():
    text = graph("float[64] a", "float s = {2}, float8e4m3fn z = {0}", "x = Sigmoid(a)\n" + PAIR)
    assert counts([run(text, a=RAMP)])[0] > 20 and not found(text)


@pytest.mark.parametrize(("step", "erases"), [(2.5, True), (0.004, False)])
def test_a_quantised_sigmoid_has_a_known_range(step, erases):
    body = "q = com.microsoft.QLinearSigmoid(x, t, z, s, z) y = Cast<to = 1>(q)"
    text = graph("uint8[64] x", f"float t = {{0.1}}, float s = {{{step}}}, uint8 z = {{0}}", body)
    assert (counts([run(text, x=np.arange(64, dtype=np.uint8))]) == [1]) == erases
    assert ["range of its result (0 to 1)" in message for message in messages(text)] == [True] * erases


BIASED = {
    "DequantizeLinear": "y = DequantizeLinear(b, s)",
    "QGemm": "y = com.microsoft.QGemm(x, one, z, w, s, z, b)",
    "QLinearConv": "xs = Unsqueeze(x, last) ws = Unsqueeze(w, last) "
    "q = QLinearConv(xs, one, z, ws, s, z, tenth, middle, b) y = DequantizeLinear(q, tenth, middle)",
}


@pytest.mark.parametrize("name", BIASED)
@pytest.mark.parametrize("bias", [3, -3])
@pytest.mark.parametrize(("step", "clipped"), [(1e-10, True), (2e-9, False)])
def test_a_bias_at_the_limit_of_int32(name, bias, step, clipped):
    stored = int(np.clip(bias / step, -(2**31), 2**31 - 1))
    constants = f"int32[1] b = {{{stored}}}, float s = {{{step}}}, uint8[1,1] w = {{9}}, {ONES}"
    constants += ", int64[1] last = {2}, float tenth = {0.1}, uint8 middle = {128}"
    text = graph("uint8[1,1] x", constants, BIASED[name])
    result = run(text, x=np.zeros((1, 1), np.uint8)).item()
    assert result == pytest.approx(np.sign(bias) * 0.21475 if clipped else bias, abs=0.05)
    words = f"a bias was clipped at the limit of int32: `b` is {stored}"
    words += f", which stands for {np.sign(bias) * 0.21475}"
    assert messages(text) == [words] * clipped


@pytest.mark.parametrize(
    "product",
    [
        "p = MatMulInteger(x, w)",
        "m = MatMulInteger(x, w) p = Transpose(m)",
        "xs = Unsqueeze(x, last) ws = Unsqueeze(w, last) p = ConvInteger(xs, ws)",
    ],
)
@pytest.mark.parametrize("stored", [2**31 - 1, 1_500_000_000])
def test_a_bias_that_is_added_after_an_integer_product(product, stored):
    constants = f"int32[1] b = {{{stored}}}, uint8[1,1] w = {{9}}, int64[1] last = {{2}}"
    text = graph("uint8[1,1] x", constants, f"{product} a = Add(b, p) y = Cast<to = 1>(a)")
    wraps = run(text, x=np.ones((1, 1), np.uint8)).item() < 0
    assert messages(text) == [f"a bias was clipped at the limit of int32: `b` is {stored}"] * wraps


def test_functions_and_branches_are_followed_and_layers_are_grouped():
    report = check("""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[4] x, bool c) => (uint8[8] y, uint8[8] z) {
          s = Constant<value_float = 2.5>()
          joined = local.head(x)
          y = local.rounded(joined, s)
          z = If(c) <then_branch = t () => (uint8[8] a) {
            a = QuantizeLinear(joined, s)  # expect: degenerate-quantizer
          }, else_branch = e () => (uint8[8] b) { b = Identity(y) }>
        }
        <domain: "local", opset_import: ["" : 21]>
        head (x) => (joined) { scores = Sigmoid(x) joined = Concat<axis = 0>(x, scores) }
        <domain: "local", opset_import: ["" : 21]>
        rounded (x, s) => (q) {
          q = QuantizeLinear(x, s)  # expect: degenerate-quantizer
        }""")
    first, second = report.findings
    assert first.group == second.group != "" and first.hint and not first.fixes


def test_a_quantised_softmax_of_an_old_opset_spans_axes():
    body = (
        "q = com.microsoft.QLinearSoftmax<opset = N, axis = 1>(x, one, z, s, z) y = DequantizeLinear(q, s, z)"
    )
    for opset, total in ((11, 1), (13, 2)):
        text = graph("uint8[1,2,2] x", f"float s = {{0.00390625}}, {ONES}", body.replace("N", str(opset)))
        assert run(text, x=np.zeros((1, 2, 2), np.uint8)).sum() == pytest.approx(total, abs=0.02)
        assert ("softmax-spans-axes" in [finding.rule for finding in lint(text).findings]) == (opset == 11)
