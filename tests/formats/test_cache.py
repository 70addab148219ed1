"""The layout of the Hugging Face cache: a model and its weights are links into a folder of blobs."""

import hashlib
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support.command import nanlint
from support.running import with_header

from nanlint_server.formats.files import read_source
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.weights import version_of
from nanlint_server.lint.relinter import Relinter
from nanlint_server.lsp.checker import Checker
from nanlint_server.settings.model import Settings

pytestmark = pytest.mark.usefixtures("folder")
MODEL = Path("snapshots/main/onnx/model.onnx")
DATA = MODEL.with_name("model.onnx_data")
WEIGHT = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
FEEDS = {"x": np.ones((2, 32), np.float32), "gate": np.float32([[1], [2]])}


def link_blob(link, data):
    blob = Path("blobs", hashlib.sha256(data).hexdigest())
    for each in blob, link:
        each.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(data)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(blob, link.parent))


@pytest.fixture(autouse=True)
def cache(folder):
    body = "g (float[2,32] x, float[2,1] gate) => (float[2,32] y) { p = MatMul(x, w) y = Mul(p, gate) }"
    model = onnx.parser.parse_model(with_header(body))
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], DATA.name)
    weight.ClearField("raw_data")
    link_blob(MODEL, model.SerializeToString())
    link_blob(DATA, WEIGHT.tobytes())


def run(path):
    return onnxruntime.InferenceSession(str(path)).run(None, FEEDS)[0]


def blobs():
    return {path: path.read_bytes() for path in Path("blobs").iterdir()}


def test_every_command_reads_the_weights():
    expected = FEEDS["x"] @ WEIGHT * FEEDS["gate"]
    ran = nanlint("check", "snapshots", "--format", "json")
    assert (ran.status, ran.json["files"][0]["missing_weights"]) == (0, 0)
    assert nanlint("probe", MODEL, "--format", "json").json["probe"]["stand_in_weights"] == 0
    for command in ("convert", MODEL, "m.onnxtxt"), ("convert", "m.onnxtxt", "m.onnx"):
        assert nanlint(*command).status == 0
    np.testing.assert_allclose(run("m.onnx"), expected, atol=1e-5)
    assert nanlint("parity", MODEL, "m.onnxtxt", "--against", "onnxruntime").status == 0
    assert nanlint("halve", MODEL, "half.onnx", "--range", "x=-1:1", "--range", "gate=0:2").status == 0
    np.testing.assert_allclose(run("half.onnx"), expected, atol=0.05)


@pytest.mark.parametrize("command", [["check"], ["parity"], ["probe"], ["halve"], ["convert", "out.onnx"]])
@pytest.mark.parametrize("fault", ["the weights lead elsewhere", "the model is no link"])
def test_any_other_link_is_refused(command, fault):
    if fault == "the model is no link":
        os.replace(MODEL.resolve(), MODEL)
    else:
        os.replace(DATA.resolve(), "elsewhere")
        DATA.unlink()
        DATA.symlink_to(Path("elsewhere").resolve())
    ran = nanlint(command[0], MODEL, *command[1:])
    assert (ran.status, "through a symbolic link" in ran.out + ran.err) == (2, True)


def test_a_refused_link_is_forgotten_once_the_file_takes_its_place():
    os.replace(DATA.resolve(), "elsewhere")
    DATA.unlink()
    DATA.symlink_to(Path("elsewhere").resolve())
    linter = Relinter()
    assert "bad-weights" in [each.rule for each in linter.lint(read_source(MODEL), Settings()).findings]
    os.replace("elsewhere", DATA)
    report = linter.lint(read_source(MODEL), Settings())
    assert "bad-weights" not in [each.rule for each in report.findings] and not report.missing_weights


def test_a_watcher_sees_a_link_that_is_pointed_at_new_weights():
    linter = Relinter()
    rules = [each.rule for each in linter.lint(read_source(MODEL), Settings()).findings]
    versions = {path: version_of(path) for path in linter.weights.sought}
    link_blob(DATA, (WEIGHT * np.nan).tobytes())
    assert versions != {path: version_of(path) for path in versions}
    now = [each.rule for each in linter.lint(read_source(MODEL), Settings()).findings]
    assert set(now) - set(rules) == {"non-finite-literal"}


def test_the_server_finds_the_weights_of_the_opened_text():
    text = nanlint("buffer", "open", MODEL).json["text"]
    report = Checker(ONNX_TEXT, MODEL.absolute()).check(text, Settings(), lambda: False)
    assert ([each.rule for each in report.findings], report.missing_weights) == (
        ["broadcast-needs-expand"],
        0,
    )


def test_no_blob_is_written_over():
    before, opened = blobs(), nanlint("buffer", "open", MODEL).json
    assert (opened["writable"], "save it in another folder" in opened["warnings"][0]) == (False, True)
    text = opened["text"].replace("= Mul", "= Add").encode()
    assert nanlint("buffer", "save", "mine.onnx", "--origin", MODEL, stdin=text).status == 0
    np.testing.assert_allclose(run("mine.onnx"), FEEDS["x"] @ WEIGHT + FEEDS["gate"], atol=1e-5)
    for command in (
        ("buffer", "save", MODEL),
        ("convert", "mine.onnx", MODEL),
        ("check", "--fix", MODEL),
    ):
        ran = nanlint(*command, stdin=text)
        assert (ran.status, "lies in a cache" in ran.err) == (2, True)
    assert (blobs(), MODEL.is_symlink()) == (before, True)


def test_the_report_advises_fixing_a_copy_and_that_works():
    report = nanlint("check", MODEL).out
    assert "fix a copy" in report and "`--fix` applies" not in report
    nanlint("convert", MODEL, "copy.onnx")
    assert nanlint("check", "copy.onnx", "--fix", "--fail-on", "warning").status == 0
    np.testing.assert_allclose(run("copy.onnx"), FEEDS["x"] @ WEIGHT * FEEDS["gate"], atol=1e-5)
