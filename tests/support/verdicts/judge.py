"""Puts one seed's graph before every judge."""

import traceback
from collections import Counter
from typing import NamedTuple

from support.generator import draw
from support.verdicts import findings, fixes, transforms
from support.verdicts.protos import graphs_in
from support.verdicts.shrinking import shrunk
from support.verdicts.trial import Failure, Trial


class Outcome(NamedTuple):
    seed: int
    counts: Counter
    failures: list  # of a Failure and the text of a graph that shows it
    ops: frozenset = frozenset()  # each a domain and a name, if the graph ran
    opset: int = 0


def _transforms_for(drawn):
    """One for each seed, in turn. `decompose` changes few graphs, so it gets every third one too."""
    names = transforms.NAMES
    return dict.fromkeys([names[drawn.seed % len(names)], *["decompose"] * (drawn.seed % 3 == 1)])


def tried(drawn):
    trial = Trial(drawn)
    if trial.claims.crashes:
        trial.fail("crash", trial.claims.crashes[0])
    if not trial.runs:
        return trial
    trial.counts["graphs run" if trial.oracles.session else "graphs run by the reference alone"] += 1
    findings.judge_structure(trial)
    if not trial.claims.refusals and not trial.claims.crashes:
        findings.judge_errors(trial)
        findings.judge_dropped(trial)
        # Fixing takes several lints, so it is tried on a share of the graphs.
        if drawn.seed % 5 == 0:
            fixes.judge_safe_fixes(trial)
        if drawn.seed % 5 < 3:
            fixes.judge_unsafe_fixes(trial)
        for name in _transforms_for(drawn):
            transforms.judge_transform(trial, name)
    return trial


def _ops_in(model):
    nodes = (
        node for root in (model.graph, *model.functions) for graph in graphs_in(root) for node in graph.node
    )
    return frozenset((node.domain, node.op_type) for node in nodes if node.domain != "local")


def _outcome(drawn):
    try:
        trial = tried(drawn)
    except Exception:
        return None, [Failure("crash", traceback.format_exc())]
    return trial, trial.failures


def _smallest(drawn, failure):
    def same_in(candidate):
        return next((each for each in _outcome(candidate)[1] if each.kind == failure.kind), None)

    small = shrunk(drawn, same_in)
    return same_in(small) or failure, small.text


def judge(seed, shrink=False):
    drawn = draw(seed)
    trial, found = _outcome(drawn)
    failures = [_smallest(drawn, each) if shrink else (each, drawn.text) for each in found]
    if not trial or not trial.runs:
        return Outcome(seed, Counter(), failures)
    return Outcome(seed, trial.counts, failures, _ops_in(trial.oracles.model), drawn.opset)
