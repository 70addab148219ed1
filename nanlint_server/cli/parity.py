"""`nanlint parity`."""

import sys
from argparse import ArgumentParser, Namespace

from nanlint_server.cli import flags
from nanlint_server.cli.progress import progress_bar
from nanlint_server.engines.registry import ENGINE_FORMS
from nanlint_server.errors import NanlintError
from nanlint_server.jobs.options import PARITY_OPTIONS
from nanlint_server.jobs.parity.job import parity_sources, read_second
from nanlint_server.jobs.parity.tolerances import PRESETS
from nanlint_server.reports.registry import result_writer
from nanlint_server.transforms import TRANSFORMS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="A", help="the reference graph; alone, it is legalized and fused (- is stdin)")
    add(
        "second",
        metavar="B",
        nargs="?",
        help="the graph to compare it with, or a .npz of tensors from another program",
    )
    add("--transform", metavar="T", help=f"rewrite the second side: {', '.join(TRANSFORMS)}")
    flags.add_keep(parser)
    flags.add_target(parser)
    flags.add_accumulate(parser)
    add("--engine", metavar="E", help=f"runs the first side: {', '.join(ENGINE_FORMS)} (default: numpy)")
    add("--against", metavar="E", help="runs the second side (default: the same engine)")
    add("--judge", metavar="J", help="what must pass: ops, or outputs (default: by how the sides differ)")
    add("--tolerance", metavar="P", help=f"{', '.join(PRESETS)} (default: by the narrowest type)")
    add("--cos-min", metavar="X", type=float, help="the least cosine that passes")
    add("--max-abs", metavar="X", type=float, help="the largest absolute error that passes")
    add("--max-rel", metavar="X", type=float, help="the largest relative error that passes")
    flags.add_inputs(parser, "the inputs by name, in place of made-up ones")
    flags.add_range(parser)
    flags.add_dim(parser)
    add("--seed", metavar="N", type=int, help="for made-up inputs and missing weights (default: 0)")
    flags.add_format(parser, "parity")


def run(args: Namespace) -> int:
    options = flags.options(args, PARITY_OPTIONS)
    if args.first == args.second == "-":
        raise NanlintError("only one of the two graphs can come from standard input")
    first = flags.source(args.first)
    second = (
        None if args.second is None else (flags.source if args.second == "-" else read_second)(args.second)
    )
    with progress_bar() as progress:
        result = parity_sources(first, second, options, progress=progress)
    result_writer("parity", args.format)(result, sys.stdout)
    return 0 if result.passed else 1
