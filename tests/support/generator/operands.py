"""Finds or makes the operands that a step asks for."""

import math

import numpy as np

from support.generator.builder import FLOATS, code_of, need
from support.generator.inputs import new_input

_ORDINARY = [0.0, 1.0, -1.0, 0.5, 2.0, -3.25, 0.001, 7.0, 1.0, 0.25]
_SHAPES = [
    *[
        (),
        (1,),
        (4,),
        (6,),
        ("N",),
        ("L",),
        (2, 3),
        (4, 4),
        (1, 4),
        ("N", 4),
        ("N", "M"),
        ("L", "L"),
        (3, "L"),
    ],
    *[(2, 3, 4), (1, 2, 6), ("N", 3, 4), ("N", "M", 4), ("N", 2, "L"), (1, 1, "L"), (2, 4, 1)],
    *[(1, 2, 4, 4), (1, 1, 5, 3), ("N", 2, 3, 4), ("N", 4, "M", "L"), ("N", 2, "L", "L")],
]
_EMPTY_SHAPES = [(0,), (0, 3), (2, 0), ("N", 0, 4), (0, 2, 4)]


def any_shape(b):
    return b.pick(*(_EMPTY_SHAPES if b.chance(0.03) else _SHAPES))


def live(b, rank=0):
    """A float value of at least this rank. It is mostly the latest, so that a fault travels far."""
    floats = [value for value in b.visible if value.type in FLOATS]
    need(floats)
    x = floats[-1] if b.chance(0.8) else b.pick(*floats[-4:])
    return x if x.rank >= rank else b.op("Unsqueeze", x, axes=list(range(rank - x.rank)))


def axis_of(b, x):
    axis = b.random.randrange(x.rank)
    return axis - x.rank if b.opset >= 11 and b.chance(0.4) else axis


def cast(b, x, type):
    return x if x.type == type else b.op("Cast", x, to=code_of(type))


def flat(b, x):
    return b.op("Reshape", x, shape=[-1], gives=[math.prod(x.shape) if x.is_static else None])


def filled(b, shape, pool):
    """An array that broadcasts to the shape, of some of these numbers."""
    shape = [size if isinstance(size, int) else 1 for size in shape]
    pool = b.random.sample(pool, b.random.randint(1, len(pool)))
    return np.array(b.random.choices(pool, k=math.prod(shape)), np.float64).reshape(shape)


def weights(b, shape, type, pool=_ORDINARY):
    return b.constant(filled(b, shape, pool), type)


def narrower(b, shape):
    """A shape that broadcasts to this one."""
    if b.chance(0.4):
        return shape
    return tuple(1 if b.chance(0.25) else size for size in shape[b.random.randint(0, len(shape)) :])


def broadcasts_to(shape, target):
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, other) for size, other in pairs)


def runtime(b, type, shape):
    """A new input, or a constant in a function, which cannot reach one."""
    if b.in_function:
        return weights(b, shape, type, [0, 1] if type == "bool" else _ORDINARY)
    return new_input(b, type, shape)


def partner(b, x):
    """A second operand for an elementwise op."""
    fitting = [
        other
        for other in b.visible
        if other.type == x.type
        and other != x
        and (broadcasts_to(other.shape, x.shape) or broadcasts_to(x.shape, other.shape))
    ]
    if fitting and b.chance(0.45):
        return b.pick(*fitting[-3:])
    if b.chance(0.05):
        return x
    shape = narrower(b, x.shape) if x.rank else any_shape(b)
    return runtime(b, x.type, shape) if b.chance(0.55) else weights(b, shape, x.type)


def condition(b, x):
    """Booleans that broadcast to `x`."""
    shape = narrower(b, x.shape)
    if b.chance(0.45):
        return weights(b, shape, "bool", [0, 1, 0, 1])
    if b.chance(0.5):
        return runtime(b, "bool", shape)
    tests = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
    return b.op(b.pick(*tests), x, weights(b, shape, x.type))


def total(b, x):
    return b.op("ReduceSum", x, keepdims=0, gives=())


def fitted(b, x, shape):
    """A value of a static shape that is made from `x`. It may hold only some of its elements."""
    if x.shape == shape:
        return x
    count = math.prod(shape)
    if x.is_static and math.prod(x.shape) == count and count:
        return b.op("Reshape", x, shape=list(shape), gives=shape)
    if broadcasts_to(x.shape, shape) or not count or b.chance(0.3):
        x = x if broadcasts_to(x.shape, shape) else total(b, x)
        if b.opset >= 8 and b.chance(0.3):
            return b.op("Expand", x, shape=list(shape), gives=shape)
        return b.op("Add", x, runtime(b, x.type, shape), gives=shape)
    row = flat(b, x)
    if not row.is_static or row.shape[0] < count:
        row = b.op("Concat", row, runtime(b, x.type, (count,)), axis=0)
    row = b.op("Slice", row, starts=[0], ends=[count], gives=(count,))
    return b.op("Reshape", row, shape=list(shape), gives=shape)


def shaped_like(b, x, model):
    """A value made from `x`, of the type and shape of `model`."""
    x = cast(b, x, model.type)
    if x.shape == model.shape or model.is_static:
        return fitted(b, x, model.shape)
    return b.op("Add", model, x if broadcasts_to(x.shape, model.shape) else total(b, x), gives=model.shape)
