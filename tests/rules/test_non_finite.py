"""The NaN and Inf rules: who is blamed, and how severely."""

import pytest
from support.linting import check, fixed, line_of, lint

INPUTS = "float[N,4] x, bool[N,4] keep, float[N,4,4] scores, float scale"
CONSTANTS = (
    "float zero = {0}, float one = {1}, float minus = {-1}, float half = {0.5}, float low = {-inf}, "
    "float[4] some = {1, 0, 2, 3}, bool[4] second = {0, 1, 0, 0}, int64[1] last = {-1}, int64[1] i0 = {0}, "
    "int64[1] i1 = {1}, int64[1] i2 = {2}, int64[2] square = {4, 4}"
)


def graph(body):
    return f"g ({INPUTS}) => (y)\n<{CONSTANTS}>\n{{\n" + body.replace("; ", "\n") + "\n}"


@pytest.mark.parametrize(
    "body",
    [
        # Proven to reach the output.
        "l = Log(zero)  # expect: non-finite-fold; y = Add(x, l)",
        "r = Sqrt(minus)  # expect: non-finite-fold; a = Mul(x, r); y = Softmax(a)",
        "p = Pow(minus, half)  # expect: non-finite-fold; y = Max(x, p)",
        "y = Div(x, some)  # expect: always-non-finite",
        "z = Mul(x, zero); y = Div(one, z)  # expect: always-non-finite",
        "z = Sub(x, x); y = Log(z)  # expect: always-non-finite",
        "z = Mul(x, zero); y = Reciprocal(z)  # expect: always-non-finite",
        "s = Sigmoid(x); n = Neg(s); m = Add(n, minus); y = Sqrt(m)  # expect: always-non-finite",
        "s = Shape(x); z = ConstantOfShape(s); y = Div(x, z)  # expect: always-non-finite",
        "m = Cast<to = 1>(keep); b = Mul(m, low)  # expect: always-non-finite; y = Add(x, b)",
        "b = Mul(some, low)  # expect: non-finite-fold; y = Add(x, b)",
        "a = Add(x, low); y = Softmax(a)  # expect: always-non-finite",
        "a = Add(x, low); y = Sub(a, a)  # expect: always-non-finite",
        "a = Add(x, low); p = ReduceMax(a, last); y = Sub(a, p)  # expect: always-non-finite",
        "d = Div(x, some)  # expect: always-non-finite; y = Slice(d, i1, i2, last)",
        "d = Div(x, some)  # expect: always-non-finite; t = Transpose(d); y = ReduceMean(t)",
        "d = Div(scores, some)  # expect: always-non-finite; y = LayerNormalization(d, some)",
        # It may or may not.
        "l = Log(zero)  # expect: warning non-finite-fold; y = Where(keep, x, l)",
        "l = Log(some)  # expect: warning non-finite-fold; i = ArgMax<axis = 1>(x); y = Gather(l, i)",
        "r = Sqrt(minus)  # expect: warning non-finite-fold; y = Cast<to = 7>(r)",
        # onnxruntime clips to the largest number where a bound is left out, and NumPy does not.
        "l = Log(zero)  # expect: warning non-finite-fold; y = Clip(l, , one)",
        "l = Log(zero)  # expect: warning non-finite-fold; a = Add(x, l); y = Clip(a, , one)",
        # It also passes over a NaN beside numbers.
        "n = Neg(some); r = Sqrt(n)  # expect: warning non-finite-fold; y = ReduceMax(r)",
        # Swallowed: the output is finite, and wrong.
        "l = Log(zero)  # expect: warning non-finite-fold; a = Add(x, l); y = Relu(a)",
        "l = Log(zero)  # expect: warning non-finite-fold; y = Div(x, l)",
        "d = Reciprocal(some)  # expect: warning non-finite-fold; y = Div(x, d)",
        "l = Log(zero)  # expect: warning non-finite-fold; a = Add(x, l); y = Max(a, x)",
        "l = Log(zero)  # expect: warning non-finite-fold; a = Add(x, l); y = Less(a, x)",
        "l = Log(zero)  # expect: warning non-finite-fold; a = Add(x, l); y = ArgMax(a)",
        "r = Sqrt(minus)  # expect: warning non-finite-fold; y = Greater(x, r)",
        "l = Log(some)  # expect: warning non-finite-fold; a = Add(x, l); y = ArgMax<axis = 0>(a)",
        "r = Sqrt(minus)  # expect: warning non-finite-fold; a = Where(keep, x, r); y = Less(a, x)",
        "l = Log(zero)  # expect: warning non-finite-fold; "
        "a = Add(x, l); b = Concat<axis = 1>(a, x); y = Sigmoid(b)",
        "n = Neg(some); r = Sqrt(n)  # expect: warning non-finite-fold; "
        "i = ArgMax(x); g = Gather(r, i); t = IsNaN(g); y = Where(t, zero, g)",
        "d = Div(x, some)  # expect: warning always-non-finite; "
        "a = Abs(d); i = Neg(low); f = Less(a, i); y = Where(f, d, zero)",
        "d = Div(x, some)  # expect: warning always-non-finite; "
        "a = Sub(d, d); f = Equal(a, zero); b = Not(f); y = Where(b, zero, d)",
        "r = Sqrt(minus)  # expect: warning non-finite-fold; "
        "a = Add(x, r); n = IsNaN(a); y = Where(n, zero, a)",
        "r = Sqrt(minus)  # expect: warning non-finite-fold; "
        "a = Add(x, r); n = Equal(a, a); y = Where(n, a, zero)",
        "d = Div(x, zero)  # expect: warning always-non-finite; "
        "n = IsNaN(d); i = IsInf(d); b = Or(n, i); y = Where(b, zero, d)",
        "d = Div(x, zero)  # expect: warning always-non-finite; "
        "n = IsNaN(d); a = Where(n, zero, d); y = Clip(a, minus, one)",
        # Proven dropped.
        "l = Log(zero)  # expect: hint non-finite-fold; y = Max(x, l)",
        "l = Log(zero)  # expect: hint non-finite-fold; a = Add(x, l); r = Relu(a); y = Shape(r)",
        "l = Log(zero)  # expect: hint non-finite-fold; a = Add(x, l); r = Relu(a); y = Neg(x)",
        "l = Log(zero)  # expect: hint non-finite-fold; a = Where(keep, x, l); y = Exp(a)",
        "n = Mul(x, some); d = Div(x, n)  # expect: hint always-non-finite; "
        "e = Equal(n, zero); y = Where(e, zero, d)",
        "l = Log(some)  # expect: hint non-finite-fold; "
        "a = Add(x, l); f = Less(a, minus); y = Where(f, minus, a)",
        "r = Unsqueeze(second, last); a = Where(r, low, scores); "
        "p = Softmax(a)  # expect: hint always-non-finite; "
        "m = ReduceMax(a, last); i = IsInf(m); y = Where(i, zero, p)",
        "l = Log(zero)  # expect: hint non-finite-fold; e = Exp(l); y = Add(x, e)",
        "l = Log(some)  # expect: hint non-finite-fold; a = Add(x, l); y = Softmax(a)",
        "l = Log(some)  # expect: hint non-finite-fold; a = Add(x, l); y = Relu(a)",
        "d = Div(x, some)  # expect: hint always-non-finite; y = Where(second, zero, d)",
        "d = Div(x, some)  # expect: hint always-non-finite; y = Slice(d, i0, i1, last)",
        "d = Div(x, zero)  # expect: hint always-non-finite; y = Shape(d)",
        "l = Log(some)  # expect: hint non-finite-fold; i = Cast<to = 7>(l); y = Where(second, i0, i)",
        # Healthy.
        "y = Div(x, scale)",
        "a = Where(keep, x, low); y = Softmax(a)",
        "a = Where(second, low, scores); b = Mul(a, scale); y = Softmax(b)",
        "a = Where(second, low, scores); b = Div(a, scale); y = Softmax(b)",
        "f = Expand(low, square); m = Trilu(f, i1); a = Add(scores, m); y = Softmax(a)",
        "a = Where(second, low, x); p = ReduceMax(a, last); s = Sub(a, p); y = Exp(s)",
        "y = Max(x, low)",
    ],
)
def test_the_culprit_and_its_severity(body):
    check(graph(body))


def test_a_row_that_two_masks_hide_together():
    check(graph("""
        a = Where(second, low, x)
        others = Not(second)
        fill = Constant<value_float = -inf>()
        b = Where(others, fill, a)
        y = Softmax(b)  # expect: always-non-finite
    """))  # fmt: skip


def test_a_mask_is_not_blamed_for_another_fault():
    check(graph("""
        r = Sqrt(minus)  # expect: non-finite-fold
        s = Add(scores, r)
        m = Where(second, low, zero)
        a = Add(s, m)
        y = Softmax(a)
    """))  # fmt: skip


def test_the_message_and_the_path():
    report = lint(graph("n = Sub(some, one)\nr = Sqrt(n)\na = Mul(x, r)\ny = Tanh(a)"))
    (finding,) = [finding for finding in report.findings if finding.severity == "error"]
    assert finding.message == (
        "`Sqrt` of constants gives NaN at [1] (1 of 4 elements): `n` is -1; it reaches the output `y`"
    )
    assert [(step.value, step.role) for step in finding.path] == [
        *[("one", "cause"), ("some", "cause"), ("n", "cause")],
        *[("r", "culprit"), ("a", "carrier"), ("y", "output")],
    ]


def test_a_default_may_be_replaced_by_the_caller():
    check("g (float[2] x, float d = {0}) => (float[2] y) { y = Div(x, d) }")
    check("g (float x, float d = {nan}) => (float y) { y = Div(x, d) }  # expect: warning non-finite-literal")
    check("""
        <ir_version: 3, opset_import: ["" : 8]>
        g (float[2] x, float d = {0}) => (float[2] y) { y = Div(x, d) }  # expect: always-non-finite
    """)


def test_a_result_that_may_be_empty_proves_nothing():
    check(graph("n = NonZero(x); f = Cast<to = 1>(n); y = Div(f, zero)  # expect: warning always-non-finite"))


@pytest.mark.parametrize(("condition", "mark"), [("c", "warning "), ("yes", ""), ("no", "hint ")])
def test_a_fault_in_one_branch(condition, mark):
    check(f"""
        g (float[2] x, bool c) => (float[2] y) <float zero = {{0}}, bool yes = {{1}}, bool no = {{0}}> {{
          y = If({condition}) <then_branch = a () => (float[2] r) {{
            r = Div(x, zero)  # expect: {mark}always-non-finite
          }}, else_branch = b () => (float[2] r) {{ r = Neg(x) }}>
        }}
    """)


@pytest.mark.parametrize(("rounds", "mark"), [("n", "warning "), ("three", "")])
def test_a_fault_in_a_loop(rounds, mark):
    check(f"""
        g (float[2] x, int64 n) => (float[2] y) <float zero = {{0}}, int64 three = {{3}}> {{
          y = Loop({rounds}, , x) <body = b (int64 i, bool go, float[2] v) => (bool more, float[2] next) {{
            more = Identity(go)
            next = Div(v, zero)  # expect: {mark}always-non-finite
          }}>
        }}
    """)


def test_a_value_that_a_loop_changes_is_no_constant():
    check("""
        g (int64 n) => (float y) <float zero = {0}, float one = {1}> {
          y = Loop(n, , zero) <body = b (int64 i, bool go, float v) => (bool more, float next) {
            more = Identity(go)
            inverse = Div(one, v)
            next = Add(inverse, one)
          }>
        }
    """)


def test_a_fault_in_one_call_of_a_function():
    report = check("""
        <ir_version: 10, opset_import: ["" : 21, "f" : 1]>
        g (float[2] x) => (float[2] y) {
          a = f.Scale<by = 2.0>(x)
          b = f.Scale<by = 0.0>(a)
          y = Relu(b)
        }
        <domain: "f", opset_import: ["" : 21]>
        Scale <by> (p) => (r) {
          k = Constant<value_float: float = @by>()
          r = Div(p, k)  # expect: warning always-non-finite
        }
    """)
    assert [step.value for step in report.findings[0].path] == ["k", "r", "b", "y"]


def test_folding_is_in_the_type_of_each_value():
    frame = "g () => ({0} y) <{0} k = {{{1}}}> {{ y = Mul(k, k) }}"
    check(frame.format("float", 300))
    check(frame.format("float16", 23728) + "  # expect: non-finite-fold")
    check("# nanlint: precision f16\n" + frame.format("float", 300) + "  # expect: precision-overflow")
    check("# nanlint: precision bf16\n" + frame.format("float", 300))


def test_a_range_can_prove_an_overflow():
    check("""
        # nanlint: range x 20 30
        g (float16[2] x, float[2] wide) => (float16[2] y, float[2] fine) {
          y = Exp(x)  # expect: always-non-finite
          cast = Cast<to = 1>(x)
          fine = Exp(cast)
        }
    """)


def test_a_bound_that_overflows_half_is_harmless():
    check("""
        # nanlint: precision f16
        g (float[2] x) => (float[2] y) <
          float top = {3e38}  # expect: hint precision-overflow
        > { y = Clip(x, , top) }
    """)


NORM = """
    {comment}
    g ({type}[2,4] x) => ({type}[2,4] y) <
      {type} small = {{{value}}}  {mark}
    > {{
      square = Mul(x, x)
      guarded = {guard}(square, small)
      root = Sqrt(guarded)
      y = {last}
    }}
"""


@pytest.mark.parametrize(
    ("changes", "warns"),
    [
        ({}, True),
        ({"guard": "Max"}, True),
        ({"guard": "Clip"}, True),
        ({"last": "Log(root)"}, True),
        ({"last": "Reciprocal(root)"}, True),
        ({"comment": "", "value": "1e-50"}, True),
        ({"comment": "", "type": "float16", "value": "0"}, True),
        ({"value": "1e-4"}, False),
        ({"value": "0"}, False),
        ({"comment": ""}, False),
        ({"comment": "# nanlint: precision bf16"}, False),
        ({"last": "Mul(x, root)"}, False),
        ({"comment": "# nanlint: precision f16  # nanlint: range x 1 2"}, False),
    ],
)
def test_a_guard_that_vanishes(changes, warns):
    fields = {
        "comment": "# nanlint: precision f16",
        "type": "float",
        "value": "1e-12",
        "guard": "Add",
        "last": "Div(x, root)",
    }
    report = check(NORM.format(**fields | changes, mark="# expect: vanishing-epsilon" * warns))
    for finding in report.findings:
        assert lint(fixed(report, finding)).findings == []


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value_floats = [-2.0, 0.0, 1.0, 3.0]>(); y = Div(x, k)",
        "k = Constant<value_float = 0.0>(); y = Reciprocal(k)",
        "k = Constant<value_float = -1.0>(); y = Sqrt(k)",
        "k = Constant<value_float = -1.0>(); h = Constant<value_float = 0.5>(); y = Pow(k, h)",
        "k = Constant<value_float = 2.0>(); y = Acos(k)",
        "k = Constant<value_float = 1e9>(); h = Cast<to = 10>(k); y = Cast<to = 1>(h)",
    ],
)
def test_the_fix_clears_the_error(body):
    report = lint("g (float[4] x) => (float[4] out) {\n" + body.replace("; ", "\n") + "\nout = Add(x, y)\n}")
    (finding,) = report.findings
    assert finding.severity == "error" and line_of(report, finding) > 1
    assert [f.message for f in lint(fixed(report, finding)).findings] == []


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value_float = 100.0>(); y = Exp(k)",
        "k = Constant<value_floats = [1.0, nan, inf, 0.0]>(); y = Add(x, k)",
        "s = Shape(x); y = ConstantOfShape<value = float[1] {-inf}>(s)",
    ],
)
def test_no_value_is_made_up_and_no_overflow_is_clamped(body):
    (finding,) = lint(
        "g (float[4] x) => (float[4] out) {\n" + body.replace("; ", "\n") + "\nout = Add(x, y)\n}"
    ).findings
    assert (finding.severity, finding.fixes) == ("error", ()) and finding.hint
