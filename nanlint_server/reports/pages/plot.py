"""Magnitudes on a logarithmic axis, op by op, as SVG. Matplotlib draws; plot.css gives the colours."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# In the units of the SVG, which is scaled to the page's width.
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 84, 14, 26, 28
_LETTER = 9.5  # the width of one, in the large type of a narrow page
_STRIP = 0.12  # of the height, for the values that are off the scale at either end
_FEW_POINTS, _MANY_POINTS = 60, 1200
_SEPARATE_MARKS = 500  # in one series
_SVG = "{http://www.w3.org/2000/svg}"
_plot_numbers = itertools.count()


class Mark(NamedTuple):
    position: int  # along the ops, from 0
    value: float
    spot: int


class Series(NamedTuple):
    classes: str
    marks: Sequence[Mark]
    marker: str = "o"
    size: float = 1  # as a multiple of the usual


class Stems(NamedTuple):
    classes: str
    ends: Sequence[tuple[int, float, float]]  # a position and two values


class LogScale(NamedTuple):
    """Values outside the powers of ten from `low` to `high` go to a strip with that label."""

    low: int
    high: int
    below: str
    above: str = ""

    @property
    def strip(self) -> float:
        return _STRIP * (self.high - self.low)

    def height(self, value: float) -> float:
        power = math.log10(value) if value > 0 else -math.inf if value <= 0 else math.inf  # NaN goes up
        if power < self.low:
            return self.low - self.strip
        return self.high + self.strip if power > self.high else power


class Plot(NamedTuple):
    title: str  # for those who cannot see it
    layers: Sequence[str]  # one for each position; empty outside any layer
    scale: LogScale
    series: Sequence[Series]
    limit: tuple[float, str] | None = None
    pointer: tuple[int, str] | None = None  # a position to point out
    stems: Sequence[Stems] = ()
    height: int = 300


def svg_of(plot: Plot) -> Markup:
    # The ids in a page must differ from plot to plot. The user's own matplotlibrc has no say.
    settings = {"svg.fonttype": "none", "svg.hashsalt": str(next(_plot_numbers)), "path.simplify": False}
    with matplotlib.style.context(["default", settings]):
        figure = Figure(figsize=(_WIDTH / 72, plot.height / 72), frameon=False)
        inner = (_WIDTH - _LEFT - _RIGHT) / _WIDTH, (plot.height - _TOP - _BOTTOM) / plot.height
        painter = _Painter(figure.add_axes((_LEFT / _WIDTH, _BOTTOM / plot.height, *inner)), plot)
        painter.paint()
        written = io.BytesIO()
        figure.savefig(written, format="svg", metadata={"Date": None})
    return _for_page(ElementTree.fromstring(written.getvalue()), plot, painter.words)


class _Painter:
    """An artist's id is its classes. Its text is a number, which stands for words that are put in later.

    Matplotlib would read `$x$` in a name as a formula, and warn of each letter that its font lacks.
    """

    def __init__(self, axes: Axes, plot: Plot) -> None:
        self.axes, self.plot, self.scale = axes, plot, plot.scale
        self.words: list[str] = []
        self.count = len(plot.layers)
        self.left, self.right = -0.5 - 0.012 * self.count, self.count - 0.5 + 0.012 * self.count
        self.bottom = self.scale.low - 1.5 * self.scale.strip
        self.top = self.scale.high + self.scale.strip * (1.5 if self.scale.above else 0.3)
        self.unit = (self.right - self.left) / (_WIDTH - _LEFT - _RIGHT)
        self.rise = (self.top - self.bottom) / (plot.height - _TOP - _BOTTOM)

    def paint(self) -> None:
        axes, plot = self.axes, self.plot
        axes.set(xlim=(self.left, self.right), ylim=(self.bottom, self.top))
        axes.set_axis_off()
        self.layers()
        self.ticks()
        for classes, ends in plot.stems:
            xs = [x for position, _, _ in ends for x in (position, position, math.nan)]
            ys = [y for _, *pair in ends for y in (*map(self.scale.height, pair), math.nan)]
            axes.plot(xs, ys, gid=f"stems {classes}", clip_on=False)
        if plot.limit:
            level = self.scale.height(plot.limit[0])
            axes.axhspan(level, self.top, gid="beyond", clip_on=False, zorder=0)
            self.level(level, "limit")
        if plot.pointer:
            self.pointer(*plot.pointer)
        size = _mark_size(plot)
        for number, series in enumerate(plot.series):
            axes.plot(
                [mark.position for mark in series.marks],
                [self.scale.height(mark.value) for mark in series.marks],
                linestyle="none",
                marker=series.marker,
                markersize=max(size, 5.4) * series.size if series.size > 1 else size * series.size,
                gid=f"series-{number}",
                clip_on=False,
            )
        if plot.limit:
            self.limit_label(*plot.limit)

    def limit_label(self, value: float, words: str) -> None:
        """At the end and the side of the line where it hides the fewest marks."""
        level, length = self.scale.height(value), len(words) * _LETTER * self.unit
        marks = [(m.position, self.scale.height(m.value)) for each in self.plot.series for m in each.marks]

        def hidden(corner: tuple[float, float]) -> float:
            x, y = corner
            if not self.bottom < y < self.top - 12 * self.rise:
                return math.inf
            return sum(
                x <= a <= x + length and y - 4 * self.rise <= b <= y + 14 * self.rise for a, b in marks
            )

        lefts, rows = (self.left, self.right - length), (level + 6 * self.rise, level - 18 * self.rise)
        x, y = min(((x, y) for y in rows for x in lefts), key=hidden)
        if x == self.left:
            self.text(self.left + 6 * self.unit, y, words, "limit-label", "left")
        else:
            self.text(self.right - 6 * self.unit, y, words, "limit-label", "right")

    def text(self, x: float, y: float, words: str, classes: str, align: str) -> None:
        self.axes.text(x, y, str(len(self.words)), ha=align, gid=classes, clip_on=False)
        self.words.append(words)

    def level(self, y: float, classes: str) -> None:
        self.axes.plot([self.left, self.right], [y, y], gid=classes, clip_on=False)

    def ticks(self) -> None:
        scale = self.scale
        locator = MaxNLocator(max(self.plot.height // 48, 3), integer=True, steps=[1, 2, 3, 4, 5, 10])
        powers = (round(each) for each in locator.tick_values(scale.low, scale.high))
        ticks = [(p, _power_text(p), "grid") for p in powers if scale.low <= p <= scale.high]
        strips = ((scale.low - scale.strip, scale.below), (scale.high + scale.strip, scale.above))
        for y, words, classes in (*ticks, *((y, words, "strip") for y, words in strips if words)):
            self.level(y, classes)
            self.text(self.left - 7 * self.unit, y - 4 * self.rise, words, f"tick of-{classes}", "right")

    def layers(self) -> None:
        """Shades every other layer, and names as many as there is room for. With none, it counts ops."""
        bands = list(_bands(self.plot.layers))
        for start, end, _ in bands[::2]:
            self.axes.axvspan(start - 0.5, end + 0.5, gid="band", clip_on=False, zorder=0)
        labels = [((start + end) / 2, name[-20:]) for start, end, name in bands]
        if not labels:
            numbers = MaxNLocator(10, integer=True).tick_values(1, max(self.count, 2))
            labels = [(number - 1, f"{number:,.0f}") for number in numbers if 1 <= number <= self.count]
        free = -math.inf
        for x, words in labels:
            half = (len(words) + 1) * _LETTER * self.unit / 2
            if free <= x - half and x + half <= self.right + 2 * _RIGHT * self.unit:
                self.text(x, self.bottom - 19 * self.rise, words, "tick", "center")
                free = x + half

    def pointer(self, position: int, words: str) -> None:
        top = self.top + 4 * self.rise
        self.axes.plot([position, position], [self.bottom, top], gid="pointer", clip_on=False)
        share = (position - self.left) / (self.right - self.left)
        align = "left" if share < 0.2 else "right" if share > 0.8 else "center"
        self.text(position, top + 5 * self.rise, words, "pointer-label", align)


def _power_text(power: int) -> str:
    return f"{10.0**power:g}" if -2 <= power <= 3 else f"1e{power}"


def _bands(layers: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The first and last position of each layer. A stray op of one layer among another's is passed over."""
    runs = itertools.groupby(((at, name) for at, name in enumerate(layers) if name), lambda each: each[1])
    found = [(positions[0][0], positions[-1][0], name) for name, run in runs if (positions := list(run))]
    wide = (band for band in found if band[1] - band[0] >= len(layers) / 400)
    for name, run in itertools.groupby(wide, lambda band: band[2]):
        pieces = list(run)
        yield pieces[0][0], pieces[-1][1], name


def _for_page(root: ElementTree.Element, plot: Plot, words: Sequence[str]) -> Markup:
    """Without Matplotlib's styles, which know one theme, and with each mark's spot."""
    for child in root.findall(f"{_SVG}metadata") + root.findall(f"{_SVG}defs"):
        root.remove(child)
    for element in root.iter():
        element.tag, element.tail = element.tag.removeprefix(_SVG), None
        given, element.attrib = element.attrib, {}
        if element.tag == "text":
            anchor = given.get("style", "").partition("text-anchor: ")[2].partition(";")[0]
            element.attrib["text-anchor"] = anchor or "start"
        element.text = words[int(element.text or 0)] if element.tag == "text" else None
        for name, value in given.items():
            if name in ("x", "y"):
                element.set(name, f"{float(value):.1f}")
            elif name == "id":
                element.set("class" if element.tag == "g" else "id", value)
            elif name == "d":
                element.set(name, " ".join(_rounded(part) for part in value.split()))
            elif name.endswith("href"):
                element.set("href", value)
    for number, series in enumerate(plot.series):
        for group in root.findall(f".//g[@class='series-{number}']"):
            group.set("class", f"series {series.classes}")
            if len(series.marks) > _SEPARATE_MARKS and series.size == 1:
                _merge(group, series, _mark_size(plot))
                continue
            for use, mark in zip(group.iter("use"), series.marks, strict=True):
                use.set("data-spot", str(mark.spot))
    root.attrib = {"class": "plot", "viewBox": f"0 0 {_WIDTH} {plot.height}", "role": "img", "tabindex": "0"}
    root.set("aria-label", plot.title)
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _merge(group: ElementTree.Element, series: Series, size: float) -> None:
    """One path for all the marks. A browser takes a second over fifteen thousand elements."""
    is_dash = series.marker == "_"
    stroke = f"m{-size / 2} 0h{size}" if is_dash else "h0"
    path = "".join(f"M{use.get('x')} {use.get('y')}{stroke}" for use in group.iter("use"))
    spots = " ".join(str(mark.spot) for mark in series.marks)
    look = {} if is_dash else {"stroke-width": str(size), "stroke-linecap": "round"}
    group[:] = [ElementTree.Element("path", {"class": "merged", "d": path, "data-spots": spots, **look})]


def _mark_size(plot: Plot) -> float:
    count = len(plot.layers)
    return 8 if count <= _FEW_POINTS else 5.4 if count <= _MANY_POINTS else 3


def _rounded(part: str) -> str:
    return part if part.isalpha() else f"{float(part):.1f}"
