"""`check --format sarif`: a SARIF 2.1.0 log."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from nanlint_server import __version__
from nanlint_server.lint.identities import digest, identities
from nanlint_server.lint.report import Report
from nanlint_server.reports.check_result import CheckResult, RenderedFile
from nanlint_server.reports.ci_annotations import (
    Annotation,
    LineRange,
    Position,
    annotation_of,
    notices,
    relative_path,
)
from nanlint_server.reports.json_output import Json, write_json
from nanlint_server.rules.registry import RULES
from nanlint_server.words import plain

_LEVELS = {"error": "error", "warning": "warning", "hint": "note"}
# GitHub refuses a result without a region, and a binary has no lines.
_WHOLE_FILE = LineRange(1, 1, 1, 1)
_REGION_KEYS = ("startLine", "startColumn", "endLine", "endColumn")


def render_file(name: str, report: Report, stream: TextIO) -> RenderedFile:
    """Each finding's annotation and fingerprint."""
    found = []
    for finding in report.findings:
        identity, _ = identities(report, finding)[0]
        found.append(
            (annotation_of(name, report, finding), digest(relative_path(name), identity.fingerprint))
        )
    return RenderedFile(data=found)


def write_check_sarif(result: CheckResult, stream: TextIO) -> None:
    write_json(_log(result), stream, indented=stream.isatty())


def _log(result: CheckResult) -> Json:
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
        {"level": "error", "message": _message(message), "locations": [_location(Position(file))]}
        for file, message in result.failures
    ]
    notifications += [
        {"level": "note", "message": _message(*paragraphs), "locations": [_location(Position(file))]}
        for _, file, paragraphs in notices(result)
    ]
    run = {
        "tool": {"driver": {"name": "nanlint", "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": result.tally.finished, "toolExecutionNotifications": notifications}
        ],
        "columnKind": "unicodeCodePoints",
        "results": list(_results(each for file in result.files for each in file.data)),
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _results(found: Iterable[tuple[Annotation, str]]) -> Iterator[Json]:
    seen: Counter[str] = Counter()
    for each, mark in found:
        seen[mark] += 1
        result = {
            "ruleId": each.rule,
            "ruleIndex": list(RULES).index(each.rule),
            "level": _LEVELS[each.severity],
            "message": _message(*each.paragraphs),
            "locations": [_location(each.position)],
            # GitHub reads no other key.
            "partialFingerprints": {"primaryLocationLineHash": f"{mark}:{seen[mark]}"},
        }
        if each.in_python:
            result["relatedLocations"] = [
                _location(each.in_graph) | {"message": _message("the exported graph")}
            ]
        if len(each.path) > 1:
            steps = [{"location": _location(step) | {"message": _message(step.value)}} for step in each.path]
            result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
        yield result


def _location(position: Position) -> Json:
    path, value = relative_path(position.file), position.value
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    region = dict(zip(_REGION_KEYS, position.region or _WHOLE_FILE, strict=True))
    physical = {"artifactLocation": {"uri": uri}, "region": region}
    return {"physicalLocation": physical} | ({"logicalLocations": [{"name": plain(value)}]} if value else {})


def _message(*paragraphs: str) -> Json:
    """Even in SARIF's plain text, `[text](target)` is a link and `{0}` is a placeholder."""
    text = "\n".join(map(plain, paragraphs))
    if "](" in text:
        text = re.sub(r"[\[\]\\]", r"\\\g<0>", text)
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text)}
