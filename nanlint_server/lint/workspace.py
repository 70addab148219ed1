"""Finds the Python file of a stack frame among the user's own files.

A frame is text from a model, and its path is that of another machine. So it only ever picks among the files
below the workspace's folders, and nothing that is read from one is shown.
"""

import os
import re
import tokenize
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from nanlint_server.ir.stack_traces import StackFrame
from nanlint_server.lint.gitignore import checkout_around

_PYTHON_BYTES = 2**22
_DEEPEST = 16  # how many of a path's last parts are tried
_OPENS_SCOPE = re.compile(r"(?:async +)?def |class ")


class PythonLine(NamedTuple):
    path: Path
    line: int  # where the code is now
    columns: tuple[int, int]  # of that code, counted from 0
    has_changed: bool = False  # since the export, so `line` is only where the code was


class Workspace:
    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self.folders = tuple(folders)

    def find(self, frame: StackFrame, model: str | Path | None = None) -> PythonLine | None:
        """The longest end of the frame's path that names a file which holds its code, or which surely did."""
        unconfirmed = None
        for path, is_sure in self._candidates(frame, model):
            lines = _lines_of(path)
            line, is_there, has_evidence = _followed(frame, lines)
            if is_there:
                return _at(path, lines, line)
            if (is_sure or has_evidence) and not frame.is_library and 1 <= line <= len(lines):
                unconfirmed = unconfirmed or _at(path, lines, line)._replace(has_changed=bool(frame.code))
        return unconfirmed

    def _candidates(self, frame: StackFrame, model: str | Path | None) -> Iterator[tuple[Path, bool]]:
        """Each with whether more than its name says that it is the frame's file."""
        parts = [part for part in frame.parts if part not in (".", "..")][-_DEEPEST:]
        if not frame.file.lower().endswith(".py") or frame.is_pytorch:
            return
        around = Path(os.path.abspath(model)).parents if model else ()
        bases = [
            (folder, base)
            for folder in self.folders
            for base in dict.fromkeys(
                [*(b for b in around if b.is_relative_to(folder)), folder, folder / "src"]
            )
        ]
        # A library counts only as a whole package, which may have been installed from this checkout.
        for start in range(1 if frame.is_library else len(parts)):
            for folder, base in bases:
                path = base.joinpath(*parts[start:])
                # A part may be a drive, and a file may be a link.
                if path.is_relative_to(folder) and os.path.isfile(path) and _is_inside(path, folder):
                    yield path, start == 0 or len(parts) - start > 1 or path == Path(frame.file)


def _followed(frame: StackFrame, written: Sequence[str]) -> tuple[int, bool, bool]:
    """Where the frame's line now is, whether its code is still there, and whether anything else of it is."""
    if not frame.code:
        return frame.line, False, any(f"def {frame.function}(" in text for text in written)
    if frame.line <= len(written) and written[frame.line - 1].strip() == frame.code:
        return frame.line, True, True
    lines = [text.strip() for text in written]
    recorded = [(frame.line, frame.code), *frame.neighbours]
    shifts = Counter(at - line for line, code in recorded for at, text in enumerate(lines, 1) if text == code)
    expected = frame.line + min(shifts, key=lambda shift: (-shifts[shift], abs(shift)), default=0)
    # The same code in another function is not this line.
    matches = (
        at
        for at, text in enumerate(lines, 1)
        if text == frame.code
        and not any(map(_OPENS_SCOPE.match, lines[max(min(at, expected), 0) : max(at, expected)]))
    )
    nearest = min(matches, key=lambda at: abs(at - expected), default=None)
    return nearest or expected, nearest is not None, max(shifts.values(), default=0) > 1


def _is_inside(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _at(path: Path, lines: tuple[str, ...], line: int) -> PythonLine:
    text = lines[line - 1].rstrip()
    return PythonLine(path, line, (len(text) - len(text.lstrip()), len(text)))


def _lines_of(path: Path) -> tuple[str, ...]:
    try:
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_size) if status.st_size <= _PYTHON_BYTES else ()
    except (OSError, SyntaxError, ValueError):  # Python could not have run such a file either
        return ()


@lru_cache(maxsize=32)
def _read(path: Path, *version: int) -> tuple[str, ...]:
    with tokenize.open(path) as file:
        return tuple(file)


# For the whole process, as in `advice`.
_editors: Workspace | None = None


@contextmanager
def in_workspace(workspace: Workspace) -> Iterator[None]:
    """Reports that are written meanwhile look in an editor's folders."""
    global _editors
    before, _editors = _editors, workspace
    try:
        yield
    finally:
        _editors = before


def present_workspace() -> Workspace:
    """For a command: the checkout that holds the working folder, or else that folder."""
    if _editors:
        return _editors
    here = Path.cwd()
    return Workspace([checkout_around(here) or here])
