"""The analysis against ONNX's own node tests."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from support.linting import lint
from support.official import official_cases
from support.soundness import contradiction

from nanlint_server.analysis.walk import analyze
from nanlint_server.formats.onnx_binary.proto import from_proto
from nanlint_server.ir import dtypes


def is_finite(arrays):
    flat = [item for array in arrays for item in (array if isinstance(array, list) else [array])]
    floats = [a for a in flat if a is not None and dtypes.from_numpy(a.dtype) in dtypes.FLOATS]
    return all(np.isfinite(array.astype(np.float64)).all() for array in floats)


def undeclared(case):
    """The model without its output types, so that only inference can give them."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for output in model.graph.output:
        output.ClearField("type")
    del model.graph.value_info[:]
    return model


def with_constant_inputs(case):
    model = undeclared(case)
    for value, array in zip(model.graph.input, case.inputs, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    del model.graph.input[:]
    return model


def contradictions(case, model):
    facts = analyze(from_proto(model)).root.facts
    for output, array in zip(model.graph.output, case.outputs, strict=True):
        fact = facts[output.name]
        if isinstance(array, np.ndarray):
            # A half float may differ by one step between two ways of rounding.
            rtol = max(case.rtol, 2 * dtypes.FLOATS[fact.dtype].epsilon if fact.dtype in (10, 16) else 0)
            yield fact, contradiction(fact, array, rtol=rtol, atol=case.atol)


def reference_misses_too(case):
    """A few cases spell an op out in primitives, yet expect the digits of the op itself."""
    feeds = dict(zip((value.name for value in case.model.graph.input), case.inputs, strict=True))
    return not np.allclose(
        ReferenceEvaluator(case.model).run(None, feeds)[0], case.outputs[0], case.rtol, case.atol
    )


def test_no_error_where_the_expected_outputs_are_finite():
    wrong = {}
    for case in official_cases():
        errors = [f for f in lint(onnx.printer.to_text(case.model)).findings if f.severity == "error"]
        if errors and (is_finite(case.outputs) or any("non-finite" not in error.rule for error in errors)):
            wrong[case.name] = errors[0].message
    assert wrong == {}
    assert len(official_cases()) > 2000


def test_no_shape_or_bound_contradicts_an_expected_output():
    wrong, shaped, total = {}, 0, 0
    for case in official_cases():
        for fact, fault in contradictions(case, undeclared(case)):
            # All but types and shapes rests on finite inputs.
            if fault and (is_finite(case.inputs) or fault.startswith(("dtype", "shape"))):
                wrong[case.name] = f"{fault} against {fact}"
            shaped, total = shaped + (fact.shape is not None), total + 1
    print(f"{shaped} of {total} outputs have a rank")
    assert wrong == {}
    assert shaped > 0.9 * total


def test_every_folded_value_matches_the_expected_output():
    wrong, folded, total = {}, 0, 0
    for case in official_cases():
        if all(isinstance(array, np.ndarray) for array in case.inputs):
            for fact, fault in contradictions(case, with_constant_inputs(case)):
                if fault and not reference_misses_too(case):
                    wrong[case.name] = f"{fault} against {fact}"
                folded, total = folded + fact.is_constant, total + 1
    print(f"{folded} of {total} outputs are folded")
    assert wrong == {}
    assert folded > 0.8 * total
