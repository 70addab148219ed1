"""Applies fixes in bulk, and writes the comments that silence a finding."""

import re
from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import NamedTuple

from nanlint_server.formats.drafts import finished
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.syntax import Names, Syntax
from nanlint_server.ir.repairs import Several
from nanlint_server.ir.source import Span, TextEdit, apply_edits, line_end, line_end_of, line_start
from nanlint_server.ir.types import Loader
from nanlint_server.lint.binary_fixes import add_text_fixes, applies_to_binary
from nanlint_server.lint.linter import Linter
from nanlint_server.lint.report import Report
from nanlint_server.ops.events import Refusal, Tolerated
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.model import Settings

# A fix can uncover another, and a file past the limit on findings needs several passes.
_PASSES = 50
_INDENT = re.compile(r"[ \t]*")


class FixedText(NamedTuple):
    text: str
    count: int  # type: ignore[assignment]
    report: Report  # of the fixed text
    unsafe: int = 0  # how many of the fixes change results


class _Chosen(NamedTuple):
    finding: Finding
    fix: Fix
    edits: list[TextEdit]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.finding.rule, self.finding.value, self.fix.title


def _statements(fix: Fix) -> set[int | None]:
    steps = fix.repair.steps(str) if isinstance(fix.repair, Several) else ()
    return {site.start for site in (fix.site, *fix.also, *(site for site, _ in steps)) if site}


def _allowed(finding: Finding, unsafe: bool) -> Iterator[Fix]:
    # A hint marks something harmless, which is no reason to change a result.
    allowed = ("safe", "unsafe") if unsafe and finding.severity != "hint" else ("safe",)
    return (fix for fix in finding.fixes if fix.safety in allowed)


def best_fix(finding: Finding, unsafe: bool) -> Fix | None:
    """The one that fixing in bulk tries first."""
    return next(_allowed(finding, unsafe), None)


def applicable_fixes(
    report: Report,
    unsafe: bool,
    refused: Container[object] = (),
    wanted: Callable[[Finding], bool] | None = None,
) -> list[_Chosen]:
    """The best fix of each finding, if it can be made together with those before it."""
    names, chosen = Names(report.parsed.models), []
    taken: list[Span] = []
    statements: set[int | None] = set()
    for finding in filter(wanted, report.findings):
        for fix in _allowed(finding, unsafe):
            if _Chosen(finding, fix, []).key in refused:
                continue
            if (starts := _statements(fix)) & statements:
                break
            if edits := report.edits(fix, names):
                if not any(_overlaps(taken, edit.span) for edit in edits):
                    chosen.append(_Chosen(finding, fix, edits))
                    statements |= starts
                    for edit in edits:
                        insort(taken, edit.span)
                break
    return chosen


def _overlaps(taken: list[Span], span: Span) -> bool:
    at = bisect_left(taken, span)
    return any(other.start < span.end and span.start < other.end for other in taken[max(at - 1, 0) : at + 1])


def fix_text(
    text: str, syntax: Syntax, settings: Settings, unsafe: bool, weights: Loader = None
) -> FixedText:
    lint = partial(Linter().lint, settings=settings, weights=weights)
    report = lint(text, syntax)
    last = deque(fix_passes(report, lint, unsafe), maxlen=1)
    fixed = last[0] if last else FixedText(text, 0, report)
    return fixed if fixed.report.parsed.syntax is syntax else fixed._replace(report=lint(fixed.text, syntax))


def fix_source(source: SourceFile, settings: Settings, unsafe: bool) -> tuple[SourceFile, FixedText]:
    """The file as it is to be, which is `source` if nothing is fixed. The report is on that file."""
    if not source.binary:
        fixed = fix_text(source.text, source.syntax, settings, unsafe, source.weights)
        return source.with_text(fixed.text), fixed
    from nanlint_server.formats.binary_text import editable, with_text

    linter = Linter()
    lint = partial(linter.lint_parsed, settings=settings, weights=source.weights)
    fixed = FixedText("", 0, lint(source.binary))
    add_text_fixes(fixed.report, source, settings, linter)
    # A binary that text cannot hold is no error as long as there is nothing to fix in it.
    if not any(applies_to_binary(fix) for each in fixed.report.findings for fix in _allowed(each, unsafe)):
        return source, fixed
    shown = editable(source)
    fixed = fix_text(shown.text, shown.syntax, settings, unsafe, source.weights)
    later = with_text(source, fixed.text)
    return later, fixed._replace(report=lint(later.parse()))


def fix_passes(
    report: Report,
    lint: Callable[[str, Syntax], Report],
    unsafe: bool,
    wanted: Callable[[Finding], bool] | None = None,
) -> Iterator[FixedText]:
    """The text after each pass that holds up when it is linted again. Its report is that of its draft."""
    applied, refused = list[_Chosen](), set[object]()
    drafts = report.parsed.syntax.for_drafts(report.parsed)

    def after(fixes: list[_Chosen]) -> Report:
        return lint(apply_edits(report.parsed.text, (edit for each in fixes for edit in each.edits)), drafts)

    for _ in range(_PASSES):
        if not (fixes := applicable_fixes(report, unsafe, refused, wanted)):
            break
        fixed = after(fixes)
        # Fixes that break the graph together take turns. One that does so alone gives way to the next.
        while len(fixes) > 1 and _breaks(report, fixed, fixes):
            fixed = after(fixes := fixes[: len(fixes) // 2])
        # A guard that does not clear its finding would be added again on every pass.
        if _breaks(report, fixed, fixes) or _fingerprint(fixed) == _fingerprint(report):
            refused.update(each.key for each in fixes)
        else:
            report, applied = fixed, applied + fixes
            changing = sum(each.fix.safety == "unsafe" for each in applied)
            yield FixedText(finished(report.parsed), len(applied), report, changing)


def _structural_faults(report: Report) -> Counter[str]:
    """By rule. They are read from the analysis, since settings and comments can hide their findings."""
    events = (event for scope in report.scopes if scope.taken for _, _, event in scope.events)
    # What onnxruntime tolerates counts too, since ONNX's checker does not.
    faults = (event.refusal if isinstance(event, Tolerated) else event for event in events)
    refusals = Counter(fault.rule for fault in faults if isinstance(fault, Refusal))
    return refusals + Counter(problem.rule for problem in report.parsed.problems)


def _breaks(before: Report, after: Report, fixes: list[_Chosen]) -> bool:
    """The mending of a structural error may bring to light the next one, which is not its doing."""
    uncovers = all(RULES[each.finding.rule].structural and each.finding.severity == "error" for each in fixes)
    return not uncovers and bool(_structural_faults(after) - _structural_faults(before))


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
