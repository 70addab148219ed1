"""`check --format concise`: one line for each finding."""

import sys
from typing import TextIO

from nanlint_server.lint.report import Report
from nanlint_server.reports.check_result import CheckResult, RenderedFile
from nanlint_server.reports.finding_text import concise_line
from nanlint_server.reports.summary import summary_text


def render_file(name: str, report: Report, stream: TextIO) -> RenderedFile:
    return RenderedFile("".join(concise_line(name, report, each, stream) + "\n" for each in report.findings))


def write_check_concise(result: CheckResult, stream: TextIO) -> None:
    """The summary goes to standard error, so that every line on `stream` is a finding."""
    sys.stderr.write(summary_text(result, sys.stderr))
