"""The parity job, as the command line, the server and the Python API run it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nanlint_server.engines.inputs import make_inputs
from nanlint_server.engines.registry import ENGINES, get_engine
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import SourceFile, read_source
from nanlint_server.formats.syntax import Syntax
from nanlint_server.ir.dtypes import PRECISIONS
from nanlint_server.jobs.keeping import keep_for, needs_half_transform
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.feeds import feeds_for, fixed_by, reproducing_flags, with_inputs_of
from nanlint_server.jobs.parity.lockstep import Plan, RunSetup, compare_runs
from nanlint_server.jobs.parity.result import ParityOutcome, ParityResult
from nanlint_server.jobs.parity.sides import Side, read_checked, side_of
from nanlint_server.jobs.parity.tolerances import PRESETS, for_fusing, tolerance_of
from nanlint_server.jobs.progress import Progress, no_progress
from nanlint_server.lint.linter import settings_with_comments
from nanlint_server.settings.files import for_file
from nanlint_server.settings.model import Settings
from nanlint_server.settings.values import one_of
from nanlint_server.transforms import TRANSFORMS, apply
from nanlint_server.transforms.inline import inline
from nanlint_server.transforms.keep_marks import marked
from nanlint_server.transforms.redeclare import redeclared
from nanlint_server.words import counted


class _Check(NamedTuple):
    engine: str
    against: str
    transform: str | None
    tolerance: str  # unless the options name one


_USUAL_CHECKS = (
    _Check("numpy", "modulo", "legalize", "exact"),
    _Check("onnxruntime", "onnxruntime-fused", None, "loose"),
)


def parity_files(
    first: Path,
    second: Path | None = None,
    options: JobOptions | None = None,
    progress: Progress | None = None,
) -> ParityResult:
    return parity_sources(
        read_source(first), read_source(second) if second else None, options, None, progress
    )


def parity_text(
    text: str,
    path: Path | None,
    syntax: Syntax,
    options: JobOptions | None = None,
    other: Path | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> ParityResult:
    """For text that may not be saved. `path` names it, and its folder holds the weights."""
    source = SourceFile(path.name if path else "untitled", path, syntax, text)
    return parity_sources(source, read_source(other) if other else None, options, settings, progress)


def parity_sources(
    source: SourceFile,
    other: SourceFile | None = None,
    options: JobOptions | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> ParityResult:
    """Without `settings`, those of the nearest settings file apply."""
    options, tell = options or JobOptions(), progress or no_progress
    _check_names(options)
    notes: list[str] = []
    if settings is None:
        settings, notes = for_file(source.path)
    tell(0, 1, "reading")
    stand_ins = StandIns(options.seed)
    sides = _read_sides(source, other, options, stand_ins, notes)
    first, second = sides[0], sides[-1]
    ranges = dict(options.ranges)
    for side in sides:
        ranges = {**settings_with_comments(side.parsed, Settings()).ranges, **ranges}
    pinned = replace(options, dims={**fixed_by(first.model, second.model), **options.dims})
    inputs = make_inputs(
        [side.model for side in sides],
        pinned if options.inputs is None else options,
        stand_ins,
        {**settings.ranges, **ranges},
        lambda: tell(0, 1, "choosing inputs"),
    )
    feeds = inputs.feeds, inputs.feeds if second is first else feeds_for(second, inputs)
    checks = _checks(options, len(sides))
    keep, unmatched = keep_for(second.parsed, settings, options.keep)
    halves = options.transform in PRECISIONS
    notes += unmatched if halves else needs_half_transform(options.keep)
    to_transform = marked(second.model, keep) if halves else second.model
    leader = first.with_model(inline(first.model))
    size = len(leader.model.graph.nodes)
    outcomes: list[ParityOutcome] = []
    for check in checks:
        name = _name(check, first, second)

        def on_node(index: int, name: str = name) -> None:
            tell(len(outcomes) * size + index, len(checks) * size, name)

        on_node(0)
        done = apply(check.transform, to_transform) if check.transform else None
        follower = replace(second, model=inline((done or second).model), transform=check.transform or "")
        tolerance = tolerance_of(options, check.tolerance)
        # Only the default tolerance is widened for fusing, never one that the user named.
        if options.tolerance is None and tolerance is PRESETS["loose"]:
            tolerance = for_fusing(tolerance, first.model)
        plan = Plan(
            name,
            RunSetup(leader, get_engine(check.engine), feeds[0]),
            RunSetup(follower, get_engine(check.against), feeds[1]),
            tolerance,
            done.merged if done and second is first else {},
            second is not first and any(side.parsed.syntax.numbers_values for side in sides),
        )
        try:
            outcomes.append(compare_runs(plan, on_node))
        except NanlintError as error:
            if not outcomes:
                raise
            verdict = "passed" if outcomes[0].passed else "failed"
            alone = "--transform legalize --against modulo --tolerance exact"
            raise NanlintError(f"{error}; the first check {verdict}, and `{alone}` runs it alone") from error
        if done:
            changed = counted(done.changed, "op") if done.changed else "nothing"
            outcomes[-1].remarks += [f"{check.transform} changed {changed}", *done.notes]
        elif second is first and check.engine == check.against:
            outcomes[-1].remarks.append(
                "both sides are one graph on one engine: this only shows that it runs"
            )
    notes += _weight_notes(first, second, stand_ins)
    reproduce = reproducing_flags(options, inputs)
    return ParityResult(
        outcomes, inputs.seed, inputs.dims, inputs.generated, stand_ins.names, reproduce, notes
    )


def _check_names(options: JobOptions) -> None:
    """A wrong name is refused before any file is parsed."""
    tolerance_of(options)
    if options.transform is not None:
        one_of(options.transform, TRANSFORMS, "transform")
    for engine in (options.engine, options.against):
        if engine is not None:
            one_of(engine, ENGINES, "engine")


def _read_sides(
    source: SourceFile, other: SourceFile | None, options: JobOptions, stand_ins: StandIns, notes: list[str]
) -> list[Side]:
    """The first graph, and the second if it is another."""
    sides = []
    for file in (source, other) if other else (source,):
        report, ignored = read_checked(file)
        parsed = report.parsed
        notes += ignored
        has_both = len(parsed.models) > 1 and other is None and options.transform is None
        for index in range(1 + has_both):
            model, changes = redeclared(report.analyses[index])
            sides.append(side_of(file, parsed, index, stand_ins, model))
            notes += (f"in {file.name}, {change}" for change in changes)
        if len(parsed.models) > 1 and not has_both:
            notes.append(f"the graph after `// EXPECT` in {file.name} was not run")
    if len(sides) == 2:
        sides[1], remarks = with_inputs_of(*sides)
        notes += remarks
    return sides


def _checks(options: JobOptions, graphs: int) -> tuple[_Check, ...]:
    engine = options.engine or "numpy"
    if graphs == 1 and (engine, options.against, options.transform) == ("numpy", None, None):
        return _USUAL_CHECKS
    tolerance = "quantized" if options.transform in PRECISIONS else "strict"
    return (_Check(engine, options.against or engine, options.transform, tolerance),)


def _name(check: _Check, first: Side, second: Side) -> str:
    if second is first:
        left, right = ("original", check.transform) if check.transform else ("", "")
    else:
        left, right = (
            ("first graph", "EXPECT") if second.parsed is first.parsed else (first.file, second.file)
        )
        right += f" after {check.transform}" if check.transform else ""
    if not left:
        return f"{check.engine} against {check.against}"
    if check.engine == check.against:
        return f"{left} against {right}, on {check.engine}"
    return f"{left} on {check.engine} against {right} on {check.against}"


def _weight_notes(first: Side, second: Side, stand_ins: StandIns) -> Iterator[str]:
    if stand_ins.names:
        count = counted(len(stand_ins.names), "missing weight")
        yield f"seeded stand-ins replace {count}, so the values are not the real model's"
    if bool(first.missing_weights) != bool(second.missing_weights):
        lacking = first if first.missing_weights else second
        yield f"only {lacking.file} lacks weights: put its weights file beside it, or the two will differ"
