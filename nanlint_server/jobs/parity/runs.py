"""Runs two graphs side by side, so that no value is kept longer than it is needed."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from nanlint_server.engines.base import Engine, Feeds, RunError, Step, is_float
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.errors import NanlintError
from nanlint_server.ir.graph import Graph
from nanlint_server.jobs.parity.pairs import Member, Pair, Path, Slot
from nanlint_server.jobs.parity.precisions import is_converter, quantizes
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.ops.hazards import Pole
from nanlint_server.ops.onnx.integer_kernels import floats_of
from nanlint_server.ops.resolved import entry_of

Rounds = tuple[int, ...]


class RunSetup(NamedTuple):
    side: Side
    engine: Engine
    feeds: Feeds
    dequantizes: bool = False  # it shows a quantised result as the floats that it stands for

    @property
    def graph(self) -> Graph:
        return self.side.model.graph

    @property
    def is_numpy(self) -> bool:
        """Such an engine shows the ops inside subgraphs, and lets its results be replaced."""
        return isinstance(self.engine, NumpyEngine)

    def outputs(self) -> list[Any]:
        with _placing_errors(self.side):
            return self.engine.run(self.side.model, self.feeds)


class Halted(NanlintError):
    """An op refused its operands, which an earlier divergence may explain."""


@contextmanager
def _placing_errors(side: Side) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise (NanlintError if error.is_fatal else Halted)(f"{side.where(error.site)}: {error}") from error


def rounds_of(step: Step) -> Rounds:
    return tuple(round_ for _, attribute, round_ in step.frame.path if attribute == "body")


def position_of(step: Step) -> int:
    return step.frame.path[0][0] if step.frame.path else step.index


def _dequantized(step: Step) -> Step:
    entry = entry_of(step.node)
    scales = [hazard.operand for hazard in entry.hazards if isinstance(hazard, Pole)]
    if not scales or not quantizes(step.node) or is_float(step.results[0]) or is_converter(entry):
        return step
    scale, zero = (*step.operands[scales[0] :], None, None)[:2]
    if scale is None or scale.size != 1:
        return step
    return step._replace(results=[floats_of(step.results[0], scale, zero), *step.results[1:]])


class Tracer:
    def __init__(self, run: RunSetup, nested: bool, only: tuple[str, ...] | None = None) -> None:
        self.side, self._dequantizes = run.side, run.dequantizes
        self.outputs: list[Any] | None = None  # set once the run has ended
        self.entered: set[Path] = set()  # the graphs that have run
        self._last: Path = ()
        with _placing_errors(self.side):
            self.trace = run.engine.trace(run.side.model, run.feeds, nested, only)

    def step(self) -> Step | None:
        if self.outputs is None:
            with _placing_errors(self.side):
                try:
                    step = next(self.trace)
                except StopIteration as end:
                    self.outputs = end.value
                else:
                    self._note(step)
                    return _dequantized(step) if self._dequantizes else step
        return None

    def _note(self, step: Step) -> None:
        path = step.place[0]
        if step.node.attributes.graphs and len(self._last) <= len(path):  # the subgraph that ran has no op
            bodies = step.node.attributes.graphs
            self.entered.update((*path, (step.index, name)) for name, body in bodies if not body.nodes)
        self.entered.add(path)
        self._last = path


class Meeting(NamedTuple):
    """A result of the first run, and its partner's value in the second."""

    pair: Pair
    step: Step
    result: int  # its place among the step's results
    other: Any


class SideBySide:
    """The second run goes only as far as the first needs it to, and holds what the first has yet to reach."""

    def __init__(self, first: RunSetup, second: RunSetup, pairs: Mapping[Slot, Pair], nested: bool) -> None:
        self.leader, self.follower = Tracer(first, nested), Tracer(second, nested)
        self.pairs = pairs
        self._wanted = Counter(pair.second.slot for pair in pairs.values())
        self._held: dict[tuple[Slot, Rounds], list[Any]] = {}
        self._position: tuple[int, float] = (-1, 0)  # a node of the second main graph, and its round

    def meetings(self, step: Step) -> Iterator[Meeting]:
        """For a step of the leader. A partner whose branch or round does not run is passed over."""
        path = step.frame.path
        for index, name in enumerate(step.node.outputs):
            if pair := self.pairs.get(Slot(step.place[0], name)):
                for other in self._take(pair.second, rounds_of(step), path[0][2] if path else math.inf):
                    yield Meeting(pair, step, index, other)
                if step.node.attributes.graphs and not path:
                    self._close(pair.second.position)

    def finish(self) -> tuple[list[Any], list[Any]]:
        """The outputs of both, once the leader has ended."""
        while self._advance():
            pass
        return self.leader.outputs or [], self.follower.outputs or []

    def _take(self, partner: Member, rounds: Rounds, outer_round: float) -> list[Any]:
        key = (partner.slot, rounds)
        while key not in self._held and self._position <= (partner.position, outer_round) and self._advance():
            pass
        copies = self._held.get(key, [])
        value = [copies.pop()] if copies else []
        if not copies:
            self._held.pop(key, None)
        return value

    def _advance(self) -> bool:
        step = self.follower.step()
        if step is None:
            return False
        path = step.frame.path
        self._position = (path[0][0], path[0][2]) if path else (step.index, math.inf)
        for name, result in zip(step.node.outputs, step.results, strict=True):
            slot = Slot(step.place[0], name)
            if self._wanted[slot]:
                self._held[slot, rounds_of(step)] = [result] * self._wanted[slot]
        return True

    def _close(self, position: int) -> None:
        """Lets go of the values inside a node that the first run has left."""
        for slot in self._wanted:
            if slot.path and slot.path[0][0] == position:
                self._wanted[slot] = 0
        self._held = {key: copies for key, copies in self._held.items() if self._wanted[key[0]]}
