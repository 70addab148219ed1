"""A classifier's maps, on every engine."""

from itertools import product

import numpy as np
import onnx
import pytest
from support.command import nanlint
from support.running import by_onnxruntime

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.registry import ENGINES, get_engine
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.ir import dtypes

LABELS = {"int64": "classlabels_int64s = [7, 2, 4]", "string": 'classlabels_strings = ["b", "é", "a"]'}
FEEDS = {"x": np.array([[1, 2, 3], [4, 5, 6]], "f")}


def classifier(key, op="Softmax"):
    return f"""<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 1]>
    g (float[2,3] x) => (seq(map({key}, float)) y) {{
      p = {op}(x) y = ai.onnx.ml.ZipMap<{LABELS[key]}>(p) }}"""


@pytest.mark.parametrize("key", LABELS)
def test_a_map_keeps_its_keys(key):
    text = classifier(key, "Neg")
    engines = [*map(get_engine, ENGINES), NumpyEngine({dtypes.FLOAT: dtypes.FLOAT16})]
    for engine in engines:
        (found,) = engine.run(from_proto(onnx.parser.parse_model(text)), FEEDS)
        maps = [dict(zip(row.labels, row.tolist(), strict=True)) for row in found]
        assert maps == by_onnxruntime(text, FEEDS)[0]


@pytest.mark.parametrize("key", LABELS)
def test_every_pair_of_engines_compares_maps(key):
    for first, second in product((*ENGINES, "onnxruntime:cpu"), repeat=2):
        ran = nanlint("parity", "-", "--engine", first, "--against", second, stdin=classifier(key).encode())
        assert (ran.status, ran.err) == (0, "")


def test_probe_sees_a_nan_in_a_map():
    ran = nanlint("probe", "-", "--format", "json", stdin=classifier("string", "Log").encode())
    assert [finding["value"] for finding in ran.json["findings"]] == ["p"]
