"""Elementwise sums, differences and products."""

from functools import reduce
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import (
    Bounds,
    add,
    divide,
    hull,
    multiply,
    negated,
    point,
    square,
    total,
)
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import clean_from_clean
from nanlint_server.ops.common.elementwise import BROADCASTING, binary_kernel, define_legacy
from nanlint_server.ops.common.elementwise_envelopes import (
    difference_envelope,
    product_envelope,
    sum_envelope,
    terms_envelope,
)
from nanlint_server.ops.common.gradients import unchanged
from nanlint_server.ops.common.sizes import elementwise_sizes
from nanlint_server.ops.common.zeros import zero_if_all_are, zero_if_any_is
from nanlint_server.ops.entry import EVERY, Role
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, reserve_joint
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _difference_bounds(op: OpContext) -> Bounds:
    found = add(op[0].bounds, negated(op[1].bounds))
    if op.same_operands:
        return Bounds(0, 0, found.nan)
    peak = op[1].relation
    if peak and peak.kind == "peak" and peak.subject == op.subject(0) and not op[0].bounds.nan:
        return Bounds(min(found.low, 0), 0, found.nan)
    return found


def _sum_bounds(op: OpContext) -> Bounds:
    count = len(op.operands)
    return total(hull(known.bounds for known in op.operands), count, count, op.rounding)


def _sum(call: KernelCall, *operands: Array) -> Any:
    reserve_joint(*operands)
    return reduce(np.add, operands)


_BINARY = define(like=BROADCASTING, since=7, clean=clean_from_clean, float_sizes=True)

ADD = define(
    "Add",
    like=_BINARY,
    kernel=binary_kernel(np.add),
    bounds=lambda op: add(op[0].bounds, op[1].bounds),
    envelope=sum_envelope,
    roles={EVERY: Role.ADDED},
    hazards=[Overflow()],
    sizes=elementwise_sizes(lambda a, b: a + b),
    zeros=zero_if_all_are,
    gradient=unchanged,
    examples=["Add(x, x)", "Add(x, [3,1])", "Add(int64[2,3], int64[3])"],
)
_SUB = define(
    "Sub",
    like=_BINARY,
    kernel=binary_kernel(np.subtract),
    bounds=_difference_bounds,
    envelope=difference_envelope,
    roles={EVERY: Role.SUBTRACTED},
    hazards=[Overflow()],
    sizes=elementwise_sizes(lambda a, b: a - b),
    zeros=zero_if_all_are,
    gradient=lambda back: -back.slope if back.slot else back.slope,
    examples=["Sub(x, x)", "Sub([4], x)"],
)
_MUL = define(
    "Mul",
    like=_BINARY,
    kernel=binary_kernel(np.multiply),
    bounds=lambda op: square(op[0].bounds) if op.same_operands else multiply(op[0].bounds, op[1].bounds),
    envelope=product_envelope,
    roles={EVERY: Role.FACTOR | Role.GAIN},
    hazards=[Overflow()],
    sizes=elementwise_sizes(lambda a, b: a * b),
    zeros=zero_if_any_is,
    gradient=lambda back: back.slope * back.operands[1 - back.slot],
    examples=["Mul(x, x)", "Mul([2,1,4], [3,1])"],
)
_SUM = define(
    "Sum",
    like=BROADCASTING,
    since=7,
    kernel=_sum,
    bounds=_sum_bounds,
    envelope=terms_envelope(averages=False),
    roles={EVERY: Role.ADDED},
    hazards=[Overflow()],
    zeros=zero_if_all_are,
    gradient=unchanged,
    examples=["Sum(x, x, x)", "Sum(x)"],
)
_MEAN = define(
    "Mean",
    like=BROADCASTING,
    since=7,
    kernel=lambda call, *operands: _sum(call, *operands) / len(operands),
    bounds=lambda op: divide(_sum_bounds(op), point(len(op.operands))),
    envelope=terms_envelope(averages=True),
    hazards=[Overflow()],
    examples=["Mean(x, x, x)"],
)
define_legacy(ADD, _SUB, _MUL, _SUM, _MEAN)
