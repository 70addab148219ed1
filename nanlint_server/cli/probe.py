"""`nanlint probe`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Literal

from nanlint_server.cli import flags
from nanlint_server.cli.failures import INTERRUPTED
from nanlint_server.cli.messages import complain
from nanlint_server.cli.progress import progress_bar
from nanlint_server.errors import NanlintError
from nanlint_server.jobs.probe.budget import DEFAULT_SECONDS
from nanlint_server.reports.registry import result_writer

if TYPE_CHECKING:
    from nanlint_server.formats.files import SourceFile
    from nanlint_server.jobs.options import JobOptions
    from nanlint_server.jobs.probe.result import ProbeResult


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="the graph (- is stdin)")
    flags.add_inputs(parser, "run on these inputs instead of searching")
    add("--witness", metavar="OUT.npz", help="write the input that shows the first finding")
    budget = f"search for up to this long (default: one pass, of {DEFAULT_SECONDS:g} s at most)"
    add("--budget", metavar="SECONDS", type=float, help=budget)
    add("--fix", action="store_true", help="apply the fixes that work on the witness, and probe again")
    add("--diff", action="store_true", help="print what --fix would change, and write nothing")
    flags.add_range(parser)
    flags.add_precision(parser)
    flags.add_keep(parser)
    flags.add_target(parser)
    flags.add_accumulate(parser)
    flags.add_dim(parser)
    add("--seed", metavar="N", type=int, help="for the search and for missing weights (default: 0)")
    flags.add_format(parser, "probe")


def run(args: Namespace) -> int:
    # A search is many small products. On a busy machine OpenBLAS's threads wait for each other at every one.
    # NumPy reads this as it loads, so the imports come after.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from nanlint_server.jobs.options import PROBE_OPTIONS
    from nanlint_server.jobs.probe.job import probe_source

    if args.diff and args.format != "text":
        raise NanlintError(f"--diff prints a patch, so it cannot print --format {args.format}")
    options = flags.options(args, PROBE_OPTIONS)
    source, stream = flags.source(args.file, args.fix), sys.stdout
    if args.fix or args.diff:
        result = _fix(source, options, "diff" if args.diff else "fix")
        stream = sys.stderr if args.diff or source.path is None else stream
    else:
        with progress_bar() as progress:
            result = probe_source(source, options, progress=progress, survive_interrupt=True)
    for warning in result.warnings:
        complain(warning, "warning")
    result_writer("probe", args.format)(result, stream)
    if result.ending == "interrupted":
        return INTERRUPTED
    return int(bool(result.findings or (args.diff and result.applied)))


def _fix(source: "SourceFile", options: "JobOptions", fixing: Literal["fix", "diff"]) -> "ProbeResult":
    from nanlint_server.cli.fixed_text import deliver, write_output
    from nanlint_server.jobs.probe.mending import mend

    with progress_bar() as progress:
        fixed, result = mend(source, options, progress)
    write_output(deliver(source, fixed, fixing, is_stdin=source.path is None))
    result.fixing = fixing
    return result
