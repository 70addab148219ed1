"""Checks of operands and attributes, for shape rules. Each raises Refused, or says nothing."""

from collections.abc import Sequence

import numpy as np

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, differ
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.events import Refusal, Refused
from nanlint_server.ops.op_context import OpContext


def may_have_shape(shape: Shape | None, wanted: Sequence[Dim | None]) -> bool:
    return shape is None or (len(shape) == len(wanted) and not any(map(differ, shape, wanted)))


def check_shape(op: OpContext, slot: int, meaning: str, *allowed: Sequence[Dim | None]) -> None:
    """Refuses an operand that can have none of these shapes. A size of None may be anything.

    `meaning` names the axes or says what the operand holds, as in "batch, length".
    """
    if not any(may_have_shape(op[slot].shape, wanted) for wanted in allowed):
        listed = " or ".join(dict.fromkeys(map(dims.shape_text, allowed)))
        raise op.mismatch(f"{op.shaped(slot)} needs the shape {listed} here ({meaning})", slot)


def may_be_single(shape: Shape | None) -> bool:
    return not any(differ(size, 1) for size in shape or ())


def check_single(op: OpContext, slot: int, noun: str) -> None:
    if not may_be_single(op[slot].shape):
        raise op.mismatch(f"the {noun} {op.shaped(slot)} must hold exactly one element", slot)


def check_divides(op: OpContext, slot: int, size: Dim | None, count: int, what: str, into: str) -> None:
    """As in "the 3 filters of `w` do not divide into 2 groups". `count` is at least 1."""
    if isinstance(size, int) and size % count:
        raise op.mismatch(f"the {size} {what} of {op.shaped(slot)} do not divide into {count} {into}", slot)


def positive(op: OpContext, attribute: str) -> int:
    """An attribute that this node cannot do without, and that counts something."""
    count: int | None = op.get(attribute)
    if count is None:
        raise Refused(Refusal("bad-attribute", f"`{op.spelling}` needs the attribute `{attribute}` here"))
    if count < 1:
        raise op.bad_attribute(attribute, f"`{attribute}` must be at least 1")
    return count


def not_a_choice(op: OpContext, attribute: str, word: str, choices: Sequence[str]) -> Refusal:
    hint = "it is one of " + ", ".join(f"`{choice}`" for choice in choices if choice)
    message = f"`{attribute}` of `{op.spelling}` cannot be `{word[:60]}`"
    return Refusal("bad-attribute", message, attribute=attribute, hint=hint)


def check_choice(op: OpContext, attribute: str, choices: Sequence[str]) -> None:
    """For a string attribute that only some nodes read. `Entry.choices` is for those that all do."""
    if (word := op.get(attribute)) not in choices:
        raise Refused(not_a_choice(op, attribute, word, choices))


def known_elements(op: OpContext, slot: int) -> Array | None:
    """A constant's elements, in an array that broadcasts to it, if it surely has any."""
    return None if op[slot].may_be_empty else op[slot].elements


def outside(numbers: Array | None, low: float, high: float) -> int | None:
    """One of these whole numbers that is not from `low` to `high`, if there is one."""
    if numbers is None or not numbers.size:
        return None
    ends = [numbers.item()] if numbers.size == 1 else [numbers.max(), numbers.min()]
    return next((end for end in map(int, ends) if not low <= end <= high), None)


def check_up_to(op: OpContext, slot: int, most: Dim | None, noun: str, reason: str) -> None:
    """Refuses a constant that holds a number below 0 or above `most`."""
    high = np.inf if most is None else dims.high(most)
    if (number := outside(known_elements(op, slot), 0, high)) is not None:
        fits = "it cannot be negative" if number < 0 else f"{reason} allows at most {most}"
        raise op.mismatch(f"{op.quoted(slot)} holds the {noun} {number}, but {fits}", slot)
