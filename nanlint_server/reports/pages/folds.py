"""Folds the long middle of a route by module, and by runs of like layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from nanlint_server.name_patterns import without_numbers
from nanlint_server.reports.pages.route import Route, Stop
from nanlint_server.reports.pages.source_map import Module, shared_module

_UNFOLDED = 8  # a way of no more stops is drawn whole
_AFTER_CULPRIT = 1  # stops that stay in view behind it
_FEWEST_FOLDED = 2
_MOST_IN_VIEW = 4  # parts between two stops that stay in view
_MOST_PARTS = 12  # that one click brings into view


@dataclass(eq=False)
class Fold:
    module: Module
    parts: "list[Stop | Fold]"
    title: str = ""
    is_fixed: bool = False  # only a frame, which does not close

    @cached_property
    def stops(self) -> list[Stop]:
        return [stop for part in self.parts for stop in _stops(part)]


def _stops(part: Stop | Fold) -> list[Stop]:
    return part.stops if isinstance(part, Fold) else [part]


def folded(route: Route, modules: Mapping[Stop, Module]) -> list[Stop | Fold]:
    """The causes and the way. The culprit, the end, and each op that changes the fault stay in view."""
    way = route.way
    notable = [stop for stop in way if stop.step and stop.step.notable]
    shown = {*way[: 1 + _AFTER_CULPRIT], *notable[:_MOST_IN_VIEW], *notable[-1:], way[-1]}
    parts: list[Stop | Fold] = []
    for is_shown, run in groupby(way, lambda stop: stop in shown or len(way) <= _UNFOLDED):
        stops = list(run)
        parts += stops if is_shown else _Grouper(modules, _module_of(parts[-1], modules)).in_view(stops)
    return list(_framed(route.causes, parts, modules))


def _module_of(part: Stop | Fold, modules: Mapping[Stop, Module]) -> Module:
    return part.module if isinstance(part, Fold) else modules[part]


def _framed(
    causes: list[Stop], parts: list[Stop | Fold], modules: Mapping[Stop, Module]
) -> Iterator[Stop | Fold]:
    """A frame names the module of the culprit, and of each longer run that is in view."""
    home = _module_of(parts[0], modules)
    # A cause goes inside only if no cause outside comes after it, or an edge would have to turn back.
    split = max((at + 1 for at, stop in enumerate(causes) if modules[stop] != home), default=0)
    yield from causes[:split]
    for module, run in groupby([*causes[split:], *parts], lambda part: _module_of(part, modules)):
        inside = list(run)
        has_stop = any(isinstance(part, Stop) for part in inside)
        if not (module and has_stop and (len(inside) > 1 or inside[0] is parts[0])):
            yield from inside
            continue
        title = ".".join(module)
        for fold in (part for part in inside if isinstance(part, Fold) and part.title == title):
            fold.title = ""
        yield Fold(module, inside, title, is_fixed=True)


class _Grouper:
    def __init__(self, modules: Mapping[Stop, Module], home: Module) -> None:
        self.modules, self.home = modules, home  # that of the last stop in view

    def shared(self, parts: Sequence[Stop | Fold]) -> Module:
        return shared_module([_module_of(part, self.modules) for part in parts])

    def in_view(self, stops: list[Stop]) -> list[Stop | Fold]:
        """A few parts. The folds around the last stop in view are opened as long as they stay few."""
        parts = self.by_module(stops, 0)
        if len(parts) > _MOST_IN_VIEW:
            return [self.spanning(parts)]
        while isinstance(first := parts[0], Fold) and first.title == ".".join(self.home[: len(first.module)]):
            if len(first.parts) + len(parts) - 1 > _MOST_IN_VIEW or not first.title:
                break
            parts = [*first.parts, *parts[1:]]
        return parts

    def spanning(self, parts: list[Stop | Fold]) -> Fold:
        """It is named after the modules at its two ends, where they have names."""
        outer = self.shared(parts)
        modules = (self.modules[stop] for part in parts for stop in _stops(part))
        levels = [module[len(outer)] for module in modules if len(module) > len(outer)]
        is_span = len(set(levels[:1] + levels[-1:])) == 2
        return Fold(outer, parts, _span_title(outer, levels) if is_span else "")

    def by_module(self, stops: list[Stop], depth: int) -> list[Stop | Fold]:
        parts: list[Stop | Fold] = []
        for level, run in groupby(stops, lambda stop: self.modules[stop][depth : depth + 1]):
            inside = list(run)
            if not level or len(inside) < _FEWEST_FOLDED:
                parts += inside
                continue
            module = self.shared(inside)
            parts.append(Fold(module, self.by_module(inside, len(module)), ".".join(module)))
        outer = self.modules[stops[0]][:depth]
        parts = list(self.by_likeness(parts, outer))
        while len(parts) > _MOST_PARTS:  # no module divides them, so they are cut into even pieces
            parts = [self.spanning(parts[piece]) for piece in _pieces(len(parts))]
        return parts

    def by_likeness(self, parts: Sequence[Stop | Fold], outer: Module) -> Iterator[Stop | Fold]:
        """`layer.2`, `layer.3` and `layer.4` become one fold. The layer in view stands alone."""

        def level(part: Stop | Fold) -> str:
            return "".join(self.modules[_stops(part)[0]][len(outer) : len(outer) + 1])

        def pattern(part: Stop | Fold) -> tuple[str, ...]:
            is_home = (*outer, level(part)) == self.home[: len(outer) + 1]
            return () if is_home else without_numbers(level(part))

        for words, run in groupby(parts, pattern):
            alike = list(run)
            is_all = len(alike) == len(parts) <= _MOST_PARTS
            if len(words) > 1 and len(alike) > 2 and not is_all:
                yield _run(alike, outer, [level(part) for part in alike])
            else:
                yield from alike


def _run(parts: list[Stop | Fold], outer: Module, levels: list[str]) -> Fold:
    if len(parts) > _MOST_PARTS:
        parts = [_run(parts[piece], outer, levels[piece]) for piece in _pieces(len(parts))]
    return Fold(outer, parts, _span_title(outer, levels))


def _span_title(outer: Module, levels: list[str]) -> str:
    return f"{'.'.join((*outer, levels[0]))} to {levels[-1]}"


def _pieces(count: int) -> list[slice]:
    pieces = -(-count // _MOST_PARTS)
    return [slice(count * at // pieces, count * (at + 1) // pieces) for at in range(pieces)]
