"""Runs each client's own tests in the real editor."""

import shutil
import subprocess

import pytest
from support.files import CASES, ROOT


def run(command, environment, folder):
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_neovim(editors, tmp_path):
    # Installed as a package, as the manual says.
    shutil.copytree(ROOT / "client-nvim", tmp_path / ".local/share/nvim/site/pack/nanlint/start/nanlint")
    shutil.copytree(CASES, tmp_path / "cases")
    script = ROOT / "client-nvim/test/session.lua"
    output = run(
        ["nvim", "--headless", "-n", "-i", "NONE", "-u", "NORC", "-l", script], editors, tmp_path / "cases"
    )
    assert "every step passed" in output


@pytest.mark.parametrize("name", ["locate", "grammars", "workbench"])
def test_vscode(editors, name):
    command = ["node", "--experimental-strip-types", "--test", "--test-reporter=tap", f"test/{name}.test.mjs"]
    assert "# fail 0" in run(command, editors, ROOT / "client-vscode")
