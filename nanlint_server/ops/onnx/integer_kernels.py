"""Kernels of the quantised ops. Sums in float64 are exact here, and far quicker than in integers."""

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels import KernelCall, NotCovered
from nanlint_server.ops.onnx.convolutions import conv_kernel
from nanlint_server.ops.onnx.products import matmul_kernel


def _centred(x: Array, zero: Array | None) -> Array:
    if x.dtype.kind not in "iu":
        raise NotCovered
    return x.astype(np.float64) if zero is None else np.subtract(x, zero, dtype=np.float64)


def _first_axis(vector: Array | None, rank: int) -> Array | None:
    """A vector along the first of the last `rank` axes: a matrix's rows, or the filters."""
    return vector.reshape(-1, *[1] * (rank - 1)) if vector is not None and vector.ndim == 1 else vector


def _as_int32(sums: Array) -> Array:
    return sums.astype(np.int64).astype(np.int32)  # a sum that is too large wraps, as in a backend


def _quantized(sums: Array, scale: Array, zero: Array) -> Array:
    if zero.dtype.kind not in "iu":
        raise NotCovered
    limits = np.iinfo(zero.dtype)
    rounded: Array = np.clip(np.rint(_as_int32(sums) * scale) + zero, limits.min, limits.max)
    return rounded.astype(zero.dtype)


def _matrix_sums(call: KernelCall, a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    sums: Array = matmul_kernel(call, _centred(a, _first_axis(a_zero, min(a.ndim, 2))), _centred(b, b_zero))
    return sums


def _window_sums(
    call: KernelCall, x: Array, w: Array, zeros: tuple[Array | None, ...], bias: Array | None
) -> Array:
    sums: Array = conv_kernel(call, _centred(x, zeros[0]), _centred(w, _first_axis(zeros[1], w.ndim)), bias)
    return sums


def quantize_by_range(call: KernelCall, x: Array) -> tuple[Array, Array, Array]:
    """Spreads the elements, and zero, over the 256 values of uint8."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / np.float32(255) if high != low else np.float32(1))
    if x.dtype != np.float32 or not 0 < scale < np.inf:
        raise NotCovered
    zero = np.rint(-low / scale).clip(0, 255)
    return (np.rint(x / scale) + zero).clip(0, 255).astype(np.uint8), scale, zero.astype(np.uint8)


def floats_of(x: Array, scale: Array, zero: Array | None) -> Array:
    """The float32 values that `x` stands for, under one scale and one zero point."""
    return np.asarray(
        (x.astype(np.float32) - (0 if zero is None else zero.item())) * np.float32(scale.item())
    )


def dequantize(call: KernelCall, x: Array, scale: Array, zero: Array | None = None) -> Array:
    """Only with one float32 scale for the whole tensor, which is how activations are quantised."""
    if x.dtype.kind not in "iu" or scale.ndim or scale.dtype != np.float32 or call.get("output_dtype"):
        raise NotCovered
    return floats_of(x, scale, zero)


def integer_matmul(
    call: KernelCall, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return _as_int32(_matrix_sums(call, a, b, a_zero, b_zero))


def integer_conv(
    call: KernelCall, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Array:
    return _as_int32(_window_sums(call, x, w, (x_zero, w_zero), None))


def scaled_matmul(call: KernelCall, *operands: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    if a_scale.size > 1 or scale.size > 1:
        raise NotCovered
    return _quantized(
        _matrix_sums(call, a, b, a_zero, b_zero), a_scale * b_scale / scale.item(), zero.reshape(())
    )


def scaled_conv(call: KernelCall, *operands: Array) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    factors = (x_scale * w_scale / scale).reshape(-1, *[1] * (x.ndim - 2))
    return _quantized(_window_sums(call, x, w, (x_zero, w_zero), bias[0] if bias else None), factors, zero)
