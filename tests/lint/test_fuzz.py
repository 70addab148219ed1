"""Any text at all. NANLINT_FUZZ_ROUNDS sets the length of the run; `tools/fuzz.py` is the guided one."""

import os
import random

from support.fuzzing import SEEDS, holds_for, mutated

from nanlint_server.lint.linter import Linter

ROUNDS = int(os.environ.get("NANLINT_FUZZ_ROUNDS", 400))


def test_the_tour_of_the_grammar_is_clean():
    assert holds_for(SEEDS[-1]).findings == []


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
