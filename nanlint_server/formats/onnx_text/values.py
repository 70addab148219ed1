"""Types, and the entries of a graph's input, output and initializer lists."""

import re
from functools import lru_cache

from nanlint_server import limits
from nanlint_server.formats.onnx_text.cursor import WORD, Cursor, ParseError
from nanlint_server.formats.onnx_text.literals import EXTERNAL_DATA, read_tensor
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import static
from nanlint_server.ir.graph import Value
from nanlint_server.ir.source import Layout, Span, TextEdit
from nanlint_server.ir.types import DeclaredDim, Type

TYPE_WORDS = {*dtypes.NAMES, "seq", "optional", "map", "sparse_tensor", "opaque"}

_DIM = rf"(?:[0-9]{{1,18}}|{WORD}|\?)"
_PLAIN_DIMS = re.compile(rf"\[({_DIM}(?:,{_DIM})*+)\]")
# As printers write a tensor's type. Its two groups are for `plain_type`.
PLAIN_TYPE = rf"({WORD})(?:{_PLAIN_DIMS.pattern})?"
_PLAIN_VALUE = re.compile(rf'{PLAIN_TYPE} ({WORD}|"[^"\\\n]*+")')
_OTHER_SPELLINGS = {
    "float32": "float", "f32": "float", "fp32": "float", "float64": "double", "f64": "double",
    "half": "float16", "f16": "float16", "fp16": "float16", "bf16": "bfloat16", "int": "int32",
    "long": "int64", "i32": "int32", "i64": "int64", "boolean": "bool",
}  # fmt: skip


def read_type(cursor: Cursor, depth: int = 0) -> Type:
    if depth > limits.NESTING:
        raise ParseError(Span(cursor.pos, cursor.pos + 1), f"types nest more than {limits.NESTING} deep")
    if cursor.peek_word() in dtypes.BY_NAME:
        return _tensor_type(cursor)
    kind = cursor.word()
    cursor.expect("(")
    if kind == "sparse_tensor":
        result = _tensor_type(cursor)._replace(kind="sparse_tensor")
    elif kind == "opaque":
        first = _dotted(cursor)
        result = Type(kind="opaque", opaque=(first, _dotted(cursor)) if cursor.take(",") else ("", first))
    else:
        key = dtypes.UNDEFINED
        if kind == "map":
            key = _element_type(cursor)
            cursor.expect(",")
        element = read_type(cursor, depth + 1) if cursor.peek_word() in TYPE_WORDS else None
        result = Type(key, None, "seq" if kind == "seq" else "map" if kind == "map" else "optional", element)
    cursor.expect(")")
    return result


def _dotted(cursor: Cursor) -> str:
    parts = [cursor.optional_name() or ""]
    while cursor.take("."):
        parts.append(cursor.name())
    return ".".join(parts)


def _element_type(cursor: Cursor) -> int:
    if cursor.peek_word() not in dtypes.BY_NAME:
        raise cursor.expected("an element type")
    return dtypes.BY_NAME[cursor.word()]


@lru_cache(maxsize=1024)
def plain_type(word: str, dims: str | None) -> Type | None:
    sizes = (
        None if dim == "?" else int(dim) if dim.isdigit() else dim
        for dim in (dims.split(",") if dims else ())
    )
    return Type(dtypes.BY_NAME[word], tuple(sizes)) if word in dtypes.BY_NAME else None


def _tensor_type(cursor: Cursor) -> Type:
    dtype = _element_type(cursor)
    if (plain := _PLAIN_DIMS.match(cursor.text, cursor.pos)) and (
        found := plain_type(dtypes.NAMES[dtype], plain[1])
    ):
        cursor.move(plain.end())
        return found
    if EXTERNAL_DATA.match(cursor.text, cursor.pos) or not cursor.take("["):
        return Type(dtype, ())
    return Type(dtype, tuple(cursor.listed(lambda: _dim(cursor), "]", may_be_empty=True)) or None)


def _dim(cursor: Cursor) -> DeclaredDim:
    if cursor.take("?"):
        return None
    name = cursor.optional_name()
    return cursor.integer("a size, a name or `?`") if name is None else name


def tensor_shape(declared: Type | None, span: Span) -> tuple[int, tuple[int, ...]]:
    """The dtype and shape of a type that is followed by data."""
    if declared is None or declared.kind != "tensor":
        raise ParseError(span, "data needs a tensor type before it, such as `float[2]`")
    shape = static(declared.dims)
    if shape is None:
        raise ParseError(span, "a tensor with data needs a number for each size")
    return declared.dtype, shape


def misspelt_type(word: str, start: int) -> ParseError | None:
    """The error for `float32` and its like, which every other tool accepts."""
    if word not in _OTHER_SPELLINGS:
        return None
    span, right = Span(start, start + len(word)), _OTHER_SPELLINGS[word]
    message = f"ONNX text has no type `{word}`"
    fix = f"Change to `{right}`", TextEdit(span, right)
    # `int` has 32 bits in C and PyTorch, and 64 in NumPy.
    return ParseError(span, message, f"write `{right}`", fix, is_respelling=word != "int")


def _type_and_name(cursor: Cursor) -> tuple[Type | None, Span | None, str, Span]:
    """Each with its span, counted from the start of the entry."""
    start = cursor.pos
    if (plain := _PLAIN_VALUE.match(cursor.text, start)) and (declared := plain_type(plain[1], plain[2])):
        name_start, end = plain.span(3)
        cursor.move(end)
        return (
            declared,
            Span(0, name_start - 1 - start),
            plain[3].strip('"'),
            Span(name_start - start, end - start),
        )
    word = cursor.peek_word()
    declared = read_type(cursor) if word in TYPE_WORDS else None
    type_span = Span(0, cursor.end - start) if declared else None
    name_start = cursor.pos
    name = cursor.name()
    name_span = Span(name_start - start, cursor.end - start)
    if word and not declared and (cursor.peek() == "[" or (cursor.peek_word() and word in _OTHER_SPELLINGS)):
        unknown = ParseError(name_span.shifted(start), f"ONNX text has no type `{word[:60]}`")
        raise misspelt_type(word, start) or unknown
    return declared, type_span, name, name_span


def read_value(cursor: Cursor, with_data: bool) -> Value:
    start = cursor.pos
    declared, type_span, name, name_span = _type_and_name(cursor)
    tensor = data_span = None
    if with_data and cursor.take("="):
        dtype, shape = tensor_shape(declared, Span(start, start + name_span.end))
        data_start = cursor.pos
        tensor = read_tensor(cursor, dtype, shape, name)
        data_span = Span(min(data_start, cursor.end) - start, cursor.end - start)
    return Value(
        name, declared, tensor, Layout(cursor.end - start, (name_span,), type=type_span, data=data_span)
    )
