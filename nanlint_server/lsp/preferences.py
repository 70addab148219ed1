"""The editor's settings: those of the linter, and those that only a server has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.settings.model import Settings
from nanlint_server.settings.tables import FILE_KEYS, KEYS, from_mapping
from nanlint_server.settings.values import is_unset, one_of, quoted

_SOURCE = "the editor's settings"
_DEFAULTS: dict[str, Any] = {
    "fixOnSave": False,
    "probeOnSave": False,
    "inlayHints": True,
    "codeLens": True,
    "parityOptions": {},
    "probeOptions": {},
    "halveOptions": {},
}


@dataclass(frozen=True)
class Preferences:
    lint: object = None  # as it was sent
    server: Mapping[str, Any] = field(default_factory=lambda: _DEFAULTS)
    messages: tuple[str, ...] = ()  # one for each bad setting of the server

    def over(self, settings: Settings) -> tuple[Settings, list[str]]:
        """These are read for each graph, since they may name a target that its settings file defines."""
        lint, messages = from_mapping(self.lint, _SOURCE, settings.targets)
        return settings.merged(lint), messages


def section_of(settings: object) -> object:
    """Our part of what an editor sends, or None. Some editors name the section and some do not."""
    if not isinstance(settings, Mapping):
        return None
    return settings.get("nanlint", settings if settings.keys() & {*KEYS, *FILE_KEYS, *_DEFAULTS} else None)


def layered(beneath: object, section: object) -> object:
    """`section` over `beneath`. An editor that is asked gives an empty value for what is unset."""
    if not isinstance(beneath, Mapping):
        return section
    given = section.items() if isinstance(section, Mapping) else ()
    return {**beneath, **{key: value for key, value in given if value not in (None, "", [], {})}}


def read_preferences(section: object) -> Preferences:
    server, messages = dict(_DEFAULTS), []
    if isinstance(section, Mapping):
        for key, value in section.items():
            try:
                if key in FILE_KEYS:
                    raise NanlintError(f"`{key}` belongs in `nanlint.toml` or `pyproject.toml`")
                # An editor that is asked for the section also sends the extension's own settings.
                if (
                    key not in ("path", "trace", "range")
                    and one_of(key, (*KEYS, *server), "setting") in server
                ):
                    server[key] = _checked(key, value)
            except NanlintError as error:
                messages.append(f"{_SOURCE}: {error}")
        section = {key: value for key, value in section.items() if key in (*KEYS, "range")}
    return Preferences(section, server, tuple(messages))


def _checked(key: str, value: object) -> object:
    default = _DEFAULTS[key]
    if is_unset(value):
        return default
    if not isinstance(value, type(default)):
        wanted = "true or false" if isinstance(default, bool) else "a table"
        raise NanlintError(f"`{key}` must be {wanted}, not {quoted(value)}")
    return value
