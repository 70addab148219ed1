"""Runs each client's own sessions in the real editor. What they save is judged by onnx and onnxruntime."""

import shutil
import subprocess

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper
from support.exported import BAD_TRIU, export
from support.files import CASES, ROOT, model_path, real_minilm

TOKENS = {
    "input_ids": np.array([[101, 7592, 2088, 102, 0, 0]]),
    "attention_mask": np.array([[1, 1, 1, 1, 0, 0]]),
    "token_type_ids": np.zeros((1, 6), np.int64),
}
DENSE = """
    <ir_version: 10, opset_import: ["": 18]>
    dense (float[2, 64] x) => (float[2, 64] y) { product = MatMul(x, w) y = Relu(product) }
"""


def run(command, environment, folder):
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def models(editors, tmp_path):
    """The user's folder. A session copies what it has saved along the way into `kept`, beside it."""
    folder = tmp_path / "models"
    folder.mkdir()
    (tmp_path / "kept").mkdir()
    editors |= {"NANLINT_MODELS": str(folder), "NANLINT_KEPT": str(tmp_path / "kept")}
    shutil.copyfile(real_minilm(), folder / "minilm.onnx")
    gate = onnx.parser.parse_model((CASES / "gate_over_middle_axis.onnxtxt").read_text())
    (folder / "GATE.ONNX").write_bytes(gate.SerializeToString())
    dense = onnx.parser.parse_model(DENSE)
    weight = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    dense.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(dense, folder / "dense.onnx")
    export(folder / "exported.onnx", BAD_TRIU, folder / "net.py", recorded="/home/ci/build/net.py")
    return folder


def output_of(path, feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


def weights_of(model):
    return {each.name: (each.dims, numpy_helper.to_array(each).tobytes()) for each in model.graph.initializer}


def nodes_of(model):
    def value_of(attribute):
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return value.data_type, value.dims, numpy_helper.to_array(value).tobytes()
        return value

    return [
        (node.name, node.op_type, node.input, node.output, {a.name: value_of(a) for a in node.attribute})
        for node in model.graph.node
    ]


def check_minilm(kept):
    original, untouched = onnx.load(real_minilm()), onnx.load(kept / "untouched.onnx")
    assert nodes_of(untouched) == nodes_of(original)
    assert (untouched.graph.input, untouched.graph.output) == (original.graph.input, original.graph.output)
    for saved in (untouched, onnx.load(kept / "mended.onnx")):
        assert weights_of(original).items() <= weights_of(saved).items()
    assert len(untouched.graph.initializer) == len(original.graph.initializer)
    assert np.isnan(output_of(kept / "faulty.onnx", TOKENS)).any()
    expected = output_of(real_minilm(), TOKENS)
    np.testing.assert_allclose(output_of(kept / "mended.onnx", TOKENS), expected, atol=1e-5)


def check_folder(folder, copies, others):
    """It holds just these files, and each copy of the dense model computes the same."""
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    given = {"minilm.onnx", "GATE.ONNX", "dense.onnx", "exported.onnx", "net.py"}
    assert found == {*given, "cut.onnx", *copies, *others}
    feeds = {"x": np.ones((2, 64), np.float32)}
    for copy in copies:
        np.testing.assert_array_equal(
            output_of(folder / copy, feeds), output_of(folder / "dense.onnx", feeds)
        )


def run_neovim(script, editors, folder):
    # Installed as a package, as the manual says.
    shutil.copytree(ROOT / "client-nvim", folder.parent / ".local/share/nvim/site/pack/nanlint/start/nanlint")
    command = [
        "nvim",
        "--headless",
        "-n",
        "-i",
        "NONE",
        "-u",
        "NORC",
        "-l",
        ROOT / "client-nvim/test" / script,
    ]
    assert "every step passed" in run(command, editors, folder)


def run_node(name, editors):
    command = ["node", "--experimental-strip-types", "--test", "--test-reporter=tap", f"test/{name}.test.mjs"]
    assert "# fail 0" in run(command, editors, ROOT / "client-vscode")


def test_texts_in_neovim(editors, tmp_path):
    run_neovim("texts.lua", editors, shutil.copytree(CASES, tmp_path / "cases"))


def test_neovim_finds_a_tool_that_is_not_on_path(editors, tmp_path):
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/nanlint").symlink_to(editors.pop("NANLINT_PROGRAM"))
    run_neovim("locate.lua", editors, shutil.copytree(CASES, tmp_path / "cases"))


def test_colours_in_neovim(editors, tmp_path):
    (tmp_path / "empty").mkdir()
    run_neovim("colours.lua", editors, tmp_path / "empty")


def test_models_in_neovim(editors, models):
    run_neovim("models.lua", editors, models)
    check_minilm(models.parent / "kept")
    texts = [f"out/{name}.onnxtxt{ending}" for name in ("text", "renamed") for ending in ("", ".data")]
    check_folder(
        models,
        ["out/copy.onnx", "out/text.onnx", "from_text.onnx", "saved_as.onnx"],
        ["out/renamed.onnx", "unfinished.onnxtxt", "new.onnx", *texts],
    )


@pytest.mark.parametrize("name", ["locate", "grammars"])
def test_parts_of_vscode(editors, name):
    run_node(name, editors)


def test_texts_in_vscode(editors):
    run_node("texts", editors | {"NANLINT_LARGE": str(model_path("smollm2_135m_legacy_sdpa"))})


def test_models_in_vscode(editors, models):
    run_node("models", editors)
    check_minilm(models.parent / "kept")
    check_folder(
        models,
        ["out/copy.onnx", "out/text.onnx", "from_text.onnx"],
        ["out/text.onnxtxt", "out/text.onnxtxt.data", "unfinished.onnxtxt", "new.onnx"],
    )
