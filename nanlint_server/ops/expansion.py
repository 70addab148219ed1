"""Writes one op out in primitive ops. A half-precision op is computed in float32 and rounded once."""

from collections.abc import Sequence

from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.resolved import entry_of, resolve
from nanlint_server.ops.writer import NodeWriter, copy_node


class Expansion:
    """An op that is being written out. Its `operands` are float32 or float64."""

    def __init__(self, node: Node, facts: list[Fact], writer: NodeWriter) -> None:
        self.source, self.writer = resolve(node, writer.opsets), writer
        self.op, self.reduce, self.get = writer.op, writer.reduce, self.source.get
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
        return self.op("Mul", a, b)

    def divide(self, a: str, b: str) -> str:
        return self.op("Div", a, b)

    def root(self, x: str) -> str:
        return self.op("Sqrt", x)

    def mean(self, x: str, axes: Sequence[int]) -> str:
        return self.reduce("ReduceMean", x, axes)

    def reshaped(self, x: str, *sizes: int) -> str:
        return self.op("Reshape", x, self.writer.constant(sizes))

    def like_input(self, x: str) -> str:
        return self.op("Reshape", x, self.writer.shape_of(self.operands[0]))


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
