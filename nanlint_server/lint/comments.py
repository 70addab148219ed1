"""What the `nanlint:` comments of a file ask for."""

import re
from bisect import bisect_right
from typing import NamedTuple

from nanlint_server.errors import NanlintError
from nanlint_server.formats.syntax import Directive, Parsed
from nanlint_server.ir.source import Span, line_end, line_start
from nanlint_server.rules.bad_setting import RULE
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.comments import Ignore, IgnoreFile, Precision, Range, parse_directive
from nanlint_server.settings.model import Settings
from nanlint_server.settings.values import no_input_for_range

_BLANK_AND_COMMENTS = re.compile(r"(?:\s+|(?:#|//)[^\r\n]*)*+")


class CommentSettings(NamedTuple):
    settings: Settings
    ignored: dict[str, list[Span]]  # by rule, the lines where it is off, in order
    findings: list[Finding]  # of comments that are not valid

    def silences(self, finding: Finding) -> bool:
        lines, place = self.ignored.get(finding.rule), finding.statement or finding.span
        if not lines or place is None:
            return False
        last = bisect_right(lines, (place.end, 0)) - 1
        return last >= 0 and lines[last].end >= place.start


def _covered_line(text: str, directive: Directive) -> Span:
    at = directive.span.start
    if directive.alone and (gap := _BLANK_AND_COMMENTS.match(text, line_end(text, at))):
        at = gap.end()
    return Span(line_start(text, at), line_end(text, at))


def read_comments(parsed: Parsed) -> CommentSettings:
    ranges: dict[str, tuple[float, float]] = {}
    precision, off = "", frozenset[str]()
    ignored: dict[str, list[Span]] = {}
    findings = []
    for directive in parsed.directives:
        try:
            match parse_directive(directive.text):
                case Range(name, low, high):
                    ranges[_input_name(parsed, name)] = low, high
                case Precision(name):
                    precision = name
                case IgnoreFile(rules):
                    off |= rules
                case Ignore(rules):
                    for rule in rules:
                        ignored.setdefault(rule, []).append(_covered_line(parsed.text, directive))
        except NanlintError as error:
            findings.append(Finding(RULE.name, RULE.severity, directive.span, "", str(error)))
    return CommentSettings(Settings(ignore=off, ranges=ranges, precision=precision), ignored, findings)


def _input_name(parsed: Parsed, name: str) -> str:
    inputs = [value for model in parsed.models for value in model.graph.inputs]
    found = next((value.public_name for value in inputs if name in (value.public_name, value.name)), None)
    # While the inputs do not parse, there is no telling which there are.
    if found is None and not any(name in text for text in parsed.unread):
        raise NanlintError(no_input_for_range(name, [value.public_name for value in inputs]))
    return found or name
