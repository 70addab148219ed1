"""What a report claims, read from its findings as a person would read them."""

import re
from typing import NamedTuple

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.linter import Linter
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.model import Settings

_FAULT_RULES = ("non-finite-literal", "non-finite-fold", "always-non-finite")
_EVERYWHERE = re.compile(r"\(every element\)|\(all [\d,]+ elements\)")
_SOME = re.compile(r"\((\d+) of [\d,]+ elements\)")
_OUTPUT = re.compile(r"reaches the output `(\w+)`|`(\w+)` is an output")


class Fault(NamedTuple):
    """A NaN or Inf that is reported."""

    culprit: str
    severity: str
    output: str  # the one that an error names
    is_dropped: bool
    is_inf_literal: bool
    has_runtime_operand: bool
    is_everywhere: bool
    count: int  # of the elements that it spoils where it is born, or 0 if that is not said
    message: str


class Claims(NamedTuple):
    faults: list
    refusals: list  # the messages of the structural errors
    crashes: list
    is_clean: bool  # of errors and warnings on NaN and Inf
    fixes: set  # the safety of each fix that would be applied in bulk


def _fault(finding):
    named, is_literal = _OUTPUT.search(finding.message), finding.rule == "non-finite-literal"
    return Fault(
        finding.value,
        finding.severity,
        named[1] or named[2] if named else "",
        finding.severity == "hint" and "it reaches no output" in finding.message,
        is_literal and "NaN" not in finding.message.partition(";")[0],
        finding.rule == "always-non-finite",
        bool(_EVERYWHERE.search(finding.message)),
        int(counted[1]) if (counted := _SOME.search(finding.message)) else 0,
        f"{finding.rule} on `{finding.value}`: {finding.message}",
    )


def claims_in(report):
    findings = report.findings
    faults = [_fault(finding) for finding in findings if finding.rule in _FAULT_RULES]
    errors = [finding for finding in findings if finding.severity == "error"]
    return Claims(
        faults,
        [f"{finding.rule}: {finding.message}" for finding in errors if RULES[finding.rule].structural],
        [finding.message for finding in findings if finding.rule == "not-analysed"],
        all(fault.severity == "hint" for fault in faults),
        {
            fix.safety
            for finding in findings
            for fix in finding.fixes
            if fix.safety == "safe" or (fix.safety == "unsafe" and finding.severity != "hint")
        },
    )


def linted(text):
    return Linter().lint(text, ONNX_TEXT, Settings())
