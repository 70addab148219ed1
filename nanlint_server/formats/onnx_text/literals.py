"""The elements of a tensor literal, read as ONNX's parser reads them."""

import json
import math
import re
from array import array
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from nanlint_server import limits
from nanlint_server.formats.onnx_text.cursor import (
    NUMBER,
    SPACE,
    STRING,
    Cursor,
    ParseError,
    is_integer,
    to_integer,
)
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.source import Span, TextEdit
from nanlint_server.ir.types import Tensor

_PLAIN_NUMBERS = re.compile(rf"\{{\s*+({NUMBER}(?:,\s*+{NUMBER})*+)\s*+\}}", re.ASCII)
_DIGITS_AND_SIGNS = re.compile(r"\{([-+0-9.eE, ]*+)\}")
_BELOW_TIE = np.uint64(2**28 - 1)  # the bits of a float64 that are 0 in a tie
_read_json = json.JSONDecoder(parse_int=float).raw_decode
_LARGEST_FLOAT = dtypes.FLOATS[dtypes.FLOAT].largest
EXTERNAL_DATA = re.compile(rf"\[{SPACE}{STRING}{SPACE}:")
# The key by which a binary's text points at a tensor in memory.
HELD = "tensor"
_PAIR = r'"[^"\\\n]*+": ?"[^"\\\n]*+"'
_PLAIN_PAIRS = re.compile(rf"\[{_PAIR}(?:, ?{_PAIR})*+\]")
_NOT_INTEGER = re.compile(r"[.eEnN]")
_DECIMAL = {dtypes.FLOAT: "f4", dtypes.COMPLEX64: "f4", dtypes.DOUBLE: "f8", dtypes.COMPLEX128: "f8"}
_FIELD_RANGE = {dtypes.INT64: dtypes.INT64, dtypes.UINT32: dtypes.UINT64, dtypes.UINT64: dtypes.UINT64}

Data = Array | Callable[[], Array] | None


def decimals(tokens: list[str], width: str = "f4") -> Array:
    wide = np.fromiter(map(float, tokens), np.float64, len(tokens))
    if width == "f8":
        return wide
    with np.errstate(all="ignore"):
        narrow = wide.astype("f4")
        # ONNX rounds the decimal once. One that float64 has rounded to a tie is moved back to its own side.
        for i in _possible_ties(wide, narrow):
            if (exact := Decimal(tokens[i].strip())) != (near := Decimal(float(wide[i]))):
                narrow[i] = math.nextafter(wide[i], math.inf if exact > near else -math.inf)
    return narrow


def _possible_ties(wide: Array, narrow: Array) -> list[int]:
    """Where a float64 may lie halfway between two float32s. Even `7.038531e-26` comes to lie there."""
    short = (wide.view(np.uint64) & _BELOW_TIE == 0).nonzero()[0]
    if short.size:
        short = short[(wide[short] != narrow[short]) & np.isfinite(wide[short])]
    return list(short)


def overflows(tokens: list[str], values: Array) -> str | None:
    """The first number that is written as finite and does not fit."""
    if math.isfinite(sum(values.tolist())):
        return None
    spoiled = (tokens[i].strip() for i in np.flatnonzero(np.isinf(values)))
    return next((token for token in spoiled if "n" not in token.lower()), None)


def _plain_floats(text: str, shape: tuple[int, ...]) -> Array | None:
    """Most float literals in half the time, and None for the rest. JSON's numbers are ONNX's too."""
    if len(shape) > limits.RANK or min(shape, default=1) < 1:
        return None
    try:
        numbers, _ = _read_json(f"[{text}]")
    except ValueError:
        return None
    # The norm is the quickest bound on every number's size.
    if len(numbers) != math.prod(shape) or math.hypot(*numbers) > _LARGEST_FLOAT:
        return None
    narrow = np.array(numbers, "f4")
    # A tie has three bytes of zeros, and float32 does not hold it. Those tests are the quicker ones.
    may_tie = b"\0\0\0" in array("d", numbers).tobytes() and narrow.tolist() != numbers
    return None if may_tie and _possible_ties(np.array(numbers), narrow) else narrow.reshape(shape)


def read_tensor(cursor: Cursor, dtype: int, shape: tuple[int, ...], name: str) -> Tensor:
    """Reads the data ahead. Elements that do not fit are a problem, and leave the tensor unknown."""
    start = cursor.pos
    if plain := _PLAIN_PAIRS.match(cursor.text, start):
        cursor.move(plain.end())
        words = plain.group().split('"')
        if words[1] == HELD and (held := cursor.held.get(words[3])):
            if (held.dtype, held.shape) != (dtype, shape):
                message = f"the elements of `{name}` are of another type than it is declared with"
                cursor.problems.append(Problem("type-mismatch", Span(start, cursor.end), message, value=name))
            return held
        return Tensor(dtype, shape, external=dict(zip(words[1::4], words[3::4], strict=True)), name=name)
    plain = _DIGITS_AND_SIGNS.match(cursor.text, start) if dtype == dtypes.FLOAT else None
    if plain and (values := _plain_floats(plain[1], shape)) is not None:
        cursor.move(plain.end())
        return Tensor(dtype, shape, values, name=name)
    if cursor.take("["):
        return Tensor(dtype, shape, external=dict(cursor.listed(lambda: string_pair(cursor), "]")), name=name)
    # ONNX's printer writes `...` for types it cannot print, and a lone `}` for no strings.
    if cursor.take("..."):
        return Tensor(dtype, shape, name=name)
    tokens: list[str] = []
    if dtype == dtypes.STRING:
        if cursor.take("{"):
            tokens = cursor.listed(cursor.string, "}", may_be_empty=True)
        elif 0 in shape:
            cursor.take("}")
    elif plain := _PLAIN_NUMBERS.match(cursor.text, start):
        tokens = plain.group(1).split(",")
        cursor.move(plain.end())
    elif cursor.take("{"):
        tokens = cursor.listed(cursor.number, "}", may_be_empty=True)
    span = Span(start, cursor.end) if cursor.end > start else Span(cursor.end - 1, cursor.end)
    data = _decode(tokens, dtype, shape, span)
    if isinstance(data, Problem):
        cursor.problems.append(data._replace(value=name))
        return Tensor(dtype, shape, name=name)
    return Tensor(dtype, shape, data, name=name)


def string_pair(cursor: Cursor) -> tuple[str, str]:
    key = cursor.string()
    cursor.expect(":")
    return key, cursor.string()


def _decode(tokens: list[str], dtype: int, shape: tuple[int, ...], span: Span) -> Data | Problem:
    if dtype == dtypes.UNDEFINED:
        return Problem("type-mismatch", span, "a tensor with data needs an element type")
    try:
        flat = _elements(tokens, dtype, span)
    except ParseError as error:
        return error.problem
    bits = dtypes.BITS.get(dtype, 8)
    wanted = math.prod(shape) * (2 if dtype in (dtypes.COMPLEX64, dtypes.COMPLEX128) else 1)
    stored = -(-wanted * bits // 8) if bits in (2, 4) else wanted
    if shape and min(shape) < 0:
        return Problem("shape-mismatch", span, "a tensor with data cannot have a negative size")
    if len(tokens) != stored:
        unit = "packed byte" if bits in (2, 4) else "value"
        message = f"this shape holds {stored} {unit}{'s' * (stored != 1)}, but the literal has {len(tokens)}"
        hint = "one value does not fill a tensor: use `ConstantOfShape`" if len(tokens) == 1 else ""
        return Problem("shape-mismatch", span, message, hint)
    if len(shape) > limits.RANK or math.prod(filter(None, shape)) >= 2**56:
        return None
    if dtype in _DECIMAL:
        return flat.view(dtypes.to_numpy(dtype)).reshape(shape)
    if (dtype in dtypes.INTEGERS and bits >= 8) or dtype == dtypes.STRING:
        return flat.astype(dtypes.to_numpy(dtype)).reshape(shape)
    return lambda: _from_patterns(flat, dtype, wanted).reshape(shape)


def _elements(tokens: list[str], dtype: int, span: Span) -> Array:
    name = dtypes.NAMES[dtype]
    if dtype == dtypes.STRING:
        return np.array(tokens, object)
    if dtype in _DECIMAL:
        values = decimals(tokens, _DECIMAL[dtype])
        if too_large := overflows(tokens, values):
            raise ParseError(
                span, f"`{too_large[:40]}` is too large for {name}", "write `inf` if you mean it"
            )
        return values
    if _NOT_INTEGER.search("".join(tokens)):
        raise _not_integers([token.strip() for token in tokens], dtype, span)
    numbers = [to_integer(token.strip()) for token in tokens]
    field = _FIELD_RANGE.get(dtype, dtypes.INT32)
    low, high = dtypes.INTEGERS[field]
    if numbers and not low <= min(numbers) <= max(numbers) <= high:
        outside = next(number for number in numbers if not low <= number <= high)
        raise ParseError(span, f"`{outside}` does not fit in {name}")
    return np.array(numbers, dtypes.to_numpy(field))


def _not_integers(tokens: list[str], dtype: int, span: Span) -> ParseError:
    name = dtypes.NAMES[dtype]
    first = next(token for token in tokens if not is_integer(token))
    if dtype not in dtypes.FLOATS or dtypes.BITS[dtype] < 6:
        return ParseError(span, f"{name} data holds integers, and `{first[:40]}` is not one")
    with np.errstate(all="ignore"):
        values = decimals(tokens, "f8").astype(dtypes.to_numpy(dtype))
    patterns = values.view(f"u{values.itemsize}").tolist()
    edit = TextEdit(span, "{" + ", ".join(map(str, patterns)) + "}")
    return ParseError(
        span,
        f"{name} data is written as integer bit patterns, and `{first[:40]}` is not one",
        f"{first[:40]} is written `{patterns[tokens.index(first)]}`",
        fix=(f"Write the values as {name} bit patterns", edit),
        is_respelling=True,
    )


def _from_patterns(numbers: Array, dtype: int, count: int) -> Array:
    bits = dtypes.BITS[dtype]
    patterns = numbers.astype("u2" if bits == 16 else "u1")
    if bits in (2, 4):
        patterns = (patterns[:, None] >> np.arange(0, 8, bits, dtype="u1")).ravel()[:count]
    if bits < 8:
        patterns = patterns & (2**bits - 1)
    return patterns.view(dtypes.to_numpy(dtype))
