"""`parity --format html`: the error op by op, against the tolerance."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TextIO

import htpy as h

from nanlint_server.ir.graph import Node, Site
from nanlint_server.jobs.parity.compare import Comparison, badness, cosine_text, error_text, length_text
from nanlint_server.jobs.parity.result import ParityOutcome, ParityResult, Row
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.parity.tolerances import Tolerance
from nanlint_server.reports.pages.document import (
    Tone,
    bullets,
    capitalised,
    document,
    legend,
    prose,
    table,
    titled,
)
from nanlint_server.reports.pages.plot import LogScale, Mark, Plot, Series, svg_of
from nanlint_server.reports.pages.source_map import SourceMap, layer_of
from nanlint_server.reports.pages.spots import Spots, cut, link, marked_line, source_line, statement_text
from nanlint_server.reports.parity_text import explanation, small_inputs, tally_text

_KINDS = {
    "within": "within the tolerance",
    "otherwise": "outside it by another measure",
    "outside": "outside it",
}
_TABLE_ROWS = 8
_POWERS_BELOW_LIMIT = 8
_MOST_POWERS = 24  # of ten, on one axis
# Rounding in the sums of a cosine leaves about this much, so less says nothing.
_FINEST_ANGLE = 1e-15


class _Metric(NamedTuple):
    title: str
    read: Callable[[Comparison], float | None]
    limit: float
    limit_words: str


def write_parity_html(result: ParityResult, stream: TextIO) -> None:
    stream.write(page(result))


def page(result: ParityResult) -> str:
    outcomes = sorted(result.outcomes, key=lambda outcome: outcome.passed)
    files = dict.fromkeys(side.file for each in outcomes for side in (each.first, each.second))
    is_doubted = result.stand_ins or any(outcome.caveats for outcome in outcomes)
    tone: Tone = "bad" if not result.passed else "doubt" if is_doubted else "good"
    return document(
        "parity",
        " against ".join(files),
        tone,
        "Pass" if result.passed else "Fail",
        result.summary().partition(":")[0] if result.passed else _failure(outcomes[0]),
        [outcome_part(outcome, is_alone=len(outcomes) == 1) for outcome in outcomes],
        titled("What this rests on", bullets(_basis(result))),
    )


def _failure(outcome: ParityOutcome) -> str:
    outputs, blame, _ = outcome.verdict()
    return capitalised(f"{outputs}; {blame}")


def _basis(result: ParityResult) -> Iterator[str]:
    yield from result.notes
    if not result.passed:
        yield from small_inputs(result, sys.maxsize)
    yield f"reproduce with `{result.reproduce}`"


def outcome_part(outcome: ParityOutcome, is_alone: bool) -> h.Node:
    spots = Spots()
    numbers = {row: _spot(spots, outcome.first, row.site, row.value, _facts(row)) for row in outcome.rows}
    blamed = None if outcome.passed else outcome.verdict()[2]
    tone = "bad" if blamed else "doubt" if outcome.caveats else "good"
    label = None if is_alone else h.span(".label")["Fail" if blamed else "Pass"]
    attempts = [
        h.li[
            h.span(class_="good" if passed else "bad")[h.span(".label")["Pass" if passed else "Fail"]],
            " ",
            name,
        ]
        for name, passed in outcome.attempts
    ]
    return spots.section(
        h.h2(class_=tone)[label, " ", outcome.name],
        h.p(".dim")[prose(capitalised(tally_text(outcome)))],
        _figure(outcome, numbers, blamed) if blamed or (outcome.worst and len(outcome.rows) > 1) else None,
        list(_explained(outcome, blamed, spots, numbers[blamed])) if blamed else None,
        _table(outcome, numbers, blamed),
        [h.h3["Sets of inputs"], h.ul(".attempts")[attempts]] if len(attempts) > 1 else None,
        bullets(outcome.notes),
    )


def _spot(spots: Spots, side: Side, site: Site | None, title: str, facts: Sequence[str]) -> int:
    return spots.on_line(side.file, side.sources, side.line(site), site, title, facts)


def _facts(row: Row) -> list[str]:
    found = row.comparison
    return [
        f"{row.op or 'value'}{', an output' * row.is_output}: {found.reason or 'within the tolerance'}",
        found.metrics if found.bits_different else "equal bits" * found.is_measured,
        f"largest error {found.worst_element}" * bool(found.worst_element),
        f"against `{row.partner}`" * (row.partner not in (None, row.value)),
        row.cause,
    ]


def _role(outcome: ParityOutcome, blamed: Row) -> str:
    if not (outcome.wrong_output or outcome.halted):
        return "first divergence"
    return "culprit" if blamed is outcome.culprit else "differs from here"


def _explained(outcome: ParityOutcome, row: Row, spots: Spots, spot: int) -> Iterator[h.Node]:
    first, second = outcome.first, outcome.second
    yield h.h3[capitalised(_role(outcome, row)), f", in {first.where(row.site)}"]
    yield _statement(first, row.site, spot)
    if row.other_site and not second.is_dump and (second.transform or second.parsed is not first.parsed):
        yield h.p(".dim")[f"against {second.where(row.other_site)}"]
        other = _spot(spots, second, row.other_site, row.partner or row.value, _facts(row)[:3])
        yield _statement(second, row.other_site, other)
    yield spots.python_source(outcome.source_of(row), first.file)
    yield bullets(explanation(outcome, row))


def _statement(side: Side, site: Site | None, spot: int) -> h.Node:
    if span := side.span(site):
        return source_line(spot, side.line(site), marked_line(side.parsed, span))
    return source_line(spot, None, (text, "", "")) if (text := statement_text(site)) else None


def _angle(found: Comparison) -> float | None:
    if found.bits_different == 0:
        return 0
    # A NaN on one side takes no part in the cosine, which may then look perfect.
    if found.cosine is None or found.max_abs is None or not math.isfinite(found.max_abs):
        return None
    return 0 if 1 - found.cosine < _FINEST_ANGLE else 1 - found.cosine


def _gain(found: Comparison) -> float | None:
    return None if _angle(found) is None else abs(found.length_ratio - 1)


def _metrics(tolerance: Tolerance) -> Iterator[_Metric]:
    """Those that the tolerance goes by. With no threshold, the absolute error."""
    if tolerance.max_abs is not None or tolerance.is_exact:
        more = ", more for large values" * bool(tolerance.peak_share)
        words = f"tolerance {tolerance.max_abs or 0:g}{more}"
        yield _Metric("Largest absolute error", lambda found: found.max_abs, tolerance.max_abs or 0, words)
    if tolerance.cos_min is not None:
        words = f"tolerance: cosine {tolerance.cos_min:.12g}"
        yield _Metric("Error in direction (1 \N{MINUS SIGN} cosine)", _angle, 1 - tolerance.cos_min, words)
    if tolerance.max_gain is not None:
        words = f"tolerance {100 * tolerance.max_gain:.3g}%"
        yield _Metric("Error in length, as a share", _gain, tolerance.max_gain, words)
    if tolerance.max_rel is not None:
        words = f"tolerance {tolerance.max_rel:g}"
        yield _Metric("Largest relative error", lambda found: found.max_rel, tolerance.max_rel, words)


def _figure(outcome: ParityOutcome, spots: dict[Row, int], blamed: Row | None) -> h.Node:
    rows, source_map = _in_order(outcome.rows), SourceMap(outcome.first.sources)
    nodes = (row.site.item if row.site else None for row in rows)
    layers = [layer_of(source_map.module(node)) if isinstance(node, Node) else "" for node in nodes]
    role = _role(outcome, blamed) if blamed else ""
    pointer = None
    if blamed:
        line = outcome.first.line(blamed.site)
        pointer = (
            rows.index(blamed),
            f"{role}: {cut(blamed.op or blamed.value, 24)}" + f", line {line}" * bool(line),
        )
    metrics = list(_metrics(outcome.tolerance))
    plots: list[h.Node] = []
    used: set[str] = set()
    for metric in metrics:
        values = [math.inf if (value := metric.read(row.comparison)) is None else value for row in rows]
        marks = {row: Mark(at, values[at], spots[row]) for at, row in enumerate(rows)}
        kinds = {row: _kind(row, value, metric.limit) for row, value in zip(rows, values, strict=True)}
        used.update(kinds.values())
        series = [Series(kind, [marks[row] for row in rows if kinds[row] == kind]) for kind in _KINDS]
        series += (
            Series(f"output {kind}", [marks[row] for row in outcome.outputs if kinds[row] == kind], "D", 1.5)
            for kind in _KINDS
        )
        used.update(["lost"] * (not all(map(math.isfinite, values))))
        series += [Series("blamed", [marks[blamed]], "o", 3)] if blamed else []
        limit = metric.limit, metric.limit_words
        height = 320 if len(metrics) == 1 else 250
        plot = Plot(metric.title, layers, _scale(values, metric.limit), series, limit, pointer, height=height)
        plots += [h.h3[metric.title, h.span(".dim")[", op by op"]], svg_of(plot)]
    entries = [(kind, words) for kind, words in _KINDS.items() if kind in used]
    entries += [*[("output", "an output")] * bool(outcome.outputs), *[("blamed", role)] * bool(role)]
    lost = "Off scale: NaN or Inf on one side only, another shape or type, or a cosine that is undefined."
    return h.figure[plots, h.figcaption[legend(entries), h.p(".legend")[lost] if "lost" in used else None]]


def _in_order(rows: Sequence[Row]) -> list[Row]:
    """As in the file. Verdicts come in another order where the two sides do not run in step."""
    starts = {row: row.site.start for row in rows if row.site and isinstance(row.site.item, Node)}
    if len(starts) < len(rows) or None in starts.values():
        return list(rows)
    return sorted(rows, key=lambda row: starts[row] or 0)


def _kind(row: Row, value: float = math.inf, limit: float = 0) -> str:
    return "within" if row.comparison else "outside" if value > limit else "otherwise"


def _scale(values: Sequence[float], limit: float) -> LogScale:
    """It reaches a little to either side of the limit, and leaves what is far below that to the strip."""
    powers = [math.log10(value) for value in values if 0 < value < math.inf]
    around = [math.log10(limit) + step for step in (-1, 0.5)] if limit > 0 else powers or [-6]
    high = math.floor(max(powers + around)) + 1
    floor = math.floor(max(around) - _POWERS_BELOW_LIMIT if limit > 0 else high - _MOST_POWERS)
    low = min(max(math.floor(min(powers + around)), floor), high - 3)
    below = "0" if min(powers, default=low) >= low else f"< 1e{low}"
    return LogScale(low, high, below, "off scale" * (not all(map(math.isfinite, values))))


def _table(outcome: ParityOutcome, spots: dict[Row, int], blamed: Row | None) -> h.Node:
    """The blamed op, the other suspects, the worst outputs and the worst op."""
    suspects = [each.row for each in outcome.blame.suspects] if outcome.blame else []
    outputs = sorted(outcome.outputs, key=lambda row: badness(row.comparison), reverse=True)
    wanted = (blamed, *suspects[:3], outcome.worst, *outputs)
    rows = list(dict.fromkeys(row for row in wanted if row))[:_TABLE_ROWS]
    if outcome.worst is None:
        return None
    by_length = outcome.tolerance.max_gain is not None

    def cells(row: Row) -> h.Node:
        found = row.comparison
        roles = {
            _role(outcome, row) if row is blamed else "suspect": row is blamed or row in suspects,
            "output": row.is_output,
            "worst": row is outcome.worst,
        }
        return h.tr(class_=_kind(row))[
            h.td[", ".join(role for role, applies in roles.items() if applies)],
            h.td(".wide")[link(spots[row], cut(row.value, 200))],
            h.td[cut(row.op, 40)],
            h.td[cosine_text(found.cosine) if found.is_measured else "-"],
            h.td[error_text(found.max_abs)],
            h.td[length_text(found)] if by_length else None,
            h.td(".verdict")[_kind(row)],
        ]

    return table(
        ["", "Value", "Op", "Cosine", "Max abs", *["Length"] * by_length, "Tolerance"], map(cells, rows)
    )
