"""What some targets make of one broadcast, from its shapes alone."""

from functools import lru_cache
from typing import NamedTuple

from nanlint_server.ir.dims import Dim
from nanlint_server.ops.events import Broadcast
from nanlint_server.targets.broadcasts import READERS, Verdict, outer_size
from nanlint_server.targets.target import Target

Slots = tuple[int, ...]


class Judgement(NamedTuple):
    """Operands are given by their slots."""

    misread_by: tuple[Target, ...] = ()
    misread: Slots = ()
    to_expand: Slots = ()  # enough of `misread` to mend it
    leading_ones: Slots = ()  # stretched, though a modulo kernel happens to read them correctly
    risky: Slots = ()  # with these expanded, no target can misread it, whatever the shapes turn out to be
    is_undecided: bool = False
    above_rank_of: tuple[Target, ...] = ()  # before any batch axis is taken off
    outer: Dim | None = None  # see `outer_size`


NO_OBJECTION = Judgement()


@lru_cache(maxsize=4096)
def judge(broadcast: Broadcast, targets: tuple[Target, ...]) -> Judgement:
    """Gives `NO_OBJECTION` itself where there is none."""
    operands, result = broadcast
    read = {target: READERS[target.broadcast](operands, result) for target in targets}

    def slots(*verdicts: Verdict, one_is_enough: bool = False) -> Slots:
        found = {
            target: [slot for slot, verdict in enumerate(read[target]) if verdict in verdicts]
            for target in read
        }
        every = {slot for each in found.values() for slot in each}
        if not one_is_enough:
            return tuple(sorted(every))
        needed = {slot for target in found if target.broadcast != "one-sided" for slot in found[target]}
        # The first, since older delegates also take the first operand to be the larger.
        return tuple(sorted(needed) or sorted(every)[:1])

    limited = [(target, target.max_rank) for target in targets if target.max_rank]
    misread = slots("wrong")
    is_undecided = not misread and bool(slots("undecided") or (limited and result is None))
    judgement = Judgement(
        tuple(target for target in targets if "wrong" in read[target]),
        misread,
        slots("wrong", one_is_enough=True),
        () if misread or is_undecided else slots("leading-ones"),
        slots("wrong", "undecided", "leading-ones", one_is_enough=True),
        is_undecided,
        tuple(target for target, most in limited if len(result or ()) > most),
        outer_size(operands, result),
    )
    return NO_OBJECTION if judgement == NO_OBJECTION else judgement
