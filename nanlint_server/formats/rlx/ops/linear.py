"""Matrix products, convolutions and pools, and the fused ops around them."""

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import VARIANTS, Dims, Typed, dims_text, shapes_differ
from nanlint_server.formats.rlx.ops.elementwise import ACTIVATIONS, activate
from nanlint_server.formats.rlx.ops.movement import sliced
from nanlint_server.formats.rlx.ops.reductions import REDUCTIONS
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ

_CONV = '"kernel_size":[3,3],"stride":[1,1],"padding":[1,1],"dilation":[1,1],"groups":1'


def _product(b: Builder, left: Typed, right: Typed) -> Typed:
    if min(len(left.dims), len(right.dims)) < 2:
        raise b.mismatch(f"needs ranks of 2 or more, not {dims_text(left.dims)} and {dims_text(right.dims)}")
    if differ(left.dims[-1], right.dims[-2]):
        raise b.mismatch(
            f"cannot multiply {dims_text(left.dims)} by {dims_text(right.dims)}: "
            f"the inner sizes are {left.dims[-1]} and {right.dims[-2]}"
        )
    dims = (*b.broadcast(left.dims[:-2], right.dims[:-2]), left.dims[-2], right.dims[-1])
    return Typed(b.emit("MatMul", left.name, right.name), left.dtype, dims)


def _plus(b: Builder, x: Typed, addend: Typed) -> Typed:
    return Typed(b.emit("Add", x.name, addend.name), x.dtype, b.broadcast(x.dims, addend.dims))


def _activated(b: Builder, x: Typed) -> Typed:
    return activate(b, b.fields.choice("activation", ACTIVATIONS), x) if b.fields.has("activation") else x


@op("MatMul", "a b", "The matrix product; batch axes broadcast")
def _matmul(b: Builder, left: Typed, right: Typed) -> Typed:
    # Products of integers are often declared wider than their operands.
    dtype = left.dtype if left.dtype in dtypes.FLOATS else b.declared.dtype
    return b.cast(_product(b, *b.unified([left, right])), dtype)


@op("FusedMatMulBiasAct", "x w bias", "activation(x · w + bias)", '{"activation":"Gelu"}')
def _matmul_bias(b: Builder, x: Typed, weight: Typed, bias: Typed) -> Typed:
    if len(bias.dims) != 1:
        raise b.mismatch(f"needs a bias of rank 1, not {dims_text(bias.dims)}")
    left, right, addend = b.unified([x, weight, bias])
    return b.cast(_activated(b, _plus(b, _product(b, left, right), addend)), x.dtype)


@op("FusedMatMulResidual", "a b residual", "a · b + residual")
def _matmul_residual(b: Builder, x: Typed, weight: Typed, residual: Typed) -> Typed:
    left, right, addend = b.unified([x, weight, residual])
    return b.cast(_plus(b, _product(b, left, right), addend), x.dtype)


@op("FusedSwiGLU", "x", "up · silu(gate), the halves of the last axis", '{"cast_to":null,"gate_first":false}')
def _swiglu(b: Builder, x: Typed) -> Typed:
    dtype = VARIANTS[b.fields.choice("cast_to", VARIANTS)] if b.fields.has("cast_to") else x.dtype
    gate_first = b.fields.has("gate_first") and b.fields.flag("gate_first")
    width = x.dims[-1] if x.dims else 1
    if not isinstance(width, int):
        raise Unmodelled
    if width % 2:
        raise b.mismatch(f"cannot halve the last axis of {dims_text(x.dims)}")
    halves = [sliced(b, x, len(x.dims) - 1, start, width // 2) for start in (0, width // 2)]
    up, gate = reversed(halves) if gate_first else halves
    return b.cast(up._replace(name=b.emit("Mul", up.name, activate(b, "Silu", gate).name)), dtype)


def _window(b: Builder, x: Typed, dilated: bool) -> tuple[dict[str, tuple[int, ...]], Dims]:
    """The ONNX attributes of a window that slides over x, and the sizes that it leaves."""
    kernel = b.fields.integers("kernel_size", 1)
    strides, padding = b.fields.integers("stride", 1), b.fields.integers("padding")
    dilations = b.fields.integers("dilation", 1) if dilated else (1,) * len(kernel)
    if not kernel or len(x.dims) != len(kernel) + 2:
        if len(kernel) != 2:
            raise Unmodelled
        raise b.mismatch(f"needs an operand of the shape [N, C, H, W], not {dims_text(x.dims)}")
    for name, values in (("stride", strides), ("padding", padding), ("dilation", dilations)):
        if len(values) != len(kernel):
            raise b.fields.fault(name, f"must have {len(kernel)} entries, as `kernel_size` has")
    sizes = tuple(
        (size + 2 * pad - dilation * (width - 1) - 1) // stride + 1 if isinstance(size, int) else None
        for size, width, stride, pad, dilation in zip(
            x.dims[2:], kernel, strides, padding, dilations, strict=True
        )
    )
    if any(size is not None and size < 1 for size in sizes):
        raise b.mismatch(f"has a window that is larger than the padded {dims_text(x.dims)}")
    return {"kernel_shape": kernel, "strides": strides, "pads": padding * 2, "dilations": dilations}, sizes


def _convolved(b: Builder, x: Typed, weight: Typed, *bias: Typed) -> Typed:
    (attributes, sizes), groups = _window(b, x, dilated=True), b.fields.integer("groups", 1)
    if shapes_differ(weight.dims, (None, None, *attributes["kernel_shape"])):
        kernel = dims_text(attributes["kernel_shape"])
        raise b.mismatch(f"has a `kernel_size` of {kernel}, but weights of {dims_text(weight.dims)}")
    filters, channels = weight.dims[:2]
    if (isinstance(channels, int) and differ(channels * groups, x.dims[1])) or (
        isinstance(filters, int) and filters % groups
    ):
        raise b.mismatch(
            f"cannot apply weights of {dims_text(weight.dims)} to {dims_text(x.dims)} in {groups} group(s)"
        )
    if bias and shapes_differ(bias[0].dims, (filters,)):
        raise b.mismatch(f"needs a bias of {dims_text((filters,))}, not {dims_text(bias[0].dims)}")
    name = b.emit("Conv", x.name, weight.name, *(value.name for value in bias), group=groups, **attributes)
    return Typed(name, x.dtype, (x.dims[0], filters, *sizes))


@op("Conv", "x w", "Convolution of NCHW data, without a bias", f"{{{_CONV}}}")
def _conv(b: Builder, x: Typed, weight: Typed) -> Typed:
    return b.cast(_convolved(b, *b.floats(x, weight)), x.dtype)


@op(
    "FusedConvBiasAct",
    "x w bias [residual]",
    "activation(conv + bias + residual)",
    f'{{{_CONV},"activation":"Relu","has_residual":false}}',
)
def _conv_bias(b: Builder, *operands: Typed) -> Typed:
    b.expect_operands(3 + (b.fields.has("has_residual") and b.fields.flag("has_residual")), "has_residual")
    values = b.floats(*operands)
    result = _convolved(b, *values[:3])
    for residual in values[3:]:
        result = _plus(b, result, residual)
    return b.cast(_activated(b, result), operands[0].dtype)


@op(
    "Pool",
    "x",
    "The Max or Mean of each window of NCHW data",
    '{"kind":"Max","kernel_size":[2,2],"stride":[2,2],"padding":[0,0]}',
)
def _pool(b: Builder, x: Typed) -> Typed:
    kind, (attributes, sizes) = b.fields.choice("kind", REDUCTIONS), _window(b, x, dilated=False)
    (value,) = b.floats(x)
    if kind == "Max":
        name = b.emit("MaxPool", value.name, **attributes)
    elif kind == "Mean":
        name = b.emit("AveragePool", value.name, count_include_pad=1, **attributes)
    else:
        raise Unmodelled
    return Typed(name, x.dtype, (*x.dims[:2], *sizes))
