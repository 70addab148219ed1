"""How an entry is found, what it may read, and what happens when it has a bug."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from threading import Barrier

import numpy as np
import pytest
from support.files import ROOT
from support.linting import check, lint, refused_by_onnx
from support.running import model_of

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.fact import UNKNOWN, fact
from nanlint_server.ir import dims
from nanlint_server.ir.graph import Lowering, Node
from nanlint_server.ops.op_context import Environment, OpContext
from nanlint_server.ops.registry import all_entries, find_entry
from nanlint_server.ops.resolved import resolve
from nanlint_server.ops.schemas import MICROSOFT, AttributeSpec, latest_opset, schema_of

RUNTIME = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : {}]>'


def test_each_entry_has_a_schema_and_opsets_of_its_own():
    entries = all_entries()
    assert [
        e.name for e in entries if not schema_of(e.name, e.until or latest_opset(e.domain), e.domain)
    ] == []
    for a, b in combinations(entries, 2):
        if (a.domain, a.name) == (b.domain, b.name):
            assert (a.until or b.since) < b.since or (b.until or a.since) < a.since, a.name


def test_the_manual_names_each_of_onnxruntimes_ops():
    page = (ROOT / "docs" / "ops.md").read_text("utf-8")
    names = {e.name for e in all_entries() if e.domain == MICROSOFT and not e.name.startswith("QLinear")}
    assert [name for name in names if f"`{name}`" not in page] == []


def test_an_op_of_another_domain_is_not_the_standard_one():
    report = check("""
        <ir_version: 10, opset_import: ["" : 18, "acme" : 1]>
        g (float16[4] x) => (float16[4] y, float16[4] z) <float16 eps = {0}, float16 zero = {0}> {
          a = Abs(x)
          guarded = Add(a, eps)
          y = acme.Log(guarded)
          z = acme.Div(x, zero)
        }
    """)
    assert report.unknown_ops == {"acme.Log": 1, "acme.Div": 1}


@pytest.mark.parametrize(
    ("op", "opset", "attribute", "default"),
    [
        ("Softmax", 12, "axis", 1),
        ("Softmax", 13, "axis", -1),
        ("LayerNormalization", 17, "epsilon", np.float32(1e-5)),
        # Opset 10 has no such attribute, and does what the default of opset 11 says.
        ("TopK", 10, "largest", 1),
    ],
)
def test_defaults_come_from_the_schema(op, opset, attribute, default):
    assert resolve(Node(op, ("x",), ("y",)), {"": opset}).get(attribute) == default
    assert resolve(Node(op, ("x",), ("y",), domain="ai.onnx"), {"ai.onnx": opset}).get(attribute) == default


def test_zeros_are_followed_through_a_pad_and_a_slice_of_other_axes():
    text = """
        g (float[2,4] x) => (float[3,2] y)
        <int64[4] pads = {1,0,0,0}, int64[1] s = {0}, int64[1] e = {2}, int64[1] axis = {1}> {
          p = Pad(x, pads)
          y = Slice(p, s, e, axis)
        }
    """
    assert check(text).analyses[0].root.facts["y"].zeros.tolist() == [[True], [False], [False]]


def test_a_runtime_op_with_wrong_operands_or_attributes_gets_the_usual_findings():
    text = (
        RUNTIME.format(1)
        + """
        g (float[2,4] x, int64[4] i) => (a, b, c, d) {
          a = com.microsoft.BiasGelu(x)  # expect: bad-operands
          b = com.microsoft.BiasGelu(x, i)  # expect: type-mismatch
          c = com.microsoft.FusedMatMul <transb = 1> (x, x)  # expect: bad-attribute
          d = com.microsoft.CDist <metric = 2> (x, x)  # expect: bad-attribute
        }
    """
    )
    hints = [finding.hint for finding in check(text).findings]
    assert "did you mean `transB`?" in hints
    assert refused_by_onnx(text)


@pytest.mark.parametrize(("opset", "op"), [(1, "NotInventedYet"), (2, "BiasGelu")])
def test_a_runtime_op_newer_than_the_table_is_an_unknown_value(opset, op):
    report = check(
        RUNTIME.format(opset) + f"g (float[2,4] x) => (y) {{ y = com.microsoft.{op} <new = 1> (x) }}"
    )
    assert report.unknown_ops == {f"com.microsoft.{op}": 1}


def test_an_op_that_the_installed_runtime_has_changed_is_not_refused(monkeypatch):
    stored = schema_of("Gelu", 1, MICROSOFT)
    newer = stored._replace(attributes={"new": AttributeSpec("int", False, 0)})
    monkeypatch.setattr("nanlint_server.ops.infer.as_installed", lambda op: newer)
    report = check(RUNTIME.format(1) + "g (float[2,4] x) => (y) { y = com.microsoft.Gelu <new = 1> (x) }")
    assert report.unknown_ops == {"com.microsoft.Gelu": 1}


def test_an_op_whose_effect_on_a_nan_is_unknown_is_counted():
    text = "g (float[3,3] x, string[2] s) => (y, z) { y = Det(x) z = StringConcat(s, s) }"
    assert lint(text).unknown_ops == {"Det": 1}


def test_a_name_that_an_entry_reads_is_part_of_its_memo_key(monkeypatch):
    """Even where it is read on a copy of the context."""

    def bounds(op):
        return Bounds(0, len(op.with_bounds({}).quoted(0)), False)

    monkeypatch.setattr(find_entry("", "Tanh", 21), "bounds", bounds)
    facts = (
        lint("g (float[2] a, float[2] long) => (y, z) { y = Tanh(a) z = Tanh(long) }").analyses[0].root.facts
    )
    assert facts["a"] is facts["long"]
    assert (facts["y"].bounds.high, facts["z"].bounds.high) == (len("`a`"), len("`long`"))


def test_an_entry_cannot_reach_the_node():
    node = Node("Tanh", ("x",), ("y",), name="secret")
    op = OpContext(node, (UNKNOWN,), Environment({"": 21}), "scope")
    held = [*vars(op).values(), *op.operation]
    assert not any(
        part is node or part in ("x", "y", "secret", "scope", node.inputs, node.outputs) for part in held
    )
    assert not op.names.were_read


def test_the_language_of_a_node_is_part_of_its_memo_key():
    lowered = Node("Max", ("a", "b"), ("y",), lowering=Lowering("Max", "y", ("a", "b")))
    assert lowered.operation != Node("Max", ("a", "b"), ("y",)).operation
    assert lowered.operation != lowered.replace(lowering=lowered.lowering._replace(fused=True)).operation


@pytest.mark.parametrize("bug", [AttributeError, TypeError, KeyError, NameError])
def test_a_bug_in_a_kernel_is_not_taken_for_a_bad_graph(monkeypatch, bug):
    def broken(call, x):
        raise bug("oops")

    monkeypatch.setattr(find_entry("", "Tanh", 21), "kernel", broken)
    text = "g () => (float y) <float x = {1}> { y = Tanh(x) }"
    (finding,) = lint(text).findings
    assert (finding.rule, bug.__name__ in finding.message) == ("not-analysed", True)
    with pytest.raises(bug):
        NumpyEngine().run(model_of(text), {})


@pytest.mark.parametrize(
    "make",
    [lambda n: dims.symbol("threads") * 2 + n, lambda n: fact(1, (n, 12345), bounds=Bounds(0, n, False))],
    ids=["symbols", "facts"],
)
def test_equal_things_are_one_object_under_thread_switching(make):
    threads = 4
    start = Barrier(threads)

    def work(_):
        start.wait()
        return [make(n) for n in range(10_000)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(threads) as pool:
            made = list(pool.map(work, range(threads)))
    finally:
        sys.setswitchinterval(interval)
    assert sum(len(set(map(id, twins))) > 1 for twins in zip(*made, strict=True)) == 0
