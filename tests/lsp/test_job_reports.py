"""What the commands say in an editor: pages, headings, advice, and lenses."""

import re
import subprocess
import sys
from datetime import datetime

import numpy as np
import onnx as onnx_package
import pytest
from support.command import nanlint
from support.editing import case, onnx
from support.lsp_client import Client, ServerError

PARITY, PROBE, HALVE, PICTURE = (f"nanlint.{name}" for name in ("parity", "probe", "halve", "picture"))
SHELL = re.compile(r"(?<![\w-])--[a-z]|nanlint (?:check|probe|parity|halve|convert)\b")
NAN = "# nanlint: range x -2 -1\n" + onnx("  root = Sqrt(x)\n  y = Neg(root)")
LONG = onnx(
    "".join(f"  v{n + 1} = Sin(v{n})\n" for n in range(12)) + "  y = Cos(v12)",
    "float[n,3] v0",
    "float[n,3] y",
)
SQUARE = onnx("  square = Mul(x, x)\n  y = Exp(square)")
SAVED = onnx('  "/block/act/Relu_output_0" = Relu(x)\n  y = Neg("/block/act/Relu_output_0")')


def lens_titles(document):
    return [each["command"]["title"] for each in document.request("codeLens")]


@pytest.mark.parametrize(
    ("command", "text", "options", "words"),
    [
        (PARITY, LONG, {"transform": "f16", "dims": {"n": 2}}, 'the options {"seed": 0, "dims": {"n": 2}}'),
        (PROBE, SQUARE, {"precision": "f16"}, '"precision": "f16"'),
        (HALVE, SQUARE, {}, "nanlint: range"),
        (PICTURE, "# nanlint: precision f16\n" + SQUARE, {}, "nanlint: range x LO HI"),
        (PICTURE, case("gate_over_middle_axis"), {}, "nanlint.target"),
    ],
    ids=["parity", "probe", "halve", "picture in half", "picture of a broadcast"],
)
def test_a_report_names_its_file_and_time_and_no_flag(
    client, opened, tmp_path, command, text, options, words
):
    before = datetime.now().replace(microsecond=0)
    result = opened(text).execute(command, {**options, "page": True})
    heading, _, time = result["report"].partition("\n")[0].partition(", at ")
    assert heading.endswith(f" of {tmp_path / 'graph.onnxtxt'}")
    assert before <= datetime.strptime(time, "%H:%M:%S on %Y-%m-%d") <= datetime.now()
    assert words in " ".join(result["report"].split())
    assert "graph.onnxtxt" in result["page"]
    # Its words, but for the job's own name in the title and the heading.
    page = re.sub(r"(?s)<(style|script|title).*?</\1>|<b>nanlint \w+</b>|<[^>]*>", " ", result["page"])
    # A client that shows the page shows the verdict.
    assert client.received("window/showMessage") == []
    opened(text).execute(command, options)
    popups = [each["message"] for each in client.received("window/showMessage")]
    assert len(popups) == (command != PICTURE)
    assert SHELL.findall("\n".join([result["report"], page, *popups])) == []


def test_a_refusal_advises_a_setting(opened):
    body = "  y = Reshape(x, shape)"
    document = opened(onnx(body, "float[n] x", "float[7,13] y", "int64[2] shape = {7, 13}"))
    with pytest.raises(ServerError) as caught:
        document.execute(PROBE, {"dims": {"n": 2}})
    assert "nanlint.probeOptions" in str(caught.value)
    assert not SHELL.search(str(caught.value))


def test_the_picture_is_of_the_buffer_and_has_a_lens_only_for_a_path(opened):
    document = opened(NAN)
    (lens,) = [
        each["command"] for each in document.request("codeLens") if each["command"]["command"] == PICTURE
    ]
    result = document.execute(lens["command"])
    assert ("page" in result, [each["value"] for each in result["findings"]]) == (False, ["root"])
    assert "Found 1 error" in result["report"]
    with pytest.raises(ServerError, match="must be true or false"):
        document.execute(PICTURE, {"page": "yes"})
    document.substitute("Sqrt", "Abs")
    assert lens["title"] not in lens_titles(document)


def test_the_lens_says_what_parity_then_compares(tmp_path):
    (tmp_path / "b.onnxtxt").write_text(SQUARE)
    expected = [
        ({}, "numpy vs legalize on modulo, onnxruntime vs fused", "against legalize on modulo"),
        ({"against": "modulo"}, "numpy vs modulo", "numpy against modulo"),
        ({"transform": "f16"}, "original vs f16, on numpy", "original against f16, on numpy"),
        (
            {"other": "b.onnxtxt", "engine": "modulo"},
            "buffer vs b.onnxtxt, on modulo",
            "b.onnxtxt, on modulo",
        ),
    ]
    with Client() as client:
        document = client.open(tmp_path / "a.onnxtxt", SQUARE)
        for options, title, name in expected:
            client.notify("workspace/didChangeConfiguration", {"settings": {"parityOptions": options}})
            assert lens_titles(document)[0] == f"Run parity: {title}"
            assert document.execute(PARITY)["comparisons"][0]["name"].endswith(name)


@pytest.mark.parametrize("scheme", ["file://", "nanlint-onnx:"])
def test_a_binarys_buffer_is_compared_with_the_saved_file(tmp_path, scheme):
    path = tmp_path / "model.onnx"
    onnx_package.save(onnx_package.parser.parse_model(SAVED), path)
    text = nanlint("buffer", "open", path).json["text"]
    with Client({"parityOptions": {"transform": "f16", "seed": 3}}) as client:
        document = client.open(path.as_uri().replace("file://", scheme), text)
        assert lens_titles(document)[0] == "Run parity: buffer vs saved file"
        result = document.execute(PARITY)
        assert (result["passed"], result["seed"]) == (True, 3)
        assert result["comparisons"][0]["name"] == "the saved model.onnx against model.onnx, on numpy"
        assert "f16" in document.execute(PARITY, {"transform": "f16"})["comparisons"][0]["name"]

        line, name = next(
            (number, each.split()[0])
            for number, each in enumerate(text.splitlines())
            if re.search("= Relu", each)
        )
        document.replace(text.index("= Relu"), text.index("= Relu") + 6, "= Tanh")
        document.diagnostics()
        result = document.execute(PARITY)
        assert result["comparisons"][0]["culprit"] == name
        assert "the saved model.onnx does this with Relu" in result["report"]
        assert (
            f"FAIL model.onnx:{line + 1}: the output `y` is wrong; the culprit is `{name}`"
            in result["report"]
        )
        (divergence,) = document.next_diagnostics()
        assert (divergence["range"]["start"]["line"], document.words(divergence["range"])) == (line, "Tanh")


def test_a_probe_on_saving_a_binary_shows_its_findings(tmp_path):
    path = tmp_path / "model.onnx"
    model = onnx_package.parser.parse_model(
        onnx("  z = Mul(x, w)\n  y = Abs(z)", "float[4096] x", "float[4096] y")
    )
    model.graph.initializer.append(onnx_package.numpy_helper.from_array(np.ones(4096, np.float32), "w"))
    onnx_package.save(model, path)
    with Client({"probeOnSave": True}) as client:
        document = client.open(path, nanlint("buffer", "open", path).json["text"])
        assert document.diagnostics() == []
        document.substitute("= Abs", "= Log")
        command = [sys.executable, "-m", "nanlint_server", "buffer", "save", path]
        subprocess.run(command, input=document.text.encode(), capture_output=True, check=True)
        document.save()
        while not (found := document.next_diagnostics()):
            pass
        assert [each["code"] for each in found] == ["reachable-non-finite"]


def test_a_hidden_fault_pops_up_as_a_warning(client, opened):
    opened(onnx("  y = Log(x)  # nanlint: ignore reachable-non-finite")).execute(PROBE)
    popup = client.notification("window/showMessage")
    assert (popup["type"], popup["message"][:13]) == (2, "Found 1 fault")


def test_files_may_be_named_through_localhost(client, tmp_path):
    (tmp_path / "other é.onnxtxt").write_text(onnx("  y = Abs(x)"))
    np.savez(tmp_path / "in.npz", x=np.ones((2, 3), np.float32))
    np.ones(3, np.float32).tofile(tmp_path / "w.bin")
    graph, other, inputs = (
        (tmp_path / name).as_uri().replace("file://", "file://localhost")
        for name in ("g.onnxtxt", "other é.onnxtxt", "in.npz")
    )
    document = client.open(graph, onnx("  y = Mul(x, w)", values='float[3] w = ["location": "w.bin"]'))
    result = document.execute(PARITY, {"other": other, "inputs": [inputs]})
    document.close()
    assert (result["passed"], result["stand_in_weights"], result["generated_inputs"]) == (True, [], [])
