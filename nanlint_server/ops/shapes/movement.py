"""Shapes of ops that rearrange a tensor."""

from collections.abc import Sequence

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, Source, shape_text
from nanlint_server.ops.shapes.registry import Draft, better, differ, shape_rule, sizes_of
from nanlint_server.ops.use import Use


@shape_rule("Identity")
def identity(use: Use) -> Draft:
    return use[0].shape


@shape_rule("Reshape")
def reshape(use: Use) -> Draft:
    source, wanted = use[0].shape, use.items(1, "shape")
    if wanted is None:
        return None
    if wanted.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in wanted):
        raise use.mismatch(f"{shape_text(wanted)} is no shape: only one size may be -1, and none below it")
    shape = list(wanted)
    for axis, size in enumerate(wanted):
        if size == 0 and not use.get("allowzero"):
            if source is not None and axis >= len(source):
                raise use.mismatch(f"the 0 in {shape_text(wanted)} copies an axis that {use.shaped(0)} lacks")
            shape[axis] = None if source is None else source[axis]
    rest = None
    if source is not None and None not in shape:
        have, asked = _uncancelled(source, [size for size in shape if size is not None and size != -1])
        fixed = isinstance(have, int) and isinstance(asked, int)
        rest = dims.exact_quotient(have, asked)
        if fixed and (have != asked if -1 not in shape else rest is None and asked != 0):
            raise use.mismatch(f"the elements of {use.shaped(0)} do not fill the shape {shape_text(wanted)}")
        if rest is None and (asked > 0 if isinstance(asked, int) else dims.outgrows(have, asked)):
            rest = dims.floor_div(have, asked)
    return tuple(rest if size == -1 else size for size in shape)


def _uncancelled(source: Shape, target: list[Dim]) -> tuple[Dim, Dim]:
    """The element counts of two shapes, without the symbols that both hold."""
    left = []
    for size in source:
        if not isinstance(size, int) and size in target:
            target.remove(size)
        else:
            left.append(size)
    return dims.product(left), dims.product(target)


@shape_rule("Flatten")
def flatten(use: Use) -> Draft:
    shape, axis = use[0].shape, use.get("axis", 1)
    if shape is None:
        return (None, None)
    axis = axis if axis == len(shape) else use.axis(axis, len(shape))
    return dims.product(shape[:axis]), dims.product(shape[axis:])


@shape_rule("Transpose")
def transpose(use: Use) -> Draft:
    shape, order = use[0].shape, use.get("perm")
    if not order:
        return shape and shape[::-1]
    if sorted(order) != list(range(len(order))):
        raise use.bad_attribute("perm", f"{shape_text(order)} does not name each axis once")
    if shape is not None and len(order) != len(shape):
        raise use.mismatch(f"`perm` {shape_text(order)} has {len(order)} axes, unlike {use.shaped(0)}", 0)
    return tuple(None if shape is None else shape[axis] for axis in order)


@shape_rule("Squeeze")
def squeeze(use: Use) -> Draft:
    shape, axes = use[0].shape, use.ints(1, "axes")
    if shape is None:
        return None
    if not use.given(1, "axes"):
        return tuple(size for size in shape if size != 1) if dims.is_static(shape) else None
    if not axes:
        # Runtimes differ on whether an empty list squeezes every axis or none.
        return None
    dropped = {use.axis(axis, len(shape), "axes", 1) for axis in axes}
    for axis in sorted(dropped):
        if differ(shape[axis], 1):
            raise use.mismatch(
                f"axis {axis} of {use.shaped(0)} is not of size 1, so it cannot be squeezed", 0
            )
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


@shape_rule("Unsqueeze")
def unsqueeze(use: Use) -> Draft:
    shape, axes = use[0].shape, use.ints(1, "axes")
    if shape is None or axes is None:
        return None
    rank = len(shape) + len(axes)
    added = {use.axis(axis, rank, "axes", 1) for axis in axes}
    if len(added) < len(axes):
        raise use.mismatch(f"the axes {shape_text(axes)} name one axis twice")
    sizes = iter(shape)
    return tuple(1 if axis in added else next(sizes) for axis in range(rank))


@shape_rule("Concat")
def concat(use: Use) -> Draft:
    known = [(index, fact.shape) for index, fact in enumerate(use.operands) if fact.shape is not None]
    # onnxruntime passes over an empty operand, whatever its other sizes.
    known = [(index, shape) for index, shape in known if shape != (0,)] or known
    if not known:
        return None
    first, joint = known[0][0], list(known[0][1])
    along = use.axis(use.get("axis", 1), len(joint))
    for index, shape in known[1:]:
        clash = [axis for axis, pair in enumerate(zip(joint, shape, strict=False)) if differ(*pair)]
        if len(shape) != len(joint) or set(clash) - {along}:
            message = f"{use.shaped(first)} and {use.shaped(index)} cannot be joined along axis {along}"
            raise use.mismatch(message, index, "their ranks and their other sizes must be equal")
        joint = [
            a + b if axis == along else better(a, b)
            for axis, (a, b) in enumerate(zip(joint, shape, strict=True))
        ]
    complete = all(fact.shape is not None for fact in use.operands)
    return _with(joint, along, joint[along] if complete else None)


def _with(shape: Sequence[Dim | None], axis: int, size: Dim | None) -> Draft:
    return (*shape[:axis], size, *shape[axis + 1 :])


@shape_rule("Split")
def split(use: Use) -> list[Draft]:
    shape, count = use[0].shape, len(use.node.outputs)
    if shape is None:
        return [None] * count
    axis = use.axis(use.get("axis", 0), len(shape))
    length, parts = shape[axis], sizes_of(use, 1, "split")
    if parts:
        static = dims.static(parts)
        if len(parts) != count:
            raise use.mismatch(f"{shape_text(parts)} gives {len(parts)} parts, but there are {count} results")
        if static and differ(sum(static), length):
            raise use.mismatch(
                f"the parts {shape_text(parts)} do not add up to axis {axis} of {use.shaped(0)}"
            )
    elif use.given(1, "split") and parts is None:
        parts = [None] * count
    else:
        if use.version >= 18 and not use.given(1, "num_outputs"):
            raise use.bad_attribute(
                "", "`Split` needs the sizes as an operand, or the attribute `num_outputs`"
            )
        if differ(use.get("num_outputs"), count):
            raise use.bad_attribute("num_outputs", f"`num_outputs` is not the number of results, {count}")
        if use.version < 18 and isinstance(length, int) and length % count:
            raise use.mismatch(f"axis {axis} of {use.shaped(0)} does not split evenly into {count}", 0)
        each = dims.ceil_div(length, count)
        parts = [each] * count
        if isinstance(length, int) and isinstance(each, int):
            parts = [max(0, min(each, length - i * each)) for i in range(count)]
        elif use.version >= 18:
            parts[-1] = length - each * (count - 1)
    return [_with(shape, axis, part) for part in parts]


@shape_rule("Expand")
def expand(use: Use) -> Draft:
    shape, target = use[0].shape, sizes_of(use, 1)
    if shape is None or target is None:
        return None
    rank = max(len(shape), len(target))
    result = []
    for size, wanted in zip(
        (1,) * (rank - len(shape)) + shape, [1] * (rank - len(target)) + target, strict=True
    ):
        if wanted is None:
            result.append(size if size != 1 and dims.source_of(size) is not Source.UNKNOWN else None)
        elif (joint := dims.broadcast(size, wanted)) is not None:
            result.append(joint)
        else:
            raise use.mismatch(f"{use.shaped(0)} cannot be expanded to {shape_text(target)}", 0)
    return tuple(result)


@shape_rule("Tile")
def tile(use: Use) -> Draft:
    shape, counts = use[0].shape, sizes_of(use, 1) if use.version >= 6 else None
    if shape is None or counts is None:
        return shape and (None,) * len(shape)
    if len(counts) != len(shape):
        raise use.mismatch(f"{use.shaped(0)} needs {len(shape)} repeats, not {len(counts)}", 1)
    return tuple(None if count is None else size * count for size, count in zip(shape, counts, strict=True))


def pad_amounts(use: Use, rank: int) -> dict[int, tuple[Dim | None, Dim | None]] | None:
    """How much a Pad adds before and after each axis that it names."""
    amounts = use.items(1, "pads" if use.version > 1 else "paddings")
    listed = use.ints(3) if use.given(3) else range(rank)
    if listed is None:
        return None
    axes = [use.axis(axis, rank, "", 3) for axis in listed]
    if amounts is None:
        return dict.fromkeys(axes, (None, None))
    if len(amounts) != 2 * len(axes):
        raise use.mismatch(f"padding {len(axes)} axes takes {2 * len(axes)} numbers, not {len(amounts)}")
    return {axis: (amounts[i], amounts[i + len(axes)]) for i, axis in enumerate(axes)}


@shape_rule("Pad")
def pad(use: Use) -> Draft:
    shape = use[0].shape
    amounts = None if shape is None else pad_amounts(use, len(shape))
    if shape is None or amounts is None:
        return shape and (None,) * len(shape)
    result: list[Dim | None] = list(shape)
    for axis, (before, after) in amounts.items():
        size = result[axis] = None if before is None or after is None else shape[axis] + before + after
        if isinstance(size, int) and size < 0:
            raise use.mismatch(f"the pads cut more than axis {axis} of {use.shaped(0)} holds", 0)
    return tuple(result)


@shape_rule("Trilu")
def trilu(use: Use) -> Draft:
    return use.ranked(0, 2)


@shape_rule("DepthToSpace", "SpaceToDepth")
def blocks(use: Use) -> Draft:
    shape, block = use.ranked(0, 4, 4), use.get("blocksize")
    if block < 1:
        raise use.bad_attribute("blocksize", "`blocksize` must be at least 1")
    if shape is None:
        return (None,) * 4
    factors = (1, block**2, 1, 1) if use.op == "DepthToSpace" else (1, 1, block, block)
    if any(isinstance(size, int) and size % factor for size, factor in zip(shape, factors, strict=True)):
        raise use.mismatch(f"{use.shaped(0)} does not divide into blocks of {block}", 0)
    n, c, h, w = map(dims.floor_div, shape, factors)
    return (n, c, h * block, w * block) if use.op == "DepthToSpace" else (n, c * block**2, h, w)
