"""Which nodes can work in a half type, and how they are then written."""

from collections.abc import Callable, Sequence

import numpy as np

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.resolved import Opsets, entry_of, resolve

# The oldest opset in which a model can be converted to each type.
FIRST_OPSETS = {dtypes.FLOAT16: 9, dtypes.BFLOAT16: 13}
# With one of these attributes, a result's type does not follow the operands'.
TYPE_ATTRIBUTES = frozenset({"dtype", "output_dtype", "output_datatype", "output_type"})


def is_float32(fact: Fact) -> bool:
    return fact.dtype == dtypes.FLOAT and not fact.container


def maps_sequences(node: Node, operands: Sequence[Fact]) -> bool:
    """Whether a body gets the items of a sequence, which stay float32, as plain tensors."""
    control = entry_of(node).control
    return bool(control and control.first_passed == 0 and operands[0].container)


def is_mapped(scope: Scope) -> bool:
    """Inside a map over a sequence, onnxruntime fails to expand an op that it lacks in half."""
    while scope.parent:
        holder, scope = scope.parent.graph.nodes[scope.holder], scope.parent
        if maps_sequences(holder, [scope.fact(name) for name in holder.inputs]):
            return True
    return False


def written_floats(node: Node) -> Tensor | None:
    """The elements that a literal holds, however it spells them. None for sparse ones."""
    values = node.attributes.values
    listed = values.get("value_float", values.get("value_floats", [0]))
    return (
        None if "sparse_value" in values else values.get("value") or Tensor.of(np.array(listed, np.float32))
    )


def half_form(
    node: Node,
    opsets: Opsets,
    dtype: int,
    operands: Sequence[Fact],
    results: Sequence[Fact],
    narrowed: Callable[[Tensor], Tensor],
) -> Node | None:
    """The node working in `dtype`, or None if it would not give its results in that type."""
    op, values = resolve(node, opsets), node.attributes.values
    if op.entry.literal and (tensor := written_floats(node)):
        return node.replace(attributes=Attributes.of(value=narrowed(tensor)))
    if op.entry.casts and values.get("to") == dtypes.FLOAT:
        items = (a._replace(value=dtype) if a.name == "to" else a for a in node.attributes.items)
        return node.replace(attributes=Attributes(items))
    is_fixed = (
        op.entry.fixed_types
        or (op.entry.lacks_half and op.entry.lacks_half(op, dtype))
        or node.attributes.graphs
        or any(isinstance(value, Tensor) and value.dtype == dtypes.FLOAT for value in values.values())
        or not TYPE_ATTRIBUTES.isdisjoint(values)
        or (op.get("stash_type") and any(node.outputs[1:]))
        or any(fact.container for fact in (*operands, *results) if fact.container != ("absent",))
    )
    return node if any(map(is_float32, operands)) and not is_fixed else None
