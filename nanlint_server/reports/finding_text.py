"""The findings of one file, laid out for a person: the worst first, and repeats of a pattern as one."""

import textwrap
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import TextIO

from nanlint_server.advice import advice
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.source import Span, TextEdit
from nanlint_server.lint.binary_fixes import applies_to_binary
from nanlint_server.lint.line_diff import line_edits
from nanlint_server.lint.report import Report
from nanlint_server.lint.sources import PythonSource
from nanlint_server.reports.excerpts import changed_lines, excerpt
from nanlint_server.reports.ordering import BROADCAST_RULE, SEVERITIES
from nanlint_server.reports.python_lines import (
    found_line,
    line_text,
    lines_on_path,
    other_uses,
    place_text,
    source_rows,
)
from nanlint_server.reports.terminal import Paint, columns, printable, width_of
from nanlint_server.rules.findings import Finding, Fix, PathStep, Severity
from nanlint_server.rules.paths import key_steps
from nanlint_server.words import counted

# Of one rule's patterns in one file: how many are shown in full, and how many more get a row.
_ERRORS_IN_FULL = 10
_WARNINGS_IN_FULL = 3
_ROWS = {"error": 100, "warning": 8}
_LISTED_LINES = 8
_NAME_COLUMN = 44
_FIX_LINES = 8
_FIX_FOCUS = 16  # characters of a change that stay in view when its line is cut

Pattern = list[Finding]  # findings of one rule that share a `group`, such as one in each layer of a model


def findings_text(file: str, report: Report, stream: TextIO, fix_flags: bool = True) -> str:
    """Every finding of a report, laid out for `stream`. Each block ends in a blank line.

    With `fix_flags`, a safe fix names the flag of `check` that applies it.
    """
    layout = _FindingLayout(file, report, stream, fix_flags)
    return "".join("\n".join(block) + "\n\n" for block in layout.blocks())


def concise_line(file: str, report: Report, finding: Finding, stream: TextIO) -> str:
    """`file:line:column: severity[rule] message`, which editors and terminals make a link of."""
    paint = Paint(stream)
    place = printable(place_of(file, report, finding), stream)
    label = paint(f"{finding.severity}[{finding.rule}]", finding.severity)
    frame = report.sources.of_finding(finding).frame
    python = f" (from {place_text(frame, found_line(frame, file))})" if frame else ""
    return f"{paint(place, 'bold')}: {label} {printable(finding.message + python, stream)}"


def place_of(file: str, report: Report, finding: Finding) -> str:
    if finding.span is None:
        return f"{file}: {finding.where}" if finding.where else file
    line, column = report.parsed.lines.position(finding.span.start)
    return f"{file}:{line + 1}:{column + 1}"


def _patterns_by_rule(findings: Iterable[Finding]) -> list[list[Pattern]]:
    rules: dict[str, dict[str | int, Pattern]] = {}
    for index, finding in enumerate(findings):
        rules.setdefault(finding.rule, {}).setdefault(finding.group or index, []).append(finding)
    return [list(patterns.values()) for patterns in rules.values()]


class _FindingLayout:
    def __init__(self, file: str, report: Report, stream: TextIO, fix_flags: bool) -> None:
        self.file = file
        self.fix_flags = fix_flags
        self.report = report
        self.stream = stream
        self.paint = Paint(stream)
        self.width = columns(stream)

    @cached_property
    def names(self) -> Names:
        return Names(self.report.parsed.models)

    @cached_property
    def margin(self) -> str:
        return " " * len(str(len(self.report.parsed.lines.starts)))

    def blocks(self) -> Iterator[list[str]]:
        errors, warnings, hints = (
            _patterns_by_rule(finding for finding in self.report.findings if finding.severity == severity)
            for severity in SEVERITIES
        )
        first_errors = [pattern for patterns in errors for pattern in patterns[:_ERRORS_IN_FULL]]
        yield from map(self.in_full, sorted(first_errors, key=lambda pattern: pattern[0].span or (0, 0)))
        yield from (self.table(rest) for patterns in errors if (rest := patterns[_ERRORS_IN_FULL:]))
        # Thousands of nodes may want an Expand, and none of them matters as much as one NaN.
        for patterns in sorted(warnings, key=lambda patterns: patterns[0][0].rule == BROADCAST_RULE):
            if len(patterns) <= _WARNINGS_IN_FULL:
                yield from map(self.in_full, patterns)
            else:
                yield self.in_full(patterns[0])
                yield self.table(sorted(patterns[1:], key=len, reverse=True))
        if hints:
            yield [line for patterns in hints for line in self.hints(patterns)]

    def in_full(self, pattern: Pattern) -> list[str]:
        finding = pattern[0]
        place = self.safe(place_of(self.file, self.report, finding))
        block = [
            self.headline(finding, finding.message),
            f"{self.margin}{self.paint('-->', 'gutter')} {place}",
        ]
        if finding.span:
            block += self.source(finding.span, finding.severity)
        uses = self.report.sources.uses(finding)
        source = uses[0].source
        if rows := source_rows(source, self.file) + other_uses(uses, self.file):
            block += self.note("source", [*map(self.safe, rows)])
        if len(finding.path) > 1:
            block += self.note("path", self.path(finding.path, source))
        if len(pattern) > 1:
            repeats = f"the same at {counted(len(pattern) - 1, 'more place')}: {self.places(pattern[1:])}"
            block += self.prose("note", repeats)
        if finding.hint:
            block += self.prose("help", finding.hint)
        if self.report.parsed.syntax.is_binary:
            made = next(filter(applies_to_binary, finding.fixes), None)
            return block + (self.fix_title(made) if made else [])
        for fix in finding.fixes:
            if (edits := self.report.edits(fix, self.names)) is not None:
                return block + self.fix(fix, edits)
        return block

    def table(self, patterns: list[Pattern]) -> list[str]:
        first = patterns[0][0]
        total = sum(map(len, patterns))
        shown, left = patterns[: _ROWS[first.severity]], patterns[_ROWS[first.severity] :]
        summary = f"{total:,} more in {self.file}"
        block = [self.headline(first, summary)]
        places = [self.safe(self.places(pattern, 1)) for pattern in shown]
        column = min(max(map(width_of, places)), _NAME_COLUMN)
        for pattern, place in zip(shown, places, strict=True):
            start = f"{self.margin} {place}{' ' * (column - width_of(place))}  "
            what = pattern[0].group or pattern[0].message
            block.append(start + self.cut(what, self.width - width_of(start)))
        if left:
            where = advice("; `--format concise` lists them all")
            block.append(f"{self.margin} and {sum(map(len, left)):,} more{where}")
        return block

    def hints(self, patterns: list[Pattern]) -> Iterator[str]:
        """Hints need no action, so all those of a rule take two lines."""
        first, *others = (finding for pattern in patterns for finding in pattern)
        yield concise_line(self.file, self.report, first, self.stream)
        if others:
            others.sort(key=lambda finding: finding.span or (0, 0))
            yield self.paint(self.safe(f"  and {len(others):,} more: {self.places(others)}"), "dim")

    def headline(self, finding: Finding, message: str) -> str:
        label = f"{finding.severity}[{finding.rule}]"
        text = "\n  ".join(self.wrapped(f"{label}: {message}", self.width - 2))
        return self.paint(label, finding.severity) + self.paint(text[len(label) :], "bold")

    def source(self, span: Span, severity: Severity) -> list[str]:
        lines = self.report.parsed.lines
        number = lines.line_of(span.start)
        start, end = lines.span_of(number)
        marked = Span(min(span.start, end) - start, min(span.end, end) - start)
        shown = excerpt(lines.text[start:end], marked, self.width - len(self.margin) - 3, self.stream)
        bar = self.paint(f"{self.margin} |", "gutter")
        return [
            bar,
            f"{self.paint(f'{number + 1:>{len(self.margin)}} |', 'gutter')} {shown.text}".rstrip(),
            f"{bar} {' ' * shown.indent}{self.paint('^' * shown.length, severity)}",
        ]

    def path(self, steps: tuple[PathStep, ...], source: PythonSource) -> list[str]:
        """A step that matters comes with its Python line, unless that was shown already."""
        kept = key_steps(steps)
        # Where several steps share a line, it stands under the one that says the most.
        by_worth = sorted(kept, key=lambda step: not step.notable)
        lines = {step.value: frame for step, frame in lines_on_path(self.report.sources, by_worth, source)}
        names = [self.safe(step.value) for step in kept]
        column = min(max(map(width_of, names)), _NAME_COLUMN)
        digits = max(len(self.line_of(step.span)) for step in kept)
        rows = []
        for step, name in zip(kept, names, strict=True):
            if step.skipped:
                rows.append(self.paint(f"... {step.skipped:,} more", "dim"))
            line = f"line {self.line_of(step.span):<{digits}}  " if step.span else " " * (digits + 7)
            row = f"{line if digits else '- '}{name}{' ' * (column - width_of(name))}  {self.safe(step.note)}"
            rows.append(self.paint(row.rstrip(), "bold") if step.role == "culprit" else row.rstrip())
            if frame := lines.pop(step.value, None):
                rows.append(self.paint(self.safe(f"    {line_text(frame, self.file)}"), "dim"))
        return rows

    def fix_title(self, fix: Fix) -> list[str]:
        return self.prose("fix", fix.title + advice(" (--fix)") * (self.fix_flags and fix.safety == "safe"))

    def fix(self, fix: Fix, edits: list[TextEdit]) -> list[str]:
        block = self.fix_title(fix)
        changes = changed_lines(self.report.parsed.lines, [*trimmed_edits(self.report.parsed.text, edits)])
        for sign, number, text, focus in islice(changes, _FIX_LINES):
            marked = Span(focus, min(focus + _FIX_FOCUS, len(text)))
            shown = excerpt(text, marked, self.width - len(self.margin) - 3, self.stream).text
            gutter = self.paint(f"{number if sign == '-' else '':>{len(self.margin)}}", "gutter")
            block.append(f"{gutter} {self.paint(f'{sign} {shown}', 'red' if sign == '-' else 'green')}")
        if left := sum(1 for _ in changes):
            more = f"... {left:,} more" + advice("; --diff shows them")
            block.append(f"{self.margin} {self.paint(more, 'dim')}")
        return block

    def prose(self, label: str, text: str) -> list[str]:
        return self.note(label, self.wrapped(text, self.width - len(self.margin) - len(label) - 5))

    def wrapped(self, text: str, room: int) -> list[str]:
        """Wraps only for a terminal, so a log stays searchable and no name from a graph starts a line."""
        if not self.stream.isatty():
            return [self.safe(text)]
        return textwrap.wrap(self.safe(text), room, break_long_words=False, break_on_hyphens=False) or [""]

    def note(self, label: str, rows: list[str]) -> list[str]:
        start = f"{self.margin} {self.paint('=', 'gutter')} {self.paint(f'{label}:', 'bold')} "
        return [start + rows[0], *(" " * (len(self.margin) + len(label) + 5) + row for row in rows[1:])]

    def places(self, findings: list[Finding], limit: int = _LISTED_LINES) -> str:
        shown = findings[:limit]
        if all(finding.span for finding in shown):
            numbers = dict.fromkeys(self.line_of(finding.span) for finding in shown)
            listed = f"line{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
        else:
            shown = shown[:2]
            listed = ", ".join(f"`{finding.value}`" for finding in shown)
        return listed + (f" and {len(findings) - len(shown):,} more" if len(findings) > len(shown) else "")

    def line_of(self, span: Span | None) -> str:
        return str(self.report.parsed.line_number(span) or "")

    def cut(self, text: str, room: int) -> str:
        return excerpt(text, Span(0, 0), max(room, 40), self.stream).text

    def safe(self, text: str) -> str:
        return printable(text, self.stream)


def trimmed_edits(text: str, edits: list[TextEdit]) -> Iterator[TextEdit]:
    """An edit that spans many lines, as one that moves nodes does, without the lines that it leaves alone."""
    for edit in edits:
        old = text[slice(*edit.span)]
        if old.count("\n") > _FIX_LINES:
            yield from (
                TextEdit(span.shifted(edit.span.start), new) for span, new in line_edits(old, edit.text)
            )
        else:
            yield edit
