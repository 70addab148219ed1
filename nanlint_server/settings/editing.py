"""Edits the settings file of a graph. All else in that file stays as it was written."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.formats.atomic import write_file
from nanlint_server.formats.encoding import decode
from nanlint_server.settings.files import FILE_NAMES, nearest_file
from nanlint_server.settings.values import words

# From a key's value, which is an empty list if it is unset, to its new one.
Change = Callable[[Any], Any]


def file_to_edit(graph: Path, project: Path | None = None) -> Path:
    """The file that applies now, since a nearer one would hide all its settings. Or else a new one."""
    found = nearest_file(graph)
    return Path(found.path) if found else (project or Path(os.path.abspath(graph)).parent) / FILE_NAMES[0]


def ignore_rule(path: Path, rule: str) -> None:
    _edit(path, "ignore", lambda old: old if rule in words(old) else [*words(old), rule])


def set_target(path: Path, name: str) -> None:
    _edit(path, "target", lambda _: name)


def _edit(path: Path, key: str, change: Change) -> None:
    """Raises NanlintError, and then writes nothing."""
    try:
        data = path.read_bytes() if path.exists() else b""
    except OSError as error:
        raise NanlintError(f"cannot read {path}: {error.strerror}") from None
    try:
        text, encoding = decode(data)
        edited = encoding.encode(_changed(text, path.name != FILE_NAMES[0], key, change))
    except (ValueError, RecursionError, NanlintError) as error:
        raise NanlintError(f"{path} was left as it is: {error}") from None
    if edited != data:
        write_file(path, edited)


def _changed(text: str, is_shared: bool, key: str, change: Change) -> str:
    import tomllib

    import tomlkit

    def ours(document: Any) -> Any:
        return document["tool"]["nanlint"] if is_shared else document

    wanted = tomllib.loads(text)
    if not isinstance(ours(wanted), dict):
        raise NanlintError("`tool.nanlint` is not a table")
    old = ours(wanted).get(key, [])
    new = ours(wanted)[key] = change(old)
    if new == old:
        return text
    # tomlkit ends each line that it adds with LF.
    has_crlf = text.count("\r\n") == text.count("\n") > 0
    document = tomlkit.parse(text.replace("\r\n", "\n") if has_crlf else text)
    if old and isinstance(old, list) and new[:-1] == old:
        ours(document)[key].append(new[-1])
    else:
        ours(document)[key] = new
    edited = document.as_string().replace("\n", "\r\n" if has_crlf else "\n")
    # As text, since a NaN does not equal itself.
    if _values(tomllib.loads(edited)) != _values(wanted):
        raise NanlintError(f"its layout does not allow the edit; set `{key}` to {new!r} by hand")
    return edited


def _values(table: dict[str, Any]) -> str:
    import json

    return json.dumps(table, sort_keys=True, default=str)
