"""Normalisations over the last axes."""

from functools import partial
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.shapes import PartialShape, stretches_to
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import collapsed, differ, shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import combined_count, combined_terms, zero_if_absent
from nanlint_server.ops.common.flows import Flow, per_taint, rows_of
from nanlint_server.ops.common.gradients import Backward, elementwise_gradient
from nanlint_server.ops.common.norm_envelopes import VECTOR_WIDTH, norm_envelope
from nanlint_server.ops.common.norms import (
    gain_or_bias,
    has_wide_stash,
    mean_along,
    norm_bounds,
    normalised_rows,
    root_with_epsilon,
    standardised,
    standardised_bounds,
    standardised_gradient,
    with_running_variance,
    write_standardised,
)
from nanlint_server.ops.common.shapes import set_dtype
from nanlint_server.ops.entry import Role, Summing
from nanlint_server.ops.expansion import Expansion
from nanlint_server.ops.hazards import Epsilon, Growth
from nanlint_server.ops.kernels import KernelCall, axis_of, widen
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _axes(op: OpContext) -> tuple[int, ...]:
    rank = len(op[0].shape or ())
    return tuple(range(op.axis(op.get("axis"), rank), rank))


def _shape(op: OpContext) -> list[PartialShape]:
    shape, axes = op[0].shape, op.combined_axes()
    for index in (1, 2):
        set_dtype(op, "stash_type", dtypes.FLOAT, index)
    if shape is None or axes is None:
        return [None] * 3
    for index in (1, 2):
        given = op[index].shape
        # onnxruntime also takes a flat scale for several normalised axes.
        count = dims.product(shape[axes[0] :])
        if given is not None and not stretches_to(given, shape) and differ(dims.product(given), count):
            message = f"{op.shaped(index)} does not fit the normalised axes {shape_text(shape[axes[0] :])}"
            raise op.mismatch(message, index)
    return [shape, collapsed(shape, axes), collapsed(shape, axes)]


def _last_axes(call: KernelCall, x: Array) -> tuple[int, ...]:
    return tuple(range(axis_of(call.get("axis"), x.ndim), x.ndim))


def _layer_norm(call: KernelCall, x: Array, scale: Array, bias: Array | None = None) -> Any:
    result, mean, deviation = standardised(call, x, _last_axes(call, x))
    result = result * scale if bias is None else result * scale + bias
    stash = dtypes.to_numpy(call.get("stash_type"))
    return result, mean.astype(stash), (1 / deviation).astype(stash)


def _rms_norm(call: KernelCall, x: Array, scale: Array) -> Any:
    x = widen(x)
    root = np.sqrt(mean_along(call, x * x, _last_axes(call, x)) + call.get("epsilon"))
    return (x / root * widen(scale)).astype(scale.dtype), (1 / root).astype(np.float32)


def _layer_bounds(op: OpContext) -> Bounds | None:
    (fewest, most), gain = combined_count(op), op[1].bounds
    if fewest < VECTOR_WIDTH and op.dtypes[0] == dtypes.FLOAT:
        gain = with_running_variance(op, gain, op[0].bounds, int(fewest))
    return standardised_bounds(op, op[0].bounds, most, gain, zero_if_absent(op, 2))


def _flow(flow: Flow, centred: bool) -> Taint | None:
    return (
        gain_or_bias(flow) if flow.operand else normalised_rows(flow, *rows_of(flow.op, flow.cells), centred)
    )


def _gradient(back: Backward, centred: bool) -> Any:
    if back.slot:
        return elementwise_gradient(back)
    axes = _last_axes(back.call, back.x)
    return standardised_gradient(back.call, back.x, back.slope * back.operands[1], axes, centred)


def _written_axes(f: Expansion) -> list[int]:
    axis = f.get("axis")
    return list(range(axis, 0 if axis < 0 else f.rank or 0))


def _expand_layer_norm(f: Expansion) -> list[str]:
    x, scale, *bias = f.operands
    if not _written_axes(f):
        return []
    unit, mean, deviation = write_standardised(f, x, _written_axes(f))
    inverse = [f.op("Reciprocal", deviation)] if any(f.source.results[2:]) else []
    result = f.multiply(unit, scale)
    return [f.add(result, *bias) if bias else result, mean, *inverse]


def _expand_rms_norm(f: Expansion) -> list[str]:
    x, scale = f.operands
    if not _written_axes(f):
        return []
    root = root_with_epsilon(f, f.mean(f.multiply(x, x), _written_axes(f)))
    return [f.multiply(f.divide(x, root), scale)]


_NORM = define(
    shape=_shape,
    axes=_axes,
    summing=Summing(combined_terms, stays_wide=has_wide_stash),
    bounds=norm_bounds,
    roles={1: Role.GAIN},
)

define(
    "LayerNormalization",
    like=_NORM,
    batch_first=True,
    kernel=_layer_norm,
    wide=True,
    bounds=_layer_bounds,
    envelope=norm_envelope(centred=True),
    flow=per_taint(partial(_flow, centred=True)),
    hazards=[Epsilon(centred=True), Growth()],
    gradient=partial(_gradient, centred=True),
    expansion=_expand_layer_norm,
    examples=["LayerNormalization(x, [4], [4])", "y, mean, inverse = LayerNormalization<axis = 1>(x, [3,4])"],
)
_RMS_NORM = define(
    "RMSNormalization",
    like=_NORM,
    kernel=_rms_norm,
    envelope=norm_envelope(centred=False),
    flow=per_taint(partial(_flow, centred=False)),
    hazards=[Epsilon(centred=False), Growth()],
    gradient=partial(_gradient, centred=False),
    expansion=_expand_rms_norm,
    examples=["RMSNormalization(x, [4])", "RMSNormalization<axis = 1>(x, [3,4])"],
)
# onnxruntime's name for it, which its optimiser saves under the standard domain.
define(
    "SimplifiedLayerNormalization",
    like=_RMS_NORM,
    envelope=_RMS_NORM.envelope,
    expansion=None,
    examples=[
        "SimplifiedLayerNormalization(x, [4])",
        "y, inverse = SimplifiedLayerNormalization<axis = 1>(x, [3,4])",
    ],
)
