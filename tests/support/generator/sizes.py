"""Steps whose result has a size that the graph computes. Many such sizes are 0 for some input."""

from math import inf, nan

import numpy as np

from nanlint_server.formats.onnx_text.printer import print_elements
from support.generator.builder import need, numpy_type
from support.generator.inputs import new_input
from support.generator.operands import axis_of, cast, live, total


def size(b):
    """An int64 scalar that is not negative."""
    if b.chance(0.2):
        return new_input(b, "int64", (), (b.pick(0, 0, 1), 4))
    x = b.pick(live(b, 1), *(each for each in b.visible[:2] if each.rank))
    length = b.op("Gather", b.op("Shape", x), b.constant(b.random.randrange(x.rank)))
    kind = b.random.randrange(9)
    if kind < 2:
        return b.op("Sub", length, b.constant(1)) if kind else b.op("Abs", b.op("Sub", length, b.constant(2)))
    if kind < 6:
        return b.op(("Div", "Mod", "Add", "Mul")[kind - 2], length, b.constant(b.pick(2, 2, 3)))
    if kind == 6:
        scaled = b.op("Mul", cast(b, length, "float"), b.constant(b.pick(0.5, 0.25, 1.5), "float"))
        return cast(b, b.op(b.pick("Floor", "Ceil"), scaled), "int64")
    return length


def _vector(b, *sizes):
    parts = [b.constant([s]) if isinstance(s, int) else b.op("Unsqueeze", s, axes=[0]) for s in sizes]
    return parts[0] if len(parts) == 1 else b.op("Concat", *parts, axis=0)


def _mixed_in(b, x, made):
    if b.chance(0.7):
        b.op(b.pick("Add", "Mul"), made, total(b, x) if x.rank else x)


def runtime_slice(b):
    x = live(b, 1)
    axis = axis_of(b, x)
    ends = b.pick((0, size(b)), (size(b), 99), (1, size(b)))
    starts, ends = (_vector(b, end) for end in ends)
    shape = [None if at == axis % x.rank else each for at, each in enumerate(x.shape)]
    b.op("Slice", x, starts=starts, ends=ends, axes=[axis], gives=shape)


def positions(b):
    x = live(b)
    start, step = b.pick((0, 1), (0, 1), (0, 2), (1, 1), (2, 1), (-1, 1))
    if b.chance(0.7):
        counted = b.op("Range", b.constant(start), size(b), b.constant(step), gives=[None])
    else:
        limit = cast(b, size(b), "float")
        counted = b.op("Range", b.constant(start, "float"), limit, b.constant(step, "float"), gives=[None])
    counted = cast(b, counted, x.type)
    _mixed_in(b, x, b.op(b.pick("Log", "Reciprocal", "Sqrt", "Identity"), counted))


def constant_of_shape(b):
    x = live(b)
    need(b.opset >= 9)
    sizes = b.pick([size(b)], [2, size(b)], [size(b), 3])
    number = np.array([b.pick(0, 0, 1, -inf, nan)], numpy_type(x.type))
    head = f"ConstantOfShape<value = {x.type}[1] {print_elements(number)}>"
    result = b.value(x.type, [each if isinstance(each, int) else None for each in sizes])
    made = b.write([result], head, [_vector(b, *sizes)])
    _mixed_in(b, x, b.op("Log", made) if b.chance(0.3) else made)


def repeat(b):
    x = live(b, 1)
    if b.chance(0.5):
        b.op("Tile", x, _vector(b, size(b), *[1] * (x.rank - 1)), gives=[None, *x.shape[1:]])
    else:
        b.op("Expand", x, _vector(b, size(b), *[1] * x.rank), gives=[None, *x.shape])


def runtime_pad(b):
    x = live(b, 1)
    amount = b.op("Neg", size(b)) if b.chance(0.4) else size(b)
    pads = _vector(
        b, *b.pick([amount] + [0] * (2 * x.rank - 1), [0] * x.rank + [amount] + [0] * (x.rank - 1))
    )
    b.op("Pad", x, pads=pads, gives=[None, *x.shape[1:]])


def divide_by_size(b):
    x = live(b)
    b.op("Div", x, cast(b, size(b) if b.chance(0.7) else b.op("Size", x), x.type))


def reshape_back(b):
    x = live(b, 1)
    row = b.op("Neg", b.op("Reshape", x, shape=[-1], gives=[None]))
    b.op("Reshape", row, b.op("Shape", x), gives=x.shape)


STEPS = {
    runtime_slice: 3,
    positions: 2,
    constant_of_shape: 1,
    repeat: 2,
    runtime_pad: 0.7,
    divide_by_size: 0.5,
    reshape_back: 0.7,
}
