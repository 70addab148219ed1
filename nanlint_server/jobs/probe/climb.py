"""The guided search: moves an input until one op fails, by slopes where there are any and else at random."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nanlint_server.engines.base import Feeds, RunError, Step, bytes_of
from nanlint_server.engines.specs import Spec
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.probe.goals import NOWHERE, Goal, Reading
from nanlint_server.jobs.probe.judge import Judge
from nanlint_server.jobs.probe.origins import non_finite
from nanlint_server.jobs.probe.patterns import Generator, Point, mutated, valid
from nanlint_server.jobs.probe.sequences import with_one_extreme_row
from nanlint_server.jobs.probe.slopes import slopes
from nanlint_server.jobs.probe.tables import IndexedTable

_SLOPE_STEPS = 24
_MISSES = 24  # random moves in a row that gain nothing
_RANDOM_MOVES = 150
_HARMLESS_HITS = 8
# Shares of an input's range.
_STRIDES = (1, 1 / 4, 1 / 16, 1 / 128)
_TAPE_BYTES = 2**29
_LOOKUPS = 8
_SWAPS_ALONE = 2
_SWAPS_TOGETHER = (4, 32)


class Space(NamedTuple):
    """The inputs at one choice of sizes."""

    specs: Sequence[Spec]
    fixed: Feeds  # the stand-ins, the flags and the empty inputs
    flags: tuple[float, ...] = ()  # the values of those that pick a branch

    def feeds(self, point: Point) -> Feeds:
        return {**self.fixed, **{spec.name: spec.fed(x) for spec, x in zip(self.specs, point, strict=True)}}


class _Trial(NamedTuple):
    point: Point
    reading: Reading = NOWHERE
    tape: Sequence[Step] = ()


class Climb:
    """`confirm` runs the whole graph on a point where the op failed, and says if that spoiled an output."""

    def __init__(
        self,
        judge: Judge,
        space: Space,
        goal: Goal,
        generator: Generator,
        confirm: Callable[[Point], bool],
        tables: Sequence[IndexedTable] = (),
    ) -> None:
        self.judge = judge
        self.space = space
        self.goal = goal
        self.generator = generator
        self.confirm = confirm
        self._positions = {spec.name: i for i, spec in enumerate(space.specs)}
        self.tables = [table for table in tables if table.input in self._positions]
        path, index = goal.place
        self.wanted = frozenset(judge.model.graph.nodes[path[0][0] if path else index].outputs)
        self.hits = 0
        self.shown = False

    @property
    def over(self) -> bool:
        return self.shown or self.hits >= _HARMLESS_HITS

    def run(self, start: Point) -> bool:
        """Whether the op came near enough to failing to be worth another start."""
        best = self._follow_slopes(self._try(start))
        misses = 0
        for _ in range(_RANDOM_MOVES if best.reading.near else 0):
            if self.over or misses == _MISSES:
                break
            trial = self._try(self._mutated(best.point))
            gained = trial.reading.distance < best.reading.distance
            misses = 0 if gained else misses + 1
            # Moves that change nothing are taken too: they cross plateaus.
            if trial.reading.distance <= best.reading.distance:
                best = self._follow_slopes(trial, 1) if gained else trial
        return best.reading.near

    def by_slopes(self, start: Point) -> bool:
        """Without random moves. Whether the fault was shown."""
        self._follow_slopes(self._try(start))
        return self.shown

    def _mutated(self, point: Point) -> Point:
        if self.tables and self.generator.random() < 0.5:
            table = self.tables[self.generator.integers(len(self.tables))]
            return with_one_extreme_row(self.space.specs, point, table, self.generator)
        return mutated(self.space.specs, point, self.generator)

    def _try(self, point: Point) -> _Trial:
        reading, hit = NOWHERE, False
        tape: list[Step] = []
        taped = 0
        try:
            for step in self.judge.engine.trace(self.judge.model, self.space.feeds(point), True, self.wanted):
                self.judge.admit(step)
                taped += bytes_of(step.results)
                if taped <= _TAPE_BYTES:
                    tape.append(step)
                if step.index == self.goal.place[1] and step.place == self.goal.place:
                    reading = min(reading, self.goal.read(step), key=lambda found: found.distance)
                    hit = hit or _fails(step)
        except RunError:
            return _Trial(point)
        if hit and not self.over:
            self.hits += 1
            self.shown = self.confirm(point)
        return _Trial(point, reading, tape if taped <= _TAPE_BYTES else ())

    def _follow_slopes(self, best: _Trial, steps: int = _SLOPE_STEPS) -> _Trial:
        for _ in range(steps):
            if self.over or not best.tape or not best.reading.handles:
                break
            before = best
            for point in self._moves(before):
                trial = self._try(point)
                if trial.reading.distance < best.reading.distance:
                    best = trial
                if self.over:
                    break
            if before.reading.distance - best.reading.distance <= 1e-3 * abs(before.reading.distance):
                break
        return best

    def _moves(self, trial: _Trial) -> Iterator[Point]:
        lookups = [(t, step) for t in self.tables for step in trial.tape if step.place == t.place][:_LOOKUPS]
        picked = [step.results[0] for _, step in lookups]
        found = slopes(trial.tape, trial.reading.handles, [*trial.point, *picked], self.judge.tick)
        for (table, step), slope in zip(lookups, found[len(trial.point) :], strict=True):
            yield from self._swapped(trial, table, step, slope)
        yield from self._nudged(trial, found[: len(trial.point)])

    def _swapped(self, trial: _Trial, table: IndexedTable, step: Step, slope: Array) -> Iterator[Point]:
        """Other rows in the places that matter most. The slope is a rough guide, so the best go alone."""
        i, point = self._positions[table.input], trial.point
        swaps = table.swaps(step, point[i], slope, trial.reading.distance, self.goal.aim.way == "zero")
        together = (swaps[:count] for count in _SWAPS_TOGETHER if len(swaps) > max(count // 4, 1))
        for chosen in (*([swap] for swap in swaps[:_SWAPS_ALONE]), *together):
            ids = point[i].copy()
            for swap in chosen:
                ids.flat[swap.places] = swap.row
            yield (*point[:i], self.space.specs[i].fitted(ids), *point[i + 1 :])

    def _nudged(self, trial: _Trial, found: Sequence[Array]) -> Iterator[Point]:
        specs = self.space.specs
        movable = [i for i, slope in enumerate(found) if slope.any() and specs[i].dtype != dtypes.STRING]
        values = {i: trial.point[i].astype(np.float64) for i in movable}
        # An element at the end of its range cannot go on that way.
        free = {
            i: np.where(values[i] == np.where(found[i] > 0, specs[i].low, specs[i].high), 0, found[i])
            for i in movable
        }
        peak = max((float(abs(slope).max()) for slope in free.values()), default=0)
        if not peak:
            return
        free = {i: slope / peak for i, slope in free.items()}

        def moved(by: dict[int, Array], times: float) -> Point:
            with np.errstate(all="ignore"):
                return tuple(
                    valid(specs[i], values[i] - times * by[i]) if i in by else x
                    for i, x in enumerate(trial.point)
                )

        if self.goal.aim.edge is not None:
            # Newton's step, on all elements and on one. Twice that step solves a square.
            for by in (free, self._one_of(free)):
                length = sum(float((part * part).sum()) for part in by.values())
                for times in (1, 2) if length else ():
                    yield moved(by, times * trial.reading.distance / peak / length)
        signs = {i: np.sign(slope) * (specs[i].high / 2 - specs[i].low / 2) for i, slope in free.items()}
        for stride in _STRIDES:
            yield moved(signs, 2 * stride)

    def _one_of(self, found: dict[int, Array]) -> dict[int, Array]:
        """One element with a fair slope. An exact zero is easier to hit with the others held still."""
        steep = [(i, at) for i, slope in found.items() for at in np.flatnonzero(abs(slope) > 0.01)[:4096]]
        i, at = steep[self.generator.integers(len(steep))]
        alone = np.zeros(found[i].shape)
        alone.flat[at] = found[i].flat[at]
        return {i: alone}


def _fails(step: Step) -> bool:
    """Whether the result holds a NaN or Inf that is not plainly an operand's."""
    bad = non_finite(step.results[0])
    if bad is None:
        return False
    inherited = [cells for cells in map(non_finite, step.operands) if cells is not None]
    covered = any(cells.shape == bad.shape and not (bad & ~cells).any() for cells in inherited)
    return not covered or bool(np.isnan(step.results[0]).any())
