"""Follows the recipes of docs/architecture.md in a copy of the project, and runs the tests that they name.

A block names its file after its language. A `py` block is a new file, and a `diff` block adds lines to one.
"""

import re
import shutil
import subprocess
import sys

from support.command import environment
from support.files import ROOT

BLOCK = re.compile(r"^( *)```(py|diff) (\S+)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
TESTS = ["tests/ops/test_examples.py", "tests/rules/test_rule_pages.py", "tests/targets/test_fixes.py"]
ADDED = ["CDist", "constant-output", "my-npu"]


def add_lines(path, diff):
    text = path.read_text("utf-8")
    context = "".join(line[1:] for line in diff if line[0] == " ")
    assert text.count(context) == 1, path
    path.write_text(text.replace(context, "".join(line[1:] for line in diff)), "utf-8")


def test_an_op_a_rule_and_a_target_can_be_added_as_the_page_says(tmp_path):
    for folder in ("nanlint_server", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for indent, kind, name, body in BLOCK.findall((ROOT / "docs" / "architecture.md").read_text("utf-8")):
        lines = [line.removeprefix(indent) for line in body.splitlines(keepends=True)]
        if kind == "diff":
            add_lines(tmp_path / name, lines)
        else:
            assert not (tmp_path / name).exists()
            (tmp_path / name).write_text("".join(lines), "utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", *TESTS, "-k", " or ".join(ADDED)],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [name for name in ADDED if not re.search(rf"{name}.* PASSED", done.stdout)] == []
