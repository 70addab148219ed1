"""`onnxruntime:PROVIDER`. The standard package has Azure's beside the CPU's, and it takes no standard op."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest
from support.command import nanlint
from support.running import by_onnxruntime, model_of, with_header

from nanlint_server.engines import sessions
from nanlint_server.engines.registry import ENGINES, get_engine
from nanlint_server.errors import NanlintError

GRAPH = "g (float[2,3] x) => (float[2,3] y) { a = Exp(x) b = Identity(a) y = Neg(b) }"
FEEDS = {"x": np.linspace(-1, 1, 6, dtype="f").reshape(2, 3)}


@pytest.mark.parametrize("written", ["cpu", "CPU", "CPUExecutionProvider", "cpuexecutionprovider"])
def test_a_provider_runs_and_traces(written):
    engine = get_engine(f"onnxruntime:{written}")
    assert (engine.name, engine.compiles, engine.fuses) == ("onnxruntime:cpu", True, False)
    np.testing.assert_array_equal(
        engine.run(model_of(GRAPH), FEEDS), by_onnxruntime(with_header(GRAPH), FEEDS)
    )
    assert engine.notes() == []
    assert [step.node.value for step in engine.trace(model_of(GRAPH), FEEDS)] == ["a", "b", "y"]


def test_the_other_engines_do_not_compile():
    assert [(get_engine(name).compiles, get_engine(name).notes()) for name in ENGINES] == [(False, [])] * 4


def test_a_provider_that_takes_nothing_says_so():
    engine = get_engine("onnxruntime:azure")
    for _ in range(2):
        engine.run(model_of(GRAPH), FEEDS)
        # Of the three nodes, a deployment's optimiser removes one.
        assert engine.notes() == [
            "`onnxruntime:azure` left every node to the CPU (2 of 2), so it was not tested"
        ]


def test_nodes_left_to_the_cpu_are_counted(monkeypatch):
    monkeypatch.setattr(
        sessions, "nodes_by_provider", lambda _: Counter(AzureExecutionProvider=5, CPUExecutionProvider=2)
    )
    engine = get_engine("onnxruntime:azure")
    engine.run(model_of(GRAPH), FEEDS)
    assert engine.notes() == ["`onnxruntime:azure` left 2 of 7 nodes to the CPU"]


def test_a_missing_provider_is_status_2():
    ran = nanlint("parity", "-", "--against", "onnxruntime:abacus", stdin=with_header(GRAPH).encode())
    message = "onnxruntime has no provider `abacus`; the providers here are "
    assert (ran.status, message in ran.err, "`cpu`" in ran.err) == (2, True, True)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_silent_fallback_is_refused(monkeypatch):
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    with pytest.raises(NanlintError, match=r"`CUDAExecutionProvider`, but it does not load.* are `cpu`$"):
        get_engine("onnxruntime:cuda")


@pytest.mark.parametrize("name", ["onnxruntime:", "numpy:cpu", "onnxruntime-fused:cpu"])
def test_a_bad_form_is_refused(name):
    with pytest.raises(NanlintError, match=r"must follow the colon|unknown engine"):
        get_engine(name)


def test_a_provider_is_not_asked_for_a_constant(monkeypatch):
    """OpenVINO refuses to return a literal, and returns garbage for a copy of a weight."""
    returned = []

    def run(session, fed, run=sessions.run):
        if "AzureExecutionProvider" in session.get_providers():
            returned.extend(value.name for value in session.get_outputs())
        return run(session, fed)

    monkeypatch.setattr(sessions, "run", run)
    model = model_of("""g (float[2,3] x) => (y) <float w = {3}> {
        c = Constant<value_float = 2.0>() v = Identity(w) p = Mul(x, c) y = Mul(p, v) }""")
    literal, copy, _, last = get_engine("onnxruntime:azure").trace(model, FEEDS)
    assert (returned, literal.results, copy.results) == (["p", "y"], [2], [3])
    np.testing.assert_array_equal(last.results[0], FEEDS["x"] * 2 * 3)


def test_an_ir_version_that_onnxruntime_does_not_know():
    model = model_of(GRAPH)
    model.ir_version = 99
    found = get_engine("onnxruntime").run(model, FEEDS)
    np.testing.assert_array_equal(found, by_onnxruntime(with_header(GRAPH), FEEDS))
