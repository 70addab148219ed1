"""Finds and reads the settings file that applies to a graph."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from nanlint_server.errors import NanlintError
from nanlint_server.formats.encoding import decode
from nanlint_server.settings.file_patterns import matches_file
from nanlint_server.settings.model import Settings
from nanlint_server.settings.tables import from_mapping

FILE_NAMES = ("nanlint.toml", "pyproject.toml")  # in one folder, the first wins


class SettingsFile(NamedTuple):
    path: str
    settings: Settings
    messages: tuple[str, ...]


def for_file(path: str | os.PathLike[str] | None) -> tuple[Settings, list[str]]:
    """The settings of a graph, which need not exist or have a path, and a message for each bad one."""
    found = None if path is None else nearest_file(path)
    return (found.settings, list(found.messages)) if found else (Settings(), [])


def nearest_file(path: str | os.PathLike[str]) -> SettingsFile | None:
    """Of its `ignores`, only those that hold for this graph are left."""
    graph = Path(os.path.abspath(path))
    for folder in graph.parents:
        if found := file_in(folder):
            return _narrowed(found, graph.relative_to(folder).as_posix()) if found.settings.ignores else found
    return None


def file_in(folder: Path) -> SettingsFile | None:
    for name in FILE_NAMES:
        candidate = os.path.join(folder, name)
        if os.path.isfile(candidate) and (found := _read(candidate)):
            return found
    return None


def _narrowed(file: SettingsFile, graph: str) -> SettingsFile:
    ignores = tuple(
        entry._replace(files=())
        for entry in file.settings.ignores
        if not entry.files or matches_file(entry.files, graph)
    )
    return file._replace(settings=replace(file.settings, ignores=ignores))


def _read(path: str) -> SettingsFile | None:
    try:
        with open(path, "rb") as file:
            return _parse(path, file.read())
    except OSError as error:
        return _unusable(path, f"cannot be read: {error.strerror}")


# Keyed on the bytes, since two quick saves can share a modification time.
@lru_cache(maxsize=64)
def _parse(path: str, data: bytes) -> SettingsFile | None:
    is_shared = os.path.basename(path) == "pyproject.toml"
    # Most projects have one that says nothing to us. UTF-16 puts zeros between the letters.
    if is_shared and b"nanlint" not in data.replace(b"\0", b""):
        return None
    import tomllib

    try:
        table: object = tomllib.loads(decode(data)[0])
    except (ValueError, RecursionError, NanlintError) as error:
        return _unusable(path, f"is not valid TOML: {error}")
    for key in ("tool", "nanlint") if is_shared else ():
        if not isinstance(table, dict) or key not in table:
            return None
        table = table[key]
    settings, messages = from_mapping(table, path)
    return SettingsFile(path, settings, tuple(messages))


def _unusable(path: str, why: str) -> SettingsFile:
    return SettingsFile(path, Settings(), (f"{path} {why}; the default settings are used",))
