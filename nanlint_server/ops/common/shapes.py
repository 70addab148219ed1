"""What shape rules share. A rule refuses only what is wrong at every size of the named dims."""

from nanlint_server.facts.shapes import PartialShape, joint_shape
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ops.events import Refused
from nanlint_server.ops.op_context import OpContext


def same_shape(op: OpContext) -> PartialShape:
    return op[0].shape


def broadcast_shape(op: OpContext) -> PartialShape:
    shapes = [fact.shape for fact in op.operands if fact.shape is not None]
    joint = joint_shape(shapes) if shapes else None
    if shapes and joint is None:
        known = [(index, fact.shape) for index, fact in enumerate(op.operands) if fact.shape is not None]
        pairs = ((i, j) for j, b in known for i, a in known if i < j and joint_shape([a, b]) is None)
        raise _no_broadcast(op, *next(pairs, (known[0][0], known[-1][0])))
    return joint if len(shapes) == len(op.operands) else None


def _no_broadcast(op: OpContext, first: int, second: int) -> Refused:
    pairs = zip(reversed(op[first].shape or ()), reversed(op[second].shape or ()), strict=False)
    message = f"{op.shaped(first)} and {op.shaped(second)} do not broadcast"
    for axis, (a, b) in enumerate(pairs, 1):
        if dims.broadcast(a, b) is None:
            message += f": axis -{axis} has sizes {a} and {b}"
            break
    return op.mismatch(message, second, "shapes line up from the last axis; sizes must be equal, or 1")


def sizes_of(op: OpContext, index: int, attribute: str = "") -> list[Dim | None] | None:
    """An operand that lists sizes, none of them negative."""
    sizes = op.items(index, attribute)
    if sizes and any(isinstance(size, int) and size < 0 for size in sizes):
        raise op.mismatch(
            f"{dims.shape_text(sizes)} holds a negative size", index if op[index].dtype else None
        )
    return sizes


def set_dtype(op: OpContext, attribute: str, default: int = dtypes.UNDEFINED, index: int = 0) -> None:
    """Takes a result's type from an attribute, or `default` where that is left out or 0."""
    code = op.get(attribute) or default
    if isinstance(code, str):
        code = dtypes.BY_NAME.get(code.lower(), -1)
    if not 0 <= code < len(dtypes.NAMES) or (attribute == "to" and not code):
        raise op.bad_attribute(attribute, f"`{op.get(attribute)}` is not the number of an element type")
    if index < len(op.dtypes):
        op.dtypes[index] = code


def spatial_axes(op: OpContext) -> tuple[int, ...]:
    return tuple(range(2, len(op[0].shape or ())))


def size_along(op: OpContext, slot: int, axis: int) -> Dim | None:
    """The size of one of an operand's axes, or None if that is not known or it has no such axis."""
    shape = op[slot].shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None
