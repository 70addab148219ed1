"""`nanlint check`: its flags. The linter is imported late, so that `--help` answers at once."""

import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nanlint_server.cli import flags
from nanlint_server.cli.messages import complain
from nanlint_server.errors import NanlintError
from nanlint_server.reports.registry import DIFF_FORMATS

if TYPE_CHECKING:
    from nanlint_server.cli.check_file import CheckRequest


_NEW_OBJECTS_PER_COLLECTION = 2_000_000


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file, a folder to search (default: .), or - for stdin")
    flags.add_format(parser, "check", "how findings are printed (default: text)")
    add("--select", action="append", default=[], metavar="R,R", help="report only these rules")
    add("--ignore", action="append", default=[], metavar="R,R", help="turn these rules off")
    add("--fail-on", choices=("error", "warning"), default="error", help="what exits with 1 (default: error)")
    add("--fix", action="store_true", help="apply the fixes that change no result")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff, also those that change results")
    add("--diff", action="store_true", help="print what --fix would change, and write nothing")
    add("--baseline", metavar="FILE", help="hide the findings that this file accepts")
    add("--update-baseline", action="store_true", help="write --baseline, accepting every present finding")
    add("--watch", action="store_true", help="check again whenever a file changes")
    flags.add_range(parser)
    flags.add_precision(parser)
    flags.add_keep(parser)
    flags.add_target(parser)
    flags.add_accumulate(parser)
    add(
        "--stdin-filename",
        metavar="PATH",
        help="where the text on stdin belongs: its name, settings, weights",
    )
    add("--jobs", metavar="N", help="processes to check with (default: one for each core)")


def run(args: Namespace) -> int:
    _check_combination(args)
    # Starting OpenBLAS's threads costs more than they save on the small tensors that are folded.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with _rare_collections():
        request = _request(args)
        request.baseline()  # a bad one is refused before any file is fixed
        if args.watch:
            from nanlint_server.cli.watch import watch

            return watch(request)
        from nanlint_server.cli.check_run import check_once
        from nanlint_server.cli.workers import cores

        return check_once(request, int(args.jobs) if args.jobs else cores())


def _check_combination(args: Namespace) -> None:
    reads_stdin = "-" in args.paths
    refusals = {
        "--watch needs files or folders, not stdin": args.watch and reads_stdin,
        "--format html prints one page, so it cannot --watch": args.watch and args.format == "html",
        "--stdin-filename needs `-` among the paths": args.stdin_filename and not reads_stdin,
        f"--diff prints a patch, so it cannot print --format {args.format}": args.diff
        and args.format not in DIFF_FORMATS,
        "--fix prints the fixed text of stdin, so `-` must be the only path": args.fix
        and not args.diff
        and reads_stdin
        and len(args.paths) > 1,
        f"--jobs takes a whole number above 0, not `{args.jobs}`": args.jobs is not None
        and not (flags.is_whole_number(args.jobs, most_digits=9) and int(args.jobs)),
        "a path is empty": "" in (*args.paths, args.baseline),
        "--update-baseline needs `--baseline FILE`, the file to write": args.update_baseline
        and not args.baseline,
        "--update-baseline would accept each new finding under --watch": args.update_baseline and args.watch,
        "--diff writes nothing, so it cannot --update-baseline": args.update_baseline and args.diff,
    }
    for message, applies in refusals.items():
        if applies:
            raise NanlintError(message)
    if args.unsafe_fixes and not (args.fix or args.diff):
        complain("--unsafe-fixes does nothing without --fix or --diff", "warning")
    if reads_stdin and sys.stdin.isatty():
        complain("reading the graph from the terminal; end it with Ctrl-D", "hint")


def _request(args: Namespace) -> "CheckRequest":
    from nanlint_server.cli.check_file import CheckRequest
    from nanlint_server.settings.model import Settings, from_caller

    stated = Settings(
        ranges=flags.ranges(args),
        precision=args.precision or "",
        keep=flags.keep(args),
        target=flags.target(args),
        accumulate=args.accumulate or "",
    )
    settings = from_caller({"--select": args.select, "--ignore": args.ignore}, stated)
    return CheckRequest(
        tuple(args.paths or ["."]),
        settings,
        args.format,
        args.fail_on,
        "diff" if args.diff else "fix" if args.fix else "",
        args.unsafe_fixes,
        args.stdin_filename,
        args.baseline,
        args.update_baseline,
    )


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Nearly all that a lint allocates lives until its end, so the collector would scan it for nothing."""
    usual = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.freeze()  # or the next allocation would start that scan
        gc.unfreeze()
        gc.set_threshold(*usual)
