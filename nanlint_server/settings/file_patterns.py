"""Patterns for files, written as in a `.gitignore` that stands beside the settings file."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from nanlint_server.errors import NanlintError
from nanlint_server.settings.values import patterns, quoted

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Other tools take `./models` for the folder beside the settings. Git spells that `/models`.
_HERE = re.compile(r"^(!?)\./")


def file_patterns(value: object) -> tuple[str, ...]:
    """One that is bad raises NanlintError for all: without a `!` pattern the rest would match more."""
    distinct = patterns(value)
    for pattern in distinct:
        if ".." in pattern.removeprefix("!").split("/"):
            raise NanlintError(f"{quoted(pattern)} leads out of the folder of the settings file")
        try:
            _spec((pattern,))
        except (ValueError, re.error):
            raise NanlintError(f"{quoted(pattern)} is not a pattern that a `.gitignore` could hold") from None
    if distinct and distinct[0].startswith("!"):
        raise NanlintError(
            f"{quoted(distinct[0])} needs a pattern before it, such as `*`, to be an exception to"
        )
    # The last match decides, so a pattern that repeats must stay.
    return tuple(value) if isinstance(value, list) else distinct


def matches_file(listed: tuple[str, ...], relative: str) -> bool:
    return bool(listed) and _spec(listed).match_file(relative)


@lru_cache(maxsize=1024)
def _spec(listed: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines([_HERE.sub(r"\1/", pattern) for pattern in listed])
