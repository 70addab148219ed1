"""Which inputs are padding masks, and values for them."""

import re
from typing import NamedTuple

import numpy as np

from nanlint_server.engines.consumers import Consumer
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Value
from nanlint_server.ir.types import Type
from nanlint_server.ops.entry import Role

_MASK = re.compile("mask", re.IGNORECASE)
_PADDING = re.compile("pad", re.IGNORECASE)


class Padding(NamedTuple):
    """A mask that is padded on the right, as tokenizers make it and as fused attention assumes."""

    axis: int  # of the tokens
    has_full_row: bool  # where there are several rows
    least: int = 1  # the tokens that are never padding

    def drawn(self, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
        """True for the real tokens. Each entry of the batch has one length, for all its heads and queries."""
        if not shape:
            return np.ones((), bool)
        size, rows = shape[self.axis], shape[0] if self.axis else 1
        # At least half is real, so that a short input still has tokens to attend to.
        least = min(max(self.least, (size + 1) // 2), size)
        lengths = generator.integers(least, max(size, least + 1), rows)
        if self.has_full_row and rows > 1:
            lengths[0] = size
        places = np.arange(size).reshape(size, *[1] * (len(shape) - 1 - self.axis))
        return np.broadcast_to(places < lengths.reshape(rows, *[1] * (len(shape) - 1)), shape)


def is_named_mask(name: str) -> bool:
    return bool(_MASK.search(name))


def padding_of(value: Value, shape: tuple[int, ...], uses: list[Consumer]) -> Padding | None:
    """How an input of two values is padded, or None if it is no mask."""
    declared = (value.type or Type()).unwrapped()[0]
    axis = max(len(shape) - 1, 0)
    # Axes of 1 behind the tokens' are there to broadcast over features.
    while axis > 1 and declared.dims and declared.dims[axis] == 1:
        axis -= 1
    if not is_named_mask(value.public_name) and not any(Role.KEY_MASK in use.role for use in uses):
        # Zeros and ones in a wider type are mostly a mask, and so are booleans that are counted or pooled.
        is_likely = declared.dtype != dtypes.BOOL or any(use.entry.axes for use in uses)
        if not (is_likely and axis and shape[axis] > 1):
            return None
    # Where true may mean "hidden", as in PyTorch's `key_padding_mask`, a full row would leave no token.
    selects = any(use.slot == 0 and Role.CHOSEN in use.entry.role(1) for use in uses)
    return Padding(axis, not selects and not _PADDING.search(value.public_name))


def scattered(shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """Booleans in no order, with both values among them. No row of several is all false."""
    flags = np.asarray(generator.random(shape) < 0.7)
    if flags.ndim and flags.size:
        if shape[-1] > 1:
            flags[..., 0] = True
        flags.flat[-1] = False
        flags.flat[0] = True
    return flags
