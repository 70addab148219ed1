"""Runs the `nanlint` command, and compares what it prints with snapshots."""

import atexit
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from nanlint_server.cli import main

COMMAND = [sys.executable, "-m", "nanlint_server"]
UPDATING = bool(os.environ.get("NANLINT_UPDATE_SNAPSHOTS"))
# Where bytecode may not be written, each process would spend a second compiling NumPy.
_BYTECODE = tempfile.TemporaryDirectory()
atexit.register(_BYTECODE.cleanup)


class Ran(NamedTuple):
    status: int
    data: bytes  # standard output as it was written
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data, parse_constant=_not_json)

    @property
    def rules(self):
        return [finding["rule"] for finding in self.json["findings"]]


def _not_json(word):
    raise AssertionError(f"{word} is not strict JSON")


def environment(**extra):
    """This process's, without what would change the look of a report."""
    dropped = ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | ({"PYTHONPYCACHEPREFIX": _BYTECODE.name} if sys.dont_write_bytecode else {}) | extra


def nanlint(*args, stdin=b"", **variables):
    """In this process, which is quick."""
    given, out, err = (io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (stdin, b"", b""))
    with (
        mock.patch.dict(os.environ, environment(**variables), clear=True),
        mock.patch("sys.stdin", given),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        status = main([str(arg) for arg in args])
    err.flush()
    return Ran(status, out.buffer.getvalue(), err.buffer.getvalue().decode())


def start(*args, env=None, **options):
    """In a process of its own."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(
            [*COMMAND, *map(str, args)], env=environment(**env or {}), **streams | options
        )
    finally:
        signal.signal(signal.SIGINT, before)


def finish(process):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    return Ran(process.returncode, out or b"", (err or b"").decode())


def assert_snapshot(path, text):
    if UPDATING:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8"), "if the change is meant, run with NANLINT_UPDATE_SNAPSHOTS=1"


def write_graph(name, *statements, inputs="float[2,3] x", output="float[2,3] y"):
    """An ONNX text file whose first statement is on line 3."""
    body = "".join(f"  {statement}\n" for statement in statements)
    text = f'<ir_version: 10, opset_import: ["" : 18, "acme" : 1]>\ng ({inputs}) => ({output}) {{\n{body}}}\n'
    Path(name).write_text(text, "utf-8")
    return name


def write_binary(text_file):
    """The same graph, saved by ONNX itself."""
    import onnx

    name = str(Path(text_file).with_suffix(".onnx"))
    onnx.save(onnx.parser.parse_model(Path(text_file).read_text("utf-8")), name)
    return name
