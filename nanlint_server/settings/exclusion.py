"""Which settings file, if any, excludes a graph."""

import os
from functools import cache
from pathlib import Path

from nanlint_server.settings.file_patterns import matches_file
from nanlint_server.settings.files import SettingsFile, file_in


class Exclusion:
    """For one search, in which each folder's settings are read once."""

    def __init__(self) -> None:
        self._file_in = cache(file_in)

    def excluder(self, path: str) -> SettingsFile | None:
        """A vendored project may bring its own settings, so those above count, up to the working folder's."""
        graph = Path(os.path.abspath(path))
        for folder in graph.parents:
            if found := self._file_in(folder):
                if matches_file(found.settings.exclude, graph.relative_to(folder).as_posix()):
                    return found
                if _is_working_in(folder):
                    break
        return None


def _is_working_in(folder: Path) -> bool:
    try:
        return Path.cwd().is_relative_to(os.path.realpath(folder))
    except OSError:  # the working folder was deleted
        return False
