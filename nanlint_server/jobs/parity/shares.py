"""Estimates, without another run, which ops' own errors make up an output's error.

Blame starts at the output and moves against the flow. Each op keeps the share that its own error has in its
whole error, and hands the rest to its operands. So an op that only magnifies an error keeps none.
"""

from collections import defaultdict
from collections.abc import Mapping

from nanlint_server.jobs.parity.metrics import Gap
from nanlint_server.jobs.parity.pairs import Segment, Segments, Slot
from nanlint_server.ops.entry import Role
from nanlint_server.ops.resolved import entry_of

# A finite error that is this much larger than its operands' came from an Inf or a mask among them.
_LEAP = 10


def estimated_shares(
    output: Slot, whole: Mapping[Slot, Gap], own: Mapping[Slot, Gap], segments: Segments
) -> dict[Slot, float]:
    """`whole` holds each pair's error in the plain runs, in the order that they were computed."""
    shares: dict[Slot, float] = defaultdict(float)
    # The blame for a value's finite error, and that for its NaN, Inf or masked elements. A mask that became
    # -Inf gets none of the first, or it would be blamed for all that passes its Softmax.
    finite: dict[Slot, float] = defaultdict(float)
    broken: dict[Slot, float] = defaultdict(float)
    (broken if whole[output].is_broken else finite)[output] = 1.0
    for slot in reversed(list(whole)):
        if not (finite[slot] or broken[slot]):
            continue
        segment, mine = segments.of(slot), own.get(slot, Gap())
        breakers = [source for source in segment.sources if whole[source].is_broken]
        weights = _weights(slot, segment, whole)
        own_part = min(mine.size / whole[slot].size, 1) ** 2 if whole[slot].size else 0.0
        if not breakers and not any(weights.values()):
            own_part = 1.0
        shares[slot] += finite[slot] * own_part
        inherited, spoiled = finite[slot] * (1 - own_part), broken[slot]
        if mine.is_broken:
            kept = spoiled / 2 if breakers else spoiled
            shares[slot] += kept
            spoiled -= kept
        largest = max((whole[source].size for source in segment.sources), default=0)
        if not breakers:
            inherited, spoiled = inherited + spoiled, 0
        elif whole[slot].size > _LEAP * largest:
            inherited, spoiled = 0, inherited + spoiled
        for source in breakers:
            broken[source] += spoiled / len(breakers)
        for source, weight in weights.items():
            finite[source] += weight and inherited * weight / sum(weights.values())
    return shares


def _weights(slot: Slot, segment: Segment, whole: Mapping[Slot, Gap]) -> dict[Slot, float]:
    """How much each operand's error counts: by its amount in a sum, and elsewhere by its share."""
    node = segment.nodes.get(slot)
    is_sum = node is not None and bool(entry_of(node).role(0) & Role.TERM)
    gaps = {source: whole[source] for source in segment.sources}
    return {source: min(gap.size * (gap.length if is_sum else 1), 1e100) ** 2 for source, gap in gaps.items()}
