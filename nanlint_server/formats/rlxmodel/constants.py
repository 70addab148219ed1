"""`const [values]`: a small constant written as numbers, where other ones are bytes."""

from typing import Any

import numpy as np

from nanlint_server.formats.rlx.dialect import base64_text
from nanlint_server.formats.rlx.dtypes import Typed, dims_text, dtype_text, element_count
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlxmodel.tokens import respelt
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.source import Span
from nanlint_server.words import counted

_COMPLEX = (dtypes.COMPLEX64, dtypes.COMPLEX128)
# RLX prints a longer one as bytes.
_MOST_VALUES = 256


def can_be_values(array: Array) -> bool:
    return array.size <= _MOST_VALUES and dtypes.from_numpy(array.dtype) not in (*dtypes.HALVES, *_COMPLEX)


def values_text(array: Array) -> str:
    words = [str(each).lower() for each in array.flat]
    return f"[{', '.join(words)}]" if array.ndim else words[0]


def const_bytes(given: Any, declared: Typed, whole: Span, span: Span) -> bytes:
    """`span` is that of the values, and `whole` takes in the keyword. Raises StatementError."""
    values, dtype = given if isinstance(given, list) else [given], declared.dtype
    if not all(isinstance(each, int | float) for each in values):
        raise StatementError("syntax", span, "a `const` is a number, or one flat list of numbers")
    if len(values) != (count := element_count(declared.dims)):
        wanted = "has no fixed size" if count is None else f"has {counted(count, 'element')}"
        message = f"this `const` has {counted(len(values), 'value')}, but {dims_text(declared.dims)} {wanted}"
        raise StatementError("shape-mismatch", span, message)
    as_bytes = f'a constant of {dtype_text(dtype)} is written as its bytes: `Constant{{data: b64"..."}}`'
    if dtype in _COMPLEX:
        raise StatementError("syntax", whole, as_bytes)
    if dtype in dtypes.FLOATS:
        with np.errstate(all="ignore"):
            array = np.array(list(map(float, values))).astype(dtypes.to_numpy(dtype))
        if dtype in dtypes.HALVES:
            raise respelt(whole, as_bytes, f"Constant{{data: {base64_text(array)}}}", "Write it as bytes")
        return array.tobytes()
    stored = dtypes.UINT8 if dtype == dtypes.BOOL else dtype
    least, most = dtypes.INTEGERS[stored]
    for each in values:
        if isinstance(each, float) or not least <= each <= most:
            raise StatementError("type-mismatch", span, f"`{each}` is not a value of {dtype_text(dtype)}")
    return np.array(values, dtypes.to_numpy(stored)).tobytes()
