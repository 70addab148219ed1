"""One op applied to envelopes: all that an entry's `envelope` rule gets to see."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from nanlint_server.facts.cells import Axes
from nanlint_server.facts.envelopes import ZEROS, Envelope
from nanlint_server.facts.fact import ABSENT
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.limits import OPEN_AXIS
from nanlint_server.ops.op_context import OpContext

_LEFT_OUT = Envelope(ZEROS)


class ProofStep(NamedTuple):
    """A rule gives the envelope of the exact result. The rounding of that result is added for it."""

    op: OpContext
    operands: Sequence[Envelope]
    shapes: Sequence[Shape | None]  # of the results

    @property
    def sums(self) -> int:
        """The type of the sums inside the op."""
        return dtypes.FLOAT16 if self.op.sums_in_half else dtypes.FLOAT

    def operand(self, slot: int) -> Envelope:
        """One that is left out is 0."""
        return _LEFT_OUT if self.op[slot] is ABSENT else self.operands[slot]

    def sum_error(self, terms: float) -> float:
        """How far rounding moves a sum, as a share of its terms' magnitudes added up.

        No addition errs by more than the term that it adds, so a long sum at most doubles.
        """
        return min((terms + 2) * dtypes.FLOATS[self.sums].epsilon / 2, 1)

    def held(self, size: float) -> float:
        """What a partial sum of this magnitude counts for in `Envelope.inner`."""
        if self.op.sums_in_half:
            return size
        return 0.0 if size < dtypes.FLOATS[self.sums].largest else inf

    def row_axes(self) -> Axes | None:
        """The axes that the op combines, counted from the end."""
        axes, shape = self.op.combined_axes(), self.op[0].shape
        return None if axes is None or shape is None else tuple(sorted(axis - len(shape) for axis in axes))


def most_along(sizes: Sequence[Dim | None]) -> float:
    """The most elements along these axes."""
    count = 1.0
    for size in sizes:
        count *= size if isinstance(size, int) else min(inf if size is None else dims.high(size), OPEN_AXIS)
    return count


def same_rows(before: Shape | None, after: Shape | None, axes: Axes) -> bool:
    """Whether broadcasting leaves the rows along these axes as long as they are."""
    if before is None or after is None:
        return False
    return all(-axis <= min(len(before), len(after)) and before[axis] == after[axis] for axis in axes)
