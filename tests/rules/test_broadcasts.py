"""The broadcast rules, against a modulo kernel that is really run."""

import itertools

import numpy as np
import pytest
from support.linting import check, fixed, lint

from nanlint_server.targets.broadcasts import read_by_modulo


def test_every_small_pair_of_shapes_against_the_kernel():
    shapes = [shape for rank in range(4) for shape in itertools.product((1, 2, 3), repeat=rank)]
    pairs = [
        (a, b)
        for a in shapes
        for b in shapes
        if all(1 in p or p[0] == p[1] for p in zip(a[::-1], b[::-1], strict=False))
    ]
    for shape, other in pairs:
        result = np.broadcast_shapes(shape, other)
        operand = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        read = operand.reshape(-1)[np.arange(np.prod(result, dtype=int)) % operand.size]
        is_right = (read == np.broadcast_to(operand, result).reshape(-1)).all()
        assert (read_by_modulo(shape, result) != "wrong") == is_right, (shape, result)
    assert len(pairs) > 500


def adding(a, b, op="Add", opset=21):
    rank = max(a.count(","), b.count(",")) + 1
    return lint(
        f"g (float[{a}] a, float[{b}] b) => (float[{','.join('?' * rank)}] y) {{\n  y = {op}(a, b)\n}}", opset
    )


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ("N,C,H,W", "1,C,1,1", "`b` [1,C,1,1] is stretched along axes 0, 2, 3 to [N,C,H,W]"),
        ("batch,8", "batch,1", "(wrong when batch > 1)"),
        ("4,length", "4,1", "(wrong when length > 1)"),
        ("?,8", "?,1", "[?,1]"),
        ("3,1,5", "1,4,1", "`a` [3,1,5] is stretched along axis 1 and `b`"),
        ("3,1", "4", "`a` [3,1]"),
    ],
)
@pytest.mark.parametrize("opset", [8, 21])
def test_a_misread_operand_is_one_warning_that_its_fix_clears(a, b, words, opset):
    report = adding(a, b, opset=opset)
    (finding,) = report.findings
    assert (finding.rule, finding.severity) == (
        "broadcast-needs-expand",
        "warning",
    ) and words in finding.message
    assert [f for f in lint(fixed(report, finding)).findings if f.severity != "hint"] == []


@pytest.mark.parametrize(
    ("a", "b"), [("N,8", "8"), ("N,8", "N,8"), ("N,8", "1,1"), ("N,1", "N,1"), ("N,8", "M,8")]
)
def test_an_operand_that_is_read_correctly_is_silent(a, b):
    assert adding(a, b).findings == []


def test_leading_ones_are_a_hint():
    assert [finding.severity for finding in adding("4,8", "1,8").findings] == ["hint"]


def test_before_expand_exists_there_is_no_fix():
    report = adding("4,8", "4,1", opset=7)
    assert report.edits(report.findings[0].fixes[0]) is None


def test_all_three_operands_of_where_count():
    report = check("""
        g (bool[N,1,1] c, float[M,1] a, float[K] b) => (float[N,M,K] y) {
          y = Where(c, a, b)  # expect: broadcast-needs-expand
        }
    """)
    assert lint(fixed(report, report.findings[0])).findings == []


def test_shapes_that_are_not_known_are_counted():
    report = check("""
        g (float[24] x, int64[2] shape, float[4,6] z) => (float[4,6] y) {
          r = Reshape(x, shape)
          y = Add(r, z)
        }
    """)
    assert (report.findings, report.undecided_broadcasts) == ([], 1)


@pytest.mark.parametrize("opset", [11, 21])
def test_a_column_against_a_vector(opset):
    report = lint(
        "g (float[N,1] p, float[N] t) => (float y) {\n d = Sub(p, t)\n y = ReduceSum<keepdims = 0>(d)\n}",
        opset,
    )
    (finding,) = report.findings
    assert finding.rule == "broadcast-outer"
    assert (
        lint(fixed(report, finding)).analyses[0].root.facts["d"].shape
        == report.analyses[0].root.facts["t"].shape
    )


def test_positions_that_build_a_mask_are_meant_to_meet_in_pairs():
    check("""
        g (float[N] x) => (bool[N,N] y) <int64 zero = {0}, int64 one = {1}, int64[1] axis = {1}> {
          n = Size(x)
          row = Range(zero, n, one)
          column = Unsqueeze(row, axis)
          y = Less(row, column)  # expect: broadcast-needs-expand
        }
    """)
