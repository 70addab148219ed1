"""`nanlint parity`."""

import json
import sys
from argparse import ArgumentParser, Namespace

from nanlint_server.cli import flags
from nanlint_server.cli.terminal import Paint, ProgressBar, columns
from nanlint_server.engines.options import PARITY_OPTIONS
from nanlint_server.engines.registry import ENGINES
from nanlint_server.errors import NanlintError
from nanlint_server.jobs.parity.job import parity_sources
from nanlint_server.jobs.parity.text import report_text
from nanlint_server.jobs.parity.tolerances import PRESETS
from nanlint_server.transforms import TRANSFORMS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="A", help="the reference graph; alone, it is legalized and fused (- is stdin)")
    add("second", metavar="B", nargs="?", help="the graph to compare it with")
    add("--transform", metavar="T", help=f"rewrite the second side: {', '.join(TRANSFORMS)}")
    add("--engine", metavar="E", help=f"runs the first side: {', '.join(ENGINES)} (default: numpy)")
    add("--against", metavar="E", help="runs the second side (default: the same engine)")
    add("--tolerance", metavar="P", help=f"{', '.join(PRESETS)} (default: strict; quantized for f16, bf16)")
    add("--cos-min", metavar="X", type=float, help="the least cosine that passes")
    add("--max-abs", metavar="X", type=float, help="the largest absolute error that passes")
    add("--max-rel", metavar="X", type=float, help="the largest relative error that passes")
    add("--inputs", metavar="F.npz", help="the inputs, by name (default: made up from the seed)")
    flags.add_range(parser)
    flags.add_dim(parser)
    add("--seed", metavar="N", type=int, help="for made-up inputs and missing weights (default: 0)")
    add("--format", choices=("text", "json"), default="text")


def run(args: Namespace) -> int:
    options = flags.options(args, PARITY_OPTIONS)
    if args.first == args.second == "-":
        raise NanlintError("only one of the two graphs can come from standard input")
    first, second = flags.source(args.first), None if args.second is None else flags.source(args.second)
    with ProgressBar() as progress:
        result = parity_sources(first, second, options, progress=progress)
    if args.format == "json":
        print(json.dumps(result.json(), indent=2, allow_nan=False))
    else:
        print(report_text(result, columns(sys.stdout), Paint()))
    return 0 if result.passed else 1
