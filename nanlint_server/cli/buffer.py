"""`nanlint buffer`: how an editor's client opens a binary as text, and saves it."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from nanlint_server.advice import for_editor
from nanlint_server.cli.messages import complain
from nanlint_server.formats.buffers import ChangedOnDisk, open_buffer, save_buffer, stamp_of

_VERSION = 1
_CHANGED_ON_DISK = 3


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("open", "save"), help="`save` reads the text from standard input")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument(
        "--origin", type=Path, metavar="F", help="the file that the text came from, if not FILE"
    )
    parser.add_argument("--stamp", help="exit with status 3 if FILE no longer has this stamp")


@for_editor()
def run(args: Namespace) -> int:
    if args.action == "open":
        answer = open_buffer(args.file)._asdict()
    else:
        text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
        try:
            warnings = save_buffer(text, args.file, args.origin or args.file, args.stamp)
        except ChangedOnDisk as error:
            complain(str(error))
            return _CHANGED_ON_DISK
        answer = {"stamp": stamp_of(args.file), "warnings": warnings}
    print(json.dumps({"version": _VERSION, **answer}))
    return 0
