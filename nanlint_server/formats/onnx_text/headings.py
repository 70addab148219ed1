"""Comments such as `## encoder.layer.0`, which divide a graph's nodes by module."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from nanlint_server.ir.graph import Node
from nanlint_server.ir.modules import module_of
from nanlint_server.ir.source import Span

MARK = "## "

_TOP = "(top level)"
# Starts at the mark, which is found many times faster than a line's start.
_HEADING = re.compile(rf"{MARK}[ \t]*(\S[^\r\n]*)")
_UNFIT = re.compile(r"[^\w .:<>()\[\]-]")
# A module of fewer nodes stays under the heading of the one around it.
_SMALLEST_MODULE = 6
# Where an optimiser has shuffled the modules, larger ones are taken until a section has this many on average.
_SMALLEST_AVERAGE = 4


def is_within(module: str, outer: str) -> bool:
    return f"{module}.".startswith(f"{outer}.")


def headings_for(nodes: Sequence[Node]) -> dict[int, list[str]]:
    """The headings to write before the node of each index."""
    modules = _modules(nodes)
    sizes = Counter(outer for module in modules for outer in _outwards(module))
    smallest = _SMALLEST_MODULE
    while True:
        chosen = {
            each: next((m for m in _outwards(each) if sizes[m] >= smallest), "") for each in set(modules)
        }
        runs = [(module, len(list(run))) for module, run in groupby(map(chosen.__getitem__, modules))]
        if len(runs) <= max(len(nodes) // _SMALLEST_AVERAGE, 1):
            break
        smallest *= 2
    found, index, previous = {}, 0, ""
    for module, length in runs:
        # A layer gets a heading of its own as it begins, so that it folds as a whole.
        layers = [
            m for m in _outwards(module) if m != module and m[-1].isdigit() and not is_within(previous, m)
        ]
        if module or previous:
            found[index] = [*reversed(layers), module or _TOP]
        index, previous = index + length, module
    return found


def possible_titles(nodes: Sequence[Node]) -> set[str]:
    return {_TOP, *(outer for module in set(_modules(nodes)) for outer in _outwards(module))}


def _modules(nodes: Sequence[Node]) -> list[str]:
    """A node that names no module goes with the one before it."""
    modules = [""]
    for node in nodes:
        own = module_of(node)
        modules.append(modules[-1] if own is None else _UNFIT.sub("_", own).strip())
    return modules[1:]


def _outwards(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0].rstrip(".")


def find_headings(text: str, end: int) -> Iterator[tuple[str, Span]]:
    """Each heading that has a line to itself, and the span of its title."""
    for found in _HEADING.finditer(text, 0, end):
        if not text[text.rfind("\n", 0, found.start()) + 1 : found.start()].strip():
            title = found[1].rstrip()
            yield title, Span(found.start(1), found.start(1) + len(title))
