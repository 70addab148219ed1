"""Says what a file is, when it is not what its extension claims.

puremagic knows none of ONNX, GGUF, safetensors, TensorFlow Lite and Git LFS pointers.
"""

import re

from nanlint_server.formats.mapping import Content
from nanlint_server.formats.other_languages import other_language

_HEAD = 4096
_GAP = r"(?:\s++|(?:#|//)[^\r\n]*+)*+"

_RLX = re.compile(rf"\ufeff?{_GAP}graph\s*@")
_RLXMODEL = re.compile(rf"\ufeff?{_GAP}rlxmodel{_GAP}\b0*(\d+)\b(?:{_GAP}opset{_GAP}\b0*(\d+)\b)?")
_RLXMODEL_VERSIONS = {"rlxmodel": "1", "opset": "1"}
# Without a header, the two spellings of RLX differ in which comes first, the shape or the dtype.
_RLX_TYPE = re.compile(r"^[ \t]*%\d+\s*=.*:\s*\[[\d?, ]*\]\s*[a-z]", re.MULTILINE)
_RLXMODEL_TYPE = re.compile(r"^[ \t]*%[\w.]+\s*=.*:\s*\w+\[", re.MULTILINE)
_RLX_LABEL = re.compile(r"^[ \t]*%[\w.]+ =", re.MULTILINE)
_PREAMBLE = re.compile(rf"\ufeff?{_GAP}")
_ONNX_TEXT = re.compile(rf'\ufeff?{_GAP}(?:<{_GAP}\w+\s*:|(?:\w+|"[^"\n]*")\s*(?:\(|=>))')
_PROTOBUF_FIELD = re.compile(rf"{_GAP}(?:ir_version|producer_name|opset_import|graph|node)\s*[:{{]")
_PROTOBUF_MESSAGE = re.compile(rf"\b(?:graph|node|opset_import)\s*:?\s*\{{{_GAP}\w+\s*[:{{]")
_JSON = r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:'
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_WIDE_LETTERS = re.compile(r"(?:\0[ -~]){16}")
_TEXT_KINDS = {
    r"version https://(?:git-lfs|hawser)\.github\.com/spec/": (
        "a Git LFS pointer, not the file that it stands for; `git lfs pull` fetches that"
    ),
    r"(?:\.\./)*(?:\.git)?/annex/objects/": "a git-annex pointer; `git annex get` fetches the file",
    _JSON: "JSON; if it holds an ONNX model, give it the extension .onnxjson",
    r"(?i)\s*<(?:!doctype html|html[\s>])": "a web page; a download may have saved the page about the model",
}
_BINARY_KINDS = {
    rb"PK\x03\x04": "a zip archive (PyTorch checkpoints and .npz files are such)",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": "a gzip archive; unpack it first",
    rb"ML\xefR": "MLIR bytecode; export the model that it came from to ONNX",
    rb"GGUF": "a GGUF model",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"....ORTM": "a model in onnxruntime's .ort format; use the .onnx that it was made from",
    rb'....\0\0\0\0\{"': "a safetensors file, which holds weights and no graph",
}
# Field 1, the IR version, then the tag of another field of ModelProto.
_ONNX_BINARY = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")


def is_rlx(text: str) -> bool:
    return _RLX.match(text) is not None


def is_rlxmodel(text: str) -> bool:
    return _RLXMODEL.match(text) is not None


def rlx_types(text: str) -> tuple[bool, bool]:
    """Whether the first statements have a type as `.rlx` writes it, and one as `.rlxmodel` does."""
    head = _head(text)
    return bool(_RLX_TYPE.search(head)), bool(_RLXMODEL_TYPE.search(head))


def newer_rlxmodel(text: str) -> str | None:
    """Words that follow "is", for a version whose ops may mean something else."""
    found = _RLXMODEL.match(text)
    for (word, newest), given in zip(
        _RLXMODEL_VERSIONS.items(), found.groups() if found else (), strict=False
    ):
        if given and (len(given), given) > (len(newest), newest):
            return f"written for `{word} {given[:20]}`, but this nanlint reads `{word} {newest}`; upgrade it"
    return None


def _head(text: str) -> str:
    """The start of a text, below its opening comments."""
    start = found.end() if (found := _PREAMBLE.match(text)) else 0
    return text[start : start + _HEAD]


def is_onnx_text(text: str) -> bool:
    return _ONNX_TEXT.match(text) is not None and not _RLX_LABEL.search(_head(text))


def is_onnx_binary(data: Content) -> bool:
    return _ONNX_BINARY.match(data) is not None


def is_protobuf_text(text: str) -> bool:
    head = text[:_HEAD]
    return bool(_PROTOBUF_FIELD.match(head) and _PROTOBUF_MESSAGE.search(head))


def is_json(text: str) -> bool:
    return re.match(_JSON, text[:_HEAD]) is not None


def is_binary_data(text: str) -> bool:
    """Whether decoded bytes are too full of control characters to be text with a stray one."""
    head = text[:_HEAD]
    return len(_CONTROL.findall(head)) > 2 + len(head) // 20


def foreign_text(text: str) -> str | None:
    """What this text is, as words that follow "is", if it is of a kind that nanlint does not read."""
    head = text[:_HEAD].removeprefix("\ufeff")
    if is_protobuf_text(head):
        return "protobuf text; if it holds an ONNX model, give it the extension .textproto"
    return next((kind for start, kind in _TEXT_KINDS.items() if re.match(start, head)), None)


def is_unmarked_wide_text(text: str) -> bool:
    """Whether it has a NUL beside each letter: UTF-16 that was not known for it, and was read as bytes."""
    return "\0" in text and _WIDE_LETTERS.search(text) is not None


def foreign_language(text: str) -> str | None:
    return other_language(_head(text))


def foreign_binary(data: bytes) -> str | None:
    return next((kind for start, kind in _BINARY_KINDS.items() if re.match(start, data, re.DOTALL)), None)
