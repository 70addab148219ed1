"""`check --format sarif`: a SARIF 2.1.0 log."""

import os
import re
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from nanlint_server import __version__
from nanlint_server.reports.check_json import merged_json
from nanlint_server.reports.check_json import render_file as render_file
from nanlint_server.reports.check_result import CheckResult
from nanlint_server.reports.ci_annotations import message_paragraphs, overflow_notes, relative_path
from nanlint_server.reports.json_output import Json, write_json
from nanlint_server.rules.registry import RULES
from nanlint_server.words import plain

_LEVELS = {"error": "error", "warning": "warning", "hint": "note"}


def write_check_sarif(result: CheckResult, stream: TextIO) -> None:
    write_json(_log(result), stream, indented=stream.isatty())


def _log(result: CheckResult) -> Json:
    document, finished = merged_json(result), result.tally.finished
    rules = [
        {
            "id": rule.name,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.summary},
            "help": {"text": rule.doc, "markdown": rule.doc},
            "defaultConfiguration": {"level": _LEVELS[rule.severity]},
        }
        for rule in RULES.values()
    ]
    notifications = [
        {"level": "error", "message": _message(failure["message"]), "locations": [_location(failure["file"])]}
        for failure in document.get("failures", ())
    ]
    notifications += [
        {"level": "note", "message": _message(*paragraphs), "locations": [_location(file)]}
        for file, paragraphs in overflow_notes(result)
    ]
    run = {
        "tool": {"driver": {"name": "nanlint", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": finished, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding) for finding in document["findings"]],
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
        "level": _LEVELS[finding["severity"]],
        "message": _message(*message_paragraphs(finding)),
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
    path = relative_path(file)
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
