"""A start from nothing: the skeleton, the header, and signatures that have no body yet. `|` is the cursor."""

import re

import numpy as np
import onnx as onnx_package
import onnxruntime
import pytest
from support.command import nanlint
from support.editing import HEADER, LEAK, onnx
from support.lsp_client import Client, capabilities_with

MAIN = onnx("  y = Relu(x)")
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
PAIRS = {"(": ")", "[": "]", "{": "}", '"': '"'}


def items(document):
    return {item["label"]: item for item in document.request("completion", document.cursor)["items"]}


def accept(document, label):
    """Takes a completion, with the defaults of its tab stops."""
    item = items(document)[label]
    (start, end), new = document.span(item["textEdit"]["range"]), item["textEdit"]["newText"]
    assert item["filterText"].startswith(document.text[start : document.cursor])
    if item.get("insertTextFormat") == 2:
        new = re.sub(r"\$\{\d+:(.*?)\}|\$\d+", r"\1", new)
    document.replace(start, end, new)
    document.cursor = start + len(new)


def session_of(text):
    model = onnx_package.parser.parse_model(text)
    onnx_package.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("text", ["|", "gr|", "# a model\n\n|\n# the end\n", HEADER + "|"])
def test_the_skeleton_is_a_model_that_runs(opened, text):
    document = opened(text)
    accept(document, "graph")
    assert document.diagnostics() == []
    x = np.float32([[-1, 0, 1, 2]])
    assert session_of(document.text).run(None, {"x": x})[0].tolist() == [[0, 0, 1, 2]]


@pytest.mark.parametrize("text", ["|", "// a model\ng|\n"])
def test_the_rlx_skeleton_becomes_a_model_that_runs(opened, tmp_path, text):
    document = opened(text, "new.rlx")
    accept(document, "graph")
    assert document.diagnostics() == []
    (tmp_path / "new.rlx").write_text(document.text)
    assert nanlint("convert", tmp_path / "new.rlx", tmp_path / "new.onnxtxt").status == 0
    x = np.float32([[-1, 0, 1, 2]] * 2)
    assert session_of((tmp_path / "new.onnxtxt").read_text()).run(None, {"x": x})[0].min() == 0


@pytest.mark.parametrize(
    ("text", "name"), [("", "a.onnxtxt"), ("# soon\n", "b.onnxtxt"), ("// soon", "c.rlx")]
)
def test_a_new_file_has_no_error(opened, text, name):
    assert opened(text, name).diagnostics() == []


@pytest.mark.parametrize(
    ("text", "label", "result"),
    [
        ("<|", "ir_version", "<ir_version: 10"),
        (
            "<ir_version: 10, op|>\n" + RELU,
            "opset_import",
            '<ir_version: 10, opset_import: ["" : 21]>\n' + RELU,
        ),
        ("<ir_v|: 9>", "ir_version", "<ir_version: 9>"),
        ("<ir_version:|", "9", "<ir_version: 9"),
        ('<opset_import: ["" : 1|\n' + RELU, "17", '<opset_import: ["" : 17\n' + RELU),
        ('<opset_import: ["|"]>', '""', '<opset_import: ["" : 21]>'),
        ('<opset_import: ["ai|" : 3]>', "ai.onnx.ml", '<opset_import: ["ai.onnx.ml" : 3]>'),
        ("<opset_import: [|]>\n" + RELU + LEAK, "local", '<opset_import: ["local" : 1]>\n' + RELU + LEAK),
        (MAIN + "<dom|", "domain", MAIN + '<domain: "local"'),
        ("g (se|", "seq", "g (seq()"),
        (RELU.replace("Relu(x)", "Ge|"), "Gelu", RELU.replace("Relu(x)", "Gelu")),
    ],
)
def test_completion_writes(opened, text, label, result):
    document = opened(text)
    accept(document, label)
    assert document.text == result


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (
            '<ir_version: 10,\n  # why\n  |\n  doc_string: "domain: >",'
            ' metadata_props: ["a" : "b"], producer_name: "">',
            ["opset_import", "producer_version", "domain", "model_version"],
        ),
        (MAIN + '<domain: "local", |', ["opset_import", "overload", "doc_string"]),
        ('<opset_import: ["" : 21, |, "com.microsoft" : 1]>', ["ai.onnx.ml"]),
        ('<opset_import: ["com.microsoft" : |', ["1"]),
        ('<doc_string: "a, |', []),
        ('<metadata_props: ["a" : "b", |', []),
        ("<ir_version: 10 |", []),
        ("g (float[2,|", []),
        ("g (float[2] |", []),
        ('g ("a|', []),
        ("g (seq(float[2], |", []),
        ("g () => (float y) <float[2] k = {1, |", []),
        (MAIN + "f <alpha, |", []),
        ("|\n" + MAIN, []),
        (MAIN + "|", []),
    ],
)
def test_completion_offers_only(opened, text, labels):
    assert list(items(opened(text))) == labels


@pytest.mark.parametrize("header", ["", HEADER, "<ir_version: 10\n"])
@pytest.mark.parametrize(
    "text",
    [
        "g (|",
        "g (flo|)",
        "g (float[2,3] x,\n  # the mask, (or so\n  |",
        "g (float[2] x) => (|)",
        "g (float[2] x) => (float[2] y) <float[2] k = {1, 2}, fl|",
        "g (optional(seq(|",
        "g (map(int64, |)) m)",
        RELU + '\n<domain: "local">\nf <alpha> (|',
        RELU + "\nf (a) => (flo|",
        "g (bool c) => (float y) {\n  y = If (c) <then_branch = t () => (|\n}",
        "g (bool c) => (float y) {\n  y = If (c) <then_branch = t () => (float r) <|> { r = Neg(c) }>\n}",
    ],
)
def test_types_are_offered_in_a_signature(opened, header, text):
    assert {"float", "float16", "int64", "seq", "optional"} <= items(opened(header + text)).keys()


def test_onnxruntime_takes_every_version_that_is_offered(opened):
    headers = [f'<ir_version: {each}, opset_import: ["" : 13]>' for each in items(opened("<ir_version: |"))]
    for domain, item in items(opened("<opset_import: [|", "domains.onnxtxt")).items():
        entry = item["textEdit"]["newText"].rpartition(" ")[0]
        standard = "" if domain == '""' else '"" : 21, '
        versions = items(opened(f"<opset_import: [{entry} |", f"{len(headers)}.onnxtxt"))
        headers += (f"<ir_version: 10, opset_import: [{standard}{entry} {each}]>" for each in versions)
    assert len(headers) > 30
    for header in headers:
        assert session_of(header + RELU).run(None, {"x": np.float32([-1, 1])})[0].tolist() == [0, 1]


@pytest.mark.parametrize("closes_pairs", [False, True])
def test_a_graph_is_typed_key_by_key(opened, closes_pairs):
    """`«label»` takes that completion. Each other key is followed by what an editor would ask."""
    keys = (
        "<ir«ir_version», op«opset_import»>\n"
        "main (fl«float»[N,3] x, bo«bool»[N,3] keep) => (fl«float»[N,3] y)\n<fl«float» low = {-9}>\n"
        "{\n  scores = Wh«Where»(ke«keep», x, lo«low»)\n  y = Soft«Softmax» <ax«axis»1> (sc«scores»)\n}"
    )
    document = opened("|")
    for label, key in re.findall(r"«(.*?)»|(.)", keys, re.S):
        at = document.cursor
        if label:
            accept(document, label)
            continue
        if not (key in PAIRS.values() and document.text.startswith(key, at)):
            document.replace(at, at, key + PAIRS.get(key, "") * closes_pairs)
        document.cursor += 1
        for feature in ("completion", "signatureHelp", "hover"):
            document.request(feature, document.cursor)
        for feature in ("codeLens", "documentSymbol", "foldingRange"):
            document.request(feature)
        assert "not-analysed" not in [each["code"] for each in document.diagnostics()]
    assert document.diagnostics() == []
    feeds = {"x": np.zeros((1, 3), np.float32), "keep": np.ones((1, 3), bool)}
    assert session_of(document.text).run(None, feeds)[0] == pytest.approx(1 / 3)


def test_an_editor_gets_only_the_kind_of_item_that_it_asked_for(opened, tmp_path):
    texts = ["", "<", "g (", "# nanlint: precision ", onnx("  y = Neg(").partition("Neg(")[0] + "Neg("]
    with Client(capabilities=capabilities_with({"textDocument.completion": None})) as client:
        for index, text in enumerate(texts):
            found = client.open(tmp_path / f"{index}.onnxtxt", text).request("completion", len(text))["items"]
            assert found
            for item in found:
                assert item.keys().isdisjoint(["insertTextFormat", "labelDetails"])
                assert 1 <= item["kind"] <= 18
                assert "$" not in item["textEdit"]["newText"]
        document = client.open(tmp_path / "op.onnxtxt", onnx("  y = "))
        found = document.request("completion", document.text.index("y = ") + 4)["items"]
        manual = client.request("completionItem/resolve", found[0])["documentation"]
        assert isinstance(manual, str) or manual["kind"] == "plaintext"
    assert items(opened(onnx("  y = Neg(|)")))["x"]["labelDetails"] == {"description": "float[2,3]"}
