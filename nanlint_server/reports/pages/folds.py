"""Folds the long middle of a route by module, and by runs of like layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from nanlint_server.name_patterns import without_numbers
from nanlint_server.reports.pages.origins import Module, shared_module
from nanlint_server.reports.pages.route import Route, Stop

_UNFOLDED = 8  # a way of no more stops is drawn whole
_AFTER_CULPRIT = 1  # stops that stay in view behind it
_FEWEST_FOLDED = 2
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
    shown = {*way[: 1 + _AFTER_CULPRIT], way[-1], *(stop for stop in way if stop.step and stop.step.notable)}
    parts: list[Stop | Fold] = []
    for is_shown, run in groupby(way, lambda stop: stop in shown or len(way) <= _UNFOLDED):
        stops = list(run)
        parts += stops if is_shown else _in_view(stops, modules)
    return _with_culprits_frame(route, parts, modules)


def _with_culprits_frame(
    route: Route, parts: list[Stop | Fold], modules: Mapping[Stop, Module]
) -> list[Stop | Fold]:
    module = modules[route.way[0]]
    if not module:
        return [*route.causes, *parts]
    count = next((at for at, part in enumerate(parts) if modules.get(part) != module), len(parts))  # type: ignore[arg-type]
    # A cause goes inside only if no cause outside comes after it, or an edge would have to turn back.
    split = max((at + 1 for at, stop in enumerate(route.causes) if modules[stop] != module), default=0)
    frame = Fold(module, [*route.causes[split:], *parts[:count]], ".".join(module), is_fixed=True)
    return [*route.causes[:split], frame, *parts[count:]]


def _in_view(stops: list[Stop], modules: Mapping[Stop, Module]) -> list[Stop | Fold]:
    """A few folds. The outermost is opened as long as that keeps them few."""
    parts = _by_module(stops, 0, modules)
    if (
        len(parts) == 1
        and isinstance(only := parts[0], Fold)
        and all(isinstance(p, Fold) for p in only.parts)
    ):
        parts = only.parts if len(only.parts) <= 3 else parts
    return [Fold(shared_module([modules[stop] for stop in stops]), parts)] if len(parts) > 4 else parts


def _by_module(stops: list[Stop], depth: int, modules: Mapping[Stop, Module]) -> list[Stop | Fold]:
    parts: list[Stop | Fold] = []
    for level, run in groupby(stops, lambda stop: modules[stop][depth : depth + 1]):
        inside = list(run)
        if not level or len(inside) < _FEWEST_FOLDED:
            parts += inside
            continue
        module = shared_module([modules[stop] for stop in inside])
        parts.append(Fold(module, _by_module(inside, len(module), modules), ".".join(module)))
    outer = modules[stops[0]][:depth]
    return _few(list(_by_likeness(parts, outer, modules)), outer)


def _by_likeness(
    parts: Sequence[Stop | Fold], outer: Module, modules: Mapping[Stop, Module]
) -> Iterator[Stop | Fold]:
    """`layer.2`, `layer.3` and `layer.4` become one fold."""

    def level(part: Stop | Fold) -> str:
        return "".join(modules[_stops(part)[0]][len(outer) : len(outer) + 1])

    for pattern, run in groupby(parts, lambda part: without_numbers(level(part))):
        alike = list(run)
        if len(pattern) > 1 and 2 < len(alike) < len(parts) + (len(alike) > _MOST_PARTS):
            yield _run(alike, outer, [level(part) for part in alike])
        else:
            yield from alike


def _run(parts: list[Stop | Fold], outer: Module, levels: list[str]) -> Fold:
    if len(parts) > _MOST_PARTS:
        pieces = _pieces(len(parts))
        parts = [_run(parts[piece], outer, levels[piece]) for piece in pieces]
    return Fold(outer, parts, f"{'.'.join((*outer, levels[0]))} to {levels[-1]}")


def _few(parts: list[Stop | Fold], module: Module) -> list[Stop | Fold]:
    """Where modules do not divide a long run, it is cut into even pieces."""
    while len(parts) > _MOST_PARTS:
        parts = [Fold(module, parts[piece]) for piece in _pieces(len(parts))]
    return parts


def _pieces(count: int) -> list[slice]:
    pieces = -(-count // _MOST_PARTS)
    return [slice(count * at // pieces, count * (at + 1) // pieces) for at in range(pieces)]
