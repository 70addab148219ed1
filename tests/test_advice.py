"""No message can advise a flag or a shell command to someone who reads it in an editor."""

import ast
import re

from support.files import ROOT

from nanlint_server.advice import advice, for_editor, option
from nanlint_server.jobs.options import HALVE_OPTIONS, PARITY_OPTIONS, PROBE_OPTIONS

PACKAGE = ROOT / "nanlint_server"
SHELL = re.compile(r"(?<![\w(-])--[a-z]|\(--[a-z-]+\)|`nanlint (?:check|probe|parity|halve|convert|explain)")
# A comment that goes into a file, and flags that are given to Git.
NOT_FOR_AN_EDITOR = {"formats/onnx_text/details_block.py", "lint/git.py"}


def calls(tree, *names):
    found = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in found if getattr(call.func, "id", "") in names]


def unworded(source):
    """The strings that hold shell advice, and are not the command line's wording in `advice` or `option`."""
    tree = ast.parse(source)
    allowed = {part for call in calls(tree, "advice", "option") for part in ast.walk(call.args[0])}
    allowed |= {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}  # doc strings
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in allowed)
    return [node.value for node in strings if isinstance(node.value, str) and SHELL.search(node.value)]


def sources():
    names = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    return {name: path.read_text() for name, path in names.items() if not name.startswith("cli/")}


def test_a_flag_is_found_in_any_wording_but_the_command_lines():
    source = 'a = f"{n}; raise `--budget`"\nb = advice("`--fix`", "pass --diff")\nc = "run `nanlint halve`"'
    assert sorted(unworded(source)) == ["; raise `--budget`", "pass --diff", "run `nanlint halve`"]


def test_all_shell_advice_outside_the_command_line_is_worded_for_its_reader():
    found = {name: unworded(source) for name, source in sources().items() if name not in NOT_FOR_AN_EDITOR}
    assert {name: strings for name, strings in found.items() if strings} == {}


def test_every_option_that_is_advised_exists():
    flags = {
        call.args[0].value for source in sources().values() for call in calls(ast.parse(source), "option")
    }
    with for_editor("probe"):
        keys = {re.search(r"\w+", option(flag))[0] for flag in flags}
    assert {"dims", "inputs", "judge"} <= keys <= {*PARITY_OPTIONS, *PROBE_OPTIONS, *HALVE_OPTIONS}


def test_the_reader_is_the_command_line_again_afterwards():
    with for_editor("parity"), for_editor():
        assert option("--judge ops") == '`"judge": "ops"` in the setting `nanlint.parityOptions`'
        assert advice("; `--fix` applies them") == ""
    assert (option("--judge ops"), advice("shell", "editor")) == ("`--judge ops`", "shell")
