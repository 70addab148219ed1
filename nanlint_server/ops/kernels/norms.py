"""Normalisations."""

from typing import Any

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, axis_of, kernel, reserve, widen


def _mean(x: Array, axes: tuple[int, ...]) -> Any:
    return x.sum(axes, keepdims=True) / x.dtype.type(np.prod([x.shape[axis] for axis in axes]))


def _standardised(call: Call, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """The values at mean 0 and variance 1, the mean, and the standard deviation."""
    mean = _mean(x, axes)
    centred = x - mean
    deviation = np.sqrt(_mean(centred * centred, axes) + call.get("epsilon", 1e-5))
    return centred / deviation, mean, deviation


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


def _last_axes(call: Call, x: Array) -> tuple[int, ...]:
    return tuple(range(axis_of(call.get("axis", -1), x.ndim), x.ndim))


@kernel("LayerNormalization", wide=True)
def layer_norm(call: Call, x: Array, scale: Array, bias: Array | None = None) -> Any:
    result, mean, deviation = _standardised(call, x, _last_axes(call, x))
    result = result * scale if bias is None else result * scale + bias
    stash = dtypes.to_numpy(call.get("stash_type", dtypes.FLOAT))
    return result, mean.astype(stash), (1 / deviation).astype(stash)


@kernel("RMSNormalization")
def rms_norm(call: Call, x: Array, scale: Array) -> Any:
    x = widen(x)
    root = np.sqrt(_mean(x * x, _last_axes(call, x)) + call.get("epsilon", 1e-5))
    return (x / root * widen(scale)).astype(scale.dtype)


@kernel("InstanceNormalization", wide=True)
def instance_norm(call: Call, x: Array, scale: Array, bias: Array) -> Any:
    result = _standardised(call, x, tuple(range(2, x.ndim)))[0]
    return result * _per_channel(scale, x) + _per_channel(bias, x)


@kernel("GroupNormalization", wide=True)
def group_norm(call: Call, x: Array, scale: Array, bias: Array) -> Any:
    groups = call.need("num_groups")
    result = _standardised(call, x.reshape(len(x), groups, -1), (2,))[0].reshape(x.shape)
    if call.version < 21:
        scale, bias = (np.repeat(values, x.shape[1] // len(values)) for values in (scale, bias))
    return result * _per_channel(scale, x) + _per_channel(bias, x)


@kernel("BatchNormalization")
def batch_norm(call: Call, *operands: Array) -> Any:
    x, scale, bias, mean, variance = map(widen, operands)
    running = []
    if call.get("training_mode"):
        axes, momentum = (0, *range(2, x.ndim)), call.get("momentum", 0.9)
        centre = _mean(x, axes)
        seen = centre.reshape(-1), _mean((x - centre) ** 2, axes).reshape(-1)
        for old, new in zip(operands[3:], seen, strict=True):
            running.append((widen(old) * momentum + new * (1 - momentum)).astype(old.dtype))
        mean, variance = seen
    deviation = np.sqrt(variance + call.get("epsilon", 1e-5))
    result = (x - _per_channel(mean, x)) / _per_channel(deviation, x)
    return (result * _per_channel(scale, x) + _per_channel(bias, x)).astype(operands[0].dtype), *running


@kernel("LpNormalization", wide=True)
def lp_norm(call: Call, x: Array) -> Any:
    axis = axis_of(call.get("axis", -1), x.ndim)
    if call.get("p", 2) == 1:
        norm = abs(x).sum(axis, keepdims=True)
    else:
        norm = np.sqrt((x * x).sum(axis, keepdims=True))
    return np.where(norm == 0, 0, x / norm)


@kernel("LRN", wide=True)
def local_response_norm(call: Call, x: Array) -> Any:
    size = call.need("size")
    reserve([len(x), x.shape[1] + size, *x.shape[2:]], x.itemsize)
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2))
    near = np.lib.stride_tricks.sliding_window_view(squares, size, 1).sum(-1)
    return x / (call.get("bias", 1.0) + call.get("alpha", 1e-4) / size * near) ** call.get("beta", 0.75)
