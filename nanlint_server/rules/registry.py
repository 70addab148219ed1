"""Every rule, in the order of the manual."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import NamedTuple

from nanlint_server.rules.findings import Finding, Severity
from nanlint_server.rules.review import Review
from nanlint_server.rules.spelling import nearest

__all__ = ["RULES", "Rule", "nearest"]


class Rule(NamedTuple):
    name: str
    severity: Severity  # the highest that it gives
    summary: str
    doc: str
    structural: bool  # a graph with such a finding cannot be run
    check: Callable[[Review], Iterator[Finding]] | None  # None where another part of nanlint reports it


_STRUCTURAL = (
    "syntax", "undefined-value", "redefined-value", "unknown-op", "bad-operands", "bad-attribute",
    "type-mismatch", "shape-mismatch",
)  # fmt: skip
_OTHERS: dict[str, Severity] = {
    "unused-value": "hint",
    "non-finite-literal": "error",
    "non-finite-fold": "error",
    "always-non-finite": "error",
    "vanishing-epsilon": "warning",
    "precision-overflow": "warning",
    "reachable-non-finite": "warning",
    "broadcast-needs-expand": "warning",
    "broadcast-outer": "warning",
    "bad-setting": "warning",
    "bad-weights": "error",
    "not-analysed": "error",
}


def _rule(name: str) -> Rule:
    module = import_module(f"{__package__}.{name.replace('-', '_')}")
    doc = (module.__doc__ or "").strip()
    return Rule(
        name,
        _OTHERS.get(name, "error"),
        doc.partition("\n")[0],
        doc,
        name in _STRUCTURAL,
        getattr(module, "check", None),
    )


RULES = {name: _rule(name) for name in (*_STRUCTURAL, *_OTHERS)}
