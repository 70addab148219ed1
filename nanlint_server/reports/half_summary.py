"""What `check` says of half precision: the ops that are not proven to fit, and what to run next."""

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from nanlint_server import limits
from nanlint_server.advice import advice, flag, is_for_editor
from nanlint_server.formats.atomic import is_cached
from nanlint_server.formats.files import syntax_for
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ir import dtypes
from nanlint_server.reports.tally import HalfFile
from nanlint_server.rules.describe import limit_text, size_text
from nanlint_server.settings.model import Settings
from nanlint_server.words import counted, listed


def proven_text(files: Sequence[HalfFile]) -> list[str]:
    """For files with no unproven op. The first line is the claim, and the others are its conditions."""
    ops, untyped = sum(file.fit.ops for file in files), sum(file.fit.untyped for file in files)
    assumed = ["inputs that fit the type"]
    if ranged := list(dict.fromkeys(name for file in files for name in file.fit.ranged)):
        assumed.append(f"the range{'s' * (len(ranged) > 1)} of {_names(ranged)}")
    if any(file.fit.has_open_sizes for file in files):
        assumed.append(f"open sizes up to {limits.OPEN_AXIS:,}")
    if any(file.lacks_weights for file in files):
        assumed.append("absent weights that fit it too")
    subject, verb = ("The 1 op", "is") if ops == 1 else (f"All {ops:,} ops", "are")
    return [
        f"{subject} in {_types(files)} {verb} proven not to overflow.",
        f"Assumed: {'; '.join(assumed)}; {_sums(files)}.",
        *[f"Left out: {counted(untyped, 'op')} of unknown type."] * bool(untyped),
    ]


def _sums(files: Sequence[HalfFile]) -> str:
    narrow = [file for file in files if file.fit.half_sums]
    if not narrow:
        return "float32 for the sums inside an op"
    where = f" in {listed([file.name for file in narrow])}" * (len(narrow) < len(files))
    is_all = not where and all(file.fit.dtypes == (dtypes.FLOAT16,) for file in files)
    return (
        f"float16 for the sums inside a float16 op{where}, in any order, since {narrow[0].fit.half_sums}"
        + "; float32 for the others" * (not is_all)
    )


def unproven_text(files: Sequence[HalfFile], flags: Settings) -> list[str]:
    """The first line is the count. The advice is for the first file that needs it."""
    doubted = [file for file in files if file.fit.unproven]
    unproven, ops = sum(file.fit.unproven for file in files), sum(file.fit.ops for file in files)
    verb = "is" if unproven == 1 else "are"
    lines = [f"{unproven:,} of {counted(ops, 'op')} {verb} not proven to fit in {_types(doubted)}."]
    if len(doubted) > 1:
        lines.append(f"They are in {listed([f'{each.name} ({each.fit.unproven:,})' for each in doubted])}.")
    return [*lines, *_causes(doubted[0]), *_next_steps(doubted[0], flags)]


def _causes(file: HalfFile) -> Iterator[str]:
    if file.fit.failure:
        yield f"In {file.name}, {file.fit.failure}."
    if (first := file.fit.first) is None:
        return
    where = f"at {file.name}:{first.line}" if first.line else f"in {file.name}"
    bound = f"a bound of {size_text(first.bound, first.dtype)}" if first.bound < math.inf else "no bound"
    start = f"`{first.name}` {where}"
    start = f"The first, {start}," if file.fit.unproven > 1 else start
    bound += " on the sum inside its op" * first.in_sum
    yield f"{start} has {bound}; the type ends at {limit_text(first.dtype)}."
    if file.fit.half_sums:
        yield f"The sums inside a float16 op are in float16, since {file.fit.half_sums}."


def _next_steps(file: HalfFile, flags: Settings) -> Iterator[str]:
    """`flags` are those of this run. The commands find the settings file and the comments by themselves."""
    if file.lacks_weights:
        halving = advice("`nanlint halve`", "saving in half precision")
        yield f"Absent weights prove nothing, and {halving} needs them: put their file beside the graph."
    if unranged := file.fit.unranged:
        name = unranged[0]
        how = advice(shlex.join(flag("range", f"{name}=LO:HI")), f"a comment `nanlint: range {name} LO HI`")
        verb = "has" if len(unranged) == 1 else "have"
        yield f"{_names(unranged)} {verb} no range. To give one: {how}"
    if is_for_editor():
        yield "Probe looks for an input that overflows."
        yield from ["Saving in half precision writes a model that fits."] * (not file.lacks_weights)
        return
    source, given = _argument(file.name), list(_assumptions(flags))
    treated_as = flag("precision", flags.precision) if flags.precision else []
    probe = ["nanlint", "probe", source, *treated_as, *given]
    yield f"To look for an input that overflows: {shlex.join(probe)}"
    if not file.lacks_weights:
        half = "bf16" if file.fit.dtypes == (dtypes.BFLOAT16,) else "f16"
        written_as = flag("precision", half) if half != "f16" else []
        halve = ["nanlint", "halve", source, _free_name(source, half), *written_as, *given]
        yield f"To write a model that fits, proven where it can be: {shlex.join(halve)}"


def _assumptions(flags: Settings) -> Iterator[str]:
    for name, ends in flags.ranges.items():
        low, high = (repr(end).removesuffix(".0") for end in ends)
        yield from flag("range", f"{name}={low}:{high}")
    yield from flag("keep", *flags.keep)
    yield from flag("target", *flags.target)
    yield from flag("accumulate", *filter(None, [flags.accumulate]))


def _argument(name: str) -> str:
    if name == "-":
        return "FILE"
    return os.path.join(os.curdir, name) if name.startswith("-") else name


def _free_name(source: str, half: str) -> str:
    """A command that is pasted must not replace a file."""
    stem, extension = os.path.splitext(source) if syntax_for(source) else (source, "")
    extension = extension if syntax_for(source) is ONNX_TEXT else ".onnx"
    stem = os.path.basename(stem) if is_cached(Path(source)) else stem  # a cache may be cleared
    names = (f"{stem}.{half}{f'-{number}' * (number > 1)}{extension}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _types(files: Sequence[HalfFile]) -> str:
    found = {dtype for file in files for dtype in file.fit.dtypes}
    return " or ".join(dtypes.NAMES[dtype] for dtype in sorted(found)) or "half precision"


def _names(names: Sequence[str]) -> str:
    return listed([f"`{name}`" for name in names])
