"""The hooks under the real pre-commit, which installs the package into an environment of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import environment, write_binary
from support.files import ROOT


def commit_all(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test", "--no-verify"]:
        subprocess.run(["git", *command], cwd=folder, check=True)


def test_try_repo(folder, tmp_path_factory):
    pytest.importorskip("pre_commit")
    # A copy, so that the test sees files that are not committed yet, and works from an archive.
    hooks = tmp_path_factory.mktemp("hooks")
    shutil.copytree(ROOT / "nanlint_server", hooks / "nanlint_server", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ".pre-commit-hooks.yaml", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, hooks)
    commit_all(hooks)
    Path("frozen_norm.rlx").rename("frozen norm.RLX")
    bias = "%x = input : f32[2, 3] %b = param : f32[2, 1] %y = Binary(Add) %x, %b : f32[2, 3] return %y"
    Path("bias.rlxmodel").write_text(f"rlxmodel 1 opset 1 graph @g {{ {bias} }}")
    binary = write_binary("channel_gate.onnxtxt")
    Path("notes.txt").write_text("not a graph")
    commit_all(folder)

    done = subprocess.run(
        [sys.executable, "-m", "pre_commit", "try-repo", hooks, "--all-files", "--color", "never"],
        env=environment(PRE_COMMIT_HOME=str(tmp_path_factory.mktemp("home")), PIP_COMPILE="false"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    checked, fixed = done.stdout.split("- hook id: nanlint-fix\n")
    assert "- hook id: nanlint\n- exit code: 1\n" in checked
    assert "error[always-non-finite]" in checked
    assert "--> frozen norm.RLX:5:" in checked
    assert "bias.rlxmodel:1:" in checked
    assert "Expand{" in Path("bias.rlxmodel").read_text()
    assert b"Expand" in Path(binary).read_bytes()
    assert "notes.txt" not in done.stdout
    assert "files were modified by this hook" in fixed
    assert "Expand(" in Path("channel_gate.onnxtxt").read_text().replace(" ", "")
