"""The table of report formats. The commands take their `--format` choices and their writers from it.

A format's module defines `write_<job>_<format>(result, stream)`.
`check` lints in worker processes, so a module that serves it also defines
`render_file(name, report, stream)`, which runs in the worker. A module is imported only when it is chosen.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from nanlint_server.lint.report import Report
    from nanlint_server.reports.check_result import RenderedFile

ResultWriter = Callable[[Any, TextIO], None]
FileRenderer = Callable[[str, "Report", TextIO], "RenderedFile"]


# For each job and format, a module of this package.
FORMATS = {
    "check": {
        "text": "check_text",
        "concise": "check_concise",
        "json": "check_json",
        "sarif": "sarif",
        "github": "github",
        "html": "pages.check",
    },
    "parity": {"text": "parity_text", "json": "parity_json", "html": "pages.parity"},
    "probe": {"text": "probe_text", "json": "probe_json", "html": "pages.probe"},
    "halve": {"text": "halve_text", "json": "halve_json", "html": "pages.halve"},
}
# Those that can report on `check --diff`, which renders no findings.
DIFF_FORMATS = ("text", "concise")


def result_writer(job: str, format_name: str) -> ResultWriter:
    write: ResultWriter = getattr(_module(job, format_name), f"write_{job}_{format_name}")
    return write


def file_renderer(format_name: str) -> FileRenderer:
    render: FileRenderer = _module("check", format_name).render_file
    return render


def _module(job: str, format_name: str) -> Any:
    return import_module(f"nanlint_server.reports.{FORMATS[job][format_name]}")
