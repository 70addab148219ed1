"""Where NaN and Inf go in convolutions, pools and resizing, whose windows may skip an element."""

import math

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim
from nanlint_server.ops.facts import NAN, NEG_INF, POS_INF, Taint
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.shapes.windows import Window, windows
from nanlint_server.ops.taints.cells import UNSPOILED, Flow, certain, from_cells, is_set, loose, only, spread
from nanlint_server.ops.taints.products import absorbed, per_channel
from nanlint_server.ops.use import Use

_CENTRED = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")


def _is_even(flow: Flow) -> bool:
    """Whether each channel is spoiled alike at every position."""
    return not flow.cells.ndim or (flow.use[0].shape is not None and set(flow.full_cells.shape[2:]) == {1})


def _is_dense(use: Use) -> bool:
    return set(use.get("dilations", ())) <= {1}


def _reaches_all(size: Dim, window: Window, rounds_up: bool) -> bool:
    if window.stride == 1:
        return True
    if not isinstance(window.reach, int) or window.stride > window.reach:
        return False
    room = size + (window.before + window.after) - window.reach
    unread = room % window.stride if isinstance(room, int) else window.stride - 1
    return rounds_up or unread <= window.after


def _covers_input(use: Use) -> bool:
    """Whether the windows leave no element of the data out."""
    shape = use[0].shape
    if use.op == "ConvTranspose":
        return not any(use.get("pads", ())) and not use.get("output_shape") and not use.get("auto_pad")
    if shape is None or not _is_dense(use):
        return False
    moves = zip(shape[2:], windows(use, len(shape) - 2, use[1].shape), strict=True)
    rounds_up = use.get("ceil_mode") and use.get("auto_pad") != "VALID"
    return all(_reaches_all(size, window, bool(rounds_up)) for size, window in moves)


def _pads_fit(use: Use) -> bool:
    """Whether every window holds some of the data."""
    kernel = use.get("kernel_shape") or dims.static((use[1].shape or ())[2:])
    widest = max(use.get("pads") or [0])
    return not widest or (widest < min(kernel or [0]) and _is_dense(use))


def sliding_sum(flow: Flow) -> Taint | None:
    use, kinds = flow.use, flow.mixed_kinds
    if flow.operand:
        return absorbed(flow) if (use.op, flow.operand) == ("ConvTranspose", 1) else per_channel(flow)
    even = _is_even(flow)
    sure = flow.taint.some and (_covers_input(use) or (even and certain(flow.cells).any()))
    some = kinds if sure else 0
    if even and use.op.endswith("Pool") and _pads_fit(use):
        return flow.in_place()
    if even and use.op == "Conv" and use[0].shape and _pads_fit(use):
        reads_all_channels = use.get("group", 1) == 1 or flow.full_cells.shape[1] == 1
        if reads_all_channels:
            return from_cells(flow.taint.origin, spread(flow.full_cells, (1,), kinds), some)
    return loose(flow.taint, some, kinds)


def _may_be_all_masked(flow: Flow) -> bool:
    """Whether some window of a MaxPool may hold nothing but this -Inf."""
    use, sizes = flow.use, dims.static((flow.use[0].shape or ())[2:])
    shape = flow.full_cells.shape[:2] + (sizes or ())
    if not sizes or math.prod(shape) > limits.FOLD_ELEMENTS:
        return True
    numbers = np.broadcast_to(~is_set(flow.cells, NEG_INF), shape).astype(np.float32)
    try:
        return bool((evaluate(use.node, use.setting.opsets, [numbers])[0] < 1).any())
    except KernelError:
        return True


def max_pool(flow: Flow) -> Taint | None:
    cells, taint = flow.cells, flow.taint
    if _is_even(flow):
        return from_cells(taint.origin, np.where(only(cells, NAN | POS_INF), cells, cells | UNSPOILED))
    only_masked = taint.kinds == NEG_INF and len(flow.use[0].taints) == 1
    return None if only_masked and not _may_be_all_masked(flow) else loose(taint)


def resize(flow: Flow) -> Taint | None:
    use, source, result = flow.use, flow.use[0].shape, flow.result
    centred = use.get("coordinate_transformation_mode", "half_pixel") in _CENTRED
    if flow.operand or source is None or result is None or not centred:
        return flow.undecided()
    changed = [axis for axis, size in enumerate(source) if size != result[axis]]
    if all(flow.full_cells.shape[axis] == 1 for axis in changed) and certain(flow.cells).any():
        # An interpolating kernel may also read a neighbour along an unchanged axis, with a weight of 0.
        return flow.in_place() if use.get("mode", "nearest") == "nearest" else absorbed(flow)
    repeats = all(dims.exact_quotient(result[axis], source[axis]) is not None for axis in changed)
    return flow.somewhere() if repeats else flow.undecided()
