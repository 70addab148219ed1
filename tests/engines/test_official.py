"""The `numpy` engine on ONNX's own node tests. docs/measurements.md lists those that it fails."""

import re
from fnmatch import fnmatchcase

import numpy as np
import onnx
import pytest
from support.files import ROOT
from support.official import official_cases
from support.running import by_onnxruntime

from nanlint_server.engines.base import RunError
from nanlint_server.engines.registry import get_engine
from nanlint_server.formats.onnx_binary.proto import from_proto


def agrees(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            agrees(*pair, case) for pair in zip(actual, expected, strict=True)
        )
    if expected is None or actual is None:
        return actual is expected
    if expected.dtype.kind in "OU":
        return actual.tolist() == expected.tolist()
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "iub":
        return np.array_equal(actual, expected)
    # ONNX's own runner allows two units in the last place of a bfloat16.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    wide = complex if expected.dtype.kind == "c" else float
    return np.allclose(actual.astype(wide), expected.astype(wide), rtol, case.atol, equal_nan=True)


def run(case):
    model = from_proto(case.model)
    feeds = {value.name: given for value, given in zip(model.graph.inputs, case.inputs, strict=False)}
    return get_engine("numpy").run(model, feeds)


def passes(case):
    try:
        return agrees(run(case), case.outputs, case)
    except RunError:
        return False


@pytest.fixture(scope="module")
def failed():
    return [case.name for case in official_cases() if not passes(case)]


def test_at_least_95_percent_pass(failed):
    assert len(official_cases()) > 2000
    assert len(failed) <= 0.05 * len(official_cases())


def test_the_docs_list_exactly_the_failures(failed):
    page = (ROOT / "docs" / "measurements.md").read_text()
    listed = {
        name: int(count) for name, count in re.findall(r"^\| `(test_\S+)` \| (\d+) \|", page, re.MULTILINE)
    }
    assert [name for name in failed if not any(fnmatchcase(name, pattern) for pattern in listed)] == []
    found = {pattern: sum(fnmatchcase(name, pattern) for name in failed) for pattern in listed}
    assert found == listed
    total = len(official_cases())
    if f"onnx {onnx.__version__}" in page:
        assert f"{total - sum(listed.values()):,} of the {total:,}" in page


def test_onnxruntime_sides_with_us_on_the_average_pool_case():
    name = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    case = next(case for case in official_cases() if case.name == name)
    (expected,) = by_onnxruntime(onnx.printer.to_text(case.model), {"x": case.inputs[0]})
    np.testing.assert_allclose(run(case)[0], expected, atol=1e-6)
