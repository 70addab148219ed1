"""A small editor that drives the real server over stdio. It shares no code with the server."""

import copy
import json
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

SERVER = [sys.executable, "-m", "nanlint_server", "--stdio"]
TIMEOUT = 120
_MARKUP = ["markdown", "plaintext"]
# What VS Code asks for, as far as it concerns this server. `{}` is an editor that asks for nothing.
CAPABILITIES = {
    "window": {"workDoneProgress": True, "showDocument": {"support": True}},
    "workspace": {
        "applyEdit": True,
        "configuration": True,
        "workspaceEdit": {"documentChanges": True},
        "codeLens": {"refreshSupport": True},
        "inlayHint": {"refreshSupport": True},
    },
    "textDocument": {
        "synchronization": {"willSave": True, "willSaveWaitUntil": True, "didSave": True},
        "publishDiagnostics": {
            "relatedInformation": True,
            "versionSupport": True,  # VS Code does without; a test needs it to wait for the right ones
            "tagSupport": {"valueSet": [1, 2]},
            "codeDescriptionSupport": True,
            "dataSupport": True,
        },
        "hover": {"contentFormat": _MARKUP},
        "completion": {
            "contextSupport": True,
            "completionItem": {
                "snippetSupport": True,
                "documentationFormat": _MARKUP,
                "labelDetailsSupport": True,
                "resolveSupport": {"properties": ["documentation", "detail", "additionalTextEdits"]},
            },
            "completionItemKind": {"valueSet": list(range(1, 26))},
        },
        "signatureHelp": {
            "signatureInformation": {
                "documentationFormat": _MARKUP,
                "parameterInformation": {"labelOffsetSupport": True},
                "activeParameterSupport": True,
            }
        },
        "codeAction": {
            "isPreferredSupport": True,
            "disabledSupport": True,
            "dataSupport": True,
            "resolveSupport": {"properties": ["edit", "command"]},
            "codeActionLiteralSupport": {
                "codeActionKind": {"valueSet": ["", "quickfix", "refactor", "source"]}
            },
        },
        "documentSymbol": {
            "hierarchicalDocumentSymbolSupport": True,
            "symbolKind": {"valueSet": list(range(1, 27))},
        },
        "foldingRange": {
            "rangeLimit": 5000,
            "lineFoldingOnly": True,
            "foldingRangeKind": {"valueSet": ["comment", "imports", "region"]},
        },
        "rename": {"prepareSupport": True},
    },
}

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def capabilities_with(changes):
    """VS Code's, changed by dotted path. None takes one out: `{"textDocument.hover": None}`."""
    changed = copy.deepcopy(CAPABILITIES)
    for path, value in changes.items():
        *parents, name = path.split(".")
        table = changed
        for parent in parents:
            table = table.setdefault(parent, {})
        table[name] = value
        if value is None:
            del table[name]
    return changed


class ServerError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


class Client:
    def __init__(
        self, settings=None, encoding="utf-16", capabilities=CAPABILITIES, start=True, command=SERVER
    ):
        self.encoding = encoding
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log
        )
        self.unread = []  # messages that nothing has waited for yet
        self.configuration = None  # the answer to workspace/configuration
        self.replies = {}  # by method, in place of the usual: {"error": ...}, or None for no answer
        self._arrivals = queue.SimpleQueue()
        self._last_id = 0
        threading.Thread(target=self._read, daemon=True).start()
        if start:
            capabilities = {**capabilities, "general": {"positionEncodings": [encoding]}}
            params = {"processId": None, "capabilities": capabilities, "initializationOptions": settings}
            self.capabilities = self.request("initialize", params)["capabilities"]
            self.notify("initialized", {})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.process.stdin.close()
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            self.log.close()

    def _read(self):
        with self.process.stdout as stream:
            while header := stream.readline():
                while stream.readline().strip():
                    pass
                body = stream.read(int(header.removeprefix(b"Content-Length:")))
                self._arrivals.put((time.perf_counter(), body))
        self._arrivals.put(None)

    def errors(self):
        """What the server wrote to standard error."""
        self.log.seek(0)
        return self.log.read().decode(errors="replace")

    def write(self, data):
        self.sent_at = time.perf_counter()
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, *messages):
        bodies = [json.dumps({"jsonrpc": "2.0", **message}).encode() for message in messages]
        self.write(b"".join(map(framed, bodies)))

    def notify(self, method, params=None):
        self.send({"method": method, "params": params})

    def ask(self, method, params=None):
        """Sends a request, and gives its id for `result`."""
        self._last_id += 1
        self.send({"id": self._last_id, "method": method, "params": params})
        return self._last_id

    def result(self, identity):
        response = self.wait(lambda message: "method" not in message and message["id"] == identity)
        if "error" in response:
            raise ServerError(response["error"])
        return response["result"]

    def request(self, method, params=None):
        return self.result(self.ask(method, params))

    def wait(self, wanted):
        """Takes the first message that is wanted. Each has the time of its last byte under "at"."""
        for index, message in enumerate(self.unread):
            if wanted(message):
                return self.unread.pop(index)
        while arrival := self._arrivals.get(timeout=TIMEOUT):
            message = {**json.loads(arrival[1]), "at": arrival[0]}
            if "method" in message and "id" in message:
                self._reply(message)
            if wanted(message):
                return message
            self.unread.append(message)
        raise EOFError(f"the server ended with status {self.process.wait()}:\n{self.errors()}")

    def _reply(self, request):
        usual = {"workspace/configuration": [self.configuration], "workspace/applyEdit": {"applied": True}}
        if reply := self.replies.get(request["method"], {"result": usual.get(request["method"])}):
            self.send({"id": request["id"], **reply})

    def notification(self, method, wanted=lambda params: True):
        return self.wait(lambda message: message.get("method") == method and wanted(message["params"]))[
            "params"
        ]

    def received(self, method):
        """The parameters of the unread messages of one kind."""
        return [message["params"] for message in self.unread if message.get("method") == method]

    def open(self, where, text=None):
        """`where` is a path or a URI."""
        if isinstance(where, Path):
            text = where.read_bytes().decode() if text is None else text
            where = where.absolute().as_uri()
        return Document(self, where, text)

    def stop(self):
        self.request("shutdown")
        self.notify("exit")
        return self.process.wait(TIMEOUT)


def framed(body):
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class Document:
    """Offsets count characters."""

    def __init__(self, client, uri, text):
        self.client, self.uri, self.text, self.version = client, uri, text, 1
        extension = uri.lower().rpartition(".")[2]
        language = extension if extension in ("rlx", "rlxmodel") else "onnxtxt"
        self._sync("didOpen", {"languageId": language, "version": 1, "text": text})

    def _sync(self, what, fields=(), **params):
        self.client.notify(
            f"textDocument/{what}", {"textDocument": {"uri": self.uri, **dict(fields)}, **params}
        )
        self._sent_at, self._published = self.client.sent_at, None

    def position(self, offset):
        before = self.text[:offset]
        line = before.count("\n") + before.count("\r") - before.count("\r\n")
        codec, width = _CODECS[self.client.encoding]
        last_line = before[max(before.rfind("\n"), before.rfind("\r")) + 1 :]
        return {"line": line, "character": len(last_line.encode(codec)) // width}

    def range(self, start, end):
        return {"start": self.position(start), "end": self.position(end)}

    def offset(self, position):
        start = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", self.text))][position["line"]]
        codec, width = _CODECS[self.client.encoding]
        column = position["character"]
        return start + len(self.text[start : start + column].encode(codec)[: column * width].decode(codec))

    def span(self, where):
        return self.offset(where["start"]), self.offset(where["end"])

    def words(self, where):
        """The text in a range."""
        return self.text[slice(*self.span(where))]

    def replace(self, start, end, new):
        self.edit([(start, end, new)])

    def edit(self, changes):
        """Sends changes in one notification. Each applies to the text that the one before it left."""
        sent = []
        for start, end, new in changes:
            sent.append({"range": self.range(start, end), "text": new})
            self.text = self.text[:start] + new + self.text[end:]
        self.version += 1
        self._sync("didChange", {"version": self.version}, contentChanges=sent)

    def substitute(self, old, new):
        start = self.text.index(old)
        self.replace(start, start + len(old), new)

    def apply(self, edit):
        """Applies a workspace edit, or a list of text edits."""
        if "documentChanges" in edit:
            (changed,) = edit["documentChanges"]
            assert changed["textDocument"] == {"uri": self.uri, "version": self.version}
            edit = changed["edits"]
        elif "changes" in edit:
            edit = edit["changes"][self.uri]
        changes = [(*self.span(each["range"]), each["newText"]) for each in edit]
        self.edit(sorted(changes, key=lambda change: change[:2])[::-1])

    def _is_published(self, message):
        return (
            message.get("method") == "textDocument/publishDiagnostics"
            and message["params"]["uri"] == self.uri
        )

    def next_diagnostics(self):
        """Waits for one more publication for the present version."""
        self._published = self.client.wait(
            lambda message: (
                self._is_published(message) and message["params"].get("version", self.version) == self.version
            )
        )
        return self._published["params"]["diagnostics"]

    def diagnostics(self):
        return self._published["params"]["diagnostics"] if self._published else self.next_diagnostics()

    def latency(self):
        """Seconds from sending the last edit to the last byte of its diagnostics."""
        self.diagnostics()
        return self._published["at"] - self._sent_at

    def request(self, feature, offset=None, **params):
        if offset is not None:
            params["position"] = self.position(offset)
        return self.client.request(f"textDocument/{feature}", {"textDocument": {"uri": self.uri}, **params})

    def actions(self, where, **context):
        return self.request("codeAction", range=where, context={"diagnostics": [], **context})

    def edit_of(self, action):
        """An action's edit, which the server may work out only when it is asked."""
        return action.get("edit") or self.client.request("codeAction/resolve", action)["edit"]

    def start(self, command, options=None, **params):
        """Starts a command, and gives the request's id."""
        arguments = [self.uri] if options is None else [self.uri, options]
        return self.client.ask(
            "workspace/executeCommand", {"command": command, "arguments": arguments, **params}
        )

    def execute(self, command, options=None):
        return self.client.result(self.start(command, options))

    def save(self):
        self.client.notify("textDocument/didSave", {"textDocument": {"uri": self.uri}})

    def close(self):
        self._sync("didClose")
