"""Real binaries, and binaries against their text."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.command import nanlint
from support.files import CASES, real_minilm

pytestmark = pytest.mark.usefixtures("folder")
LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def findings(name):
    return nanlint("check", name, "--format", "json").json["findings"]


def verdicts(name):
    """The findings without what only text has: places, and so an order among initializers."""
    return sorted(
        (found["rule"], found["severity"], found["value"], sorted(step["value"] for step in found["path"]))
        for found in findings(name)
    )


def errors(name):
    return [found for found in findings(name) if found["severity"] == "error"]


def test_the_networks_inside_onnx_get_no_error():
    assert len(LIGHT) == 9
    assert [errors(path) for path in LIGHT] == [[]] * 9


def test_a_binary_and_its_text_get_the_same_findings():
    seen = 0
    for case in sorted(CASES.glob("*.onnxtxt")):
        Path("m.onnxtxt").write_text(case.read_text().replace("# nanlint:", "#"))
        onnx.save(onnx.parser.parse_model(case.read_text()), "m.onnx")
        assert nanlint("convert", "m.onnx", "converted.onnxtxt").status == 0
        expected = verdicts("m.onnxtxt")
        assert verdicts("m.onnx") == verdicts("converted.onnxtxt") == expected, case.name
        seen += len(expected)
    assert seen > 20


def test_minilm_is_healthy_and_survives_the_round_trip():
    original = real_minilm()
    assert errors(original) == []
    assert nanlint("convert", original, "m.onnxtxt").status == 0
    assert verdicts("m.onnxtxt") == verdicts(original)
    assert nanlint("convert", "m.onnxtxt", "back.onnx").status == 0
    tokens = np.random.default_rng(0).integers(0, 30000, (2, 9))
    feeds = {"input_ids": tokens, "attention_mask": tokens % 5 > 0, "token_type_ids": tokens % 2}
    feeds = {name: values.astype(np.int64) for name, values in feeds.items()}
    before, after = (
        onnxruntime.InferenceSession(path).run(None, feeds)[0] for path in (original, "back.onnx")
    )
    assert before.tobytes() == after.tobytes()


def test_a_nan_in_one_minilm_weight_is_found_by_name_and_index():
    proto = onnx.load(real_minilm())
    weight = next(tensor for tensor in proto.graph.initializer if tensor.dims == [384, 1536])
    values = onnx.numpy_helper.to_array(weight).copy()
    values[17, 1001] = np.nan
    weight.raw_data = values.tobytes()
    onnx.save(proto, "m.onnx")
    (found,) = errors("m.onnx")
    assert (found["rule"], found["value"], found["line"]) == ("non-finite-literal", weight.name, None)
    assert "[17,1001]" in found["message"].replace(", ", ",")


@pytest.mark.parametrize(
    ("elements", "raw"),
    [
        (np.float32([1, 2]), True),
        (np.float32([0.1, -np.inf]), False),
        (np.int8([-128, 127]), False),
        (np.uint8([0, 255]), False),
        (np.int32([-(2**31), 7]), False),
        (np.int64([2**63 - 1, -3]), False),
    ],
)
def test_a_binary_is_read_without_importing_onnx_and_its_classes_stay_the_same(tmp_path, elements, raw):
    dtype = onnx.helper.np_dtype_to_tensor_dtype(elements.dtype)
    weight = onnx.helper.make_tensor("w", dtype, [2], elements, raw)
    output = onnx.helper.make_tensor_value_info("w", dtype, [2])
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [output], [weight])), tmp_path / "g.onnx"
    )
    program = """
import sys
from nanlint_server.formats.files import read_source
from nanlint_server.formats.onnx_binary.messages import ModelProto
weight = read_source("g.onnx").parse().models[0].graph.initializers["w"].array()
print(weight.dtype, weight.tolist(), "onnx" in sys.modules)
import onnx
print(onnx.ModelProto is ModelProto, onnx.load("g.onnx").graph.name)
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == f"{elements.dtype} {elements.tolist()} False\nTrue g\n", ran.stderr
