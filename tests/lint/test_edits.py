"""A long graph, edited again and again, has the facts and findings of a fresh lint."""

import gc
import os
import random
import re
import weakref
from dataclasses import replace

import pytest
from support import rlxmodel

from nanlint_server import limits
from nanlint_server.analysis import runs
from nanlint_server.analysis.memo import Memo
from nanlint_server.analysis.other_origins import step_for
from nanlint_server.analysis.patching import Patch
from nanlint_server.analysis.walk import analyze
from nanlint_server.formats.files import sniff
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir.graph import Block
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings

ROUNDS = int(os.environ.get("NANLINT_FUZZ_ROUNDS", 400)) // 40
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
START = [
    *(f"axis{i} = Constant <value = int64 {{0}}> ()" for i in range(8)),
    *"\n".join(LAYER.format(i=i, next=i + 1) for i in range(8)).split("\n"),
]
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


@pytest.fixture(autouse=True)
def patches(monkeypatch):
    """Runs are made short, so that a small graph has many. Lists the walks that patched the one before."""
    monkeypatch.setattr(runs, "_LONGEST", 4)
    monkeypatch.setattr(runs, "_SHORTEST", 2)
    made = []
    monkeypatch.setattr("nanlint_server.analysis.walk.Patch", lambda *a: made.append(1) or Patch(*a))
    return made


def lints_as_fresh(linter, lines, head=HEAD):
    text = "\n".join([head, *lines, "}"])
    kept, fresh = (seen(each.lint(text, ONNX_TEXT, Settings())) for each in (linter, Linter()))
    assert kept == fresh, text


@pytest.mark.parametrize(
    "line",
    [
        "early = Neg(value6)",
        "value6 = Neg(value0)",
        "value0 = Neg(value0)",
        f"chosen = If <then_branch = {BRANCH.format(n=1, name='value0')}, "
        "else_branch = b () => (float[] value6) { value6 = Neg(value0) }> (keep)",
        "most_of_the_budget = Range(zero, many, one)",
    ],
)
def test_a_new_line_sees_only_what_stands_above_it(monkeypatch, line):
    monkeypatch.setattr(limits, "FOLD_TOTAL", 200_000)
    numbers = {"zero": 0, "one": 1, "many": 190_000}
    start = [*(f"{name} = Constant <value = int64 {{{n}}}> ()" for name, n in numbers.items()), *START]
    linter = Linter()
    for lines in (start, [*start[:13], line, *start[13:]], start):
        lints_as_fresh(linter, lines)


def test_runs_that_change_places():
    model = ONNX_TEXT.parse("\n".join([HEAD, *START, "}"])).models[0]
    nodes, memo = model.graph.nodes, Memo()
    analyze(model, memo=memo)
    swapped = Block([*nodes[:8], *nodes[16:24], *nodes[8:16], *nodes[24:]])
    model = replace(model, graph=replace(model.graph, nodes=swapped))
    assert analyze(model, memo=memo).model.graph.written is model.graph


@pytest.mark.parametrize("between", range(5))
def test_a_label_that_is_defined_twice_is_unknown_wherever_runs_end(between):
    lines = ['%0 = Input{name: "x"} : f32[4]', "%twice = Activation(Relu) %0 : f32[4]"]
    lines += [f"%other{n} = Activation(Relu) %0 : f32[4]" for n in range(between)]
    text = rlxmodel.model(*lines, "%twice = Binary(Add) %0, %0 : f32[4]", "return %twice")
    report = Linter().lint(text, sniff(text), Settings())
    assert [finding.rule for finding in report.findings] == ["redefined-value"]
    assert report.analyses[0].root.fact("%twice").shape is None


def test_typing_in_a_branch_keeps_no_old_version_of_it():
    linter, branches = Linter(), []
    for n in range(6):
        then, other = BRANCH.format(n=n, name="value0"), BRANCH.format(n="", name="value0")
        text = f"{HEAD} value8 = If <then_branch = {then}, else_branch = {other}> (keep) }}"
        (node,) = linter.lint(text, ONNX_TEXT, Settings()).parsed.models[0].graph.nodes
        branches.append(weakref.ref(node.attributes.values["then_branch"]))
    gc.collect()
    assert [branch() for branch in branches[:-2]] == [None] * 4


def test_moving_doubling_and_breaking_lines(patches):
    for seed in range(ROUNDS):
        generator, linter, lines = random.Random(seed), Linter(), START
        for _ in range(12):
            heads = [HEAD, HEAD, HEAD.replace("{1, 2", "{nan, 2"), HEAD.replace("batch", "n")]
            lints_as_fresh(linter, lines, generator.choice(heads))
            lines = generator.choice([START, START, lines])
            for _ in range(generator.choice([0, 1, 1, 2])):
                lines = edited(generator, lines)
    assert len(patches) > ROUNDS


def test_layers_that_share_their_steps_keep_their_own_origins(monkeypatch):
    lines = [
        f"fill{i} = Constant <value = float[3] {{0, 0, {fill}}}> () masked{i} = Add(value0, fill{i}) "
        f"soft{i} = Softmax(masked{i}) clipped{i} = Relu(masked{i})"
        for i, fill in enumerate(["-inf", "nan", "-inf", "nan", "inf", "inf"])
    ]
    text = "\n".join([HEAD, *lines, "value8 = Sum(soft0, soft2, soft3, clipped1, clipped5)", "}"])
    lent = []
    monkeypatch.setattr("nanlint_server.analysis.walk.step_for", lambda *a: lent.append(1) or step_for(*a))
    shared = seen(Linter().lint(text, ONNX_TEXT, Settings()))
    monkeypatch.setattr("nanlint_server.analysis.walk.without_names", lambda operands: object())
    assert lent
    assert shared == seen(Linter().lint(text, ONNX_TEXT, Settings()))
