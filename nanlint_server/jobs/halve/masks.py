"""Finds the literals that only serve to mask scores, and gives them a value with room in a half type."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.bounds import magnitude
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model
from nanlint_server.ir.types import Tensor
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.jobs.halve.tidying import with_literals
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import MaskedRow, hazard_in

# A number this large beside scores is taken to be a mask.
MASK_FLOOR = 5000.0
# In float16, scores of up to 20,000 either way are hidden by it, and can be added to it.
MASK_VALUES = {dtypes.FLOAT16: 40960.0, dtypes.BFLOAT16: 2.0**100}
# A score this far below the largest of its row gets a share of less than 2^-46.
_HIDDEN = 32
_NEXT_TO_NOTHING = 1e-60


class Mask(NamedTuple):
    name: str  # of the literal
    carriers: set[str]  # the values that hold its large elements
    softmaxes: dict[FloatOp, float]  # those that it reaches, and the least factor on the way there


def masks_of(flow: Dataflow, dtype: int) -> list[Mask]:
    """Those that are too large for the half type to add scores to."""
    literals = [*flow.constants, *(op.name for op in flow.ops if op.entry.literal and op.results)]
    large = (name for name in literals if magnitude(flow.fact(name).bounds) > MASK_VALUES[dtype])
    traced = (_traced(flow, name) for name in large if not flow.fact(name).bounds.nan)
    return [mask for mask in traced if mask and not _is_graded(flow.constants.get(mask.name), dtype)]


def _is_graded(tensor: Tensor | None, dtype: int) -> bool:
    """Whether it has elements between a score's size and a mask's, as a table of biases does."""
    array = tensor.array() if tensor else None
    return array is not None and bool(((abs(array) >= MASK_FLOOR) & (abs(array) < MASK_VALUES[dtype])).any())


def _traced(flow: Dataflow, literal: str) -> Mask | None:
    """None if its size matters to anything but a softmax."""
    factors, softmaxes = {literal: 1.0}, dict[FloatOp, float]()
    for op in flow.ops:
        for slot, name in op.operands.items():
            if name not in factors or _only_tests(op, slot):
                continue
            row = hazard_in(op.entry, MaskedRow)
            # The logarithm of a softmax still holds the mask.
            if row and row.operand == slot and (not op.entry.axes or flow.fact(op.name).bounds.low >= 0):
                softmaxes[op] = min(factors[name], softmaxes.get(op, np.inf))
            elif (factor := _factor(op, slot) * factors[name]) and op.results:
                factors |= {each: min(factor, factors.get(each, np.inf)) for each in op.results}
            else:
                return None
    is_mask = softmaxes and flow.returned.isdisjoint(factors)
    return Mask(literal, set(factors), softmaxes) if is_mask else None


def _only_tests(op: FloatOp, slot: int) -> bool:
    """Whether the op answers alike for any large number."""
    if op.entry.casts:
        return op.context.dtypes[0] == dtypes.BOOL
    others = (known for index, known in enumerate(op.context.operands) if index != slot)
    return op.entry.compares and all(magnitude(known.bounds) < MASK_FLOOR for known in others)


def _factor(op: FloatOp, slot: int) -> float:
    """How an op scales a mask that passes through it, or 0 if it does anything else."""
    entry, role = op.entry, op.entry.role(slot)
    if entry.move or (entry.elementwise and role & (Role.TERM | Role.COPIED | Role.FLOOR | Role.CEILING)):
        return 1.0
    if not (entry.elementwise and Role.FACTOR in role) or op.context.same_operands:
        return 0.0
    if len(op.context.operands) == 1:
        return 1.0
    low, high, _ = op.context[1 - slot].bounds
    if low == high:
        return abs(low) if entry.multiplies or not low else 1 / abs(low)
    if not entry.multiplies:
        return 0.0
    # Flags are taken to be 0 or 1. Without a range they may be anything, and leave no mask any room.
    return 1.0 if max(-low, high) <= 1 else _NEXT_TO_NOTHING * op.context[slot].is_constant


def with_finite_masks(model: Model, names: Collection[str], value: float) -> Model:
    return with_literals(model, names, lambda elements: np.clip(elements, -value, value))


def without_masks(model: Model, masks: list[Mask]) -> Model:
    names = {mask.name for mask in masks}
    return with_literals(model, names, lambda elements: np.where(abs(elements) < MASK_FLOOR, elements, 0))


def has_room(
    mask: Mask,
    dtype: int,
    hiding_rows: Collection[str],
    masked: Callable[[str], Envelope],
    unmasked: Callable[[str], Envelope],
) -> bool:
    """Whether the mask only lowers scores, and the smaller value is proven to hide every one.

    `masked` bounds a value as it is, and `unmasked` as it would be without any mask.
    In a row that is masked throughout, float32 rounds all scores to the mask. A smaller one would not.
    """
    for op, factor in mask.softmaxes.items():
        row = hazard_in(op.entry, MaskedRow)
        assert row
        low, high, _ = unmasked(op.operands[row.operand]).bounds
        inside = 0 if op.entry.axes else unmasked(op.name).inner or np.inf
        if op.name in hiding_rows or high - low + 2 * inside + _HIDDEN > MASK_VALUES[dtype] * factor:
            return False
        if masked(op.operands[row.operand]).bounds.high > high + MASK_FLOOR:
            return False
    return True
