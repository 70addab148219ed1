"""Half floats by their bits. NumPy converts and compares them one element at a time."""

import numpy as np

from nanlint_server.ir.dtypes import Array, is_half

_SIGN = 0x8000
_FLOAT16_INF = 0x7C00
# For fewer elements, one call of NumPy's own conversion is quicker than several.
_FEW = 2**12
# Clears the copies of the sign that a shift leaves at the top of the exponent.
_WITHOUT_SIGN_COPIES = np.int32(~0x70000000)
# The difference between the two types' exponent biases.
_REBIAS = np.float32(2.0 ** (127 - 15))


def as_float32(values: Array) -> Array:
    """As `astype`, and several times as quick for bfloat16 and for finite float16."""
    if values.size < _FEW or not is_half(values):
        return values.astype(np.float32)
    if values.dtype != np.float16:
        upper = values.view(np.uint16).astype(np.uint32)
        upper <<= 16
        return upper.view(np.float32)
    signed = values.view(np.int16)
    if signed.max() >= _FLOAT16_INF or values.view(np.uint16).max() >= _SIGN | _FLOAT16_INF:
        return values.astype(np.float32)
    bits = signed.astype(np.int32)
    bits <<= 13
    bits &= _WITHOUT_SIGN_COPIES
    wide = bits.view(np.float32)
    wide *= _REBIAS
    return wide


def half_extremes(values: Array) -> Array:
    """The least and the greatest of some float16 or bfloat16 values. If any value is NaN, one of these is."""
    signed, unsigned = values.view(np.int16), values.view(np.uint16)
    # As integers, a sign's values rise with their magnitude. Each view has one sign on top.
    low, high = int(unsigned.max()), int(signed.max())
    if low < _SIGN:
        low = int(unsigned.min())
    elif high < 0:
        high = int(unsigned.min())
    return np.array([low, high], np.uint16).view(values.dtype)
