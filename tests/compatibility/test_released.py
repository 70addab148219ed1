"""What commit 8160b5d offered still holds, and what it wrote still opens. `record.py` asked that commit."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import offered
from support.command import nanlint

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "offered.json").read_text())


@pytest.fixture(autouse=True)
def among_stored_files(tmp_path, monkeypatch):
    shutil.copytree(HERE / "stored", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def lost(before, now):
    return sorted(set(before) - set(now))


@pytest.mark.parametrize(
    ("kind", "subject"),
    [
        (kind, each)
        for kind in ("flags", "parameters", "command_run", "function_call")
        for each in RELEASED[kind]
    ],
    ids=lambda value: value[:60],
)
def test_nothing_is_taken_away(kind, subject):
    assert lost(RELEASED[kind][subject], getattr(offered, kind)(subject)) == []


def test_the_server_answers_as_it_did():
    options, commands, before = RELEASED["server"].values()
    now = offered.server(options, commands)
    missing = {method: lost(lines, offered.outline(now[method])) for method, lines in before.items()}
    assert {method: lines for method, lines in missing.items() if lines} == {}


@pytest.mark.parametrize("graph", RELEASED["findings"])
def test_settings_and_comments_choose_the_same_findings(graph):
    assert offered.findings(graph) == RELEASED["findings"][graph] != []
    bare = Path("bare" + Path(graph).suffix)
    bare.write_text(Path(graph).read_text().replace("nanlint:", ""))
    assert offered.findings(bare) != RELEASED["findings"][graph]


@pytest.mark.parametrize("name", ["linear.onnxtxt", "linear.onnx"])
def test_a_converted_model_opens_whole(name):
    ran = nanlint("convert", f"written/{name}", "again.onnx")
    assert (ran.status, ran.err) == (0, "")
    assert onnx.load("again.onnx").graph.node[0].name == "/fc/MatMul"
    (y,) = onnxruntime.InferenceSession("again.onnx").run(["y"], {"x:0": np.eye(40, dtype=np.float32)})
    assert np.array_equal(y, np.arange(1600, dtype=np.float32).reshape(40, 40) / 7 + np.float32(0.1))


def test_a_witness_still_shows_its_fault():
    ran = nanlint("probe", "hidden.onnxtxt", "--inputs", "written/witness.npz", "--format", "json")
    assert (ran.status, [finding["value"] for finding in ran.json["findings"]]) == (1, ["y"])
    assert nanlint("convert", "hidden.onnxtxt", "hidden.onnx").status == 0
    (y,) = onnxruntime.InferenceSession("hidden.onnx").run(None, dict(np.load("written/witness.npz")))
    assert not np.isfinite(y).all()
