"""`check --format github`: the workflow commands of GitHub Actions."""

import re
from typing import TextIO

from nanlint_server.reports.check_json import merged_json
from nanlint_server.reports.check_json import render_file as render_file
from nanlint_server.reports.check_result import CheckResult
from nanlint_server.reports.ci_annotations import message_paragraphs, overflow_notes, relative_path
from nanlint_server.reports.json_output import Json
from nanlint_server.reports.ordering import BROADCAST_RULE, SEVERITIES
from nanlint_server.words import plain

_LEVELS = {"error": "error", "warning": "warning", "hint": "notice"}


def write_check_github(result: CheckResult, stream: TextIO) -> None:
    """One annotation a line. GitHub shows only the first few of a step, so the worst come first."""
    document = merged_json(result)
    lines = [
        _command("error", {"title": "nanlint", "file": relative_path(failure["file"])}, [failure["message"]])
        for failure in document.get("failures", ())
    ]
    notes = [
        _command("notice", {"title": "nanlint (half precision)", "file": relative_path(file)}, paragraphs)
        for file, paragraphs in overflow_notes(result)
    ]
    for finding in sorted(document["findings"], key=_urgency):
        if finding["severity"] == "hint":
            lines += notes
            notes = []
        where = {"line": finding["line"], "endLine": finding["end_line"]}
        if finding["line"] == finding["end_line"]:  # GitHub refuses columns across lines
            where |= {"col": finding["column"], "endColumn": finding["end_column"]}
        properties = {
            "title": f"nanlint ({finding['rule']})",
            "file": relative_path(finding["file"]),
            **where,
        }
        lines.append(_command(_LEVELS[finding["severity"]], properties, message_paragraphs(finding)))
    stream.write("".join(lines + notes))


def _urgency(finding: Json) -> tuple[int, bool]:
    return SEVERITIES.index(finding["severity"]), finding["rule"] == BROADCAST_RULE


def _command(level: str, properties: Json, paragraphs: list[str]) -> str:
    pairs = (f"{key}={_escaped(str(value), '%:,')}" for key, value in properties.items() if value is not None)
    return f"::{level} {','.join(pairs)}::{'%0A'.join(_escaped(text, '%') for text in paragraphs)}\n"


def _escaped(text: str, special: str) -> str:
    return re.sub(f"[{special}]", lambda found: f"%{ord(found.group()):02X}", plain(text))
