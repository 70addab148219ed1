"""Which function a node calls, and whether it can."""

from collections.abc import Sequence

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.calls import Functions
from nanlint_server.ir.graph import Function, Node
from nanlint_server.ops.events import Refusal, Refused
from nanlint_server.ops.schemas import MICROSOFT, lookup


def callee(functions: Functions, scope: Scope, node: Node) -> Function | None:
    """ONNX's own op hides a function of its name."""
    function = functions.called_by(node)
    if function is None or node.domain == MICROSOFT:
        return function
    return None if lookup(node.op, scope.opsets.get(node.domain, 0), node.domain) else function


def check_call(node: Node, function: Function, running: Sequence[Function]) -> None:
    """Raises Refused for a call that cannot be made."""
    if function in running:
        raise Refused(Refusal("unknown-op", f"`{node.op}` calls itself, and ONNX allows no recursion"))
    sides = (
        ("takes", "operand", node.inputs, function.graph.inputs),
        ("gives", "result", node.outputs, function.graph.outputs),
    )
    for verb, noun, given, declared in sides:
        if len(given) > len(declared):
            count = f"{len(declared)} {noun}{'s' * (len(declared) != 1)}"
            raise Refused(Refusal("bad-operands", f"`{node.op}` {verb} {count}, not {len(given)}"))
