"""Standard ops on quantised tensors. Each tensor is followed by its scale and its zero point."""

from collections.abc import Iterator, Sequence

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ir.graph import shared_attributes
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.flows import may_pass
from nanlint_server.ops.common.quantizers import quantizer_suspects, scaled
from nanlint_server.ops.common.scales import check_scales
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.common.windows import AUTO_PAD
from nanlint_server.ops.entry import Quantization, Role, Scaled
from nanlint_server.ops.microsoft.parts import Part, part_on, shape_by, shape_channels_last
from nanlint_server.ops.onnx.quantization import CONVOLVED, DEQUANTIZE, QUANTIZE, quantized_roles, scale_pole
from nanlint_server.ops.onnx.softmax import spanned_axes
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import MICROSOFT
from nanlint_server.ops.suspects import Suspect

# Roles are listed by slot, so a Concat's scales past this one get the stand-ins of any other float.
_LAST_LISTED_SLOT = 768

# What is rounded from a NaN or Inf is garbage: it is followed, but proves nothing.
_QUANTIZED = define(domain=MICROSOFT, flow=may_pass, roles=quantized_roles(), notices=quantizer_suspects)
_ONE_OPERAND = Quantization(scaled(Scaled(0, 1)))
_GIVES_SHARES = _ONE_OPERAND._replace(result_range=Bounds(0, 1, False))
_UNARY = define(
    like=_QUANTIZED, roles=quantized_roles(1, 3), hazards=[scale_pole(3)], quantization=_ONE_OPERAND
)


def _check_scalars(op: OpContext, slots: Sequence[int]) -> None:
    """Some of these ops do not even take a vector of one element."""
    for slot in slots:
        if op[slot].shape:
            raise op.mismatch(f"{op.shaped(slot)} must be a scalar", slot)


def _binary_shape(op: OpContext) -> PartialShape:
    _check_scalars(op, (1, 2, 4, 5, 6, 7))
    return shape_by(op, "Add", 0, 3)


for _name in ("QLinearAdd", "QLinearMul"):
    define(
        _name,
        like=_QUANTIZED,
        shape=_binary_shape,
        roles=quantized_roles(1, 4, 6),
        hazards=[scale_pole(6)],
        quantization=Quantization(scaled(Scaled(0, 1), Scaled(3, 4))),
        examples=[f"{_name}(uint8[2,1,4], [], uint8[], uint8[3,1], 0.25, uint8[], 0.5, uint8[])"],
    )


def _unary_shape(op: OpContext) -> PartialShape:
    check_scales(op, [1, 2, 3, 4])
    return op[0].shape


for _name, _quantization in (("QLinearSigmoid", _GIVES_SHARES), ("QLinearLeakyRelu", _ONE_OPERAND)):
    define(
        _name,
        like=_UNARY,
        shape=_unary_shape,
        quantization=_quantization,
        examples=[f"{_name}(int8[2,3], [], , 0.5, int8[])"],
    )


def _softmax_suspects(op: OpContext) -> Iterator[Suspect]:
    """Its `opset` says which Softmax it was made from."""
    yield from quantizer_suspects(op)
    if 0 < op.get("opset", 0) < 13:
        softmax = Part(op, "Softmax", [op[0]], shared_attributes(axis=op.get("axis")), opset=op.get("opset"))
        yield from (found._replace(along_one=None) for found in spanned_axes(softmax))


define(
    "QLinearSoftmax",
    like=_UNARY,
    shape=lambda op: shape_by(op, "Softmax", 0),
    quantization=_GIVES_SHARES,
    notices=_softmax_suspects,
    examples=["QLinearSoftmax<opset = 13>(uint8[2,3], 0.125, uint8[], 0.00390625, uint8[])"],
)


def _concat_shape(op: OpContext) -> PartialShape:
    count = len(op.operands)
    if count % 3 != 2:
        message = f"`{op.spelling}` takes the result's scale and zero point, then each tensor with its own"
        raise op.bad_operands(f"{message}, which {count} operands cannot be")
    return shape_by(op, "Concat", *range(2, count, 3))


define(
    "QLinearConcat",
    like=_QUANTIZED,
    shape=_concat_shape,
    roles=quantized_roles(*range(0, _LAST_LISTED_SLOT + 1, 3)),
    hazards=[scale_pole(0)],
    quantization=Quantization(
        lambda op: (Scaled(slot, slot + 1) for slot in range(2, len(op.operands), 3)),
        converts=True,
        joins=True,
    ),
    examples=["QLinearConcat<axis = -1>(0.5, uint8[], uint8[2,3], [], uint8[], uint8[2,4], 0.25, uint8[])"],
)


define(
    "QLinearWhere",
    like=_QUANTIZED,
    shape=lambda op: shape_by(op, "Where", 0, 1, 4),
    roles={**quantized_roles(2, 5, 7), 0: Role.NONE},
    hazards=[scale_pole(7)],
    quantization=Quantization(scaled(Scaled(1, 2), Scaled(4, 5))),
    examples=["QLinearWhere(bool[3], uint8[2,1], [], uint8[], uint8[3], 0.25, uint8[], 0.5, uint8[])"],
)


def _average_pool_shape(op: OpContext) -> PartialShape:
    _check_scalars(op, (1, 2, 3, 4))
    return shape_by(op, "AveragePool", 0)


def _global_pool_shape(op: OpContext) -> PartialShape:
    check_scales(op, [1, 2, 3, 4])
    op.ranked(0, 3)
    return shape_by(op, "GlobalAveragePool", 0)


define(
    "QLinearAveragePool",
    like=_UNARY,
    choices=AUTO_PAD,
    shape=_average_pool_shape,
    examples=[
        "QLinearAveragePool<kernel_shape = [2], strides = [2]>(uint8[1,2,5], [], uint8[], 0.5, uint8[])",
        "QLinearAveragePool<kernel_shape = [3], pads = [1, 0], channels_last = 1>"
        "(int8[2,5,3], [], int8[], 0.5, int8[])",
    ],
)
define(
    "QLinearGlobalAveragePool",
    like=_UNARY,
    shape=_global_pool_shape,
    examples=[
        "QLinearGlobalAveragePool(uint8[2,3,4], 0.25, uint8[], 0.5, uint8[])",
        "QLinearGlobalAveragePool<channels_last = 1>(int8[1,4,5,3], 0.25, int8[], 0.5, int8[])",
    ],
)
# onnxruntime has no kernel for it, so there is nothing to hold a shape against.
define("QLinearReduceMean", like=_UNARY)
define(
    "NhwcMaxPool",
    like=_QUANTIZED,
    choices=AUTO_PAD,
    shape=lambda op: shape_channels_last(op, "MaxPool", 0),
    examples=["NhwcMaxPool<kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 1, 0]>(uint8[1,5,4,3])"],
)


def _conv_shape(op: OpContext) -> PartialShape:
    shape = shape_by(op, "Conv", 0, 3, 8)
    check_scales(op, [1, 2, 6, 7])
    check_scales(op, [4, 5], "channel", (size_along(op, 3, 0),))
    return shape


define(
    "QLinearConv",
    like=_QUANTIZED,
    choices=AUTO_PAD,
    shape=_conv_shape,
    roles=quantized_roles(1, 4, 6),
    hazards=[scale_pole(6)],
    quantization=CONVOLVED,
    examples=[
        "QLinearConv(uint8[1,2,3,3], 0.125, uint8[], uint8[2,2,2,2], [], uint8[], 8.0, uint8[])",
        "QLinearConv<channels_last = 1, strides = [2, 1]>"
        "(uint8[1,5,4,2], 0.125, uint8[], uint8[3,2,2,2], [3], uint8[], 8.0, uint8[], int32[3])",
    ],
)


def _scaled_shape(op: OpContext) -> PartialShape:
    """One scale for the whole tensor, or one for each place along an axis."""
    data, scales = op[0].shape, op[1].shape
    if data is not None and scales is not None and differ(dims.product(scales), 1):
        # The schema gives `axis` no default, but the kernel takes the standard op's.
        check_scales(op, [1], "channel", (data[op.axis(op.get("axis", 1), len(data), operand=0)],))
        check_shape(op, 2, "a zero point for each scale", scales)
    elif scales is not None and dims.product(scales) == 1:
        check_scales(op, [1, 2])
    return data


def _quantize_shape(op: OpContext) -> PartialShape:
    if op[2] is ABSENT:
        op.dtypes[0] = dtypes.UINT8
    return _scaled_shape(op)


define(
    "QuantizeLinear",
    like=_QUANTIZED,
    shape=_quantize_shape,
    roles=QUANTIZE.roles,
    hazards=QUANTIZE.hazards,
    quantization=QUANTIZE.quantization,
    examples=["QuantizeLinear(x, 0.5)", "QuantizeLinear<axis = 2>(x, float[4] {0.5, 1, 2, 4}, int16[4])"],
)
define(
    "DequantizeLinear",
    like=_QUANTIZED,
    shape=_scaled_shape,
    bounds=lambda op: part_on(op, "DequantizeLinear", 0, 1, 2).bounds(),
    flow=lambda op, output, shape: part_on(op, "DequantizeLinear", 0, 1, 2).taints(shape),
    roles=DEQUANTIZE.roles,
    hazards=DEQUANTIZE.hazards,
    quantization=DEQUANTIZE.quantization,
    examples=["DequantizeLinear(int16[2,3], [])", "DequantizeLinear(uint8[2,3], [3], uint8[3])"],
)
