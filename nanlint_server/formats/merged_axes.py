"""The ONNX nodes that run an op at a lower rank, for a fix and for the `legalize` transform."""

from collections.abc import Callable
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Node
from nanlint_server.ir.repairs import MERGED_RESULT, Extent, MergeAxes, Reshaping

_INTEGER_CONSTANTS = 9
# Before this opset a 0 in a Reshape's shape always stands for the operand's size there.
_ALLOW_ZERO = 14


class NodesAround(NamedTuple):
    before: list[Node]
    names: dict[str, str]  # the new names of the op's operands and of its result
    after: list[Node]


def merging_nodes(
    node: Node, repair: MergeAxes, opset: int, fresh: Callable[[str], str]
) -> NodesAround | None:
    if not can_merge(repair, opset):
        return None
    (result,) = node.outputs
    merged = fresh(f"{result}_merged")
    writer, names = _ShapeWriter({**dict(enumerate(node.inputs)), MERGED_RESULT: merged}, opset, fresh), {}
    for name, steps in zip(node.inputs, repair.operands, strict=True):
        if steps and name not in names:
            names[name] = name
            for step in steps:
                names[name] = writer.reshaped(names[name], step, fresh(f"{name}_merged"))
    before, writer.nodes = writer.nodes, []
    writer.reshaped(merged, repair.result, result)
    return NodesAround(before, {**names, result: merged}, writer.nodes)


def can_merge(repair: MergeAxes, opset: int) -> bool:
    return opset >= (_ALLOW_ZERO if repair.may_be_empty else _INTEGER_CONSTANTS)


def needs_elements(repair: MergeAxes, opset: int) -> bool:
    """Whether the new nodes could fail where an input is empty."""
    steps = (*(step for own in repair.operands for step in own), repair.result)
    return opset < _ALLOW_ZERO and any(not step.stretches and _as_constant(step) is None for step in steps)


class _ShapeWriter:
    def __init__(self, values: dict[int, str], opset: int, fresh: Callable[[str], str]) -> None:
        self.values, self.opset, self.fresh = values, opset, fresh
        self.nodes: list[Node] = []
        self._written: dict[object, str] = {}

    def reshaped(self, source: str, step: Reshaping, name: str) -> str:
        wish = f"{name}_shape"
        if step.stretches:
            repeats = tuple(
                Extent() if new == old else new for old, new in zip(step.old, step.new, strict=True)
            )
            self.nodes.append(Node("Expand", (source, self._computed(wish, repeats)), (name,)))
            return name
        listed = _as_constant(step)
        shape = self._computed(wish, step.new) if listed is None else self._constant(wish, listed)
        attributes = (
            Attributes.of(allowzero=1) if listed is None and self.opset >= _ALLOW_ZERO else NO_ATTRIBUTES
        )
        self.nodes.append(Node("Reshape", (source, shape), (name,), attributes))
        return name

    def _node(self, wish: str, op: str, *inputs: str, attributes: Attributes = NO_ATTRIBUTES) -> str:
        self.nodes.append(Node(op, inputs, (self.fresh(wish),), attributes))
        return self.nodes[-1].value

    def _constant(self, wish: str, numbers: list[int]) -> str:
        return self._node(wish, "Constant", attributes=Attributes.of(value=np.array(numbers, np.int64)))

    def _computed(self, wish: str, sizes: tuple[Extent, ...]) -> str:
        parts = []
        for is_dynamic, run in groupby(sizes, lambda size: bool(size.axes)):
            if is_dynamic:
                parts += [self._size(f"{wish}_size", size) for size in run]
            else:
                parts.append(self._constant(f"{wish}_fixed", [size.number for size in run]))
        return (
            parts[0]
            if len(parts) == 1
            else self._node(wish, "Concat", *parts, attributes=Attributes.of(axis=0))
        )

    def _size(self, wish: str, size: Extent) -> str:
        if size not in self._written:
            factors = [self._axis(*axis) for axis in size.axes]
            if size.number != 1:
                factors.append(self._constant(f"{wish}_fixed", [size.number]))
            self._written[size] = reduce(lambda a, b: self._node(wish, "Mul", a, b), factors)
        return self._written[size]

    def _axis(self, slot: int, axis: int) -> str:
        value = self.values[slot]
        if value not in self._written:
            self._written[value] = self._node(f"{value}_sizes", "Shape", value)
        if (value, axis) not in self._written:
            index = self._constant(f"{value}_axis{axis}", [axis])
            self._written[value, axis] = self._node(
                f"{value}_size{axis}", "Gather", self._written[value], index
            )
        return self._written[value, axis]


def _as_constant(step: Reshaping) -> list[int] | None:
    """A 0 copies a size that stays in its place, and a -1 is worked out from the rest.

    They are never mixed, since the -1 has no one value once a copied size is 0.
    """
    dynamic = [axis for axis, size in enumerate(step.new) if size.axes]
    if any(size.number == 0 for size in step.new):
        return None
    if all(step.old[axis : axis + 1] == step.new[axis : axis + 1] for axis in dynamic):
        return [0 if size.axes else size.number for size in step.new]
    return [-1 if size.axes else size.number for size in step.new] if len(dynamic) == 1 else None
