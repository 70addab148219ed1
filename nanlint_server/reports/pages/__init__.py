"""Results as self-contained HTML pages. With `in_editor`, a page gives no advice about flags.

Each function imports its own module, since only two of them need the plotting library.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from nanlint_server.advice import for_editor

if TYPE_CHECKING:
    from nanlint_server.jobs.halve.result import HalveResult
    from nanlint_server.jobs.parity.result import ParityResult
    from nanlint_server.jobs.probe.result import ProbeResult
    from nanlint_server.lint.report import Report


def check_page(name: str, report: "Report", in_editor: bool = False) -> str:
    from nanlint_server.reports.pages.check import page_of_file

    with _reader("", in_editor):
        return page_of_file(name, report)


def parity_page(result: "ParityResult", in_editor: bool = False) -> str:
    from nanlint_server.reports.pages.parity import page

    with _reader("parity", in_editor):
        return page(result)


def probe_page(result: "ProbeResult", in_editor: bool = False) -> str:
    from nanlint_server.reports.pages.probe import page

    with _reader("probe", in_editor):
        return page(result)


def halve_page(result: "HalveResult", in_editor: bool = False) -> str:
    from nanlint_server.reports.pages.halve import page

    with _reader("halve", in_editor):
        return page(result)


def _reader(job: str, in_editor: bool) -> AbstractContextManager[None]:
    return for_editor(job) if in_editor else nullcontext()
