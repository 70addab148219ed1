"""Runs a graph on one input, and says which statements are to blame for what is wrong with its outputs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.analysis.keep import NOTHING_KEPT, Kept
from nanlint_server.engines.base import (
    Feeds,
    Frame,
    Place,
    RunError,
    Step,
    bytes_of,
    converted,
    is_float,
    is_number,
    output_names,
)
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Model, Site
from nanlint_server.ir.mapped import pieces
from nanlint_server.ir.types import Tensor
from nanlint_server.jobs.probe.origins import WIDE, Origins, Sample, SeenBirth, Trail
from nanlint_server.ops.kernels import evaluate
from nanlint_server.ops.resolved import entry_of, is_constant

# A finite output is wrong when it is off by more than this share of the float64 value, plus a floor that
# depends on the type that overflowed. The floor forgives 0 for 1e-5, as in `1 / (1 + Exp(12))` in half.
_WRONG_SHARE = 0.01
_HALF_FLOOR = 1e-2
_FLOAT_FLOOR = 1e-4
_GROWTH = 8
_SMALL_BYTES = 2**23


class Fault(NamedTuple):
    birth: SeenBirth
    trail: Trail
    output: int
    sample: Sample  # of the output
    feeds: Feeds
    expected: float | None = None  # what float64 gives, where an overflow vanished into a finite value


def statement_of(site: Site) -> object:
    """The same for every call of a function, and for the nodes that one RLX statement becomes."""
    return site.start, site.item.value


def watched_run(engine: NumpyEngine, model: Model, feeds: Feeds, see: Callable[[Step], None]) -> list[Any]:
    """The outputs. `see` gets each op that they need, in subgraphs and functions too."""
    trace = engine.trace(model, feeds, nested=True, only=output_names(model.graph))
    while True:
        try:
            step = next(trace)
        except StopIteration as end:
            outputs: list[Any] = end.value
            return outputs
        see(step)


class Judge:
    """`tick` is called after every op, and may raise to end a run."""

    def __init__(
        self,
        model: Model,
        precision: int,
        tick: Callable[[], None],
        kept: Kept | None = None,
        half_sums: bool = False,
    ) -> None:
        self.model = model
        retype = {dtypes.FLOAT: precision} if precision else None
        self.engine = NumpyEngine(retype, repeats=True, kept=kept, half_sums=half_sums)
        self.tick = tick
        self._wide = NumpyEngine(WIDE)
        self._largest = 0  # bytes in one result
        self._ceiling = math.inf

    def limit_growth(self) -> None:
        """From now on, gives up an input whose values make a tensor far larger than any so far."""
        self._ceiling = max(_GROWTH * self._largest, _SMALL_BYTES)

    @contextmanager
    def any_growth(self) -> Iterator[None]:
        """For a run at sizes that were made large on purpose. The limit then moves up with them."""
        self._ceiling = math.inf
        try:
            yield
        finally:
            self.limit_growth()

    def admit(self, step: Step) -> None:
        self.tick()
        size = bytes_of(step.results)
        if size > self._ceiling:
            message = f"`{step.node.value}` grew to {size / 2**20:,.0f} MiB, too slow to search with"
            raise RunError(message, step.site)
        self._largest = max(self._largest, size)

    def faults(self, feeds: Feeds, watch: Callable[[Step], object] | None = None) -> Iterator[Fault]:
        """Raises RunError if the graph does not run on this input."""
        origins = Origins(self.engine)
        at_edges: dict[Place, SeenBirth] = {}

        def see(step: Step) -> None:
            origins.see(step)
            if self.engine.kept:
                self._note_rounding(step, at_edges)
            if watch:
                watch(step)

        outputs = self._run(self.engine, feeds, see)
        shown = set()
        for birth, trail, output, sample in origins.spoiled(
            Frame(self.model.graph, self.model.opsets), outputs
        ):
            shown.add(birth.site)
            yield Fault(birth, trail, output, sample, feeds)
        # A reader of a kept value that overflowed only passes the Inf on.
        rounded = {birth.site.item.value for birth in at_edges.values()}
        own = (
            birth for birth in origins.births if rounded.isdisjoint(getattr(birth.site.item, "inputs", ()))
        )
        births = (*self._oversized, *own, *at_edges.values())
        if vanished := [birth for birth in births if birth.overflowed and birth.site not in shown]:
            try:
                yield from self._harmful(vanished, feeds, outputs)
            except RunError:
                return  # without a float64 run nothing is shown

    def _note_rounding(self, step: Step, births: dict[Place, SeenBirth]) -> None:
        """A kept result can overflow when it is rounded for a reader, which may then hide the Inf."""
        wide = step.results[0] if step.results else None
        if (
            wide is not None
            and is_float(wide)
            and step.node.outputs[0] in self.engine.kept_in(step.frame).rounded
        ):
            narrow = self.engine.retyped(wide)
            if (grown := np.asarray(np.isinf(narrow) & np.isfinite(wide))).any():
                birth = births.setdefault(
                    step.place, SeenBirth(step.site, step.place, Sample.of(narrow, grown))
                )
                birth.overflows[step.frame.path] = np.where(grown, converted(narrow, dtypes.FLOAT), 0)

    @cached_property
    def _oversized(self) -> list[SeenBirth]:
        """The main graph's finite constants that are Inf only at the chosen precision."""
        if not self.engine.retype:
            return []
        graph, found = self.model.graph, []
        literals: list[tuple[Site, Place | None, Array | None]] = [
            (Site(value, block.start(index)), None, value.tensor.array())
            for block in (graph.inputs, graph.values)
            for index, value in enumerate(block)
            if value.tensor and value.tensor.dtype == dtypes.FLOAT
        ]
        literals += [
            (Site(node, graph.nodes.start(index)), ((), index), evaluate(node, self.model.opsets, [])[0])
            for index, node in enumerate(graph.nodes)
            if is_constant(node)
        ]
        largest = dtypes.FLOATS[self.engine.retype[dtypes.FLOAT]].largest
        wide = self.engine.kept.get((), NOTHING_KEPT)
        # A kept initializer is still rounded for a reader that is not kept.
        kept = wide.defined - (wide.rounded & graph.initializers.keys())
        for site, place, stored in (each for each in literals if each[0].item.value not in kept):
            if stored is None or stored.dtype != np.float32:
                continue
            if any((abs(piece) > largest).any() for _, piece in pieces(stored)):
                narrow = self.engine.retyped(stored)
                if (grown := np.asarray(np.isinf(narrow) & np.isfinite(stored))).any():
                    overflow = np.where(grown, converted(narrow, dtypes.FLOAT), 0)
                    found.append(SeenBirth(site, place, Sample.of(narrow, grown), overflows={(): overflow}))
        return found

    def _run(self, engine: NumpyEngine, feeds: Feeds, see: Callable[[Step], None]) -> list[Any]:
        def admitted(step: Step) -> None:
            self.admit(step)
            see(step)

        return watched_run(engine, self.model, feeds, admitted)

    def _harmful(self, births: list[SeenBirth], feeds: Feeds, outputs: list[Any]) -> Iterator[Fault]:
        """The overflows that change an output.

        Rounding alone can also part a run from the float64 one. So each overflow is put into a float64 run
        by itself, and must change the same elements there.
        """
        exact = self._run(self._wide, feeds, lambda _: None)
        for birth in births:
            floors = [_floor(birth, right) for right in exact]
            wrong = list(map(_differing, outputs, exact, floors))
            if not any(cells.any() for cells in wrong):
                continue
            carriers = _Injection(birth)
            injected = self._run(carriers, feeds, carriers.see)
            for position, cells in enumerate(wrong):
                blamed: Any = cells.any() and cells & _differing(
                    injected[position], exact[position], floors[position]
                )
                if np.any(blamed) and (blamed := blamed & np.isfinite(outputs[position])).any():
                    sample = Sample.of(outputs[position], blamed)
                    yield Fault(
                        birth, carriers.trail, position, sample, feeds, float(exact[position][sample.index])
                    )
                    break


def _floor(birth: SeenBirth, right: Any) -> float:
    """A sum that overflows has many terms, so its outputs may all be small, as a softmax's are."""
    floor = _FLOAT_FLOOR if birth.sample.dtype == dtypes.FLOAT else _HALF_FLOOR
    if birth.in_sum and is_float(right):
        floor *= min(float(np.abs(right).max(initial=0, where=np.isfinite(right))), 1)
    return floor


class _Injection(NumpyEngine):
    """Puts one overflow into a float64 run, and follows it to the op where it vanishes."""

    def __init__(self, birth: SeenBirth) -> None:
        super().__init__(WIDE)
        self.birth = birth
        self.trail = Trail(birth.site)
        self._carrier: Any = None

    def elements(self, name: str, tensor: Tensor) -> Any:
        array = super().elements(name, tensor)
        if tensor is not getattr(self.birth.site.item, "tensor", None):
            return array
        array = np.where(self.birth.overflows[()] != 0, self.birth.overflows[()], array)
        if self.trail.before is None:
            self._carrier = array
        return array

    def see(self, step: Step) -> None:
        result: Any = step.results[0] if step.results else None
        if step.place == self.birth.place:
            if (wrong := self.birth.wrong.get(step.frame.path)) is not None and wrong.shape == result.shape:
                result = step.results[0] = np.where(np.isnan(wrong), result, wrong)
            overflow = self.birth.overflows.get(step.frame.path)
            if overflow is not None and overflow.shape == np.shape(result):
                step.results[0] = np.where(overflow != 0, overflow, result)
                if self.trail.before is None:
                    self._carrier = step.results[0]
        elif self._reads_carrier(step):
            self.trail = Trail(step.site, self.trail)
            self._carrier = result if is_number(result) and np.isinf(result).any() else None

    def _reads_carrier(self, step: Step) -> bool:
        reads = self._carrier is not None and any(operand is self._carrier for operand in step.operands)
        return reads and not entry_of(step.node).reads_sizes


def _differing(found: Any, right: Any, floor: float) -> Array:
    if not (is_number(found) and is_number(right) and found.shape == right.shape):
        return np.array(False)
    found, right = converted(found, dtypes.DOUBLE), converted(right, dtypes.DOUBLE)
    with np.errstate(all="ignore"):
        return np.asarray(np.isfinite(right) & ~(abs(found - right) <= floor + _WRONG_SHARE * abs(right)))
