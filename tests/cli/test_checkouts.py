"""Which files a search takes from a checkout, held against Git itself."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support.command import COMMAND, environment, nanlint, write_graph

from nanlint_server.lint.folders import find_graphs

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

FAULT = ("zero = Constant<value_float = 0.0>()", "bad = Log(zero)", "y = Add(x, bad)")


@pytest.fixture(autouse=True)
def repo(folder, monkeypatch):
    (folder / "config").write_text("[user]\nname = a\nemail = a@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "config"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    git("init", "repo")
    monkeypatch.chdir("repo")


def git(*args):
    return subprocess.run(["git", *args], check=True, capture_output=True, text=True).stdout


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(*paths):
    result = find_graphs(paths or ["."])
    assert result.warnings == []
    return result.files


def checkout(place, tracked, ignored):
    """Everything in it matches its `.gitignore`."""
    git("init", place)
    touch(f"{place}/{tracked}", f"{place}/{ignored}")
    Path(place, ".gitignore").write_text("*\n")
    git("-C", place, "add", "-f", ".gitignore", tracked)
    git("-C", place, "commit", "-m", "first")


def add_fault_by_force():
    Path(".gitignore").write_text("*.onnxtxt\n")
    git("add", "-f", write_graph("forced.onnxtxt", *FAULT))
    write_graph("scratch.onnxtxt", *FAULT)


def faulty_files(ran):
    return [finding["file"] for finding in ran.json["findings"]]


def test_a_fault_that_was_added_by_force_fails():
    add_fault_by_force()
    ran = nanlint("check", "--format", "json")
    assert (ran.status, faulty_files(ran), ran.err) == (1, ["forced.onnxtxt"], "")


def test_what_is_named_is_checked_although_ignored():
    touch("build/a.rlx", "build/deep/b.rlx")
    Path(".gitignore").write_text("build/\n*.rlx\n*.onnxtxt\n")
    assert found("build/a.rlx") == ["build/a.rlx"]
    assert found("build") == ["build/a.rlx", "build/deep/b.rlx"]
    assert found("build/deep") == ["build/deep/b.rlx"]
    ran = nanlint("check")
    assert (ran.status, ran.out) == (2, "")
    assert "holds no graph" in ran.err
    git("add", "-f", "build/deep/b.rlx")
    assert found() == ["build/deep/b.rlx"]
    assert found("build") == ["build/a.rlx", "build/deep/b.rlx"]


PATTERNS = [
    "*.rlx", "!*.rlx", "a", "!a", "a/", "!a/", "/a", "b/*", "!b/x.rlx", "**/b/x.rlx", "a/**", "!a/b/", "x.*",
    "/x.rlx", "*", "!*/", "[xy].onnx", "!y.onnx", "a/*/y.onnx", "# x.rlx", "!", "b\\", "y.onnx  ", "**/",
]  # fmt: skip


def test_git_lists_the_same_files():
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    files = [f"{folder}{name}" for folder in folders for name in ("x.rlx", "y.onnx")]
    touch(*files, "../git/ignore", ".git/info/exclude")
    chance = random.Random(0)
    for _ in range(150):
        rules = {
            path: chance.choice(["\n", "\r\n"]).join(chance.sample(PATTERNS, chance.randrange(4)))
            for path in ("../git/ignore", ".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore")
        }
        for path, text in rules.items():
            Path(path).write_text(text)
        untracked = git("ls-files", "-o", "--exclude-standard", "*.rlx", "*.onnx").split()
        tracked = chance.sample(files, chance.randrange(3))
        git("add", "-f", "--", *tracked)
        kept = sorted({*untracked, *tracked})
        assert sorted(found()) == kept, (rules, tracked)
        if any(name.startswith("a/b/") for name in untracked):
            assert sorted(found("a/b")) == [name for name in kept if name.startswith("a/b/")], rules
        Path(".git/index").unlink(missing_ok=True)


def test_odd_names():
    stems = ["a b", "é", 'q"', "line\nbreak", ":(top)", "*", "-n", "back\\"]
    touch(*(f"{stem}/{stem}.{end}" for stem in stems for end in ("rlx", "onnx")))
    Path(".gitignore").write_text("*.onnx\n*.rlx\n")
    git("add", "-f", "*.rlx")
    wanted = [f"{stem}/{stem}.rlx" for stem in sorted(stems)]
    assert found() == found(*sorted(stems)) == wanted


def test_tracked_files_that_are_not_on_disk_are_no_failure():
    touch("here/a.rlx", "here/deleted.rlx", "sparse/b.rlx")
    git("add", ".")
    git("commit", "-m", "first")
    git("sparse-checkout", "set", "here")
    os.remove("here/deleted.rlx")
    result = find_graphs(["."])
    assert (result.files, result.failures, result.warnings) == (["here/a.rlx"], {}, [])


def test_each_repository_answers_for_itself(monkeypatch):
    Path(".gitignore").write_text("*.rlx\nsub\nclones\n")
    for place in ("sub", "deep/nested", "clones/other"):
        checkout(place, "in.rlx", "out.rlx")
    touch("deep/out.rlx")
    git("submodule", "add", "-f", "./sub", "sub")
    git("submodule", "absorbgitdirs")
    git("-C", "sub", "worktree", "add", "../tree")
    touch("tree/out.rlx")
    wanted = ["deep/nested/in.rlx", "sub/in.rlx", "tree/in.rlx"]
    assert found() == found("deep", "sub", "tree") == wanted
    assert found("clones") == ["clones/other/in.rlx"]
    monkeypatch.chdir("..")
    Path(".gitignore").write_text("*.rlx\n")
    assert [name for name in found() if name.endswith(".rlx")] == [f"repo/{name}" for name in wanted]


def test_a_hook_leaves_other_repositories_their_own_index():
    checkout("nested", "in.onnxtxt", "out.onnxtxt")
    write_graph("nested/in.onnxtxt", *FAULT)
    add_fault_by_force()
    touch(".git/hooks/pre-commit")
    hook = Path(".git/hooks/pre-commit")
    hook.write_text(f"#!/bin/sh\nexec {' '.join(COMMAND)} check --format concise\n")
    hook.chmod(0o755)
    ran = subprocess.run(["git", "commit", "-am", "x"], env=environment(), capture_output=True, text=True)
    files = [line.partition(":")[0] for line in ran.stderr.splitlines() if "error[" in line]
    assert (ran.returncode, files) == (1, ["forced.onnxtxt", "nested/in.onnxtxt"])


@pytest.mark.parametrize("cause", ["cannot run `git`", "index file"])
def test_without_an_answer_nothing_is_skipped(cause):
    add_fault_by_force()
    Path(".git/index").write_text("damaged")
    ran = nanlint("check", "--format", "json", **{"PATH": ""} if "git" in cause else {})
    assert (ran.status, faulty_files(ran)) == (1, ["forced.onnxtxt", "scratch.onnxtxt"])
    assert ran.err.startswith("nanlint: warning: Git did not say what it ignores")
    assert cause in ran.err


def test_the_config_starts_no_file_monitor():
    add_fault_by_force()
    touch("sub/a.rlx")
    git("config", "core.fsmonitor", "touch ../monitored #")
    assert found(".", "sub") == ["forced.onnxtxt", "sub/a.rlx"]
    assert not Path("../monitored").exists()
    git("ls-files")
    assert Path("../monitored").exists()


def test_outside_a_checkout_the_ignore_files_count():
    shutil.rmtree(".git")
    touch("a.rlx", "a.onnx", "build/b.rlx", "sub/c.onnx", "sub/kept.onnx", "sub/build")
    Path(".gitignore").write_text("\ufeff*.onnx\r\n!\nb\\\nbuild/\n", "utf-8")
    Path("sub/.gitignore").write_text("!kept.onnx\n")
    assert found() == ["a.rlx", "sub/kept.onnx"]
    assert found("sub", "build") == ["sub/kept.onnx", "build/b.rlx"]
