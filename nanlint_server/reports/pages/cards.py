"""What the boxes of a graph say: a statement with its shape and bounds, or a folded module."""

import re
from collections import Counter
from typing import NamedTuple

import htpy as h

from nanlint_server.facts.fact import Fact
from nanlint_server.formats.syntax import Syntax
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.reports.pages.document import capitalised
from nanlint_server.reports.pages.folds import Fold
from nanlint_server.reports.pages.route import Stop
from nanlint_server.reports.pages.source_map import Module, SourceMap
from nanlint_server.reports.pages.spots import Spots, cut
from nanlint_server.rules.describe import bounds_text, describe_fact, kinds_text
from nanlint_server.words import counted

# In pixels. graph.css fits its rows into these.
_WIDTH, _OPERAND_WIDTH, _HEIGHT, _BANNER = 372, 228, 44, 22
_MARGINS, _LETTER, _ROW, _MOST_ROWS = 22, 6.2, 14, 4  # of a shape, in a wide font
_LONGEST, _OP_LETTERS = 120, 22
_UNLISTED = "the finding does not list this step; it lies on the shortest way between two that it does"


class Card(NamedTuple):
    element: h.Element  # without its place
    attributes: dict[str, str | int]
    content: h.Node
    size: tuple[int, int]


def stop_card(stop: Stop, file: str, source_map: SourceMap, spots: Spots) -> Card:
    at, parsed = stop.at, source_map.parsed
    banner, state, line = _banner(stop), state_of(at.fact), parsed.line_number(at.site)
    shape, kind = _type(at.fact, parsed.syntax), _kind(stop)
    original = source_map.originals.get(at.name)
    facts = [
        f"{kind}: {shape}",
        stop.step.note if stop.step else _UNLISTED * (stop.role == "carrier" and not at.fact.taints),
        *describe_fact(at.fact, parsed.syntax),
        f"originally `{original}`" if original else "",
        f"{counted(stop.left_out, 'more operand is', 'more operands are')} not drawn" * bool(stop.left_out),
    ]
    spot = spots.at(file, source_map.sources, at.site, at.name, facts)
    content = [
        h.span(".banner")[banner] if banner else None,
        h.span(".row")[
            h.b[cut(kind, _LONGEST)],
            h.span(".name")[h.bdi[_short(at.name)]],
            h.span(".state")[state] if state else None,
            h.span(".line")[f"line {line}"] if line and stop.role != "operand" else None,
        ],
        _type_row(at.fact, parsed.syntax),
    ]
    is_spoiled = bool(state) or (stop.role == "carrier" and stop.step is not None)
    classes = (
        f"card {stop.role}" + " spoiled" * is_spoiled + " notable" * bool(stop.step and stop.step.notable)
    )
    width = _OPERAND_WIDTH if stop.role == "operand" else _WIDTH
    size = width, _height(width, at.fact, parsed.syntax) + _BANNER * bool(banner)
    return Card(h.button, {"class": classes, "data-spot": spot}, content, size)


def fold_card(fold: Fold, outer: Module, view: int, syntax: Syntax) -> Card:
    last = fold.stops[-1].at.fact
    content = [
        h.span(".row")[
            h.span(".name")[h.bdi[_title(fold, outer)]],
            h.span(".state")[state] if (state := state_of(last)) else None,
            h.span(".line")[counted(len(fold.stops), "step")],
        ],
        _type_row(last, syntax),
    ]
    attributes: dict[str, str | int] = {"class": "card fold", "data-view": view, "aria-expanded": "false"}
    return Card(h.button, attributes, content, (_WIDTH, _height(_WIDTH, last, syntax)))


def frame_card(fold: Fold, outer: Module, closed_view: int) -> Card:
    name = h.span(".name")[h.bdi[_title(fold, outer)]]
    closing = h.button(".title", {"aria-expanded": "true"}, data_view=closed_view)
    return Card(h.div, {"class": "frame"}, (h.span(".title") if fold.is_fixed else closing)[name], (1, 1))


def _height(width: int, known: Fact, syntax: Syntax) -> int:
    """A long shape gets more rows, and breaks after its commas. The bounds follow it."""
    room = int((width - _MARGINS) / _LETTER)
    rows, used = 1, 0
    for part in (*_shape_parts(known, syntax), f" {_bounds(known)}".rstrip()):
        rows, used = (rows + 1, len(part)) if used and used + len(part) > room else (rows, used + len(part))
    return _HEIGHT + _ROW * (min(rows, _MOST_ROWS) - 1)


def _shape_parts(known: Fact, syntax: Syntax) -> list[str]:
    return re.split("(?<=,)", cut(_type(known, syntax), _LONGEST))


def _type_row(known: Fact, syntax: Syntax) -> h.Node:
    sizes = [[part, h.wbr] for part in _shape_parts(known, syntax)]
    return h.span(".row.type")[h.span(".shape")[sizes], h.span(".bounds")[_bounds(known)]]


def _title(fold: Fold, outer: Module) -> str:
    """Without what the frame around it says."""
    if fold.title:
        return fold.title.removeprefix(".".join((*outer, "")))[-_LONGEST:]
    ops = [op for op, _ in Counter(map(_kind, fold.stops)).most_common()]
    named = max((count for count in (2, 3) if len("".join(ops[:count])) <= _OP_LETTERS), default=1)
    return cut(", ".join(ops[:named]) + ", …" * (len(ops) > named), _LONGEST)


def _is_output(stop: Stop) -> bool:
    scope = stop.at.scope
    return not (scope.parent or scope.function) and any(v.name == stop.at.name for v in scope.graph.outputs)


def _banner(stop: Stop) -> str:
    note = stop.step.note.replace("`", "") if stop.step else ""
    if stop.role == "culprit":
        title = note if note.endswith(" here") else f"Starts here: it {note}" if note else "The fault is here"
        return title + ", in an output" * _is_output(stop)
    if stop.role == "cause":
        return f"Cause: it {note}"
    return capitalised(note) if stop.role == "output" or (stop.step and stop.step.notable) else ""


def _kind(stop: Stop) -> str:
    item = stop.at.site.item
    if isinstance(item, Node):
        return item.spelling
    return "weight" if item.tensor or item.is_weight else "input"


def _short(name: str) -> str:
    """The frame or the fold names the module, so a card has room for the rest."""
    return "/".join(name.removesuffix("_output_0").split("/")[-2:])[-_LONGEST:]


def _type(known: Fact, syntax: Syntax) -> str:
    return syntax.spell_type(known.dtype, known.shape) if known.dtype else "type unknown"


def state_of(known: Fact) -> str:
    proven = possible = 0
    for taint in known.taints if known.dtype in dtypes.FLOATS else ():
        proven, possible = proven | taint.proven, possible | taint.kinds
    text = kinds_text(proven or possible).replace(" or ", "/")
    return text + "?" * bool(text and not proven)


def _bounds(known: Fact) -> str:
    if known.dtype == dtypes.BOOL or not (text := bounds_text(known.bounds, known.dtype)):
        return ""
    low, high = (_number(end) for end in known.bounds[:2])
    if known.bounds.low == known.bounds.high:
        return "" if known.taints else f"= {low}"
    if text.startswith("between"):
        return f"{low} to {high}"
    return f"≥ {low}" if text.startswith("at least") else f"≤ {high}"


def _number(end: float) -> str:
    return str(int(end)) if abs(end) < 1e6 and end == int(end) else f"{end:.3g}"
