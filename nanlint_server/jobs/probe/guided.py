"""Which goals the guided search takes up, in what order, and from which input."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, zip_longest
from typing import NamedTuple

from nanlint_server.engines.base import Place, Step
from nanlint_server.jobs.probe.climb import Space
from nanlint_server.jobs.probe.goals import Goal, Reading, goals_of
from nanlint_server.jobs.probe.patterns import Point
from nanlint_server.jobs.probe.risks import Risk
from nanlint_server.name_patterns import without_numbers


class Lead(NamedTuple):
    """The input that came nearest to a goal."""

    goal: Goal
    reading: Reading
    space: Space
    point: Point


class Leads:
    """An op that no run has reached, such as one in a rare branch, gives no distance to follow."""

    def __init__(self, risks: Iterable[Risk]) -> None:
        self._goals = {risk.place: goals_of(risk) for risk in risks}
        self._best: dict[tuple[Goal, object], Lead] = {}  # for each combination of flags too

    def see(self, step: Step, space: Space, point: Point) -> None:
        for goal in self._goals.get(step.place, ()):
            reading, best = goal.read(step), self._best.get((goal, space.flags))
            if best is None or reading.distance < best.reading.distance:
                # The handles would keep the run's tensors alive.
                self._best[goal, space.flags] = Lead(goal, reading._replace(handles=()), space, point)

    def drop(self, place: Place) -> None:
        self._goals.pop(place, None)

    def by_promise(self, risks: Mapping[Place, Risk]) -> list[Lead]:
        """Overflows by how near they are, in turn with the other goals, whose repeats come late."""
        leads = [lead for lead in self._best.values() if lead.space.specs and lead.goal.place in risks]
        seen = Counter[object]()

        def repeats(lead: Lead) -> int:
            pattern = without_numbers(risks[lead.goal.place].node.value), lead.goal.aim
            seen[pattern] += 1
            return seen[pattern]

        others = sorted((lead for lead in leads if lead.reading.share is None), key=repeats)
        overflows = (lead for lead in leads if lead.reading.share is not None)
        nearest = sorted(overflows, key=lambda lead: -(lead.reading.share or 0))
        in_turn = filter(None, chain.from_iterable(zip_longest(others, nearest)))
        return sorted(in_turn, key=lambda lead: not lead.reading.near)
