"""Asks Git what it ignores. It never ignores a file that it tracks."""

import os
import subprocess
from pathlib import Path

from nanlint_server.errors import NanlintError

# A repository's config may name programs: a file monitor, and those that fetch what a partial clone lacks.
_GIT = ("git", "-c", "core.fsmonitor=")
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


def ignored_paths(checkout: Path, folder: Path) -> frozenset[Path]:
    """The files and whole folders to leave out below `folder`; nothing, if Git ignores that folder itself.

    Raises NanlintError, with Git's own words, if it does not answer.
    """
    inside = folder.relative_to(checkout).as_posix()
    if folder != checkout and _ask(checkout, "check-ignore", "--no-index", f"./{inside}", none_found=1):
        return frozenset()
    listing = _ask(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return frozenset(folder / os.fsdecode(name) for name in listing.split(b"\0") if name)


def _ask(folder: Path, *command: str, none_found: int = 0) -> bytes:
    # In a hook, GIT_DIR and its like name the repository of the commit, wherever the folder is.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    try:
        ran = subprocess.run(
            [*_GIT, "-C", folder, *command],
            env=environment | _NO_FETCHING,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise NanlintError(f"cannot run `git`: {error.strerror}") from None
    if ran.returncode not in (0, none_found):
        said = " ".join(os.fsdecode(ran.stderr).split())
        raise NanlintError(said or f"`git` ended with status {ran.returncode}")
    return ran.stdout
