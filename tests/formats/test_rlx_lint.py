"""Rules, fixes and parity on RLX, through the command."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from support.command import nanlint
from support.files import CASES, shared
from support.rlx import SEEDS, STATEMENTS, constant, graph, graph_of, mutated, one_op
from support.rlx_faults import FAULTY, X

from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.ir.dtypes import FLOAT
from nanlint_server.ir.graph import NO_ATTRIBUTES
from nanlint_server.ir.repairs import Rewrite
from nanlint_server.ir.source import apply_edits
from nanlint_server.lint.linter import Linter
from nanlint_server.rules.findings import Fix
from nanlint_server.rules.stable_forms import remedy
from nanlint_server.settings.model import Settings

pytestmark = pytest.mark.usefixtures("folder")


def lint(text):
    return Linter().lint(text, RLX, Settings())


def faults(text):
    return [found.rule for found in lint(text).findings if found.severity != "hint"]


def fixed(text, rule):
    report = lint(text)
    finding = next(found for found in report.findings if found.rule == rule)
    return apply_edits(text, next(filter(None, map(report.edits, finding.fixes))))


@pytest.mark.parametrize("path", sorted(CASES.glob("*.rlx")), ids=lambda path: path.stem)
def test_a_case_gets_exactly_its_marks(path):
    lines = enumerate(path.read_text().splitlines(), 2)
    marks = [(below, line.split()[-1]) for below, line in lines if "// expect-next:" in line]
    findings = nanlint("check", path, "--format", "json").json["findings"]
    assert [(found["line"], found["rule"]) for found in findings if found["severity"] != "hint"] == marks
    assert not re.search(r"%\d+\.\d", str(findings))


def test_upstream_samples_are_clean_and_their_two_graphs_agree():
    paths = sorted(shared("formats/rlx-samples").glob("*.rlx"))
    assert len(paths) == 5
    for path in paths:
        assert nanlint("check", path, "--format", "json").rules == []
        assert nanlint("parity", path, "--format", "json").json["passed"]


def test_a_wrong_second_graph_is_linted_and_fails_parity():
    first, second = (
        one_op(f"Binary({op})", ["[4, 2] f32", "[4, 1] f32"], "[4, 2] f32") for op in ("Add", "Sub")
    )
    Path("m.rlx").write_text(f"{first}// EXPECT\n{second}")
    assert nanlint("check", "m.rlx", "--format", "json").rules == ["broadcast-needs-expand"] * 2
    assert nanlint("parity", "m.rlx").status == 1


@pytest.mark.parametrize("statement", STATEMENTS, ids=lambda statement: statement[0][:50])
def test_a_healthy_op_gets_no_finding_and_is_understood(statement):
    report = lint(graph_of(*statement))
    assert (report.findings, report.unknown_ops, report.nodes) == ([], {}, len(statement[1]) + 1)
    assert report.analyses[0].root.facts["%9"].shape == statement[2].shape


@pytest.mark.parametrize(
    ("payload", "operands", "result", "expand"),
    [
        ("Binary(Add)", ["[2, 3] f32", "[2, 1] f32"], "[2, 3] f32", "[2,3]}}(%1) : [2, 3] f32"),
        ("Binary(Add)", ["[?0, 8] f32", "[?0, 1] f32"], "[?0, 8] f32", "[1,8]}}(%1) : [?0, 8] f32"),
        (
            "Binary(Mul)",
            ["[?0, 4, 8] f32", "[4, 1] i32"],
            "[?0, 4, 8] f32",
            "[-1,4,8]}}(%1) : [?0, 4, 8] i32",
        ),
        ("Binary(Atan2)", ["[2, 1] f32", "[2, ?1] f32"], "[2, ?1] f32", "[2,-1]}}(%0) : [2, ?1] f32"),
    ],
)
def test_the_expand_fix_follows_the_rule_for_minus_one(payload, operands, result, expand):
    before = one_op(payload, operands, result).replace("  %9 =", "  // about the sum\n  %9 =")
    after = fixed(before, "broadcast-needs-expand")
    assert f'\n  %10 = {{"Expand":{{"target_shape":{expand}\n  // about the sum\n' in after
    assert lint(after).findings == []
    Path("m.rlx").write_text(f"{before}// EXPECT\n{after}")
    assert nanlint("parity", "m.rlx", "--tolerance", "exact").status == 0


@pytest.mark.parametrize(
    "lines",
    [
        [constant(9, 1, np.nan)],
        [X, "%9 = Pad{pads: [[1, 0]], mode: Constant(nan)}(%0) : [3] f32"],
        [constant(0, 99), "%9 = Activation(Exp)(%0) : [1] f32"],
        [constant(0, -1e9), "%9 = Cast{to: F16}(%0) : [1] f16"],
    ],
)
def test_no_value_is_made_up_for_a_nan_or_an_overflow(lines):
    (finding,) = lint(graph(*lines, "return %9")).findings
    assert (finding.severity, finding.fixes) == ("error", ())


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_one_finding_and_its_fix_clears_it(name):
    rule, lines = FAULTY[name]
    text = graph(*lines, "return %9")
    (finding,) = (found for found in lint(text).findings if found.rule == rule)
    assert not re.search(r"%\d+\.\d|float", f"{finding.message} {finding.hint} {finding.path}")
    after = fixed(text, rule)
    assert faults(after) == [], after
    assert rule not in [found.rule for found in lint(after).findings]


X_ROWS = '%0 = {"Input":{"name":"x"}} : [?0, 4] f32'


@pytest.mark.parametrize(
    "lines",
    [
        ["%1 = Softmax{axis: -1}(%0) : [?0, 4] f32", '%9 = Activation(Log)(%1) : [?0, 4] f32 #"kept"'],
        [
            constant(1, 1),
            "%2 = Activation(Exp)(%0) : [?0, 4] f32",
            "%3 = Binary(Add)(%2, %1) : [?0, 4] f32",
            '%9 = Activation(Log)(%3) : [?0, 4] f32 #"kept"',
        ],
    ],
    ids=["log of softmax", "softplus"],
)
def test_a_stable_form_is_written_in_rlx(lines):
    before = graph(X_ROWS, *lines, "return %9")
    report = lint(before)
    scope = report.analyses[0].root
    culprit = scope.producers["%2" if "%2" in scope.producers else "%9"]
    after = apply_edits(before, report.edits(remedy(scope, culprit)[1][0]))
    assert faults(after) == []
    assert ': [?0, 4] f32 #"kept"' in after
    Path("both.rlx").write_text(f"{before}// EXPECT\n{after}")
    assert nanlint("parity", "both.rlx").status == 0
    for text, status in ((before, 1), (after, 0)):
        Path("m.rlx").write_text(text)
        assert nanlint("probe", "m.rlx", "--range", "x=-200:200", "--budget", "0.5").status == status


def test_a_nested_rewrite_becomes_one_line_for_each_op():
    def call(op, *inputs):
        return Rewrite(op, inputs, NO_ATTRIBUTES, FLOAT)

    text = graph(X, constant(1, -2, 0), "%9 = Binary(Div)(%0, %1) : [2] f32", "return %9")
    before = lint(text)
    guarded = call("Div", "%0", call("Where", call("Less", call("Abs", "%1"), 1e-6), 1e-6, "%1"))
    report = lint(
        apply_edits(text, before.edits(Fix("", "unsafe", before.analyses[0].root.site(1), guarded)))
    )
    divisor = report.parsed.models[0].graph.nodes[-1].inputs[1]
    assert report.findings == []
    assert report.analyses[0].root.facts[divisor].value.tolist() == [-2, pytest.approx(1e-6)]


def test_structural_faults_have_no_followers():
    lines = [X, "%1 = Activation(Neg)(%0 : [2] f32", "%2 = Fma(%1, %7, %0) : [2] f32", X, "return %2, %8"]
    assert faults(graph(*lines)) == ["syntax", "undefined-value", "redefined-value", "undefined-value"]
    assert "unused-value" not in [found.rule for found in lint(graph(*lines[:2], "return %1")).findings]


def test_comments_carry_settings():
    lines = [X, "%9 = Activation(Log)(%0) : [2] f32", "return %9"]
    assert faults(graph("// nanlint: range x -2 -1", *lines)) == ["always-non-finite"]
    lines.insert(1, "// nanlint: ignore always-non-finite")
    assert faults(graph("// nanlint: range x -2 -1", *lines)) == []


def test_mutated_files_are_linted_and_fixed_without_a_crash():
    rng, linter = random.Random(3), Linter()
    for seed in (*SEEDS, *(graph(*lines, "return %9") for _, lines in FAULTY.values())) * 3:
        text = mutated(seed, rng)
        report = linter.lint(text, RLX, Settings())
        assert [found[:5] for found in report.findings] == [found[:5] for found in lint(text).findings], text
        for found in report.findings:
            assert found.rule != "not-analysed", text
            assert 0 <= found.span.start <= found.span.end <= len(text), text
            for edits in filter(None, map(report.edits, found.fixes)):
                assert apply_edits(text, edits) != text


def test_the_guard_of_rsqrt_is_the_one_that_its_title_names():
    text = graph(constant(0, 0, 4), '%1 = {"Activation":"Rsqrt"}(%0) : [2] f32', "return %1")
    (finding,) = lint(text).findings
    assert "at least 1e-12" in finding.fixes[0].title
    assert "Clamp{min: 1e-12, max: inf}(%0)" in fixed(text, finding.rule)
