"""ONNX's protobuf text and JSON, as `onnx.save` writes them and `onnx.load` reads them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support.command import environment, nanlint
from support.files import ROOT
from support.running import with_header

from nanlint_server import limits

pytestmark = pytest.mark.usefixtures("folder")
FAULTY = onnx.parser.parse_model((ROOT / "examples/attention_mask.onnxtxt").read_text())
GATED = (
    "g (float[2,3] x, float[2,1] gate) => (float[2,3] y) <float b = {0.1}> { q = Mul(x, gate) y = Add(q, b) }"
)


def spelt(model, format):
    return onnx.serialization.registry.get(format).serialize_proto(model).decode()


def findings(*args, **options):
    ran = nanlint("check", *args, "--format", "json", **options)
    return [each | {"file": ""} for each in ran.json["findings"]]


@pytest.mark.parametrize("extension", [".textproto", ".txtpb", ".pbtxt", ".prototxt", ".json", ".onnxjson"])
def test_it_reads_as_the_binary_does_however_it_was_saved(extension):
    onnx.save(FAULTY, "m.onnx")
    text, expected = spelt(FAULTY, "json" if "json" in extension else "textproto"), findings("m.onnx")
    assert "error" in [each["severity"] for each in expected]
    for name, end, encoding in (
        ("m" + extension, "\n", "utf-8-sig"),
        ("M" + extension.upper(), "\r\n", "utf-16"),
    ):
        Path(name).write_bytes(data := text.replace("\n", end).encode(encoding))
        assert findings(name) == findings("-", stdin=data) == expected


@pytest.mark.parametrize("name", ["m.textproto", "m.onnxjson"])
def test_every_command_reads_it_and_writes_it(name):
    model = onnx.parser.parse_model(with_header(GATED))
    onnx.save(model, name)
    assert (
        nanlint("convert", name, "m.onnx").status == nanlint("convert", "m.onnx", f"back.{name}").status == 0
    )
    assert onnx.load(f"back.{name}") == onnx.load("m.onnx")
    assert nanlint("parity", name, "m.onnx", "--tolerance", "exact").status == 0
    assert nanlint("probe", name).status == 0
    assert nanlint("halve", name, f"half.{name}", "--range", "x=0:1", "--range", "gate=0:1").status == 0
    feeds = {"x": np.ones((2, 3), np.float32), "gate": np.ones((2, 1), np.float32)}
    half = onnxruntime.InferenceSession(onnx.load(f"half.{name}").SerializeToString())
    np.testing.assert_allclose(half.run(None, feeds)[0], 1.1, 1e-3)


def test_large_weights_are_written_beside_it():
    model = onnx.parser.parse_model(with_header("g (float[1] x) => (float[N] y) { y = Mul(x, w) }"))
    model.graph.initializer.append(numpy_helper.from_array(np.arange(2**20, dtype=np.float32), "w"))
    onnx.save(model, "m.onnx")
    assert "m.textproto.data" in nanlint("convert", "m.onnx", "m.textproto").out
    assert onnx.load("m.textproto").graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
    assert nanlint("parity", "m.onnx", "m.textproto", "--tolerance", "exact").status == 0


@pytest.mark.parametrize(("name", "format"), [("m.pbtxt", "textproto"), ("m.onnxjson", "json")])
def test_a_fix_keeps_the_format_and_its_diff_is_a_patch(name, format):
    model = onnx.parser.parse_model(with_header(GATED))
    model.doc_string = "no # comment"
    onnx.save(model, "m.onnx")
    for path in name, f"patched.{name}":
        Path(path).write_bytes(spelt(model, format).replace("\n", "\r\n").encode("utf-8-sig"))
    subprocess.run(
        ["patch", "--binary", "-sp0"], input=nanlint("check", f"patched.{name}", "--diff").data, check=True
    )
    assert "Fixed 2 findings in 2 files" in nanlint("check", "m.onnx", name, "--fix").out
    expected = spelt(onnx.load("m.onnx"), format).replace("\n", "\r\n").encode("utf-8-sig")
    assert Path(name).read_bytes() == Path(f"patched.{name}").read_bytes() == expected


def test_a_fix_does_not_cost_a_file_its_comments():
    text = "# by hand\r" + spelt(onnx.parser.parse_model(with_header(GATED)), "textproto").replace("\n", "\r")
    Path("m.textproto").write_bytes(text.encode())
    ran = nanlint("check", "m.textproto", "--fix")
    assert (ran.status, "without its comments" in ran.err) == (2, True)
    assert Path("m.textproto").read_bytes() == text.encode()


OTHERS = {
    "package.json": ('{"name": "app"}', 'has no field named "name"'),
    "frozen.pbtxt": (
        'node {\n  name: "x"\n  op: "Placeholder"\n}',
        '1:1: Message type "onnx.ModelProto" has no',
    ),
    "caffe.prototxt": ('name: "LeNet"\nlayer { name: "data" }', 'has no field named "name"'),
    "cut.textproto": ('graph { name: "' + "x" * 9999, "1:15: String missing ending quote"),
    "cut.json": (spelt(FAULTY, "json")[:200], "Failed to load JSON"),
    "deep.txtpb": ("graph {" + "node { attribute { g {" * 2000, "nests too deeply"),
    "empty.json": ("", "is empty"),
    "none.json": ('{"ir_version": "9"}', "holds no graph"),
    "pointer.json": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
}


def test_other_files_are_left_out_of_a_search_refused_by_name_and_never_replaced():
    onnx.save(FAULTY, "m.onnxjson")
    for name, (text, cause) in OTHERS.items():
        Path(name).write_text(text)
        ran = nanlint("check", name)
        assert (ran.status, cause in ran.err, name in ran.err, len(ran.err) < 350) == (2, True, True, True), (
            ran.err
        )
    ran = nanlint("check", ".", "--format", "json")
    assert (ran.status, [each["file"] for each in ran.json["files"]]) == (1, ["m.onnxjson"])
    assert nanlint("convert", "m.onnxjson", "new.json").status == 0
    assert "only a model is replaced" in nanlint("convert", "m.onnxjson", "package.json").err
    assert Path("package.json").read_text() == OTHERS["package.json"][0]


def test_protobuf_text_past_its_limit_is_refused():
    Path("m.textproto").write_text("ir_version: 9\ngraph { name: 'g' }" + " " * limits.PROTOBUF_TEXT_BYTES)
    assert "larger than 16 MiB" in nanlint("check", "m.textproto").err


def test_onnx_is_imported_only_for_these_formats():
    onnx.save(FAULTY, "m.onnx")
    program = (
        "import sys; from nanlint_server.cli import main; main(['check', 'm.onnx', '--fix']);"
        "assert 'onnx' not in sys.modules"
    )
    size = os.path.getsize("m.onnx")
    subprocess.run([sys.executable, "-c", program], env=environment(), check=True)
    assert os.path.getsize("m.onnx") > size


def test_a_search_finds_a_model_in_protobuf_text():
    Path("m.PBTXT").write_text("# exported\n" + spelt(FAULTY, "textproto"), "utf-16")
    Path("frozen.pbtxt").write_text(OTHERS["frozen.pbtxt"][0])
    assert [each["file"] for each in nanlint("check", "--format", "json").json["files"]] == ["m.PBTXT"]


@pytest.mark.parametrize("name", ["m.onnxjson", "m.textproto"])
def test_the_largest_float_is_read_and_written(name):
    largest = float(np.finfo(np.float32).max)
    statements = f"c = Constant <value_float = {largest!r}> () q = Mul(x, gate) r = Min(q, c) y = Max(r, b)"
    model = onnx.parser.parse_model(
        with_header(GATED.replace("0.1", repr(-largest)).partition(" { q")[0] + f"{{ {statements} }}")
    )
    onnx.save(model, name)
    assert "Fixed 1 finding" in nanlint("check", name, "--fix").out
    fixed = onnx.load(name)
    assert (fixed.graph.node[0], fixed.graph.initializer[0]) == (
        model.graph.node[0],
        model.graph.initializer[0],
    )


def test_a_comment_that_would_be_a_setting_is_not_passed_over_in_silence():
    Path("m.textproto").write_text("# nanlint: ignore-file always-non-finite\n" + spelt(FAULTY, "textproto"))
    assert {"bad-setting", "always-non-finite"} <= {each["rule"] for each in findings("m.textproto")}
    assert "ignore-file always-non-finite" in nanlint("convert", "m.textproto", "m.onnxtxt").err
