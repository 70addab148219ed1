"""Files as people save them, and files that are not what their extension says."""

import gzip
import io
import os
import pickle
import random
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from support.command import nanlint
from support.files import CASES
from support.rlxmodel import twin

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats.encoding import Encoding, decode
from nanlint_server.formats.files import read_source, read_stream

pytestmark = pytest.mark.usefixtures("folder")

SAMPLES = {".onnxtxt": "gate_over_middle_axis", ".rlx": "rlx_broadcast_channel"}
WIDE = [f"utf-{bits}-{order}" for bits in (16, 32) for order in ("le", "be")]
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace("\n  ", "\n\t\t").encode(),
    "no-last-line-end": lambda text: text.rstrip().encode(),
    "cp1252": lambda text: text.encode("cp1252", "ignore"),
    "shift-jis": lambda text: text.encode("shift-jis", "ignore"),
    "mixed": lambda text: text.encode().replace("ö".encode(), b"\xf6"),
    "mixed-bom": lambda text: text.encode("utf-8-sig").replace("ö".encode(), b"\xf6"),
    **{name: lambda text, name=name: text.encode(name) for name in WIDE},
    **{f"{name}-bom": lambda text, name=name: ("\ufeff" + text).encode(name) for name in WIDE},
}
MODEL = onnx.parser.parse_model((CASES / "stem_conv_nan_filter.onnxtxt").read_text())
BINARY = MODEL.SerializeToString()


def sample(extension):
    if extension == ".rlxmodel":
        card = 'opset 1\nmodel {card: """\nA card\n"""}\n'
        return twin(sample(".rlx"))[0].replace("opset 1\n", card)
    comment = "//" if extension == ".rlx" else "#"
    return f"{comment} größe 表\n" + (CASES / (SAMPLES[extension] + extension)).read_text()


def findings(name):
    return [found | {"file": ""} for found in nanlint("check", name, "--format", "json").json["findings"]]


@pytest.mark.parametrize("extension", [*SAMPLES, ".rlxmodel"])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_gets_the_same_findings_and_is_fixed_in_that_form(form, extension):
    clean, saved = Path("clean" + extension), Path("Été 1" + extension.upper())
    clean.write_text(sample(extension), "utf-8")
    saved.write_bytes(SAVED[form](sample(extension)))
    assert findings(saved) == findings(clean) != []
    nanlint("check", "--fix", clean, saved)
    assert "Expand" in clean.read_text("utf-8")
    assert saved.read_bytes() == SAVED[form](clean.read_text("utf-8"))


def test_any_bytes_that_decode_are_written_back_unchanged():
    rng, refusals = random.Random(1), []
    for _ in range(2000):
        data = rng.choice([b"", b"\xef\xbb\xbf", b"g\0", b"\0g", "é".encode()]) + rng.randbytes(
            rng.randrange(9)
        )
        try:
            text, encoding = decode(data)
        except NanlintError as error:
            refusals.append(str(error))
        else:
            assert encoding.encode(text) == data
    assert len(refusals) < 10
    assert all("UTF-16" in each and "cut short" in each for each in refusals)


def test_wide_text_that_is_not_recognised_is_refused_by_name():
    data = ("# " + "表" * 3000 + "\ng (float x) => (float y) { y = Neg(x) }").encode("utf-16-le")
    with pytest.raises(NanlintError, match="looks like UTF-16 with no byte-order mark"):
        read_stream(io.BytesIO(data), "g.onnxtxt")


def test_a_legacy_name_reads_as_its_letters():
    assert decode('"größe €"'.encode("cp1252"))[0] == '"größe €"'


@pytest.mark.parametrize("name", ["é", "µ", "a表b", "÷±", "\u200b µ", "“a” \u200b", "─" * 30, "\x1b[0m😀"])
@pytest.mark.parametrize("around", ["%", 'keep = ["%"]', "# coding: cp1252\n%", "y = Neg(x)\n" * 9 + "# %"])
def test_valid_utf8_is_taken_for_nothing_else(name, around):
    text = around.replace("%", name)
    assert decode(text.encode()) == (text, Encoding())


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_the_last_letter_of_a_long_file_decides(codec):
    text = "y = Neg(x)\n" * 1_000_000 + "# é"
    assert decode(text.encode(codec) + b"\n") == (text + "\n", Encoding(codec))


def test_one_stray_byte_makes_a_file_windows_1252():
    """A known limit: a file has one encoding, so a name beside that byte is misspelt, though it is kept."""
    data = '"größe" '.encode() + b"# caf\xe9\n"
    text, encoding = decode(data)
    assert (text, encoding.encode(text)) == ('"grÃ¶ÃŸe" # café\n', data)


def serialised(format):
    return onnx.serialization.registry.get(format).serialize_proto(MODEL)


@pytest.mark.parametrize("extension", [".onnx", ".onnxtxt", ".rlx", ".rlxmodel"])
@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (serialised("textproto"), "protobuf text"),
        (serialised("textproto").decode().encode("utf-16"), "protobuf text"),
        (serialised("json"), "JSON"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>", "a web page"),
        (b"PK\x03\x04\x14\0\0\0", "a zip archive"),
        (gzip.compress(BINARY), "a gzip archive"),
        (pickle.dumps({}), "a Python pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(data, kind, extension):
    Path("m" + extension).write_bytes(data)
    ran = nanlint("check", "m" + extension)
    assert ran.status == 2
    assert f"m{extension} is {kind}" in ran.err


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.onnxtxt", BINARY, "is an ONNX binary; give it the extension .onnx"),
        ("m.onnx", sample(".onnxtxt").encode(), "is ONNX text; give it the extension .onnxtxt"),
        ("m.onnxtxt", sample(".rlx").encode(), "is RLX text"),
        ("m.rlx", bytes(range(256)), "is binary data"),
        ("m.rlx", sample(".rlx").encode("utf-16")[:-1], "cut short"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", b"\xff" * 50, "is not an ONNX model"),
        ("m.onnx", BINARY[:-30], f"is truncated: it has {len(BINARY) - 30} bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(NanlintError, match=message):
        read_source(name)


def test_a_binary_cut_anywhere_is_called_truncated():
    for end in range(1, len(BINARY)):
        with pytest.raises(NanlintError, match="truncated"):
            read_stream(io.BytesIO(BINARY[:end]), "m.onnx")


def test_a_damaged_binary_gives_findings_or_a_message():
    rng = random.Random(2)
    for _ in range(80):
        data = bytearray(BINARY)
        data[rng.randrange(len(data))] = rng.randrange(256)
        Path("m.onnx").write_bytes(data)
        ran = nanlint("check", "m.onnx", NANLINT_DEBUG="1")
        assert "internal error" not in ran.out + ran.err


def test_content_decides_where_there_is_no_extension():
    contents = sample(".onnxtxt").encode(), sample(".rlx").encode("utf-16"), BINARY
    assert [read_stream(io.BytesIO(data)).syntax.name for data in contents] == ["onnx", "rlx", "binary"]


@pytest.mark.parametrize(("name", "limit"), [("m.rlx", limits.TEXT_BYTES), ("m.onnx", limits.BINARY_BYTES)])
def test_a_file_past_the_size_limit_is_refused(name, limit):
    Path(name).touch()
    os.truncate(name, limit + 1)
    with pytest.raises(NanlintError, match="is larger than"):
        read_source(name)


def test_a_pipe_under_our_extension_is_not_waited_for():
    os.mkfifo("m.rlx")
    with pytest.raises(NanlintError, match="not a regular file"):
        read_source("m.rlx")


def test_an_edit_made_meanwhile_is_not_overwritten():
    Path("m.rlx").write_text("// one")
    source = read_source("m.rlx")
    Path("m.rlx").write_text("// two")
    with pytest.raises(NanlintError, match="changed after it was read"):
        source.save(replace(source, text="// fixed"))
    assert Path("m.rlx").read_text() == "// two"
