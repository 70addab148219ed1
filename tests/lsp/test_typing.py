"""Completion and signature help. `|` is the cursor."""

import pytest
from support.editing import LEAK, chain, onnx, rlx, shipped

BRANCH = """  a = Neg(x)
  y = If (x) <then_branch = t () => (r) {
    inner = Abs(a)
    r = Add(|
  }>
  later = Abs(a)"""


def items(document):
    return {item["label"]: item for item in document.request("completion", document.cursor)["items"]}


@pytest.mark.parametrize(
    ("text", "label", "line"),
    [
        (onnx("  y = |"), "Gelu", "y = Gelu"),
        (onnx("  a = Sof|\n  y = Neg(a)"), "Softmax", "a = Softmax"),
        (onnx("  y = Sof|(x)"), "Softmax", "y = Softmax(x)"),
        (onnx("  y = Sof|").rstrip("}\n"), "Softmax", "y = Softmax"),
        (
            shipped("  y = com.microsoft.Skip|"),
            "com.microsoft.SkipLayerNormalization",
            "y = com.microsoft.SkipLayerNormalization",
        ),
        (shipped("  y = Simp|"), "SimplifiedLayerNormalization", "y = SimplifiedLayerNormalization"),
        (shipped("  y = ai.onnx.ml.|"), "ai.onnx.ml.Scaler", "y = ai.onnx.ml.Scaler"),
        (
            shipped("  y = com.microsoft.MatMulNBits <bl|"),
            "block_size",
            "y = com.microsoft.MatMulNBits <block_size = ",
        ),
        (onnx("  y = Pad <mode = |> (x)"), "edge", 'y = Pad <mode = "edge"> (x)'),
        (onnx('  y = Pad <mode = "re|"> (x)'), "reflect", 'y = Pad <mode = "reflect"> (x)'),
        (onnx("  y = local.L|", functions=LEAK), "local.Leak", "y = local.Leak"),
        (onnx("  y = local.Leak <|", functions=LEAK), "slope", "y = local.Leak <slope = "),
        (onnx("  y = Gemm <alpha = 1.0, tr|> (x, x)"), "transB", "y = Gemm <alpha = 1.0, transB = > (x, x)"),
        (onnx("  y = Softmax(x) <|"), "axis", "y = Softmax(x) <axis = "),
        (onnx("  y = Elu <alpha: |"), "float", "y = Elu <alpha: float"),
        (onnx("  y = Cast <to = |> (x)"), "float16", "y = Cast <to = 10> (x)"),
        (
            onnx("  y = Neg(x)", functions=LEAK.replace("Neg(a)", "Elu <alpha = @s|")),
            "@slope",
            "b = Elu <alpha = @slope",
        ),
        (onnx('  "a/b" = Neg(x)\n  y = Add(x, |)'), "a/b", 'y = Add(x, "a/b")'),
        (onnx('  "a/b" = Neg(x)\n  y = Add(x, "a/|")'), "a/b", 'y = Add(x, "a/b")'),
        (onnx('  "a/b" = Neg(x)\n  y = Add(x, "a/|\n  "c" = Neg(x)'), "a/b", 'y = Add(x, "a/b"'),
        (onnx("  y = Add(\n    x,  # first\n    |\n  )", values="float k = {1}"), "k", "k"),
        (
            onnx("  y = Neg(x)", inputs="float[2,3] x, flo|"),
            "float16",
            "g (float[2,3] x, float16) => (float[2,3] y)",
        ),
        ("# nan|\n" + onnx(""), "nanlint:", "# nanlint: "),
        ("# nanlint: |\n" + onnx(""), "range", "# nanlint: range "),
        ("# nanlint: range |\n" + onnx("", 'float "a b"'), "a b", '# nanlint: range "a b"'),
        ("# nanlint: precision |\n" + onnx(""), "bf16", "# nanlint: precision bf16"),
        (
            onnx("  y = Neg(x)  # nanlint: ignore syntax, unused-v|"),
            "unused-value",
            "y = Neg(x)  # nanlint: ignore syntax, unused-value",
        ),
        (rlx("  %1 = Di|"), "Div", '%1 = {"Binary":"Div"}'),
        (rlx('  %1 = {"Di|"}'), "Div", '%1 = {"Binary":"Div"}'),
        (
            rlx('  %1 = {"Binary":"Di|"}(%0, %0) : [2, 3] f32'),
            "Div",
            '%1 = {"Binary":"Div"}(%0, %0) : [2, 3] f32',
        ),
        (rlx('  %1 = {"Binary":"Div"}(%0, %|'), "%0", '%1 = {"Binary":"Div"}(%0, %0'),
        (rlx('  %1 = {"Softmax":{"a|"}}'), "axis", '%1 = {"Softmax":{"axis":}}'),
        (rlx("  %1 = MatMul(%0, %0) : [2, 3] f|"), "f16", "%1 = MatMul(%0, %0) : [2, 3] f16"),
        (rlx("  return |"), "%0", "return %0"),
        (rlx("  // nanlint: range |"), "x", "// nanlint: range x"),
    ],
)
def test_completion_writes(opened, text, label, line):
    document = opened(text)
    edit = items(document)[label]["textEdit"]
    document.apply([edit])
    assert document.text.split("\n")[edit["range"]["start"]["line"]].lstrip() == line


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (onnx(BRANCH), ["inner", "a", "x"]),
        (onnx("  y = Neg(x)", functions=LEAK.replace("Neg(a)", "Neg(|)")), ["a"]),
        (onnx("  y = Gemm <alpha = 1.0, beta = 1.0, |"), ["transA", "transB"]),
        (onnx("  y = Neg(x)\n  na|"), []),
        (onnx("  y = Neg(x)  # a remark, |"), []),
        (onnx("  y = Constant <value = float[2] {1, |}> ()"), []),
        (onnx("  y = Neg(x)", values="float[2] k = {1, |}"), []),
        (
            rlx(
                '  %1 = {"Activation":"Rsqrt"}(%0) : [2, 3] f32\n  %2 = MatMul(|\n'
                '  %3 = {"Input":{"name":"z"}} : [1] f32'
            ),
            ["%1", "%0"],
        ),
    ],
)
def test_completion_offers_only(opened, text, labels):
    assert list(items(opened(text))) == labels


def test_ops_are_those_of_the_files_opset_and_have_a_manual(client, opened):
    offered = items(opened(onnx("  y = |").replace(": 20", ": 13")))
    assert offered.keys().isdisjoint(["Gelu", "com.microsoft.Gelu", "SimplifiedLayerNormalization"])
    resolved = client.request("completionItem/resolve", offered["Relu"])
    assert "rectified linear" in resolved["documentation"]["value"]


def test_a_long_list_of_values_is_narrowed_as_the_user_types(opened):
    document = opened(chain(500).replace("Relu(v500)", "Relu(|)"))
    found = document.request("completion", document.cursor)
    assert found["isIncomplete"]
    assert (found["items"][0]["label"], found["items"][0]["detail"]) == ("v500", "float[2,3]")
    document.replace(document.cursor, document.cursor, "v7")
    document.cursor += 2
    assert "v7" in items(document)


@pytest.mark.parametrize(
    ("text", "active"),
    [
        (onnx("  y = Gemm(|"), "A: T"),
        (onnx('  y = Gemm <alpha = 1.0> ("a,b", x, |)'), "[C: T]"),
        (onnx("  y = Gemm <alpha = 1.0, transB = |"), "transB: int = 0"),
        (onnx("  y = Concat <axis = 0> (x, x, x|)"), "inputs: T..."),
        (onnx("  y = local.Leak(|", functions=LEAK), "a"),
        (rlx('  %1 = {"Binary":"Div"}(%0, |'), "b"),
        (rlx("  %1 = Binary(Div)(|"), "a"),
        (onnx("  y = Relu(x)|"), None),
    ],
)
def test_signature_help(opened, text, active):
    document = opened(text)
    found = document.request("signatureHelp", document.cursor)
    if found:
        (signature,) = found["signatures"]
        found = signature["label"][slice(*signature["parameters"][found["activeParameter"]]["label"])]
    assert found == active
