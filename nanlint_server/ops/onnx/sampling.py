"""Ops that read an image at places which another operand gives, and the grid of such places."""

import math
from typing import Any

from nanlint_server.facts.bounds import Bounds, hull, magnitude, point, widened
from nanlint_server.facts.cells import certain
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ops.common.bounds import holds_only_numbers
from nanlint_server.ops.common.checks import check_divides, check_shape, check_up_to, not_a_choice, positive
from nanlint_server.ops.common.flows import Flow, absorbed, may_pass, per_channel, per_taint
from nanlint_server.ops.common.shapes import size_along, sizes_of
from nanlint_server.ops.common.windows import is_even
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.events import Refused
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, NotCovered, evaluate
from nanlint_server.ops.onnx.convolutions import conv_shape
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

# Up to here a place keeps its fraction in any float32 image, so the shares of its neighbours add up to 1.
_NEAR = 100


def _grid_shape(op: OpContext) -> PartialShape:
    most = 4 if op.version < 20 else None
    image, grid = op.ranked(0, most or 3, most), op.ranked(1, most or 3, most)
    if image is None or grid is None:
        return None
    spatial = len(image) - 2
    check_shape(op, 1, "batch, the result's sizes, coordinates", (image[0], *[None] * spatial, spatial))
    return *image[:2], *grid[1:-1]


def _grid_bounds(op: OpContext) -> Bounds | None:
    image, grid = op[0].bounds, op[1].bounds
    if "cubic" in op.get("mode") or not (image.finite and grid.finite and magnitude(grid) <= _NEAR):
        return None
    return widened(hull([image, point(0)]), 0, 1e-2 * magnitude(image) + 1e-37)


def _grid_flow(flow: Flow) -> Taint | None:
    """The grid decides what is read. onnxruntime gives a number for a place that is NaN or Inf."""
    if flow.operand:
        return flow.undecided()
    always_reads = flow.op.get("padding_mode") != "zeros" and is_even(flow) and certain(flow.cells).any()
    return flow.somewhere() if always_reads else flow.maybe_somewhere()


_PADDINGS = {"padding_mode": ("zeros", "border", "reflection")}
_GRID_EXAMPLES = [
    "GridSample([1,2,3,3], [1,2,4,2])",
    'GridSample<mode = "nearest", padding_mode = "reflection">([2,2,3,3], [2,2,1,2])',
    'GridSample<padding_mode = "border", align_corners = 1>([1,2,3,3], [1,2,2,2])',
]
_GRID_SAMPLE = define(
    "GridSample",
    since=20,
    choices={"mode": ("linear", "nearest", "cubic"), **_PADDINGS},
    shape=_grid_shape,
    # Backends differ on a cubic sample just outside the image.
    foldable=lambda op: "cubic" not in op.get("mode") and holds_only_numbers(op),
    bounds=_grid_bounds,
    flow=per_taint(_grid_flow),
    examples=[*_GRID_EXAMPLES, 'GridSample<mode = "cubic", padding_mode = "border">([1,1,4,4], [1,2,2,2])'],
)
define(
    "GridSample",
    like=_GRID_SAMPLE,
    since=1,
    until=19,
    choices={"mode": ("bilinear", "nearest", "bicubic"), **_PADDINGS},
    examples=_GRID_EXAMPLES,
)


def _affine_shape(op: OpContext) -> PartialShape:
    op.ranked(1, 1, 1)
    sizes = sizes_of(op, 1)
    if sizes is None:
        return None
    if len(sizes) not in (4, 5):
        raise op.mismatch(f"{op.shaped(1)} needs the 4 sizes of an image, or the 5 of a volume", 1)
    spatial = len(sizes) - 2
    check_shape(op, 0, "batch, coordinates, coordinates + 1", (sizes[0], spatial, spatial + 1))
    return sizes[0], *sizes[2:], spatial


define(
    "AffineGrid",
    shape=_affine_shape,
    flow=per_taint(lambda flow: flow.undecided() if flow.operand else absorbed(flow)),
    hazards=[Overflow()],
    examples=[
        "AffineGrid([2,2,3], {2, 1, 3, 4})",
        "AffineGrid<align_corners = 1>([1,3,4], {1, 1, 2, 3, 2})",
    ],
)


def _regions_shape(op: OpContext) -> PartialShape:
    # onnxruntime reads `mode` in any case.
    if op.get("mode").lower() not in ("avg", "max"):
        raise Refused(not_a_choice(op, "mode", op.get("mode"), ("avg", "max")))
    batch, channels, *_ = op.ranked(0, 4, 4) or (None, None)
    check_shape(op, 1, "regions, corners", (None, 4))
    regions = size_along(op, 1, 0)
    check_shape(op, 2, "regions", (regions,))
    check_up_to(op, 2, None if batch is None else batch - 1, "index", "the batch")
    return regions, channels, op.get("output_height"), op.get("output_width")


def _old_regions(call: KernelCall, *operands: Array) -> Any:
    """Before opset 16 the corners were not shifted by half a pixel, but ONNX's reference shifts them."""
    if call.version >= 16:
        raise NotCovered
    attributes = Attributes.of(**call.attributes.values, coordinate_transformation_mode="output_half_pixel")
    return evaluate(Node(call.name, ("x", "regions", "images"), ("y",), attributes), {}, operands)[0]


define(
    "RoiAlign",
    unchecked_choices={"coordinate_transformation_mode": ("half_pixel", "output_half_pixel")},
    shape=_regions_shape,
    kernel=_old_regions,
    # The reference loops over every pixel of a region, however large that is.
    foldable=lambda op: False,
    # A region may lie anywhere, also outside the image.
    flow=may_pass,
    examples=[
        "RoiAlign<output_height = 2>([2,2,5,5], float[2,4] {0, 1, 3, 4, 1, 1, 2, 2}, int64[2])",
        'RoiAlign<mode = "max", sampling_ratio = 2>([1,2,4,4], float[1,4] {-3, 0, 2, 9}, {0})',
    ],
)


def _deformed_shape(op: OpContext) -> PartialShape:
    result, groups = conv_shape(op, bias=3), positive(op, "offset_group")
    image, kernel = op[0].shape, dims.static(op[1].shape and op[1].shape[2:])
    if result and image:
        check_divides(op, 0, image[1], groups, "channels", "offset groups")
        taps = groups * math.prod(kernel) if kernel else None
        offsets = taps and taps * (len(image) - 2)
        check_shape(
            op, 2, "batch, an offset for each tap and axis, places", (result[0], offsets, *result[2:])
        )
        check_shape(op, 4, "batch, a factor for each tap, places", (result[0], taps, *result[2:]))
    return result


def _deformed_flow(flow: Flow) -> Taint | None:
    """The offsets decide what is read of the image. The weights and the bias are always read."""
    return per_channel(flow) if flow.operand in (1, 3) else flow.undecided()


define(
    "DeformConv",
    shape=_deformed_shape,
    summing=Summing(),
    flow=per_taint(_deformed_flow),
    hazards=[Overflow()],
    examples=[
        "DeformConv([1,2,3,3], [3,2,2,2], [1,8,2,2], [3], [1,4,2,2])",
        "DeformConv<group = 2, offset_group = 2, pads = [1, 0, 0, 0]>([1,2,2,3], [2,1,2,2], [1,16,2,2])",
    ],
)
