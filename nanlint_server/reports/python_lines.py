"""A value's Python line and module, as every report words them. `model` is the file that records them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from nanlint_server.advice import is_for_editor
from nanlint_server.ir.stack_traces import StackFrame
from nanlint_server.lint.sources import PythonSource, Sources, Use
from nanlint_server.lint.workspace import PythonLine, present_workspace
from nanlint_server.reports.json_output import Json
from nanlint_server.rules.findings import PathStep
from nanlint_server.words import counted, plain

CHANGED = "which has changed since the export"
_OTHER_USES = 3
_Item = TypeVar("_Item")


def source_json(source: PythonSource) -> Json:
    frame = source.frame
    place = frame and {"file": frame.file, "line": frame.line, "function": frame.function}
    return {"source": place, "module": source.module or None}


def traced_json(source: PythonSource) -> Json:
    """For the rows of a long list, which gain the keys only where there is a stack trace."""
    return source_json(source) if source.frames else {}


def found_line(frame: StackFrame, model: str) -> PythonLine | None:
    return present_workspace().find(frame, model)


def shown_path(found: PythonLine) -> str:
    return str(found.path) if is_for_editor() else os.path.relpath(found.path)


def place_text(frame: StackFrame, found: PythonLine | None) -> str:
    """`file:line`, which terminals and editors make a link of."""
    return f"{shown_path(found)}:{found.line}" if found else f"{frame.file}:{frame.line}"


def line_text(frame: StackFrame, model: str) -> str:
    """In one line, so a library's file goes by its package."""
    found = found_line(frame, model)
    brief = frame._replace(file=frame.brief_file)
    changed = " (changed since)" * bool(found and found.has_changed)
    return f"{place_text(brief, found)}{changed}" + f": {frame.code}" * bool(frame.code)


def shown_frames(source: PythonSource) -> list[StackFrame]:
    """The user's line, and that of the library's model which it calls."""
    wanted = (source.frame, source.model_frame)
    return [frame for frame in dict.fromkeys(source.frames) if frame in wanted]


def frame_words(frame: StackFrame, found: PythonLine | None) -> str:
    """What follows the place."""
    return f", in `{frame.function}`" + f", {CHANGED}" * bool(found and found.has_changed)


def source_rows(source: PythonSource, model: str) -> list[str]:
    """Each frame with its code below it, and the module."""
    rows = []
    for frame in shown_frames(source):
        found = found_line(frame, model)
        rows += [
            place_text(frame, found) + frame_words(frame, found),
            *[f"  {frame.code}"] * bool(frame.code),
        ]
    return rows + [f"{'in the ' * bool(rows)}module `{source.module}`"] * bool(source.module)


def other_uses(uses: Sequence[Use], model: str) -> list[str]:
    """The other lines that share a finding's constant."""
    first, *others = dict.fromkeys(use.source.model_frame for use in uses)
    frames = [frame for frame in others if frame and first]
    rows = [f"also read at {line_text(frame, model)}" for frame in frames[:_OTHER_USES]]
    return rows + [f"and at {counted(len(frames) - len(rows), 'more line')}"] * (len(frames) > len(rows))


def source_block(source: PythonSource, model: str) -> list[str]:
    """`source_rows` under a label, for the report of a job. Code is never wrapped."""
    rows = enumerate(source_rows(source, model))
    return [plain(f"  {'' if index else 'source:':<7} {row}") for index, row in rows]


def lines_on_path(
    sources: Sources, path: Sequence[PathStep], own: PythonSource
) -> Iterator[tuple[PathStep, StackFrame]]:
    """The causes and the notable steps that bring a Python line which is not the finding's own."""
    seen = {own.model_frame, None}
    for step in (step for step in path if step.role == "cause" or step.notable):
        if (frame := sources.of_result(step.value).model_frame) not in seen and frame:
            seen.add(frame)
            yield step, frame


def cause_frames(sources: Sources, path: Sequence[PathStep], own: PythonSource) -> Iterator[StackFrame]:
    return (frame for step, frame in lines_on_path(sources, path, own) if step.role == "cause")


def by_frame(
    sources: Sources, items: Iterable[_Item], value_of: Callable[[_Item], str]
) -> dict[StackFrame | None, list[_Item]]:
    groups: dict[StackFrame | None, list[_Item]] = {}
    for item in items:
        groups.setdefault(sources.of_result(value_of(item)).model_frame, []).append(item)
    return groups
