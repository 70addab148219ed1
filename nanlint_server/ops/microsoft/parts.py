"""A fused op is a few standard ops in a row, so their entries say what is known of it."""

from collections.abc import Sequence

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.fact import ABSENT, Fact, fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, merged
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes
from nanlint_server.ops.common.bounds import bounds_of
from nanlint_server.ops.common.flows import undecided
from nanlint_server.ops.events import Refused
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import ResolvedOp

# The last opset whose pools leave open whether a window may start in the padding, as onnxruntime's own do.
_OPSET = 21


class Part(OpContext):
    """One standard op inside a fused one. Messages name the operands of the whole that are in `slots`."""

    def __init__(
        self,
        whole: OpContext,
        name: str,
        operands: Sequence[Fact],
        attributes: Attributes = NO_ATTRIBUTES,
        slots: Sequence[int] = (),
        opset: int = _OPSET,
    ) -> None:
        operation = whole.operation._replace(
            op=name,
            domain="",
            attributes=attributes,
            operands=len(operands),
            omitted=tuple(index for index, operand in enumerate(operands) if operand is ABSENT),
            results=(True,),
            same_operands=False,
            lowered_from=whole.spelling,
        )
        ResolvedOp.__init__(self, operation, {"": opset})
        self.operands, self.environment, self.names = tuple(operands), whole.environment, whole.names
        self.dtypes, self.containers, self.events, self.cost = whole.dtypes[:1], {}, [], 0
        self._whole, self._slots = whole, slots or range(len(operands))

    def quoted(self, index: int) -> str:
        return self._whole.quoted(self._slots[index])

    def shaped(self, index: int) -> str:
        return self._whole.shaped(self._slots[index])

    def mismatch(self, message: str, operand: int | None = None, hint: str = "") -> Refused:
        return self._whole.mismatch(message, None if operand is None else self._slots[operand], hint)

    def shape(self) -> PartialShape:
        found = self.entry.shape(self) if self.entry.shape else None
        return found[0] if isinstance(found, list) else found

    def bounds(self) -> Bounds:
        return bounds_of(self, 0)

    def taints(self, shape: Shape | None) -> list[Taint]:
        """Those of its result, which has this shape."""
        if not self.is_spoiled:
            return []
        return merged(self.entry.flow(self, 0, shape)) if self.entry.flow else undecided(self)

    def result(self, shape: Shape | None) -> Fact:
        return fact(self.dtypes[0], shape, bounds=self.bounds(), taints=tuple(self.taints(shape)))


def part_on(op: OpContext, name: str, *slots: int) -> Part:
    """The standard op on some of the fused op's own operands, with its attributes."""
    return Part(op, name, [op[slot] for slot in slots], op.attributes, slots)


def shape_by(op: OpContext, name: str, *slots: int) -> PartialShape:
    """The shape that a standard op gives. With `channels_last`, the channels are moved for it and back."""
    return (
        shape_channels_last(op, name, *slots)
        if op.get("channels_last")
        else part_on(op, name, *slots).shape()
    )


def shape_channels_last(op: OpContext, name: str, *slots: int) -> PartialShape:
    data = op.ranked(slots[0], 3)
    moved = fact(op[slots[0]].dtype, data and (data[0], data[-1], *data[1:-1]))
    found = Part(op, name, [moved, *(op[slot] for slot in slots[1:])], op.attributes, slots).shape()
    return found and (found[0], *found[2:], found[1])
