"""Definition, references, highlight, rename, symbols and folding. `|` is the cursor."""

import onnx.checker
import onnx.parser
import pytest
from support import editing
from support.editing import case, rlx
from support.lsp_client import ServerError

SCOPES = """# nanlint: range x -1 1
<ir_version: 10, opset_import: ["" : 20, "local" : 1]>
g (float[2] x, bool c) => (float[2] y) <float[2] "t.0">
{
  "t.0" = local.Twice(x)  # x in a comment
  y = If (c) <
    then_branch = yes () => (float[2] r) {
      r = Add("t.0", x)
    },
    else_branch = no () => (float[2] r) {
      r = local.Twice("t.0")
    }
  >
}
<
  domain: "local", opset_import: ["" : 20]
>
Twice (x) => (y) {
  y = Add(x, x)
}
"""
IDS = rlx(
    '  %1 = {"Activation":"Rsqrt"}(%0) : [2, 3] f32 #"%0"\n'
    '  %10 = {"Binary":"Mul"}(%1, %0) : [2, 3] f32\n  return %10, %1'
)


def at(text, words):
    """The text with a cursor inside its first `words`."""
    assert words.replace("|", "") in text
    return text.replace(words.replace("|", ""), words, 1)


def lines(document, found):
    return [(each["range"]["start"]["line"], document.words(each["range"])) for each in found]


@pytest.mark.parametrize(
    ("text", "definition", "uses"),
    [
        (at(SCOPES, '"t.0", |x'), (2, "x"), [0, 4, 7]),
        (at(SCOPES, "range |x"), (2, "x"), [0, 4, 7]),
        (at(SCOPES, "Add(x|, x)"), (17, "x"), [18, 18]),
        (at(SCOPES, 'Twice("t|.0")'), (4, '"t.0"'), [2, 7, 10]),
        (at(SCOPES, "|r = local"), (10, "r"), [9]),
        (at(SCOPES, "float[2] |y"), (5, "y"), [2]),
        (at(SCOPES, "local.Tw|ice"), (17, "Twice"), [4, 10]),
        (editing.onnx("  a = Neg(x)\n  b = Add(|a, \n  y = Mul(a, b)"), (3, "a"), [4, 5]),
        (editing.onnx("  b = Add(x, \n  y = Mul(x, |b)"), (3, "b"), [4]),
        (at(IDS, "(%|1, %0)"), (2, "%1"), [3, 4]),
        (at(IDS, "%|0 ="), (1, "%0"), [2, 3]),
        (rlx('  %1 = {"Binary":"Mul"}(%|0, \n  return %1'), (1, "%0"), [2]),
    ],
)
def test_definition_references_and_highlight(opened, text, definition, uses):
    document = opened(text)
    assert lines(document, document.request("definition", document.cursor)) == [definition]
    found = document.request("references", document.cursor, context={"includeDeclaration": False})
    assert lines(document, found) == [(line, definition[1]) for line in uses]
    kinds = [each["kind"] for each in document.request("documentHighlight", document.cursor)]
    assert sorted(kinds) == [2] * len(uses) + [3]


@pytest.mark.parametrize(
    ("where", "name", "written", "count"),
    [
        ("float[2] |x", "in/put 😋", '"in/put 😋"', 4),
        ("float[2] |x", '"a.b"', '"a.b"', 4),
        ('|"t.0" =', "plain", "plain", 4),
        ('|"t.0" =', 'say "hi"', r'"say \"hi\""', 4),
        ("|Twice (x)", "Double", "Double", 3),
    ],
)
def test_rename_keeps_the_model_valid(opened, where, name, written, count):
    document = opened(at(SCOPES, where))
    document.apply(document.request("rename", document.cursor, newName=name))
    assert document.text.count(written) == count
    assert "# x in a comment" in document.text
    assert document.diagnostics() == []
    onnx.checker.check_model(onnx.parser.parse_model(document.text), full_check=True)


def test_rename_in_rlx_stays_in_its_graph(opened):
    document = opened(at(IDS, "%|1 =") + "// EXPECT\n" + IDS)
    assert document.request("prepareRename", document.cursor)["placeholder"] == "%1"
    document.apply(document.request("rename", document.cursor, newName="7"))
    assert (
        document.text
        == IDS.replace("%1 ", "%7 ").replace("%1,", "%7,").replace("%1\n", "%7\n") + "// EXPECT\n" + IDS
    )


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (at(SCOPES, "float[2] |x"), "r", "already in use"),
        (at(SCOPES, "float[2] |x"), "", "blank"),
        (at(IDS, "%|1 ="), "%10", "already in use"),
        (at(IDS, "%|1 ="), "bias", "label"),
    ],
)
def test_a_bad_name_is_refused(opened, text, name, words):
    document = opened(text)
    with pytest.raises(ServerError, match=words):
        document.request("rename", document.cursor, newName=name)


def test_a_standard_op_cannot_be_renamed(opened):
    document = opened(at(SCOPES, "A|dd"))
    assert document.request("prepareRename", document.cursor) is None


def outline(document, symbols):
    for each in symbols:
        whole, name = document.span(each["range"]), document.span(each["selectionRange"])
        assert whole[0] <= name[0] < name[1] <= whole[1]
        assert document.words(each["selectionRange"]).strip('"@') == each["name"].split()[0]
    return [
        (each["name"], *outline(document, each["children"])) if "children" in each else each["name"]
        for each in symbols
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SCOPES, [("g", "x", "c", "t.0", ("y", ("yes", "r"), ("no", "r"))), ("Twice", "x", "y")]),
        (
            editing.onnx('  ["a=b"] a = Neg(x)\n  b = Add(a,\n  y = Abs(b)', values="float k = {1}"),
            [("g", "x", "k", "a", "b", "y")],
        ),
        (IDS, [("g", "%0 x", "%1 %0", "%10")]),
    ],
)
def test_symbols(opened, text, expected):
    document = opened(text)
    assert outline(document, document.request("documentSymbol")) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SCOPES, [(3, 12), (6, 7), (9, 10), (14, 15), (17, 18)]),
        (case("batchnorm_negative_var"), [(0, 1), (2, 4), (7, 13), (15, 20)]),
        (IDS, [(0, 4)]),
    ],
)
def test_folding(opened, text, expected):
    folds = opened(text).request("foldingRange")
    assert sorted((each["startLine"], each["endLine"]) for each in folds) == expected
