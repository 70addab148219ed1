"""No value that is run falls outside its facts. NANLINT_SOUNDNESS_GRAPHS sets the length of the run."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from support import wide_graphs
from support.linting import lint
from support.random_graphs import samples, seeded
from support.soundness import contradiction
from support.wide_graphs import SIZES, draw

from nanlint_server.engines.registry import get_engine
from nanlint_server.facts.classes import POSITIVE, ZERO
from nanlint_server.rules.registry import RULES
from nanlint_server.transforms.outputs import expose

GRAPHS = int(os.environ.get("NANLINT_SOUNDNESS_GRAPHS", 500))


# Few ops, so that masks often meet the ops that read them.
MASKING = [
    *["Mul(x, w)", "Add(x, w)", "Where(c, x, w)", "Where(c, w, x)", "Softmax(x)"] * 2,
    *["Trilu(x)", "Trilu(x, [1])", "Trilu<upper = 0>(x)", "Trilu<upper = 0>(x, [-1])", "Add(x, x)"],
    *["Log(x)", "Div(x, x)", "Mul(x, x)", "Exp(x)", "Sqrt(x)", "ReduceSum(x, [-1])", "Equal(x, w)"],
    *["Pad(x, [1, 0], , [-1])", "Concat<axis = -1>(x, w)", "Transpose(x)", "Unsqueeze(x, [1])"],
    *["IsInf(x)", "IsNaN(x)", "Less(x, w)", "Not(c)", "And(c, c)", "Or(c, c)", "Clip(x, w)"],
    *["Reshape(x, [-1, 2, 2])", "Resize(x, , , [4, 8])", "Resize(x, , , [3, 3])"],
    *["Conv<strides = [2]>(x, x)", "AveragePool<kernel_shape = [2], strides = [2]>(x)"],
]


@pytest.fixture(params=[wide_graphs.TEMPLATES, MASKING], ids=["all", "masking"])
def templates(request, monkeypatch):
    monkeypatch.setattr(wide_graphs, "TEMPLATES", request.param)


def holds_in_part(fact, array, alone):
    """What a fact says of some elements. A NaN that another fault makes may take their place."""
    wide = array.astype(np.float64)
    if fact.zeros is not None and np.nan_to_num(wide)[np.broadcast_to(fact.zeros, wide.shape)].any():
        return False
    if fact.booleans is not None and not (fact.booleans & np.where(array, POSITIVE, ZERO)).all():
        return not alone
    rows = ((wide.take(edge.end, edge.axis), edge.bounds.low) for edge in fact.mask_rows)
    return all((np.isnan(row) | (row == number)).all() for row, number in rows)


@pytest.mark.usefixtures("templates")
def test_values_of_random_graphs_stay_inside_their_facts():
    checked = spoiled = 0
    for seed in range(GRAPHS):
        text, _, values = draw(seed)
        report = lint(text)
        refusals = [
            f.message for f in report.findings if RULES[f.rule].structural or f.rule == "not-analysed"
        ]
        assert not refusals, text
        facts = report.analyses[0].root.facts
        alone = True  # while each NaN or Inf is one that the facts follow
        for name, array in values.items():
            followed = any(taint.proven for taint in facts[name].taints)
            alone = alone and (followed or np.isfinite(array.astype(np.float64)).all())
            fact = facts[name]
            assert contradiction(fact, array, SIZES) is None, f"seed {seed}, {name}: {fact}\n{text}"
            assert holds_in_part(fact, array, alone), f"seed {seed}, {name}: {fact}\n{text}"
            checked, spoiled = checked + 1, spoiled + any(taint.proven for taint in fact.taints)
    print(f"{GRAPHS} graphs, {checked} values, {spoiled} of them proven to hold NaN or Inf")
    assert spoiled > GRAPHS / 4


@pytest.mark.usefixtures("templates")
def test_what_is_proven_non_finite_is_so_in_onnxruntime():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    proven = 0
    for seed in range(GRAPHS):
        text, feeds, values = draw(seed)
        facts = lint(text).analyses[0].root.facts
        names = [name for name in values if any(taint.proven for taint in facts[name].taints)]
        # onnxruntime computes half floats in float32, which hides their overflows.
        if not names or "float16" in text or "to = 10" in text:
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
