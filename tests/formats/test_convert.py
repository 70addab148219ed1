"""`nanlint convert`, against ONNX's own loader and onnxruntime."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support.command import finish, nanlint, start, write_graph
from support.files import CASES
from support.rlx import normal
from support.running import with_header

from nanlint_server.formats import saving

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:The onnxtxt format")]
FEEDS = {"x": normal(2, 300), "c": np.array(True)}
BODY = """
g (float[2,300] x, bool c) => (float[2,300] y) <float[2,1] column = {1, 2}> {
  ["first"] scaled = Mul (x, w)
  y = If (c) <then_branch = t () => (float[2,300] a) { k = Constant <value = float {0}> () s = Add (scaled, k)
                                                       a = Mul (s, column) },
              else_branch = e () => (float[2,300] b) { b = Neg (scaled) }>
}
"""


def model(seed=0):
    proto = onnx.parser.parse_model(with_header(BODY))
    proto.graph.initializer.append(numpy_helper.from_array(normal(300) + seed, "w"))
    proto.graph.node[1].attribute[0].g.node[0].attribute[0].t.CopyFrom(
        numpy_helper.from_array(normal(2, 300))
    )
    return proto


def output_bits(name):
    proto = onnx.load(name)
    onnx.checker.check_model(proto, full_check=True)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, FEEDS)[0].tobytes()


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def convert(*args):
    ran = nanlint("convert", *args)
    assert ran.status == 0, ran.err
    return ran


@pytest.mark.parametrize("external", [False, True])
def test_there_and_back_gives_the_same_bits(external):
    onnx.save(model(), "m.onnx", save_as_external_data=external, location="weights")
    os.mkdir("elsewhere")
    assert convert("m.onnx", "elsewhere/M.ONNXTXT").err == ""
    convert("elsewhere/M.ONNXTXT", "back.onnx")
    text = Path("elsewhere/M.ONNXTXT").read_text()
    assert '\n  float[2, 1] column = {1.0, 2.0},\n  float[300] w = ["location": "M.ONNXTXT.data"' in text
    assert len(text) < 1000
    os.rename("elsewhere/M.ONNXTXT", "elsewhere/m.onnxtxt")
    assert output_bits("m.onnx") == output_bits("elsewhere/m.onnxtxt") == output_bits("back.onnx")
    assert not Path("back.onnx.data").exists()


def test_a_large_binary_keeps_its_weights_outside(monkeypatch):
    monkeypatch.setattr(saving, "INLINE_BYTES", 1000)
    onnx.save(model(), "m.onnx")
    assert "big.onnx.data (2 tensors)" in convert("m.onnx", "big.onnx").out
    assert onnxruntime.InferenceSession("big.onnx").run(None, FEEDS)[0].tobytes() == output_bits("m.onnx")


def test_a_transform_is_applied():
    onnx.save(model(), "m.onnx")
    convert("m.onnx", "m.onnxtxt", "--transform", "legalize")
    assert "Expand" in Path("m.onnxtxt").read_text()
    assert output_bits("m.onnxtxt") == output_bits("m.onnx")


def test_the_weights_of_a_copy_of_the_output_are_left_alone():
    onnx.save(model(), "m.onnx")
    convert("m.onnx", "m.onnxtxt")
    first, before = output_bits("m.onnx"), contents()
    convert("m.onnx", "m.onnxtxt")
    assert contents() == before
    os.rename("m.onnxtxt", "edited.onnxtxt")
    onnx.save(model(seed=1), "m.onnx")
    convert("m.onnx", "m.onnxtxt")
    assert first == output_bits("edited.onnxtxt") != output_bits("m.onnxtxt") == output_bits("m.onnx")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("./m.onnx", "is the input"),
        ("link.onnxtxt", "is the input"),
        ("weights.onnx", "weights"),
        ("m.json", "extension must be"),
        ("absent/m.onnxtxt", "No such file"),
        ("locked.onnxtxt", "read-only"),
    ],
)
def test_a_refusal_changes_no_file(target, message):
    onnx.save(model(), "m.onnx", save_as_external_data=True, location="weights.onnx")
    os.symlink("m.onnx", "link.onnxtxt")
    Path("locked.onnxtxt").touch(0o444)
    before = contents()
    ran = nanlint("convert", "m.onnx", target)
    assert (ran.status, contents()) == (2, before)
    assert message in ran.err


def test_running_out_of_room_for_the_weights_changes_no_file():
    onnx.save(model(), "m.onnx")
    Path("m.onnxtxt").write_text("# my edits")
    before = contents()
    limited = start(
        "convert", "m.onnx", "m.onnxtxt", env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )  # fmt: skip
    ran = finish(limited)
    assert (ran.status, contents()) == (2, before)
    assert "cannot write m.onnxtxt.data" in ran.err


def test_what_text_leaves_out_is_named():
    proto = model()
    proto.graph.node[0].device_configurations.add(configuration_id="two")
    listed = proto.graph.value_info.add(name="list").type.sequence_type.elem_type.tensor_type
    listed.elem_type = 1
    listed.shape.dim.add(dim_value=1, denotation="DATA_BATCH")
    proto.graph.quantization_annotation.add(tensor_name="y")
    proto.training_info.add()
    onnx.save(proto, "m.onnx")
    assert sorted(convert("m.onnx", "m.onnxtxt").err.replace("nanlint: warning: ", "").splitlines()) == [
        "the dim field `denotation` is left out: `list`",
        "the graph field `quantization_annotation` is left out: `g`",
        "the model field `training_info` is left out",
        "the node field `device_configurations` is left out: `first`",
    ]


@pytest.mark.parametrize(
    ("value", "message"),
    [([numpy_helper.from_array(normal(1))], "tensors attribute `a` of `scaled`"), (b"\xff", "not UTF-8")],
)
def test_a_loss_that_would_change_the_model_is_refused(value, message):
    proto = model()
    proto.graph.node[0].attribute.append(helper.make_attribute("a", value))
    onnx.save(proto, "m.onnx")
    ran = nanlint("convert", "m.onnx", "m.onnxtxt")
    assert (ran.status, os.listdir()) == (2, ["m.onnx"])
    assert message in ran.err


def test_a_name_that_is_not_utf8_is_written_with_an_escape():
    Path("m.onnx").write_bytes(
        model().SerializeToString().replace(b"scaled", b"scal\xe9d").replace(b"\x12\x01y", b"\x12\x01\xff")
    )
    convert("m.onnx", "m.onnxtxt")
    assert onnx.load("m.onnxtxt").graph.node[0].output == [r"scal\xe9d"]


def test_a_nan_keeps_its_payload():
    proto, bits = model(), np.uint32([0x7FC00123, 0]).tobytes()
    proto.graph.initializer[0].CopyFrom(helper.make_tensor("column", 1, [2, 1], bits, raw=True))
    onnx.save(proto, "m.onnx")
    convert("m.onnx", "m.onnxtxt")
    assert onnx.load("m.onnxtxt").graph.initializer[0].raw_data == bits


def test_absent_weights_stay_references_and_their_name_stays_free():
    onnx.save(model(), "m.onnx", save_as_external_data=True, location="m.onnxtxt.data")
    os.remove("m.onnxtxt.data")
    assert "absent stay references to it: `w`" in convert("m.onnx", "m.onnxtxt").err
    assert sorted(os.listdir()) == ["m.onnx", "m.onnxtxt", "m.onnxtxt.2.data"]


def test_text_that_does_not_parse_is_refused_with_its_line():
    Path("m.onnxtxt").write_text(with_header(BODY.replace("(x, w)", "(x, 1)")))
    ran = nanlint("convert", "m.onnxtxt", "m.onnx")
    assert ran.status == 2
    assert "m.onnxtxt:4: syntax" in ran.err


def test_rlx_becomes_a_model_that_runs_under_its_input_names():
    convert(CASES / "rlx_broadcast_dynamic_column.rlx", "m.onnx", "--transform", "legalize")
    onnx.checker.check_model("m.onnx", full_check=True)
    a, b = normal(3, 8), normal(3, 1)
    np.testing.assert_array_equal(
        onnxruntime.InferenceSession("m.onnx").run(None, {"a": a, "b": b})[0], a + b
    )


def test_a_constant_that_a_transform_overflows_is_named():
    source = write_graph("a.onnxtxt", "big = Constant<value_float = 1e9>()", "y = Add(x, big)")
    ran = nanlint("convert", source, "half.onnx", "--transform", "f16")
    assert ran.status == 0
    assert "1 constant overflowed float16 to Inf, starting with `big`" in ran.err


@pytest.mark.parametrize("kind", ["TENSORS", "GRAPHS", "TYPE_PROTOS", "SPARSE_TENSORS"])
def test_an_empty_list_survives_text_or_its_loss_is_said(kind):
    model = onnx.parser.parse_model(Path(write_graph("g.onnxtxt", "y = acme.F(x)")).read_text())
    model.graph.node[0].attribute.add(name="a", type=kind)
    onnx.save(model, "m.onnx")
    said = nanlint("convert", "m.onnx", "m.onnxtxt").err
    assert nanlint("convert", "m.onnxtxt", "back.onnx").status == 0
    is_kept = onnx.load("back.onnx").graph.node[0] == model.graph.node[0]
    assert is_kept == (kind != "SPARSE_TENSORS")
    assert said == ("" if is_kept else "nanlint: warning: empty lists of sparse tensors are left out: `y`\n")
