"""The order of the search: a typical input, tokens, structured inputs, limits, guided moves, other sizes."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice, repeat, zip_longest
from typing import Any

import numpy as np

from nanlint_server.engines.base import Feeds, RunError, Step, Unsupported
from nanlint_server.engines.specs import Spec
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.probe import sequences
from nanlint_server.jobs.probe.budget import Budget
from nanlint_server.jobs.probe.climb import Climb, Space
from nanlint_server.jobs.probe.goals import goals_of
from nanlint_server.jobs.probe.guided import Lead, Leads
from nanlint_server.jobs.probe.judge import Fault, Judge, statement_of
from nanlint_server.jobs.probe.limits import Breach, LimitSearch, seek_limits
from nanlint_server.jobs.probe.patterns import Point, mixture, structured, valid
from nanlint_server.jobs.probe.risks import landmarks_of
from nanlint_server.jobs.probe.spaces import Spaces
from nanlint_server.jobs.probe.subject import Subject
from nanlint_server.jobs.probe.tables import Tables
from nanlint_server.jobs.progress import Progress
from nanlint_server.ops.kernels import TooLarge

QUICK_RUN = 0.05  # seconds; a slower graph is spared what takes many runs
_STARTS = 5
_RESIZED_POINTS = 30
_FIRST_FINE = 12
_PARAGRAPH = 64  # tokens
_PARAGRAPHS = 2
_LONGEST = (512, 256, 128)
# Shares of the time that is left.
_FOR_LONGEST = 1 / 5
_FOR_STRUCTURED = 1 / 3
_FOR_LIMITS = 1 / 2
_FOR_LIMITS_ALONE = 4 / 5  # when no op can fail within the ranges
_FOR_ONE_GOAL = 1 / 2
_RUNS_FOR_ONE_GOAL = 40  # with less time than these take, it would get nowhere

Start = tuple[Space, Point]


class Search:
    """What it has found stays readable when `budget` or Ctrl-C ends it."""

    def __init__(
        self, judge: Judge, subject: Subject, specs: Sequence[Spec], budget: Budget, progress: Progress
    ) -> None:
        self.subject = subject
        self.landmarks = landmarks_of(subject.analysis)
        self.judge = judge
        self.budget = budget
        self.progress = progress
        self.generator = np.random.default_rng(subject.options.seed)
        self.open = {risk.place: risk for risk in subject.risks if risk.searched}
        self.faults: dict[object, Fault] = {}
        self.fine: list[Feeds] = []  # some of the inputs without a fault, which a fix must leave alone
        self.runs = 0
        self.quickest = math.inf  # seconds for one run
        self.refusal: RunError | None = None  # the first
        self.refused = 0
        self.longest = 0  # the most tokens in a sequence that was made long on purpose
        self.limits_unfinished = any(spec.basis == "assumed" for spec in specs)
        self._total = len(self.open)
        self._stated_risks = subject.stated_risks
        self._seen: set[bytes] = set()
        self._leads = Leads(self.open.values())
        self._tables = Tables(judge.model, specs)
        self._limit_searches: list[tuple[LimitSearch, Point]] = []

    @property
    def breaches(self) -> list[Breach]:
        return [breach for search, _ in self._limit_searches for breach in search.breaches.values()]

    def run_given(self, feeds: Feeds) -> list[Fault]:
        return self._judge(feeds)

    def begin(self, space: Space, typical: Feeds) -> Point:
        start = _point(space, typical)
        self._attempt(space, start, lead=True)
        if self.refusal and isinstance(self.refusal.__cause__, TooLarge):
            raise self.refusal
        return start

    def explore(self, starts: Sequence[Start], spaces: Spaces) -> None:
        """One pass. With a budget that the user chose, passes go on until there is a finding."""
        if self.runs:
            self.judge.limit_growth()
            self._tokens(starts, spaces)
        for turn in count():
            before = self.runs + self.refused
            each = (
                zip(repeat(s), structured(s.specs, at, self.landmarks, self.generator)) for s, at in starts
            )
            # The branches take turns, so that each gets its share of a short budget.
            points = filter(None, chain.from_iterable(zip_longest(*each)))
            # On a slow graph the later steps still get their share of the time.
            if self.open or not self.runs:
                self._sweep(points, until=self.budget.left * (1 - _FOR_STRUCTURED), lead=True)
            if turn == 0 and self.runs:
                self._limits(starts)
            self._guided(from_leads=turn == 0)
            self._sweep(points)
            for other in spaces.resized(self.quickest < QUICK_RUN) if any(s.specs for s, _ in starts) else ():
                self._sweep(self._some_points(other))
            if turn == 0 and self.quickest < QUICK_RUN:
                self._long_sums(spaces)
            exhausted = self.runs + self.refused == before
            found = any(not self.subject.hides(fault.birth.site) for fault in self.faults.values())
            if found or exhausted or not (self.open and self.runs and self.budget.asked):
                return

    def _some_points(self, space: Space) -> Iterator[Start]:
        base = mixture(space.specs, self.generator)
        return zip(repeat(space), islice(structured(space.specs, base, (), self.generator), _RESIZED_POINTS))

    def _long_sums(self, spaces: Spaces) -> None:
        """A float16 sum of small terms overflows only at sizes that nothing else would try."""
        summed = {place: risk.summed_dims for place, risk in self.open.items()}
        for names in filter(None, dict.fromkeys(summed.values())):
            # A graph that does not take one length, or grows too large at it, takes no greater one.
            with suppress(RunError):
                for space, point in chain.from_iterable(map(self._some_points, spaces.with_long_sums(names))):
                    if names not in map(summed.get, self.open):
                        break
                    self._report("long sums")
                    self._run(space, point, lead=False)

    def _sweep(self, points: Iterator[Start], until: float = 0, lead: bool = False) -> None:
        for space, point in points:
            self._report("structured inputs")
            self._attempt(space, point, lead)
            if self.budget.left < until:
                return

    def _tokens(self, starts: Sequence[Start], spaces: Spaces) -> None:
        """What real text brings and random ids do not: padding, the rare extreme rows, and length."""
        tables = self._tables.found
        for space, typical in starts:
            extremes = sequences.with_extreme_rows(space.specs, typical, tables)
            # A row without tokens comes last: it is the least likely witness, and a finding ends the search.
            empty = sequences.with_empty_row(space.specs, typical)
            for point in chain(sequences.padded(space.specs, typical), extremes, [empty]):
                self._report("padding and extreme rows")
                self._attempt(space, point, lead=True)
        looked_up = {table.input for table in tables}
        seconds = self._long(spaces, looked_up, _PARAGRAPH, _PARAGRAPHS, lead=True)
        for size in _LONGEST if seconds is not None else ():
            # Attention grows faster than the length does.
            is_affordable = (seconds or 0) * (size / _PARAGRAPH) ** 1.2 < self.budget.left * _FOR_LONGEST
            if is_affordable and self._long(spaces, looked_up, size, 1, lead=False) is not None:
                break

    def _long(self, spaces: Spaces, looked_up: set[str], size: int, draws: int, lead: bool) -> float | None:
        """The seconds for one draw, or None if the graph takes no sequence of this size."""
        began, before = self.budget.spent, self.runs
        for space, feeds in spaces.lengthened(looked_up, size):
            self._report(f"sequences of length {size}")
            typical, tables = _point(space, feeds), self._tables.found
            for _ in range(draws):
                point = sequences.among_ordinary_rows(space.specs, typical, tables, self.generator)
                # A table of positions may be shorter, which is no news.
                with suppress(RunError), self.judge.any_growth():
                    self._run(space, point, lead)
        if self.runs == before:
            return None
        self.longest = size
        return (self.budget.spent - began) / draws

    def _limits(self, starts: Sequence[Start]) -> None:
        # A generator of its own, since how much it draws depends on the time.
        generator = np.random.default_rng(self.subject.options.seed)
        self._limit_searches = [
            (LimitSearch(self.judge, space, i, generator, partial(self._attempt, space)), typical)
            for space, typical in starts
            for i, spec in enumerate(space.specs)
            if spec.basis == "assumed"
        ]
        if not self._limit_searches:
            self.limits_unfinished = False
            return
        self._report("limits of the assumed ranges")
        risks = (risk for risk in self._stated_risks if risk.searched and not risk.is_wide_sum)
        with self.budget.at_most(self.budget.left * (_FOR_LIMITS if self.open else _FOR_LIMITS_ALONE)):
            seek_limits(
                self._limit_searches, [(risk.site, goal) for risk in risks for goal in goals_of(risk)]
            )
            self.limits_unfinished = False

    def _guided(self, from_leads: bool) -> None:
        leads = self._leads.by_promise(self.open)
        for turn in range(_STARTS):
            worthwhile = []
            for done, lead in enumerate(leads):
                if lead.goal.place not in self.open:
                    continue
                self._report(f"guided search, `{self.open[lead.goal.place].node.value}`", done / len(leads))
                start = lead.point if from_leads and not turn else mixture(lead.space.specs, self.generator)
                # The best structured input may be a dead end, such as all zeros.
                if self._climb(lead, start) or not turn:
                    worthwhile.append(lead)
            leads = worthwhile

    def _climb(self, lead: Lead, start: Point) -> bool:
        """Whether the op came near enough to failing to be worth another start."""

        def confirm(point: Point) -> bool:
            self._attempt(lead.space, point)
            return lead.goal.place not in self.open

        climb = Climb(self.judge, lead.space, lead.goal, self.generator, confirm, self._tables.found)
        with self.budget.at_most(max(self.budget.left * _FOR_ONE_GOAL, self.quickest * _RUNS_FOR_ONE_GOAL)):
            return climb.run(start)
        return True

    def _report(self, label: str, share: float = 0) -> None:
        self.progress(round(share * self._total), self._total, label)

    def _attempt(self, space: Space, point: Point, lead: bool = False) -> None:
        try:
            self._run(space, point, lead)
        except Unsupported:
            raise
        except RunError as error:
            self.refused += 1
            self.refusal = self.refusal or error.with_traceback(None)

    def _run(self, space: Space, point: Point, lead: bool) -> None:
        digest = hashlib.blake2b(repr(space.flags).encode(), digest_size=16)
        for array in point:
            digest.update(repr(array.shape).encode() + (b"" if array.dtype == object else array.tobytes()))
        if digest.digest() in self._seen:
            self.budget.tick()
            return

        def watch(step: Step) -> None:
            self._tables.see(step)
            self._leads.see(step, space, point)

        self._seen.add(digest.digest())
        found = self._judge(feeds := space.feeds(point), watch if lead else None)
        # The first ones, and then ever fewer.
        if not found and len(self.fine) < _FIRST_FINE + self.runs.bit_length():
            self.fine.append(feeds)

    def _judge(self, feeds: Feeds, watch: Callable[[Step], None] | None = None) -> list[Fault]:
        began, found = self.budget.spent, []
        for fault in self.judge.faults(feeds, watch):
            found.append(fault)
            key = statement_of(fault.birth.site)
            known = self.faults.get(key)
            if known is None and not self.subject.hides(fault.birth.site):
                self.budget.found_one()
            # A NaN or Inf in the output is the plainer witness.
            if known is None or (known.expected is not None and fault.expected is None):
                self.faults[key] = fault
            if fault.birth.place:
                self.open.pop(fault.birth.place, None)
                self._leads.drop(fault.birth.place)
        self.runs += 1
        self.quickest = min(self.quickest, self.budget.spent - began)
        self.budget.ran_once()
        return found


def _point(space: Space, feeds: Feeds) -> Point:
    return tuple(_start(spec, feeds[spec.name]) for spec in space.specs)


def _start(spec: Spec, fed: Any) -> Array:
    array: Array = fed[0] if spec.is_sequence else fed
    return valid(spec, array) if spec.is_float else array
