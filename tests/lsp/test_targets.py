"""Findings, lenses and fix on save follow the target."""

import pytest
from support.editing import codes, onnx
from support.lsp_client import Client, ServerError

from nanlint_server import check

EXPAND, RANK = "broadcast-needs-expand", "broadcast-rank"
GRAPH = onnx(
    "  y = Mul(x, gain)", inputs="float[2,3,4,5,6] x, float[3,1,1,1] gain", outputs="float[2,3,4,5,6] y"
)


def lenses(document):
    return [each["command"]["title"] for each in document.request("codeLens")]


def test_the_editor_says_how_to_choose_and_a_quick_fix_does_it(client, opened, tmp_path):
    (tmp_path / "nanlint.toml").write_text("# ours\n[ranges]\nx = [0, 1]\n")
    (tmp_path / "g.onnxtxt").write_text(GRAPH)
    document = opened(GRAPH, "g.onnxtxt")
    (found,) = document.diagnostics()
    assert found["code"] == EXPAND and any("Choose with `target`" in title for title in lenses(document))
    actions = {each["title"]: each for each in document.actions(found["range"])}
    command = actions["Set the target to ncnn in nanlint.toml"]["command"]
    client.request("workspace/executeCommand", {key: command[key] for key in ("command", "arguments")})
    assert "The target is now ncnn" in client.notification("window/showMessage")["message"]
    assert codes(document.next_diagnostics()) == [RANK]
    assert [each["rule"] for each in check(tmp_path / "g.onnxtxt")["findings"]] == [RANK]
    assert (tmp_path / "nanlint.toml").read_text().startswith("# ours\n")
    assert {"Target: ncnn", "Run parity: numpy vs legalize on numpy, onnxruntime vs fused"} <= {
        *lenses(document)
    }
    with pytest.raises(ServerError, match="did you mean 'qnn'"):
        document.execute("nanlint.setTarget", {"target": "qn"})


def test_an_edited_comment_gives_the_findings_of_a_fresh_check(opened):
    document = opened(f"# nanlint: target modulo\n{GRAPH}")
    old = "modulo"
    for new in ("qnn", "tflite-gpu", "modulo ncnn", "onnxruntime", "modulo"):
        document.substitute(f"target {old}\n", f"target {new}\n")
        old = new
        assert codes(document.diagnostics()) == [
            each["rule"] for each in check(text=document.text)["findings"]
        ]


def test_the_editor_names_a_target_of_the_project_and_a_save_fixes_for_it(tmp_path):
    (tmp_path / "nanlint.toml").write_text("[targets.npu]\nmax-rank = 3\n")
    with Client({"target": ["npu"], "fixOnSave": True}) as client:
        document = client.open(tmp_path / "g.onnxtxt", GRAPH)
        assert "'npu' takes up to 3" in document.diagnostics()[0]["message"]
        document.apply(document.request("willSaveWaitUntil", reason=1))
        assert document.diagnostics() == [] and "Reshape" in document.text and "Expand" not in document.text
        result = document.execute("nanlint.parity")
        assert result["passed"] and "for `npu`" in result["report"]
        assert client.received("window/showMessage")[0]["message"].startswith("Parity")


def test_an_unknown_target_in_the_editors_settings_is_named(tmp_path):
    with Client({"target": ["tflite"]}) as client:
        document = client.open(tmp_path / "g.onnxtxt", GRAPH)
        assert "tflite-gpu" in client.notification("window/showMessage")["message"]
        assert codes(document.diagnostics()) == [EXPAND]
