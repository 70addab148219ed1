"""Which element types an op takes."""

from collections.abc import Sequence

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.resolved import Opsets, resolve
from nanlint_server.ops.schemas import Parameter


def refused_slots(
    node: Node, opsets: Opsets, dtype: int, inputs: Sequence[int], outputs: Sequence[int]
) -> tuple[list[int], list[int]] | None:
    """Those of the operands and results that cannot be tensors of `dtype`. None for an unknown op."""
    schema = resolve(node, opsets).schema
    if schema is None:
        return None
    wanted = f"tensor({dtypes.NAMES[dtype]})"

    def refused(parameters: Sequence[Parameter], slots: Sequence[int]) -> list[int]:
        return [i for i in slots if wanted not in schema.types[parameters[min(i, len(parameters) - 1)].type]]

    return refused(schema.inputs, inputs), refused(schema.outputs, outputs)
