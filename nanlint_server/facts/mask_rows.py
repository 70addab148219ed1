"""Bounds on the first or last row of a tensor.

A causal mask of dynamic size has no elements to look at, but one that is off by one, or is the wrong
triangle, hides its whole first or last row at every size. No such row survives a join.
"""

from typing import NamedTuple

from nanlint_server.facts.bounds import Bounds

FIRST_ROW, LAST_ROW = 0, -1


class MaskRow(NamedTuple):
    """The bounds of the elements at one end, 0 or -1, of an axis that is counted from the last."""

    axis: int
    end: int
    bounds: Bounds
