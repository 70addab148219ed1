"""Transforms on random graphs. ONNX's checker and parser are the judges of what they write."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from support.random_graphs import samples, seeded
from support.transformed import assert_same_bits, check, outputs_of

from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.onnx_binary.proto import from_proto, to_proto
from nanlint_server.formats.onnx_text.printer import print_model
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.transforms import apply


def values_of(model, feeds, engine="numpy"):
    steps = get_engine(engine).trace(model, feeds)
    stored = {name: tensor.array() for name, tensor in model.graph.initializers.items()}
    return {**stored, **feeds, **{step.node.value: step.results[0] for step in steps}}


def test_transforms_keep_output_names_shapes_and_bits():
    changed = dict.fromkeys(["legalize", "fold", "cse", "dce", "stats", "expose"], 0)

    @seeded(150)
    @given(samples())
    def holds(sample):
        names = [value.name for value in sample.model.graph.outputs]
        before = values_of(*sample)
        for name in changed:
            done = apply(name, sample.model)
            check(done.model)
            outputs = [value.name for value in done.model.graph.outputs]
            assert (outputs[: len(names)] if name in ("stats", "expose") else outputs) == names
            assert [done.values[output] for output in names] == names
            after = values_of(done.model, sample.feeds)
            assert_same_bits(
                [before[old] for old in done.values], [after[new] for new in done.values.values()]
            )
            changed[name] += bool(done.changed)

    holds()
    assert min(changed.values()) >= 20, changed


def test_a_legalized_graph_on_modulo_equals_the_original_on_numpy():
    misread = []

    @seeded(200)
    @given(samples())
    def holds(sample):
        done = apply("legalize", sample.model)
        before, after = values_of(*sample), values_of(done.model, sample.feeds, "modulo")
        assert done.values.keys() == before.keys()
        assert_same_bits(list(before.values()), [after[done.values[name]] for name in before])
        raw = values_of(*sample, "modulo")
        misread.append(any(not np.array_equal(raw[n], before[n], equal_nan=True) for n in before))

    holds()
    assert sum(misread) >= 10


@seeded(100)
@given(samples())
def test_print_then_parse_is_the_identity(sample):
    parsed = ONNX_TEXT.parse(sample.text)
    assert not parsed.problems
    assert to_proto(parsed.models[0]) == to_proto(sample.model)
    assert print_model(from_proto(onnx.parser.parse_model(sample.text))) == sample.text


@pytest.mark.parametrize("name", ["f16", "bf16"])
@seeded(50)
@given(sample=samples(dtypes.FLOAT))
def test_halving_gives_a_valid_graph_of_the_narrow_type(name, sample):
    model = apply(name, sample.model).model
    check(model)
    narrow = dtypes.to_numpy(dtypes.PRECISIONS[name])
    expected = [(output.shape, narrow) for output in outputs_of(*sample)]
    assert [(output.shape, output.dtype) for output in outputs_of(model, sample.feeds)] == expected
