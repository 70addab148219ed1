"""An editor gets only what it said that it can take, and every feature still works in it."""

import pytest
from support.editing import codes, onnx
from support.lsp_client import Client, ServerError, capabilities_with

from nanlint_server.lsp.markup import block, code, content, escape

FIX_ALL = "source.fixAll.nanlint"
TEXT = onnx(
    "  a = Add(x, c)\n  b = Mul(a, c)\n  spare = Neg(x)\n  log = Log(zero)\n  y = Add(b, log)",
    inputs="float[2,3] x, float[2,1] c",
    values="float zero = {0}",
)


@pytest.fixture(scope="module")
def plain_client():
    with Client(capabilities={"workspace": {"applyEdit": True}}) as client:
        yield client
        assert client.errors() == ""


@pytest.fixture
def document(plain_client, tmp_path):
    plain_client.unread.clear()
    return plain_client.open(tmp_path / "g.onnxtxt", TEXT)


def test_diagnostics_have_only_the_basic_fields_and_the_path_in_words(document):
    published = document.client.notification("textDocument/publishDiagnostics")
    assert published.keys() == {"uri", "diagnostics"}
    found = published["diagnostics"]
    assert {key for each in found for key in each} == {"range", "severity", "code", "source", "message"}
    assert "\n- cause: is 0 ('zero')\n" in found[-1]["message"]


def test_hover_and_completion_are_plain_text(document):
    value = document.request("hover", TEXT.index("log = "))["contents"]
    assert value["kind"] == "plaintext"
    assert value["value"].startswith(
        "log: float\n\nvalue: -Inf\nholds -Inf from log\n\nComputed by Log(zero)."
    )
    items = document.request("completion", TEXT.index("Neg") + 1)["items"]
    item = next(each for each in items if each["label"] == "Neg")
    manual = document.client.request("completionItem/resolve", item)["documentation"]
    assert "\nInputs\n\n- X: " in manual


@pytest.mark.parametrize("name", ["a_b*[c](d)", "`", "a``b` ", "\\*", "**T**", "```"])
def test_plain_text_keeps_a_name_as_it_is(name):
    for written in (code, escape, block):
        assert content(f"a\n{written(name)}\nb", ["plaintext", "markdown"])["value"].split() == [
            "a",
            *name.split(),
            "b",
        ]


def test_parameters_are_named_by_their_text(document):
    (signature,) = document.request("signatureHelp", TEXT.index("x, c)"))["signatures"]
    assert [each["label"] for each in signature["parameters"]] == ["A: T", "B: T"]


def run(document, command):
    document.client.request(
        "workspace/executeCommand", {key: command[key] for key in ("command", "arguments")}
    )


@pytest.mark.parametrize(("title", "left"), [("Expand", 3), ("Fix all 2", 2), ("Apply all", 1)])
def test_actions_are_commands_that_work(document, title, left):
    commands = document.actions(document.diagnostics()[0]["range"])
    assert {key for each in commands for key in each} == {"title", "command", "arguments"}
    assert {each["command"] for each in commands} <= {
        *document.client.capabilities["executeCommandProvider"]["commands"]
    }
    (command,) = (each for each in commands if each["title"].startswith(title))
    run(document, command)
    document.apply(document.client.notification("workspace/applyEdit")["edit"])
    assert len(document.diagnostics()) == left


def test_a_command_for_an_older_text_is_refused(document):
    command = document.actions(document.diagnostics()[0]["range"])[0]
    document.replace(0, 0, "\n")
    with pytest.raises(ServerError, match="has changed"):
        run(document, command)


def test_nothing_to_fix_is_a_message_but_only_when_the_user_asked(plain_client, tmp_path):
    document = plain_client.open(tmp_path / "clean.onnxtxt", onnx("  y = Relu(x)"))
    for trigger, told in (({}, 0), ({"triggerKind": 2}, 0), ({"triggerKind": 1}, 1)):
        assert document.actions(document.range(0, 0), only=[FIX_ALL], **trigger) == []
        assert len(plain_client.received("window/showMessage")) == told


def test_literals_hold_their_edits_and_nothing_that_was_not_asked_for(tmp_path):
    literals = {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix"]}}}
    with Client(capabilities=capabilities_with({"textDocument.codeAction": literals})) as client:
        document = client.open(tmp_path / "g.onnxtxt", TEXT)
        actions = document.actions(document.diagnostics()[0]["range"])
        assert {key for each in actions for key in each} == {
            "title",
            "kind",
            "diagnostics",
            "edit",
            "command",
        }
        document.apply(actions[-1]["edit"])
        assert codes(document.diagnostics()) == ["non-finite-fold"]
