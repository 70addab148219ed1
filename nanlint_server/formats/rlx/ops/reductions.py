"""Ops that work along axes: reductions, softmax and norms."""

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Dims, Typed, differ, dims_text, element_count, shapes_differ
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir import dtypes

REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod")


def _reduced(dims: Dims, axes: tuple[int, ...], keep: bool) -> Dims:
    return tuple(1 if axis in axes else size for axis, size in enumerate(dims) if keep or axis not in axes)


@op("Reduce", "x", "Sum, Mean, Max, Min or Prod over axes", '{"op":"Sum","axes":[1],"keep_dim":false}')
def _reduce(b: Builder, x: Typed) -> Typed:
    kind, keep = b.fields.choice("op", REDUCTIONS), b.fields.flag("keep_dim")
    axes = tuple(sorted(set(b.fields.integers("axes"))))
    if not axes:
        return x
    if axes[-1] >= len(x.dims):
        raise b.fields.fault("axes", f"holds {axes[-1]}, but the operand has rank {len(x.dims)}")
    (value,) = b.unified([x])
    name = b.emit(f"Reduce{kind}", value.name, b.constant(axes), keepdims=int(keep))
    return b.cast(Typed(name, value.dtype, _reduced(x.dims, axes, keep)), x.dtype)


@op("Softmax", "x", "exp(x) divided by its sum along one axis", '{"axis":-1}')
def _softmax(b: Builder, x: Typed) -> Typed:
    axis = b.fields.axis(len(x.dims), signed=True)
    return x._replace(name=b.emit("Softmax", b.floats(x)[0].name, axis=axis))


@op("Cumsum", "x", "Running sums along one axis; exclusive ones start at 0", '{"axis":-1,"exclusive":false}')
def _cumsum(b: Builder, x: Typed) -> Typed:
    axis, exclusive = b.fields.axis(len(x.dims), signed=True), b.fields.flag("exclusive")
    (value,) = b.unified([x])
    name = b.emit("CumSum", value.name, b.constant(axis), exclusive=int(exclusive))
    return b.cast(value._replace(name=name), x.dtype)


@op("ArgMin", "x", "The index of the least element on one axis, as f32", '{"axis":1,"keep_dim":false}')
@op("ArgMax", "x", "The index of the largest element on one axis, as f32", '{"axis":1,"keep_dim":false}')
def _arg_extreme(b: Builder, x: Typed) -> Typed:
    axis, keep = b.fields.axis(len(x.dims)), b.fields.flag("keep_dim")
    name = b.emit(b.statement.payload.op, b.unified([x])[0].name, axis=axis, keepdims=int(keep))
    return b.cast(Typed(name, dtypes.INT64, _reduced(x.dims, (axis,), keep)), dtypes.FLOAT)


def _misfit(x: Typed, *weights: Typed) -> Typed | None:
    """The first weight that does not run along the last axis of x."""
    return next(
        (
            weight
            for weight in weights
            if element_count(weight.dims) != 1
            and (not weight.dims or differ(element_count(weight.dims), x.dims[-1]))
        ),
        None,
    )


def _normalised(b: Builder, is_rms: bool, x: Typed, gamma: Typed, beta: Typed) -> Typed:
    epsilon = b.fields.number("eps")
    if not x.dims:
        raise b.mismatch("needs an operand with an axis")
    if weight := _misfit(x, gamma, beta):
        raise b.mismatch(f"cannot scale the last axis of {dims_text(x.dims)} by {dims_text(weight.dims)}")
    value, *weights = b.floats(x, gamma, beta)
    scale, shift = (
        weight.name if len(weight.dims) == 1 else b.emit("Reshape", weight.name, b.constant([-1]))
        for weight in weights
    )
    if is_rms:
        name = b.emit("Add", b.emit("RMSNormalization", value.name, scale, axis=-1, epsilon=epsilon), shift)
    else:
        name = b.emit("LayerNormalization", value.name, scale, shift, axis=-1, epsilon=epsilon)
    return value._replace(name=name)


@op("RmsNorm", "x gamma beta", "x / sqrt(mean(x²) + eps) · gamma + beta", '{"axis":-1,"eps":1e-6}')
@op("LayerNorm", "x gamma beta", "(x - mean) / sqrt(var + eps) · gamma + beta", '{"axis":-1,"eps":1e-5}')
def _norm(b: Builder, x: Typed, gamma: Typed, beta: Typed) -> Typed:
    # Kernels ignore the axis, but weights that fit only another one are no proven fault.
    if b.fields.axis(len(x.dims), signed=True) != len(x.dims) - 1 and _misfit(x, gamma, beta):
        raise Unmodelled
    return b.cast(_normalised(b, b.statement.payload.op == "RmsNorm", x, gamma, beta), x.dtype)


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
        total = Typed(
            b.emit("Add", total.name, addend.name), total.dtype, b.broadcast(total.dims, addend.dims)
        )
    is_rms = b.statement.payload.op == "FusedResidualRmsNorm"
    result = b.cast(_normalised(b, is_rms, total, *operands[-2:]), operands[0].dtype)
    flat = (element_count(result.dims[:-1]), result.dims[-1])
    if is_rms and len(result.dims) != 2 and not shapes_differ(flat, b.declared.dims):
        return Typed(b.emit("Flatten", result.name, axis=len(result.dims) - 1), result.dtype, flat)
    return result
