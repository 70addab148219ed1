"""What a command found goes with anything that it rested on."""

import numpy as np
import pytest
from support.editing import case, codes, onnx
from support.lsp_client import Client

FOUND = ["reachable-non-finite"]
QUICK = {"budget": 20}
WEIGHTED = onnx("  s = Mul(x, w)\n  y = Log(s)", values='float[3] w = ["location": "w.bin"]')


def probed(document, options=QUICK):
    assert document.diagnostics() == []
    document.execute("nanlint.probe", options)
    assert codes(document.next_diagnostics()) == FOUND
    return document


def test_a_settings_file_ends_it(opened, tmp_path):
    document = probed(opened(case("log_of_softmax")))
    (tmp_path / "nanlint.toml").write_text(f"ignore = {FOUND}")
    assert document.next_diagnostics() == []


@pytest.mark.parametrize("settings", [{"ranges": {"x": [1, 2]}}, {"probeOptions": {"seed": 5}}])
def test_the_editors_settings_end_it(tmp_path, settings):
    with Client() as client:
        document = probed(client.open(tmp_path / "g.onnxtxt", onnx("  y = Log(x)")))
        client.notify("workspace/didChangeConfiguration", {"settings": {"nanlint": settings}})
        assert document.next_diagnostics() == []


def test_new_weights_end_it(opened, tmp_path):
    np.ones(3, np.float32).tofile(tmp_path / "w.bin")
    document = probed(opened(WEIGHTED))
    np.full(3, 2, np.float32).tofile(tmp_path / "new.bin")
    (tmp_path / "new.bin").replace(tmp_path / "w.bin")
    assert document.next_diagnostics() == []


def test_weights_that_were_new_before_the_job_do_not_end_it(client, opened, tmp_path):
    np.ones(3, np.float32).tofile(tmp_path / "w.bin")
    document = opened(WEIGHTED)
    assert document.diagnostics() == []
    np.full(3, 2, np.float32).tofile(tmp_path / "new.bin")
    (tmp_path / "new.bin").replace(tmp_path / "w.bin")
    document.execute("nanlint.probe", QUICK)
    document.save()
    document.request("foldingRange")
    assert codes(client.received("textDocument/publishDiagnostics")[-1]["diagnostics"]) == FOUND


def test_a_change_to_the_file_that_was_compared_ends_it(opened, tmp_path):
    other = tmp_path / "other.onnxtxt"
    other.write_text(onnx("  y = Neg(x)"))
    document = opened(onnx("  y = Abs(x)"))
    assert document.diagnostics() == []
    document.execute("nanlint.parity", {"other": other.name})
    assert codes(document.next_diagnostics()) == ["parity"]
    other.write_text(document.text)
    assert document.next_diagnostics() == []


def test_a_job_that_ends_after_the_change_shows_nothing(tmp_path):
    with Client() as client:
        document = client.open(tmp_path / "g.onnxtxt", onnx("  y = Log(x)"))
        job = document.start("nanlint.probe", QUICK)
        client.notification("$/progress")
        client.notify(
            "workspace/didChangeConfiguration", {"settings": {"nanlint": {"ranges": {"x": [1, 2]}}}}
        )
        assert client.result(job)["findings"]
        document.request("foldingRange")
        assert client.received("textDocument/publishDiagnostics")[-1]["diagnostics"] == []
