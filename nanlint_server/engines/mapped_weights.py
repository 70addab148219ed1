"""What the NumPy engines do with weights that view a file, so that only those in use take memory."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import aligned, map_behind, release

# A binary holds no more. Past it, an op makes its own copy each time.
_COPIED_BYTES = 2**31


@dataclass
class _AlignedCopy:
    view: Array  # while it lives, no other array can have its address
    copy: Array


# A probe has several engines over the same weights.
_copies: WeakValueDictionary[object, _AlignedCopy] = WeakValueDictionary()


class WeightsInUse:
    """The weights that ops have read and may read again: in a loop's next round, or in the next run."""

    def __init__(self) -> None:
        self._views: dict[object, Array] = {}
        self._copies: dict[object, _AlignedCopy] = {}
        self._room = _COPIED_BYTES

    def add(self, operands: list[Any]) -> None:
        for operand in operands:
            if map_behind(operand):
                self._views[_place(operand)] = operand

    def for_sums(self, operand: Any) -> Any:
        """The operand, or a lasting aligned copy of it. Copying takes longer than a product with few rows."""
        if not isinstance(operand, np.ndarray) or operand.flags.aligned or dtypes.is_half(operand):
            return operand
        place = _place(operand)
        if place not in self._copies:
            if operand.nbytes > self._room:
                return operand
            self._room -= operand.nbytes
            made = _copies.get(place) or _AlignedCopy(operand, aligned(operand))
            made.copy.flags.writeable = False
            self._copies[place] = _copies[place] = made
        return self._copies[place].copy

    def release(self) -> None:
        for view in self._views.values():
            release(view)
        self._views, self._copies, self._room = {}, {}, _COPIED_BYTES


def _place(array: Array) -> object:
    return array.ctypes.data, array.shape, array.strides, array.dtype
