"""What Git ignores, asked one folder at a time as Git does."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import Pattern

# pathspec lets a pattern that matches a folder match all below it, so `!*/` would bring back every file.
# Git judges each entry alone. With this name after both pattern and path, pathspec does too.
_END = "/\0"
_TRAILING_SPACES = re.compile(r"(?<!\\) *\r?$")


class _Rule(NamedTuple):
    folder: Path
    pattern: "Pattern"
    ignores: bool  # False after `!`
    folders_only: bool


class Ignores(NamedTuple):
    rules: tuple[_Rule, ...] = ()  # the last that matches decides

    @staticmethod
    def around(folder: Path) -> "Ignores":
        """The rules above a folder, from the repository's root, or else from the working folder."""
        chain = [folder, *folder.parents]
        top = next((each for each in chain if os.path.exists(each / ".git")), None) or Path.cwd()
        ignores = Ignores()
        for depth in range(chain.index(top) if top in chain else 0, 0, -1):
            ignores = ignores.inside(chain[depth])
            if ignores.match(chain[depth - 1], is_folder=True):
                ignores = Ignores()  # the folder was asked for by name
        return ignores

    def inside(self, folder: Path) -> "Ignores":
        """These rules and the folder's own. Another repository starts afresh."""
        rules = () if os.path.exists(folder / ".git") else self.rules
        for path in (folder / ".git" / "info" / "exclude", folder / ".gitignore"):
            with suppress(OSError):
                if path.is_file():
                    rules += tuple(_read(folder, path.read_bytes()))
        return Ignores(rules)

    def match(self, path: Path, is_folder: bool) -> bool:
        relative: dict[Path, str] = {}
        for folder, pattern, ignores, folders_only in reversed(self.rules):
            if folder not in relative:
                relative[folder] = path.relative_to(folder).as_posix() + _END
            if (is_folder or not folders_only) and pattern.match_file(relative[folder]):
                return ignores
        return False


def _read(folder: Path, data: bytes) -> Iterator[_Rule]:
    from pathspec import GitIgnoreSpec

    for line in os.fsdecode(data).removeprefix("\ufeff").split("\n"):
        line = _TRAILING_SPACES.sub("", line, count=1)
        glob = line.removeprefix("!").removesuffix("/")
        if not glob or line.startswith("#"):
            continue
        glob = f"/{glob.removeprefix('/')}" if "/" in glob else f"**/{glob}"
        if glob.endswith("/**"):
            glob += "/*"
        with suppress(ValueError, re.error):  # Git passes over a malformed pattern too
            for pattern in GitIgnoreSpec.from_lines([glob + _END]).patterns:
                yield _Rule(folder, pattern, not line.startswith("!"), line.endswith("/"))
