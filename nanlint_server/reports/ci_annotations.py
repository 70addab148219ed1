"""What GitHub's annotations and SARIF share: where a finding is put, and what is said there."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nanlint_server.ir.source import Span
from nanlint_server.ir.stack_traces import StackFrame
from nanlint_server.lint.report import Report
from nanlint_server.reports.baseline_text import gone_lines
from nanlint_server.reports.check_result import CheckResult
from nanlint_server.reports.python_lines import cause_frames, found_line, line_text, other_uses, shown_frames
from nanlint_server.rules.findings import Finding, Severity


class LineRange(NamedTuple):
    """Counted from 1. `end_column` is just past the last."""

    line: int
    column: int
    end_line: int
    end_column: int


class Position(NamedTuple):
    file: str
    region: LineRange | None = None
    value: str = ""


class Annotation(NamedTuple):
    rule: str
    severity: Severity
    paragraphs: list[str]
    in_graph: Position
    in_python: Position | None  # if that file is in the checkout
    path: list[Position]

    @property
    def position(self) -> Position:
        return self.in_python or self.in_graph


class Notice(NamedTuple):
    """Something about a whole file that is no finding."""

    topic: str
    file: str
    paragraphs: list[str]


def annotation_of(file: str, report: Report, finding: Finding) -> Annotation:
    def in_graph(value: str, span: Span | None) -> Position:
        ends = [number + 1 for offset in span or () for number in report.parsed.lines.position(offset)]
        return Position(file, LineRange(*ends) if span else None, value)

    def in_python(value: str, frame: StackFrame | None) -> Position | None:
        if not (found := frame and found_line(frame, file)):
            return None
        start, end = (column + 1 for column in found.columns)
        return Position(str(found.path), LineRange(found.line, start, found.line, end), value)

    sources = report.sources
    uses = sources.uses(finding)
    source = uses[0].source
    own, python = in_graph(finding.value, finding.span), in_python(finding.value, source.frame)
    graph = relative_path(file) + (f":{own.region.line}" if own.region else "")
    place = [f"in {graph}"] * bool(python) + [f"at `{finding.value}`"] * bool(
        finding.value and not own.region
    )
    causes = cause_frames(sources, finding.path, source)
    paragraphs = [
        f"{', '.join(place)}: " * bool(place) + finding.message,
        *(f"source: {line_text(frame, file)}" for frame in shown_frames(source)),
        *[f"module: {source.module}"] * bool(source.module),
        *other_uses(uses, file),
        *(f"cause: {line_text(frame, file)}" for frame in causes),
        *[f"help: {finding.hint}"] * bool(finding.hint),
    ]
    path = [
        in_python(step.value, sources.of_result(step.value).frame) or in_graph(step.value, step.span)
        for step in finding.path
    ]
    return Annotation(finding.rule, finding.severity, paragraphs, own, python, path)


def notices(result: CheckResult) -> Iterator[Notice]:
    if result.baseline and result.baseline.gone:
        yield Notice("baseline", result.baseline.file, gone_lines(result.baseline))
    if result.tally.unproven:
        from nanlint_server.reports.half_summary import unproven_text

        for file in result.tally.unproven:
            yield Notice("half precision", file.name, unproven_text([file], result.flags))


def relative_path(file: str) -> str:
    """Services resolve a path against the checkout, which is the working folder."""
    path = Path(os.path.abspath(file))
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
