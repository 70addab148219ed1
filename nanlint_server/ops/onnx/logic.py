"""Comparisons, tests for NaN and Inf, and the ops on booleans and bits."""

import math
from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, add, classes_of, larger, negated, point, smaller
from nanlint_server.facts.cells import EITHER, fit_together
from nanlint_server.facts.classes import ANY_CLASS, NAN, NEG_INF, NEGATIVE, POS_INF, POSITIVE, ZERO
from nanlint_server.facts.relations import Relation
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.elementwise import (
    BROADCASTING,
    UNARY,
    binary_kernel,
    define_legacy,
    unary_kernel,
)
from nanlint_server.ops.common.flows import stops_here
from nanlint_server.ops.common.known_booleans import any_known_booleans, booleans_in, tested_booleans
from nanlint_server.ops.common.shapes import broadcast_shape
from nanlint_server.ops.common.sizes import Size, elementwise_sizes, size_equal, size_less
from nanlint_server.ops.entry import Entry
from nanlint_server.ops.kernels import KernelCall, reserve_joint, widen
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

_BELOW, _ABOVE = NEGATIVE | NEG_INF, POSITIVE | POS_INF
_INFINITIES = {Bounds(end, end, False): c for end, c in ((inf, POS_INF), (-inf, NEG_INF))}


def truth_bounds(may_be_false: bool, may_be_true: bool) -> Bounds:
    return Bounds(int(not may_be_false), int(may_be_true), False)


_TEST = define(like=UNARY, wide=False, flow=stops_here, booleans=tested_booleans, gradient=None)


def _comparison(name: str, compute: np.ufunc, holds: str, size: Callable[[Dim, Dim], Size]) -> Entry:
    """`holds` lists the orders, of `<`, `=` and `>`, in which the result is true."""

    def bounds(op: OpContext) -> Bounds | None:
        if op[0].dtype not in dtypes.FLOATS and op[0].dtype not in dtypes.INTEGERS:
            return None
        a, b = op[0].bounds, op[1].bounds
        orders = {"<": a.low < b.high, "=": a.low <= b.high and b.low <= a.high, ">": a.high > b.low}
        fails = a.nan or b.nan or any(may for order, may in orders.items() if order not in holds)
        return truth_bounds(fails, any(orders[order] for order in holds))

    def true_classes(op: OpContext) -> int:
        if op.same_operands:
            return ANY_CLASS & ~NAN if "=" in holds else 0
        if op[1].bounds == point(0):
            return sum({"<": _BELOW, "=": ZERO, ">": _ABOVE}[order] for order in holds)
        return _INFINITIES.get(op[1].bounds, 0) if holds == "=" else 0

    def relation(op: OpContext) -> Relation | None:
        classes = true_classes(op) if op[0].dtype in dtypes.FLOATS else 0
        return Relation("test", op.subject(0), classes) if classes else None

    pairs = [f"{name}(int32[2,3], int32[2,3])", f"{name}(x, x)"]
    return define(
        name,
        like=_TEST,
        since=7,
        broadcast="numpy",
        compares=True,
        shape=broadcast_shape,
        kernel=binary_kernel(lambda a, b: compute(widen(a), widen(b))),
        bounds=bounds,
        sizes=elementwise_sizes(size),
        relation=relation,
        # The first also serves before opset 7, when Equal took only integers and the others only floats.
        examples=[*(pairs if holds == "=" else pairs[::-1]), f"{name}(x, [4])", f"{name}(x, 0.0)"],
    )


define_legacy(
    _comparison("Equal", np.equal, "=", size_equal),
    _comparison("Less", np.less, "<", size_less),
    _comparison("Greater", np.greater, ">", lambda a, b: size_less(b, a)),
)
_comparison("LessOrEqual", np.less_equal, "<=", lambda a, b: size_less(a, b + 1))
_comparison("GreaterOrEqual", np.greater_equal, ">=", lambda a, b: size_less(b, a + 1))


def _class_test(
    name: str, kernel: Callable[..., Any], classes: Callable[[OpContext], int], examples: list[str]
) -> None:
    define(
        name,
        like=_TEST,
        kernel=kernel,
        bounds=lambda op: truth_bounds(True, bool(classes_of(op[0].bounds) & classes(op))),
        relation=lambda op: Relation("test", op.subject(0), classes(op)),
        examples=examples,
    )


def _is_inf(call: KernelCall, x: Array) -> Any:
    x = x.astype(np.float32) if x.itemsize < 4 else x
    above = (x == math.inf) & bool(call.get("detect_positive"))
    return above | (x == -math.inf) & bool(call.get("detect_negative"))


def _detected(op: OpContext) -> int:
    return POS_INF * bool(op.get("detect_positive")) | NEG_INF * bool(op.get("detect_negative"))


_class_test("IsNaN", unary_kernel(np.isnan), lambda op: NAN, ["IsNaN(x)"])
_class_test("IsInf", _is_inf, _detected, ["IsInf(x)", "IsInf<detect_negative = 0>(x)"])


def kept_test(op: OpContext) -> Relation | None:
    """The first operand's relation, if it is a test."""
    first = op[0].relation
    return first if first and first.kind == "test" else None


def _not_booleans(op: OpContext, shape: Shape | None) -> Array | None:
    cells = op[0].booleans
    return None if cells is None else np.where(cells == EITHER, cells, cells ^ EITHER)


define(
    "Not",
    like=UNARY,
    kernel=unary_kernel(np.logical_not),
    bounds=lambda op: add(point(1), negated(op[0].bounds)),
    sizes=elementwise_sizes(lambda a: 1 - a),
    booleans=_not_booleans,
    relation=lambda op: test._replace(classes=ANY_CLASS & ~test.classes) if (test := kept_test(op)) else None,
    gradient=None,
    examples=["Not(bool[2,3])"],
)

_ON_BITS = define(like=BROADCASTING, gradient=None)


def _connective(name: str, compute: np.ufunc, decisive: bool) -> Entry:
    """One operand that is `decisive` makes the result so."""

    def booleans(op: OpContext, shape: Shape | None) -> Array | None:
        if not any_known_booleans(op):
            return None
        a, b = map(booleans_in, op.operands)
        return (a | b) & np.uint8(POSITIVE if decisive else ZERO) | a & b if fit_together([a, b]) else None

    def relation(op: OpContext) -> Relation | None:
        first, second = kept_test(op), op[1].relation
        if not first or not second or second[:2] != first[:2]:
            return None
        return first._replace(
            classes=first.classes | second.classes if decisive else first.classes & second.classes
        )

    return define(
        name,
        like=_ON_BITS,
        since=7,
        kernel=binary_kernel(compute),
        bounds=lambda op: (larger if decisive else smaller)(op[0].bounds, op[1].bounds),
        sizes=elementwise_sizes(dims.maximum if decisive else dims.minimum),
        booleans=booleans,
        relation=relation,
        examples=[f"{name}(bool[2,3], bool[2,3])", f"{name}(bool[2,1], bool[3])"],
    )


define_legacy(
    _connective("And", np.logical_and, decisive=False),
    _connective("Or", np.logical_or, decisive=True),
    define(
        "Xor",
        like=_ON_BITS,
        since=7,
        kernel=binary_kernel(np.logical_xor),
        examples=["Xor(bool[3], bool[3])"],
    ),
)

for _name, _compute in (
    ("BitwiseAnd", np.bitwise_and),
    ("BitwiseOr", np.bitwise_or),
    ("BitwiseXor", np.bitwise_xor),
):
    define(_name, like=_ON_BITS, kernel=binary_kernel(_compute), examples=[f"{_name}(int8[2,3], int8[3])"])
define(
    "BitwiseNot",
    like=UNARY,
    kernel=unary_kernel(np.invert),
    gradient=None,
    examples=["BitwiseNot(int8[2,3])"],
)


def _bit_shift(call: KernelCall, a: Array, b: Array) -> Any:
    reserve_joint(a, b)
    return np.left_shift(a, b) if call.get("direction") == "LEFT" else np.right_shift(a, b)


define(
    "BitShift",
    like=_ON_BITS,
    choices={"direction": ("LEFT", "RIGHT")},
    kernel=_bit_shift,
    wide=False,
    examples=[
        f'BitShift<direction = "{way}">(uint8[2,3], uint8[3] {{0, 1, 5}})' for way in ("LEFT", "RIGHT")
    ],
)
