"""Transforms on ONNX's own node tests, whose expected outputs nobody here wrote."""

import numpy as np
import pytest
from support.official import official_cases
from support.transformed import check, ops_of, outputs_of

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.ops.registry import find_entry
from nanlint_server.ops.schemas import latest_opset
from nanlint_server.transforms import apply


def single_op_cases(wanted):
    for case in official_cases():
        if len(case.model.graph.node) == 1 and wanted(case.model.graph.node[0].op_type):
            yield case, from_proto(case.model)


def assert_gives_expected_outputs(case, model, engine):
    feeds = {value.name: array for value, array in zip(model.graph.inputs, case.inputs, strict=False)}
    for actual, expected in zip(outputs_of(model, feeds, engine), case.outputs, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case.name
        if actual.dtype == object:
            assert actual.tolist() == expected.tolist(), case.name
            continue
        slack = {"float16": 2e-3, "bfloat16": 2e-2}.get(actual.dtype.name, 1e-6)
        wide = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(*wide, rtol=case.rtol, atol=max(case.atol, slack), err_msg=case.name)


def test_decompose_leaves_only_primitives():
    def is_composite(op):
        return op.endswith(("Softmax", "Normalization")) or op == "Attention"

    cases = [pair for pair in single_op_cases(is_composite) if "training" not in pair[0].name]
    assert len(cases) > 120
    for case, model in cases:
        result = apply("decompose", model).model
        check(result)
        assert not any(map(is_composite, ops_of(result))), case.name
        assert_gives_expected_outputs(case, result, "numpy")


def test_legalized_ops_give_the_expected_outputs_on_modulo():
    cases = list(single_op_cases(lambda op: find_entry("", op, latest_opset()).broadcast))
    assert len(cases) > 150
    for case, model in cases:
        result = apply("legalize", model).model
        check(result)
        assert_gives_expected_outputs(case, result, "modulo")


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_every_op_is_still_valid_when_halved(name):
    cases = {model.graph.nodes[0].op: model for _, model in single_op_cases(lambda _: True)}
    assert len(cases) > 180
    for op, model in cases.items():
        result = apply(name, model).model
        check(result)
        declared = [value.type for value in (*result.graph.inputs, *result.graph.outputs)]
        assert not any(type.kind == "tensor" and type.dtype == 1 for type in declared), op


def test_a_model_that_onnx_would_convert_wrongly_is_refused():
    case = next(case for case in official_cases() if case.name == "test_scan_sum")
    with pytest.raises(NanlintError, match="batch axis of `Scan`"):
        apply("f16", from_proto(case.model))
