"""Splits the ops that may have either type so that casts are few. That is a minimum cut of a graph."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from math import inf
from typing import NamedTuple

# A cast costs as much as leaving this many light ops in float32.
_CAST = 3
_HALF = object()


class Junction(NamedTuple):
    """The ops that make or read one value. It needs a cast unless all have one type."""

    free: Collection[Hashable]
    has_wide: bool
    has_half: bool


def left_wide(junctions: Iterable[Junction], gains: Collection[Hashable]) -> set[Hashable]:
    """The free ops to leave in float32. Those in `gains` would rather be half, and so would any on a tie."""
    room: dict[Hashable, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    starts: list[Hashable] = []
    for op in gains:
        room[op][_HALF] = 1
    for number, (free, has_wide, has_half) in enumerate(junctions):
        if (has_wide and has_half) or not free:
            continue
        entrance, way_out = (number, "in"), _HALF if has_half else (number, "out")
        room[entrance][way_out] = _CAST
        starts += [entrance] * has_wide
        for op in free:
            room[op][entrance] = inf
            if not has_half:
                room[way_out][op] = inf
    wide: set[Hashable] = set()
    for start in starts:
        while start not in wide:
            came_from = _search(room, start, wide)
            if _HALF not in came_from:
                # No later flow can pass through these either.
                wide.update(came_from)
                continue
            at: Hashable = _HALF
            while at != start:
                room[came_from[at]][at] -= 1
                room[at][came_from[at]] += 1
                at = came_from[at]
    return wide


def _search(
    room: dict[Hashable, dict[Hashable, float]], start: Hashable, closed: set[Hashable]
) -> dict[Hashable, Hashable]:
    came_from, pending = {start: start}, [start]
    for at in pending:
        for onward, left in room[at].items():
            if left > 0 and onward not in came_from and onward not in closed:
                came_from[onward] = at
                if onward is _HALF:
                    return came_from
                pending.append(onward)
    return came_from
