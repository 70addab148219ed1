"""Checks, and perhaps fixes, one file. The outcome is plain data, so that a worker can send it back."""

import sys
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from nanlint_server.cli.failures import describe
from nanlint_server.cli.fixed_text import Output, deliver
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import SourceFile, read_source, read_stream
from nanlint_server.formats.mapping import CAN_REPLACE_MAPPED
from nanlint_server.formats.weights import version_of
from nanlint_server.lint.binary_fixes import add_text_fixes
from nanlint_server.lint.files import input_names, lint_source, matched_patterns
from nanlint_server.lint.linter import Linter
from nanlint_server.lint.report import Report
from nanlint_server.reports.check_result import Fixing, RenderedFile
from nanlint_server.reports.registry import file_renderer
from nanlint_server.reports.tally import Tally, tally_of
from nanlint_server.settings.files import SettingsFile, nearest_file
from nanlint_server.settings.model import Settings

if TYPE_CHECKING:
    from nanlint_server.lint.baseline import Baseline, FileMatch
    from nanlint_server.lint.relinter import Relinter


@dataclass(frozen=True)
class CheckRequest:
    paths: tuple[str, ...]
    settings: Settings  # from the flags
    format: str
    fail_on: str
    fixing: Fixing
    unsafe: bool
    stdin_name: str | None
    baseline_file: str | None = None
    updates_baseline: bool = False

    @property
    def stream(self) -> TextIO:
        """Where the report goes: standard output, unless a patch or the fixed text is there."""
        return sys.stderr if self.fixing == "diff" or (self.fixing and "-" in self.paths) else sys.stdout

    def baseline(self) -> "Baseline | None":
        """As its file now is. Raises NanlintError."""
        if self.baseline_file is None:
            return None
        return _baseline(self.baseline_file, self.updates_baseline, version_of(self.baseline_file))

    def name_of(self, file: str) -> str:
        return (self.stdin_name or file) if file == "-" else file


@lru_cache(maxsize=1)
def _baseline(file: str, is_updated: bool, version: object) -> "Baseline":
    """Each process reads it once for all its graphs."""
    from nanlint_server.lint.baseline import read_baseline

    return read_baseline(file, is_updated)


@dataclass
class FileOutcome:
    name: str
    tally: Tally = field(default_factory=Tally)
    failure: str = ""
    rendered: RenderedFile | None = None
    output: Output = ""  # a patch, or the fixed model of standard input
    inputs: list[str] = field(default_factory=list)
    patterns: set[str] = field(default_factory=set)  # of `keep`, that match something here
    settings_file: SettingsFile | None = None
    weights: list[Path] = field(default_factory=list)  # the files that were looked for
    match: "FileMatch | None" = None


def failed(name: str, message: str) -> FileOutcome:
    outcome = FileOutcome(name, failure=message)
    outcome.tally.counts.update(failures=1, unread=1)
    return outcome


def check_file(request: CheckRequest, file: str, linter: "Relinter | None" = None) -> FileOutcome:
    """Any error becomes this file's `failure`, so the other files are still checked."""
    name = request.name_of(file)
    try:
        return _check(request, _read(request, file, is_watched=linter is not None), file, linter)
    except NanlintError as error:
        return failed(name, str(error) if name in str(error) else f"{name}: {error}")
    except Exception as error:
        return failed(name, f"{name}: {describe(error)}")


def _read(request: CheckRequest, file: str, is_watched: bool) -> SourceFile:
    if is_watched:
        return read_source(file, may_map=False)
    if file != "-":
        return read_source(file, may_map=CAN_REPLACE_MAPPED or not request.fixing)
    path = Path(request.stdin_name) if request.stdin_name else None
    return read_stream(sys.stdin.buffer, request.name_of(file), path)


def _check(request: CheckRequest, source: SourceFile, file: str, linter: "Relinter | None") -> FileOutcome:
    outcome = FileOutcome(source.name, settings_file=nearest_file(source.name))
    try:
        settings = (outcome.settings_file.settings if outcome.settings_file else Settings()).merged(
            request.settings
        )
    except NanlintError as error:
        # Without the file's name, so that it is said once. The settings file may show why.
        return replace(failed(source.name, f"--target: {error}"), settings_file=outcome.settings_file)
    source, report = _fix(request, source, file, settings, outcome) if request.fixing else (source, None)
    lacks_text_fixes = source.binary and report is None
    fresh = Linter()
    report = report or (linter.lint(source, settings) if linter else lint_source(source, settings, fresh))
    if baseline := request.baseline():
        report, outcome.match = baseline.applied(report, source.path or "<stdin>")
        outcome.tally.counts.update(accepted=outcome.match.hidden)
    if lacks_text_fixes:
        add_text_fixes(report, source, settings, fresh)
    outcome.tally.add(tally_of(source.name, report))
    outcome.inputs = input_names(report)
    outcome.patterns = matched_patterns(settings.keep, report.parsed)
    outcome.weights = [
        path for each in (source.weights, linter and linter.weights) if each for path in each.sought
    ]
    if request.fixing != "diff":
        outcome.rendered = file_renderer(request.format)(source.name, report, request.stream)
    # Freeing these takes 4% of a large lint. In a cycle they wait for a collection, and after a lone file
    # the process ends without one.
    cycle: list[object] = [report, fresh]
    cycle.append(cycle)
    return outcome


def _fix(
    request: CheckRequest, source: SourceFile, file: str, settings: Settings, outcome: FileOutcome
) -> tuple[SourceFile, Report | None]:
    """Fixes the file or makes its patch. Returns the file as it now is, and its report if that is known."""
    from nanlint_server.lint.fixing import fix_source

    try:
        later, fixed = fix_source(source, settings, request.unsafe)
        outcome.output = deliver(source, later, request.fixing, is_stdin=file == "-")
    except NanlintError as error:
        outcome.failure = str(error)
        outcome.tally.counts.update(failures=1)
        return source, None
    outcome.tally.counts.update({"fixes": fixed.count, "fixed files": int(later is not source)})
    if request.unsafe:
        from nanlint_server.jobs.probe.risks import unproven

        ops, outputs = unproven(fixed.report.analyses)
        outcome.tally.counts.update(
            {"unsafe fixes": fixed.unsafe, "unproven ops": ops, "unproven outputs": outputs}
        )
    if request.fixing == "diff" and later is not source:
        return source, None
    if later.binary and fixed.text:  # it went through text, and was linted afresh
        add_text_fixes(fixed.report, later, settings, Linter())
    return later, fixed.report
