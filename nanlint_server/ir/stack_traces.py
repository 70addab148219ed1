"""The Python lines that made a node, as PyTorch's exporters record them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from nanlint_server.ir.details import Details

_STACK_TRACE = "pkg.torch.onnx.stack_trace"
_LONGEST_CODE = 400
_NEARBY = 8  # lines
# As Python prints a traceback: the outermost frame first, most with their line of code.
_FRAME = re.compile(
    r'^[ \t]*File "(.{1,4096}?)", line ([1-9]\d{0,8}), in (.{1,400})$(?:\n(?![ \t]*File ")(.*))?',
    re.MULTILINE,
)
# The TorchScript exporter writes these into a doc string if it is verbose: the innermost first, and no code.
_SCRIPT_FRAME = re.compile(r"^(.{1,4096}?\.py)\(([1-9]\d{0,8})\): (\S{1,400})$", re.MULTILINE)
# Code that PyTorch generates, and the frame that it gives the nodes that read a dynamic size.
_MADE_UP = re.compile(r"<eval_with_key>|<frozen |torch/fx/passes/runtime_assert\.py")
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|transformers_modules)/|.*/lib/python3\.\d+/")
_PYTORCH = re.compile(r"(?:^|-packages/|/pytorch/)torch/")


class StackFrame(NamedTuple):
    file: str  # on the machine that exported the model
    line: int
    function: str
    code: str = ""
    # The lines nearby that the same model records, with their code. They tell how far the file has shifted.
    neighbours: tuple[tuple[int, str], ...] = ()

    @property
    def _posix(self) -> str:
        return self.file.replace("\\", "/")

    @property
    def parts(self) -> list[str]:
        """Of the file's path. In a library, they start at its package."""
        installed = _INSTALLED.match(self._posix)
        return [part for part in self._posix[installed.end() if installed else 0 :].split("/") if part]

    @property
    def brief_file(self) -> str:
        return "/".join(self.parts) if self.is_library else self.file

    @property
    def is_pytorch(self) -> bool:
        return _PYTORCH.search(self._posix) is not None

    @property
    def is_library(self) -> bool:
        return self.is_pytorch or _INSTALLED.match(self._posix) is not None


def frames_of(details: Details | None) -> tuple[StackFrame, ...]:
    """From the outside in."""
    return _read(details.get(_STACK_TRACE) or details.doc_string) if details else ()


@lru_cache(maxsize=1024)
def _read(trace: str) -> tuple[StackFrame, ...]:
    trace = trace.replace("\r\n", "\n")
    found = _FRAME.findall(trace) or [(*each, "") for each in reversed(_SCRIPT_FRAME.findall(trace))]
    return tuple(
        StackFrame(file, int(line), function.strip(), code.strip()[:_LONGEST_CODE])
        for file, line, function, code in found
        if not _MADE_UP.match(file)
    )


def with_neighbours(frames: Iterable[StackFrame]) -> dict[StackFrame, StackFrame]:
    """For each of a model's frames, the same with its `neighbours`."""
    distinct = set(frames)
    codes = {(frame.file, frame.line): frame.code for frame in distinct}

    def near(frame: StackFrame) -> Iterator[tuple[int, str]]:
        for line in range(frame.line - _NEARBY, frame.line + _NEARBY + 1):
            if line != frame.line and (code := codes.get((frame.file, line))):
                yield line, code

    return {frame: frame._replace(neighbours=tuple(near(frame))) for frame in distinct}
