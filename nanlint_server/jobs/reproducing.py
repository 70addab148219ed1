"""The flags, or an editor's options, that run a job on the same inputs again."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from nanlint_server.advice import advice, flag, is_for_editor
from nanlint_server.engines.given_sets import without_folders
from nanlint_server.engines.inputs import Inputs
from nanlint_server.jobs.options import JobOptions

_Number = TypeVar("_Number", int, float)


def reproducing_flags(options: JobOptions, sets: Sequence[Inputs]) -> str:
    """For one set or for all. Copies without their `feeds` will do, and save reading each file again."""
    sets = [replace(each, feeds={}) for each in sets]
    files = [each.file for each in sets if each.file]
    is_all = len(files) > 1 and files == without_folders(options.given)
    flags = {name: (value, value) for name, value in _shared([each.flags for each in sets]).items()}
    return flags_as_given(
        replace(
            options,
            inputs=options.inputs if is_all else files,
            dims=_shared([each.dims for each in sets]),
            ranges={**options.ranges, **flags},
            seed=sets[0].seed,
        )
    )


def flags_as_given(options: JobOptions, precision: str | None = None) -> str:
    """Arrays that came from no file have no flag."""
    files = [str(each) for each in options.given if isinstance(each, Path)]
    if is_for_editor():
        named = {"inputs": files, "dims": options.dims, "ranges": options.ranges, "keep": options.keep}
        device = {"precision": precision, "target": options.target, "accumulate": options.accumulate}
        chosen = {name: value for name, value in {**named, **device}.items() if value}
        return f"the options {json.dumps({'seed': options.seed, **chosen}, ensure_ascii=False)}"
    return shlex.join(
        [
            *flag("seed", str(options.seed)),
            *flag("inputs", *files),
            *flag("dim", *(f"{name}={size}" for name, size in options.dims.items())),
            *flag("range", *(f"{name}={low!r}:{high!r}" for name, (low, high) in options.ranges.items())),
            *flag("keep", *options.keep),
            *flag("precision", *filter(None, [precision])),
            *flag("target", *options.target),
            *flag("accumulate", *filter(None, [options.accumulate])),
        ]
    )


def _shared(mappings: Sequence[Mapping[str, _Number]]) -> dict[str, _Number]:
    return {name: n for name, n in mappings[0].items() if all(each.get(name) == n for each in mappings)}


def sums_flag(half_sums: str) -> str:
    """For the end of a suggested command, so that it sums as this job did."""
    return advice(" --accumulate f16") * bool(half_sums)
