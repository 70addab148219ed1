"""`check --format github`: the workflow commands of GitHub Actions."""

import re
from typing import TextIO

from nanlint_server.lint.report import Report
from nanlint_server.reports.check_result import CheckResult, RenderedFile
from nanlint_server.reports.ci_annotations import Annotation, annotation_of, notices, relative_path
from nanlint_server.reports.json_output import Json
from nanlint_server.reports.ordering import BROADCAST_RULE, SEVERITIES
from nanlint_server.words import counted, plain

_LEVELS = {"error": "error", "warning": "warning", "hint": "notice"}


def render_file(name: str, report: Report, stream: TextIO) -> RenderedFile:
    return RenderedFile(data=[annotation_of(name, report, finding) for finding in report.findings])


def write_check_github(result: CheckResult, stream: TextIO) -> None:
    """One annotation a line. GitHub shows only the first few of a step, so the worst come first."""
    lines = [
        _command("error", {"title": "nanlint", "file": relative_path(file)}, [message])
        for file, message in result.failures
    ]
    notes = [
        _command("notice", {"title": f"nanlint ({topic})", "file": relative_path(file)}, paragraphs)
        for topic, file, paragraphs in notices(result)
    ]
    annotations = sorted((each for file in result.files for each in file.data), key=_urgency)
    for first, *others in _by_python_line(annotations):
        if first.severity == "hint":
            lines += notes
            notes = []
        file, region, _ = first.position
        properties: Json = {"title": f"nanlint ({first.rule})", "file": relative_path(file)}
        if region:
            properties |= {"line": region.line, "endLine": region.end_line}
            if region.line == region.end_line:  # GitHub refuses columns across lines
                properties |= {"col": region.column, "endColumn": region.end_column}
        repeats = [f"note: this line gives {counted(len(others), 'more such finding')}"] * bool(others)
        lines.append(_command(_LEVELS[first.severity], properties, first.paragraphs + repeats))
    stream.write("".join(lines + notes))


def _urgency(annotation: Annotation) -> tuple[int, bool]:
    return SEVERITIES.index(annotation.severity), annotation.rule == BROADCAST_RULE


def _by_python_line(found: list[Annotation]) -> list[list[Annotation]]:
    """One line of Python runs in every layer, and its repeats would use up GitHub's few places."""
    groups: dict[object, list[Annotation]] = {}
    for index, each in enumerate(found):
        key = each.in_python and (each.in_python[:2], each.in_graph.file, each.rule, each.severity)
        groups.setdefault(key or index, []).append(each)
    return list(groups.values())


def _command(level: str, properties: Json, paragraphs: list[str]) -> str:
    pairs = (f"{key}={_escaped(str(value), '%:,')}" for key, value in properties.items())
    return f"::{level} {','.join(pairs)}::{'%0A'.join(_escaped(text, '%') for text in paragraphs)}\n"


def _escaped(text: str, special: str) -> str:
    return re.sub(f"[{special}]", lambda found: f"%{ord(found.group()):02X}", plain(text))
