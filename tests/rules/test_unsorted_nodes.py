"""Nodes out of order: a warning where onnxruntime runs the model, and an error where it does not."""

import random

import numpy as np
import onnx
import pytest
from support.command import nanlint
from support.examples import runtime_for
from support.files import CASES
from support.linting import check, complete, fixed, line_of, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings
from nanlint_server.transforms import TRANSFORMS

HEAD = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>\ng (float[2] x, bool c) => (float[2] y) {\n'
FUNCTION = '\n}\n<domain: "my", opset_import: ["" : 21]>\nF (a) => (b) {\nb = Neg(t)\nt = Abs(a)'


def branch(nodes):
    other = "else_branch = b () => (float[2] q) { q = Abs(x) }"
    return f"If(c) <then_branch = a () => (float[2] p) {{ {nodes} }}, {other}>"


@pytest.mark.parametrize(
    ("body", "runs"),
    [
        ("y = Neg(t)\nt = Abs(u)\nu = Relu(x)", True),
        (f"y = {branch('p = Neg(t)')}\nt = Abs(x)", True),
        (f"u = Neg(t)\nv = {branch('t = Abs(x) p = Neg(t)')}\nt = Abs(x)\ny = Add(u, v)", True),
        (f"y = Neg(x){FUNCTION}", True),
        (f"y = {branch('p = Neg(t) t = Abs(x)')}", False),
        (f"y = my.F(x){FUNCTION}", False),
    ],
)
def test_the_severity_follows_onnxruntime_and_the_fix_satisfies_the_checker(body, runs):
    text = f"{HEAD}{body}\n}}"
    assert bool(runtime_for(onnx.parser.parse_model(text))) == runs
    report = lint(text)
    (finding,) = report.findings
    expected = ("unsorted-nodes", "warning") if runs else ("undefined-value", "error")
    assert (finding.rule, finding.severity, finding.fixes[0].safety) == (*expected, "safe")
    assert lint(fixed(report, finding)).findings == []


def test_a_cycle_is_an_error_that_says_so_and_other_nodes_are_still_sorted():
    report = check("""
        g (float[2] x) => (float[2] y) {
          a = Neg(late)  # expect: unsorted-nodes
          b = Add(a, y)  # expect: undefined-value
          y = Abs(b)
          late = Abs(x)
        }
    """)
    assert "a cycle of 2 nodes" in report.findings[1].message
    assert report.findings[1].fixes == ()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "{\n  # first\n  a = Neg(t)\n  y = Abs(a)\n\n  # why\n  t = Abs(x)  # nanlint: keep\n}",
            "{\n  # why\n  t = Abs(x)  # nanlint: keep\n  # first\n  a = Neg(t)\n  y = Abs(a)\n\n}",
        ),
        (
            "{\n  # nanlint: keep\n\n  y = Abs(\n    b)\n  a = Neg(x)\n  b = Neg(a)  # last\n}",
            "{\n  a = Neg(x)\n  b = Neg(a)  # last\n  # nanlint: keep\n\n  y = Abs(\n    b)\n}",
        ),
        ("{ y = Neg(t) t = Abs(x) }", "{ t = Abs(x) y = Neg(t) }"),
        ("{\n  y = Neg(t)\n  t = Abs(x) }", "{\n  t = Abs(x)\n  y = Neg(t)\n  }"),
        ("{ y = Neg(t)\n  t = Abs(x)  # why\n}", "{ \n  t = Abs(x)  # why\ny = Neg(t)\n}"),
    ],
)
def test_the_fix_moves_the_fewest_statements_with_their_comments(before, after, newline):
    before, after = (
        complete(f"\ng (float[2] x) => (float[2] y) {body}").replace("\n", newline)
        for body in (before, after)
    )
    assert fix_text(before, ONNX_TEXT, Settings(), unsafe=False).text == after


def test_no_fix_parts_a_statement_from_a_setting_that_it_shares():
    (finding,) = lint(
        "g (float[2] x) => (float[2] y) {\ny = Neg(u)\nt = Abs(x) u = Abs(t) # nanlint: keep\n}"
    ).findings
    assert (finding.rule, finding.fixes) == ("unsorted-nodes", ())


def shuffled(text, generator):
    """The main graph's lines in another order, or None unless each is one statement."""
    report = lint(text)
    lines, graph = text.split("\n"), report.parsed.models[0].graph
    places = [report.parsed.lines.line_of(start) for start in graph.nodes.starts]
    if not all(lines[place].split("#")[0].rstrip().endswith(")") for place in places):
        return None
    for place, line in zip(places, generator.sample([lines[at] for at in places], len(places)), strict=True):
        lines[place] = line
    return "\n".join(lines)


def by_statement(report):
    lines = report.parsed.text.split("\n")
    found = (f for f in report.findings if f.rule != "unsorted-nodes")
    return sorted((f.rule, f.severity, f.value, lines[line_of(report, f) - 1]) for f in found)


def test_shuffled_cases_keep_their_findings_and_their_fixes():
    generator, linter, tried = random.Random(0), Linter(), 0
    for path in sorted(CASES.glob("*.onnxtxt")):
        text = path.read_text()
        if mixed := shuffled(text, generator):
            tried += 1
            report = linter.lint(mixed, ONNX_TEXT, Settings())
            assert by_statement(report) == by_statement(lint(text)), path.name
            ours, usual = (fix_text(each, ONNX_TEXT, Settings(), unsafe=False) for each in (mixed, text))
            assert sorted(f.rule for f in ours.report.findings) == sorted(
                f.rule for f in usual.report.findings
            )
            if not any("mismatch" in finding.rule for finding in report.findings):
                onnx.checker.check_model(onnx.parser.parse_model(ours.text), full_check=True)
    assert tried > 40


UNSORTED = f"{HEAD}y = {branch('p = Softmax(t)')}\nt = Exp(u)\nu = Relu(x)\n}}"


@pytest.fixture(params=[".onnxtxt", ".onnx"])
def source(request, tmp_path):
    path = tmp_path / f"g{request.param}"
    is_binary = request.param == ".onnx"
    path.write_bytes(
        onnx.parser.parse_model(UNSORTED).SerializeToString() if is_binary else UNSORTED.encode()
    )
    return path


def test_it_gets_one_warning(source):
    ran = nanlint("check", source, "--format", "json")
    assert (ran.status, [finding["rule"] for finding in ran.json["findings"]]) == (0, ["unsorted-nodes"])


def test_the_jobs_run_it(source):
    assert nanlint("parity", source).status == nanlint("probe", source).status == 0
    assert nanlint("parity", source, "--against", "onnxruntime").status == 0


@pytest.mark.parametrize("name", [name for name in TRANSFORMS if name != "bf16"])
def test_a_transform_writes_a_sorted_model(source, name):
    target = source.with_name("out.onnx")
    assert nanlint("convert", source, target, "--transform", name).status == 0
    onnx.checker.check_model(target, full_check=True)
    feeds = {"x": np.ones(2, np.float16 if name == "f16" else np.float32), "c": np.array(True)}
    assert runtime_for(onnx.load(target))(feeds)[0].tolist() == [0.5, 0.5]


def test_any_wiring_of_a_few_names_is_reported_without_a_crash():
    generator = random.Random(0)
    for _ in range(150):
        lines = ["{} = Add({}, {})".format(*generator.choices("abcdyx", k=3)) for _ in range(5)]
        lines += [f"{generator.choice('abcd')} = {branch('a = Abs(b) p = Neg(a)')}"] * generator.randint(0, 1)
        generator.shuffle(lines)
        text = HEAD + "\n".join(lines) + "\n}"
        assert "not-analysed" not in [finding.rule for finding in lint(text).findings], text
        after = fix_text(text, ONNX_TEXT, Settings(select=frozenset({"unsorted-nodes"})), unsafe=False)
        assert after.report.findings == [], text
