"""Findings that repeat one pattern, as the layers of a model do. An editor lists such warnings once."""

from collections.abc import Sequence
from typing import NamedTuple

from nanlint_server.rules import broadcast_needs_expand
from nanlint_server.rules.findings import Finding

# VS Code gives each listed place a row of its own.
_LISTED = 3
_BROADCAST_ROWS = 2 * (1 + _LISTED)

PatternKey = tuple[str, str, str]


class Pattern(NamedTuple):
    members: list[int]  # indices of findings, in order
    listed: list[int]  # the few that the first one points to


def key_of(finding: Finding) -> PatternKey:
    return finding.rule, finding.severity, finding.group or finding.message


def patterns_in(findings: Sequence[Finding]) -> list[Pattern]:
    """Those with more than one finding."""
    groups: dict[PatternKey, list[int]] = {}
    for index, finding in enumerate(findings):
        groups.setdefault(key_of(finding), []).append(index)
    # Broadcasts differ only in their shapes, of which a model can have dozens. Other rules' groups are
    # different faults, and must not hide one another.
    broadcasts = [key for key in groups if key[:2] == (broadcast_needs_expand.RULE.name, "warning")]
    merged = []
    if sum(min(len(groups[key]), 1 + _LISTED) for key in broadcasts) > _BROADCAST_ROWS:
        merged.append(_merged([groups.pop(key) for key in broadcasts]))
    return merged + [Pattern(group, group[1 : 1 + _LISTED]) for group in groups.values() if len(group) > 1]


def _merged(groups: list[list[int]]) -> Pattern:
    """It lists one place of each of the commonest other shapes."""
    commonest = sorted(groups[1:], key=len, reverse=True)[:_LISTED]
    return Pattern(
        sorted(index for group in groups for index in group), sorted(each[0] for each in commonest)
    )
