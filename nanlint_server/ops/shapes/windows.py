"""Shapes of convolutions, pools, STFT and resizing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ops.facts import ABSENT
from nanlint_server.ops.shapes.registry import Draft, differ, shape_rule
from nanlint_server.ops.use import Use


class Window(NamedTuple):
    """How a kernel moves along one axis."""

    reach: Dim | None  # from its first tap to its last
    stride: int
    before: int
    after: int


def _listed(use: Use, name: str, count: int, default: int) -> Sequence[int]:
    values: Sequence[int] = use.get(name) or [default] * count
    if len(values) != count:
        raise use.bad_attribute(name, f"`{name}` needs {count} numbers here, not {len(values)}")
    if min(values, default=default) < default and not (name == "pads" and use.op == "ConvTranspose"):
        raise use.bad_attribute(name, f"`{name}` cannot hold a number below {default}")
    return values


def windows(use: Use, count: int, weights: Shape | None = None) -> list[Window]:
    kernel: Sequence[Dim | None] = weights[2:] if weights else [None] * count
    if use.get("kernel_shape"):
        stated = _listed(use, "kernel_shape", count, 1)
        if any(map(differ, stated, kernel)):
            raise use.bad_attribute("kernel_shape", f"the weights have a kernel of {dims.shape_text(kernel)}")
        kernel = stated
    strides, dilations = _listed(use, "strides", count, 1), _listed(use, "dilations", count, 1)
    pads = _listed(use, "pads", 2 * count, 0) if use.get("auto_pad") != "VALID" else [0] * 2 * count
    return [
        Window(None if size is None else (size - 1) * dilations[i] + 1, strides[i], pads[i], pads[i + count])
        for i, size in enumerate(kernel)
    ]


def _slid(use: Use, size: Dim, window: Window) -> Dim | None:
    if use.get("auto_pad", "").startswith("SAME"):
        return dims.ceil_div(size, window.stride)
    if window.reach is None:
        return None
    room = size + (window.before + window.after) - window.reach
    if dims.high(room) < 0:
        if use.op.endswith("Pool"):
            return None
        raise use.mismatch(f"the kernel spans {window.reach}, more than {use.shaped(0)} with its padding", 0)
    if not use.get("ceil_mode") or window.stride == 1:
        return dims.floor_div(room, window.stride) + 1
    if use.get("auto_pad") == "VALID":
        return None
    # A last window that would start in the padding is dropped; ONNX's inference keeps it before opset 22.
    most = dims.ceil_div(size + window.before, window.stride)
    count = dims.ceil_div(room, window.stride) + 1
    if use.version < 22 and isinstance(count, int) and isinstance(most, int) and count > most:
        return None
    return dims.minimum(count, most)


def _convolved(use: Use, second: int) -> tuple[Shape, Shape | None, int] | None:
    data, groups = use.ranked(0, 3), use.get("group", 1)
    if groups < 1:
        raise use.bad_attribute("group", "`group` must be at least 1")
    return None if data is None else (data, use.ranked(second, len(data), len(data)), groups)


def _check_channels(use: Use, second: int, taken: Dim, given: Dim, bias: int) -> None:
    channels, shape = (use[0].shape or ())[1], use[bias].shape
    if differ(channels, taken):
        message = (
            f"{use.shaped(0)} has {channels} channels, but the weights {use.shaped(second)} take {taken}"
        )
        raise use.mismatch(message, second)
    if shape is not None and (len(shape) != 1 or differ(shape[0], given)):
        raise use.mismatch(f"the bias {use.shaped(bias)} needs one value for each of {given} channels", bias)


@shape_rule("Conv", "ConvInteger", "QLinearConv")
def conv(use: Use) -> Draft:
    second, bias = {"Conv": (1, 2), "ConvInteger": (1, 4), "QLinearConv": (3, 8)}[use.op]
    if not (found := _convolved(use, second)):
        return None
    data, weights, groups = found
    if weights:
        _check_channels(use, second, weights[1] * groups, weights[0], bias)
    moves = windows(use, len(data) - 2, weights)
    sizes = (_slid(use, size, window) for size, window in zip(data[2:], moves, strict=True))
    return data[0], weights[0] if weights else None, *sizes


@shape_rule("ConvTranspose")
def conv_transpose(use: Use) -> Draft:
    if not (found := _convolved(use, 1)):
        return None
    data, weights, groups = found
    if weights:
        _check_channels(use, 1, weights[0], weights[1] * groups, 2)
    count = len(data) - 2
    extras = _listed(use, "output_padding", count, 0)
    sizes: list[Dim | None] = []
    for size, window, extra in zip(data[2:], windows(use, count, weights), extras, strict=True):
        if use.get("auto_pad", "").startswith("SAME"):
            exact = not extra and window.reach is not None and dims.low(window.reach) >= window.stride
            sizes.append(size * window.stride if exact else None)
        else:
            grown = (size - 1) * window.stride + (extra - window.before - window.after)
            sizes.append(None if window.reach is None else grown + window.reach)
    if len(stated := use.get("output_shape", ())) >= count:
        sizes = list(stated[-count:])
    return data[0], weights[1] * groups if weights else None, *sizes


@shape_rule("MaxPool", "AveragePool", "LpPool")
def pool(use: Use) -> list[Draft]:
    data = use.ranked(0, 3)
    if data is None:
        return [None, None]
    moves = windows(use, len(data) - 2)
    return [
        (*data[:2], *(_slid(use, size, window) for size, window in zip(data[2:], moves, strict=True)))
    ] * 2


@shape_rule("STFT")
def short_time_fourier(use: Use) -> Draft:
    # PyTorch exports a real signal without its last axis. ONNX's inference refuses that; runtimes run it.
    signal, window = use.ranked(0, 2, 3), use.ranked(2, 1, 1)
    step, length = ((use.items(index) or [None])[0] for index in (1, 3))
    length = window[0] if window else length
    frames = None
    if signal and length is not None and isinstance(step, int) and step > 0:
        frames = dims.maximum(dims.floor_div(signal[1] - length, step) + 1, 0)
    bins = dims.floor_div(length, 2) + 1 if length is not None and use.get("onesided", 1) else length
    return signal[0] if signal else None, frames, bins, 2


@shape_rule("Resize", "Upsample")
def resize(use: Use) -> Draft:
    shape = use[0].shape
    if shape is None:
        return None
    axes = [use.axis(axis, len(shape), "axes") for axis in use.get("axes") or range(len(shape))]
    sizes: Sequence[Dim | None] | None = None
    factors = use[1 if use.version < 11 else 2]
    scales = np.array(use.get("scales", ()), np.float32) if factors is ABSENT else factors.value
    if use[3] is not ABSENT and use[3].shape != (0,):
        sizes = use.items(3) if use.get("keep_aspect_ratio_policy", "stretch") == "stretch" else None
    elif scales is not None and scales.size and "crop" not in use.get("coordinate_transformation_mode", ""):
        if scales.size != len(axes):
            raise use.mismatch(f"there are {scales.size} scales for {len(axes)} axes")
        sizes = [
            _scaled(shape[axis], scale) for axis, scale in zip(axes, scales.ravel().tolist(), strict=True)
        ]
    if sizes is not None and len(sizes) != len(axes):
        raise use.mismatch(f"there are {len(sizes)} sizes for {len(axes)} axes", 3)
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
