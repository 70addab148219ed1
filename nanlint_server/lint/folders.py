"""Finds the graphs under folders, in a stable order, without those that are ignored or excluded."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nanlint_server.formats.files import EXTENSIONS, is_graph_file
from nanlint_server.lint.gitignore import Ignored, ignored_around
from nanlint_server.settings.exclusion import Exclusion
from nanlint_server.words import counted

# Other people's files: the onnx package alone holds thousands of models.
_FOREIGN_FOLDERS = frozenset({".git", ".hg", ".svn", "node_modules", "site-packages"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


@dataclass
class FoundGraphs:
    files: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # a message for each path that gave nothing
    warnings: list[str] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)


def find_graphs(paths: Iterable[str]) -> FoundGraphs:
    """Each file once, in the order given. A path that is named is taken even if Git ignores it.

    `exclude` holds for those too, since pre-commit names every file.
    """
    found = FoundGraphs()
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
    _exclude(found, named=set(paths))
    return found


def _exclude(found: FoundGraphs, named: set[str]) -> None:
    excluder = Exclusion().excluder
    # A name that is mistyped must still fail.
    by = {
        file: settings
        for file in found.files
        if file != "-" and (settings := excluder(file)) and os.path.lexists(file)
    }
    found.files = [file for file in found.files if file not in by]
    found.excluded = list(by)
    for folder in [name for name in found.failures if name not in named]:
        if excluder(os.path.join(folder, "*")):
            del found.failures[folder]
    for settings in {each.path: each for each in by.values()}.values():
        found.warnings += settings.messages
        # Whoever names a file, or gets no report at all, must learn why.
        files = [file for file in by if by[file].path == settings.path and (file in named or not found.files)]
        if files:
            what = files[0] if len(files) == 1 else counted(len(files), "file")
            found.warnings.append(f"`exclude` in {settings.path} leaves {what} unchecked")


def _identity(file: str) -> tuple[str, str]:
    """A link elsewhere is another graph to lint, since its weights and settings are those beside it."""
    try:
        return os.path.realpath(os.path.dirname(file)), os.path.realpath(file)
    except ValueError:
        return "", file


def _walk(top: str, found: FoundGraphs) -> None:
    """Python 3.11's `os.walk` is recursive, and fails in a tree that is 1,000 folders deep."""
    root = Path(os.path.realpath(top))
    # Each entry: the name to show, and for a folder its real path and what is ignored around it.
    pending: list[tuple[str, Path | None, Ignored]] = [(top, root, ignored_around(root, found.warnings))]
    while pending:
        name, folder, ignored = pending.pop()
        if folder is None:
            found.files.append(name)
            continue
        try:
            with os.scandir(name) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            found.failures[name] = f"cannot read {name}: {error.strerror}"
            continue
        ignored = ignored.inside(folder, found.warnings)
        for entry in entries:
            shown = entry.name if name in (".", f".{os.sep}") else entry.path
            if entry.is_dir(follow_symlinks=False):
                if not _is_foreign(entry) and not ignored.holds(folder / entry.name, is_folder=True):
                    pending.append((shown, folder / entry.name, ignored))
            # Emacs locks `a.rlx` with a dangling link `.#a.rlx`, and macOS keeps attributes in `._a.rlx`.
            elif (
                is_graph_file(entry.path)
                and not entry.name.startswith((".#", "._"))
                and not ignored.holds(folder / entry.name, is_folder=False)
            ):
                pending.append((shown, None, ignored))


def _is_foreign(folder: os.DirEntry[str]) -> bool:
    return folder.name in _FOREIGN_FOLDERS or any(
        os.path.exists(os.path.join(folder.path, mark)) for mark in _ENVIRONMENT_MARKS
    )
