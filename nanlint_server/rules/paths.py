"""The path of a finding: from what caused a NaN or Inf, through its culprit, to an output."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nanlint_server import limits
from nanlint_server.ir.graph import Site
from nanlint_server.ir.source import Span
from nanlint_server.rules.findings import PathStep


class Waypoint(NamedTuple):
    site: Site
    value: str
    note: str  # a few words on what happens there


def build_path(
    span_of: Callable[[Site], Span | None],
    causes: Sequence[Waypoint],
    culprit: Waypoint,
    carriers: Sequence[Waypoint],
    output: Waypoint | None,
) -> tuple[PathStep, ...]:
    """The middle of a long run of carriers is left out."""
    room = limits.PATH_STEPS - (output is not None)
    if len(carriers) > room:
        head = limits.PATH_STEPS // 2
        carriers = [*carriers[:head], *carriers[head - room :]]
    return (
        *(PathStep(value, span_of(site), "cause", note) for site, value, note in causes),
        PathStep(culprit.value, span_of(culprit.site), "culprit", culprit.note),
        *(PathStep(value, span_of(site), "carrier", note) for site, value, note in carriers),
        *([PathStep(output.value, span_of(output.site), "output", output.note)] if output else []),
    )
