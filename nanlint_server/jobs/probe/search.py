"""The order of the search: a typical input, structured ones, the guided search, then other sizes."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count, islice, repeat, zip_longest
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.analysis.result import Analysis
from nanlint_server.engines.base import Feeds, Place, RunError, Step, Unsupported
from nanlint_server.engines.specs import Spec
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Site
from nanlint_server.jobs.probe.budget import Budget
from nanlint_server.jobs.probe.climb import Climb, Space
from nanlint_server.jobs.probe.goals import Goal, Reading, goals_of
from nanlint_server.jobs.probe.judge import Fault, Judge
from nanlint_server.jobs.probe.patterns import Point, mixture, structured, valid
from nanlint_server.jobs.probe.risks import landmarks_of, only_overflows, risks_of
from nanlint_server.jobs.progress import Progress
from nanlint_server.ops.kernels import TooLarge

_STARTS = 5
_RESIZED_POINTS = 30
_FIRST_FINE = 12


def statement_of(site: Site) -> object:
    """The same for every call of a function, and for the nodes that one RLX statement becomes."""
    return site.start, site.item.value


class _Lead(NamedTuple):
    """The input that came nearest to a goal."""

    reading: Reading
    space: Space
    point: Point


class Search:
    """What it has found stays readable when `budget` or Ctrl-C ends it."""

    def __init__(
        self, judge: Judge, analysis: Analysis, budget: Budget, seed: int, progress: Progress
    ) -> None:
        self.risks = list(risks_of(analysis))
        self.landmarks = landmarks_of(analysis)
        self.judge = judge
        self.budget = budget
        self.progress = progress
        self.generator = np.random.default_rng(seed)
        self.open = {risk.place: risk for risk in self.risks if not risk.safe}
        self.goals = {place: goals_of(risk) for place, risk in self.open.items()}
        self.faults: dict[object, Fault] = {}
        self.fine: list[Feeds] = []  # some of the inputs without a fault, which a fix must leave alone
        self.runs = 0
        self.quickest = math.inf  # seconds for one run
        self.refusal: RunError | None = None  # the first
        self.refused = 0
        self._total = len(self.open)
        self._seen: set[bytes] = set()
        self._leads: dict[tuple[Goal, object], _Lead] = {}  # for each combination of flags too

    def run_given(self, feeds: Feeds) -> list[Fault]:
        return self._judge(feeds)

    def begin(self, space: Space, typical: Feeds) -> Point:
        start = tuple(_start(spec, typical[spec.name]) for spec in space.specs)
        self._attempt(space, start, lead=True)
        if self.refusal and isinstance(self.refusal.__cause__, TooLarge):
            raise self.refusal
        return start

    def explore(self, starts: Sequence[tuple[Space, Point]], resized: Callable[[], Iterable[Space]]) -> None:
        """One pass. With a budget that the user chose, passes go on until there is a finding."""
        if self.runs:
            self.judge.limit_growth()
        for turn in count():
            before = self.runs + self.refused
            each = (
                zip(repeat(s), structured(s.specs, at, self.landmarks, self.generator)) for s, at in starts
            )
            # The branches take turns, so that each gets its share of a short budget.
            points = filter(None, chain.from_iterable(zip_longest(*each)))
            # On a slow graph the guided search still gets its share of the time.
            self._sweep(points, until=self.budget.left / 2, lead=True)
            self._guided(from_leads=turn == 0)
            self._sweep(points)
            for other in resized() if any(space.specs for space, _ in starts) else ():
                base = mixture(other.specs, self.generator)
                some = islice(structured(other.specs, base, (), self.generator), _RESIZED_POINTS)
                self._sweep(zip(repeat(other), some))
            exhausted = self.runs + self.refused == before
            if self.faults or exhausted or not (self.open and self.runs and self.budget.asked):
                return

    def _sweep(self, points: Iterator[tuple[Space, Point]], until: float = 0, lead: bool = False) -> None:
        for space, point in points:
            self._report("structured inputs")
            self._attempt(space, point, lead)
            if self.budget.left < until:
                return

    def _guided(self, from_leads: bool) -> None:
        def urgency(pair: tuple[Goal, _Lead]) -> tuple[bool, bool]:
            return not pair[1].reading.near, only_overflows(self.open[pair[0].place].op.entry.hazards)

        # An op that no run has reached, such as one in a rare branch, gives no distance to follow.
        leads = ((goal, lead) for (goal, _), lead in self._leads.items() if lead.space.specs)
        goals = sorted((pair for pair in leads if pair[0].place in self.open), key=urgency)
        for turn in range(_STARTS):
            worthwhile = []
            for done, (goal, lead) in enumerate(goals):
                if goal.place not in self.open:
                    continue
                self._report(f"guided search, `{self.open[goal.place].node.value}`", done / len(goals))
                start = lead.point if from_leads and not turn else mixture(lead.space.specs, self.generator)

                def confirm(point: Point, place: Place = goal.place, space: Space = lead.space) -> bool:
                    self._attempt(space, point)
                    return place not in self.open

                near = Climb(self.judge, lead.space, goal, self.generator, confirm).run(start)
                # The best structured input may be a dead end, such as all zeros.
                if near or not turn:
                    worthwhile.append((goal, lead))
            goals = worthwhile

    def _report(self, label: str, share: float = 0) -> None:
        self.progress(round(share * self._total), self._total, label)

    def _attempt(self, space: Space, point: Point, lead: bool = False) -> None:
        digest = hashlib.blake2b(repr(space.flags).encode(), digest_size=16)
        for array in point:
            digest.update(repr(array.shape).encode() + (b"" if array.dtype == object else array.tobytes()))
        if digest.digest() in self._seen:
            self.budget.tick()
            return
        self._seen.add(digest.digest())

        def watch(step: Step) -> None:
            for goal in self.goals.get(step.place, ()):
                reading = goal.read(step)._replace(handles=())
                best = self._leads.get((goal, space.flags))
                if best is None or reading.distance < best.reading.distance:
                    self._leads[goal, space.flags] = _Lead(reading, space, point)

        try:
            found = self._judge(feeds := space.feeds(point), watch if lead else None)
        except Unsupported:
            raise
        except RunError as error:
            self.refused += 1
            self.refusal = self.refusal or error.with_traceback(None)
        else:
            # The first ones, and then ever fewer.
            if not found and len(self.fine) < _FIRST_FINE + self.runs.bit_length():
                self.fine.append(feeds)

    def _judge(self, feeds: Feeds, watch: Callable[[Step], None] | None = None) -> list[Fault]:
        began, found = self.budget.spent, []
        for fault in self.judge.faults(feeds, watch):
            found.append(fault)
            key = statement_of(fault.birth.site)
            known = self.faults.get(key)
            if known is None:
                self.budget.found_one()
            # A NaN or Inf in the output is the plainer witness.
            if known is None or (known.expected is not None and fault.expected is None):
                self.faults[key] = fault
            if fault.birth.place:
                self.open.pop(fault.birth.place, None)
                self.goals.pop(fault.birth.place, None)
        self.runs += 1
        self.quickest = min(self.quickest, self.budget.spent - began)
        self.budget.ran_once()
        return found


def _start(spec: Spec, fed: Any) -> Array:
    array: Array = fed[0] if spec.is_sequence else fed
    return valid(spec, array) if spec.is_float else array
