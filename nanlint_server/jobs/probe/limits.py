"""How large an input may grow, past the range that was assumed for it, before an op spoils an output."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import numpy as np

from nanlint_server.engines.base import Feeds, RunError, Step
from nanlint_server.engines.specs import Spec
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Site
from nanlint_server.jobs.probe.climb import Climb, Space
from nanlint_server.jobs.probe.goals import Goal
from nanlint_server.jobs.probe.judge import Judge, statement_of
from nanlint_server.jobs.probe.patterns import EXTREMES, Generator, Point, together, valid

# It ends just past where a square overflows float32. Further out every sum fails, in any graph.
_RUNGS = (1e2, 1e3, 1e5, 1e10, 1e20)
_RUNGS_FOR_INTEGERS = _RUNGS_FOR_SLOPES = 3
_JUST_BELOW = 0.99
# A magnitude counts as the limit once one that is this share of it has been seen to pass.
_ABOUT = 0.8
# An integer may count the rounds of a loop.
_MORE_STEPS = 1000


class Breach(NamedTuple):
    """The run on `feeds` has a fault at `site`. There no element of `input` is larger than `magnitude`."""

    site: Site
    input: str
    magnitude: float
    feeds: Feeds
    is_limit: bool  # a somewhat smaller input was seen to pass
    in_sum: bool  # as in `SeenBirth`


class LimitSearch:
    """The search for one input, the `index`th of `space`. The others keep to their ranges.

    What it has found stays readable when the judge's `tick` ends it. `inside` is given each point that
    fails without leaving the assumed range.
    """

    def __init__(
        self, judge: Judge, space: Space, index: int, generator: Generator, inside: Callable[[Point], None]
    ) -> None:
        self.judge, self.space, self.index, self.generator, self.inside = (
            judge,
            space,
            index,
            generator,
            inside,
        )
        self.spec = spec = space.specs[index]
        self.breaches: dict[object, Breach] = {}  # by the statement
        rungs = _RUNGS if spec.is_float else _RUNGS[:_RUNGS_FOR_INTEGERS]
        self._rungs = sorted({min(rung, _largest(spec)) for rung in rungs})
        self._fail_inside: set[object] = set()
        self._most_steps = math.inf

    def ascend(self, pattern: int, typical: Point) -> None:
        """From small to large, since the fault of a large input may hide that of a smaller one."""
        specs = self._widened(self._rungs[-1]).specs
        drawn = zip(specs, typical, together(specs, EXTREMES[pattern], self.generator), strict=True)
        # Floats beside it make the worst of it. Ids, lengths and masks stay as a caller gives them.
        point = tuple(
            x if spec.basis == "assumed" or (spec.is_float and not spec.padding) else usual
            for spec, usual, x in drawn
        )
        with suppress(RunError):
            if not self.spec.is_float and self._most_steps == math.inf:
                steps = count()
                list(self.judge.faults(self.space.feeds(typical), lambda _: next(steps)))
                self._most_steps = 2 * next(steps) + _MORE_STEPS
            for rung in self._rungs:
                self._descend(self._clipped(point, rung))

    def climb(self, site: Site, goal: Goal, typical: Point) -> None:
        """No pattern finds a pole, or a sum that needs every sign right."""
        known = self.breaches.get(statement := statement_of(site))

        def confirm(point: Point) -> bool:
            with suppress(RunError):
                self._descend(point)
            return self.breaches.get(statement) is not known or statement in self._fail_inside

        reaches = [known.magnitude * _JUST_BELOW] if known else self._rungs[:_RUNGS_FOR_SLOPES]
        for reach in reaches if self.spec.is_float and statement not in self._fail_inside else ():
            if Climb(self.judge, self._widened(reach), goal, self.generator, confirm).by_slopes(typical):
                return

    def _descend(self, point: Point) -> None:
        """For each op that fails on a point, finds the lowest clip of the input that still fails it.

        Another op may take the blame on the way down, so each step goes to the op that has failed lowest.
        """
        peak = float(abs(point[self.index].astype(np.float64)).max())
        runs = {peak: self._failing(point)}
        done: set[object] = set()
        while True:
            failures = ((size, each, *how) for size, found in runs.items() for each, how in found.items())
            pending = (each for each in failures if each[1] not in done and each[1] not in self._fail_inside)
            if (lowest := min(pending, key=lambda each: each[0], default=None)) is None:
                return
            high, statement, site, in_sum = lowest
            if high <= self.spec.high:
                self._fail_inside.add(statement)
                self.inside(self._clipped(point, high))
                continue
            low = max((size for size in runs if size < high), default=0)
            known = self.breaches.get(statement)
            if known and known.magnitude < high:
                size = known.magnitude * _JUST_BELOW  # most points do not beat the best so far
            elif low:
                feeds = self.space.feeds(self._clipped(point, high))
                self.breaches[statement] = Breach(
                    site, self.spec.name, high, feeds, low >= _ABOUT * high, in_sum
                )
                size = float(f"{math.sqrt(low * high):.3g}")
            else:
                size = self.spec.high
            if low < size < high:
                runs[size] = self._failing(self._clipped(point, size))
            else:
                done.add(statement)

    def _failing(self, point: Point) -> dict[object, tuple[Site, bool]]:
        steps = count(1)

        def watch(step: Step) -> None:
            if next(steps) > self._most_steps:
                raise RunError("it takes too many steps to search with", step.site)

        births = (fault.birth for fault in self.judge.faults(self.space.feeds(point), watch))
        return {statement_of(birth.site): (birth.site, birth.in_sum) for birth in births}

    def _widened(self, reach: float) -> Space:
        spec, specs = self.spec, list(self.space.specs)
        specs[self.index] = spec.within(
            -reach if spec.low < 0 else spec.low, max(reach, spec.low), spec.basis
        )
        return self.space._replace(specs=specs)

    def _clipped(self, point: Point, reach: float) -> Point:
        i = self.index
        return (*point[:i], valid(self._widened(reach).specs[i], point[i]), *point[i + 1 :])


def seek_limits(searches: Sequence[tuple[LimitSearch, Point]], goals: Sequence[tuple[Site, Goal]]) -> None:
    """Each search with its typical point. They take turns, since a slow graph leaves time for few runs."""
    for pattern in range(len(EXTREMES)):
        for search, typical in searches:
            search.ascend(pattern, typical)
    for site, goal in goals:
        for search, typical in searches:
            search.climb(site, goal, typical)


def _largest(spec: Spec) -> float:
    return dtypes.FLOATS[spec.dtype].largest if spec.is_float else dtypes.INTEGERS[spec.dtype][1]
