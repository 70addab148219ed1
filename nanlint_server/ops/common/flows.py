"""What rules for the flow of NaN and Inf share."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.cells import (
    Axes,
    aligned,
    all_along,
    any_along,
    cells_where,
    certain,
    fit_together,
    is_set,
    spread,
    summary,
)
from nanlint_server.facts.classes import NAN, NON_FINITE
from nanlint_server.facts.taints import Taint, cells_of, from_cells, merged, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.events import Event, LostOrigins
from nanlint_server.ops.op_context import OpContext

FlowRule = Callable[[OpContext, int, Shape | None], Iterable[Taint | None]]
# An op may drop some origins, so more go in than can come out.
_SPARE = 3


class Flow(NamedTuple):
    """One taint of one operand, on its way through an op that mixes elements."""

    op: OpContext
    operand: int
    taint: Taint
    result: Shape | None
    output: int = 0  # which result that is

    @property
    def cells(self) -> Array:
        return cells_of(self.taint)

    @property
    def full_cells(self) -> Array:
        """The cells at the operand's rank."""
        return aligned(self.cells, len(self.op[self.operand].shape or ()))

    @property
    def mixed_kinds(self) -> int:
        """What it may be after sums and products with other numbers."""
        return NAN if self.taint.kinds == NAN else NON_FINITE

    def undecided(self) -> Taint:
        """Anything may come of it, or nothing."""
        return scattered(self.taint, 0, NON_FINITE)

    def somewhere(self) -> Taint:
        """Each spoiled element spoils one of the result, but which is not known."""
        return scattered(self.taint, self.taint.proven and self.mixed_kinds, self.mixed_kinds)

    def maybe_somewhere(self) -> Taint:
        """As `somewhere`, for an op that may leave a spoiled element unread."""
        return scattered(self.taint, 0, self.mixed_kinds)

    def placed(self, cells: Array) -> Taint | None:
        """Each spoiled element spoils one of the result, which has these cells."""
        return from_cells(self.taint.origin, cells, self.taint.proven and self.mixed_kinds)

    def in_place(self) -> Taint | None:
        """Each spoiled element spoils the one at its own index."""
        return self.placed(spread(self.cells, (), self.mixed_kinds))


def per_taint(rule: Callable[[Flow], Taint | None], every_result: bool = False) -> FlowRule:
    """Asks `rule` what becomes of each taint of each operand, by default in the first result only."""

    def flow(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint | None]:
        # An integer made from a NaN or Inf is garbage. It is followed, but proves nothing.
        if (output and not every_result) or op.dtypes[output] not in dtypes.FLOATS:
            return undecided(op)
        return (
            rule(Flow(op, i, taint, shape, output))
            for i, known in enumerate(op.operands)
            for taint in known.taints
        )

    return flow


def stops_here(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint]:
    """For an op whose result is well defined whatever its operands hold."""
    return ()


def may_pass(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint]:
    """For an op where runtime values decide whether a NaN or Inf gets through."""
    return undecided(op)


def undecided(op: OpContext) -> list[Taint]:
    return merged(scattered(taint, 0, NON_FINITE) for operand in op.operands for taint in operand.taints)


def _rank(taint: Taint) -> tuple[bool, bool]:
    return not taint.proven, taint.origin.intended


def follow_fewer(op: OpContext) -> None:
    """Takes from the operands the origins that no result has room for, before each costs a pass over all."""
    taints = [taint for operand in op.operands for taint in operand.taints]
    if len(taints) <= _SPARE * limits.ORIGINS:
        return
    origins = tuple(dict.fromkeys(taint.origin for taint in sorted(taints, key=_rank)))
    kept, lost = set(origins[: _SPARE * limits.ORIGINS]), origins[_SPARE * limits.ORIGINS :]
    if lost:
        op.events.append(LostOrigins(lost))
        op.operands = tuple(
            known.replace(taints=tuple(t for t in known.taints if t.origin in kept), clean=None)
            if known.taints
            else known
            for known in op.operands
        )


def worth_following(taints: list[Taint], events: list[Event]) -> tuple[Taint, ...]:
    """The taints worth following. A mask that has been mixed into other values can prove nothing more."""
    ranked = sorted(taints, key=_rank)
    useful = [
        t for t in ranked if not t.origin.intended or t.proven or t.cells is not None or t.kinds != NON_FINITE
    ]
    kept = useful[: limits.ORIGINS]
    if len(kept) < len(taints):
        events.append(LostOrigins(tuple(taint.origin for taint in taints if taint not in kept)))
    return tuple(kept)


def absorbed(flow: Flow) -> Taint | None:
    """Every element of the operand has a part in a sum of products, which never gives a number again."""
    return flow.somewhere() if flow.cells.ndim else flow.in_place()


def may_spoil_row(flow: Flow) -> Taint | None:
    """A spoiled element stays so, and may spoil others along the last axis."""
    cells = np.atleast_1d(flow.cells)
    rows = any_along(is_set(cells, NON_FINITE), (-1,))
    return flow.placed(cells_where(certain(cells), rows, flow.mixed_kinds))


def per_channel(flow: Flow) -> Taint | None:
    """For an operand whose first axis is the result's second."""
    if not flow.result or len(flow.result) < 2 or not flow.op[flow.operand].shape:
        return absorbed(flow)
    cells = flow.full_cells
    channels = spread(cells, tuple(range(1, cells.ndim)), flow.mixed_kinds)
    return flow.placed(channels.reshape(-1, *[1] * (len(flow.result) - 2)))


def by_rank(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint]:
    """For a result that comes from the elements' order. An Inf has its place there, and a NaN has none."""
    return (scattered(taint, 0, NAN) for taint in op[0].taints if taint.kinds & NAN)


def rows_of(op: OpContext, cells: Array) -> tuple[Array, Axes]:
    """The cells, and the axes to combine them along."""
    shape, axes = op[0].shape, op.combined_axes()
    if shape is None or axes is None:
        return summary(cells), ()
    return aligned(cells, len(shape)), axes


def all_origins(op: OpContext, own: Array) -> Array:
    """The cells of the first operand with every origin counted as one, since masks hide a row together."""
    origin = op[0].taints[0].origin
    (joint,) = merged(Taint(origin, taint.kinds, taint.proven, taint.cells) for taint in op[0].taints)
    every, _ = rows_of(op, cells_of(joint))
    return every if fit_together([own, every]) else own


def may_fill_row(own: Array, every: Array, axes: Axes, kind: int) -> Array:
    """The rows that may hold nothing but `kind`, some of it from this origin."""
    return np.asarray(all_along(is_set(every, kind), axes) & any_along(is_set(own, kind), axes))
