"""Normalisations without a gain or a bias."""

from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import holds_only_numbers, most_of
from nanlint_server.ops.common.flows import absorbed, per_taint
from nanlint_server.ops.common.norm_envelopes import unit_rows_envelope
from nanlint_server.ops.common.norms import mean_along
from nanlint_server.ops.common.shapes import same_shape, size_along
from nanlint_server.ops.entry import ActsOn, Summing
from nanlint_server.ops.expansion import Expansion
from nanlint_server.ops.hazards import Growth, Overflow
from nanlint_server.ops.kernels import KernelCall, axis_of, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _lp_shape(op: OpContext) -> PartialShape:
    if op.get("p") not in (1, 2):
        raise op.bad_attribute("p", "`p` must be 1 or 2")
    shape = op[0].shape
    if shape is not None:
        op.axis(op.get("axis"), len(shape))
    return shape


def _lp_norm(call: KernelCall, x: Array) -> Any:
    axis = axis_of(call.get("axis"), x.ndim)
    norm = call.adder.sum(abs(x), axis) if call.get("p") == 1 else np.sqrt(call.adder.sum(x * x, axis))
    return np.where(norm == 0, 0, x / norm)


def _local_response_norm(call: KernelCall, x: Array) -> Any:
    size = call.get("size")
    reserve([len(x), x.shape[1] + size, *x.shape[2:]], x.itemsize)
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2))
    near = call.adder.sum(np.lib.stride_tricks.sliding_window_view(squares, size, 1), -1)[..., 0]
    return x / (call.get("bias") + call.get("alpha") / size * near) ** call.get("beta")


def _mean_variance_norm(call: KernelCall, x: Array) -> Any:
    axes = tuple(axis_of(axis, x.ndim) for axis in call.get("axes"))
    centred = x - mean_along(call, x, axes)
    return centred / (np.sqrt(mean_along(call, centred * centred, axes)) + call.get("epsilon"))


def _lp_bounds(op: OpContext) -> Bounds | None:
    if op.sums_in_half and op.get("p") == 2:
        return None  # every square of a small row may vanish
    # A norm that underflows is off by up to a factor of two, and runtimes differ at a zero norm.
    return Bounds(-2, 2, True) if op[0].bounds.finite else None


def _expand_lp_norm(f: Expansion) -> list[str]:
    (x,), zero = f.operands, f.number(0)
    norm = f.reduce("ReduceL1" if f.get("p") == 1 else "ReduceL2", x, [f.get("axis")])
    return [f.op("Where", f.op("Equal", norm, zero), zero, f.divide(x, norm))]


def _expand_mean_variance_norm(f: Expansion) -> list[str]:
    (x,), axes = f.operands, f.get("axes")
    centred = f.subtract(x, f.mean(x, axes))
    deviation = f.root(f.mean(f.multiply(centred, centred), axes))
    return [f.divide(centred, f.add(deviation, f.number(f.get("epsilon"))))]


_NORM = define(shape=same_shape, flow=per_taint(absorbed), hazards=[Growth(), Overflow()])

define(
    "LpNormalization",
    like=_NORM,
    shape=_lp_shape,
    kernel=_lp_norm,
    summing=Summing(lambda op: most_of(size_along(op, 0, op.get("axis")))),
    wide=True,
    bounds=_lp_bounds,
    envelope=unit_rows_envelope,
    expansion=_expand_lp_norm,
    examples=["LpNormalization(x)", "LpNormalization<axis = 1, p = 1>(x)"],
)
define(
    "LRN",
    like=_NORM,
    kernel=_local_response_norm,
    summing=Summing(lambda op: op.get("size")),
    wide=True,
    # onnxruntime keeps a running sum, so that one NaN or Inf spoils all later channels.
    foldable=holds_only_numbers,
    acts_on=dict.fromkeys(("alpha", "bias"), ActsOn(0)),
    examples=["LRN<size = 3>([1,4,2,2])"],
)
define(
    "MeanVarianceNormalization",
    like=_NORM,
    # For equal numbers ONNX gives 0, and before opset 13 onnxruntime gives NaN.
    foldable=lambda op: False,
    # ONNX defines it by a function whose constants are float32.
    lacks_half=lambda op, dtype: True,
    summing=Summing(kernel=_mean_variance_norm),
    expansion=_expand_mean_variance_norm,
    examples=["MeanVarianceNormalization([2,3,2,2])", "MeanVarianceNormalization<axes = [0, 2]>(x)"],
)
