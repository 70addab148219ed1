"""How each kind of backend reads the operands of a broadcast."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, Source

Verdict = Literal["right", "leading-ones", "wrong", "undecided"]
Shapes = Sequence[Shape | None]


def _is_unsure(size: Dim) -> bool:
    """Whether a size may be 1 on every input. A named size is never assumed to be."""
    return not isinstance(size, int) and (size.source is Source.UNKNOWN or size.high <= 1)


def _is_single(shape: Shape | None) -> bool:
    return shape is not None and shape.count(1) == len(shape)


def padded(operand: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(operand)) + operand


def stretched_axes(operand: Shape, result: Shape) -> list[int]:
    """The axes of the result along which an operand is proven to repeat."""
    sizes = padded(operand, len(result))
    return [
        axis for axis, size in enumerate(result) if sizes[axis] == 1 and size != 1 and not _is_unsure(size)
    ]


def read_by_modulo(operand: Shape | None, result: Shape | None) -> Verdict:
    """By a kernel that runs `out[i] = a[i % len(a)] op b[i % len(b)]`."""
    if _is_single(operand) or (operand is not None and operand == result):
        return "right"
    if operand is None or result is None or len(operand) > len(result):
        return "undecided"
    if 0 in result:
        return "right"
    verdict: Verdict = "right"
    varies = may_vary = False
    for size, full in zip(operand, result[len(result) - len(operand) :], strict=True):
        stretches = size == 1 and full != 1 and not _is_unsure(full)
        if varies and stretches:
            return "wrong"
        if may_vary and _may_stretch(size, full):
            verdict = "undecided"
        elif stretches and verdict == "right":
            verdict = "leading-ones"
        may_vary = may_vary or size != 1
        varies = varies or (size != 1 and not _is_unsure(size) and dims.high(size) > 1)
    return verdict


def _may_stretch(size: Dim, full: Dim) -> bool:
    return size != full and (size == 1 or _is_unsure(size))


def _read_whole(operand: Shape | None, result: Shape | None) -> Verdict:
    """By a kernel that takes the operand to have as many elements as the result."""
    if operand is None or result is None or len(operand) > len(result):
        return "undecided"
    if 0 in result:
        return "right"
    if stretched_axes(operand, result):
        return "wrong"
    return "undecided" if any(map(_may_stretch, padded(operand, len(result)), result)) else "right"


def _by_numpy(operands: Shapes, result: Shape | None) -> list[Verdict]:
    return ["right"] * len(operands)


def _by_one_side(operands: Shapes, result: Shape | None) -> list[Verdict]:
    """One whole operand is enough, and all are to blame where there is none."""
    verdicts = {_read_whole(operand, result) for operand in operands}
    if "right" in verdicts or sum(not _is_single(operand) for operand in operands) < 2:
        return _by_numpy(operands, result)
    return ["undecided" if "undecided" in verdicts else "wrong"] * len(operands)


def _by_modulo(operands: Shapes, result: Shape | None) -> list[Verdict]:
    return [read_by_modulo(operand, result) for operand in operands]


def _by_equal_shapes(operands: Shapes, result: Shape | None) -> list[Verdict]:
    return [
        "wrong"
        if operand is not None and result and len(operand) < len(result)
        else _read_whole(operand, result)
        for operand in operands
    ]


class BroadcastKind(NamedTuple):
    read: Callable[
        [Shapes, Shape | None], list[Verdict]
    ]  # from the operands and the result, one for each operand
    complaint: str  # follows the target's name in a finding


# By `Target.broadcast`.
BROADCASTS = {
    "numpy": BroadcastKind(_by_numpy, ""),
    "one-sided": BroadcastKind(_by_one_side, "needs one operand of the result's shape"),
    "modulo": BroadcastKind(_by_modulo, "has a modulo kernel, which misreads this broadcast"),
    "none": BroadcastKind(_by_equal_shapes, "does not broadcast"),
}


def outer_size(operands: Shapes, result: Shape | None) -> Dim | None:
    """The N, where this is an `[N,1]` against an `[N]`."""
    if len(operands) != 2 or result is None or 0 in result:
        return None
    a, b = operands
    if a is None or b is None or len(a) == len(b) or _is_single(a) or _is_single(b):
        return None
    first, second = ({result[axis] for axis in stretched_axes(shape, result)} for shape in (a, b))
    return next((size for size in result if size in first and size in second), None)
