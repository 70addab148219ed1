"""Hover, inlay hints and code lenses. `|` is the cursor."""

import random
import re
import subprocess
import sys

import pytest
from support.command import nanlint
from support.editing import LEAK, case, onnx, rlx, shipped
from support.files import model_path

from nanlint_server.lsp.markup import block, prose

TWO_CALLS = onnx(
    "  y = local.Leak(x)\n  z = local.Leak(n)",
    "float[2,3] x, int64[5] n",
    "float[2,3] y, int64[5] z",
    functions=LEAK,
)


def hover(document):
    found = document.request("hover", document.cursor)
    return found and found["contents"]["value"].replace("\\", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            onnx("  t = Transpose(x)\n  y = Transpose(|t)", "float[N,3] x", "float[N,3] y"),
            ["t: float[3,N]", "Transpose(x)"],
        ),
        (onnx("  |y = Sigmoid(x)"), ["proven finite"]),
        (onnx("  y = Mul(x, h)", values="float16[2] h = {15|872, 64512}"), ["float16[2]", "1.5", "Inf"]),
        (onnx("  s = Add(a, a)\n  y = Mul(x, |s)", values="float a = {1.25}"), ["2.5"]),
        (onnx("  bad = Log(zero)\n  |y = Add(x, bad)", values="float zero = {0}"), ["-Inf", "`bad`"]),
        (onnx("  t = Neg(x)\n  y = Add(|t, "), ["t: float[2,3]"]),
        (
            onnx("  y = So|ftmax <axis = 0> (x)"),
            ["Softmax <axis: int = -1> (input: T)", "normalized exponential", "Version 13"],
        ),
        (onnx("  y = So|ftmax(x)").replace(": 20", ": 11"), ["axis: int = 1>", "Version 11"]),
        (
            onnx("  y = Softmax <ax|is = 0> (x)"),
            ["axis: int = -1", "the dimension Softmax will be performed on"],
        ),
        (onnx("  y = Ge|mm(x, "), ["General Matrix multiplication"]),
        (
            shipped("  y = com.microsoft.MatMul|NBits(x, "),
            ["bits: int = 4", "block_size", "**Inputs**", "onnxruntime's own"],
        ),
        (
            shipped("  y = com.microsoft.FusedMatMul <al|pha = 2.0> (x, x)"),
            ["alpha: float = 1.0", "Scalar multiplier"],
        ),
        (shipped("  y = Simplified|LayerNormalization(x, x)"), ["epsilon: float", "onnxruntime's own"]),
        (shipped("  y = ai.onnx.ml.Sca|ler(x)"), ["offset", "Rescale input data"]),
        (TWO_CALLS.replace("Neg(a)", "Neg(|a)"), ["float[2,3]", "int64[5]"]),
        (TWO_CALLS.replace("Leak(x)", "Le|ak(x)"), ["local.Leak <slope> (a) => (b)"]),
        (onnx("  y = Relu(x)  # nanlint: ignore unused-|value"), ["output"]),
        (onnx("  y = local.Other(x)").replace("g (", "|g ("), ["1 node", "1 unknown op"]),
        (case("rlx_rsqrt_zero_chain").replace("(%0, %4)", "(%0, %|4)"), ["[1] f32", "+Inf", "%3", "gain"]),
        (case("rlx_rsqrt_zero_chain").replace("%0 =", "%|0 ="), ["[4] f32", "`x`"]),
        (case("rlx_rsqrt_zero_chain").replace('"Rsqrt"', '"Rs|qrt"'), ["Rsqrt (x)"]),
    ],
)
def test_hover(opened, text, expected):
    shown = hover(opened(text))
    assert [words for words in expected if words not in shown] == [], shown


def test_no_hover_on_nothing(opened):
    assert hover(opened(onnx("  y = Relu(x)  # a rem|ark"))) is None


def test_names_stay_plain_text_in_markdown(opened):
    name = '"```\n[a](command:x) <b> \x1b"'
    document = opened(onnx(f"  {name} = Neg(x)\n  y = Abs(|{name})"))
    first = document.request("hover", document.cursor)["contents"]["value"].split("\n\n")[0]
    assert first == '````onnxtxt\n"```\\n[a](command:x) <b> \\x1b": float[2,3]\n````'
    assert block("x") == "```\nx\n```"
    assert prose("from `a`[b](c)`d` *e*") == r"from `a`\[b\]\(c\)`d` \*e\*"
    assert prose("bounds: -Inf to 1e+38") == "bounds: -Inf to 1e+38"
    assert prose("- a https://b") == r"\- a https\://b"


def with_hints(document):
    text = document.text
    for hint in document.request("inlayHint", range=document.range(0, len(text)))[::-1]:
        offset = document.offset(hint["position"])
        text = f"{text[:offset]}«{hint['label']}»{text[offset:]}"
    return text


def test_inlay_hints_give_inferred_types(opened):
    body = """  "😋", b = Split <axis = 1, num_outputs = 2> (x)
  c = Constant <value = float {1}> ()
  d = Add(b,
  y = Shape(b)"""
    text = with_hints(opened(onnx(body, "float[N,4] x", "int64[2] y")))
    assert '"😋"«: float[N,2]», b«: float[N,2]» = Split' in text
    assert "y«: int64[2]» = Shape(b)" in text
    assert text.count("«") == 3


def test_inlay_hints_keep_to_the_range_and_to_what_all_calls_share(opened):
    document = opened(TWO_CALLS)
    assert "b = Neg(a)" in with_hints(document)
    start = document.text.index("  z =")
    assert [
        each["label"] for each in document.request("inlayHint", range=document.range(start, start + 9))
    ] == [": int64[5]"]


def test_inlay_hints_in_rlx_give_names_and_values(opened):
    text = with_hints(opened(case("rlx_rsqrt_zero_chain")))
    assert '#"two"«= 2»' in text
    assert "(%0«x», %4«gain»)" in text


@pytest.mark.parametrize(("text", "line"), [(onnx("  y = Relu(x"), 1), (rlx("  return %0"), 0)])
def test_lenses_run_the_commands(opened, text, line):
    document = opened(text)
    parity = "Run parity: numpy vs legalize on modulo, onnxruntime vs fused"
    assert [(each["range"]["start"]["line"], each["command"]) for each in document.request("codeLens")] == [
        (line, {"title": parity, "command": "nanlint.parity", "arguments": [document.uri]}),
        (line, {"title": "Probe", "command": "nanlint.probe", "arguments": [document.uri]}),
    ]


def test_a_hover_in_short_named_text_gives_the_original_name(opened, tmp_path):
    original = "/encoder/layer.0/*attention*/Relu_output_0"
    source, short = tmp_path / "long.onnxtxt", tmp_path / "short.onnxtxt"
    source.write_text(onnx(f'  "{original}" = Relu(x)\n  y = Neg("{original}")'))
    assert nanlint("convert", "--short-names", source, short).status == 0
    document = opened(re.sub(r"Neg ?\(", r"\g<0>|", short.read_text()), "short.onnxtxt")
    assert hover(document).endswith(f"Its name in the binary is `{original}`.")
    document.cursor = document.text.index("y = Neg")
    assert "Its name" not in hover(document)


def ask_everything(document, offset):
    """Every range in every answer must lie in the text."""
    everything = document.range(0, len(document.text))
    features = ("hover", "definition", "documentHighlight", "prepareRename", "completion", "signatureHelp")
    answers = [document.request(feature, offset) for feature in features]
    answers += [document.request(feature) for feature in ("documentSymbol", "foldingRange", "codeLens")]
    answers += [document.request("inlayHint", range=everything), document.actions(everything)]
    while answers:
        answer = answers.pop()
        if isinstance(answer, dict) and "selectionRange" in answer:
            whole, name = document.span(answer["range"]), document.span(answer["selectionRange"])
            assert whole[0] <= name[0] <= name[1] <= whole[1], document.text
        if isinstance(answer, dict) and answer.keys() == {"start", "end"}:
            start, end = document.span(answer)
            assert start <= end and document.range(start, end) == answer, document.text
        elif isinstance(answer, dict) and "items" in answer:
            answers += answer["items"][:1]
        elif isinstance(answer, dict | list):
            answers += answer.values() if isinstance(answer, dict) else answer


@pytest.mark.parametrize(
    "text",
    [TWO_CALLS, case("mask_constant_half"), case("rlx_rsqrt_zero_chain")],
    ids=["calls", "half", "rlx"],
)
def test_every_feature_answers_in_a_half_typed_file(opened, text):
    rng = random.Random(0)
    document = opened(text)
    for _ in range(30):
        cut = rng.randint(0, len(text))
        rest = rng.choice(["", text[text.find("\n", cut) :], text[cut + 3 :]])
        document.replace(0, len(document.text), text[:cut] + rest)
        ask_everything(document, cut)


def test_every_feature_answers_in_a_real_model(opened):
    document = opened(model_path("whisper_tiny_enc_legacy_funcs").read_text())
    for offset in range(0, len(document.text), 6000):
        ask_everything(document, offset)


def test_the_manual_needs_no_slow_import_and_leaves_onnx_usable():
    script = """
import sys
from nanlint_server.lsp.features.op_manual import op_manual
early = op_manual("Softmax", 17)
assert "normalized exponential" in early and op_manual("Nothing", 17) == ""
assert "ml_dtypes" not in sys.modules
import onnx
assert onnx.defs.get_schema("Softmax", 17).attributes["axis"].default_value.i == -1
assert op_manual("Softmax", 17) == early
"""
    subprocess.run([sys.executable, "-c", script], check=True)
