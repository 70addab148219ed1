"""Quantising to narrow types, back from them, and the products that work on quantised operands."""

from nanlint_server.facts.bounds import Bounds, widened
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.bounds import holds_only_numbers, zero_if_absent
from nanlint_server.ops.common.flows import absorbed, may_pass, per_taint
from nanlint_server.ops.common.quantizers import quantizer_suspects, real_bounds, scaled
from nanlint_server.ops.common.scales import check_linear_scales, check_matrix_scales, check_scales
from nanlint_server.ops.common.shapes import set_dtype, size_along
from nanlint_server.ops.common.windows import AUTO_PAD
from nanlint_server.ops.entry import EVERY, Quantization, Role, Scaled
from nanlint_server.ops.folding import element_count
from nanlint_server.ops.hazards import Overflow, Pole
from nanlint_server.ops.onnx.convolutions import conv_shape
from nanlint_server.ops.onnx.integer_kernels import (
    dequantize,
    integer_conv,
    integer_matmul,
    quantize_by_range,
    scaled_conv,
    scaled_matmul,
)
from nanlint_server.ops.onnx.products import matmul_shape, pairwise_work
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.suspects import IntegerSums


def _quantize_shape(op: OpContext) -> PartialShape:
    check_linear_scales(op)
    set_dtype(op, "output_dtype", dtypes.UINT8 if op[2] is ABSENT else op[2].dtype)
    if op[2].dtype and op[2].dtype != op.dtypes[0]:
        raise op.bad_attribute("output_dtype", f"`output_dtype` is not the type of {op.quoted(2)}")
    return op[0].shape


def _dequantize_shape(op: OpContext) -> PartialShape:
    check_linear_scales(op)
    set_dtype(op, "output_dtype", op[1].dtype)
    return op[0].shape


def _integer_matmul_shape(op: OpContext) -> PartialShape:
    result = matmul_shape(op)
    check_matrix_scales(op, [2], op[0].shape, "row")
    check_matrix_scales(op, [3], op[1].shape, "column")
    return result


def _scaled_matmul_shape(op: OpContext) -> PartialShape:
    result = matmul_shape(op, second=3)
    check_matrix_scales(op, [1, 2], op[0].shape, "row")
    check_matrix_scales(op, [4, 5], op[3].shape, "column")
    check_matrix_scales(op, [6, 7], result, "row", "column")
    return result


def _integer_conv_shape(op: OpContext) -> PartialShape:
    result = conv_shape(op, bias=4)
    check_scales(op, [2])
    check_scales(op, [3], "filter", (size_along(op, 1, 0),))
    return result


def _scaled_conv_shape(op: OpContext) -> PartialShape:
    result = conv_shape(op, second=3, bias=8)
    check_scales(op, [1, 2, 6, 7])
    check_scales(op, [4, 5], "filter", (size_along(op, 3, 0),))
    return result


def _scaled_work(op: OpContext, results: float) -> float:
    return results * element_count(op[3].shape)


def _dequantize_bounds(op: OpContext) -> Bounds:
    return widened(real_bounds(op, Scaled(0, 1)), 1e-2)


def scale_pole(operand: int) -> Pole:
    """The hazard of an op that divides by this scale before it rounds."""
    return Pole(operand, positive=True)


def quantized_roles(*scales: int) -> dict[int, Role]:
    """For an op whose other operands are all quantised."""
    return {EVERY: Role.QUANTIZED, **dict.fromkeys(scales, Role.QUANTIZER_SCALE)}


def _linear_operand(op: OpContext) -> list[Scaled]:
    centred = op.entry.role(0) is Role.QUANTIZED and zero_if_absent(op, 2)[:2] == (0, 0)
    return [Scaled(0, 1, op.get("axis", 1), op.get("block_size", 0), centred=centred)]


CONVOLVED = Quantization(scaled(Scaled(0, 1), Scaled(3, 4, axis=0)), bias=8)

# What is rounded from a NaN or Inf is garbage: it is followed, but proves nothing.
_QUANTIZED = define(keeps_width=True, flow=may_pass, notices=quantizer_suspects)
_SUMMING = define(like=_QUANTIZED, notices=lambda op: [IntegerSums()])

QUANTIZE = define(
    "QuantizeLinear",
    like=_QUANTIZED,
    shape=_quantize_shape,
    roles={1: Role.QUANTIZER_SCALE},
    hazards=[scale_pole(1)],
    quantization=Quantization(_linear_operand, converts=True),
    examples=["QuantizeLinear(x, 0.5)", "QuantizeLinear(x, float[3] {0.5, 1, 2}, int8[3])"],
)
DEQUANTIZE = define(
    "DequantizeLinear",
    like=_QUANTIZED,
    shape=_dequantize_shape,
    kernel=dequantize,
    reference_since=19,
    foldable=lambda op: True,  # a plain product, which all backends compute alike
    bounds=_dequantize_bounds,
    flow=per_taint(absorbed),
    roles=quantized_roles(1),
    hazards=[Overflow()],
    quantization=Quantization(_linear_operand, converts=True, bias=0),
    examples=[
        "DequantizeLinear(int8[2,3], [])",
        "DequantizeLinear(uint8[2,3], [], uint8[])",
        "DequantizeLinear(uint8[2,3], [3], uint8[3])",
    ],
)
define(
    "DynamicQuantizeLinear",
    flow=may_pass,
    shape=lambda op: [op[0].shape, (), ()],
    kernel=quantize_by_range,
    foldable=holds_only_numbers,
    examples=[
        "y, scale, zero = DynamicQuantizeLinear(x)",
        "y, scale, zero = DynamicQuantizeLinear(float[2] {0, 0})",
    ],
)
define(
    "MatMulInteger",
    like=_SUMMING,
    shape=_integer_matmul_shape,
    kernel=integer_matmul,
    work=pairwise_work,
    roles=quantized_roles(),
    examples=["MatMulInteger(uint8[2,3], uint8[3,4], uint8[], uint8[])"],
)
define(
    "QLinearMatMul",
    like=_QUANTIZED,
    shape=_scaled_matmul_shape,
    kernel=scaled_matmul,
    work=_scaled_work,
    foldable=holds_only_numbers,
    roles=quantized_roles(1, 4, 6),
    hazards=[scale_pole(6)],
    quantization=Quantization(scaled(Scaled(0, 1, axis=-2), Scaled(3, 4))),
    examples=["QLinearMatMul(uint8[2,3], 0.125, uint8[], uint8[3,4], 0.25, uint8[], 8.0, uint8[])"],
)
define(
    "ConvInteger",
    like=_SUMMING,
    choices=AUTO_PAD,
    shape=_integer_conv_shape,
    kernel=integer_conv,
    work=pairwise_work,
    roles=quantized_roles(),
    examples=["ConvInteger(uint8[1,2,3,3], uint8[2,2,2,2], uint8[])"],
)
define(
    "QLinearConv",
    like=_QUANTIZED,
    choices=AUTO_PAD,
    shape=_scaled_conv_shape,
    kernel=scaled_conv,
    work=_scaled_work,
    foldable=holds_only_numbers,
    roles=quantized_roles(1, 4, 6),
    hazards=[scale_pole(6)],
    quantization=CONVOLVED,
    examples=["QLinearConv(uint8[1,2,3,3], 0.125, uint8[], uint8[2,2,2,2], 0.25, uint8[], 8.0, uint8[])"],
)
for _name in ("Pack", "Unpack", "DequantizePacked"):
    define(_name, keeps_width=True)
