"""The probe job, as the command line, the server and the Python API run it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice

from nanlint_server.advice import advice, option
from nanlint_server.analysis.keep import NOTHING_KEPT
from nanlint_server.engines.base import Feeds, RunError, bound_inputs
from nanlint_server.engines.inputs import Inputs, input_sets
from nanlint_server.engines.specs import Spec
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.formats.atomic import cache_refusal, is_cached
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.onnx_text.syntax import OnnxText
from nanlint_server.ir import dtypes
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.probe.budget import DEFAULT_SECONDS, Budget, OutOfTime
from nanlint_server.jobs.probe.findings import finding_of, with_echoes
from nanlint_server.jobs.probe.given_runs import GivenRuns
from nanlint_server.jobs.probe.judge import Fault
from nanlint_server.jobs.probe.patterns import mixture
from nanlint_server.jobs.probe.result import Ending, ProbeResult, Witness
from nanlint_server.jobs.probe.search import QUICK_RUN, Search
from nanlint_server.jobs.probe.spaces import Spaces
from nanlint_server.jobs.probe.subject import Subject
from nanlint_server.jobs.probe.trials import Trials, offers
from nanlint_server.jobs.probe.verdicts import hidden_faults, limits_of, risky_ops, unfinished_limits
from nanlint_server.jobs.probe.witnesses import check_destination, write_witnesses
from nanlint_server.jobs.progress import Progress, no_progress
from nanlint_server.jobs.reproducing import flags_as_given, sums_flag
from nanlint_server.lint.binary_fixes import by_title
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.files import for_file
from nanlint_server.settings.model import Settings
from nanlint_server.words import counted, listed

_FINE_WHEN_SLOW = 2
_MADE_UP = 8
_MANY_OVERFLOWS = 3
_LEAST_FOR_FIXES = 5.0  # seconds


def probe_source(
    source: SourceFile,
    options: JobOptions | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
    survive_interrupt: bool = False,
) -> ProbeResult:
    """Without `settings`, those of the nearest settings file apply.

    With `survive_interrupt`, Ctrl-C during the search ends it, and the result holds what was found.
    """
    job = ProbeJob(source, options or JobOptions(), settings, progress or no_progress)
    job.search_for_faults(survive_interrupt)
    return job.result(survive_interrupt)


class ProbeJob:
    """`stand_ins` is for a job on a later version of a graph, which must get the same weights."""

    def __init__(
        self,
        source: SourceFile,
        options: JobOptions,
        settings: Settings | None,
        progress: Progress,
        stand_ins: StandIns | None = None,
    ) -> None:
        self.source = source
        self.options = options
        self.progress = progress
        self.searches = options.inputs is None
        self.budget = Budget(options.budget, self.searches)
        self.ending: Ending = "finished"
        self.untried = 0  # findings whose fixes there was no time to run
        if options.witness:
            check_destination(options.witness)
        self.warnings: list[str] = []
        if settings is None:
            settings, self.warnings = for_file(source.settings_path)
        progress(0, 1, "reading")
        self.stand_ins = stand_ins or StandIns(options.seed)
        with self.budget.paused():
            self.subject = subject = Subject(source, options, settings, self.stand_ins)
        self.side, self.half, self.ranges = subject.side, subject.half, subject.ranges
        self.warnings += subject.warnings
        wide = subject.kept.get((), NOTHING_KEPT).defined
        self.kept_inputs = {value.public_name for value in self.side.model.graph.inputs if value.name in wide}
        self.judge = subject.judge(self.budget.tick)

    def search_for_faults(self, survive_interrupt: bool) -> None:
        try:
            self.prepare()
        except OutOfTime:
            raise self.too_slow() from None
        try:
            self.run()
        except OutOfTime:
            self.ending = "budget" if self.budget.ran_out else "finished"
        except KeyboardInterrupt:
            if not survive_interrupt:
                raise
            self.ending = "interrupted"
        except RunError as error:
            label = self.given.running
            raise NanlintError(f"{label}: " * bool(label) + str(self.placed(error))) from error
        search, self.seconds = self.search, self.budget.spent
        if not (search.runs or search.faults or self.ending == "interrupted"):
            if search.refusal is None:
                raise self.too_slow()
            raise NanlintError(
                f"{self.placed(search.refusal)}; no made-up input ran, so give one with {option('--inputs')}"
            )

    def prepare(self, try_sizes: bool = False) -> None:
        self.progress(0, 1, "choosing inputs")
        sets = self.sets_for(self.options, try_sizes, self.budget.tick)
        self.given = GivenRuns(() if self.searches else sets, self.ranges, self.as_fed)
        if self.searches:
            self.spaces = Spaces(self.side.model.graph, sets, self.narrowed)
            self.inputs = self.spaces.covering()
        else:
            self.inputs = replace(sets[0], feeds={})
        # The range of a length or a position moves with the sizes, so nothing is proven from it.
        specs = (spec for spec in self.inputs.specs if spec.basis not in ("length", "position", "type"))
        self.subject.assume({spec.name: (spec.low, spec.high) for spec in specs})
        self.progress(0, 1, "bounding the values")
        with self.budget.paused():
            self.search = Search(self.judge, self.subject, self.inputs.specs, self.budget, self.progress)

    def sets_for(self, options: JobOptions, try_sizes: bool, tick: Callable[[], None]) -> Sequence[Inputs]:
        return input_sets([self.side.model], options, self.stand_ins, self.ranges, tick, try_sizes)

    def narrowed(self, spec: Spec) -> Spec:
        if not self.half or spec.dtype != dtypes.FLOAT or spec.name in self.kept_inputs:
            return spec
        return spec.within(spec.low, spec.high, spec.basis, self.half)._replace(dtype=self.half)

    def as_fed(self, inputs: Inputs) -> Feeds:
        retyped = self.judge.engine.retyped
        return {name: x if name in self.kept_inputs else retyped(x) for name, x in inputs.feeds.items()}

    def run(self) -> None:
        if not self.searches:
            self.given.run(self.search)
            return
        starts = [(space, self.search.begin(space, inputs.feeds)) for space, inputs in self.spaces]
        # The first choice of sizes nearly always runs, and trying it apart would cost a large model seconds.
        if self.search.refusal and self.inputs.dims:
            self.prepare(try_sizes=True)
            starts = [(space, self.search.begin(space, inputs.feeds)) for space, inputs in self.spaces]
        self.search.explore(starts, self.spaces)

    def placed(self, error: RunError) -> NanlintError:
        return NanlintError(f"{self.side.where(error.site)}: {error}")

    def too_slow(self) -> NanlintError:
        return NanlintError(
            f"{self.source.name}: the budget ran out before the graph had "
            f"run once; raise {option('--budget')}, or set smaller sizes with {advice('`--dim`', '`dims`')}"
        )

    def faults(self) -> list[Fault]:
        return sorted(self.search.faults.values(), key=lambda fault: fault.birth.site.start or 0)

    def fine_inputs(self, tick: Callable[[], None]) -> list[Feeds]:
        """Inputs without a fault. Where the inputs were given, some are made up at their sizes."""
        count = None if self.search.quickest < QUICK_RUN else _FINE_WHEN_SLOW
        if self.searches:
            return self.search.fine[:count]
        fine, judge = [], self.subject.judge(tick)
        with suppress(NanlintError):
            options = replace(self.options, inputs=None, dims=self.inputs.dims)
            sets = self.sets_for(options, False, tick)
            spaces = [space for space, _ in Spaces(self.side.model.graph, sets, self.narrowed)]
            for space in islice(cycle(spaces), count or _MADE_UP):
                feeds = space.feeds(mixture(space.specs, self.search.generator))
                with suppress(RunError):  # the given sizes may suit one branch only
                    fine += [] if any(judge.faults(feeds)) else [feeds]
        return fine

    def trials(self, subject: Subject, fine: Sequence[Feeds], tick: Callable[[], None]) -> Trials:
        """A lone given set is the witness, and needs no second look."""
        return Trials(subject, fine, tick, self.given if len(self.given) > 1 else ())

    def with_fixes(self, found: list[tuple[Finding, Fault]], survive_interrupt: bool) -> list[Finding]:
        findings = [finding for finding, _ in found]
        if not found or self.ending == "interrupted":
            return findings
        budget = Budget(max(self.options.budget or DEFAULT_SECONDS, _LEAST_FOR_FIXES))
        budget.ran_once()
        try:
            subject = self.subject.as_text()
        except NanlintError as error:
            self.warnings.append(f"no fix was tried: {error}")
            return findings
        try:
            trials = self.trials(subject, self.fine_inputs(budget.tick), budget.tick)
            faults = trials.placed(found) if self.source.binary else found
            for index, finding in offers(trials, faults, all_kinds=self.search.quickest < QUICK_RUN):
                fixes = by_title(finding.fixes) if self.source.binary else finding.fixes
                findings[index] = finding._replace(fixes=fixes)
                self.progress(index, len(found), "running the fixes")
        except OutOfTime:
            self.untried = sum(each is old for each, (old, _) in zip(findings, found, strict=True))
        except KeyboardInterrupt:
            if not survive_interrupt:
                raise
            self.ending = "interrupted"
        return findings

    def result(self, survive_interrupt: bool = False) -> ProbeResult:
        subject, faults, stand_ins = self.subject, self.faults(), self.stand_ins.names
        named = self.given.showing if len(self.given) > 1 else lambda _: []
        pairs = [
            (finding_of(each, echoes, subject, named(each)), each) for each, echoes in with_echoes(faults)
        ]
        kept = [pair for pair in pairs if not subject.hides(pair[1].birth.site)]
        hidden = hidden_faults(subject, (fault for _, fault in pairs))
        hidden_limits = limits_of(subject, self.search.breaches, faults, hidden=True)
        findings = self.with_fixes(kept, survive_interrupt)
        by_input = {id(fault.feeds): self.witness(fault) for _, fault in kept}
        witnesses = [by_input[id(fault.feeds)] for _, fault in kept]
        if self.options.witness:
            write_witnesses(self.options.witness, witnesses)
        return ProbeResult(
            self.source.name,
            replace(subject.checked, analyses=(subject.analysis,), findings=findings),
            witnesses,
            risky_ops(subject, faults),
            self.inputs,
            self.searches,
            subject.precision,
            stand_ins,
            self.search.runs,
            self.seconds,
            self.ending,
            flags_as_given(self.options, self.options.precision),
            list(self.notes(len(hidden), len(hidden_limits), bool(kept))),
            self.warnings,
            shown_by=[self.given.showing(fault) for _, fault in kept],
            limits=limits_of(subject, self.search.breaches, faults),
            hidden=hidden,
            accumulate="f16" if subject.half_sums else "f32",
            summed_in_half=self.judge.engine.summed_in_half,
        )

    def witness(self, fault: Fault) -> Witness:
        graph = self.side.model.graph
        bound = bound_inputs(graph, fault.feeds)
        feeds = {value.public_name: bound[value.name] for value in graph.inputs if value.name in bound}
        return Witness(feeds, frozenset(self.stand_ins.names))

    def suits_halve(self) -> bool:
        """Whether this is a whole ONNX model that overflows float16, where a fix for each op is a chore."""
        births = [fault.birth for fault in self.search.faults.values()]
        overflows = sum(birth.overflowed and birth.sample.dtype == dtypes.FLOAT16 for birth in births)
        is_whole = isinstance(self.side.parsed.syntax, OnnxText) and not self.stand_ins.names
        return is_whole and overflows >= (1 if self.source.binary else _MANY_OVERFLOWS)

    def sum_notes(self, found: bool) -> Iterator[str]:
        engine, why = self.judge.engine, self.subject.half_sums
        if engine.summed_in_half:
            yield f"float16 ops summed in float16, since {why}; a device may add in another order"
        elif why and not self.subject.leaves_sums_open:
            is_wide = not (self.half or self.subject.checked.has_half)
            half = f"; {option('--precision f16')} runs the graph in float16" * is_wide
            yield f"{why}, which changed nothing: no float16 op leaves its sums to the device{half}"
        elif not (why or found) and self.subject.leaves_sums_open:
            yield f"float16 ops summed in float32; if your device does not, use {option('--accumulate f16')}"
        yield from engine.notes()

    def unbounded_inputs(self) -> list[str]:
        """The float inputs without a declared range, if some risky op is undecided."""
        if all(risk.safe or not risk.listed for risk in self.subject.risks):
            return []
        root = self.subject.analysis.root
        return [
            f"`{value.public_name}`"
            for value in root.graph.inputs
            if root.fact(value.name).dtype in dtypes.FLOATS
            and not (value.tensor or value.public_name in self.ranges)
        ]

    def notes(self, hidden: int, hidden_limits: int, found: bool) -> Iterator[str]:
        if precision := self.subject.precision:
            yield f"every float32 was run as {precision}" + ", but for what is kept" * bool(self.subject.kept)
        yield from self.sum_notes(found)
        if self.untried:
            untried = counted(self.untried, "finding")
            yield f"no time was left to run fixes for {untried}; raise {option('--budget')}"
        if found and self.source.path and is_cached(self.source.path):
            yield f"the model {cache_refusal()}"
        if found and self.suits_halve():
            sums = sums_flag(self.subject.half_sums)
            how = advice(f"run `nanlint halve IN OUT{sums}`", "save the model in half precision")
            yield f"to mend the overflows of every layer at once, {how}"
        if names := self.stand_ins.names:
            missing = counted(len(names), "missing weight")
            yield f"stand-in weights replace {missing}; the real ones may behave otherwise"
        yield from self.spaces.notes() if self.searches else self.given.notes()
        if not (self.searches or found) and (names := self.unbounded_inputs()):
            yield (
                f"with given inputs no range is assumed, so the verdicts allow any value in {listed(names)}; "
                f"{option('--range')} may decide more ops"
            )
        if self.search.longest and not found:
            yield f"the longest sequences that were tried have a length of {self.search.longest}"
        if self.search.limits_unfinished and not found:
            yield from unfinished_limits(self.subject, self.search.breaches)
        if self.search.refusal:
            refused = counted(self.search.refused, "input")
            yield f"the graph did not run on {refused}; the first time, {self.placed(self.search.refusal)}"
        if hidden:
            yield f"settings or comments hide {counted(hidden, 'finding')}"
        if hidden_limits:
            yield f"settings or comments hide {counted(hidden_limits, 'limit')} past the assumed ranges"
        if self.options.witness and not found:
            lack = "a hidden fault gets no witness" if hidden else "there is no witness"
            yield f"{lack}, so {self.options.witness} was not written"
        if later := self.side.parsed.later_graphs:
            yield f"{later} was not run"
