"""Ops that pick columns, put them side by side, or turn them into maps and back."""

from typing import Any

from nanlint_server.facts.bounds import Bounds, hull, point
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import same_bounds
from nanlint_server.ops.common.flows import Flow, may_pass, per_taint
from nanlint_server.ops.common.moving import MOVING
from nanlint_server.ops.entry import Move, Role
from nanlint_server.ops.kernels import KernelCall, KernelError, reserve
from nanlint_server.ops.onnx_ml.attributes import length, only_given, wrong_length
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import ML


def _extractor_shape(op: OpContext) -> PartialShape:
    shape, indices = op.ranked(0, 1), op[1]
    count = None if indices.shape is None else dims.product(indices.shape)
    if count == 0:
        raise op.mismatch(f"{op.shaped(1)} is empty, but `{op.spelling}` needs at least one index", 1)
    if indices.is_constant and indices.dtype:
        low, high = int(indices.bounds.low), int(indices.bounds.high)
        if low < 0:
            raise op.mismatch(f"index {low} is negative, and `{op.spelling}` does not count from the end", 1)
        if shape and isinstance(shape[-1], int) and high >= shape[-1]:
            raise op.mismatch(f"index {high} is outside the last axis of {op.shaped(0)}", 1)
    return None if shape is None else (*(shape[:-1] or (1,)), count)


def _extract(call: KernelCall, x: Array, indices: Array) -> Any:
    if not x.ndim or not indices.size or indices.min() < 0:
        raise KernelError("it needs an axis to pick from, and indices that are not negative")
    shape = reserve((*(x.shape[:-1] or (1,)), indices.size), x.itemsize)
    return x.take(indices.reshape(-1), -1).reshape(shape)


define(
    "ArrayFeatureExtractor",
    like=MOVING,
    domain=ML,
    move=Move(axes=lambda op, rank: [rank - 1], picks=True),
    roles={0: Role.COPIED, 1: Role.INDEX},
    shape=_extractor_shape,
    kernel=_extract,
    table_rows=lambda op, operands, slot: int(operands[0].shape[-1]),
    examples=[
        "ArrayFeatureExtractor(x, {3, 0})",
        "ArrayFeatureExtractor([2,3], 1)",
        "ArrayFeatureExtractor([3], int64[2,2])",
        "ArrayFeatureExtractor(int64[3] {4, 5, 6}, {2, 0})",
    ],
)


def _vectorizer_shape(op: OpContext) -> PartialShape:
    if length(op, "inputdimensions") != len(op.operands):
        raise wrong_length(op, "inputdimensions", f"{len(op.operands)}, one for each operand")
    shapes, widths = [op.ranked(slot, 1) for slot in range(len(op.operands))], op.get("inputdimensions")
    rows = [None if not shape else 1 if len(shape) == 1 else shape[0] for shape in shapes]
    for slot, count in enumerate(rows):
        if differ(count, rows[0]):
            raise op.mismatch(f"{op.shaped(slot)} needs as many rows as {op.shaped(0)}", slot)
    return rows[0], sum(widths) if min(widths) >= 0 else None


def _vectorizer_bounds(op: OpContext) -> Bounds:
    return hull([point(0), *(known.bounds for known in op.operands)])


def _vectorized(flow: Flow) -> Taint:
    """A row is cut, or padded with zeros, to its stated width."""
    shape, width = flow.op[flow.operand].shape, flow.op.get("inputdimensions")[flow.operand]
    is_whole = shape and dims.at_most(dims.product(shape[1:] or shape), width)
    return scattered(flow.taint, flow.taint.proven if is_whole else 0)


define(
    "FeatureVectorizer",
    domain=ML,
    fixed_types=True,
    shape=_vectorizer_shape,
    bounds=_vectorizer_bounds,
    flow=per_taint(_vectorized),
    examples=[
        "FeatureVectorizer<inputdimensions = [3, 1, 4]>([2,3], [2,2], [2,2])",
        "FeatureVectorizer<inputdimensions = [3]>(int64[3])",
    ],
)


def _zip_shape(op: OpContext) -> PartialShape:
    """The result is a sequence of maps, and its shape is that of one value in them."""
    labels, shape = only_given(op, "classlabels_int64s", "classlabels_strings"), op.ranked(0, 1, 2)
    if shape and differ(shape[-1], length(op, labels)):
        raise wrong_length(op, labels, f"{shape[-1]}, one for each column of {op.shaped(0)}")
    op.dtypes[0], op.containers[0] = dtypes.FLOAT, ("seq", "map")
    return ()


define(
    "ZipMap",
    domain=ML,
    fixed_types=True,
    shape=_zip_shape,
    bounds=same_bounds,
    flow=per_taint(lambda flow: flow.taint),
    examples=["ZipMap<classlabels_int64s = [4, 7]>([3,2])", 'ZipMap<classlabels_strings = ["a", "b"]>([2])'],
)

# The keys that a map has are not followed, so a NaN or Inf in one only may come out.
define("DictVectorizer", domain=ML, fixed_types=True, flow=may_pass)
define(
    "CastMap",
    domain=ML,
    fixed_types=True,
    choices={"cast_to": ("TO_FLOAT", "TO_STRING", "TO_INT64"), "map_form": ("DENSE", "SPARSE")},
    flow=may_pass,
)
