"""A model's protobuf written as text or as JSON. `onnx` turns those into a binary's bytes, and back."""

import re
from pathlib import PurePath

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.syntax import OnnxBinary
from nanlint_server.ir.source import LINE_BREAK

# Protobuf's messages quote the whole line, which may be a weight, and list every field that there is.
_NOISE = re.compile(
    r"""(?<=\d : )(['"]).*?(?<!\\)\1: |\s*Available Fields.*|Failed to parse \w+ field: """, re.S
)
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|(#[^\r\n]*)""")
_CAUSE_LENGTH = 200
_FLOAT_FIELD = re.compile(r'"(?:f|floats|floatData|float_data)"\s*:\s*(?:\[[^\]]*\]|[-+.\de]+)')
_ONNX_FIELD = re.compile(r"(?:\s++|#[^\r\n]*+)*+ir_version\s*:")


class SerializedOnnx(OnnxBinary):
    """`name` is the format's in `onnx.serialization`."""

    def __init__(self, name: str, title: str, most_bytes: int) -> None:
        self.name, self.title, self.most_bytes = name, title, most_bytes

    def to_binary(self, text: str) -> bytes:
        """Raises NanlintError with a message that is to follow the file's name."""
        if len(text) > self.most_bytes:
            raise NanlintError(
                f"is larger than {self.most_bytes // 2**20} MiB, the limit for {self.title}; "
                "`onnx.load` reads it and `onnx.save` writes a .onnx"
            )
        if not text.strip():
            raise NanlintError("is empty")
        import onnx
        from google.protobuf import json_format, text_format

        serializer = onnx.serialization.registry.get(self.name)
        try:
            return serializer.deserialize_proto(
                _largest_in_full(LINE_BREAK.sub("\n", text)), onnx.ModelProto()
            ).SerializeToString()
        except RecursionError:
            cause = "it nests too deeply"
        except (text_format.Error, json_format.Error, ValueError) as error:
            cause = " ".join(_NOISE.sub("", str(error)).split())[:_CAUSE_LENGTH].removesuffix(".")
        raise NanlintError(f"is not a valid ONNX model in {self.title}: {cause.replace(' : ', ': ', 1)}")

    def to_text(self, data: bytes) -> str:
        import onnx

        proto = onnx.ModelProto.FromString(data)
        text: bytes = onnx.serialization.registry.get(self.name).serialize_proto(proto)
        return _largest_in_full(text.decode())

    def comments(self, text: str) -> list[str]:
        return [found[1] for found in _STRING_OR_COMMENT.finditer(text) if found[1]] if "#" in text else []


def _largest_in_full(text: str) -> str:
    """In JSON, protobuf rounds the largest float32 up when it prints it, and then refuses to read it."""
    short, full = "3.4028235e+38", "3.4028234663852886e+38"
    return _FLOAT_FIELD.sub(lambda field: field[0].replace(short, full), text) if short in text else text


def starts_as_model(text: str) -> bool:
    """Whether protobuf text opens as `onnx` writes a model, and so is no other program's."""
    return _ONNX_FIELD.match(text) is not None


ONNX_TEXTPROTO = SerializedOnnx("textproto", "protobuf text", limits.PROTOBUF_TEXT_BYTES)
ONNX_JSON = SerializedOnnx("json", "JSON", limits.TEXT_BYTES)
SERIALIZED_EXTENSIONS = {
    **dict.fromkeys((".textproto", ".txtpb", ".pbtxt", ".prototxt"), ONNX_TEXTPROTO),
    **dict.fromkeys((".json", ".onnxjson"), ONNX_JSON),
}


def serialized_for(path: str | PurePath) -> SerializedOnnx | None:
    """The format that `onnx` gives this extension. Most files that have one are no models."""
    return SERIALIZED_EXTENSIONS.get(PurePath(path).suffix.lower())
