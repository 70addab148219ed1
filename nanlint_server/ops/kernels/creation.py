"""Ops that make a tensor from attributes, shapes or a seed."""

import math
import zlib
from typing import Any

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node
from nanlint_server.ir.types import SparseTensor, Tensor
from nanlint_server.ops.kernels.call import Call, KernelError, kernel, reserve

_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


def _elements(tensor: Tensor) -> Array:
    array = tensor.array()
    if array is None:
        raise KernelError("its tensor is stored outside the file")
    return array


def _dense(sparse: SparseTensor) -> Array:
    values, indices = _elements(sparse.values), _elements(sparse.indices)
    result = np.zeros(reserve(sparse.shape, values.itemsize), values.dtype)
    if indices.ndim == 1:
        result.reshape(-1)[indices] = values
    else:
        result[tuple(indices.T)] = values
    return result


@kernel("Constant")
def constant(call: Call) -> Any:
    ((name, value),) = call.node.attributes.values.items()
    if name == "value":
        return _elements(value)
    if name == "sparse_value":
        return _dense(value)
    return np.array(value, _CONSTANT_TYPES[name.removeprefix("value_").removesuffix("s")])


@kernel("ConstantOfShape")
def constant_of_shape(call: Call, shape: Array) -> Any:
    tensor = call.get("value")
    value = np.zeros((), np.float32) if tensor is None else _elements(tensor).reshape(())
    return np.full(reserve(shape.reshape(-1).tolist(), value.itemsize), value, value.dtype)


@kernel("Shape")
def shape_of(call: Call, x: Array) -> Any:
    return np.array(x.shape[call.get("start", 0) : call.get("end")], np.int64)


@kernel("Size")
def size_of(call: Call, x: Array) -> Any:
    return np.array(x.size, np.int64)


@kernel("Range", wide=True)
def range_(call: Call, start: Array, limit: Array, delta: Array) -> Any:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise KernelError("its step is 0")
    count = -((first - last) // step) if isinstance(step, int) else math.ceil((last - first) / step)
    (count,) = reserve([max(count, 0)], 8)
    return first + np.arange(count) * step


@kernel("EyeLike")
def eye_like(call: Call, x: Array) -> Any:
    rows, columns = x.shape
    return np.eye(rows, columns, call.get("k", 0), _result_type(call, x))


def _result_type(call: Call, like: Array | None) -> np.dtype[Any]:
    if call.get("dtype") is None and like is not None:
        return like.dtype
    return dtypes.to_numpy(call.get("dtype", dtypes.FLOAT))


def seed_of(node: Node) -> int:
    """A random op's seed. Without one its name stands in, so that all runs and engines agree."""
    return zlib.crc32(str(node.attributes.values.get("seed", node.value)).encode(errors="replace")) % 2**24


@kernel("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
def random(call: Call, like: Array | None = None) -> Any:
    shape = reserve(call.need("shape") if like is None else like.shape, 8)
    generator = np.random.default_rng(seed_of(call.node))
    if call.node.op == "Bernoulli":
        drawn: Any = generator.random(shape) < np.asarray(like, np.float64)
    elif "Normal" in call.node.op:
        drawn = generator.standard_normal(shape) * call.get("scale", 1.0) + call.get("mean", 0.0)
    else:
        low = call.get("low", 0.0)
        drawn = low + generator.random(shape) * (call.get("high", 1.0) - low)
    return np.asarray(drawn).astype(_result_type(call, like))


@kernel("Multinomial")
def multinomial(call: Call, logits: Array) -> Any:
    shape = reserve([len(logits), call.get("sample_size", 1), logits.shape[1]], 8)
    noise = np.random.default_rng(seed_of(call.node)).gumbel(size=shape)
    drawn = (logits.astype(np.float64)[:, None] + noise).argmax(-1)
    return drawn.astype(dtypes.to_numpy(call.get("dtype", dtypes.INT32)))
