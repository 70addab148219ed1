"""Tells each op's own error from what it inherits.

The reference graph is run again beside the other, and after each pair goes on with the other side's value.
Every op then has the same operands on both sides, so what is left between its two results is its own.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nanlint_server.engines.base import bytes_of, converted, is_float
from nanlint_server.ir import dtypes
from nanlint_server.jobs.parity.compare import judge
from nanlint_server.jobs.parity.metrics import Gap, gap_between
from nanlint_server.jobs.parity.pairs import Pair, Slot
from nanlint_server.jobs.parity.runs import Halted, Rounds, RunSetup, SideBySide, position_of, rounds_of
from nanlint_server.jobs.parity.tolerances import Tolerance

# Results are kept for the trials up to this much. Those of the largest errors are kept in any case.
_KEPT_BYTES = 2**26
_ALWAYS_KEPT = 3
_BYTES_OF_AN_ENTRY = 400


@dataclass(eq=False)
class OwnError:
    gap: Gap = Gap()  # noqa: RUF009
    # For each round with an error, the reference's result and the other side's. None once they are let go.
    results: dict[Rounds, tuple[Any, Any]] | None = field(default_factory=dict)
    held: int = 0

    @property
    def size(self) -> float:
        return max(self.gap.size, self.gap.is_broken)


def own_errors(
    reference: RunSetup,
    other: RunSetup,
    pairs: Mapping[Slot, Pair],
    tolerance: Tolerance,
    last: int,
    on_node: Callable[[int], None],
) -> dict[Slot, OwnError]:
    """Up to the node `last` of the reference. A pair of other shapes has no entry, and is passed over."""
    found: dict[Slot, OwnError] = {}
    held = 0
    with suppress(Halted):
        both = SideBySide(reference, other, pairs, other.is_numpy)
        while (step := both.leader.step()) and position_of(step) <= last:
            on_node(position_of(step))
            for pair, _, index, theirs in both.meetings(step):
                mine = step.results[index]
                if (gap := _gap(mine, theirs, tolerance)) is None:
                    continue
                own = found.setdefault(pair.first.slot, OwnError())
                if not gap:
                    continue
                own.gap = max(own.gap, gap, key=lambda each: (each.is_broken, each.size))
                step.results[index] = (
                    converted(theirs, dtypes.from_numpy(mine.dtype)) if is_float(mine) else theirs
                )
                if own.results is not None:
                    own.results[rounds_of(step)] = mine, theirs
                    size = bytes_of(mine) + bytes_of(theirs) + _BYTES_OF_AN_ENTRY
                    own.held += size
                    held = held + size if held + size <= _KEPT_BYTES else _let_go(found)
    return found


def _gap(mine: Any, theirs: Any, tolerance: Tolerance) -> Gap | None:
    if not isinstance(mine, np.ndarray) or not isinstance(theirs, np.ndarray):
        return Gap(float(not judge(mine, theirs, tolerance))) if type(mine) is type(theirs) else None
    if mine.shape != theirs.shape or not (
        mine.dtype == theirs.dtype or (is_float(mine) and is_float(theirs))
    ):
        return None
    if mine.dtype.kind in "Oc":
        return Gap(float(not judge(mine, theirs, tolerance)))
    return gap_between(mine.ravel(), theirs.ravel())


def _let_go(found: Mapping[Slot, OwnError]) -> int:
    """Drops the results that show the least error for their memory. Gives the bytes that still count."""
    holders = sorted((own for own in found.values() if own.results), key=lambda own: -own.size)
    held = 0
    for own in sorted(holders[_ALWAYS_KEPT:], key=lambda own: -own.size / own.held):
        if held + own.held <= _KEPT_BYTES * 3 // 4:
            held += own.held
        else:
            own.results = None
    return held
