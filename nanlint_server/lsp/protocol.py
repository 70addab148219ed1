"""pygls's protocol, changed so that every request gets an answer and large ones cost little."""

import json
import logging
from typing import Any

from lsprotocol import types
from pygls.protocol import LanguageServerProtocol

from nanlint_server.lsp.json_templates import JsonText
from nanlint_server.lsp.open_enums import ENUMS, member
from nanlint_server.lsp.text import Json

_log = logging.getLogger("nanlint")

# pygls's own handlers for these split lines wrongly, leak on each edit, or cannot be cancelled.
_REPLACED = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.WORKSPACE_EXECUTE_COMMAND,
    types.WINDOW_WORK_DONE_PROGRESS_CANCEL,
)


class Protocol(LanguageServerProtocol):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        for method in _REPLACED:
            del self.fm.builtin_features[method]
        for kind in ENUMS:
            self._converter.register_structure_hook(kind, member)
        self.exited = False

    @property
    def exit_status(self) -> int:
        return 0 if self._shutdown else 1

    def receive(self, body: bytearray) -> bool:
        """Handles one message, however malformed. Says whether it was a request."""
        try:
            message = json.loads(body.decode(errors="surrogateescape"))
        except (ValueError, RecursionError) as error:
            self._refuse(None, types.ErrorCodes.ParseError, f"the message is not JSON: {error}")
            return False
        if not isinstance(message, dict):
            message = {}
        identity, method = message.get("id"), message.get("method")
        if type(identity) not in (int, str):
            identity = None
        if method is None and ("result" in message or "error" in message):
            if identity is not None:
                self._answered(identity, message)
        elif not isinstance(method, str) or message.get("jsonrpc") != self.VERSION:
            self._refuse(identity, types.ErrorCodes.InvalidRequest, "this is not a JSON-RPC 2.0 call")
        elif method == types.EXIT:
            self.exited = True
        elif refusal := self._dispatch(identity, method, message.get("params")):
            if "id" in message:
                self._refuse(identity, *refusal)
            elif refusal[0] == types.ErrorCodes.InvalidParams:
                _log.warning("%s", refusal[1])
        return identity is not None

    def _dispatch(self, identity: Any, method: str, params: object) -> tuple[int, str] | None:
        """Hands a call to its handler, or gives the code and the reason of a refusal."""
        started = self._workspace is not None
        if not started and method != types.INITIALIZE:
            return types.ErrorCodes.ServerNotInitialized, "`initialize` must come first"
        if self._shutdown or (started and method == types.INITIALIZE):
            return types.ErrorCodes.InvalidRequest, f"it is too late for `{method}`"
        if method not in (*self.fm.features, *self.fm.builtin_features, types.CANCEL_REQUEST):
            return types.ErrorCodes.MethodNotFound, f"unknown method `{method}`"
        if (self.get_result_type(method) is None) != (identity is None):
            return types.ErrorCodes.InvalidRequest, f"the `id` does not suit `{method}`"
        call = {
            "id": identity,
            "method": method,
            "params": None if method == types.SHUTDOWN else params or {},
        }
        try:
            typed = self._converter.structure(call, self.get_message_type(method))  # type: ignore[arg-type]
        except Exception:
            return types.ErrorCodes.InvalidParams, f"the parameters do not fit `{method}`"
        self.handle_message(typed)
        return None

    def _answered(self, identity: int | str, response: Json) -> None:
        # The table also holds the editor's requests, which an answer must not end.
        if self._result_types.pop(identity, None):
            refusal = types.ResponseError(types.LSPErrorCodes.RequestFailed, "the editor refused")
            error = None if response.get("error") is None else refusal
            self._handle_response(identity, response.get("result"), error)

    def _refuse(self, identity: Any, code: int, reason: str) -> None:
        self._send_response(identity, error=types.ResponseError(code, reason))

    def _send_response(
        self, msg_id: Any, result: Any = None, error: types.ResponseError | None = None
    ) -> None:
        # Results are plain JSON already. pygls would walk them again in Python.
        key, value = ("result", result) if error is None else ("error", error)
        if not isinstance(value, JsonText):
            value = json.dumps(value, ensure_ascii=False, default=self._converter.unstructure)
        self.send_json(f'{{"jsonrpc":"2.0","id":{json.dumps(msg_id)},"{key}":{value}}}')

    def send_json(self, message: str) -> None:
        # A lone surrogate becomes `?`: Neovim drops a message that escapes one.
        if self.writer:
            self.writer.write(message.encode(errors="replace"))
