"""Which numbers a float type holds exactly."""

from nanlint_server.facts.bounds import Bounds, finite_of
from nanlint_server.ir import dtypes

# A bound this large comes from the range of int64, of a size or of a float, and says nothing.
_UNBOUNDED = 2**61


def exact_integers(dtype: int) -> int:
    """The magnitude up to which a float type holds every integer."""
    info = dtypes.FLOATS[dtype]
    return int(min(2 / info.epsilon, info.largest))


def holds_all(dtype: int, other: int) -> bool:
    """Whether one float type holds every value of another."""
    wide, narrow = dtypes.FLOATS[dtype], dtypes.FLOATS[other]
    return (
        wide.epsilon <= narrow.epsilon and wide.largest >= narrow.largest and wide.smallest <= narrow.smallest
    )


def inexact_ends(bounds: Bounds, source: int, target: int) -> list[int]:
    """The ends, 0 for the low one and 1 for the high one, that are past the integers which `target` holds."""
    exact, whole = exact_integers(target), finite_of(source)
    # The whole range of a small type may have been declared.
    is_small = source in dtypes.INTEGERS and dtypes.BITS[source] <= 16
    return [
        end
        for end, sign in enumerate((-1, 1))
        if exact < sign * bounds[end] < _UNBOUNDED and (is_small or bounds[end] != whole[end])
    ]
