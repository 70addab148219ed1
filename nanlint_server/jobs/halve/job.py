"""The halve job, as the command line, the server and the Python API run it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nanlint_server.advice import advice, option
from nanlint_server.analysis.result import Analysis
from nanlint_server.engines.inputs import input_sets
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.kept_comments import KeptComment
from nanlint_server.formats.saving import check_target, save_model, sentences
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model
from nanlint_server.jobs.halve.accuracy import MOST_TRIALS, AccuracySearch
from nanlint_server.jobs.halve.dataflow import Dataflow
from nanlint_server.jobs.halve.ends import check_ranges_fit, covering, half_ends, within_types
from nanlint_server.jobs.halve.masks import (
    MASK_VALUES,
    Mask,
    has_room,
    masks_of,
    with_finite_masks,
    without_masks,
)
from nanlint_server.jobs.halve.plan import HalfPlan, Planner
from nanlint_server.jobs.halve.proving import Candidate, Candidates, Prover
from nanlint_server.jobs.halve.ranges import MOST_POWER, Ranges
from nanlint_server.jobs.halve.reasons import Reason, Reasons
from nanlint_server.jobs.halve.reference import FloatReference
from nanlint_server.jobs.halve.remarks import (
    assumptions,
    broadcasts_to_mend,
    open_inputs,
    proving_again,
    rounded_positions,
    stored_faults,
    tight_outputs,
)
from nanlint_server.jobs.halve.result import (
    ExposedOp,
    HalveResult,
    KeptOp,
    MeasuredValue,
    ScaledValue,
    TensorSize,
)
from nanlint_server.jobs.halve.shares import shares_of
from nanlint_server.jobs.halve.subject import HalveSubject
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.checks import Check, CheckRunner
from nanlint_server.jobs.parity.pairing import Kinship
from nanlint_server.jobs.parity.result import ParityResult
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.progress import Progress, no_progress
from nanlint_server.jobs.reproducing import flags_as_given, sums_flag
from nanlint_server.settings.comments import Range
from nanlint_server.settings.files import for_file
from nanlint_server.settings.model import Settings
from nanlint_server.words import counted

_STAGES = ("reading", "running in float32", "bounding", "proving", "checking accuracy", "parity", "writing")
# Measured peaks are only trusted where they put this much more of the model in half than the proof can.
_WORTH_MEASURING = 0.2


def halve_source(
    source: SourceFile,
    target: Path | None = None,
    options: JobOptions | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
    scratch: Path | None = None,
) -> HalveResult:
    """Without `settings`, those of the nearest settings file apply.

    Without `target` nothing is written, but to `scratch`: a file to hand the model over in, which no
    message names.
    """
    if target:
        check_target(source, target)
    settings, warnings = for_file(source.settings_path) if settings is None else (settings, [])
    job = HalveJob(source, options or JobOptions(), settings, progress or no_progress)
    candidates = job.candidates()
    candidate = job.accurate(candidates)
    result = job.result(candidates, candidate, target)
    result.warnings[:0] = warnings
    if result.passed and (destination := target or scratch):
        job.tell("writing")
        # `check` can then prove the text again by itself.
        inputs = {value.name for value in candidate.done.model.graph.inputs if value.name.isprintable()}
        ranges = (Range(name, *ends) for name, ends in job.stated.items() if name in inputs)
        stated = [each.as_comment() for each in ranges] + ["nanlint: accumulate f16"] * bool(job.half_sums)
        if names := job.subject.stated.target:
            stated.append(f"nanlint: target {' '.join(names)}")
        saved = save_model(
            candidate.done.model, source, destination, [KeptComment(f"# {each}") for each in stated]
        )
        result.warnings += broadcasts_to_mend(candidate.done.model, job.subject.stated, target)
        if target:
            result.written += filter(None, (target, saved.weights))
        result.warnings += sentences(job.subject.lost | saved.notes)
    return result


class HalveJob:
    def __init__(
        self, source: SourceFile, options: JobOptions, settings: Settings, progress: Progress
    ) -> None:
        self.options, self.progress = options, progress
        self.tell("reading")
        self.subject = subject = HalveSubject(source, options, settings)
        self.dtype = subject.dtype
        self.half_sums = subject.half_sums if self.dtype == dtypes.FLOAT16 else ""
        if subject.half_sums and not self.half_sums:
            subject.notes.append(f"{subject.half_sums}, but a bfloat16 op sums in float32 all the same")
        self.sets = input_sets([subject.model], options, StandIns(options.seed), subject.ranges)
        model = subject.tidied({name for each in self.sets for name in each.feeds})
        self.ends = half_ends(subject, model, options.half_io)
        check_ranges_fit(subject, model, self.ends)
        stated = covering(subject.ranges, self.sets, subject.warnings)
        assumed = within_types(stated, model, self.ends)
        self.stated = {name: assumed[name] for name in stated}
        self.prover = Prover(assumed, self.half_sums)
        self.reference = FloatReference(
            subject, model, self.sets, self.prover, lambda: self.tell("running in float32")
        )
        self.samples = self.reference.samples
        self.remasked: set[str] = set()  # the samples ran with another mask, so their peaks do not hold here

    def tell(self, stage: str, detail: str = "") -> None:
        self.progress(_STAGES.index(stage), len(_STAGES), f"{stage} {detail}".strip())

    def with_room_for_masks(self) -> tuple[Analysis, list[Mask]]:
        """The model to plan, and the masks that have to stay as they are."""
        masks = masks_of(self.reference.flow, self.dtype)
        if not masks:
            return self.reference.analysis, []
        unmasked = self.prover.envelopes(self.prover.analyze(without_masks(self.reference.model, masks)))
        masked, hiding_rows = self.prover.envelopes(self.reference.analysis), self.samples.hiding_rows
        roomy = [each.name for each in masks if has_room(each, self.dtype, hiding_rows, masked, unmasked)]
        if not roomy:
            return self.reference.analysis, masks
        value, count = MASK_VALUES[self.dtype], counted(len(roomy), "mask is", "masks are")
        self.subject.notes.append(
            f"{count} now {value:g} in size, from `{roomy[0]}` on. "
            "That is proven to hide any score; only a row that is masked throughout comes out otherwise"
        )
        self.remasked = {name for each in masks if each.name in roomy for name in each.carriers}
        model = with_finite_masks(self.reference.model, roomy, value)
        return self.prover.analyze(model), [each for each in masks if each.name not in roomy]

    def candidates(self) -> Candidates:
        self.tell("bounding")
        analysis, masks = self.with_room_for_masks()
        flow = self.reference.flow if analysis is self.reference.analysis else Dataflow(analysis)
        envelope = self.prover.envelopes(analysis)
        reasons = Reasons(flow, envelope, self.dtype, bool(self.half_sums), self.subject.kept)
        planner = Planner(flow, reasons, self.ends, {name for each in masks for name in each.carriers})
        ranges = Ranges(envelope, self.dtype)
        proven = Candidates(planner, ranges, self.prover)
        if not all(ranges.is_proven(name, 0 if name in self.ends else MOST_POWER) for name in flow.scopes):
            self.reference.measure_range_ends(self.stated)
        measured = Candidates(
            planner, ranges.with_measured(flow, self.samples.peaks, self.samples.sum_peaks), self.prover
        )
        if not measured.ranges.measured:
            return proven
        before, after = (shares_of(each.planned().done, self.samples.work) for each in (proven, measured))
        gains = (float(new) - float(old) for old, new in zip(before[:2], after[:2], strict=True))
        return measured if max(gains) > _WORTH_MEASURING or not before.ops.half else proven

    def accurate(self, candidates: Candidates) -> Candidate:
        def on_trial(number: int) -> None:
            self.tell("checking accuracy", f"(trial {number} of at most {MOST_TRIALS})" * bool(number))

        first = candidates.proven({}, lambda: self.tell("proving"))
        widened = AccuracySearch(candidates, self.reference.runs, self.samples.work, on_trial).widened()
        self.reference.expected.clear()
        if widened:
            self.subject.notes.append(
                "this model is sensitive to rounding, and what stays in float32 for accuracy was chosen on "
                f"these inputs alone; give more of them with {option('--inputs')}, or run "
                + advice(f"`nanlint parity{sums_flag(self.half_sums)}` on others", "parity on others")
            )
        return candidates.proven(widened, lambda: self.tell("checking accuracy")) if widened else first

    def parity(self, half: Model) -> ParityResult:
        subject, root = self.subject, self.reference.analysis.root
        shapes = {value.name: root.fact(value.name).shape for value in root.graph.outputs}
        first = Side(subject.source.name, subject.sources, self.reference.model, output_shapes=shapes)
        second = replace(first, model=half, transform="halve")
        name = f"float32 against {dtypes.NAMES[self.dtype]}, on numpy"
        runner = CheckRunner(
            name,
            Check("numpy", "numpy"),
            first,
            second,
            Kinship({}),
            JobOptions(judge="outputs"),
            self.half_sums,
        )
        for inputs in self.sets:
            runner.run((inputs.feeds, inputs.feeds), inputs.label, lambda _: self.tell("parity"))
        generated = {name: inputs.feeds.get(name) for name in inputs.generated}
        # The result may be a binary, which has no place for the comment that stated the sums.
        options = replace(self.options, accumulate="f16") if self.half_sums else self.options
        flags, notes = flags_as_given(options), [inputs.note] * bool(inputs.note)
        return ParityResult([runner.outcome()], inputs.seed, inputs.dims, generated, [], flags, notes)

    def result(self, candidates: Candidates, candidate: Candidate, target: Path | None) -> HalveResult:
        subject, (plan, done, near_poles), flow = self.subject, candidate, candidates.flow
        kept = [
            KeptOp(
                op.name,
                op.node.name,
                op.node.spelling,
                plan.kept[op],
                max(map(candidates.ranges.bound, op.results), default=0),
            )
            for op in flow.ops
            if op in plan.kept and (op.results or not op.entry.casts)
        ]
        scaled = [
            ScaledValue(name, op.node.name, plan.made[name].power)
            for op in flow.ops
            for name in op.results
            if plan.made[name].power
        ]
        unproven = [
            MeasuredValue(name, self.samples.peaks.get(name)) for name in candidates.unproven(candidate)
        ]
        halves = {name for name, form in done.origins.values() if form.dtype != dtypes.FLOAT} - flow.fixed
        is_open = bool(unproven) or any(
            each.reason in (Reason.RANGE, Reason.MASK) and each.bound > 1e15 for each in kept
        )
        positions = (op for op, reason in plan.kept.items() if reason is Reason.POSITIONS)
        spoiled = chain(stored_faults(self.reference.flow), rounded_positions(flow, positions))
        return HalveResult(
            subject.source.name,
            target,
            self.dtype,
            shares_of(done, self.samples.work),
            len(halves),
            kept,
            scaled,
            unproven,
            [ExposedOp(op.name, op.node.spelling) for op in near_poles],
            self.parity(done.model),
            list(assumptions(self.reference.analysis, self.stated, self.ends, self.half_sums)),
            subject.repairs,
            [
                *subject.notes,
                *(open_inputs(flow, self.stated) if is_open else ()),
                *(proving_again(target, self.stated) if target and self.half_sums and halves else ()),
            ],
            [*subject.warnings, *tight_outputs(unproven, self.ends), *(spoiled if subject.was_half else ())],
            tensors=list(self.sizes(candidates, plan)),
            has_ranges=bool(self.stated),
            half_sums=self.half_sums,
        )

    def sizes(self, candidates: Candidates, plan: HalfPlan) -> Iterator[TensorSize]:
        flow = candidates.flow
        for name in (name for name in flow.scopes if name in plan.made):
            maker, form = flow.makers.get(name), plan.made[name]
            yield TensorSize(
                name,
                maker.node.spelling if maker else "",
                candidates.ranges.bound(name),
                None if name in self.remasked else self.samples.peaks.get(name),
                form.dtype != dtypes.FLOAT,
                form.power,
                plan.kept.get(maker) if maker else None,
            )
