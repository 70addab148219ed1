"""The command as a process: pipes, signals, terminals and --watch."""

import json
import os
import pty
import queue
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command import finish, start, write_graph

BROKEN = "attention_mask.onnxtxt"


@pytest.mark.parametrize("args", [["check"], ["check", "--diff"], ["check", "--format", "json"], ["explain"]])
def test_a_closed_pipe_ends_it_quietly(args):
    reader, writer = os.pipe()
    os.close(reader)
    ran = finish(start(*args, stdout=writer))
    os.close(writer)
    assert (ran.status, ran.err) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_report_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "wb") as full:
        ran = finish(start("check", "classifier.onnxtxt", stdout=full))
    assert (ran.status, ran.err) == (2, "nanlint: error: No space left on device\n")


def test_an_ascii_stream_gets_escapes():
    write_graph("é.onnxtxt", 'y = Relu("名")')
    ran = finish(start("check", "é.onnxtxt", env={"PYTHONIOENCODING": "ascii"}))
    assert (ran.status, ran.err) == (1, "")
    assert r'Relu("\u540d")' in ran.out


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_and_its_own_width(variables, coloured):
    screen, terminal = pty.openpty()
    process = start("check", BROKEN, stdout=terminal, env={"TERM": "xterm", "COLUMNS": "70", **variables})
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert finish(process).status == 1
    assert b"error[always-non-finite]" in shown
    assert (b"\x1b[" in shown) == coloured
    findings = re.sub(rb"\x1b\[[0-9;]*m", b"", shown).partition(b"Found")[0]
    assert max(map(len, findings.splitlines())) <= 70


@pytest.mark.parametrize(("stop", "status"), [("ctrl-c", 130), ("kill", -signal.SIGKILL)])
@pytest.mark.parametrize("jobs", [1, 2])
def test_stopping_leaves_no_worker(stop, status, jobs):
    chain = [f"v{index + 1} = Relu(v{index})" for index in range(20_000)]
    write_graph("0.onnxtxt", "v0 = Relu(x)", *chain, "y = Relu(v20000)")
    for index in range(1, 40):
        os.link("0.onnxtxt", f"{index}.onnxtxt")
    process = start("check", BROKEN, ".", "--jobs", jobs, start_new_session=True)
    assert process.stdout.readline().startswith(b"error")
    if stop == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    # The pipes end only when every worker, which holds them too, has gone.
    ran = finish(process)
    assert (ran.status, ran.err) == (status, "nanlint: error: interrupted\n" * (stop == "ctrl-c"))


def test_watch_proves_again_when_the_weights_change():
    path = Path(
        write_graph("g.onnxtxt", "t = Tanh(x)", "y = Mul(t, w)", "z = Mul(y, y)", output="float[2,3] z")
    )
    path.write_text(path.read_text().replace(" {\n", ' <float[3] w = ["location": "w.bin"]> {\n'))
    np.float32([1, 2, 3]).tofile("w.bin")
    process = start("check", path, "--watch", "--precision", "f16", "--format", "json")

    def replace(file, data):
        Path("new").write_bytes(data)
        os.replace("new", file)

    def unproven():
        return json.loads(process.stdout.readline())["files"][0]["unproven_overflows"]

    try:
        assert unproven() == 0
        replace("w.bin", np.float32([1, 300, 3]).tobytes())
        assert unproven() == 1
        replace(path, path.read_bytes().replace(b"Mul(y, y)", b"Add(y, y)"))
        assert unproven() == 0
        replace("w.bin", np.float32([1, 40000, 3]).tobytes())
        assert unproven() == 1
    finally:
        process.kill()
        finish(process)


def test_watch_follows_graphs_settings_and_weights():
    os.mkdir("w")
    write_graph("w/a.onnxtxt", "y = Relu(x)")
    process = start("check", "w", "--watch", "--format", "json", stderr=subprocess.STDOUT)
    lines = queue.Queue()
    threading.Thread(target=lambda: [lines.put(line) for line in process.stdout], daemon=True).start()

    def expect(*findings):
        """A report on a file that is half written may come first."""
        while True:
            line = lines.get(timeout=60)
            assert b"Traceback" not in line
            if line.startswith(b"{"):
                found = [(each["file"], each["rule"]) for each in json.loads(line)["findings"]]
                if found == list(findings):
                    return

    try:
        expect()
        write_graph("w/a.onnxtxt", "y = Relu(z)")
        expect(("w/a.onnxtxt", "undefined-value"))
        Path("nanlint.toml").write_text('ignore = ["undefined-value"]')
        expect()
        os.remove("nanlint.toml")
        expect(("w/a.onnxtxt", "undefined-value"))
        model = onnx.parser.parse_model(Path(write_graph("b.onnxtxt", "y = Add(x, w)")).read_text())
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(3, "f4"), "w"))
        onnx.save(model, "w/b.onnx", save_as_external_data=True, location="b.data", size_threshold=0)
        os.remove("w/a.onnxtxt")
        expect()
        np.array([1, np.nan, 1], "f4").tofile("w/b.data")
        expect(("w/b.onnx", "non-finite-literal"))
        assert b"Watching 1 file" in lines.get(timeout=60)
        time.sleep(0.5)
        assert lines.qsize() <= 4  # it does not report again while nothing changes
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
