"""Each kind of file that nanlint reads: samples, ways to change one, and what must hold for any bytes.

All of it writes to the working folder, which should be an empty one.
"""

import codecs
import json
import shutil
from collections.abc import Callable
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from nanlint_server.errors import NanlintError
from nanlint_server.formats.encoding import decode
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.rlx.syntax import RLX
from nanlint_server.formats.rlxmodel.syntax import RLXMODEL
from nanlint_server.settings.comments import DIRECTIVES
from nanlint_server.settings.editing import ignore_rule
from nanlint_server.settings.tables import FILE_KEYS, KEYS
from support import exported, rlx, rlxmodel
from support.annotated import annotated
from support.command import nanlint
from support.fuzzing import SEEDS, holds_for, mutated
from support.protos import normalised
from support.wide_graphs import draw

GRAPH = """<ir_version: 10, opset_import: ["" : 18]>
g (float[2,3] x, float[2,1] gate) => (float[2,3] y) <float zero = {0}> {
  gated = Mul(x, gate)
  y = Div(gated, zero)
}
"""
SETTINGS = """select = ["always-non-finite", "broadcast-needs-expand"]
ignore = "unused-value"
precision = "f16"
accumulate = "f16"
keep = ["*gate[!x]*"]
target = ["mine", "ncnn"]
exclude = ["vendor/**", "!g.*"]
ranges = { x = [0, inf], gate = "0:1" }
severity = { broadcast-outer = "error" }
per-file-ignores = { "*.onnx" = ["unused-value"] }
targets.mine = { broadcast = "modulo", max-rank = 4, batch-axis = true, accumulate = "f16" }
ignores = [{ rules = ["always-non-finite"], files = ["g.*"], values = ["y*"], modules = ["a.*"] }]
"""
COMMENTS = ['range "x" -1 1e9', "precision f16", "keep -- why", "target ncnn, qnn", "accumulate f16"]
COMMENTS += ["ignore unused-value, syntax", "ignore-file broadcast-needs-expand"]
NUMBERS = [0, 1, -1, 2, 3, 7, 16, 23, 99, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]
WORDS = ["", "x", "y", "a b", '"', "\\", "\n", "\r", "\0", "#", "é", "[", "[z-a]", "**", "!", "/", "1", "inf"]
VALUES = [*NUMBERS, *WORDS, "\ud800", 10**400, 0.5, True, [], {}, [[]], [{}], [1, 2], {"a": 1}]


class Target(NamedTuple):
    samples: Callable[[], list[bytes]]
    mutate: Callable  # gets a `Random` and bytes
    check: Callable[[bytes], None]


def run(*args):
    """An internal error is raised. A refusal must say why."""
    ran = nanlint(*args, NANLINT_DEBUG="1")
    assert b"bug in nanlint" not in ran.data + ran.err.encode(), ran
    assert ran.status in (0, 1) or (ran.status == 2 and (ran.err or ran.data)), ran
    return ran


@contextmanager
def folder_with(files):
    shutil.rmtree("trial", ignore_errors=True)
    Path("trial").mkdir()
    with chdir("trial"):
        for name, data in files.items():
            Path(name).write_bytes(data)
        yield


def survives_text(name):
    """Whatever converts to a binary and on to text, without a warning, comes back the same."""
    if run("convert", name, "a.onnx").status:
        return
    ran = run("convert", "a.onnx", "a.onnxtxt", "--short-names")
    if ran.status or ran.err or run("check", "a.onnx", "--select", "redefined-value,undefined-value").status:
        return
    ran = run("convert", "a.onnxtxt", "b.onnx")
    assert ran.status == 0, ran.err
    first, second = (normalised(onnx.load(each, load_external_data=False)) for each in ("a.onnx", "b.onnx"))
    assert first == second


def check_text(syntax, extension, data):
    holds_for(data.decode(errors="replace"), syntax=syntax)
    if len(data) % 4 == 0:  # it takes several times as long
        check_model(extension, data)


def check_model(extension, data):
    with folder_with({"m" + extension: data}):
        run("check", "m" + extension, "--diff", "--unsafe-fixes")
        survives_text("m" + extension)


def check_settings(data):
    with folder_with({"g.onnxtxt": GRAPH.encode(), "nanlint.toml": data}):
        run("check", "g.onnxtxt")
        try:
            ignore_rule(Path("nanlint.toml"), "syntax")
        except NanlintError:
            assert Path("nanlint.toml").read_bytes() == data


def check_comment(data):
    holds_for(GRAPH.replace("gate)\n", f"gate)  # nanlint: {data.decode(errors='replace')}\n"))


def check_baseline(data):
    with folder_with({"g.onnxtxt": GRAPH.encode(), "b.json": data}):
        check = partial(run, "check", "g.onnxtxt", "--baseline", "b.json", "--fail-on", "warning")
        check()
        if check("--update-baseline").status:
            assert Path("b.json").read_bytes() == data
        else:
            assert check().status == 0


def check_encoding(data):
    with suppress(NanlintError):
        text, encoding = decode(data)
        assert encoding.encode(text) == data
    # With zeros, UTF-16 may be valid UTF-8 too.
    text = data.decode(errors="ignore").replace("\0", "")
    assert decode(text.encode())[0] == text.removeprefix("\ufeff")
    assert decode(codecs.BOM_UTF16_BE + text.encode("utf-16-be"))[0] == text


def as_text(change):
    return lambda generator, data: change(generator, data.decode(errors="replace")).encode(errors="replace")


def mutated_lines(generator, text):
    """Gives a key of TOML or JSON a value of another kind, or puts a setting's word in."""
    lines = text.split("\n")
    at, value = generator.randrange(len(lines)), json.dumps(generator.choice(VALUES))
    pieces = lines[at].split('"')
    kind = generator.randrange(4)
    if kind == 0 and len(pieces) > 2:
        start = generator.randrange(1, len(pieces) - 1, 2)
        lines[at] = '"'.join(pieces[:start]) + value + '"'.join(pieces[start + 1 :])
    elif kind == 1:
        lines[at] = f"{generator.choice([*KEYS, *FILE_KEYS])} = {value}"
    elif kind == 2:
        lines[at] = f"{generator.choice(DIRECTIVES)} {value} {lines[at]}"
    else:
        return mutated(generator, text)
    return "\n".join(lines)


def mutated_block(generator, text):
    graph, mark, block = text.partition("# nanlint-details")
    if generator.randrange(2):
        return mutated(generator, graph) + mark + block
    return graph + mark + mutated_lines(generator, block)


def mutated_model(format, generator, data):
    """Sets, clears or adds one field, so that the file stays protobuf."""
    serializer = onnx.serialization.registry.get(format)
    try:
        model = serializer.deserialize_proto(data, onnx.ModelProto())
    except Exception:
        return data
    message = generator.choice(list(_messages(model)))
    used = [field for field, _ in message.ListFields()]
    field = generator.choice([*message.DESCRIPTOR.fields, *used * 3])
    held = getattr(message, field.name)
    value = generator.choice(WORDS if field.type in (field.TYPE_STRING, field.TYPE_BYTES) else NUMBERS)
    value = value.encode() if field.type == field.TYPE_BYTES else value
    with suppress(ValueError, TypeError, DecodeError):  # the field cannot hold it
        if generator.randrange(4) == 0:
            message.ClearField(field.name)
        elif field.message_type:
            held.add() if hasattr(held, "add") else held.SetInParent()
        elif hasattr(held, "append"):
            held[generator.randrange(len(held) + 1) :] = [value]
        else:
            setattr(message, field.name, value)
        return serializer.serialize_proto(model)
    return data


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in value if hasattr(value, "add") else [value]:
                yield from _messages(each)


def _models(format):
    with folder_with({}):
        models = [annotated(), onnx.load(exported.export("m.onnx", exported.BAD_TRIU, recorded="net.py"))]
    for text in SEEDS[-1::-5]:
        with suppress(onnx.parser.ParseError):
            models.append(onnx.parser.parse_model(text))
    return [onnx.serialization.registry.get(format).serialize_proto(model) for model in models]


def _short_texts():
    texts = []
    for data in _models("protobuf")[:6]:
        with folder_with({"m.onnx": data}):
            if run("convert", "m.onnx", "m.onnxtxt", "--short-names").status == 0:
                texts.append(Path("m.onnxtxt").read_bytes())
    return texts


def _baselines():
    with folder_with({"g.onnxtxt": GRAPH.encode(), "other.onnx": _models("protobuf")[1]}):
        run("check", "g.onnxtxt", "other.onnx", "--baseline", "b.json", "--update-baseline")
        return [Path("b.json").read_bytes()]


def _texts(*texts):
    return [text.encode() for text in texts]


def _serialized(format, extension):
    return Target(partial(_models, format), partial(mutated_model, format), partial(check_model, extension))


TARGETS = {
    "onnxtxt": Target(
        lambda: _texts(*SEEDS, *(draw(n).text for n in range(30))),
        as_text(mutated),
        partial(check_text, ONNX_TEXT, ".onnxtxt"),
    ),
    "rlx": Target(
        lambda: _texts(*rlx.SEEDS),
        as_text(lambda generator, text: rlx.mutated(text, generator)),
        partial(check_text, RLX, ".rlx"),
    ),
    "rlxmodel": Target(
        lambda: _texts(rlxmodel.TOUR, rlxmodel.layers(5), *rlxmodel.SEEDS),
        as_text(rlxmodel.mutated),
        partial(check_text, RLXMODEL, ".rlxmodel"),
    ),
    "binary": _serialized("protobuf", ".onnx"),
    "textproto": _serialized("textproto", ".textproto"),
    "json": _serialized("json", ".onnxjson"),
    "short-names": Target(_short_texts, as_text(mutated_block), partial(check_model, ".onnxtxt")),
    "settings": Target(lambda: _texts(SETTINGS), as_text(mutated_lines), check_settings),
    "comment": Target(lambda: _texts(*COMMENTS), as_text(mutated_lines), check_comment),
    "baseline": Target(_baselines, as_text(mutated_lines), check_baseline),
    "encoding": Target(
        lambda: [
            f"# größe\n{GRAPH}".encode(name)
            for name in ("utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32")
        ],
        lambda generator, data: data[: generator.randrange(len(data) + 1)] + generator.randbytes(2),
        check_encoding,
    ),
}
