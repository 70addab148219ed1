"""No value that is run falls outside its facts. NANLINT_SOUNDNESS_GRAPHS sets the length of the run."""

import os

import numpy as np
import onnx
import onnxruntime
from hypothesis import given
from support.linting import lint
from support.random_graphs import samples, seeded
from support.soundness import contradiction
from support.wide_graphs import SIZES, draw

from nanlint_server.engines.registry import get_engine
from nanlint_server.rules.registry import RULES
from nanlint_server.transforms.outputs import expose

GRAPHS = int(os.environ.get("NANLINT_SOUNDNESS_GRAPHS", 500))


def test_values_of_random_graphs_stay_inside_their_facts():
    checked = spoiled = 0
    for seed in range(GRAPHS):
        text, _, values = draw(seed)
        report = lint(text)
        refusals = [
            f.message for f in report.findings if RULES[f.rule].structural or f.rule == "not-analysed"
        ]
        assert not refusals, text
        for name, array in values.items():
            fact = report.analyses[0].root.facts[name]
            assert contradiction(fact, array, SIZES) is None, f"seed {seed}, {name}: {fact}\n{text}"
            checked, spoiled = checked + 1, spoiled + any(taint.some for taint in fact.taints)
    print(f"{GRAPHS} graphs, {checked} values, {spoiled} of them proven to hold NaN or Inf")
    assert spoiled > GRAPHS / 4


def test_what_is_proven_non_finite_is_so_in_onnxruntime():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    proven = 0
    for seed in range(GRAPHS):
        text, feeds, values = draw(seed)
        facts = lint(text).analyses[0].root.facts
        names = [name for name in values if any(taint.some for taint in facts[name].taints)]
        # onnxruntime computes half floats in float32, which hides their overflows.
        # Its pools turn some windows that hold only NaN into the lowest float, as docs/limits.md says.
        if not names or "float16" in text or "to = 10" in text or "MaxPool" in text:
            continue
        try:
            session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options)
            results = session.run(names, feeds)
        except Exception:
            continue
        for name, array in zip(names, results, strict=True):
            assert not np.isfinite(array).all(), f"seed {seed}, {name}\n{text}\n{feeds}"
            proven += 1
    assert proven > GRAPHS / 20


@seeded(150)
@given(samples(finite_inputs=True))
def test_values_of_the_shrinking_generator_stay_inside_their_facts(sample):
    facts = lint(sample.text).analyses[0].root.facts
    exposed = expose(sample.model).model
    results = get_engine("numpy").run(exposed, sample.feeds)
    for value, array in zip(exposed.graph.outputs, results, strict=True):
        assert contradiction(facts[value.name], array) is None
