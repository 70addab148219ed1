"""Findings for CI services: GitHub's workflow commands and SARIF. Both are made from the JSON form."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nanlint_server import __version__
from nanlint_server.cli.text_report import BROADCAST_RULE, SEVERITIES
from nanlint_server.rules.registry import RULES
from nanlint_server.words import plain

Json = dict[str, Any]

_GITHUB_LEVELS = {"error": "error", "warning": "warning", "hint": "notice"}
_SARIF_LEVELS = {"error": "error", "warning": "warning", "hint": "note"}


def github(result: Json) -> str:
    """One annotation a line. GitHub shows only the first few of a step, so the worst come first."""
    lines = [
        _command("error", {"title": "nanlint", "file": _relative(failure["file"])}, [failure["message"]])
        for failure in result.get("failures", ())
    ]
    for finding in sorted(result["findings"], key=_urgency):
        where = {"line": finding["line"], "endLine": finding["end_line"]}
        if finding["line"] == finding["end_line"]:  # GitHub refuses columns across lines
            where |= {"col": finding["column"], "endColumn": finding["end_column"]}
        properties = {"title": f"nanlint ({finding['rule']})", "file": _relative(finding["file"]), **where}
        lines.append(_command(_GITHUB_LEVELS[finding["severity"]], properties, _paragraphs(finding)))
    return "".join(lines)


def _urgency(finding: Json) -> tuple[int, bool]:
    return SEVERITIES.index(finding["severity"]), finding["rule"] == BROADCAST_RULE


def _command(level: str, properties: Json, paragraphs: list[str]) -> str:
    pairs = (f"{key}={_escaped(str(value), '%:,')}" for key, value in properties.items() if value is not None)
    return f"::{level} {','.join(pairs)}::{'%0A'.join(_escaped(text, '%') for text in paragraphs)}\n"


def _escaped(text: str, special: str) -> str:
    return re.sub(f"[{special}]", lambda found: f"%{ord(found.group()):02X}", plain(text))


def _paragraphs(finding: Json) -> list[str]:
    value = f"at `{finding['value']}`: " if finding["line"] is None and finding["value"] else ""
    return [value + finding["message"], *([f"help: {finding['hint']}"] if finding["hint"] else [])]


def _relative(file: str) -> str:
    """Services resolve a path against the checkout, which is the working folder."""
    path = Path(os.path.abspath(file))
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def sarif(result: Json, finished: bool) -> Json:
    """A SARIF 2.1.0 log. `finished` is false when some file could not be checked in full."""
    rules = [
        {
            "id": rule.name,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.summary},
            "help": {"text": rule.doc, "markdown": rule.doc},
            "defaultConfiguration": {"level": _SARIF_LEVELS[rule.severity]},
        }
        for rule in RULES.values()
    ]
    notifications = [
        {"level": "error", "message": _message(failure["message"]), "locations": [_location(failure["file"])]}
        for failure in result.get("failures", ())
    ]
    run = {
        "tool": {"driver": {"name": "nanlint", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": finished, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding) for finding in result["findings"]],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _result(finding: Json) -> Json:
    location = _location(
        finding["file"],
        finding["value"],
        startLine=finding["line"],
        startColumn=finding["column"],
        endLine=finding["end_line"],
        endColumn=finding["end_column"],
    )
    result = {
        "ruleId": finding["rule"],
        "ruleIndex": list(RULES).index(finding["rule"]),
        "level": _SARIF_LEVELS[finding["severity"]],
        "message": _message(*_paragraphs(finding)),
        "locations": [location],
    }
    if len(finding["path"]) > 1:
        steps = [
            _location(finding["file"], step["value"], startLine=step["line"])
            | {"message": _message(step["value"])}
            for step in finding["path"]
        ]
        result["codeFlows"] = [{"threadFlows": [{"locations": [{"location": step} for step in steps]}]}]
    return result


def _location(file: str, value: str = "", **region: int | None) -> Json:
    path = _relative(file)
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    physical: Json = {"artifactLocation": {"uri": uri}}
    if region.get("startLine"):
        physical["region"] = region
    return {"physicalLocation": physical} | ({"logicalLocations": [{"name": plain(value)}]} if value else {})


def _message(*paragraphs: str) -> Json:
    """Even in SARIF's plain text, `[text](target)` is a link and `{0}` is a placeholder."""
    text = "\n".join(map(plain, paragraphs))
    if "](" in text:
        text = re.sub(r"[\[\]\\]", r"\\\g<0>", text)
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text)}
