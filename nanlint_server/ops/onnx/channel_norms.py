"""Normalisations with a gain and a bias for each channel."""

from functools import partial
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import (
    Bounds,
    add,
    divide,
    fitted,
    hull,
    magnitude,
    multiply,
    negated,
    point,
    widened,
)
from nanlint_server.facts.classes import NAN, POS_INF
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import (
    combined_terms,
    count_range,
    holds_only_numbers,
    slack,
    working_type,
)
from nanlint_server.ops.common.checks import may_have_shape
from nanlint_server.ops.common.flows import Flow, absorbed, per_channel, per_taint, rows_of
from nanlint_server.ops.common.gradients import Backward, elementwise_gradient, nudged_gradient
from nanlint_server.ops.common.monotone import SQRT
from nanlint_server.ops.common.norm_envelopes import batch_norm_envelope, group_norm_envelope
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
    write_standardised,
)
from nanlint_server.ops.common.shapes import size_along, spatial_axes
from nanlint_server.ops.entry import Role, Summing
from nanlint_server.ops.expansion import Expansion
from nanlint_server.ops.hazards import Epsilon, Growth, Overflow, StoredVariance
from nanlint_server.ops.kernels import KernelCall, widen
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _shape(op: OpContext, per_channel_since: int = 0) -> list[PartialShape]:
    shape = op[0].shape
    channels = size_along(op, 0, 1)
    for index, operand in enumerate(op.operands[1:], 1):
        if op.version >= per_channel_since and not may_have_shape(operand.shape, (channels,)):
            raise op.mismatch(f"{op.shaped(index)} needs one value for each channel of {op.shaped(0)}", index)
    return [shape, *[op[3].shape] * 4]


def _group_shape(op: OpContext) -> PartialShape:
    shape, groups = op[0].shape, op.get("num_groups")
    channels = size_along(op, 0, 1)
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise op.bad_attribute("num_groups", f"the channels do not divide into {groups} groups")
    each, wanted = ("group", groups) if op.version < 21 else ("channel", channels)
    for index in (1, 2):
        # onnxruntime flattens these, and stretches a lone value.
        count = None if (given := op[index].shape) is None else dims.product(given)
        if differ(count, 1) and differ(count, wanted):
            raise op.mismatch(f"{op.shaped(index)} needs one value for each {each} of {op.shaped(0)}", index)
    return shape


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


def _instance_norm(call: KernelCall, x: Array, scale: Array, bias: Array) -> Any:
    result = standardised(call, x, tuple(range(2, x.ndim)))[0]
    return result * _per_channel(scale, x) + _per_channel(bias, x)


def _group_norm(call: KernelCall, x: Array, scale: Array, bias: Array) -> Any:
    groups = call.get("num_groups")
    result = standardised(call, x.reshape(len(x), groups, -1), (2,))[0].reshape(x.shape)
    scale, bias = (np.repeat(values, x.shape[1] // values.size) for values in (scale, bias))
    return result * _per_channel(scale, x) + _per_channel(bias, x)


def _batch_norm(call: KernelCall, *operands: Array) -> Any:
    x, scale, bias, mean, variance = map(widen, operands)
    running = []
    if call.get("training_mode"):
        axes, momentum = (0, *range(2, x.ndim)), call.get("momentum")
        centre = mean_along(call, x, axes)
        seen = centre.reshape(-1), mean_along(call, (x - centre) ** 2, axes).reshape(-1)
        for old, new in zip(operands[3:], seen, strict=True):
            running.append((widen(old) * momentum + new * (1 - momentum)).astype(old.dtype))
        mean, variance = seen
    deviation = np.sqrt(variance + call.get("epsilon"))
    result = (x - _per_channel(mean, x)) / _per_channel(deviation, x)
    return (result * _per_channel(scale, x) + _per_channel(bias, x)).astype(operands[0].dtype), *running


def _group_terms(op: OpContext) -> float:
    shape = op[0].shape
    return count_range(shape and shape[1:])[1] / max(int(op.get("num_groups")), 1)


def _group_bounds(op: OpContext) -> Bounds | None:
    shape = op[0].shape
    return standardised_bounds(
        op, op[0].bounds, count_range(shape and shape[1:])[1], op[1].bounds, op[2].bounds
    )


def _batch_bounds(op: OpContext) -> Bounds | None:
    if op.get("training_mode") or len(op.dtypes) > 1:
        return None
    x, scale, bias, centre, variance = (operand.bounds for operand in op.operands)
    wide = working_type(op)
    deviation = SQRT.apply(op, fitted(add(variance, point(op.get("epsilon"))), wide))
    # Runtimes fold the mean into the bias, so the error follows the largest part.
    gain = divide(scale, deviation)
    parts = [
        x,
        centre,
        divide(x, deviation),
        divide(centre, deviation),
        multiply(x, gain),
        multiply(centre, gain),
    ]
    size = 2 * magnitude(hull([*parts, gain, bias]))
    if size >= dtypes.FLOATS[wide].largest:
        return None
    found = add(multiply(add(x, negated(centre)), gain), bias)
    return widened(found, slack(op), 2 * slack(op) * magnitude(hull([*parts[4:], bias])) + 1e-37)


def _instance_flow(flow: Flow) -> Taint | None:
    if flow.operand:
        return gain_or_bias(flow, on_last_axes=False)
    return normalised_rows(flow, *rows_of(flow.op, flow.cells), centred=True)


def _batch_flow(flow: Flow) -> Taint | None:
    is_variance, kinds = flow.operand == 4, flow.taint.kinds
    if flow.operand > 2 and (flow.op.get("training_mode") or len(flow.op.dtypes) > 1):
        # In training, the stored mean and variance go only into the running ones.
        return None if flow.op.get("training_mode") else flow.undecided()
    if is_variance and kinds & POS_INF:
        # An infinite variance gives zeros.
        return None if kinds == POS_INF else scattered(flow.taint, 0, NAN)
    if flow.operand == 0:
        return flow.in_place() if len(flow.op.dtypes) == 1 else absorbed(flow)
    return per_channel(flow) if flow.full_cells.ndim == 1 else absorbed(flow)


def _group_gradient(back: Backward) -> Any:
    """Each channel of an instance norm is a group of its own."""
    if back.slot:
        return nudged_gradient(back)
    x, scale = back.operands[:2]
    rows = (len(x), back.call.get("num_groups", x.shape[1]), -1)
    slope = back.slope * _per_channel(np.repeat(scale, x.shape[1] // len(scale)), x)
    return standardised_gradient(back.call, x.reshape(rows), slope.reshape(rows), (2,)).reshape(x.shape)


def _batch_gradient(back: Backward) -> Any:
    return (
        nudged_gradient(back) if back.slot or back.call.get("training_mode") else elementwise_gradient(back)
    )


def _scaled_channels(f: Expansion, unit: str) -> str:
    scale, bias = map(f.per_channel, f.operands[1:3])
    return f.add(f.multiply(unit, scale), bias)


def _expand_instance_norm(f: Expansion) -> list[str]:
    x = f.operands[0]
    if f.rank and f.rank > 2:
        return [_scaled_channels(f, write_standardised(f, x, list(range(2, f.rank)))[0])]
    return [_scaled_channels(f, f.like_input(write_standardised(f, f.op("Flatten", x, axis=2), [1])[0]))]


def _expand_group_norm(f: Expansion) -> list[str]:
    # A size of -1 cannot be worked out at a batch of 0.
    flat, groups = f.op("Flatten", f.operands[0]), f.writer.constant([f.get("num_groups")])
    rows = f.reshaped(flat, f.joined(f.sizes(flat, 0, 1), groups, f.divide(f.sizes(flat, 1), groups)))
    unit = write_standardised(f, rows, [2])[0]
    # From opset 21 the scale is per channel, not per group.
    if f.writer.version >= 21:
        return [_scaled_channels(f, f.like_input(unit))]
    scale, bias = (f.op("Reshape", name, f.writer.constant([-1, 1])) for name in f.operands[1:3])
    return [f.like_input(f.add(f.multiply(unit, scale), bias))]


def _expand_batch_norm(f: Expansion) -> list[str]:
    if f.get("training_mode") or any(f.source.results[1:]):
        return []
    mean, variance = map(f.per_channel, f.operands[3:])
    return [_scaled_channels(f, f.divide(f.subtract(f.operands[0], mean), root_with_epsilon(f, variance)))]


# These take their statistics from the operand, over groups of channels.
_BY_GROUPS = define(
    batch_first=True,
    # Runtimes fold the mean into the bias, and then an Inf may give NaN.
    foldable=holds_only_numbers,
    wide=True,
    roles={1: Role.GAIN},
    hazards=[Epsilon(centred=True), Growth()],
    gradient=_group_gradient,
)

define(
    "InstanceNormalization",
    like=_BY_GROUPS,
    shape=_shape,
    axes=spatial_axes,
    kernel=_instance_norm,
    summing=Summing(combined_terms),
    bounds=norm_bounds,
    envelope=group_norm_envelope,
    flow=per_taint(_instance_flow),
    expansion=_expand_instance_norm,
    examples=["InstanceNormalization(x, [3], [3])"],
)
define(
    "GroupNormalization",
    like=_BY_GROUPS,
    shape=_group_shape,
    kernel=_group_norm,
    summing=Summing(_group_terms, stays_wide=has_wide_stash),
    bounds=_group_bounds,
    envelope=group_norm_envelope,
    flow=per_taint(absorbed),
    expansion=_expand_group_norm,
    examples=[
        "GroupNormalization<num_groups = 3>(x, [3], [3])",
        "GroupNormalization<num_groups = 2>([2,4,3], [4], [4])",
    ],
)
define(
    "BatchNormalization",
    batch_first=True,
    shape=partial(_shape, per_channel_since=9),
    kernel=_batch_norm,
    summing=Summing(stays_wide=lambda op: not op.get("training_mode")),
    foldable=holds_only_numbers,
    bounds=_batch_bounds,
    envelope=batch_norm_envelope,
    flow=per_taint(_batch_flow),
    roles={1: Role.GAIN},
    hazards=[StoredVariance(operand=4), Overflow()],
    gradient=_batch_gradient,
    expansion=_expand_batch_norm,
    examples=[
        "BatchNormalization(x, [3], [3], [3], [3])",
        "y, mean, variance = BatchNormalization<training_mode = 1>(x, [3], [3], [3], [3])",
    ],
)
