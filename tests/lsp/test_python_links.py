"""Links from the text of a binary to the Python that it was exported from."""

import pytest
from support.command import nanlint
from support.exported import BAD_TRIU, export, with_traces
from support.lsp_client import CAPABILITIES, Client
from support.pages import having, spots_of, tree_of

SOFTMAX, TRIU = 6, 3  # their lines in net.py, counted from 0


@pytest.fixture
def converted(tmp_path):
    def convert(trace=None):
        model = export(tmp_path / "models/m.onnx", BAD_TRIU, tmp_path / "net (1).py")
        nanlint(
            "convert", with_traces(model, trace) if trace else model, text := model.with_suffix(".onnxtxt")
        )
        return text

    return convert


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    """Its workspace holds the folder of every test."""
    with Client(start=False) as client:
        folders = [{"uri": tmp_path_factory.getbasetemp().as_uri(), "name": "work"}]
        client.request(
            "initialize", {"processId": None, "capabilities": CAPABILITIES, "workspaceFolders": folders}
        )
        client.notify("initialized", {})
        yield client


def links_of(diagnostic):
    places = (each["location"] for each in diagnostic.get("relatedInformation", ()))
    return [(each["uri"], each["range"]["start"]["line"]) for each in places if each["uri"].endswith(".py")]


def test_a_diagnostic_a_hover_and_the_declaration_lead_to_the_line(editor, converted, tmp_path):
    document, python = editor.open(converted()), (tmp_path / "net (1).py").as_uri()
    document.replace(0, 0, "\n")
    (error,) = (each for each in document.diagnostics() if each["severity"] == 1)
    assert links_of(error)[:2] == [(python, SOFTMAX), (python, TRIU)]
    assert f"\nsource: net (1).py:{SOFTMAX + 1}: weights = scores.softmax(-1)\n" in error["message"]
    name = document.text.index("triu = ")
    assert f"]({python}#L{TRIU + 1})" in document.request("hover", name)["contents"]["value"]
    for offset in name, document.text.index("Trilu"):
        (place,) = document.request("declaration", offset)
        assert (place["uri"], place["range"]["start"]) == (python, {"line": TRIU, "character": 8})
    (place,) = document.request("declaration", document.text.index("(x)") + 1)
    assert place["uri"] == document.uri


def test_the_findings_and_the_pages_of_jobs_have_links(editor, converted, tmp_path):
    document, python = editor.open(converted()), tmp_path / "net (1).py"
    document.diagnostics()
    answer = document.execute("nanlint.probe", {"page": True})
    (found,) = (each for each in document.next_diagnostics() if each["code"] == "reachable-non-finite")
    assert (python.as_uri(), SOFTMAX) in links_of(found)
    assert f"source: {python}:{SOFTMAX + 1}," in answer["report"]
    spots = spots_of(having(tree_of(answer["page"]), "has-spots")[0])
    assert (str(python), SOFTMAX + 1) in [(spot["file"], spot["line"]) for spot in spots]


def test_a_file_outside_the_workspace_is_named_and_not_linked(client, converted):
    """With no folder open, the workspace is the document's own."""
    document = client.open(converted())
    (error,) = (each for each in document.diagnostics() if each["severity"] == 1)
    assert not links_of(error)
    assert f"net (1).py:{SOFTMAX + 1}: " in error["message"]
    assert "](" not in document.request("hover", document.text.index("triu = "))["contents"]["value"]
    document.close()


def test_metadata_makes_no_link_of_its_own(editor, converted):
    hostile = "`[a](command:b)"
    document = editor.open(converted(f'File "/{hostile}.py", line 3, in {hostile}\n    ```{hostile}'))
    shown = document.request("hover", document.text.index("triu = "))["contents"]["value"]
    assert f"From `` /{hostile}.py:3 ``, in " in shown
    assert f"````python\n```{hostile}\n````" in shown
    assert shown.count("[a](command:b)") == 2
