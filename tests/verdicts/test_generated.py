"""Verdicts on generated graphs, held against two oracles. NANLINT_VERDICT_GRAPHS sets the length of the run.

`benchmarks/verdicts.py 1 --start SEED --save FOLDER` writes the graph of a seed that fails, cut down.
"""

import os
from collections import Counter

import pytest
from support.generator import catalogue
from support.verdicts.tally import Tally, modelled_ops
from support.verdicts.workers import outcomes

# Every other seed takes the next entry of the catalogue.
GRAPHS = int(os.environ.get("NANLINT_VERDICT_GRAPHS", 2 * len(catalogue.entries()) + 100))


@pytest.fixture(scope="module")
def tally():
    tally = Tally()
    for outcome in outcomes(range(GRAPHS)):
        tally.add(outcome)
    return tally


def test_no_verdict_is_false(tally):
    assert not tally.false, "\n".join([str(tally.false), *(tally.first[kind] for kind in tally.false)])


def test_most_fixed_graphs_work_and_few_hide_their_fault(tally):
    ends = Counter(tally.under("fixed: "))
    assert ends["outputs are finite"] >= 0.7 * ends.total()
    assert ends["lints clean, but is not finite"] <= 0.05 * ends.total()


def test_most_graphs_run_and_give_claims_to_judge(tally):
    least = {
        "graphs run": 0.85,
        "judged: well-formed": 0.85,
        "judged: NaN or Inf error": 0.25,
        "judged: dropped": 0.1,
        "judged: unsafe fixes": 0.1,
        "judged: transform decompose": 0.05,
    }
    assert {name: share for name, share in least.items() if tally.counts[name] < share * GRAPHS} == {}
    assert tally.opsets >= set(range(7, 24))


def test_every_modelled_op_is_drawn_in_a_graph_that_runs(tally):
    assert modelled_ops() - tally.ops == set()
