"""Checks on single values, shared by every source of settings. Each raises NanlintError."""

import math
from collections.abc import Collection

from nanlint_server.errors import NanlintError
from nanlint_server.rules.registry import RULES, nearest

PRECISIONS = ("f16", "bf16")
LEVELS = ("error", "warning", "hint", "off")

_LISTED = 12
_QUOTED = 80


def quoted(value: object) -> str:
    """A user's value, short and on one line."""
    text = value if isinstance(value, str) and value.isprintable() else repr(value)
    return f"`{text if len(text) <= _QUOTED else text[:_QUOTED] + '...'}`"


def suggestion(word: str, choices: Collection[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them when they are few."""
    if near := nearest(word, choices):
        return f"; did you mean {quoted(near)}?"
    if 0 < len(choices) <= _LISTED:
        return f"; expected {'one of ' * (len(choices) > 1)}{', '.join(map(quoted, choices))}"
    return ""


def one_of(value: object, choices: Collection[str], what: str) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise NanlintError(f"unknown {what} {quoted(value)}{suggestion(str(value), choices)}")


def rule_name(value: object) -> str:
    if isinstance(value, str) and value in RULES:
        return value
    ending = suggestion(str(value), RULES) or "; `nanlint explain` lists the rules"
    raise NanlintError(f"unknown rule {quoted(value)}{ending}")


def words(value: object) -> list[object]:
    """The items of a list, or of a string with commas or spaces between them."""
    if isinstance(value, str):
        return list(value.replace(",", " ").split())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    raise NanlintError(f"expected a list of rules, not {quoted(value)}")


def bounds(name: str, value: object) -> tuple[float, float]:
    """An inclusive range from two numbers or `LO:HI`. An infinite end leaves that side open."""
    ends = value.split(":") if isinstance(value, str) else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise NanlintError(
            f"the range of {quoted(name)} needs two numbers, low then high, not {quoted(value)}"
        )
    low, high = (_number(name, end) for end in ends)
    if low > high:
        raise NanlintError(f"the range of {quoted(name)} is reversed: {ends[0]} is above {ends[1]}")
    if low == math.inf or high == -math.inf:
        raise NanlintError(f"the range of {quoted(name)} holds no finite number")
    return low, high


def _number(name: str, value: object) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number):
        raise NanlintError(f"the range of {quoted(name)} ends at {quoted(value)}, which is not a number")
    return number
