"""Findings as JSON. Lines and columns count from 1, in characters, and are null for a binary file."""

from collections.abc import Iterable
from typing import TextIO

from nanlint_server.lint.report import Report
from nanlint_server.reports.baseline_text import baseline_json
from nanlint_server.reports.check_result import CheckResult, RenderedFile
from nanlint_server.reports.json_output import Json, write_json
from nanlint_server.reports.python_lines import source_json, traced_json
from nanlint_server.rules.findings import Finding


def _finding_json(file: str, report: Report, finding: Finding) -> Json:
    parsed, sources = report.parsed, report.sources
    numbers: list[int | None] = [None] * 4
    if finding.span:
        numbers = [number + 1 for offset in finding.span for number in parsed.lines.position(offset)]
    return {
        "file": file,
        **dict(zip(("line", "column", "end_line", "end_column"), numbers, strict=True)),
        "rule": finding.rule,
        "severity": finding.severity,
        "value": finding.value,
        "message": finding.message,
        "hint": finding.hint,
        **source_json(sources.of_finding(finding)),
        "path": [
            {
                "value": step.value,
                "line": parsed.line_number(step.span),
                "role": step.role,
                **traced_json(sources.of_result(step.value)),
            }
            for step in finding.path
        ],
        **({"where": finding.where} if finding.where else {}),
    }


def check_json(reports: Iterable[tuple[str, Report]]) -> dict[str, list[Json]]:
    result: dict[str, list[Json]] = {"findings": [], "files": []}
    for file, report in reports:
        result["findings"] += [_finding_json(file, report, finding) for finding in report.findings]
        result["files"].append(
            {
                "file": file,
                "nodes": report.nodes,
                "unknown_ops": sum(report.unknown_ops.values()),
                "undecided_broadcasts": report.undecided_broadcasts,
                "missing_weights": report.missing_weights,
                "unfolded": report.unfolded,
                "unproven_overflows": report.half_fit().unproven,
                "targets": [target.name for target in report.targets],
                "values_above_rank": report.above_rank,
            }
        )
    return result


def render_file(name: str, report: Report, stream: TextIO) -> RenderedFile:
    return RenderedFile(data=check_json([(name, report)]))


def merged_json(result: CheckResult) -> Json:
    """One document for the whole run, from what `render_file` gave for each file."""
    document: Json = {
        key: [item for file in result.files for item in file.data[key]] for key in ("findings", "files")
    }
    if result.fixing and result.unsafe:
        counts = result.tally.counts
        document["fixes"] = {
            "applied": counts["fixes"],
            "changed_results": counts["unsafe fixes"],
            "unproven_ops": counts["unproven ops"],
            "unproven_outputs": counts["unproven outputs"],
        }
    if excluded := result.tally.counts["excluded"]:
        document["excluded"] = excluded
    if result.baseline:
        document["baseline"] = baseline_json(result.baseline)
    if result.failures:
        document["failures"] = [{"file": name, "message": message} for name, message in result.failures]
    return document


def write_check_json(result: CheckResult, stream: TextIO) -> None:
    write_json(merged_json(result), stream, indented=stream.isatty())
