"""Resize and Upsample, one axis at a time. ONNX's reference implementation is slow on images."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, KernelError, axis_of, kernel, reserve

_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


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


def _interpolated(call: Call, x: Array, at: Array, scale: float) -> Any:
    """Resamples the last axis."""
    cubic = call.get("mode") == "cubic"
    squeeze = min(scale, 1) if call.get("antialias") else 1
    reach = math.ceil((2 if cubic else 1) / squeeze)
    taps = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = abs(taps - at) * squeeze
    shares = _cubic(distance, call.get("cubic_coeff_a", -0.75)) if cubic else np.maximum(1 - distance, 0)
    if call.get("exclude_outside"):
        shares = np.where((taps < 0) | (taps >= x.shape[-1]), 0, shares)
    total = shares.sum(0)
    shares = (shares / np.where(total == 0, 1, total)).astype(np.result_type(x, np.float32))
    # An Inf under a share of zero must not become NaN.
    return sum(
        np.where(s == 0, 0, x.take(tap, -1, mode="clip") * s) for tap, s in zip(taps, shares, strict=True)
    )


def _plan(call: Call, sizes: list[int], scales: Any, counts: Any) -> tuple[list[float], list[int]]:
    if counts is None or not counts.size:
        return [float(s) for s in scales], [
            int(np.float32(s) * size) for s, size in zip(scales, sizes, strict=True)
        ]
    ratios = [count / size for count, size in zip(counts.tolist(), sizes, strict=True)]
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return ratios, counts.tolist()
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [ratio] * len(sizes), [int(ratio * size + 0.5) for size in sizes]


@kernel("Resize", "Upsample", wide=True)
def resize(call: Call, x: Array, *operands: Any) -> Any:
    old = call.node.op == "Upsample" or call.version < 11
    if old:
        first = (1, 1, call.get("height_scale"), call.get("width_scale"))
        operands = (None, operands[0] if operands else call.get("scales", first))
    given: list[Any] = [*operands, None, None, None]
    region, scales, counts = given[:3]
    axes = [axis_of(axis, x.ndim) for axis in call.get("axes") or range(x.ndim)]
    scales, counts = _plan(call, [x.shape[axis] for axis in axes], scales, counts)
    wanted = dict(zip(axes, counts, strict=True))
    reserve([wanted.get(axis, size) for axis, size in enumerate(x.shape)], x.itemsize)
    mode = "asymmetric" if old else call.get("coordinate_transformation_mode", "half_pixel")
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
        if call.get("mode", "nearest") == "nearest":
            rounding = (
                ("ceil" if scale < 1 else "floor") if old else call.get("nearest_mode", "round_prefer_floor")
            )
            # Rounding errors must not move a position that lies exactly between two elements.
            result = result.take(_ROUNDINGS[rounding](at.round(6)).astype(np.int64), axis, mode="clip")
        else:
            result = _interpolated(call, result.swapaxes(axis, -1), at, scale).swapaxes(axis, -1)
    if crops:
        result = np.where(outside, call.get("extrapolation_value", 0.0), result)
    if x.dtype.kind in "iu" and result.dtype.kind == "f":
        return np.clip(np.rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return result
