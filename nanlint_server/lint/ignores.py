"""Which findings the `ignores` and `per-file-ignores` of a settings file hide."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from nanlint_server.analysis.keep import compiled
from nanlint_server.formats.details import original_names
from nanlint_server.lint.report import Report
from nanlint_server.lint.sources import Use, narrowed
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.model import Settings


def unignored(finding: Finding, report: Report, settings: Settings) -> Finding | None:
    """None if it is ignored. One on a constant stays for the modules that read it and are not named."""
    entries = [
        entry
        for entry in settings.ignores
        if finding.rule in entry.rules
        and not entry.files  # they were never held against this graph's path
        and (not entry.values or _matches(entry.values, _names(finding, report)))
    ]
    if not all(entry.modules for entry in entries):
        return None
    if not entries:
        return finding
    uses = report.sources.uses(finding)
    left = [use for use in uses if not any(_matches(entry.modules, _modules(use)) for entry in entries)]
    return narrowed(finding, left) if left else None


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


def _modules(use: Use) -> Iterator[str]:
    """With their containers: exporters record `layers.0`, but not `layers`, which is never called."""
    for module in use.source.modules:
        while module:
            yield module
            module = module.rpartition(".")[0]
