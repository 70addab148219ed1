"""Element types, numbered as ONNX numbers them."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NAMES = (
    "undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
    "float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn",
    "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0",
    "uint2", "int2", "float6e2m3", "float6e3m2",
)  # fmt: skip
BY_NAME = {name: code for code, name in enumerate(NAMES)}

UNDEFINED, FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL = range(10)
FLOAT16, DOUBLE, UINT32, UINT64, COMPLEX64, COMPLEX128, BFLOAT16 = range(10, 17)

_NATIVE = {
    FLOAT: "float32", UINT8: "uint8", INT8: "int8", UINT16: "uint16", INT16: "int16", INT32: "int32",
    INT64: "int64", STRING: "object", BOOL: "bool", FLOAT16: "float16", DOUBLE: "float64",
    UINT32: "uint32", UINT64: "uint64", COMPLEX64: "complex64", COMPLEX128: "complex128",
}  # fmt: skip
_EXTENDED = {
    16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz",
    21: "uint4", 22: "int4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
    27: "float6_e2m3fn", 28: "float6_e3m2fn",
}  # fmt: skip
_BY_NUMPY_NAME = {name: code for code, name in (_NATIVE | _EXTENDED).items()}

BITS = {
    FLOAT: 32, UINT8: 8, INT8: 8, UINT16: 16, INT16: 16, INT32: 32, INT64: 64, BOOL: 8, FLOAT16: 16,
    DOUBLE: 64, UINT32: 32, UINT64: 64, COMPLEX64: 64, COMPLEX128: 128, BFLOAT16: 16, 17: 8, 18: 8, 19: 8,
    20: 8, 21: 4, 22: 4, 23: 4, 24: 8, 25: 2, 26: 2, 27: 6, 28: 6,
}  # fmt: skip


class FloatInfo(NamedTuple):
    largest: float
    smallest_normal: float
    smallest: float  # the least value above zero
    epsilon: float  # the gap between 1 and the next value


FLOATS = {
    FLOAT: FloatInfo(3.4028234663852886e38, 2.0**-126, 2.0**-149, 2.0**-23),
    DOUBLE: FloatInfo(1.7976931348623157e308, 2.0**-1022, 5e-324, 2.0**-52),
    FLOAT16: FloatInfo(65504.0, 2.0**-14, 2.0**-24, 2.0**-10),
    BFLOAT16: FloatInfo(3.3895313892515355e38, 2.0**-126, 2.0**-133, 2.0**-7),
    17: FloatInfo(448.0, 2.0**-6, 2.0**-9, 2.0**-3),
    18: FloatInfo(240.0, 2.0**-7, 2.0**-10, 2.0**-3),
    19: FloatInfo(57344.0, 2.0**-14, 2.0**-16, 2.0**-2),
    20: FloatInfo(57344.0, 2.0**-15, 2.0**-17, 2.0**-2),
    23: FloatInfo(6.0, 1.0, 0.5, 0.5),
    24: FloatInfo(2.0**127, 2.0**-127, 2.0**-127, 1.0),
    27: FloatInfo(7.5, 1.0, 0.125, 0.125),
    28: FloatInfo(28.0, 0.25, 0.0625, 0.25),
}
# The floats that arithmetic runs in. The others only store values.
ARITHMETIC_FLOATS = frozenset({FLOAT, DOUBLE, FLOAT16, BFLOAT16})

INTEGERS = {
    **{
        code: (-(2 ** (BITS[code] - 1)), 2 ** (BITS[code] - 1) - 1)
        for code in (INT8, INT16, INT32, INT64, 22, 26)
    },
    **{code: (0, 2 ** BITS[code] - 1) for code in (UINT8, UINT16, UINT32, UINT64, 21, 25)},
    BOOL: (0, 1),
}

PRECISIONS = {"f16": FLOAT16, "bf16": BFLOAT16}
HALVES = frozenset(PRECISIONS.values())


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    if dtype in _NATIVE:
        return np.dtype(_NATIVE[dtype])
    # Imported late: it can take longer than linting a whole model.
    import ml_dtypes

    result: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _EXTENDED[dtype]))
    return result


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    return STRING if dtype.kind in "OSUT" else _BY_NUMPY_NAME.get(dtype.name, UNDEFINED)


def round_to(values: Array, dtype: int) -> Array:
    """The nearest values of `dtype`, kept in the array's own type."""
    with np.errstate(all="ignore"):
        return values.astype(to_numpy(dtype)).astype(values.dtype)


def is_half(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.itemsize == 2 and value.dtype.kind in "fV"
