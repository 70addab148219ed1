"""Joins what a probe found in layer after layer, so that the text report says it once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from nanlint_server.jobs.probe.result import ProbeResult, Witness
from nanlint_server.name_patterns import by_pattern
from nanlint_server.rules.findings import Finding

# Two names such as `y1` and `y2` are as likely to be two things as one thing twice.
_FEWEST_REPEATS = 3

_Item = TypeVar("_Item")


class FindingGroup(NamedTuple):
    pattern: str
    first: Finding
    witness: Witness  # the first's
    others: list[Finding]


def repeats(
    items: Sequence[_Item],
    name_of: Callable[[_Item], str],
    kind_of: Callable[[_Item], object] = lambda _: None,
) -> list[tuple[str, list[_Item]]]:
    """The items of one kind whose names differ only in numbers, under their glob. The order is kept."""
    kinds: dict[object, list[int]] = {}
    for index, item in enumerate(items):
        kinds.setdefault(kind_of(item), []).append(index)
    groups: list[tuple[str, list[int]]] = []
    for alike in kinds.values():
        for pattern, group in by_pattern(alike, lambda index: name_of(items[index])).items():
            is_repeat = len(group) >= _FEWEST_REPEATS
            groups += [(pattern, group)] if is_repeat else [(name_of(items[i]), [i]) for i in group]
    groups.sort(key=lambda pair: pair[1][0])
    return [(pattern, [items[index] for index in group]) for pattern, group in groups]


def finding_groups(result: ProbeResult) -> list[FindingGroup]:
    ops = {op.value: op.op for op in result.with_verdict("shown_to_fail")}
    pairs = list(zip(result.findings, result.witnesses, strict=True))
    groups = repeats(pairs, lambda pair: pair[0].value, lambda pair: (ops.get(pair[0].value), pair[0].hint))
    return [
        FindingGroup(pattern, *first, [finding for finding, _ in others])
        for pattern, (first, *others) in groups
    ]
