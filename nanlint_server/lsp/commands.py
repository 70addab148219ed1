"""The server's side of its commands: which jobs run, which wait and which end, and what is shown of them."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from lsprotocol import types

from nanlint_server.engines.worker import Worker
from nanlint_server.errors import NanlintError
from nanlint_server.jobs.progress import Progress
from nanlint_server.lsp.document import Document
from nanlint_server.lsp.job_options import COMMANDS, job_for
from nanlint_server.lsp.job_process import HALVE, PROBE, Job, JobOutcome, job_name, run_job
from nanlint_server.lsp.job_progress import JobProgress, Token
from nanlint_server.lsp.markup import notice
from nanlint_server.lsp.session import Session
from nanlint_server.settings.values import one_of

# Each child may hold a whole model. With two, a long probe does not hold up a picture.
_CHILDREN = min(max((os.cpu_count() or 1) // 2, 2), 4)


class Purpose(NamedTuple):
    """A job replaces the older one of the same purpose."""

    uri: str
    command: str
    output: str  # the file that it writes, if any
    is_on_save: bool


class Started(NamedTuple):
    purpose: Purpose
    token: Token


class Commands:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._jobs: dict[asyncio.Task[Any], Started] = {}
        self._on_save: dict[str, asyncio.Task[Any]] = {}
        self._places = asyncio.Semaphore(_CHILDREN)

    async def execute(self, command: str, arguments: Sequence[Any], token: Token | None) -> Mapping[str, Any]:
        one_of(command, COMMANDS, "command")
        document = self._session.document_of(command, arguments)
        if command == PROBE:
            self.drop_probe(document.uri)
        outcome = await self._run(command, document, arguments[1] if arguments[1:] else None, token)
        # A client that shows the page shows the verdict, and a pop-up would outlive it.
        if outcome.summary and "page" not in outcome.json:
            kind = types.MessageType.Info if outcome.passed else types.MessageType.Warning
            self._session.tell(outcome.summary, kind)
        return outcome.json

    def cancel(self, token: Token) -> None:
        self._stop(lambda job: job.token == token)

    def close(self, uri: str) -> None:
        """Ends a document's jobs."""
        self.drop_probe(uri)
        for purpose, _ in self._stop(lambda job: job.purpose.uri == uri):
            if purpose.command == HALVE and purpose.output:
                message = f"Writing {purpose.output} was stopped, because its graph was closed"
                self._session.tell(message, types.MessageType.Warning)

    def shut_down(self) -> None:
        for uri in list(self._on_save):
            self.drop_probe(uri)
        self._stop(lambda _: True)

    def probe_saved(self, document: Document) -> None:
        """Its findings are shown as diagnostics, and nothing pops up."""

        async def probe() -> None:
            # Saving a binary rewrites its weights. If that were noticed later, it would drop the findings.
            await document.settled()
            self._session.refresh()
            try:
                await self._run(PROBE, document, None, None, is_on_save=True)
            except NanlintError as error:
                message = notice(f"probe on save: {error}")
                self._session.window_log_message(types.LogMessageParams(types.MessageType.Warning, message))

        self.drop_probe(document.uri)
        self._on_save[document.uri] = asyncio.create_task(probe())

    def drop_probe(self, uri: str) -> None:
        if task := self._on_save.pop(uri, None):
            task.cancel()

    def _stop(self, is_meant: Callable[[Started], bool]) -> list[Started]:
        meant = {task: job for task, job in self._jobs.items() if is_meant(job) and not task.cancelling()}
        for task in meant:
            task.cancel()
        return list(meant.values())

    async def _run(
        self, command: str, document: Document, given: object, token: Token | None, is_on_save: bool = False
    ) -> JobOutcome:
        defaults = self._session.preferences.server.get(f"{job_name(command)}Options", {})
        job = job_for(command, document, defaults, given)
        show = document.results.expect(command, job.other_files)
        output = job.file if command == HALVE else job.options.witness
        purpose = Purpose(document.uri, command, os.path.realpath(output) if output else "", is_on_save)
        self._stop(lambda older: older.purpose == purpose)
        task = asyncio.current_task()
        assert task
        title = f"nanlint {job_name(command)}: {os.path.basename(job.name)}"
        with closing(JobProgress(self._session, title, token)) as progress:
            self._jobs[task] = Started(purpose, progress.token)
            try:
                if self._places.locked():
                    progress.report(0, 1, "waiting for another job to end")
                async with self._places:
                    outcome = await _in_child(job, progress.report)
            finally:
                del self._jobs[task]
        show(outcome.findings)
        return outcome


async def _in_child(job: Job, progress: Progress) -> JobOutcome:
    try:
        worker = Worker(stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    except OSError as error:
        raise NanlintError(f"cannot start a process for the job: {error.strerror}") from None
    loop = asyncio.get_running_loop()

    def report(*state: Any) -> None:
        loop.call_soon_threadsafe(progress, *state)

    progress(0, 1, "starting")
    # A thread of its own, since jobs that wait in the loop's few would hold up the next.
    with closing(worker), ThreadPoolExecutor(1) as thread:
        running = loop.run_in_executor(thread, partial(worker.run, run_job, job, progress=report))
        try:
            return await asyncio.shield(running)
        finally:
            worker.kill()
            with suppress(NanlintError):
                await running
