"""What GitHub's annotations and SARIF share. Both are made from the JSON form of the findings."""

import os
from pathlib import Path

from nanlint_server.reports.json_output import Json


def message_paragraphs(finding: Json) -> list[str]:
    value = f"at `{finding['value']}`: " if finding["line"] is None and finding["value"] else ""
    return [value + finding["message"], *([f"help: {finding['hint']}"] if finding["hint"] else [])]


def relative_path(file: str) -> str:
    """Services resolve a path against the checkout, which is the working folder."""
    path = Path(os.path.abspath(file))
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
