"""The path of a finding: from what caused a NaN or Inf, through its culprit, to an output."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nanlint_server import limits
from nanlint_server.ir.graph import Site
from nanlint_server.ir.source import Span
from nanlint_server.rules.findings import PathStep

# A path of no more steps is shown whole.
_SHORT_PATH = 5


class Waypoint(NamedTuple):
    site: Site
    value: str
    note: str  # a few words on what happens there
    notable: bool = False  # it does more than pass a fault or a mask on


def build_path(
    span_of: Callable[[Site], Span | None],
    causes: Sequence[Waypoint],
    culprit: Waypoint,
    carriers: Sequence[Waypoint],
    output: Waypoint | None,
) -> tuple[PathStep, ...]:
    """The middle of a long run of carriers is left out, but for the notable ones."""
    steps = [PathStep(each.value, span_of(each.site), "cause", each.note, each.notable) for each in causes]
    steps.append(PathStep(culprit.value, span_of(culprit.site), "culprit", culprit.note))
    previous = -1
    for index in _listed(carriers, limits.PATH_STEPS - (output is not None)):
        site, value, note, notable = carriers[index]
        steps.append(PathStep(value, span_of(site), "carrier", note, notable, index - previous - 1))
        previous = index
    if output:
        steps.append(PathStep(output.value, span_of(output.site), "output", output.note))
    return tuple(steps)


def _listed(carriers: Sequence[Waypoint], room: int) -> list[int]:
    """The indices of the notable carriers, and of those nearest to either end."""
    last = len(carriers) - 1
    by_worth = sorted(range(len(carriers)), key=lambda at: (not carriers[at].notable, min(at, last - at)))
    return sorted(by_worth[:room])


def key_steps(path: Sequence[PathStep]) -> list[PathStep]:
    """The steps that matter: both ends, the culprit and the cause next to it, and the notable ones.

    The `skipped` of each counts all the statements that are passed over just before it.
    """
    if len(path) <= _SHORT_PATH:
        return list(path)
    culprit = next((index for index, step in enumerate(path) if step.role == "culprit"), 0)
    wanted = {0, culprit - 1, culprit, len(path) - 1}
    wanted.update(index for index, step in enumerate(path) if step.notable)
    kept, passed = [], 0
    for index, step in enumerate(path):
        passed += step.skipped
        # A gap of one step is filled, since saying so would take about as much room.
        if index in wanted or {index - 1, index + 1} <= wanted:
            kept.append(step._replace(skipped=passed))
            passed = 0
        else:
            passed += 1
    return kept
