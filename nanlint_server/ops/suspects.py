"""Events for nodes whose result is finite and may well be wrong. Entries give them, and rules look closer."""

from collections.abc import Callable
from typing import NamedTuple

from nanlint_server.ir.repairs import Rewrite
from nanlint_server.ops.entry import Scaled


class SpannedAxes(NamedTuple):
    """An op that names `axis` also works along `behind`: the later axes that are larger than 1."""

    axis: int
    behind: tuple[int, ...]
    along_one: Callable[[str], Rewrite] | None  # the op along `axis` alone, given its operand's name


class BadScale(NamedTuple):
    """The scale in a slot holds 0, NaN or Inf, or is too large for its facts to tell."""

    slot: int
    operand: Scaled | None  # None for the scale of a result that is computed
    written: bool  # it is the result's scale, which the op divides by


class Rounds(NamedTuple):
    """Numbers whose range may be known are rounded to the steps of the constant scale in a slot."""

    slot: int
    operand: Scaled | None
    step: float  # the widest
    width: float  # of the range of those numbers, or of their narrowest part if the op joins several


class ClippedBias(NamedTuple):
    """The int32 constant in a slot is at its type's limit. The product of `scales` is its step."""

    slot: int
    scales: tuple[int, ...]


class IntegerSums(NamedTuple):
    """An op gives sums of products in int32, and leaves it to a later op to add the bias."""


class RoundsIntegers(NamedTuple):
    """A cast to `dtype`, whose operand's bounds are past the integers that it holds. Floats may be whole."""

    dtype: int


class Widens(NamedTuple):
    """A cast from one float type to a larger one, or to another of its size."""

    dtype: int


Suspect = RoundsIntegers | Widens | SpannedAxes | BadScale | Rounds | ClippedBias | IntegerSums
