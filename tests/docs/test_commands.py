"""Runs the examples of the README and the manual. A page's blocks run in order, in one fresh folder.

- sh: each line that starts with one of PROGRAMS. It must exit with 0, or with the N of a final `# exits N`.
- console: each such line after a `$` must print what follows it. A line that is only `...` stands for any
  lines. NANLINT_UPDATE_SNAPSHOTS=1 rewrites the blocks that have no such line.
- yaml: each `run:` step of a workflow, as a line of sh.
- python: the blocks form one program, whose `test_` functions are then called.
- toml: a block with settings must be accepted without a message.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import tomllib

import pytest
from support.command import UPDATING, environment
from support.files import ROOT
from support.manual import BLOCK, JOB_PAGES, PAGES

from nanlint_server.settings.tables import FILE_KEYS, KEYS, from_mapping

PROGRAMS = ("nanlint ", "cp ", "echo ", "mkdir ", "sed ")
CALL_TESTS = (
    "\nfor name, test in list(globals().items()):\n    if name.startswith('test_'):\n        test()\n"
)


def blocks(page, *languages):
    return [found for found in BLOCK.finditer(page.read_text("utf-8")) if found[2] in languages]


def pages_with(*languages):
    pages = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(arguments, folder):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    return subprocess.run(
        arguments,
        cwd=folder,
        env=environment(PATH=path),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=120,
    )


def run_lines(script, folder):
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith(PROGRAMS):
            status = re.search(r"#.*\bexits (\d+)", line)
            done = run(["bash", "-o", "pipefail", "-c", line], folder)
            assert done.returncode == (int(status[1]) if status else 0), f"{line}\n{done.stdout}"


def replayed(session, folder):
    """The session with the output that its commands give now."""
    pieces = re.split(r"^(\$ .*\n)", session, flags=re.MULTILINE)
    for index in range(1, len(pieces), 2):
        if pieces[index][2:].startswith(PROGRAMS):
            printed = run(["bash", "-c", pieces[index][2:]], folder).stdout
            if not shows(pieces[index + 1], printed):
                pieces[index + 1] = printed
    return "".join(pieces)


def shows(written, printed):
    lines = (
        r"(?:.*\n)*?" if line == "..." else re.escape(line) + r"\n" for line in written.rstrip().split("\n")
    )
    return re.fullmatch("".join(lines), printed.rstrip() + "\n") is not None


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


@pages_with("sh", "console", "yaml")
def test_commands(page, folder):
    for block in blocks(page, "sh", "console", "yaml"):
        body = textwrap.dedent(block[3])
        if block[2] == "yaml":
            run_lines("\n".join(re.findall(r"- run: (.*)", body)), folder)
            continue
        if block[2] == "sh":
            run_lines(body, folder)
            continue
        now = replayed(body, folder)
        if UPDATING and now != body and "\n...\n" not in body:
            text = page.read_text("utf-8")
            page.write_text(text.replace(block[3], textwrap.indent(now, block[1])), "utf-8")
        else:
            assert body == now


@pytest.mark.parametrize("page", JOB_PAGES, ids=lambda page: page.name)
def test_no_step_of_a_job_is_passed_over(page):
    steps = [line for block in blocks(page, "sh") for line in block[3].splitlines()]
    steps += [line for block in blocks(page, "console") for line in re.findall(r"^\$ (.*)", block[3], re.M)]
    assert steps
    assert [line for line in steps if not line.startswith(PROGRAMS)] == []


def test_the_first_command_of_the_readme_finds_the_nan(folder):
    first = blocks(ROOT / "README.md", "sh")[0][3].replace("\\\n", " ").splitlines()[0]
    done = run(["bash", "-c", first.split(" && ")[-1]], folder)
    assert done.returncode == 1
    assert done.stdout.startswith("error[always-non-finite]")


@pages_with("python")
def test_python(page, folder):
    program = "\n".join(textwrap.dedent(block[3]) for block in blocks(page, "python"))
    done = run([sys.executable, "-c", program + CALL_TESTS], folder)
    assert done.returncode == 0, done.stdout


@pages_with("toml")
def test_settings(page):
    for block in blocks(page, "toml"):
        table = tomllib.loads(block[3])
        table = table.get("tool", {}).get("nanlint", table)
        if table.keys() & {*KEYS, *FILE_KEYS}:
            assert from_mapping(table, page.name)[1] == []


def test_a_wrong_status_or_output_is_noticed(folder):
    with pytest.raises(AssertionError):
        run_lines("nanlint --version  # exits 1", folder)
    assert shows("a\n...\nd\n", "a\nb\nc\nd\n")
    assert not shows("a\n...\nd\n", "a\nb\nc\n")
