"""Places boxes, some inside others, and routes the arrows between them.

`graphlay` gives the rows, their order and the arrows. It centres each frame on the one before, which makes a
long path wander and the picture too wide for a panel. So the main boxes are moved into one column.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import graphlay

Point = tuple[int, int]

_GAP, _PADDING, _HEADER = 16, 8, 18
_OPTIONS = {
    "direction": "topbottom",
    "spacing": {
        "layer_gap": 24,
        "node_gap": _GAP,
        "reroute_node_gap": _GAP,
        "dummy_gap": 14,
        "stub": 8,
        "compound_padding": _PADDING,
        "compound_header": _HEADER,
    },
    "routing": {"centre_ports": "all", "port_sides": "facing_only"},
}
# How hard an edge pulls its two ends together.
_MAIN_WEIGHT, _WEIGHT, _ORDER_WEIGHT = 40, 8, 1


class Box(NamedTuple):
    """One that holds others comes before them, and grows to fit them."""

    width: int
    height: int
    parent: int | None
    is_aside: bool  # it is not in the main column


class Arrow(NamedTuple):
    source: int
    target: int
    is_main: bool  # it is kept straight before the others


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height


class Drawing(NamedTuple):
    size: Point
    boxes: list[Rectangle]
    arrows: list[list[Point]]


def laid_out(boxes: Sequence[Box], arrows: Sequence[Arrow], below: Sequence[tuple[int, int]]) -> Drawing:
    """The second box of each pair in `below` is kept under the first, with no arrow."""
    edges = {pair: _edge(*pair, _ORDER_WEIGHT) for pair in below}
    edges |= {each[:2]: _edge(*each[:2], _MAIN_WEIGHT if each.is_main else _WEIGHT) for each in arrows}
    places = _in_one_column(boxes, _in_rows(boxes, list(edges.values())))
    routes = _routed(boxes, places, arrows)
    corners = [(x, y) for p in places for x, y in ((p.left, p.top), (p.right, p.bottom))]
    xs, ys = zip(*corners, *(point for route in routes for point in route), strict=True)
    left, top = min(xs), min(ys)
    return Drawing(
        (max(xs) - left, max(ys) - top),
        [place._replace(left=place.left - left, top=place.top - top) for place in places],
        [[(x - left, y - top) for x, y in route] for route in routes],
    )


def _edge(source: int, target: int, weight: int) -> dict[str, Any]:
    return {"source": source, "target": target, "weight": weight}


def _in_rows(boxes: Sequence[Box], edges: list[dict[str, Any]]) -> list[Rectangle]:
    nodes = [{"size": {"width": box.width, "height": box.height}, "parent": box.parent} for box in boxes]
    found = graphlay.layout({"nodes": nodes, "edges": edges}, options=_OPTIONS)
    places = []
    for node in found.nodes:
        width, height, centre = node["size"]["width"], node["size"]["height"], node["center"]
        places.append(
            Rectangle(*map(round, (centre["x"] - width / 2, centre["y"] - height / 2, width, height)))
        )
    return places


def _in_one_column(boxes: Sequence[Box], rows: Sequence[Rectangle]) -> list[Rectangle]:
    places = list(rows)
    column = max(box.width for box in boxes)

    def arrange(parent: int | None) -> list[Rectangle]:
        done: list[Rectangle] = []
        members = (at for at, box in enumerate(boxes) if box.parent == parent)
        for at in sorted(members, key=lambda at: (boxes[at].is_aside, rows[at].left)):
            place = rows[at]._replace(left=(column + _GAP) * boxes[at].is_aside)
            if inner := arrange(at):
                left, right = min(each.left for each in inner), max(each.right for each in inner)
                bottom = max(each.bottom for each in inner) + _PADDING
                place = Rectangle(left - _PADDING, place.top, right - left + 2 * _PADDING, bottom - place.top)
            elif beside := [
                each.right for each in done if each.top < place.bottom and place.top < each.bottom
            ]:
                place = place._replace(left=max(place.left, max(beside) + _GAP))
            done.append(place)
            places[at] = place
        return done

    arrange(None)
    return places


def _routed(boxes: Sequence[Box], places: Sequence[Rectangle], arrows: Sequence[Arrow]) -> list[list[Point]]:
    """An arrow may cross a frame, so only the boxes inside them are in its way."""
    frames = {box.parent for box in boxes}
    numbers = {at: number for number, at in enumerate(at for at in range(len(boxes)) if at not in frames)}
    nodes = [
        {
            "size": {"width": place.width, "height": place.height},
            "position": {"x": place.left + place.width / 2, "y": place.top + place.height / 2},
        }
        for place in map(places.__getitem__, numbers)
    ]
    edges = [
        _edge(numbers[source], numbers[target], _MAIN_WEIGHT if is_main else _WEIGHT)
        for source, target, is_main in arrows
    ]
    found = graphlay.reroute({"nodes": nodes, "edges": edges}, options=_OPTIONS)
    return [[(round(point["x"]), round(point["y"])) for point in edge["points"]] for edge in found.edges]
