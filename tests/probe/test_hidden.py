"""A fault that a setting or a comment hides is no good news."""

from pathlib import Path

import numpy as np
import pytest
from support.command import nanlint
from support.editing import onnx

import nanlint_server

RULE = "reachable-non-finite"
LOG = onnx("  y = Log(x)")
IGNORED = onnx(f"  y = Log(x)  # nanlint: ignore {RULE}")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text):
    Path("g.onnxtxt").write_text(text)
    return "g.onnxtxt"


@pytest.mark.parametrize(
    ("text", "settings", "hider"),
    [
        (LOG, f'ignore = ["{RULE}"]', "the setting `ignore`"),
        (LOG, 'select = ["unused-value"]', "the setting `select`"),
        (LOG, f'[severity]\n{RULE} = "off"', "the setting `severity`"),
        (IGNORED, "", "an `ignore` comment"),
        (f"{LOG}# nanlint: ignore-file {RULE}\n", "", "an `ignore-file` comment"),
    ],
    ids=["ignore", "select", "severity", "comment", "file comment"],
)
def test_the_verdict_names_the_fault_and_what_hides_it(text, settings, hider):
    Path("nanlint.toml").write_text(settings)
    ran = nanlint("probe", written(text))
    assert (ran.status, "No NaN" in ran.out) == (0, False)
    assert ran.out.startswith("Found 1 fault in ")
    assert f"at `y`, hidden by {hider}\n" in ran.out
    result = nanlint_server.probe("g.onnxtxt")
    assert result["findings"] == []
    assert result["probe"]["hidden"] == [{"value": "y", "op": "Log", "line": 4, "by": hider}]


def test_a_hidden_fault_is_counted_beside_a_finding():
    body = f"  y = Log(x)  # nanlint: ignore {RULE}\n  z = Sqrt(x)"
    ran = nanlint("probe", written(onnx(body, outputs="float[2,3] y, float[2,3] z")))
    assert (ran.status, "at `z`; 1 more hidden by an `ignore` comment" in ran.out) == (1, True)


def test_fixing_and_given_inputs_give_no_good_news_either():
    np.savez("in.npz", x=np.zeros((2, 3), np.float32))
    for flags in (["--fix"], ["--diff"], ["--inputs", "in.npz"]):
        ran = nanlint("probe", written(IGNORED), *flags)
        assert "Found 1 fault" in ran.out + ran.err
        assert "Nothing to fix." not in ran.out + ran.err


def test_a_hidden_fault_does_not_end_the_search_for_others():
    # No bound decides the root, and no input spoils it.
    body = f"  y = Log(x)  # nanlint: ignore {RULE}\n  size = Abs(x)\n  gap = Sub(size, x)\n  z = Sqrt(gap)"
    graph = written(onnx(body, outputs="float[2,3] y, float[2,3] z"))
    found = nanlint("probe", graph, "--budget", "3", "--format", "json").json["probe"]
    assert (len(found["hidden"]), found["ending"]) == (1, "budget")


def test_a_hidden_limit_is_counted():
    ran = nanlint("probe", written(IGNORED.replace("Log", "Exp")))
    assert "hide 1 limit past the assumed ranges" in ran.out


def test_a_fault_that_check_reports_too_is_still_a_finding():
    graph = written("# nanlint: range x -2 -1\n" + LOG)
    assert (nanlint("check", graph).status, nanlint("probe", graph).status) == (1, 1)


def test_parity_that_rests_on_equal_nans_says_so_in_its_verdict():
    ran = nanlint("parity", written(LOG), "--range", "x=-1:1", "--against", "modulo")
    assert ran.out.startswith("PASS numpy against modulo, but an output holds NaN or Inf on both sides")
