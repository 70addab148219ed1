"""Shapes of reductions and normalisations."""

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Shape, shape_text
from nanlint_server.ops.families import GLOBAL_POOLS, REDUCTIONS
from nanlint_server.ops.shapes.registry import Draft, differ, set_dtype, shape_rule, stretches_to
from nanlint_server.ops.use import Use


def reduced_axes(use: Use) -> tuple[int, ...] | None:
    """The axes whose elements a reduction, a pool or a softmax combines, if they are known."""
    shape = use[0].shape
    if shape is None:
        return None
    rank = len(shape)
    if use.op in GLOBAL_POOLS or use.op == "InstanceNormalization":
        return tuple(range(2, rank))
    if use.op in REDUCTIONS:
        listed = use.ints(1, "axes") if use.given(1, "axes") else ()
        if listed == () and not use.get("noop_with_empty_axes"):
            return tuple(range(rank))
        return listed and tuple(sorted({use.axis(axis, rank, "axes", 1) for axis in listed}))
    flattens = use.op in ("Softmax", "LogSoftmax") and use.version < 13
    axis = use.get("axis", 1 if flattens else 0 if use.op.startswith("Arg") else -1)
    if flattens and use.version < 11 and not -rank <= axis < rank:
        return None
    axis = use.axis(axis, rank)
    return tuple(range(axis, rank)) if flattens or use.op.endswith("Normalization") else (axis,)


def _collapsed(shape: Shape, axes: tuple[int, ...], keep: bool = True) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


@shape_rule(*REDUCTIONS, *GLOBAL_POOLS, "ArgMax", "ArgMin")
def reduce(use: Use) -> Draft:
    shape, axes, keep = use[0].shape, reduced_axes(use), use.get("keepdims", 1)
    if shape is None or axes is None:
        return tuple(1 if size == 1 else None for size in shape) if shape is not None and keep else None
    return _collapsed(shape, axes, keep)


@shape_rule("CumSum", "CumProd")
def cumulative(use: Use) -> Draft:
    shape, axis = use[0].shape, use.ints(1)
    if shape is not None and axis:
        use.axis(axis[0], len(shape), "", 1)
    return shape


@shape_rule("LayerNormalization", "RMSNormalization")
def layer_norm(use: Use) -> list[Draft]:
    shape, axes = use[0].shape, reduced_axes(use)
    for index in (1, 2):
        set_dtype(use, "stash_type", dtypes.FLOAT, index)
    if shape is None or axes is None:
        return [None] * 3
    for index in (1, 2):
        given = use[index].shape
        # onnxruntime also takes a flat scale for several normalised axes.
        count = dims.product(shape[axes[0] :])
        if given is not None and not stretches_to(given, shape) and differ(dims.product(given), count):
            message = f"{use.shaped(index)} does not fit the normalised axes {shape_text(shape[axes[0] :])}"
            raise use.mismatch(message, index)
    return [shape, _collapsed(shape, axes), _collapsed(shape, axes)]


@shape_rule("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def channel_norm(use: Use) -> list[Draft]:
    shape = use[0].shape
    channels = shape[1] if shape and len(shape) > 1 else None
    groups = use.get("num_groups", 1)
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise use.bad_attribute("num_groups", f"the channels do not divide into {groups} groups")
    per_channel = use.version >= {"BatchNormalization": 9, "GroupNormalization": 21}.get(use.op, 0)
    for index, operand in enumerate(use.operands[1:], 1):
        given = operand.shape
        if per_channel and given is not None and (len(given) != 1 or differ(given[0], channels)):
            raise use.mismatch(
                f"{use.shaped(index)} needs one value for each channel of {use.shaped(0)}", index
            )
    return [shape, *[use[3].shape] * 4]
