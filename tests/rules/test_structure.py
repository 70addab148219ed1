"""The structural rules. ONNX's checker or onnxruntime must refuse whatever gets an error here."""

import onnx
import onnxruntime
import pytest
from support.linting import check, complete, fixed, lint, refused_by_onnx

SIGNATURE = "g (float[2,3] x, float[3,4] w, int64[2] n, bool c, float[N,3,8,8] image) => (float[2,3] out)"
CONSTANTS = (
    "<int64[1] one = {1}, int64[1] five = {5}, int64[2] bad = {4, 2}, "
    "float[4,2,1,1] k = {1, 2, 3, 4, 5, 6, 7, 8}>"
)


def graph(*lines):
    return "\n".join([SIGNATURE, CONSTANTS, "{", "out = Relu(x)", *lines, "}"])


@pytest.mark.parametrize(
    ("line", "rule", "words"),
    [
        ("y = Relu(x", "syntax", "`,` or `)`"),
        ("y = Add(x, 1.0)", "syntax", "a name"),
        ("y = Relu(z)", "undefined-value", "`z` is not defined"),
        ("y = Relu(y)", "undefined-value", "before it is defined"),
        ("x = Relu(w)", "redefined-value", "`x`"),
        ("y = Rellu(x)", "unknown-op", "`Rellu`"),
        ("y = Swish(x)", "unknown-op", "opset 21"),
        ("y = Upsample(x, x)", "unknown-op", "opset 21"),
        ("y = custom.Op(x)", "unknown-op", "not imported"),
        ("y = Add(x)", "bad-operands", "takes 2 operands, not 1"),
        ("y = Add(, x)", "bad-operands", "left out"),
        ("y, z = Relu(x)", "bad-operands", "gives 1 result, not 2"),
        ("y = Concat(x, x)", "bad-attribute", "needs the attribute `axis`"),
        ("y = Elu<alpha = 1>(x)", "bad-attribute", "type float"),
        ("y = Elu<alpha = 1.0, alpha = 2.0>(x)", "bad-attribute", "twice"),
        ("y = Softmax<axis = 2>(x)", "bad-attribute", "axis 2"),
        ("y = ReduceSum<axes = [0]>(x)", "bad-attribute", "no attribute `axes`"),
        ("y = Transpose<perm = [0, 0]>(x)", "bad-attribute", "each axis once"),
        ("y = Cast<to = 99>(x)", "bad-attribute", "element type"),
        ("y = Split(x)", "bad-attribute", "num_outputs"),
        ("y = Add(x, n)", "type-mismatch", "`x` is float and `n` is int64"),
        ("y = Where(x, x, x)", "type-mismatch", "needs bool"),
        ("y = Sqrt(n)", "type-mismatch", "int64"),
        ("y = Add(x, w)", "shape-mismatch", "sizes 3 and 4"),
        ("y = MatMul(w, x)", "shape-mismatch", "inner sizes are 4 and 2"),
        ("y = Reshape(x, bad)", "shape-mismatch", "[4,2]"),
        ("y = Concat<axis = 0>(x, w)", "shape-mismatch", "cannot be joined"),
        ("y = Squeeze(x, one)", "shape-mismatch", "not of size 1"),
        ("y = Unsqueeze(x, five)", "shape-mismatch", "axis 5"),
        ("y = Conv(image, k)", "shape-mismatch", "3 channels"),
        ("y = Det(x)", "shape-mismatch", "ONNX refuses"),
        (
            "y = If(c) <then_branch = a () => (float[2,3] x) {}, "
            "else_branch = b () => (float[2,3] r) { r = Neg(x) }>",
            "undefined-value",
            "outer value",
        ),
        (
            "y = If(c) <then_branch = a () => (float[2,3] r) { r = Neg(x) }, "
            "else_branch = b () => (int64[2] r) { r = Neg(n) }>",
            "type-mismatch",
            "then_branch",
        ),
        (
            "y = If(c) <then_branch = a () => (float[2,3] w) { w = Neg(x) }, "
            "else_branch = b () => (float[2,3] r) { r = Neg(x) }>",
            "redefined-value",
            "outside",
        ),
    ],
)
def test_one_fault_is_one_error(line, rule, words):
    text = graph(f"{line}  # expect: {rule}", "after = Neg(y)" if line.startswith("y") else "")
    (error,) = [finding for finding in check(text).findings if finding.severity == "error"]
    assert words in error.message
    assert refused_by_onnx(complete(text))


def test_the_frame_of_those_tests_is_accepted():
    assert not refused_by_onnx(complete(graph()))


def test_all_faults_come_at_once_and_none_follows_from_another():
    check(
        """
        g (float[2,3] x, float[4] w) => (float[2,3] y) {
          a = Add(x, w)  # expect: shape-mismatch
          b = Relu(a
          c = Rellu(b)  # expect: unknown-op
          d = MatMul(c, missing)  # expect: undefined-value
          y = Add(d, a)
        }
    """.replace("Relu(a", "Relu(a  # expect: syntax")
    )


def test_a_stale_type_note_is_one_finding():
    check("""
        g (float[2,3] x) => (float[1,3] y) <float[1,3] a, float[1,3] b> {
          a = Relu(x)  # expect: shape-mismatch
          b = Relu(a)
          y = Relu(b)
        }
    """)


def test_a_branch_that_never_runs_is_not_held_to_the_shapes_around_it():
    check("""
        g (float[2,3] x) => (float[] y) <int64[1] axis = {1}, int64[1] one = {1}> {
          width = Shape<start = 1>(x)
          is_one = Equal(width, one)
          y = If(is_one) <
            then_branch = a () => (float[] r) { r = Squeeze(x, axis) },
            else_branch = b () => (float[] r) { r = Identity(x) }>
        }
    """)


def test_optional_operands_before_variadic_ones_may_be_left_out():
    text = """
        g (int64 n, float[2] x) => (float[2] y) {
          y = Loop(n, "", x) <body = b (int64 i, bool go, float[2] v) => (bool more, float[2] next) {
            more = Identity(go)
            next = Relu(v)
          }>
        }
    """
    assert check(text).findings == [] and not refused_by_onnx(complete(text))


def test_an_op_of_another_domain_is_an_unknown_value():
    report = check("""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[2,3] x) => (float[2,3] y) {
          t = com.microsoft.Inverse(x)
          y = Add(t, x)
        }
    """)
    assert (report.unknown_ops, report.undecided_broadcasts) == ({"com.microsoft.Inverse": 1}, 1)


def test_a_function_is_checked_at_each_call_and_reported_once():
    check("""
        <ir_version: 10, opset_import: ["" : 21, "f" : 1]>
        g (float[2,3] x, float[4] v) => (float[2,3] y) {
          a = f.Shift(x, x)
          b = f.Shift(a, v)
          c = f.Shift(a, v)
          y = f.Shift(a, a, a)  # expect: bad-operands
        }
        <domain: "f", opset_import: ["" : 21]>
        Shift (p, q) => (r) {
          r = Add(p, q)  # expect: shape-mismatch
        }
    """)


@pytest.mark.parametrize(
    ("line", "repaired"),
    [
        ("y = Relu(inpot)", "y = Relu(input)"),
        ("y = relu(input)", "y = Relu(input)"),
        ("y = Elu<alpha = 1>(input)", "y = Elu<alpha = 1.0>(input)"),
        ("y = Elu<alfa = 1.0>(input)", "y = Elu<alpha = 1.0>(input)"),
        ("y = Softmax<axis: float = -1>(input)", "y = Softmax<axis = -1>(input)"),
        ("y = Transpose<perm = 0>(input)", "y = Transpose<perm = [0]>(input)"),
        ("y = Constant<value = float16[2] {1.0, -2}>()", "y = Constant<value = float16[2] {15360, 49152}>()"),
    ],
)
def test_a_fix_writes_what_was_meant(line, repaired):
    frame = "g (float16[2] input) => (float16[2] y) {{\n  {}  # kept\n}}"
    report = lint(frame.format(line))
    (finding,) = report.findings
    assert fixed(report, finding) == complete(frame.format(repaired))


def test_a_missing_header_is_one_error():
    report = lint("# no ir_version here\ng (float[2] x) => (float[2] y) {\n a = Relu(x)\n y = Neg(a)\n}")
    (finding,) = report.findings
    assert lint(fixed(report, finding)).findings == []


def test_the_nearest_of_thousands_of_long_names():
    names = [f'"/model/layers.{i}/self_attn/Mul_{j}_output_0"' for i in range(60) for j in range(30)]
    lines = [f"{new} = Relu({old})" for old, new in zip(["x", *names], names, strict=False)]
    body = "\n".join([*lines, f"y = Relu({names[-1].replace('self_attn', 'self_atn')})"])
    (finding,) = lint(f"g (float[2] x) => (float[2] y) {{\n{body}\n}}").findings
    assert finding.hint == f"did you mean `{names[-1][1:-1]}`?"


def test_removing_a_dead_chain_keeps_what_others_read():
    report = check("""
        g (float[2] x) => (float[2] y) {
          shared = Abs(x)  # expect: hint unused-value
          own = Neg(shared)  # expect: hint unused-value
          first = Relu(own)  # expect: hint unused-value
          second = Relu(shared)  # expect: hint unused-value
          y = Relu(x)
        }
    """)
    assert [bool(finding.fixes) for finding in report.findings] == [False, False, True, True]
    assert [f.value for f in lint(fixed(report, report.findings[2])).findings] == ["shared", "second"]


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_the_ops_that_onnxruntime_saves_under_the_standard_domain(op):
    text = f"""<ir_version: 7, opset_import: ["" : 11, "com.microsoft" : 1]>
        g (float[2,3] x, float[3] scale) => (float[2,3] y) {{ y = {op}(x, scale) }}"""
    assert onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    report = check(text)
    assert (report.unknown_ops, report.analyses[0].root.facts["y"].shape) == ({}, (2, 3))


def test_an_op_that_is_newer_than_the_opset():
    check("g (float[3] x) => (float[3] y) { y = LayerNormalization(x, x) }  # expect: unknown-op", opset=11)
