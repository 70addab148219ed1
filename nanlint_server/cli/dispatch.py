"""Chooses the command, and turns however it ends into an exit status and at most one line."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from nanlint_server import __version__
from nanlint_server.cli.failures import BROKEN_PIPE, INTERRUPTED, describe
from nanlint_server.cli.interrupts import keeping_interrupts
from nanlint_server.cli.messages import complain
from nanlint_server.errors import NanlintError

COMMANDS = {
    "check": "lint graphs: NaN, Inf, broadcasts and structure",
    "parity": "run two graphs, or one in two ways, and blame the op that spoils the output",
    "probe": "search for an input that makes an output NaN or Inf",
    "halve": "write a half-precision model that is proven not to overflow",
    "convert": "convert between .onnx and ONNX text",
    "buffer": "open a .onnx as text and save it again, for an editor's client",
    "explain": "describe a rule, or list them all",
}

# These may call onnxruntime, whose crash would otherwise be nanlint's.
_RUN_GRAPHS = ("parity", "probe", "halve")

_STATUSES = "exit status: 0 clean, 1 findings or failed parity, 2 the job could not be done"


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # A child could not use streams that were redirected inside this process.
    is_redirected = (sys.stdin, sys.stdout, sys.stderr) != (sys.__stdin__, sys.__stdout__, sys.__stderr__)
    needs_worker = bool(words) and words[0] in _RUN_GRAPHS and not is_redirected
    if argv is None:
        # Python's last collection would free a large analysis piece by piece, just before the system does.
        atexit.register(gc.freeze)
    return _status(_in_worker if needs_worker else _dispatch, words)


def _status(run: Callable[[list[str]], int], argv: list[str]) -> int:
    _prepare_streams()
    try:
        try:
            with keeping_interrupts():
                return run(argv)
        finally:
            sys.stdout.flush()
    except SystemExit as leaving:  # --help and --version
        return int(leaving.code or 0)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        return BROKEN_PIPE
    except Exception as error:
        return _fail(describe(error))


def _in_worker(argv: list[str]) -> int:
    """The worker shares this process's streams, and reports all but its own death."""
    from nanlint_server.engines.worker import Worker, WorkerDied

    sys.stdout.flush()
    try:
        worker = Worker(foreground=True)
    except OSError:  # a sandbox that allows no more processes
        return _dispatch(argv)
    with closing(worker):
        try:
            return worker.run(_status, _dispatch, argv)
        except WorkerDied:
            from nanlint_server.cli.progress import erase_bar

            erase_bar()
            raise


def _dispatch(argv: list[str]) -> int:
    if argv and argv[0] in COMMANDS:
        # Only this command's module is imported, and its files may come between its flags.
        command = import_module(f"nanlint_server.cli.{argv[0]}")
        parser = _Parser(prog=f"nanlint {argv[0]}", description=COMMANDS[argv[0]], epilog=_STATUSES)
        command.add_arguments(parser)
        status: int = command.run(parser.read(argv[1:]))
        return status
    parser = _top_parser()
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    if os.path.exists(argv[0]):
        raise NanlintError(f"`{argv[0]}` is not a command; to lint it, run `nanlint check {argv[0]}`")
    if not argv[0].startswith("-"):
        parser.chosen("command", list(COMMANDS), argv[0])
    if not parser.parse_args(argv).stdio:
        parser.error("expected a command")
    from nanlint_server.lsp.server import serve

    return serve()


def _top_parser() -> "_Parser":
    parser = _Parser(
        prog="nanlint",
        description="Find NaN, Inf and broadcast faults in ONNX and RLX graphs.",
        epilog=_STATUSES,
    )
    parser.add_argument("--version", "-V", action="version", version=f"nanlint {__version__}")
    parser.add_argument("--stdio", action="store_true", help="run the language server on stdin and stdout")
    # Clients built on vscode-languageclient may add this. The same id comes with `initialize`.
    parser.add_argument("--clientProcessId", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


class _Parser(argparse.ArgumentParser):
    """Refuses in one line, with the nearest valid flag or value."""

    def __init__(self, **options: Any) -> None:
        self._flags: list[str] = []
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self._flags += [name for name in names if name.startswith("-")]
        if "choices" in options:
            what = f"{names[0]} value" if names[0].startswith("-") else names[0]
            options["type"] = partial(self.chosen, what, list(options["choices"]))
        return super().add_argument(*names, **options)

    def read(self, argv: list[str]) -> argparse.Namespace:
        # The intermixed parser forgets `--`, after which a file's name may start with a dash.
        parse = self.parse_known_args if "--" in argv else self.parse_known_intermixed_args
        args, unknown = parse(argv)
        for word in unknown:
            if not word.startswith("-"):
                self.error(f"unexpected argument `{word}`")
            flag = word.partition("=")[0]
            self.error(f"unknown flag `{flag}`{_suggestion(flag, self._flags)}")
        return args

    def chosen(self, what: str, choices: list[str], word: str) -> str:
        if word not in choices:
            self.error(f"unknown {what} `{word}`{_suggestion(word, choices)}")
        return word

    def error(self, message: str) -> NoReturn:
        raise NanlintError(f"{message} (see `{self.prog} --help`)")


def _suggestion(word: str, choices: list[str]) -> str:
    from nanlint_server.settings.values import suggestion

    return suggestion(word, choices)


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        elif name != "stdin" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _fail(message: str, status: int = 2) -> int:
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    with suppress(OSError):
        complain(message)
    return status


def _discard_output() -> None:
    """Python flushes again as it exits, and would print that failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
