"""Random graphs with random statements kept."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.random_graphs import samples, seeded
from support.soundness import contradiction

from nanlint_server.analysis.keep import Keep
from nanlint_server.analysis.result import Assumptions
from nanlint_server.analysis.walk import analyze
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.ir import dtypes
from nanlint_server.transforms import apply
from nanlint_server.transforms.keep_marks import marked


@pytest.mark.parametrize("name", dtypes.PRECISIONS)
def test_the_analysis_the_engine_and_the_transform_agree(name):
    half, mixed = dtypes.PRECISIONS[name], []

    @seeded(100)
    @given(samples(dtypes.FLOAT, finite_inputs=True), st.randoms(use_true_random=False))
    def holds(sample, generator):
        model, graph = sample.model, sample.model.graph
        names = [*sample.feeds, *graph.initializers, *(node.value for node in graph.nodes)]
        keep = Keep(tuple(each for each in names if generator.random() < 0.4))
        feeds = {each: np.clip(x, -6e4, 6e4) for each, x in sample.feeds.items()}
        analysis = analyze(model, Assumptions(precision=half, keep=keep))
        transformed = apply(name, marked(model, keep)).model
        onnx.checker.check_model(to_proto(transformed), full_check=True)
        engine = NumpyEngine({dtypes.FLOAT: half}, kept=analysis.kept)
        ours = {step.node.value: step.results[0] for step in engine.trace(model, feeds)}
        theirs = {step.node.value: step.results[0] for step in NumpyEngine().trace(transformed, feeds)}
        mixed.append(len({array.dtype for array in ours.values()} - {np.dtype(bool)}) > 1)
        for value, array in ours.items():
            assert array.dtype == theirs[value].dtype
            np.testing.assert_array_equal(array.astype(float), theirs[value].astype(float), value)
            known = analysis.root.fact(value)
            assert contradiction(known, array.astype(dtypes.to_numpy(known.dtype))) is None, value

    holds()
    assert sum(mixed) > 20
