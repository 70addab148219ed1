"""What convolutions and pools share: a window that slides over the spatial axes, and may skip elements."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nanlint_server.facts.bounds import Bounds, hull, point
from nanlint_server.facts.cells import certain
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, differ
from nanlint_server.ops.common.bounds import working_type
from nanlint_server.ops.common.flows import Flow
from nanlint_server.ops.op_context import OpContext

AUTO_PAD = {"auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", "")}


class Window(NamedTuple):
    """How a kernel moves along one axis."""

    reach: Dim | None  # from its first tap to its last
    stride: int
    before: int
    after: int


def listed(op: OpContext, name: str, count: int, default: int, signed: bool = False) -> Sequence[int]:
    values: Sequence[int] = op.get(name) or [default] * count
    if len(values) != count:
        raise op.bad_attribute(name, f"`{name}` needs {count} numbers here, not {len(values)}")
    if min(values, default=default) < default and not signed:
        raise op.bad_attribute(name, f"`{name}` cannot hold a number below {default}")
    return values


def windows(op: OpContext, count: int, weights: Shape | None = None, crops: bool = False) -> list[Window]:
    kernel: Sequence[Dim | None] = weights[2:] if weights else [None] * count
    if op.get("kernel_shape"):
        stated = listed(op, "kernel_shape", count, 1)
        if any(map(differ, stated, kernel)):
            raise op.bad_attribute("kernel_shape", f"the weights have a kernel of {dims.shape_text(kernel)}")
        kernel = stated
    strides, dilations = listed(op, "strides", count, 1), listed(op, "dilations", count, 1)
    pads = listed(op, "pads", 2 * count, 0, crops) if op.get("auto_pad") != "VALID" else [0] * 2 * count
    return [
        Window(None if size is None else (size - 1) * dilations[i] + 1, strides[i], pads[i], pads[i + count])
        for i, size in enumerate(kernel)
    ]


def slid(op: OpContext, size: Dim, window: Window, may_overhang: bool = False) -> Dim | None:
    """How many places the window takes along an axis."""
    if op.get("auto_pad", "").startswith("SAME"):
        return dims.ceil_div(size, window.stride)
    if window.reach is None:
        return None
    room = size + (window.before + window.after) - window.reach
    if dims.high(room) < 0:
        if may_overhang:
            return None
        raise op.mismatch(f"the kernel spans {window.reach}, more than {op.shaped(0)} with its padding", 0)
    if not op.get("ceil_mode") or window.stride == 1:
        return dims.floor_div(room, window.stride) + 1
    if op.get("auto_pad") == "VALID":
        return None
    # A last window that would start in the padding is dropped; ONNX's inference keeps it before opset 22.
    most = dims.ceil_div(size + window.before, window.stride)
    count = dims.ceil_div(room, window.stride) + 1
    if op.version < 22 and isinstance(count, int) and isinstance(most, int) and count > most:
        return None
    return dims.minimum(count, most)


def has_plain_peaks(op: OpContext) -> bool:
    """False where a window of a max pool may hold only NaN or -Inf, on which backends differ."""
    return not op[0].bounds.nan and op[0].bounds.low > -math.inf


def pooled_peak_bounds(op: OpContext, peaks: Bounds) -> Bounds:
    """onnxruntime starts a window's peak at the lowest float, and keeps that over NaN and -Inf."""
    if op.rounding not in dtypes.FLOATS or has_plain_peaks(op):
        return peaks
    lowest = [point(-dtypes.FLOATS[dtype].largest) for dtype in (op.rounding, working_type(op))]
    return hull([peaks, *lowest])


def is_even(flow: Flow) -> bool:
    """Whether each channel is spoiled alike at every position."""
    if flow.taint.proven and not certain(flow.cells).any():
        return False  # some element is spoiled, and a window may leave it out
    return not flow.cells.ndim or (flow.op[0].shape is not None and set(flow.full_cells.shape[2:]) == {1})


def is_dense(op: OpContext) -> bool:
    return set(op.get("dilations", ())) <= {1}


def _reaches_all(size: Dim, window: Window, rounds_up: bool) -> bool:
    if window.stride == 1:
        return True
    if not isinstance(window.reach, int) or window.stride > window.reach:
        return False
    room = size + (window.before + window.after) - window.reach
    unread = room % window.stride if isinstance(room, int) else window.stride - 1
    return rounds_up or unread <= window.after


def covers_input(op: OpContext) -> bool:
    """Whether the windows leave no element of the data out."""
    shape = op[0].shape
    if shape is None or not is_dense(op):
        return False
    moves = zip(shape[2:], windows(op, len(shape) - 2, op[1].shape), strict=True)
    rounds_up = op.get("ceil_mode") and op.get("auto_pad") != "VALID"
    return all(_reaches_all(size, window, bool(rounds_up)) for size, window in moves)


def pads_fit(op: OpContext) -> bool:
    """Whether every window holds some of the data."""
    kernel = op.get("kernel_shape") or dims.static((op[1].shape or ())[2:])
    widest = max(op.get("pads") or [0])
    return not widest or (widest < min(kernel or [0]) and is_dense(op))


def proven_in_windows(flow: Flow, covers: bool) -> int:
    """The classes that some window's sum is proven to fall in. `covers`: no element is left out."""
    is_read = covers or (is_even(flow) and certain(flow.cells).any())
    return flow.mixed_kinds if flow.taint.proven and is_read else 0
