"""Bounds of arithmetic, comparisons, selection and casts."""

import math
from functools import reduce

from nanlint_server.ir import dtypes
from nanlint_server.ops.bounds.functions import slack
from nanlint_server.ops.bounds.intervals import (
    INF,
    absolute,
    add,
    bound_rule,
    classes_of,
    divide,
    fitted,
    has_inf,
    has_zero,
    hull,
    is_empty,
    larger,
    magnitude,
    multiply,
    negated,
    point,
    restricted,
    smaller,
    square,
    total,
    widened,
)
from nanlint_server.ops.facts import ABSENT, NOTHING, ZERO, Bounds
from nanlint_server.ops.families import CASTS, COMPARISONS
from nanlint_server.ops.relations import branch_classes, tested_classes
from nanlint_server.ops.use import Use


def _truth(may_be_false: bool, may_be_true: bool) -> Bounds:
    return Bounds(int(not may_be_false), int(may_be_true), False)


@bound_rule("Add")
def add_(use: Use) -> Bounds:
    return add(use[0].bounds, use[1].bounds)


@bound_rule("Sub")
def sub(use: Use) -> Bounds:
    found = add(use[0].bounds, negated(use[1].bounds))
    if use.twice:
        return Bounds(0, 0, found.nan)
    peak = use[1].relation
    if peak and peak.kind == "peak" and peak.subject == use.subject(0) and not use[0].bounds.nan:
        return Bounds(min(found.low, 0), 0, found.nan)
    return found


@bound_rule("Mul")
def mul(use: Use) -> Bounds:
    return square(use[0].bounds) if use.twice else multiply(use[0].bounds, use[1].bounds)


@bound_rule("Div")
def div(use: Use) -> Bounds | None:
    a, b = use[0].bounds, use[1].bounds
    if use.dtypes[0] not in dtypes.INTEGERS:
        return divide(a, b)
    if has_zero(b) or is_empty(a) or is_empty(b):
        return None
    ends = [abs(x) // abs(y) * (1 if x * y >= 0 else -1) for x in a[:2] for y in b[:2]]
    return Bounds(min(ends), max(ends), False)


@bound_rule("Mod")
def mod(use: Use) -> Bounds:
    a, b = use[0].bounds, use[1].bounds
    sign, size = a if use.get("fmod") else b, magnitude(b)
    nan = use.dtypes[0] not in dtypes.INTEGERS and (not a.finite or b.nan or has_zero(b))
    return Bounds(-size if sign.low < 0 else 0, size if sign.high > 0 else 0, nan)


def _power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return INF


@bound_rule("Pow")
def pow_(use: Use) -> Bounds | None:
    base, exponent = use[0].bounds, use[1].bounds
    if use.dtypes[0] in dtypes.INTEGERS or is_empty(base) or is_empty(exponent) or exponent.nan:
        return None
    if exponent == point(2):
        return square(base)
    fixed = exponent.low == exponent.high and math.isfinite(exponent.low)
    whole = fixed and exponent.low % 1 == 0
    if fixed and not whole and -INF < base.low <= base.high < 0:
        return NOTHING._replace(nan=True)
    ends = [_power(x, y) for x in absolute(base)[:2] for y in exponent[:2]]
    if not fixed and (has_zero(exponent) or absolute(base).low <= 1 <= magnitude(base)):
        ends.append(1.0)
    low, high = min(ends), max(ends)
    # Zero counts as negative for a negative exponent, since it may be -0.
    negative = base.low < 0 or (base.low == 0 and exponent.low < 0)
    if negative and (not fixed or (whole and exponent.low % 2)):
        low = -high
    nan = base.nan or (base.low < 0 and not whole)
    found = widened(Bounds(low, high, nan), slack(use), 1e-37)
    return found._replace(low=max(found.low, 0)) if low >= 0 else found


@bound_rule("Max", "Min")
def extreme(use: Use) -> Bounds:
    found = reduce(larger if use.op == "Max" else smaller, (operand.bounds for operand in use.operands))
    if use.node.lowering is None and found.nan:
        # ONNX passes a NaN on, so the numbers that are left obey every operand.
        numbers = (operand.bounds._replace(nan=False) for operand in use.operands)
        return reduce(larger if use.op == "Max" else smaller, numbers)._replace(nan=True)
    return found


def clip_bound(use: Use, index: int) -> Bounds:
    """Operand 1 or 2 of a Clip. Where it is left out, some runtimes clip Inf to the largest number."""
    if use[index] is not ABSENT:
        return use[index].bounds
    if (stated := use.get("min" if index == 1 else "max")) is not None:
        return point(stated)
    largest = dtypes.FLOATS[use.rounding].largest if use.rounding in dtypes.FLOATS else INF
    # Before opset 11 the default is the largest float32, whatever the type.
    top = point(dtypes.FLOATS[dtypes.FLOAT].largest) if use.version < 11 else Bounds(largest, INF, False)
    return negated(top) if index == 1 else top


@bound_rule("Clip")
def clip(use: Use) -> Bounds | None:
    x, low, high = use[0].bounds, clip_bound(use, 1), clip_bound(use, 2)
    if low.nan or high.nan:
        return None
    return x if is_empty(x) else smaller(larger(x._replace(nan=False), low), high)._replace(nan=x.nan)


@bound_rule("Sum", "Mean")
def sum_(use: Use) -> Bounds:
    count = len(use.operands)
    found = total(hull(fact.bounds for fact in use.operands), count, count, use.rounding)
    return found if use.op == "Sum" else divide(found, point(count))


@bound_rule("Where")
def where(use: Use) -> Bounds:
    condition = use[0].bounds
    parts = []
    for index, taken in ((1, condition.high > 0), (2, condition.low < 1)):
        if taken and use.rounding in dtypes.FLOATS:
            parts.append(restricted(use[index].bounds, branch_classes(use, index), use.rounding))
        elif taken:
            parts.append(use[index].bounds)
    return hull(parts)


@bound_rule(*COMPARISONS)
def compare(use: Use) -> Bounds | None:
    if use[0].dtype not in dtypes.FLOATS and use[0].dtype not in dtypes.INTEGERS:
        return None
    a, b = (use[index].bounds for index in ((1, 0) if use.op.startswith("Greater") else (0, 1)))
    relations = {"<": a.low < b.high, "=": a.low <= b.high and b.low <= a.high, ">": a.high > b.low}
    wanted = "=" if use.op == "Equal" else "<=" if use.op.endswith("OrEqual") else "<"
    fails = a.nan or b.nan or any(may for relation, may in relations.items() if relation not in wanted)
    return _truth(fails, any(relations[relation] for relation in wanted))


@bound_rule("IsNaN", "IsInf")
def test(use: Use) -> Bounds:
    return _truth(True, bool(classes_of(use[0].bounds) & tested_classes(use)))


@bound_rule("Not")
def not_(use: Use) -> Bounds:
    return add(point(1), negated(use[0].bounds))


@bound_rule("And", "Or")
def logic(use: Use) -> Bounds:
    return (smaller if use.op == "And" else larger)(use[0].bounds, use[1].bounds)


@bound_rule(*CASTS)
def cast(use: Use) -> Bounds | None:
    x, source, target = use[0].bounds, use[0].dtype, use.dtypes[0]
    if source not in dtypes.FLOATS and source not in dtypes.INTEGERS:
        return None
    if target == dtypes.BOOL:
        return _truth(has_zero(x), classes_of(x) != ZERO)
    if target not in dtypes.INTEGERS:
        # Some casts go through float32, which rounds twice.
        return x if target == dtypes.DOUBLE else hull([x, fitted(x, dtypes.FLOAT)])
    return (
        None if x.nan or has_inf(x) or is_empty(x) else Bounds(math.trunc(x.low), math.trunc(x.high), False)
    )
