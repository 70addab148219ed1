"""The text of a binary in the server: its headings, its details and its weights."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.annotated import annotated, exactly
from support.command import nanlint
from support.lsp_client import Client
from support.running import with_header
from support.waiting import eventually

from nanlint_server import limits

HEADED = with_header("""g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
  first = Neg (x)

  ## net.layer.0
  ## net.layer.0.attn
  a = Mul (first, w)  ## no heading
  b = Neg (a)

  ## net.layer.0
  own = Add (a, b)

  ## net.layer.0.mlp
  m = If (c) <then_branch = t () => (float[2] r) {
    ## inner
    r = Neg (own)
  }, else_branch = e () => (float[2] s) { s = Abs (own) }>

  ## net.layer.01
  y = Neg (m)
}
""")


def tree(symbols):
    return [
        (each["name"], tree(each["children"])) if "children" in each else each["name"] for each in symbols
    ]


def test_headings_nest_in_the_outline(opened):
    branches = [("t", [("inner", ["r"])]), ("e", ["s"])]
    layer = [("attn", ["a", "b"]), ("(continued)", ["own"]), ("mlp", [("m", branches)])]
    assert tree(opened(HEADED).request("documentSymbol")) == [
        ("g", ["x", "c", ("weights", ["w"]), "first", ("net.layer.0", layer), ("net.layer.01", ["y"])])
    ]


def test_a_heading_folds_its_module(opened):
    lines = [line.strip() for line in HEADED.splitlines()]
    folds = (
        (lines[each["startLine"]], lines[each["endLine"]]) for each in opened(HEADED).request("foldingRange")
    )
    assert [(first, last[:8]) for first, last in folds if first.startswith("##")] == [
        ("## net.layer.0", "}, else_"),
        ("## net.layer.0.attn", "b = Neg "),
        ("## net.layer.0", "own = Ad"),
        ("## net.layer.0.mlp", "}, else_"),
        ("## net.layer.01", "y = Neg "),
        ("## inner", "r = Neg "),
    ]


def test_types_follow_the_line_where_they_would_push_the_op_out_of_view(opened):
    body = "g (float[5] x) => (float[2] y) {\n  a, y = Split <num_outputs = 2> (x)\n}\n"
    document = opened(with_header(body) + "# nanlint-details 1\n")
    hints = document.request("inlayHint", range=document.range(0, len(document.text)))
    end = document.text.index("(x)") + 3
    assert [(document.offset(each["position"]), each["label"].strip()) for each in hints] == [
        (end, "float[3]"),
        (end, "float[2]"),
    ]


def shown(client, path):
    return client.open(f"nanlint-onnx:{path}", nanlint("buffer", "open", path).json["text"])


def save(document, path):
    assert nanlint("buffer", "save", path, stdin=document.text.encode()).err == ""
    document.save()


def test_the_weights_and_the_details_are_offered_as_folds_to_close(client, tmp_path):
    model = annotated()
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(n), f"k{n}") for n in range(30))
    onnx.save(model, tmp_path / "m.onnx")
    document = shown(client, tmp_path / "m.onnx")
    lines = document.text.splitlines()
    closed = [each for each in document.request("foldingRange") if each.get("kind") == "imports"]
    assert [lines[each["startLine"]][-2:] for each in closed] == [" <", "ck"]
    assert closed[1]["endLine"] == len(lines) - 1


@pytest.mark.parametrize("name", ["b0_mul", "b0_scale_weight", "y", "Leak", "k"])
def test_details_follow_a_rename(client, tmp_path, name):
    onnx.save(annotated(), path := tmp_path / "m.onnx")
    document = shown(client, path)
    at = re.search(rf"\b{name} [=<]", document.text).start()
    document.apply(document.request("rename", at, newName="mine"))
    save(document, path)
    original = {"b0_mul": "/block.0/Mul_output_0", "b0_scale_weight": "block.0.scale.weight", "k": "/k"}
    expected = str(exactly(annotated())).replace(f'"{original.get(name, name)}"', '"mine"')
    assert str(exactly(onnx.load(path))) == expected


def product(dtype=np.float16, spoiled=False):
    """One weight that the facts keep, and one that they forget."""
    rows = limits.FOLD_ELEMENTS // 300 + 1
    weights = {"small": np.full((300, 300), 0.001, dtype), "large": np.full((300, rows), 0.001, dtype)}
    weights["large"][7, 7] = np.nan if spoiled else 0
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Tanh", ["x"], ["t"]),
        helper.make_node("MatMul", ["t", "small"], ["h"]),
        helper.make_node("MatMul", ["h", "large"], ["y"]),
    ]
    ends = (
        [helper.make_tensor_value_info(name, kind, [1, size])] for name, size in (("x", 300), ("y", rows))
    )
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", *ends, stored)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def test_the_weights_in_the_binary_are_scanned_and_a_later_export_is_not_taken_for_them(client, tmp_path):
    onnx.save(product(spoiled=True), path := tmp_path / "m.onnx")
    document = shown(client, path)
    assert [each["code"] for each in document.diagnostics()] == ["non-finite-literal"]
    onnx.save(product(), path)
    (found,) = document.next_diagnostics()
    assert (found["code"], "no longer holds this weight" in found["message"]) == ("bad-weights", True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt"])
def test_an_open_document_leaves_its_weights_unmapped(tmp_path, name):
    onnx.save(product(), binary := tmp_path / "m.onnx")
    assert nanlint("convert", binary, tmp_path / "m.onnxtxt").status == 0
    with Client() as client:
        document = shown(client, binary) if name == "m.onnx" else client.open(tmp_path / name)
        process = Path(f"/proc/{client.process.pid}")

        def is_proven():
            hover = document.request("hover", document.text.index("y = "))
            return "fits float16" in hover["contents"]["value"]

        def is_free():
            files = (os.path.realpath(each) for each in (process / "fd").iterdir())
            return str(tmp_path) not in (process / "maps").read_text() + " ".join(files)

        for op in ("Sigmoid", "Sin"):
            eventually(is_proven)
            eventually(is_free)
            document.substitute(document.text.partition("t = ")[2].split()[0], op)
        assert (document.diagnostics(), client.errors()) == ([], "")
