"""An Inf that shares its elements with another fault's NaN is NaN there, and an op may make that a number."""

from copy import copy

import numpy as np

from nanlint_server.facts.cells import fit_together, is_set, summary
from nanlint_server.facts.classes import NAN, NON_FINITE
from nanlint_server.facts.fact import Fact
from nanlint_server.facts.taints import Taint, cells_of, merged, unproven
from nanlint_server.ir.dims import Shape
from nanlint_server.ops.op_context import OpContext


def _as_nan_too(taint: Taint, holder: Fact) -> Taint:
    cells = cells_of(taint)
    for other in holder.taints if taint.proven and not taint.proven & NAN else ():
        nans = cells_of(other) if fit_together([cells, cells_of(other)]) else summary(cells_of(other))
        if other is not taint and (shared := is_set(cells, NON_FINITE) & is_set(nans, NAN)).any():
            cells = np.asarray(cells | shared * np.uint8(NAN))
            taint = Taint(taint.origin, taint.kinds | NAN, taint.proven | NAN, cells)
    return taint


def unproven_beside_nan(op: OpContext, index: int, shape: Shape | None, taints: list[Taint]) -> list[Taint]:
    """A result's taints, each proven only if it would be so as a NaN too."""
    if op.entry.move or op.entry.flow is None or all(len(known.taints) < 2 for known in op.operands):
        return taints
    doubted = copy(op)
    doubted.events = []
    doubted.operands = tuple(
        known.replace(taints=tuple(_as_nan_too(taint, known) for taint in known.taints))
        for known in op.operands
    )
    if doubted.operands == op.operands:
        return taints
    sure = {taint.origin for taint in merged(op.entry.flow(doubted, index, shape)) if taint.proven}
    return [taint if taint.origin in sure or not taint.proven else unproven(taint) for taint in taints]
