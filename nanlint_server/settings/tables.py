"""How a TOML table, or an editor's object, becomes settings."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.settings.file_patterns import file_patterns
from nanlint_server.settings.ignores import ENTRY_SHAPE, IgnoreEntry, ignore_entry, per_file_entry
from nanlint_server.settings.model import Settings
from nanlint_server.settings.rule_names import rule_name
from nanlint_server.settings.targets import (
    TWO_KEYS,
    accumulator_name,
    blank_target,
    known_target,
    target_names,
    with_key,
)
from nanlint_server.settings.values import (
    LEVELS,
    bounds,
    is_unset,
    one_of,
    patterns,
    precision_name,
    quoted,
    words,
)
from nanlint_server.targets.target import Target

KEYS = ("select", "ignore", "precision", "keep", "ranges", "severity", "target", "targets", "accumulate")
# Their patterns start from the folder of a settings file, so an editor's settings cannot have them.
FILE_KEYS = ("exclude", "per-file-ignores", "ignores")


def from_mapping(data: object, source: str, defined: Collection[str] = ()) -> tuple[Settings, list[str]]:
    """The valid part of a table, and a message for each part that is not.

    A null or an empty value is an unset one, since editors send those for settings left alone. `defined`
    are the targets of the settings that these will be merged over.
    """
    reader = _TableReader(source)
    for key, value in reader.entries("", data):
        with reader.noting():
            reader.read(key, value)
    settings, target = reader.settings, []
    for name in settings.target:
        with reader.noting():
            target.append(known_target(name, [*defined, *settings.targets]))
    return replace(settings, target=tuple(target)), reader.messages


class _TableReader:
    def __init__(self, source: str) -> None:
        self._source = source
        self.settings = Settings()
        self.messages: list[str] = []

    @contextmanager
    def noting(self, key: str = "") -> Iterator[None]:
        try:
            yield
        except NanlintError as error:
            self.messages.append(f"{self._source}: {f'in `{key}`: ' if key else ''}{error}")

    def entries(self, key: str, value: object) -> list[tuple[str, object]]:
        with self.noting(key):
            if is_unset(value):
                return []
            if not isinstance(value, Mapping):
                raise NanlintError(f"expected a table, not {quoted(value)}")
            return [(str(name), item) for name, item in value.items() if item is not None and item != ""]
        return []

    def read(self, key: str, value: object) -> None:
        match "ranges" if key == "range" else one_of(key, (*KEYS, *FILE_KEYS), "setting"):
            case "select" | "ignore":
                self._set(**{key: frozenset(self._rules(key, value))})
            case "ranges":
                self._set(ranges={**self.settings.ranges, **dict(self._ranges(key, value))})
            case "severity":
                self._set(severities=dict(self._severities(key, value)))
            case "precision":
                self._set(precision=precision_name(value))
            case "accumulate":
                self._set(accumulate=accumulator_name(value))
            case "targets":
                self._set(targets=self._targets(key, value))
            case "target":
                with self.noting(key):
                    self._set(target=target_names(value))
            case "keep":
                with self.noting(key):
                    # Lua sends an empty list as an empty table.
                    self._set(keep=() if value == {} else patterns(value))
            case "exclude":
                with self.noting(key):
                    self._set(exclude=file_patterns(value))
            case "per-file-ignores":
                self._set(ignores=(*self.settings.ignores, *self._per_file_ignores(key, value)))
            case "ignores":
                self._set(ignores=(*self.settings.ignores, *self._ignores(key, value)))

    def _set(self, **fields: Any) -> None:
        self.settings = replace(self.settings, **fields)

    def _rules(self, key: str, value: object) -> Iterator[str]:
        with self.noting(key):
            for word in words(value):
                with self.noting(key):
                    if key == "ignore" and isinstance(word, Mapping):
                        raise NanlintError(f"expected a rule, not a table; {ENTRY_SHAPE}")
                    yield rule_name(word)

    def _ranges(self, key: str, value: object) -> Iterator[tuple[str, tuple[float, float]]]:
        for name, ends in self.entries(key, value):
            with self.noting():
                yield name, bounds(name, ends)

    def _severities(self, key: str, value: object) -> Iterator[tuple[str, str]]:
        for rule, level in self.entries(key, value):
            with self.noting(key):
                known = one_of(level, LEVELS, "severity")
                yield rule_name(rule), known

    def _targets(self, key: str, value: object) -> dict[str, Target]:
        if value and isinstance(value, str | list):
            raise NanlintError(TWO_KEYS)
        targets = {}
        for name, table in self.entries(key, value):
            with self.noting(key):
                targets[name] = blank_target(name)
                for part, stated in self.entries(f"targets.{name}", table):
                    with self.noting(f"targets.{name}"):
                        targets[name] = with_key(targets[name], part, stated)
        return targets

    def _per_file_ignores(self, key: str, value: object) -> Iterator[IgnoreEntry]:
        for pattern, rules in self.entries(key, value):
            with self.noting(key):
                yield per_file_entry(pattern, rules)

    def _ignores(self, key: str, value: object) -> Iterator[IgnoreEntry]:
        for number, table in enumerate(value if isinstance(value, list) else [value], 1):
            with self.noting():
                if not isinstance(table, Mapping):
                    raise NanlintError(
                        f"in `{key}`: expected a table, not {quoted(table)}; "
                        f"`ignore` turns a rule off everywhere, and {ENTRY_SHAPE}"
                    )
                with prefixed(f"entry {number} of `{key}` has no effect:"):
                    yield ignore_entry(table)
