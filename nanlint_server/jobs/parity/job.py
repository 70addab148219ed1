"""The parity job, as the command line, the server and the Python API run it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nanlint_server.advice import advice
from nanlint_server.engines.inputs import Inputs, input_sets
from nanlint_server.engines.noise import same_noise
from nanlint_server.engines.registry import get_engine
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.formats.details import named_as
from nanlint_server.formats.files import SourceFile, read_source
from nanlint_server.ir.dtypes import PRECISIONS
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.checks import Check, CheckRunner
from nanlint_server.jobs.parity.defaults import JUDGES
from nanlint_server.jobs.parity.dump import Dump, is_dump
from nanlint_server.jobs.parity.feeds import feeds_for, fixed_by, with_inputs_of
from nanlint_server.jobs.parity.pairing import Kinship
from nanlint_server.jobs.parity.result import ParityOutcome, ParityResult
from nanlint_server.jobs.parity.sides import Side, read_checked, side_of
from nanlint_server.jobs.parity.tolerances import tolerance_of
from nanlint_server.jobs.progress import Progress, no_progress
from nanlint_server.jobs.reproducing import reproducing_flags
from nanlint_server.jobs.stated import Stated, for_targets, needs_half_transform
from nanlint_server.settings.files import for_file
from nanlint_server.settings.model import Settings
from nanlint_server.settings.values import one_of
from nanlint_server.targets.target import legal_engine
from nanlint_server.transforms import TRANSFORMS, Transformed, apply
from nanlint_server.transforms.inline import inline
from nanlint_server.transforms.keep_marks import marked
from nanlint_server.transforms.redeclare import redeclared
from nanlint_server.words import counted

_FUSED = Check("onnxruntime", "onnxruntime-fused", None, "loose")


def read_second(path: str | Path) -> SourceFile | Dump:
    return Dump(Path(path)) if is_dump(path) else read_source(path)


def parity_sources(
    source: SourceFile,
    other: SourceFile | Dump | None = None,
    options: JobOptions | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> ParityResult:
    """Without `settings`, those of the nearest settings file apply."""
    options, tell = options or JobOptions(), progress or no_progress
    _check_names(options)
    notes: list[str] = []
    if settings is None:
        settings, notes = for_file(source.settings_path)
    tell(0, 1, "reading")
    stand_ins = StandIns(options.seed)
    sides = _read_sides(source, other, options, settings, stand_ins, notes)
    first, second = sides[0], sides[-1]
    of_sides = [Stated(side.parsed, settings, options) for side in sides]
    stated, keep = of_sides[-1].settings, of_sides[-1].keep
    dump = other if isinstance(other, Dump) else None
    wanted = replace(options, inputs=dump.inputs_for(first, options)) if dump else options
    if wanted.inputs is None:
        wanted = replace(wanted, dims={**fixed_by(first.model, second.model), **wanted.dims})
    commented = {**of_sides[-1].comments.settings.ranges, **of_sides[0].comments.settings.ranges}
    ranges = {**settings.ranges, **commented, **options.ranges}
    models = [side.model for side in sides]
    sets = input_sets(models, wanted, stand_ins, ranges, lambda: tell(0, 1, "choosing inputs"))
    checks = _checks(options, stated, is_alone=len(sides) == 1 and not dump)
    halves = options.transform in PRECISIONS
    notes += of_sides[-1].unmatched if halves else needs_half_transform(options.keep)
    mine, theirs = same_noise(first.model, second.model)
    leader, theirs = first.with_model(inline(mine)), marked(theirs, keep) if halves else theirs
    size = len(leader.model.graph.nodes)
    outcomes: list[ParityOutcome] = []
    used: list[Inputs] = []  # each without its arrays, which a folder may have too many of
    failed: Inputs | None = None
    for check in checks:
        name = _name(check, first, dump or second)

        def on_node(index: int, name: str = name) -> None:
            tell(len(used) * size + index, len(checks) * len(sets) * size, name)

        on_node(0)
        done = apply(check.transform, theirs, targets=stated.chosen_targets) if check.transform else None
        follower = replace(
            second, model=inline(done.model if done else theirs), transform=check.transform or ""
        )
        renamed = None if second is not first else done.merged if done else {}
        kinship = Kinship(renamed, second is not first and any(s.parsed.syntax.numbers_values for s in sides))
        runner = CheckRunner(name, check, leader, dump or follower, kinship, options, stated.half_sums)
        for inputs in sets:
            try:
                feeds = inputs.feeds, inputs.feeds if second is first else feeds_for(second, inputs)
                failed = failed if runner.run(feeds, inputs.label, on_node) else failed or inputs
            except NanlintError as error:
                raise NanlintError(
                    f"{error}{_circumstances(inputs.label, len(sets), checks[0], outcomes)}"
                ) from error
            used.append(replace(inputs, feeds={}))
        outcomes.append(runner.outcome())
        outcomes[-1].remarks += _remarks(check, done, stated, is_alone=second is first and not dump)
    notes += (*filter(None, [used[0].note]), *_weight_notes(first, second, stand_ins))
    shown = failed or used[0]
    generated = {name: shown.feeds.get(name) for name in shown.generated}
    reproduce = reproducing_flags(options, [failed] if failed else used[: len(sets)])
    return ParityResult(outcomes, shown.seed, shown.dims, generated, stand_ins.names, reproduce, notes)


def _remarks(check: Check, done: Transformed | None, stated: Settings, is_alone: bool) -> list[str]:
    if done:
        changed = counted(done.changed, "op") if done.changed else "nothing"
        return [f"{check.transform} changed {changed}{for_targets(check.transform, stated)}", *done.notes]
    is_idle = is_alone and check.engine == check.against
    return ["both sides are one graph on one engine: this only shows that it runs"] * is_idle


def _circumstances(label: str, sets: int, first: Check, outcomes: list[ParityOutcome]) -> str:
    """What to add to an error that stops the job part of the way."""
    inputs = f" (on {label})" * (sets > 1)
    if not outcomes:
        return inputs
    verdict = "passed" if outcomes[0].passed else "failed"
    alone = advice(f", and `--transform legalize --against {first.against} --tolerance exact` runs it alone")
    return f"{inputs}; the first check {verdict}{alone}"


def _check_names(options: JobOptions) -> None:
    """A wrong name is refused before any file is parsed."""
    tolerance_of(options)
    if options.judge is not None:
        one_of(options.judge, JUDGES, "judge")
    if options.transform is not None:
        one_of(options.transform, TRANSFORMS, "transform")
    for engine in (options.engine, options.against):
        if engine is not None:
            get_engine(engine)


def _read_sides(
    source: SourceFile,
    other: SourceFile | Dump | None,
    options: JobOptions,
    settings: Settings,
    stand_ins: StandIns,
    notes: list[str],
) -> list[Side]:
    """The first graph, and the second if it is another."""
    sides = []
    files = (source, other) if isinstance(other, SourceFile) else (source,)
    read = [read_checked(file, settings) for file in files]
    # A dump knows only the original names.
    in_view = None if isinstance(other, Dump) else read[-1 if files[-1].shows_binary else 0][0].parsed
    for file, (report, ignored) in zip(files, read, strict=True):
        parsed = report.parsed
        notes += ignored
        has_both = parsed.is_pass_test and other is None and options.transform is None
        for index in range(1 + has_both):
            model, changes = redeclared(report.analyses[index])
            with file.naming_errors():
                model = named_as(in_view, model, parsed)
            shapes = {
                each.name: report.analyses[index].root.fact(each.name).shape for each in model.graph.outputs
            }
            sides.append(replace(side_of(file, report, index, stand_ins, model), output_shapes=shapes))
            notes += (f"in {file.name}, {change}" for change in changes)
        if parsed.later_graphs and not has_both:
            notes.append(f"{parsed.later_graphs} in {file.name} was not run")
    if len(sides) == 2:
        sides[1], remarks = with_inputs_of(*sides)
        notes += remarks
    return sides


def _checks(options: JobOptions, stated: Settings, is_alone: bool) -> tuple[Check, ...]:
    engine = options.engine or "numpy"
    if is_alone and (engine, options.against, options.transform) == ("numpy", None, None):
        against = legal_engine(stated.chosen_targets)
        return (Check(engine, against, "legalize", "exact"), _FUSED) if against else (_FUSED,)
    return (Check(engine, options.against or engine, options.transform),)


def _name(check: Check, first: Side, second: Side | Dump) -> str:
    if isinstance(second, Dump):
        return f"{first.file} on {check.engine} against {second.file}"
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
