"""Starts the server on standard input and output, and handles the editor's notifications."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from nanlint_server.advice import for_editor
from nanlint_server.lsp.action_commands import ACTION_COMMANDS, run_action
from nanlint_server.lsp.commands import Commands
from nanlint_server.lsp.editor_process import is_running
from nanlint_server.lsp.fix_on_save import after_save
from nanlint_server.lsp.framing import MessageSplitter, MessageWriter, take_stdout
from nanlint_server.lsp.job_options import COMMANDS
from nanlint_server.lsp.preferences import layered, read_preferences, section_of
from nanlint_server.lsp.requests import Requests, answer
from nanlint_server.lsp.session import Session

# How long the analysis thread may keep the loop from reading an edit. Python's default is 5 ms.
_SWITCH_SECONDS = 0.001
_POLL_SECONDS = 1.0


def serve() -> int:
    """Returns the protocol's exit status."""
    logging.basicConfig(format="nanlint: %(message)s")
    # It logs each refused request with a traceback.
    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    sys.setswitchinterval(_SWITCH_SECONDS)
    session = Session()
    session.protocol.set_writer(MessageWriter(take_stdout()), include_headers=False)
    commands = Commands(session)
    Requests(session).register()
    _register_settings(session)
    _register_documents(session, commands)
    _register_commands(session, commands)
    session.analysis_thread.start()
    # On the way out this cancels every task, and a cancelled command ends its child.
    with for_editor():
        asyncio.run(_listen(session))
    return session.protocol.exit_status


async def _listen(session: Session) -> None:
    loop = asyncio.get_running_loop()
    arrivals: asyncio.Queue[list[bytearray] | None] = asyncio.Queue()

    def read() -> None:
        splitter = MessageSplitter()
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError):
                while chunk := os.read(0, 2**16):
                    if bodies := splitter.feed(chunk):
                        loop.call_soon_threadsafe(arrivals.put_nowait, bodies)
            loop.call_soon_threadsafe(arrivals.put_nowait, None)

    if sys.platform != "win32":
        loop.add_signal_handler(signal.SIGTERM, arrivals.put_nowait, None)
    threading.Thread(target=read, name="input", daemon=True).start()
    session.keep(asyncio.create_task(session.watch_files()))
    session.keep(asyncio.create_task(_watch_editor(session, lambda: arrivals.put_nowait(None))))
    while bodies := await arrivals.get():
        for body in bodies:
            if session.protocol.receive(body):
                # A request must see the text as it was before the next edit.
                await asyncio.sleep(0)
            if session.protocol.exited:
                return


async def _watch_editor(session: Session, leave: Callable[[], None]) -> None:
    """An editor that crashes may leave the pipe open, in the hands of another of its children."""
    while session.editor_pid is None or is_running(session.editor_pid):
        await asyncio.sleep(_POLL_SECONDS)
    leave()


def _register_settings(session: Session) -> None:
    first: object = None  # what came with `initialize`
    changes = 0

    @session.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        nonlocal first
        first = section_of(params.initialization_options) or params.initialization_options
        session.prefer(read_preferences(first))
        if not session.supports("text_document.code_action.code_action_literal_support"):
            # The protocol then allows only a plain `true`.
            del session.protocol.fm.feature_options[types.TEXT_DOCUMENT_CODE_ACTION]
        # A server in a container never sees the editor's process.
        if params.process_id is not None and is_running(params.process_id):
            session.editor_pid = params.process_id

    async def pull(beneath: object, asked_after: int) -> None:
        wanted = types.ConfigurationParams([types.ConfigurationItem(section="nanlint")])
        with suppress(JsonRpcException):
            sections = await session.workspace_configuration_async(wanted)
            section = sections[0] if isinstance(sections, list) and sections else None
            if section is not None and asked_after == changes:
                session.prefer(read_preferences(layered(beneath, section)))

    def ask_for_settings(beneath: object = None) -> None:
        if session.supports("workspace.configuration"):
            session.keep(asyncio.create_task(pull(beneath, changes)))

    @session.feature(types.INITIALIZED)
    def initialized(_: types.InitializedParams) -> None:
        ask_for_settings(first)

    @session.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def settings_changed(params: types.DidChangeConfigurationParams) -> None:
        nonlocal changes
        changes += 1
        if (section := section_of(params.settings)) is not None:
            session.prefer(read_preferences(section))
        else:
            ask_for_settings()

    @session.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def files_changed(_: types.DidChangeWatchedFilesParams) -> None:
        session.refresh()


def _register_documents(session: Session, commands: Commands) -> None:
    @session.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
        commands.close(params.text_document.uri)
        session.open(params.text_document)

    @session.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: types.DidChangeTextDocumentParams) -> None:
        if document := session.documents.get(params.text_document.uri):
            document.change(params.text_document.version, params.content_changes)
            commands.drop_probe(document.uri)

    @session.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        session.refresh()
        document = session.documents.get(params.text_document.uri)
        if document:
            after_save(session, document)
            if session.preferences.server["probeOnSave"]:
                commands.probe_saved(document)

    @session.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        commands.close(params.text_document.uri)
        session.close(params.text_document.uri)


def _register_commands(session: Session, commands: Commands) -> None:
    async def execute(params: types.ExecuteCommandParams) -> object:
        if params.command in ACTION_COMMANDS:
            await run_action(session, params.command, params.arguments or ())
            return None
        return await commands.execute(params.command, params.arguments or (), params.work_done_token)

    answer(session, types.WORKSPACE_EXECUTE_COMMAND, execute)
    for name in (*COMMANDS, *ACTION_COMMANDS):
        session.command(name)(execute)  # only so that pygls announces it

    @session.feature(types.WINDOW_WORK_DONE_PROGRESS_CANCEL)
    def cancelled(params: types.WorkDoneProgressCancelParams) -> None:
        commands.cancel(params.token)

    @session.feature(types.SHUTDOWN)
    def shut_down(_: None) -> None:
        commands.shut_down()
