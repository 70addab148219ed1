"""What some targets make of one broadcast, from its shapes alone."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from nanlint_server.ir.dims import Dim
from nanlint_server.ops.events import Broadcast
from nanlint_server.targets.broadcasts import BROADCASTS, Verdict, outer_size
from nanlint_server.targets.target import Target

Slots = tuple[int, ...]
_Verdicts = Mapping[Target, list[Verdict]]


class Judgement(NamedTuple):
    """Operands are given by their slots."""

    misread_by: tuple[Target, ...] = ()
    misread: Slots = ()
    to_expand: Slots = ()  # enough of `misread` to mend it
    leading_ones: Slots = ()  # stretched, though a modulo kernel happens to read them correctly
    risky: Slots = ()  # with these expanded, no target can misread it, whatever the shapes turn out to be
    is_undecided: bool = False
    above_rank_of: tuple[Target, ...] = ()  # before any batch axis is taken off
    along_batch: Slots = ()  # they vary along the first axis, which a target may hold apart as a batch
    outer: Dim | None = None  # see `outer_size`


NO_OBJECTION = Judgement()


@lru_cache(maxsize=4096)
def judge(broadcast: Broadcast, targets: tuple[Target, ...]) -> Judgement:
    """Gives `NO_OBJECTION` itself where there is none."""
    operands, result = broadcast
    read = {target: BROADCASTS[target.broadcast].read(operands, result) for target in targets}
    limited = [(target, target.max_rank) for target in targets if target.max_rank]
    misread = _slots(read, "wrong")
    is_undecided = not misread and bool(_slots(read, "undecided") or (limited and result is None))
    judgement = Judgement(
        misread_by=tuple(target for target in targets if "wrong" in read[target]),
        misread=misread,
        to_expand=_enough(read, "wrong"),
        leading_ones=() if misread or is_undecided else _slots(read, "leading-ones"),
        risky=_enough(read, "wrong", "undecided", "leading-ones"),
        is_undecided=is_undecided,
        above_rank_of=tuple(target for target, most in limited if len(result or ()) > most),
        along_batch=_along_first_axis(broadcast) if any(target.batch_axis for target in targets) else (),
        outer=outer_size(operands, result),
    )
    return NO_OBJECTION if judgement == NO_OBJECTION else judgement


def _slots(read: _Verdicts, *wanted: Verdict) -> Slots:
    return tuple(
        sorted({slot for each in read.values() for slot, found in enumerate(each) if found in wanted})
    )


def _enough(read: _Verdicts, *wanted: Verdict) -> Slots:
    """A one-sided target needs just one operand expanded: the first, which older ones take for the larger."""
    others = {target: verdicts for target, verdicts in read.items() if target.broadcast != "one-sided"}
    return _slots(others, *wanted) or _slots(read, *wanted)[:1]


def _along_first_axis(broadcast: Broadcast) -> Slots:
    rank = len(broadcast.result or ())
    return tuple(
        slot
        for slot, shape in enumerate(broadcast.operands)
        if shape and len(shape) == rank > 1 and isinstance(shape[0], int) and shape[0] > 1
    )
