"""Reports as JSON. Lines and columns count from 1, in characters, and are null for a binary file."""

from collections.abc import Iterable
from typing import Any

from nanlint_server.formats.syntax import Parsed
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding


def finding_json(file: str, parsed: Parsed, finding: Finding) -> dict[str, Any]:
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
        "path": [
            {
                "value": step.value,
                "line": parsed.lines.line_of(step.span.start) + 1 if step.span else None,
                "role": step.role,
            }
            for step in finding.path
        ],
        **({"where": finding.where} if finding.where else {}),
    }


def check_json(reports: Iterable[tuple[str, Report]]) -> dict[str, list[dict[str, Any]]]:
    result: dict[str, list[dict[str, Any]]] = {"findings": [], "files": []}
    for file, report in reports:
        result["findings"] += [finding_json(file, report.parsed, finding) for finding in report.findings]
        result["files"].append(
            {
                "file": file,
                "nodes": report.nodes,
                "unknown_ops": sum(report.unknown_ops.values()),
                "undecided_broadcasts": report.undecided_broadcasts,
                "missing_weights": report.missing_weights,
                "unfolded": report.unfolded,
            }
        )
    return result
