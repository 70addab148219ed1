"""Fix on save is on time, or says that it was not."""

import sys

import pytest
from support.editing import case
from support.lsp_client import Client

GATE = case("gate_over_middle_axis")
# The real server with no time at all, as under the heaviest load.
HURRIED = [
    sys.executable,
    "-c",
    "from nanlint_server.lsp import fix_on_save, server; fix_on_save._ANSWER_SECONDS = 0; server.serve()",
]


@pytest.fixture(scope="module")
def saving():
    with Client({"fixOnSave": True}) as client:
        yield client
        assert client.errors() == ""


def messages_after_saving(document):
    document.save()
    # It waits for the same work as the check of the save does, and was asked for later.
    document.actions(document.range(0, 0), only=["source.fixAll"], triggerKind=2)
    document.request("foldingRange")
    found = [each["message"] for each in document.client.received("window/showMessage")]
    document.client.unread.clear()
    return found


def test_with_no_time_the_save_is_answered_and_named_and_the_next_one_is_fixed(tmp_path):
    with Client({"fixOnSave": True}, command=HURRIED) as client:
        document = client.open(tmp_path / "g.onnxtxt", GATE)
        assert document.request("willSaveWaitUntil", reason=1) == []
        assert messages_after_saving(document) == [
            "g.onnxtxt was saved with 1 safe fix not applied: the time ran out. Save again to finish."
        ]
        document.apply(document.request("willSaveWaitUntil", reason=1))
        assert document.diagnostics() == messages_after_saving(document) == []


def test_an_answer_that_the_editor_dropped_is_noticed(saving, tmp_path):
    document = saving.open(tmp_path / "g.onnxtxt", GATE)
    document.request("willSaveWaitUntil", reason=1)
    (message,) = messages_after_saving(document)
    assert "1 safe fix not applied" in message


def test_an_editor_that_stopped_asking_is_named_once(saving, tmp_path):
    document = saving.open(tmp_path / "g.onnxtxt", GATE)
    (message,) = messages_after_saving(document)
    assert "the editor did not ask" in message
    assert messages_after_saving(document) == []


def test_an_automatic_save_is_silent(saving, tmp_path):
    document = saving.open(tmp_path / "g.onnxtxt", GATE)
    assert document.request("willSaveWaitUntil", reason=2) == messages_after_saving(document) == []


def test_fixes_that_were_prepared_do_not_outlive_the_text_or_the_settings(saving, tmp_path):
    document = saving.open(tmp_path / "g.onnxtxt", GATE)

    def prepared():
        document.actions(document.range(0, 0), only=["source.fixAll"])
        return document.request("willSaveWaitUntil", reason=1)

    (before,) = prepared()[:1]
    document.replace(0, 0, "\n\n")
    assert prepared()[0]["range"]["start"]["line"] == before["range"]["start"]["line"] + 2
    document.diagnostics()
    (tmp_path / "nanlint.toml").write_text('ignore = ["broadcast-needs-expand"]')
    assert document.next_diagnostics() == prepared() == []
