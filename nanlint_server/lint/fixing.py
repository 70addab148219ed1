"""Applies fixes in bulk, and writes the comments that silence a finding."""

import re
from bisect import bisect_left, insort
from typing import NamedTuple

from nanlint_server.formats.syntax import Names, Syntax
from nanlint_server.ir.source import Span, TextEdit, apply_edits, line_end, line_end_of, line_start
from nanlint_server.lint.linter import Linter, Weights
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.model import Settings

# A fix can uncover another, and a file past the limit on findings needs several passes.
_PASSES = 50
_INDENT = re.compile(r"[ \t]*")


class FixedText(NamedTuple):
    text: str
    count: int  # type: ignore[assignment]
    report: Report  # of the fixed text


def _applicable(report: Report, unsafe: bool) -> list[list[TextEdit]]:
    """The edits of each fix that can be made together with those before it."""
    names, chosen = Names(report.parsed.models), []
    taken: list[Span] = []
    statements: set[int | None] = set()
    for finding in report.findings:
        # A hint marks something harmless, which is no reason to change a result.
        allowed = ("safe", "unsafe") if unsafe and finding.severity != "hint" else ("safe",)
        for fix in (fix for fix in finding.fixes if fix.safety in allowed):
            starts = {site.start for site in (fix.site, *fix.also) if site}
            if starts & statements:
                break
            if edits := report.edits(fix, names):
                if not any(_overlaps(taken, edit.span) for edit in edits):
                    chosen.append(edits)
                    statements |= starts
                    for edit in edits:
                        insort(taken, edit.span)
                break
    return chosen


def _overlaps(taken: list[Span], span: Span) -> bool:
    at = bisect_left(taken, span)
    return any(other.start < span.end and span.start < other.end for other in taken[max(at - 1, 0) : at + 1])


def bulk_edits(report: Report, unsafe: bool) -> list[TextEdit]:
    """One pass of every safe fix, and with `unsafe` of those that change results too."""
    return [edit for edits in _applicable(report, unsafe) for edit in edits]


def fix_text(
    text: str, syntax: Syntax, settings: Settings, unsafe: bool, weights: Weights = None
) -> FixedText:
    linter, count = Linter(), 0
    report = linter.lint(text, syntax, settings, weights)
    for _ in range(_PASSES):
        fixes = _applicable(report, unsafe)
        fixed = apply_edits(text, (edit for edits in fixes for edit in edits))
        after = linter.lint(fixed, syntax, settings, weights) if fixed != text else None
        # A guard that does not clear its finding would be added again on every pass.
        if after is None or _fingerprint(after) == _fingerprint(report):
            break
        text, report, count = fixed, after, count + len(fixes)
    return FixedText(text, count, report)


def _fingerprint(report: Report) -> list[tuple[str, str, str]]:
    return sorted((finding.rule, finding.severity, finding.value) for finding in report.findings)


def suppression(report: Report, finding: Finding, whole_file: bool) -> TextEdit | None:
    parsed, place = report.parsed, finding.statement or finding.span
    text, comment = parsed.text, f"{parsed.syntax.comment} nanlint: "
    if place is None or finding.rule in ("syntax", "not-analysed"):
        return None
    if whole_file:
        start = int(text.startswith("\ufeff"))
        return TextEdit(Span(start, start), f"{comment}ignore-file {finding.rule}{line_end_of(text)}")
    start = line_start(text, place.start)
    indent = _INDENT.match(text, start, line_end(text, start))
    return TextEdit(
        Span(start, start), f"{indent[0] if indent else ''}{comment}ignore {finding.rule}{line_end_of(text)}"
    )
