"""Which findings the `ignores` and `per-file-ignores` of a settings file hide."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from nanlint_server.analysis.keep import compiled
from nanlint_server.formats.details import original_names
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.model import Settings


def is_ignored(finding: Finding, report: Report, settings: Settings) -> bool:
    return any(
        finding.rule in entry.rules
        and not entry.files  # they were never held against this graph's path
        and (not entry.values or _matches(entry.values, _names(finding, report)))
        and (not entry.modules or _matches(entry.modules, _modules(finding, report)))
        for entry in settings.ignores
    )


def _matches(patterns: tuple[str, ...], names: Iterable[str]) -> bool:
    return any(map(_compiled(patterns).match, filter(None, names)))


@lru_cache(maxsize=1024)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return compiled(*patterns)


def _names(finding: Finding, report: Report) -> Iterator[str]:
    yield finding.value
    yield original_names(report.parsed).get(finding.value, "")
    if node := finding.node:
        yield node.lowering.label if node.lowering else report.sources.as_exported(node).name


def _modules(finding: Finding, report: Report) -> Iterator[str]:
    """With their containers: exporters record `layers.0`, but not `layers`, which is never called."""
    for module in report.sources.modules(finding):
        while module:
            yield module
            module = module.rpartition(".")[0]
