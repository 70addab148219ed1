"""The entries of `ignores` and `per-file-ignores`.

A bad entry raises NanlintError as a whole, since each key that was passed over would make it hide more.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.settings.file_patterns import file_patterns
from nanlint_server.settings.rule_names import rule_name
from nanlint_server.settings.values import one_of, patterns, quoted, words

ENTRY_SHAPE = "an `[[ignores]]` table has `rules`, and any of `files`, `values` and `modules`"


class IgnoreEntry(NamedTuple):
    """Hides a finding that matches each part which is not empty."""

    rules: tuple[str, ...]
    files: tuple[str, ...] = ()  # emptied in the settings of a graph that matches them
    values: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()


def _rules(value: object) -> tuple[str, ...]:
    return tuple(map(rule_name, words(value)))


_READERS: dict[str, Callable[[object], tuple[str, ...]]] = {
    "rules": _rules,
    "files": file_patterns,
    "values": patterns,
    "modules": patterns,
}


def per_file_entry(pattern: str, rules: object) -> IgnoreEntry:
    if isinstance(rules, Mapping):
        raise NanlintError(f'{quoted(pattern)} holds a table; quote the pattern, as in `"*.onnx" = ["RULE"]`')
    return IgnoreEntry(_rules(rules), file_patterns(pattern))


def ignore_entry(table: Mapping[str, object]) -> IgnoreEntry:
    parts = {}
    for key, value in table.items():
        if one_of(key, (*_READERS, "reason"), "key") == "reason":
            continue
        with prefixed(f"in `{key}`:"):
            parts[key] = _READERS[key](value)
        if not parts[key]:
            raise NanlintError(f"`{key}` is empty")
    if "rules" not in parts or len(parts) == 1:
        raise NanlintError(f"it names no {'place' if 'rules' in parts else 'rule'}; {ENTRY_SHAPE}")
    return IgnoreEntry(**parts)
