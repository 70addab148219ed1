"""Bounds on the first or last row of a tensor.

A causal mask of dynamic size has no elements to look at, but one that is off by one, or is the wrong
triangle, hides its whole first or last row at every size.
"""

import math
from operator import attrgetter

from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ops.bounds import bounds_of
from nanlint_server.ops.bounds.intervals import finite_of, point, within
from nanlint_server.ops.facts import Bounds, Edge, Fact
from nanlint_server.ops.families import ELEMENTWISE, RESHAPES
from nanlint_server.ops.use import Use

_FIRST, _LAST = 0, -1
_EDGES = attrgetter("edges")


def edges_of(use: Use, shape: Shape | None, bounds: Bounds) -> tuple[Edge, ...]:
    """The edges of an op's first result about which more is known than `bounds`."""
    if use.op == "Range":
        found = [Edge(-1, _FIRST, use[0].bounds)] if use.dtypes[0] in dtypes.INTEGERS else []
    elif use.op == "Trilu":
        found = _of_triangle(use)
    elif not any(map(_EDGES, use.operands)):
        return ()
    elif use.op in ELEMENTWISE and use.version >= 7:
        places = sorted({edge[:2] for operand in use.operands for edge in operand.edges})
        found = [_computed(use, *place) for place in places]
    elif use.op in RESHAPES:
        found = _reshaped(use[0], shape)
    else:
        found = list(use[0].edges) if use.op == "Expand" else []
    return tuple(edge for edge in found if edge.bounds.low == edge.bounds.high and edge.bounds != bounds)


def _of_triangle(use: Use) -> list[Edge]:
    shape, offset = use[0].shape, use.ints(1) if use.given(1) else (0,)
    if not shape or not offset:
        return []
    kept, cleared = use[0].bounds, point(0)
    # Does the diagonal, and with it the whole first row, lie on the upper side of the cut?
    if offset[0] <= 0 if use.get("upper", 1) else offset[0] < 0:
        return [Edge(-2, _FIRST, kept if use.get("upper", 1) else cleared)]
    return [Edge(-2, _LAST, cleared if use.get("upper", 1) else kept)] if shape[-1] == shape[-2] else []


def _computed(use: Use, axis: int, end: int) -> Edge:
    narrowed = {}
    for index, operand in enumerate(use.operands):
        if edge := next((edge for edge in operand.edges if edge[:2] == (axis, end)), None):
            narrowed[index] = edge.bounds
        elif operand.dtype in dtypes.FLOATS and not operand.taints and not operand.bounds.finite:
            # Each fault is judged alone, so scores that may overflow count as numbers.
            narrowed[index] = within(operand.bounds, *finite_of(operand.dtype)[:2])._replace(nan=False)
    return Edge(axis, end, bounds_of(use.with_bounds(narrowed), 0))


def _reshaped(source: Fact, result: Shape | None) -> list[Edge]:
    """Edges survive where only axes of size 1 come and go."""
    before, after = (
        {axis: size for axis, size in enumerate(shape, -len(shape)) if size != 1}
        for shape in (source.shape or (), result or ())
    )
    if list(before.values()) != list(after.values()):
        return []
    moved = dict(zip(before, after, strict=True))
    return [edge._replace(axis=moved[edge.axis]) for edge in source.edges if edge.axis in moved]


def hidden_row(scores: Fact, axes: tuple[int, ...]) -> Edge | None:
    """An edge that is all -Inf and holds whole rows along `axes`."""
    rank = len(scores.shape or ())
    hidden = (edge for edge in scores.edges if edge.bounds.high == -math.inf)
    return next((edge for edge in hidden if axes and edge.axis + rank not in axes), None)
