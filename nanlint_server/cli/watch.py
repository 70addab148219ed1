"""`check --watch`.

It polls the files that a report depends on. watchfiles listens to folders, and so misses a change to a file
that a link in them leads to, which is how caches hold models and weights.
"""

import gc
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nanlint_server.cli.check_file import CheckRequest, FileOutcome, check_file, failed
from nanlint_server.cli.check_run import show
from nanlint_server.cli.failures import INTERRUPTED
from nanlint_server.formats.weights import version_of
from nanlint_server.lint.folders import FoundGraphs, find_graphs
from nanlint_server.lint.relinter import Relinter
from nanlint_server.reports.terminal import Paint, is_live
from nanlint_server.settings.files import nearest_file
from nanlint_server.words import counted

_PAUSE = 0.15  # seconds
_IDLE_SHARE = 20  # in a large tree, rest this many times as long as one look takes
_KEPT_LINTERS = 4


@dataclass
class _Watched:
    version: object
    weights: object
    outcome: FileOutcome


@dataclass
class _Session:
    request: CheckRequest
    files: dict[str, _Watched] = field(default_factory=dict)
    found: FoundGraphs = field(default_factory=FoundGraphs)
    linters: dict[str, Relinter] = field(default_factory=dict)  # of the files that changed last

    def stale(self) -> dict[str, object] | None:
        """The files to check again, with their versions, or None if the last report still stands."""
        found = find_graphs(self.request.paths)
        baseline = [self.request.baseline_file] if self.request.baseline_file else []
        versions = {file: (_versions([file, *baseline]), nearest_file(file)) for file in found.files}
        changed = any(self._is_stale(file, version) for file, version in versions.items())
        if not changed and found == self.found:
            return None
        self.found = found
        return dict(versions)

    def refresh(self, versions: dict[str, object]) -> list[FileOutcome]:
        self.files = {
            file: self._check(file, version) if self._is_stale(file, version) else self.files[file]
            for file, version in versions.items()
        }
        failures = [failed(name, message) for name, message in self.found.failures.items()]
        return [*failures, *(watched.outcome for watched in self.files.values())]

    def _is_stale(self, file: str, version: object) -> bool:
        old = self.files.get(file)
        return not old or old.version != version or old.weights != _versions(old.outcome.weights)

    def _check(self, file: str, version: object) -> _Watched:
        linter = self.linters[file] = self.linters.pop(file, Relinter())
        if len(self.linters) > _KEPT_LINTERS:
            del self.linters[next(iter(self.linters))]
        outcome = check_file(self.request, file, linter)
        return _Watched(version, _versions(outcome.weights), outcome)


def watch(request: CheckRequest) -> int:
    session = _Session(request)
    try:
        while True:
            started = time.monotonic()
            versions = session.stale()
            rest = max(_PAUSE, _IDLE_SHARE * (time.monotonic() - started))
            if versions is not None:
                _report(request, session.refresh(versions), session.found)
                gc.collect()
            time.sleep(rest)
    except KeyboardInterrupt:  # the usual way out, so not worth a message
        return INTERRUPTED


def _report(request: CheckRequest, outcomes: list[FileOutcome], found: FoundGraphs) -> None:
    if is_live(sys.stdout):
        print("\x1b[H\x1b[2J", end="", flush=True)
    show(request, outcomes, found)
    sys.stdout.flush()
    files = counted(len(found.files), "file")
    note = f"[{time.strftime('%H:%M:%S')}] Watching {files} for changes. Ctrl-C stops."
    print(Paint(sys.stderr)(note, "dim"), file=sys.stderr, flush=True)


def _versions(paths: Iterable[str | Path]) -> list[object]:
    return [version_of(path) for path in paths]
