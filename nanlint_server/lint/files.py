"""What the command and the Python API both need to lint a file."""

from collections.abc import Collection, Iterable, Iterator

from nanlint_server.analysis.keep import matches_any, names_to_match
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.syntax import Parsed
from nanlint_server.lint.linter import Linter
from nanlint_server.lint.report import Report
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.model import Settings
from nanlint_server.settings.values import no_input_for_range, quoted

UNFINISHED_RULES = frozenset(name for name, rule in RULES.items() if rule.unfinished)


def lint_source(source: SourceFile, settings: Settings, linter: Linter | None = None) -> Report:
    linter = linter or Linter()
    if source.binary:
        return linter.lint_parsed(source.binary, settings, source.weights)
    return linter.lint(source.text, source.syntax, settings, source.weights)


def input_names(report: Report) -> list[str]:
    return [value.public_name for model in report.parsed.models for value in model.graph.inputs]


def matched_patterns(patterns: Collection[str], parsed: Parsed) -> set[str]:
    """The `keep` patterns that match some name in a file."""
    names = [names_to_match(model) for model in parsed.models] if patterns else []
    if patterns and parsed.details:
        names.append(dict.fromkeys(original for _, original in parsed.details.spellings))
    return {pattern for pattern in patterns if any(matches_any(pattern, each) for each in names)}


def unmatched_patterns(patterns: Iterable[str], matched: Collection[str]) -> Iterator[str]:
    for pattern in patterns:
        if pattern not in matched:
            yield f"the `keep` pattern {quoted(pattern)} matches no value, node or op"


def unmatched_ranges(ranges: Iterable[str], inputs: Collection[str]) -> Iterator[str]:
    """A message for each range that no checked graph has an input for. One setting may serve many graphs."""
    for name in ranges:
        if name not in inputs:
            yield no_input_for_range(name, inputs)
