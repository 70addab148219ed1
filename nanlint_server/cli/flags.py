"""Flags that several commands share. Each reader raises NanlintError for a bad value."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from typing import TYPE_CHECKING

from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.reports.registry import FORMATS
from nanlint_server.settings.targets import target_names
from nanlint_server.settings.values import PRECISIONS, bounds, patterns
from nanlint_server.targets.target import ACCUMULATORS, BUILT_IN, DEFAULT

if TYPE_CHECKING:
    from nanlint_server.formats.files import SourceFile
    from nanlint_server.jobs.options import JobOptions


def add_format(parser: ArgumentParser, job: str, help_text: str | None = None) -> None:
    parser.add_argument("--format", choices=list(FORMATS[job]), default="text", help=help_text)


def add_inputs(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument(
        "--inputs", action="append", metavar="F.npz", help=f"{help_text}; a file or a folder (repeatable)"
    )


def add_range(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--range",
        action="append",
        default=[],
        metavar="NAME=LO:HI",
        help="inclusive bounds of an input (repeatable)",
    )


def add_dim(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dim", action="append", default=[], metavar="NAME=N", help="the size of a named dim (repeatable)"
    )


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument("--precision", choices=PRECISIONS, help="treat every float32 as this type")


def add_keep(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="PATTERN",
        help="hold the values, nodes or ops with such a name in float32 (a glob; repeatable)",
    )


def add_target(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        metavar="NAME",
        help=f"the backend that it will run on: {', '.join(BUILT_IN)}, or one that the settings define "
        f"(default: {DEFAULT.name}; repeatable)",
    )


def add_accumulate(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--accumulate",
        choices=ACCUMULATORS,
        help="the type of sums inside a half op (default: the target's, which is f32 for those built in)",
    )


def target(args: Namespace) -> tuple[str, ...]:
    names = target_names(args.target)
    if args.target and not names:
        raise NanlintError("--target needs the name of a backend, as in `--target onnxruntime`")
    return names


def keep(args: Namespace) -> tuple[str, ...]:
    with prefixed("--keep:"):
        return patterns(getattr(args, "keep", ()))


def ranges(args: Namespace) -> dict[str, tuple[float, float]]:
    found = {}
    for text in args.range:
        name, ends = _split("--range", text, "NAME=LO:HI")
        if ends.count(":") != 1:
            raise NanlintError(f"--range takes NAME=LO:HI, not `{text}`")
        with prefixed("--range:"):
            found[name] = bounds(name, ends)
    return found


def dims(args: Namespace) -> dict[str, int]:
    found = {}
    for text in args.dim:
        name, size = _split("--dim", text, "NAME=N")
        if not is_whole_number(size, most_digits=18):
            raise NanlintError(f"--dim: the size of `{name}` must be a whole number, not `{size}`")
        found[name] = int(size)
    return found


def is_whole_number(text: str, most_digits: int) -> bool:
    return text.isdecimal() and len(text) <= most_digits


def _split(flag: str, text: str, form: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")  # a name may hold `=`; a number cannot
    if not name:
        raise NanlintError(f"{flag} takes {form}, not `{text}`")
    return name, value


def options(args: Namespace, names: Collection[str]) -> "JobOptions":
    from nanlint_server.jobs.options import read_options

    given = vars(args) | {
        "ranges": ranges(args),
        "dims": dims(args),
        "keep": keep(args),
        "target": target(args),
    }
    return read_options({name: given[name] for name in names}, names)


def source(name: str, is_replaced: bool = False) -> "SourceFile":
    from nanlint_server.formats.files import read_source, read_stream
    from nanlint_server.formats.mapping import CAN_REPLACE_MAPPED

    if name == "-":
        return read_stream(sys.stdin.buffer)
    return read_source(name, may_map=CAN_REPLACE_MAPPED or not is_replaced)
