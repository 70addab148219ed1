"""`nanlint probe`."""

import os
import sys
from argparse import ArgumentParser, Namespace

from nanlint_server.cli import flags
from nanlint_server.cli.failures import INTERRUPTED
from nanlint_server.cli.messages import complain
from nanlint_server.cli.progress import ProgressBar
from nanlint_server.jobs.probe.budget import DEFAULT_SECONDS
from nanlint_server.reports.registry import result_writer


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="the graph (- is stdin)")
    add("--inputs", metavar="F.npz", help="run on these inputs instead of searching")
    add("--witness", metavar="OUT.npz", help="write the input that shows the first finding")
    budget = f"search for up to this long (default: one pass, of {DEFAULT_SECONDS:g} s at most)"
    add("--budget", metavar="SECONDS", type=float, help=budget)
    flags.add_range(parser)
    flags.add_precision(parser)
    flags.add_keep(parser)
    flags.add_dim(parser)
    add("--seed", metavar="N", type=int, help="for the search and for missing weights (default: 0)")
    flags.add_format(parser, "probe")


def run(args: Namespace) -> int:
    # A search is many small products. On a busy machine OpenBLAS's threads wait for each other at every one.
    # NumPy reads this as it loads, so the imports come after.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from nanlint_server.jobs.options import PROBE_OPTIONS
    from nanlint_server.jobs.probe.job import probe_source

    options = flags.options(args, PROBE_OPTIONS)
    source = flags.source(args.file)
    with ProgressBar() as progress:
        result = probe_source(source, options, progress=progress, survive_interrupt=True)
    for warning in result.warnings:
        complain(warning, "warning")
    result_writer("probe", args.format)(result, sys.stdout)
    return INTERRUPTED if result.ending == "interrupted" else int(bool(result.findings))
