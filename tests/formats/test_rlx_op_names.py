"""A near miss of an RLX op is an error. A real op without a lowering, or a name far from all, is counted."""

import pytest
from support.linting import lint
from support.rlx import graph, one_op

from nanlint_server.formats.rlx.op_names import OP_NAMES
from nanlint_server.formats.rlx.ops import OPS
from nanlint_server.ir.source import apply_edits

SQUARE = "[2, 2] f32"


@pytest.mark.parametrize(
    ("wrong", "count", "right"),
    [
        ("Matmul", 2, "MatMul"),
        ('"mat_mul"', 2, '"MatMul"'),
        ("MatMult", 2, "MatMul"),
        ('{"Sofmtax":{"axis":1}}', 1, '{"Softmax":{"axis":1}}'),
        ("Tranpsoes{perm: [1, 0]}", 1, "Transpose{perm: [1, 0]}"),
        ("CumSum{axis: 0, exclusive: true}", 1, "Cumsum{axis: 0, exclusive: true}"),
        ("Colesky", 1, "Cholesky"),
        ("Relu", 1, '{"Activation":"Relu"}'),
        ("Sqrt", 1, '{"Activation":"Sqrt"}'),
        ('"Add"', 2, '{"Binary":"Add"}'),
        ("Activation(Rleu)", 1, "Activation(Relu)"),
        ('{"Binary":"div"}', 2, '{"Binary":"Div"}'),
    ],
)
def test_a_near_miss_is_an_unknown_op_with_a_fix(wrong, count, right):
    text = one_op(wrong, [SQUARE] * count, SQUARE)
    report = lint(text)
    (finding,) = report.findings
    assert (finding.rule, finding.severity, finding.value) == ("unknown-op", "error", "%9")
    after = apply_edits(text, report.edits(finding.fixes[0]))
    assert after == one_op(right, [SQUARE] * count, SQUARE)
    assert lint(after).findings == []


def test_a_rank_in_the_name_is_dropped_and_not_changed():
    (finding,) = lint(one_op("Conv2d", [SQUARE] * 2, SQUARE)).findings
    assert (finding.message, finding.hint) == ("RLX has no op `Conv2d`", "did you mean `Conv`?")


def test_a_variant_with_fields_is_named_but_not_rewritten():
    (finding,) = lint(one_op("Elu{alpha: 2.0}", [SQUARE], SQUARE)).findings
    assert (finding.hint, finding.fixes) == ('did you mean `{"Activation":"Elu"}`?', ())


def test_real_ops_and_far_names_are_counted():
    assert OPS.keys() <= OP_NAMES
    for name in (*OP_NAMES - OPS.keys(), "LogSoftmax", "ConvTranspose1d", "CumMin", "Ifft", "Hologram"):
        report = lint(one_op(name, [SQUARE], SQUARE))
        assert (report.findings, sum(report.unknown_ops.values())) == ([], 1), name


def test_a_variant_far_from_all_is_a_bad_attribute():
    assert [found.rule for found in lint(one_op("Binary(Hologram)", [SQUARE] * 2, SQUARE)).findings] == [
        "bad-attribute"
    ]


@pytest.mark.parametrize(
    ("line", "counted"),
    [
        ("%1 = MatMul(%0, %0) : [2, 3] f32", {}),
        ("%1 = MatMul(%0) : [2, 2] f32", {}),
        ("%1 = Matmul(%0, %0) : [2, 2] f32", {}),
        ("%1 = Softmax{axis: 5}(%0) : [2, 2] f32", {}),
        ("%1 = MatMul(%0, %7) : [2, 2] f32", {}),
        ("%1 = MatMul(%0,", {}),
        ("%1 = Where(%0, %0, %0) : [2, 2] f32\n%1 = MatMul(%0, %0) : [2, 2] f32", {}),
        ("%1 = Cholesky(%7) : [2, 2] f32", {"Cholesky": 1}),
    ],
)
def test_an_error_makes_no_op_count_as_not_modelled(line, counted):
    first, reader = f'%0 = Input{{name: "x"}} : {SQUARE}', f"%2 = Activation(Relu)(%1) : {SQUARE}"
    report = lint(graph(first, line, reader, "return %2"))
    assert "error" in {finding.severity for finding in report.findings}
    assert report.unknown_ops == counted
