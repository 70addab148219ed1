"""The public functions. Each returns its command's JSON, or raises NanlintError if the job cannot be done."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from nanlint_server.errors import NanlintError
from nanlint_server.jobs.options import (
    CHECK_OPTIONS,
    HALVE_OPTIONS,
    PARITY_OPTIONS,
    PROBE_OPTIONS,
    JobOptions,
    read_options,
)
from nanlint_server.words import counted

# Each function imports the rest as it needs it: the jobs that run graphs need it only in their worker.
if TYPE_CHECKING:
    from onnx import ModelProto

    from nanlint_server.formats.files import SourceFile
    from nanlint_server.formats.in_memory import GivenModel, SpilledModel
    from nanlint_server.lint.folders import FoundGraphs

FilePath = str | os.PathLike[str]
Source: TypeAlias = "FilePath | ModelProto"
_Sent: TypeAlias = "Path | SpilledModel"


class Halved(dict[str, Any]):
    """The JSON of `halve`. `model` is the result, for a `ModelProto` that passed and had no `output`."""

    model: "ModelProto | None" = None


def check(
    *paths: "Source | Iterable[Source]",
    text: str | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
    precision: str | None = None,
    keep: Iterable[str] = (),
    target: str | list[str] | tuple[str, ...] = (),
    accumulate: str | None = None,
    baseline: FilePath | None = None,
    update_baseline: bool = False,
) -> dict[str, Any]:
    """Lints files, folders and `ModelProto`s, or the `text` of a graph.

    Returns `{"findings": [...], "files": [...]}`. A bad entry in a settings file,
    or a `keep` pattern that matches nothing, gives a `UserWarning`.
    """
    from nanlint_server.jobs.stated import as_settings
    from nanlint_server.lint.baseline import read_baseline
    from nanlint_server.lint.files import (
        input_names,
        lint_source,
        matched_patterns,
        unmatched_patterns,
        unmatched_ranges,
    )
    from nanlint_server.reports.baseline_text import baseline_json
    from nanlint_server.reports.check_json import check_json
    from nanlint_server.settings.files import for_file
    from nanlint_server.settings.model import from_caller

    stated = {
        "ranges": ranges,
        "precision": precision,
        "keep": keep,
        "target": target,
        "accumulate": accumulate,
    }
    given = from_caller(
        {"`select`": select, "`ignore`": ignore}, as_settings(read_options(stated, CHECK_OPTIONS))
    )
    result: dict[str, Any] = {"findings": [], "files": []}
    inputs: dict[str, None] = {}
    messages: dict[str, None] = {}
    wanted: dict[str, None] = {}
    matched: set[str] = set()
    if update_baseline and baseline is None:
        raise NanlintError("`update_baseline` needs `baseline`, the file to write")
    accepted = None if baseline is None else read_baseline(_path(baseline), update_baseline)
    matches = []
    found, sources = _sources(paths, text)
    messages |= dict.fromkeys(found.warnings)
    for source in sources:
        settings, said = for_file(source.name)
        settings = settings.merged(given)
        report = lint_source(source, settings)
        wanted |= dict.fromkeys(settings.keep)
        matched |= matched_patterns(settings.keep, report.parsed)
        messages |= dict.fromkeys(said)
        inputs |= dict.fromkeys(input_names(report))
        if accepted:
            report, match = accepted.applied(report, source.path or source.name)
            matches.append(match)
        for key, items in check_json([(source.name, report)]).items():
            result[key] += items
    is_broken = any(finding["rule"] == "syntax" for finding in result["findings"])
    for message in (*messages, *unmatched_patterns(() if is_broken else wanted, matched)):
        warnings.warn(message, stacklevel=2)
    if result["files"] and not is_broken and (unmatched := [*unmatched_ranges(given.ranges, inputs)]):
        raise NanlintError(unmatched[0])
    if found.excluded:
        result["excluded"] = len(found.excluded)
    if accepted:
        result["baseline"] = baseline_json(accepted.settle(matches))
    return result


def parity(a: Source, b: "Source | None" = None, **options: Any) -> dict[str, Any]:
    """Runs two graphs, or one in two ways. Returns `{"passed": ..., "comparisons": [...]}`.

    `b` may be a .npz of tensors. The options are the command's flags: `transform`, `engine`, `against`,
    `judge`, `tolerance`, `cos_min`, `max_abs`, `max_rel`, `keep`, `target`, `accumulate`, `ranges`, `dims`,
    `seed` and `inputs` (a .npz file, a folder of them, arrays by name, or a list of those).
    """
    given = [_given(a, "<model>")] if b is None else [_given(a, "<first model>"), _given(b, "<second model>")]
    checked = read_options(options, PARITY_OPTIONS)
    with _sending(given) as (sent, _):
        return _run(_parity, sent, options=checked)


def probe(path: Source, **options: Any) -> dict[str, Any]:
    """Searches for an input that makes an output NaN or Inf. Returns the same form as `check`.

    The options are the command's flags: `inputs` (as for `parity`), `witness`, `budget`,
    `ranges`, `precision`, `keep`, `target`, `accumulate`, `dims` and `seed`.
    """
    given, checked = _given(path, "<model>"), read_options(options, PROBE_OPTIONS)
    with _sending([given]) as (sent, _):
        return _run(_probe, *sent, options=checked)


def halve(source: Source, output: FilePath | None = None, **options: Any) -> Halved:
    """Writes a half-precision model that is proven not to overflow. Returns `{"passed": ..., "kept": [...]}`.

    Without `output` it only plans for a file, and for a `ModelProto` gives a new one as `.model`.
    The options are the command's flags: `precision`, `inputs` (as for `parity`), `keep`, `half_io`, `target`,
    `accumulate`, `ranges`, `dims` and `seed`.
    """
    target = None if output is None else Path(_path(output))
    given, checked = _given(source, "<model>"), read_options(options, HALVE_OPTIONS)
    with _sending([given]) as (sent, folder):
        scratch = folder / "half.onnx" if folder and not target else None
        result = Halved(_run(_halve, *sent, target, scratch, options=checked))
        if scratch and result["passed"]:
            import onnx

            result.model = onnx.load(scratch)
    return result


@contextmanager
def _sending(given: "Sequence[str | GivenModel]") -> Iterator[tuple[list[_Sent], Path | None]]:
    """Each source as a worker can be sent it, and the folder that holds those which were in memory."""
    if all(isinstance(each, str) for each in given):
        yield [Path(str(each)) for each in given], None
        return
    from tempfile import TemporaryDirectory

    with ExitStack() as stack:
        try:
            name = stack.enter_context(TemporaryDirectory(prefix="nanlint-", ignore_cleanup_errors=True))
            sent = [
                Path(each) if isinstance(each, str) else each.spill(Path(name, str(index)))
                for index, each in enumerate(given)
            ]
        except OSError as error:
            cause = error.strerror or error
            raise NanlintError(f"cannot put the model's weights in the temporary folder: {cause}") from None
        for each in given:
            _warn_if_unloaded(each, stacklevel=5)
        yield sent, Path(name)


def _warn_if_unloaded(given: "str | GivenModel", stacklevel: int) -> None:
    """A message does not say which folder it came from, and a file of that name may be another model's."""
    if not isinstance(given, str) and given.unloaded:
        warnings.warn(
            f"{given.name} lacks {counted(given.unloaded, 'weight')}, since its external data is not loaded; "
            "call `onnx.load_external_data_for_model` first, or give the model's path",
            stacklevel=stacklevel,
        )


def _run(job: Callable[..., dict[str, Any]], *args: object, options: JobOptions) -> dict[str, Any]:
    """In a worker, so that the caller outlives a crash in onnxruntime."""
    from nanlint_server.engines.spare_worker import in_worker

    try:
        options = replace(options, inputs=_plain(options.inputs))
    except (TypeError, ValueError, RuntimeError) as error:
        raise NanlintError(f"an input is not an array: {error}") from None
    return in_worker(job, *args, options)


def _read(sent: _Sent) -> "SourceFile":
    from nanlint_server.formats.files import read_source

    return read_source(sent) if isinstance(sent, Path) else sent.read()


def _parity(sides: list[_Sent], options: JobOptions) -> dict[str, Any]:
    from nanlint_server.jobs.parity.job import parity_sources, read_second
    from nanlint_server.reports.parity_json import parity_json

    first = _read(sides[0])
    others = (read_second(each) if isinstance(each, Path) else each.read() for each in sides[1:])
    return parity_json(parity_sources(first, next(others, None), options))


def _probe(source: _Sent, options: JobOptions) -> dict[str, Any]:
    from nanlint_server.jobs.probe.job import probe_source
    from nanlint_server.reports.probe_json import probe_json

    return probe_json(probe_source(_read(source), options))


def _halve(source: _Sent, target: Path | None, scratch: Path | None, options: JobOptions) -> dict[str, Any]:
    from nanlint_server.jobs.halve.job import halve_source
    from nanlint_server.reports.halve_json import halve_json

    return halve_json(halve_source(_read(source), target, options, scratch=scratch))


def _plain(given: Any) -> Any:
    """Inputs in types that a worker can be sent: not an open .npz, and no class of the caller's own."""
    if given is None or type(given) in (bool, int, float, str, bytes) or isinstance(given, Path):
        return given
    if isinstance(given, Mapping):
        return {name: _plain(value) for name, value in given.items()}
    if isinstance(given, list | tuple | Iterator):
        return (tuple if isinstance(given, tuple) else list)(map(_plain, given))
    import numpy as np

    array = np.asarray(given)
    if array.dtype == object and not all(type(item) in (str, bytes, np.ndarray) for item in array.flat):
        return array.astype(str)
    return given if isinstance(given, np.generic) else array


def _sources(paths: Iterable[object], text: str | None) -> "tuple[FoundGraphs, Iterator[SourceFile]]":
    """What the search of the paths found, and every source. Each is read when its turn comes."""
    from nanlint_server.lint.folders import FoundGraphs, find_graphs

    listed = [each for path in paths for each in _listed(path)]
    given = [
        _given(each, f"<model {at}>" if len(listed) > 1 else "<model>") for at, each in enumerate(listed, 1)
    ]
    if not given and text is None:
        raise NanlintError("`check` needs a path, a model or `text=`")
    names = [each for each in given if isinstance(each, str)]
    found = find_graphs(names) if names else FoundGraphs()
    if found.failures:
        raise NanlintError(next(iter(found.failures.values())))
    return found, _read_each(found.files, [each for each in given if not isinstance(each, str)], text)


def _read_each(files: list[str], models: "list[GivenModel]", text: str | None) -> "Iterator[SourceFile]":
    from nanlint_server.formats.files import read_source, read_stream

    # This is the caller's process, which a mapped file that shrinks would kill.
    yield from (read_source(file, may_map=False) for file in files)
    for model in models:
        yield model.read()
        _warn_if_unloaded(model, stacklevel=4)
    if text is not None:
        if not isinstance(text, str):
            raise NanlintError(f"`text` must be a string, not {type(text).__name__}")
        yield read_stream(io.BytesIO(text.encode(errors="surrogatepass")), "<text>")


def _listed(paths: object) -> Iterable[object]:
    return paths if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]


def _given(source: object, name: str) -> "str | GivenModel":
    if isinstance(source, str | os.PathLike):
        return _path(source)
    from nanlint_server.formats.in_memory import GivenModel
    from nanlint_server.formats.onnx_binary.messages import ModelProto

    if not isinstance(source, ModelProto):
        raise NanlintError(
            f"expected the path of a graph or an `onnx.ModelProto`, not {type(source).__name__}"
        )
    return GivenModel(source, name)


def _path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise NanlintError(f"expected the path of a file, not {type(path).__name__}")
    name = os.fsdecode(path)
    if "\n" in name and not os.path.lexists(name):
        raise NanlintError("expected the path of a graph, not its text; `check` takes that as `text=`")
    return name
