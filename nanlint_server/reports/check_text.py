"""`check --format text`: each finding with its source line, then the summary."""

from typing import TextIO

from nanlint_server.lint.report import Report
from nanlint_server.reports.check_result import CheckResult, RenderedFile
from nanlint_server.reports.finding_text import concise_line, findings_text
from nanlint_server.reports.summary import summary_text

_REPEATED_ERRORS = 5
_SCREEN_LINES = 50


def render_file(name: str, report: Report, stream: TextIO) -> RenderedFile:
    errors = [finding for finding in report.findings if finding.severity == "error"]
    first_errors = [concise_line(name, report, each, stream) for each in errors[:_REPEATED_ERRORS]]
    return RenderedFile(findings_text(name, report, stream), first_errors)


def write_check_text(result: CheckResult, stream: TextIO) -> None:
    stream.write(_repeated_errors(result) + summary_text(result, stream))


def _repeated_errors(result: CheckResult) -> str:
    """The errors once more, when warnings have pushed them off the screen."""
    counts = result.tally.counts
    if not counts["warning"] or sum(file.text.count("\n") for file in result.files) <= _SCREEN_LINES:
        return ""
    lines = [line for file in result.files for line in file.data][:_REPEATED_ERRORS]
    if left := counts["error"] - len(lines):
        lines.append(f"and {left:,} more")
    return "Errors, again:\n" + "".join(f"  {line}\n" for line in lines) + "\n" if lines else ""
