"""Starts the server on standard input and output, and handles the editor's notifications."""

import asyncio
import logging
import os
import signal
import sys
import threading
from contextlib import suppress

from lsprotocol import types

from nanlint_server.lsp.commands import COMMANDS, Commands
from nanlint_server.lsp.framing import MessageSplitter, MessageWriter, take_stdout
from nanlint_server.lsp.preferences import read_preferences, section_of
from nanlint_server.lsp.requests import Requests, answer
from nanlint_server.lsp.session import Session

# How long the analysis thread may keep the loop from reading an edit. Python's default is 5 ms.
_SWITCH_SECONDS = 0.001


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
    asyncio.run(_listen(session))
    return session.protocol.exit_status


async def _listen(session: Session) -> None:
    loop = asyncio.get_running_loop()
    arrivals: asyncio.Queue[list[bytes] | None] = asyncio.Queue()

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
    while bodies := await arrivals.get():
        for body in bodies:
            if session.protocol.receive(body):
                # A request must see the text as it was before the next edit.
                await asyncio.sleep(0)
            if session.protocol.exited:
                return


def _register_settings(session: Session) -> None:
    @session.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        given = params.initialization_options
        session.prefer(read_preferences(section_of(given) or given))

    async def ask_for_settings() -> None:
        wanted = types.ConfigurationParams([types.ConfigurationItem(section="nanlint")])
        sections = await session.workspace_configuration_async(wanted)
        if isinstance(sections, list) and sections and sections[0] is not None:
            session.prefer(read_preferences(sections[0]))

    @session.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def settings_changed(params: types.DidChangeConfigurationParams) -> None:
        if (section := section_of(params.settings)) is not None:
            session.prefer(read_preferences(section))
        elif session.supports("workspace.configuration"):
            session.keep(asyncio.create_task(ask_for_settings()))

    @session.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def files_changed(_: object) -> None:
        session.refresh()


def _register_documents(session: Session, commands: Commands) -> None:
    @session.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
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
        if document and session.preferences.server["probeOnSave"]:
            commands.probe_saved(document)

    @session.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        commands.drop_probe(params.text_document.uri)
        session.close(params.text_document.uri)


def _register_commands(session: Session, commands: Commands) -> None:
    async def execute(params: types.ExecuteCommandParams) -> object:
        return await commands.execute(params.command, params.arguments or (), params.work_done_token)

    answer(session, types.WORKSPACE_EXECUTE_COMMAND, execute)
    for name in COMMANDS:
        session.command(name)(execute)  # only so that pygls announces it

    @session.feature(types.WINDOW_WORK_DONE_PROGRESS_CANCEL)
    def cancelled(params: types.WorkDoneProgressCancelParams) -> None:
        commands.cancel(params.token)
