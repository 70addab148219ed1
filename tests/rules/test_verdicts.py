"""Verdicts on empty tensors, masks that become 0, positions, branches and loops, held against onnxruntime."""

import numpy as np
import onnx
import pytest
from support.examples import runtime_for
from support.linting import check, lint

HEAD = """g (float[N] x, int64[1] k, bool c) => (y)
<float zero = {0}, float one = {1}, float hidden = {-inf}, float minus = {-1}, int64 s0 = {0}, int64 s1 = {1},
 int64 back = {-1}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {3},
 int64[1] rest = {-1}, int64[1] end = {9223372036854775807}, int64[3] signal = {1, 1, -1},
 float[1,1,3] kernel = {1, 2, 3}, float[2] mask = {-inf, 0}>
"""
NAN = "bad = Sqrt(minus)  # expect: {}non-finite-fold; "


def graph(body):
    return HEAD + "{\n" + body.replace("; ", "\n") + "\n}"


def finite_outputs(report):
    """For each of some inputs that the graph runs on, whether its output is finite."""
    run, found = runtime_for(onnx.parser.parse_model(report.parsed.text)), set()
    for size in (1, 2, 3, 4):
        for number in (0, 1, 2):
            feeds = {"x": np.full(size, number, np.float32), "k": np.array([number]), "c": np.array(size > 2)}
            try:
                found.add(bool(np.isfinite(run(feeds)[0]).all()))
            except Exception:
                continue
    return found


def branches(first, second):
    return f"If(c) <then_branch = t () => (p) {{; {first}; }}, else_branch = e () => (q) {{; {second}; }}>"


MAY_BE_EMPTY = {
    "slice from 1": "e = Slice(x, i1, end)",
    "slice to the last": "e = Slice(x, i0, rest)",
    "runtime slice": "e = Slice(x, i0, k)",
    "half the size": "n = Shape(x); h = Div(n, i2); e = ConstantOfShape(h)",
    "remainder": "n = Shape(x); h = Mod(n, i2); e = Expand(one, h)",
    "tile": "e = Tile(x, k)",
    "compress": "t = Greater(x, zero); e = Compress(x, t)",
    "non-zero": "t = NonZero(x); e = Cast<to = 1>(t)",
    "top k": "e, i = TopK(x, k)",
    "range": "n = Size(x); r = Range(s1, n, s1); e = Cast<to = 1>(r)",
    "pool": "s = Reshape(x, signal); e = MaxPool<kernel_shape = [3]>(s)",
    "branch": "e = " + branches("p = Slice(x, i0, i0)", "q = Neg(x)"),
}


@pytest.mark.parametrize("ending", ["y = Identity(a)", "y = ReduceSum(a)", "t2 = Transpose(a); y = Exp(t2)"])
@pytest.mark.parametrize("name", MAY_BE_EMPTY)
def test_nothing_is_proven_in_a_tensor_that_may_be_empty(name, ending):
    report = check(graph(f"{NAN.format('warning ')}{MAY_BE_EMPTY[name]}; a = Add(e, bad); {ending}"))
    assert finite_outputs(report) == {True, False}


@pytest.mark.parametrize(
    "source",
    [
        "e = Slice(x, i0, i3)",
        "s = Slice(x, i0, k); e = Concat<axis = 0>(s, x)",
        "s = Reshape(x, signal); v = Conv(s, kernel); e = Relu(v)",
        "n = Shape(x); m = Mul(n, k); h = Max(m, rest); z = Min(h, rest); e = Reshape(x, z)",
        "e = " + branches("p = Concat<axis = 0>(x, x)", "q = Neg(x)"),
        "e = " + branches("p = Unsqueeze(x, i0)", "q = Neg(x)"),
    ],
)
def test_a_tensor_of_unknown_size_that_cannot_be_empty_proves_its_fault(source):
    report = check(graph(f"{NAN.format('')}{source}; a = Add(e, bad); y = ReduceSum(a)"))
    assert finite_outputs(report) == {False}


@pytest.mark.parametrize("breaking", ["Log(z)", "Div(one, z)", "Reciprocal(z)"])
@pytest.mark.parametrize(
    "zeroing",
    [
        *(
            f"z = {op}(a)"
            for op in ("Sigmoid", "Exp", "Softmax", "Relu", "Softplus", "HardSigmoid", "Reciprocal")
        ),
        "z = Max(a, zero)",
        "z = Clip(a, zero, one)",
        "z = Div(one, a)",
        "s = Sigmoid(a); t = Tanh(s); z = Transpose(t)",
        "s = Softmax(a); z = Dropout(s)",
        "e = Exp(a); s = ReduceSum(e, rest); z = Div(e, s)",
        "t = Tanh(a); z = Add(t, one)",
        "n = Neg(a); s = Sigmoid(n); z = Sub(one, s)",
    ],
)
def test_a_mask_that_becomes_zero_is_followed_into_the_op_that_it_breaks(zeroing, breaking):
    body = f"column = Unsqueeze(x, i1); a = Add(column, mask); {zeroing}; y = {breaking}"
    report = check(graph(body + "  # expect: always-non-finite"))
    assert finite_outputs(report) == {False}
    assert any(
        finding.message.endswith("it can become a 0, which `y` cannot take") for finding in report.findings
    )


def test_a_runtime_mask_that_becomes_zero_is_not_called_harmless():
    report = check(graph("t = Greater(x, zero); a = Where(t, x, hidden); z = Sigmoid(a); y = Div(one, z)"))
    assert (
        report.findings[0].message
        == "a constant holds -Inf: `hidden`; it can become a 0, which `y` cannot take"
    )
    assert finite_outputs(report) == {True, False}


MASKED = {
    "constant": "a = Add(column, mask)",
    "runtime": "t = Greater(column, zero); a = Where(t, column, hidden)",
}


def after_a_mask(mask, passing):
    report = lint(graph(f"column = Unsqueeze(x, i1); {MASKED[mask]}; s = Sigmoid(a); {passing}; y = Log(z)"))
    name = "mask" if mask == "constant" else "hidden"
    (said,) = (each for each in report.findings if each.rule == "non-finite-literal" and each.value == name)
    return said.message, finite_outputs(report)


@pytest.mark.parametrize("mask", MASKED)
@pytest.mark.parametrize(
    "passing",
    [
        "z = Unique(s)",
        "z, at = TopK<largest = 0>(s, i1)",
        "z = ReduceMin(s, rest)",
        "z = ReduceProd(s, rest)",
        "z = CumSum(s, s0)",
        "z = Gather<axis = 1>(s, k)",
        "z = Reshape(s, rest)",
        "z = Concat<axis = 0>(s, s)",
        "u = Unsqueeze(s, i0); z = MaxPool<kernel_shape = [1]>(u)",
        'z = Einsum<equation = "ij->j">(s)',
        "p = Exp(x); z = MatMul(p, s)",
    ],
)
def test_a_masks_zero_is_not_called_harmless_once_its_place_is_unknown(passing, mask):
    message, finite = after_a_mask(mask, passing)
    assert message.endswith("it can become a 0, which `y` cannot take")
    assert False in finite


@pytest.mark.parametrize(
    "passing",
    ["z = Slice(s, i1, i2, i1)", "z = Gather<axis = 1>(s, i1)", "z = Add(s, one)", "z = ReduceSum(s, rest)"],
)
def test_a_masks_zero_that_is_cropped_or_filled_reaches_no_output(passing):
    message, finite = after_a_mask("constant", passing)
    assert message.endswith("it reaches no output")
    assert finite == {True}


@pytest.mark.parametrize(
    "body",
    [
        "z = " + branches("p = Sigmoid(a)", "q = Exp(column)"),
        "z = Loop(s1, , column) <body = b (int64 i, bool go, v) => (bool more, w) "
        "{ more = Identity(go); w = Sigmoid(a) }>",
        "two = Add(s1, s1); z, later = Loop(two, , column, column) <body = b (int64 i, bool go, u, v) => "
        "(bool more, now, w) { more = Identity(go); now = Identity(v); w = Sigmoid(a) }>",
        "s = Sigmoid(a); u = Reshape(s, rest); n = Shape(u); m = Expand(minus, n); z = PRelu(m, u)",
    ],
)
def test_a_masks_zero_is_followed_out_of_a_body_and_into_a_slope(body):
    report = lint(graph(f"column = Unsqueeze(x, i1); a = Add(column, mask); {body}; y = Reciprocal(z)"))
    (said,) = (each for each in report.findings if each.value == "mask")
    assert said.message.endswith("it can become a 0, which `y` cannot take")
    assert False in finite_outputs(report)


def test_the_logarithm_of_a_sum_of_masked_zeros_is_an_error():
    masked = "column = Unsqueeze(x, i1); a = Add(column, mask); e = Exp(a); "
    report = check(graph(masked + "y = ReduceLogSum(e, i0)  # expect: always-non-finite"))
    assert "that row of `e` is all 0" in report.findings[-1].message
    assert finite_outputs(report) == {False}
    assert finite_outputs(check(graph(masked + "y = ReduceLogSum(e, i1)"))) == {True}


UNPLACED = (
    "d = Squeeze(k); u = Unsqueeze(x, i1); n = Shape(u); e = Expand(bad, n); t = Trilu(e, d); a = Add(u, t); "
)


@pytest.mark.parametrize("hiding", ["Relu(a)", "Sign(a)", "Tanh(a)", "Clip(a, minus, one)"])
def test_a_computed_inf_of_unknown_extent_may_be_swallowed(hiding):
    report = check(graph(f"bad = Log(zero)  # expect: warning non-finite-fold; {UNPLACED}y = {hiding}"))
    assert "it may spoil runtime data" in report.findings[-1].message
    assert finite_outputs(report) == {True}


@pytest.mark.parametrize("using", ["y = Exp(a)", "low = Constant<value_float = -65504.0>(); y = Max(a, low)"])
def test_a_computed_inf_of_unknown_extent_may_serve_as_a_mask(using):
    assert finite_outputs(check(graph(f"bad = Log(zero); {UNPLACED}{using}"))) == {True}


@pytest.mark.parametrize(
    "both",
    [
        "l = Log(mask)",
        "column = Unsqueeze(x, i1); a = Add(column, mask); d = Constant<value_floats = [inf, 0.0]>(); "
        "l = Div(a, d)",
    ],
)
def test_an_op_that_makes_nan_of_a_mask_answers_for_its_other_elements_too(both):
    report = lint(graph(f"{both}; y = Slice(l, i1, i2, rest)"))
    assert [each.value for each in report.findings if each.severity == "error"] == ["l"]
    assert finite_outputs(report) == {False}


def test_a_reduction_over_a_size_below_zero_is_analysed():
    cut = "n = Shape(x); m = Mul(n, i2); less = Neg(m); pads = Concat<axis = 0>(less, i0); p = Pad(x, pads)"
    assert "not-analysed" not in {each.rule for each in lint(graph(f"{cut}; y = ReduceL2(p)")).findings}


POSITIONS = "n = Size(x); r = Range(s0, n, s1); f = Cast<to = 1>(r); "


@pytest.mark.parametrize(
    "body",
    [
        POSITIONS + "l = Log(f)",
        POSITIONS + "l = Div(x, f)",
        POSITIONS + "l = Pow(f, minus)",
        POSITIONS + "u = Unsqueeze(f, i1); m = Mul(u, minus); l = Reciprocal(m)",
        POSITIONS + "u = Unsqueeze(f, i0); t = Transpose(u); l = Log(t)",
        POSITIONS + "s = Slice(f, i0, i2); l = Log(s)",
        "n = Shape(x); t = Constant<value_floats = [0.0, 1.0, 2.0]>(); s = Slice(t, i0, n); l = Log(s)",
        POSITIONS + "m = Sub(f, one); l = Sqrt(m)",
        "n = Size(x); m = Cast<to = 1>(n); f = Range(zero, m, one); l = Log(f)",
        "n = Size(x); m = Sub(n, s1); r = Range(m, back, back); f = Cast<to = 1>(r); l = Log(f)",
    ],
)
def test_a_fault_at_one_end_of_a_range_is_there_at_every_length(body):
    report = check(graph(body + "  # expect: always-non-finite; y = Mul(l, l)"))
    assert finite_outputs(report) == {False}


@pytest.mark.parametrize(
    "rest",
    [
        "m = Add(f, one); y = Log(m)",
        "l = Log(f); t = Greater(f, zero); y = Where(t, l, zero)",
        "l = Log(f); y = Slice(l, i1, end)",
        "l = Log(f); y = Max(l, zero)",
    ],
)
def test_position_0_that_is_shifted_or_selected_away_is_no_fault(rest):
    assert finite_outputs(check(graph(POSITIONS + rest))) == {True}


def test_position_0_of_a_range_that_may_be_empty_is_a_warning():
    body = "n = Squeeze(k); r = Range(s0, n, s1); f = Cast<to = 1>(r); y = Log(f)"
    assert finite_outputs(check(graph(body + "  # expect: warning always-non-finite"))) == {True, False}


@pytest.mark.parametrize(
    "body",
    [
        "e = Constant<value = float[0] {}>(); y = ReduceMean(e)",
        "s = Slice(x, i1, end); z = Mul(s, zero); m = ReduceMax(z); y = Div(one, m)",
    ],
)
def test_a_reduction_of_nothing_is_not_taken_for_one_of_something(body):
    assert True in finite_outputs(check(graph(body)))


def test_an_inf_is_not_proven_where_another_fault_makes_it_nan():
    report = check(graph(NAN.format("warning ") + "a = Sub(x, hidden); b = Add(a, bad); y = Shrink(b)"))
    assert finite_outputs(report) == {True}


def test_a_window_may_skip_a_fault_whose_place_is_not_known():
    table = "t = Constant<value_floats = [1.0, 0.0, 1.0]>(); l = Log(t)  # expect: warning non-finite-fold"
    rest = "s = Tile(l, m); r = Reshape(s, signal); y = AveragePool<kernel_shape = [1], strides = [3]>(r)"
    assert finite_outputs(check(graph(f"{table}; m = Shape(x); {rest}"))) == {True}


def test_the_default_bound_of_an_old_clip_does_not_make_an_inf_harmless():
    body = "t = Constant<value = float[2] {0, 1}>(); l = Log(t)  # expect: warning non-finite-fold; "
    report = check(graph(body + "a = Clip(l); y = Add(a, a)"), opset=10)
    assert finite_outputs(report) == {False}


@pytest.mark.parametrize(
    ("operand", "ending"), [("x", "no output depends on it in this call"), ("n", "`y` is an output")]
)
def test_a_dead_call_does_not_speak_for_a_live_one(operand, ending):
    report = lint(f"""<ir_version: 10, opset_import: ["" : 21, "f" : 1]>
        # nanlint: range n -2 -1
        g (float[2] x, float[2] n) => (y) <float minus = {{-1}}>
        {{ dead = f.Root(minus) y = f.Root({operand}) }}
        <domain: "f", opset_import: ["" : 21]> Root (a) => (y) {{ y = Sqrt(a) }}""")
    (finding,) = [finding for finding in report.findings if "finite" in finding.rule]
    assert finding.message.endswith(ending)


def test_a_size_that_is_made_of_a_fault_is_not_called_harmless():
    rest = "g = Cast<to = 7>(bad); s = Clip(g, s0, s1); u = Unsqueeze(s, i0); y = ConstantOfShape(u)"
    check(graph(NAN.format("warning ") + rest))


@pytest.mark.parametrize(
    ("rounds", "step", "mark", "finite"),
    [
        ("k", "Add(v, x)", "", {False}),
        ("i2", "Add(v, x)", "", {False}),
        ("k", "Neg(x)", "warning ", {True, False}),
        ("i2", "Neg(x)", "hint ", {True}),
        ("i0", "Neg(x)", "", {False}),
    ],
)
def test_a_fault_that_a_loop_starts_with(rounds, step, mark, finite):
    body = f"b (int64 i, bool go, float[N] v) => (bool more, float[N] w) {{ more = Identity(go) w = {step} }}"
    report = check(graph(f"{NAN.format(mark)}a = Add(x, bad); y = Loop({rounds}, , a) <body = {body}>"))
    assert finite_outputs(report) == finite


@pytest.mark.parametrize(
    "masking",
    [
        "p = Constant<value_ints = [0, 1]>(); a = Pad(x, p, hidden)",
        "s = Slice(x, i0, i1); h = Add(s, hidden); a = Concat<axis = 0>(h, x)",
    ],
)
def test_a_masked_end_of_an_axis_of_any_size_is_followed(masking):
    report = check(graph(f"{masking}; w = Softmax(a); y = Log(w)  # expect: always-non-finite"))
    assert finite_outputs(report) == {False}


@pytest.mark.parametrize("inverse", ["Reciprocal(s)", "Div(one, s)", "Pow(s, minus)"])
def test_a_factor_of_one_over_inf_is_swallowed(inverse):
    body = "b = Constant<value_float = 1e20>(); q = Mul(b, b)  # expect: warning non-finite-fold; s = Sqrt(q)"
    assert finite_outputs(check(graph(f"{body}; r = {inverse}; y = Mul(x, r)"))) == {True}


def test_a_fault_that_decides_a_size_is_not_called_harmless():
    check(graph(NAN.format("warning ") + "a = Add(x, bad); u = Unique(a); y = Shape(u)"))


def test_an_element_that_is_0_in_every_branch_is_0():
    sides = branches("p = Constant<value_floats = [0.0, 1.0]>()", "q = Constant<value_floats = [0.0, 2.0]>()")
    report = check(graph(f"d = {sides}; y = Div(one, d)  # expect: always-non-finite"))
    assert finite_outputs(report) == {False}


def test_branches_that_spoil_other_elements_or_other_outputs():
    head = "g (float[2] x, bool c) => (y, z) <float[2] u = {0, 1}, float[2] v = {1, 0}> {\n"
    mark = "  # expect: always-non-finite\n"
    sides = f"t () => (p) {{ p = Div(x, u){mark} }}, else_branch = e () => (q) {{ q = Div(x, v){mark} }}"
    check(f"{head} r = If(c) <then_branch = {sides}> y = Add(r, x) z = Neg(x) }}")
    sides = f"t () => (p, a) {{ a = Neg(x) p = Div(x, u){mark} }}, "
    sides += f"else_branch = e () => (b, q) {{ b = Neg(x) q = Div(x, v){mark} }}"
    check(f"{head} y, z = If(c) <then_branch = {sides}> }}")


def spoiling(result, mark=""):
    return f"l{result} = Log(zero)  # expect: {mark}non-finite-fold; {result} = Add(x, l{result})"


def test_a_fault_in_every_branch_is_an_error():
    inner = branches(spoiling("v") + "; p = Neg(v)", spoiling("z") + "; q = Neg(z)")
    report = check(graph(f"b = {branches(spoiling('p'), f'q = {inner}')}; y = Mul(b, x)"))
    assert finite_outputs(report) == {False}


def test_faults_in_every_branch_can_be_swallowed_together():
    report = check(
        graph(f"b = {branches(spoiling('p', 'warning '), spoiling('q', 'warning '))}; y = Relu(b)")
    )
    assert all(
        "the `Relu` that gives `y` hides that" in f.message for f in report.findings if f.value[0] == "l"
    )


@pytest.mark.parametrize("length", [3, 7, 40])
def test_a_nan_is_followed_however_many_rounds_it_needs(length):
    slots = range(length)
    shifts = "; ".join(f"o{i} = Identity(v{min(i + 1, length - 1)})" for i in slots)
    inputs, outputs = (", ".join(f"float[N] {letter}{i}" for i in slots) for letter in "vo")
    report = check(
        graph(
            f"{NAN.format('warning ')}w = Add(x, bad); rounds = Constant<value_int = {length}>(); "
            f"y{''.join(f', r{i}' for i in slots[1:])} = Loop(rounds, , {'x, ' * (length - 1)}w) "
            f"<body = b (int64 i, bool go, {inputs}) => (bool more, {outputs}) "
            f"{{ more = Identity(go); {shifts} }}>"
        )
    )
    assert finite_outputs(report) == {False}


def test_the_path_of_a_swallowed_fault_ends_where_it_is_hidden():
    report = lint(graph("l = Log(zero); a = Add(x, l); t = Transpose(a); r = Relu(t); y = Neg(r)"))
    (finding,) = [finding for finding in report.findings if finding.severity == "warning"]
    assert finding.message.endswith("it spoils runtime data, and the `Relu` that gives `r` hides that")
    assert [step.value for step in finding.path] == ["zero", "l", "a", "t", "r"]
