"""A node that holds subgraphs. Its entry says what goes into them, and what comes out."""

from collections.abc import Callable

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.fact import UNKNOWN, Fact
from nanlint_server.ops.entry import Bodies, Walked
from nanlint_server.ops.events import Refusal, Refused, Skipped
from nanlint_server.ops.infer import fits_schema, unknown_results
from nanlint_server.ops.op_context import OpContext

Read = Callable[[Scope, str], Fact | None]


def outputs_of(scope: Scope, read: Read = Scope.fact) -> list[Fact]:
    """Without relations, whose names mean nothing outside the scope."""
    facts = (read(scope, value.name) or UNKNOWN for value in scope.graph.outputs)
    return [known.replace(relation=None) if known.relation else known for known in facts]


def walked(scope: Scope, read: Read) -> Walked:
    refused = any(isinstance(noticed.event, Refusal) for noticed in scope.events)
    return Walked(outputs_of(scope, read), refused)


def through_subgraphs(op: OpContext, bodies: Bodies) -> list[Fact]:
    control = op.entry.control
    try:
        if fits_schema(op) and control and control.infer and not op.attributes.has_refs:
            return control.infer(op, bodies)
        op.events.append(Skipped("op", op.spelling))
    except Refused as refused:
        op.events += refused.refusals
    op.operands += tuple(
        known for name, graph in op.attributes.graphs for known in bodies.walk(name, graph, ()).outputs
    )
    return unknown_results(op)
