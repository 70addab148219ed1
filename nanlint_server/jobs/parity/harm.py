"""Measures the harm of one op's own error: the reference graph is run with that error and no other."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines.base import bytes_of, converted, is_float, is_number
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.parity.collapse import collapsed_slice
from nanlint_server.jobs.parity.compare import judge
from nanlint_server.jobs.parity.metrics import gap_between, lone_non_finite
from nanlint_server.jobs.parity.own_errors import OwnError
from nanlint_server.jobs.parity.pairs import Slot
from nanlint_server.jobs.parity.runs import Halted, RunSetup, Tracer, rounds_of
from nanlint_server.jobs.parity.tolerances import Tolerance

# Calling an op takes about as long as computing this many bytes of a result.
_BYTES_OF_A_CALL = 2**15


class Harm(NamedTuple):
    """Both are shares of the output's error."""

    moved: float  # how far the output moves
    explained: float  # how far it moves towards the other side's output


class HarmMeter:
    """`right` and `wrong` are the output's values on the reference's side and on the other."""

    def __init__(
        self,
        reference: RunSetup,
        output: str,
        right: Any,
        wrong: Any,
        tolerance: Tolerance,
        has_collapsed: bool,
    ) -> None:
        self.reference, self.output, self.right, self.wrong = reference, output, right, wrong
        self.tolerance, self.has_collapsed = tolerance, has_collapsed
        self.work = 0  # of all trials, in bytes computed. Unlike time, it is the same in every run.

    def harm(self, slot: Slot, own: OwnError) -> Harm | None:
        """None if the results were not kept, or the graph does not run with the error."""
        if not own.results:
            return None
        with suppress(Halted):
            tracer = Tracer(self.reference, bool(slot.path), (self.output,))
            while step := tracer.step():
                self.work += _BYTES_OF_A_CALL + bytes_of(step.results)
                is_there = step.place[0] == slot.path and slot.name in step.node.outputs
                if is_there and (results := own.results.get(rounds_of(step))):
                    index = step.node.outputs.index(slot.name)
                    step.results[index] = _with_error(step.results[index], *results)
            names = [value.name for value in self.reference.graph.outputs]
            return self._of((tracer.outputs or [])[names.index(self.output)])
        return None

    def _of(self, tried: Any) -> Harm:
        values = self.right, self.wrong, tried
        if not all(is_number(value) and value.shape == self.right.shape for value in values):
            moved = float(not judge(self.right, tried, self.tolerance))
            return Harm(moved, max(moved / 2, float(judge(tried, self.wrong, self.tolerance).passed)))
        right, wrong, moved_to = (value.ravel() for value in values)
        error, move = gap_between(right, wrong), gap_between(right, moved_to)
        if error.is_broken and (lost := lone_non_finite(right, wrong)).any():
            share = (
                float((lost & lone_non_finite(right, moved_to)).sum() / lost.sum()) if move.is_broken else 0.0
            )
            return Harm(share, share)
        if self.has_collapsed:
            share = float(bool(collapsed_slice(self.right, tried, range(tried.ndim), self.tolerance)))
            return Harm(share, share)
        whole, part, rest = (gap.size * gap.length for gap in (error, move, gap_between(moved_to, wrong)))
        if not whole or move.is_broken:
            return Harm(float(move.is_broken), float(move.is_broken and error.is_broken))
        # The law of cosines gives the part of the move that lies along the error.
        return Harm(part / whole, (1 + (part / whole) ** 2 - (rest / whole) ** 2) / 2)


def _with_error(value: Any, mine: Any, theirs: Any) -> Any:
    """`value`, moved as far as `theirs` lies from `mine`."""
    if not is_number(value) or value.shape != mine.shape:
        return theirs
    if not is_float(value):
        return np.where(mine == theirs, value, theirs)
    with np.errstate(all="ignore"):
        wide = np.result_type(np.float32, value.dtype if value.itemsize > 4 else np.float32)
        start, end = mine.astype(wide), theirs.astype(wide)
        # Where the error is as large as the value, as in a mask or an Inf, adding it would lose the value.
        is_small = abs(end - start) <= abs(end)
        is_same = (start == end) | (np.isnan(start) & np.isnan(end))
        moved: Array = np.where(is_small & np.isfinite(end), value.astype(wide) + (end - start), end)
    return np.where(is_same, value, converted(np.asarray(moved), dtypes.from_numpy(value.dtype)))
