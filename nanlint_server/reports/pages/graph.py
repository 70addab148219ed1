"""Draws a route. A page holds one view for each fold that can be opened, so it needs no layout code."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import htpy as h

from nanlint_server.formats.syntax import Syntax
from nanlint_server.ir.graph import Node
from nanlint_server.reports.pages.cards import Card, fold_card, frame_card, state_of, stop_card
from nanlint_server.reports.pages.document import legend
from nanlint_server.reports.pages.folds import Fold, folded
from nanlint_server.reports.pages.layout import Arrow, Box, Drawing, Point, Rectangle, laid_out
from nanlint_server.reports.pages.route import Route, Stop
from nanlint_server.reports.pages.source_map import Module, SourceMap
from nanlint_server.reports.pages.spots import Spots

EdgeKind = Literal["way", "cause", "operand", "branch"]

_TIP = 4  # half the width of an arrow's head


def graph_picture(route: Route, file: str, source_map: SourceMap, spots: Spots) -> h.Node:
    return _Picture(route, file, source_map, spots).figure()


def _modules(route: Route, source_map: SourceMap) -> dict[Stop, Module]:
    """A statement that names no module is taken to be in that of its neighbour."""
    own = {stop: _module(stop, source_map) for stop in (*route.way, *route.causes)}
    found: dict[Stop, Module] = {}
    current = next((module for stop in route.way[:2] if (module := own[stop]) is not None), ())
    for stop in route.way:
        found[stop] = current = current if (module := own[stop]) is None else module
    return {stop: found[route.way[0]] if module is None else module for stop, module in own.items()} | found


def _module(stop: Stop, source_map: SourceMap) -> Module | None:
    """Where the names tell of none, a function or a subgraph is a module."""
    scope, item = stop.at.scope, stop.at.site.item
    own = source_map.module(item) if isinstance(item, Node) else None
    if own is not None and not scope.function:
        return own
    levels: list[str] = []
    while scope.parent:
        levels.insert(0, scope.graph.name or "subgraph")
        scope = scope.parent
    return tuple(levels) or own


class _Picture:
    def __init__(self, route: Route, file: str, source_map: SourceMap, spots: Spots) -> None:
        self.route, self.modules = route, _modules(route, source_map)
        self.parts = folded(route, self.modules)
        self.cards: list[Card] = []
        self.closed: dict[Stop | Fold, int] = {}  # the number of each one's card
        self.frames: dict[Fold, int] = {}
        self.views: list[tuple[Fold, ...]] = [()]  # the folds that are open in each
        self._add_folds(self.parts, (), 0, source_map.parsed.syntax)
        for stop in (*route.causes, *route.way, *route.operands):
            self.closed[stop] = self._add(stop_card(stop, file, source_map, spots))
        self.edges = self._edges()

    def _add(self, card: Card) -> int:
        self.cards.append(card)
        return len(self.cards) - 1

    def _add_folds(self, parts: Sequence[Stop | Fold], outer: Module, view: int, syntax: Syntax) -> None:
        for fold in (part for part in parts if isinstance(part, Fold)):
            self.frames[fold] = self._add(frame_card(fold, outer, view))
            if not fold.is_fixed:
                self.views.append((*self.views[view], fold))
                self.closed[fold] = self._add(fold_card(fold, outer, len(self.views) - 1, syntax))
            inner = view if fold.is_fixed else len(self.views) - 1
            self._add_folds(fold.parts, fold.module if fold.title else outer, inner, syntax)

    def _edges(self) -> dict[Stop, dict[Stop, EdgeKind]]:
        """For each stop, those that lead to it."""
        route = self.route
        found: dict[Stop, dict[Stop, EdgeKind]] = {
            stop: {
                each: "cause" if each.role == "cause" and stop.role in ("cause", "culprit") else "operand"
                for each in stop.operands
            }
            for stop in (*route.causes, *route.way)
        }
        for before, after in pairwise(route.way):
            found[after][before] = "way"
        read = {operand for stop in found for operand in stop.operands}
        for cause, following in pairwise((*route.causes, route.way[0])):
            if cause not in read:
                found[following][cause] = "branch"
        return found | {stop: {stop.fed_by: "branch"} for stop in route.operands if stop.fed_by}

    def figure(self) -> h.Node:
        views = [self._view(opened) for opened in self.views]
        places, _, (width, height) = views[0]
        cards = [
            element(attributes, style=_style(places[at]) if at in places else None, hidden=at not in places)[
                content
            ]
            for at, (element, attributes, content, _) in enumerate(self.cards)
        ]
        drawn = [
            h.svg(
                ".edges",
                {"aria-hidden": "true", "data-places": json.dumps(places, separators=(",", ":"))},
                width=size[0],
                height=size[1],
                hidden=at > 0,
            )[[h.path(class_=kind, d=path) for kind, path in paths.items()]]
            for at, (places, paths, size) in enumerate(views)
        ]
        canvas = h.div(".canvas", style=f"width:{width}px;height:{height}px")[h.div(".cards")[cards], drawn]
        return h.figure(".graph")[h.div(".scrolls")[canvas], h.figcaption[self._legend()]]

    def _legend(self) -> h.Node:
        kinds = {kind for sources in self.edges.values() for kind in sources.values()}
        meanings = {"way": "the fault's path", "operand": "other operand", "branch": "through ops not drawn"}
        entries = [(f"edge {kind}", text) for kind, text in meanings.items() if kind in kinds]
        entries += [("fold", "folded: click to open")] * (len(self.views) > 1)
        is_doubted = any(state_of(stop.at.fact).endswith("?") for stop in self.edges)
        return legend([*entries, *[("query", "possible, not proven")] * is_doubted])

    def _view(self, opened: tuple[Fold, ...]) -> tuple[dict[int, Rectangle], dict[str, str], Point]:
        """The place of each card in view, the edges by kind, and the size of the whole."""
        view = _View(self, opened)
        arrows: dict[tuple[int, int], EdgeKind] = {}
        for target, at in view.holders.items():
            for source, kind in self.edges.get(target, {}).items():
                if view.holders.get(source, at) != at and (kind == "way" or target in view.shown):
                    pair = view.holders[source], at
                    arrows[pair] = "way" if arrows.get(pair) == "way" else kind
        weighed = [Arrow(*pair, kind in ("way", "cause")) for pair, kind in arrows.items()]
        drawing = laid_out(list(view.boxes.values()), weighed, view.below)
        places = dict(zip(view.boxes, drawing.boxes, strict=True))
        return places, _paths(list(arrows.values()), drawing), drawing.size


class _View:
    """The boxes while some folds are open: the route in one column, and its operands in a second."""

    def __init__(self, picture: _Picture, opened: tuple[Fold, ...]) -> None:
        self.picture, self.opened = picture, opened
        self.boxes: dict[int, Box] = {}  # by card
        self.holders: dict[Stop, int] = {}  # the box that stands for each stop
        self.shown: set[Stop] = set()  # those with a box of their own
        self.below: list[tuple[int, int]] = []
        self._place(picture.parts, None)

    def _add(self, card: int, frame: int | None, is_aside: bool = False) -> int:
        self.boxes[card] = Box(*self.picture.cards[card].size, frame, is_aside)
        return len(self.boxes) - 1

    def _place(self, parts: Sequence[Stop | Fold], frame: int | None) -> None:
        last: list[int | None] = [None, None]  # the lowest box of each column

        def stack(column: int, top: int, bottom: int) -> None:
            if (above := last[column]) is not None:
                self.below.append((above, top))
            last[column] = bottom

        for part in parts:
            if isinstance(part, Stop):
                operands = (each for each in part.operands if each.role == "operand")
                for stop in (*(each for each in operands if each not in self.holders), part):
                    # With no cause above it, the culprit has room there for its first operand.
                    is_aside = stop is not part and bool(self.holders or part.role != "culprit")
                    self.holders[stop] = self._add(self.picture.closed[stop], frame, is_aside)
                    self.shown.add(stop)
                    stack(is_aside, self.holders[stop], self.holders[stop])
            elif part.is_fixed or part in self.opened:
                self._place(part.parts, self._add(self.picture.frames[part], frame))
                for column in (0, 1):  # a frame takes both
                    stack(column, self.holders[part.stops[0]], self.holders[part.stops[-1]])
            else:
                box = self._add(self.picture.closed[part], frame)
                self.holders |= dict.fromkeys(part.stops, box)
                stack(0, box, box)


def _style(place: Rectangle) -> str:
    return "left:{}px;top:{}px;width:{}px;height:{}px".format(*place)


def _paths(kinds: Sequence[EdgeKind], drawing: Drawing) -> dict[str, str]:
    found: dict[str, str] = {}
    for kind, points in zip(kinds, drawing.arrows, strict=True):
        for classes, part in ((kind, points), (f"{kind} tip", list(_tip(points)))):
            found[classes] = found.get(classes, "") + "M" + " ".join(f"{x},{y}" for x, y in part)
    return found


def _tip(points: Sequence[Point]) -> Iterator[Point]:
    """The head of an arrow whose last piece is upright or level."""
    x, y = points[-1]
    before = next((point for point in reversed(points) if point != (x, y)), (x, y - 1))
    across, down = ((end > start) - (end < start) for start, end in zip(before, (x, y), strict=True))
    back = x - 7 * across, y - 7 * down
    yield from ((back[0] - _TIP * down, back[1] - _TIP * across), (x, y))
    yield back[0] + _TIP * down, back[1] + _TIP * across
