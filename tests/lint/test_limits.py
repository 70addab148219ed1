"""Inputs at and past each limit, in a process with a cap on memory. The cap on time only catches a hang."""

import json
import subprocess
import sys

import pytest
from support.linting import complete, lint

from nanlint_server import limits
from nanlint_server.ops.registry import find_entry
from nanlint_server.rules.registry import RULES

resource = pytest.importorskip("resource", reason="needs a system that can cap memory")
FUNCTIONS = '<ir_version: 10, opset_import: ["" : 21, "f" : 1]>\n'


def checked(text):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    command = [sys.executable, "-m", "nanlint_server", "check", "-", "--format", "json"]
    done = subprocess.run(
        command, input=complete(text), capture_output=True, text=True, preexec_fn=cap, timeout=120
    )
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def test_a_constant_of_a_trillion_elements():
    status, result = checked("""
        g (float x) => (float[1000000,1000000] y) <int64[2] shape = {1000000, 1000000}> {
          zeros = ConstantOfShape(shape)
          product = MatMul(zeros, zeros)
          logs = Log(zeros)
          y = Add(product, logs)
        }
    """)
    (finding,) = result["findings"]
    assert (status, finding["value"]) == (1, "logs") and "all 1,000,000,000,000 elements" in finding[
        "message"
    ]


def test_a_fault_at_the_head_of_a_chain_of_100000_nodes():
    body = "".join(f"v{i + 1} = Neg(v{i})\n" for i in range(100_000))
    status, result = checked(
        f"g (float[2] x) => (float[2] v100000) <float z = {{0}}> {{\nv0 = Div(x, z)\n{body}}}"
    )
    (finding,) = result["findings"]
    assert (status, result["files"][0]["nodes"], finding["path"][-1]["value"]) == (1, 100_001, "v100000")


def test_folding_stops_when_its_budget_is_spent():
    body = "".join(f"v{i + 1} = Add(v{i}, v0)\n" for i in range(300))
    constants = "<int64 a = {0}, int64 b = {1000000}, int64 c = {1}>"
    status, result = checked(f"g () => (int64[1000000] v300) {constants} {{\nv0 = Range(a, b, c)\n{body}}}")
    assert (status, result["findings"]) == (0, []) and result["files"][0]["unfolded"]


def functions(count, body):
    head = FUNCTIONS.replace("ir_version: 10", 'domain: "f"')
    bodies = [f"{head}F{i} (a) => (b) {{ {body.format(i + 1)} }}\n" for i in range(count)]
    bodies.append(f"{head}F{count} (a) => (b) {{ b = Neg(a) }}")
    return f"{FUNCTIONS}g (float x) => (float y) {{ y = f.F0(x) }}\n{''.join(bodies)}"


def nested(depth):
    body = "r = Neg(x)"
    for _ in range(depth):
        other = "else_branch = e () => (float r) { r = Neg(x) }"
        body = f"r = If(c) <then_branch = t () => (float r) {{ {body} }}, {other}>"
    return f"g (float x, bool c) => (float r) {{ {body} }}"


def loops(depth):
    body = f"w{depth} = Concat<axis = 0>(v{depth}, v{depth})"
    for i in reversed(range(depth)):
        signature = f"b (int64 i, bool go{i}, float[?] v{i + 1}) => (bool more{i}, float[?] w{i + 1})"
        body = f"w{i} = Loop(n, , v{i}) <body = {signature} {{ more{i} = Identity(go{i}) {body} }}>"
    return f"g (float[1] v0, int64 n) => (float[?] w0) {{ {body} }}"


@pytest.mark.parametrize(
    "text",
    [nested(limits.NESTING), functions(limits.CALL_DEPTH - 1, "b = f.F{}(a)"), loops(60)],
    ids=["subgraphs", "calls", "loops"],
)
def test_nesting_up_to_the_limit_is_analysed(text):
    status, result = checked(text)
    assert (status, result["findings"]) == (0, [])


PAST_A_LIMIT = {
    "nest more than": nested(2000),
    "types nest": f"g ({'seq(' * 5000}float{')' * 5000} x) => () {{}}",
    "calls nest": functions(500, "b = f.F{}(a)"),
    "expand past": functions(60, "t = f.F{0}(a) b = f.F{0}(t)"),
    "rank 65": f"g (float[{'1,' * 64}1] x) => (float[] y) {{ y = Neg(x) }}",
    "the rest of the file": "g () => () {\n" + "y = (((\n" * 50_000 + "}",
}


@pytest.mark.parametrize("words", PAST_A_LIMIT)
def test_past_a_limit_the_report_says_which(words):
    status, result = checked(PAST_A_LIMIT[words])
    assert status and any(words in finding["message"] for finding in result["findings"])


def test_errors_outlast_warnings_past_the_limit_on_findings():
    count = limits.FINDINGS + 500
    body = "".join(f"v{i + 1} = Add(v{i}, k)\n" for i in range(count))
    report = lint(f"g (float[2,3] v0, float[2,1] k) => (float[2,3] y) {{\n{body}y = Rellu(v{count})\n}}")
    assert report.findings[-1].rule == "unknown-op" and "500 more of this rule" in report.findings[-2].message
    assert len(report.findings) + report.unlisted["warning"] == count + 1


def broken(*_):
    raise KeyError("planted")


TWO_FAULTS = "g (float[2] x) => (float[2] y, float[2] z) <float k = {0}> {\n y = Tanh(x)\n z = Div(x, k)\n}"


def test_a_bug_in_one_op_costs_that_node_and_is_logged_once(monkeypatch, caplog):
    monkeypatch.setattr("nanlint_server.internal_errors._logged", set())
    monkeypatch.setattr(find_entry("", "Tanh", 21), "shape", broken)
    reports = [lint(TWO_FAULTS), lint(TWO_FAULTS)]
    assert [(f.rule, f.value) for f in reports[1].findings] == [
        ("not-analysed", "y"),
        ("always-non-finite", "z"),
    ]
    assert len(caplog.records) == 1


def test_a_bug_in_one_rule_costs_that_rule(monkeypatch):
    monkeypatch.setitem(RULES, "unused-value", RULES["unused-value"]._replace(check=broken))
    assert [finding.rule for finding in lint(TWO_FAULTS).findings] == ["not-analysed", "always-non-finite"]


def test_a_huge_count_in_an_attribute_is_not_folded():
    status, result = checked("""
        g () => (float[1] y) <int32[1] x = {0}> {
          y = TfIdfVectorizer<max_gram_length = 2, min_gram_length = 2, mode = "TF", ngram_counts = [0, 0],
            ngram_indexes = [0], pool_int64s = [5, 6], max_skip_count = 2147483648>(x)
        }
    """)
    assert (status, result["files"][0]["unfolded"]) == (0, 1)
