"""Which files a folder gives, and that workers change nothing but the time."""

import os
import shutil
from pathlib import Path

from support.command import finish, start
from support.files import CASES

from nanlint_server.cli.workers import in_order
from nanlint_server.lint.folders import find_graphs


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def test_order_extensions_and_other_peoples_files():
    touch("t/b.rlx", "t/a/z.ONNX", "t/a.onnxtext", "t/c/d.onnxtxt", "t/notes.txt", "t/._b.rlx")
    touch("t/env/pyvenv.cfg", "t/env/m.onnx", "t/node_modules/m.onnx")
    os.symlink("..", "t/c/loop")
    os.symlink("nobody", "t/.#b.rlx")
    assert find_graphs(["t"]).files == ["t/a/z.ONNX", "t/a.onnxtext", "t/b.rlx", "t/c/d.onnxtxt"]
    assert find_graphs(["./t/b.rlx", "t/c", "t/b.rlx"]).files == ["./t/b.rlx", "t/c/d.onnxtxt"]


def test_workers_print_the_same_report():
    for copy in "ab":
        shutil.copytree(CASES, copy)
    Path("a/b.onnx").write_text("{}")
    alone, shared = (finish(start("check", "--jobs", jobs)) for jobs in (1, 3))
    assert alone.status == 2
    assert alone.out.count("-->") > 40
    assert shared == alone


def process_of(file):
    if file == "77":
        os._exit(9)
    return file, os.getpid()


def test_a_worker_that_dies_costs_its_file_only():
    files = [str(number) for number in range(150)]
    files.append(files.pop(77))
    files.append("last")
    results = list(in_order(process_of, files, 2, lambda file: (file, None)))
    assert [file for file, _ in results] == files
    assert [file for file, process in results if process is None] == ["77"]
    assert os.getpid() not in {process for _, process in results}
