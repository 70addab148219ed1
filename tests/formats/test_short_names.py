"""`convert --short-names`: text for people."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.annotated import exactly
from support.command import nanlint, write_graph
from support.comparing import compared
from support.files import HEALTHY_MODELS, model_path
from support.networks import dump, network, saved
from support.official import official_cases

from nanlint_server.formats.details import restored
from nanlint_server.formats.model_text import model_text
from nanlint_server.formats.onnx_binary.proto import from_proto, to_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:The onnxtxt format")]


def shortened(source, target="short.onnxtxt"):
    assert nanlint("convert", source, target, "--short-names").status == 0
    return Path(target).read_text().partition("# nanlint-details")[0]


def assert_comes_back(proto):
    text = model_text(from_proto(proto), is_short=True)
    onnx.parser.parse_model(text)
    parsed = ONNX_TEXT.parse(text)
    assert exactly(to_proto(restored(parsed.models[0], parsed))) == exactly(proto)
    return text


def test_every_official_model_comes_back():
    for case in official_cases():
        assert_comes_back(case.model)


@pytest.mark.parametrize("name", HEALTHY_MODELS)
def test_a_real_model_comes_back_and_shows_each_op(name):
    text = assert_comes_back(onnx.parser.parse_model(model_path(name).read_text()))
    ends = [found.end() for line in text.splitlines() if (found := re.match(r"[^#<]* = [\w.]+ [<(]", line))]
    assert len(ends) > 50
    assert max(ends) <= 110


def test_minilm_reads_as_its_modules():
    text = shortened(model_path("minilm_l6_hub"))
    lines = text.partition("> {\n")[2].splitlines()
    nodes = [line for line in lines if " = " in line]
    assert len(nodes) == 637
    assert sum(line.endswith("()") or line.index(")") < 110 for line in nodes) >= 0.9 * len(nodes)
    at = lines.index("  ## encoder.layer.3")
    assert lines[at + 1 : at + 4] == [
        "  ## encoder.layer.3.attention.self",
        "  l3_query_matmul = MatMul (l2_out_ln_add_1, l3_query_weight)",
        "  l3_query_add = Add (l3_query_bias, l3_query_matmul)",
    ]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("scores", "scores"),
        ("/layer3/layer3.1/conv2/Conv_output_0", "l3_1_conv2_conv"),
        ("/model/layers.2/attn/q_proj/MatMul/output_0", "l2_q_proj_matmul"),
        ("tower/dense_1/BiasAdd:0", "dense_1_bias_add"),
        ("onnx::Relu_497", "relu"),
        ("497", "relu"),
        ("hidden_states.3", "hidden_states_3"),
        ("float", "v_float"),
        ("名前", "v"),
        ("/a/x", "a_x"),
        ("x.", "x_2"),
        ("a_name_that_somebody_made_far_too_long_to_read", "made_far_too_long_to_read"),
    ],
)
def test_a_name_says_what_the_original_said(name, short):
    text = shortened(write_graph("m.onnxtxt", f'"{name}" = Relu(x)', f'y = Neg("{name}")'))
    assert f"  {short} = Relu (x)\n  y = Neg ({short})\n" in text


def test_what_callers_feed_and_fetch_keeps_its_name():
    ends = {"inputs": 'float[2] "past.0/key"', "output": 'float[2] "/Relu_output_0"'}
    text = shortened(write_graph("m.onnxtxt", '"/Relu_output_0" = Relu("past.0/key")', **ends))
    assert '"/Relu_output_0" = Relu ("past.0/key")' in text


def test_many_results_leave_the_op_in_view():
    results = ", ".join(f"part_number_{index}" for index in range(12))
    text = shortened(write_graph("m.onnxtxt", f"{results} = Split<num_outputs = 12>(x)", "y = Neg(x)"))
    assert "\n  part_number_11 = Split " in text


def test_dynamo_modules_come_from_the_metadata():
    text = shortened(saved("m.onnx", network(scopes="metadata")))
    assert re.findall("## (.*)", text)[:4] == ["0", "0.norm", "0", "1"]
    assert "v_0_norm_sqrt = Sqrt (v_0_norm_add)" in text


def test_a_binary_cannot_have_short_names():
    ran = nanlint("convert", write_graph("m.onnxtxt", "y = Neg(x)"), "m.onnx", "--short-names")
    assert (ran.status, Path("m.onnx").exists()) == (2, False)
    assert "is for text" in ran.err


@pytest.mark.parametrize("scopes", ["names", "metadata"])
def test_parity_pairs_short_names_with_the_original_ones(scopes):
    model = network(scopes=scopes)
    shortened(saved("m.onnx", model))
    text = Path("short.onnxtxt").read_text()
    short = re.findall(r"(\w+) = Div", text)[2]
    Path("short.onnxtxt").write_text(text.replace(f"{short} = Div", f"{short} = Mul"))
    original = [node.output[0] for node in model.graph.node if node.op_type == "Div"][2]
    for files, culprit in (
        (("short.onnxtxt", "m.onnx"), short),
        (("m.onnx", "short.onnxtxt"), original),
    ):
        found = compared(*files, status=1)
        assert (found["culprit"], found["only_in_first"], found["only_in_second"]) == (
            culprit,
            [],
            [],
        )


def test_missing_weights_get_the_same_stand_ins_under_short_names():
    onnx.save(network(scopes="names"), "m.onnx", save_as_external_data=True, location="gone")
    Path("gone").unlink()
    shortened("m.onnx")
    assert compared("short.onnxtxt", "m.onnx", "--tolerance", "exact", status=0)["ops"]


@pytest.mark.parametrize("scopes", ["names", "metadata"])
def test_a_dump_finds_its_modules(scopes):
    shortened(saved("m.onnx", network(scopes=scopes)))
    np.savez("dump.npz", **dump())
    short, long = (
        compared(name, "dump.npz", "--inputs", "in.npz", status=0) for name in ("short.onnxtxt", "m.onnx")
    )
    assert [op["value"] for op in short["ops"]] == [op["value"] for op in long["ops"]]


def test_a_keep_pattern_matches_the_original_names():
    statements = '"/norm/Exp_output_0" = Exp(k)', 'r = Log("/norm/Exp_output_0")', "y = Add(x, r)"
    shortened(write_graph("m.onnxtxt", "k = Constant<value_float = 20.0>()", *statements))
    flags = "short.onnxtxt", "--precision", "f16", "--format", "json"
    assert nanlint("check", *flags).rules == ["precision-overflow"]
    ran = nanlint("check", *flags, "--keep", "/norm/*", "--keep", "Log")
    assert (ran.rules, ran.err) == ([], "")


def test_sorting_moves_a_node_and_leaves_its_heading():
    lines = "## net.0", "b = Neg(d)", "## net.1", "# its own", "d = Abs(x)", "y = Exp(b)"
    assert nanlint("check", write_graph("m.onnxtxt", *lines), "--fix").status == 0
    body = [line.strip() for line in Path("m.onnxtxt").read_text().splitlines()[2:-1]]
    assert body[0] == "## net.0"
    assert body.index("# its own") + 1 == body.index("d = Abs(x)") < body.index("b = Neg(d)")
