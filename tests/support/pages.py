"""Graphs to draw, and a reader of pages that knows only what a person sees of them."""

import json
import math
import re
from html.parser import HTMLParser
from itertools import combinations, pairwise
from xml.etree.ElementTree import TreeBuilder

from support.command import nanlint, write_graph

_VOID = {"meta", "link", "wbr"}


def layered(name="model.onnxtxt", layers=16, divisor=0, scale=2):
    """Residual layers with an exporter's names. Layer 1 divides by `divisor`, and layer 2 by `scale`."""
    statements, value = [], "x"
    for layer in range(layers):
        at = f"/net/layer.{layer}"
        number = {1: divisor, 2: scale}.get(layer, 8)
        statements += [
            f'"{at}/mlp/c" = Constant <value = float {{{number}}}> ()',
            f'"{at}/mlp/Div" = Div({value}, "{at}/mlp/c")',
            f'"{at}/mlp/Neg" = Neg("{at}/mlp/Div")',
            f'"{at}/Add" = Add({value}, "{at}/mlp/Neg")',
            f'"{at}/out/Neg" = Neg("{at}/Add")',
            f'"{at}/out/Neg_1" = Neg("{at}/out/Neg")',
        ]
        value = f'"{at}/out/Neg_1"'
    return write_graph(name, *statements, f"y = Identity({value})")


def html_of(*args):
    return nanlint(*args, "--format", "html").out


def json_of(*args):
    return nanlint(*args, "--format", "json").json


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, {name: value or "" for name, value in attrs})
        if tag in _VOID:
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def tree_of(html):
    reader = _Reader()
    reader.feed(html.strip())
    return reader.builder.close()


def having(root, *classes):
    return [each for each in root.iter() if set(classes) <= set(each.get("class", "").split())]


def text_of(element):
    return "".join(element.itertext())


def spots_of(section):
    keys = ("title", "facts", "file", "line", "code")
    return [dict(zip(keys, row, strict=True)) for row in json.loads(section[-1].text)]


class PlotReader:
    """Reads a value off a plot by its labelled grid lines. In a strip at either end, it is that label."""

    def __init__(self, section, number=0):
        self.svg, self.spots = having(section, "plot")[number], spots_of(section)
        ticks = self._labelled("grid")
        (self.y, first), (y, last) = ticks[0], ticks[-1]
        self.power = math.log10(float(first))
        self.slope = (math.log10(float(last)) - self.power) / (y - self.y)
        self.strips = self._labelled("strip")

    def _labelled(self, kind):
        lines, labels = having(self.svg, kind), having(self.svg, f"of-{kind}")
        return [(_level(line), text_of(label)) for line, label in zip(lines, labels, strict=True)]

    def at(self, y):
        strip = next((label for level, label in self.strips if abs(level - y) < 0.2), None)
        return strip or 10 ** (self.power + self.slope * (y - self.y))

    @property
    def limit(self):
        return self.at(_level(having(self.svg, "limit")[0]))

    def values(self, *classes):
        """By the name that a click on each mark shows, from left to right."""
        marks = sorted(mark for series in having(self.svg, "series", *classes) for mark in _marks(series))
        return {self.spots[spot]["title"]: self.at(y) for _, y, spot in marks}


def _marks(series):
    for use in series.iter("use"):
        yield float(use.get("x")), float(use.get("y")), int(use.get("data-spot"))
    for path in having(series, "merged"):
        starts = re.findall(r"M([\d.]+) ([\d.]+)", path.get("d"))
        for (x, y), spot in zip(starts, path.get("data-spots").split(), strict=True):
            yield float(x), float(y), int(spot)


def _level(group):
    return float(group.find("path").get("d").split()[2])


def is_plotted(shown, value):
    """Whether a reading of `PlotReader` stands for this value."""
    if not isinstance(shown, str):
        return math.isclose(shown, value, rel_tol=0.05)
    if shown == "off scale":
        return not math.isfinite(value)
    return (
        value == 0
        if shown == "0"
        else value < float(shown[1:])
        if shown[0] == "<"
        else value > float(shown[1:])
    )


def faults_of_drawing(figure):
    """In any view: cards that overlap, a card across a frame's border, an arrow through a card or loose."""
    cards = list(having(figure, "cards")[0])
    for view in having(figure, "edges"):
        places = {cards[int(at)]: place for at, place in json.loads(view.get("data-places")).items()}
        boxes = {card: (x, y, x + width, y + height) for card, (x, y, width, height) in places.items()}
        solid = [box for card, box in boxes.items() if card.get("class") != "frame"]
        for a, b in combinations(boxes.values(), 2):
            is_nested = (a not in solid and _holds(a, b)) or (b not in solid and _holds(b, a))
            if _meet(a, b) and not is_nested:
                yield f"{a} overlaps {b}"
        lines = (path.get("d") for path in view if "tip" not in path.get("class"))
        for line in (line for each in lines for line in each.split("M")[1:]):
            points = [tuple(map(int, pair)) for pair in re.findall(r"(-?\d+),(-?\d+)", line)]
            for x, y in (points[0], points[-1]):
                if not any(_meet((x - 2, y - 2, x + 2, y + 2), box) for box in solid):
                    yield f"{line} has a loose end"
            for (a, b), (c, d) in pairwise(points):
                piece = min(a, c), min(b, d), max(a, c), max(b, d)
                if any(_meet(piece, (p + 2, q + 2, r - 2, s - 2)) for p, q, r, s in solid):
                    yield f"{line} crosses a card"


def _meet(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _holds(outer, inner):
    return outer[0] <= inner[0] and outer[1] <= inner[1] and inner[2] <= outer[2] and inner[3] <= outer[3]
