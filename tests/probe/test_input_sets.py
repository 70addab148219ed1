"""`probe` on several files of inputs, and on graphs whose flags pick a branch."""

from pathlib import Path

import numpy as np
import pytest
from support.command import nanlint, write_graph
from support.running import by_onnxruntime

from nanlint_server import probe


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(**files):
    """The flags for a file of each name."""
    for name, x in files.items():
        np.savez(name, x=np.full((2, 3), x, np.float32))
    return [word for name in files for word in ("--inputs", f"{name}.npz")]


@pytest.mark.parametrize("order", [1, -1])
def test_each_file_is_run(order):
    flags = saved(**dict([("large", 300), ("small", 1)][::order]))
    ran = nanlint("probe", write_graph("g.onnxtxt", "y = Mul(x, x)"), "--precision", "f16", *flags)
    assert ran.status == 1
    assert "shown by large.npz" in " ".join(ran.out.split())
    assert " ".join(flags) in ran.out


def test_findings_name_the_files_that_show_them():
    graph = write_graph("g.onnxtxt", "root = Sqrt(x)", "big = Exp(x)", "y = Add(root, big)")
    saved(a=-1, b=100, c=1, d=-2)
    result = nanlint("probe", graph, "--inputs", ".", "--format", "json").json
    shown = {finding["value"]: finding["witness"]["shown_by"] for finding in result["findings"]}
    assert shown == {"root": ["a.npz", "d.npz"], "big": ["b.npz"]}
    assert result["probe"]["runs"] == 4


def test_the_function_takes_a_list():
    saved(fine=1)
    result = probe(write_graph("g.onnxtxt", "y = Sqrt(x)"), inputs=["fine.npz", {"x": -np.ones((2, 3))}])
    assert [finding["witness"]["shown_by"] for finding in result["findings"]] == [["inputs[1]"]]


def test_a_file_that_does_not_run_is_named():
    graph = write_graph("g.onnxtxt", "i = Cast<to = 7>(x)", "y = GatherElements(x, i)")
    ran = nanlint("probe", graph, *saved(fine=1, far=9))
    assert ran.status == 2
    assert "far.npz: g.onnxtxt:4" in ran.err


def test_the_faults_of_all_files_are_fixed():
    steps = ["e = Exp(x)", "one = Constant<value_float = 1.0>()", "s = Add(e, one)", "soft = Log(s)"]
    graph = write_graph("g.onnxtxt", *steps, "p = Sigmoid(x)", "l = Log(p)", "y = Add(soft, l)")
    assert nanlint("probe", graph, "--fix", *saved(high=200, fine=1, low=-200)).status == 0
    for x in (200.0, 1.0, -200.0):
        (y,) = by_onnxruntime(Path(graph).read_text(), {"x": np.full((2, 3), x, np.float32)})
        np.testing.assert_allclose(y, np.logaddexp(0, x) - np.logaddexp(0, -x), rtol=1e-4)


def test_a_fix_that_harms_another_file_is_not_made():
    """The guard that mends a 0 would change the logarithm of a subnormal."""
    graph = write_graph("g.onnxtxt", "y = Log(x)")
    before, flags = Path(graph).read_text(), saved(zero=0, tiny=1e-44)
    assert nanlint("probe", graph, "--fix", *flags).status == 1
    assert Path(graph).read_text() == before
    assert nanlint("probe", graph, "--fix", *flags[:2]).status == 0


def branching(declared, test, then, otherwise):
    sides = f"then_branch = a () => (float[?] p) {{ {then} }}, "
    sides += f"else_branch = b () => (float[?] q) {{ {otherwise} }}"
    return write_graph("g.onnxtxt", test, f"y = If(c)<{sides}>", inputs=declared, output="float[?] y")


def culprits(graph, *flags):
    return {each["value"] for each in nanlint("probe", graph, "--format", "json", *flags).json["findings"]}


def test_the_guided_search_enters_both_branches():
    pole = "k{0} = Constant<value_float = {1}>() d{0} = Sub(x, k{0}) {0} = Reciprocal(d{0})".format
    graph = branching("float[3] x, bool f", "c = Not(f)", pole("p", 3.25), pole("q", -1.75))
    assert culprits(graph) == {"p", "q"}
    assert culprits(graph, "--range", "f=0:0") == {"p"}


def test_each_branch_is_searched_at_its_own_sizes():
    cached = "kv = Concat<axis = 0>(cache, x) p = Div(kv, mask)"
    graph = branching(
        "float[n] x, float[o] cache, float[t] mask, bool f", "c = Not(f)", cached, "q = Div(x, mask)"
    )
    result = nanlint("probe", graph, "--format", "json", "--witness", "w.npz").json
    assert {finding["value"] for finding in result["findings"]} == {"p", "q"}
    assert not any("did not run" in note for note in result["probe"]["notes"])
    for finding in result["findings"]:
        with np.load(finding["witness"]["file"]) as witness:
            assert not np.isfinite(by_onnxruntime(Path(graph).read_text(), dict(witness))[0]).all()


def test_a_number_that_picks_a_branch_is_searched_at_its_other_values_too():
    pole = "n = Cast<to = 1>(k) three = Constant<value_float = 3.0>() d = Sub(n, three) p = Div(x, d)"
    assert culprits(branching("float[3] x, int64 k", "c = Cast<to = 9>(k)", pole, "q = Neg(x)")) == {"p"}
