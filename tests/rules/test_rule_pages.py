"""Runs the faulty and the mended example on each rule's page."""

import re
from pathlib import Path
from textwrap import dedent

import numpy as np
import onnx
import pytest
from support.command import nanlint
from support.files import ROOT
from support.linting import refused_by_onnx

from nanlint_server.rules.registry import CODES

GRAPH = r"((?:    .*\n)+)"
EXAMPLES = re.compile(rf"^Faulty(?:, under `nanlint (.+)`)?:\n\n{GRAPH}\nMended:\n\n{GRAPH}", re.MULTILINE)
MARK = "  # <- "
each_rule = pytest.mark.parametrize("rule", CODES.values(), ids=CODES)


def examples_of(rule):
    found = EXAMPLES.search(rule.doc + "\n")
    assert found, (
        f"the docstring of `{rule.name}` needs `Faulty:` and `Mended:`, each before an indented graph"
    )
    return found[1] or "check FILE", dedent(found[2]), dedent(found[3])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.ones(4, np.float32).tofile("weights.bin")


def reported(command, text):
    """The status, and the rule and line of each finding, hints included."""
    Path("model.onnxtxt").write_text(text)
    ran = nanlint(*command.replace("FILE", "model.onnxtxt").split(), "--format", "json")
    if command.startswith("parity"):
        (found,) = ran.json["comparisons"]
        return ran.status, [("parity", op["line"]) for op in found["ops"] if op["value"] == found["culprit"]]
    return ran.status, [(finding["rule"], finding["line"]) for finding in ran.json["findings"]]


@each_rule
def test_the_faulty_example_gives_its_rule_alone_on_the_marked_line(rule):
    command, faulty, _ = examples_of(rule)
    marked = [(rule.name, number) for number, line in enumerate(faulty.splitlines(), 1) if MARK in line]
    assert marked, f"end the line that is reported with `{MARK}why`"
    assert reported(command, faulty)[1] == marked


@each_rule
def test_the_mended_example_is_clean_and_runs(rule):
    command, _, mended = examples_of(rule)
    for each in {command, "check FILE"}:
        assert reported(each, mended) == (0, [])
    model = onnx.parser.parse_model(mended)
    onnx.load_external_data_for_model(model, ".")
    assert not refused_by_onnx(onnx.printer.to_text(model))


def test_every_rule_is_in_the_registry():
    paths = (ROOT / "nanlint_server" / "rules").glob("*.py")
    written = {path.stem.replace("_", "-") for path in paths if "\nRULE = " in path.read_text()}
    assert written == set(CODES), "name each rule as its file, and list it in rules/registry.py"
