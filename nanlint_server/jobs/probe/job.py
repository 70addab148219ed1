"""The probe job, as the command line, the server and the Python API run it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from nanlint_server.analysis.keep import NOTHING_KEPT
from nanlint_server.analysis.kept_statements import kept_statements
from nanlint_server.analysis.result import Assumptions
from nanlint_server.analysis.walk import analyze
from nanlint_server.engines.base import RunError, bound_inputs
from nanlint_server.engines.inputs import Inputs, make_inputs
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import SourceFile, read_source
from nanlint_server.formats.syntax import Syntax
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.jobs.keeping import keep_for
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.feeds import reproducing_flags
from nanlint_server.jobs.parity.sides import read_checked, side_of
from nanlint_server.jobs.probe.budget import Budget, OutOfTime
from nanlint_server.jobs.probe.climb import Space
from nanlint_server.jobs.probe.findings import finding_of, with_echoes
from nanlint_server.jobs.probe.judge import Fault, Judge
from nanlint_server.jobs.probe.result import Ending, ProbeResult, RiskyOp, Verdict, Witness
from nanlint_server.jobs.probe.risks import scopes_by_path
from nanlint_server.jobs.probe.search import Search, statement_of
from nanlint_server.jobs.probe.witnesses import check_destination, write_witnesses
from nanlint_server.jobs.progress import Progress, no_progress
from nanlint_server.lint.comments import read_comments
from nanlint_server.rules.reachable_non_finite import RULE
from nanlint_server.settings.files import for_file
from nanlint_server.settings.model import Settings
from nanlint_server.words import counted

# A dim of 1 leaves a variance no freedom, and a long one makes a sum overflow.
_OTHER_SIZES = (1, 256)
_RESIZED_DIMS = 4
_QUICK_RUN = 0.05  # seconds; a slower graph is not tried at the long size


def probe_file(
    path: Path, options: JobOptions | None = None, progress: Progress | None = None
) -> ProbeResult:
    return probe_source(read_source(path), options, None, progress)


def probe_text(
    text: str,
    path: Path | None,
    syntax: Syntax,
    options: JobOptions | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> ProbeResult:
    """For text that may not be saved. `path` names it, and its folder holds the weights."""
    return probe_source(SourceFile(str(path or "untitled"), path, syntax, text), options, settings, progress)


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
    job = _Job(source, options or JobOptions(), settings, progress or no_progress)
    try:
        job.prepare()
    except OutOfTime:
        raise job.too_slow() from None
    ending: Ending = "finished"
    try:
        job.run()
    except OutOfTime:
        ending = "budget" if job.budget.spent >= job.budget.seconds else "finished"
    except KeyboardInterrupt:
        if not survive_interrupt:
            raise
        ending = "interrupted"
    except RunError as error:
        raise job.placed(error) from error
    search = job.search
    if not (search.runs or search.faults or ending == "interrupted"):
        if search.refusal is None:
            raise job.too_slow()
        raise NanlintError(f"{job.placed(search.refusal)}; no made-up input ran, so give one with `--inputs`")
    return job.result(ending)


class _Job:
    def __init__(
        self, source: SourceFile, options: JobOptions, settings: Settings | None, progress: Progress
    ) -> None:
        self.source = source
        self.options = options
        self.progress = progress
        self.searches = options.inputs is None
        self.budget = Budget(options.budget, self.searches)
        if options.witness:
            check_destination(options.witness)
        self.warnings: list[str] = []
        if settings is None:
            settings, self.warnings = for_file(source.path)
        progress(0, 1, "reading")
        self.checked, ignored = read_checked(source)
        parsed = self.checked.parsed
        if not parsed.models[0].graph.outputs:
            raise NanlintError(f"{source.name}: the graph has no outputs, so there is nothing to probe")
        self.warnings += ignored
        self.comments = read_comments(parsed)
        self.settings = settings.merged(self.comments.settings)
        self.ranges = {**self.settings.ranges, **options.ranges}
        self.precision = options.precision or self.settings.precision
        self.half = dtypes.PRECISIONS.get(self.precision, 0)
        self.stand_ins = StandIns(options.seed)
        self.side = side_of(source, parsed, 0, self.stand_ins)
        self.keep, unmatched = keep_for(parsed, self.settings, options.keep)
        self.warnings += unmatched
        self.kept = kept_statements(self.checked.analyses[0], self.keep) if self.half else {}
        wide = self.kept.get((), NOTHING_KEPT).defined
        self.kept_inputs = {value.public_name for value in self.side.model.graph.inputs if value.name in wide}
        self.judge = Judge(self.side.model, self.half, self.budget.tick, self.kept)

    def prepare(self, try_sizes: bool = False) -> None:
        self.progress(0, 1, "choosing inputs")
        self.inputs = self.inputs_at(self.options, try_sizes)
        # A length's range moves with the sizes, so nothing is proven from it.
        assumed = {s.name: (s.low, s.high) for s in self.inputs.specs if s.basis not in ("length", "type")}
        assumptions = Assumptions({**self.ranges, **assumed}, self.half, self.source.weights, self.keep)
        self.analysis = analyze(self.side.parsed.models[0], assumptions)
        self.search = Search(self.judge, self.analysis, self.budget, self.options.seed, self.progress)

    def inputs_at(self, options: JobOptions, try_sizes: bool = False) -> Inputs:
        inputs = make_inputs(
            [self.side.model], options, self.stand_ins, self.ranges, self.budget.tick, try_sizes
        )
        if not self.half:
            return inputs
        specs = (
            spec.within(spec.low, spec.high, spec.basis, self.half)._replace(dtype=self.half)
            if spec.dtype == dtypes.FLOAT and spec.name not in self.kept_inputs
            else spec
            for spec in inputs.specs
        )
        return replace(inputs, specs=tuple(specs))

    def run(self) -> None:
        if not self.searches:
            retyped, feeds = self.judge.engine.retyped, self.inputs.feeds.items()
            self.search.run_given({name: x if name in self.kept_inputs else retyped(x) for name, x in feeds})
            return
        start = self.search.begin(_space(self.inputs), self.inputs.feeds)
        # The first choice of sizes nearly always runs, and trying it apart would cost a large model seconds.
        if self.search.refusal and self.inputs.dims:
            self.prepare(try_sizes=True)
            start = self.search.begin(_space(self.inputs), self.inputs.feeds)
        self.search.explore(_space(self.inputs), start, self.resized)

    def resized(self) -> Iterator[Space]:
        sizes = self.inputs.dims
        free = [name for name in sizes if name not in self.options.dims][:_RESIZED_DIMS]
        quick = self.search.quickest < _QUICK_RUN
        for size in _OTHER_SIZES[: 1 + quick]:
            for name in free:
                try:
                    yield _space(self.inputs_at(replace(self.options, dims={**sizes, name: size})))
                except NanlintError:
                    continue  # too large

    def placed(self, error: RunError) -> NanlintError:
        return NanlintError(f"{self.side.where(error.site)}: {error}")

    def too_slow(self) -> NanlintError:
        return NanlintError(
            f"{self.source.name}: the budget ran out before the graph had "
            "run once; raise `--budget`, or set smaller sizes with `--dim`"
        )

    def result(self, ending: Ending) -> ProbeResult:
        scopes = scopes_by_path(self.analysis.root)
        severity = self.settings.severity_of(RULE.name, RULE.severity)
        faults = sorted(self.search.faults.values(), key=lambda fault: fault.birth.site.start or 0)
        stand_ins = self.stand_ins.names
        pairs = [
            (finding_of(fault, echoes, self.side, scopes, severity or "warning", bool(stand_ins)), fault)
            for fault, echoes in with_echoes(faults)
        ]
        kept = [pair for pair in pairs if severity and not self.comments.silences(pair[0])]
        by_input = {id(fault.feeds): self.witness(fault) for _, fault in kept}
        witnesses = [by_input[id(fault.feeds)] for _, fault in kept]
        if self.options.witness:
            write_witnesses(self.options.witness, witnesses)
        return ProbeResult(
            self.source.name,
            replace(self.checked, analyses=(self.analysis,), findings=[finding for finding, _ in kept]),
            witnesses,
            self.risky_ops(faults),
            self.inputs,
            self.searches,
            self.precision,
            stand_ins,
            self.search.runs,
            self.budget.spent,
            ending,
            reproducing_flags(self.options, replace(self.inputs, dims=dict(self.options.dims)))
            + (f" --precision {self.options.precision}" if self.options.precision else ""),
            list(self.notes(len(pairs) - len(kept), bool(kept))),
            self.warnings,
        )

    def witness(self, fault: Fault) -> Witness:
        graph = self.side.model.graph
        bound = bound_inputs(graph, fault.feeds)
        feeds = {value.public_name: bound[value.name] for value in graph.inputs if value.name in bound}
        return Witness(feeds, frozenset(self.stand_ins.names))

    def risky_ops(self, faults: list[Fault]) -> list[RiskyOp]:
        """One for each statement, with the worst verdict of its nodes and calls."""
        rated: list[tuple[Site, Verdict]] = [
            *((r.scope.site(r.place[1]), "proven_safe") for r in self.search.risks if r.safe),
            *((r.scope.site(r.place[1]), "undecided") for r in self.search.risks if r.listed and not r.safe),
            *((fault.birth.site, "shown_to_fail") for fault in faults),
        ]
        ops = {
            statement_of(site): RiskyOp(
                site.item.value,
                site.item.spelling if isinstance(site.item, Node) else "value",
                self.side.line(site),
                verdict,
            )
            for site, verdict in rated
        }
        return sorted(ops.values(), key=lambda op: op.line or 0)

    def notes(self, ignored: int, found: bool) -> Iterator[str]:
        if self.precision:
            yield f"every float32 was run as {self.precision}" + ", but for what is kept" * bool(self.kept)
        if names := self.stand_ins.names:
            missing = counted(len(names), "missing weight")
            yield f"stand-in weights replace {missing}; the real ones may behave otherwise"
        for name, (low, high) in () if self.searches else self.ranges.items():
            fed = self.inputs.feeds.get(name)
            if isinstance(fed, np.ndarray) and fed.dtype != object and ((fed < low) | (fed > high)).any():
                yield f"the given `{name}` leaves its declared range, which the verdicts assume"
        if self.search.refusal:
            refused = counted(self.search.refused, "input")
            yield f"the graph did not run on {refused}; the first time, {self.placed(self.search.refusal)}"
        if ignored:
            yield f"settings or comments hide {counted(ignored, 'finding')}"
        if self.options.witness and not found:
            yield f"there is no witness, so {self.options.witness} was not written"
        if len(self.side.parsed.models) > 1:
            yield "the graph after `// EXPECT` was not run"


def _space(inputs: Inputs) -> Space:
    return Space(
        inputs.specs, {name: fed for name, fed in inputs.feeds.items() if name not in inputs.generated}
    )
