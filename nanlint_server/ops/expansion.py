"""Writes one op out in primitive ops. A half-precision op is computed in float32 and rounded once."""

from collections.abc import Sequence

from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.resolved import entry_of, resolve
from nanlint_server.ops.writer import NodeWriter, copy_node

# The opset that gave Reshape `allowzero`.
_ALLOWS_ZERO = 14
_TO_THE_END = 2**31 - 1


class Expansion:
    """An op that is being written out. Its `operands` are float32 or float64."""

    def __init__(self, node: Node, facts: list[Fact], writer: NodeWriter) -> None:
        self.source, self.writer = resolve(node, writer.opsets), writer
        self.op, self.get = writer.op, self.source.get
        self.dtype = dtypes.DOUBLE if facts[0].dtype == dtypes.DOUBLE else dtypes.FLOAT
        self.rank = None if facts[0].shape is None else len(facts[0].shape)
        self.operands = [
            name if fact.dtype == self.dtype else writer.cast(name, self.dtype)
            for name, fact in zip(node.inputs, facts, strict=True)
            if name
        ]

    def number(self, value: float) -> str:
        return self.writer.constant(value, self.dtype)

    def add(self, a: str, b: str) -> str:
        return self.op("Add", a, b)

    def subtract(self, a: str, b: str) -> str:
        return self.op("Sub", a, b)

    def multiply(self, a: str, b: str) -> str:
        return self.writer.multiply(a, b)

    def divide(self, a: str, b: str) -> str:
        return self.op("Div", a, b)

    def root(self, x: str) -> str:
        return self.op("Sqrt", x)

    def reduce(self, op: str, x: str, axes: Sequence[int]) -> str:
        """`x` has the first operand's rank if an axis is negative."""
        # onnxruntime does not reduce an empty tensor along a negative axis.
        return self.writer.reduce(
            op, x, [axis % self.rank if axis < 0 and self.rank else axis for axis in axes]
        )

    def mean(self, x: str, axes: Sequence[int]) -> str:
        return self.reduce("ReduceMean", x, axes)

    def sizes(self, x: str, start: int, end: int = _TO_THE_END) -> str:
        """These sizes of `x`, as a vector."""
        return self.op("Slice", self.writer.shape_of(x), *map(self.writer.constant, ([start], [end])))

    def joined(self, *vectors: str) -> str:
        return self.op("Concat", *vectors, axis=0)

    def reshaped(self, x: str, shape: str) -> str:
        """Also where a size is 0, which Reshape would take to mean the operand's own size."""
        if self.writer.version >= _ALLOWS_ZERO:
            return self.op("Reshape", x, shape, allowzero=1)
        zeros = self.subtract(shape, shape)
        filled = self.add(shape, self.writer.cast(self.op("Equal", shape, zeros), dtypes.INT64))
        # The new first axis has size 1, or 0 if `x` is empty. Either way its sum has the filled shape.
        stacked = self.op("Reshape", x, self.joined(self.writer.constant([-1]), filled))
        return self.op("Slice", self.writer.reduce("ReduceSum", stacked, [0], keepdims=0), zeros, shape)

    def like_input(self, x: str) -> str:
        return self.reshaped(x, self.writer.shape_of(self.operands[0]))

    def per_channel(self, vector: str) -> str:
        """The vector in a shape that broadcasts along axis 1 of the first operand."""
        if self.rank is not None:
            return self.op("Reshape", vector, self.writer.constant([-1] + [1] * (self.rank - 2)))
        behind = self.sizes(self.operands[0], 2)
        ones = self.writer.cast(self.op("Equal", behind, behind), dtypes.INT64)
        return self.op("Reshape", vector, self.joined(self.writer.constant([-1]), ones))


def expand(node: Node, facts: list[Fact], writer: NodeWriter) -> bool:
    """Writes the nodes that take this one's place. False if it has to stay."""
    formula = entry_of(node, writer.opsets).expansion
    if formula is None:
        return False
    expansion = Expansion(node, facts, writer)
    results, schema = formula(expansion), expansion.source.schema
    assert schema is not None
    like = next((i for i, operand in enumerate(schema.inputs) if operand.type == schema.outputs[0].type), 0)
    for slot, (result, name) in enumerate(zip(results, node.outputs, strict=False)):
        wanted = expansion.get("stash_type", dtypes.FLOAT) if slot else facts[like].dtype
        if name and wanted != expansion.dtype:
            writer.cast(result, wanted, into=name)
        elif name and writer.nodes[-1].outputs == (result,):
            writer.nodes[-1] = writer.nodes[-1].replace(outputs=(name,))
        elif name:
            writer.nodes.append(copy_node(result, name))
    return bool(results)
