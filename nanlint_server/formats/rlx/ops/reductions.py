"""Ops that work along axes: reductions and softmax."""

from nanlint_server.formats.rlx.builder import Builder
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import collapsed

REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod")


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
    return b.cast(Typed(name, value.dtype, collapsed(x.dims, axes, keep)), x.dtype)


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
    return b.cast(Typed(name, dtypes.INT64, collapsed(x.dims, (axis,), keep)), dtypes.FLOAT)
