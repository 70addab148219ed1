"""Checks on single values, shared by flags, arguments, comments and settings. A bad one raises NanlintError.

The command line imports this to define its flags, so it must not import NumPy or the rules.
"""

import math
from collections.abc import Collection

from nanlint_server.errors import NanlintError
from nanlint_server.rules.spelling import nearest

PRECISIONS = ("f16", "bf16")  # the keys of `ir.dtypes.PRECISIONS`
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


def precision_name(value: object) -> str:
    return one_of(value, PRECISIONS, "precision")


def words(value: object, what: str = "rules") -> list[object]:
    """The items of a list, or of a string with commas or spaces between them."""
    if isinstance(value, str):
        return list(value.replace(",", " ").split())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    raise NanlintError(f"expected a list of {what}, not {quoted(value)}")


def patterns(value: object) -> tuple[str, ...]:
    """Globs, from a list or from one string. A name may hold commas and spaces, so none is split."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset):
        raise NanlintError(f"expected a list of patterns, not {quoted(value)}")
    for item in items:
        if not isinstance(item, str) or not item:
            raise NanlintError(
                f"expected a pattern such as `*norm*`, not {quoted(item) if item else 'nothing'}"
            )
    return tuple(dict.fromkeys(items))


def is_unset(value: object) -> bool:
    """Whether an editor sent no table. Lua cannot tell an empty table from an empty list."""
    return value is None or value == []


def as_float(value: object) -> float:
    """NaN for whatever is not a number, `True` and `False` included."""
    try:
        return math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def bounds(name: str, value: object) -> tuple[float, float]:
    """An inclusive range from two numbers or `LO:HI`. An infinite end leaves that side open."""
    ends = value.split(":") if isinstance(value, str) else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise NanlintError(
            f"the range of {quoted(name)} needs two numbers, low then high, not {quoted(value)}"
        )
    low, high = (_range_end(name, end) for end in ends)
    if low > high:
        raise NanlintError(f"the range of {quoted(name)} is reversed: {ends[0]} is above {ends[1]}")
    if low == math.inf or high == -math.inf:
        raise NanlintError(f"the range of {quoted(name)} holds no finite number")
    return low, high


def _range_end(name: str, value: object) -> float:
    number = as_float(value)
    if math.isnan(number):
        raise NanlintError(f"the range of {quoted(name)} ends at {quoted(value)}, which is not a number")
    return number


def no_input_for_range(name: str, inputs: Collection[str]) -> str:
    return f"there is no input {quoted(name)} to give a range{suggestion(name, inputs)}"
