"""Products of 8-bit integers whose sums are scaled back to floats."""

import math
from functools import partial

from nanlint_server.facts.bounds import Bounds, magnitude, multiply, point, widened
from nanlint_server.facts.classes import NAN, NON_FINITE
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape, joint_shape, stretches_to
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ops.common.bounds import biased, most_of, slack, zero_if_absent
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.flows import Flow, absorbed, per_taint
from nanlint_server.ops.common.quantizers import quantizer_suspects, scaled
from nanlint_server.ops.common.scales import check_scales
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.entry import ActsOn, Quantization, Role, Scaled
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.microsoft.parts import part_on
from nanlint_server.ops.onnx.quantization import quantized_roles, scale_pole
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import MICROSOFT

# The furthest that an 8-bit integer lies from its zero point.
_STEPS = 255


def _largest_sum(op: OpContext, weights: int, axis: int) -> float:
    return most_of(size_along(op, weights, axis)) * _STEPS * _STEPS


def _scaled(op: OpContext, largest_sum: float, *scales: Bounds) -> Bounds | None:
    """An integer sum times these scales, in any order."""
    on_the_way = math.prod((max(magnitude(scale), 1) for scale in scales), start=max(largest_sum, 1))
    if (
        any(scale.nan for scale in scales)
        or on_the_way * (1 + slack(op)) > dtypes.FLOATS[dtypes.FLOAT].largest
    ):
        return None
    found = Bounds(-largest_sum, largest_sum, False)
    for scale in scales:
        found = multiply(found, scale)
    # A product of scales may be rounded where floats are sparse.
    return widened(found, slack(op), largest_sum * dtypes.FLOATS[dtypes.FLOAT].smallest_normal)


def _shape(op: OpContext, scales: tuple[int, ...], zero_point: int, bias: int) -> PartialShape:
    """The slots are those of the scales, the weights' zero point and the bias."""
    shape, weights = part_on(op, "MatMul", 0, 1).shape(), op[1].shape
    if weights is None or len(weights) < 2:
        return shape
    columns, given = weights[-1], op[bias].shape
    if len(weights) == 2 and len(op[zero_point].shape or ()) < 2:
        check_scales(op, [zero_point], "channel", (columns,))
    for slot in scales:
        if joint_shape([(op[slot].shape or ())[-1:], (columns,)]) is None:
            raise op.mismatch(
                f"{op.shaped(slot)} must hold one scale, or one for each of {columns} columns", slot
            )
    if given is not None and differ(dims.product(given), columns):
        raise op.mismatch(f"{op.shaped(bias)} must hold a bias for each of {columns} columns", bias)
    return shape


def _bounds(op: OpContext, data_scale: Bounds, weight_scale: int, bias: int) -> Bounds | None:
    largest_sum = _largest_sum(op, 1, -min(len(op[1].shape or ()), 2))
    product = _scaled(op, largest_sum, data_scale, op[weight_scale].bounds)
    return product and biased(op, product, zero_if_absent(op, bias), 1)


def _scale_or_bias(flow: Flow) -> Taint | None:
    """They are applied to the result, element by element. onnxruntime also takes some that do not line up."""
    known = flow.op[flow.operand]
    if known.dtype not in dtypes.FLOATS or known.shape is None:
        return flow.undecided()
    # A bias is read as a flat list, whatever its shape.
    is_flattened = len(known.shape) > 1 and Role.QUANTIZER_SCALE not in flow.op.entry.role(flow.operand)
    if is_flattened or dims.product(known.shape) == 1 or (len(known.shape) == 1 and flow.result is None):
        return absorbed(flow)
    lines_up = flow.result is not None and stretches_to(known.shape, flow.result)
    return flow.in_place() if lines_up else flow.undecided()


def _to_float_shape(op: OpContext) -> PartialShape:
    check_scales(op, [4])
    return _shape(op, scales=(2, 3), zero_point=5, bias=6)


define(
    "MatMulIntegerToFloat",
    domain=MICROSOFT,
    shape=_to_float_shape,
    bounds=lambda op: _bounds(op, op[2].bounds, weight_scale=3, bias=6),
    flow=per_taint(_scale_or_bias),
    roles={**quantized_roles(2, 3), 6: Role.NONE},
    hazards=[Overflow()],
    quantization=Quantization(scaled(Scaled(0, 2), Scaled(1, 3))),
    notices=quantizer_suspects,
    examples=[
        "MatMulIntegerToFloat(uint8[2,3], int8[3,4], [], [4], uint8[], int8[4], [4])",
        "MatMulIntegerToFloat(uint8[2,2,3], uint8[3,4], [2,1], [1])",
        "MatMulIntegerToFloat(int8[2,3], int8[3], [], [])",
    ],
)


def _dynamic_bounds(op: OpContext) -> Bounds | None:
    if not op[0].bounds.finite:
        return None
    # The data's scale spreads its range over the steps.
    return _bounds(op, Bounds(0, 2 * magnitude(op[0].bounds) / _STEPS, False), weight_scale=2, bias=4)


def _dynamic_flow(flow: Flow) -> Taint | None:
    if flow.operand:
        return _scale_or_bias(flow)
    # An Inf becomes the data's scale. A NaN is passed over in the search for the range, and then rounded.
    is_sure = flow.taint.proven and not flow.taint.kinds & NAN
    return scattered(flow.taint, NON_FINITE if is_sure else 0, NON_FINITE)


define(
    "DynamicQuantizeMatMul",
    domain=MICROSOFT,
    shape=partial(_shape, scales=(2,), zero_point=3, bias=4),
    bounds=_dynamic_bounds,
    flow=per_taint(_dynamic_flow),
    roles={1: Role.QUANTIZED, 2: Role.QUANTIZER_SCALE, 3: Role.QUANTIZED},
    hazards=[Overflow()],
    quantization=Quantization(scaled(Scaled(1, 2))),
    notices=quantizer_suspects,
    examples=[
        "DynamicQuantizeMatMul(x, int8[4,5], [5], int8[5], [5])",
        "DynamicQuantizeMatMul([2,20], uint8[20,3], [])",
        "DynamicQuantizeMatMul(x, int8[2,4,5], [2,1,5], int8[2,1,5])",
    ],
)

_A, _A_SCALE, _A_ZERO_POINT, _B, _B_SCALE, _B_ZERO_POINT, _BIAS, _Y_SCALE, _Y_ZERO_POINT = range(9)


def _gemm_shape(op: OpContext) -> PartialShape:
    op.dtypes[0] = dtypes.FLOAT if op[_Y_ZERO_POINT] is ABSENT else op[_Y_ZERO_POINT].dtype
    shape = part_on(op, "Gemm", _A, _B, _BIAS).shape()
    check_scales(op, [_A_SCALE, _A_ZERO_POINT, _Y_SCALE, _Y_ZERO_POINT])
    check_scales(op, [_B_SCALE, _B_ZERO_POINT], "channel", (shape[1] if shape else None,))
    if (scales := op[_B_SCALE].shape) is not None:
        check_shape(op, _B_ZERO_POINT, "a zero point for each scale", scales)
    return shape


def _gemm_bounds(op: OpContext) -> Bounds | None:
    if op.dtypes[0] != dtypes.FLOAT or op.has_operand(_Y_SCALE):
        return None
    largest_sum = _largest_sum(op, _B, 1 if op.get("transB") else 0) + magnitude(zero_if_absent(op, _BIAS))
    return _scaled(op, largest_sum, op[_A_SCALE].bounds, op[_B_SCALE].bounds, point(op.get("alpha")))


def _gemm_scaled(op: OpContext) -> list[Scaled]:
    return [Scaled(_A, _A_SCALE), Scaled(_B, _B_SCALE, axis=0 if op.get("transB") else 1)]


def _gemm_flow(flow: Flow) -> Taint | None:
    return flow.undecided() if flow.op.has_operand(_Y_SCALE) else _scale_or_bias(flow)


define(
    "QGemm",
    domain=MICROSOFT,
    fixed_types=True,
    shape=_gemm_shape,
    bounds=_gemm_bounds,
    flow=per_taint(_gemm_flow),
    acts_on={"alpha": ActsOn(_A_SCALE, inf_too=True)},
    roles=quantized_roles(_A_SCALE, _B_SCALE, _Y_SCALE),
    hazards=[scale_pole(_Y_SCALE)._replace(when=lambda op: op.has_operand(_Y_SCALE)), Overflow()],
    quantization=Quantization(_gemm_scaled, bias=_BIAS),
    notices=quantizer_suspects,
    examples=[
        "QGemm<alpha = 0.5>(uint8[2,3], [], uint8[], uint8[3,4], [4], uint8[4], int32[4])",
        "QGemm<transA = 1, transB = 1>(int8[3,2], [], int8[], int8[4,3], [], int8[])",
        "QGemm(uint8[2,3], [], uint8[], int8[3,4], [], int8[], , 8.0, uint8[])",
    ],
)
