"""Compares two runs on one set of inputs, op by op as they go."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines.base import is_float
from nanlint_server.ir.graph import Graph, Site
from nanlint_server.jobs.parity.collapse import collapsed_slice
from nanlint_server.jobs.parity.compare import Comparison, badness, judge
from nanlint_server.jobs.parity.pairs import Pairing, Path, Slot
from nanlint_server.jobs.parity.result import ParityOutcome, Row
from nanlint_server.jobs.parity.runs import Halted, Meeting, RunSetup, SideBySide, position_of, rounds_of
from nanlint_server.jobs.parity.tolerances import Tolerance


class Plan(NamedTuple):
    name: str
    first: RunSetup
    second: RunSetup
    tolerance: Tolerance
    judge: str
    pairing: Pairing

    @property
    def nested(self) -> bool:
        """Whether the ops inside subgraphs are compared."""
        return self.first.is_numpy and self.second.is_numpy

    @property
    def shows_ops(self) -> bool:
        return not (self.first.engine.fuses or self.second.engine.fuses)


class Lockstep:
    """`on_node` is told how far the first graph has come."""

    def __init__(self, plan: Plan, on_node: Callable[[int], None]) -> None:
        self.plan = plan
        self.outcome = ParityOutcome(plan.name, plan.tolerance, plan.judge, plan.first.side, plan.second.side)
        self.rows: dict[Slot, Row] = {}
        # Each output's two values, as the runs that showed their ops gave them.
        self.outputs: dict[Slot, tuple[Any, Any]] = {}
        self.entered: tuple[set[Path], set[Path]] = set(), set()
        self.outcome.only_first = list(plan.pairing.only_first)
        self.outcome.only_second = [] if plan.second.side.transform else list(plan.pairing.only_second)
        try:
            extra = self._run(on_node)
        except Halted as error:
            if not any(map(self._may_halt, self.rows.values())):
                raise
            extra, self.outcome.halted = [], True
            self.outcome.remarks.append(f"the run stopped after the divergence: {error}")
        self.outcome.rows = [*self.rows.values(), *extra]
        if self.outcome.outputs and not self.outcome.wrong_output:
            # The graphs agree, so a guessed pair that differs was a wrong guess.
            self.unpair([slot for slot, row in self.rows.items() if not row.comparison])

    def _may_halt(self, row: Row) -> bool:
        """Whether this difference can be why a later op refused its operands."""
        pair = self.plan.pairing.pairs[row.slot]
        if row.comparison or (pair.is_guess and pair.first.node.op != pair.second.node.op):
            return False
        return row.is_harsh or (self.plan.judge == "ops" and not pair.is_guess)

    def unpair(self, slots: list[Slot]) -> None:
        """Takes back those of these pairs that were guesses."""
        pairs = self.plan.pairing.pairs
        wrong = {self.rows.pop(slot): pairs[slot] for slot in slots if pairs[slot].is_guess}
        self.outcome.only_first += (row.value for row in wrong)
        self.outcome.only_second += (pair.second.slot.name for pair in wrong.values())
        self.outcome.rows = [row for row in self.outcome.rows if row not in wrong]

    def _run(self, on_node: Callable[[int], None]) -> list[Row]:
        """Fills `rows`, and returns rows for the outputs that have none there."""
        plan = self.plan
        if not plan.shows_ops:
            first = plan.first.outputs()
            on_node(len(plan.first.graph.nodes) // 2)
            return self._output_rows(first, plan.second.outputs(), is_rerun=True)
        both = SideBySide(plan.first, plan.second, plan.pairing.pairs, plan.nested)
        self.entered = both.leader.entered, both.follower.entered
        while step := both.leader.step():
            on_node(position_of(step))
            for meeting in both.meetings(step):
                self._record(meeting)
        first, second = both.finish()
        for value, mine, place in zip(plan.first.graph.outputs, first, plan.pairing.outputs, strict=True):
            if place is not None:
                self.outputs[Slot((), value.name)] = mine, second[place]
        # A provider that compiles the graph builds another program once its ops are exposed.
        compiled = [run.engine.compiles for run in (plan.first, plan.second)]
        return self._output_rows(
            plan.first.outputs() if compiled[0] else first,
            plan.second.outputs() if compiled[1] else second,
            is_rerun=any(compiled),
        )

    def _record(self, meeting: Meeting) -> None:
        (first, second, _), step = meeting.pair, meeting.step
        found = judge(step.results[meeting.result], meeting.other, self.plan.tolerance)
        earlier = self.rows.get(first.slot)
        if earlier and (not earlier.comparison or badness(found) <= badness(earlier.comparison)):
            return
        if not found:
            self.rows.pop(first.slot, None)  # a later round's failure comes after what passed meanwhile
        self.rows[first.slot] = Row(
            first.slot, step.site, found, second.slot.name, second.site, rounds=rounds_of(step)
        )

    def _output_rows(self, first: list[Any], second: list[Any], is_rerun: bool) -> list[Row]:
        """Marks the rows of the outputs. Those that have none get one, in the order of their ops."""
        graph, other, tolerance = self.plan.first.graph, self.plan.second.graph, self.plan.tolerance
        sites, other_sites = _output_sites(graph), _output_sites(other)
        places = {(graph.outputs[i].name, place): i for i, place in enumerate(self.plan.pairing.outputs)}
        extra = []
        for (name, place), index in sorted(places.items(), key=lambda item: sites[item[1]][0]):
            slot = Slot((), name)
            row = self.rows.get(slot)
            if place is None:
                if self.plan.second.side.is_dump:
                    self.outcome.not_compared.append(name)
                    continue
                if row and row.comparison:
                    del self.rows[slot]  # one row says that it is missing
                missing = Comparison(False, tolerance, "this output is missing from the second graph")
                extra.append(Row(slot, sites[index][1], missing, is_output=True))
                continue
            values, partner = (first[index], second[place]), other.outputs[place].name
            if not row or row.partner != partner:
                row = Row(slot, sites[index][1], judge(*values, tolerance), partner, other_sites[place][1])
                extra.append(row)
            elif is_rerun:
                row.comparison = judge(*values, tolerance)
            row.is_output = True
            if row.comparison.bits_different and row.comparison.max_abs != float("inf"):
                collapse = collapsed_slice(*values, self._fixed_axes(index, first[index]), tolerance)
                if collapse:
                    row.comparison = replace(row.comparison, passed=False, reason=collapse, worst_pair=None)
                    row.has_collapsed = True
        return extra

    def _fixed_axes(self, index: int, value: Any) -> list[int]:
        """Those of an output whose sizes the first graph declares, or which follow from its inputs'."""
        output, rank = self.plan.first.graph.outputs[index], np.ndim(value) if is_float(value) else 0
        shapes = output.type and output.type.dims, self.plan.first.side.output_shapes.get(output.name)
        known = [shape for shape in shapes if shape is not None and len(shape) == rank]
        return [
            axis for axis in range(rank) if not known or any(isinstance(each[axis], int) for each in known)
        ]


def _output_sites(graph: Graph) -> list[tuple[int, Site]]:
    """For each output, the index and site of its node; for an input or a constant, -1 and its declaration."""
    nodes = {name: index for index, node in enumerate(graph.nodes) for name in node.outputs}
    return [
        (nodes[value.name], Site(graph.nodes[nodes[value.name]], graph.nodes.start(nodes[value.name])))
        if value.name in nodes
        else (-1, Site(value, graph.outputs.start(index)))
        for index, value in enumerate(graph.outputs)
    ]
