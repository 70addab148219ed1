"""`Quantize` and `Dequantize` against their kernels, and what the rules see of their scales."""

import re

import numpy as np
import pytest
from support.command import nanlint
from support.linting import lint
from support.rlx import graph, graph_of, normal, one_op, through_convert
from support.rlx_kernels import quantizer, run_dequantize, run_quantize

GRIDS = [
    ([1.0], [0], None),
    ([0.1], [-5], None),
    ([0.3], [200], None),
    ([-0.25], [3], None),
    ([1e-3, 0.7, 40.0], [-128, 1, 127], 1),
    ([0.5, 0.05], [-300, 9], 0),
]


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_quantize_rounds_as_its_kernel_does_even_at_a_tie(tmp_path, grid):
    scales, _, axis = grid
    steps = np.float32(scales).reshape([-1 if each == axis else 1 for each in range(3)])
    ties = np.broadcast_to(np.arange(-500, 500, dtype="f4") + np.float32(0.5), (2, 3, 1000)) * steps
    extremes = np.broadcast_to(np.float32([0, 3e38, -3e38, 1e-45]), (2, 3, 4))
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), extremes], -1)
    expected = run_quantize(x, *grid)
    text = graph_of(quantizer("Quantize", *grid), [x], expected)
    np.testing.assert_array_equal(through_convert(tmp_path, text, x), expected, strict=True)
    assert lint(text).findings == lint(text, precision="f16").findings == []
    assert nanlint("check", tmp_path / "m.onnx", "--target", "onnxruntime", "--format", "json").rules == []


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_dequantize_computes_what_its_kernel_does(tmp_path, grid):
    q = np.broadcast_to(np.arange(-128, 128, dtype="i1"), (2, 3, 256))
    expected = run_dequantize(q, *grid)
    text = graph_of(quantizer("Dequantize", *grid), [q], expected)
    np.testing.assert_array_equal(through_convert(tmp_path, text, q), expected, strict=True)
    assert lint(text).findings == []


def test_a_half_operand_is_widened(tmp_path):
    x, grid = normal(50).astype("f2"), ([0.01], [2])
    expected = run_quantize(x, *grid)
    result = through_convert(tmp_path, graph_of(quantizer("Quantize", *grid), [x], expected), x)
    np.testing.assert_array_equal(result, expected, strict=True)


def round_trip(there, back, comment=""):
    return graph(
        comment,
        '%0 = Input{name: "x"} : [?0, 2] f32',
        f"%1 = {quantizer('Quantize', there, [0, 0], 1)}(%0) : [?0, 2] i8",
        f"%2 = {quantizer('Dequantize', back, [0, 0], 1)}(%1) : [?0, 2] f32",
        "return %2",
    )


FINE = "[0.1, 0.1]"


@pytest.mark.parametrize(
    ("there", "back", "rule", "words"),
    [
        ("[0.1, 0.0]", FINE, "always-non-finite", "`Quantize` divides by 0 .* the scale in `scales` holds 0"),
        ("[0.1, 1e-50]", FINE, "always-non-finite", "`Quantize` divides by 0"),
        (FINE, "[0.1, 0.0]", "degenerate-quantizer", r"`Dequantize` erases some .* `scales` is 0 at \[1\]"),
        ("[inf, inf]", FINE, "degenerate-quantizer", "`Quantize` erases the values of `%0`"),
        (FINE, "[nan, 0.1]", "non-finite-literal", r"a constant holds NaN at \[0\]"),
        ("[4.0, 4.0]", "[4.0, 4.0]", "degenerate-quantizer", "`Quantize` rounds a whole range to one value"),
    ],
)
def test_a_bad_scale_is_one_finding_with_no_fix(there, back, rule, words):
    report = lint(round_trip(there, back, "// nanlint: range x 0 1"))
    (finding,) = (found for found in report.findings if found.severity != "hint")
    assert finding.rule == rule and re.match(words, finding.message), finding.message
    assert not any(map(report.edits, finding.fixes))
    assert not re.search(r"%\d+\.\d|Linear", f"{finding.message} {finding.hint} {finding.path}")


def test_a_healthy_pair_passes_parity_and_probe(tmp_path):
    (tmp_path / "m.rlx").write_text(round_trip(FINE, FINE))
    assert nanlint("parity", tmp_path / "m.rlx").status == 0
    assert nanlint("probe", tmp_path / "m.rlx", "--budget", "1", "--format", "json").rules == []


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        (([], []), "`scales` of `Quantize` holds 0 numbers, but needs one, since there is no `axis`"),
        (([1.0], [0], 1), "holds 1 number, but needs one for each place on axis 1 of [?0, 2]"),
        (([1.0, 1.0], [0], 0), "`zero_points` of `Quantize` holds 1 number"),
        (([1.0], [0], 2), "is 2, but the operand has rank 2"),
        (([1.0], [0.5]), "must be a list of integers"),
    ],
)
def test_a_wrong_field_is_named(grid, words):
    (finding,) = lint(one_op(quantizer("Quantize", *grid), ["[?0, 2] f32"], "[?0, 2] i8")).findings
    assert finding.rule == "bad-attribute" and words in finding.message, finding.message


def test_other_operand_types_are_counted():
    report = lint(one_op(quantizer("Dequantize", [1.0], [0]), ["[2] u8"], "[2] f32"))
    assert (report.findings, list(report.unknown_ops)) == ([], ["Dequantize"])
