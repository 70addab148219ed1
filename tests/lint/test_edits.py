"""A long graph, edited again and again, has the facts and findings of a fresh lint."""

import os
import random
import re

import pytest

from nanlint_server import limits
from nanlint_server.analysis import runs
from nanlint_server.analysis.patching import Patch
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings

ROUNDS = int(os.environ.get("NANLINT_FUZZ_ROUNDS", 400)) // 64
HEAD = """<ir_version: 10, opset_import: ["" : 21]>
g (float[batch,4,3] value0, bool[3] keep) => (float[batch,4,3] value8)
<float[4,1] bias = {1, 2, 3, 4}, int64[2] large = {40, 300}, float[batch,4,3] value3>
{"""
LAYER = """\
fill{i} = Constant <value = float {{-inf}}> ()
scale{i} = Constant <value = float {{{i}.5}}> ()
folded{i} = Expand(scale{i}, large)
ranks{i} = CumSum(folded{i}, axis{i})
scaled{i} = Mul(value{i}, scale{i})
biased{i} = Add(scaled{i}, bias)
masked{i} = Where(keep, biased{i}, fill{i})
value{next} = Softmax(masked{i})"""
BRANCH = "a () => (float[] t{n}) {{ t{n} = Log({name}) }}"


def edited(generator, lines):
    lines, at, other = lines.copy(), generator.randrange(len(lines)), generator.randrange(len(lines))
    name = lines[other].partition(" ")[0]
    names = list(re.finditer(r"[a-z]+\d", lines[at]))
    match generator.randrange(8):
        case 0:
            lines.insert(other, lines.pop(at))
        case 1:
            lines.insert(other, lines[at])
        case 2:
            del lines[at]
        case 3 if names:
            word = generator.choice(names)
            lines[at] = lines[at][: word.start()] + name + lines[at][word.end() :]
        case 4:
            lines[at] = lines[at][: generator.randrange(len(lines[at]) + 1)].partition("<")[0]
        case 5:
            branches = (BRANCH.format(n=n, name=name) for n in range(2))
            lines.insert(at, "chosen = If <then_branch = {}, else_branch = {}> (keep)".format(*branches))
        case 6:
            lines.insert(at, f"extra{at} = Log({name})")
        case _:
            lines[at] = lines[at].replace(".5", "e38").replace("Add", "Div").replace("-inf", "0")
    return lines


def known_of(fact):
    """Facts that hold large arrays are not one object across linters."""
    return fact.dtype, fact.shape, fact.bounds, fact.is_constant, [taint.key[:3] for taint in fact.taints]


def seen(report):
    (analysis,) = report.analyses
    findings = [(*f[:7], [(fix.title, report.edits(fix)) for fix in f.fixes]) for f in report.findings]
    return findings, [{name: known_of(fact) for name, fact in s.facts.items()} for s in analysis.scopes]


@pytest.mark.parametrize("budget", [limits.FOLD_TOTAL, 200_000])
def test_moving_doubling_and_breaking_lines(monkeypatch, budget):
    monkeypatch.setattr(runs, "_LONGEST", 4)
    monkeypatch.setattr(runs, "_SHORTEST", 2)
    monkeypatch.setattr(limits, "FOLD_TOTAL", budget)
    patches = []
    monkeypatch.setattr("nanlint_server.analysis.walk.Patch", lambda *a: patches.append(1) or Patch(*a))
    axes = [f"axis{i} = Constant <value = int64 {{0}}> ()" for i in range(8)]
    start = [*axes, *"\n".join(LAYER.format(i=i, next=i + 1) for i in range(8)).split("\n")]
    for seed in range(ROUNDS):
        generator, linter, lines = random.Random(seed), Linter(), start
        for _ in range(12):
            head = generator.choice(
                [HEAD, HEAD, HEAD.replace("{1, 2", "{nan, 2"), HEAD.replace("batch", "n")]
            )
            text = "\n".join([head, *lines, "}"])
            reports = (each.lint(text, ONNX_TEXT, Settings()) for each in (linter, Linter()))
            assert seen(next(reports)) == seen(next(reports)), f"seed {seed}\n{text}"
            lines = generator.choice([start, lines, lines])
            for _ in range(generator.choice([1, 1, 2])):
                lines = edited(generator, lines)
    assert patches
