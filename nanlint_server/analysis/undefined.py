"""Names that are read where nothing has defined them."""

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node
from nanlint_server.ops.events import Event, Inferred, Refusal


def with_undefined(step: Inferred, node: Node, scope: Scope) -> Inferred:
    missing = {
        name: index for index, name in reversed(list(enumerate(node.inputs))) if name not in scope.facts
    }
    events: list[Event] = [
        Refusal("undefined-value", f"`{name}` is not defined", index) for name, index in missing.items()
    ]
    return Inferred(
        step.operands, step.results, (*events, *step.events), uses_names=True, broadcast=step.broadcast
    )


def reads_ahead(top: Scope) -> bool:
    """Whether a name that was undefined where it was read is defined further down."""
    return any(
        isinstance(site.item, Node) and site.item.inputs[event.operand or 0] in top.facts
        for scope in top.walk()
        for site, _, event in scope.events
        if type(event) is Refusal and event.rule == "undefined-value"
    )
