"""Activations, each in a form that overflows only where its true result does."""

import math
from functools import cache
from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, axis_of, kernel, reserve_joint

# With knots this close, a straight line between them is within float32 rounding of erf, which is 1 from 4 on.
_ERF_KNOTS_PER_UNIT = 4096
_ERF_END = 4


@cache
def _erf_table() -> tuple[Array, Array]:
    knots = np.array([math.erf(i / _ERF_KNOTS_PER_UNIT) for i in range(_ERF_END * _ERF_KNOTS_PER_UNIT + 2)])
    return knots[:-1].astype(np.float32), np.diff(knots).astype(np.float32)


def _erf(x: Array) -> Any:
    if x.dtype != np.float32:
        return np.fromiter(map(math.erf, x.reshape(-1).tolist()), np.float64, x.size).reshape(x.shape)
    values, slopes = _erf_table()
    position = np.minimum(abs(x), _ERF_END) * _ERF_KNOTS_PER_UNIT
    whole = np.floor(position)
    knot = whole.astype(np.intp)
    return np.copysign(
        values.take(knot, mode="clip") + (position - whole) * slopes.take(knot, mode="clip"), x
    )


def _sigmoid(x: Array) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@kernel("Erf", wide=True)
def erf(call: Call, x: Array) -> Any:
    return _erf(x)


@kernel("Sigmoid", wide=True)
def sigmoid(call: Call, x: Array) -> Any:
    return _sigmoid(x)


@kernel("Softplus", wide=True)
def softplus(call: Call, x: Array) -> Any:
    return _softplus(x)


@kernel("Relu", wide=True)
def relu(call: Call, x: Array) -> Any:
    return np.maximum(x, 0)


@kernel("LeakyRelu", wide=True)
def leaky_relu(call: Call, x: Array) -> Any:
    return np.where(x < 0, x * call.get("alpha", 0.01), x)


@kernel("PRelu", wide=True)
def prelu(call: Call, x: Array, slope: Array) -> Any:
    if call.version < 7 and slope.ndim == 1 and x.ndim > 2:
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    reserve_joint(slope, x)
    return np.where(x < 0, x * slope, x)


@kernel("ThresholdedRelu", wide=True)
def thresholded_relu(call: Call, x: Array) -> Any:
    return np.where(x > call.get("alpha", 1.0), x, 0)


@kernel("Elu", wide=True)
def elu(call: Call, x: Array) -> Any:
    return np.where(x < 0, call.get("alpha", 1.0) * np.expm1(x), x)


@kernel("Selu", wide=True)
def selu(call: Call, x: Array) -> Any:
    alpha, gamma = call.get("alpha", 1.6732631921768188), call.get("gamma", 1.0507010221481323)
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


@kernel("Celu", wide=True)
def celu(call: Call, x: Array) -> Any:
    alpha = call.get("alpha", 1.0)
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@kernel("HardSigmoid", wide=True)
def hard_sigmoid(call: Call, x: Array) -> Any:
    return np.clip(x * call.get("alpha", 0.2) + call.get("beta", 0.5), 0, 1)


@kernel("HardSwish", wide=True)
def hard_swish(call: Call, x: Array) -> Any:
    return x * np.clip(x * (1 / 6) + 0.5, 0, 1)


@kernel("Swish", wide=True)
def swish(call: Call, x: Array) -> Any:
    return x * _sigmoid(x * call.get("alpha", 1.0))


@kernel("Mish", wide=True)
def mish(call: Call, x: Array) -> Any:
    return x * np.tanh(_softplus(x))


@kernel("Softsign", wide=True)
def softsign(call: Call, x: Array) -> Any:
    return x / (1 + abs(x))


@kernel("Shrink", wide=True)
def shrink(call: Call, x: Array) -> Any:
    bound, bias = call.get("lambd", 0.5), call.get("bias", 0.0)
    return np.where(x < -bound, x + bias, np.where(x > bound, x - bias, 0))


@kernel("Gelu", wide=True)
def gelu(call: Call, x: Array) -> Any:
    if call.get("approximate") == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))


@kernel("Softmax", "LogSoftmax", "Hardmax", wide=True)
def softmax(call: Call, x: Array) -> Any:
    shape = x.shape
    axis = axis_of(call.get("axis", -1 if call.version >= 13 else 1), x.ndim)
    if not x.size:
        return x
    if call.version < 13:
        x, axis = x.reshape(math.prod(shape[:axis]), -1), 1
    if call.node.op == "Hardmax":
        result = np.zeros_like(x)
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
        return result.reshape(shape)
    shifted = x - x.max(axis, keepdims=True)
    if call.node.op == "LogSoftmax":
        # The peak's own 1 is left out of the sum, where it would round the small terms away.
        others = np.exp(shifted)
        np.put_along_axis(others, shifted.argmax(axis, keepdims=True), 0, axis)
        # A peak that is not finite leaves NaN in its own place only, and must spoil its row.
        shifted -= np.log1p(others.sum(axis, keepdims=True)) + shifted.max(axis, keepdims=True)
    else:
        np.exp(shifted, out=shifted)
        shifted /= shifted.sum(axis, keepdims=True)
    return shifted.reshape(shape)
