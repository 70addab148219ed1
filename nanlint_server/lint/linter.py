"""Lints one document. The server, the command line and the Python API all come through here."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from nanlint_server import limits
from nanlint_server.analysis.memo import Memo
from nanlint_server.analysis.result import Assumptions
from nanlint_server.analysis.walk import analyze
from nanlint_server.formats.syntax import Parsed, Syntax
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ir.recent import Recent
from nanlint_server.ir.source import Span
from nanlint_server.ir.types import Loader
from nanlint_server.lint.comments import read_comments
from nanlint_server.lint.ignores import unignored
from nanlint_server.lint.kept_hints import with_rounding_hints
from nanlint_server.lint.report import Report
from nanlint_server.ops.events import Skipped
from nanlint_server.rules.broadcast_needs_expand import holding_back
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.registry import RULES
from nanlint_server.rules.review import Review
from nanlint_server.rules.syntax import from_reader
from nanlint_server.settings.model import Settings

Stop = Callable[[], bool] | None

RANK = {"error": 0, "warning": 1, "hint": 2}
_KIND = attrgetter("rule", "severity")


class Linter:
    """Remembers the last text and its analysis, so that the next edit costs little."""

    def __init__(self) -> None:
        self._parsed: Parsed | None = None
        self._memo = Memo()
        self._memory: Recent[Any] = Recent()

    def lint(
        self, text: str, syntax: Syntax, settings: Settings, weights: Loader = None, stop: Stop = None
    ) -> Report:
        previous = self._parsed if self._parsed and self._parsed.syntax is syntax else None
        self._parsed = previous if previous and previous.text == text else syntax.parse(text, previous)
        return self.lint_parsed(self._parsed, settings, weights, stop)

    def lint_parsed(
        self, parsed: Parsed, settings: Settings, weights: Loader = None, stop: Stop = None
    ) -> Report:
        comments = read_comments(parsed, settings)
        settings = settings.merged(comments.settings)
        precision = dtypes.PRECISIONS.get(settings.precision, 0)
        assumptions = Assumptions(
            settings.ranges, precision, weights, comments.keep(settings.keep), settings.half_sums
        )
        report = Report(
            parsed, tuple(analyze(model, assumptions, self._memo, stop) for model in parsed.models), []
        )
        report.targets, report.has_target = settings.chosen_targets, bool(settings.target)
        findings = [*from_reader(parsed), *comments.findings]
        self._memory.next_edit()
        for analysis in report.analyses:
            review = Review(parsed, analysis, self._memory, report.targets)
            found = _run_rules(review, settings)
            findings += with_rounding_hints(found, review) if analysis.kept else found
            _count(report, review)
        shown: list[Finding] = []
        silenced: list[Finding] = []
        for finding in findings:
            left = unignored(finding, report, settings) if settings.ignores else finding
            if left and not (comments.ignored and comments.silences(finding)):
                shown.append(left)
            else:
                silenced.append(finding)
        report.findings = sorted(_chosen(shown, settings), key=lambda f: f.span or (0, 0))
        if report.has_target:
            report.findings = holding_back(report.findings)
        report.ignored = list(_chosen(silenced, settings))
        report.rules_off = tuple(
            name for name, rule in RULES.items() if not settings.severity_of(name, rule.severity)
        )
        cap(report)
        return report


def _run_rules(review: Review, settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    for rule in RULES.values():
        if rule.check and settings.severity_of(rule.name, rule.severity):
            try:
                findings.extend(rule.check(review))
            except Exception as error:
                span = review.analysis.model.graph.name_span
                findings.append(
                    Finding(
                        "not-analysed", "error", span, "", internal_error(f"the rule `{rule.name}`", error)
                    )
                )
    return findings


def _chosen(findings: Iterable[Finding], settings: Settings) -> Iterator[Finding]:
    """The findings that the settings keep. One that several calls of a function give is kept at its worst."""
    worst: dict[tuple[str, Span | None, str, str], Finding] = {}
    for finding in findings:
        key = (
            finding.rule,
            finding.span,
            finding.where,
            finding.value if finding.statement or finding.where else finding.message,
        )
        if key not in worst or RANK[finding.severity] < RANK[worst[key].severity]:
            worst[key] = finding
    severities = {kind: settings.severity_of(*kind) for kind in set(map(_KIND, worst.values()))}
    for finding in worst.values():
        severity = severities[_KIND(finding)]
        if severity:
            yield finding if severity == finding.severity else finding._replace(severity=severity)


def cap(report: Report) -> None:
    """Keeps the most severe findings up to the limit. Past it, one for each rule counts the rest."""
    findings = report.uncapped = report.findings
    report.unlisted = Counter()
    if len(findings) <= limits.FINDINGS:
        return
    order = sorted(range(len(findings)), key=lambda index: RANK[findings[index].severity])
    counts = Counter(findings[index].rule for index in order[limits.FINDINGS :])
    kept = {index: findings[index] for index in order[: limits.FINDINGS]}
    for index in order[limits.FINDINGS :]:
        finding = findings[index]
        if count := counts.pop(finding.rule, 0):
            note = f"{count - 1:,} more of this rule are past the limit of {limits.FINDINGS:,} findings"
            kept[index] = (
                finding._replace(message=f"{finding.message}; {note}", group="") if count > 1 else finding
            )
        else:
            report.unlisted[finding.severity] += 1
    report.findings = [kept[index] for index in sorted(kept)]


def _count(report: Report, review: Review) -> None:
    """Adds what was not analysed. A statement counts once, however often its function is called."""
    for item, (what, name) in {site.item: event for _, site, _, event in review.events(Skipped)}.items():
        if what == "op" and not (isinstance(item, Node) and item.lowering and item.lowering.is_faulty):
            report.unknown_ops[name] = report.unknown_ops.get(name, 0) + 1
        report.missing_weights += what == "weights"
        report.unfolded += what == "fold"
    report.undecided_broadcasts += len(
        {scope.graph.nodes[index] for scope, index, judgement in review.broadcasts if judgement.is_undecided}
    )
