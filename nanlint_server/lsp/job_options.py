"""Makes a job of a command: its options, over the editor's defaults, and the files that they name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.jobs.options import (
    HALVE_OPTIONS,
    PARITY_OPTIONS,
    PROBE_OPTIONS,
    option_name,
    read_options,
)
from nanlint_server.lsp.document import Document
from nanlint_server.lsp.job_process import HALVE, PARITY, PICTURE, PROBE, Job
from nanlint_server.lsp.uris import path_of
from nanlint_server.settings.values import is_unset

COMMANDS = {
    PARITY: (*PARITY_OPTIONS, "other", "page"),
    PROBE: (*PROBE_OPTIONS, "page"),
    HALVE: (*HALVE_OPTIONS, "output", "page"),
    PICTURE: ("page",),
}
_SECOND_SIDES = ("other", "transform", "against")


def job_for(command: str, document: Document, defaults: Mapping[str, Any], given: object) -> Job:
    if not is_unset(given) and not isinstance(given, Mapping):
        raise NanlintError("the options must be an object of names and values")
    asked = _by_name(given if isinstance(given, Mapping) else {}, command)
    options = _by_name(defaults, command)
    if command == PARITY and document.shows_binary:
        # A default is for every graph, and says nothing of the one comparison that only a binary has.
        options = {name: value for name, value in options.items() if name not in _SECOND_SIDES}
    options |= asked
    against_saved = (
        command == PARITY
        and document.shows_binary
        and all(options.get(name) is None for name in _SECOND_SIDES)
    )
    page = options.pop("page", None)
    if page is not None and not isinstance(page, bool):
        raise NanlintError("`page` must be true or false")
    file = _target(options.pop("output", None), document) or _named_file(
        "other", options.pop("other", None), document
    )
    for name in ("inputs", "witness"):
        if isinstance(options.get(name), str):
            options[name] = _file(options[name], document)
    if isinstance(options.get("inputs"), list):
        options["inputs"] = [
            _file(each, document) if isinstance(each, str) else each for each in options["inputs"]
        ]
    return Job(
        command,
        str(document.path or document.uri),
        document.text.string,
        document.path,
        document.syntax.name,
        document.settings,
        read_options(options, COMMANDS[command]),
        file,
        against_saved,
        bool(page),
        document.workspace,
    )


def _by_name(options: Mapping[str, Any], command: str) -> dict[str, Any]:
    return {option_name(name, COMMANDS[command]): value for name, value in options.items()}


def _named_file(option: str, name: object, document: Document) -> Path | None:
    if name is not None and (not isinstance(name, str) or "\0" in name):
        raise NanlintError(f"`{option}` must be a file's path or URI")
    return None if name is None else _file(name, document)


def _target(name: object, document: Document) -> Path | None:
    """An empty name asks for the plan alone, whatever the default is. Not every editor can send a null."""
    target = None if name == "" else _named_file("output", name, document)
    # The job cannot tell for a document that was never saved.
    if target and document.path and os.path.realpath(target) == os.path.realpath(document.path):
        raise NanlintError(f"{target} is the input; give the output another name")
    return target


def _file(name: str, document: Document) -> Path:
    """A URI, or a path that counts from the document's folder."""
    return path_of(name) or (document.path.parent if document.path else Path()) / name
