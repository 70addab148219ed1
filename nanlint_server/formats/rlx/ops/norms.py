"""Norms, and the fused ops around them."""

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed, dims_text, element_count, shapes_differ
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir.dims import differ


def _with_vectors(b: Builder, axis: int, x: Typed, *weights: Typed) -> tuple[Typed, list[str]]:
    """In one float type. Kernels read a number for each place on the axis, whatever a weight's shape."""
    if not x.dims:
        raise b.mismatch("needs an operand with an axis")
    for weight in weights:
        if differ(element_count(weight.dims), x.dims[axis]):
            where = "the last axis" if axis == -1 else f"axis {axis}"
            raise b.mismatch(f"cannot scale {where} of {dims_text(x.dims)} by {dims_text(weight.dims)}")
    value, *floats = b.floats(x, *weights)
    return value, [
        each.name if len(each.dims) == 1 else b.emit("Reshape", each.name, b.constant([-1]))
        for each in floats
    ]


def _normalised(b: Builder, is_rms: bool, x: Typed, gamma: Typed, beta: Typed) -> Typed:
    epsilon = b.fields.number("eps")
    value, (scale, shift) = _with_vectors(b, -1, x, gamma, beta)
    if is_rms:
        name = b.emit("Add", b.emit("RMSNormalization", value.name, scale, axis=-1, epsilon=epsilon), shift)
    else:
        name = b.emit("LayerNormalization", value.name, scale, shift, axis=-1, epsilon=epsilon)
    return value._replace(name=name)


@op("RmsNorm", "x gamma beta", "x / sqrt(mean(x²) + eps) · gamma + beta", '{"axis":-1,"eps":1e-6}')
@op("LayerNorm", "x gamma beta", "(x - mean) / sqrt(var + eps) · gamma + beta", '{"axis":-1,"eps":1e-5}')
def _norm(b: Builder, x: Typed, gamma: Typed, beta: Typed) -> Typed:
    # The verifier and the kernels take the last axis, whichever this names.
    b.fields.axis(len(x.dims), signed=True)
    is_rms = b.statement.payload.op == "RmsNorm"
    result = b.cast(_normalised(b, is_rms, x, gamma, beta), x.dtype)
    # A default pass folds a `Reshape` to rows into this op, and into no other norm.
    flat = (element_count(x.dims[:-1]), x.dims[-1])
    if is_rms and len(x.dims) > 2 == len(b.declared.dims):
        return Typed(b.emit("Flatten", result.name, axis=len(x.dims) - 1), x.dtype, flat)
    return result


_RESIDUAL_OPERANDS = "x residual [bias] gamma beta"


@op(
    "FusedResidualRmsNorm",
    _RESIDUAL_OPERANDS,
    "RmsNorm(x + residual + bias)",
    '{"has_bias":false,"eps":1e-6}',
)
@op("FusedResidualLN", _RESIDUAL_OPERANDS, "LayerNorm(x + residual + bias)", '{"has_bias":false,"eps":1e-5}')
def _residual_norm(b: Builder, *operands: Typed) -> Typed:
    b.expect_operands(4 + b.fields.flag("has_bias"), "has_bias")
    total, *addends = b.floats(*operands[:-2])
    for addend in addends:
        if shapes_differ(b.broadcast(total.dims, addend.dims), total.dims):
            raise b.mismatch(f"cannot add {dims_text(addend.dims)} to the smaller {dims_text(total.dims)}")
        total = total._replace(name=b.emit("Add", total.name, addend.name))
    is_rms = b.statement.payload.op == "FusedResidualRmsNorm"
    return b.cast(_normalised(b, is_rms, total, *operands[-2:]), operands[0].dtype)


@op(
    "GroupNorm",
    "x gamma beta",
    "Normalises each group of channels of NCHW data",
    '{"num_groups":1,"eps":1e-5}',
)
def _group_norm(b: Builder, x: Typed, *weights: Typed) -> Typed:
    groups, epsilon = b.fields.integer("num_groups", 1), b.fields.number("eps")
    if len(x.dims) not in (3, 4):
        raise Unmodelled
    if isinstance(x.dims[1], int) and x.dims[1] % groups:
        raise b.mismatch(f"cannot split the {x.dims[1]} channels of {dims_text(x.dims)} into {groups} groups")
    value, vectors = _with_vectors(b, 1, x, *weights)
    name = b.emit("GroupNormalization", value.name, *vectors, num_groups=groups, epsilon=epsilon)
    return b.cast(value._replace(name=name), x.dtype)


@op(
    "BatchNormInference",
    "x gamma beta mean var",
    "(x - mean) / sqrt(var + eps) · gamma + beta, with the channels last",
    '{"eps":1e-5}',
)
def _batch_norm(b: Builder, x: Typed, *weights: Typed) -> Typed:
    epsilon, rank = b.fields.number("eps"), len(x.dims)
    value, vectors = _with_vectors(b, -1, x, *weights)
    # ONNX has the channels on axis 1.
    rows = value.name if rank == 2 else b.emit("Flatten", value.name, axis=rank - 1)
    name = b.emit("BatchNormalization", rows, *vectors, epsilon=epsilon)
    return b.cast(value._replace(name=name if rank == 2 else b.shaped_like(name, x)), x.dtype)
