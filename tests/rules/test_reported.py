"""Faults of the kinds that people report, each with a healthy twin, held against ONNX's reference evaluator.

`~broken|healthy~` is where the twins differ. The marks are model-labelled, and are those of the broken one.
"""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.linting import check, complete, fixed, lint

OPSET = 23
INPUTS = {
    "x": "float[N,4]", "s": "float[N,4,4]", "d": "float[N,T,T]", "q": "float[N,2,4,4]", "keep": "bool[N,4]",
    "mask": "int64[N,4]", "h": "float16[N,4]", "b": "bfloat16[N,4]", "bytes": "int8[N,4]", "flag": "bool",
}  # fmt: skip
CONSTANTS = {
    "zero": "float {0}", "one": "float {1}", "two": "float {2}", "root": "float {0.5}", "low": "float {-inf}",
    "rsqrt": "float {-0.5}", "minus": "float {-1}", "ones": "float[4] {1, 1, 1, 1}", "i0": "int64 {0}",
    "zeros": "float[4] {0, 0, 0, 0}", "i1": "int64 {1}", "i3": "int64 {3}", "last": "int64[1] {-1}",
    "first": "int64[1] {0}", "second": "int64[1] {1}", "square": "int64[2] {4, 4}", "z8": "int8 {0}",
    "gains": "float[2] {1, 1}", "shifts": "float[2] {0, 0}", "h1": "float16[4] {15360, 15360, 15360, 15360}",
}  # fmt: skip
ALWAYS, FOLD, LITERAL = (
    f"  # expect: {r}" for r in ("always-non-finite", "non-finite-fold", "non-finite-literal")
)
EPSILON, TOO_BIG = "  # expect: vanishing-epsilon", "  # expect: precision-overflow"
HALF = "# nanlint: precision f16; "
SOFTMAX = f"y = Softmax(a){ALWAYS}"
EPS = f"{HALF}e = Constant<value_float = ~1e-12|1e-4~>(){EPSILON}; "
ENERGY = "sq = Mul(x, x); v = ReduceMean(sq, last); "
POSITIONS = "n = Shape(d); t = Gather(n, i1); r = Range(i0, t, i1); c = Unsqueeze(r, last); "

MASKS = {
    "diagonal_hidden": f"f = Expand(low, square); m = Trilu(f, ~i0|i1~); a = Add(s, m); {SOFTMAX}",
    "diagonal_hidden_dynamic": "n = Shape<start = 1>(d); f = ConstantOfShape<value = float[1] {-inf}>(n); "
    f"m = Trilu(f, ~i0|i1~); a = Add(d, m); {SOFTMAX}",
    "boolean_triangle_dynamic": "n = Shape<start = 1>(d); f = ConstantOfShape<value = bool[1] {1}>(n); "
    f"m = Trilu(f, ~i0|i1~); a = Where(m, low, d); {SOFTMAX}",
    "wrong_triangle_dynamic": "n = Shape<start = 1>(d); f = Expand(one, n); t = Trilu<upper = 0>(f); "
    f"u = Unsqueeze(t, first); m = ~Greater|Equal~(u, zero); a = Where(m, low, d); {SOFTMAX}",
    "range_mask": "t = Add(i3, i1); r = Range(i0, t, i1); c = Unsqueeze(r, last); "
    "m = ~Less|LessOrEqual~(r, c); "
    f"a = Where(m, s, low); {SOFTMAX}",
    "range_mask_dynamic": f"{POSITIONS}m = ~Less|LessOrEqual~(r, c); a = Where(m, d, low); {SOFTMAX}",
    "triangle_times_inf": "f = Expand(one, square); t = Trilu(f, i1); "
    "k = Constant<value_float = ~-inf|-1e4~>(); "
    f"m = Mul(t, k){FOLD}; a = Add(s, m); y = Softmax(a)",
    "triangle_times_inf_dynamic": "n = Shape<start = 1>(d); f = Expand(one, n); t = Trilu(f, i1); "
    f"k = Constant<value_float = ~-inf|-1e4~>(); m = Mul(t, k){ALWAYS}; a = Add(d, m); y = Softmax(a)",
    "inverted_integer_mask": "m = Cast<to = 1>(mask); i = Sub(one, m); "
    "k = Constant<value_float = ~-inf|-1e4~>(); "
    f"p = Mul(i, k){ALWAYS}; a = Add(x, p); y = Softmax(a)",
    "inf_subtracted": "m = Cast<to = 1>(keep); i = Sub(one, m); k = Constant<value_float = ~inf|1e4~>(); "
    f"p = Mul(k, i){ALWAYS}; a = Sub(x, p); y = Softmax(a)",
    "mask_cast_to_half": "k = Constant<value_float = ~-1e9|-1e4~>(); "
    f"c = CastLike(k, h){FOLD}; m = Cast<to = 10>(keep); p = Mul(m, c); a = Add(h, p); y = Softmax(a)",
    "lowest_in_bfloat16": "k = Constant<value_float = ~-3.4028235e38|-1e30~>(); "
    f"c = Cast<to = 16>(k){FOLD}; m = Cast<to = 16>(keep); p = Mul(m, c); y = Add(b, p)",
    "lowest_at_bf16": "# nanlint: precision bf16; "
    f"k = Constant<value_float = ~-3.4028235e38|-1e30~>(){TOO_BIG}; "
    "a = Where(keep, x, k); y = Softmax(a)",
    "filled_mask_at_f16": f"{HALF}n = Shape(x); "
    f"k = ConstantOfShape<value = float[1] {{~-1e9|-1e4~}}>(n){TOO_BIG}; "
    "a = Where(keep, x, k); y = Softmax(a)",
    "two_lowest_masks": "k = Constant<value = float[4] {0, 0, 0, ~-3e38|-1e30~}>(); "
    f"m = Add(k, k){FOLD}; y = Add(x, m)",
    "mask_with_wrong_sign": f"k = Constant<value = float[4] {{0, 0, 0, ~inf|-inf~}}>(); a = Add(x, k); "
    f"{SOFTMAX}",
    "entropy_of_masked": "k = Constant<value = float[4] {0, 0, 0, ~-inf|-1e4~}>(); a = Add(x, k); "
    "p = Softmax(a); "
    f"l = LogSoftmax(a); e = Mul(p, l){ALWAYS}; y = ReduceSum(e, last)",
    "log_of_masked_softmax": "k = Constant<value = float[4] {0, 0, 0, ~-inf|-1~}>(); a = Add(x, k); "
    f"p = Softmax(a); y = Log(p){ALWAYS}",
    "softmax_by_hand": "k = Constant<value = float[4,1] {0, 0, 0, ~-inf|-1~}>(); a = Add(s, k); e = Exp(a); "
    f"t = ReduceSum(e, last); y = Div(e, t){ALWAYS}",
    "shifted_softmax_by_hand": "k = Constant<value = float[4,1] {0, 0, 0, ~-inf|-1~}>(); a = Add(s, k); "
    f"m = ReduceMax(a, last); c = Sub(a, m){ALWAYS}; e = Exp(c); t = ReduceSum(e, last); y = Div(e, t)",
    "row_hidden_after_reshape": "k = Constant<value = float[4,1] {0, 0, 0, ~-inf|-1~}>(); m = Add(q, k); "
    f"n = Constant<value_ints = [-1, 4, 4]>(); a = Reshape(m, n); {SOFTMAX}",
    "masked_mean_of_logits": f"k = Constant<value = float[4] {{0, 0, 0, ~-inf|-1~}}>(){LITERAL}; "
    "a = Add(x, k); y = ReduceMean(a, last)",
    "attention_inf_mask": "k = Constant<value = float[4,4] {0,0,0,0, 0,0,0,0, 0,0,0,0, 0,0,0,~inf|-inf~}>(); "
    f"y = Attention(q, q, q, k){ALWAYS}",
    "attention_nan_mask": "m = Constant<value = float[4,4] {0,0,0,0, 0,0,0,0, 0,0,0,0, 0,0,0,1}>(); "
    f"c = Constant<value_float = ~-inf|-1e4~>(); k = Mul(m, c){FOLD}; y = Attention(q, q, q, k)",
    "attention_nan_query": f"w = Constant<value = float[4] {{1, 1, 1, ~nan|1~}}>(){LITERAL}; "
    "p = Mul(q, w); y = Attention(p, q, q)",
}  # fmt: skip

GUARDS = {
    "rsqrt": f"{EPS}{ENERGY}g = Add(v, e); r = Sqrt(g); i = Reciprocal(r); y = Mul(x, i)",
    "negative_power": f"{EPS}{ENERGY}g = Add(e, v); i = Pow(g, rsqrt); y = Mul(x, i)",
    "half_power": f"{EPS}{ENERGY}g = Add(v, e); r = Pow(g, root); y = Div(x, r)",
    "normalize": f"{EPS}n = ReduceL2(x, last); g = Clip(n, e); t = Shape(x); w = Expand(g, t); y = Div(x, w)",
    "mean_pooling": f"{EPS}m = Cast<to = 1>(mask); n = ReduceSum(m, last); g = Clip(n, e); y = Div(x, g)",
    "sum": f"{EPS}{ENERGY}g = Sum(v, e); y = Div(x, g)",
    "where": f"{EPS}z = Equal(x, zero); g = Where(z, e, x); y = Div(one, g)",
    "product_of_norms": f"{EPS}n = ReduceL2(x, last); g = Max(n, e); p = Mul(g, g); y = Div(x, p)",
    "scaled_peak": f"{EPS}a = Abs(x); n = ReduceMax(a, last); g = Max(n, e); k = Div(g, two); y = Div(x, k)",
    "quantisation_scale": f"{EPS}a = Abs(x); n = ReduceMax<keepdims = 0>(a); g = Max(n, e); "
    "y = QuantizeLinear(x, g, z8)",
    "squared_epsilon": f"{HALF}k = Constant<value_float = ~1e-5|0.1~>(); e = Mul(k, k){EPSILON}; "
    f"{ENERGY}g = Add(v, e); y = Div(x, g)",
    "log_of_clipped": f"{EPS}p = Sigmoid(x); g = Clip(p, e, one); y = Log(g)",
    "doubled_epsilon": f"{EPS}r = Mul(e, two); a = Abs(x); g = Add(a, r); y = Div(x, g)",
    "epsilon_mid_sum": f"{EPS}a = Abs(x); u = Add(a, e); g = Add(u, a); y = Div(x, g)",
    "two_guards": f"{EPS}{ENERGY}r = Sqrt(v); g = Add(r, e); c = Cast<to = 1>(g); y = Div(x, c)",
    "cast_like": f"k = Constant<value_float = ~1e-9|1e-3~>(); e = CastLike(k, h){EPSILON}; "
    "a = Abs(h); g = Add(a, e); y = Div(h, g)",
    "guarded_sum_cast_to_half": f"{ENERGY}e = Constant<value_float = ~1e-12|1e-3~>(); g = Max(v, e); "
    f"c = Cast<to = 10>(g){EPSILON}; y = Div(h, c)",
    "used_in_a_branch": f"{EPS}{ENERGY}y = If(flag) <then_branch = t () => (float[N,4] r) {{ g = Add(v, e); "
    "r = Div(x, g) }, else_branch = f () => (float[N,4] o) { o = Neg(x) }>",
    "layer_norm_attribute": f"y = LayerNormalization<epsilon = ~0.0|1e-5~>(x, ones){EPSILON}",
    "instance_norm_attribute": f"{HALF}y = InstanceNormalization<epsilon = ~0.0|1e-12~>(q, gains, "
    f"shifts){EPSILON}",
}  # fmt: skip

ZEROS = {
    "zero_variance": "v = Constant<value_floats = [1.0, ~0.0|1.0~, 1.0, 1.0]>(); "
    f"y = BatchNormalization<epsilon = 0.0>(x, ones, zeros, zeros, v){ALWAYS}",
    "zero_deviation": "v = Constant<value_floats = [1.0, ~0.0|1.0~, 1.0, 1.0]>(); r = Sqrt(v); "
    f"y = Div(x, r){ALWAYS}",
    "variance_of_one_element": "u = Unsqueeze(x, last); m = ReduceMean(u, last); c = Sub(u, m); "
    "sq = Mul(c, c); "
    "v = ReduceSum(sq, last); n = Shape<start = ~-1|1~, end = ~3|2~>(u); f = Cast<to = 1>(n); "
    "k = Sub(f, one); "
    f"y = Div(v, k){ALWAYS}",
    "mean_under_empty_mask": "m = Constant<value = float[2,1] {1, ~0|1~}>(); n = ReduceSum(m, last); "
    f"t = ReduceSum(x, first); y = Div(t, n){ALWAYS}",
    "log_of_pruned_channel": "w = Constant<value_floats = [1.0, ~0.0|1.0~, 1.0, 1.0]>(); p = Sigmoid(x); "
    f"m = Mul(p, w); y = Log(m){ALWAYS}",
    "log_of_padding": "p = Sigmoid(x); n = Constant<value_ints = [0, 0, 0, 1]>(); "
    f"m = Pad(p, n, ~zero|one~); y = Log(m){ALWAYS}",
    "divisor_masked_to_zero": "k = Constant<value = bool[4] {1, 1, 1, 0}>(); p = Sigmoid(x); "
    f"m = Where(k, p, ~zero|one~); y = Div(x, m){ALWAYS}",
    "norm_of_padded_row": "w = Constant<value = float[4,1] {1, 1, 1, ~0|1~}>(); m = Mul(s, w); "
    f"n = ReduceL2(m, last); y = Div(m, n){ALWAYS}",
    "square_past_half": f"{HALF}k = Constant<value_float = ~300.0|30.0~>(); p = Pow(k, two){TOO_BIG}; "
    "y = Div(x, p)",
    "zero_temperature": f"t = Constant<value_float = ~0.0|0.7~>(); a = Div(x, t){ALWAYS}; y = Softmax(a)",
    "quantize_zero_scale": "k = Constant<value_float = ~0.0|0.1~>(); "
    "y = QuantizeLinear(x, k, z8)  # expect: warning always-non-finite",
    "dequantize_nan_scale": f"k = Constant<value_float = ~nan|0.1~>(){LITERAL}; "
    "y = DequantizeLinear(bytes, k)",
    "dequantize_inf_scale": f"k = Constant<value_float = ~inf|0.1~>(){LITERAL}; "
    "y = DequantizeLinear(bytes, k)",
    "reciprocal_scale": f"k = Constant<value_float = ~0.0|0.1~>(); r = Div(one, k){FOLD}; y = Mul(x, r)",
    "atanh_of_one": f"k = Constant<value_float = ~1.0|0.9~>(); r = Atanh(k){FOLD}; y = Add(x, r)",
    "root_of_negated_square": f"a = Abs(x); g = Add(a, one); n = ~Neg|Abs~(g); y = Sqrt(n){ALWAYS}",
    "log_of_log_softmax": f"l = ~LogSoftmax|Softmax~(x); g = ~Sub|Add~(l, one); y = Log(g){ALWAYS}",
    "rope_base_in_half": "k = Constant<value_float = ~1e6|1e4~>(); "
    f"c = Cast<to = 10>(k){FOLD}; p = Mul(h, c); y = Cos(p)",
    "nan_only_scrubbed": f"l = Log(zero){FOLD}; a = Add(x, l); n = ~IsNaN|IsInf~(a); y = Where(n, zero, a)",
    "inf_only_scrubbed": f"l = Sqrt(minus){FOLD}; a = Add(x, l); n = ~IsInf|IsNaN~(a); y = Where(n, zero, a)",
    "nan_times_zero": f"l = Sqrt(minus){FOLD}; a = Add(x, l); k = Greater(zero, one); "
    "y = ~Mul(a, zero)|Where(k, a, x)~",
    "nan_to_num": f"a = Div(x, zero){ALWAYS}; n = IsNaN(a); c = Where(n, zero, a); i = IsInf(c); "
    "p = Greater(c, zero); u = And(i, p); e = Where(u, one, c); j = IsInf(e); m = Less(e, zero); "
    "w = And(j, m); y = ~Identity(a)|Where(w, minus, e)~",
}  # fmt: skip

NAN_WEIGHT = f"w = Constant<value = float[4] {{1, 1, ~nan|1~, 1}}>(){LITERAL}; "
WEIGHTS = {
    "einsum": f'{NAN_WEIGHT}y = Einsum<equation = "ni,i->n">(x, w)',
    "norm_gain": f"{NAN_WEIGHT}y = RMSNormalization(x, w)",
    "resize": f'{NAN_WEIGHT}a = Mul(q, w); k = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>(); '
    'y = Resize(a, "", k)',
    "strided_pool": f"{NAN_WEIGHT.replace('nan', 'inf')}a = Add(q, w); "
    "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)",
    "strided_conv": f"{NAN_WEIGHT}a = Mul(q, w); n = Constant<value_ints = [1, 2, 3, 3]>(); "
    "k = Expand(one, n); "
    "y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(a, k)",
    "unit_norm": f"{NAN_WEIGHT}a = Mul(x, w); y = LpNormalization(a)",
    "dropout": f"{NAN_WEIGHT}a = Mul(x, w); t = Constant<value = bool {{0}}>(); y = Dropout(a, root, t)",
    "heads_split": f"{NAN_WEIGHT}a = Mul(x, w); n = Constant<value_ints = [0, 2, 2]>(); r = Reshape(a, n); "
    "y = Gather<axis = 1>(r, i1)",
    "loss": f"{NAN_WEIGHT}a = Mul(x, w); t = ArgMax<axis = 1, keepdims = 0>(x); "
    "y = SoftmaxCrossEntropyLoss(a, t)",
    "carried_by_loop": f"{NAN_WEIGHT}on = Less(i0, i1); "
    "y = Loop(i3, on, x) <body = l (int64 i, bool go, float[N,4] v) => "
    "(bool more, float[N,4] next) { more = Identity(go); next = Mul(v, w) }>",
    "scan": f"{NAN_WEIGHT}y = Scan(x) <num_scan_inputs = 1, "
    f"body = l (float[4] v) => (float[4] o) {{ o = Mul(v, w) }}>",
    "both_branches": f"{NAN_WEIGHT}y = If(flag) <then_branch = t () => (float[N,4] r) {{ r = Mul(x, w) }}, "
    "else_branch = f () => (float[N,4] o) { o = Add(x, w) }>",
}  # fmt: skip

CASES = MASKS | GUARDS | ZEROS | WEIGHTS
# A scrub hides the NaN, but the input that it spoiled is lost.
SWALLOWED = {"nan_only_scrubbed": FOLD, "inf_only_scrubbed": FOLD, "nan_to_num": ALWAYS}
# The right value of a weight or a scale cannot be known, and a score of +Inf masks nothing.
NO_HONEST_FIX = {
    *WEIGHTS, "attention_nan_query", "mask_with_wrong_sign", "attention_inf_mask", "quantize_zero_scale",
    "dequantize_nan_scale", "dequantize_inf_scale",
}  # fmt: skip
every_case = pytest.mark.parametrize("name", CASES)


def graph(name, healthy=False):
    body = re.sub(r"~(.*?)\|(.*?)~", rf"\{1 + healthy}", CASES[name]).replace("; ", "\n")
    if healthy:
        swallowed = SWALLOWED.get(name, "").replace("expect:", "expect: warning")
        body = re.sub("  # expect.*", swallowed, body)
    used = set(re.findall(r"\w+", body)) - set(re.findall(r"(\w+) = ", body))
    inputs = ", ".join(f"{kind} {value}" for value, kind in INPUTS.items() if value in used)
    constants = ", ".join(
        text.replace(" ", f" {value} = ", 1) for value, text in CONSTANTS.items() if value in used
    )
    text = f"g ({inputs}) => (float[1] count)\n<{constants}>\n{{\n{body}\n}}"
    return text.replace("float[1] count", declared_result(text), 1)


def declared_result(text):
    model = onnx.parser.parse_model(complete(text, OPSET))
    (result,) = (
        v.type.tensor_type for v in onnx.shape_inference.infer_shapes(model).graph.value_info if v.name == "y"
    )
    sizes = ",".join("?" * run(text.replace("float[1] count", "y", 1), 1).ndim)
    return f"{onnx.TensorProto.DataType.Name(result.elem_type).lower()}{f'[{sizes}]' * bool(sizes)} y"


def run(text, fill):
    model = onnx.parser.parse_model(complete(text, OPSET))
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.full([dim.dim_value or 3 for dim in tensor.shape.dim], fill).astype(dtype)
    with np.errstate(all="ignore"):
        return np.asarray(ReferenceEvaluator(model).run(None, feeds)[0], np.float64)


@every_case
def test_the_fault_is_found(name):
    report = check(graph(name), OPSET)
    if any(finding.severity == "error" for finding in report.findings):
        assert not any(np.isfinite(run(report.parsed.text, fill)).all() for fill in (0, 1))


@every_case
def test_the_twin_is_healthy(name):
    report = check(graph(name, healthy=True), OPSET)
    assert np.isfinite(run(report.parsed.text, 1)).all()


def test_an_epsilon_attribute_is_in_the_stash_type():
    frame = "g (float16[2,4] x, float16[4] w) => (y) {{ y = RMSNormalization<epsilon = 1e-12{}>(x, w) }}"
    check(frame.format(""), OPSET)
    check(frame.format(", stash_type = 10") + EPSILON, OPSET)


def test_a_guard_that_is_passed_to_a_function():
    check("""
        <ir_version: 10, opset_import: ["" : 21, "f" : 1]>  # nanlint: precision f16
        g (float[2] x) => (float[2] y) <float small = {1e-9}> {  # expect: vanishing-epsilon
          y = f.SafeLog(x, small)
        }
        <domain: "f", opset_import: ["" : 21]>
        SafeLog (p, e) => (r) { g = Add(p, e) r = Log(g) }
    """)


@every_case
def test_each_fix_passes_the_checker_and_clears_the_file(name):
    report = lint(graph(name), OPSET)
    for finding in report.findings:
        if finding.severity != "hint" and finding.rule != "broadcast-needs-expand":
            assert bool(finding.fixes) != (name in NO_HONEST_FIX)
            for choice in range(len(finding.fixes)):
                check(re.sub("# expect.*", "", fixed(report, finding, choice)), OPSET)
