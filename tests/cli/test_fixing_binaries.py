"""`--fix` on a binary: it does what it does to text, and keeps all else as the exporter wrote it."""

import os
import subprocess
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support.command import nanlint, write_binary, write_graph
from support.files import CASES
from support.running import with_header

from nanlint_server.formats import binary_text, files

MODEL = Path("m.onnx")
TRACE = "pkg.torch.onnx.stack_trace"
SIDE = 40
FEEDS = {"x": np.ones((2, SIDE), np.float32), "gate": np.float32([[1], [2]])}


def gated(side=SIDE):
    """Its `Mul` needs an `Expand`. It has much that ONNX text cannot hold, or would store in another way."""
    model = onnx.parser.parse_model(
        with_header(f"""g (float[2,{side}] x, float[2,1] gate) => (float[2,{side}] y) <float b = {{0.5}}> {{
          [product] p = MatMul(x, w)  [gating] q = Mul(p, gate)  [bias] y = Add(q, b) }}""")
    )
    weight = np.random.default_rng(0).normal(size=(side, side)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    model.opset_import.append(model.opset_import[0])
    model.producer_name, model.graph.input[0].type.denotation = "", "TENSOR"
    for part in (model, model.graph, *model.graph.node, *model.graph.initializer, *model.graph.input):
        part.doc_string = "two\r\nlines # nanlint: ignore-file broadcast-needs-expand"
        part.metadata_props.add(key=TRACE, value=f'File "net.py", line {part.ByteSize()}\0')
    return model


def run(model, feeds=FEEDS):
    return onnxruntime.InferenceSession(str(model)).run(None, feeds)[0]


def contents():
    return {path: path.read_bytes() for path in Path().glob("m.*")}


@pytest.mark.parametrize("external", [False, True])
def test_only_what_the_fix_touches_changes(external):
    onnx.save(gated(), MODEL, save_as_external_data=external, location="m.data")
    MODEL.chmod(0o640)
    before, expected, stored = onnx.load(MODEL, load_external_data=False), run(MODEL), contents()
    ran = nanlint("check", MODEL, "--fix", "--fail-on", "warning")
    assert (ran.status, "Fixed 1 finding in 1 file" in ran.out) == (0, True)
    onnx.checker.check_model(MODEL, full_check=True)
    np.testing.assert_array_equal(run(MODEL), expected)
    assert (contents() | {MODEL: stored[MODEL]}, MODEL.stat().st_mode & 0o777) == (stored, 0o640)
    after = onnx.load(MODEL, load_external_data=False)
    assert [node.op_type for node in after.graph.node] == ["MatMul", "Constant", "Expand", "Mul", "Add"]
    assert len({node.name for node in after.graph.node} - {""}) == 5
    del after.graph.node[1:3]
    after.graph.node[1].input[1] = "gate"
    assert after.SerializeToString() == before.SerializeToString()


def test_nothing_is_written_when_nothing_is_fixed():
    onnx.save(gated(), MODEL)
    before = MODEL.stat()
    assert "Nothing to fix" in nanlint("check", MODEL, "--fix", "--target", "onnxruntime").out
    assert (MODEL.stat().st_ino, MODEL.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_folder_a_link_and_standard_input_give_the_same_file():
    data = gated(200).SerializeToString()
    os.mkdir("models")
    for path in MODEL, Path("models/found.ONNX"):
        path.write_bytes(data)
    os.symlink("../m.onnx", "models/link.onnx")
    assert "Fixed 2 findings in 2 files" in nanlint("check", "models", "--fix").out
    piped = nanlint("check", "-", "--fix", stdin=data).data
    assert data != piped == MODEL.read_bytes() == Path("models/found.ONNX").read_bytes()
    assert os.path.islink("models/link.onnx")
    assert nanlint("check", "-", "--fix", stdin=piped).data == piped


def test_the_diff_is_for_reading_and_patch_passes_it_by():
    model = gated()
    model.graph.node[1].name = "\x1b[2J"
    onnx.save(model, MODEL)
    before, ran = contents(), nanlint("check", MODEL, "channel_gate.onnxtxt", MODEL, "--diff")
    assert "= Expand (gate, q_shape)" in ran.out and "\x1b" not in ran.out
    assert "Would fix 2 findings in 2 files" in ran.err
    subprocess.run(["patch", "-fsp0"], input=ran.data, check=True)
    assert (contents(), "Expand" in Path("channel_gate.onnxtxt").read_text()) == (before, True)


@pytest.mark.parametrize("place", ["initializer", "constant", "external"])
def test_a_large_mask_is_made_finite(place):
    shape = f"float[{SIDE},{SIDE}]"
    body = f"g ({shape} x, bool[{SIDE},{SIDE}] pad) => ({shape} y) {{ p = Cast<to = 1>(pad) m = Mul(p, mask)"
    body += " s = Add(x, m) y = Softmax(s) }"
    model = onnx.parser.parse_model(with_header(body))
    mask = numpy_helper.from_array(np.triu(np.full((SIDE, SIDE), -np.inf, np.float32), 1), "mask")
    if place == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["mask"], value=mask))
    else:
        model.graph.initializer.append(mask)
    onnx.save(model, MODEL, save_as_external_data=place == "external", location="m.data")
    feeds = {"x": np.ones((SIDE, SIDE), np.float32), "pad": np.ones((SIDE, SIDE), bool)}
    expected, before = run(MODEL, feeds), contents()
    ran = nanlint("check", MODEL, "--fix", "--fail-on", "warning")
    assert (ran.status, contents(), "`--fix --unsafe-fixes` applies" in ran.out) == (1, before, True)
    assert nanlint("check", MODEL, "--fix", "--unsafe-fixes", "--fail-on", "warning").status == 0
    onnx.checker.check_model(MODEL, full_check=True)
    np.testing.assert_array_equal(run(MODEL, feeds), expected)
    assert np.isfinite(run(MODEL, feeds | {"pad": ~feeds["pad"]})).all()


def test_fixes_reach_subgraphs_and_functions_and_leave_what_the_settings_ignore():
    model = onnx.parser.parse_model(
        with_header(f"""g (float[2,{SIDE}] x, float[2,1] gate) => (float[2,{SIDE}] y) <bool c = {{1}}> {{
          [same] p = Mul(x, gate)
          q = local.Gate(p, gate)
          y = If(c) <then_branch = a () => (t) {{ [same] t = Mul(q, gate) }}, else_branch = b () => (e) {{
            e = Neg(q) }}> }}
        <domain: "local", opset_import: ["" : 20]> Gate (u, v) => (w) {{ [same] w = Mul(u, v) }}""")
    )
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'mul']")
    model.graph.node[2].attribute[0].g.name = "a name/that needs quotes"
    onnx.save(model, MODEL)
    Path("nanlint.toml").write_text('[[ignores]]\nrules = ["broadcast-needs-expand"]\nmodules = ["head"]')
    expected = run(MODEL)
    assert "Fixed 2 findings" in nanlint("check", MODEL, "--fix").out
    np.testing.assert_array_equal(run(MODEL), expected)
    fixed = onnx.load(MODEL)
    branch = fixed.graph.node[2].attribute[0].g
    assert (fixed.graph.node[:2], branch.name) == (model.graph.node[:2], "a name/that needs quotes")
    for nodes in branch.node, fixed.functions[0].node:
        assert [(node.op_type, node.name) for node in nodes[-2:]] == [("Expand", ""), ("Mul", "same")]


def test_nodes_are_sorted_with_all_that_they_hold():
    model = gated()
    model.graph.node.reverse()
    onnx.save(model, MODEL)
    assert "`--fix` applies" in nanlint("check", MODEL, "--target", "onnxruntime").out
    nanlint("check", MODEL, "--fix", "--target", "onnxruntime")
    assert onnx.load(MODEL) == gated()


def test_a_node_whose_result_is_renamed_keeps_its_stack_trace():
    statements = ("e = Exp(x)", "s = ReduceSum(e)", "y = Div(e, s)")
    text = write_graph("g.onnxtxt", *statements, inputs="float16[2,3] x", output="float16[2,3] y")
    model = onnx.load(write_binary(text))
    for node in model.graph.node:
        node.metadata_props.add(key=TRACE, value=node.op_type)
    model.graph.node[1].op_type, model.graph.node[0].op_type = "ReduceL2", "Mul"
    model.graph.node[0].input.append("x")
    onnx.save(model, MODEL)
    feeds = {"x": np.full((2, 3), 300, np.float16)}
    ran = nanlint("probe", MODEL, "--fix", "--range", "x=280:300")
    assert (ran.status, "Fixed 1 fault" in ran.out) == (0, True)
    fixed = onnx.load(MODEL)
    onnx.checker.check_model(fixed, full_check=True)
    traces = {node.op_type: node.metadata_props[0].value for node in fixed.graph.node if node.metadata_props}
    assert traces == {"Mul": "Exp", "ReduceL2": "ReduceSum", "Div": "Div"}
    assert not any(node.name for node in fixed.graph.node)
    np.testing.assert_allclose(onnx.reference.ReferenceEvaluator(fixed).run(None, feeds)[0], 6**-0.5, 1e-3)


def test_probe_offers_a_fix_and_reports_on_the_binary():
    binary = write_binary("log_softmax.onnxtxt")
    Path("nanlint.toml").write_text("[ranges]\nlogits = [-100, 100]")
    assert "`--fix` applies them" in nanlint("probe", binary).out
    ran = nanlint("probe", binary, "--diff")
    assert (ran.status, "LogSoftmax" in ran.out) == (1, True)
    ran = nanlint("probe", binary, "--fix", "--format", "json")
    assert (ran.status, len(ran.json["probe"]["fixed"])) == (0, 1)
    assert {op["line"] for op in ran.json["probe"]["proven_safe"]} <= {None}
    assert "LogSoftmax" in {node.op_type for node in onnx.load(binary).graph.node}


def test_a_model_that_text_cannot_hold_is_refused_only_when_it_has_a_fix():
    model = gated()
    model.graph.quantization_annotation.add(tensor_name="p")
    onnx.save(model, MODEL)
    before, ran = contents(), nanlint("check", MODEL, "--fix")
    assert (ran.status, "`quantization_annotation`" in ran.err, contents()) == (2, True, before)
    assert "broadcast-needs-expand" in ran.out
    assert nanlint("check", MODEL, "--fix", "--target", "onnxruntime").status == 0


def test_a_keep_comment_is_no_fix_for_a_binary():
    binary = write_binary(write_graph("g.onnxtxt", "s = Mul(x, x)", "y = Sqrt(s)"))
    flags = "--precision", "f16", "--range", "x=300:400"
    assert "--unsafe-fixes` applies" in nanlint("check", "g.onnxtxt", *flags).out
    assert "--fix" not in nanlint("check", binary, *flags).out
    assert "No finding has a fix" in nanlint("check", binary, *flags, "--fix", "--unsafe-fixes").out


@pytest.mark.parametrize("side", [SIDE, 300])
def test_an_export_that_lands_during_the_write_is_not_overwritten(side, monkeypatch):
    def export(_):
        Path("new").write_bytes(newer)
        os.replace("new", MODEL)

    onnx.save(gated(side), MODEL)
    newer = gated(side + 1).SerializeToString()
    monkeypatch.setattr(files, "settle", export)
    ran = nanlint("check", MODEL, "--fix")
    assert (ran.status, "changed after it was read" in ran.err, MODEL.read_bytes()) == (2, True, newer)


def test_weights_are_not_copied():
    onnx.save(gated(3000), MODEL)
    tracemalloc.start()
    try:
        assert "Fixed 1" in nanlint("check", MODEL, "--fix").out
        assert tracemalloc.get_traced_memory()[1] < MODEL.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_each_case_is_fixed_as_its_text_is_and_the_report_said_so():
    fixed = 0
    for case in sorted(CASES.rglob("*.onnxtxt")):
        if (
            nanlint("convert", case, MODEL).status
            or nanlint("convert", MODEL, text := f"{fixed}.onnxtxt").status
        ):
            continue
        before, is_offered = MODEL.read_bytes(), "--fix" in nanlint("check", MODEL).out
        for path in MODEL, text:
            nanlint("check", path, "--fix", "--unsafe-fixes")
        assert nanlint("convert", text, "twin.onnx").status == 0
        assert onnx.printer.to_text(onnx.load(MODEL)) == onnx.printer.to_text(onnx.load("twin.onnx")), case
        assert is_offered <= (MODEL.read_bytes() != before), case
        fixed += is_offered
    assert fixed > 10


def test_masks_with_the_same_bytes_keep_their_own_shapes():
    body = """g (float[300,300] x, float[300,300] p) => (float[300,300] y, float[300,300] z) {
        a = Mul(p, keys) s = Add(x, a) y = Softmax <axis = 1> (s)
        b = Mul(p, queries) t = Add(x, b) z = Softmax <axis = 0> (t) }"""
    model = onnx.parser.parse_model(with_header(body))
    mask = np.where(np.arange(300) < 200, 0, -np.inf).astype(np.float32)
    shapes = {"keys": (1, 300), "queries": (300, 1)}
    model.graph.initializer.extend(
        numpy_helper.from_array(mask.reshape(s), name) for name, s in shapes.items()
    )
    onnx.save(model, MODEL)
    ran = nanlint("check", MODEL, "--fix", "--unsafe-fixes", "--target", "onnxruntime", "--range", "p=0:1")
    assert (ran.status, "Fixed 2 findings" in ran.out) == (0, True)
    assert {each.name: tuple(each.dims) for each in onnx.load(MODEL).graph.initializer} == shapes
    feeds = dict.fromkeys("xp", np.ones((300, 300), np.float32))
    before, after = (
        onnxruntime.InferenceSession(each).run(None, feeds)
        for each in (model.SerializeToString(), str(MODEL))
    )
    np.testing.assert_array_equal(after, before)


def test_a_binary_with_nothing_to_fix_is_printed_once():
    name = write_binary(write_graph("g.onnxtxt", "y = Add(x, absent)"))
    with mock.patch.object(binary_text, "editable", wraps=binary_text.editable) as printing:
        assert nanlint("check", name, "--fix", "--format", "json").rules == ["undefined-value"]
    assert printing.call_count == 1
