"""Runs two graphs side by side and compares as it goes, so that no value is kept longer than it is needed."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from nanlint_server.engines.base import Engine, Feeds, RunError, Step, Unsupported
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Graph, Node, Site, graphs_of
from nanlint_server.jobs.parity.compare import Comparison, badness, judge
from nanlint_server.jobs.parity.pairing import Partner, Slot, pair, pair_outputs
from nanlint_server.jobs.parity.result import ParityOutcome, Row
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.parity.tolerances import PRESETS, Tolerance
from nanlint_server.ops.kernels import TooLarge
from nanlint_server.ops.resolved import entry_of
from nanlint_server.words import counted, listed

Rounds = tuple[int, ...]


class RunSetup(NamedTuple):
    side: Side
    engine: Engine
    feeds: Feeds


class Plan(NamedTuple):
    name: str
    first: RunSetup
    second: RunSetup
    tolerance: Tolerance
    renamed: Mapping[str, str]  # values that a transform merged into others
    numbered: bool  # the names of the two graphs are unrelated ids


class _Halted(NanlintError):
    """An op refused its operands, which an earlier divergence may explain."""


def compare_runs(plan: Plan, on_node: Callable[[int], None]) -> ParityOutcome:
    """`on_node` is told how far the first graph has come."""
    first, second = plan.first.side, plan.second.side
    if not (plan.first.engine.fuses or plan.second.engine.fuses):
        return _Lockstep(plan).outcome(on_node)
    values: list[list[Any]] = []
    for run in (plan.first, plan.second):
        on_node(len(values) * len(first.model.graph.nodes) // 2)
        with _placing_errors(run.side):
            values.append(run.engine.run(run.side.model, run.feeds))
    places = pair_outputs(first.model.graph, second.model.graph, plan.numbered)
    rows = list(_output_rows(plan, places, values[0], values[1], set()))
    remarks = ["only the outputs are compared, since exposing an op would turn its fusion off"]
    return ParityOutcome(
        plan.name, plan.tolerance, first, second, rows, remarks=remarks + _output_remarks(plan, places)
    )


@contextmanager
def _placing_errors(side: Side) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        is_fatal = isinstance(error, Unsupported) or isinstance(error.__cause__, TooLarge)
        raise (NanlintError if is_fatal else _Halted)(f"{side.where(error.site)}: {error}") from error


class _Tracer:
    def __init__(self, run: RunSetup, nested: bool) -> None:
        self.side = run.side
        self.outputs: list[Any] | None = None  # set once the run has ended
        with _placing_errors(self.side):
            self.trace = run.engine.trace(run.side.model, run.feeds, nested)

    def step(self) -> Step | None:
        if self.outputs is None:
            with _placing_errors(self.side):
                try:
                    return next(self.trace)
                except StopIteration as end:
                    self.outputs = end.value
        return None


def _rounds(step: Step) -> Rounds:
    return tuple(round_ for _, attribute, round_ in step.frame.path if attribute == "body")


class _Follower(_Tracer):
    """The second run. It goes only as far as it is asked to, and holds what the first has yet to reach."""

    def __init__(self, run: RunSetup, nested: bool, partners: Mapping[Slot, Partner]) -> None:
        super().__init__(run, nested)
        self.wanted = Counter(partner.slot for partner in partners.values())
        self.held: dict[tuple[Slot, Rounds], list[Any]] = {}
        self.position: tuple[int, float] = (-1, 0)  # a node of the main graph, and its round

    def take(self, partner: Partner, rounds: Rounds, outer_round: float) -> list[Any]:
        """The partner's value alone in a list, or an empty one if its branch or round does not run."""
        key = (partner.slot, rounds)
        while key not in self.held and self.position <= (partner.position, outer_round) and self.advance():
            pass
        copies = self.held.get(key, [])
        value = [copies.pop()] if copies else []
        if not copies:
            self.held.pop(key, None)
        return value

    def advance(self) -> bool:
        step = self.step()
        if step is None:
            return False
        path = step.frame.path
        self.position = (path[0][0], path[0][2]) if path else (step.index, math.inf)
        for name, result in zip(step.node.outputs, step.results, strict=True):
            slot = Slot(step.place[0], name)
            if self.wanted[slot]:
                self.held[slot, _rounds(step)] = [result] * self.wanted[slot]
        return True

    def close(self, position: int) -> None:
        """Lets go of the values inside a node that the first run has left."""
        for slot in self.wanted:
            if slot.path and slot.path[0][0] == position:
                self.wanted[slot] = 0
        self.held = {key: copies for key, copies in self.held.items() if self.wanted[key[0]]}


class _Lockstep:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.graph, self.other = plan.first.side.model.graph, plan.second.side.model.graph
        self.nested = all(isinstance(run.engine, NumpyEngine) for run in (plan.first, plan.second))
        self.pairing = pair(self.graph, self.other, plan.renamed, plan.numbered, self.nested)
        self.follower = _Follower(plan.second, self.nested, self.pairing.partners)
        self.rows: dict[Slot, Row] = {}
        self.has_failed = False

    def outcome(self, on_node: Callable[[int], None]) -> ParityOutcome:
        plan, pairing, partners = self.plan, self.pairing, self.pairing.partners
        outcome = ParityOutcome(plan.name, plan.tolerance, plan.first.side, plan.second.side, [])
        outcome.only_first = pairing.only_first
        outcome.only_second = [] if plan.second.side.transform else pairing.only_second
        try:
            extra = self.run(on_node)
        except _Halted as error:
            if all(row.comparison or partners[slot].is_guess for slot, row in self.rows.items()):
                raise
            outcome.rows = list(self.rows.values())
            outcome.remarks.append(f"the run stopped after the divergence: {error}")
            return outcome
        if not_run := len(partners) - len(self.rows):
            outcome.remarks.append(f"{counted(not_run, 'op')} in subgraphs did not run on both sides")
        if not self.nested and any(placed.parent for placed in graphs_of(plan.first.side.model)):
            outcome.remarks.append("onnxruntime shows a subgraph only through the results of its node")
        if all(row.comparison for row in (*self.rows.values(), *extra) if row.is_output):
            # The graphs agree, so a guessed pair that differs was a wrong guess.
            for slot in [s for s, row in self.rows.items() if partners[s].is_guess and not row.comparison]:
                outcome.only_first.append(self.rows.pop(slot).value)
                outcome.only_second.append(partners[slot].slot.name)
        outcome.rows = [*self.rows.values(), *extra]
        outcome.remarks += _output_remarks(plan, pairing.outputs)
        return outcome

    def run(self, on_node: Callable[[int], None]) -> list[Row]:
        """Fills `rows`, and returns rows for the outputs that have none there."""
        leader = _Tracer(self.plan.first, self.nested)
        while step := leader.step():
            on_node(step.frame.path[0][0] if step.frame.path else step.index)
            self.compare(step)
        while self.follower.advance():
            pass
        done = set()
        for index, (value, place) in enumerate(zip(self.graph.outputs, self.pairing.outputs, strict=True)):
            slot = Slot((), value.name)
            partner = self.pairing.partners.get(slot)
            if partner and place is not None and partner.slot.name == self.other.outputs[place].name:
                self.rows[slot].is_output = True
                done.add(index)
            elif place is None and slot in self.rows and self.rows[slot].comparison:
                del self.rows[slot], self.pairing.partners[slot]  # one row says that it is missing
        outputs = leader.outputs or [], self.follower.outputs or []
        return list(_output_rows(self.plan, self.pairing.outputs, *outputs, done))

    def compare(self, step: Step) -> None:
        path = step.frame.path
        for name, result in zip(step.node.outputs, step.results, strict=True):
            slot = Slot(step.place[0], name)
            if partner := self.pairing.partners.get(slot):
                for other in self.follower.take(partner, _rounds(step), path[0][2] if path else math.inf):
                    self.record(slot, step, partner, judge(result, other, self.plan.tolerance))
                if step.node.attributes.graphs and not path:
                    self.follower.close(partner.position)

    def record(self, slot: Slot, step: Step, partner: Partner, found: Comparison) -> None:
        earlier = self.rows.get(slot)
        if earlier and (not earlier.comparison or badness(found) <= badness(earlier.comparison)):
            return
        row = Row(slot.name, step.site, found, partner.site, rounds=_rounds(step))
        if not found:
            self.rows.pop(slot, None)  # a later round's failure comes after what passed meanwhile
            row.cause = "" if self.has_failed else self.cause(step, partner)
            self.has_failed = True
        self.rows[slot] = row

    def cause(self, step: Step, partner: Partner) -> str:
        """A cause of divergence that has no row of its own: a random op, or a changed initializer."""
        twin = partner.site.item
        if not isinstance(twin, Node) or twin.op != step.node.op:
            return ""
        if entry_of(twin).random:
            return "a random op draws other numbers on another engine, or under another name or seed"
        for name, other, operand in zip(step.node.inputs, twin.inputs, step.operands, strict=False):
            mine = step.frame.graph.initializers.get(name) or self.graph.initializers.get(name)
            theirs = partner.graph.initializers.get(other) or self.other.initializers.get(other)
            if mine and theirs and mine is not theirs:
                # Rounding to another width is the point of the comparison, not its cause.
                tolerance = PRESETS["exact"] if mine.dtype == theirs.dtype else self.plan.tolerance
                if not (found := judge(operand, theirs.array(), tolerance)):
                    width = f" as {dtypes.NAMES[theirs.dtype]}" * (mine.dtype != theirs.dtype)
                    return f"its operand `{name}` differs{width} ({found.worst_element or found.reason})"
        return ""


def _output_rows(
    plan: Plan, places: list[int | None], first: list[Any], second: list[Any], done: set[int]
) -> Iterator[Row]:
    """A row for each output that is not `done`, in the order in which the graph computes them."""
    graph, other = plan.first.side.model.graph, plan.second.side.model.graph
    sites, other_sites = _output_sites(graph), _output_sites(other)
    pending = {(graph.outputs[i].name, place): i for i, place in enumerate(places) if i not in done}
    for (name, place), index in sorted(pending.items(), key=lambda item: sites[item[1]][0]):
        if place is None:
            found = Comparison(False, plan.tolerance, "this output is missing from the second graph")
        else:
            found = judge(first[index], second[place], plan.tolerance)
        yield Row(name, sites[index][1], found, None if place is None else other_sites[place][1], True)


def _output_sites(graph: Graph) -> list[tuple[int, Site]]:
    """For each output, the index and site of its node; for an input or a constant, -1 and its declaration."""
    nodes = {name: index for index, node in enumerate(graph.nodes) for name in node.outputs}
    return [
        (nodes[value.name], Site(graph.nodes[nodes[value.name]], graph.nodes.start(nodes[value.name])))
        if value.name in nodes
        else (-1, Site(value, graph.outputs.start(index)))
        for index, value in enumerate(graph.outputs)
    ]


def _output_remarks(plan: Plan, places: list[int | None]) -> list[str]:
    first, second = plan.first.side.model.graph.outputs, plan.second.side.model.graph.outputs
    pairs = [
        (a.name, second[place].name) for a, place in zip(first, places, strict=True) if place is not None
    ]
    remarks = []
    if not plan.numbered and (moved := [f"`{a}` with `{b}`" for a, b in pairs if a != b]):
        remarks.append(f"outputs were paired by position: {listed(moved)}")
    paired = {name for _, name in pairs}
    if extra := [value.name for value in second if value.name not in paired]:
        remarks.append(f"the second graph has {counted(len(extra), 'more output')}, from `{extra[0]}` on")
    return remarks
