"""`check --format html`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

import htpy as h
from markupsafe import Markup

from nanlint_server.lint.report import Report
from nanlint_server.reports.baseline_text import baseline_line, gone_lines
from nanlint_server.reports.check_result import CheckResult, RenderedFile
from nanlint_server.reports.half_summary import proven_text, unproven_text
from nanlint_server.reports.ordering import SEVERITIES
from nanlint_server.reports.pages.document import Tone, bullets, document, titled
from nanlint_server.reports.pages.findings import FindingList, patterns_of
from nanlint_server.reports.summary import gaps_of, still_unproven, verdict_text
from nanlint_server.reports.tally import tally_of
from nanlint_server.reports.terminal import Paint
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.model import Settings
from nanlint_server.words import counted, listed


class _FilePart(NamedTuple):
    name: str
    html: str
    counts: tuple[int, ...]  # by severity
    assumed: list[str]
    hidden: list[str]
    may_hide_a_fault: bool


def render_file(name: str, report: Report, stream: TextIO | None = None) -> RenderedFile:
    findings = FindingList(name, report)
    entries = [findings.entry(pattern) for pattern in patterns_of(report.findings)]
    if unlisted := report.unlisted.total():
        entries.append(
            h.p(".dim")[f"{counted(unlisted, 'more finding is', 'more findings are')} not listed."]
        )
    found = [finding.severity for finding in report.findings]
    counts = tuple(found.count(each) + report.unlisted[each] for each in SEVERITIES)
    html = str(findings.spots.section(entries)) if entries else ""
    rules_off = map(RULES.__getitem__, report.rules_off)
    may_hide = bool(report.silenced) or any(
        rule.severity == "error" and not rule.structural for rule in rules_off
    )
    return RenderedFile(
        data=_FilePart(name, html, counts, [*_assumptions(report)], [*_hidden(report)], may_hide)
    )


def write_check_html(result: CheckResult, stream: TextIO) -> None:
    stream.write(page(result))


def page_of_file(name: str, report: Report) -> str:
    return page(CheckResult([render_file(name, report)], [], tally_of(name, report), "", False, Settings()))


def page(result: CheckResult) -> str:
    parts: list[_FilePart] = [file.data for file in result.files]
    names = list(dict.fromkeys([*(part.name for part in parts), *(name for name, _ in result.failures)]))
    tally = result.tally
    verdict = verdict_text(tally, Paint(None)) if tally.counts["files"] else "No file was checked."
    half = (
        unproven_text(tally.half, result.flags) if tally.unproven else tally.half and proven_text(tally.half)
    )
    failures = bullets(f"`{name}`: {message.removeprefix(f'{name}: ')}" for name, message in result.failures)
    return document(
        "check",
        names[0] if len(names) == 1 else counted(len(names), "file"),
        *_label(result, parts),
        verdict,
        h.div(".failures")[titled("Failed", failures)] if failures else None,
        titled("Fixed", bullets(_fixed(result))),
        [Markup(part.html) for part in parts] if len(names) == 1 else _files(parts),
        titled("Not shown", bullets(_of_files(parts, lambda part: "; ".join(part.hidden)))),
        titled("Baseline", bullets(_baseline(result))),
        titled("Half precision", bullets(half or ())),
        titled("Not analysed", bullets(gaps_of(tally))),
        titled("What this rests on", bullets(_basis(parts))),
    )


def _label(result: CheckResult, parts: list[_FilePart]) -> tuple[Tone, str]:
    tally = result.tally
    if tally.counts["error"]:
        return "bad", "Fault"
    if not (tally.finished and tally.counts["files"]):
        return "bad", "Incomplete"
    if tally.counts["warning"]:
        return "doubt", "Warning"
    if tally.counts["accepted"] or any(part.may_hide_a_fault for part in parts):
        return "doubt", "Hidden"
    return ("doubt", "Unproven") if tally.doubts else ("good", "Nothing found")


def _files(parts: list[_FilePart]) -> h.Node:
    """The worst first, and only that one open."""
    found = sorted((part for part in parts if part.html), key=lambda part: [not n for n in part.counts])
    entries = [
        h.details(".file", open=part is found[0])[
            h.summary[
                h.code[part.name],
                h.span(".tags")[
                    [
                        h.span(class_=severity)[h.span(".severity")[counted(count, severity)]]
                        for severity, count in zip(SEVERITIES, part.counts, strict=True)
                        if count
                    ]
                ],
            ],
            Markup(part.html),
        ]
        for part in found
    ]
    return [entries, titled("No findings in", bullets(f"`{part.name}`" for part in parts if not part.html))]


def _fixed(result: CheckResult) -> Iterator[str]:
    counts = result.tally.counts
    if counts["fixes"]:
        fixes = f"{counted(counts['fixes'], 'finding')} in {counted(counts['fixed files'], 'file')}"
        yield f"{fixes}; this page shows what is left"
    if result.fixing and result.unsafe:
        doubts = still_unproven(result.tally, Paint(None), would=False)[1:]
        yield from (f"not proven: {doubt.strip()}" for doubt in doubts)


def _baseline(result: CheckResult) -> Iterator[str]:
    if result.baseline:
        yield baseline_line(result.baseline)
        yield from gone_lines(result.baseline)


def _assumptions(report: Report) -> Iterator[str]:
    for analysis in report.analyses[:1]:
        inputs = {value.public_name for value in analysis.model.graph.inputs}
        for name, (low, high) in analysis.assumptions.ranges.items():
            if name in inputs:
                yield f"`{name}` is within {number_text(low)} to {number_text(high)}"
        if analysis.assumptions.precision:
            yield f"float32 is treated as {report.parsed.syntax.spell_dtype(analysis.assumptions.precision)}"
        if analysis.assumptions.half_sums and report.has_half:
            yield f"a float16 op sums in float16, since {analysis.assumptions.half_sums}"
    if report.has_target or report.wants_target:
        names = listed([f"`{target.name}`" for target in report.targets], 6)
        yield f"it will run on {names}" + ", since no target is set" * report.wants_target


def _basis(parts: list[_FilePart]) -> Iterator[str]:
    if not parts:
        return
    yield "the graph was analysed, not run, and its inputs are taken to be finite"
    yield from _of_files(parts, lambda part: listed(part.assumed, 12))
    yield "a NaN or Inf that only some inputs cause may go unreported; probe searches for such inputs"


def _hidden(report: Report) -> Iterator[str]:
    if report.silenced:
        yield f"{counted(report.silenced, 'finding is', 'findings are')} under an `ignore` comment or setting"
    if report.rules_off:
        yield f"turned off: {listed([f'`{rule}`' for rule in report.rules_off], 6)}"


def _of_files(parts: list[_FilePart], words_of: Callable[[_FilePart], str]) -> Iterator[str]:
    for part in parts:
        if words := words_of(part):
            yield f"in `{part.name}`, {words}" if len(parts) > 1 else words
