"""`nanlint.halve`."""

import numpy as np
import onnx as onnx_package
import pytest
from support.command import nanlint
from support.editing import onnx
from support.lsp_client import Client, ServerError

HALVE = "nanlint.halve"
FAILED = -32803
# The square needs float32, and the product with the weights does not.
NORM = "# nanlint: range x -1000 1000\n" + onnx(
    """  square = Mul(x, x)
  mean = ReduceMean(square, last)
  guarded = Add(mean, eps)
  root = Sqrt(guarded)
  normed = Div(x, root)
  y = MatMul(normed, w)""",
    values='int64[1] last = {-1}, float eps = {1e-6}, float[3,3] w = ["location": "w.bin"]',
)


@pytest.fixture(autouse=True)
def weights(tmp_path):
    np.linspace(-1, 2, 9, dtype=np.float32).tofile(tmp_path / "w.bin")


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_without_an_output_only_the_plan_comes(client, opened, tmp_path):
    assert HALVE in client.capabilities["executeCommandProvider"]["commands"]
    result = opened(NORM).execute(HALVE)
    assert (result["passed"], result["output"]) == (True, None)
    assert "square" in [each["value"] for each in result["kept"]]
    assert result["report"]
    assert client.notification("window/showMessage")["type"] == 3
    kinds = [each["value"]["kind"] for each in client.received("$/progress")]
    assert (kinds[0], kinds[-1], "report" in kinds) == ("begin", "end", True)
    assert files_in(tmp_path) == ["w.bin"]


@pytest.mark.parametrize("as_uri", [False, True])
def test_the_unsaved_buffer_is_written_where_asked(opened, tmp_path, as_uri):
    (tmp_path / "graph.onnxtxt").write_text(onnx("  y = Relu(x)"))
    target = tmp_path / "half é.onnx"
    result = opened(NORM).execute(HALVE, {"output": target.as_uri() if as_uri else target.name})
    assert (result["passed"], result["output"]) == (True, str(target))
    model = onnx_package.load(target)
    onnx_package.checker.check_model(model, full_check=True)
    assert "MatMul" in [node.op_type for node in model.graph.node]
    assert onnx_package.TensorProto.FLOAT16 in [each.data_type for each in model.graph.initializer]


def test_the_result_is_that_of_the_command_line(opened, tmp_path):
    (tmp_path / "graph.onnxtxt").write_text(NORM)
    result = opened(NORM).execute(HALVE, {"keep": ["y"]})
    del result["report"]
    assert result == nanlint("halve", tmp_path / "graph.onnxtxt", "--keep", "y", "--format", "json").json


def test_a_document_that_was_never_saved_replaces_an_earlier_output(opened, tmp_path):
    document = opened(NORM)
    for _ in range(2):
        assert document.execute(HALVE, {"output": "half.onnx"})["passed"]


def test_default_options_come_from_the_preferences(tmp_path):
    with Client({"halveOptions": {"halfIo": True, "output": "half.onnx"}}) as client:
        document = client.open(tmp_path / "g.onnxtxt", NORM)
        assert document.execute(HALVE, {"output": ""})["output"] is None
        assert files_in(tmp_path) == ["w.bin"]
        document.execute(HALVE)
        (output,) = onnx_package.load(tmp_path / "half.onnx").graph.output
        assert output.type.tensor_type.elem_type == onnx_package.TensorProto.FLOAT16


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (NORM, {"output": "graph.onnxtxt"}, "is the input"),
        (NORM, {"output": "w.bin"}, "w.bin"),
        (NORM, {"output": "nowhere/half.onnx"}, "nowhere"),
        (NORM, {"output": 5}, "'output' must be"),
        (NORM, {"output": "a\0.onnx"}, "'output' must be"),
        (NORM, {"outptu": "half.onnx"}, "did you mean 'output'?"),
        (NORM, {"precision": "f8"}, "f16"),
        (NORM.replace("w.bin", "gone.bin"), {"output": "half.onnx"}, "gone.bin"),
        (NORM.replace("Sqrt(guarded)", "Sqrt(missing)"), {"output": "half.onnx"}, "missing"),
    ],
    ids=lambda value: "" if isinstance(value, str) and "\n" in value else str(value),
)
def test_a_refusal_names_its_cause_and_writes_nothing(opened, tmp_path, text, options, words):
    with pytest.raises(ServerError) as caught:
        opened(text).execute(HALVE, options)
    assert caught.value.code == FAILED
    assert words in str(caught.value)
    assert "bug" not in str(caught.value)
    assert files_in(tmp_path) == ["w.bin"]
