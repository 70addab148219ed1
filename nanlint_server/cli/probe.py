"""`nanlint probe`."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

from nanlint_server.cli import flags
from nanlint_server.cli.failures import INTERRUPTED
from nanlint_server.cli.terminal import Paint, ProgressBar, columns, complain
from nanlint_server.jobs.probe.budget import DEFAULT_SECONDS

if TYPE_CHECKING:
    from nanlint_server.jobs.probe.result import Result

_IN_FULL = 10


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="the graph (- is stdin)")
    add("--inputs", metavar="F.npz", help="run on these inputs instead of searching")
    add("--witness", metavar="OUT.npz", help="write the input that shows the first finding")
    budget = f"search for up to this long (default: one pass, of {DEFAULT_SECONDS:g} s at most)"
    add("--budget", metavar="SECONDS", type=float, help=budget)
    flags.add_range(parser)
    flags.add_precision(parser)
    flags.add_dim(parser)
    add("--seed", metavar="N", type=int, help="for the search and for missing weights (default: 0)")
    add("--format", choices=("text", "json"), default="text")


def run(args: Namespace) -> int:
    # A search is many small products. On a busy machine OpenBLAS's threads wait for each other at every one.
    # NumPy reads this as it loads, so the imports come after.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from nanlint_server.engines.options import PROBE_OPTIONS
    from nanlint_server.jobs.probe.job import probe_source

    options = flags.options(args, PROBE_OPTIONS)
    source = flags.source(args.file)
    with ProgressBar() as progress:
        result = probe_source(source, options, progress=progress, survive_interrupt=True)
    for warning in result.warnings:
        complain(warning, "warning")
    if args.format == "json":
        print(json.dumps(result.json(), indent=2, allow_nan=False))
    else:
        _print(result)
    return INTERRUPTED if result.ending == "interrupted" else int(bool(result.findings))


def _print(result: "Result") -> None:
    from nanlint_server.cli.text_report import concise_line, render
    from nanlint_server.jobs.probe.text import ending_lines, witness_lines

    width = columns(sys.stdout)
    for finding, witness in zip(result.findings[:_IN_FULL], result.witnesses, strict=False):
        print(render(result.file, replace(result.report, findings=[finding]), fix_flags=False).rstrip("\n"))
        print(*(f"  {line}" for line in witness_lines(witness, width - 2)), "", sep="\n")
    for finding in result.findings[_IN_FULL:]:
        print(concise_line(result.file, result.report, finding, sys.stdout))
    summary, *rest = ending_lines(result, width)
    print(Paint()(summary, "bold"), *rest, sep="\n")
