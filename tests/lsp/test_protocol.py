"""Malformed messages, the order of a session, and its exit status."""

import pytest
from support.editing import onnx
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
        ]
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
