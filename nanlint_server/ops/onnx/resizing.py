"""Resize and Upsample. The kernel takes one axis at a time; ONNX's reference is slow on images."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, magnitude, widened
from nanlint_server.facts.cells import certain
from nanlint_server.facts.envelopes import Envelope, around_zero
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import holds_only_numbers
from nanlint_server.ops.common.checks import check_choice
from nanlint_server.ops.common.flows import Flow, absorbed, per_taint
from nanlint_server.ops.common.gradients import Backward
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define

_CENTRED = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_MODES = ("nearest", "linear", "cubic")
# onnxruntime takes each of these at every opset, although ONNX adds and drops some.
_CHOICES = {
    "mode": _MODES,
    "coordinate_transformation_mode": (
        *_CENTRED,
        "half_pixel_symmetric",
        "tf_crop_and_resize",
        "tf_half_pixel_for_nn",
    ),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
}

_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _shape(op: OpContext) -> PartialShape:
    if op.version >= 7:  # before it, Upsample had other names for its modes
        check_choice(op, "mode", _MODES)
    if op.version >= 11 and op.get("mode") == "nearest":
        check_choice(op, "nearest_mode", (*_ROUNDINGS, ""))
    shape = op[0].shape
    if shape is None:
        return None
    axes = [op.axis(axis, len(shape), "axes") for axis in op.get("axes") or range(len(shape))]
    sizes: Sequence[Dim | None] | None = None
    factors = op[1 if op.version < 11 else 2]
    scales = np.array(op.get("scales", ()), np.float32) if factors is ABSENT else factors.value
    if op[3] is not ABSENT and op[3].shape != (0,):
        sizes = op.items(3) if op.get("keep_aspect_ratio_policy") == "stretch" else None
    elif scales is not None and scales.size and "crop" not in op.get("coordinate_transformation_mode", ""):
        if scales.size != len(axes):
            raise op.mismatch(f"there are {scales.size} scales for {len(axes)} axes")
        if (scales <= 0).any():
            raise op.mismatch(f"a scale is {scales.min():g}, but each must be above 0")
        sizes = [
            _scaled(shape[axis], scale) for axis, scale in zip(axes, scales.ravel().tolist(), strict=True)
        ]
    if sizes is not None and len(sizes) != len(axes):
        raise op.mismatch(f"there are {len(sizes)} sizes for {len(axes)} axes", 3)
    if any(isinstance(size, int) and size < 0 for size in sizes or ()):
        raise op.mismatch(f"{op.quoted(3)} holds a negative size", 3)
    changed = dict(zip(axes, sizes or [None] * len(axes), strict=True))
    return tuple(changed.get(axis, size) for axis, size in enumerate(shape))


def _scaled(size: Dim, scale: float) -> Dim | None:
    if not 0 < scale < 2**31:
        return None
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 1024:
        return dims.floor_div(size * numerator, denominator)
    if not isinstance(size, int):
        return dims.derived("Resize", (size, scale), 0, math.inf)
    # Runtimes multiply in float32 or float64, and near a whole number the two differ.
    scaled = math.floor(size * scale)
    return scaled if scaled == math.floor(np.float32(size * scale)) else None


def _sources(mode: str, size: int, count: int, scale: float, region: tuple[float, float]) -> Any:
    """Where along the input's axis each element of the result lies."""
    at = np.arange(count, dtype=np.float64)
    if mode == "asymmetric":
        return at / scale
    if mode == "tf_half_pixel_for_nn":
        return (at + 0.5) / scale
    if mode == "align_corners":
        return at * (size - 1) / (count - 1) if count > 1 else at
    if mode == "tf_crop_and_resize":
        share = at / (count - 1) if count > 1 else at + 0.5
        return (region[0] + share * (region[1] - region[0])) * (size - 1)
    if mode == "pytorch_half_pixel" and count == 1:
        return at
    if mode not in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"):
        raise KernelError(f"`{mode}` is not a coordinate transformation")
    offset = size / 2 * (1 - count / (scale * size)) if mode == "half_pixel_symmetric" else 0
    return offset + (at + 0.5) / scale - 0.5


def _cubic(distance: Array, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolated(call: KernelCall, x: Array, at: Array, scale: float) -> Any:
    """Resamples the last axis."""
    cubic = call.get("mode") == "cubic"
    squeeze = min(scale, 1) if call.get("antialias") else 1
    reach = math.ceil((2 if cubic else 1) / squeeze)
    taps = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = abs(taps - at) * squeeze
    shares = _cubic(distance, call.get("cubic_coeff_a")) if cubic else np.maximum(1 - distance, 0)
    if call.get("exclude_outside"):
        shares = np.where((taps < 0) | (taps >= x.shape[-1]), 0, shares)
    total = shares.sum(0)
    shares = (shares / np.where(total == 0, 1, total)).astype(np.result_type(x, np.float32))
    # An Inf under a share of zero must not become NaN.
    return sum(
        np.where(s == 0, 0, x.take(tap, -1, mode="clip") * s) for tap, s in zip(taps, shares, strict=True)
    )


def _plan(call: KernelCall, sizes: list[int], scales: Any, counts: Any) -> tuple[list[float], list[int]]:
    if counts is None or not counts.size:
        if scales is None:
            raise KernelError("it has neither scales nor sizes")
        return [float(s) for s in scales], [
            int(np.float32(s) * size) for s, size in zip(scales, sizes, strict=True)
        ]
    ratios = [count / size for count, size in zip(counts.tolist(), sizes, strict=True)]
    policy = call.get("keep_aspect_ratio_policy")
    if policy == "stretch":
        return ratios, counts.tolist()
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [ratio] * len(sizes), [int(ratio * size + 0.5) for size in sizes]


def _kernel(call: KernelCall, x: Array, *operands: Any) -> Any:
    old = call.version < 11
    if old:
        first = (1, 1, call.get("height_scale"), call.get("width_scale"))
        operands = (None, operands[0] if operands else call.get("scales", first))
    given: list[Any] = [*operands, None, None, None]
    region, scales, counts = given[:3]
    axes = [axis_of(axis, x.ndim) for axis in call.get("axes") or range(x.ndim)]
    scales, counts = _plan(call, [x.shape[axis] for axis in axes], scales, counts)
    wanted = dict(zip(axes, counts, strict=True))
    reserve([wanted.get(axis, size) for axis, size in enumerate(x.shape)], x.itemsize)
    mode = "asymmetric" if old else call.get("coordinate_transformation_mode")
    crops = mode == "tf_crop_and_resize"
    result, outside = x, np.array(False)
    # Shrinking first keeps every step within the size of the input or of the result.
    for i in sorted(range(len(axes)), key=scales.__getitem__):
        axis, scale, size = axes[i], scales[i], x.shape[axes[i]]
        ends = (float(region[i]), float(region[i + len(axes)])) if crops else (0.0, 1.0)
        if scale == 1 and ends == (0, 1):
            continue
        at = _sources(mode, size, counts[i], scale, ends)
        outside = outside | ((at < 0) | (at > size - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        if call.get("mode") == "nearest":
            rounding = ("ceil" if scale < 1 else "floor") if old else call.get("nearest_mode")
            rounding = rounding or "round_prefer_floor"
            # Rounding errors must not move a position that lies exactly between two elements.
            result = result.take(_ROUNDINGS[rounding](at.round(6)).astype(np.int64), axis, mode="clip")
        else:
            result = _interpolated(call, result.swapaxes(axis, -1), at, scale).swapaxes(axis, -1)
    if crops:
        result = np.where(outside, call.get("extrapolation_value"), result)
    if x.dtype.kind in "iu" and result.dtype.kind == "f":
        return np.clip(np.rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return result


def _bounds(op: OpContext) -> Bounds | None:
    x, mode = op[0].bounds, op.get("mode")
    if mode == "cubic" or "crop" in op.get("coordinate_transformation_mode", ""):
        return None
    return x if mode == "nearest" else widened(x, 0, 1e-3 * magnitude(x) + 1e-37) if x.finite else None


def _resampled_axes(step: ProofStep) -> list[int]:
    """Counted from the end. One that keeps its size at a scale other than 1 is among them."""
    op, before, after = step.op, step.op[0].shape or (), step.shapes[0]
    every = list(range(-len(before), 0))
    axes = [axis % len(before) - len(before) for axis in op.get("axes") or every]
    if after is None or op.get("coordinate_transformation_mode", "asymmetric") not in _CENTRED:
        return every
    if op[3] is not ABSENT and op[3].shape != (0,):
        is_stretched = op.get("keep_aspect_ratio_policy") == "stretch"
        return [axis for axis in axes if not is_stretched or before[axis] != after[axis]]
    factors = op[1 if op.version < 11 else 2]
    scales = np.array(op.get("scales", ())) if factors is ABSENT else factors.value
    if scales is None or scales.size != len(axes):
        return axes
    return [axis for axis, scale in zip(axes, scales.flat, strict=True) if scale != 1]


def _envelope(step: ProofStep) -> Envelope | None:
    op, mode = step.op, step.op.get("mode")
    if op[0].shape is None or "crop" in op.get("coordinate_transformation_mode", ""):
        return None
    axes = _resampled_axes(step)
    x = step.operands[0].intervals.across(axes)
    if mode == "nearest":
        return Envelope(x)
    if mode != "cubic":
        return Envelope(x.widened(0, 1e-3 * x.magnitude))
    if op.get("antialias") or op.get("exclude_outside") or not -1 <= (a := op.get("cubic_coeff_a", 1)) <= 0:
        return None
    # Along each axis, the magnitudes of the shares add up to the most halfway between two elements.
    return Envelope(around_zero(x.magnitude * (1.001 - a / 2) ** max(len(axes), 1)))


def _flow(flow: Flow) -> Taint | None:
    op, source, result = flow.op, flow.op[0].shape, flow.result
    centred = op.get("coordinate_transformation_mode", "asymmetric") in _CENTRED
    if flow.operand or source is None or result is None or not centred:
        return flow.undecided()
    changed = [axis for axis, size in enumerate(source) if size != result[axis]]
    if all(flow.full_cells.shape[axis] == 1 for axis in changed) and certain(flow.cells).any():
        # An interpolating kernel may also read a neighbour along an unchanged axis, with a weight of 0.
        return flow.in_place() if op.get("mode") == "nearest" else absorbed(flow)
    repeats = all(dims.exact_quotient(result[axis], source[axis]) is not None for axis in changed)
    return flow.somewhere() if repeats else flow.undecided()


def _trend(back: Backward) -> Any:
    """Each element takes the slope of the one that lies over it."""
    if back.slot:
        return None
    slope = back.slope
    for axis, size in enumerate(back.x.shape):
        slope = slope.take(np.arange(size) * slope.shape[axis] // size, axis)
    return slope


_RESIZING = define(
    shape=_shape,
    kernel=_kernel,
    wide=True,
    # Backends differ on which neighbours they read with a share of 0.
    foldable=lambda op: op.get("mode") == "nearest" or holds_only_numbers(op),
    bounds=_bounds,
    flow=per_taint(_flow),
    trend=_trend,
)

define(
    "Resize",
    like=_RESIZING,
    choices=_CHOICES,
    envelope=_envelope,
    examples=[
        "Resize([1,1,2,3], float[4] {1, 1, 2, 2})",
        "Resize([1,1,2,3], float[0] {}, float[4] {1, 1, 2, 1.5})",
        'Resize<mode = "linear">([1,2,3,4], , , {1, 2, 5, 3})',
        'Resize<mode = "cubic">([1,1,3,4], , , {1, 1, 4, 6})',
    ],
)
define(
    "Upsample",
    like=_RESIZING,
    until=9,
    envelope=_envelope,
    examples=[
        "Upsample<scales = [1.0, 1.0, 2.0, 2.0]>([1,1,2,3])",
        "Upsample([1,1,2,3], float[4] {1, 1, 2, 2})",
    ],
)
