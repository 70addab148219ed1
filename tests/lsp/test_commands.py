"""`nanlint.parity` and `nanlint.probe`, and the processes that run them."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from support.editing import case, codes, onnx
from support.lsp_client import Client, ServerError
from support.waiting import eventually

PARITY, PROBE, HALVE = "nanlint.parity", "nanlint.probe", "nanlint.halve"
CANCELLED, FAILED = -32800, -32803

# Minutes of work, in little memory.
ENDLESS = onnx(
    """  y = Loop (rounds, yes, x) <
  body = step (int64 i, bool go, float[1500,1500] a) => (bool on, float[1500,1500] b) {
    on = Identity(go)
    square = MatMul(a, a)
    b = Tanh(square)
  }>""",
    inputs="float[1500,1500] x",
    outputs="float[1500,1500] y",
    values="int64 rounds = {90000}, bool yes = {1}",
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def status_of(pid):
    """The state and the parent of a process."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return "gone", 0
    return state, int(parent)


def children(client):
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if status_of(pid)[1] == client.process.pid]


def start_endless(document):
    request = document.start(PARITY, {"against": "modulo"}, workDoneToken="job")
    (child,) = eventually(lambda: children(document.client))
    return request, child


@pytest.mark.parametrize(
    ("name", "value"), [("gate_over_middle_axis", "gated"), ("rlx_broadcast_channel", "%2")]
)
def test_the_diverging_op_is_a_diagnostic_until_the_next_edit(client, opened, name, value):
    document = opened(case(name))  # never saved
    document.diagnostics()
    result = document.execute(PARITY, {"against": "modulo"})
    assert result["passed"] is False
    assert value in str(result["comparisons"][0]["first_divergence"])
    assert value in result["report"]
    assert value in client.notification("window/showMessage")["message"]
    kinds = [each["value"]["kind"] for each in client.received("$/progress")]
    assert (kinds[0], kinds[-1]) == ("begin", "end")

    warning, divergence = document.next_diagnostics()
    assert divergence["code"] == "parity"
    assert divergence["range"]["start"]["line"] == warning["range"]["start"]["line"]
    document.replace(0, 0, "\n")
    assert codes(document.diagnostics()) == ["broadcast-needs-expand"]


def test_parity_against_another_file_beside_the_document(opened, tmp_path):
    (tmp_path / "other é.onnxtxt").write_text(onnx("  y = Abs(x)"))
    document = opened(onnx("  n = Neg(x)\n  y = Max(x, n)"))
    assert document.execute(PARITY, {"other": "other é.onnxtxt"})["passed"] is True


def test_parity_runs_each_of_several_input_files_beside_the_document(opened, tmp_path):
    (tmp_path / "other.onnxtxt").write_text(onnx("  y = Abs(x)", inputs="float[2,3] x"))
    np.savez(tmp_path / "positive.npz", x=np.float32([[1, 2, 3], [4, 5, 6]]))
    np.savez(tmp_path / "mixed.npz", x=np.float32([[1, -2, 3], [4, 5, 6]]))
    document = opened(onnx("  y = Relu(x)", inputs="float[2,3] x"))
    result = document.execute(PARITY, {"other": "other.onnxtxt", "inputs": ["positive.npz", "mixed.npz"]})
    assert [run["passed"] for run in result["comparisons"][0]["runs"]] == [True, False]


def test_probe_gives_a_diagnostic_with_a_fix(opened):
    document = opened(case("log_of_softmax"))
    document.diagnostics()
    (finding,) = document.execute(PROBE, {"budget": 20})["findings"]
    assert (finding["rule"], finding["line"]) == ("reachable-non-finite", 14)
    (warning,) = document.next_diagnostics()
    document.apply(document.actions(warning["range"])[0]["edit"])
    assert "LogSoftmax" in document.text
    assert "reachable-non-finite" not in codes(document.diagnostics())


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("nanlint.party", None, "did you mean 'nanlint.parity'?"),
        (PARITY, {"tolerence": "loose"}, "did you mean 'tolerance'?"),
        (PARITY, {"other": 5}, "'other' must be"),
        (PARITY, "loose", "must be an object"),
        (PROBE, {"budget": -1}, "'budget' must be"),
        (PARITY, None, "missing"),
    ],
)
def test_a_job_that_cannot_be_done_names_the_cause(opened, command, options, words):
    with pytest.raises(ServerError) as caught:
        opened(onnx("  y = Relu(missing)")).execute(command, options)
    assert caught.value.code == FAILED
    assert words in str(caught.value)


@on_linux
@pytest.mark.parametrize("how", ["request", "progress"])
def test_typing_stays_live_and_a_cancel_ends_the_child(client, opened, how):
    document = opened(ENDLESS)
    request, _ = start_endless(document)
    document.substitute("Tanh", "Tanhh")
    assert codes(document.diagnostics()) == ["unknown-op"]
    if how == "request":
        client.notify("$/cancelRequest", {"id": request})
    else:
        client.notify("window/workDoneProgress/cancel", {"token": "job"})
    with pytest.raises(ServerError) as caught:
        client.result(request)
    assert caught.value.code == CANCELLED
    assert client.received("$/progress")[-1] == {"token": "job", "value": {"kind": "end"}}
    assert children(client) == []


@on_linux
def test_a_cancelled_halve_writes_nothing(client, opened, tmp_path):
    request = opened(ENDLESS).start("nanlint.halve", {"output": "half.onnx"}, workDoneToken="job")
    client.notification("$/progress", lambda params: params["value"]["kind"] == "report")
    client.notify("window/workDoneProgress/cancel", {"token": "job"})
    with pytest.raises(ServerError) as caught:
        client.result(request)
    assert caught.value.code == CANCELLED
    assert (children(client), list(tmp_path.iterdir())) == ([], [])


@on_linux
def test_a_crash_of_the_child_costs_only_that_command(client, opened):
    document = opened(ENDLESS)
    request, child = start_endless(document)
    os.kill(child, signal.SIGKILL)
    with pytest.raises(ServerError, match="signal 9"):
        client.result(request)
    assert document.request("hover", document.text.index("square"))


@on_linux
@pytest.mark.parametrize(
    "end", [Client.stop, lambda client: client.process.stdin.close(), lambda client: client.process.kill()]
)
def test_no_child_outlives_the_server(tmp_path, end):
    with Client() as client:
        _, child = start_endless(client.open(tmp_path / "g.onnxtxt", ENDLESS))
        client.notification("$/progress", lambda params: params["value"]["kind"] == "report")
        end(client)
        client.process.wait(60)
        assert eventually(lambda: status_of(child)[0] in ("gone", "Z"))
        assert client.errors() == ""


def code_of(client, request):
    with pytest.raises(ServerError) as caught:
        client.result(request)
    return caught.value.code


def is_running(params):
    return "against" in params["value"].get("message", "")


@on_linux
def test_a_newer_run_replaces_the_older_and_closing_ends_it(client, opened):
    document = opened(ENDLESS)
    *older, last = (document.start(PARITY, {"against": "modulo"}, workDoneToken=n) for n in range(12))
    assert {code_of(client, request) for request in older} == {CANCELLED}
    client.notification("$/progress", lambda params: params["token"] == 11 and is_running(params))
    assert len(children(client)) == 1
    document.close()
    assert code_of(client, last) == CANCELLED
    assert (children(client), client.received("window/showMessage")) == ([], [])


@on_linux
def test_jobs_past_the_limit_wait_and_can_be_cancelled_meanwhile(client, opened):
    documents = [opened(ENDLESS, f"{n}.onnxtxt") for n in range(6)]
    requests = [
        each.start(PARITY, {"against": "modulo"}, workDoneToken=n) for n, each in enumerate(documents)
    ]
    quick = opened(onnx("  y = Relu(x)")).start(PARITY, workDoneToken="quick")
    client.notification(
        "$/progress",
        lambda params: params["token"] == "quick" and "waiting" in params["value"].get("message", ""),
    )
    assert 2 <= len(children(client)) <= 4
    client.notify("window/workDoneProgress/cancel", {"token": 5})
    assert code_of(client, requests[5]) == CANCELLED
    for document in documents:
        document.close()
    assert client.result(quick)["passed"]
    assert {code_of(client, request) for request in requests[:5]} == {CANCELLED}


def test_a_halve_that_writes_is_replaced_only_by_one_to_the_same_file(client, opened, tmp_path):
    document = opened(onnx("  y = Relu(x)"))
    replaced, *others = (
        document.start(HALVE, {"output": name}) for name in ("a.onnx", "b.onnx", "./a.onnx", "")
    )
    assert code_of(client, replaced) == CANCELLED
    assert all(client.result(request)["passed"] for request in others)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "b.onnx"]


def test_closing_says_that_a_halve_was_stopped(client, opened):
    document = opened(ENDLESS)
    request = document.start(HALVE, {"output": "half.onnx"})
    document.close()
    assert code_of(client, request) == CANCELLED
    assert "half.onnx was stopped" in client.notification("window/showMessage")["message"]


@on_linux
def test_a_save_leaves_the_users_probe_running_and_a_shutdown_ends_both(tmp_path):
    with Client({"probeOnSave": True}) as client:
        document = client.open(tmp_path / "g.onnxtxt", ENDLESS)
        request = document.start(PROBE, workDoneToken="job")
        document.save()
        eventually(lambda: len(children(client)) == 2)
        client.request("shutdown")
        assert code_of(client, request) == CANCELLED
        eventually(lambda: not children(client))


@pytest.mark.parametrize(
    "reply", [{"error": {"code": -32603, "message": "no"}}, None], ids=["refused", "silent"]
)
def test_no_progress_is_sent_unless_the_editor_agreed(tmp_path, reply):
    with Client() as client:
        client.replies["window/workDoneProgress/create"] = reply
        assert client.open(tmp_path / "g.onnxtxt", onnx("  y = Relu(x)")).execute(PARITY)["passed"]
        assert len(client.received("window/workDoneProgress/create")) == 1
        assert (client.received("$/progress"), client.errors()) == ([], "")
