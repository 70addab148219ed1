"""The fixes that the findings of a binary have, although it has no text to show them in."""

from collections.abc import Iterable
from contextlib import suppress

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.onnx_text.edits import fits_binary
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.repairs import Several
from nanlint_server.lint.files import UNFINISHED_RULES, lint_source
from nanlint_server.lint.linter import Linter
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.settings.model import Settings


def applies_to_binary(fix: Fix) -> bool:
    """Whether fixing in bulk can make this fix of a binary's finding."""
    if fix.safety == "guess":
        return False
    return fix.site is None or fits_binary(fix.repair, fix.opsets.get("", 0))


def by_title(fixes: Iterable[Fix]) -> tuple[Fix, ...]:
    """Fixes that were found in a binary's text, without their places in it."""
    return tuple(Fix(fix.title, fix.safety, None, Several(lambda _: ())) for fix in fixes)


def add_text_fixes(report: Report, source: SourceFile, settings: Settings, linter: Linter) -> None:
    """Some fixes, such as the sorting of nodes, are found only in text.

    That takes a second lint, so it is made only for a problem that has no fix yet. The `linter` that
    made the report does not scan the weights again.
    """
    weights = report.parsed.models[0].graph.initializers if report.parsed.models else {}

    def lacks_fix(finding: Finding) -> bool:
        weight = weights.get(finding.value) if finding.rule == "non-finite-literal" else None
        if weight and weight.size > limits.FOLD_ELEMENTS:
            return False  # no rule rewrites elements that were only scanned
        return not (finding.fixes or finding.severity == "hint" or finding.rule in UNFINISHED_RULES)

    if not any(map(lacks_fix, report.findings)):
        return
    from nanlint_server.formats.binary_text import editable

    with suppress(NanlintError):  # it has no text, and so no such fixes
        shown, names = lint_source(editable(source), settings, linter), Names(())
        in_text = {(each.rule, each.value): each.fixes for each in shown.findings}
        for index, finding in enumerate(report.findings):
            if lacks_fix(finding):
                fixes = in_text.get((finding.rule, finding.value), ())
                written = by_title(fix for fix in fixes if shown.edits(fix, names))
                report.findings[index] = finding._replace(fixes=written)
