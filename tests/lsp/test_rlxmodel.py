"""The server's features in `.rlxmodel`. `|` is the cursor."""

import re

import pytest
from support.editing import codes
from support.lsp_client import Client
from support.rlxmodel import HEADER, TOUR, model


def text(*lines):
    inputs = ["%x = input : f32[seq, 3]", '%1 = Param{name: "gain"} : f32[3]']
    return model(*inputs, *lines, header="dims {seq: 0, batch: 1}\n")


def at(source, marked):
    return source.replace(marked.replace("|", ""), marked, 1)


def items(document):
    """With each tab stop at its default."""
    found = document.request("completion", document.cursor)["items"]
    for edit in (item["textEdit"] for item in found):
        edit["newText"] = re.sub(r"\$(?:\d|\{\d:([^}]*)\})", r"\1", edit["newText"])
    return {item["label"]: item for item in found}


@pytest.mark.parametrize(
    ("typed", "label", "line"),
    [
        ("%y = |", "Gelu", "%y = Activation(Gelu)"),
        ("%y = Sof| %x : f32[seq, 3]", "Softmax", "%y = Softmax{axis: -1} %x : f32[seq, 3]"),
        ("%y = Bin|", "Binary", "%y = Binary(Add)"),
        ("%y = Binary(M|)", "Mul", "%y = Binary(Mul)"),
        ("%y = in|", "input", "%y = input"),
        ("%y = Narrow{axis: 0, st|}", "start", "%y = Narrow{axis: 0, start: }"),
        ("%y = Cast{to:|}", "BF16", "%y = Cast{to: BF16}"),
        (
            "%layers.0 = StopGradient %x : f32[seq, 3] %y = MatMul %layers.|",
            "%layers.0",
            "%y = MatMul %layers.0",
        ),
        ("%y = MatMul %x, // the weight\n|", "%1", "%1"),
        ("%y = MatMul %x, %1 :|", "bf16", "%y = MatMul %x, %1 : bf16"),
        ("%y = MatMul %x, %1 : f32[2, b|]", "batch", "%y = MatMul %x, %1 : f32[2, batch]"),
        ("return %x as first, %|", "%1", "return %x as first, %1"),
        ("%y = MatMul %x, // nanlint: range |", "gain", "// nanlint: range gain"),
    ],
)
def test_completion_writes(opened, typed, label, line):
    document = opened(text(typed))
    edit = items(document)[label]["textEdit"]
    document.apply([edit])
    assert document.text.split("\n")[edit["range"]["start"]["line"]].endswith(line)


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (text("%y = Fma |", "%later = StopGradient %x : f32[seq, 3]"), ["%x", "%1"]),
        (text("%y = Narrow{start: 0, |"), ["axis", "len"]),
        (text("%y = StopGradient %x : f32[seq, 3] |"), []),
        (text("%y = StopGradient %x : f32[seq, 3]", "%|"), []),
        (text("%y = const |"), []),
        (text("%y = Scan{body: graph @b { %c = input : f32[] return %|c }} %x : f32[]", "return %y"), []),
        (f"{HEADER}d|\n", ["dims", "model", "requires", "rlx", "graph"]),
        (f'{HEADER}model {{card: """\nd|\n"""}}', []),
        (text("return") + "g|", ["graph"]),
    ],
)
def test_completion_offers_only(opened, source, labels):
    assert list(items(opened(source))) == labels


def test_an_empty_file_is_offered_a_model_that_is_clean(opened):
    document = opened("|", "new.rlxmodel")
    assert document.diagnostics() == []
    document.apply([items(document)["rlxmodel"]["textEdit"]])
    assert document.text.startswith(HEADER) and document.diagnostics() == []


@pytest.mark.parametrize(
    ("typed", "active"),
    [
        ("Binary(Div) |", "a"),
        ("binary(div) %x,\n |", "b"),
        ("Narrow{axis: 0, l|", "len"),
        ("Fma %x, %x, %|", "c"),
    ],
)
def test_signature_help(opened, typed, active):
    document = opened(text(f"%y = {typed}"))
    found = document.request("signatureHelp", document.cursor)
    (signature,) = found["signatures"]
    label = signature["parameters"][found["activeParameter"]]["label"]
    assert (label if isinstance(label, str) else signature["label"][slice(*label)]) == active


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("%sca|led = ", "%scaled: f32[batch, seq, 4]"),
        ("matmul %|0", "The input `tokens`."),
        ("Narr|ow{", "Narrow{axis: 1, start: 0, len: 1}"),
        ("Activation(Si|lu)", "x · sigmoid"),
        ("= pa|ram", "A weight whose value is not in the file"),
        ("const 0.|5", "%half: f32[]"),
        ("%tot|al = %sum", "%total: f32[1]"),
    ],
)
def test_hover(opened, marked, words):
    document = opened(at(TOUR, marked))
    assert words in document.request("hover", document.cursor)["contents"]["value"]


def test_definition_and_references_keep_to_their_graph(opened):
    document = opened(at(TOUR, "%layers.1, %ha|lf").replace("%flags", "%half"))
    (found,) = document.request("definition", document.cursor)
    assert document.span(found["range"])[0] == TOUR.index("%half = const 0.5")
    uses = document.request("references", document.cursor, context={"includeDeclaration": True})
    assert [document.words(each["range"]) for each in uses] == ["%half"] * 2


@pytest.mark.parametrize(
    ("marked", "name", "changes"),
    [
        ("%tok|ens =", "ids", {"%tokens": "%ids", "range tokens": "range ids", "matmul %0": "matmul %ids"}),
        ("%to|tal = var", "%count", {"%total": "%count"}),
        ("%|4 = Input", "state.0", {"%4": "%state.0"}),
        ("%lay|ers = ", "act", {"%layers =": "%act =", "%layers,": "%act,"}),
    ],
)
def test_rename(opened, marked, name, changes):
    document, expected = opened(at(TOUR, marked)), TOUR
    document.apply(document.request("rename", document.cursor, newName=name))
    for old, new in changes.items():
        expected = expected.replace(old, new)
    assert (document.text, document.diagnostics()) == (expected, [])


def test_a_variable_that_return_names_by_its_position_is_found(opened):
    source = text("%k = var : f32[seq, 3]", "return %|2 = %x")
    document = opened(source)
    (found,) = document.request("definition", document.cursor)
    assert document.span(found["range"])[0] == source.index("%k")
    assert "%k: f32[seq, 3]" in document.request("hover", document.cursor)["contents"]["value"]


def test_a_range_comment_stays_where_the_input_keeps_its_name(opened):
    source = text("// nanlint: range gain 0 1", "return %|1")
    document = opened(source)
    document.apply(document.request("rename", document.cursor, newName="g"))
    assert document.text == source.replace("|", "").replace("%1", "%g")


@pytest.mark.parametrize(
    ("name", "cause"), [("7", "no number"), ("a-b", "a letter"), ("half", "already in use")]
)
def test_a_name_that_cannot_be_is_refused(opened, name, cause):
    document = opened(at(TOUR, "%sca|led = "))
    with pytest.raises(Exception, match=cause):
        document.request("rename", document.cursor, newName=name)


def test_outline_folds_and_hints(opened):
    document = opened(TOUR)
    step, other = document.request("documentSymbol")
    assert (step["name"], other["name"]) == ("step", "odd name")
    assert [each["name"] for each in other["children"]] == ["%frames", "%flags", "%2"]
    lines = TOUR.split("\n")
    folded = [lines[each["startLine"]].split()[0] for each in document.request("foldingRange")]
    assert folded == ["model", "card:", "graph", "%5", "%9", "return", "graph", "%2"]
    hints = document.request("inlayHint", range=document.range(0, len(TOUR)))
    assert [each["label"] for each in hints] == ["= 1", 'odd "name" é']


BIAS = model(
    "%x = input : f32[2, 3]", "%b = param : f32[2, 1]", "%2 = Binary(Add) %x, %b : f32[2, 3]", "return %2"
)


def test_a_quick_fix_and_a_save_both_number_the_statements_anew(opened, tmp_path):
    document = opened(BIAS)
    (found,) = document.diagnostics()
    document.apply(document.edit_of(document.actions(found["range"])[0]))
    assert document.diagnostics() == [] and "return %3" in document.text
    with Client({"fixOnSave": True}) as client:
        saved = client.open(tmp_path / "saved.rlxmodel", BIAS)
        saved.actions(saved.range(0, 0), only=["source.fixAll"], triggerKind=1)
        saved.apply(saved.request("willSaveWaitUntil", reason=1))
        assert saved.text == document.text


def test_a_line_that_is_added_by_hand_has_a_fix_that_moves_the_numbers(opened):
    document = opened(BIAS.replace("[2, 1]", "[3]").replace("  %2 =", "  %unused = input : f32[]\n  %2 ="))
    (found,) = document.diagnostics()
    document.apply(document.edit_of(document.actions(found["range"])[0]))
    assert document.diagnostics() == [] and "return %3" in document.text


def test_the_language_id_decides_and_jobs_run(client):
    document = client.open("untitled:one.rlxmodel", BIAS)
    assert codes(document.diagnostics()) == ["broadcast-needs-expand"]
    assert document.execute("nanlint.parity")["passed"]
    document.close()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("// a licence\n" * 500 + BIAS.replace("opset 1", "opset 2"), "opset 2"),
        ("func.func @f() {\n  return\n}\n", "MLIR"),
        ('graph @g {\n  %0 = input("x") : [2] f32\n}\n', "Display"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_refused_is_one_diagnostic(opened, source, words):
    (found,) = opened(source, "graph.rlxmodel").diagnostics()
    assert found["code"] == "not-analysed" and words in found["message"]


def test_no_request_fails_anywhere_in_a_half_typed_file(opened):
    for end in range(0, len(TOUR), 37):
        document = opened(TOUR[:end], f"{end}.rlxmodel")
        for feature in ("completion", "signatureHelp", "hover", "definition", "prepareRename"):
            document.request(feature, end)
        assert isinstance(document.request("foldingRange") + document.request("documentSymbol"), list)
