"""Steps that plant a NaN or Inf, and steps that may make one finite again."""

from math import inf, nan

import numpy as np

from support.generator.builder import need
from support.generator.operands import condition, filled, live, narrower, partner, runtime, weights

# An op, a constant that breaks it, and one that does not.
_BREAKING = [
    ("Log", 0, 1),
    ("Log", 0, 1),
    ("Log", -1, 2),
    ("Sqrt", -1, 4),
    ("Reciprocal", 0, 2),
    ("Exp", 1e3, 0),
]


def _planted(b, x, bad, good):
    """A constant that broadcasts to `x`, with `bad` in one place, in some, or everywhere."""
    array = filled(b, narrower(b, x.shape), [good] if b.chance(0.6) else [good, bad])
    if array.size:
        array.flat[b.pick(0, -1, b.random.randrange(array.size))] = bad
    return b.constant(array, x.type)


def _bad_constant(b, x):
    if b.chance(0.45):
        return _planted(b, x, b.pick(nan, nan, inf, -inf, -inf), b.pick(0.0, 1.0))
    if b.chance(0.25):
        return b.op("Div", weights(b, (), x.type, [0.0, 1.0, -1.0]), _planted(b, x, 0, 2))
    op, bad, good = b.pick(*_BREAKING)
    return b.op(op, _planted(b, x, bad, good))


def constant_fault(b):
    x = live(b)
    bad = _bad_constant(b, x)
    if b.chance(0.8):
        b.op(b.pick("Add", "Add", "Add", "Sub", "Mul", "Div"), *b.random.sample([x, bad], 2))
    elif b.chance(0.5):
        b.op("Where", condition(b, x), *b.random.sample([x, bad], 2))
    elif not bad.name.startswith("v"):
        b.op("Identity", bad)


def runtime_fault(b):
    x = live(b)
    kind = b.random.randrange(6)
    if kind < 2:
        b.op("Div", x, _planted(b, x, 0, 1))
    elif kind == 2:
        b.op(b.pick("Log", "Reciprocal"), b.op("Mul", x, _planted(b, x, 0, 1)))
    elif kind == 3:
        below = b.op("Sub", b.op(b.pick("Sigmoid", "Tanh"), x), b.constant(2, x.type))
        b.op(b.pick("Sqrt", "Log"), below)
    elif kind == 4:
        b.op("Exp", b.op("Add", b.op("Abs", x), b.constant(b.pick(12, 100, 800), x.type)))
    else:
        zero = b.op("Sub", x, x) if b.chance(0.3) else b.op("Mul", x, b.constant(0, x.type))
        b.op("Div", b.pick(zero, x), zero)


def _causal(b, x):
    need(x.rank > 1)
    settings = {"upper": b.pick(0, 1, 1)}
    if x.is_static:
        full = b.constant(np.full(x.shape[-2:], -inf), x.type)
    else:
        full = b.op("Expand", b.constant(-inf, x.type), b.op("Shape", x), gives=x.shape)
    return b.op("Trilu", full, b.constant(b.pick(1, 1, 0, -1)), **settings)


def mask(b):
    x = live(b, 1)
    kind = b.random.randrange(6)
    if kind < 2:
        masked = b.op("Add", x, _planted(b, x, -inf, 0))
    elif kind == 2:
        masked = b.op("Add", x, _causal(b, x))
    elif kind == 3:
        hidden = b.op("Cast", runtime(b, "bool", narrower(b, x.shape)), to=1)
        masked = b.op("Add", x, b.op("Mul", hidden, b.constant(-inf, x.type)))
    else:
        masked = b.op("Where", condition(b, x), x, b.constant(-inf, x.type))
    if b.chance(0.75):
        op = b.pick("Softmax", "Softmax", "Exp", "Sigmoid", "LogSoftmax")
        shares = b.op(op, masked, axis=x.rank - 1 if "Softmax" in op else None)
        if b.chance(0.2):
            b.op("Log", shares) if b.chance(0.6) else b.op("Div", partner(b, shares), shares)


def scrub(b):
    x = live(b)
    test = b.op(b.pick("IsNaN", "IsNaN", "IsInf"), x)
    if b.chance(0.3):
        test = b.op("Or", b.op("IsNaN", x), b.op("IsInf", x))
    elif b.chance(0.15):
        test = b.op("Not", b.op("Equal", x, x))
    b.op("Where", test, b.constant(0, x.type) if b.chance(0.7) else partner(b, x), x)


def saturate(b):
    x = live(b)
    if b.chance(0.35):
        b.op("Clip", x, min=b.pick(None, 0.0, -1.0, -inf), max=b.pick(None, 6.0, 1.0, inf))
    elif b.chance(0.25):
        b.op(b.pick("Max", "Min"), *b.random.sample([x, weights(b, x.shape, x.type)], 2))
    else:
        b.op(b.pick("Relu", "Sigmoid", "Exp", "Tanh", "Reciprocal"), x)


FAULTS = {constant_fault: 6, runtime_fault: 2, mask: 2}
STEPS = {constant_fault: 1, runtime_fault: 0.3, mask: 1, scrub: 3, saturate: 5}
