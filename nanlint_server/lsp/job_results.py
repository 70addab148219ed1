"""What commands found in a document, for as long as all that they ran on stays as it was."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nanlint_server.formats.weights import version_of
from nanlint_server.rules.findings import Finding


@dataclass(eq=False)
class _Expected:
    command: str
    files: Sequence[Path]
    versions: object
    findings: Sequence[Finding] | None = None  # None while the job runs

    @property
    def is_stale(self) -> bool:
        return _versions(self.files) != self.versions


def _versions(files: Iterable[Path]) -> object:
    """A folder of inputs counts with all that is in it."""
    return {each: version_of(each) for file in files for each in (file, *_inside(file))}


def _inside(path: Path) -> list[Path]:
    try:
        return list(path.iterdir())
    except (OSError, ValueError):
        return []


class JobResults:
    def __init__(self, changed: Callable[[], None], catch_up: Callable[[], None]) -> None:
        self._changed = changed
        self._catch_up = catch_up
        self._runs: list[_Expected] = []

    def expect(self, command: str, files: Iterable[Path] = ()) -> Callable[[Sequence[Finding]], None]:
        """Call it as a job takes the text and the settings. `files` are the others that the job reads.

        It gives the function that shows the job's findings, unless any of those has changed by then.
        """
        # A change that came before the job, and is noticed after it, must not end its results.
        self._catch_up()
        paths = list(files)
        run = _Expected(command, paths, _versions(paths))
        self._runs.append(run)

        def show(findings: Sequence[Finding]) -> None:
            if run in self._runs and not run.is_stale:
                self._runs = [each for each in self._runs if each.command != command or each.findings is None]
                run.findings = findings
                self._changed()

        return show

    def after(self, found: list[Finding]) -> list[Finding]:
        """`found`, then the commands' findings that it does not have."""
        for run in self._runs:
            if run.findings:
                shown = {(finding.rule, finding.span) for finding in found}
                found = found + [each for each in run.findings if (each.rule, each.span) not in shown]
        return found

    def clear(self) -> None:
        """For a caller that is about to publish anyway."""
        self._runs = []

    def drop(self, command: str) -> None:
        self._drop([run for run in self._runs if run.command == command])

    def drop_stale(self) -> None:
        self._drop([run for run in self._runs if run.is_stale])

    def _drop(self, gone: list[_Expected]) -> None:
        self._runs = [run for run in self._runs if run not in gone]
        if any(run.findings for run in gone):
            self._changed()
