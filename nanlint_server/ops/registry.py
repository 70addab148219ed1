"""The catalogue: every entry by its domain, name and opset range."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, ParamSpec

from nanlint_server.ops.entry import Entry
from nanlint_server.ops.schemas import MICROSOFT, ML

_PACKAGES = {"": "onnx", ML: "onnx_ml", MICROSOFT: "microsoft"}
_entries: dict[tuple[str, str], list[Entry]] = {}
_NOT_INHERITED = {"examples": (), "envelope": None, "bilinear": False}

NOTHING_KNOWN = Entry()

_Parts = ParamSpec("_Parts")


def _registering(make: Callable[_Parts, Entry]) -> Callable[_Parts, Entry]:
    """Gives `define` the signature of `Entry`, so that each part's type is checked."""

    def define(*name: _Parts.args, **parts: _Parts.kwargs) -> Entry:
        entry = make(*name, **parts)
        if entry.like:
            stated: dict[str, Any] = {"name": entry.name, **_NOT_INHERITED, **parts}
            entry = replace(entry.like, **stated)
        if entry.name:
            _entries.setdefault((entry.domain, entry.name), []).append(entry)
        return entry

    return define


# Adds an entry. One without a name is only a pattern for others to be `like`.
define = _registering(Entry)


@cache
def _load(domain: str) -> None:
    """A domain's files are read when one of its ops is first met. No list of them is kept."""
    if domain in _PACKAGES:
        package = import_module(f"{__package__}.{_PACKAGES[domain]}")
        for module in pkgutil.iter_modules(package.__path__):
            import_module(f"{package.__name__}.{module.name}")


def find_entry(domain: str, name: str, version: int) -> Entry:
    _load(domain)
    for entry in _entries.get((domain, name), ()):
        if entry.since <= version <= (entry.until or version):
            return entry
    return NOTHING_KNOWN


def all_entries() -> list[Entry]:
    for domain in _PACKAGES:
        _load(domain)
    return [entry for _, entries in sorted(_entries.items()) for entry in entries]
