"""The text report of `check` on one graph, for a reader who has no terminal."""

import io

from nanlint_server.lint.report import Report
from nanlint_server.reports.check_result import CheckResult
from nanlint_server.reports.finding_text import findings_text
from nanlint_server.reports.summary import summary_text
from nanlint_server.reports.tally import tally_of
from nanlint_server.settings.model import Settings


def check_report(name: str, report: Report) -> str:
    stream = io.StringIO()
    result = CheckResult([], [], tally_of(name, report), "", False, Settings())
    return (findings_text(name, report, stream) + summary_text(result, stream)).rstrip("\n")
