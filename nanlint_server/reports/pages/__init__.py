"""Results as self-contained HTML pages.

Each function imports its own module, since only two of them need the plotting library.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nanlint_server.jobs.halve.result import HalveResult
    from nanlint_server.jobs.parity.result import ParityResult
    from nanlint_server.jobs.probe.result import ProbeResult
    from nanlint_server.lint.report import Report


def check_page(name: str, report: "Report") -> str:
    from nanlint_server.reports.pages.check import page_of_file

    return page_of_file(name, report)


def parity_page(result: "ParityResult") -> str:
    from nanlint_server.reports.pages.parity import page

    return page(result)


def probe_page(result: "ProbeResult") -> str:
    from nanlint_server.reports.pages.probe import page

    return page(result)


def halve_page(result: "HalveResult") -> str:
    from nanlint_server.reports.pages.halve import page

    return page(result)
