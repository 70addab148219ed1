"""A graph whose nodes are out of order, in an editor. `|` is the cursor."""

from support.editing import onnx

UNSORTED = onnx(
    "  y = Add(|late, c)\n  t = Transpose(x)\n  late = Transpose(t)", "float[2,3] x, float[2,1] c"
)


def rules(document):
    return [(each["code"], each["range"]["start"]["line"]) for each in document.diagnostics()]


def test_hover_and_definition_find_a_value_further_down(opened):
    document = opened(UNSORTED)
    assert "late: float[2,3]" in document.request("hover", document.cursor)["contents"]["value"]
    found = document.request("definition", document.cursor)
    assert (found[0] if isinstance(found, list) else found)["range"]["start"]["line"] == 5


def test_another_fix_works_before_the_nodes_are_sorted(opened):
    document = opened(UNSORTED)
    assert sorted(rules(document)) == [("broadcast-needs-expand", 3), ("unsorted-nodes", 3)]
    for title, left in (("Expand", ["unsorted-nodes"]), ("Sort", [])):
        actions = document.actions(document.range(0, len(document.text)), only=["quickfix"])
        document.apply(next(each["edit"] for each in actions if title in each["title"]))
        assert [rule for rule, _ in rules(document)] == left
