"""Malformed messages, the order of a session, and its exit status."""

import json
import re
import subprocess
import sys
import typing
from collections.abc import Sequence
from enum import Enum

import attrs
import pytest
from lsprotocol import types
from support.editing import codes, onnx
from support.files import ROOT
from support.lsp_client import Client, ServerError, framed

PARSE_ERROR, INVALID_REQUEST, UNKNOWN_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
NOT_INITIALIZED = -32002

NOWHERE = {"textDocument": {"uri": "file:///never/opened.onnxtxt"}, "position": {"line": 0, "character": 0}}


def refusal(client, method, params=None):
    with pytest.raises(ServerError) as caught:
        client.request(method, params)
    return caught.value.code


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (framed(b"{not json"), PARSE_ERROR),
        (framed(b""), PARSE_ERROR),
        (framed(b"\xff\xfe"), PARSE_ERROR),
        (framed(b"[" * 100_000), PARSE_ERROR),
        (framed(b"[1, 2]"), INVALID_REQUEST),
        (framed(b'{"jsonrpc": "2.0", "id": null, "method": 5}'), INVALID_REQUEST),
        (framed(b'{"jsonrpc": "2.0", "id": [], "method": "shutdown"}'), INVALID_REQUEST),
        (b'Content-Length: 5\r\n\r\n{"jsonrpc": "2.0"}', PARSE_ERROR),
        (b'Content-Length: 999999999999\r\n\r\n{"jsonrpc"', PARSE_ERROR),
        (b"Content-Length: many\r\n\r\n{}", None),
        (b"stray text\n", None),
        (framed(b'{"jsonrpc": "2.0", "id": 12345, "result": 1}'), None),
        (framed(b'{"jsonrpc": "2.0", "method": "$/unknown", "params": {"not a name": 1}}'), None),
        (framed(b'{"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": 12345}}'), None),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_the_server_outlives_a_malformed_message(client, data, code):
    client.write(data)
    assert client.request("textDocument/hover", NOWHERE) is None
    errors = [(message["id"], message["error"]["code"]) for message in client.unread if "error" in message]
    assert errors == ([(None, code)] if code else [])


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("textDocument/hover", None, INVALID_PARAMS),
        ("textDocument/hover", [1], INVALID_PARAMS),
        ("textDocument/hover", {**NOWHERE, "position": {"line": -1, "character": 0}}, INVALID_PARAMS),
        ("textDocument/didClose", NOWHERE, INVALID_REQUEST),
        ("textDocument/unheardOf", {}, UNKNOWN_METHOD),
        ("initialize", {"capabilities": {}}, INVALID_REQUEST),
    ],
)
def test_a_bad_request_is_answered(client, method, params, code):
    assert refusal(client, method, params) == code


def test_a_session_in_order_exits_with_0():
    with Client(start=False) as client:
        assert refusal(client, "textDocument/hover", NOWHERE) == NOT_INITIALIZED
        capabilities = client.request("initialize", {"capabilities": {}})["capabilities"]
        assert (capabilities["positionEncoding"], capabilities["textDocumentSync"]["change"]) == ("utf-16", 2)
        assert capabilities["executeCommandProvider"]["commands"] == [
            "nanlint.parity",
            "nanlint.probe",
            "nanlint.halve",
            "nanlint.picture",
            "nanlint.applyFixes",
            "nanlint.applyEdit",
            "nanlint.ignoreRule",
            "nanlint.setTarget",
        ]
        assert (capabilities["codeActionProvider"], capabilities["renameProvider"]) == (True, True)
        assert "diagnosticProvider" not in capabilities

        client.notify("textDocument/didOpen", {"textDocument": 5})
        assert client.open("untitled:g", onnx("  y = Relu(x)")).diagnostics() == []
        assert client.errors() == "nanlint: the parameters do not fit `textDocument/didOpen`\n"

        assert client.request("shutdown") is None
        assert refusal(client, "textDocument/hover", NOWHERE) == INVALID_REQUEST
        client.notify("exit")
        assert client.process.wait(60) == 0


@pytest.mark.parametrize(
    "leave", [lambda client: client.notify("exit"), lambda client: client.process.stdin.close()]
)
def test_leaving_without_shutdown_exits_with_1(leave):
    with Client() as client:
        leave(client)
        assert client.process.wait(60) == 1
        assert client.errors() == ""


def from_the_future(kind):
    """JSON for one of the protocol's types, with every field, and an unknown value for each enum in it."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        return from_the_future(next((part for part in parts if attrs.has(part)), parts[0]))
    if origin is Sequence:
        return [from_the_future(parts[0])]
    if attrs.has(kind):
        fields = attrs.fields(attrs.resolve_types(kind, vars(types)))
        return {re.sub("_(.)", lambda m: m[1].upper(), f.name): from_the_future(f.type) for f in fields}
    if isinstance(kind, type) and issubclass(kind, Enum):
        return "future" if issubclass(kind, str) else 99
    return {bool: True, int: 1, str: "word"}.get(kind)


def test_unknown_enum_values_are_taken_everywhere(tmp_path):
    capabilities = from_the_future(types.ClientCapabilities)
    assert json.dumps(capabilities).count('"future"') > 8
    with Client(start=False) as client:
        root = tmp_path.as_uri().replace("file://", "file://localhost")
        answer = client.request(
            "initialize", {"capabilities": capabilities, "trace": "future", "rootUri": root}
        )
        assert answer["capabilities"]["positionEncoding"] == "utf-16"
        client.notify("initialized", {})
        document = client.open(tmp_path / "g.onnxtxt", onnx("  y = Relu(z)"))
        (error,) = document.diagnostics()
        offset = document.text.index("Relu")
        item = document.request("completion", offset, context={"triggerKind": 99})["items"][0]
        assert client.request("completionItem/resolve", {**item, "kind": 99})["kind"] == 99
        assert document.actions(
            error["range"], triggerKind=99, diagnostics=[{**error, "severity": 9, "tags": [9]}]
        )
        assert document.request("willSaveWaitUntil", reason=99) == []
        client.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": document.uri, "type": 99}]})
        client.notify("$/setTrace", {"value": "future"})
        assert (client.stop(), client.errors()) == (0, "")


def settled_codes(client, path):
    """Those of a NaN in a file that is opened once the server has had its answer."""
    client.notification("workspace/configuration")
    client.request("textDocument/hover", NOWHERE)
    return codes(client.open(path, onnx("  y = Sqrt(x)\n  spare = Neg(x)")).diagnostics())


def test_settings_are_pulled_at_the_start(tmp_path):
    with Client({"ranges": {"x": [-2, -1]}}) as client:
        client.configuration = {"ignore": ["unused-value"], "ranges": {}}
        assert settled_codes(client, tmp_path / "g.onnxtxt") == ["always-non-finite"]


def test_the_extensions_defaults_override_nothing(tmp_path):
    (tmp_path / "nanlint.toml").write_text('ignore = ["unused-value"]\n[ranges]\nx = [-2, -1]\n')
    manifest = json.loads((ROOT / "client-vscode" / "package.json").read_text())
    properties = manifest["contributes"]["configuration"]["properties"]
    with Client() as client:
        client.configuration = {key.split(".")[1]: each["default"] for key, each in properties.items()}
        assert settled_codes(client, tmp_path / "g.onnxtxt") == ["always-non-finite"]
        assert client.received("window/showMessage") == []


def test_a_refused_pull_keeps_the_first_settings(tmp_path):
    with Client({"ignore": ["unused-value"]}) as client:
        client.replies["workspace/configuration"] = {"error": {"code": -32601, "message": "no"}}
        assert (settled_codes(client, tmp_path / "g.onnxtxt"), client.errors()) == ([], "")


def test_the_server_leaves_with_its_editor_unless_it_never_saw_that():
    program = [sys.executable, "-c", "input()"]
    with (
        subprocess.Popen(program, stdin=subprocess.PIPE) as editor,
        Client(start=False) as beside,
        Client(start=False) as in_container,
    ):
        in_container.request("initialize", {"processId": 2**31 - 1, "capabilities": {}})
        beside.request("initialize", {"processId": editor.pid, "capabilities": {}})
        assert beside.request("textDocument/hover", NOWHERE) is None
        editor.communicate(b"\n")
        assert beside.process.wait(60) == 1
        assert in_container.stop() == 0
