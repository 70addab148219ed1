"""The public Python functions give what the command gives."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.command import nanlint, write_graph

from nanlint_server import check, parity, probe
from nanlint_server.errors import NanlintError

BROKEN = "attention_mask.onnxtxt"


def test_check():
    printed = nanlint("check", ".", "--format", "json", "--precision", "f16", "--ignore", "unused-value").json
    result = check(Path(), precision="f16", ignore="unused-value")
    assert result == printed
    assert check(sorted(Path().iterdir())) == check(".")


def test_check_text():
    (finding,) = check(text=Path("frozen_norm.rlx").read_text())["findings"]
    assert (finding["file"], finding["rule"], finding["line"]) == ("<text>", "non-finite-fold", 5)


def test_parity():
    printed = nanlint(
        "parity", "channel_gate.onnxtxt", "--against", "modulo", "--seed", "3", "--format", "json"
    )
    assert parity("channel_gate.onnxtxt", against="modulo", seed=3) == printed.json
    assert not printed.json["passed"]


def test_probe():
    printed = nanlint("probe", "log_softmax.onnxtxt", "--format", "json")
    assert probe("log_softmax.onnxtxt")["findings"] == printed.json["findings"]
    assert printed.rules == ["reachable-non-finite"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: check(), "needs a path"),
        (lambda: check("absent.rlx"), "cannot read absent.rlx"),
        (lambda: check(Path(BROKEN).read_text()), "`text=`"),
        (lambda: check(3), "not int"),
        (lambda: check(BROKEN, select=["syntaxx"]), "did you mean `syntax`"),
        (lambda: check(BROKEN, ranges={"masc": (0, 1)}), "did you mean `mask`"),
        (lambda: check(BROKEN, ranges={"mask": (1, 0)}), "`mask` is reversed"),
        (lambda: parity(BROKEN, tolerence="exact"), "did you mean `tolerance`"),
        (lambda: probe(BROKEN, budget=-1), "above 0"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(NanlintError, match=words):
        call()


def test_a_bad_setting_is_a_warning():
    Path("nanlint.toml").write_text('precison = "f16"')
    with pytest.warns(UserWarning, match="did you mean `precision`"):
        assert check(BROKEN)["findings"]


def test_the_names_are_lazy_and_no_subpackage_hides_them():
    program = """
import sys, nanlint_server
assert "numpy" not in sys.modules
import nanlint_server.jobs.parity.job, nanlint_server.jobs.probe.job
from nanlint_server import *
for function in check, parity, probe, compare, assert_parity:
    assert callable(function) and function.__name__ in dir(nanlint_server)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_options_may_be_spelled_as_their_flags_are():
    graph = write_graph("g.onnxtxt", "y = Relu(x)", inputs="float[n] x", output="float[n] y")
    result = parity(graph, graph, dim={"n": 9}, range={"x": "-2:-1"}, cosMin=0.5)
    (found,) = result["comparisons"]
    assert (result["dims"], found["tells_nothing"], found["tolerance"]["cos_min"]) == ({"n": 9}, True, 0.5)
