"""Turns a rule off in the settings file of a graph. All else in that file stays as it was written."""

import os
from pathlib import Path
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.formats.atomic import write_file
from nanlint_server.formats.encoding import decode
from nanlint_server.settings.files import FILE_NAMES, nearest_file
from nanlint_server.settings.values import words


def file_to_edit(graph: Path, project: Path | None = None) -> Path:
    """The file that applies now, since a nearer one would hide all its settings. Or else a new one."""
    found = nearest_file(graph)
    return Path(found.path) if found else (project or Path(os.path.abspath(graph)).parent) / FILE_NAMES[0]


def ignore_rule(path: Path, rule: str) -> None:
    """Raises NanlintError, and then writes nothing."""
    try:
        data = path.read_bytes() if path.exists() else b""
    except OSError as error:
        raise NanlintError(f"cannot read {path}: {error.strerror}") from None
    try:
        text, encoding = decode(data)
        edited = encoding.encode(_with_ignored(text, path.name != FILE_NAMES[0], rule))
    except (ValueError, RecursionError, NanlintError) as error:
        raise NanlintError(f"{path} was left as it is: {error}") from None
    if edited != data:
        write_file(path, edited)


def _with_ignored(text: str, is_shared: bool, rule: str) -> str:
    import tomllib

    import tomlkit

    def ours(document: Any) -> Any:
        return document["tool"]["nanlint"] if is_shared else document

    wanted = tomllib.loads(text)
    if not isinstance(ours(wanted), dict):
        raise NanlintError("`tool.nanlint` is not a table")
    old = ours(wanted).get("ignore", [])
    if rule in words(old):
        return text
    ours(wanted)["ignore"] = [*words(old), rule]
    # tomlkit ends each line that it adds with LF.
    has_crlf = text.count("\r\n") == text.count("\n") > 0
    document = tomlkit.parse(text.replace("\r\n", "\n") if has_crlf else text)
    if old and isinstance(old, list):
        ours(document)["ignore"].append(rule)
    else:
        ours(document)["ignore"] = ours(wanted)["ignore"]
    edited = document.as_string().replace("\n", "\r\n" if has_crlf else "\n")
    # As text, since a NaN does not equal itself.
    if _values(tomllib.loads(edited)) != _values(wanted):
        raise NanlintError(f"its layout does not allow the edit; add `{rule}` to `ignore` by hand")
    return edited


def _values(table: dict[str, Any]) -> str:
    import json

    return json.dumps(table, sort_keys=True, default=str)
