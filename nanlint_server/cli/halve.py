"""`nanlint halve`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from nanlint_server.cli import flags
from nanlint_server.cli.messages import complain
from nanlint_server.cli.progress import progress_bar
from nanlint_server.errors import NanlintError
from nanlint_server.jobs.halve.job import halve_source
from nanlint_server.jobs.options import HALVE_OPTIONS
from nanlint_server.reports.registry import result_writer
from nanlint_server.settings.values import PRECISIONS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="IN", help="a model with its weights, in float32 or already half (- is stdin)")
    add(
        "output",
        metavar="OUT",
        nargs="?",
        help="a file in one of ONNX's formats; without it, the plan is printed",
    )
    add("--precision", choices=PRECISIONS, help="the half type (default: f16)")
    flags.add_inputs(parser, "the samples that the result is checked on, in place of made-up ones")
    flags.add_keep(parser)
    flags.add_target(parser)
    flags.add_accumulate(parser)
    add("--half-io", action="store_true", help="make the float inputs and outputs half too")
    flags.add_range(parser)
    flags.add_dim(parser)
    add("--seed", metavar="N", type=int, help="for made-up inputs (default: 0)")
    flags.add_format(parser, "halve")


def _is_standard_input(path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    except OSError:
        return False


def run(args: Namespace) -> int:
    options = flags.options(args, HALVE_OPTIONS)
    source, target = flags.source(args.source), None if args.output is None else Path(args.output)
    if args.source == "-" and target and _is_standard_input(target):
        raise NanlintError(f"{target} is the input; give the output another name")
    with progress_bar() as progress:
        result = halve_source(source, target, options, progress=progress)
    for warning in result.warnings:
        complain(warning, "warning")
    result_writer("halve", args.format)(result, sys.stdout)
    return 0 if result.passed else 1
