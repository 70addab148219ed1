"""`parity` and `probe` run in a worker. Its crash is one line, and otherwise it cannot be told from them."""

import io
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support.command import environment, finish, nanlint, start, write_binary, write_graph
from support.waiting import eventually

from nanlint_server import parity, probe
from nanlint_server.cli.progress import progress_bar
from nanlint_server.engines import spare_worker
from nanlint_server.engines.spare_worker import in_worker
from nanlint_server.errors import NanlintError

EMPTY_NORM = """<ir_version: 10, opset_import: ["" : 21]>
g (float[2,2,4,0] x) => (float[2,2,4,0] y) <float[2] s = {1, 1}> {
  n = Neg(x)
  y = InstanceNormalization(n, s, s)
}"""
HANDED_OVER = """<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
g (float[2,4] x) => (float[2,4] y) { y = com.microsoft.Trilu(x) }"""


def script(text, **variables):
    """An unguarded script, which says each time that it starts."""
    Path("script.py").write_text(f"print('started', flush=True)\n{text}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "script.py"], env=environment(**variables), **pipes)


def with_sessions_that(statement):
    """The variables under which every Python runs `statement` in the place of a session."""
    os.mkdir("site")
    Path("site/sitecustomize.py").write_text(
        "import ctypes, os, onnxruntime\n"
        f"def run(*_):\n    open('pid', 'w').write(str(os.getpid()))\n    {statement}\n"
        "onnxruntime.InferenceSession.run_with_ort_values = run\n"
    )
    return {"PYTHONPATH": os.pathsep.join([os.path.abspath("site"), *filter(None, sys.path)])}


def worker_in_a_session():
    return int(eventually(lambda: Path("pid").exists() and Path("pid").read_text()))


def test_a_graph_that_kills_onnxruntime():
    Path("g.onnxtxt").write_text(EMPTY_NORM)
    alone = f"""import numpy, onnxruntime
session = onnxruntime.InferenceSession({write_binary("g.onnxtxt")!r})
session.run(None, dict(x=numpy.zeros((2, 2, 4, 0), "f")))"""
    status = finish(script(alone)).status
    assert status < 0, "onnxruntime now survives this graph, so the test needs another"
    message = (
        f"onnxruntime crashed ({signal.Signals(-status).name}) in one of the 2 ops from `n` to `y`, "
        "on the engine `onnxruntime`"
    )
    assert finish(start("parity", "g.onnxtxt")) == (2, b"", f"nanlint: error: {message}\n")
    with pytest.raises(NanlintError) as caught:
        parity("g.onnxtxt")
    assert str(caught.value) == message
    assert parity(write_graph("fine.onnxtxt", "y = Relu(x)"))["passed"]


def test_a_crash_in_an_op_that_numpy_hands_over():
    Path("g.onnxtxt").write_text(HANDED_OVER)
    variables = with_sessions_that("os.abort()")
    message = "onnxruntime crashed (SIGABRT) in `Trilu` (`y`), which the NumPy engines hand to it\n"
    assert finish(start("probe", "g.onnxtxt", env=variables)) == (2, b"", f"nanlint: error: {message}")
    program = """import nanlint_server, nanlint_server.errors
try:
    nanlint_server.probe("g.onnxtxt")
except nanlint_server.errors.NanlintError as error:
    print(error)"""
    assert finish(script(program, **variables)) == (0, f"started\n{message}".encode(), "")


def test_onnxruntime_is_not_blamed_for_another_crash():
    assert parity(write_graph("g.onnxtxt", "y = Relu(x)"))["passed"]
    with pytest.raises(NanlintError, match=r"^the process that ran the graph crashed \(SIGABRT\)$"):
        in_worker(os.abort)


def test_onnxruntime_is_not_blamed_for_a_kill():
    Path("g.onnxtxt").write_text(HANDED_OVER)
    process = start("parity", "g.onnxtxt", env=with_sessions_that("os.kill(os.getpid(), 9)"))
    message = "the process that ran the graph was ended by signal 9, perhaps for lack of memory"
    assert finish(process) == (2, b"", f"nanlint: error: {message}\n")


def test_a_killed_command_leaves_no_worker():
    Path("g.onnxtxt").write_text(HANDED_OVER)
    # PyDLL keeps the interpreter's lock, as onnxruntime does while it loads a model.
    library = "PyDLL" if sys.platform == "linux" else "CDLL"
    process = start("parity", "g.onnxtxt", env=with_sessions_that(f"ctypes.{library}(None).sleep(300)"))
    worker_in_a_session()
    process.kill()
    # The pipes end only when the worker, which holds them too, has gone.
    assert finish(process) == (-signal.SIGKILL, b"", "")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_an_interrupted_probe_shows_its_bar_and_then_what_it_found(send):
    # The roots are safe, which no search can settle, so it goes on after its finding.
    roots = (f"a{i} = Abs(z{i}) d{i} = Sub(a{i}, z{i}) z{i + 1} = Sqrt(d{i})" for i in range(40))
    outputs = "float[2,3] y, float[2,3] z40"
    graph = write_graph("g.onnxtxt", "y = Log(x)", "z0 = Neg(x)", *roots, output=outputs)
    screen, terminal = pty.openpty()
    arguments = "probe", graph, "--budget", 100, "--format", "json"
    process = start(*arguments, stderr=terminal, env={"TERM": "xterm"}, start_new_session=True)
    os.close(terminal)
    shown = b""
    while b"guided" not in shown:
        shown += os.read(screen, 4096)
    send(process.pid, signal.SIGINT)
    ran = finish(process)
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert (ran.status, [finding["value"] for finding in ran.json["findings"]]) == (130, ["y"])
    *_, last_bar, blanks, after = shown.decode().split("\r")
    assert (blanks, after) == (" " * len(blanks), "")
    assert len(blanks) >= len(last_bar.rstrip()) > 0


@pytest.mark.parametrize("draws_before", [0, 1])
def test_a_bar_that_is_interrupted_as_it_is_drawn_is_erased(monkeypatch, draws_before):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            super().write(text)
            if "a longer label" in text and self.getvalue().count("a longer label") == 1:
                raise KeyboardInterrupt

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(KeyboardInterrupt), progress_bar() as progress:
        while terminal.getvalue().count("short") < draws_before:
            progress(0, 1, "short")
        while True:
            progress(0, 1, "a longer label")
    *_, last_bar, blanks, after = terminal.getvalue().split("\r")
    assert (blanks, after) == (" " * len(last_bar), "")


def test_an_interrupted_call_ends_its_worker():
    Path("g.onnxtxt").write_text(HANDED_OVER)
    program = """import os, signal, nanlint_server
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    nanlint_server.parity("g.onnxtxt")
except KeyboardInterrupt:
    os.kill(int(open("pid").read()), 0)"""
    process = script(program, **with_sessions_that("ctypes.CDLL(None).sleep(300)"))
    worker_in_a_session()
    process.send_signal(signal.SIGINT)
    assert finish(process).err.splitlines()[-1].startswith("ProcessLookupError")


def test_the_worker_reads_the_commands_input_and_pipes():
    graph = write_graph("g.onnxtxt", "y = Relu(x)")
    reader, writer = os.pipe()
    os.write(writer, Path(write_graph("h.onnxtxt", "y = Abs(x)")).read_bytes())
    os.close(writer)
    with open(graph) as given:
        arguments = "parity", "-", f"/dev/fd/{reader}", "--format", "json"
        ran = finish(start(*arguments, stdin=given, pass_fds=[reader]))
    os.close(reader)
    assert (ran.status, ran.err, ran.json["comparisons"][0]["first_divergence"]) == (1, "", "y")


def test_calls_share_a_worker_that_follows_the_caller(monkeypatch):
    worker = in_worker(os.getpid)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("SET_LATER", "1")
    assert (in_worker(os.getcwd), in_worker(os.getenv, "SET_LATER")) == (os.getcwd(), "1")
    assert in_worker(os.getpid) == worker != os.getpid()


def test_an_idle_worker_ends(monkeypatch):
    monkeypatch.setattr(spare_worker, "_IDLE_SECONDS", 0.01)
    worker = in_worker(os.getpid)

    def is_gone():
        try:
            os.kill(worker, 0)
        except ProcessLookupError:
            return True

    assert eventually(is_gone)


def test_a_forked_caller_gets_its_own_worker():
    program = """import os
from nanlint_server.engines.spare_worker import in_worker
mine = in_worker(os.getpid)
if not os.fork():
    print(in_worker(os.getppid) == os.getpid(), flush=True)
else:
    os.wait()
    print(in_worker(os.getpid) == mine)"""
    ran = finish(script(program))
    assert (ran.status, ran.out.split()) == (0, ["started", "True", "True"])


def test_another_error_keeps_its_type():
    with pytest.raises(json.JSONDecodeError):
        in_worker(json.loads, "{")


def test_inputs_need_not_be_picklable():
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return np.full((2, 3), -1, "f")

    graph = write_graph("g.onnxtxt", "y = Log(x)")
    np.savez("x.npz", x=Tensor())
    expected = nanlint("probe", graph, "--inputs", "x.npz", "--format", "json").rules
    with np.load("x.npz") as archive:
        for inputs in (archive, {"x": Tensor()}):
            assert [each["rule"] for each in probe(graph, inputs=inputs)["findings"]] == expected != []
