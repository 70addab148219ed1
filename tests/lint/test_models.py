"""Real exported models, healthy and broken."""

import json
from functools import cache
from pathlib import Path

import onnx
import pytest
from support.files import HEALTHY_MODELS, model_path, shared
from support.linting import line_of, lint

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

every_model = pytest.mark.parametrize("name", HEALTHY_MODELS)


@cache
def report_of(name):
    return lint(model_path(name).read_text())


def serious(report):
    return [f for f in report.findings if f.severity != "hint" and f.rule != "broadcast-needs-expand"]


@every_model
def test_a_healthy_model_gets_no_error_and_no_nan_warning(name):
    report = report_of(name)
    assert (serious(report), report.unknown_ops, report.undecided_broadcasts) == ([], {}, 0)


def test_warnings_against_the_shapes_that_onnxruntime_produced():
    for name, truth in json.loads(Path(shared("models/broadcast_truth.json")).read_text()).items():
        warned = {
            f.value
            for f in report_of(name).findings
            if f.rule.startswith("broadcast") and f.severity == "warning"
        }
        assert warned & {*truth["wrong"], *truth["right"]} == set(truth["wrong"]), name


@every_model
def test_fixing_leaves_no_broadcast_warning(name):
    after = fix_text(model_path(name).read_text(), ONNX_TEXT, Settings(), unsafe=False)
    onnx.shape_inference.infer_shapes(onnx.parser.parse_model(after.text), strict_mode=True)
    assert [finding for finding in after.report.findings if finding.severity != "hint"] == []


def test_the_mask_of_naive_half_precision_is_the_one_error():
    report = report_of("broken/minilm_l6_naive_fp16")
    (error,) = [finding for finding in report.findings if finding.severity == "error"]
    assert (error.rule, line_of(report, error)) == ("always-non-finite", 16)
    assert 15 in [line_of(report, step) for step in error.path]


def test_half_precision_is_foreseen_before_the_conversion():
    report = lint(model_path("minilm_l6_hub").read_text(), precision="f16")
    assert [line_of(report, f) for f in report.findings if f.rule == "precision-overflow"] == [15]
    assert "error" not in [finding.severity for finding in report.findings]
