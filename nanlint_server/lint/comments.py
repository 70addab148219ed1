"""What the `nanlint:` comments of a file ask for."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nanlint_server.analysis.keep import Keep, compiled
from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_text.details_block import DetailsBlock
from nanlint_server.formats.syntax import Directive, Parsed
from nanlint_server.ir.graph import Block, Graph, Item, top_level_graphs
from nanlint_server.ir.source import Span, line_end, line_start
from nanlint_server.rules.bad_setting import RULE
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.comments import (
    Accumulate,
    Ignore,
    IgnoreFile,
    KeepStatement,
    Precision,
    Range,
    TargetNames,
    parse_directive,
)
from nanlint_server.settings.model import Settings
from nanlint_server.settings.targets import known_target
from nanlint_server.settings.values import no_input_for_range, quoted
from nanlint_server.targets.target import BUILT_IN

_BLANK_AND_COMMENTS = re.compile(r"(?:\s+|(?:#|//)[^\r\n]*)*+")


class CommentSettings(NamedTuple):
    settings: Settings
    ignored: dict[str, list[Span]]  # by rule, the lines where it is off, in order
    findings: list[Finding]  # of comments that are not valid
    kept: frozenset[int] = frozenset()  # the starts of the statements that have a `keep` comment
    details: DetailsBlock | None = None

    def keep(self, patterns: tuple[str, ...]) -> Keep:
        """A pattern also matches the original names of a text with short ones."""
        results = _by_original_names(self.details, patterns) if self.details and patterns else frozenset()
        return Keep(patterns, self.kept, results)

    def silences(self, finding: Finding) -> bool:
        lines, place = self.ignored.get(finding.rule), finding.statement or finding.span
        if not lines or place is None:
            return False
        last = bisect_right(lines, (place.end, 0)) - 1
        return last >= 0 and lines[last].end >= place.start


@lru_cache(4)
def _by_original_names(details: DetailsBlock, patterns: tuple[str, ...]) -> frozenset[str]:
    matches = compiled(*patterns).match
    return frozenset(name for name, original in details.spellings if matches(original))


def _covered_line(text: str, directive: Directive) -> Span:
    at = directive.span.start
    if directive.alone and (gap := _BLANK_AND_COMMENTS.match(text, line_end(text, at))):
        at = gap.end()
    return Span(line_start(text, at), line_end(text, at))


def read_comments(parsed: Parsed, beneath: Settings) -> CommentSettings:
    """`beneath` may define targets that a comment names."""
    ranges: dict[str, tuple[float, float]] = {}
    precision, accumulate, off = "", "", frozenset[str]()
    target: dict[str, None] = {}
    ignored: dict[str, list[Span]] = {}
    findings = [
        Finding(
            RULE.name,
            RULE.severity,
            None,
            "",
            f"{quoted(each)} has no effect in this format; use a settings file",
        )
        for each in parsed.unread_settings
    ]
    kept: set[int] = set()
    for directive in parsed.directives:
        try:
            match parse_directive(directive.text):
                case Range(name, low, high):
                    ranges[_input_name(parsed, name)] = low, high
                case Precision(name):
                    precision = name
                case TargetNames(names):
                    target |= {name: None for name in names if name in BUILT_IN or name in beneath.targets}
                    for name in names:
                        known_target(name, beneath.targets)
                case Accumulate(name):
                    accumulate = name
                case KeepStatement():
                    kept.update(_kept_starts(parsed, _covered_line(parsed.text, directive)))
                case IgnoreFile(rules):
                    off |= rules
                case Ignore(rules):
                    for rule in rules:
                        ignored.setdefault(rule, []).append(_covered_line(parsed.text, directive))
        except NanlintError as error:
            findings.append(Finding(RULE.name, RULE.severity, directive.span, "", str(error)))
    settings = Settings(
        ignore=off, ranges=ranges, precision=precision, target=tuple(target), accumulate=accumulate
    )
    return CommentSettings(settings, ignored, findings, frozenset(kept), parsed.details)


def _kept_starts(parsed: Parsed, line: Span) -> list[int]:
    tops = (top.graph for model in parsed.models for top in top_level_graphs(model))
    starts = [start for top in tops for start in _starts_on(parsed, top, 0, line)]
    if not starts and not parsed.problems:
        raise NanlintError(
            "`keep` must stand on a node, an initializer or an input, or on the line above one"
        )
    return starts


def _starts_on(parsed: Parsed, graph: Graph, base: int, line: Span) -> Iterator[int]:
    """The statements on a line. One in a subgraph does not bring in the node that holds it."""
    is_main = any(graph is model.graph for model in parsed.models)
    for block in (graph.inputs, graph.values):
        for value, start in _on_line(parsed, block, base, line):
            if value.tensor or (is_main and block is graph.inputs):
                yield start
    for node, start in _on_line(parsed, graph.nodes, base, line):
        inner = [at for _, held in node.attributes.graphs for at in _starts_on(parsed, held, start, line)]
        yield from inner if inner and start < line.start else [start]


def _on_line(parsed: Parsed, block: Block[Item], base: int, line: Span) -> Iterator[tuple[Item, int]]:
    for index in reversed(range(bisect_right(block.starts, line.end - base))):
        start = base + block.starts[index]
        if start + parsed.layout(block[index], start).length <= line.start:
            return
        yield block[index], start


def _input_name(parsed: Parsed, name: str) -> str:
    inputs = [value for model in parsed.models for value in model.graph.inputs]
    found = next((value.public_name for value in inputs if name in (value.public_name, value.name)), None)
    # While the inputs do not parse, there is no telling which there are.
    if found is None and not any(name in text for text in parsed.unread):
        raise NanlintError(no_input_for_range(name, [value.public_name for value in inputs]))
    return found or name
