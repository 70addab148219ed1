"""Follows each NaN or Inf from the op where it is born to wherever it goes."""

from nanlint_server import limits
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ops.facts import NON_FINITE, Taint
from nanlint_server.ops.families import ELEMENTWISE, moved_operands
from nanlint_server.ops.step import Event, Lost
from nanlint_server.ops.taints.cells import loose, merged
from nanlint_server.ops.taints.elementwise import through_elementwise
from nanlint_server.ops.taints.mixing import through_mixing
from nanlint_server.ops.taints.movement import through_move
from nanlint_server.ops.use import Use

# These read no element of their operands.
_BLIND = frozenset({"Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike", "SequenceLength"})


def passed_on(use: Use, index: int, shape: Shape | None) -> list[Taint]:
    """What one result of a standard op inherits from the operands."""
    if use.op in _BLIND or not any(operand.taints for operand in use.operands):
        return []
    if (data := moved_operands(use.node)) is not None:
        return merged(through_move(use, data, index, shape))
    if use.op in ELEMENTWISE and use.dtypes[0]:
        return merged(through_elementwise(use))
    if index == 0 and (use.dtypes[0] in dtypes.FLOATS or use.op.startswith("Arg")):
        return merged(through_mixing(use, shape))
    return undecided(use)


def undecided(use: Use) -> list[Taint]:
    return merged(loose(taint, 0, NON_FINITE) for operand in use.operands for taint in operand.taints)


def limited(taints: list[Taint], events: list[Event]) -> tuple[Taint, ...]:
    """The taints worth following. A mask that has been mixed into other values can prove nothing more."""
    ranked = sorted(taints, key=lambda taint: (not taint.some, taint.origin.intended))
    useful = [
        t for t in ranked if not t.origin.intended or t.some or t.cells is not None or t.kinds != NON_FINITE
    ]
    kept = useful[: limits.ORIGINS]
    if len(kept) < len(taints):
        events.append(Lost(tuple(taint.origin for taint in taints if taint not in kept)))
    return tuple(kept)
