"""Shapes of ops that make a tensor. Constant is a literal, and `ops.literals` reads it."""

import math

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Source
from nanlint_server.ops.shapes.registry import Draft, set_dtype, shape_rule, sizes_of
from nanlint_server.ops.use import Use


@shape_rule("Shape")
def shape_of(use: Use) -> Draft:
    shape = use[0].shape
    return (None if shape is None else len(shape[use.get("start", 0) : use.get("end")]),)


@shape_rule("Size")
def size_of(use: Use) -> Draft:
    return ()


@shape_rule("ConstantOfShape")
def constant_of_shape(use: Use) -> Draft:
    tensor = use.get("value")
    if tensor and tensor.size != 1:
        raise use.bad_attribute("value", f"`value` must hold one element, not {tensor.size}")
    use.dtypes[0] = tensor.dtype if tensor else dtypes.FLOAT
    sizes = sizes_of(use, 0)
    return None if sizes is None else tuple(sizes)


@shape_rule("Range")
def range_(use: Use) -> Draft:
    start, limit, delta = ((use.items(index) or [None])[0] for index in range(3))
    values = [fact.value.item() for fact in use.operands if fact.value is not None and fact.value.size == 1]
    if use[2].value is not None and not use[2].value.any():
        raise use.mismatch("the step of `Range` is 0", 2)
    if start is not None and limit is not None and isinstance(delta, int):
        span = limit - start if delta > 0 else start - limit
        return (dims.maximum(dims.ceil_div(span, abs(delta)), 0),)
    if len(values) == 3:
        count = (float(values[1]) - float(values[0])) / float(values[2])
        return (max(math.ceil(count), 0) if math.isfinite(count) else None,)
    rises = use[1].bounds.low > use[0].bounds.high and use[2].bounds.low > 0 and not use[1].bounds.nan
    return (use.fresh(0, Source.DATA, int(rises)),)


@shape_rule("RandomNormal", "RandomUniform")
def random(use: Use) -> Draft:
    set_dtype(use, "dtype", dtypes.FLOAT)
    return tuple(sizes_of(use, 0, "shape") or ())


@shape_rule("RandomNormalLike", "RandomUniformLike", "Bernoulli", "EyeLike")
def like(use: Use) -> Draft:
    set_dtype(use, "dtype", use[0].dtype)
    return use.ranked(0, 2, 2) if use.op == "EyeLike" else use[0].shape
