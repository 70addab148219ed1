"""Places boxes, some inside others, and routes the edges between them. `graphlay` does the work."""

from collections.abc import Sequence
from typing import NamedTuple

import graphlay

Point = tuple[int, int]

_OPTIONS = {
    "direction": "topbottom",
    "spacing": {
        "layer_gap": 22,
        "node_gap": 18,
        "dummy_gap": 14,
        "stub": 8,
        "compound_padding": 10,
        "compound_header": 20,
    },
    "routing": {"centre_ports": "all", "port_sides": "facing_only"},
}
_MAIN_WEIGHT = 20


class Box(NamedTuple):
    """One that holds others grows to fit them."""

    width: int
    height: int
    parent: int | None = None


class Arrow(NamedTuple):
    source: int
    target: int
    is_main: bool  # it is kept straight before the others


class Drawing(NamedTuple):
    size: Point
    boxes: list[tuple[int, int, int, int]]  # left, top, width and height
    arrows: list[list[Point]]


def laid_out(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> Drawing:
    nodes = [{"size": {"width": box.width, "height": box.height}, "parent": box.parent} for box in boxes]
    edges = [
        {"source": source, "target": target, "weight": _MAIN_WEIGHT if is_main else 1}
        for source, target, is_main in arrows
    ]
    found = graphlay.layout({"nodes": nodes, "edges": edges}, options=_OPTIONS)
    corner = found.bounds["min"]

    def moved(point: dict[str, float], left: float = 0, up: float = 0) -> Point:
        return round(point["x"] - left - corner["x"]), round(point["y"] - up - corner["y"])

    sizes = [(round(node["size"]["width"]), round(node["size"]["height"])) for node in found.nodes]
    return Drawing(
        moved(found.bounds["max"]),
        [
            (*moved(node["center"], width / 2, height / 2), width, height)
            for node, (width, height) in zip(found.nodes, sizes, strict=True)
        ],
        [[moved(point) for point in edge["points"]] for edge in found.edges],
    )
