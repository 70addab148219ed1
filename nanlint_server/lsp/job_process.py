"""The commands, as the server's worker runs them. A crash or a cancel then costs the server nothing."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import EXTENSIONS, SourceFile
from nanlint_server.formats.syntax import Syntax
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir.source import Span, TextEdit, apply_edits
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.progress import Progress
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.settings.model import Settings

PARITY, PROBE, HALVE = "nanlint.parity", "nanlint.probe", "nanlint.halve"


class Job(NamedTuple):
    command: str
    text: str
    path: Path | None
    syntax: str
    settings: Settings
    options: JobOptions
    file: Path | None  # what parity compares with, or where halve writes


class JobOutcome(NamedTuple):
    passed: bool
    summary: str
    json: Mapping[str, Any]
    findings: list[Finding]


def _parity(job: Job, syntax: Syntax, progress: Progress) -> JobOutcome:
    from nanlint_server.jobs.parity.job import parity_text
    from nanlint_server.reports.parity_json import parity_json
    from nanlint_server.reports.parity_text import parity_report

    result = parity_text(job.text, job.path, syntax, job.options, job.file, job.settings, progress)
    findings = [
        Finding("parity", "warning", each.span, each.value, each.message) for each in result.divergences()
    ]
    return JobOutcome(
        result.passed, result.summary(), {**parity_json(result), "report": parity_report(result)}, findings
    )


def _probe(job: Job, syntax: Syntax, progress: Progress) -> JobOutcome:
    from nanlint_server.jobs.probe.job import probe_text
    from nanlint_server.reports.probe_json import probe_json
    from nanlint_server.reports.probe_text import probe_report

    result = probe_text(job.text, job.path, syntax, job.options, job.settings, progress)
    findings = [each._replace(fixes=tuple(_fixes_as_edits(result.report, each))) for each in result.findings]
    return JobOutcome(
        not findings, result.summary(), {**probe_json(result), "report": probe_report(result)}, findings
    )


def _halve(job: Job, syntax: Syntax, progress: Progress) -> JobOutcome:
    from nanlint_server.jobs.halve.job import halve_source
    from nanlint_server.reports.halve_json import halve_json
    from nanlint_server.reports.halve_text import halve_report

    source = SourceFile(str(job.path or "untitled"), job.path, syntax, job.text)
    result = halve_source(source, job.file, job.options, job.settings, progress)
    return JobOutcome(
        result.passed, result.summary(), {**halve_json(result), "report": halve_report(result)}, []
    )


def _fixes_as_edits(report: Report, finding: Finding) -> Iterator[Fix]:
    """A finding's fixes as text edits, since the nodes that a `Repair` refers to stay in this process."""
    for fix in finding.fixes:
        if edits := report.edits(fix):
            span = Span(min(edit.span.start for edit in edits), max(edit.span.end for edit in edits))
            new = apply_edits(report.parsed.text[: span.end], edits)[span.start :]
            yield Fix(fix.title, fix.safety, None, TextEdit(span, new))


def run_job(job: Job, progress: Progress) -> JobOutcome:
    logging.basicConfig(format="nanlint: %(message)s")
    if sys.platform != "win32":
        os.nice(5)  # typing comes first
    syntax = next(each for each in EXTENSIONS.values() if each.name == job.syntax)
    try:
        return {PARITY: _parity, PROBE: _probe, HALVE: _halve}[job.command](job, syntax, progress)
    except NanlintError:
        raise
    except MemoryError:
        raise NanlintError("out of memory") from None
    except Exception as error:
        raise NanlintError(internal_error(job.command, error)) from None
