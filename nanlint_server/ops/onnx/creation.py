"""Ops that make a tensor from attributes or from sizes."""

import math
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds, add, hull, magnitude, negated
from nanlint_server.facts.fact import UNKNOWN, Fact, fact
from nanlint_server.facts.mask_rows import FIRST_ROW, LAST_ROW, MaskRow
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import unproven_if_empty
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Shape, Source
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.types import SparseTensor, Tensor
from nanlint_server.ops.common.bounds import size_bounds, zero_to_one
from nanlint_server.ops.common.flows import may_pass, stops_here, undecided
from nanlint_server.ops.common.shapes import set_dtype, sizes_of
from nanlint_server.ops.events import Refusal, Refused
from nanlint_server.ops.kernels import KernelCall, KernelError, reserve
from nanlint_server.ops.literals import literal
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp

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


def _constant(call: KernelCall) -> Any:
    ((name, value),) = call.attributes.values.items()
    if name == "value":
        return _elements(value)
    if name == "sparse_value":
        return _dense(value)
    return np.array(value, _CONSTANT_TYPES[name.removeprefix("value_").removesuffix("s")])


def _constant_fact(op: OpContext, shape: Shape | None) -> Fact:
    attributes = op.attributes
    if len(attributes.items) != 1:
        raise Refused(Refusal("bad-attribute", "`Constant` takes exactly one attribute, such as `value`"))
    if attributes.has_refs:
        return UNKNOWN
    if tensor := op.get("value"):
        op.dtypes[0] = tensor.dtype
        return _literal(op, tensor.shape, tensor.array())
    sparse = op.get("sparse_value")
    if sparse and math.prod(sparse.shape) > limits.FOLD_ELEMENTS:
        return fact(sparse.values.dtype, sparse.shape)
    try:
        (values,) = op.run([])
    except KernelError:
        return UNKNOWN
    op.dtypes[0] = dtypes.from_numpy(values.dtype)
    return _literal(op, values.shape, values)


def _literal(op: OpContext, shape: Shape | None, values: Array | None, fills: bool = False) -> Fact:
    if values is not None and fills:
        values = values.reshape(())
    if any(isinstance(size, int) and size < 0 for size in shape or ()):
        shape = None
    found, events = literal(op.dtypes[0], shape, values, op.origin, op.environment)
    op.events += events
    if not found.taints:
        return found
    return found.replace(taints=tuple(unproven_if_empty(list(found.taints), shape, found.may_be_empty)))


define(
    "Constant",
    literal=_constant_fact,
    kernel=_constant,
    examples=["Constant<value = float[2] {1, 2}>()", "Constant<value_ints = [1, 2]>()"],
)


def _filled_shape(op: OpContext) -> PartialShape:
    tensor = op.get("value")
    if tensor and tensor.size != 1:
        raise op.bad_attribute("value", f"`value` must hold one element, not {tensor.size}")
    op.dtypes[0] = tensor.dtype if tensor else dtypes.FLOAT
    sizes = sizes_of(op, 0)
    return None if sizes is None else tuple(sizes)


def _filled(call: KernelCall, shape: Array) -> Any:
    tensor = call.get("value")
    value = np.zeros((), np.float32) if tensor is None else _elements(tensor).reshape(())
    return np.full(reserve(shape.reshape(-1).tolist(), value.itemsize), value, value.dtype)


def _filled_fact(op: OpContext, shape: Shape | None) -> Fact:
    tensor = op.get("value")
    found = _literal(op, shape, tensor.array() if tensor else np.zeros((), np.float32), fills=True)
    if not op[0].taints:
        return found
    return fact(found.dtype, shape, bounds=found.bounds, taints=(*found.taints, *undecided(op)))


define(
    "ConstantOfShape",
    shape=_filled_shape,
    literal=_filled_fact,
    kernel=_filled,
    examples=["ConstantOfShape({2, 3})", "ConstantOfShape<value = int32[1] {7}>({2})"],
)


def _asked_sizes(op: ResolvedOp, shape: Shape) -> Shape:
    return shape[op.get("start") : op.get("end")]


_READS_SIZES = define(reads_sizes=True, bounds=size_bounds, flow=stops_here)
define(
    "Shape",
    like=_READS_SIZES,
    shape=lambda op: (None if op[0].shape is None else len(_asked_sizes(op, op[0].shape)),),
    kernel=lambda call, x: np.array(_asked_sizes(call, x.shape), np.int64),
    sizes=lambda op, output, shape: None if op[0].shape is None else list(_asked_sizes(op, op[0].shape)),
    examples=["Shape(x)", "Shape<start = 1, end = -1>(x)"],
)
define(
    "Size",
    like=_READS_SIZES,
    shape=lambda op: (),
    kernel=lambda call, x: np.array(x.size, np.int64),
    sizes=lambda op, output, shape: None if op[0].shape is None else [dims.product(op[0].shape)],
    examples=["Size(x)"],
)


def _range_shape(op: OpContext) -> PartialShape:
    start, limit, delta = ((op.items(index) or [None])[0] for index in range(3))
    values = [fact.value.item() for fact in op.operands if fact.value is not None and fact.value.size == 1]
    if op[2].value is not None and not op[2].value.any():
        raise op.mismatch("the step of `Range` is 0", 2)
    if start is not None and limit is not None and isinstance(delta, int):
        span = limit - start if delta > 0 else start - limit
        return (dims.maximum(dims.ceil_div(span, abs(delta)), 0),)
    if len(values) == 3:
        count = (float(values[1]) - float(values[0])) / float(values[2])
        return (max(math.ceil(count), 0) if math.isfinite(count) else None,)
    rises = op[1].bounds.low > op[0].bounds.high and op[2].bounds.low > 0 and not op[1].bounds.nan
    return (op.fresh(0, Source.DATA, int(rises)),)


def _range(call: KernelCall, start: Array, limit: Array, delta: Array) -> Any:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise KernelError("its step is 0")
    count = -((first - last) // step) if isinstance(step, int) else math.ceil((last - first) / step)
    (count,) = reserve([max(count, 0)], 8)
    return first + np.arange(count) * step


def _range_bounds(op: OpContext) -> Bounds:
    start, limit, delta = (operand.bounds for operand in op.operands)
    found = hull([start, limit])
    if op.dtypes[0] in dtypes.INTEGERS and delta.low > 0:
        return Bounds(start.low, max(limit.high - 1, start.low), False)
    if op.dtypes[0] in dtypes.INTEGERS:
        return found
    # Runtimes add the step again and again, which drifts.
    drift = magnitude(found)
    return Bounds(
        start.low if delta.low > 0 else found.low - drift, found.high + drift, found.nan or delta.nan
    )


def _range_ends(op: OpContext, shape: Shape | None) -> list[MaskRow]:
    start, limit, delta = (operand.bounds for operand in op.operands)
    rows = [MaskRow(-1, FIRST_ROW, start)]
    if op.dtypes[0] in dtypes.INTEGERS and delta.low == delta.high and abs(delta.low) == 1:
        rows.append(MaskRow(-1, LAST_ROW, add(limit, negated(delta))))
    return rows


define(
    "Range",
    counts=True,
    shape=_range_shape,
    kernel=_range,
    wide=True,
    bounds=_range_bounds,
    flow=may_pass,
    mask_rows=_range_ends,
    examples=["Range(1, 8, 3)", "Range(2.0, 0.5, -0.5)"],
)


def _eye_shape(op: OpContext) -> PartialShape:
    set_dtype(op, "dtype", op[0].dtype)
    return op.ranked(0, 2, 2)


def _eye(call: KernelCall, x: Array) -> Any:
    rows, columns = x.shape
    return np.eye(rows, columns, call.get("k"), result_type(call, x))


def result_type(call: KernelCall, like: Array | None) -> np.dtype[Any]:
    if call.get("dtype") is None and like is not None:
        return like.dtype
    return dtypes.to_numpy(call.get("dtype"))


define(
    "EyeLike",
    shape=_eye_shape,
    kernel=_eye,
    bounds=zero_to_one,
    flow=stops_here,
    examples=["EyeLike<k = 1>([3,4])"],
)
