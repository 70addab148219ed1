"""What a search leaves out: in a checkout what Git says, and elsewhere what `.gitignore` files list."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nanlint_server.errors import NanlintError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class InCheckout(NamedTuple):
    ignored: frozenset[Path]

    def inside(self, folder: Path, warnings: list[str]) -> "Ignored":
        """Another repository, such as a submodule, has its own answer."""
        return _from_git(folder, folder, warnings) if _is_checkout(folder) else self

    def holds(self, path: Path, is_folder: bool) -> bool:
        return path in self.ignored


class OutsideCheckouts(NamedTuple):
    specs: tuple[tuple[Path, "GitIgnoreSpec"], ...] = ()  # each with its folder, the innermost first

    def inside(self, folder: Path, warnings: list[str]) -> "Ignored":
        if _is_checkout(folder):
            return _from_git(folder, folder, warnings)
        with suppress(OSError):
            if (path := folder / ".gitignore").is_file():
                return OutsideCheckouts(((folder, _read(path)), *self.specs))
        return self

    def holds(self, path: Path, is_folder: bool) -> bool:
        for folder, spec in self.specs:
            verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
            if verdict is not None:
                return verdict
        return False


Ignored = InCheckout | OutsideCheckouts


def ignored_around(folder: Path, warnings: list[str]) -> Ignored:
    """What the folders above say. They do not count against a folder that they ignore, since it was named."""
    chain = [folder, *folder.parents]
    checkout = checkout_around(folder)
    if checkout and checkout != folder:
        return _from_git(checkout, folder, warnings)
    ignored: Ignored = OutsideCheckouts()
    if not checkout and Path.cwd() in chain:
        for depth in range(chain.index(Path.cwd()), 0, -1):
            ignored = ignored.inside(chain[depth], warnings)
            if ignored.holds(chain[depth - 1], is_folder=True):
                ignored = OutsideCheckouts()
    return ignored


def checkout_around(folder: Path) -> Path | None:
    return next(filter(_is_checkout, (folder, *folder.parents)), None)


def _is_checkout(folder: Path) -> bool:
    return os.path.exists(folder / ".git")  # a file, in a worktree or a submodule


def _from_git(checkout: Path, folder: Path, warnings: list[str]) -> InCheckout:
    from nanlint_server.lint.git import ignored_paths

    try:
        return InCheckout(ignored_paths(checkout, folder))
    except NanlintError as error:
        # By `.gitignore` alone, a file that was added by force would be skipped.
        warnings.append(f"Git did not say what it ignores in {checkout}, so that is checked too: {error}")
        return InCheckout(frozenset())


def _read(path: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    lines = []
    for line in os.fsdecode(path.read_bytes()).removeprefix("\ufeff").splitlines():
        with suppress(ValueError, re.error):  # Git passes over a malformed pattern too
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines)
