"""Any text at all. NANLINT_FUZZ_ROUNDS sets the length of the run; `tools/fuzz.py` is the guided one."""

import os
import random

import pytest
from support import rlxmodel
from support.fuzz_targets import TARGETS
from support.fuzzing import SEEDS, holds_for, mutated

from nanlint_server.formats.rlxmodel.syntax import RLXMODEL
from nanlint_server.lint.linter import Linter

ROUNDS = int(os.environ.get("NANLINT_FUZZ_ROUNDS", 400))


def test_the_tour_of_the_grammar_is_clean():
    assert holds_for(SEEDS[-1]).findings == []


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Resize(zero, zero)",
        "y = Scan<num_scan_inputs = 1, body = b (float[2] u) => (float[2] v) { v = Neg(u) }>()",
        "y = SequenceMap<body = b (float[2] u) => (float[2] v) { v = Neg(u) }>()",
        "a = Add(x, mask) e = Exp(a) s = Squeeze(e, axis, axis) y = Log(s)",
        "a = Add(x, mask) far = Constant<value_ints = [3]>() y = ReduceMean(a, far)",
        "zero = Div(x, zero) y = Neg(zero)",
        "y, n = com.microsoft.EmbedLayerNormalization(ids, , absent, absent, , absent, absent, ids)",
    ],
)
def test_a_half_typed_node_is_analysed(nodes):
    constants = "float[2] mask = {-inf, 0}, float zero = {0}, int64[1] axis = {0}"
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    text = f"{header} g (float[1,2] x, int32[1,2] ids) => (y) <{constants}> {{ {nodes} }}"
    assert "not-analysed" not in {finding.rule for finding in holds_for(text).findings}


def test_every_prefix_of_a_file():
    linter, text = Linter(), SEEDS[-1]
    broken = sum(bool(holds_for(text[:end], linter).findings) for end in range(len(text)))
    assert broken > len(text) - 10


def summary(report):
    return [(*f[:7], [(fix.title, report.edits(fix)) for fix in f.fixes]) for f in report.findings]


def test_an_edited_text_lints_as_a_fresh_one_does():
    for seed in range(ROUNDS):
        generator, linter = random.Random(seed), Linter()
        text = start = generator.choice([SEEDS[-1], generator.choice(SEEDS)])
        holds_for(text, linter)
        for _ in range(4):
            text = mutated(generator, generator.choice([text, start]))
            assert summary(holds_for(text, linter)) == summary(holds_for(text)), f"seed {seed}\n{text}"


def test_an_edited_rlxmodel_lints_as_a_fresh_one_does():
    long = rlxmodel.layers(10)
    for seed in range(ROUNDS):
        generator, linter = random.Random(seed), Linter()
        text = start = generator.choice([rlxmodel.TOUR, long, *generator.sample(rlxmodel.SEEDS, 2)])
        holds_for(text, linter, RLXMODEL)
        for _ in range(4):
            text = rlxmodel.mutated(generator, generator.choice([text, start]))
            reports = holds_for(text, linter, RLXMODEL), holds_for(text, None, RLXMODEL)
            assert summary(reports[0]) == summary(reports[1]), f"seed {seed}\n{text}"


@pytest.mark.parametrize("kind", TARGETS)
def test_a_changed_file_of_each_kind_is_read_or_refused(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target, generator = TARGETS[kind], random.Random(kind)
    for sample in generator.choices(target.samples(), k=ROUNDS // 40):
        target.check(target.mutate(generator, sample))
