"""Advice in its reader's terms: flags and commands on the command line, settings and comments in an editor.

tests/test_advice.py refuses a flag in any message that does not come through here.
"""

from collections.abc import Iterator
from contextlib import contextmanager

_PLURALS = {"dim": "dims", "range": "ranges"}
# For the whole process, and not in a context variable, so that every thread of a job sees it.
_editor_job: str | None = None


@contextmanager
def for_editor(job: str = "") -> Iterator[None]:
    """What is worded meanwhile is read in an editor. `job` is `parity`, `probe` or `halve`, if one runs."""
    global _editor_job
    before, _editor_job = _editor_job, job or _editor_job or ""
    try:
        yield
    finally:
        _editor_job = before


def is_for_editor() -> bool:
    return _editor_job is not None


def advice(command_line: str, editor: str = "") -> str:
    """One of two wordings. Without the second, an editor is told nothing."""
    return editor if is_for_editor() else command_line


def option(written: str) -> str:
    """A flag such as `--dim` or `--judge ops`, or what stands for it in the editor's settings."""
    name, _, value = written.removeprefix("--").partition(" ")
    key = _PLURALS.get(name, name.replace("-", "_"))
    entry = f'`"{key}": "{value}"`' if value else f"`{key}`"
    place = f"the setting `nanlint.{_editor_job}Options`" if _editor_job else "the command's options"
    return advice(f"`{written}`", f"{entry} in {place}")


def flag(name: str, *values: str) -> list[str]:
    """The words that give a flag each value, in a command that only the command line is told to run."""
    spelled = ([f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value] for value in values)
    return [word for words in spelled for word in words]
