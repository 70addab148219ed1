"""What the proof says of a file's half-precision ops, as plain data for a report."""

from typing import NamedTuple


class FirstUnproven(NamedTuple):
    name: str
    bound: float  # on the size of its elements
    dtype: int
    line: int | None  # from 1; None in a binary
    in_sum: bool = False  # the bound is that of a float16 sum inside it


class HalfFit(NamedTuple):
    ops: int = 0  # in a half type, real or by `precision`; a function's count once for each call
    unproven: int = 0
    dtypes: tuple[int, ...] = ()  # of the unproven ops, or of all if there are none
    first: FirstUnproven | None = None
    untyped: int = 0  # ops whose type is not known, and so may be half too
    ranged: tuple[str, ...] = ()  # the inputs whose ranges were assumed
    unranged: tuple[str, ...] = ()  # those without one, whose numbers reach an unproven op
    has_open_sizes: bool = False  # the proof takes each to be at most `limits.OPEN_AXIS`
    failure: str = ""  # of the proof itself, which left some or all ops unproven
    half_sums: str = ""  # why its float16 ops sum in float16, if it has some and they do
