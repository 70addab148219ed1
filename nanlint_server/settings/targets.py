"""Reads the names of targets, and the tables that define one. A bad value raises NanlintError."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.settings.values import one_of, quoted, words
from nanlint_server.targets.broadcasts import BROADCASTS
from nanlint_server.targets.target import ACCUMULATORS, BUILT_IN, Target

TWO_KEYS = "`target` chooses targets by their names, and a table `[targets.NAME]` defines one"


def target_names(value: object) -> tuple[str, ...]:
    """From a list, or a string with commas. Whether they exist depends on the graph's settings file."""
    if isinstance(value, Mapping):
        if value:
            raise NanlintError(TWO_KEYS)
        return ()  # Lua sends an empty list as an empty table
    names = [
        name
        for item in words(value, "targets")
        for name in (words(item) if isinstance(item, str) else [item])
    ]
    for name in names:
        if not isinstance(name, str):
            raise NanlintError(f"expected the name of a target, not {quoted(name)}")
    return tuple(dict.fromkeys(map(str, names)))


def known_target(name: object, defined: Collection[str]) -> str:
    return one_of(name, [*BUILT_IN, *(each for each in defined if each not in BUILT_IN)], "target")


def accumulator_name(value: object) -> str:
    return one_of(value, ACCUMULATORS, "type of sums")


def blank_target(name: str) -> Target:
    """What a table's keys are set on: the built-in target of that name, or one without limits."""
    if words(name) != [name] or not name.isprintable():
        raise NanlintError(f"a target's name is one word without commas, not {quoted(name)}")
    return BUILT_IN.get(name, Target(name))


def with_key(target: Target, key: str, value: object) -> Target:
    read = _READERS[one_of(key, _READERS, "key")]
    return target._replace(**{key.replace("-", "_"): read(value)})


def _rank(value: object) -> int:
    if type(value) is not int or not 1 <= value <= limits.RANK:
        raise NanlintError(f"`max-rank` is a whole number from 1 to {limits.RANK}, not {quoted(value)}")
    return value


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise NanlintError(f"`batch-axis` is true or false, not {quoted(value)}")
    return value


_READERS: Mapping[str, Callable[[object], Any]] = {
    "broadcast": lambda value: one_of(value, BROADCASTS, "kind of broadcast"),
    "max-rank": _rank,
    "batch-axis": _switch,
    "accumulate": accumulator_name,
}
