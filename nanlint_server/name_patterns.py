"""Groups the names that repeat from layer to layer, so that a report shows each pattern once."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

_NUMBER = re.compile(r"(\d+)")
_Item = TypeVar("_Item")


def without_numbers(name: str) -> tuple[str, ...]:
    """Equal for two names that differ only in their numbers."""
    return tuple(_NUMBER.split(name)[::2])


def by_pattern(items: Iterable[_Item], name_of: Callable[[_Item], str]) -> dict[str, list[_Item]]:
    """The items under a glob, with `*` for each number that differs among them: `block.*/layer.0/Pow`."""
    groups: dict[tuple[str, ...], list[_Item]] = {}
    for item in items:
        groups.setdefault(without_numbers(name_of(item)), []).append(item)
    return {_glob([name_of(item) for item in group]): group for group in groups.values()}


def _glob(names: list[str]) -> str:
    parts = zip(*map(_NUMBER.split, names), strict=True)
    return "".join(part[0] if len(set(part)) == 1 else "*" for part in parts)
