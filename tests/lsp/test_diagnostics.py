"""Diagnostics from the real server, as a document is opened, edited and closed."""

import random

import numpy as np
import pytest
from support.editing import case, chain, codes, onnx
from support.lsp_client import Client

from nanlint_server import check
from nanlint_server.words import plain

SEVERITIES = {1: "error", 2: "warning", 4: "hint"}
TYPED = [
    '"', "{", "}", "(", ")", "<", ">", ",", "=", " ", "0", "-", "x", "\n", "\r\n", "# 😋é\u2028 ",
    '"😋"', "//", "  z = Log(zero)\n", "%1", "inf",
]  # fmt: skip


def test_open_break_fix_close(opened):
    document = opened(case("gate_over_middle_axis"))
    (warning,) = document.diagnostics()
    assert (warning["code"], warning["source"], warning["severity"]) == (
        "broadcast-needs-expand",
        "nanlint",
        2,
    )
    assert warning["range"]["start"]["line"] == 13

    document.substitute("Relu(residual)", "Relu(residuel)")
    (error,) = (each for each in document.diagnostics() if each["severity"] == 1)
    assert (error["code"], document.words(error["range"])) == ("undefined-value", "residuel")

    document.apply(document.actions(error["range"])[0]["edit"])
    assert codes(document.diagnostics()) == ["broadcast-needs-expand"]
    document.apply(document.actions(warning["range"])[0]["edit"])
    assert document.diagnostics() == []
    assert "Expand" in document.text

    document.substitute("Relu", "Rulu")
    assert codes(document.diagnostics()) == ["unknown-op"]
    document.close()
    assert document.diagnostics() == []


@pytest.mark.parametrize(
    ("name", "lines"), [("batchnorm_negative_var", {11, 20}), ("rlx_rsqrt_zero_chain", {3, 7, 8})]
)
def test_the_path_is_related_information(opened, name, lines):
    document = opened(case(name))
    (error,) = (each for each in document.diagnostics() if each["severity"] == 1)
    locations = [step["location"] for step in error["relatedInformation"]]
    assert {each["uri"] for each in locations} == {document.uri}
    assert lines <= {each["range"]["start"]["line"] for each in locations}


def test_an_unused_value_is_faded(opened):
    (hint,) = opened(onnx("  spare = Neg(x)\n  y = Relu(x)")).diagnostics()
    assert (hint["code"], hint["severity"], hint["tags"]) == ("unused-value", 4, [1])


def test_names_stay_plain_text(opened):
    (error,) = opened(onnx('  y = Relu("%d\x1b[31m\n%s")')).diagnostics()
    assert "%d\\x1b[31m\\n%s" in error["message"]


def as_checked(document, diagnostic):
    places = [
        (end["line"] + 1, document.offset(end) - document.offset({**end, "character": 0}) + 1)
        for end in (diagnostic["range"]["start"], diagnostic["range"]["end"])
    ]
    return (
        *places,
        diagnostic["code"],
        SEVERITIES[diagnostic["severity"]],
        diagnostic["message"].split("\n")[0],
    )


def freshly_checked(path, text):
    path.write_bytes(text.encode())
    return [
        (
            (each["line"], each["column"]),
            (each["end_line"], each["end_column"]),
            each["rule"],
            each["severity"],
            plain(each["message"]).replace("`", "'"),
        )
        for each in check(path)["findings"]
    ]


def random_change(rng, text):
    start = rng.randint(0, len(text))
    end = min(start + rng.choice([0, 0, 0, 1, 3, 60]), len(text))
    # An editor has no position inside a CRLF.
    start, end = (at - (text[at - 1 : at + 1] == "\r\n") for at in (start, end))
    return start, end, rng.choice([*TYPED, "", ""])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_random_edits_give_what_a_fresh_check_gives(tmp_path, encoding):
    rng = random.Random(encoding)
    with Client(encoding=encoding) as client:
        for name, line_end in [
            ("log_zero_selected_away_ok", "\n"),
            ("batchnorm_negative_var", "\r\n"),
            ("rlx_rsqrt_zero_chain", "\r\n"),
        ]:
            path = tmp_path / f"{name}.{'rlx' if name.startswith('rlx') else 'onnxtxt'}"
            document = client.open(path, case(name).replace("\n", line_end))
            undo = []
            for _ in range(120):
                for _ in range(rng.choice([1, 1, 3])):
                    # Most edits are taken back, or the file would soon be all errors.
                    if undo and rng.random() < 0.52:
                        document.replace(*undo.pop())
                    else:
                        start, end, new = random_change(rng, document.text)
                        undo.append((start, start + len(new), document.text[start:end]))
                        document.replace(start, end, new)
                found = [as_checked(document, each) for each in document.diagnostics()]
                assert found == freshly_checked(path, document.text), document.text
        assert client.errors() == ""


def test_changes_in_one_message_apply_in_order_and_whole_text_is_taken(client, opened):
    document = opened(onnx("  y = Relu(x)"))
    at = document.text.index("Relu")
    document.edit([(at, at, "Log(x)\n  w = "), (at + 4, at + 5, "q")])
    assert [document.words(each["range"]) for each in document.diagnostics() if each["severity"] == 1] == [
        "q"
    ]
    document.version += 1
    changed = {"uri": document.uri, "version": document.version}
    whole = [{"text": onnx("  y = Relu(x)")}]
    client.notify("textDocument/didChange", {"textDocument": changed, "contentChanges": whole})
    assert document.next_diagnostics() == []


def test_a_burst_is_analysed_once_or_twice_and_versions_only_rise(client, opened):
    document = opened(chain(2000))
    document.diagnostics()
    where = document.range(0, 0)
    client.send(
        *(
            {
                "method": "textDocument/didChange",
                "params": {
                    "textDocument": {"uri": document.uri, "version": version},
                    "contentChanges": [{"range": where, "text": "\n"}],
                },
            }
            for version in range(2, 202)
        )
    )
    document.version = 201
    assert document.next_diagnostics() == []
    earlier = client.received("textDocument/publishDiagnostics")
    versions = [each["version"] for each in earlier if each["uri"] == document.uri]
    assert len(versions) < 10
    assert versions == sorted(versions)


def test_hover_answers_while_an_analysis_runs(client, opened):
    document = opened(chain(1))
    document.diagnostics()
    slow = chain(20_000)
    start, end = document.text.index("  v1 ="), document.text.index("  y =")
    document.replace(start, end, slow[start : slow.index("  y =")])
    hover = document.request("hover", document.text.index("y = Relu"))
    assert "float[2,3]" in hover["contents"]["value"]
    assert document.words(hover["range"]) == "y"
    assert [
        each for each in client.received("textDocument/publishDiagnostics") if each["uri"] == document.uri
    ] == []


def test_weights_are_scanned_on_open_and_on_save(opened, tmp_path):
    weights = np.ones(3, np.float32)
    weights[1] = np.nan
    weights.tofile(tmp_path / "w.bin")
    document = opened(onnx("  y = Add(x, w)", values='float[3] w = ["location": "w.bin"]'))
    assert codes(document.diagnostics()) == ["non-finite-literal"]

    np.ones(3, np.float32).tofile(tmp_path / "new.bin")
    (tmp_path / "new.bin").replace(tmp_path / "w.bin")
    document.save()
    assert document.next_diagnostics() == []

    (tmp_path / "w.bin").write_bytes(b"1234")
    document.save()
    assert codes(document.next_diagnostics()) == ["bad-weights"]


def test_a_file_of_another_kind_gets_one_message(opened):
    (error,) = opened('{"irVersion": "10", "graph": {}}').diagnostics()
    assert "is JSON" in error["message"]


def test_a_document_without_a_file_or_a_known_language(client):
    item = {
        "uri": "untitled:Untitled-1",
        "languageId": "plaintext",
        "version": 7,
        "text": case("rlx_nan_literal"),
    }
    client.notify("textDocument/didOpen", {"textDocument": item})
    published = client.notification(
        "textDocument/publishDiagnostics", lambda params: params["uri"] == item["uri"]
    )
    assert (published["version"], codes(published["diagnostics"])) == (7, ["non-finite-literal"])
