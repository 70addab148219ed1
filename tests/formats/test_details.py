"""Doc strings, metadata and original names through every conversion."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.annotated import FEEDS, TRACE, annotated, exactly
from support.command import nanlint
from support.networks import network, saved

from nanlint_server.transforms import TRANSFORMS

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:The onnxtxt format")]
SHORT = ["--short-names"]


def convert(*args):
    ran = nanlint("convert", *args)
    assert (ran.status, ran.err) == (0, "")


def short_text():
    onnx.save(annotated(), "m.onnx")
    convert("m.onnx", "m.onnxtxt", *SHORT)
    return Path("m.onnxtxt").read_text()


def converted_back(text, encoding="utf-8"):
    Path("m.onnxtxt").write_bytes(text.encode(encoding))
    convert("m.onnxtxt", "back.onnx")
    return onnx.load("back.onnx")


@pytest.mark.parametrize("steps", [[], [[]], [SHORT], [SHORT, SHORT], [SHORT, []], [[], SHORT]])
def test_nothing_is_lost_on_the_way_through_any_texts(steps):
    onnx.save(annotated(), name := "m.onnx")
    for number, flags in enumerate(steps):
        convert(name, name := f"{number}.onnxtxt", *flags)
        text = onnx.load(name)
        onnx.checker.check_model(text, full_check=True)
        result = onnxruntime.InferenceSession(text.SerializeToString()).run(None, FEEDS)
        np.testing.assert_array_equal(result, onnxruntime.InferenceSession("m.onnx").run(None, FEEDS))
    convert(name, "back.onnx")
    assert exactly(onnx.load("back.onnx")) == exactly(annotated())


@pytest.mark.parametrize(("line_end", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\n", "utf-16")])
def test_the_block_reads_as_people_save_it(line_end, encoding):
    back = converted_back(short_text().replace("\n", line_end), encoding)
    assert exactly(back).graph == exactly(annotated()).graph


def test_a_doc_string_that_quotes_the_block_is_no_block():
    model = network(scopes="names")
    model.doc_string = "ends with\n# nanlint-details 9: and so on"
    convert(saved("m.onnx", model), "m.onnxtxt")
    assert exactly(converted_back(Path("m.onnxtxt").read_text())) == exactly(model)


def test_what_is_typed_below_the_block_is_read():
    added = '<domain: "local", opset_import: ["": 18]>\nTwice (a) => (b) { b = Add (a, a) }\n'
    back = converted_back(short_text() + added)
    assert ([each.name for each in back.functions], exactly(back).graph) == (
        ["Leak", "Twice"],
        exactly(annotated()).graph,
    )


def test_a_model_without_details_gets_no_block():
    convert(saved("m.onnx", network(scopes="names")), "m.onnxtxt")
    assert "#" not in Path("m.onnxtxt").read_text()


def test_an_edit_keeps_the_details_of_what_it_leaves():
    text = (
        short_text()
        .replace("(b0_mul)", "(mine)")
        .replace("  b0_act_leak =", "  mine = Abs (b0_mul)\n  b0_act_leak =")
    )
    first, added, *rest = exactly(converted_back(text.replace("y = If", "[choice] y = If"))).graph.node
    assert (first, rest[0].metadata_props) == (
        exactly(annotated()).graph.node[0],
        annotated().graph.node[1].metadata_props,
    )
    assert (added.input, added.output, added.doc_string) == (["/block.0/Mul_output_0"], ["mine"], "")
    assert rest[1].name == "choice"


def test_an_original_name_that_the_text_now_uses_is_not_taken_twice():
    text = short_text().replace("  y = If", '  "/block.0/Mul_output_0" = Abs (x)\n  y = If')
    back = converted_back(text)
    onnx.checker.check_model(back, full_check=True)
    assert back.graph.node[1].input == back.graph.node[0].output == ["b0_mul"]


def test_neither_a_name_nor_a_doc_string_can_spell_a_setting():
    model = annotated()
    model.graph.node[0].name = "/a/x\n# nanlint: ignore-file nonsense #nanlint: keep it/Mul"
    onnx.save(model, "m.onnx")
    convert("m.onnx", "m.onnxtxt", *SHORT)
    assert nanlint("check", "m.onnxtxt", "--format", "json").rules == []
    assert exactly(converted_back(Path("m.onnxtxt").read_text())) == exactly(model)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nanlint-details 1", "nanlint-details 2", "has version 2, and this nanlint reads version 1"),
        (r'\{"node": ', '{"node" ', "block is damaged: cannot read"),
        (r'"name": "/block.0/Mul"', '"name": 3', "block is damaged: cannot read"),
        (r"# packed .*\n", "", "do not unpack"),
        (r'"details": \d+', '"details": 999', "do not unpack"),
    ],
)
def test_a_block_that_cannot_be_read_stops_a_conversion_and_not_a_check(old, new, message):
    Path("m.onnxtxt").write_text(re.sub(old, new, short_text(), count=1))
    ran = nanlint("convert", "m.onnxtxt", "back.onnx")
    assert (ran.status, Path("back.onnx").exists()) == (2, False)
    assert "m.onnxtxt: its `nanlint-details` block" in ran.err
    assert message in ran.err
    assert nanlint("check", "m.onnxtxt", "--keep", "*Mul*").status == 0


def traced(**style):
    model = network(scopes="names", **style)
    model.graph.doc_string = "the graph"
    for item in (*model.graph.node, *model.graph.initializer):
        item.metadata_props.add(key="trace", value=f"{TRACE} {item.name or item.output[0]}")
    for weight in model.graph.initializer:
        note = onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        note.metadata_props.add(key="kind", value=f"a parameter, {weight.name}")
        model.graph.value_info.append(note)
    return model


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("source", ["m.onnx", "m.onnxtxt"])
@pytest.mark.parametrize("job", [*(["convert", "--transform", name] for name in TRANSFORMS), ["halve"]])
def test_what_a_transform_keeps_or_rewrites_still_has_its_trace(job, source, fused):
    model = traced(fused=fused)
    convert(saved("m.onnx", model), "m.onnxtxt", *SHORT)
    assert nanlint(job[0], source, "out.onnx", *job[1:]).status == 0
    onnx.checker.check_model("out.onnx", full_check=True)
    result = onnx.load("out.onnx").graph
    assert result.doc_string == "the graph"
    traces = {
        each.value
        for item in (*result.node, *result.initializer, *result.value_info)
        for each in item.metadata_props
    }
    names = {name for node in result.node for name in node.output} | {
        each.name for each in result.initializer
    }
    stayed = [
        item.metadata_props[0].value
        for item in (*model.graph.node, *model.graph.initializer, *model.graph.value_info)
        if (item.name or item.output[0]) in names
    ]
    assert len(stayed) > 25
    assert [trace for trace in stayed if trace not in traces] == []
