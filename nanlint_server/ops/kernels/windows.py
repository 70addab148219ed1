"""Convolutions and pools: ops that slide a window over the spatial axes."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, KernelError, NotCovered, kernel, part_of, reserve


class Axis(NamedTuple):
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


def _settings(call: Call, rank: int) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    ones = [1] * rank
    return call.get("strides") or ones, call.get("dilations") or ones, call.get("pads") or [0] * 2 * rank


def _halves(total: int, more_after: bool) -> tuple[int, int]:
    before = total // 2 if more_after else total - total // 2
    return before, total - before


def _axes(call: Call, sizes: Sequence[int], window: Sequence[int]) -> list[Axis]:
    strides, dilations, pads = _settings(call, len(sizes))
    mode = call.get("auto_pad", "NOTSET")
    axes = []
    for i, (size, taps, stride, dilation) in enumerate(zip(sizes, window, strides, dilations, strict=True)):
        span = (taps - 1) * dilation + 1
        before, after = (0, 0) if mode == "VALID" else (pads[i], pads[i + len(sizes)])
        if mode.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
            before, after = _halves(total, mode == "SAME_UPPER")
        count, left = divmod(size + before + after - span + stride, stride)
        if call.get("ceil_mode") and left and count * stride < size + before:
            count += 1
        if count < 1:
            raise KernelError(f"a window of {span} does not fit an axis of {size + before + after}")
        axes.append(Axis(taps, stride, dilation, before, after, count))
    return axes


def _padded(x: Array, axes: list[Axis], fill: Any) -> Array:
    widths = [
        (a.before, max(a.reach - a.before - size, 0)) for a, size in zip(axes, x.shape[2:], strict=True)
    ]
    if not any(map(any, widths)):
        return x
    reserve([*x.shape[:2], *(axis.reach for axis in axes)], x.itemsize)
    return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)


def _taps(x: Array, axes: list[Axis]) -> Iterator[Array]:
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


def _biased(result: Array, bias: Array | None) -> Array:
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))


@kernel("Conv", wide=True)
def conv(call: Call, x: Array, weight: Array, bias: Array | None = None) -> Any:
    groups = call.get("group", 1)
    if x.ndim != weight.ndim or x.shape[1] != weight.shape[1] * groups:
        raise KernelError(f"a filter of {shape_text(weight.shape)} does not fit {shape_text(x.shape)}")
    axes = _axes(call, x.shape[2:], weight.shape[2:])
    counts = [axis.count for axis in axes]
    result = np.empty(reserve([len(x), len(weight), *counts], x.itemsize), x.dtype)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    columns = np.empty(reserve([x.shape[1], math.prod(weight.shape[2:]), *counts], x.itemsize), x.dtype)
    for image, out in zip(_padded(x, axes, 0), result, strict=True):
        for i, view in enumerate(_taps(image, axes)):
            columns[:, i] = view
        out[...] = (filters @ columns.reshape(groups, -1, math.prod(counts))).reshape(out.shape)
    return _biased(result, bias)


@kernel("ConvTranspose", wide=True)
def conv_transpose(call: Call, x: Array, weight: Array, bias: Array | None = None) -> Any:
    groups, rank, mode = call.get("group", 1), x.ndim - 2, call.get("auto_pad", "NOTSET")
    strides, dilations, pads = _settings(call, rank)
    extra, wanted = call.get("output_padding") or [0] * rank, call.get("output_shape")
    axes, sizes = [], []
    for i, size in enumerate(x.shape[2:]):
        axis = Axis(weight.shape[2 + i], strides[i], dilations[i], pads[i], pads[i + rank], size)
        full = axis.reach + extra[i]
        sizes.append(full - axis.before - axis.after)
        if wanted or mode.startswith("SAME"):
            sizes[i] = wanted[i - rank] if wanted else size * axis.stride
            axis = axis._replace(before=_halves(max(full - sizes[i], 0), mode == "SAME_UPPER")[0])
        axes.append(axis)
    channels = weight.shape[1] * groups
    extent = [max(axis.reach, axis.before + size) for axis, size in zip(axes, sizes, strict=True)]
    result = np.zeros(reserve([len(x), channels, *extent], x.itemsize), x.dtype)
    filters = np.moveaxis(weight.reshape(groups, len(weight) // groups, weight.shape[1], -1), (3, 1), (0, 3))
    flat = x.reshape(len(x), groups, len(weight) // groups, math.prod(x.shape[2:]))
    for view, tap in zip(_taps(result, axes), np.ascontiguousarray(filters), strict=True):
        view += (tap @ flat).reshape(view.shape)
    crop = (slice(axis.before, axis.before + size) for axis, size in zip(axes, sizes, strict=True))
    return _biased(part_of(result, ..., *crop), bias)


@kernel("MaxPool", wide=True)
def max_pool(call: Call, x: Array) -> Any:
    if any(call.node.outputs[1:]):
        raise NotCovered
    axes = _axes(call, x.shape[2:], call.need("kernel_shape"))
    lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return reduce(np.maximum, _taps(_padded(x, axes, lowest), axes))


@kernel("AveragePool", wide=True)
def average_pool(call: Call, x: Array) -> Any:
    axes = _axes(call, x.shape[2:], call.need("kernel_shape"))
    counted = np.ones((1, 1, *x.shape[2:]), x.dtype)
    if call.get("count_include_pad"):
        # What `ceil_mode` adds beyond the padding is never counted.
        counted = np.pad(counted, [(0, 0), (0, 0), *((a.before, a.after) for a in axes)], constant_values=1)
        counted = _padded(counted, [axis._replace(before=0) for axis in axes], 0)
    else:
        counted = _padded(counted, axes, 0)
    return reduce(np.add, _taps(_padded(x, axes, 0), axes)) / reduce(np.add, _taps(counted, axes))


@kernel("LpPool", wide=True)
def lp_pool(call: Call, x: Array) -> Any:
    axes, p = _axes(call, x.shape[2:], call.need("kernel_shape")), call.get("p", 2)
    return reduce(np.add, _taps(_padded(abs(x) ** p, axes, 0), axes)) ** (1 / p)


@kernel("MaxRoiPool", wide=True)
def max_roi_pool(call: Call, x: Array, regions: Array) -> Any:
    def part(first: int, last: int, index: int, count: int) -> slice:
        size = max(last - first + 1, 1)
        return slice(max(first + index * size // count, 0), max(first - (index + 1) * size // -count, 0))

    rows, columns = call.need("pooled_shape")
    result = np.zeros(reserve([len(regions), x.shape[1], rows, columns], x.itemsize), x.dtype)
    scaled = regions[:, 1:] * call.get("spatial_scale", 1.0)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int).tolist()
    for out, image, (left, top, right, bottom) in zip(result, regions[:, 0], corners, strict=True):
        for row, column in np.ndindex(rows, columns):
            cell = x[int(image), :, part(top, bottom, row, rows), part(left, right, column, columns)]
            if cell.size:
                out[:, row, column] = cell.max((1, 2))
    return result
