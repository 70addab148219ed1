"""Slides a window over the spatial axes of an array, for the kernels of convolutions and pools."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels import KernelCall, KernelError, part_of, reserve


class WindowAxis(NamedTuple):
    """How a window moves along one axis. `count` is the number of places that it takes."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # type: ignore[assignment]

    @property
    def reach(self) -> int:
        return (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1


def window_settings(call: KernelCall, rank: int) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    ones = [1] * rank
    return call.get("strides") or ones, call.get("dilations") or ones, call.get("pads") or [0] * 2 * rank


def halves(total: int, more_after: bool) -> tuple[int, int]:
    before = total // 2 if more_after else total - total // 2
    return before, total - before


def window_axes(call: KernelCall, sizes: Sequence[int], window: Sequence[int]) -> list[WindowAxis]:
    strides, dilations, pads = window_settings(call, len(sizes))
    mode = call.get("auto_pad")
    axes = []
    for i, (size, taps, stride, dilation) in enumerate(zip(sizes, window, strides, dilations, strict=True)):
        span = (taps - 1) * dilation + 1
        before, after = (0, 0) if mode == "VALID" else (pads[i], pads[i + len(sizes)])
        if mode.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
            before, after = halves(total, mode == "SAME_UPPER")
        count, left = divmod(size + before + after - span + stride, stride)
        if call.get("ceil_mode") and left and count * stride < size + before:
            count += 1
        if count < 1:
            raise KernelError(f"a window of {span} does not fit an axis of {size + before + after}")
        axes.append(WindowAxis(taps, stride, dilation, before, after, count))
    return axes


def padded_for(x: Array, axes: list[WindowAxis], fill: Any) -> Array:
    widths = [
        (a.before, max(a.reach - a.before - size, 0)) for a, size in zip(axes, x.shape[2:], strict=True)
    ]
    if not any(map(any, widths)):
        return x
    reserve([*x.shape[:2], *(axis.reach for axis in axes)], x.itemsize)
    return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)


def window_taps(x: Array, axes: list[WindowAxis]) -> Iterator[Array]:
    """For each position in the window, a view of the elements that it meets."""
    for tap in np.ndindex(*(axis.taps for axis in axes)):
        yield part_of(
            x,
            ...,
            *(
                slice(t * a.dilation, t * a.dilation + (a.count - 1) * a.stride + 1, a.stride)
                for t, a in zip(tap, axes, strict=True)
            ),
        )


def without_padding(padded: Array, axes: list[WindowAxis], shape: tuple[int, ...]) -> Array:
    """Undoes `padded_for`, for a tensor that had this shape."""
    crop = (slice(axis.before, axis.before + size) for axis, size in zip(axes, shape[2:], strict=True))
    return part_of(padded, ..., *crop)
