"""The op that is blamed is the one whose own error does the harm."""

import numpy as np
import pytest
from support.bugs import is_blamed, output_of, plant
from support.command import nanlint, write_graph
from support.comparing import compared, edited, pair_of, row, text_file
from support.files import ROOT
from support.networks import FEEDS, dump, network, saved

from nanlint_server.jobs.parity import own_errors

FAULTS = ROOT / "tests" / "faults" / "parity"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"scopes": "names"}, {"scopes": "metadata", "fused": True}),
        ({}, {"fused": True}),
        ({"scopes": "names"}, {"scopes": "names", "int8": True}),
        ({}, {"int8": True}),
        ({"scopes": "metadata"}, None),
    ],
    ids=["exporters", "fused without names", "int8", "int8 without names", "dump"],
)
def test_planted_bugs_are_blamed(first, second):
    healthy = network(**first if second is None else second)
    np.savez("dump.npz", **dump())
    files = (
        ("planted.onnx", "dump.npz")
        if second is None
        else (saved("a.onnx", network(**first)), "planted.onnx")
    )
    wrong, moved = [], 0
    for seed in range(24):
        bug = plant(healthy, seed)
        if abs(output_of(bug.model, FEEDS) - output_of(healthy, FEEDS)).max() > 1e-3:
            saved("planted.onnx", bug.model)
            found = compared(*files, "--inputs", "in.npz", "--tolerance", "strict", status=1)
            wrong += [(bug.what, found["culprit"])] * (not is_blamed(bug, found, second is None))
            moved += 1
    assert moved >= 18
    assert len(wrong) <= moved // 10, wrong


TWO_EDITS = """g (float[16] x) => (float[16] y) <float k = {%s}, float tiny = {0.001}, float m = {%s}> {
  a = Mul(x, k)
  damped = Mul(a, tiny)
  b = Mul(x, m)
  y = Add(damped, b)
}"""


@pytest.mark.parametrize(
    "engines", [("numpy", "numpy"), ("onnxruntime", "numpy"), ("onnxruntime", "onnxruntime")]
)
def test_the_error_that_does_the_most_harm_goes_before_the_first_and_the_largest(engines):
    files = text_file("a.onnxtxt", TWO_EDITS % (1, 1)), text_file("b.onnxtxt", TWO_EDITS % (9, 1.05))
    found = compared(*files, "--engine", engines[0], "--against", engines[1], status=1)
    assert (found["first_divergence"], found["culprit"]) == ("a", "b")
    # The output moves by 0.05 x from `b`, and by 0.008 x from `a`.
    assert found["suspects"][0] == {"value": "b", "harm": pytest.approx(0.05 / 0.058, rel=1e-3)}
    assert (row(found, "a")["own_error"], row(found, "damped")["own_error"]) == (pytest.approx(8 / 9), 0)


def test_the_estimate_decides_where_the_results_could_not_be_kept(monkeypatch):
    monkeypatch.setattr(own_errors, "_KEPT_BYTES", 0)
    monkeypatch.setattr(own_errors, "_ALWAYS_KEPT", 0)
    files = text_file("a.onnxtxt", TWO_EDITS % (1, 1)), text_file("b.onnxtxt", TWO_EDITS % (9, 1.05))
    found = compared(*files, status=1)
    assert (found["culprit"], found["suspects"]) == ("b", [])


def test_of_two_errors_that_only_harm_together_one_is_blamed():
    text = """g (float[2] x) => (float[2] y) <float[2] u = {%s}, float[2] v = {%s}, float k = {%s}> {
        harmless = Mul(x, k)  a = Mul(harmless, u)  b = Mul(x, v)  y = Mul(a, b) }"""
    first = text_file("a.onnxtxt", text % ("2, 0", "2, 0", 1))
    second = text_file("b.onnxtxt", text % ("20, 1", "0.2, 1", 1.00001))
    # Alone, each moves the first element. Together they leave it, and move the second.
    assert compared(first, second, "--range", "x=1:1", status=1)["culprit"] in ("a", "b")


def test_a_rounded_position_is_found_among_hundreds_of_other_roundings():
    chain = [f"v{i + 1} = {'Sin' if i % 2 else 'Asinh'}(v{i})" for i in range(200)]
    statements = ["v0 = Abs(x)", *chain, "p = Cast<to = 1>(ids)", "c = Cos(p)", "y = Mul(v200, c)"]
    graph = write_graph(
        "a.onnxtxt", *statements, inputs="float[4,64] x, int64[4,64] ids", output="float[4,64] y"
    )
    assert compared(graph, "--transform", "f16", "--range", "ids=4000:8000", status=1)["culprit"] == "p"


def test_the_half_graph_may_be_the_first():
    graph = FAULTS / "mask_before_overflow.onnxtxt"
    assert nanlint("convert", graph, "half.onnxtxt", "--transform", "f16").status == 0
    assert compared("half.onnxtxt", graph, "--inputs", graph.with_suffix(".npz"), status=1)["culprit"] == "sq"


def test_a_mask_is_blamed_where_a_whole_row_is_masked():
    np.savez("in.npz", x=np.ones((1, 4), np.float32), keep=np.zeros((1, 4), bool))
    found = compared(FAULTS / "harmless_mask.onnxtxt", "--transform", "f16", "--inputs", "in.npz", status=1)
    assert found["culprit"] == "neg"


def test_a_scale_that_a_rewrite_has_moved_is_not_blamed():
    text = """g (float[16] x) => (float[16] y) <float k = {%s}, float m = {%s}> {
        scaled = Mul(x, k)  turned = Neg(scaled)  back = Mul(turned, m)
        active = LeakyRelu<alpha = %s>(back)  y = Tanh(active) }"""
    files = text_file("a.onnxtxt", text % (1, 1, 0.1)), text_file("b.onnxtxt", text % (4, 0.25, 0.11))
    found = compared(*files, status=1)
    assert (found["first_divergence"], found["culprit"]) == ("scaled", "active")
    assert "its attribute `alpha` differs (0.1 against 0.11)" in row(found, "active")["reason"]


def test_a_wrong_permutation_is_blamed_though_its_shape_differs():
    text = """g (float[2,3] x) => (float[6] y) <int64[1] flat = {6}, float k = {1}> {
        a = Mul(x, k)  t = Transpose<perm = [1, 0]>(a)  r = Reshape(t, flat)  y = Tanh(r) }"""
    first, second = edited(text, "[1, 0]", "[0, 1]")
    assert compared(first, second, status=1)["culprit"] == "t"
    assert compared(first, second, "--transform", "f16", status=1)["culprit"] == "t"


def test_a_wrong_shape_is_traced_back_to_the_op_that_changed():
    text = """g (float[4] x) => (float[?] y) <float[1] k = {2.5}> {
        f = Floor(k)  n = Cast<to = 7>(f)  y = Tile(x, n) }"""
    assert compared(*edited(text, "Floor", "Ceil"), status=1)["culprit"] == "f"


def test_an_op_inside_a_loop_is_blamed_in_half():
    text = """g (float[8] x) => (float[8] y) <int64 n = {6}, bool go = {1}, float k = {9}> {
      last = Loop(n, go, x) <body = body (int64 i, bool c, float[8] v) => (bool more, float[8] w) {
        more = Identity(c)  grown = Mul(v, k)  w = Neg(grown) }>
      y = Sin(last) }"""
    assert compared(text_file("a.onnxtxt", text), "--transform", "f16", status=1)["culprit"] == "grown"


def test_where_no_pair_narrows_it_down_there_is_no_culprit():
    first = ["t = Tanh(x)", "a = Exp(t)", "b = Sqrt(a)", "y = Sin(b)"]
    files = pair_of(first, ["t = Tanh(x)", "p = Neg(t)", "q = Erf(p)", "r = Cosh(q)", "y = Atan(r)"])
    found = compared(*files, status=1)
    assert (found["culprit"], found["last_agreed"], found["first_divergence"]) == (None, "t", "y")
    report = nanlint("parity", *files).out
    assert "the sides last agree at `t` (line 3), and first differ at `y` (line 6)" in report


def test_an_engine_that_shows_no_op_names_no_culprit():
    files = pair_of(*([f"a = {op}(x)", "y = Exp(a)"] for op in ("Relu", "Abs")))
    assert compared(*files, "--against", "onnxruntime-fused", status=1)["culprit"] is None


def test_the_report_says_what_is_wrong_and_then_what_to_blame():
    graph = FAULTS / "mask_before_overflow.onnxtxt"
    ran = nanlint("parity", graph, "--transform", "f16", "--inputs", graph.with_suffix(".npz"))
    assert ran.out.splitlines()[0].endswith(":9: the output `out` is wrong; the culprit is `sq` (Pow)")
    assert "on the same operands, NaN or Inf on one side only" in ran.out
    assert "alone, it moves the output by 100% of the whole error" in ran.out
