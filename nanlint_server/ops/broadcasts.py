"""How a kernel that runs `out[i] = a[i % len(a)] op b[i % len(b)]` reads a broadcast operand."""

from typing import Literal

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, Source

Verdict = Literal["right", "leading-ones", "wrong", "undecided"]


def _is_unsure(size: Dim) -> bool:
    """Whether a size may be 1 on every input. A named size is never assumed to be."""
    return not isinstance(size, int) and (size.source is Source.UNKNOWN or size.high <= 1)


def stretched_axes(operand: Shape, result: Shape) -> list[int]:
    """The axes of the result along which an operand is proven to repeat."""
    padded = (1,) * (len(result) - len(operand)) + operand
    return [
        axis for axis, size in enumerate(result) if padded[axis] == 1 and size != 1 and not _is_unsure(size)
    ]


def read_by_modulo(operand: Shape | None, result: Shape | None) -> Verdict:
    if operand is not None and all(size == 1 for size in operand):
        return "right"
    if operand is None or result is None or len(operand) > len(result):
        return "undecided"
    if 0 in result:
        return "right"
    verdict: Verdict = "right"
    varies = may_vary = False
    for size, full in zip(operand, result[len(result) - len(operand) :], strict=True):
        stretches = size == 1 and full != 1 and not _is_unsure(full)
        may_stretch = size != full and (size == 1 or _is_unsure(size))
        if varies and stretches:
            return "wrong"
        if may_vary and may_stretch:
            verdict = "undecided"
        elif stretches and verdict == "right":
            verdict = "leading-ones"
        may_vary = may_vary or size != 1
        varies = varies or (size != 1 and not _is_unsure(size) and dims.high(size) > 1)
    return verdict
