"""What GitHub's annotations and SARIF share. Both are made from the JSON form of the findings."""

import os
from pathlib import Path

from nanlint_server.reports.check_result import CheckResult
from nanlint_server.reports.json_output import Json


def message_paragraphs(finding: Json) -> list[str]:
    value = f"at `{finding['value']}`: " if finding["line"] is None and finding["value"] else ""
    return [value + finding["message"], *([f"help: {finding['hint']}"] if finding["hint"] else [])]


def overflow_notes(result: CheckResult) -> list[tuple[str, list[str]]]:
    """Each file with ops that are not proven to fit, and the lines that say so."""
    if not result.tally.unproven:
        return []
    from nanlint_server.reports.half_summary import unproven_text

    return [(file.name, unproven_text([file], result.flags)) for file in result.tally.unproven]


def relative_path(file: str) -> str:
    """Services resolve a path against the checkout, which is the working folder."""
    path = Path(os.path.abspath(file))
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
