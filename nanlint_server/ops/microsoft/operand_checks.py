"""What onnxruntime's kernels ask of their gains, biases, scales and zero points."""

from collections.abc import Sequence

from nanlint_server.facts.shapes import differ
from nanlint_server.ir.dims import Dim, shape_text
from nanlint_server.ops.op_context import OpContext

# The shapes of one number.
SINGLE: tuple[tuple[int, ...], ...] = ((), (1,))


def check_shape(op: OpContext, slot: int, holds: str, *allowed: Sequence[Dim | None]) -> None:
    """Refuses an operand that can have none of these shapes. `holds` says what it is for."""
    shape = op[slot].shape
    if shape is not None and all(
        len(shape) != len(each) or any(map(differ, shape, each)) for each in allowed
    ):
        wanted = " or ".join(dict.fromkeys(map(shape_text, allowed)))
        raise op.mismatch(f"{op.shaped(slot)} must have the shape {wanted}, to hold {holds}", slot)


def check_single(op: OpContext, *slots: int) -> None:
    for slot in slots:
        check_shape(op, slot, "one number for the whole tensor", *SINGLE)


def check_per_channel(op: OpContext, channels: Dim | None, *slots: int) -> None:
    for slot in slots:
        check_shape(op, slot, "one number, or one for each channel", *SINGLE, (channels,))


def check_block_size(op: OpContext) -> None:
    size = op.get("block_size")
    if size < 16 or size.bit_count() != 1:
        raise op.bad_attribute("block_size", f"`block_size` must be a power of 2 from 16 up, not {size}")


def size_along(op: OpContext, slot: int, axis: int) -> Dim | None:
    """The size of one of an operand's axes, or None if that is not known or it has no such axis."""
    shape = op[slot].shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None
