"""Which files a folder gives, and that workers change nothing but the time."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support.command import finish, nanlint, start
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


def test_what_is_named_is_checked_although_ignored():
    touch(".git/HEAD", "build/a.rlx", "build/deep/b.rlx")
    Path(".gitignore").write_text("build/\n*.rlx\n*.onnxtxt\n")
    assert find_graphs(["build/a.rlx"]).files == ["build/a.rlx"]
    assert find_graphs(["build"]).files == ["build/a.rlx", "build/deep/b.rlx"]
    ran = nanlint("check")
    assert (ran.status, ran.out) == (2, "")
    assert "holds no graph" in ran.err


PATTERNS = [
    "*.rlx", "!*.rlx", "a", "!a", "a/", "!a/", "/a", "b/*", "!b/x.rlx", "**/b/x.rlx", "a/**", "!a/b/", "x.*",
    "/x.rlx", "*", "!*/", "[xy].onnx", "!y.onnx", "a/*/y.onnx", "# x.rlx", "!", "b\\", "y.onnx  ", "**/",
]  # fmt: skip


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_ignores_the_same_files(monkeypatch):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    touch(*(f"repo/{folder}{name}" for folder in folders for name in ("x.rlx", "y.onnx")))
    monkeypatch.chdir("repo")
    subprocess.run(["git", "init", "-q"], check=True)
    touch(".git/info/exclude")
    chance = random.Random(0)
    for _ in range(150):
        rules = {
            path: chance.choice(["\n", "\r\n"]).join(chance.sample(PATTERNS, chance.randrange(4)))
            for path in (".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore")
        }
        for path, text in rules.items():
            Path(path).write_text(text)
        listing = [
            "git",
            "-c",
            "core.excludesFile=",
            "ls-files",
            "-o",
            "--exclude-standard",
            "*.rlx",
            "*.onnx",
        ]
        kept = subprocess.check_output(listing, text=True).split()
        assert sorted(find_graphs(["."]).files) == sorted(kept), rules
        if inside := sorted(name for name in kept if name.startswith("a/b/")):
            assert sorted(find_graphs(["a/b"]).files) == inside, rules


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
