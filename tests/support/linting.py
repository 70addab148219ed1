"""Graph text in, findings out."""

import re
from textwrap import dedent

import numpy as np
import onnx
import onnxruntime

from nanlint_server.formats.files import sniff
from nanlint_server.ir.source import apply_edits
from nanlint_server.lint.linter import Linter
from nanlint_server.settings.model import Settings

HEADER = '<ir_version: 10, opset_import: ["" : {opset}]>'
_MARK = re.compile(r"(?:#|//) expect(-next)?: (.*)")


def complete(text, opset=21):
    """The text with a header, on its first line so that no line number changes."""
    text = dedent(text)
    return text if "ir_version" in text or "graph @" in text else f"{HEADER.format(opset=opset)} {text}"


def lint(text, opset=21, **settings):
    text = complete(text, opset)
    return Linter().lint(text, sniff(text), Settings(**settings))


def line_of(report, finding):
    return report.parsed.lines.line_of(finding.span.start) + 1


def marks(text):
    """The (line, mark) pairs of `# expect: RULE, RULE` and `// expect-next: RULE` comments."""
    return sorted(
        (number + bool(found[1]), mark.strip())
        for number, line in enumerate(text.split("\n"), 1)
        if (found := _MARK.search(line))
        for mark in found[2].split(",")
    )


def check(text, opset=21, **settings):
    """Fails on a missing finding and on an unexpected one.

    A mark is a rule's name, after `warning` for one that is usually an error. Hints count only where
    the text has a `hint RULE` mark for that rule, and broadcast warnings only where it marks one.
    """
    report = lint(text, opset, **settings)
    expected = marks(report.parsed.text)
    wanted = {mark for _, mark in expected}
    found = []
    for finding in report.findings:
        lowered = finding.severity == "hint" or (
            finding.severity == "warning" and "non-finite" in finding.rule
        )
        mark = f"{finding.severity} {finding.rule}" if lowered else finding.rule
        if mark in wanted or not (finding.severity == "hint" or mark == "broadcast-needs-expand"):
            found.append((line_of(report, finding), mark))
    assert sorted(found) == expected, [finding.message for finding in report.findings]
    return report


def fixed(report, finding, choice=0):
    """The text after one fix, once ONNX's full checker has accepted it."""
    text = apply_edits(report.parsed.text, report.edits(finding.fixes[choice]))
    if report.parsed.syntax.name == "onnx":
        onnx.checker.check_model(onnx.parser.parse_model(text), full_check=True)
    return text


def _ones(tensor):
    return np.ones(
        [dim.dim_value or 2 for dim in tensor.shape.dim],
        onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
    )


def refused_by_onnx(text):
    """Whether ONNX's parser or full checker, or onnxruntime, refuses a model."""
    try:
        model = onnx.parser.parse_model(text)
        onnx.checker.check_model(model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run(None, {value.name: _ones(value.type.tensor_type) for value in model.graph.input})
    except Exception:
        return True
    return False
