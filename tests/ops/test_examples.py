"""Every entry, held against onnxruntime or ONNX's reference evaluator on its own examples.

NANLINT_EXAMPLE_TRIALS sets how many sets of operands each example gets.
"""

import os
import re

import numpy as np
import onnx
import pytest
from support.examples import Example, examples_of, opsets_of, runtime_for
from support.linting import lint
from support.soundness import contradiction

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.jobs.probe.slopes import slopes
from nanlint_server.ops.events import LostOrigins
from nanlint_server.ops.registry import all_entries
from nanlint_server.ops.schemas import schema_of
from nanlint_server.rules.registry import RULES
from nanlint_server.transforms import apply

TRIALS = int(os.environ.get("NANLINT_EXAMPLE_TRIALS", 8))
RANGES = [None, None, (0, 1), (-1, 1), (-3, -1), (0.5, 2), (-30, 30), (0, 0)]
SPECIAL = [np.nan, np.nan, np.inf, -np.inf]


def entries(having=lambda entry: True):
    found = [entry for entry in all_entries() if entry.examples and having(entry)]
    ids = [f"{entry.domain}.{entry.name}-{entry.since}".lstrip(".") for entry in found]
    return pytest.mark.parametrize("entry", found, ids=ids)


def model_of(example):
    return ONNX_TEXT.parse(example.text()).models[0]


def assert_close(found, expected, example):
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(theirs, list) and isinstance(theirs[0], dict):
            ours, theirs = np.array(ours), np.array([list(row.values()) for row in theirs], np.float32)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), example
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=1e-5, err_msg=str(example))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(example))


def test_an_entry_that_computes_or_proves_anything_has_examples():
    proving = (e for e in all_entries() if e.bounds or e.gradient or e.expansion or e.shape)
    assert [entry.name for entry in proving if not entry.examples] == []


@entries()
def test_each_example_and_each_version_is_tried(entry):
    examples = examples_of(entry)
    assert {example.source for example in examples} == set(entry.examples), "no oracle runs an example"
    assert {example.opset for example in examples} == set(opsets_of(entry))


@entries(lambda entry: (entry.kernel or entry.domain) and not entry.random)
def test_the_numpy_engine_gives_the_oracles_values(entry):
    for example in examples_of(entry):
        feeds = example.feeds(np.random.default_rng(0))
        assert_close(NumpyEngine().run(model_of(example), feeds), example.run(feeds), example)


class Trial:
    """An example with each random operand an input or a constant, and perhaps a NaN or Inf in one."""

    def __init__(self, example, generator):
        self.generator = generator
        self.inputs, self.stored, self.before, self.comments = [], [], [], []
        self.healthy, self.feeds = {}, {}
        self.named = generator.random() < 0.5
        floats = [operand for operand in example.random if operand.is_float]
        spoiled = floats[generator.integers(len(floats))] if floats and generator.random() < 0.7 else None
        for operand in example.random:
            self.add(operand, operand is spoiled)
        self.text = example.text(self.inputs, self.stored, self.before, self.comments)

    def add(self, operand, spoiled):
        name, generator = operand.name, self.generator
        array, stated = operand.drawn(generator), RANGES[generator.integers(len(RANGES))]
        if operand.is_float and stated:
            array = np.asarray(np.clip(array * stated[1] + sum(stated) / 2, *stated), array.dtype)
        self.healthy[name] = self.feeds[name] = array
        if spoiled:
            # One element, whole slices, or all of it.
            shape = [size if generator.random() < 0.6 else 1 for size in operand.shape]
            fault = np.zeros(shape, array.dtype)
            fault.flat[generator.integers(max(fault.size, 1))] = generator.choice(SPECIAL)
            self.feeds[name] = np.asarray(array + fault)
        if generator.random() < 0.4:
            self.stored.append(operand.stored(self.feeds[name]))
            return
        source = f"{name}_source" if spoiled else name
        self.inputs.append(
            operand.declared(source, [f"N{n}" if self.named and n > 1 else n for n in operand.shape])
        )
        if operand.is_float and stated:
            self.comments.append(f"# nanlint: range {source} {stated[0]} {stated[1]}")
        if spoiled:
            self.stored.append(operand.stored(np.broadcast_to(fault, operand.shape), f"{name}_fault"))
            self.before.append(f"{name} = Add({source}, {name}_fault)")


def is_newly_spoiled(array, healthy):
    return (
        array.dtype.kind == "f"
        and array.shape == healthy.shape
        and (np.isfinite(healthy) & ~np.isfinite(array)).any()
    )


@entries()
def test_the_oracles_values_stay_inside_the_facts(entry):
    sizes = {f"N{size}": size for size in range(2, 1025)}
    for number, example in enumerate(examples_of(entry)):
        for seed in range(TRIALS):
            trial = Trial(example, np.random.default_rng([number, seed]))
            report = lint(trial.text)
            assert not [
                f.message for f in report.findings if RULES[f.rule].structural or f.rule == "not-analysed"
            ], trial.text
            root = report.analyses[0].root
            facts, given_up = root.facts, any(isinstance(each.event, LostOrigins) for each in root.events)
            for name, array, healthy in zip(
                example.results, example.run(trial.feeds), example.run(trial.healthy), strict=True
            ):
                if isinstance(array, np.ndarray):
                    fact, where = facts[name], f"{name}: {facts[name]}\n{trial.text}\n{trial.feeds}\n{array}"
                    assert (
                        contradiction(
                            fact, array, sizes, rtol=2e-4 * fact.is_constant, atol=1e-5 * fact.is_constant
                        )
                        is None
                    ), where
                    assert fact.taints or given_up or not is_newly_spoiled(array, healthy), where


def with_attribute(example, name, value):
    head, _, rest = re.sub(rf"\b{name} = [^,>]+", f"{name}: float = {value}", example.source).partition("(")
    if f"{name}: float" not in head:
        head = f"{head[:-1]}, " if head.endswith(">") else f"{head}<"
        head += f"{name}: float = {value}>"
    return Example(example.entry, f"{head}({rest}", example.opset)


@entries(lambda entry: entry.acts_on)
def test_an_attribute_that_acts_on_an_operand_spoils_the_oracles_values(entry):
    attributes = schema_of(entry.name, opsets_of(entry)[-1], entry.domain).attributes
    for name in entry.acts_on.keys() & attributes.keys():
        for value in ("nan", "inf", "-inf") if entry.acts_on[name].inf_too else ("nan",):
            errors = 0
            for example in (with_attribute(each, name, value) for each in examples_of(entry)):
                assert example.find_oracle(), example
                report = lint(example.text())
                errors += any(finding.severity == "error" for finding in report.findings)
                for seed in range(TRIALS):
                    results = example.run(example.feeds(np.random.default_rng(seed)))
                    for result, array in zip(example.results, results, strict=True):
                        assert contradiction(report.analyses[0].root.facts[result], array) is None, example
            assert errors, (name, value)


@entries(lambda entry: entry.gradient)
def test_the_gradient_matches_finite_differences(entry):
    engine = NumpyEngine({1: 11, 10: 11})
    for example in examples_of(entry):
        generator, model = np.random.default_rng(0), model_of(example)
        feeds = {name: engine.retyped(array) for name, array in example.feeds(generator).items()}
        *_, step = engine.trace(model, feeds)
        result = step.results[0]
        if result.dtype.kind != "f":
            continue
        weights = generator.standard_normal(result.shape) * np.isfinite(result)
        handles = [(result, at, weight) for at, weight in enumerate(weights.flat)]
        for operand in (operand for operand in example.random if operand.is_float):
            x = step.operands[example.slots.index(operand)]
            nudge = generator.standard_normal(x.shape) * 1e-6
            up, down = (engine.run(model, feeds | {operand.name: x + by})[0] for by in (nudge, -nudge))
            # An op that hands its operand back has nothing to differentiate.
            (slope,) = [weights] if result is x else slopes([step], handles, [x], lambda: None)
            change = np.nansum(weights * (up - down)) / 2
            if np.isfinite(result).all() or entry.elementwise:
                assert (slope * nudge).sum() == pytest.approx(change, rel=2e-2, abs=1e-10), (example, operand)


@entries(lambda entry: entry.expansion or entry.expands_by_schema)
def test_the_expansion_gives_the_oracles_values(entry):
    tried = 0
    for example in examples_of(entry):
        expanded = apply("decompose", model_of(example))
        if expanded.changed:
            proto = to_proto(expanded.model)
            run = runtime_for(proto) or (
                lambda feeds, proto=proto: onnx.reference.ReferenceEvaluator(proto).run(None, feeds)
            )
            feeds = example.feeds(np.random.default_rng(0))
            assert_close(run(feeds), example.run(feeds), example)
            assert entry.name not in {node.op for node in expanded.model.graph.nodes}
            tried += 1
    assert tried
