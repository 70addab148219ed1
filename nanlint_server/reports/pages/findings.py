"""The findings of one file: the worst first, repeats of a pattern as one, and a picture of each path."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import htpy as h

from nanlint_server.formats.syntax import Names
from nanlint_server.lint.binary_fixes import applies_to_binary
from nanlint_server.lint.report import Report
from nanlint_server.reports.excerpts import changed_lines
from nanlint_server.reports.finding_text import trimmed_edits
from nanlint_server.reports.ordering import BROADCAST_RULE, SEVERITIES
from nanlint_server.reports.pages.document import capitalised, prose
from nanlint_server.reports.pages.graph import graph_picture
from nanlint_server.reports.pages.route import route_of
from nanlint_server.reports.pages.source_map import SourceMap
from nanlint_server.reports.pages.spots import Spots, cut, link, marked_line, source_line
from nanlint_server.reports.python_lines import lines_on_path, other_uses
from nanlint_server.rules.findings import Finding
from nanlint_server.words import counted, plain

_PICTURES = 10  # in one file
_OPEN_FINDINGS = 3
_FIX_LINES = 8
_LONGEST_FIX_LINE = 400
# Their statement is not whole, or not the one that their value names.
_NEVER_DRAWN = {"syntax", "undefined-value", "redefined-value", "bad-setting", "not-analysed"}


def patterns_of(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The worst first. Among equals, those with a path lead, and broadcasts trail."""
    groups: dict[object, list[Finding]] = {}
    for index, finding in enumerate(findings):
        groups.setdefault((finding.severity, finding.rule, finding.group or index), []).append(finding)

    def rank(pattern: list[Finding]) -> tuple[int, bool, bool]:
        first = pattern[0]
        return SEVERITIES.index(first.severity), not first.path, first.rule == BROADCAST_RULE

    return sorted(groups.values(), key=rank)


class FindingList:
    def __init__(self, file: str, report: Report) -> None:
        self.file, self.report = file, report
        self.spots, self.source_map = Spots(), SourceMap(report.sources)
        self.count = self.pictures = 0

    @cached_property
    def names(self) -> Names:
        return Names(self.report.parsed.models)

    def entry(self, pattern: Sequence[Finding], more: h.Node = None) -> h.Node:
        """The first few are open, up to the first picture: a second would push the list out of sight."""
        first, *others = pattern
        is_open = first.severity != "hint" and self.count < _OPEN_FINDINGS and not self.pictures
        self.count += 1
        spot, line = self._spot(first), self.report.parsed.line_number(first.span)
        summary = h.summary[
            h.span(".message")[prose(capitalised(first.message))],
            h.span(".tags")[
                h.span(".severity")[first.severity],
                h.span[first.rule],
                h.span[f"line {line}"] if line else None,
                h.span(".repeats")[f"and {len(others):,} more like it"] if others else None,
            ],
        ]
        picture = self._picture(first)
        if first.span:
            place = source_line(spot, line, marked_line(self.report.parsed, first.span))
        else:
            place = h.p["At ", prose(first.where)] if first.where else None
        repeats = [[link(self._spot(each), self._place(each)), " "] for each in others]
        return h.details(class_=f"finding {first.severity}", open=is_open)[
            summary,
            self._python(first),
            picture,
            place,
            h.p[h.b["Help: "], prose(first.hint)] if first.hint else None,
            list(self._fix(first)),
            more,
            h.p(".places")[h.b[f"The same at {counted(len(others), 'more place')}: "], repeats]
            if others
            else None,
        ]

    def _picture(self, finding: Finding) -> h.Node:
        is_wanted = finding.path or (finding.severity == "error" and finding.rule not in _NEVER_DRAWN)
        if not is_wanted or (finding.severity == "hint" and len(finding.path) < 2):
            return None
        if self.pictures == _PICTURES:
            return h.p(".dim")[f"Only the first {_PICTURES} findings of a file are drawn."]
        route = route_of(self.report, finding)
        if route is None or len(route.way) + len(route.causes) + len(route.operands) < 2:
            return None
        self.pictures += 1
        return graph_picture(route, self.file, self.source_map, self.spots)

    def _python(self, finding: Finding) -> h.Node:
        uses = self.report.sources.uses(finding)
        source = uses[0].source
        on_path = lines_on_path(self.report.sources, finding.path, source)
        return [
            self.spots.python_source(source, self.file),
            [h.p(".dim")[capitalised(row)] for row in other_uses(uses, self.file)],
            [
                self.spots.python_line(
                    frame, self.file, ": ", h.code[plain(cut(step.value, 120))], " ", prose(step.note)
                )
                for step, frame in on_path
            ],
        ]

    def _place(self, finding: Finding) -> str:
        return (
            f"line {line}"
            if (line := self.report.parsed.line_number(finding.span))
            else cut(finding.value, 120)
        )

    def _spot(self, finding: Finding) -> int:
        title, facts = finding.value or finding.rule, [finding.message, finding.where]
        if finding.span is None:
            return self.spots.at(
                self.file, self.report.sources, self.source_map.site(finding.value), title, facts
            )
        code = "".join(marked_line(self.report.parsed, finding.span))
        return self.spots.add(title, facts, self.file, self.report.parsed.line_number(finding.span), code)

    def _fix(self, finding: Finding) -> Iterator[h.Node]:
        """Only the first few come with their lines, since working one out may take a walk of the graph."""
        parsed = self.report.parsed
        if parsed.syntax.is_binary or self.count > _PICTURES:
            fixes = filter(applies_to_binary if parsed.syntax.is_binary else None, finding.fixes)
            yield [h.p[h.b["Fix: "], prose(fix.title)] for fix in islice(fixes, 1)]
            return
        for fix in finding.fixes:
            if (edits := self.report.edits(fix, self.names)) is not None:
                changes = changed_lines(parsed.lines, list(trimmed_edits(parsed.text, edits)))
                rows = [
                    (h.del_ if sign == "-" else h.ins)[cut(text.expandtabs(1).strip(), _LONGEST_FIX_LINE)]
                    for sign, _, text, _ in islice(changes, _FIX_LINES)
                ]
                left = sum(1 for _ in changes)
                yield h.p[h.b["Fix: "], prose(fix.title)]
                yield h.div(".diff")[
                    rows, h.span(".dim")[f"and {counted(left, 'more line')}"] if left else None
                ]
                return
