"""Settings from files, from the editor and from comments."""

import pytest
from support.editing import case, codes, onnx
from support.lsp_client import CAPABILITIES, Client

RULE = "broadcast-needs-expand"
GATE = case("gate_over_middle_axis")


@pytest.fixture
def configure(client):
    def send(**settings):
        client.notify("workspace/didChangeConfiguration", {"settings": {"nanlint": settings}})

    yield send
    send()


def severities(diagnostics):
    return [each["severity"] for each in diagnostics]


def test_a_settings_file_is_read_again_with_no_word_from_the_editor(opened, tmp_path):
    document = opened(GATE)
    assert severities(document.diagnostics()) == [2]
    (tmp_path / "nanlint.toml").write_text(f'severity = {{ {RULE} = "error" }}')
    assert severities(document.next_diagnostics()) == [1]
    (tmp_path / "nanlint.toml").unlink()
    assert severities(document.next_diagnostics()) == [2]


def test_an_open_file_has_its_ignores_and_is_never_excluded(opened, tmp_path):
    (tmp_path / "nanlint.toml").write_text(f'exclude = ["*"]\nper-file-ignores."old.*" = ["{RULE}"]')
    assert opened(GATE, "old.onnxtxt").diagnostics() == []
    assert codes(opened(GATE, "new.onnxtxt").diagnostics()) == [RULE]


def test_the_editor_overrides_the_file_and_a_comment_the_editor(opened, configure, tmp_path):
    (tmp_path / "pyproject.toml").write_text(f'[tool.nanlint]\nignore = ["{RULE}"]')
    document = opened(GATE)
    assert document.diagnostics() == []
    configure(severity={RULE: "error"})
    assert severities(document.next_diagnostics()) == [1]
    document.replace(0, 0, f"# nanlint: ignore-file {RULE}\n")
    assert document.diagnostics() == []


def test_each_bad_setting_gets_one_message_and_linting_goes_on(client, opened, configure, tmp_path):
    (tmp_path / "nanlint.toml").write_text('ignore = ["broadcast-needs-expnd"]')
    configure(fixOnSav=True, codeLens="no")
    document = opened(GATE)
    for _ in range(3):
        document.save()
        document.replace(0, 0, "\n")
        assert codes(document.diagnostics()) == [RULE]
    key, kind, rule = (each["message"] for each in client.received("window/showMessage"))
    assert "did you mean 'fixOnSave'?" in key
    assert "'codeLens' must be true or false" in kind
    assert f"did you mean '{RULE}'?" in rule


def test_hints_and_lenses_can_be_turned_off(opened, configure):
    document = opened(GATE)
    configure(inlayHints=False, codeLens=False)
    assert document.request("inlayHint", range=document.range(0, len(GATE))) == []
    assert document.request("codeLens") == []


def test_fix_on_save_passes_over_automatic_saves(opened, configure):
    document = opened(GATE)
    assert document.request("willSaveWaitUntil", reason=1) == []
    configure(fixOnSave=True)
    assert document.request("willSaveWaitUntil", reason=2) == []
    document.apply(document.request("willSaveWaitUntil", reason=1))
    assert document.diagnostics() == []


def test_probe_on_save(client, opened, configure):
    configure(probeOnSave=True, probeOptions={"budget": 20})
    document = opened(case("log_of_softmax"))
    assert document.diagnostics() == []
    document.save()
    assert codes(document.next_diagnostics()) == ["reachable-non-finite"]
    assert client.received("window/showMessage") == []


def test_settings_at_the_start_and_on_request(tmp_path):
    capabilities = {**CAPABILITIES, "workspace": {"configuration": True}}
    with Client({"ignore": [RULE]}, capabilities=capabilities) as client:
        document = client.open(tmp_path / "g.onnxtxt", GATE)
        assert document.diagnostics() == []
        client.configuration = {"path": "nanlint", "ignore": [], "precision": ""}
        client.notify("workspace/didChangeConfiguration", {"settings": None})
        assert codes(document.next_diagnostics()) == [RULE]
        assert client.received("window/showMessage") == []


def test_keep_comes_from_the_editor_or_from_a_comment(opened, configure):
    text = onnx("  y = Mul(x, big)", values="float big = {1e6}")
    document = opened(f"# nanlint: precision f16\n{text}")
    assert severities(document.diagnostics()) == [2]
    configure(keep=["Mul"])
    assert document.next_diagnostics() == []
    configure(keep=[])
    assert severities(document.next_diagnostics()) == [2]
    document.substitute("big)", "big)  # nanlint: keep")
    assert document.diagnostics() == []
