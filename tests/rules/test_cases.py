"""The cases modelled on public bug reports: their marks, and every fix that they offer."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support.files import CASES
from support.linting import fixed, line_of, lint, marks

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

every_case = pytest.mark.parametrize("path", sorted(CASES.glob("*.onnxtxt")), ids=lambda path: path.stem)


@every_case
def test_a_case_gets_exactly_its_marks(path):
    report = lint(path.read_text())
    expected = [mark for mark in marks(report.parsed.text) if mark[1] != "reachable-non-finite"]
    unmarked = {"broadcast-needs-expand"} - {rule for _, rule in expected}
    found = [
        (line_of(report, f), f.rule)
        for f in report.findings
        if f.severity != "hint" and f.rule not in unmarked
    ]
    assert found == expected
    errors = [finding.rule for finding in report.findings if finding.severity == "error"]
    assert errors == [rule for _, rule in expected if "non-finite" in rule or "mismatch" in rule]


@every_case
def test_each_fix_passes_the_checker_and_clears_its_finding(path):
    report = lint(path.read_text())
    for finding in report.findings:
        is_nan_weight = path.stem in ("stem_conv_nan_filter", "pruned_channel_quant_scale")
        if finding.severity != "hint":
            assert bool(finding.fixes) != (is_nan_weight or finding.rule == "shape-mismatch")
        for choice, fix in enumerate(finding.fixes):
            after = lint(fixed(report, finding, choice))
            assert (finding.rule, finding.value) not in [(f.rule, f.value) for f in after.findings]
            assert ("changes the result" in fix.title) == (fix.safety == "unsafe")
            assert after.parsed.text.replace("# nanlint: keep", "").count("#") == report.parsed.text.count(
                "#"
            )


def run(text, batch):
    model = onnx.parser.parse_model(text)
    generator, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or batch for dim in tensor.shape.dim]
        feeds[value.name] = generator.uniform(0, 2, shape).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return [
        output.tobytes()
        for output in onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    ]


def with_named_batch(text):
    signature = next(line for line in text.split("\n") if "=>" in line)
    return text.replace(signature, signature.replace("[2,", "[batch,").replace("[1,", "[batch,"))


NEEDS_EXPAND = [
    path
    for path in sorted(CASES.glob("*.onnxtxt"))
    if any(
        f.rule == "broadcast-needs-expand" and f.severity == "warning"
        for f in lint(path.read_text()).findings
    )
]


@pytest.mark.parametrize("path", NEEDS_EXPAND, ids=lambda path: path.stem)
@pytest.mark.parametrize("prepare", [str, with_named_batch])
def test_safe_fixes_keep_every_bit_in_onnxruntime(path, prepare):
    text = prepare(path.read_text())
    after = fix_text(text, ONNX_TEXT, Settings(), unsafe=False)
    onnx.checker.check_model(onnx.parser.parse_model(after.text), full_check=True)
    assert after.count and "broadcast-needs-expand" not in [
        f.rule for f in after.report.findings if f.severity != "hint"
    ]
    for batch in (1, 3):
        assert run(after.text, batch) == run(text, batch)
