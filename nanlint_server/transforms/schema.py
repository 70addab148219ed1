"""Which element types an op takes."""

from collections.abc import Sequence

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.schemas import Parameter, lookup
from nanlint_server.transforms.editing import Opsets, version_of


def refused_slots(
    node: Node, opsets: Opsets, dtype: int, inputs: Sequence[int], outputs: Sequence[int]
) -> tuple[list[int], list[int]] | None:
    """Those of the operands and results that cannot be tensors of `dtype`. None for an unknown op."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    schema = lookup(node.op, opsets.get(domain, 0) if domain else version_of(opsets), domain)
    if schema is None:
        return None
    wanted = f"tensor({dtypes.NAMES[dtype]})"

    def refused(parameters: Sequence[Parameter], slots: Sequence[int]) -> list[int]:
        return [i for i in slots if wanted not in schema.types[parameters[min(i, len(parameters) - 1)].type]]

    return refused(schema.inputs, inputs), refused(schema.outputs, outputs)
