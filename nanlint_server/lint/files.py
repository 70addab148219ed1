"""What the command and the Python API both need to lint a file."""

from collections.abc import Collection, Iterable, Iterator

from nanlint_server.formats.files import SourceFile
from nanlint_server.lint.linter import Linter
from nanlint_server.lint.report import Report
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.model import Settings
from nanlint_server.settings.values import no_input_for_range

UNFINISHED_RULES = frozenset(name for name, rule in RULES.items() if rule.unfinished)


def lint_source(source: SourceFile, settings: Settings, linter: Linter | None = None) -> Report:
    linter = linter or Linter()
    if source.binary:
        return linter.lint_parsed(source.binary, settings, source.weights)
    return linter.lint(source.text, source.syntax, settings, source.weights)


def input_names(report: Report) -> list[str]:
    return [value.public_name for model in report.parsed.models for value in model.graph.inputs]


def unmatched_ranges(ranges: Iterable[str], inputs: Collection[str]) -> Iterator[str]:
    """A message for each range that no checked graph has an input for. One setting may serve many graphs."""
    for name in ranges:
        if name not in inputs:
            yield no_input_for_range(name, inputs)
