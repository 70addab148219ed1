"""One comparison of two sides, and its verdict over every set of inputs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from nanlint_server.advice import option
from nanlint_server.engines.base import Engine, Feeds
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.registry import get_engine
from nanlint_server.errors import NanlintError
from nanlint_server.ir.graph import Graph
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.branches import entered_by, has_subgraphs, not_entered
from nanlint_server.jobs.parity.compare import badness
from nanlint_server.jobs.parity.culprit import find_culprit
from nanlint_server.jobs.parity.defaults import terms_for
from nanlint_server.jobs.parity.dump import Dump
from nanlint_server.jobs.parity.lockstep import Lockstep, Plan
from nanlint_server.jobs.parity.pairing import Kinship, pair, pair_outputs
from nanlint_server.jobs.parity.pairs import Pairing, Path
from nanlint_server.jobs.parity.precisions import has_float16
from nanlint_server.jobs.parity.result import Attempt, ParityOutcome, Row
from nanlint_server.jobs.parity.runs import RunSetup
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.words import counted, listed


class Check(NamedTuple):
    engine: str
    against: str
    transform: str | None = None
    tolerance: str | None = None  # unless the options name one; None leaves it to the pair's types


class CheckRunner:
    """`run` it on each set of inputs, then ask for its `outcome`."""

    def __init__(
        self,
        name: str,
        check: Check,
        first: Side,
        second: Side | Dump,
        kinship: Kinship,
        options: JobOptions,
        half_sums: str = "",
    ) -> None:
        """`half_sums` is as in `Assumptions`."""
        self.name, self.first, self.second, self.kinship = name, first, second, kinship
        self.engine = get_engine(check.engine, bool(half_sums))
        self.against = second if isinstance(second, Dump) else get_engine(check.against, bool(half_sums))
        self.terms = terms_for(first, second, (self.engine, self.against), check.tolerance, options)
        self.named_judge, self.named_sums, self.half_sums = options.judge, options.accumulate, half_sums
        self._pairing: Pairing | None = None
        self._shown: ParityOutcome | None = None  # the first failure, or else all passes together
        self._attempts: list[Attempt] = []
        self._entered: tuple[set[Path], set[Path]] = set(), set()

    def run(self, feeds: tuple[Feeds, Feeds], label: str, on_node: Callable[[int], None]) -> bool:
        plan, remarks = self._plan(feeds, on_node)
        run = Lockstep(plan, on_node)
        found, shown = run.outcome, self._shown
        found.remarks += remarks
        self._attempts.append(Attempt(label, found.passed))
        for entered, each, seen in zip(self._entered, (plan.first, plan.second), run.entered, strict=True):
            entered |= seen if plan.nested else entered_by(each)
        if shown is None or shown.passed:
            self._shown = _together(shown, found) if shown and found.passed else found
            if not found.passed:
                found.blame = find_culprit(run, on_node)
        return found.passed

    def outcome(self) -> ParityOutcome:
        outcome = self._shown
        assert outcome
        outcome.attempts = self._attempts
        if not outcome.halted:
            outcome.not_run += not_entered(outcome.first, self._entered[0])
            if self.kinship.renamed is None:
                outcome.not_run += not_entered(outcome.second, self._entered[1])
        outcome.remarks += self._sum_remarks() if self.half_sums else ()
        notes = (note for engine in (self.engine, self.against) for note in engine.notes())
        outcome.remarks += dict.fromkeys(notes)
        return outcome

    def _sum_remarks(self) -> Iterator[str]:
        """A target's sums are no news for a pair that has no float16."""
        why, engines = self.half_sums, [self.engine] * has_float16(self.first.model)
        if isinstance(self.second, Side) and isinstance(self.against, Engine):
            engines += [self.against] * has_float16(self.second.model)
        ours = [each for each in engines if isinstance(each, NumpyEngine)]
        if names := dict.fromkeys(each.name for each in ours if each.summed_in_half):
            yield f"the sums inside float16 ops ran in float16 on {' and '.join(names)}, since {why}"
        elif ours and not any(each.summed_wide for each in ours):
            yield f"{why}, which changed nothing: no float16 op leaves its sums to the device"
        if len(ours) < len(engines):
            yield f"{why}, which has no effect on onnxruntime: its kernels choose the type of their sums"
        if not engines and self.named_sums:
            yield f"{why}, which changed nothing: no op is in float16; try {option('--transform f16')}"

    def _plan(self, feeds: tuple[Feeds, Feeds], on_node: Callable[[int], None]) -> tuple[Plan, list[str]]:
        judge, tolerance, noise, dequantizes = self.terms
        first = RunSetup(self.first, self.engine, feeds[0], dequantizes)
        if isinstance(self.second, Dump):
            second, pairing, remarks = self.second.paired_with(first, on_node)
            if not second.graph.outputs and self.named_judge == "outputs":
                raise NanlintError(
                    f"{self.second.file} holds no output, so only {option('--judge ops')} applies"
                )
            return Plan(
                self.name,
                first,
                second,
                tolerance,
                (self.named_judge or "ops") if None in pairing.outputs else judge,
                pairing,
            ), remarks
        second = RunSetup(self.second, self.against, feeds[1], dequantizes)
        plan = Plan(self.name, first, second, tolerance, judge, Pairing())
        remarks = []
        if not plan.shows_ops:
            self._pairing = Pairing(outputs=pair_outputs(first.graph, second.graph, self.kinship.numbered))
            remarks.append("only the outputs are compared, since exposing an op would turn its fusion off")
        # Other inputs may lead to other branches, whose values have yet to be seen.
        elif self._pairing is None or has_subgraphs(self.first):
            self._pairing = pair(first, second, self.kinship, noise, on_node)
        if plan.shows_ops and not plan.nested and has_subgraphs(self.first):
            remarks.append("onnxruntime shows a subgraph only through the results of its node")
        remarks += _output_remarks(first.graph, second.graph, self._pairing, self.kinship)
        return plan._replace(pairing=self._pairing), remarks


def _together(earlier: ParityOutcome, later: ParityOutcome) -> ParityOutcome:
    """Two passes as one, with each value's worse row."""
    rows = {(row.slot, row.partner): row for row in earlier.rows}
    for row in later.rows:
        known = rows.get((row.slot, row.partner), row)
        rows[row.slot, row.partner] = max(known, row, key=_weight)
    mine, theirs = set(later.only_first), set(later.only_second)
    return replace(
        earlier,
        rows=list(rows.values()),
        only_first=[name for name in earlier.only_first if name in mine],
        only_second=[name for name in earlier.only_second if name in theirs],
    )


def _weight(row: Row) -> tuple[object, ...]:
    return badness(row.comparison), not row.comparison.tells_nothing


def _output_remarks(first: Graph, second: Graph, pairing: Pairing, kinship: Kinship) -> list[str]:
    places = zip(first.outputs, pairing.outputs, strict=True)
    pairs = [(value.name, second.outputs[place].name) for value, place in places if place is not None]
    remarks = []
    if not kinship.numbered and (moved := [f"`{a}` with `{b}`" for a, b in pairs if a != b]):
        remarks.append(f"outputs were paired by position: {listed(moved)}")
    paired = {name for _, name in pairs}
    if extra := [value.name for value in second.outputs if value.name not in paired]:
        remarks.append(f"the second graph has {counted(len(extra), 'more output')}, from `{extra[0]}` on")
    return remarks
