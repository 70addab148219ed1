"""Where, which is how a NaN or Inf is selected away."""

from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, hull, restricted
from nanlint_server.facts.cells import UNSPOILED, compressed, fit_together, summary
from nanlint_server.facts.classes import ANY_CLASS, FINITE, NON_FINITE, POSITIVE, ZERO
from nanlint_server.facts.fact import origins_of
from nanlint_server.facts.taints import Origin, Taint, cells_of, from_cells, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import clean_from_clean
from nanlint_server.ops.common.elementwise import BROADCASTING
from nanlint_server.ops.common.elementwise_envelopes import chosen_envelope
from nanlint_server.ops.common.gradients import Backward
from nanlint_server.ops.common.known_booleans import booleans_in
from nanlint_server.ops.common.sizes import Size, elementwise_sizes
from nanlint_server.ops.common.zeros import given_zeros, zero_flags
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelCall, reserve_joint
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _kernel(call: KernelCall, condition: Array, a: Array, b: Array) -> Any:
    reserve_joint(condition, a, b)
    return np.where(condition, a, b)


def _branch_classes(op: OpContext, index: int) -> int:
    """The classes that operand 1 or 2 can have where it is chosen."""
    test = op[0].relation
    if not test or test.kind != "test" or test.subject != op.subject(index):
        return ANY_CLASS
    return test.classes if index == 1 else ANY_CLASS & ~test.classes


def _bounds(op: OpContext) -> Bounds:
    condition = op[0].bounds
    parts = []
    for index, taken in ((1, condition.high > 0), (2, condition.low < 1)):
        if taken and op.rounding in dtypes.FLOATS:
            parts.append(restricted(op[index].bounds, _branch_classes(op, index), op.rounding))
        elif taken:
            parts.append(op[index].bounds)
    return hull(parts)


def _selected(op: OpContext, origin: Origin) -> Taint | None:
    taints = [op[index].taint_from(origin) for index in (1, 2)]
    if op[0].bounds.low == op[0].bounds.high:
        return taints[0 if op[0].bounds.low else 1]
    passing = [_branch_classes(op, index) | FINITE for index in (1, 2)]
    for taint, other, classes in zip(taints, taints[::-1], passing, strict=True):
        # The condition tests this very operand, and chooses it wherever it is spoiled.
        if taint and classes != ANY_CLASS and not taint.kinds & ~classes:
            return scattered(taint, taint.proven and NON_FINITE, NON_FINITE) if other else taint
    if taint := op[0].taint_from(origin):
        return scattered(taint)
    condition, sides = booleans_in(op[0]), [cells_of(taint) for taint in taints]
    if not fit_together([condition, *sides]):
        condition, sides = summary(condition), [summary(side) for side in sides]
    either = sides[0] & passing[0] | sides[1] & passing[1]
    if passing != [ANY_CLASS] * 2:
        either = either | UNSPOILED
    chosen = np.where(condition == ZERO, sides[1], either)
    return from_cells(origin, np.where(condition == POSITIVE, sides[0], chosen))


@given_zeros
def _zeros(op: OpContext, shape: Shape | None) -> Array | None:
    if op[0].value is None:
        return None
    parts = [compressed(op[0].value), zero_flags(op[1]), zero_flags(op[2])]
    return np.where(parts[0], parts[1], parts[2]) if fit_together(parts) else None


def _size(test: Size, a: Size, b: Size) -> Size:
    return a if test == 1 or a == b else b if test == 0 else None


def _gradient(back: Backward) -> Any:
    return back.slope * (back.operands[0] == (back.slot == 1)) if back.slot else None


define(
    "Where",
    like=BROADCASTING,
    kernel=_kernel,
    wide=False,
    bounds=_bounds,
    envelope=chosen_envelope,
    flow=lambda op, output, shape: (_selected(op, origin) for origin in origins_of(op.operands)),
    roles=dict.fromkeys((1, 2), Role.CHOSEN | Role.COPIED),
    clean=clean_from_clean,
    sizes=elementwise_sizes(_size, takes_unknown=True),
    zeros=_zeros,
    gradient=_gradient,
    examples=["Where(bool[2,3,4], x, x)", "Where(bool[3,1], x, [])"],
)
