"""Ties a value to the one it was computed from, for idioms such as `Where(IsNaN(x), 0, x)`."""

from nanlint_server.ir import dtypes
from nanlint_server.ops.facts import (
    ANY_CLASS,
    NAN,
    NEG_INF,
    NEGATIVE,
    POS_INF,
    POSITIVE,
    ZERO,
    Bounds,
    Relation,
)
from nanlint_server.ops.families import CASTS, COMPARISONS
from nanlint_server.ops.use import Use

_BELOW, _ABOVE = NEGATIVE | NEG_INF, POSITIVE | POS_INF
_AGAINST_ZERO = {
    "Less": _BELOW, "LessOrEqual": _BELOW | ZERO, "Equal": ZERO, "GreaterOrEqual": _ABOVE | ZERO,
    "Greater": _ABOVE,
}  # fmt: skip
_INFINITIES = {Bounds(end, end, False): c for end, c in ((float("inf"), POS_INF), (float("-inf"), NEG_INF))}


def tested_classes(use: Use) -> int:
    if use.op == "IsNaN":
        return NAN
    return POS_INF * bool(use.get("detect_positive", 1)) | NEG_INF * bool(use.get("detect_negative", 1))


def relation_of(use: Use) -> Relation | None:
    op, first = use.op, use[0].relation
    if op in ("IsNaN", "IsInf"):
        return Relation("test", use.subject(0), tested_classes(use))
    if op == "ReduceMax" and use.get("keepdims", 1):
        return Relation("peak", use.subject(0))
    if op in COMPARISONS and use[0].dtype in dtypes.FLOATS:
        classes = _compared_classes(use)
        return Relation("test", use.subject(0), classes) if classes else None
    if not first or first.kind != "test":
        return None
    if op == "Identity" or (op in CASTS and use.dtypes[0] == dtypes.BOOL):
        return first
    if op == "Not":
        return first._replace(classes=ANY_CLASS & ~first.classes)
    if op in ("And", "Or") and (second := use[1].relation) and second[:2] == first[:2]:
        return first._replace(
            classes=first.classes & second.classes if op == "And" else first.classes | second.classes
        )
    return None


def _compared_classes(use: Use) -> int:
    if use.twice:
        return ANY_CLASS & ~NAN if use.op.endswith("Equal") else 0
    if use[1].bounds == Bounds(0, 0, False):
        return _AGAINST_ZERO[use.op]
    return _INFINITIES.get(use[1].bounds, 0) if use.op == "Equal" else 0


def branch_classes(use: Use, index: int) -> int:
    """The classes that operand 1 or 2 of a Where can have where it is chosen."""
    test = use[0].relation
    if not test or test.kind != "test" or test.subject != use.subject(index):
        return ANY_CLASS
    return test.classes if index == 1 else ANY_CLASS & ~test.classes
