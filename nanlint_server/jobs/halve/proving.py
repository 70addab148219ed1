"""Plans with the bounds of the float32 model, then proves the half model itself, and mends what fails."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from nanlint_server.advice import advice
from nanlint_server.analysis.proof import Proof, ProofMemo, Unproven, prove
from nanlint_server.analysis.result import Analysis, Assumptions
from nanlint_server.analysis.walk import analyze
from nanlint_server.errors import NanlintError
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.jobs.halve.plan import Form, HalfPlan, Planner
from nanlint_server.jobs.halve.poles import is_clear, poles_of
from nanlint_server.jobs.halve.ranges import Ranges
from nanlint_server.jobs.halve.reasons import Reason
from nanlint_server.jobs.halve.rewriting import HalfWeights, Rewritten, rewritten
from nanlint_server.ops.events import Refusal

# After this many rounds a value that still does not fit is no longer scaled, but kept in float32.
_PATIENCE = 4


class Prover:
    """Proves several models under the same assumptions. They share the work that they have in common."""

    def __init__(self, ranges: Mapping[str, tuple[float, float]], half_sums: str) -> None:
        self.assumptions, self.memo = Assumptions(ranges, half_sums=half_sums), ProofMemo()

    @property
    def half_sums(self) -> bool:
        return bool(self.assumptions.half_sums)

    def analyze(self, model: Model) -> Analysis:
        return analyze(model, self.assumptions)

    def envelopes(self, analysis: Analysis) -> Callable[[str], Envelope]:
        """The proof runs when the first envelope is asked for."""
        proven = cache(lambda: _by_name(analysis, prove(analysis, self.memo)))
        return lambda name: proven()(name)


class Candidate(NamedTuple):
    plan: HalfPlan
    done: Rewritten
    # Filled by its proof: the ops behind a half one that may meet their pole, as they may in float32.
    near_poles: list[FloatOp]


class Candidates:
    """Gives the half model for each choice of ops to widen."""

    def __init__(self, planner: Planner, ranges: Ranges, prover: Prover) -> None:
        self.planner, self.ranges, self.prover = planner, ranges, prover
        self.flow: Dataflow = planner.flow
        self.weights = HalfWeights()
        self.mended: dict[FloatOp, Reason] = {}

    def planned(self, widened: Mapping[FloatOp, Reason] = {}) -> Candidate:
        plan = self.planner.plan(self.ranges, {**widened, **self.mended})
        return Candidate(plan, rewritten(self.flow, plan, self.planner.ends, self.weights), [])

    def proven(self, widened: Mapping[FloatOp, Reason], on_round: Callable[[], None]) -> Candidate:
        """Every half tensor of it is proven to fit, or else is among those that `unproven` gives."""
        rounds = 0
        while True:
            on_round()
            candidate, rounds = self.planned(widened), rounds + 1
            if not self.mend(candidate, is_patient=rounds <= _PATIENCE):
                return candidate

    def mend(self, candidate: Candidate, is_patient: bool) -> bool:
        """Whether anything had to change."""
        origins, analysis = candidate.done.origins, self.prover.analyze(candidate.done.model)
        _check_well_formed(analysis)
        proof = prove(analysis)
        before = len(self.mended), dict(self.ranges.raised), dict(self.ranges.sums)
        failures = list(self.unforeseen(proof, origins))
        # Behind such an op nothing fits, so the others are judged once it is in float32.
        if unbounded := [name for each, name, _ in failures if _loses_bound_to_sums(proof, each)]:
            self.ranges.sums |= dict.fromkeys(unbounded, math.inf)
            return True
        for each, name, form in failures:
            maker = self.flow.makers.get(name)
            raised = self.ranges.sums if each.in_sum else self.ranges.raised
            raised[name] = math.ldexp(each.bound, form.power)
            if not is_patient and maker:
                self.mended[maker] = Reason.RANGE
        envelope = _by_name(analysis, proof)
        held = {origin: new for new, origin in origins.items()}
        for op, name, hazard in poles_of(self.flow):
            new = held.get((name, candidate.plan.form_read(op, hazard.operand)))
            if not new or is_clear(hazard, envelope(new).bounds):
                continue
            rounded = dict.fromkeys(self.nearest_half(op, candidate.plan), Reason.POLE)
            if is_clear(hazard, self.ranges.envelope(name).bounds):
                self.mended |= rounded
            elif rounded and op not in candidate.near_poles:
                candidate.near_poles.append(op)
        return before != (len(self.mended), self.ranges.raised, self.ranges.sums)

    def unforeseen(
        self, proof: Proof, origins: Mapping[str, tuple[str, Form]]
    ) -> Iterator[tuple[Unproven, str, Form]]:
        """The unproven ops that the plan took to fit, each with the value that it gives and its form."""
        for each in proof.unproven():
            name, form = origins.get(each.name, ("", None))
            if form and name not in self.ranges.measured and self.ranges.is_proven(name, form.power):
                yield each, name, form

    def nearest_half(self, op: FloatOp, plan: HalfPlan) -> Iterator[FloatOp]:
        """The op itself if it is half, or else the half ops whose results reach it."""
        pending, seen = [op], {op}
        for each in pending:
            if each not in plan.kept:
                yield each
                continue
            pending += (new := set(self.flow.sources(each)) - seen)
            seen |= new

    def unproven(self, candidate: Candidate) -> list[str]:
        """The values that some half tensor holds without a proof."""
        flow, found = self.flow, dict[str, None]()
        for name, form in candidate.done.origins.values():
            if form.dtype == dtypes.FLOAT or self.planner.is_given_half(name):
                continue
            # What an op holds on the way is in doubt for its own sake only if its operands are not.
            operands = flow.makers[name].operands.values() if name in flow.makers else ()
            is_own = candidate.plan.made.get(name) == form and found.keys().isdisjoint(operands)
            if not self.ranges.is_proven(name, form.power, inside_too=is_own):
                found[name] = None
        return list(found)


def _loses_bound_to_sums(proof: Proof, op: Unproven) -> bool:
    """As a norm does whose epsilon cannot make up for the squares that vanish in float16."""
    return op.scope.op(op.index).sums_in_half and proof.envelope(op.scope, op.name).peak == math.inf


def _by_name(analysis: Analysis, proof: Proof) -> Callable[[str], Envelope]:
    """In a model whose names are unique."""
    scopes = {name: scope for scope in reversed(analysis.scopes) for name in scope.facts}
    return lambda name: proof.envelope(scopes[name], name)


def _check_well_formed(analysis: Analysis) -> None:
    for scope in analysis.scopes:
        for site, _, event in scope.events:
            if isinstance(event, Refusal):
                remedy = advice("`--keep` with its name", "a `nanlint: keep` comment")
                raise NanlintError(
                    f"the half form of `{site.item.value}` is not valid ({event.rule}), which is a fault in "
                    f"nanlint; {remedy} leaves it in float32"
                )
