"""`Rope` against its kernel."""

import numpy as np
import pytest
from support.command import nanlint
from support.linting import lint
from support.rlx import constant, graph, normal, one_op, through_convert
from support.rlx_kernels import run_rope


def rope(head, rotated, style="NeoX"):
    return f"Rope{{head_dim: {head}, n_rot: {rotated}, style: {style}}}"


def text_of(payload, x, table):
    return one_op(
        payload,
        [f"{list(x)} f32".replace("'", ""), *[f"{list(table)} f32"] * 2],
        f"{list(x)} f32".replace("'", ""),
    )


@pytest.mark.parametrize("style", ["NeoX", "GptJ"])
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "table", "head", "rotated"),
    [
        ((2, 3, 12), (3, 3), 6, 6),
        ((2, 3, 12), (9, 3), 6, 6),
        ((2, 3, 12), (6, 3), 6, 6),
        ((2, 3, 12), (2, 3, 3), 6, 6),
        ((1, 3, 12), (5, 2), 6, 4),
        ((2, 3, 12), (5, 3), 6, 4),
        ((2, 3, 12), (10,), 6, 4),
        ((2, 4, 3, 6), (7, 3), 6, 6),
        ((3, 8), (3, 2), 4, 4),
    ],
    ids=["plain", "long", "per token", "batched", "partial", "wide rows", "flat", "by head", "no batch"],
)
def test_rope_computes_what_its_kernel_does(tmp_path, style, is_dynamic, shape, table, head, rotated):
    x, cos, sin = normal(*shape), np.cos(normal(*table)), np.sin(normal(*table))
    dims = [*(f"?{axis}" for axis in range(len(shape) - 1)), shape[-1]] if is_dynamic else shape
    text = text_of(rope(head, rotated, style), dims, table)
    assert (lint(text).findings, lint(text).unknown_ops) == ([], {})
    expected = run_rope(x, cos, sin, head, rotated, style == "GptJ")
    np.testing.assert_allclose(
        through_convert(tmp_path, text, x, cos, sin), expected, 1e-5, 1e-6, strict=True
    )


@pytest.mark.parametrize(
    ("payload", "table", "rule", "words"),
    [
        (rope(4, 6), (3, 3), "bad-attribute", "`n_rot` of `Rope` must be at most `head_dim`"),
        (rope(4, 3), (3, 2), "bad-attribute", "`n_rot` of `Rope` must be even"),
        (rope(0, 0), (3, 2), "bad-attribute", "at least 1"),
        (rope(4, 4, "Llama"), (3, 2), "bad-attribute", "not a valid `style`"),
        (rope(6, 6), (3, 3), "shape-mismatch", "into heads of 6"),
        (rope(4, 4), (2, 2), "shape-mismatch", "reads past the end of `%1` [2, 2]"),
    ],
)
def test_what_the_verifier_refuses_or_the_kernel_overruns(payload, table, rule, words):
    (finding,) = lint(text_of(payload, (2, 3, 8), table)).findings
    assert finding.rule == rule and words in finding.message, finding.message


def test_rows_that_overlap_are_counted():
    report = lint(text_of(rope(4, 4), (2, 3, 8), (9, 1)))
    assert (report.findings, list(report.unknown_ops)) == ([], ["Rope"])


@pytest.mark.parametrize(
    ("cosines", "severities"),
    [([np.nan, np.nan], ["error"]), ([1, np.nan], ["warning"]), ([1, 1, np.nan], [])],
)
def test_a_nan_in_a_table_counts_only_in_a_row_that_is_read(cosines, severities):
    text = graph(
        '%0 = Input{name: "x"} : [1, 2, 2] f32',
        constant(1, *cosines),
        constant(2, *[0] * len(cosines)),
        f"%3 = {rope(2, 2)}(%0, %1, %2) : [1, 2, 2] f32",
        "return %3",
    )
    found = [finding.severity for finding in lint(text).findings if finding.severity != "hint"]
    assert found == severities


def test_the_engines_agree(tmp_path):
    (tmp_path / "m.rlx").write_text(text_of(rope(4, 2), ("?0", "?1", 8), (64, 2)))
    ran = nanlint("parity", tmp_path / "m.rlx")
    assert ran.status == 0, ran.out + ran.err
