"""The table of report formats. The commands take their `--format` choices and their writers from it.

A row's module defines `write_<job>_<format>(result, stream)` for each of the row's jobs and formats.
`check` lints in worker processes, so a module that serves it also defines
`render_file(name, report, stream)`, which runs in the worker. A module is imported only when it is chosen.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

if TYPE_CHECKING:
    from nanlint_server.lint.report import Report
    from nanlint_server.reports.check_result import RenderedFile

ResultWriter = Callable[[Any, TextIO], None]
FileRenderer = Callable[[str, "Report", TextIO], "RenderedFile"]


class Renderer(NamedTuple):
    jobs: tuple[str, ...]
    formats: tuple[str, ...]
    module: str  # in this package
    allows_diff: bool = False  # it can report on `check --diff`, which renders no findings


RENDERERS = (
    Renderer(("check",), ("text",), "check_text", allows_diff=True),
    Renderer(("check",), ("concise",), "check_concise", allows_diff=True),
    Renderer(("check",), ("json",), "check_json"),
    Renderer(("check",), ("sarif",), "sarif"),
    Renderer(("check",), ("github",), "github"),
    Renderer(("check",), ("html",), "pages.check"),
    Renderer(("parity",), ("text",), "parity_text"),
    Renderer(("parity",), ("json",), "parity_json"),
    Renderer(("parity",), ("html",), "pages.parity"),
    Renderer(("probe",), ("text",), "probe_text"),
    Renderer(("probe",), ("json",), "probe_json"),
    Renderer(("probe",), ("html",), "pages.probe"),
    Renderer(("halve",), ("text",), "halve_text"),
    Renderer(("halve",), ("json",), "halve_json"),
    Renderer(("halve",), ("html",), "pages.halve"),
)


def formats_of(job: str) -> dict[str, Renderer]:
    return {name: row for row in RENDERERS if job in row.jobs for name in row.formats}


def result_writer(job: str, format_name: str) -> ResultWriter:
    write: ResultWriter = getattr(_module(job, format_name), f"write_{job}_{format_name}")
    return write


def file_renderer(format_name: str) -> FileRenderer:
    render: FileRenderer = _module("check", format_name).render_file
    return render


def _module(job: str, format_name: str) -> Any:
    return import_module(f"nanlint_server.reports.{formats_of(job)[format_name].module}")
