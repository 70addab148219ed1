"""What the user asks to keep in float32, and the form of the answer. `kept_statements` works it out."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from typing import NamedTuple

from nanlint_server.ir.graph import Model, Node, Value, graphs_of

# The way from the main graph to one run of another. Each entry is the index of the node that holds or
# calls the next graph, and the attribute that holds it, which is empty for a call.
GraphPath = tuple[tuple[int, str], ...]


class KeptNames(NamedTuple):
    """What is kept in one graph."""

    defined: frozenset[str] = frozenset()  # the names that its kept statements define
    real_halves: frozenset[str] = frozenset()  # the operands of those that are half in the file too
    rounded: frozenset[str] = frozenset()  # those of `defined` that an op which is not kept reads

    def holds(self, node: Node) -> bool:
        return not self.defined.isdisjoint(node.outputs)


NOTHING_KEPT = KeptNames()
# Graphs with no kept statement are left out.
Kept = Mapping[GraphPath, KeptNames]


@dataclass(frozen=True)
class Keep:
    patterns: tuple[str, ...] = ()
    starts: frozenset[int] = frozenset()  # of the statements that have a `keep` comment
    results: frozenset[str] = frozenset()  # the nodes that give these values

    def __bool__(self) -> bool:
        return bool(self.patterns or self.starts or self.results)

    @cached_property
    def _globs(self) -> re.Pattern[str]:
        return compiled(*self.patterns)

    def asks_for(self, item: Node | Value, start: int | None) -> bool:
        if item.kept or start in self.starts or (self.results and item.value in self.results):
            return True
        return bool(self.patterns) and any(map(self._globs.match, _names_of(item)))


def compiled(*patterns: str) -> re.Pattern[str]:
    """A name may hold brackets, as in `layers[0]`, so a pattern also matches the name that it spells."""
    return re.compile("|".join(rf"{translate(each)}|{re.escape(each)}\Z" for each in patterns))


def _names_of(item: Node | Value) -> Iterator[str]:
    if isinstance(item, Value):
        return filter(None, (item.name, item.alias))
    if item.lowering:
        return filter(None, (item.lowering.value, item.lowering.label, item.lowering.op))
    return filter(None, (*item.outputs, item.name, item.op, item.domain and f"{item.domain}.{item.op}"))


def names_to_match(model: Model) -> dict[str, None]:
    """Every name that a pattern is tried on, in order."""
    names: dict[str, None] = {}
    for graph, *_ in graphs_of(model):
        inputs = graph.inputs if graph is model.graph else ()
        stored = (value for value in graph.values if value.tensor)
        items: list[Node | Value] = [*inputs, *stored, *graph.nodes]
        names |= dict.fromkeys(name for item in items for name in _names_of(item))
    return names


def matches_any(pattern: str, names: Mapping[str, None]) -> bool:
    return any(map(compiled(pattern).match, names))
