"""Writes new nodes, so that transforms need not know how an opset spells them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Node
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.resolved import Opsets
from nanlint_server.ops.schemas import lookup, opset_of


class NodeWriter:
    """Collects new nodes, spelled for one opset. Their results are named after `stem`."""

    def __init__(self, names: Names, opsets: Opsets, stem: str) -> None:
        self.names = names
        self.opsets = opsets
        self.version = opset_of(opsets)
        self.stem = stem
        self.nodes: list[Node] = []

    def op(self, op: str, *inputs: str, into: str = "", **attributes: Any) -> str:
        name = into or self.names.fresh(f"{self.stem}_{op.lower()}")
        self.nodes.append(
            Node(op, inputs, (name,), Attributes.of(**attributes) if attributes else NO_ATTRIBUTES)
        )
        return name

    def constant(self, values: Any, dtype: int = dtypes.INT64) -> str:
        return self.op("Constant", value=np.asarray(values, dtypes.to_numpy(dtype)))

    def cast(self, x: str, dtype: int, into: str = "") -> str:
        return self.op("Cast", x, into=into, to=dtype)

    def multiply(self, a: str, b: str, into: str = "") -> str:
        return self.op("Mul", a, b, into=into)

    def shape_of(self, x: str) -> str:
        return self.op("Shape", x)

    def expand(self, x: str, shape: str) -> str:
        return self.op("Expand", x, shape)

    def reduce(self, op: str, x: str, axes: Sequence[int], **attributes: Any) -> str:
        schema = lookup(op, self.version)
        if schema and "axes" in schema.attributes:
            return self.op(op, x, axes=list(axes), **attributes)
        return self.op(op, x, self.constant(axes), **attributes)

    def summary(self, statistic: str, x: str, into: str) -> str:
        """The `min`, `max` or `mean` of all elements, as a scalar."""
        return self.op(f"Reduce{statistic.title()}", x, into=into, keepdims=0)


def constant_node(name: str, tensor: Tensor) -> Node:
    return Node("Constant", (), (name,), Attributes.of(value=tensor))


def cast_node(source: str, name: str, dtype: int) -> Node:
    return Node("Cast", (source,), (name,), Attributes.of(to=dtype))


def copy_node(source: str, name: str) -> Node:
    return Node("Identity", (source,), (name,))
