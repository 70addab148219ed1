"""Finds a slice of an output that has become constant. Beside larger numbers, a cosine does not notice."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nanlint_server.engines.base import is_float
from nanlint_server.facts.constants import comparable
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.parity.tolerances import PRESETS, Tolerance
from nanlint_server.ops.kernels import part_of

_FEWEST_ELEMENTS = 4
# Rounding alone can part values by this share of their size.
_ROUNDING = 2.0**-17


def collapsed_slice(a: Any, b: Any, fixed: Iterable[int], tolerance: Tolerance) -> str:
    """Says which slice along a fixed axis varies on one side and is constant on the other, if one does."""
    if not (is_float(a) and is_float(b) and a.shape == b.shape and a.size):
        return ""
    floor = max(tolerance.max_abs or 0, PRESETS["strict"].max_abs or 0)
    x, y = comparable(a), comparable(b)
    for axis in (None, *fixed):
        first, second = (side[None] if axis is None else np.moveaxis(side, axis, 0) for side in (x, y))
        # Among many short slices, some are constant by chance once they are rounded.
        if first[0].size < max(_FEWEST_ELEMENTS, np.log2(len(first))):
            continue
        for varied, flat, side in ((first, second, "second"), (second, first, "first")):
            for index in _constant(flat):
                values = part_of(varied, index)
                if _varies(values, floor):
                    return (
                        f"{_slice_text(axis, index, a.ndim)} has collapsed to {flat[index].flat[0] + 0:.6g} "
                        f"on the {side} side, and runs from {values.min():.6g} to {values.max():.6g} "
                        "on the other"
                    )
    return ""


def _constant(slices: Array) -> list[int]:
    rest = tuple(range(1, slices.ndim))
    return [int(index) for index in np.flatnonzero(slices.max(rest) == slices.min(rest))]


def _varies(values: Array, floor: float) -> bool:
    """One stray element is not enough: a lone value just above 0 may fall on either side of a Relu."""
    with np.errstate(all="ignore"):
        middle = float(np.median(values))
        apart = abs(values - middle)
        return bool(np.count_nonzero(apart > max(floor, _ROUNDING * abs(middle))) > 1)


def _slice_text(axis: int | None, index: int, rank: int) -> str:
    if axis is None:
        return "every element"
    return f"the slice [{','.join(str(index) if each == axis else ':' for each in range(rank))}]"
