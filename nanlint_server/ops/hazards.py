"""The ways in which an op can give NaN or Inf, as data. Inference, rules, fixes and `probe` all read them."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple, TypeVar

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.entry import Entry, Role
from nanlint_server.ops.op_context import OpContext

# Whether a hazard is there in one node: surely, surely not, or None for perhaps.
Condition = Callable[[OpContext], bool | None]
_Found = TypeVar("_Found")


class Pole(NamedTuple):
    """The result is not finite where an operand is 0."""

    operand: int
    positive: bool = False  # the operand is meant to be above 0, so that a floor guards it
    hint: str = ""
    when: Condition | None = None


class LimitedDomain(NamedTuple):
    """The result is NaN where an operand is outside `low` to `high`."""

    operand: int
    low: float = -inf
    high: float = inf
    open: bool = False  # the ends themselves give Inf
    summed: bool = False  # it holds for a sum of the operand's elements, not for each
    guard: tuple[float, float] | None = None  # where to keep the operand, if not within the domain itself
    hint: str = ""
    when: Condition | None = None
    # The cells of the result that are proven NaN or Inf, where the bounds alone cannot say.
    doomed: Callable[[OpContext], Array | None] | None = None


class StoredVariance(NamedTuple):
    """An operand holds a variance for each channel, which with `epsilon` must be above 0."""

    operand: int


class Epsilon(NamedTuple):
    """Rows are divided by their spread, which only `epsilon` keeps above 0."""

    centred: bool  # the mean is taken off first, so any row of equal numbers has no spread


class MaskedRow(NamedTuple):
    """The result is not finite where a row of an operand is all -Inf or holds +Inf."""

    operand: int
    hint: str = "a row of `Softmax` is NaN if it is all -Inf or holds +Inf: keep the scores finite"
    when: Condition | None = None


class Growth(NamedTuple):
    """Something inside the op overflows while an operand is still far from its type's limit."""

    operand: int = 0
    both_ways: bool = True  # large negative operands do it too
    limit: Callable[[float], float] | None = None  # the largest safe operand, given the type's largest value
    hint: str = ""  # may hold `{limit}`
    when: Condition | None = None


class Overflow(NamedTuple):
    """The result, or a sum on the way to it, can be too large for its type."""


class Narrowing(NamedTuple):
    """A conversion to a type that ends sooner than the operand's."""

    when: Condition | None = None


Hazard = Pole | LimitedDomain | StoredVariance | Epsilon | MaskedRow | Growth | Overflow | Narrowing


def is_present(hazard: Hazard, op: OpContext) -> bool | None:
    when: Condition | None = getattr(hazard, "when", None)
    return when(op) if when else True


def hazards_of(op: OpContext) -> list[Hazard]:
    """The hazards that this node may have."""
    found = [hazard for hazard in op.entry.hazards if is_present(hazard, op) is not False]
    if op.sums_in_half and not any(isinstance(hazard, Overflow | Growth) for hazard in found):
        found.append(Overflow())
    return found


def hazard_in(entry: Entry, kind: type[_Found]) -> _Found | None:
    for hazard in entry.hazards:
        if isinstance(hazard, kind):
            return hazard
    return None


def failing_at_zero(hazard: Hazard) -> int | None:
    """The operand that must not be 0, if there is one."""
    if isinstance(hazard, Pole) or (isinstance(hazard, LimitedDomain) and hazard.open and hazard.low == 0):
        return hazard.operand
    return None


def needs_positive(entry: Entry, slot: int) -> bool:
    """Whether every node of this op has no finite result for 0, or for a negative value, in a slot."""
    return any(
        isinstance(hazard, Pole | StoredVariance | LimitedDomain)
        and hazard.operand == slot
        and getattr(hazard, "low", 0) == 0
        and getattr(hazard, "when", None) is None
        for hazard in entry.hazards
    )


def divided_scale(entry: Entry) -> int | None:
    """The scale that an op divides by before it rounds, if it quantises."""
    pole = hazard_in(entry, Pole)
    return pole.operand if pole and Role.QUANTIZER_SCALE in entry.role(pole.operand) else None
