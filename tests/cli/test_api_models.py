"""The public functions take an `onnx.ModelProto`, give what they give for its file, and leave it as it is."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support.running import with_header

from nanlint_server import check, compare, halve, parity, probe
from nanlint_server.errors import NanlintError

SIDE = 300
RANGES = {"x": (-1, 1)}


@pytest.fixture
def model(folder, monkeypatch):
    """It has a large tensor as an initializer, and one as a constant in a branch."""
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "scratch"))
    shape = f"float[2,{SIDE}]"
    branches = f"then_branch = a () => ({shape} t) {{ t = MatMul(p, v) }}, "
    branches += f"else_branch = b () => ({shape} e) {{ e = Neg(p) }}"
    body = f"g ({shape} x, bool c) => ({shape} y) {{ p = MatMul(x, w) y = If(c) <{branches}> }}"
    made = onnx.parser.parse_model(with_header(body))
    w, v = np.random.default_rng(0).normal(size=(2, SIDE, SIDE)).astype(np.float32) / 20
    made.graph.initializer.append(numpy_helper.from_array(w, "w"))
    constant = helper.make_node("Constant", [], ["v"], value=numpy_helper.from_array(v))
    made.graph.node[1].attribute[0].g.node.insert(0, constant)
    return made


def as_for(name, result):
    return json.loads(json.dumps(result).replace("m.onnx", name))


def test_each_function_gives_what_it_gives_for_the_file(model):
    onnx.save(model, "m.onnx")
    assert check(model, precision="f16") == as_for("<model>", check("m.onnx", precision="f16"))
    assert parity(model, transform="f16") == as_for("<model>", parity("m.onnx", transform="f16"))
    assert halve(model, ranges=RANGES) == as_for("<model>", halve("m.onnx", ranges=RANGES))
    for pair in (model, "m.onnx"), ("m.onnx", model):
        assert parity(*pair, tolerance="exact")["passed"]
    assert model.SerializeToString() == Path("m.onnx").read_bytes()
    assert os.listdir("scratch") == []


def test_faults_are_found_and_each_model_is_named(model):
    faulty = onnx.parser.parse_model(Path("attention_mask.onnxtxt").read_text())
    result = check([model, faulty], "classifier.onnxtxt")
    assert [each["file"] for each in result["files"]] == ["classifier.onnxtxt", "<model 1>", "<model 2>"]
    assert {each["file"] for each in result["findings"] if each["severity"] == "error"} == {"<model 2>"}
    other = onnx.ModelProto.FromString(model.SerializeToString())
    other.graph.initializer[0].raw_data = other.graph.initializer[0].raw_data[4:] + bytes(4)
    result = parity(model, other)
    assert not result["passed"] and "<first model> against <second model>" in json.dumps(result)


def test_the_settings_of_the_working_folder_apply():
    graph = onnx.parser.parse_model(Path("log_softmax.onnxtxt").read_text())
    Path("nanlint.toml").write_text("[ranges]\nlogits = [-100, 100]")
    assert [(each["file"], each["value"]) for each in probe(graph)["findings"]] == [("<model>", "out")]


def test_halve_gives_a_model_back(model):
    result = halve(model, ranges=RANGES)
    onnx.checker.check_model(result.model, full_check=True)
    assert (result["output"], result.model.ByteSize() < 0.6 * model.ByteSize()) == (None, True)
    feeds = {"x": np.ones((2, SIDE), np.float32), "c": np.array(True)}
    sessions = (onnxruntime.InferenceSession(each.SerializeToString()) for each in (model, result.model))
    np.testing.assert_allclose(*(each.run(None, feeds)[0] for each in sessions), atol=0.01)
    written = halve(model, "half.onnx", ranges=RANGES)
    assert (written["output"], written.model, onnx.load("half.onnx")) == ("half.onnx", None, result.model)


def test_external_data_that_is_not_loaded_is_missing_and_said_to_be(model):
    onnx.external_data_helper.convert_model_to_external_data(model, location="m.data")
    assert check(model)["files"][0]["missing_weights"] == 0
    onnx.save(model, "m.onnx")  # which takes the elements out of the caller's model
    with pytest.warns(UserWarning, match="<model> lacks 1 weight") as warned:
        assert check(model)["files"][0]["missing_weights"] == 1
        with pytest.raises(NanlintError, match=r"absent.*load_external_data_for_model"):
            halve(model)
    assert [each.filename for each in warned] == [__file__] * 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: check(onnx.ModelProto()), "<model> is empty"),
        (lambda model: parity(model, onnx.ModelProto(ir_version=9)), "<second model> holds no graph"),
        (lambda model: probe(model.graph), "`onnx.ModelProto`, not GraphProto"),
        (lambda model: halve(model, model), "path of a file, not ModelProto"),
        (lambda model: compare(model, model), r"`parity\(a, b\)` compares two models"),
    ],
)
def test_bad_arguments(call, words, model):
    with pytest.raises(NanlintError, match=words):
        call(model)
    assert os.listdir("scratch") == []
