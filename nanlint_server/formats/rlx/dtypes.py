"""RLX's types, and how it spells them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ir.types import DeclaredDim

DTYPES = {
    "f16": dtypes.FLOAT16, "bf16": dtypes.BFLOAT16, "f32": dtypes.FLOAT, "f64": dtypes.DOUBLE,
    "i8": dtypes.INT8, "i16": dtypes.INT16, "i32": dtypes.INT32, "i64": dtypes.INT64, "u8": dtypes.UINT8,
    "u32": dtypes.UINT32, "bool": dtypes.BOOL, "c64": dtypes.COMPLEX64, "c128": dtypes.COMPLEX128,
}  # fmt: skip
# As a payload writes them.
VARIANTS = {"Bool" if name == "bool" else name.upper(): dtype for name, dtype in DTYPES.items()}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# A size, a dynamic dim such as "?0", or None for a size that is computed from dynamic ones.
Dims = tuple[DeclaredDim, ...]


class Typed(NamedTuple):
    name: str
    dtype: int
    dims: Dims


def element_count(dims: Dims) -> int | None:
    sizes = [dim for dim in dims if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(dims) else None


def shapes_differ(a: Dims, b: Dims) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))


def dtype_text(dtype: int) -> str:
    return _NAMES.get(dtype) or (dtypes.NAMES[dtype] if dtype else "?")


def dims_text(dims: Iterable[object] | None) -> str:
    if dims is None:
        return "[...]"
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in dims) + "]"


def type_text(dtype: int, dims: Iterable[object] | None) -> str:
    return f"{dims_text(dims)} {dtype_text(dtype)}"
