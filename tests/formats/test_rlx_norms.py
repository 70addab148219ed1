"""What RLX's verifier takes of a norm, and what the rules see inside one."""

import pytest
from support.linting import lint
from support.rlx import constant, graph, one_op

X, ROW = "[2, 8, 16] f32", "[16] f32"
NORMS = {
    "RmsNorm{axis: -1, eps: 1e-6}": [X, ROW, ROW],
    "LayerNorm{axis: -1, eps: 1e-6}": [X, ROW, ROW],
    "FusedResidualRmsNorm{has_bias: false, eps: 1e-6}": [X, X, ROW, ROW],
    "FusedResidualLN{has_bias: false, eps: 1e-6}": [X, X, ROW, ROW],
    "GroupNorm{num_groups: 2, eps: 1e-6}": [X, "[8] f32", "[8] f32"],
    "BatchNormInference{eps: 1e-6}": [X, *[ROW] * 4],
}


def rules(text):
    return [finding.rule for finding in lint(text).findings]


@pytest.mark.parametrize("norm", NORMS)
def test_only_a_plain_rms_norm_may_flatten(norm):
    assert rules(one_op(norm, NORMS[norm], X)) == []
    flattened = rules(one_op(norm, NORMS[norm], "[16, 16] f32"))
    assert flattened == ([] if norm.startswith("RmsNorm") else ["shape-mismatch"])
    for other in ("[2, 128] f32", "[8, 16] f32", "[256] f32"):
        assert rules(one_op(norm, NORMS[norm], other)) == ["shape-mismatch"]


def test_dynamic_rows_flatten_too():
    text = one_op("RmsNorm{axis: -1, eps: 1e-6}", ["[?0, ?1, 16] f32", ROW, ROW], "[?2, 16] f32")
    report = lint(text)
    assert (report.findings, report.unknown_ops) == ([], {})
    assert report.analyses[0].root.facts["%9"].shape[1:] == (16,)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("weight", ["[1] f32", "[] f32", "[2, 16] f32"])
def test_a_weight_of_another_length_is_refused(norm, weight):
    assert rules(one_op(norm, [*NORMS[norm][:-1], weight], X)) == ["shape-mismatch"]


@pytest.mark.parametrize(
    ("payload", "operands"),
    [
        ("LayerNorm{axis: 1, eps: 1e-6}", [X, "[8] f32", "[8] f32"]),
        ("FusedResidualLN{has_bias: false, eps: 1e-6}", [ROW, X, ROW, ROW]),
        ("GroupNorm{num_groups: 3, eps: 1e-6}", [X, "[8] f32", "[8] f32"]),
        ("BatchNormInference{eps: 1e-6}", [X, *["[8] f32"] * 4]),
    ],
)
def test_operands_that_do_not_fit(payload, operands):
    assert rules(one_op(payload, operands, X)) == ["shape-mismatch"]


@pytest.mark.parametrize(("variance", "epsilon"), [(-1, 1e-5), (0, 0.0)])
def test_a_stored_variance_that_has_no_root(variance, epsilon):
    text = graph(
        '%0 = Input{name: "x"} : [?0, 3, 2] f32',
        constant(1, 1, 1),
        constant(2, 4, variance),
        f"%3 = BatchNormInference{{eps: {epsilon}}}(%0, %1, %1, %1, %2) : [?0, 3, 2] f32",
        "return %3",
    )
    (finding,) = lint(text).findings
    assert (finding.rule, finding.severity) == ("always-non-finite", "error")
    assert finding.message.startswith("`BatchNormInference` gives ")
    assert f"the variance `%2` is {variance}" in finding.message


@pytest.mark.parametrize("epsilon", ["0.0", "1e-50"])
def test_an_epsilon_that_is_0_as_f32(epsilon):
    text = one_op(f"GroupNorm{{num_groups: 2, eps: {epsilon}}}", [X, "[8] f32", "[8] f32"], X)
    (finding,) = lint(text).findings
    assert (finding.rule, finding.fixes) == ("vanishing-epsilon", ())
    assert "the epsilon of `GroupNorm`" in finding.message
