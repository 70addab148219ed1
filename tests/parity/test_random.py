"""On random graphs: parity catches a wrong transform, and the lint's errors show up in a run."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from support.jobs import parity_text
from support.random_graphs import samples, seeded

from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.jobs.options import JobOptions
from nanlint_server.lint.linter import Linter
from nanlint_server.reports.parity_json import parity_json
from nanlint_server.settings.model import Settings
from nanlint_server.transforms import TRANSFORMS
from nanlint_server.transforms.editing import rewrite_nodes

MISTAKES = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Div",
    "Div": "Mul",
    "Relu": "Abs",
    "Sqrt": "Log",
    "Exp": "Neg",
}
NON_FINITE_RULES = {"non-finite-literal", "non-finite-fold", "always-non-finite"}


def by_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(to_proto(model)).run(None, feeds, intermediate=True)


def test_a_wrong_transform_is_caught_at_the_op_it_broke(monkeypatch):
    caught = []

    @seeded(150)
    @given(samples(), st.integers(0, 100))
    def holds(sample, choice):
        candidates = [node for node in sample.model.graph.nodes if node.op in MISTAKES]
        if not candidates:
            return
        victim = candidates[choice % len(candidates)].value

        def rewrite(node, graph, writer):
            return node.value == victim and bool(writer.op(MISTAKES[node.op], *node.inputs, into=victim))

        monkeypatch.setitem(TRANSFORMS, "wrong", lambda model, *_: rewrite_nodes(model, rewrite))
        options = JobOptions(transform="wrong", tolerance="exact", inputs=sample.feeds)
        found = parity_json(parity_text(sample.text, None, ONNX_TEXT, options))["comparisons"][0]
        right = by_reference(sample.model, sample.feeds)[victim]
        wrong = by_reference(rewrite_nodes(sample.model, rewrite).model, sample.feeds)[victim]
        if np.array_equal(right, wrong, equal_nan=True):  # as in x + 0 against x - 0
            assert found["first_divergence"] in (None, victim)
        else:
            assert found["first_divergence"] == victim
            caught.append(victim)

    holds()
    assert len(caught) >= 60


def test_every_non_finite_error_shows_up_in_a_run():
    errors = []

    @seeded(400)
    @given(samples(finite_inputs=True))
    def holds(sample):
        graph, engine = sample.model.graph, get_engine("numpy")
        values = {name: tensor.array() for name, tensor in graph.initializers.items()}
        values |= {step.node.value: step.results[0] for step in engine.trace(*sample)}
        for finding in Linter().lint(sample.text, ONNX_TEXT, Settings()).findings:
            if finding.severity == "error":
                assert finding.rule in NON_FINITE_RULES
                assert not np.isfinite(values[finding.value]).all()
                assert not all(np.isfinite(values[output.name]).all() for output in graph.outputs)
                errors.append(finding.rule)

    holds()
    assert set(errors) == NON_FINITE_RULES
    assert len(errors) >= 60
