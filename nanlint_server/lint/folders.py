"""Finds the graphs under folders, in a stable order and without those that Git ignores."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nanlint_server.formats.files import EXTENSIONS, syntax_for

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Other people's files: the onnx package alone holds thousands of models.
_FOREIGN_FOLDERS = frozenset({".git", ".hg", ".svn", "node_modules", "site-packages"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class _IgnoreFile(NamedTuple):
    folder: Path
    patterns: "GitIgnoreSpec"


@dataclass
class Found:
    files: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # a message for each path that gave nothing


def find_graphs(paths: Iterable[str]) -> Found:
    """Each file once, in the order given. A path that is named is taken even if Git ignores it."""
    found = Found()
    paths = list(paths)
    for path in paths:
        if path != "-" and os.path.isdir(path):
            _walk(path, found)
        else:
            found.files.append(path)
    if not found.files and not found.failures:
        where = f"{paths[0]} holds" if len(paths) == 1 else "the folders hold"
        found.failures[paths[0]] = (
            f"{where} no graph ({', '.join(EXTENSIONS)}); what Git ignores is checked only by name"
        )
    first_names: dict[tuple[str, str], str] = {}
    for file in found.files:
        first_names.setdefault(_identity(file), file)
    found.files = list(first_names.values())
    return found


def _identity(file: str) -> tuple[str, str]:
    """A link elsewhere is another graph to lint, since its weights and settings are those beside it."""
    try:
        return os.path.realpath(os.path.dirname(file)), os.path.realpath(file)
    except ValueError:
        return "", file


def _walk(top: str, found: Found) -> None:
    root = Path(os.path.realpath(top))
    # Each entry: the name to show, and for a folder its real path and the ignore files around it.
    pending: list[tuple[str, Path | None, list[_IgnoreFile]]] = [(top, root, _outer_ignore_files(root))]
    while pending:
        name, folder, ignores = pending.pop()
        if folder is None:
            found.files.append(name)
            continue
        try:
            with os.scandir(name) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            found.failures[name] = f"cannot read {name}: {error.strerror}"
            continue
        ignores = _with_ignore_files_of(folder, ignores)
        for entry in entries:
            shown = entry.name if name in (".", f".{os.sep}") else entry.path
            if entry.is_dir(follow_symlinks=False):
                if not _is_foreign(entry) and not _is_ignored(folder / entry.name, "/", ignores):
                    pending.append((shown, folder / entry.name, ignores))
            # Emacs locks `a.rlx` with a dangling link `.#a.rlx`, and macOS keeps attributes in `._a.rlx`.
            elif (
                syntax_for(entry.name)
                and not entry.name.startswith((".#", "._"))
                and not _is_ignored(folder / entry.name, "", ignores)
            ):
                pending.append((shown, None, []))


def _is_foreign(folder: os.DirEntry[str]) -> bool:
    return folder.name in _FOREIGN_FOLDERS or any(
        os.path.exists(os.path.join(folder.path, mark)) for mark in _ENVIRONMENT_MARKS
    )


def _is_ignored(path: Path, ending: str, ignores: list[_IgnoreFile]) -> bool:
    for folder, patterns in reversed(ignores):
        verdict = patterns.check_file(path.relative_to(folder).as_posix() + ending).include
        if verdict is not None:
            return verdict
    return False


def _outer_ignore_files(folder: Path) -> list[_IgnoreFile]:
    """Those from the repository's root down to `folder`, or from the working folder if there is no root."""
    chain = [folder, *folder.parents]
    top = next((each for each in chain if os.path.exists(each / ".git")), None) or Path.cwd()
    ignores: list[_IgnoreFile] = []
    for depth in range(chain.index(top) if top in chain else 0, 0, -1):
        ignores = _with_ignore_files_of(chain[depth], ignores)
        if _is_ignored(chain[depth - 1], "/", ignores):
            ignores = []  # the folder was asked for by name
    return ignores


def _with_ignore_files_of(folder: Path, outer: list[_IgnoreFile]) -> list[_IgnoreFile]:
    ignores = [] if os.path.exists(folder / ".git") else [*outer]
    for path in (folder / ".git" / "info" / "exclude", folder / ".gitignore"):
        with suppress(OSError):
            if path.is_file():
                ignores.append(_IgnoreFile(folder, _patterns(path.read_bytes())))
    return ignores


def _patterns(data: bytes) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    patterns = []
    for line in os.fsdecode(data).removeprefix("\ufeff").split("\n"):
        with suppress(ValueError):  # Git passes over a malformed pattern too
            patterns += GitIgnoreSpec.from_lines([line.removesuffix("\r")]).patterns
    return GitIgnoreSpec(patterns)
