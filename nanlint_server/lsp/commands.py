"""The server's side of parity, probe and halve: arguments, the child process, progress and results."""

import asyncio
import os
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lsprotocol import types

from nanlint_server.engines.worker import Worker
from nanlint_server.errors import NanlintError
from nanlint_server.jobs.options import (
    HALVE_OPTIONS,
    PARITY_OPTIONS,
    PROBE_OPTIONS,
    option_name,
    read_options,
)
from nanlint_server.jobs.progress import Progress
from nanlint_server.lsp.document import Document
from nanlint_server.lsp.job_process import HALVE, PARITY, PROBE, Job, JobOutcome, run_job
from nanlint_server.lsp.markup import notice
from nanlint_server.lsp.session import Session
from nanlint_server.lsp.uris import path_of
from nanlint_server.settings.values import is_unset, one_of

COMMANDS = {PARITY: (*PARITY_OPTIONS, "other"), PROBE: PROBE_OPTIONS, HALVE: (*HALVE_OPTIONS, "output")}
Token = int | str


class Commands:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_token: dict[Token, asyncio.Task[Any]] = {}
        self._on_save: dict[str, asyncio.Task[Any]] = {}

    async def execute(self, command: str, arguments: Sequence[Any], token: Token | None) -> Mapping[str, Any]:
        one_of(command, COMMANDS, "command")
        if not 1 <= len(arguments) <= 2 or not isinstance(arguments[0], str):
            raise NanlintError(f"`{command}` takes a document's URI, then an optional object of options")
        document = self._session.documents.get(arguments[0])
        if not document:
            raise NanlintError(f"{arguments[0]} is not open")
        outcome = await self._run(command, document, arguments[1] if arguments[1:] else None, token)
        self._session.tell(
            outcome.summary, types.MessageType.Info if outcome.passed else types.MessageType.Warning
        )
        return outcome.json

    def cancel(self, token: Token) -> None:
        if task := self._by_token.get(token):
            task.cancel()

    def probe_saved(self, document: Document) -> None:
        """Its findings are shown as diagnostics, and nothing pops up."""

        async def probe() -> None:
            try:
                await self._run(PROBE, document, None, None)
            except NanlintError as error:
                message = notice(f"probe on save: {error}")
                self._session.window_log_message(types.LogMessageParams(types.MessageType.Warning, message))

        self.drop_probe(document.uri)
        self._on_save[document.uri] = asyncio.create_task(probe())

    def drop_probe(self, uri: str) -> None:
        if task := self._on_save.pop(uri, None):
            task.cancel()

    async def _run(self, command: str, document: Document, given: object, token: Token | None) -> JobOutcome:
        name, text = command.removeprefix("nanlint."), document.text
        job = _job(command, document, self._session.preferences.server[f"{name}Options"], given)
        if token is None and self._session.supports("window.work_done_progress"):
            token = str(uuid.uuid4())
            # An editor that is slow to agree must not hold the job up.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._session.work_done_progress.create_async(token), 2)
            self._session.work_done_progress.tokens.pop(token, None)
        with self._progress(token, f"nanlint {name}") as progress:
            outcome = await _in_child(job, progress)
        document.show_results(command, text, outcome.findings)
        return outcome

    @contextmanager
    def _progress(self, token: Token | None, title: str) -> Iterator[Progress]:
        def send(value: object) -> None:
            if token is not None:
                self._session.progress(types.ProgressParams(token, value))

        def report(done: int, total: int, label: str) -> None:
            percentage = min(100 * done // total, 100) if total else None
            send(types.WorkDoneProgressReport(cancellable=True, message=notice(label), percentage=percentage))

        if token is not None and (task := asyncio.current_task()):
            self._by_token[token] = task
        send(types.WorkDoneProgressBegin(title=title, cancellable=True, percentage=0))
        try:
            yield report
        finally:
            self._by_token = {each: task for each, task in self._by_token.items() if each != token}
            send(types.WorkDoneProgressEnd())


def _job(command: str, document: Document, defaults: Mapping[str, Any], given: object) -> Job:
    if not is_unset(given) and not isinstance(given, Mapping):
        raise NanlintError("the options must be an object of names and values")
    named = {**defaults, **(given if isinstance(given, Mapping) else {})}
    options = {option_name(name, COMMANDS[command]): value for name, value in named.items()}
    file = _target(options.pop("output", None), document) or _named_file(
        "other", options.pop("other", None), document
    )
    for name in ("inputs", "witness"):
        if isinstance(options.get(name), str):
            options[name] = _file(options[name], document)
    if isinstance(options.get("inputs"), list):
        options["inputs"] = [
            _file(each, document) if isinstance(each, str) else each for each in options["inputs"]
        ]
    checked = read_options(options, COMMANDS[command])
    return Job(
        command, document.text.string, document.path, document.syntax.name, document.settings, checked, file
    )


def _named_file(option: str, name: object, document: Document) -> Path | None:
    if name is not None and (not isinstance(name, str) or "\0" in name):
        raise NanlintError(f"`{option}` must be a file's path or URI")
    return None if name is None else _file(name, document)


def _target(name: object, document: Document) -> Path | None:
    """An empty name asks for the plan alone, whatever the default is. Not every editor can send a null."""
    target = None if name == "" else _named_file("output", name, document)
    # The job cannot tell for a document that was never saved.
    if target and document.path and os.path.realpath(target) == os.path.realpath(document.path):
        raise NanlintError(f"{target} is the input; give the output another name")
    return target


def _file(name: str, document: Document) -> Path:
    """A URI, or a path that counts from the document's folder."""
    return path_of(name) or (document.path.parent if document.path else Path()) / name


async def _in_child(job: Job, progress: Progress) -> JobOutcome:
    try:
        worker = Worker(stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    except OSError as error:
        raise NanlintError(f"cannot start a process for the job: {error.strerror}") from None
    loop = asyncio.get_running_loop()

    def report(*state: Any) -> None:
        loop.call_soon_threadsafe(progress, *state)

    # A thread of its own, since jobs that wait in the loop's few would hold up the next.
    with closing(worker), ThreadPoolExecutor(1) as thread:
        running = loop.run_in_executor(thread, partial(worker.run, run_job, job, progress=report))
        try:
            return await asyncio.shield(running)
        finally:
            worker.kill()
            # After a cancel too, so that no report follows the end of the progress.
            with suppress(NanlintError):
                await running
