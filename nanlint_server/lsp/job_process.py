"""The commands, as the server's worker runs them. A crash or a cancel then costs the server nothing."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from nanlint_server.advice import for_editor
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import EXTENSIONS, SourceFile, read_source
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir.source import joined
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.progress import Progress
from nanlint_server.lint.report import Report
from nanlint_server.lint.workspace import Workspace, in_workspace
from nanlint_server.reports import pages
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.settings.model import Settings
from nanlint_server.words import plain

PARITY, PROBE, HALVE, PICTURE = "nanlint.parity", "nanlint.probe", "nanlint.halve", "nanlint.picture"


def job_name(command: str) -> str:
    return command.removeprefix("nanlint.")


@dataclass(frozen=True)
class Job:
    command: str
    name: str  # the document's path, or else its URI
    text: str
    path: Path | None
    syntax: str
    settings: Settings
    options: JobOptions
    file: Path | None  # what parity compares with, or where halve writes
    against_saved: bool  # parity compares the text with the binary that it shows
    page: bool
    workspace: Workspace = field(default_factory=Workspace)
    asked_at: datetime = field(default_factory=datetime.now)

    @property
    def other_files(self) -> list[Path]:
        """What it reads beside the document."""
        compared = self.path if self.against_saved else self.file if self.command == PARITY else None
        return [each for each in (compared, *self.options.given) if isinstance(each, Path)]

    def source(self, name: str = "") -> SourceFile:
        syntax = next(each for each in EXTENSIONS.values() if each.name == self.syntax)
        return SourceFile(name or str(self.path or "untitled"), self.path, syntax, self.text)


class JobOutcome(NamedTuple):
    passed: bool
    summary: str  # for a pop-up; empty for none
    json: Mapping[str, Any]
    findings: list[Finding]


def _shown(job: Job, report: str, draw: Callable[[], str]) -> dict[str, str]:
    """The text report, and the page if it was asked for."""
    when = f"{job.asked_at:%H:%M:%S on %Y-%m-%d}"
    shown = {"report": f"{job_name(job.command).capitalize()} of {plain(job.name)}, at {when}\n\n{report}"}
    if job.page:
        shown["page"] = draw()
    return shown


def _parity(job: Job, progress: Progress) -> JobOutcome:
    from nanlint_server.jobs.parity.job import parity_sources, read_second
    from nanlint_server.jobs.parity.viewpoint import turn_to_second
    from nanlint_server.reports.parity_json import parity_json
    from nanlint_server.reports.parity_text import parity_report

    buffer = job.source(job.path.name if job.path else "")
    if job.path and job.against_saved:
        saved = replace(read_source(job.path), name=f"the saved {buffer.name}")
        result = parity_sources(saved, buffer, job.options, job.settings, progress)
        turn_to_second(result)
    else:
        other = read_second(job.file) if job.file else None
        result = parity_sources(buffer, other, job.options, job.settings, progress)
    findings = [
        Finding("parity", "warning", each.span, each.value, each.message) for each in result.divergences()
    ]
    shown = _shown(job, parity_report(result), lambda: pages.parity_page(result))
    return JobOutcome(result.passed, result.summary(), {**parity_json(result), **shown}, findings)


def _probe(job: Job, progress: Progress) -> JobOutcome:
    from nanlint_server.jobs.probe.job import probe_source
    from nanlint_server.reports.probe_json import probe_json
    from nanlint_server.reports.probe_text import probe_report

    result = probe_source(job.source(), job.options, job.settings, progress)
    findings = [
        each._replace(fixes=tuple(_fixes_as_edits(result.report, each)), nodes=()) for each in result.findings
    ]
    shown = _shown(job, probe_report(result), lambda: pages.probe_page(result))
    passed = not (findings or result.hidden)
    return JobOutcome(passed, result.summary(), {**probe_json(result), **shown}, findings)


def _halve(job: Job, progress: Progress) -> JobOutcome:
    from nanlint_server.jobs.halve.job import halve_source
    from nanlint_server.reports.halve_json import halve_json
    from nanlint_server.reports.halve_text import halve_report

    result = halve_source(job.source(), job.file, job.options, job.settings, progress)
    shown = _shown(job, halve_report(result), lambda: pages.halve_page(result))
    return JobOutcome(result.passed, result.summary(), {**halve_json(result), **shown}, [])


def _picture(job: Job, progress: Progress) -> JobOutcome:
    from nanlint_server.lint.files import lint_source
    from nanlint_server.reports.check_json import check_json
    from nanlint_server.reports.check_report import check_report

    progress(0, 1, "reading")
    source = job.source()
    report = lint_source(source, job.settings)
    shown = _shown(job, check_report(source.name, report), lambda: pages.check_page(source.name, report))
    return JobOutcome(True, "", {**check_json([(source.name, report)]), **shown}, [])


def _fixes_as_edits(report: Report, finding: Finding) -> Iterator[Fix]:
    """A finding's fixes as text edits, since the nodes that a `Repair` refers to stay in this process."""
    for fix in finding.fixes:
        if edits := report.edits(fix):
            yield Fix(fix.title, fix.safety, None, joined(report.parsed.text, edits))


def run_job(job: Job, progress: Progress) -> JobOutcome:
    logging.basicConfig(format="nanlint: %(message)s")
    if sys.platform != "win32":
        os.nice(5)  # typing comes first
    os.environ["NO_COLOR"] = "1"  # FORCE_COLOR is meant for a terminal
    run = {PARITY: _parity, PROBE: _probe, HALVE: _halve, PICTURE: _picture}[job.command]
    try:
        with for_editor(job_name(job.command)), in_workspace(job.workspace):
            return run(job, progress)
    except NanlintError:
        raise
    except MemoryError:
        raise NanlintError("out of memory") from None
    except Exception as error:
        raise NanlintError(internal_error(job.command, error)) from None
