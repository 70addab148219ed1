"""Whether an operand stays clear of the place where its op fails, as a divisor must of 0."""

from collections.abc import Iterator

from nanlint_server.facts.bounds import Bounds, has_zero
from nanlint_server.ir.dtypes import FloatInfo
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.ops.hazards import LimitedDomain, Pole, hazards_of


def poles_of(flow: Dataflow) -> Iterator[tuple[FloatOp, str, Pole | LimitedDomain]]:
    """Each op that fails on some finite operand, with that operand unless it is a constant."""
    for op in flow.ops:
        for hazard in hazards_of(op.context):
            if isinstance(hazard, Pole | LimitedDomain):
                name = op.operands.get(hazard.operand)
                if name and name not in flow.constants:
                    yield op, name, hazard


def is_clear(hazard: Pole | LimitedDomain, bounds: Bounds) -> bool:
    if isinstance(hazard, Pole):
        return not has_zero(bounds)
    is_on_end = bounds.low == hazard.low or bounds.high == hazard.high < float("inf")
    return hazard.low <= bounds.low and bounds.high <= hazard.high and not (hazard.open and is_on_end)


def has_margin(hazard: Pole | LimitedDomain, bounds: Bounds, half: FloatInfo) -> bool:
    """Whether it is still clear, and has its digits, once it is rounded to a half type."""
    normal = half.smallest_normal
    if isinstance(hazard, Pole):
        return bounds.low >= normal or bounds.high <= -normal
    room = max(normal, half.epsilon * hazard.low, half.epsilon * (hazard.high == 1))
    return bounds.low >= hazard.low + room and bounds.high <= hazard.high - room
