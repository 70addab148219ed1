"""How a kernel that runs `out[i] = a[i % len(a)] op b[i % len(b)]` reads a broadcast operand."""

from collections.abc import Sequence
from typing import Literal

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, Source
from nanlint_server.ops.events import Stretch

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
    if operand is not None and (operand == result or operand.count(1) == len(operand)):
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


def _outer_size(a: Shape, b: Shape, result: Shape) -> Dim | None:
    if len(a) == len(b) or not all(any(size != 1 for size in shape) for shape in (a, b)):
        return None
    first, second = ({result[axis] for axis in stretched_axes(shape, result)} for shape in (a, b))
    return next((size for size in result if size in first and size in second), None)


def stretch_of(operands: Sequence[Shape | None], result: Shape | None) -> list[Stretch]:
    """An event, unless every operand is read correctly and has no leading 1s to point out."""
    verdicts = tuple(read_by_modulo(operand, result) for operand in operands)
    worst = next((verdict for verdict in ("wrong", "undecided", "leading-ones") if verdict in verdicts), None)
    if worst is None or len(operands) < 2:
        return []
    paired = worst == "wrong" and len(operands) == 2
    return [
        Stretch(
            verdicts,
            worst,
            _outer_size(operands[0] or (), operands[1] or (), result or ()) if paired else None,
        )
    ]
