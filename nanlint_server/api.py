"""The public functions. Each returns its command's JSON, or raises NanlintError if the job cannot be done."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanlint_server.errors import NanlintError
from nanlint_server.jobs.options import (
    CHECK_OPTIONS,
    HALVE_OPTIONS,
    PARITY_OPTIONS,
    PROBE_OPTIONS,
    JobOptions,
    read_options,
)

# Each function imports the rest as it needs it: the jobs that run graphs need it only in their worker.
if TYPE_CHECKING:
    from nanlint_server.formats.files import SourceFile

FilePath = str | os.PathLike[str]


def check(
    *paths: FilePath | Iterable[FilePath],
    text: str | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
    precision: str | None = None,
    keep: Iterable[str] = (),
    target: str | list[str] | tuple[str, ...] = (),
    accumulate: str | None = None,
) -> dict[str, Any]:
    """Lints files and folders, or the `text` of a graph. Returns `{"findings": [...], "files": [...]}`.

    A bad entry in a settings file, or a `keep` pattern that matches nothing, gives a `UserWarning`.
    """
    from nanlint_server.jobs.stated import as_settings
    from nanlint_server.lint.files import (
        input_names,
        lint_source,
        matched_patterns,
        unmatched_patterns,
        unmatched_ranges,
    )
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
    for source in _sources(paths, text):
        settings, said = for_file(source.name)
        settings = settings.merged(given)
        report = lint_source(source, settings)
        wanted |= dict.fromkeys(settings.keep)
        matched |= matched_patterns(settings.keep, report.parsed)
        messages |= dict.fromkeys(said)
        inputs |= dict.fromkeys(input_names(report))
        for key, items in check_json([(source.name, report)]).items():
            result[key] += items
    is_broken = any(finding["rule"] == "syntax" for finding in result["findings"])
    for message in (*messages, *unmatched_patterns(() if is_broken else wanted, matched)):
        warnings.warn(message, stacklevel=2)
    if not is_broken and (unmatched := next(unmatched_ranges(given.ranges, inputs), None)):
        raise NanlintError(unmatched)
    return result


def parity(a: FilePath, b: FilePath | None = None, **options: Any) -> dict[str, Any]:
    """Runs two graphs, or one in two ways. Returns `{"passed": ..., "comparisons": [...]}`.

    `b` may be a .npz of tensors. The options are the command's flags: `transform`, `engine`, `against`,
    `judge`, `tolerance`, `cos_min`, `max_abs`, `max_rel`, `keep`, `target`, `accumulate`, `ranges`, `dims`,
    `seed` and `inputs` (a .npz file, a folder of them, arrays by name, or a list of those).
    """
    second = None if b is None else Path(_path(b))
    return _run(_parity, Path(_path(a)), second, options=read_options(options, PARITY_OPTIONS))


def probe(path: FilePath, **options: Any) -> dict[str, Any]:
    """Searches for an input that makes an output NaN or Inf. Returns the same form as `check`.

    The options are the command's flags: `inputs` (as for `parity`), `witness`, `budget`,
    `ranges`, `precision`, `keep`, `target`, `accumulate`, `dims` and `seed`.
    """
    return _run(_probe, Path(_path(path)), options=read_options(options, PROBE_OPTIONS))


def halve(source: FilePath, output: FilePath | None = None, **options: Any) -> dict[str, Any]:
    """Writes a half-precision model that is proven not to overflow. Returns `{"passed": ..., "kept": [...]}`.

    Without `output` it only plans. The options are the command's flags: `precision`, `inputs` (as for
    `parity`), `keep`, `half_io`, `target`, `accumulate`, `ranges`, `dims` and `seed`.
    """
    target = None if output is None else Path(_path(output))
    return _run(_halve, Path(_path(source)), target, options=read_options(options, HALVE_OPTIONS))


def _run(job: Callable[..., dict[str, Any]], *paths: Path | None, options: JobOptions) -> dict[str, Any]:
    """In a worker, so that the caller outlives a crash in onnxruntime."""
    from nanlint_server.engines.spare_worker import in_worker

    try:
        options = replace(options, inputs=_plain(options.inputs))
    except (TypeError, ValueError, RuntimeError) as error:
        raise NanlintError(f"an input is not an array: {error}") from None
    return in_worker(job, *paths, options)


def _parity(a: Path, b: Path | None, options: JobOptions) -> dict[str, Any]:
    from nanlint_server.jobs.parity.job import parity_files
    from nanlint_server.reports.parity_json import parity_json

    return parity_json(parity_files(a, b, options))


def _probe(path: Path, options: JobOptions) -> dict[str, Any]:
    from nanlint_server.jobs.probe.job import probe_file
    from nanlint_server.reports.probe_json import probe_json

    return probe_json(probe_file(path, options))


def _halve(source: Path, target: Path | None, options: JobOptions) -> dict[str, Any]:
    from nanlint_server.formats.files import read_source
    from nanlint_server.jobs.halve.job import halve_source
    from nanlint_server.reports.halve_json import halve_json

    return halve_json(halve_source(read_source(source), target, options))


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


def _sources(paths: Iterable[FilePath | Iterable[FilePath]], text: str | None) -> "Iterator[SourceFile]":
    from nanlint_server.formats.files import read_source, read_stream
    from nanlint_server.lint.folders import find_graphs

    names = [_path(path) for each in paths for path in _listed(each)]
    if not names and text is None:
        raise NanlintError("`check` needs a path, or `text=`")
    if names:
        found = find_graphs(names)
        if found.failures:
            raise NanlintError(next(iter(found.failures.values())))
        # This is the caller's process, which a mapped file that shrinks would kill.
        yield from (read_source(file, may_map=False) for file in found.files)
    if text is not None:
        if not isinstance(text, str):
            raise NanlintError(f"`text` must be a string, not {type(text).__name__}")
        yield read_stream(io.BytesIO(text.encode(errors="surrogatepass")), "<text>")


def _listed(paths: object) -> Iterable[object]:
    return paths if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]


def _path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise NanlintError(f"expected the path of a graph, not {type(path).__name__}; save a model first")
    name = os.fsdecode(path)
    if "\n" in name and not os.path.lexists(name):
        raise NanlintError("expected the path of a graph, not its text; `check` takes that as `text=`")
    return name
