"""The magnitude at which an op fails, past a range that `probe` had to assume."""

import math

import numpy as np
import pytest
from support.command import nanlint, write_graph
from support.files import ROOT
from support.jobs import probe_file, probe_text
from support.running import by_reference, with_header

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.jobs.options import JobOptions

WEIGHTS = [(-1) ** (k * k // 3) * (1 + k % 3) / 16 for k in range(24)]
LINEAR = f"<float[24,1] w = {{{', '.join(map(str, WEIGHTS))}}}> {{ z = MatMul(x, w) y = Exp(z) }}"
EXP_LIMIT = math.log(np.finfo(np.float32).max)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def probed(body, **options):
    return probe_text(with_header(body), None, ONNX_TEXT, JobOptions(**options))


@pytest.mark.parametrize(
    ("body", "limits"),
    [
        ("g (float[4] x) => (y) { y = Exp(x) }", {"x": EXP_LIMIT}),
        ("g (float[4] x) => (y) { n = Neg(x) y = Exp(n) }", {"x": EXP_LIMIT}),
        ("g (float16[4] x) => (y) { y = Mul(x, x) }", {"x": 256}),
        ("g (float[4] x) => (y) { y = Mul(x, x) }", {"x": 2**64}),
        ("g (float[4] x) => (y) { y = Cast<to = 10>(x) }", {"x": 65520}),
        ("g (int64[1] x) => (y) { y = Cast<to = 10>(x) }", {"x": 65520}),
        ("g (float16[4] a, float16[4] b) => (y) { y = Mul(a, b) }", {"a": 6552, "b": 6552}),
        ("g (float[4] x) => (y) <float k = {30}> { s = Add(x, k) y = Sqrt(s) }", {"x": 30}),
        ("g (float[4] x) => (y) <float k = {37.25}> { s = Sub(x, k) y = Reciprocal(s) }", {"x": 37.25}),
        (f"g (float[1,24] x) => (y) {LINEAR}", {"x": EXP_LIMIT / sum(map(abs, WEIGHTS))}),
        ("g (float[4] x) => (y) { t = Tanh(x) y = Exp(t) }", {}),
        ("g (float16[4] x) => (y) { s = Mul(x, x) y = Tanh(s) }", {}),
    ],
)
def test_the_magnitude_is_where_the_op_fails(body, limits):
    result = probed(body)
    assert not result.findings
    assert {limit.input: limit.magnitude for limit in result.limits} == pytest.approx(limits, rel=0.015)
    for limit in result.limits:
        assert limit.value == "y"
        for name, fed in limit.feeds.items():
            assert abs(fed.astype(float)).max() <= (limit.magnitude if name == limit.input else 10)
        assert not np.isfinite(by_reference(with_header(body), limit.feeds)[0]).all()


def test_a_norm_that_goes_wrong_without_a_nan():
    path = ROOT / "tests" / "faults" / "half" / "layernorm_pow_half_no_range.onnxtxt"
    limit = probe_file(path).limits[0]
    # One element at m and three at -m leave the first 1.5 m from their mean.
    assert (limit.value, limit.magnitude) == ("squared", pytest.approx(256 / 1.5, rel=0.01))
    x = limit.feeds["hidden"]
    (out,), (halved,) = (by_reference(path.read_text(), {"hidden": each}) for each in (x, x / 2))
    assert np.isfinite(out).all()
    assert abs(out - halved).max() > 1


def test_the_report_gives_the_limit_and_no_finding():
    graph = write_graph("g.onnxtxt", "y = Exp(x)")
    ran = nanlint("probe", graph, "--format", "json")
    assert (ran.status, ran.json["findings"], ran.json["probe"]["proven_safe"]) == (0, [], [])
    assert ran.json["probe"]["limits"] == [
        {"value": "y", "op": "Exp", "line": 3, "input": "x", "magnitude": 88.8}
    ]
    assert "Exp on line 3 fails once `x` reaches a magnitude of about 88.8" in nanlint("probe", graph).out
    assert nanlint("probe", graph, "--range", "x=-88.8:88.8").status == 1


def test_a_declared_range_has_no_limit():
    assert probed("g (float[4] x) => (y) { y = Exp(x) }", ranges={"x": (-10, 10)}).limits == []


def test_an_op_that_fails_in_the_range_has_none_but_the_one_beside_it_has():
    result = probed("g (float[4] x) => (a, b) { a = Log(x) b = Exp(x) }")
    assert [[each.value for each in found] for found in (result.findings, result.limits)] == [["a"], ["b"]]


def test_an_ignore_comment_hides_a_limit():
    graph = write_graph("g.onnxtxt", "y = Exp(x)  # nanlint: ignore reachable-non-finite")
    assert nanlint("probe", graph, "--format", "json").json["probe"]["limits"] == []


def test_an_integer_that_counts_rounds_is_not_taken_far():
    body = "b (int64 i, bool c, float[2] s) => (bool d, float[2] t) { d = Identity(c) t = Tanh(s) }"
    result = probed(
        f"g (int64 n, float[2] x) => (y) <bool go = {{1}}> {{ y = Loop<body = {body}>(n, go, x) }}"
    )
    assert (result.ending, result.limits, result.notes) == ("finished", [], [])
