"""The judges refute claims that are made up for them, and let the true ones stand."""

import pytest
from support.generator import Drawn, draw
from support.generator.builder import Value, words_in
from support.generator.inputs import Input
from support.linting import complete
from support.verdicts.claims import Fault
from support.verdicts.findings import judge_dropped, judge_errors
from support.verdicts.trial import Trial

CONSTANTS = "float[3] all = {0, 0, 0}, float[3] some = {0, 1, 1}, int64[1] one = {1}, int64[1] end = {9}"


def refuted(judge, nodes, severity, output=""):
    """The kinds of failure, for a claim on the value `bad`."""
    text = complete(f"main (float[3] x1) => (float[?] y) <{CONSTANTS}> {{ {nodes} }}")
    inputs = [Input(Value("x1", "float", (3,)), (-8, 8), False)]
    trial = Trial(Drawn(0, 21, text, inputs, dict.fromkeys(words_in(nodes) - {"one", "end"}, "float")))
    fault = Fault("bad", severity, output, severity == "hint", False, False, False, 0, "")
    trial.claims = trial.claims._replace(faults=[fault])
    judge(trial)
    return [failure.kind for failure in trial.failures]


@pytest.mark.parametrize(
    ("nodes", "failures"),
    [
        ("bad = Log(some) y = Add(x1, bad)", []),
        ("bad = Log(some) s = Add(x1, bad) y = Slice(s, one, end)", ["false error"]),
        ("bad = Log(x1) y = Neg(bad)", ["false error"]),
    ],
)
def test_an_error_is_false_if_its_output_is_finite_on_some_input(nodes, failures):
    assert refuted(judge_errors, nodes, "error", "y") == failures


@pytest.mark.parametrize(
    ("nodes", "failures"),
    [
        ("bad = Log(some) y = Add(x1, bad)", ["false dropped: it shows"]),
        ("bad = Log(some) s = Add(x1, bad) p = Softmax(s) y = Log(p)", ["false dropped: it shows"]),
        ("bad = Log(all) s = Add(x1, bad) y = Relu(s)", ["false dropped: it is swallowed"]),
        ("bad = Log(some) s = Add(x1, bad) y = Softmax(s)", []),
        ("bad = Log(all) zero = Exp(bad) y = Add(x1, zero)", []),
        ("bad = Log(some) s = Add(x1, bad) cut = Slice(s, one, end) y = Sqrt(cut)", []),
    ],
)
def test_a_fault_is_not_dropped_if_it_shows_or_is_swallowed(nodes, failures):
    assert refuted(judge_dropped, nodes, "hint") == failures


def test_a_seed_always_gives_the_same_graph():
    assert [draw(seed).text for seed in range(30)] == [draw(seed).text for seed in range(30)]
