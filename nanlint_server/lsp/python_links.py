"""Links from a converted model's text to the Python lines that made it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nanlint_server.ir.stack_traces import StackFrame
from nanlint_server.lint.sources import PythonSource, Sources
from nanlint_server.lint.workspace import PythonLine, Workspace
from nanlint_server.lsp.markup import block, code, escape, prose
from nanlint_server.lsp.text import Json
from nanlint_server.reports.python_lines import cause_frames, frame_words, shown_frames
from nanlint_server.rules.findings import Finding


class PythonLink(NamedTuple):
    label: str  # what the line has to do with the finding
    frame: StackFrame
    found: PythonLine | None  # None outside the workspace

    @property
    def place(self) -> str:
        if self.found:
            return f"{self.found.path.name}:{self.found.line}"
        return f"{self.frame.brief_file}:{self.frame.line}"

    @property
    def code(self) -> str:
        was = "it was " * bool(self.found and self.found.has_changed)
        return was + self.frame.code if self.frame.code else f"in {self.frame.function}"


class PythonLinks:
    """For one version of one document."""

    def __init__(self, sources: Sources, workspace: Workspace, model: Path | None) -> None:
        self._sources, self._workspace, self._model = sources, workspace, model
        self._found: dict[StackFrame, PythonLine | None] = {}

    def of_finding(self, finding: Finding) -> tuple[PythonLink, ...]:
        source = self._sources.of_finding(finding)
        causes = (self._link("cause", frame) for frame in cause_frames(self._sources, finding.path, source))
        return (*self.of_source(source), *causes)

    def of_source(self, source: PythonSource) -> list[PythonLink]:
        return [self._link("source", frame) for frame in shown_frames(source)]

    def markdown(self, source: PythonSource) -> Iterator[str]:
        for link in self.of_source(source):
            found = link.found
            shown = (
                f"[{escape(link.place)}]({found.path.as_uri()}#L{found.line})" if found else code(link.place)
            )
            yield f"From {shown}{prose(frame_words(link.frame, found))}."
            yield block(link.frame.code, "python") if link.frame.code else ""
        yield f"In the module {code(source.module)}." if source.module else ""

    def _link(self, label: str, frame: StackFrame) -> PythonLink:
        if frame not in self._found:
            self._found[frame] = self._workspace.find(frame, self._model)
        return PythonLink(label, frame, self._found[frame])


def location(found: PythonLine) -> Json:
    # An indent is as long in every encoding.
    start = {"line": found.line - 1, "character": found.columns[0]}
    return {"uri": found.path.as_uri(), "range": {"start": start, "end": start}}
