"""Parity on real exports."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.command import nanlint
from support.files import model_path, real_minilm

CHANGED = "/encoder/layer.3/attention/self/Constant_12_output_0"


def save_as_text(model, name):
    onnx.save(model, name, save_as_external_data=True, location=f"{name}.data")
    return name


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_minilm_with_its_weights_passes_and_a_changed_constant_is_named():
    original = save_as_text(onnx.load(real_minilm()), "minilm.onnxtxt")
    ran = nanlint("parity", original, "--format", "json")
    assert (ran.status, ran.json["stand_in_weights"]) == (0, [])
    assert ran.json["comparisons"][0]["ops_checked"] == 637

    model = onnx.load(original, load_external_data=False)
    scale = next(node for node in model.graph.node if node.output[0] == CHANGED).attribute[0].t
    assert numpy_helper.to_array(scale) == np.sqrt(np.float32(32))
    scale.CopyFrom(numpy_helper.from_array(np.float32(8)))
    onnx.save(model, "edited.onnxtxt")
    ran = nanlint("parity", original, "edited.onnxtxt")
    assert ran.status == 1
    assert f"the culprit is `{CHANGED}`" in ran.out.splitlines()[0]
    assert len(ran.out.splitlines()) <= 24


def test_a_legalized_export_keeps_its_bits_on_modulo():
    name = "t5_small_enc_legacy"
    flags = ["--against", "modulo", "--tolerance", "exact", "--format", "json"]
    assert nanlint("parity", model_path(name), *flags).status == 1
    ran = nanlint("parity", model_path(name), "--transform", "legalize", *flags)
    assert ran.status == 0
    assert not ran.json["comparisons"][0]["tells_nothing"]


def test_a_healthy_half_precision_export_survives_fusing():
    ran = nanlint("parity", model_path("distilbert_dynamo_fp16"))
    assert ran.status == 0, ran.out
