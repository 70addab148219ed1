"""What becomes of a value that was kept in float32 when an op in half precision reads it."""

from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ops.events import Inferred
from nanlint_server.ops.infer import infer
from nanlint_server.ops.op_context import Environment

_TO_FLOAT = Attributes.of(to=dtypes.FLOAT)
_OPSETS = {"": 13}


def rounding_step(name: str, known: Fact, precision: int, scope: str) -> Inferred:
    """An overflow has its origin in the value itself."""
    return infer(Node("Cast", (name,), (name,), _TO_FLOAT), (known,), Environment(_OPSETS, precision), scope)
